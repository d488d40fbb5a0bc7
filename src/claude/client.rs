//! The program that we run as Claude Code, and the commands that run it.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::Command;
use std::{env, fmt};

use serde::{Deserialize, Serialize};

use super::trail::{Handling, Trail};
use super::variables::{DEPTH, ENABLE_TELEMETRY, ENABLED_BY_US, LAUNCH, OVERRIDE};
use crate::model::Version;
use crate::process;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Client {
    pub path: PathBuf,
    pub source: Source,
    /// The programs that have led back to us on the way here.
    pub(super) tried: Vec<String>,
}

/// How we came by the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// The user has named it, and so vouches for it.
    User,
    PathVariable,
    /// An installer's place, or the user's old alias.
    Elsewhere,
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

impl Client {
    pub fn at(path: PathBuf) -> Self {
        Self { path, source: Source::User, tried: Vec::new() }
    }

    /// The same program, for a process in another folder.
    pub fn for_any_folder(mut self) -> Self {
        if self.path.components().count() > 1 {
            self.path = path::absolute(&self.path).unwrap_or(self.path);
        }
        self
    }

    /// Runs the client with the environment that it would have had without any launcher.
    pub fn command(&self, arguments: &[OsString]) -> Command {
        let mut command = self.handing_on(arguments, Handling::Done);
        if inherited_our_switch() {
            command.env_remove(ENABLE_TELEMETRY);
        }
        command.env_remove(ENABLED_BY_US).env_remove(LAUNCH);
        command
    }

    /// Runs it with our environment as it is, and a trail for the case that it leads back to us.
    pub fn handing_on(&self, arguments: &[OsString], handling: Handling) -> Command {
        let mut command = Command::new(&self.path);
        if self.source == Source::PathVariable {
            command.arg0("claude");
        }
        command.args(arguments).env(DEPTH, (depth() + 1).to_string());
        Trail::leave(&mut command, self, arguments, handling);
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
        let is_chosen = env::var_os(OVERRIDE).as_deref() == Some(OsStr::new(&self.path));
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
    let has_launcher_above = depth() > 0 && Trail::find().is_none();
    (env::var_os("CLAUDECODE").is_some() || has_launcher_above) && !io::stderr().is_terminal()
}

/// Whether telemetry is on only because an outer launch turned it on.
pub fn inherited_our_switch() -> bool {
    env::var_os(ENABLED_BY_US).is_some_and(|ours| env::var_os(ENABLE_TELEMETRY) == Some(ours))
}

pub(super) fn depth() -> u32 {
    env::var(DEPTH).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0)
}
