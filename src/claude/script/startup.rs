//! What a shell's start-up file, or a project's file of variables, does about exporters.

use std::path::{Path, PathBuf};

use super::shell::{assignment, expand, split_call};
use super::words;
use crate::claude::variables::EXPORTERS;

/// Only a line with one of these is worth taking apart, and few have one.
const CLUES: [&str; 6] = ["_EXPORTER", "source", ". ", "dotenv", "return", "meter init"];

pub enum Step {
    Sets {
        name: &'static str,
        value: String,
    },
    Loads(PathBuf),
    LoadsDotenv,
    /// The shell may skip the rest.
    Returns,
    /// Our own set-up line, which takes our switch out of that shell.
    DropsSwitch,
}

pub fn steps(text: &str, path: &Path) -> Vec<Step> {
    let text = text.replace("\r\n", "\n").replace("\\\n", "");
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let lines = lines.filter(|line| CLUES.iter().any(|clue| line.contains(clue)));
    let commands = lines.flat_map(words::commands);
    commands.flat_map(|command| steps_of(&command, path)).collect()
}

fn steps_of(command: &[String], path: &Path) -> Vec<Step> {
    let (lead, call) = split_call(command);
    let call: Vec<&str> = call.iter().map(String::as_str).collect();
    let step = match call[..] {
        // Before a program, an assignment is for that program alone.
        [] => return assignments(lead),
        ["export" | "declare" | "typeset", ..] => return assignments(command),
        // In fish, and in TOML.
        ["set", .., name, value] | [name, "=", value] => sets(name, value),
        ["source" | "." | "source_env" | "source_env_if_exists", file, ..] => {
            let beside = || path.parent().unwrap_or(path).join(file);
            Some(Step::Loads(expand(file, path).unwrap_or_else(beside)))
        }
        ["dotenv" | "dotenv_if_exists", ..] => Some(Step::LoadsDotenv),
        ["return", ..] => Some(Step::Returns),
        _ => call.join(" ").contains("claude-metered meter init").then_some(Step::DropsSwitch),
    };
    Vec::from_iter(step)
}

fn assignments(words: &[String]) -> Vec<Step> {
    let pairs = words.iter().filter_map(|word| assignment(word));
    pairs.filter_map(|(name, value)| sets(name, value)).collect()
}

fn sets(name: &str, value: &str) -> Option<Step> {
    let name = EXPORTERS.into_iter().find(|exporter| *exporter == name)?;
    Some(Step::Sets { name, value: value.to_owned() })
}
