//! The summary of one launch as text, and the parts of it that `last` and `report` share.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anstyle::Style;

use super::figures::{counted, grouped, money, money_if_known, percent, tokens};
use super::table::Table;
use super::text::{BAD, BOLD, DIM, FOCUS, GOOD, OVERHEAD, PLAIN, Screen};
use super::text::{breakable, inert, sections, unbroken};
use super::{names, steps};
use crate::analysis::findings::{self, has_nothing_to_fix, is_summaries, matters, summaries_lead};
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::{Code, Coverage, Finding, Launch, Note, Purpose, Subject, Summary};
use crate::model::{Tally, Totals, Usd, Verdict};

/// Past this many lines of hidden cost, the small ones share one.
const MAX_LINES: usize = 6;

/// A table if hidden cost matters, and otherwise a line.
pub fn auto(summary: &Summary, is_stored: bool, screen: Screen) -> String {
    if matters(&summary.tally, &summary.findings) {
        return full(summary, is_stored, screen);
    }
    line(summary, screen) + &held(&summary.launch, screen)
}

pub fn line(summary: &Summary, screen: Screen) -> String {
    first_line(summary, screen) + &notes(summary, screen)
}

/// The table names its launch, if history has that.
pub fn full(summary: &Summary, is_stored: bool, screen: Screen) -> String {
    let Summary { launch, tally, findings, rows, .. } = summary;
    if rows.is_empty() {
        return line(summary, screen);
    }
    let table = if matters(tally, findings) && !summaries_lead(tally, findings) {
        hidden_table(findings, tally.total.cost)
    } else {
        source_table(summary)
    };
    let remarks = held(launch, screen) + &notes(summary, screen);
    let mut words = sections([steps::text(summary, screen), remarks]);
    if is_stored {
        let command = unbroken(&format!("claude-metered meter last --launch {}", launch.id));
        words += &screen.paint(DIM, screen.paragraph(&format!("More: {command}")));
    }
    sections([first_line(summary, screen), table.render(screen), words])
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

pub(super) fn first_line(summary: &Summary, screen: Screen) -> String {
    let Summary { launch, tally, findings, rows, .. } = summary;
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
        _ => headline(tally, findings, findings::rests_on_guesses(summary), screen),
    };
    let mut text = format!("{} {label}{statement}", screen.paint(BOLD, "claude-metered:"));
    if has_nothing_to_fix(summary) {
        text += &format!(" {}", unbroken("Nothing to fix."));
    }
    // In a file or a pipe it stays one line, for `head` and `grep`.
    if screen.columns.is_some() { screen.headline(&text) } else { breakable(&text) + "\n" }
}

/// The first sentence of a summary or a report. Where prices are guesses, it counts tokens.
pub(super) fn headline(
    tally: &Tally,
    findings: &[Finding],
    is_guess: bool,
    screen: Screen,
) -> String {
    let (summaries, hidden, whole) = if is_guess {
        let total = tally.total.tokens();
        let hidden: u64 = findings.iter().map(|finding| finding.tokens).sum();
        let is_known = total > 0 && (hidden > 0 || tally.rebuilt.unknown == 0);
        let hidden = is_known.then(|| hidden as f64 / total as f64);
        (tally.share().tokens, hidden, format!("{} tokens", tokens(total)))
    } else {
        (tally.share().cost, tally.hidden_share(), format!("an est. {}", money(tally.total.cost)))
    };
    let style = |is_high: bool| if is_high { FOCUS } else { BOLD };
    let summaries = screen.paint(style(summaries_lead(tally, findings)), percent(summaries));
    let mut text = format!("{AGENT_SUMMARY} {summaries}");
    if hidden.is_some() {
        let hidden = screen.paint(style(matters(tally, findings)), at_least(hidden, tally));
        text += &format!(", all hidden cost {hidden}");
    }
    format!("{text} of {}.", unbroken(&whole))
}

pub(super) fn hidden_share(tally: &Tally) -> String {
    at_least(tally.hidden_share(), tally)
}

/// With a plus, where there may be more.
fn at_least(share: Option<f64>, tally: &Tally) -> String {
    percent(share) + if share.is_some() && tally.rebuilt.unknown > 0 { "+" } else { "" }
}

/// Why the hidden cost may be higher than we say.
pub(super) fn what_is_unknown(tally: &Tally) -> Option<String> {
    let requests = counted(tally.rebuilt.unknown, "request");
    (tally.rebuilt.unknown > 0).then(|| {
        format!("Hidden cost may be higher: what rebuilds cost is unknown for {requests}.")
    })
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

pub(super) fn source_table(summary: &Summary) -> Table {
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
    table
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

/// The table of hidden cost, unless one by source says it all.
pub(super) fn beside_sources(tally: &Tally, findings: &[Finding], screen: Screen) -> String {
    let has_rebuilds = findings.iter().any(|f| matches!(f.subject, Subject::Rebuilds(..)));
    if !matters(tally, findings) || (summaries_lead(tally, findings) && !has_rebuilds) {
        return String::new();
    }
    hidden_table(findings, tally.total.cost).render(screen)
}

pub(super) fn hidden_table(findings: &[Finding], total: Usd) -> Table {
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
