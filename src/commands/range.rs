//! `--since`, `--until` and `--project`, which `report`, `list` and `advice` share.

use std::path::{self, Path};

use anyhow::Result;
use clap::error::ErrorKind;
use jiff::ZonedDateTime;

use crate::cli::{RangeOptions, When};
use crate::history::History;
use crate::model::report::Scope;
use crate::render::names;

pub const WEEK: When = When::LastDays(7);

/// `default` is the start of a range that is given neither end.
pub fn scope(options: &RangeOptions, default: When, now: &ZonedDateTime) -> Result<Scope> {
    let since = options.since.or(options.until.is_none().then_some(default));
    let scope = Scope {
        since_ms: since.and_then(|when| when.start_ms(now)),
        before_ms: options.until.and_then(|when| when.end_ms(now)),
        time_zone: now.time_zone().clone(),
        project: options.project.as_deref().map(project),
    };
    if scope.range_ms().is_empty() {
        let [since, until] = names::ends(&scope).map(Option::unwrap_or_default);
        let message = format!("--since ({since}) is after --until ({until})\n");
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message).into());
    }
    Ok(scope)
}

/// Launches record the real path. A project may be gone by now, or be given by its name alone.
fn project(given: &Path) -> String {
    let path = match given.canonicalize() {
        Ok(real) => real,
        Err(_) if given.components().count() == 1 => given.to_owned(),
        Err(_) => path::absolute(given).unwrap_or_else(|_| given.to_owned()),
    };
    path.to_string_lossy().into_owned()
}

/// Why there is nothing to show, and what to try. `launches` says what there was instead.
pub fn absence(history: &History, scope: &Scope, launches: Option<String>) -> Result<String> {
    if history.is_empty()? {
        return Ok(super::HOW_TO_START.to_owned());
    }
    let hint = match (&scope.project, scope.since_ms) {
        (Some(_), _) => {
            Some("`claude-metered meter report --by project` lists the projects.".to_owned())
        }
        (None, Some(_)) => Some("`--since all` shows older ones.".to_owned()),
        (None, None) => None,
    };
    let sentences = [Some(format!("No requests {}.", names::scope(scope))), launches, hint];
    Ok(sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
}
