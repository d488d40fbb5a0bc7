//! `meter status`: a segment for the status line, where saying nothing beats an error.

use std::env;
use std::process::ExitCode;

use anyhow::Result;

use crate::claude::variables::LAUNCH;
use crate::history::History;
use crate::model::Progress;
use crate::render::summary;

pub fn run() -> Result<ExitCode> {
    super::print(&segment().unwrap_or_default())
}

fn segment() -> Option<String> {
    let id = env::var(LAUNCH).ok().filter(|id| !id.is_empty())?;
    let history = History::existing().ok()??;
    let find = |id: &str| history.launch(id).ok().flatten().filter(|found| found.launch.id == id);
    // A background session may have inherited the id of a launch that it is no part of.
    let own_account = env::var("CLAUDE_CODE_SESSION_ID").ok().and_then(|session| find(&session));
    let launch = own_account
        .or_else(|| find(&id).filter(|found| found.launch.progress != Progress::Ended))?;
    (!launch.rows.is_empty()).then(|| summary::status(&launch) + "\n")
}
