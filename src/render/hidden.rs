//! The table of hidden cost.

use super::figures::{counted, grouped, money_if_known, percent, tokens};
use super::names;
use super::table::Table;
use super::text::{FOCUS, OVERHEAD, PLAIN, Screen};
use crate::analysis::findings::{Lead, is_summaries, lead};
use crate::model::{Finding, Subject, Tally, Usd};

/// Past this many lines, the small findings share one.
const MAX_LINES: usize = 6;

/// Nothing where a table by source says it all.
pub fn beside_sources(tally: &Tally, findings: &[Finding], screen: Screen) -> String {
    let has_rebuilds = findings.iter().any(|f| matches!(f.subject, Subject::Rebuilds(..)));
    match lead(tally, findings) {
        Lead::Nothing => String::new(),
        Lead::Summaries if !has_rebuilds => String::new(),
        _ => table(findings, tally.total.cost).render(screen),
    }
}

pub fn table(findings: &[Finding], total: Usd) -> Table {
    let figures = ["count", "tokens", "cost", "share"];
    let mut table = Table::new(&["hidden cost"], &figures, &["count", "tokens"]);
    let mut add = |name: String, findings: &[Finding], style| {
        let count = grouped(findings.iter().map(|finding| finding.count).sum());
        let size = tokens(findings.iter().map(|finding| finding.tokens).sum());
        let cost = findings.iter().filter_map(|finding| finding.cost).reduce(|a, b| Usd(a.0 + b.0));
        let share = percent(cost.and_then(|cost| cost.share_of(total)));
        let weight = cost.unwrap_or_default().dollars();
        table.add(vec![name, count, size, money_if_known(cost), share], style, weight);
    };
    let shown = if findings.len() > MAX_LINES { MAX_LINES - 1 } else { findings.len() };
    let (large, small) = findings.split_at(shown);
    for (rank, finding) in large.iter().enumerate() {
        let style = match rank {
            0 => FOCUS,
            _ if is_summaries(finding) => OVERHEAD,
            _ => PLAIN,
        };
        add(names::subject(&finding.subject), &large[rank..=rank], style);
    }
    if !small.is_empty() {
        add(counted(small.len() as u64, "smaller one"), small, PLAIN);
    }
    table
}
