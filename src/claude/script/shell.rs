//! What the commands of a shell script do to the client's telemetry.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use super::{Reading, file_name, is_name_part, matters, mentions, names_client, words};

/// Words that can stand before a command.
const OPENERS: &str =
    "if elif then else while until do { ! exec command builtin time nice nohup env";
/// Commands whose arguments are only text.
const READERS: &str = "echo printf printenv grep egrep sed awk cat test [ [[ case for";
/// Commands that take variables from a place that we can't see.
const LOADERS: &str =
    "source,.,eval,direnv exec,dotenv,dotenvx,op run,doppler run,mise exec,mise x";

pub fn read(text: &str, path: &Path) -> Reading {
    let (mut reading, mut values) = (Reading::default(), BTreeMap::new());
    // `env -S` can set variables in the first line.
    for command in &words::commands(text.strip_prefix("#!").unwrap_or(text)) {
        let (lead, call) = split_call(command);
        values.extend(lead.iter().filter_map(|word| assignment(word)));
        reading.sign = reading.sign.or_else(|| sign(lead, call));

        let [program, arguments @ ..] = call else { continue };
        let name = program.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
        let program = name.and_then(|name| values.get(name)).copied().unwrap_or(program);
        if program.trim_end_matches([')', '}']).ends_with("claude-metered") {
            reading.runs_us |= arguments.first().is_none_or(|first| first != "meter");
        } else if arguments.iter().any(|word| word == "$@" || word == "$argv") {
            reading.runs_claude |=
                names_client(program) || arguments.iter().any(|w| names_client(w));
            reading.next = expand(program, path).or(reading.next);
        }
    }
    reading
}

/// What comes before the program, and the program with its arguments.
pub(super) fn split_call(command: &[String]) -> (&[String], &[String]) {
    let start = command.iter().position(|word| !precedes_program(word));
    command.split_at(start.unwrap_or(command.len()))
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == file_name(word))
}

fn precedes_program(word: &str) -> bool {
    is_among(OPENERS, word) || assignment(word).is_some() || word == "-S"
}

pub(super) fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| !name.is_empty() && name.chars().all(is_name_part))
}

fn sign(lead: &[String], call: &[String]) -> Option<String> {
    let (program, arguments) = call.split_first().map_or(("", call), |(p, rest)| (&**p, rest));
    let sets = |name: &str| matters(name).then(|| format!("sets {name}"));
    let is_opaque = |word: &str| word.starts_with(['$', '`']) && !word.contains('=');
    let is_after_env = lead.last().is_some_and(|word| file_name(word) == "env");
    let loader = LOADERS.split(',').find(|loader| match loader.split_once(' ') {
        Some((name, verb)) => file_name(program) == name && arguments.iter().take(1).eq([verb]),
        None => file_name(program) == *loader,
    });
    match program {
        _ if loader.is_some() => {
            return loader.map(|loader| format!("loads variables with `{loader}`"));
        }
        "-i" | "-" if is_after_env => return Some("loads variables with `env -i`".to_owned()),
        _ if is_after_env && (program.starts_with("$(") || program.starts_with('`')) => {
            return Some("loads variables with `env $(…)`".to_owned());
        }
        "export" if arguments.iter().any(|word| is_opaque(word)) => {
            return Some("loads variables with `export $(…)`".to_owned());
        }
        "unset" | "set" | "setenv" | "-u" => {
            if let Some(sign) = arguments.iter().find_map(|name| sets(name)) {
                return Some(sign);
            }
        }
        _ => {}
    }
    let arguments = if is_among(READERS, program) { &[] } else { arguments };
    lead.iter().chain(arguments).find_map(|word| word_sign(word))
}

fn word_sign(word: &str) -> Option<String> {
    let (name, value) = assignment(word).unwrap_or(("", word));
    let keeps_value = value.trim_matches(['$', '{', '}', ':', '-']) == name;
    if matters(name) && !keeps_value {
        return Some(format!("sets {name}"));
    }
    let is_flag = |word: &str| word == "--settings" || word.starts_with("--settings=");
    if is_flag(word) || (!name.is_empty() && value.split(' ').any(is_flag)) {
        return Some("passes --settings".to_owned());
    }
    let mut defaults = mentions(word).filter(|(b, _, a)| b.ends_with("${") && a.starts_with(":="));
    defaults.next().map(|(_, name, _)| format!("sets {name}"))
}

/// The path that a word of the script at `script` stands for, if that is plain.
pub(super) fn expand(word: &str, script: &Path) -> Option<PathBuf> {
    let (start, rest) = word.rsplit_once(")/").or(word.split_once('/'))?;
    let folder = match start {
        "" => "/".into(),
        "~" | "$HOME" | "${HOME}" => env::home_dir()?,
        "$(dirname \"$0\"" | "$(dirname $0" => script.parent()?.to_owned(),
        _ => return None,
    };
    Some(folder.join(rest))
}
