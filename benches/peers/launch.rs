//! What the launcher adds to a client that does nothing.

use serde_json::{Value, json};

use crate::common::{race, row};
use crate::support::Sandbox;

pub fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("CLAUDE_METERED_CLAUDE", "/bin/true");
    let project = |n: usize| {
        let server = json!({"command": "npx", "args": ["-y", "server"], "env": {"TOKEN": "x"}});
        let state = json!({"allowedTools": [], "mcpServers": {"a": server}, "lastCost": 1.25,
            "history": vec![json!({"display": "explain the \"build\" failure\n", "pastedContents": {}}); 5]});
        (format!("/home/user/code/project-{n}"), state)
    };
    let state = format!("{:#}", json!({"projects": Value::from_iter((0..1200).map(project))}));
    assert!(state.len() > 1_000_000);
    sandbox.write(".claude.json", state);
    sandbox.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#);
    sandbox
}

pub fn run() {
    let sandbox = sandbox();
    let commands =
        [sandbox.command("/bin/true"), sandbox.metered(&[]), sandbox.metered(&["--version"])];
    let [bare, metered, passed] = race(500, commands);
    row(&[
        "A metered launch, with history and a 1 MB `~/.claude.json`",
        &format!("{:.1} ms", metered - bare),
    ]);
    row(&["A pass-through (`--version`)", &format!("{:.1} ms", passed - bare)]);
}
