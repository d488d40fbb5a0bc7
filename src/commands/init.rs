//! `meter init`: the shell integration, with completions.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory};

use crate::cli::split::ALIAS_END;
use crate::cli::{Cli, Flags, Shell};

const OURSELVES: &str = env!("CARGO_PKG_NAME");
/// The line of a script that the completions replace.
const COMPLETIONS_GO_HERE: &str = ": completions\n";

pub fn run(shell: Shell) -> Result<ExitCode> {
    let (script, generator) = match shell {
        Shell::Bash => {
            (include_str!("../../shell/claude-metered.bash"), clap_complete::Shell::Bash)
        }
        Shell::Zsh => (include_str!("../../shell/claude-metered.zsh"), clap_complete::Shell::Zsh),
        Shell::Fish => {
            (include_str!("../../shell/claude-metered.fish"), clap_complete::Shell::Fish)
        }
    };
    let mut completions = Vec::new();
    clap_complete::generate(generator, &mut Cli::command(), "claude", &mut completions);
    if shell == Shell::Fish {
        // Beside subcommands, the generated conditions never hold while a flag awaits its value.
        let mut flags_alone = Flags::augment_args(clap::Command::new("claude"));
        clap_complete::generate(generator, &mut flags_alone, "claude", &mut completions);
    }
    super::print(&script.replacen(COMPLETIONS_GO_HERE, &String::from_utf8(completions)?, 1))
}

/// Prints the command that takes the place of the user's `claude` alias, in the same shell syntax.
/// Fails for an alias that runs something other than Claude Code or us.
pub fn rewrite_alias(alias: &str) -> Result<ExitCode> {
    let mut assignments = String::new();
    let mut rest = alias.trim();
    let program = loop {
        let (word, after) = first_word(rest);
        rest = after.trim_start();
        match word.split_once('=') {
            Some((name, _)) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                assignments += &format!("{word} ");
            }
            _ if ["command", "env"].contains(&word) => {}
            _ => break word,
        }
    };
    let unquoted = program.trim_matches(['"', '\'', '\\']);
    let command = match unquoted.rsplit_once('/').map_or(("", unquoted), |(_, name)| ("path", name))
    {
        ("", "claude") => OURSELVES.to_owned(),
        (_, "claude") => format!("CLAUDE_METERED_CLAUDE={program} {OURSELVES}"),
        (_, OURSELVES) => program.to_owned(),
        _ => return Ok(ExitCode::FAILURE),
    };
    let rest = rest.trim_end_matches(ALIAS_END).trim_end();
    if !holds_only_flags(rest) {
        return Ok(ExitCode::FAILURE);
    }
    let flags = if rest.is_empty() { String::new() } else { format!(" {rest} {ALIAS_END}") };
    super::print(&format!("{assignments}{command}{flags}\n"))
}

/// After `--` or a shell operator, what the user types would not be the client's next argument.
fn holds_only_flags(text: &str) -> bool {
    let (word, rest) = first_word(text.trim_start());
    let unquoted = word.split(['"', '\'']).next().unwrap_or(word);
    let ends_them = word == "--" || unquoted.contains([';', '|', '&']);
    word.is_empty() || (!ends_them && holds_only_flags(rest))
}

/// Splits at the first white space that is neither quoted nor escaped.
fn first_word(text: &str) -> (&str, &str) {
    let (mut quote, mut is_escaped) = (None, false);
    let end = text.find(|c: char| {
        match (c, quote) {
            _ if is_escaped => is_escaped = false,
            ('\\', None | Some('"')) => is_escaped = true,
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => return quote.is_none() && c.is_whitespace(),
        }
        false
    });
    text.split_at(end.unwrap_or(text.len()))
}
