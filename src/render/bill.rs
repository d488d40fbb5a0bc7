//! The sentences and tables about a bill, which summaries and reports share.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anstyle::Style;

use super::names;
use super::table::Table;
use super::text::{BOLD, FOCUS, OVERHEAD, PLAIN, Screen, unbroken};
use crate::analysis::{advice::summaries_matter, summary::matters};
use crate::claude::cache::is_guessed;
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::figures::{
    counted, grouped, money, money_change, money_if_known, percent, tokens,
};
use crate::model::{Bill, Code, Finding, Note, Part, Purpose, Totals, Usd};

/// Past this many lines of hidden cost, the small ones share one.
const MAX_LINES: usize = 6;

/// The first sentence of a summary or a report. Where prices are guesses, it counts tokens.
pub fn headline(bill: &Bill, findings: &[Finding], screen: Screen) -> String {
    let (summaries, hidden, whole) = if bill.is_guess() {
        let total = bill.total.tokens();
        let hidden: u64 = findings.iter().map(|finding| finding.tokens).sum();
        let is_known = total > 0 && (hidden > 0 || bill.unknown == 0);
        let hidden = is_known.then(|| hidden as f64 / total as f64);
        (bill.share().tokens, hidden, format!("{} tokens", tokens(total)))
    } else {
        (bill.share().cost, bill.hidden_share(), format!("an est. {}", money(bill.total.cost)))
    };
    let style = |is_high: bool| if is_high { FOCUS } else { BOLD };
    let summaries = screen.paint(style(summaries_matter(bill)), percent(summaries));
    let mut text = format!("{AGENT_SUMMARY} {summaries}");
    if hidden.is_some() {
        let hidden = screen.paint(style(matters(bill, findings)), at_least(hidden, bill));
        text += &format!(", all hidden cost {hidden}");
    }
    format!("{text} of {}.", unbroken(&whole))
}

pub fn hidden_share(bill: &Bill) -> String {
    at_least(bill.hidden_share(), bill)
}

/// With a plus, where there may be more.
fn at_least(share: Option<f64>, bill: &Bill) -> String {
    percent(share) + if share.is_some() && bill.unknown > 0 { "+" } else { "" }
}

/// Why the hidden cost may be higher than we say.
pub fn what_is_unknown(bill: &Bill) -> Option<String> {
    let requests = counted(bill.unknown, "request");
    (bill.unknown > 0).then(|| {
        format!("Hidden cost may be higher: what rebuilds cost is unknown for {requests}.")
    })
}

pub fn guessed_price<'a>(models: impl Iterator<Item = &'a String>) -> Option<Note> {
    let guessed: BTreeSet<&String> = models.filter(|model| is_guessed(model)).collect();
    let names: Vec<String> = guessed.iter().take(5).map(|name| names::model(name)).collect();
    let more = if guessed.len() > names.len() { " and more" } else { "" };
    let text = format!(
        "Claude Code guesses the price of a model that it does not know, so trust the tokens \
         and not the dollars for {}{more}.",
        names.join(", ")
    );
    (!names.is_empty()).then(|| Note::new(Code::GuessedPrice, text))
}

pub fn caution(text: &str, style: Style, screen: Screen) -> String {
    screen.wrap(&screen.prose(text), &format!("  {} ", screen.paint(style, "!")), "    ")
}

pub fn source_style(source: &str) -> Style {
    match sources::purpose(source) {
        Purpose::AgentSummary => FOCUS,
        Purpose::Unasked => OVERHEAD,
        _ => PLAIN,
    }
}

/// Requests, tokens, cost and the share of the whole's cost.
pub fn figure_cells(part: &Totals, whole: &Totals) -> [String; 4] {
    let share = percent(part.cost.share_of(whole.cost));
    [grouped(part.requests), tokens(part.tokens()), money(part.cost), share]
}

/// `None` if what we can't break down could be the largest.
pub fn largest_part(bill: &Bill) -> Option<(Part, String)> {
    let [known @ .., (_, unsplit)] = bill.parts();
    let (part, cost) = known.into_iter().max_by_key(|(_, cost)| *cost)?;
    let share = cost.share_of(bill.total.cost)?;
    let start = if share > 0.5 { "Most" } else { "The largest part" };
    let text = format!("{start} went on {} ({}).", names::part(part), percent(Some(share)));
    (cost > unsplit && !bill.is_guess()).then_some((part, text))
}

/// Where the money went, and how that has changed since `before`. Empty if no rates tell.
pub fn parts_table(bill: &Bill, before: Option<&Bill>) -> Table {
    let titles = &["cost", "share", "change"][..2 + usize::from(before.is_some())];
    let mut table = Table::new(&["where it went"], titles, &["share"]);
    let mut parts = bill.parts();
    if parts.contains(&(Part::Unsplit, bill.total.cost)) {
        return table;
    }
    parts.sort_by_key(|(_, cost)| Reverse(*cost));
    for (part, cost) in parts {
        let change = before.map(|before| cost - before.parts()[part as usize].1);
        if cost.0 == 0 && change.unwrap_or_default().0 == 0 {
            continue;
        }
        let share = percent(cost.share_of(bill.total.cost));
        let mut cells = vec![names::part(part).to_owned(), money(cost), share];
        cells.extend(change.map(money_change));
        let is_hidden = matches!(part, Part::Rebuilds | Part::OwnRequests);
        table.add(cells, if is_hidden { OVERHEAD } else { PLAIN }, cost.dollars());
    }
    table
}

pub fn hidden_table(findings: &[Finding], total: Usd) -> Table {
    let figures = ["count", "tokens", "cost", "share"];
    let mut table = Table::new(&["hidden cost"], &figures, &["count", "tokens"]);
    let mut add = |name: String, Finding { count, tokens: size, cost, .. }: &Finding, style| {
        let share = percent(cost.and_then(|cost| cost.share_of(total)));
        let cells = vec![name, grouped(*count), tokens(*size), money_if_known(*cost), share];
        table.add(cells, style, cost.unwrap_or_default().dollars());
    };
    let shown = if findings.len() > MAX_LINES { MAX_LINES - 1 } else { findings.len() };
    for (rank, finding) in findings[..shown].iter().enumerate() {
        add(names::subject(&finding.subject), finding, if rank == 0 { FOCUS } else { PLAIN });
    }
    if let Some(sum) = findings[shown..].iter().cloned().reduce(Finding::plus) {
        add(counted((findings.len() - shown) as u64, "smaller one"), &sum, PLAIN);
    }
    table
}
