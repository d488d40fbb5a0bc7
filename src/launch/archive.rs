//! Has the journals taken into the SQLite file after a launch, in a process that nobody waits for.
//!
//! Every `meter` command does that too. This is for those who query the file itself, and it keeps
//! the journals of somebody who never runs one from piling up.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::log;
use crate::history::{self, History};
use crate::model::Launch;
use crate::process::{self, detach};

/// A script that launches in a tight loop pays for one process per so many launches.
const BRIEF_LAUNCH_MS: i64 = 2_000;
const MAX_BACKLOG: usize = 32;
/// Without one, a hung disk would keep a process for each launch.
const TIME_LIMIT: Duration = Duration::from_secs(300);

pub fn start_if_due(path: &Path, launch: &Launch) {
    let is_brief = Timestamp::now().as_millisecond() - launch.started_ms < BRIEF_LAUNCH_MS;
    if (launch.counted > 0 && !is_brief) || history::backlog(path) >= MAX_BACKLOG {
        let started = start(path);
        log::write(format_args!("archiving: {started:?}"));
    }
}

fn start(path: &Path) -> io::Result<u32> {
    let (process, mut link) = detach::spawn(detach::command(&[super::INTERNAL, "archive"])?)?;
    link.send(path.as_os_str().as_bytes(), &[])?;
    link.receive(None)?;
    Ok(process.id())
}

/// The life of that process. The path comes through the link, since it may depend on the folder.
pub fn run() -> Result<()> {
    let mut link = detach::attach()?;
    let (path, _) = link.receive(None)?;
    link.send(&[], &[])?;
    let catch_up = move || History::catch_up(Path::new(OsStr::from_bytes(&path)));
    process::within(TIME_LIMIT, catch_up).unwrap_or(Ok(()))
}
