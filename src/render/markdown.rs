//! A report as Markdown, for a message.

use super::figures::money;
use super::page::Page;
use super::table::{Line, Table};
use super::text::{inert, sections};
use super::{advice, report, summary, times};

pub fn report(page: &Page) -> String {
    let report = &page.report;
    let scope = escaped(&times::scope(&report.scope));
    if report.tally.total.requests == 0 {
        return format!("No requests were recorded {scope}.\n");
    }
    let (total, (hidden_cost, share)) = (report.tally.total.cost, page.hidden_figures());
    let comparison = page.comparison().map(|text| format!(" {text}")).unwrap_or_default();
    let lead = format!(
        "**Claude Code cost an est. {}** {scope}.{comparison}\n\n\
         **Hidden cost: {hidden_cost} ({share}).** {}\n\n{}\n",
        money(total),
        page.hidden_parts(),
        advice::best(&page.advice).join("\n\n"),
    );

    let remarks = report::launches(&report.launches).into_iter().chain(report::cautions(report));
    sections([
        lead,
        table(&summary::hidden_table(&report.findings, total)),
        table(&report::table(report, &report.groupings[0])),
        remarks.map(|remark| escaped(&remark) + "\n").collect(),
    ])
}

fn table(table: &Table) -> String {
    let [titles, lines @ ..] = &table.lines[..] else { return String::new() };
    if lines.is_empty() {
        return String::new();
    }
    let row = |line: &Line| {
        let cells: Vec<String> = line.cells.iter().map(|cell| escaped(cell)).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let rule = format!("| --- |{}\n", " ---: |".repeat(titles.cells.len() - 1));
    row(titles) + &rule + &lines.iter().map(row).collect::<String>()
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
