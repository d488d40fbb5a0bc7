//! `meter report`: history over a range of days, grouped.

use std::io::{self, Write};
use std::path::{self, Path};
use std::process::ExitCode;

use anyhow::Result;
use jiff::ZonedDateTime;

use crate::cli::{Day, ReportFormat, ReportOptions};
use crate::history::{History, Query};
use crate::model::report::Report;
use crate::render::text::Screen;
use crate::render::{csv, html, json, report as text};

const DEFAULT_RANGE: Day = Day::Back(7);

pub fn run(options: &ReportOptions) -> Result<ExitCode> {
    let query = query(options);
    if let Some((since, until)) =
        query.since.zip(query.until).filter(|(since, until)| since > until)
    {
        super::complain(&format!("--since ({since}) is after --until ({until})"));
        return Ok(2.into());
    }
    let history = History::existing()?.filter(|history| !history.is_empty());
    let report = history.as_ref().map_or_else(|| Ok(query.empty_report()), |h| h.report(&query))?;

    let screen = Screen::of(&io::stdout());
    let absence = report.groups.is_empty().then(|| absence(&report, history.is_some()));
    let printed = super::write_stdout(|out| match (options.format, &absence) {
        (ReportFormat::Table, Some(why)) => {
            write!(out, "{}", screen.wrap(&screen.prose(why), "", ""))
        }
        (ReportFormat::Table, None) => write!(out, "{}", text::table(&report, screen)),
        (ReportFormat::Json, _) => json::report(out, &report),
        (ReportFormat::Csv, _) => csv::report(out, &report),
        (ReportFormat::Html, _) => write!(out, "{}", html::report(&report)),
    });
    if let Some(why) = absence.filter(|_| options.format != ReportFormat::Table) {
        super::complain(&why);
    }

    // CSV has no place for this.
    if options.format == ReportFormat::Csv
        && report.launches.partial + report.launches.unmeasured > 0
    {
        super::complain(&text::launches(&report.launches));
    }

    // Checked before `printed`, so that `| head` can't hide a failure.
    let shares = report.tally.share().cost.zip(options.fail_over);
    if let Some((share, limit)) = shares.filter(|(share, limit)| *share > limit / 100.0) {
        let percent = share * 100.0;
        super::complain(&format!("agent_summary took {percent:.3}% of the cost, over {limit}%"));
        return Ok(ExitCode::FAILURE);
    }
    printed
}

fn query(options: &ReportOptions) -> Query {
    let now = ZonedDateTime::now();
    let since = options.since.or(options.until.is_none().then_some(DEFAULT_RANGE));
    Query {
        by: options.by,
        since: since.and_then(|day| day.first(now.date())),
        until: options.until.and_then(|day| day.last(now.date())),
        time_zone: now.time_zone().clone(),
        project: options.project.as_deref().map(project),
        with_days: options.format == ReportFormat::Html,
    }
}

/// Launches record the real path. A project may be gone by now, or be given by its name alone.
fn project(given: &Path) -> String {
    let is_name = given.components().count() == 1;
    let fallback = || if is_name { Ok(given.into()) } else { path::absolute(given) };
    let path = given.canonicalize().or_else(|_| fallback()).unwrap_or_else(|_| given.into());
    path.to_string_lossy().into_owned()
}

fn absence(report: &Report, has_history: bool) -> String {
    if !has_history {
        return super::HOW_TO_START.to_owned();
    }
    let hint = match (&report.project, report.since) {
        (Some(_), _) => "`--by project --since all` lists the projects.",
        (None, Some(_)) => "`--since all` shows older ones.",
        (None, None) => "",
    };
    let sentences =
        [&format!("No requests {}.", text::scope(report)), &text::launches(&report.launches), hint];
    sentences.into_iter().filter(|sentence| !sentence.is_empty()).collect::<Vec<_>>().join(" ")
}
