//! The program that we run as Claude Code: how we find it, and the commands that run it.

use std::ffi::OsString;
use std::hash::Hash;
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, iter};

use derive_more::Display;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::script::{CLIENT_NAMES, Script};
use super::undocumented::{is_client, is_in_clients_place};
use super::variables::*;
use crate::model::Version;
use crate::process;

const TRAIL: &str = "CLAUDE_METERED_TRAIL";
const SET_FOR_TOOLS: [&str; 3] = ["CLAUDECODE", "CLAUDE_PID", "CLAUDE_CODE_SESSION_ID"];
/// The shell integration sets it to the program of the user's old alias.
const FROM_ALIAS: &str = "CLAUDE_METERED_ALIAS";
const INSTALL_PLACES: [&str; 2] = [".local/bin/claude", ".claude/local/claude"];
/// Nested launches are legitimate, but none go this deep.
const MAX_DEPTH: u32 = 12;
/// No release of ours is larger.
const MAX_OWN_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Client {
    pub path: PathBuf,
    pub source: Source,
    /// How the call has come back to us, if it has.
    trail: Option<Trail>,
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
        Self { path, source: Source::User, trail: None }
    }

    /// Runs the client with the environment that it would have had without any launcher, or with
    /// that of the launcher which has seen to this very call.
    pub fn command(&self, arguments: &[OsString]) -> Command {
        let mut command = self.handing_on(arguments, Handling::Done);
        if self.trail.as_ref().is_none_or(|trail| trail.handling != Handling::Done) {
            from_outer_launch().iter().for_each(|name| _ = command.env_remove(name));
        }
        command
    }

    /// Runs it with our environment as it is, and a trail for the case that it leads back to us.
    pub fn handing_on(&self, arguments: &[OsString], handling: Handling) -> Command {
        let mut command = Command::new(&self.path);
        if self.source == Source::PathVariable {
            command.arg0("claude");
        }
        let earlier = self.trail.iter().flat_map(|trail| trail.tried.clone());
        let tried = earlier.chain([self.path.to_string_lossy().into_owned()]).collect();
        let (pid, words) = (std::process::id(), arguments.len());
        let trail = Trail { handling, tried, pid, words, hash: hash(arguments) };
        command.args(arguments).env(DEPTH, (depth() + 1).to_string());
        command.env(TRAIL, serde_json::json!(trail).to_string());
        command
    }

    pub fn version(&self) -> Option<Version> {
        Version::parse(&process::output_of(&mut self.command(&["--version".into()]))?)
    }
}

/// `named` is the path that led the command line.
pub fn locate(named: Option<PathBuf>) -> Result<Client, CannotRun> {
    if depth() >= MAX_DEPTH {
        let message = format!(
            "`claude` leads back to claude-metered in a loop, probably through a wrapper \
             script. Set {OVERRIDE} to the path of the real Claude Code."
        );
        return Err(CannotRun { status: 126, message });
    }
    let trail = Trail::find();
    let tried = trail.as_ref().map_or(&[][..], |trail| &trail.tried);
    let is_new = |client: &Client| !tried.iter().any(|old| client.path == Path::new(old));
    let Some(client) = candidates(named.clone()).find(is_new).or_else(|| candidates(named).next())
    else {
        let message = format!(
            "could not find `claude` on PATH. Install it with \
             `npm install -g @anthropic-ai/claude-code`, or set {OVERRIDE} to its path. \
             `claude-metered meter demo` works without it."
        );
        return Err(CannotRun { status: 127, message });
    };
    Ok(Client { trail, ..client })
}

fn candidates(named: Option<PathBuf>) -> impl Iterator<Item = Client> {
    let variable = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let (from_alias, overriding) = (variable(FROM_ALIAS), variable(OVERRIDE));
    let alias_source = if from_alias == overriding { Source::User } else { Source::Elsewhere };
    let chosen = [(named, Source::User), (from_alias, alias_source), (overriding, Source::User)];
    let on_path = on_path().map(|path| (path, Source::PathVariable));
    let installed = INSTALL_PLACES.iter().filter_map(|place| Some(env::home_dir()?.join(place)));
    let installed = installed.filter(|path| path.is_file()).map(|path| (path, Source::Elsewhere));
    let chosen = chosen.into_iter().filter_map(|(path, source)| Some((path?, source)));
    let others = chosen.chain(on_path).chain(installed).filter(|(path, _)| !is_a_launcher(path));
    others.map(|(path, source)| Client { source, ..Client::at(path) })
}

/// What comes before our link on PATH may be a wrapper that has just called it, so that comes last.
fn on_path() -> impl Iterator<Item = PathBuf> {
    let mut all = which::which_all("claude").into_iter().flatten().peekable();
    let is_before_link = |path: &PathBuf| is_called_claude() && !is_a_launcher(path);
    let before = Vec::from_iter(iter::from_fn(|| all.next_if(is_before_link)));
    all.chain(before)
}

/// Whether we were run through a link of that name.
pub fn is_called_claude() -> bool {
    env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("claude"))
}

/// Whether whoever looks for `claude` on PATH finds us before the client.
pub fn path_leads_to_us() -> bool {
    let mut all = which::which_all("claude").into_iter().flatten();
    all.find(|path| is_a_launcher(path) || is_client(&path.canonicalize().unwrap_or_default()))
        .is_some_and(|path| is_a_launcher(&path))
}

/// Whether a first argument is the client to run. The path of any other program is a prompt.
pub fn names_the_client(path: &Path) -> bool {
    let is_named_so = CLIENT_NAMES.split(' ').any(|name| path.ends_with(name));
    path.is_absolute() && (is_named_so || is_in_clients_place(path)) && which::which(path).is_ok()
}

/// Whether the client calls us to start one of its own processes, which we must leave as it is.
pub fn is_process_wrapper(first_argument: Option<&str>) -> bool {
    let is_ours = |word: &str| {
        let leads_to_us = |path: PathBuf| is_a_launcher(&path) || Script::read(&path).runs_us;
        word.starts_with('/') && fs::canonicalize(word).is_ok_and(leads_to_us)
    };
    let wrapper = env::var("CLAUDE_CODE_PROCESS_WRAPPER").unwrap_or_default();
    matches!(first_argument, Some("--bg-pty-host" | "--bg-spare"))
        || wrapper.split('"').chain(wrapper.split(' ')).any(is_ours)
}

/// Whether `path` is our own executable, a link to it, a copy of it or another release.
fn is_a_launcher(path: &Path) -> bool {
    let compare = || -> io::Result<bool> {
        let own_path = env::current_exe()?;
        let (ours, theirs) = (own_path.metadata()?, path.metadata()?);
        if (ours.dev(), ours.ino()) == (theirs.dev(), theirs.ino()) {
            return Ok(true);
        }
        let is_too_large = theirs.len() > MAX_OWN_BYTES && theirs.len() != ours.len();
        if is_too_large || !theirs.is_file() || is_in_clients_place(&path.canonicalize()?) {
            return Ok(false);
        }
        // A program that merely reads our variable has no reason to hold this message too.
        let bytes = fs::read(path)?;
        let holds = |text: &str| memmem::find(&bytes, text.as_bytes()).is_some();
        Ok(!bytes.starts_with(b"#!") && holds(DEPTH) && holds("leads back to claude-metered"))
    };
    compare().unwrap_or(false)
}

/// Becomes the command, and so returns only an error.
pub fn exec(mut command: Command) -> anyhow::Result<ExitCode> {
    Err(CannotRun::new(&command.exec(), command.get_program().as_ref()).into())
}

/// Why the client can't run. The statuses are those of a shell.
#[derive(Debug, Display)]
#[display("{message}")]
pub struct CannotRun {
    pub status: u8,
    message: String,
}

impl CannotRun {
    pub fn new(error: &io::Error, path: &Path) -> Self {
        let is_chosen = env::var_os(OVERRIDE).is_some_and(|p| Client::at(p.into()).path == path);
        let origin = if is_chosen { format!(", which {OVERRIDE} names") } else { String::new() };
        let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Self { status, message: format!("could not run {}{origin}: {error}", path.display()) }
    }
}

impl std::error::Error for CannotRun {}

/// Tells a call that has come back to us, through a shim or a script, from a new one. The client's
/// tools inherit it too, but they run other arguments, and have variables of their own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trail {
    pub handling: Handling,
    /// The programs that have led back to us.
    tried: Vec<String>,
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

fn depth() -> u32 {
    env::var(DEPTH).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0)
}
