//! Where and with which flags the service started a session. No command tells that, so it comes
//! from the service's own files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::arguments::Arguments;

/// The service names a session by this much of its first id.
const SHORT_ID_LENGTH: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub cwd: PathBuf,
    respawn_flags: Vec<String>,
}

#[derive(Deserialize)]
struct Roster {
    workers: BTreeMap<String, Worker>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Worker {
    #[serde(default)]
    session_id: String,
    dispatch: Start,
}

impl Start {
    /// `ids` are ids that the session has had.
    pub fn of(ids: [&str; 2], config_dir: &Path) -> Option<Self> {
        let short_ids = ids.map(|id| id.get(..SHORT_ID_LENGTH).unwrap_or(id));
        let is_it = |(name, worker): &(String, Worker)| {
            short_ids.contains(&name.as_str()) || ids.contains(&worker.session_id.as_str())
        };
        // The roster lacks a session that has just started or ended, and a spare has no notes.
        let from_notes = |id: &&str| notes(id, config_dir);
        let listed = workers(config_dir).into_iter().find(is_it);
        listed.map(|(_, worker)| worker.dispatch).or_else(|| short_ids.iter().find_map(from_notes))
    }

    /// Of each session that runs now.
    pub fn all(config_dir: &Path) -> Vec<Self> {
        workers(config_dir).into_values().map(|worker| worker.dispatch).collect()
    }

    pub fn arguments(&self) -> Arguments {
        Arguments::new(self.respawn_flags.iter().map(Into::into).collect())
    }
}

/// What the service has noted of the session with this short id.
pub(super) fn notes<T: DeserializeOwned>(id: &str, config_dir: &Path) -> Option<T> {
    read(&config_dir.join("jobs").join(id).join("state.json"))
}

fn workers(config_dir: &Path) -> BTreeMap<String, Worker> {
    let roster: Option<Roster> = read(&config_dir.join("daemon/roster.json"));
    roster.map(|roster| roster.workers).unwrap_or_default()
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
