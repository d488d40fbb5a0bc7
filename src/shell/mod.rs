//! The shell integration: its scripts, with completions.

mod alias;

pub use alias::rewrite_alias;
use clap::{Command, ValueEnum};

/// The shell integration puts this after the flags of the user's old alias, so that we can tell
/// where the typed words begin.
pub const ALIAS_END: &str = "--meter-alias-end";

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
