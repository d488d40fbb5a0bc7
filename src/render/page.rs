//! A report to hand on: as Markdown, or as one page with no script and nothing to fetch.

use jiff::ToSpan;
use jiff::civil::Date;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::bill::{hidden_share, hidden_table};
use super::table::{Line, Table};
use super::text::{BOLD, sections};
use super::{advice, names, report};
use crate::analysis::report::{Grouping, Report};
use crate::model::figures::{counted, inert, money, money_if_known, percent};
use crate::model::report::Dimension;
use crate::model::{Bill, Part, Usd};

/// What a page shows besides the grouping that was asked for.
pub const SECTIONS: [Dimension; 4] =
    [Dimension::Day, Dimension::Project, Dimension::Model, Dimension::Session];
const GROUPS_IN_A_SECTION: usize = 10;

/// A few days leave room to their right, so that no bar fills the chart.
const MIN_DAYS: i32 = 7;

pub fn markdown(report: &Report, top: usize) -> String {
    let bill = &report.spending.bill;
    let scope = escaped(&names::scope(&report.scope));
    if bill.total.requests == 0 {
        return format!("No requests were recorded {scope}.\n");
    }
    let (total, hidden) = (money(bill.total.cost), money_if_known(bill.hidden()));
    let comparison = comparison(report).map(|text| format!(" {text}")).unwrap_or_default();
    let remarks = report::launches(report).into_iter().chain(report::cautions(report));
    sections([
        format!("**Claude Code cost an est. {total}** {scope}.{comparison}\n"),
        format!("**Hidden cost: {hidden} ({}).** {}\n", hidden_share(bill), hidden_parts(bill)),
        markdown_table(&report::parts(report)),
        report::largest_changes(report).map(|text| escaped(&text) + "\n").unwrap_or_default(),
        advice::best(report).join("\n\n") + "\n",
        markdown_table(&hidden_table(&report.spending.findings(), bill.total.cost)),
        markdown_table(&report::table(report, &report.groupings[0], top)),
        remarks.map(|remark| escaped(&remark) + "\n").collect(),
    ])
}

/// `maud` escapes every value.
pub fn html(report: &Report, top: usize) -> String {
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
                p.faint { (inert(&names::scope(&report.scope))) }
                @if report.spending.bill.total.requests == 0 {
                    p { "No requests were recorded." }
                } @else {
                    (cards(report)) (tables(report, top))
                }
                footer.faint {
                    @for caution in report::cautions(report) { p { (prose(&caution)) } }
                    p {
                        (report::launches(report).unwrap_or_default())
                        " Costs are Claude Code's own estimates at API prices. Made by claude-metered."
                    }
                }
            }
        }
    };
    document.into_string() + "\n"
}

fn cards(report: &Report) -> Markup {
    let bill = &report.spending.bill;
    html! {
        div.cards {
            section {
                h2 { "Total" }
                p.figure { (money(bill.total.cost)) }
                p { (counted(bill.total.requests, "request")) ". " (comparison(report).unwrap_or_default()) }
            }
            section {
                h2 { "Hidden cost" }
                p.figure.hidden { (money_if_known(bill.hidden())) " " small { (hidden_share(bill)) } }
                p { (hidden_parts(bill)) }
            }
            section.wide {
                h2 { "Advice" }
                @for sentence in advice::best(report) { p { (prose(&sentence)) } }
            }
        }
    }
}

fn tables(report: &Report, top: usize) -> Markup {
    let findings = report.spending.findings();
    let (asked, standard) = report.groupings.split_first().expect("a report has a grouping");
    let groups = |grouping| html_table(&report::table(report, grouping, GROUPS_IN_A_SECTION));
    let parts = report::parts(report);
    html! {
        @if parts.lines.len() > 1 { h2 { "Where the money went" } (html_table(&parts)) }
        @if let Some(changes) = report::largest_changes(report) { p { (inert(&changes)) } }
        @if !findings.is_empty() {
            h2 { "Where the hidden cost went" }
            (html_table(&hidden_table(&findings, report.spending.bill.total.cost)))
        }
        @for grouping in standard {
            @match grouping.by {
                Dimension::Day => { h2 { "Days" } (chart(grouping)) }
                by if by == asked.by => {}
                Dimension::Project => { h2 { "Projects" } (groups(grouping)) }
                Dimension::Model => { h2 { "Models" } (groups(grouping)) }
                _ => { h2 { "The costliest sessions" } (groups(grouping)) }
            }
        }
        h2 { "By " (report::dimension_name(asked.by).replace('-', " ")) }
        (html_table(&report::table(report, asked, top)))
    }
}

fn comparison(report: &Report) -> Option<String> {
    report.scope.since_ms?;
    Some(match report::change(report, "in the period before") {
        Some(change) => format!("That is {change}."),
        None => "Nothing was recorded in the period before.".to_owned(),
    })
}

fn hidden_parts(bill: &Bill) -> String {
    let rebuilds = money_if_known(bill.known(bill.rebuilds));
    let (own, share) = (money(bill.own_requests), percent(bill.share().cost));
    format!("Cache rebuilds {rebuilds}, Claude Code's own requests {own} (agent_summary {share}).")
}

fn markdown_table(Table { lines, .. }: &Table) -> String {
    let row = |line: &Line| {
        let cells: Vec<String> = line.cells.iter().map(|cell| escaped(cell)).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let rule = format!("| --- |{}\n", " ---: |".repeat(lines[0].cells.len() - 1));
    let rows: String = lines[1..].iter().map(row).collect();
    if rows.is_empty() { rows } else { row(&lines[0]) + &rule + &rows }
}

/// So that a name makes no link, tag, mention or cell. Inside a word, `_` is plain already.
fn escaped(text: &str) -> String {
    let letters: Vec<char> = inert(text).chars().collect();
    let is_word =
        |at: Option<usize>| at.and_then(|at| letters.get(at)).is_some_and(|c| c.is_alphanumeric());
    let mut out = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let is_markup = match letter {
            '_' => !is_word(at.checked_sub(1)) || !is_word(Some(at + 1)),
            _ => "\\`*[]<>|&~@#".contains(*letter),
        };
        out.extend(is_markup.then_some('\\'));
        out.push(*letter);
    }
    out
}

/// A phone leaves out the minor columns.
fn html_table(Table { lines, minor, .. }: &Table) -> Markup {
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

/// The bars are SVG that stretches, and the labels text that does not, so it reads at any width.
fn chart(by_day: &Grouping) -> Markup {
    let [groups, _] = by_day.costliest(usize::MAX);
    let dated = groups.iter().filter_map(|(key, group)| Some((key.parse().ok()?, &group.bill)));
    let days: Vec<(Date, &Bill)> = dated.collect();
    let (Some(&(first, _)), Some(&(last, _))) = (days.first(), days.last()) else {
        return html! {};
    };
    let width = ((last - first).get_days() + 1).max(MIN_DAYS);
    let top = round_up(days.iter().map(|(_, bill)| bill.total.cost.dollars()).fold(0.01, f64::max));
    let is_used = |part: Part| days.iter().any(|(_, bill)| bill.parts()[part as usize].1.0 > 0);
    let series = days[0].1.parts().into_iter().map(|(part, _)| part).filter(|part| is_used(*part));
    html! {
        ul.legend { @for part in series { li { i class={ "s" (part as u8) } {} (names::part(part)) } } }
        div.chart {
            div.values { @for part in [1.0, 0.5, 0.0] { span { (money(Usd::from_dollars(top * part))) } } }
            svg viewBox={ "0 0 " (width) " 100" } preserveAspectRatio="none" role="img" aria-label="Cost by day" {
                @for y in [0, 50, 100] { line x1="0" x2=(width) y1=(y) y2=(y) {} }
                @for (date, bill) in &days { (bar(*date, (*date - first).get_days(), bill, top)) }
            }
            div.dates { span { (first) } span { (first.saturating_add((width - 1).days())) } }
        }
    }
}

fn bar(date: Date, place: i32, bill: &Bill, top: f64) -> Markup {
    let costs = bill.parts().map(|(_, cost)| cost);
    let height = |costs: &[Usd]| costs.iter().map(|cost| cost.dollars()).sum::<f64>() / top * 100.0;
    html! {
        @for (index, cost) in costs.iter().enumerate().filter(|(_, cost)| cost.0 > 0) {
            rect class={ "s" (index) } x={ (place) ".12" } width="0.76"
                y=(format!("{:.2}", 100.0 - height(&costs[..=index])))
                height=(format!("{:.2}", height(&[*cost]))) {
                title { (date) ", " (names::part(bill.parts()[index].0)) ": " (money(*cost)) }
            }
        }
    }
}

/// To a figure whose half is round too.
fn round_up(dollars: f64) -> f64 {
    let magnitude = 10f64.powf(dollars.log10().floor());
    let mut steps = [2.0, 4.0, 6.0, 8.0].into_iter().map(|factor| factor * magnitude);
    steps.find(|step| *step >= dollars).unwrap_or(10.0 * magnitude)
}
