//! The summary of one launch, as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anstyle::Style;

use super::figures::{Money, grouped, percent, tokens};
use super::table::Table;
use super::text::{BAD, BOLD, DIM, FOCUS, GOOD, OVERHEAD, PLAIN, Screen, inert, unbroken};
use crate::analysis::advice::{self, has_nothing_to_fix};
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::{Coverage, Note, Purpose, Summary, Totals, Verdict};

/// On a narrower screen the table has no room for the model.
const WIDE: usize = 70;

/// The table if the overhead matters, and otherwise a line.
pub fn auto(summary: &Summary, screen: Screen) -> String {
    if advice::advise(summary).is_some() {
        return full(summary, screen);
    }
    let held = summary.launch.verdicts.iter().any(|m| m.verdict == Verdict::Held);
    line(summary, screen) + &if held { verdicts(summary, screen) } else { String::new() }
}

pub fn line(summary: &Summary, screen: Screen) -> String {
    let (mut headline, notes) =
        headline(summary, screen, |share, amounts| format!("{AGENT_SUMMARY} {share} {amounts}."));
    if has_nothing_to_fix(summary) {
        headline += &format!(" {}", unbroken("Nothing to fix."));
    }
    screen.headline(&headline) + &notes_text(notes, screen)
}

pub fn full(summary: &Summary, screen: Screen) -> String {
    if summary.rows.is_empty() {
        return line(summary, screen) + &verdicts(summary, screen);
    }
    let is_whole = summary.launch.coverage == Coverage::Complete;
    let whole = if is_whole { "this launch" } else { "what we saw" };
    let (headline, notes) = headline(summary, screen, |share, amounts| {
        format!("{AGENT_SUMMARY} was {share} of {whole} {amounts}")
    });
    let remarks = verdicts(summary, screen) + &notes_text(notes, screen);
    let parts = [
        screen.headline(&headline),
        table(summary, screen),
        super::advice::text(summary, screen),
        remarks,
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// One short segment for Claude Code's status line.
pub fn status(summary: &Summary) -> String {
    let cost = Money::CENTS.of(summary.tally.total.cost);
    format!("est. {cost} · summaries {}", percent(summary.tally.share().cost))
}

/// Notes without a summary to stand under.
pub fn remarks(notes: &[Note], screen: Screen) -> String {
    let name = screen.paint(BOLD, "claude-metered:");
    notes
        .iter()
        .map(|note| screen.headline(&format!("{name} {}", screen.prose(&note.to_string()))))
        .collect()
}

fn notes_text(notes: &[Note], screen: Screen) -> String {
    let bullet = |note: &Note| {
        let style = if matches!(note, Note::MitigationFailed { .. }) { BAD } else { OVERHEAD };
        screen.wrap(
            &screen.prose(&note.to_string()),
            &format!("  {} ", screen.paint(style, "!")),
            "    ",
        )
    };
    notes.iter().map(bullet).collect()
}

/// The first sentence, and the notes that it has not used up.
fn headline(
    summary: &Summary,
    screen: Screen,
    measured: impl Fn(String, String) -> String,
) -> (String, &[Note]) {
    let Summary { launch, tally, .. } = summary;
    let mut notes = launch.notes.as_slice();
    let label = match launch.coverage {
        Coverage::Complete => String::new(),
        Coverage::Partial => screen.paint(OVERHEAD, "partial:") + " ",
        Coverage::None => screen.paint(OVERHEAD, "not measured:") + " ",
    };
    let statement = match launch.coverage {
        Coverage::None => {
            let reason = notes.split_off_first().map(Note::to_string).unwrap_or_default();
            screen.prose(&format!("{reason} See `claude meter doctor`."))
        }
        Coverage::Partial if summary.rows.is_empty() => "no request was seen.".to_owned(),
        Coverage::Complete if summary.rows.is_empty() => "no request was made.".to_owned(),
        _ => {
            let style = if advice::advise(summary).is_some() { FOCUS } else { BOLD };
            let share = screen.paint(style, percent(tally.share().cost));
            measured(share, unbroken(&Money::part_of_total(tally.summaries.cost, tally.total.cost)))
        }
    };
    (format!("{} {label}{statement}", screen.paint(BOLD, "claude-metered:")), notes)
}

pub fn source_style(source: &str) -> Style {
    match sources::purpose(source) {
        Purpose::AgentSummary => FOCUS,
        Purpose::Unasked => OVERHEAD,
        _ => PLAIN,
    }
}

fn table(summary: &Summary, screen: Screen) -> String {
    let is_wide = screen.prose_width() >= WIDE;
    let mut sums = BTreeMap::<(&str, Option<&str>), Totals>::new();
    for row in &summary.rows {
        let model = row.model.strip_prefix("claude-").unwrap_or(&row.model);
        *sums.entry((sources::label(&row.source), is_wide.then_some(model))).or_default() +=
            row.totals;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, totals)| Reverse(totals.cost));

    let mut table = match is_wide {
        true => Table::new(&["source", "model"], &["requests", "tokens", "cost", "share"]),
        false => Table::new(&["source"], &["reqs", "tokens", "cost", "share"]),
    };
    let total = &summary.tally.total;
    for ((source, model), totals) in sums {
        let mut cells: Vec<String> = [source].into_iter().chain(model).map(String::from).collect();
        cells.extend(figure_cells(&totals, total));
        table.add(cells, source_style(source), totals.cost.dollars());
    }
    table.render(screen, screen.prose_width())
}

/// Requests, tokens, cost and the share of the whole's cost.
pub fn figure_cells(part: &Totals, whole: &Totals) -> [String; 4] {
    let cost = Money::for_total(whole.cost).of(part.cost);
    [grouped(part.requests), tokens(part.tokens()), cost, percent(part.share_of(whole).cost)]
}

/// A failed mitigation has a note instead.
fn verdicts(summary: &Summary, screen: Screen) -> String {
    let kinds = [(Verdict::Held, "held", GOOD), (Verdict::Untested, "untested", DIM)];
    let groups = kinds.into_iter().filter_map(|(verdict, word, style)| {
        let judged = summary.launch.verdicts.iter().filter(|m| m.verdict == verdict);
        let names: Vec<_> = judged.map(|judgement| inert(&judgement.name)).collect();
        (!names.is_empty()).then(|| format!("{} {}", names.join(", "), screen.paint(style, word)))
    });
    match groups.collect::<Vec<_>>().join("; ") {
        list if list.is_empty() => list,
        list => screen.paragraph(&format!("Mitigations: {list}.")),
    }
}
