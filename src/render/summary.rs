//! The summary of one launch, as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anstyle::Style;

use super::figures::{grouped, money, percent, tokens};
use super::headline::{Headline, hidden_share, what_is_unknown};
use super::table::Table;
use super::text::{BAD, BOLD, DIM, FOCUS, GOOD, OVERHEAD, PLAIN, Screen};
use super::text::{breakable, inert, sections, unbroken};
use super::{hidden, names, steps};
use crate::analysis::findings::{self, Lead, has_nothing_to_fix};
use crate::claude::sources;
use crate::model::{Code, Coverage, Launch, Note, Purpose, Summary, Tally, Totals, Verdict};

/// A table if hidden cost matters, and otherwise a line.
pub fn auto(summary: &Summary, is_stored: bool, screen: Screen) -> String {
    match lead(summary) {
        Lead::Nothing => line(summary, screen) + &held(&summary.launch, screen),
        _ => full(summary, is_stored, screen),
    }
}

pub fn line(summary: &Summary, screen: Screen) -> String {
    let mut out = headline(summary, screen, |headline| headline.line());
    if has_nothing_to_fix(summary) {
        out += &format!(" {}", unbroken("Nothing to fix."));
    }
    first_line(&out, screen) + &notes(summary, screen)
}

/// The table names its launch, if history has that.
pub fn full(summary: &Summary, is_stored: bool, screen: Screen) -> String {
    if summary.rows.is_empty() {
        return line(summary, screen);
    }
    let table = match lead(summary) {
        Lead::Nothing | Lead::Summaries => by_source(summary, screen),
        _ => hidden::table(&summary.findings, summary.tally.total.cost).render(screen),
    };
    let remarks = held(&summary.launch, screen) + &notes(summary, screen);
    let pointer = if is_stored { pointer(&summary.launch, screen) } else { String::new() };
    let words = sections([advice(summary, screen), remarks]) + &pointer;
    sections([title(summary, "this launch", screen), table, words])
}

fn pointer(launch: &Launch, screen: Screen) -> String {
    let command = format!("claude-metered meter last --launch {}", launch.id);
    screen.paint(DIM, screen.paragraph(&format!("More: {}", unbroken(&command))))
}

/// One short segment for Claude Code's status line.
pub fn status(summary: &Summary) -> String {
    let Summary { launch, tally, .. } = summary;
    let guessed = if findings::rests_on_guesses(summary) { " (guessed prices)" } else { "" };
    let partial = if launch.coverage == Coverage::Complete { "" } else { " (partial)" };
    let (cost, summaries) = (money(tally.total.cost), percent(tally.share().cost));
    format!(
        "this launch est. {cost}{partial}{guessed} · hidden {} · summaries {summaries}",
        hidden_share(tally)
    )
}

/// Notes without a summary to stand under.
pub fn remarks<'a>(notes: impl Iterator<Item = &'a Note>, screen: Screen) -> String {
    let name = screen.paint(BOLD, "claude-metered:");
    let remark = |note: &Note| screen.headline(&format!("{name} {}", screen.prose(&note.text)));
    notes.map(remark).collect()
}

fn lead(summary: &Summary) -> Lead {
    findings::lead(&summary.tally, &summary.findings)
}

/// The first line above a table. `whole` names what the summary is of.
pub(super) fn title(summary: &Summary, whole: &str, screen: Screen) -> String {
    let whole = if summary.launch.coverage == Coverage::Complete { whole } else { "what we saw" };
    first_line(&headline(summary, screen, |headline| headline.long(whole)), screen)
}

/// In a file or a pipe it stays one line, for `head` and `grep`.
fn first_line(text: &str, screen: Screen) -> String {
    if screen.columns.is_some() { screen.headline(text) } else { breakable(text) + "\n" }
}

fn headline(summary: &Summary, screen: Screen, form: impl Fn(Headline) -> String) -> String {
    let Summary { launch, tally, findings, rows, .. } = summary;
    let label = match launch.coverage {
        Coverage::None => screen.paint(OVERHEAD, "not measured:") + " ",
        Coverage::Partial => screen.paint(OVERHEAD, "partial:") + " ",
        Coverage::Complete if launch.is_running() => screen.paint(GOOD, "running:") + " ",
        Coverage::Complete => String::new(),
    };
    let figures = Headline { tally, findings, screen };
    let statement = match launch.coverage {
        Coverage::None => {
            let reason = launch.notes.first().map_or("", |note| &note.text);
            screen.prose(&format!("{reason} See `claude-metered meter doctor`."))
        }
        Coverage::Complete if rows.is_empty() && !launch.is_running() => {
            "no request was made.".into()
        }
        _ if rows.is_empty() => "no request was seen.".to_owned(),
        _ if findings::rests_on_guesses(summary) => figures.in_tokens(),
        _ => form(figures),
    };
    format!("{} {label}{statement}", screen.paint(BOLD, "claude-metered:"))
}

pub(super) fn advice(summary: &Summary, screen: Screen) -> String {
    let Summary { tally, .. } = summary;
    let mut sentences = Vec::new();
    if lead(summary) == Lead::Summaries {
        sentences.extend([other_shares(tally), steps::about_summaries(summary)]);
        if tally.hidden() > tally.summaries.cost {
            sentences.push(format!("All hidden cost was {}.", hidden_share(tally)));
        }
    }
    if has_nothing_to_fix(summary) {
        sentences.push("Nothing to fix.".to_owned());
    }
    let paragraph = (!sentences.is_empty()).then(|| screen.paragraph(&sentences.join(" ")));
    paragraph.unwrap_or_default() + &steps::best(summary, screen)
}

pub(super) fn other_shares(tally: &Tally) -> String {
    let (requests, tokens) = (percent(tally.share().requests), percent(tally.share().tokens));
    format!("Summaries were {requests} of requests and {tokens} of tokens.")
}

/// Those that the headline has not used up.
pub(super) fn notes(summary: &Summary, screen: Screen) -> String {
    let used = usize::from(summary.launch.coverage == Coverage::None);
    let notes = summary.launch.notes.iter().skip(used).map(|note| {
        let style = if note.code == Code::MitigationFailed { BAD } else { OVERHEAD };
        caution(&note.text, style, screen)
    });
    let unknown = what_is_unknown(&summary.tally).map(|text| caution(&text, OVERHEAD, screen));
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

pub(super) fn by_source(summary: &Summary, screen: Screen) -> String {
    let mut sums = BTreeMap::<(&str, &str), Totals>::new();
    for row in &summary.rows {
        *sums.entry((sources::label(&row.source), &row.model)).or_default() += row.totals;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, totals)| Reverse(totals.cost));

    let figures = ["requests", "tokens", "cost", "share"];
    let mut table = Table::new(&["source", "model"], &figures, &["tokens", "requests"]);
    for ((source, model), totals) in sums {
        let mut cells = vec![source.to_owned(), names::marked_model(model)];
        cells.extend(figure_cells(&totals, &summary.tally.total));
        table.add(cells, source_style(source), totals.cost.dollars());
    }
    table.render(screen)
}

/// Requests, tokens, cost and the share of the whole's cost.
pub(super) fn figure_cells(part: &Totals, whole: &Totals) -> [String; 4] {
    let share = percent(part.share_of(whole).cost);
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
