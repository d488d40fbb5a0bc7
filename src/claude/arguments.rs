//! The little that we need to know about the client's own arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Subcommands that start no session of their own. An unknown one is metered, to no effect.
const SUBCOMMANDS: &str = "accept-program attach auth auto-mode daemon doctor gateway import \
    install kill logs mcp plugin plugins project purge rc remote-control respawn rm \
    self-hosted-runner setup-token stop ultrareview update upgrade";

/// People put this flag in aliases, and the client skips it when it looks for a subcommand.
pub const SKIP_PERMISSIONS: &str = "--dangerously-skip-permissions";

/// Where the work of a launch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// In the child, without an interface: `-p`, or output that is no terminal.
    Print,
    /// In the child, which can hand it to the background service.
    Interactive,
    /// In the background service: `--bg` and `agents`.
    Service,
    /// In a tmux session: `--worktree --tmux`.
    Tmux,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    pub all: Vec<OsString>,
    /// How many of them came from the user's alias, ahead of what was typed.
    pub from_alias: usize,
}

impl Arguments {
    /// What was typed, from the place where a subcommand would stand.
    pub fn typed(&self) -> &[OsString] {
        let typed = &self.all[self.from_alias..];
        &typed[typed.iter().take_while(|argument| *argument == SKIP_PERMISSIONS).count()..]
    }

    /// The first typed argument, if it has the shape of a subcommand.
    pub fn leading_word(&self) -> Option<&str> {
        let word = self.typed().first()?.to_str()?;
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let starts_well = word.starts_with(|c: char| c.is_ascii_lowercase());
        (starts_well && word.chars().all(is_allowed)).then_some(word)
    }

    pub fn is_lone_help(&self) -> bool {
        matches!(self.typed(), [only] if only == "--help" || only == "-h")
    }

    /// Whether the client will run no session, so that there is nothing to meter.
    pub fn passes_through(&self) -> bool {
        let is_subcommand = match self.leading_word() {
            Some("agents") => self.has(&["--json"]),
            Some(word) => SUBCOMMANDS.split(' ').any(|known| known == word),
            None => false,
        };
        is_subcommand || self.has(&["--version", "-v", "--help", "-h"])
    }

    pub fn mode(&self, stdout_is_terminal: bool) -> Mode {
        if self.leading_word() == Some("agents") || self.has(&["--bg", "--background"]) {
            Mode::Service
        } else if self.has(&["--tmux", "--tmux=classic"]) {
            Mode::Tmux
        } else if stdout_is_terminal && !self.has(&["-p", "--print"]) {
            Mode::Interactive
        } else {
            Mode::Print
        }
    }

    /// Whether adding `--settings` could change what the arguments mean.
    pub fn forbids_settings(&self) -> bool {
        self.value_of("--settings").is_some() || self.possible_subcommand().is_some()
    }

    pub fn possible_subcommand(&self) -> Option<&str> {
        self.leading_word().filter(|word| *word != "agents")
    }

    /// Whether the client loads the `user`, `project` or `local` settings.
    pub fn loads(&self, source: &str) -> bool {
        let lists = |list: &OsStr| list.to_string_lossy().split(',').any(|s| s.trim() == source);
        !self.has(&["--restricted"]) && self.value_of("--setting-sources").is_none_or(lists)
    }

    /// The last value of a flag, in either spelling.
    pub fn value_of(&self, flag: &str) -> Option<&OsStr> {
        let values = self.options().enumerate().filter_map(|(index, argument)| {
            match argument.as_bytes().strip_prefix(flag.as_bytes())? {
                [] => self.all.get(index + 1).map(OsString::as_os_str),
                [b'=', value @ ..] => Some(OsStr::from_bytes(value)),
                _ => None,
            }
        });
        values.last()
    }

    fn has(&self, flags: &[&str]) -> bool {
        self.options().any(|argument| flags.iter().any(|flag| argument == flag))
    }

    fn options(&self) -> impl Iterator<Item = &OsString> {
        self.all.iter().take_while(|argument| *argument != "--")
    }
}
