//! The background service, which runs sessions that outlive their launch, and tmux, which can too.
//!
//! `claude daemon status` and `claude agents --json` are documented, and slow. The service's
//! files are neither, so they serve as hints that spare a question or sharpen an answer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::Client;
use crate::process;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    pub config_dir: PathBuf,
}

/// A session as `claude agents --json` lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// The short id that people type.
    pub id: String,
    pub session_id: String,
    pub started_at: i64,
    pub pid: Option<u32>,
}

/// A session as the service's roster has it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Worker {
    pub session_id: String,
    pub started_at: i64,
    pub cwd: Option<String>,
    dispatch: Dispatch,
}

#[derive(Debug, Deserialize)]
struct Dispatch {
    source: String,
    launch: Value,
}

impl Worker {
    pub fn arguments_mention(&self, text: &str) -> bool {
        self.dispatch.launch.to_string().contains(text)
    }

    /// Whether a `claude --bg` command line started it.
    pub fn came_from_shell(&self) -> bool {
        self.dispatch.source == "shell"
    }

    /// The session that it took over from, after `←` or `/background`.
    pub fn parent(&self) -> Option<&str> {
        Path::new(self.dispatch.launch.get("sessionId")?.as_str()?).file_stem()?.to_str()
    }
}

impl Service {
    /// A file check.
    pub fn seems_running(&self) -> bool {
        let pid = || self.lock_number("/pid");
        self.lock_path().exists() && pid().is_none_or(process::is_alive)
    }

    /// Ask only a client known to have the service: to an older one, `daemon` is a paid prompt.
    pub fn is_running(&self, client: &Client) -> bool {
        self.seems_running() || client.ask(&["daemon", "status"]).is_some()
    }

    /// True only if the lock says so.
    pub fn started_after(&self, time_ms: i64) -> bool {
        self.lock_value("/startedAt").and_then(|time| time.as_i64()) >= Some(time_ms)
    }

    /// False only if the lock rules out that `child`, which ran here and has ended, started it.
    pub fn may_be_started_by(&self, child: u32) -> bool {
        let Some(starter) = self.lock_number("/spawnedBy/pid") else { return true };
        // Behind a wrapper script, the starter is a child of our child.
        let folder = self.lock_value("/spawnedBy/cwd");
        let folder = folder.as_ref().and_then(Value::as_str).map(PathBuf::from);
        starter == child || (!process::is_alive(starter) && folder == env::current_dir().ok())
    }

    /// A file check: each new session adds to the `jobs` folder.
    pub fn may_have_sessions_since(&self, time_ms: i64) -> bool {
        let changed = self.config_dir.join("jobs").metadata().and_then(|jobs| jobs.modified());
        let changed = changed.ok().and_then(|time| Timestamp::try_from(time).ok());
        changed.is_none_or(|time| time.as_millisecond() >= time_ms)
    }

    /// The roster lags behind new sessions, and is empty if it has changed its shape.
    pub fn workers(&self) -> Vec<Worker> {
        #[derive(Deserialize)]
        struct Roster {
            workers: BTreeMap<String, Worker>,
        }
        let path = self.config_dir.join("daemon/roster.json");
        let roster: Option<Roster> = self.seems_running().then(|| read_json(&path)).flatten();
        roster.into_iter().flat_map(|roster| roster.workers.into_values()).collect()
    }

    fn lock_path(&self) -> PathBuf {
        self.config_dir.join("daemon.lock")
    }

    fn lock_number(&self, pointer: &str) -> Option<u32> {
        self.lock_value(pointer)?.as_u64()?.try_into().ok()
    }

    fn lock_value(&self, pointer: &str) -> Option<Value> {
        read_json::<Value>(&self.lock_path())?.pointer(pointer).cloned()
    }
}

/// The background sessions that have not ended. `None` when the client does not answer.
pub fn sessions(client: &Client) -> Option<Vec<Session>> {
    let listed: Vec<Value> = serde_json::from_str(&client.ask(&["agents", "--json"])?).ok()?;
    let background = listed.into_iter().filter(|session| session["kind"] == "background");
    let sessions = background.filter_map(|session| serde_json::from_value(session).ok());
    Some(sessions.filter(|session: &Session| session.pid.is_none_or(process::is_alive)).collect())
}

/// A tmux pane that runs the client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pane {
    pub session: String,
    pub pid: u32,
}

/// The panes whose command line mentions `text`.
pub fn tmux_panes(text: &str) -> Vec<Pane> {
    // tmux allows no colon in a session's name.
    let format = "#{pane_pid}:#{session_name}:#{pane_start_command}";
    let listing = process::output_of(Command::new("tmux").args(["list-panes", "-a", "-F", format]));
    let lines = listing.iter().flat_map(|listing| listing.lines());
    let panes = lines.filter(|line| line.contains(text)).filter_map(|line| {
        let mut fields = line.split(':');
        Some(Pane { pid: fields.next()?.parse().ok()?, session: fields.next()?.to_owned() })
    });
    panes.filter(|pane| process::is_alive(pane.pid)).collect()
}

/// Whether the tmux server hands this variable to new sessions.
pub fn tmux_has_variable(name: &str) -> bool {
    process::output_of(Command::new("tmux").args(["show-environment", "-g", name])).is_some()
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
