//! The shell integration: its scripts, and the rewriting of the user's old alias.

use clap::{Command, ValueEnum};
use clap_complete::{Shell as Generator, generate};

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
        Shell::Bash => (include_str!("../../shell/claude-metered.bash"), Generator::Bash),
        Shell::Zsh => (include_str!("../../shell/claude-metered.zsh"), Generator::Zsh),
        Shell::Fish => (include_str!("../../shell/claude-metered.fish"), Generator::Fish),
    };
    let mut completions = Vec::new();
    generate(generator, &mut everything, "claude", &mut completions);
    if shell == Shell::Fish {
        // Beside subcommands, the generated conditions never hold while a flag awaits its value.
        generate(generator, &mut flags, "claude", &mut completions);
    }
    script.replacen(COMPLETIONS_GO_HERE, &String::from_utf8_lossy(&completions), 1)
}

/// The command that takes the place of the user's `claude` alias, in the same shell syntax.
/// `None` for an alias that runs something other than Claude Code or us, or that would mean
/// something else inside a function.
pub fn rewrite_alias(alias: &str) -> Option<String> {
    let mut words = words(alias.trim())?;
    // At a prompt there are no arguments, but in our function these would repeat the typed ones.
    words.retain(|word| !["\"$@\"", "$@", "$*", ALIAS_END].contains(word));
    let is_name_part = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let is_prefix = |word: &str| ["", "command", "env"].contains(&word);
    let is_assignment = |word: &str| word.trim_start_matches(is_name_part).starts_with('=');
    let at = words.iter().position(|word| !is_prefix(word) && !is_assignment(word))?;
    let (program, flags) = (words[at], &words[at + 1..]);
    let unquoted = program.trim_matches(['"', '\'', '\\']);
    let command = match unquoted.rsplit('/').next()? {
        _ if !flags.iter().copied().all(is_plain_argument) => return None,
        "claude" if unquoted == "claude" => OURSELVES.to_owned(),
        "claude" => format!("CLAUDE_METERED_ALIAS={program} {OURSELVES}"),
        OURSELVES => program.to_owned(),
        _ => return None,
    };
    let assignments = Vec::from_iter(words[..at].iter().copied().filter(|word| !is_prefix(word)));
    Some(format!("{} {command} {} {ALIAS_END}\n", assignments.join(" "), flags.join(" ")))
}

fn is_plain_argument(word: &str) -> bool {
    let mut variables = word.split('$').skip(1).map(|name| name.trim_start_matches('{'));
    let is_positional = |name: &str| name.starts_with(|c| matches!(c, '0'..='9' | '@' | '*'));
    word != "--" && !word.starts_with('#') && !variables.any(is_positional)
}

/// Splits at each space that is neither quoted nor escaped. `None` for more than one command.
fn words(text: &str) -> Option<Vec<&str>> {
    let (mut quote, mut is_escaped, mut is_one_command) = (None, false, true);
    let words = Vec::from_iter(text.split(|letter| {
        match (letter, quote) {
            _ if is_escaped => is_escaped = false,
            ('\\', None | Some('"')) => is_escaped = true,
            ('"' | '\'', None) => quote = Some(letter),
            (';' | '|' | '&' | '\n', None) => is_one_command = false,
            _ if quote == Some(letter) => quote = None,
            _ => return quote.is_none() && letter == ' ',
        }
        false
    }));
    is_one_command.then_some(words)
}
