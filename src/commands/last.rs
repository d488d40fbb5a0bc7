//! `meter last` and `meter status`: one launch or one session, and why it cost what it did.

use std::path::Path;
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::analysis::summary::summarise;
use crate::claude::variables::LAUNCH;
use crate::cli::TextOrJson;
use crate::history::{self, Found};
use crate::render::text::Screen;
use crate::render::{json, last, status};

pub fn run(id: Option<&str>, format: TextOrJson) -> Result<ExitCode> {
    let history = super::read_history()?;
    anyhow::ensure!(!history.is_empty()?, super::HOW_TO_START);
    let found = match id {
        Some(id) => history.find(id)?.with_context(|| {
            format!("no launch or session has the id `{id}`. `claude-metered meter list` has them.")
        })?,
        None => history.last()?.context(
            "none of your own launches has made a request yet. Run Claude Code through \
             `claude-metered`, or see the other ones with `claude-metered meter list`.",
        )?,
    };
    let summary = history.summary(&found);
    drop(history);
    match format {
        TextOrJson::Json => super::write_stdout(|out| json::summary(out, &summary)),
        TextOrJson::Text => {
            let (time_zone, screen) = (TimeZone::system(), Screen::of(&io::stdout()));
            let text = last::text(&summary, found.launches, &time_zone, screen);
            super::print(&(text + &last::how_to_resume(&found.launch, &found.work, screen)))
        }
    }
}

/// Claude Code sets it in background sessions.
const JOB_FOLDER: &str = "CLAUDE_JOB_DIR";

/// A segment for the status line, where saying nothing beats an error.
pub fn status() -> Result<ExitCode> {
    super::print(&segment().unwrap_or_default())
}

fn segment() -> Option<String> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let mut id = variable(LAUNCH)?;
    // A background session may have inherited the id of a launch that it is no part of. Its row has
    // its session's id, or after `/clear` the first one, which starts with the name of this folder.
    if let Some(folder) = variable(JOB_FOLDER) {
        id = Path::new(&folder).file_name()?.to_str()?.to_owned();
    }
    let session = variable("CLAUDE_CODE_SESSION_ID");
    let ids = Vec::from_iter(session.as_deref().into_iter().chain([&*id]));
    let (Found { launch, work, context, .. }, today) =
        history::running(&history::path().ok()?, &ids).ok()??;
    if launch.counted == 0 {
        return None;
    }
    let pace = work.pace(Timestamp::now().as_millisecond());
    Some(status::text(&summarise(launch, &work, &context, |_| None), pace, today))
}
