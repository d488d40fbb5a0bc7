//! Every private file and phrase of the client's that we read. Any release may change them, so
//! each answer can be "unknown", and the real-client tests hold each one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use memchr::memmem::{self, Finder};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::variables::{AGENTS_VIEW, config_dir};
use crate::process;

/// Large files are searched through a window, in which a match has this much room after its start.
const WINDOW_BYTES: usize = 64 << 10;
const OVERLAP_BYTES: usize = 4 << 10;

/// `None` for anything but an ordinary file up to this size, since a pipe could block for ever.
pub fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= limit)?;
    fs::read(path).ok()
}

/// A file in the config folder. Null if it can't be read.
fn read_json(name: &str) -> Value {
    let bytes = fs::read(config_dir().join(name)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

// The executable.

/// The client is several times this size.
const LEAST_CLIENT_BYTES: u64 = 50 << 20;
/// It is made with Bun, and has both of these within so many bytes of its end.
const CLIENT_MARKS: [&str; 2] = ["---- Bun! ----", "anthropic"];
const MARKED_BYTES: usize = 16 << 20;

/// Whether the file lies where npm or the installer puts the client.
pub fn is_in_clients_place(path: &Path) -> bool {
    path.to_string_lossy().contains("/@anthropic-ai/claude-code")
        || path.parent().is_some_and(|folder| folder.ends_with("claude/versions"))
}

/// `path` has no link in it.
pub fn is_client(path: &Path) -> bool {
    if is_in_clients_place(path) {
        return true;
    }
    let size = path.metadata().map_or(0, |file| file.len());
    if size < LEAST_CLIENT_BYTES {
        return false;
    }
    let Ok(file) = File::open(path) else { return false };
    let (mut missing, mut buffer) = (CLIENT_MARKS.to_vec(), vec![0; WINDOW_BYTES + OVERLAP_BYTES]);
    (WINDOW_BYTES..MARKED_BYTES).step_by(WINDOW_BYTES).any(|back| {
        let length = file.read_at(&mut buffer, size - back as u64).unwrap_or(0);
        missing.retain(|mark| memmem::find(&buffer[..length], mark.as_bytes()).is_none());
        missing.is_empty()
    })
}

// `.claude.json`, which has an `env` block too. It grows with use, to many megabytes.

pub const MAX_STATE_BYTES: u64 = 512 << 20;
const STATE_KEYS: [&str; 5] =
    ["env", AGENTS_VIEW, "hasCompletedOnboarding", "organizationType", "primaryApiKey"];
/// Each variable that a plan depends on has one of these in its name.
const OF_INTEREST: [&str; 8] =
    ["OTEL_", "CLAUDE_", "ANTHROPIC_", "BETA_TRACING", "PROXY", "NODE_TLS", "_CERTS", "SSL_CERT"];

/// What the client has on record of its user, from the least to the most telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Login {
    /// It has never run a session.
    NotSetUp,
    None,
    /// Or a kind of plan that we don't know.
    Organisation,
    /// A Pro or Max plan, which has no administrator, and beats a stored API key.
    Personal,
}

/// The login, and whether the file is worth parsing for its settings. A search for the keys at
/// any depth is many times faster than that.
pub fn search_state(path: &Path) -> (Login, bool) {
    let (mut login, mut has_settings) = (Login::NotSetUp, false);
    let Some(Ok(file)) = path.is_file().then(|| File::open(path)) else { return (login, false) };
    let finders = STATE_KEYS.map(|key| (key, Finder::new(&format!("\"{key}\"")).into_owned()));
    let mut buffer = vec![0; WINDOW_BYTES + OVERLAP_BYTES];
    for offset in (0..MAX_STATE_BYTES).step_by(WINDOW_BYTES) {
        let Ok(length @ 1..) = file.read_at(&mut buffer, offset) else { break };
        let window = &buffer[..length];
        let is_utf16 = offset == 0 && window[0] >= 0xfe;
        if is_utf16 {
            return (Login::None, true);
        }
        for (key, finder) in &finders {
            for at in finder.find_iter(window).take_while(|at| *at < WINDOW_BYTES) {
                let after_key = window[at + finder.needle().len()..].trim_ascii_start();
                let Some(rest) = after_key.strip_prefix(b":") else { continue };
                match *key {
                    "env" => has_settings |= has_variable_of_interest(rest),
                    AGENTS_VIEW => has_settings |= value_at(rest) != Some(false),
                    _ => login = login.max(login_by(key, value_at(rest))),
                }
            }
        }
    }
    (login, has_settings)
}

/// `None` for another type, or a value that the window cuts off.
fn value_at<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Option<T> {
    T::deserialize(&mut serde_json::Deserializer::from_slice(text)).ok()
}

/// The block may also be that of an MCP server.
fn has_variable_of_interest(text: &[u8]) -> bool {
    let is_of_interest = |name: String| OF_INTEREST.iter().any(|part| name.contains(part));
    match value_at::<BTreeMap<&str, IgnoredAny>>(text) {
        Some(block) => block.into_keys().map(str::to_ascii_uppercase).any(is_of_interest),
        None => text.trim_ascii_start().first().is_none_or(|first| *first == b'{'),
    }
}

fn login_by(key: &str, value: Option<&str>) -> Login {
    match (key, value) {
        ("organizationType", Some("claude_pro" | "claude_max")) => Login::Personal,
        ("organizationType" | "primaryApiKey", Some(_)) => Login::Organisation,
        _ => Login::None,
    }
}

// What `claude doctor` prints. `None` is an answer in a shape that we don't know.

/// Whether the organisation has sent the client settings.
pub fn has_policy(report: &str) -> Option<bool> {
    let (_, state) = report.split_once("Managed settings (remote): ")?;
    let has_none = ["not fetched", "fetch failed", "none"].iter().any(|s| state.starts_with(s));
    if state.starts_with("loaded") { Some(true) } else { has_none.then_some(false) }
}

/// Whether the client skips the whole of a settings file. Inline settings have no `path`.
pub fn skips_file(report: &str, path: Option<&str>) -> Option<bool> {
    let Some((_, faults)) = report.split_once("Invalid settings") else {
        let is_named = path.is_some_and(|path| report.contains(path));
        return (report.starts_with("Claude Code doctor") && !is_named).then_some(false);
    };
    let is_of_one_entry =
        |line: &str| [" skipped", " ignored", " removed"].iter().any(|w| line.contains(w));
    let faults = faults.lines().skip(1).take_while(|line| !line.is_empty());
    let mut fatal = faults.filter(|line| !line.starts_with(' ') && !is_of_one_entry(line));
    Some(fatal.any(|fault| path.is_none_or(|path| fault.contains(path))))
}

// The files of the background service.

/// The service names a session by this much of its first id.
const SHORT_ID_LENGTH: usize = 8;

/// One run of the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub started_ms: Option<i64>,
    /// The process that started it, and whose environment it has.
    pub starter: Option<u32>,
}

impl Service {
    /// `None` proves nothing: the client may have moved the file.
    pub fn running() -> Option<Self> {
        let lock = fs::read(config_dir().join("daemon.lock")).ok()?;
        let lock: Value = serde_json::from_slice(&lock).unwrap_or_default();
        let pid = |value: &Value| u32::try_from(value.as_u64()?).ok();
        let (started_ms, starter) = (lock["startedAt"].as_i64(), pid(&lock["spawnedBy"]["pid"]));
        pid(&lock["pid"]).is_none_or(process::is_alive).then_some(Self { started_ms, starter })
    }
}

/// Each new background session adds to the `jobs` folder.
pub fn has_jobs_since(time_ms: i64) -> bool {
    match config_dir().join("jobs").metadata().and_then(|jobs| jobs.modified()) {
        // Some file systems count in whole seconds.
        Ok(time) => Timestamp::try_from(time).is_ok_and(|t| t.as_millisecond() + 2000 >= time_ms),
        Err(_) => Service::running().is_some(),
    }
}

/// What the service has noted of the background session with this short id.
pub struct Job(Value);

impl Job {
    pub fn read(id: &str) -> Self {
        Self(read_json(&format!("jobs/{id}/state.json")))
    }

    /// False only if it is known to come from no session that passes the test.
    pub fn may_come_from(&self, is_ours: impl Fn(&str) -> bool) -> bool {
        match self.0["movedFromSessionId"].as_str() {
            Some(origin) => is_ours(origin),
            None => self.0["interactiveLineage"] == true || self.0["intent"].is_null(),
        }
    }

    /// Its process can start a good while later.
    pub fn created_ms(&self) -> Option<i64> {
        Some(self.0["createdAt"].as_str()?.parse::<Timestamp>().ok()?.as_millisecond())
    }
}

/// Where and with which flags the service started a session. No command tells that.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dispatch {
    pub cwd: PathBuf,
    pub respawn_flags: Vec<String>,
}

impl Dispatch {
    /// `ids` are ids that the session has had.
    pub fn of(ids: [&str; 2]) -> Option<Self> {
        let short_ids = ids.map(|id| id.get(..SHORT_ID_LENGTH).unwrap_or(id));
        let listed = roster().into_iter().flatten().find(|(name, worker)| {
            short_ids.contains(&name.as_str()) || ids.iter().any(|id| worker["sessionId"] == *id)
        });
        // The roster lags behind a session that has just started, and drops one that has ended.
        let jobs = short_ids.map(|id| Job::read(id).0);
        let listed = listed.as_ref().map(|(_, worker)| &worker["dispatch"]);
        listed.into_iter().chain(&jobs).find_map(|dispatch| Self::deserialize(dispatch).ok())
    }

    /// Of each session that runs now.
    pub fn all() -> Option<Vec<Self>> {
        roster()?.values().map(|worker| Self::deserialize(&worker["dispatch"]).ok()).collect()
    }
}

fn roster() -> Option<BTreeMap<String, Value>> {
    BTreeMap::deserialize(&read_json("daemon/roster.json")["workers"]).ok()
}
