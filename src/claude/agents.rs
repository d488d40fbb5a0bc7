//! The type of a subagent, such as `general-purpose`, and the description of its task.
//!
//! Telemetry has no description, and calls every type of the user's own `custom`. The client keeps
//! both in a file beside the transcript, for as long as it keeps that. They are only ever shown.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::events::clipped;
use super::undocumented::read;
use super::variables::config_dir;

const REDACTED: &str = "custom";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Agents {
    /// The folder of each session, by its id. Listed when it is first needed.
    sessions: OnceCell<HashMap<OsString, PathBuf>>,
}

/// What a text that is stored calls an agent.
pub fn by_id(agent: &str) -> String {
    format!("agent {agent}")
}

/// Puts the agent's description where the text names it `by_id`.
pub fn with_description(text: &str, session: &str, agent: &str) -> String {
    let name = Agents::default().description(session, agent).unwrap_or(agent.to_owned());
    text.replace(&by_id(agent), &by_id(&name))
}

impl Agents {
    /// `source` is that of the agent's own requests, such as `agent:builtin:Explore`.
    pub fn type_of(&self, source: &str, session: &str, agent: &str) -> String {
        let name = source.trim_start_matches("agent:");
        let name = name.trim_start_matches("builtin:").trim_start_matches("custom:");
        let label = if name == REDACTED { self.fact("agentType", session, agent) } else { None };
        label.unwrap_or_else(|| name.to_owned())
    }

    /// In quotes.
    pub fn description(&self, session: &str, agent: &str) -> Option<String> {
        self.fact("description", session, agent).map(|text| format!("\"{text}\""))
    }

    fn fact(&self, key: &str, session: &str, agent: &str) -> Option<String> {
        if agent.is_empty() || agent.contains('/') {
            return None;
        }
        let sessions = self.sessions.get_or_init(|| {
            let projects = entries(&config_dir().join("projects"));
            let sessions = projects.flat_map(|project| entries(&project.path()));
            sessions.map(|entry| (entry.file_name(), entry.path())).collect()
        });
        let folder = sessions.get(&OsString::from(session))?;
        let path = folder.join(format!("subagents/agent-{agent}.meta.json"));
        let facts: Value = serde_json::from_slice(&read(&path, MAX_FILE_BYTES)?).ok()?;
        let name = facts[key].as_str().filter(|name| !name.is_empty())?;
        Some(clipped(name).to_owned())
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
