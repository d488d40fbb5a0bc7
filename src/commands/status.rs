//! `meter status`: a segment for the status line, where saying nothing beats an error.

use std::env;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use crate::claude::variables::LAUNCH;
use crate::history::{self, glance};
use crate::render::summary;

/// Claude Code sets it in background sessions.
const JOB_FOLDER: &str = "CLAUDE_JOB_DIR";

pub fn run() -> Result<ExitCode> {
    super::print(&segment().unwrap_or_default())
}

fn segment() -> Option<String> {
    let id = env::var(LAUNCH).ok().filter(|id| !id.is_empty())?;
    let path = history::path().ok()?;
    let running = |id: &str| glance::running(&path, id).ok().flatten();
    // A background session may have inherited the id of a launch that it is no part of.
    let session = env::var("CLAUDE_CODE_SESSION_ID").ok().filter(|id| !id.is_empty());
    let found = match (session.and_then(|session| running(&session)), env::var_os(JOB_FOLDER)) {
        (Some(own), _) => own,
        // After `/clear` its row still has the first id, which starts with the name of this folder.
        (None, Some(folder)) => running(Path::new(&folder).file_name()?.to_str()?)?,
        (None, None) => running(&id)?,
    };
    (found.launch.counted > 0).then(|| summary::status(&found) + "\n")
}
