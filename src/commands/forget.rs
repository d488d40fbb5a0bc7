//! `meter forget`: deletes history.

use std::process::ExitCode;

use anyhow::Result;
use jiff::ZonedDateTime;

use crate::cli::Day;
use crate::history::{self, History};
use crate::render::figures::counted;

/// Without a day, everything goes.
pub fn run(before: Option<Day>) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let before = before.and_then(|day| day.first(now.date()));
    let (requests, launches) = match History::existing()? {
        Some(mut stored) => {
            history::check_writable(&history::path()?)?;
            stored.forget(before, now.time_zone())?
        }
        None => (0, 0),
    };
    let scope = before.map(|day| format!(" from before {day}")).unwrap_or_default();
    let (requests, launches) = (counted(requests, "request"), counted(launches, "launch"));
    super::print(&format!("Deleted {requests} and {launches}{scope}.\n"))
}
