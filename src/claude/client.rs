//! Finding the real client, and the commands that run it.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs};

use directories::BaseDirs;
use serde::{Deserialize, Serialize};

use super::variables::{DEPTH, ENABLE_TELEMETRY, ENABLED_BY_US, LAUNCH};
use crate::model::Version;
use crate::process;

const OVERRIDE: &str = "CLAUDE_METERED_CLAUDE";
const INSTALL_PLACES: [&str; 2] = [".local/bin/claude", ".claude/local/claude"];
/// Nested launches are legitimate, but none go this deep.
const MAX_DEPTH: u32 = 12;

/// The client's own executable is several times this size.
const LEAST_NATIVE_BYTES: u64 = 50 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Client {
    pub path: PathBuf,
    pub kind: Kind,
    /// Its `argv[0]`: what a shell would have passed.
    name: OsString,
}

/// What the program that we run is, which decides what we may add to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The client's own executable.
    Native,
    /// A package manager's way to the client, which adds nothing.
    Shim,
    /// A wrapper that the user has named.
    Vouched,
    /// Any other program, which may add variables and flags of its own.
    Script,
}

impl Kind {
    fn of(path: &Path) -> Self {
        let target = path.canonicalize().unwrap_or_default();
        if target.metadata().is_ok_and(|file| file.len() >= LEAST_NATIVE_BYTES) {
            Self::Native
        } else if target.to_string_lossy().contains("/@anthropic-ai/claude-code") {
            Self::Shim
        } else {
            Self::Script
        }
    }
}

/// Why the client can't run. The statuses are those of a shell.
#[derive(Debug)]
pub struct CannotRun {
    pub status: u8,
    message: String,
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CannotRun {}

impl Client {
    pub fn at(path: PathBuf) -> Self {
        Self { name: path.clone().into(), kind: Kind::of(&path), path }
    }

    pub fn locate() -> Result<Self, CannotRun> {
        if depth() >= MAX_DEPTH {
            let message = format!(
                "`claude` leads back to claude-metered in a loop, probably through a wrapper \
                 script. Set {OVERRIDE} to the path of the real Claude Code."
            );
            return Err(CannotRun { status: 126, message });
        }
        if let Some(path) = env::var_os(OVERRIDE).filter(|path| !path.is_empty()) {
            let client = Self::at(path.into());
            let kind = if client.kind == Kind::Script { Kind::Vouched } else { client.kind };
            return Ok(Self { kind, ..client });
        }
        let mut on_path = which::which_all("claude").into_iter().flatten();
        if let Some(path) = on_path.find(|path| !is_ourselves(path)) {
            return Ok(Self { name: "claude".into(), ..Self::at(path) });
        }
        let home = BaseDirs::new();
        let places = home.iter().flat_map(|home| INSTALL_PLACES.map(|p| home.home_dir().join(p)));
        let mut installed = places.filter(|path| path.is_file() && !is_ourselves(path));
        installed.next().map(Self::at).ok_or_else(|| CannotRun {
            status: 127,
            message: format!(
                "could not find `claude` on PATH. Install it with \
                 `npm install -g @anthropic-ai/claude-code`, or set {OVERRIDE} to its path. \
                 `claude-metered meter demo` works without it."
            ),
        })
    }

    /// Runs the client with the environment that it would have had without any launcher.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(&self.name).env(DEPTH, (depth() + 1).to_string()).env_remove(LAUNCH);
        if inherited_our_switch() {
            command.env_remove(ENABLE_TELEMETRY);
        }
        command.env_remove(ENABLED_BY_US);
        command
    }

    /// What a subcommand prints, if it succeeds promptly.
    pub fn ask(&self, arguments: &[&str]) -> Option<String> {
        process::output_of(self.command().args(arguments))
    }

    pub fn version(&self) -> Option<Version> {
        Version::parse(&self.ask(&["--version"])?)
    }

    pub fn cannot_run(&self, error: &io::Error) -> CannotRun {
        let is_chosen = env::var_os(OVERRIDE).is_some_and(|path| path == self.path);
        let origin = if is_chosen { format!(", which {OVERRIDE} names") } else { String::new() };
        CannotRun {
            status: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
            message: format!("could not run {}{origin}: {error}", self.path.display()),
        }
    }
}

/// Whether one of Claude Code's own tools started us, and would take in what we print.
pub fn is_nested() -> bool {
    // An IDE's terminal, or a tmux server that a session started, has these variables too.
    (env::var_os("CLAUDECODE").is_some() || depth() > 0) && !io::stderr().is_terminal()
}

/// Whether telemetry is on only because an outer launch turned it on.
pub fn inherited_our_switch() -> bool {
    env::var_os(ENABLED_BY_US).is_some() && env::var_os(ENABLE_TELEMETRY).is_some_and(|v| v == "1")
}

fn depth() -> u32 {
    env::var(DEPTH).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0)
}

/// Whether `path` is our own executable, a link to it or a copy of it.
fn is_ourselves(path: &Path) -> bool {
    let compare = || -> io::Result<bool> {
        let own_path = env::current_exe()?;
        let (ours, theirs) = (own_path.metadata()?, path.metadata()?);
        Ok((ours.dev(), ours.ino()) == (theirs.dev(), theirs.ino())
            || (ours.len() == theirs.len() && fs::read(own_path)? == fs::read(path)?))
    };
    compare().unwrap_or(false)
}
