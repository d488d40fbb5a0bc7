//! `meter report`: history over a range of time, grouped.

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use jiff::ZonedDateTime;

use super::range;
use crate::analysis::report::{Reporter, keep_dearest, merge};
use crate::claude::agents::AgentTypes;
use crate::claude::mitigations::Mitigation;
use crate::claude::{settings, sources};
use crate::cli::{ReportFormat, ReportOptions};
use crate::history::History;
use crate::model::report::{Dimension, Report, Scope};
use crate::render::page::Page;
use crate::render::text::Screen;
use crate::render::{csv, html, json, markdown, report as text};

/// How many groups a terminal, and a section of a page, show unless `--top` says otherwise.
const ON_A_SCREEN: usize = 20;
const IN_A_SECTION: usize = 10;

pub fn run(options: &ReportOptions, chosen: &[&Mitigation]) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let scope = range::scope(&options.range, range::WEEK, &now)?;
    let (history, screen) = (super::read_history()?, Screen::of(&io::stdout()));
    let history = history.as_ref();
    let mut dimensions = vec![options.by];
    dimensions.extend(html::SECTIONS.iter().filter(|_| options.format == ReportFormat::Html));
    let mut report = gather(history, &scope, &dimensions)?;
    fit(&mut report, options, screen);

    let (share, is_empty) = (report.tally.share().cost, report.tally.total.requests == 0);
    let launches = text::launches(&report.launches);
    let absence = || range::absence(history, &scope, launches.clone());
    let page = |report: Report| -> Result<Page> {
        let before = scope.period_before(&now).map(|before| gather(history, &before, &[]));
        Ok(Page {
            report,
            before: before.transpose()?,
            first_ms: history.map(History::first_ms).transpose()?.flatten(),
            advice: super::advice::weigh(history, &scope, chosen, &now)?,
        })
    };
    let printed = match options.format {
        ReportFormat::Table if is_empty => super::print_prose(&absence()?),
        ReportFormat::Table => super::print(&text::text(&report, screen)),
        ReportFormat::Json => super::write_stdout(|out| json::report(out, &report)),
        ReportFormat::Html => super::print(&html::report(&page(report)?)),
        ReportFormat::Markdown => super::print(&markdown::report(&page(report)?)),
        ReportFormat::Csv => {
            // CSV has no place for these.
            text::gaps_and_cautions(&report).iter().for_each(|remark| super::complain(remark));
            super::write_stdout(|out| csv::report(out, &report))
        }
    };
    if is_empty && options.format != ReportFormat::Table {
        super::complain(&absence()?);
    }

    // Checked before `printed`, so that `| head` can't hide a failure.
    if let Some((share, limit)) =
        share.zip(options.fail_over).filter(|(s, limit)| *s > limit / 100.0)
    {
        let percent = share * 100.0;
        super::complain(&format!("agent_summary took {percent:.3}% of the cost, over {limit}%"));
        return Ok(ExitCode::FAILURE);
    }
    printed
}

fn gather(history: Option<&History>, scope: &Scope, dimensions: &[Dimension]) -> Result<Report> {
    let mut reporter = Reporter::new(scope, dimensions);
    if let Some(history) = history {
        history.report(scope, &mut reporter)?;
    }
    Ok(reporter.finish(Some(&AgentTypes::new(settings::config_dir()))))
}

/// Programs get raw names and every group. People get the summary's names, and what they can take in.
fn fit(report: &mut Report, options: &ReportOptions, screen: Screen) {
    let (asked, sections) = report.groupings.split_first_mut().expect("a report has a grouping");
    let is_for_people = !matches!(options.format, ReportFormat::Json | ReportFormat::Csv);
    if is_for_people && asked.by == Dimension::Source {
        merge(asked, |source| sources::label(source).to_owned());
    }
    let is_on_screen = options.format == ReportFormat::Table && screen.columns.is_some();
    let default = (is_on_screen && !asked.by.is_time()).then_some(ON_A_SCREEN);
    keep_dearest(asked, options.top.map(usize::from).or(default).unwrap_or(usize::MAX));
    for section in sections.iter_mut().filter(|section| !section.by.is_time()) {
        keep_dearest(section, IN_A_SECTION);
    }
}
