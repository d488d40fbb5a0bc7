//! The program that we run as Claude Code, and the commands that run it.

use std::ffi::OsString;
use std::hash::Hash;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::Command;
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::variables::*;
use crate::model::Version;
use crate::process;

const TRAIL: &str = "CLAUDE_METERED_TRAIL";
const SET_FOR_TOOLS: [&str; 3] = ["CLAUDECODE", "CLAUDE_PID", "CLAUDE_CODE_SESSION_ID"];

#[derive(Clone, Debug)]
pub struct Client {
    pub path: PathBuf,
    pub source: Source,
    /// The programs that have led back to us on the way here.
    pub(super) tried: Vec<String>,
}

/// How we came by the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The user has named it, and so vouches for it.
    User,
    PathVariable,
    /// An installer's place, or the user's old alias.
    Elsewhere,
}

impl Client {
    /// The path holds in any folder.
    pub fn at(path: PathBuf) -> Self {
        let is_name = path.components().count() <= 1;
        let path = if is_name { path } else { path::absolute(&path).unwrap_or(path) };
        Self { path, source: Source::User, tried: Vec::new() }
    }

    /// Runs the client with the environment that it would have had without any launcher.
    pub fn command(&self, arguments: &[OsString]) -> Command {
        let mut command = self.handing_on(arguments, Handling::Done);
        for name in from_outer_launch() {
            command.env_remove(name);
        }
        command
    }

    /// Runs it with our environment as it is, and a trail for the case that it leads back to us.
    pub fn handing_on(&self, arguments: &[OsString], handling: Handling) -> Command {
        let mut command = Command::new(&self.path);
        if self.source == Source::PathVariable {
            command.arg0("claude");
        }
        let tried = [&self.tried[..], &[self.path.to_string_lossy().into_owned()]].concat();
        let (pid, words) = (std::process::id(), arguments.len());
        let trail = Trail { handling, tried, pid, words, hash: hash(arguments) };
        command.args(arguments).env(DEPTH, (depth() + 1).to_string());
        command.env(TRAIL, serde_json::json!(trail).to_string());
        command
    }

    /// Becomes the command, and so returns only an error.
    pub fn exec(&self, mut command: Command) -> CannotRun {
        self.cannot_run(&command.exec())
    }

    /// What a subcommand prints, if it succeeds promptly.
    pub fn ask(&self, arguments: &[&str]) -> Option<String> {
        let arguments: Vec<OsString> = arguments.iter().map(Into::into).collect();
        process::output_of(&mut self.command(&arguments))
    }

    pub fn version(&self) -> Option<Version> {
        Version::parse(&self.ask(&["--version"])?)
    }

    pub fn cannot_run(&self, error: &io::Error) -> CannotRun {
        let is_chosen =
            env::var_os(OVERRIDE).is_some_and(|path| Self::at(path.into()).path == self.path);
        let origin = if is_chosen { format!(", which {OVERRIDE} names") } else { String::new() };
        CannotRun {
            status: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
            message: format!("could not run {}{origin}: {error}", self.path.display()),
        }
    }
}

/// Why the client can't run. The statuses are those of a shell.
#[derive(Debug)]
pub struct CannotRun {
    pub status: u8,
    pub(super) message: String,
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CannotRun {}

/// Tells a call that has come back to us, through a shim or a script, from a new one. The client's
/// tools inherit it too, but they run other arguments, and have variables of their own.
#[derive(Serialize, Deserialize)]
pub struct Trail {
    pub handling: Handling,
    pub tried: Vec<String>,
    pid: u32,
    words: usize,
    hash: u64,
}

/// Whether a launcher has seen to the call, so that it is metered once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handling {
    Done,
    /// It is left to the next launcher, with those of our flags that the user gave.
    Open(Vec<OsString>),
}

impl Trail {
    /// The trail of this very call. A script on the way may have added arguments of its own.
    pub fn find() -> Option<Self> {
        let trail: Self = serde_json::from_str(&env::var(TRAIL).ok()?).ok()?;
        let words: Vec<OsString> = env::args_os().skip(1).collect();
        let mut starts = 0..=words.len().checked_sub(trail.words)?;
        let is_same = starts.any(|start| hash(&words[start..][..trail.words]) == trail.hash);
        (is_same && process::is_alive(trail.pid)).then_some(trail)
    }
}

fn hash(arguments: &[OsString]) -> u64 {
    let mut hasher = Xxh3Default::new();
    (arguments, SET_FOR_TOOLS.map(env::var_os)).hash(&mut hasher);
    hasher.digest()
}

/// Whether one of Claude Code's own tools started us, and would take in what we print.
pub fn is_nested() -> bool {
    // An IDE's terminal, or a tmux server that a session started, has these variables too.
    let has_launcher_above = depth() > 0 && Trail::find().is_none();
    (env::var_os("CLAUDECODE").is_some() || has_launcher_above) && !io::stderr().is_terminal()
}

/// The variables that we have only because an outer launch set them.
pub fn from_outer_launch() -> Vec<&'static str> {
    let mut names = vec![ENABLED_BY_US, LAUNCH];
    if env::var_os(ENABLED_BY_US).is_some_and(|ours| env::var_os(ENABLE_TELEMETRY) == Some(ours)) {
        names.push(ENABLE_TELEMETRY);
    }
    if env::var(ENV_FILE).is_ok_and(|path| path.ends_with(OUR_ENV_FILE)) {
        names.push(ENV_FILE);
    }
    names
}

pub(super) fn depth() -> u32 {
    env::var(DEPTH).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0)
}
