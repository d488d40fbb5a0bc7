//! `meter report`, `meter advice` and `meter list`: history over a range of time.
//!
//! Each closes history before it prints, since a pager can hold that up for as long as it likes.

use std::cmp::Reverse;
use std::io;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::Result;
use jiff::ZonedDateTime;

use super::range::{self, WEEK, absence};
use super::{complain, print, print_prose, read_history, write_stdout};
use crate::analysis::advice::DAYS;
use crate::claude::agents::Agents;
use crate::claude::sources;
use crate::cli::{RangeOptions, ReportFormat, ReportOptions, TextOrJson, When};
use crate::model::report::Dimension;
use crate::render::page::{self, SECTIONS};
use crate::render::text::Screen;
use crate::render::{advice, json, list, report};

/// How many groups a terminal shows, unless `--top` says otherwise.
const ON_A_SCREEN: usize = 20;

pub fn run(options: &ReportOptions, chosen: &str) -> Result<ExitCode> {
    use ReportFormat::{Csv, Html, Json, Markdown, Table};
    let &ReportOptions { by, format, .. } = options;
    let (now, screen) = (ZonedDateTime::now(), Screen::of(&io::stdout()));
    let scope = range::scope(&options.range, WEEK, &now)?;
    let before = if format == Csv { None } else { scope.period_before(&now) };
    let compared = if before.is_some() && format != Json { &report::COMPARED[..] } else { &[] };
    let dimensions = [&[by][..], if format == Html { &SECTIONS[..] } else { compared }].concat();
    let history = read_history()?;
    // Advice reads more of history, so a table has it only for a range with a start.
    let is_overview = format == Table && by == Dimension::Source && before.is_some();
    let has_advice = is_overview || matches!(format, Html | Markdown);
    let mut report = history.report(&scope, &dimensions, has_advice.then_some(chosen))?;
    if let Some(before) = before
        && let previous = history.report(&before, compared, None)?
        && previous.spending.bill.total.requests > 0
    {
        (report.previous, report.first_ms) = (Some(Box::new(previous)), history.first_ms()?);
    }
    let (bill, launches) = (report.spending.bill, report::launches(&report));
    let absence =
        (bill.total.requests == 0).then(|| absence(&history, &scope, launches)).transpose()?;
    drop(history);

    // Programs get raw names and every group. People get the summary's names, and a screenful.
    if by == Dimension::AgentType {
        let types = Agents::default();
        report.groupings[0].name_agents(|source, session, id| types.type_of(source, session, id));
    } else if by == Dimension::Source && !matches!(format, Json | Csv) {
        report.groupings[0].rename(|source| sources::label(source).to_owned());
    }
    let is_on_screen = format == Table && screen.columns.is_some() && !by.is_time();
    let top = options.top.map_or(if is_on_screen { ON_A_SCREEN } else { usize::MAX }, usize::from);
    let printed = match format {
        Html => print(&page::html(&report, top)),
        Markdown => print(&page::markdown(&report, top)),
        Json => write_stdout(|out| json::report(out, &report, top)),
        Csv => {
            // CSV has no place for these.
            report::gaps_and_cautions(&report).iter().for_each(|remark| complain(remark));
            write_stdout(|out| report::csv(out, &report.groupings[0], top))
        }
        Table if let Some(absence) = &absence => return print_prose(absence),
        Table if has_advice => print(&report::text(&report, &advice::lead(&report), top, screen)),
        Table => print(&report::text(&report, &[], top, screen)),
    };
    absence.inspect(|absence| complain(absence));

    // Checked before `printed`, so that `| head` can't hide a failure.
    if let Some((share, limit)) = bill.share().cost.zip(options.fail_over)
        && share > limit / 100.0
    {
        complain(&format!("agent_summary took {:.3}% of the cost, over {limit}%", share * 100.0));
        return Ok(ExitCode::FAILURE);
    }
    printed
}

pub fn advice(options: &RangeOptions, format: TextOrJson, chosen: &str) -> Result<ExitCode> {
    let scope = range::scope(options, When::LastDays(DAYS), &ZonedDateTime::now())?;
    let history = read_history()?;
    let report = history.report(&scope, &[], Some(chosen))?;
    let absence = absence(&history, &scope, None)?;
    drop(history);
    match format {
        TextOrJson::Json => write_stdout(|out| json::advice(out, &report)),
        TextOrJson::Text if report.spending.bill.total.requests == 0 => print_prose(&absence),
        TextOrJson::Text => print(&advice::text(&report, Screen::of(&io::stdout()))),
    }
}

pub fn list(
    options: &RangeOptions,
    top: Option<NonZeroUsize>,
    format: TextOrJson,
) -> Result<ExitCode> {
    let scope = range::scope(options, WEEK, &ZonedDateTime::now())?;
    let history = read_history()?;
    let (mut launches, absence) = (history.list(&scope)?, absence(&history, &scope, None)?);
    drop(history);
    let of_how_many = top.map(|_| launches.len());
    if let Some(top) = top {
        launches.sort_by_key(|listed| Reverse(listed.bill.total.cost));
        launches.truncate(top.get());
    }
    match format {
        TextOrJson::Json => write_stdout(|out| json::list(out, &launches, &scope)),
        TextOrJson::Text if launches.is_empty() => print_prose(&absence),
        TextOrJson::Text => {
            print(&list::text(&launches, of_how_many, &scope, Screen::of(&io::stdout())))
        }
    }
}
