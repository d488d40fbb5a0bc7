//! What the program called `claude` is, which decides what we may add to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::client::{Client, Source};
use super::script::{self, Reading, matters};
use super::variables::ENABLE_TELEMETRY;
use crate::process;

const NPM_PACKAGE: &str = "/@anthropic-ai/claude-code";
/// The client's own executable is several times this size.
const LEAST_NATIVE_BYTES: u64 = 50 << 20;

/// What only the scripts that pnpm, asdf and nodenv write hold.
const SHIM_SCRIPTS: [&str; 3] =
    ["basedir=$(dirname \"$(echo \"$0\"", "# asdf-plugin:", "NODENV_ROOT="];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// The client's own executable.
    Native,
    /// A package manager's way to the client, which adds nothing.
    Shim,
    /// A wrapper that the user has named.
    Vouched,
    /// A script that runs claude-metered itself.
    CallsUs,
    /// Any other program, with the sign that it sets up telemetry, if it shows one.
    Other(Option<String>),
}

pub struct Identity {
    pub kind: Program,
    /// How messages name it.
    pub name: String,
    /// The scripts on the way to the client. `None` if we can't see that it leads there.
    scripts: Option<Vec<String>>,
}

impl Identity {
    pub fn new(kind: Program, name: String) -> Self {
        let scripts = matches!(kind, Program::Native | Program::Shim).then(Vec::new);
        Self { kind, name, scripts }
    }

    pub fn of(client: &Client) -> Self {
        let path = client.path.canonicalize().unwrap_or_default();
        let (kind, scripts) = match by_path(&path) {
            Some(kind) => (kind, None),
            None => by_text(&path),
        };
        let kind = match kind {
            Program::Other(_) if client.source == Source::User => Program::Vouched,
            kind => kind,
        };
        let known = Self::new(kind, client.path.display().to_string());
        Self { scripts: known.scripts.or(scripts), ..known }
    }

    /// Whether it leads to the client, and no script on the way holds this text.
    pub fn is_client_without(&self, mention: &str) -> bool {
        self.scripts.as_ref().is_some_and(|texts| !texts.iter().any(|text| text.contains(mention)))
    }

    /// How we turn telemetry on. A job in a tool may set the usual `1` itself, so ours differs
    /// wherever only the client will read it.
    pub fn word_for_yes(&self) -> &'static str {
        if self.is_client_without(ENABLE_TELEMETRY) { "On" } else { "1" }
    }
}

pub(super) fn is_native(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() >= LEAST_NATIVE_BYTES)
}

pub(super) fn is_client(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| is_in_npm_package(&path) || is_native(&path))
}

pub(super) fn is_in_npm_package(path: &Path) -> bool {
    path.to_string_lossy().contains(NPM_PACKAGE)
}

fn by_path(path: &Path) -> Option<Program> {
    match path {
        _ if path.ends_with("mise") => Some(mise_kind(path)),
        _ if is_client(path) => Some(Program::Native),
        _ if path.ends_with("volta-shim") => Some(Program::Shim),
        _ => None,
    }
}

fn by_text(path: &Path) -> (Program, Option<Vec<String>>) {
    let Reading { runs_us, sign, runs_claude, texts, .. } = script::read(path);
    let is_marked = |text: &String| SHIM_SCRIPTS.iter().any(|mark| text.contains(mark));
    let is_shim = texts.first().is_some_and(is_marked) || path.ends_with(".claude/local/claude");
    let kind = match sign {
        _ if runs_us => Program::CallsUs,
        None if is_shim => Program::Shim,
        sign => Program::Other(sign),
    };
    (kind, runs_claude.then_some(texts))
}

/// mise's shims are links to mise, which sets the variables of the current folder.
fn mise_kind(mise: &Path) -> Program {
    let listing = process::output_of(Command::new(mise).args(["env", "--json"]));
    let Some(Ok(set)) = listing.map(|json| serde_json::from_str::<BTreeMap<String, String>>(&json))
    else {
        return Program::Other(None);
    };
    let is_news = |name: &str, value: &str| std::env::var(name).ok().as_deref() != Some(value);
    match set.into_iter().find(|(name, value)| matters(name) && is_news(name, value)) {
        Some((name, _)) => Program::Other(Some(format!("sets {name}"))),
        None => Program::Shim,
    }
}
