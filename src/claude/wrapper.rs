//! What the program called `claude` is, which decides what we may add to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::client::{Client, Source};
use super::script::{self, Reading, matters};
use crate::model::note::Sign;
use crate::process;

pub const NPM_PACKAGE: &str = "/@anthropic-ai/claude-code";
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
    Other(Option<Sign>),
}

pub fn kind(client: &Client) -> Program {
    match unvouched_kind(&client.path.canonicalize().unwrap_or_default()) {
        Program::Other(_) if client.source == Source::User => Program::Vouched,
        kind => kind,
    }
}

fn unvouched_kind(path: &Path) -> Program {
    if path.ends_with("mise") {
        return mise_kind(path);
    }
    if path.metadata().is_ok_and(|file| file.len() >= LEAST_NATIVE_BYTES) {
        return Program::Native;
    }
    if path.ends_with("volta-shim") || path.to_string_lossy().contains(NPM_PACKAGE) {
        return Program::Shim;
    }
    let Reading { runs_us, sign, .. } = script::read(path);
    let is_shim = || {
        let text = script::text(path);
        SHIM_SCRIPTS.iter().any(|mark| text.contains(mark))
            || path.ends_with(".claude/local/claude")
    };
    match sign {
        _ if runs_us => Program::CallsUs,
        None if is_shim() => Program::Shim,
        sign => Program::Other(sign),
    }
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
        Some((name, _)) => Program::Other(Some(Sign::Sets(name))),
        None => Program::Shim,
    }
}
