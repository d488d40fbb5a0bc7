//! A report as text and as CSV, and the tables and sentences that its other forms share.

use std::io::{self, Write};

use clap::ValueEnum;
use jiff::{Timestamp, ToSpan};

use super::bill::{caution, figure_cells, guessed_price, headline, hidden_table};
use super::bill::{hidden_share, parts_table, source_style, what_is_unknown};
use super::names;
use super::table::Table;
use super::text::{BOLD, DIM, OVERHEAD, PLAIN, Screen, sections};
use crate::analysis::report::{Group, Grouping, LaunchCount, Report};
use crate::analysis::summary::matters;
use crate::model::figures::{counted, inert, money, money_change, percent, short_id};
use crate::model::report::{Dimension, Scope};
use crate::model::{Bill, Split, Usd};

const CSV_FIGURES: &str = "requests,cost_usd,input_tokens,output_tokens,cache_read_tokens,\
    cache_creation_tokens,agent_summary_requests,agent_summary_cost_usd,agent_summary_cost_share,\
    agent_summary_token_share,agent_summary_request_share,hidden_cost_usd,hidden_cost_share,\
    rebuild_cost_usd,conversation_cost_usd,prefix_cost_usd,new_input_cost_usd,output_cost_usd,\
    own_request_cost_usd,unsplit_cost_usd";

/// The groupings in which a report looks for its largest changes.
pub const COMPARED: [Dimension; 2] = [Dimension::Model, Dimension::Project];

/// `lead` is the best advice, and `top` how many groups it shows.
pub fn text(report: &Report, lead: &[String], top: usize, screen: Screen) -> String {
    let (bill, findings, grouping) =
        (&report.spending.bill, report.spending.findings(), &report.groupings[0]);
    let has_hidden = grouping.by == Dimension::Source && matters(bill, &findings);
    let hidden = has_hidden.then(|| hidden_table(&findings, bill.total.cost).render(screen));
    let shares = (bill.summaries.requests > 0).then(|| other_shares(bill));
    let facts = shares.into_iter().chain(launches(report)).map(|fact| screen.paragraph(&fact));
    let cautions = cautions(report).into_iter().map(|text| caution(&text, OVERHEAD, screen));
    let lead = lead.iter().map(|text| screen.prose(text));
    let changes = largest_changes(report).map(|text| inert(&text).into_owned());
    sections([
        opening(report, screen),
        parts(report).render(screen),
        changes.into_iter().chain(lead).map(|text| screen.paragraph(&text)).collect(),
        table(report, grouping, top).render_wide(screen),
        hidden.unwrap_or_default(),
        facts.chain(cautions).collect(),
    ])
}

fn opening(report: &Report, screen: Screen) -> String {
    let bill = &report.spending.bill;
    if bill.is_guess() {
        return title(&headline(bill, &report.spending.findings(), screen), report, screen);
    }
    let (now, before) = periods(&report.scope);
    let change = change(report, &before).map(|change| format!(", {change}")).unwrap_or_default();
    let total = format!("An est. {}{now}{change}.", screen.paint(BOLD, money(bill.total.cost)));
    let hidden = if bill.hidden().is_some() { hidden_share(bill) } else { "unknown".into() };
    let (hidden, summaries) = (screen.paint(BOLD, hidden), percent(bill.share().cost));
    screen.headline(&total)
        + &title(&format!("Hidden cost was {hidden} (agent_summary {summaries})."), report, screen)
}

/// Words for the range, if it has a short name, and for the period before it.
fn periods(Scope { since_ms, before_ms, time_zone, .. }: &Scope) -> (String, String) {
    let start = since_ms.map(|time| names::local(time, time_zone));
    let start = start.filter(|start| start.start_of_day().is_ok_and(|day| day == *start));
    let today = time_zone.to_datetime(Timestamp::now()).date();
    match (start.map(|start| (today - start.date()).get_days() + 1), before_ms) {
        (Some(1), None) => (" today".into(), "yesterday".into()),
        (Some(days @ 2..), None) => {
            (format!(" in the last {days} days"), format!("in the {days} before"))
        }
        _ => (String::new(), "in the period before".into()),
    }
}

/// How the total compares with that `before`.
pub(super) fn change(report: &Report, before: &str) -> Option<String> {
    let (now, then) = (&report.spending.bill, &report.previous.as_ref()?.spending.bill);
    Some(match now.total.cost - then.total.cost {
        Usd(0) => format!("the same as {before}"),
        Usd(fall @ ..0) => format!("{} less than {before}", money(Usd(-fall))),
        rise => format!("{} more than {before}", money(rise)),
    })
}

pub(super) fn parts(report: &Report) -> Table {
    let before = report.previous.as_ref().map(|previous| &previous.spending.bill);
    parts_table(&report.spending.bill, before)
}

pub(super) fn largest_changes(report: &Report) -> Option<String> {
    let changes = COMPARED.into_iter().filter_map(|by| {
        let (key, change) = report.largest_change(by)?;
        Some(format!("{} {}", name(by, key, &Group::default()), money_change(change)))
    });
    let changes = Vec::from_iter(changes).join(", ");
    (!changes.is_empty()).then(|| format!("The largest changes: {changes}."))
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
    let (by, [groups, others]) = (grouping.by, grouping.costliest(top));
    // By source, the summaries have a line of their own.
    let is_by_source = by == Dimension::Source;
    let whole = &report.spending.bill;
    let has_hidden = whole.hidden().is_some_and(|hidden| hidden.0 > 0);
    let has_summaries = !is_by_source && whole.summaries.requests > 0;
    let mut titles = vec!["requests", "tokens", "cost", "share"];
    titles.extend(has_hidden.then_some("hidden"));
    titles.extend(has_summaries.then_some("summaries"));
    let minor = &["tokens", "requests", "summaries"];
    let mut table = Table::new(&[&dimension_name(by).replace('-', " ")], &titles, minor);
    let cells = |name: String, bill: &Bill| {
        let mut cells = vec![name];
        cells.extend(figure_cells(&bill.total, &report.spending.bill.total));
        cells.extend(has_hidden.then(|| hidden_share(bill)));
        cells.extend(has_summaries.then(|| percent(bill.share().cost)));
        cells
    };
    for (key, group @ Group { bill, .. }) in groups {
        let style = if is_by_source { source_style(key) } else { PLAIN };
        table.add(cells(name(by, key, group), bill), style, bill.total.cost.dollars());
    }
    if !others.is_empty() {
        let mut sum = Bill::default();
        others.iter().for_each(|(_, group)| sum += group.bill);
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
        (Dimension::Launch, _) | (Dimension::Session, None) => short_id(key).to_owned(),
        (Dimension::Session, Some(project)) => {
            format!("{} {}", short_id(key), project.rsplit('/').next().unwrap_or(project))
        }
        _ => key.to_owned(),
    }
}

pub fn launches(report: &Report) -> Option<String> {
    let LaunchCount { total, partial, unmeasured, running, imported } = report.launches;
    let kinds = [(running, "running"), (partial, "partial"), (unmeasured, "not measured")];
    let kinds = kinds.iter().filter(|(count, _)| *count > 0);
    let kinds = Vec::from_iter(kinds.map(|(count, kind)| format!("{count} {kind}"))).join(", ");
    let colon = if kinds.is_empty() { "" } else { ": " };
    let launches = (total > 0).then(|| format!("{}{colon}{kinds}.", counted(total, "launch")));
    let imported = (imported > 0).then(|| counted(imported, "imported session") + ".");
    imported.into_iter().chain(launches).reduce(|first, second| format!("{first} {second}"))
}

/// What could mislead a reader of the figures.
pub fn cautions(report: &Report) -> Vec<String> {
    let guessed = guessed_price(report.spending.guessed.iter()).map(|note| note.text);
    let versions = report.groupings.first().and_then(mixed_versions);
    let cautions = [
        what_is_unknown(&report.spending.bill),
        guessed,
        versions,
        late_start(report),
        wrong_clock(report),
    ];
    cautions.into_iter().flatten().collect()
}

/// For a form that does not count the launches by itself.
pub fn gaps_and_cautions(report: &Report) -> Vec<String> {
    let has_gaps = report.launches.partial + report.launches.unmeasured > 0;
    let gaps = if has_gaps { launches(report) } else { None };
    gaps.into_iter().chain(cautions(report)).collect()
}

fn late_start(Report { previous, first_ms, scope, .. }: &Report) -> Option<String> {
    let day = |time_ms: i64| names::local(time_ms, &scope.time_zone).date();
    let first = day((*first_ms)?);
    (first > day(previous.as_ref()?.scope.since_ms?))
        .then(|| format!("History starts only on {first}, so the period before is not whole."))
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
        (grouping.by == Dimension::Mitigation).then(|| grouping.costliest(usize::MAX))?;
    groups.iter().any(|(_, group)| group.context != groups[0].1.context).then(|| text.to_owned())
}

pub fn csv(mut out: impl Write, grouping: &Grouping, top: usize) -> io::Result<()> {
    // In memory first, since the errors of `csv` would hide a closed pipe.
    let mut rows = csv::Writer::from_writer(Vec::new());
    for (key, Group { bill, .. }) in &grouping.costliest(top)[0] {
        let (name, total, share) = (inert(raw_name(key)), &bill.total, bill.share());
        // A spreadsheet would run a cell that starts like a formula.
        let mark = if name.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        let Split { conversation, prefix, new_input, output } = bill.split;
        let (own_requests, [.., (_, unsplit)]) = (bill.own_requests, bill.parts());
        rows.serialize((
            format!("{mark}{name}"),
            (total.requests, total.cost.dollars(), total.input_tokens, total.output_tokens),
            (total.cache_read_tokens, total.cache_creation_tokens),
            (bill.summaries.requests, bill.summaries.cost.dollars()),
            (share.cost, share.tokens, share.requests),
            (bill.hidden().map(Usd::dollars), bill.hidden_share()),
            bill.known(bill.rebuilds).map(Usd::dollars),
            [conversation, prefix, new_input, output, own_requests, unsplit].map(Usd::dollars),
        ))?;
    }
    writeln!(out, "{},{CSV_FIGURES}", dimension_name(grouping.by))?;
    out.write_all(&rows.into_inner().map_err(|error| error.into_error())?)
}
