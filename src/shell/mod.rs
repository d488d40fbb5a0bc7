//! The shell integration: its scripts, and the rewriting of the user's old alias.

use clap::{Command, ValueEnum};

/// Our `claude` function puts this after the flags of the user's old alias, so that we can tell
/// where the typed words begin, and that they were typed after `claude`.
pub const ALIAS_END: &str = "--meter-alias-end";

/// The scripts set it where they have left the user's own `claude` function or alias alone.
pub const HAS_OWN_CLAUDE: &str = "CLAUDE_METERED_OWN";

pub const OWN_CLAUDE: &str = "your own `claude` function or alias runs unmetered. To meter it, put \
    this line above ours in your shell's start-up file:";

/// Such a function may be an app's, and beyond editing. A link on PATH meters it from within.
pub const LINK_LINE: &str = "mkdir -p ~/.local/metered && ln -sf \"$(command -v claude-metered)\" \
    ~/.local/metered/claude && export PATH=\"$HOME/.local/metered:$PATH\"";

const OURSELVES: &str = env!("CARGO_PKG_NAME");

/// The line of a script that the completions replace.
const COMPLETIONS_GO_HERE: &str = ": completions\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

/// `everything` is our whole command line, and `flags` the flags without the subcommands.
pub fn script(shell: Shell, mut everything: Command, mut flags: Command) -> String {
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
    clap_complete::generate(generator, &mut everything, "claude", &mut completions);
    if shell == Shell::Fish {
        // Beside subcommands, the generated conditions never hold while a flag awaits its value.
        clap_complete::generate(generator, &mut flags, "claude", &mut completions);
    }
    script.replacen(COMPLETIONS_GO_HERE, &String::from_utf8_lossy(&completions), 1)
}

/// The command that takes the place of the user's `claude` alias, in the same shell syntax.
/// `None` for an alias that runs something other than Claude Code or us.
pub fn rewrite_alias(alias: &str) -> Option<String> {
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
        (_, "claude") => format!("CLAUDE_METERED_ALIAS={program} {OURSELVES}"),
        (_, OURSELVES) => program.to_owned(),
        _ => return None,
    };
    let rest = rest.trim_end_matches(ALIAS_END).trim_end();
    if !holds_only_flags(rest) {
        return None;
    }
    Some(format!("{assignments}{command} {rest} {ALIAS_END}\n"))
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
