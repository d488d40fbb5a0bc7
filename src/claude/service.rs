//! The background service, which runs sessions that outlive their launch, and tmux, which can too.
//!
//! We never run `claude daemon status`: behind a script that adds a flag, it is a paid prompt.

use std::io::ErrorKind;
use std::process::Command;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::client::Client;
use crate::process;

/// `command`, because the client takes `daemon` for a prompt behind the flags of an alias.
pub const STOP: &str = "`command claude daemon stop --any`";

const START_UP_MS: i64 = 10_000;

/// A session as `claude agents --json` lists it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub kind: String,
    /// The start of a background session's first id. People type it, and `/clear` keeps it.
    #[serde(default)]
    pub id: String,
    pub session_id: String,
    pub started_at: i64,
    pub cwd: Option<String>,
    /// `None` before its process has started, and after that has ended.
    pub pid: Option<u32>,
}

impl Listed {
    pub fn is_background(&self) -> bool {
        self.kind == "background"
    }
}

/// Open and ended sessions, the oldest first. `None` unless the client answers in a known shape.
pub fn sessions(client: &Client) -> Option<Vec<Listed>> {
    let mut command = client.command(&["agents", "--json", "--all"].map(Into::into));
    let all: Vec<Value> = serde_json::from_str(&process::output_of(&mut command)?).ok()?;
    let mut sessions: Vec<Listed> = all.iter().flat_map(Listed::deserialize).collect();
    sessions.sort_by_key(|session| session.started_at);
    // One odd entry is no change of shape.
    (all.is_empty() || !sessions.is_empty()).then_some(sessions)
}

/// Whether the client lists a background session that has a process, or is about to get one.
pub fn has_live_session(client: &Client) -> bool {
    let new_since = Timestamp::now().as_millisecond() - START_UP_MS;
    let is_live = |it: &Listed| it.pid.map_or(it.started_at > new_since, process::is_alive);
    sessions(client).iter().flatten().any(|session| session.is_background() && is_live(session))
}

/// The process id and the session's name of each tmux pane whose command line mentions `text`.
/// `None` if tmux does not answer.
pub fn tmux_panes(text: &str) -> Option<Vec<(u32, String)>> {
    // tmux allows no colon in a session's name.
    let format = "#{pane_pid}:#{session_name}:#{pane_start_command}";
    let listing = match process::ask(Command::new("tmux").args(["list-panes", "-aF", format])) {
        Ok(answer) => answer?.1,
        Err(error) => return (error.kind() == ErrorKind::NotFound).then(Vec::new),
    };
    let panes = listing.lines().filter(|line| line.contains(text)).filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?.parse().ok()?, fields.next()?.to_owned()))
    });
    Some(panes.filter(|(pid, _)| process::is_alive(*pid)).collect())
}

/// Whether the tmux server hands this variable to new sessions.
pub fn tmux_has_variable(name: &str) -> bool {
    process::output_of(Command::new("tmux").args(["show-environment", "-g", name])).is_some()
}
