//! The summary of one launch, as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::bill::{caution, figure_cells, guessed_price, headline, hidden_table};
use super::bill::{largest_part, source_style, what_is_unknown};
use super::table::Table;
use super::text::{BAD, BOLD, DIM, GOOD, OVERHEAD, Screen, breakable, sections, unbroken};
use super::{advice, names};
use crate::analysis::summary::{WORTH_A_WORD, matters, needs_table};
use crate::claude::sources;
use crate::model::figures::{duration, inert, money};
use crate::model::{Code, Coverage, Launch, Note, Summary, Totals, Verdict};

/// A table if hidden cost matters, and otherwise a line or three.
pub fn auto(summary: &Summary, is_stored: bool, screen: Screen) -> String {
    if needs_table(summary) {
        return full(summary, is_stored, screen);
    }
    opening(summary, screen) + &notes(summary, screen) + &worked(&summary.launch, screen)
}

/// The first line, and where most of the money went.
fn opening(summary: &Summary, screen: Screen) -> String {
    let Summary { bill, agents, .. } = summary;
    let first = first_line(summary, screen);
    if bill.total.cost < WORTH_A_WORD || bill.is_guess() {
        return first;
    }
    let agent = agents.first().filter(|a| a.totals.cost.share_of(bill.total.cost) > Some(0.5));
    let agent = agent.map(|agent| {
        let (cost, time) = (agent.totals.cost, agent.span_ms.end - agent.span_ms.start);
        let name = names::agent(agent);
        format!("One agent, {}, took {} in {}.", inert(&name), money(cost), duration(time))
    });
    let sentences =
        Vec::from_iter(largest_part(bill).map(|(_, text)| text).into_iter().chain(agent));
    if sentences.is_empty() { first } else { first + &screen.paragraph(&sentences.join(" ")) }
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
    let table = if matters(bill, findings) {
        hidden_table(findings, bill.total.cost)
    } else {
        source_table(summary)
    };
    let remarks = worked(launch, screen) + &notes(summary, screen);
    let mut words = sections([advice::for_launch(summary, screen), remarks]);
    if is_stored {
        let command = unbroken(&format!("claude-metered meter last {}", launch.id));
        words += &screen.paint(DIM, screen.paragraph(&format!("More: {command}")));
    }
    sections([opening(summary, screen), table.render(screen), words])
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
    let text = format!("{} {label}{statement}", screen.paint(BOLD, "claude-metered:"));
    // In a file or a pipe it stays one line, for `head` and `grep`.
    if screen.columns.is_some() { screen.headline(&text) } else { breakable(&text) + "\n" }
}

/// Those that the headline has not used up.
pub(super) fn notes(summary: &Summary, screen: Screen) -> String {
    let used = usize::from(summary.launch.coverage == Coverage::None);
    let guessed = guessed_price(summary.rows.keys().map(|[_, model]| model));
    let notes = summary.launch.notes.iter().skip(used).chain(&guessed).map(|note| {
        let style = if note.code == Code::MitigationFailed { BAD } else { OVERHEAD };
        caution(&names::note(note, &summary.agents), style, screen)
    });
    let unknown = what_is_unknown(&summary.bill).map(|text| caution(&text, OVERHEAD, screen));
    notes.chain(unknown).collect()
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

/// A switch that failed has a note, and of an untested one there is nothing to say.
pub(super) fn worked(launch: &Launch, screen: Screen) -> String {
    let held = launch.verdicts.iter().filter(|judgement| judgement.verdict == Verdict::Held);
    let names: Vec<_> = held.map(|judgement| inert(&judgement.name)).collect();
    let text = format!("{} {}.", screen.paint(GOOD, "Switches that worked:"), names.join(", "));
    if names.is_empty() { String::new() } else { screen.paragraph(&text) }
}
