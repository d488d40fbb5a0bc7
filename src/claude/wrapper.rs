//! What the program called `claude` is, which decides what we may add to it.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::process::Command;

use super::client::{Client, Source};
use super::script::{self, Script};
use super::undocumented::is_client;
use super::variables::ENABLE_TELEMETRY;
use crate::process;

/// What only the scripts that pnpm, asdf and nodenv write hold.
const SHIM_MARKS: [&str; 3] =
    ["basedir=$(dirname \"$(echo \"$0\"", "# asdf-plugin:", "NODENV_ROOT="];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The client's own executable.
    Client,
    /// A package manager's way to the client, which adds nothing.
    Shim,
    /// A script that we can follow to the client, or any program that the user has named.
    Harmless,
    /// A program that we can't see running the client, such as a stub.
    Unknown,
    /// It does this, which may change where telemetry goes.
    Unsafe(String),
    /// A script that runs claude-metered itself.
    CallsUs,
}

#[derive(Clone)]
pub struct Program {
    pub kind: Kind,
    /// How messages name it.
    pub name: String,
    /// The scripts on the way to the client. `None` if we can't see that it leads there.
    scripts: Option<String>,
}

impl Program {
    pub fn new(kind: Kind, name: String) -> Self {
        let scripts = matches!(kind, Kind::Client | Kind::Shim).then(String::new);
        Self { kind, name, scripts }
    }

    pub fn of(client: &Client) -> Self {
        let path = client.path.canonicalize().unwrap_or_default();
        let (kind, scripts) = match path.file_name().and_then(|name| name.to_str()) {
            Some("mise") => (mise_kind(&path), None),
            Some("volta-shim") => (Kind::Shim, None),
            _ if is_client(&path) => (Kind::Client, None),
            _ => script_kind(&path),
        };
        let kind = match kind {
            Kind::Unknown | Kind::Unsafe(_) if client.source == Source::User => Kind::Harmless,
            kind => kind,
        };
        let known = Self::new(kind, client.path.display().to_string());
        Self { scripts: known.scripts.or(scripts), ..known }
    }

    /// Whether it leads to the client, and no script on the way holds this text.
    pub fn is_client_without(&self, mention: &str) -> bool {
        self.scripts.as_ref().is_some_and(|text| !text.contains(mention))
    }

    /// How we turn telemetry on. A job in a hook may set the usual `1` itself, so ours differs
    /// wherever only the client will read it.
    pub fn word_for_yes(&self) -> &'static str {
        if self.is_client_without(ENABLE_TELEMETRY) { "On" } else { "1" }
    }
}

fn script_kind(path: &Path) -> (Kind, Option<String>) {
    let Script { runs_us, runs_client, sign, text, .. } = Script::read(path);
    let is_marked = SHIM_MARKS.iter().any(|mark| text.contains(mark));
    let kind = match sign {
        _ if runs_us => Kind::CallsUs,
        Some(sign) => Kind::Unsafe(sign),
        None if is_marked || path.ends_with(".claude/local/claude") => Kind::Shim,
        None if runs_client => Kind::Harmless,
        None => Kind::Unknown,
    };
    (kind, runs_client.then_some(text))
}

/// mise's shims are links to mise, which sets the variables of the current folder.
fn mise_kind(mise: &Path) -> Kind {
    let listing =
        process::output_of(Command::new(mise).args(["env", "--json"])).unwrap_or_default();
    let Ok(mut variables) = serde_json::from_str::<BTreeMap<String, String>>(&listing) else {
        return Kind::Unsafe("may set variables, and `mise env` did not list them".into());
    };
    variables.retain(|name, value| env::var(name).ok().as_ref() != Some(value));
    variables.keys().find_map(|name| script::sets(name)).map_or(Kind::Shim, Kind::Unsafe)
}
