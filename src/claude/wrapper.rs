//! What the program called `claude` is, which decides what we may add to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use super::client::{Client, Source};
use super::variables::{BETA_TRACING_ENDPOINT, ENABLE_TELEMETRY};
use crate::model::note::Sign;
use crate::process;

pub const NPM_PACKAGE: &str = "/@anthropic-ai/claude-code";
/// The client's own executable is several times this size.
const LEAST_NATIVE_BYTES: u64 = 50 << 20;
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// What only the scripts that pnpm, asdf and nodenv write hold.
const SHIM_SCRIPTS: [&str; 3] =
    ["basedir=$(dirname \"$(echo \"$0\"", "# asdf-plugin:", "NODENV_ROOT="];
/// Commands that take variables from a place that we can't see, or take ours away.
const LOADERS: [&str; 9] = [
    "source",
    ".",
    "eval",
    "direnv exec",
    "dotenv",
    "op run",
    "doppler run",
    "mise exec",
    "env -i",
];
/// Words that can stand before a command.
const OPENERS: [&str; 9] = ["if", "then", "else", "do", "{", "(", "!", "exec", "command"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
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

pub fn kind(client: &Client) -> Kind {
    match unvouched_kind(&client.path.canonicalize().unwrap_or_default()) {
        Kind::Other(_) if client.source == Source::User => Kind::Vouched,
        kind => kind,
    }
}

fn unvouched_kind(path: &Path) -> Kind {
    if path.ends_with("mise") {
        return mise_kind(path);
    }
    if path.metadata().is_ok_and(|file| file.len() >= LEAST_NATIVE_BYTES) {
        return Kind::Native;
    }
    if path.ends_with("volta-shim") || path.to_string_lossy().contains(NPM_PACKAGE) {
        return Kind::Shim;
    }
    let script = script(path);
    match statements(&script).find_map(sign) {
        _ if statements(&script).any(runs_us) => Kind::CallsUs,
        None if SHIM_SCRIPTS.iter().any(|mark| script.contains(mark)) => Kind::Shim,
        None if path.ends_with(".claude/local/claude") => Kind::Shim,
        sign => Kind::Other(sign),
    }
}

/// mise's shims are links to mise, which sets the variables of the current folder.
fn mise_kind(mise: &Path) -> Kind {
    let listing = process::output_of(Command::new(mise).args(["env", "--json"]));
    let Some(Ok(set)) = listing.map(|json| serde_json::from_str::<BTreeMap<String, String>>(&json))
    else {
        return Kind::Other(None);
    };
    let is_news = |name: &str, value: &str| std::env::var(name).ok().as_deref() != Some(value);
    match set.into_iter().find(|(name, value)| matters(name) && is_news(name, value)) {
        Some((name, _)) => Kind::Other(Some(Sign::Sets(name))),
        None => Kind::Shim,
    }
}

pub fn calls_us(path: &Path) -> bool {
    statements(&script(path)).any(runs_us)
}

/// The text of a script, and nothing for a compiled program.
fn script(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ =
            File::open(path).and_then(|file| file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes));
    }
    if bytes.contains(&0) { String::new() } else { String::from_utf8_lossy(&bytes).into_owned() }
}

/// Roughly, and in any language. Those that only print are left out.
fn statements(script: &str) -> impl Iterator<Item = &str> {
    let lines = script
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#') && !line.starts_with("//"));
    let pieces =
        lines.flat_map(|line| line.split(" # ").next().unwrap_or(line).split([';', '|', '&']));
    let prints = |text: &&str| {
        ["echo", "print", "console.", "grep"].iter().any(|verb| text.starts_with(verb))
    };
    pieces.map(without_openers).filter(move |statement| !prints(statement))
}

fn without_openers(mut statement: &str) -> &str {
    loop {
        statement = statement.trim();
        match statement.split_once(' ') {
            // The second is a pattern of `case`.
            Some((word, rest))
                if OPENERS.contains(&word)
                    || (word.ends_with(')') && !word.contains(['(', '='])) =>
            {
                statement = rest
            }
            _ => return statement,
        }
    }
}

fn words(statement: &str) -> impl Iterator<Item = &str> {
    statement
        .split([' ', '\t', ',', '[', ']', '('])
        .map(|word| word.trim_matches(['"', '\'']))
        .filter(|word| !word.is_empty())
}

fn runs_us(statement: &str) -> bool {
    let mut command = words(statement).skip_while(|word| *word == "env" || word.contains('='));
    command.next().is_some_and(|program| Path::new(program).ends_with("claude-metered"))
        && command.next() != Some("meter")
}

fn sign(statement: &str) -> Option<Sign> {
    let is_command =
        |loader: &&str| statement.strip_prefix(*loader).is_some_and(|rest| rest.starts_with(' '));
    if let Some(loader) = LOADERS.into_iter().find(is_command) {
        return Some(Sign::Loads(loader.into()));
    }
    if let Some(loader) =
        ["export $(", "env $(", "load_dotenv("].iter().find(|text| statement.contains(*text))
    {
        return Some(Sign::Loads(format!("{loader}…)")));
    }
    let is_test = words(statement).any(|word| ["=", "==", "===", "!=", "in"].contains(&word));
    let passes = |word: &str| {
        word == "--settings" || word.starts_with("--settings=") || word.ends_with("=\"--settings")
    };
    if !is_test && words(statement).any(passes) {
        return Some(Sign::PassesSettings);
    }
    let names = statement.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    names
        .filter(|name| matters(name))
        .find(|name| sets(statement, name))
        .map(|name| Sign::Sets(name.into()))
}

/// Whether the statement gives the variable a value or removes it, and does not only read it.
fn sets(statement: &str, name: &str) -> bool {
    statement.match_indices(name).any(|(at, _)| {
        let (before, after) = (&statement[..at], &statement[at + name.len()..]);
        if before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_') {
            return false;
        }
        if before.ends_with('$') || before.ends_with("${") {
            return after.starts_with(":=");
        }
        let is_quoted = after.starts_with(['"', '\'']);
        match after.trim_start_matches(['"', '\'', ']', '}', ' ']).split_at_checked(1) {
            Some(("=", value)) => {
                !value.starts_with('=') && value.trim_matches(['"', '$', '{', '}']) != name
            }
            Some((":", value)) => (is_quoted || value.starts_with(' ')) && !value.contains(name),
            _ => ["unset ", "set -", "setenv", "setdefault(", "putenv(", "-u "]
                .iter()
                .any(|verb| before.contains(verb)),
        }
    })
}

fn matters(name: &str) -> bool {
    (name.starts_with("OTEL_") && name.len() > 5)
        || [ENABLE_TELEMETRY, BETA_TRACING_ENDPOINT, "CLAUDE_CONFIG_DIR", "HOME"].contains(&name)
}
