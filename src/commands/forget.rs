//! `meter forget`: deletes history.

use std::process::ExitCode;

use anyhow::Result;
use jiff::ZonedDateTime;

use crate::cli::When;
use crate::history::{self, Forgotten};
use crate::model::figures::counted;
use crate::render::names;

/// Without a time, everything goes.
pub fn run(before: Option<When>) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let before_ms = before.and_then(|when| when.start_ms(&now));
    let Forgotten { requests, launches, is_lingering } = history::forget(before_ms)?;
    if is_lingering {
        super::complain(
            "another program is reading history, so the old bytes go when it closes the file.",
        );
    }
    let scope =
        before_ms.map(|time| format!(" from before {}", names::bound(time, 0, now.time_zone())));
    let (requests, launches) = (counted(requests, "request"), counted(launches, "launch"));
    super::print(&format!("Deleted {requests} and {launches}{}.\n", scope.unwrap_or_default()))
}
