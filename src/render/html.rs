//! A report as one page, with no script and nothing to fetch. `maud` escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart;
use super::figures::percent;
use super::report::{amounts, cells, dimension_name, launches, other_shares, scope, titles};
use super::text::inert;
use crate::model::report::Report;

pub fn report(report: &Report) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "claude-metered report" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                p.scope { "claude-metered, " (inert(&scope(report))) }
                @if report.groups.is_empty() {
                    h1 { "No requests were recorded" }
                    p { (launches(&report.launches)) }
                } @else {
                    (findings(report))
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn findings(report: &Report) -> Markup {
    html! {
        h1 { "agent_summary was " em { (percent(report.tally.share().cost)) } " of the cost" }
        p { (amounts(report).trim_matches(['(', ')'])) ". " (other_shares(report)) " " (launches(&report.launches)) }
        h2 { "Daily cost by source" }
        (chart::daily_cost(&report.days))
        h2 { "agent_summary's share of each day's cost" }
        (chart::daily_share(&report.days))
        h2 { "By " (dimension_name(report.by)) }
        div.scroll {
            table {
                thead { tr { @for title in titles(report) { th { (title) } } } }
                tbody { @for group in &report.groups { (row(cells(report, &inert(&group.key), &group.tally))) } }
                tfoot { (row(cells(report, "total", &report.tally))) }
            }
        }
        p.scope { "Costs are Claude Code's own estimates." }
    }
}

fn row(cells: Vec<String>) -> Markup {
    html! { tr { @for cell in cells { td { (cell) } } } }
}
