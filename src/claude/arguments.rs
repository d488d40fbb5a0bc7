//! The client's own arguments, read as the client reads them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

/// Subcommands that the client takes only as its first word, or behind `SKIP_FLAGS`.
const LEADING_SUBCOMMANDS: &str = "attach daemon kill logs respawn rm self-hosted-runner stop";
/// Subcommands that may follow any flags.
const SUBCOMMANDS: &str = "accept-program agents auth auto-mode doctor gateway import install \
    mcp plugin plugins project purge rc remote-control setup-token ultrareview update upgrade";
const SKIP_FLAGS: [&str; 2] =
    ["--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"];

/// The flags beside which the client acts the same with our `--settings`. The real-client tests
/// hold this table and the next against `claude --help`.
#[rustfmt::skip]
pub const SAFE_FLAGS: [(Takes, &str); 4] = [
    (Takes::Nothing,
     "-c --continue -p --print --bg --background --tmux --verbose --fork-session --bare --brief \
      --dangerously-skip-permissions --allow-dangerously-skip-permissions --ide --no-chrome \
      --disable-slash-commands --exclude-dynamic-system-prompt-sections --forward-subagent-text \
      --include-hook-events --include-partial-messages --no-session-persistence \
      --replay-user-messages --strict-mcp-config"),
    (Takes::One,
     "-n --name --agent --agents --append-system-prompt --append-system-prompt-file --autocompact \
      --debug-file --effort --fallback-model --input-format --json-schema --max-budget-usd \
      --max-thinking-tokens --max-turns --model --output-format --permission-mode \
      --permission-prompt-tool --permission-prompts --plugin-dir --session-id --setting-sources \
      --system-prompt --system-prompt-file"),
    (Takes::Optional, "-d --debug -w --worktree -r --resume"),
    (Takes::Many,
     "--add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools --betas \
      --mcp-config --tools"),
];

#[rustfmt::skip]
pub const OTHER_FLAGS: [(Takes, &str); 4] = [
    (Takes::Nothing,
     "-h --help -v -V --version --allow-account-switch --ax-screen-reader --chrome --desktop \
      --restricted --safe-mode"),
    (Takes::One,
     "--settings --exec --environment --plugin-url --remote-control-session-name-prefix \
      --system-prompt-snapshot"),
    (Takes::Optional, "--cloud --from-pr --prompt-suggestions --remote-control --teleport"),
    (Takes::Many, "--file"),
];

/// How many of the following words a flag takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    /// The next word, even if it looks like a flag.
    One,
    /// The next word, unless it looks like a flag.
    Optional,
    /// The next word, and then all up to the next flag.
    Many,
}

impl Takes {
    /// `None` for a flag that we don't know.
    pub fn of(flag: &str) -> Option<Self> {
        look_up(&SAFE_FLAGS, flag).or_else(|| look_up(&OTHER_FLAGS, flag))
    }
}

/// Where the work of a launch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// In the child, without an interface: `-p`, `remote-control`, or output that is no terminal.
    Print,
    /// In the child, which can hand it to the background service.
    Interactive,
    /// In the background service: `--bg`, `agents`, `attach` and `respawn`.
    Service,
    /// In a tmux session: `--worktree --tmux`.
    Tmux,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    pub all: Vec<OsString>,
    /// Up to the subcommand, each with its first value.
    pub flags: Vec<(String, Option<OsString>)>,
    subcommand: Option<&'static str>,
    /// The place of the word that the client would look up as a subcommand.
    pub first_operand: Option<usize>,
}

impl Arguments {
    pub fn new(all: Vec<OsString>) -> Self {
        let mut arguments = Self { all: all.clone(), ..Self::default() };
        arguments.subcommand = arguments.first_word().and_then(|w| find(LEADING_SUBCOMMANDS, w));
        // With `-p` anywhere, every word is a prompt.
        let mut options = all.iter().take_while(|word| *word != "--");
        let mut expects_subcommand = !options.any(|word| word == "-p" || word == "--print");
        let mut rest = &all[..];
        // Of the subcommands, only the agent view takes the flags of a session.
        while let (None | Some("agents"), [word, after @ ..]) = (arguments.subcommand, rest) {
            rest = after;
            if word == "--" {
                rest = after.get(..1).filter(|next| !is_flag(&next[0])).unwrap_or_default();
            } else if is_flag(word) {
                rest = arguments.read_flag(word.as_bytes(), after);
            } else if expects_subcommand {
                arguments.first_operand = Some(all.len() - after.len() - 1);
                arguments.subcommand = find(SUBCOMMANDS, word);
                expects_subcommand = false;
            }
        }
        arguments
    }

    /// Reads `--name`, `--name=value` or a run of short flags, and returns the words left over.
    fn read_flag<'a>(&mut self, word: &[u8], rest: &'a [OsString]) -> &'a [OsString] {
        let is_long = word.starts_with(b"--");
        let end = if is_long { word.iter().position(|byte| *byte == b'=') } else { Some(2) };
        let (name, joined) = word.split_at(end.unwrap_or(word.len()));
        let name = String::from_utf8_lossy(name).into_owned();
        let takes = Takes::of(&name).unwrap_or(Takes::Optional);
        if joined.is_empty() {
            let plain = |words: &[OsString]| words.iter().take_while(|w| !is_flag(w)).count();
            let (values, rest) = rest.split_at(match takes {
                _ if rest.is_empty() => 0,
                Takes::Nothing => 0,
                Takes::One => 1,
                Takes::Optional => plain(&rest[..1]),
                Takes::Many => 1 + plain(&rest[1..]),
            });
            self.flags.push((name, values.first().cloned()));
            return rest;
        }
        if is_long || takes != Takes::Nothing {
            self.flags.push((name, Some(OsStr::from_bytes(&joined[is_long.into()..]).into())));
            return rest;
        }
        self.flags.push((name, None));
        // A prompt can look like a very long run of flags.
        self.read_flag(&[b"-", &joined[..joined.len().min(16)]].concat(), rest)
    }

    /// The word in the place where any subcommand can stand.
    pub fn first_word(&self) -> Option<&OsStr> {
        let word = self.all.iter().find(|word| !SKIP_FLAGS.iter().any(|flag| word == flag));
        word.map(OsString::as_os_str)
    }

    /// Whether the client will run no session, so that there is nothing to meter.
    pub fn passes_through(&self) -> bool {
        let mentions = |words: [&str; 3]| self.all.iter().any(|w| words.iter().any(|x| w == x));
        match self.subcommand {
            Some("agents" | "attach" | "respawn" | "rc" | "remote-control") => {
                mentions(["--json", "--help", "-h"])
            }
            // After a flag that we don't know, any word may be its value.
            _ if self.flags.iter().any(|(name, _)| Takes::of(name).is_none()) => false,
            Some(_) => true,
            None => self.has(&["--version", "-v", "-V", "--help", "-h"]),
        }
    }

    pub fn mode(&self, stdout_is_terminal: bool) -> Mode {
        match self.subcommand {
            Some("agents" | "attach" | "respawn") => Mode::Service,
            Some(_) => Mode::Print,
            None if self.has(&["--bg", "--background"]) => Mode::Service,
            None if self.has(&["--tmux"]) => Mode::Tmux,
            None if stdout_is_terminal && !self.has(&["-p", "--print"]) => Mode::Interactive,
            None => Mode::Print,
        }
    }

    /// An argument whose meaning could change if we added `--settings`.
    pub fn blocks_settings(&self, service_is_running: bool) -> Option<&str> {
        // New subcommands arrive all the time, and behind `--settings` one can be a paid prompt.
        let is_like_subcommand = |word: &&str| {
            word.starts_with(|c: char| c.is_ascii_lowercase())
                && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        };
        // With `--settings`, the client won't open a session that runs in the background.
        let may_attach = |name: &str| service_is_running && ["-r", "--resume"].contains(&name);
        let is_unsafe = |name: &&str| may_attach(name) || look_up(&SAFE_FLAGS, name).is_none();
        let word = self.first_word().and_then(OsStr::to_str).filter(is_like_subcommand);
        let mut names = self.flags.iter().map(|(name, _)| name.as_str());
        self.subcommand.or(word).or(names.find(is_unsafe))
    }

    /// Whether the client loads the `user`, `project` or `local` settings.
    pub fn loads(&self, source: &str) -> bool {
        let lists = |list: &OsStr| list.to_string_lossy().split(',').any(|s| s.trim() == source);
        !self.has(&["--restricted"]) && self.value_of("--setting-sources").is_none_or(lists)
    }

    /// The arguments for a subcommand that is to see the same settings files.
    pub fn same_settings_for(&self, subcommand: &[&str]) -> Vec<OsString> {
        let with_value = |flag: &&str| Some([flag.into(), self.value_of(flag)?.into()]);
        let flags = ["--settings", "--setting-sources"].iter().filter_map(with_value);
        flags.flatten().chain(subcommand.iter().map(Into::into)).collect()
    }

    /// The last value of a flag.
    pub fn value_of(&self, flag: &str) -> Option<&OsStr> {
        self.flags.iter().rfind(|(name, _)| name == flag)?.1.as_deref()
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.flags.iter().any(|(name, _)| names.contains(&name.as_str()))
    }

    pub fn asks_for_json(&self) -> bool {
        self.has(&["--json-schema"])
            || self.value_of("--output-format").is_some_and(|format| format != "text")
    }
}

fn look_up(table: &[(Takes, &str)], flag: &str) -> Option<Takes> {
    table.iter().find(|(_, names)| names.split(' ').any(|name| name == flag)).map(|row| row.0)
}

fn find(subcommands: &'static str, word: &OsStr) -> Option<&'static str> {
    subcommands.split(' ').find(|known| word == *known)
}

fn is_flag(word: &OsStr) -> bool {
    word.len() > 1 && word.as_bytes().starts_with(b"-")
}
