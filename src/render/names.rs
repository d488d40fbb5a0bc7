//! The names under which people see models, folders and findings.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use directories::BaseDirs;

use crate::analysis::findings::{self, is_guessed};
use crate::model::{Cause, Subject, Thread};

/// With a star, if its price may be a guess.
pub fn marked_model(name: &str) -> String {
    findings::short_model(name) + if is_guessed(name) { "*" } else { "" }
}

pub fn folder(path: &str) -> String {
    // Launches record real paths, and the home folder may lie behind a link.
    static HOME: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| BaseDirs::new()?.home_dir().canonicalize().ok());
    let home = HOME.as_deref().filter(|home| home.parent().is_some());
    match home.and_then(|home| Path::new(path).strip_prefix(home).ok()) {
        Some(rest) if rest.as_os_str().is_empty() => "~".to_owned(),
        Some(rest) => format!("~/{}", rest.display()),
        None => path.to_owned(),
    }
}

/// The client shows a session by the first part of its id.
pub fn short_id(id: &str) -> &str {
    match id.split_once('-') {
        Some((start, _)) if start.len() == 8 => start,
        _ => id,
    }
}

pub fn subject(subject: &Subject) -> String {
    match subject {
        Subject::Requests(source) => source.clone(),
        Subject::Rebuilds(Thread::Main, Cause::Uncached) => "context sent uncached".to_owned(),
        Subject::Rebuilds(Thread::Subagent, Cause::Uncached) => "agent context uncached".to_owned(),
        Subject::Rebuilds(Thread::Main, why) => format!("cache rebuilt {}", cause(why)),
        Subject::Rebuilds(Thread::Subagent, why) => format!("agent cache rebuilt {}", cause(why)),
    }
}

pub fn cause(cause: &Cause) -> String {
    match cause {
        Cause::Expired => "after a pause".to_owned(),
        Cause::Model => "after /model".to_owned(),
        Cause::Effort => "after /effort".to_owned(),
        Cause::Changed => "after a change".to_owned(),
        Cause::Uncached => "with no cache".to_owned(),
        Cause::Other(name) => format!("as {}", name.replace('_', " ")),
    }
}
