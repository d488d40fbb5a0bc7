//! A report as text, and the cells and sentences that its other forms share.

use clap::ValueEnum;
use jiff::{Timestamp, ToSpan};

use super::figures::{counted, percent};
use super::summary::{beside_sources, caution, figure_cells, headline, hidden_share};
use super::summary::{source_style, what_is_unknown};
use super::table::Table;
use super::text::{BOLD, DIM, OVERHEAD, PLAIN, Screen, inert, sections};
use super::{names, steps, times};
use crate::analysis::findings;
use crate::analysis::report::NO_KEY;
use crate::model::Tally;
use crate::model::report::{Dimension, Group, Grouping, Launches, Report};

pub fn text(report: &Report, screen: Screen) -> String {
    let grouping = &report.groupings[0];
    let scope = screen.paint(DIM, screen.wrap(&inert(&times::scope(&report.scope)), "", ""));
    let hidden = match grouping.by {
        Dimension::Source => beside_sources(&report.tally, &report.findings, screen),
        _ => String::new(),
    };
    let shares = (report.tally.summaries.requests > 0).then(|| steps::other_shares(&report.tally));
    let facts =
        shares.into_iter().chain(launches(&report.launches)).map(|fact| screen.paragraph(&fact));
    let cautions = cautions(report).into_iter().map(|text| caution(&text, OVERHEAD, screen));
    let is_guess = findings::guesses_matter(report.guessed.values().copied().sum(), &report.tally);
    let headline = headline(&report.tally, &report.findings, is_guess, screen);
    sections([
        screen.headline(&headline) + &scope,
        table(report, grouping).render_wide(screen),
        hidden,
        facts.chain(cautions).collect(),
    ])
}

pub fn dimension_name(by: Dimension) -> String {
    by.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// A line for each group, one for those that were left out, and the total.
pub(super) fn table(report: &Report, Grouping { by, groups, others }: &Grouping) -> Table {
    // By source, the summaries have a line of their own.
    let is_by_source = *by == Dimension::Source;
    let titles = ["requests", "tokens", "cost", "share", "hidden", "summaries"];
    let titles = &titles[..titles.len() - usize::from(is_by_source)];
    let minor = &["tokens", "requests", "summaries"];
    let mut table = Table::new(&[&dimension_name(*by).replace('-', " ")], titles, minor);
    let cells = |name: String, tally: &Tally| {
        let mut cells = vec![name];
        cells.extend(figure_cells(&tally.total, &report.tally.total));
        cells.push(hidden_share(tally));
        cells.extend((!is_by_source).then(|| percent(tally.share().cost)));
        cells
    };
    for group in groups {
        let style = if is_by_source { source_style(&group.key) } else { PLAIN };
        table.add(cells(name(*by, group), &group.tally), style, group.tally.total.cost.dollars());
    }
    if let (count @ 1.., tally) = others {
        table.add(cells(counted(*count, "other"), tally), PLAIN, tally.total.cost.dollars());
    }
    table.add(cells("total".to_owned(), &report.tally), BOLD, 0.0);
    table
}

fn name(by: Dimension, Group { key, context, .. }: &Group) -> String {
    match (by, context.first()) {
        (Dimension::Mitigation, _) if key == NO_KEY => "(unknown)".to_owned(),
        (Dimension::Agent | Dimension::AgentType, _) if key == NO_KEY => "(no agent)".to_owned(),
        _ if key == NO_KEY => key.clone(),
        (Dimension::Project, _) => names::folder(key),
        (Dimension::Model, _) => names::marked_model(key),
        (Dimension::Launch, _) | (Dimension::Session, None) => names::short_id(key).to_owned(),
        (Dimension::Session, Some(project)) => {
            format!("{} {}", names::short_id(key), project.rsplit('/').next().unwrap_or(project))
        }
        _ => key.clone(),
    }
}

pub fn launches(&Launches { total, partial, unmeasured, running }: &Launches) -> Option<String> {
    let running = if running > 0 { format!("{running} running, ") } else { String::new() };
    let launches = counted(total, "launch");
    (total > 0)
        .then(|| format!("{launches}: {running}{partial} partial, {unmeasured} not measured."))
}

/// What could mislead a reader of the figures.
pub fn cautions(report: &Report) -> Vec<String> {
    let guessed = findings::guessed_price(report.guessed.keys().map(String::as_str));
    let guessed = guessed.map(|note| note.text);
    let versions = report.groupings.first().and_then(mixed_versions);
    let cautions = [what_is_unknown(&report.tally), guessed, versions, wrong_clock(report)];
    cautions.into_iter().flatten().collect()
}

/// For a form that does not count the launches by itself.
pub fn gaps_and_cautions(report: &Report) -> Vec<String> {
    let has_gaps = report.launches.partial + report.launches.unmeasured > 0;
    launches(&report.launches).filter(|_| has_gaps).into_iter().chain(cautions(report)).collect()
}

fn wrong_clock(Report { newest_ms, scope, .. }: &Report) -> Option<String> {
    let tomorrow_ms = (Timestamp::now() + 24.hours()).as_millisecond();
    let day = times::local(newest_ms.filter(|time| *time > tomorrow_ms)?, &scope.time_zone).date();
    Some(format!(
        "This includes requests that a wrong clock dated {day}. `--until today` leaves them out."
    ))
}

fn mixed_versions(Grouping { by, groups, .. }: &Grouping) -> Option<String> {
    if *by != Dimension::Mitigation || groups.iter().all(|group| group.context == groups[0].context)
    {
        return None;
    }
    let versions = |group: &Group| match (name(*by, group), &Vec::from_iter(&group.context)[..]) {
        (name, []) => format!("{name} on an unknown one"),
        (name, [only]) => format!("{name} on {only}"),
        (name, several) => format!("{name} on {} of them", several.len()),
    };
    Some(format!(
        "These ran on different versions of Claude Code ({}), so a difference may not be a \
         saving. `claude-metered meter advice` compares like with like.",
        groups.iter().map(versions).collect::<Vec<_>>().join("; ")
    ))
}
