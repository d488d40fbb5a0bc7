//! The table of hidden cost.

use super::figures::{counted, grouped, money_if_known, percent, tokens};
use super::names;
use super::table::Table;
use super::text::{FOCUS, OVERHEAD, PLAIN, Screen};
use crate::analysis::findings::{Lead, is_summaries, lead};
use crate::model::{Finding, Subject, Tally, Usd};

pub const TITLES: [&str; 5] = ["hidden cost", "count", "tokens", "cost", "share"];

/// Past this many lines, the small findings share one.
const MAX_LINES: usize = 6;

pub fn cells(finding: &Finding, total: Usd) -> Vec<String> {
    named_cells(names::subject(&finding.subject), finding, total)
}

fn named_cells(name: String, finding: &Finding, total: Usd) -> Vec<String> {
    let share = percent(finding.cost.and_then(|cost| cost.share_of(total)));
    vec![name, grouped(finding.count), tokens(finding.tokens), money_if_known(finding.cost), share]
}

/// Nothing where a table by source says it all.
pub fn beside_sources(tally: &Tally, findings: &[Finding], screen: Screen) -> String {
    let has_rebuilds = findings.iter().any(|f| matches!(f.subject, Subject::Rebuilds(..)));
    match lead(tally, findings) {
        Lead::Nothing => String::new(),
        Lead::Summaries if !has_rebuilds => String::new(),
        _ => table(findings, tally.total.cost, screen),
    }
}

pub fn table(findings: &[Finding], total: Usd, screen: Screen) -> String {
    let shown = if findings.len() > MAX_LINES { MAX_LINES - 1 } else { findings.len() };
    let (large, small) = findings.split_at(shown);
    let mut table = Table::new(&TITLES[..1], &TITLES[1..]);
    let weight = |finding: &Finding| finding.cost.unwrap_or_default().dollars();
    for (rank, finding) in large.iter().enumerate() {
        let style = match rank {
            0 => FOCUS,
            _ if is_summaries(finding) => OVERHEAD,
            _ => PLAIN,
        };
        let name = if screen.is_narrow() { names::short_subject } else { names::subject };
        table.add(named_cells(name(&finding.subject), finding, total), style, weight(finding));
    }
    if let Some(first) = small.first() {
        let sum = Finding {
            subject: first.subject.clone(),
            count: small.iter().map(|finding| finding.count).sum(),
            tokens: small.iter().map(|finding| finding.tokens).sum(),
            cost: small.iter().filter_map(|finding| finding.cost).reduce(|a, b| Usd(a.0 + b.0)),
        };
        let name = counted(small.len() as u64, "smaller one");
        table.add(named_cells(name, &sum, total), PLAIN, weight(&sum));
    }
    if screen.is_narrow() {
        let is_priced = findings.iter().all(|finding| finding.cost.is_some());
        table.leave_out(if is_priced { "tokens" } else { "share" });
    }
    table.render(screen, screen.prose_width())
}
