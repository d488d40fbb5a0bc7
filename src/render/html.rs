//! A report as one page, with no script and nothing to fetch. `maud` escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::figures::{counted, money};
use super::page::Page;
use super::table::{Line, Table};
use super::text::{BOLD, inert};
use super::{advice, chart, report, summary, times};
use crate::model::report::{Dimension, Report};

/// What a page shows besides the grouping that was asked for.
pub const SECTIONS: [Dimension; 4] =
    [Dimension::Day, Dimension::Project, Dimension::Model, Dimension::Session];

pub fn report(page: &Page) -> String {
    let report = &page.report;
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "What Claude Code cost" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { "What Claude Code cost" }
                p.faint { (inert(&times::scope(&report.scope))) }
                @if report.tally.total.requests == 0 {
                    p { "No requests were recorded." }
                } @else {
                    (lead(page))
                    (sections(report))
                }
                footer.faint {
                    @for caution in report::cautions(report) { p { (prose(&caution)) } }
                    p {
                        (report::launches(&report.launches).unwrap_or_default())
                        " Costs are Claude Code's own estimates at API prices. Made by claude-metered."
                    }
                }
            }
        }
    };
    document.into_string() + "\n"
}

fn lead(page: &Page) -> Markup {
    let (total, (hidden_cost, share)) = (&page.report.tally.total, page.hidden_figures());
    html! {
        div.cards {
            section {
                h2 { "Total" }
                p.figure { (money(total.cost)) }
                p { (counted(total.requests, "request")) ". " (page.comparison().unwrap_or_default()) }
            }
            section {
                h2 { "Hidden cost" }
                p.figure.hidden { (hidden_cost) " " small { (share) } }
                p { (page.hidden_parts()) }
            }
            section.wide {
                h2 { "Advice" }
                @for sentence in advice::best(&page.advice) { p { (prose(&sentence)) } }
            }
        }
    }
}

fn sections(report: &Report) -> Markup {
    let (asked, standard) = report.groupings.split_first().expect("a report has a grouping");
    let groups = |grouping| table(&report::table(report, grouping));
    html! {
        @if !report.findings.is_empty() {
            h2 { "Where the hidden cost went" }
            (table(&summary::hidden_table(&report.findings, report.tally.total.cost)))
        }
        @for grouping in standard {
            @match grouping.by {
                Dimension::Day => { h2 { "Days" } (chart::days(&grouping.groups)) }
                by if by == asked.by => {}
                Dimension::Project => { h2 { "Projects" } (groups(grouping)) }
                Dimension::Model => { h2 { "Models" } (groups(grouping)) }
                _ => { h2 { "The dearest sessions" } (groups(grouping)) }
            }
        }
        h2 { "By " (report::dimension_name(asked.by).replace('-', " ")) }
        (groups(asked))
    }
}

/// A phone leaves out the minor columns.
fn table(Table { lines, minor, .. }: &Table) -> Markup {
    let titles = &lines[0].cells;
    let is_minor = |title: &String| minor.contains(&title.as_str());
    html! {
        table {
            thead { tr { @for title in titles { th.minor[is_minor(title)] { (title) } } } }
            tbody {
                @for Line { cells, style, .. } in &lines[1..] {
                    tr.total[*style == BOLD] {
                        @for (cell, title) in cells.iter().zip(titles) { td.minor[is_minor(title)] { (cell) } }
                    }
                }
            }
        }
    }
}

/// Text in backticks is code.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in inert(text).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
