//! The type of a subagent, such as `general-purpose`.
//!
//! Telemetry calls every type of the user's own `custom`. The client keeps the real name in a file
//! beside the transcript, for as long as it keeps that. The name is only ever a label.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::events::clipped;

const REDACTED: &str = "custom";
const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct AgentTypes {
    config_dir: PathBuf,
    /// The folder of each session, by its id. Listed when it is first needed.
    sessions: OnceCell<HashMap<OsString, PathBuf>>,
}

impl AgentTypes {
    pub fn new(config_dir: PathBuf) -> Self {
        Self { config_dir, sessions: OnceCell::new() }
    }

    /// `source` is that of the agent's own requests, such as `agent:builtin:Explore`.
    pub fn name(&self, source: &str, session: &str, agent: &str) -> String {
        let name = source.trim_start_matches("agent:");
        let name = name.trim_start_matches("builtin:").trim_start_matches("custom:");
        let label = if name == REDACTED { self.label(session, agent) } else { None };
        label.unwrap_or_else(|| name.to_owned())
    }

    fn label(&self, session: &str, agent: &str) -> Option<String> {
        let sessions = self.sessions.get_or_init(|| {
            let projects = entries(&self.config_dir.join("projects"));
            let sessions = projects.flat_map(|project| entries(&project.path()));
            sessions.map(|entry| (entry.file_name(), entry.path())).collect()
        });
        let folder = sessions.get(&OsString::from(session))?;
        let path = folder.join(format!("subagents/agent-{agent}.meta.json"));
        if agent.contains('/') || !path.is_file() {
            return None;
        }
        let file = BufReader::new(File::open(path).ok()?.take(MAX_FILE_BYTES));
        let facts: Value = serde_json::from_reader(file).ok()?;
        let name = facts["agentType"].as_str().filter(|name| !name.is_empty())?;
        Some(clipped(name).to_owned())
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
