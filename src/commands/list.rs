//! `meter list`: the launches in a range, the running ones first.

use std::cmp::Reverse;
use std::io;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::Result;
use jiff::ZonedDateTime;

use super::range;
use crate::cli::{RangeOptions, TextOrJson};
use crate::render::text::Screen;
use crate::render::{json, list};

pub fn run(
    options: &RangeOptions,
    top: Option<NonZeroUsize>,
    format: TextOrJson,
) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let (scope, now_ms) =
        (range::scope(options, range::WEEK, &now)?, now.timestamp().as_millisecond());
    let history = super::read_history()?;
    let launches = history.as_ref().map(|history| history.list(&scope, now_ms));
    let mut launches = launches.transpose()?.unwrap_or_default();
    let of_how_many = top.map(|_| launches.len());
    if let Some(top) = top {
        launches.sort_by_key(|listed| Reverse(listed.tally.total.cost));
        launches.truncate(top.get());
    }
    match format {
        TextOrJson::Json => super::write_stdout(|out| json::list(out, &launches, &scope)),
        TextOrJson::Text if launches.is_empty() => {
            super::print_prose(&range::absence(history.as_ref(), &scope, None)?)
        }
        TextOrJson::Text => {
            let screen = Screen::of(&io::stdout());
            super::print(&list::text(&launches, &scope, of_how_many, now_ms, screen))
        }
    }
}
