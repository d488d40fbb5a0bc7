//! The summary of one launch as text, and the parts of it that `last` and `report` share.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anstyle::Style;

use super::figures::{counted, grouped, money, money_if_known, percent, tokens};
use super::table::Table;
use super::text::{BAD, BOLD, DIM, FOCUS, GOOD, OVERHEAD, PLAIN, Screen};
use super::text::{breakable, inert, sections, unbroken};
use super::{advice, names};
use crate::analysis::advice::SUMMARIES_MATTER;
use crate::analysis::summary::matters;
use crate::claude::cache::is_guessed;
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::{Bill, Code, Coverage, Finding, Launch, Note, Purpose, Subject, Summary};
use crate::model::{Totals, Usd, Verdict};

/// Past this many lines of hidden cost, the small ones share one.
const MAX_LINES: usize = 6;

/// A table if hidden cost matters, and otherwise a line.
pub fn auto(summary: &Summary, is_stored: bool, screen: Screen) -> String {
    if matters(&summary.bill, &summary.findings) {
        return full(summary, is_stored, screen);
    }
    line(summary, screen) + &held(&summary.launch, screen)
}

pub fn line(summary: &Summary, screen: Screen) -> String {
    first_line(summary, screen) + &notes(summary, screen)
}

/// The table names its launch, if history has that.
pub fn full(summary: &Summary, is_stored: bool, screen: Screen) -> String {
    let Summary { launch, bill, findings, rows, .. } = summary;
    if rows.is_empty() {
        return line(summary, screen);
    }
    let table = if matters(bill, findings) && !summaries_lead(bill, findings) {
        hidden_table(findings, bill.total.cost)
    } else {
        source_table(summary)
    };
    let remarks = held(launch, screen) + &notes(summary, screen);
    let mut words = sections([advice::for_launch(summary, screen), remarks]);
    if is_stored {
        let command = unbroken(&format!("claude-metered meter last --launch {}", launch.id));
        words += &screen.paint(DIM, screen.paragraph(&format!("More: {command}")));
    }
    sections([first_line(summary, screen), table.render(screen), words])
}

/// One short segment for Claude Code's status line.
pub fn status(summary: &Summary) -> String {
    let Summary { launch, bill, .. } = summary;
    let guessed = if bill.is_guess() { " (guessed prices)" } else { "" };
    let partial = if launch.coverage == Coverage::Complete { "" } else { " (partial)" };
    let (cost, summaries) = (money(bill.total.cost), percent(bill.share().cost));
    format!(
        "this launch est. {cost}{partial}{guessed} · hidden {} · summaries {summaries}",
        hidden_share(bill)
    )
}

/// Notes without a summary to stand under.
pub fn remarks<'a>(notes: impl Iterator<Item = &'a Note>, screen: Screen) -> String {
    let name = screen.paint(BOLD, "claude-metered:");
    let remark = |note: &Note| screen.headline(&format!("{name} {}", screen.prose(&note.text)));
    notes.map(remark).collect()
}

pub(super) fn first_line(summary: &Summary, screen: Screen) -> String {
    let Summary { launch, bill, findings, rows, .. } = summary;
    let label = match launch.coverage {
        Coverage::None => screen.paint(OVERHEAD, "not measured:") + " ",
        Coverage::Partial => screen.paint(OVERHEAD, "partial:") + " ",
        Coverage::Complete if launch.is_running() => screen.paint(GOOD, "running:") + " ",
        Coverage::Complete => String::new(),
    };
    let statement = match launch.coverage {
        Coverage::None => {
            let reason = launch.notes.first().map_or("", |note| &note.text);
            screen.prose(&format!("{reason} See `claude-metered meter doctor`."))
        }
        Coverage::Complete if rows.is_empty() && !launch.is_running() => {
            "no request was made.".into()
        }
        _ if rows.is_empty() => "no request was seen.".to_owned(),
        _ => headline(bill, findings, screen),
    };
    let mut text = format!("{} {label}{statement}", screen.paint(BOLD, "claude-metered:"));
    if has_nothing_to_fix(summary) {
        text += &format!(" {}", unbroken("Nothing to fix."));
    }
    // In a file or a pipe it stays one line, for `head` and `grep`.
    if screen.columns.is_some() { screen.headline(&text) } else { breakable(&text) + "\n" }
}

/// The first sentence of a summary or a report. Where prices are guesses, it counts tokens.
pub(super) fn headline(bill: &Bill, findings: &[Finding], screen: Screen) -> String {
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
    let summaries = screen.paint(style(summaries_lead(bill, findings)), percent(summaries));
    let mut text = format!("{AGENT_SUMMARY} {summaries}");
    if hidden.is_some() {
        let hidden = screen.paint(style(matters(bill, findings)), at_least(hidden, bill));
        text += &format!(", all hidden cost {hidden}");
    }
    format!("{text} of {}.", unbroken(&whole))
}

pub(super) fn hidden_share(bill: &Bill) -> String {
    at_least(bill.hidden_share(), bill)
}

/// With a plus, where there may be more.
fn at_least(share: Option<f64>, bill: &Bill) -> String {
    percent(share) + if share.is_some() && bill.unknown > 0 { "+" } else { "" }
}

/// Why the hidden cost may be higher than we say.
pub(super) fn what_is_unknown(bill: &Bill) -> Option<String> {
    let requests = counted(bill.unknown, "request");
    (bill.unknown > 0).then(|| {
        format!("Hidden cost may be higher: what rebuilds cost is unknown for {requests}.")
    })
}

/// Whether summaries matter, and are the largest hidden cost.
pub(super) fn summaries_lead(bill: &Bill, findings: &[Finding]) -> bool {
    let first = findings.first().map(|finding| &finding.subject);
    bill.share().cost >= Some(SUMMARIES_MATTER)
        && first == Some(&Subject::Requests(AGENT_SUMMARY.into()))
}

/// Said only of a launch that was seen whole, examined whole and priced.
fn has_nothing_to_fix(Summary { launch, bill, findings, rows, .. }: &Summary) -> bool {
    launch.coverage == Coverage::Complete
        && bill.unknown == 0
        && bill.total.cost.0 > 0
        && !matters(bill, findings)
        && !rows.keys().any(|[_, model]| is_guessed(model))
        && !launch.verdicts.iter().any(|judgement| launch.has_failed(&judgement.name))
}

pub(super) fn guessed_price<'a>(models: impl Iterator<Item = &'a String>) -> Option<Note> {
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

/// Those that the headline has not used up.
pub(super) fn notes(summary: &Summary, screen: Screen) -> String {
    let used = usize::from(summary.launch.coverage == Coverage::None);
    let guessed = guessed_price(summary.rows.keys().map(|[_, model]| model));
    let notes = summary.launch.notes.iter().skip(used).chain(&guessed).map(|note| {
        let style = if note.code == Code::MitigationFailed { BAD } else { OVERHEAD };
        caution(&note.text, style, screen)
    });
    let unknown = what_is_unknown(&summary.bill).map(|text| caution(&text, OVERHEAD, screen));
    notes.chain(unknown).collect()
}

pub(super) fn caution(text: &str, style: Style, screen: Screen) -> String {
    screen.wrap(&screen.prose(text), &format!("  {} ", screen.paint(style, "!")), "    ")
}

pub(super) fn source_style(source: &str) -> Style {
    match sources::purpose(source) {
        Purpose::AgentSummary => FOCUS,
        Purpose::Unasked => OVERHEAD,
        _ => PLAIN,
    }
}

pub(super) fn source_table(summary: &Summary) -> Table {
    let mut sums = BTreeMap::<(&str, &str), Totals>::new();
    for ([source, model], totals) in &summary.rows {
        *sums.entry((sources::label(source), model)).or_default() += *totals;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, totals)| Reverse(totals.cost));

    let figures = ["requests", "tokens", "cost", "share"];
    let mut table = Table::new(&["source", "model"], &figures, &["tokens", "requests"]);
    for ((source, model), totals) in sums {
        let mut cells = vec![source.to_owned(), names::model(model)];
        cells.extend(figure_cells(&totals, &summary.bill.total));
        table.add(cells, source_style(source), totals.cost.dollars());
    }
    table
}

/// Requests, tokens, cost and the share of the whole's cost.
pub(super) fn figure_cells(part: &Totals, whole: &Totals) -> [String; 4] {
    let share = percent(part.cost.share_of(whole.cost));
    [grouped(part.requests), tokens(part.tokens()), money(part.cost), share]
}

/// A mitigation that failed has a note, and of an untested one there is nothing to say.
pub(super) fn held(launch: &Launch, screen: Screen) -> String {
    let held = launch.verdicts.iter().filter(|judgement| judgement.verdict == Verdict::Held);
    let names: Vec<_> = held.map(|judgement| inert(&judgement.name)).collect();
    if names.is_empty() {
        return String::new();
    }
    screen.paragraph(&format!("Mitigations: {} {}.", names.join(", "), screen.paint(GOOD, "held")))
}

pub(super) fn hidden_table(findings: &[Finding], total: Usd) -> Table {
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
