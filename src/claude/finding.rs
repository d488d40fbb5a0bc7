//! Finds the program to run as Claude Code.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use memchr::memmem;

use super::client::{self, CannotRun, Client, Source, Trail};
use super::script::{CLIENT_NAMES, Script};
use super::undocumented::{is_client, is_in_clients_place};
use super::variables::{DEPTH, OVERRIDE};

/// The shell integration sets it to the program of the user's old alias.
const FROM_ALIAS: &str = "CLAUDE_METERED_ALIAS";
const INSTALL_PLACES: [&str; 2] = [".local/bin/claude", ".claude/local/claude"];
/// Nested launches are legitimate, but none go this deep.
const MAX_DEPTH: u32 = 12;
/// No release of ours is larger.
const MAX_OWN_BYTES: u64 = 16 << 20;

/// `named` is the path that led the command line.
pub fn locate(named: Option<PathBuf>) -> Result<Client, CannotRun> {
    if client::depth() >= MAX_DEPTH {
        let message = format!(
            "`claude` leads back to claude-metered in a loop, probably through a wrapper \
             script. Set {OVERRIDE} to the path of the real Claude Code."
        );
        return Err(CannotRun { status: 126, message });
    }
    let tried = Trail::find().map(|trail| trail.tried).unwrap_or_default();
    let is_new = |(path, _): &(PathBuf, Source)| {
        !tried.iter().any(|old| Client::at(path.clone()).path == Path::new(old))
    };
    match candidates(named.clone()).find(is_new).or_else(|| candidates(named).next()) {
        Some((path, source)) => Ok(Client { source, tried, ..Client::at(path) }),
        None => Err(CannotRun {
            status: 127,
            message: format!(
                "could not find `claude` on PATH. Install it with \
                 `npm install -g @anthropic-ai/claude-code`, or set {OVERRIDE} to its path. \
                 `claude-metered meter demo` works without it."
            ),
        }),
    }
}

fn candidates(named: Option<PathBuf>) -> impl Iterator<Item = (PathBuf, Source)> {
    let variable = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let (from_alias, overriding) = (variable(FROM_ALIAS), variable(OVERRIDE));
    let alias_source = if from_alias == overriding { Source::User } else { Source::Elsewhere };
    let chosen = [(named, Source::User), (from_alias, alias_source), (overriding, Source::User)];
    let on_path = on_path().map(|path| (path, Source::PathVariable));
    let installed =
        env::home_dir().into_iter().flat_map(|home| INSTALL_PLACES.map(|p| home.join(p)));
    let installed = installed.filter(|path| path.is_file()).map(|path| (path, Source::Elsewhere));
    let chosen = chosen.into_iter().filter_map(|(path, source)| Some((path?, source)));
    chosen.chain(on_path).chain(installed).filter(|(path, _)| !is_a_launcher(path))
}

/// What comes before our link on PATH may be a wrapper that has just called it, so that comes last.
fn on_path() -> Box<dyn Iterator<Item = PathBuf>> {
    let all = which::which_all("claude").into_iter().flatten();
    if !is_called_claude() {
        return Box::new(all);
    }
    let mut all: Vec<PathBuf> = all.collect();
    let link = all.iter().position(|path| is_a_launcher(path));
    all.rotate_left(link.unwrap_or(0));
    Box::new(all.into_iter())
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
    let is_named_so =
        CLIENT_NAMES.split(' ').any(|name| path.ends_with(name)) || is_in_clients_place(path);
    path.is_absolute() && is_named_so && which::which(path).is_ok()
}

/// Whether the client calls us to start one of its own processes, which we must leave as it is.
pub fn is_process_wrapper(first_argument: Option<&str>) -> bool {
    let is_ours = |word: &str| {
        let path = Path::new(word);
        path.is_absolute() && (is_a_launcher(path) || Script::read(path).runs_us)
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
