//! What a script in Python, JavaScript, Ruby or Perl does to the client's telemetry, line by line.

use super::{Reading, mentions};

const LOADERS: [&str; 6] = [
    "load_dotenv(",
    "loadEnvFile(",
    "dotenv/config",
    "dotenv.config(",
    "dotenv\").config(",
    "dotenv').config(",
];
/// What starts a list of new variables.
const MERGERS: [&str; 6] = [
    "environ.update(",
    "env.update(",
    "dict(os.environ,",
    "**os.environ",
    "...process.env",
    "Object.assign(process.env",
];
/// What comes before the name of a variable that is set or removed.
const SETTERS: [&str; 7] = [
    "putenv(",
    "unsetenv(",
    "environ.setdefault(",
    "env.setdefault(",
    "environ.pop(",
    "del os.environ[",
    "delete process.env.",
];
const RUNNERS: [&str; 4] = ["exec", "spawn", "subprocess", "system("];

pub fn read(text: &str) -> Reading {
    let (mut reading, mut is_in_list) = (Reading::default(), false);
    for line in text.lines().map(str::trim) {
        if line.starts_with('#') || line.starts_with("//") {
            continue;
        }
        let runs = |word: &str| {
            RUNNERS.iter().any(|runner| line.contains(runner))
                && ['"', '\''].iter().any(|quote| line.contains(&format!("{word}{quote}")))
        };
        reading.runs_us |= runs("claude-metered") && !runs("\"meter") && !runs("'meter");
        reading.runs_claude |= runs("claude");
        is_in_list |= MERGERS.iter().any(|merger| line.contains(merger));
        let passes_settings = runs("--settings").then_some("passes --settings".to_owned());
        reading.sign = reading.sign.or_else(|| sign(line, is_in_list)).or(passes_settings);
        is_in_list &= line.ends_with([',', '(', '{']);
    }
    reading
}

fn sign(line: &str, is_in_list: bool) -> Option<String> {
    let merges_unknown = line
        .split_once("environ.update(")
        .is_some_and(|(_, rest)| rest.starts_with(|letter: char| letter.is_ascii_lowercase()));
    if let Some(loader) = LOADERS.iter().find(|loader| line.contains(*loader)) {
        let name = if loader.contains("dotenv") { "dotenv" } else { "loadEnvFile" };
        return Some(format!("loads variables with `{name}`"));
    }
    let set = mentions(line).find(|(before, _, after)| sets(before, after, is_in_list));
    let set = set.map(|(_, name, _)| format!("sets {name}"));
    set.or(merges_unknown.then(|| "loads variables with `environ.update`".to_owned()))
}

/// Whether the variable between `before` and `after` is given a value, and not only read.
fn sets(before: &str, after: &str, is_in_list: bool) -> bool {
    let before = before.trim_end_matches(['"', '\'']);
    let after = after.trim_start_matches(['"', '\'', ']', '}', ' ', '|', '?']);
    let is_assigned = after.starts_with('=') && !after.starts_with("==");
    let owner = before.strip_suffix(['[', '{', '.']).unwrap_or_default().to_ascii_lowercase();
    SETTERS.iter().any(|setter| before.ends_with(setter))
        || (is_assigned && (owner.ends_with("environ") || owner.ends_with("env")))
        || (is_in_list && (is_assigned || after.starts_with(':')))
}
