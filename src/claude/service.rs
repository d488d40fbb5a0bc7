//! The background service, which runs sessions that outlive their launch, and tmux, which can too.
//!
//! `claude agents --json` is documented, and slow. The service's files are neither, so they only
//! spare a question or shorten a list, and never decide where a request is counted.
//! We never run `claude daemon status`: behind a script that adds a flag, it is a paid prompt.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::Client;
use super::roster;
use crate::process;

/// `command`, because the client takes `daemon` for a prompt behind the flags of an alias.
pub const STOP: &str = "`command claude daemon stop --any`";

/// One run of the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    started_ms: Option<i64>,
    /// The process that started it, and whose environment it has.
    pub starter: Option<u32>,
}

impl Service {
    pub fn running(config_dir: &Path) -> Option<Self> {
        let lock = fs::read(config_dir.join("daemon.lock")).ok()?;
        let lock: Value = serde_json::from_slice(&lock).unwrap_or_default();
        let pid = |value: &Value| u32::try_from(value.as_u64()?).ok();
        let service = Self {
            started_ms: lock["startedAt"].as_i64(),
            starter: pid(&lock["spawnedBy"]["pid"]),
        };
        pid(&lock["pid"]).is_none_or(process::is_alive).then_some(service)
    }
}

/// A session as `claude agents --json` lists it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    kind: String,
    /// The start of a background session's first id. People type it, and `/clear` keeps it.
    #[serde(default)]
    pub id: String,
    pub session_id: String,
    pub started_at: i64,
    pub cwd: Option<String>,
    pub pid: Option<u32>,
}

impl Session {
    pub fn is_background(&self) -> bool {
        self.kind == "background"
    }

    /// False only if the service's notes say that it came from none of these sessions.
    pub fn may_come_from(&self, sessions: &BTreeSet<String>, config_dir: &Path) -> bool {
        let notes = self.notes(config_dir);
        match notes["movedFromSessionId"].as_str() {
            Some(origin) => sessions.contains(origin) || sessions.contains(""),
            None => notes["interactiveLineage"] == true || notes["intent"].is_null(),
        }
    }

    /// True only if the service's notes say so. Its process can start a good while later.
    pub fn was_created_before(&self, time_ms: i64, config_dir: &Path) -> bool {
        let created = self.notes(config_dir)["createdAt"].as_str().map(str::parse::<Timestamp>);
        matches!(created, Some(Ok(time)) if time.as_millisecond() < time_ms)
    }

    fn notes(&self, config_dir: &Path) -> Value {
        roster::notes(&self.id, config_dir).unwrap_or_default()
    }
}

/// Open and ended sessions, the oldest first. `None` when the client does not answer.
pub fn sessions(client: &Client) -> Option<Vec<Session>> {
    let listed: Vec<Value> =
        serde_json::from_str(&client.ask(&["agents", "--json", "--all"])?).ok()?;
    let mut sessions: Vec<Session> = listed.into_iter().flat_map(serde_json::from_value).collect();
    sessions.sort_by_key(|session| session.started_at);
    Some(sessions)
}

/// Each new background session adds to the `jobs` folder.
pub fn may_have_sessions_since(config_dir: &Path, time_ms: i64) -> bool {
    match config_dir.join("jobs").metadata().and_then(|jobs| jobs.modified()) {
        // Some file systems count in whole seconds.
        Ok(time) => Timestamp::try_from(time).is_ok_and(|t| t.as_millisecond() + 2000 >= time_ms),
        Err(_) => Service::running(config_dir).is_some(),
    }
}

/// The process id and the session's name of each tmux pane whose command line mentions `text`.
pub fn tmux_panes(text: &str) -> Vec<(u32, String)> {
    // tmux allows no colon in a session's name.
    let format = "#{pane_pid}:#{session_name}:#{pane_start_command}";
    let listing = process::output_of(Command::new("tmux").args(["list-panes", "-a", "-F", format]));
    let lines = listing.iter().flat_map(|listing| listing.lines());
    let panes = lines.filter(|line| line.contains(text)).filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?.parse().ok()?, fields.next()?.to_owned()))
    });
    panes.filter(|(pid, _)| process::is_alive(*pid)).collect()
}

/// Whether the tmux server hands this variable to new sessions.
pub fn tmux_has_variable(name: &str) -> bool {
    process::output_of(Command::new("tmux").args(["show-environment", "-g", name])).is_some()
}
