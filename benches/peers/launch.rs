//! What the launcher adds to a client that does nothing.

use serde_json::{Value, json};

use crate::common::{exports, race, row};
use crate::support::{Run, Sandbox};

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

/// A library that makes every sync take 30 ms.
fn slow_sync(sandbox: &Sandbox) -> String {
    let source = "int usleep(unsigned);
        int fsync(int fd) { return usleep(30000); }
        int fdatasync(int fd) { return usleep(30000); }";
    sandbox.write("project/slow.c", source);
    let built = sandbox.command("cc").args(["-shared", "-fPIC", "-o", "slow.so", "slow.c"]).run();
    assert_eq!(built.code(), 0);
    sandbox.path("project/slow.so").display().to_string()
}

pub fn run() {
    let mut sandbox = sandbox();
    sandbox.import(&exports(10_000).collect::<Vec<_>>().join("\n"));
    let library = slow_sync(&sandbox);
    for (preload, name) in
        [("", "A metered launch"), (&library, "The same, when each `fsync` takes 30 ms")]
    {
        sandbox.set("LD_PRELOAD", preload);
        let mut through_env = sandbox.command("/usr/bin/env");
        through_env.arg("/bin/true");
        let commands = [
            sandbox.command("/bin/true"),
            through_env,
            sandbox.metered(&[]),
            sandbox.metered(&["--version"]),
        ];
        let [bare, one_more, metered, passed] = race(1001, commands);
        let added = |name: &str, time: f64| {
            row(&[
                name,
                &format!("{:.1} ms", time - bare),
                &format!("{:.1}", (time - bare) / (one_more - bare)),
            ]);
        };
        added(name, metered);
        if preload.is_empty() {
            added("A call that starts no session (`--version`)", passed);
        }
    }
}
