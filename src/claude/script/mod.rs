//! Reads a script that stands in for `claude`, to learn whether it sets up telemetry or runs us.

mod program;
mod shell;
pub mod startup;
mod words;

use std::fs;
use std::path::{Path, PathBuf};

use super::variables::{BETA_TRACING_ENDPOINT, CONFIG_DIR, ENABLE_TELEMETRY};
use super::wrapper::{is_in_npm_package, is_native};

const MAX_BYTES: u64 = 1 << 20;
/// How many scripts that hand on to one another we follow.
const MAX_LEVELS: usize = 4;
const PROGRAM_LANGUAGES: [&str; 7] = ["python", "uv", "node", "bun", "deno", "ruby", "perl"];

#[derive(Default)]
pub struct Reading {
    pub runs_us: bool,
    pub sign: Option<String>,
    /// Whether it passes its arguments to the client, or to something that it calls Claude.
    pub runs_claude: bool,
    /// Of each script on the way.
    pub texts: Vec<String>,
    /// The program that it passes its arguments to.
    next: Option<PathBuf>,
}

/// Of this script and of those that it hands on to.
pub fn read(path: &Path) -> Reading {
    let mut whole = Reading { next: Some(path.to_owned()), ..Reading::default() };
    while whole.texts.len() < MAX_LEVELS && !whole.runs_us {
        let Some(path) = whole.next.take().and_then(|path| path.canonicalize().ok()) else { break };
        if is_native(&path) || is_in_npm_package(&path) {
            return Reading { runs_claude: true, ..whole };
        }
        let text = text(&path);
        let reading =
            if is_program(&text) { program::read(&text) } else { shell::read(&text, &path) };
        whole = Reading { sign: whole.sign.or(reading.sign), texts: whole.texts, ..reading };
        whole.texts.push(text);
    }
    whole
}

/// Nothing for a compiled program.
fn text(path: &Path) -> String {
    let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES);
    let bytes = if is_small { fs::read(path).unwrap_or_default() } else { Vec::new() };
    if bytes.contains(&0) { String::new() } else { String::from_utf8_lossy(&bytes).into_owned() }
}

fn is_program(text: &str) -> bool {
    let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    let mut names = interpreter.unwrap_or_default().split(' ').map(file_name);
    names.any(|name| PROGRAM_LANGUAGES.iter().any(|language| name.starts_with(language)))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether the word is the client's command or npm package, as in `npx claude`.
fn names_client(word: &str) -> bool {
    let name = file_name(word).split('@').next().unwrap_or_default();
    ["claude", "claude-code"].contains(&name)
}

/// Whether the variable can change where telemetry goes.
pub fn matters(name: &str) -> bool {
    (name.starts_with("OTEL_") && name.len() > 5)
        || [ENABLE_TELEMETRY, BETA_TRACING_ENDPOINT, CONFIG_DIR, "HOME"].contains(&name)
}

fn is_name_part(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Each mention of a variable that matters, with the text before it and after it.
fn mentions(text: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let mut start = 0;
    text.split_inclusive(|letter| !is_name_part(letter)).filter_map(move |piece| {
        let (before, name) = (&text[..start], piece.trim_end_matches(|l| !is_name_part(l)));
        start += piece.len();
        matters(name).then(|| (before, name, &text[before.len() + name.len()..]))
    })
}
