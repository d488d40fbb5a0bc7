//! What the program called `claude` is, which decides what we may add to it.

use std::env;
use std::path::Path;
use std::process::Command;

use super::client::{Client, Source};
use super::config::Variables;
use super::script::{self, Script};
use super::variables::ENABLE_TELEMETRY;
use crate::process;

/// What only the scripts that pnpm, asdf and nodenv write hold.
const SHIM_MARKS: [&str; 3] =
    ["basedir=$(dirname \"$(echo \"$0\"", "# asdf-plugin:", "NODENV_ROOT="];
const SHIMS: [&str; 2] = ["volta-shim", ".claude/local/claude"];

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
    pub scripts: Option<String>,
}

impl Program {
    pub fn of(client: &Client) -> Self {
        let path = client.path.canonicalize().unwrap_or_default();
        let is_mise = path.ends_with("mise");
        let script = if is_mise { Script::default() } else { Script::read(&path) };
        let is_marked = SHIM_MARKS.iter().any(|mark| script.text.contains(mark));
        let mut kind = match script.sign {
            _ if script.runs_client && script.text.is_empty() => Kind::Client,
            _ if is_mise => mise_kind(&path),
            _ if script.runs_us => Kind::CallsUs,
            Some(sign) => Kind::Unsafe(sign),
            None if is_marked || SHIMS.iter().any(|shim| path.ends_with(shim)) => Kind::Shim,
            None if script.runs_client => Kind::Harmless,
            None => Kind::Unknown,
        };
        if client.source == Source::User && matches!(kind, Kind::Unknown | Kind::Unsafe(_)) {
            kind = Kind::Harmless;
        }
        let scripts = match kind {
            Kind::Client | Kind::Shim => Some(String::new()),
            _ => script.runs_client.then_some(script.text),
        };
        Self { kind, name: client.path.display().to_string(), scripts }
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

/// mise's shims are links to mise, which sets the variables of the current folder.
fn mise_kind(mise: &Path) -> Kind {
    let listing = process::output_of(Command::new(mise).args(["env", "--json"]));
    let Ok(mut variables) = serde_json::from_str::<Variables>(&listing.unwrap_or_default()) else {
        return Kind::Unsafe("may set variables, and `mise env` did not list them".into());
    };
    variables.retain(|name, value| env::var(name).ok().as_ref() != Some(value));
    variables.keys().find_map(|name| script::sets(name)).map_or(Kind::Shim, Kind::Unsafe)
}
