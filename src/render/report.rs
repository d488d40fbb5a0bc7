//! A report as text and as CSV, and the tables and sentences that its other forms share.

use std::io::{self, Write};

use clap::ValueEnum;
use jiff::{Timestamp, ToSpan};

use super::bill::{caution, figure_cells, guessed_price, headline, hidden_table};
use super::bill::{hidden_share, source_style, what_is_unknown};
use super::figures::{counted, percent};
use super::names;
use super::table::Table;
use super::text::{BOLD, DIM, OVERHEAD, PLAIN, Screen, inert, sections};
use crate::analysis::report::{Group, Grouping, LaunchCount, Report};
use crate::analysis::summary::matters;
use crate::model::report::Dimension;
use crate::model::{Bill, Usd};

const CSV_FIGURES: &str = "requests,cost_usd,input_tokens,output_tokens,cache_read_tokens,\
    cache_creation_tokens,agent_summary_requests,agent_summary_cost_usd,agent_summary_cost_share,\
    agent_summary_token_share,agent_summary_request_share,hidden_cost_usd,hidden_cost_share,\
    rebuild_cost_usd";

/// `top` is how many groups it shows.
pub fn text(report: &Report, top: usize, screen: Screen) -> String {
    let (bill, findings, grouping) =
        (&report.spending.bill, report.spending.findings(), &report.groupings[0]);
    let has_hidden = grouping.by == Dimension::Source && matters(bill, &findings);
    let hidden = has_hidden.then(|| hidden_table(&findings, bill.total.cost).render(screen));
    let shares = (bill.summaries.requests > 0).then(|| other_shares(bill));
    let facts = shares.into_iter().chain(launches(report)).map(|fact| screen.paragraph(&fact));
    let cautions = cautions(report).into_iter().map(|text| caution(&text, OVERHEAD, screen));
    sections([
        title(&headline(bill, &findings, screen), report, screen),
        table(report, grouping, top).render_wide(screen),
        hidden.unwrap_or_default(),
        facts.chain(cautions).collect(),
    ])
}

/// With the report's range below it.
pub(super) fn title(text: &str, report: &Report, screen: Screen) -> String {
    screen.headline(text)
        + &screen.paint(DIM, screen.wrap(&inert(&names::scope(&report.scope)), "", ""))
}

pub(super) fn other_shares(bill: &Bill) -> String {
    let (requests, tokens) = (percent(bill.share().requests), percent(bill.share().tokens));
    format!("Summaries were {requests} of requests and {tokens} of tokens.")
}

pub fn dimension_name(by: Dimension) -> String {
    by.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// A line for each group, one for those that were left out, and the total.
pub(super) fn table(report: &Report, grouping: &Grouping, top: usize) -> Table {
    let (by, [groups, others]) = (grouping.by, grouping.dearest(top));
    // By source, the summaries have a line of their own.
    let is_by_source = by == Dimension::Source;
    let titles = ["requests", "tokens", "cost", "share", "hidden", "summaries"];
    let titles = &titles[..titles.len() - usize::from(is_by_source)];
    let minor = &["tokens", "requests", "summaries"];
    let mut table = Table::new(&[&dimension_name(by).replace('-', " ")], titles, minor);
    let cells = |name: String, bill: &Bill| {
        let mut cells = vec![name];
        cells.extend(figure_cells(&bill.total, &report.spending.bill.total));
        cells.push(hidden_share(bill));
        cells.extend((!is_by_source).then(|| percent(bill.share().cost)));
        cells
    };
    for (key, group @ Group { bill, .. }) in groups {
        let style = if is_by_source { source_style(key) } else { PLAIN };
        table.add(cells(name(by, key, group), bill), style, bill.total.cost.dollars());
    }
    if !others.is_empty() {
        let mut sum = Bill::default();
        others.iter().for_each(|(_, group)| sum += &group.bill);
        let name = counted(others.len() as u64, "other");
        table.add(cells(name, &sum), PLAIN, sum.total.cost.dollars());
    }
    table.add(cells("total".to_owned(), &report.spending.bill), BOLD, 0.0);
    table
}

/// For programs.
pub(super) fn raw_name(key: &str) -> &str {
    if key.is_empty() { "(none)" } else { key }
}

fn name(by: Dimension, key: &str, Group { context, .. }: &Group) -> String {
    match (by, context.first()) {
        (Dimension::Mitigation, _) if key.is_empty() => "(unknown)".to_owned(),
        (Dimension::Agent | Dimension::AgentType, _) if key.is_empty() => "(no agent)".to_owned(),
        _ if key.is_empty() => raw_name(key).to_owned(),
        (Dimension::Project, _) => names::folder(key),
        (Dimension::Model, _) => names::model(key),
        (Dimension::Launch, _) | (Dimension::Session, None) => names::short_id(key).to_owned(),
        (Dimension::Session, Some(project)) => {
            format!("{} {}", names::short_id(key), project.rsplit('/').next().unwrap_or(project))
        }
        _ => key.to_owned(),
    }
}

pub fn launches(report: &Report) -> Option<String> {
    let LaunchCount { total, partial, unmeasured, running } = report.launches;
    let running = if running > 0 { format!("{running} running, ") } else { String::new() };
    let launches = counted(total, "launch");
    (total > 0)
        .then(|| format!("{launches}: {running}{partial} partial, {unmeasured} not measured."))
}

/// What could mislead a reader of the figures.
pub fn cautions(report: &Report) -> Vec<String> {
    let guessed = guessed_price(report.spending.guessed.iter()).map(|note| note.text);
    let versions = report.groupings.first().and_then(mixed_versions);
    let cautions = [what_is_unknown(&report.spending.bill), guessed, versions, wrong_clock(report)];
    cautions.into_iter().flatten().collect()
}

/// For a form that does not count the launches by itself.
pub fn gaps_and_cautions(report: &Report) -> Vec<String> {
    let has_gaps = report.launches.partial + report.launches.unmeasured > 0;
    let gaps = if has_gaps { launches(report) } else { None };
    gaps.into_iter().chain(cautions(report)).collect()
}

fn wrong_clock(Report { newest_ms, scope, .. }: &Report) -> Option<String> {
    let tomorrow_ms = (Timestamp::now() + 24.hours()).as_millisecond();
    let day = names::local(newest_ms.filter(|time| *time > tomorrow_ms)?, &scope.time_zone).date();
    Some(format!(
        "This includes requests that a wrong clock dated {day}. `--until today` leaves them out."
    ))
}

fn mixed_versions(grouping: &Grouping) -> Option<String> {
    let text = "These ran on different versions of Claude Code, so a difference may not be a \
                saving. `claude-metered meter advice` compares like with like.";
    let [groups, _] =
        (grouping.by == Dimension::Mitigation).then(|| grouping.dearest(usize::MAX))?;
    groups.iter().any(|(_, group)| group.context != groups[0].1.context).then(|| text.to_owned())
}

pub fn csv(mut out: impl Write, grouping: &Grouping, top: usize) -> io::Result<()> {
    // In memory first, since the errors of `csv` would hide a closed pipe.
    let mut rows = csv::Writer::from_writer(Vec::new());
    for (key, Group { bill, .. }) in &grouping.dearest(top)[0] {
        let (name, total, share) = (inert(raw_name(key)), &bill.total, bill.share());
        // A spreadsheet would run a cell that starts like a formula.
        let mark = if name.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        rows.serialize((
            format!("{mark}{name}"),
            (total.requests, total.cost.dollars(), total.input_tokens, total.output_tokens),
            (total.cache_read_tokens, total.cache_creation_tokens),
            (bill.summaries.requests, bill.summaries.cost.dollars()),
            (share.cost, share.tokens, share.requests),
            (bill.hidden().map(Usd::dollars), bill.hidden_share()),
            bill.known(bill.rebuilds).map(Usd::dollars),
        ))?;
    }
    writeln!(out, "{},{CSV_FIGURES}", dimension_name(grouping.by))?;
    out.write_all(&rows.into_inner().map_err(|error| error.into_error())?)
}
