//! What a shell's start-up file, or a project's file of variables, does about exporters.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::shell::{assignment, expand, split_call};
use super::words;
use crate::claude::variables::EXPORTERS;

/// Only a line with one of these is worth taking apart, and few have one.
const CLUES: [&str; 4] = ["_EXPORTER", "source", ". ", "dotenv"];
/// These tell whether a shell gets to our set-up line, in a file that has it.
const FLOW_CLUES: [&str; 9] =
    ["meter init", "return", "exit", "exec ", "if ", "case ", "fi", "esac", "end"];
const LEAVES: [&str; 3] = ["return", "exit", "exec"];
/// How our set-up line starts, in each shell.
const SET_UP: [&str; 2] = ["eval \"$(claude-metered meter init ", "claude-metered meter init "];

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
    let has_set_up = memmem::find(text.as_bytes(), b"meter init").is_some();
    let clues = CLUES.iter().chain(FLOW_CLUES.iter().filter(|_| has_set_up));
    let found = clues.flat_map(|clue| memmem::find_iter(text.as_bytes(), clue));
    let (mut steps, mut open_blocks) = (Vec::new(), 0);
    for line in lines_at(text, found.collect()).filter(|line| !line.trim_start().starts_with('#')) {
        // Where it is indented or has a condition, a tool's shell may not run it.
        if open_blocks == 0 && SET_UP.iter().any(|start| line.starts_with(start)) {
            steps.push(Step::DropsSwitch);
        } else {
            steps.extend(words::commands(line).iter().flat_map(|command| steps_of(command, path)));
        }
        open_blocks = (open_blocks + change_of_depth(line)).max(0);
    }
    steps
}

/// The lines that hold these offsets, each with those that a backslash joins to it.
fn lines_at(text: &str, offsets: BTreeSet<usize>) -> impl Iterator<Item = &str> {
    let is_break = |at: &usize| !text[..*at].ends_with('\\');
    let mut end = 0;
    offsets.into_iter().filter_map(move |offset| {
        if offset < end {
            return None;
        }
        let before = text[..offset].rmatch_indices('\n').map(|(at, _)| at).find(is_break);
        let after = text[offset..].match_indices('\n').map(|(at, _)| offset + at).find(is_break);
        end = after.unwrap_or(text.len());
        Some(&text[before.map_or(0, |at| at + 1)..end])
    })
}

/// For the conditions that are written without indenting what they hold.
fn change_of_depth(line: &str) -> i32 {
    let last = line.trim_end().rsplit([' ', ';']).next().unwrap_or_default();
    let opens = line.starts_with("if ") || line.starts_with("case ");
    let closes = ["fi", "esac", "end"].contains(&last) && !line.starts_with([' ', '\t']);
    i32::from(opens) - i32::from(closes)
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
        _ => command.iter().any(|word| LEAVES.contains(&word.as_str())).then_some(Step::Returns),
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
