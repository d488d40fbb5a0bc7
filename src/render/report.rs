//! A report as text, and the sentences that its HTML form shares.

use clap::ValueEnum;

use super::figures::{Money, counted, percent};
use super::summary::{figure_cells, source_style};
use super::table::Table;
use super::text::{BOLD, DIM, FOCUS, PLAIN, Screen, inert, unbroken};
use crate::model::Tally;
use crate::model::report::{Dimension, Group, Launches, Report};

/// On a narrower screen the table has no room for the tokens.
const NARROW: usize = 60;
const TOKENS_COLUMN: usize = 2;

pub fn table(report: &Report, screen: Screen) -> String {
    let is_narrow = screen.prose_width() < NARROW;
    let fitted = |mut cells: Vec<String>| {
        if is_narrow {
            cells.remove(TOKENS_COLUMN);
        }
        cells
    };
    let titles = fitted(titles(report));
    let titles: Vec<&str> = titles.iter().map(String::as_str).collect();
    let mut table = Table::new(&titles[..1], &titles[1..]);
    for Group { key, tally } in &report.groups {
        let style = if report.by == Dimension::Source { source_style(key) } else { PLAIN };
        table.add(fitted(cells(report, key, tally)), style, tally.total.cost.dollars());
    }
    table.add(fitted(cells(report, "total", &report.tally)), BOLD, 0.0);

    let share = screen.paint(FOCUS, percent(report.tally.share().cost));
    let headline = format!("agent_summary was {share} of the cost {}", unbroken(&amounts(report)));
    [
        screen.headline(&headline)
            + &screen.paint(DIM, screen.wrap(&inert(&scope(report)), "", "")),
        table.render(
            screen,
            screen.columns.unwrap_or_else(|| table.full_width().max(screen.prose_width())),
        ),
        [other_shares(report), launches(&report.launches)]
            .iter()
            .filter(|text| !text.is_empty())
            .map(|text| screen.paragraph(text))
            .collect(),
    ]
    .join("\n")
}

pub fn dimension_name(by: Dimension) -> String {
    by.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub(super) fn titles(report: &Report) -> Vec<String> {
    let figures = ["requests", "tokens", "cost", "share", "summaries"].map(String::from);
    let mut titles: Vec<String> = [dimension_name(report.by)].into_iter().chain(figures).collect();
    // By source, the summaries have a row of their own.
    titles.truncate(titles.len() - usize::from(report.by == Dimension::Source));
    titles
}

pub(super) fn cells(report: &Report, key: &str, tally: &Tally) -> Vec<String> {
    let summaries = (report.by != Dimension::Source).then(|| percent(tally.share().cost));
    let figures = figure_cells(&tally.total, &report.tally.total);
    [key.to_owned()].into_iter().chain(figures).chain(summaries).collect()
}

pub(super) fn amounts(report: &Report) -> String {
    Money::part_of_total(report.tally.summaries.cost, report.tally.total.cost)
}

pub(super) fn other_shares(report: &Report) -> String {
    let (requests, tokens) = (report.tally.share().requests, report.tally.share().tokens);
    format!("Summaries were {} of requests and {} of tokens.", percent(requests), percent(tokens))
}

/// The range, the time zone and the project.
pub fn scope(report: &Report) -> String {
    let range = match (report.since, report.until) {
        (Some(since), Some(until)) => format!("from {since} to {until}"),
        (Some(since), None) => format!("since {since}"),
        (None, Some(until)) => format!("until {until}"),
        (None, None) => "in all of history".to_owned(),
    };
    let project = report.project.as_ref().map(|project| format!(", in {project}"));
    format!("{range} ({}){}", report.time_zone, project.unwrap_or_default())
}

pub fn launches(&Launches { total, partial, unmeasured }: &Launches) -> String {
    match total {
        0 => String::new(),
        _ => format!("{}: {partial} partial, {unmeasured} not measured.", counted(total, "launch")),
    }
}
