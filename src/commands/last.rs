//! `meter last`: the full summary of a stored launch.

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::cli::TextOrJson;
use crate::history::History;
use crate::model::Summary;
use crate::render::text::{DIM, Screen, inert};
use crate::render::{json, summary};

pub fn run(id: Option<&str>, format: TextOrJson) -> Result<ExitCode> {
    let history = History::existing()?.context(super::HOW_TO_START)?;
    let launch = match id {
        Some(id) => history.launch(id)?.with_context(|| {
            format!("no launch has the id `{id}`. `claude meter report --by launch` lists them.")
        })?,
        None => history.last()?.context(
            "none of your own launches has made a request yet. Run Claude Code through \
             `claude-metered`, or see imported and nested ones with `claude meter report`.",
        )?,
    };
    match format {
        TextOrJson::Json => super::write_stdout(|out| json::summary(out, &launch)),
        TextOrJson::Text => super::print(&text(&launch, Screen::of(&io::stdout()))?),
    }
}

fn text(summary: &Summary, screen: Screen) -> Result<String> {
    let launch = &summary.launch;
    let started =
        Timestamp::from_millisecond(launch.started_ms)?.to_zoned_datetime(TimeZone::system());
    let facts = [
        Some(format!("Launch {}, {}", launch.id, started.strftime("%F %R %Z"))),
        launch.version.as_ref().map(|version| format!("Claude Code {version}")),
        launch.project.as_ref().map(|project| format!("in {project}")),
    ];
    let facts: Vec<String> = facts.into_iter().flatten().collect();
    let footer = screen.paint(DIM, screen.paragraph(&inert(&facts.join(", "))));
    Ok(summary::full(summary, screen) + "\n" + &footer)
}
