//! The client's flags. The real-client tests hold this table against `claude --help`.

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

/// Whether the client acts the same with our `--settings` beside the flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settings {
    Allowed,
    /// With `--settings`, the client won't open a session that runs in the background.
    AllowedWithoutService,
    Forbidden,
}

#[rustfmt::skip]
pub const FLAGS: [(Takes, Settings, &str); 9] = [
    (Takes::Nothing, Settings::Allowed,
     "-c --continue -p --print --bg --background --tmux --verbose --fork-session --bare --brief \
      --dangerously-skip-permissions --allow-dangerously-skip-permissions --ide --no-chrome \
      --disable-slash-commands --exclude-dynamic-system-prompt-sections --forward-subagent-text \
      --include-hook-events --include-partial-messages --no-session-persistence \
      --replay-user-messages --strict-mcp-config"),
    (Takes::One, Settings::Allowed,
     "-n --name --agent --agents --append-system-prompt --append-system-prompt-file --autocompact \
      --debug-file --effort --fallback-model --input-format --json-schema --max-budget-usd \
      --max-thinking-tokens --max-turns --model --output-format --permission-mode \
      --permission-prompt-tool --permission-prompts --plugin-dir --session-id --setting-sources \
      --system-prompt --system-prompt-file"),
    (Takes::Optional, Settings::Allowed, "-d --debug -w --worktree"),
    (Takes::Many, Settings::Allowed,
     "--add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools --betas \
      --mcp-config --tools"),
    (Takes::Optional, Settings::AllowedWithoutService, "-r --resume"),
    (Takes::Nothing, Settings::Forbidden,
     "-h --help -v -V --version --allow-account-switch --ax-screen-reader --chrome --desktop \
      --restricted --safe-mode"),
    (Takes::One, Settings::Forbidden,
     "--settings --exec --environment --plugin-url --remote-control-session-name-prefix \
      --system-prompt-snapshot"),
    (Takes::Optional, Settings::Forbidden,
     "--cloud --from-pr --prompt-suggestions --remote-control --teleport"),
    (Takes::Many, Settings::Forbidden, "--file"),
];

pub fn look_up(name: &str) -> Option<(Takes, Settings)> {
    let row = FLAGS.iter().find(|(.., names)| names.split(' ').any(|known| known == name));
    row.map(|&(takes, settings, _)| (takes, settings))
}
