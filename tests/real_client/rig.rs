//! Seals a test off, and gives it the real client with a scratch home and a made-up key.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use serde_json::{Value, json};

use crate::api::Api;
use crate::support::{Finished, Run, Sandbox, Terminal, eventually, install};

/// The daily workflow names the newest release in this variable.
pub const NEW: &str = match option_env!("CLAUDE_CODE_TEST_VERSION") {
    Some(version) => version,
    None => "2.1.358",
};
pub const OLD: &str = "2.1.312";
/// It still takes telemetry variables from a project's settings.
pub const ANCIENT: &str = "2.1.227";

const KEY: &str = "sk-ant-api03-offline-and-not-a-key-offline-and-not-a-key";
const SEALED: &str = "REAL_CLIENT_TEST_IS_SEALED";

/// `/etc` and `/mnt` become private so that a test can write managed settings, and the client's socket
/// folder because it is named by process id. The shell stays as the init that reaps orphans.
const SET_UP: &str = r#"set -e
    ip link set lo up
    mount -t tmpfs tmpfs /dev/shm
    mkdir /dev/shm/upper /dev/shm/work
    mount -t overlay overlay -o lowerdir=/etc,upperdir=/dev/shm/upper,workdir=/dev/shm/work /etc
    mkdir -p /etc/claude-code /tmp/cc-socks
    mount -t tmpfs tmpfs /etc/claude-code
    mount -t tmpfs tmpfs /mnt
    mount -t tmpfs -o mode=700 tmpfs /tmp/cc-socks
    "$@"
    exit"#;

fn client(version: &str) -> PathBuf {
    let package = format!("@anthropic-ai/claude-code-{}", install::npm_platform());
    install::from_npm(&format!("{package}@{version}")).join(package).join("claude")
}

/// Runs the calling test again in namespaces of its own, where there is no network but loopback,
/// and where every process ends with the test.
pub fn sealed(test: impl FnOnce()) {
    if env::var_os(SEALED).is_some() {
        return test();
    }
    let _ = ([NEW, OLD, ANCIENT].map(client), install::rotel(0, 0));
    let mut unshare = Command::new("unshare");
    unshare.args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
    unshare.args([
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        SET_UP,
        "sh",
    ]);
    unshare.arg(env::current_exe().unwrap());
    unshare.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let run =
        unshare.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env(SEALED, "1").run();
    assert!(run.stdout.contains("1 passed"), "{}{}", run.stdout, run.stderr);
    run.stderr.lines().filter(|line| line.starts_with('|')).for_each(|row| println!("{row}"));
}

pub struct Rig {
    sandbox: Sandbox,
    pub api: Api,
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

impl Rig {
    pub fn new(version: &str) -> Self {
        assert!(env::var_os(SEALED).is_some(), "the real client runs only inside `sealed`");
        let (mut sandbox, api) = (Sandbox::with_client(&client(version)), Api::start());
        let home = sandbox.home.display().to_string();
        sandbox.set("ANTHROPIC_API_KEY", KEY).set("ANTHROPIC_BASE_URL", &api.url);
        sandbox.set("DISABLE_AUTOUPDATER", 1).set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", 1);
        sandbox.set("SHELL", "/bin/bash").set("TMUX_TMPDIR", &home);
        let state = json!({
            "hasCompletedOnboarding": true, "hasSeenAutoDefaultNudge": true, "theme": "dark",
            "customApiKeyResponses": {"approved": [KEY[KEY.len() - 20..]], "rejected": []},
            "projects": {format!("{home}/project"): {"hasTrustDialogAccepted": true}},
        });
        sandbox.write(".claude.json", state.to_string());
        let rig = Self { sandbox, api };
        rig.settings(json!({}));
        rig
    }

    pub fn settings(&self, mut settings: Value) {
        settings["permissions"] =
            json!({"defaultMode": "default", "allow": ["Bash", "Agent", "Task"]});
        self.write(".claude/settings.json", settings.to_string());
    }

    /// A launch that writes its summary to `~/summary`.
    pub fn launcher(&self, arguments: &[&str]) -> Command {
        let mut command = self.metered(&["--meter-json"]);
        command.arg(self.path("summary")).args(arguments);
        command
    }

    pub fn print(&self, arguments: &[&str]) -> Finished {
        let run = self.launcher(arguments).run();
        assert_eq!(run.code(), 0, "{run:?}");
        Finished { json: self.json("summary"), ..run }
    }

    pub fn interactive(&self, arguments: &[&str]) -> Terminal {
        let mut terminal = Terminal::start(self.launcher(arguments), 100);
        await_prompt(&mut terminal);
        terminal
    }

    /// Makes `claude` a script: `start`, the client's path, `flags` and the arguments.
    pub fn wrap_client(&self, start: &str, flags: &str) {
        let real = self.path("bin/claude").canonicalize().unwrap();
        std::fs::remove_file(self.path("bin/claude")).unwrap();
        self.script("bin/claude", &format!("{start} {} {flags} \"$@\"", real.display()));
    }

    pub fn make_repository(&self) {
        let commit =
            "git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m a";
        assert_eq!(
            self.command("sh").args(["-c", &format!("git init -q && {commit}")]).run().code(),
            0
        );
    }

    /// Starts the background service unmetered, without a request.
    pub fn start_service(&self) {
        assert_eq!(self.command("claude").args(["--bg", "--exec", "sleep 600"]).run().code(), 0);
    }

    pub fn stop_service(&self) {
        self.command("claude").args(["daemon", "stop", "--any"]).run();
    }

    /// Asserts that a `total` equals what the API served, in requests and in each kind of token.
    #[track_caller]
    pub fn assert_served(&self, total: &Value) {
        let served = self.api.served();
        let kinds: Vec<&str> = served.iter().map(|served| served.kind).collect();
        assert_eq!(total["requests"], served.len(), "served {kinds:?}");
        for (ours, theirs) in [
            ("input_tokens", "input_tokens"),
            ("output_tokens", "output_tokens"),
            ("cache_read_tokens", "cache_read_input_tokens"),
            ("cache_creation_tokens", "cache_creation_input_tokens"),
        ] {
            assert_eq!(
                total[ours],
                served.iter().filter_map(|s| s.usage[theirs].as_u64()).sum::<u64>()
            );
        }
    }
}

/// Waits for the work, and then until the client's own follow-up requests have ceased.
pub fn settle(rig: &Rig, is_done: impl Fn(&Rig) -> bool) {
    eventually("the work", || is_done(rig).then_some(()));
    eventually("a pause", || {
        let before = rig.api.served().len();
        thread::sleep(Duration::from_secs(3));
        (rig.api.served().len() == before).then_some(())
    });
}

pub fn await_prompt(terminal: &mut Terminal) {
    terminal.see("for shortcuts");
    terminal.idle(1.5);
}

/// Enter comes late, or the client would take it as part of a paste.
pub fn submit(terminal: &mut Terminal, line: &str) {
    terminal.send(line);
    terminal.see(line);
    terminal.idle(0.7);
    terminal.send("\r");
}

/// Submits a prompt, and waits until its answer and the session's title are in.
pub fn converse(rig: &Rig, terminal: &mut Terminal, prompt: &str) {
    let before = rig.api.count("main");
    submit(terminal, prompt);
    terminal.until("the answer", |_| rig.api.count("main") > before);
    terminal.idle(2.0);
}

pub fn exit(terminal: &mut Terminal) {
    submit(terminal, "/exit");
    assert!(terminal.finish().success());
}
