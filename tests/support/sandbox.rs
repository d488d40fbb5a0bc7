//! A scratch home, project and PATH, and commands that see nothing else.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;

use super::http::{Connection, JSON};
use super::stand_in::Seen;

pub const BINARY: &str = env!("CARGO_BIN_EXE_claude-metered");

/// This executable, in a place where a launch takes it for the client at any size.
static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let own = env::current_exe().unwrap();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in/@anthropic-ai/claude-code");
    fs::create_dir_all(&folder).unwrap();
    // Not the process id, which tests in namespaces of their own share.
    let (new, link) =
        (folder.join(getrandom::u64().unwrap().to_string()), folder.join(own.file_name().unwrap()));
    fs::hard_link(&own, &new).and_then(|()| fs::rename(&new, &link)).unwrap();
    // Renaming does nothing if both are the same file already.
    let _ = fs::remove_file(new);
    link
});

pub struct Sandbox {
    _folder: tempfile::TempDir,
    pub home: PathBuf,
    pub env: Vec<(String, String)>,
}

impl Sandbox {
    /// With the stand-in as its `claude`.
    pub fn new() -> Self {
        let sandbox = Self::with_client(&STAND_IN);
        sandbox.write(".claude.json", r#"{"hasCompletedOnboarding":true}"#);
        sandbox
    }

    /// With a collector in its shell.
    pub fn exporting_to(url: &str, protocol: &str) -> Self {
        let mut sandbox = Self::new();
        sandbox.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
        sandbox
            .set("OTEL_EXPORTER_OTLP_ENDPOINT", url)
            .set("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        sandbox
    }

    pub fn with_client(client: &Path) -> Self {
        let folder = tempfile::Builder::new().prefix("cm").tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for name in ["bin", "project", ".claude"] {
            fs::create_dir(home.join(name)).unwrap();
        }
        symlink(client, home.join("bin/claude")).unwrap();
        symlink(BINARY, home.join("bin/claude-metered")).unwrap();
        let root = home.display();
        let env = [
            ("HOME", root.to_string()),
            ("PATH", format!("{root}/bin:/usr/bin:/bin")),
            ("CLAUDE_METERED_DATA_DIR", format!("{root}/data")),
            ("TERM", "xterm-256color".into()),
            ("LANG", "C.UTF-8".into()),
            ("TZ", "UTC".into()),
        ];
        Self { _folder: folder, env: env.map(|(name, value)| (name.into(), value)).into(), home }
    }

    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Another process writes the file: a child that some thread here is forking could hold our
    /// descriptor open, and running the script would then fail as "text file busy".
    pub fn script(&self, name: &str, body: &str) -> String {
        let source = self.write(&format!("{name}.source"), format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(&source, fs::Permissions::from_mode(0o755)).unwrap();
        self.copy(&source, name)
    }

    pub fn copy(&self, source: &str, name: &str) -> String {
        let path = self.write(name, "");
        fs::remove_file(&path).unwrap();
        assert!(Command::new("cp").args([source, &path]).status().unwrap().success());
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap_or_default()
    }

    /// Waits for a stand-in that runs the step `save ../seen`.
    pub fn started(&self) -> Seen {
        super::eventually("the client", || serde_json::from_str(&self.read("seen")).ok())
    }

    /// The keepers that `meter doctor` lists.
    pub fn keepers(&self) -> Vec<Value> {
        self.meter("doctor --format json").json["keepers"].as_array().unwrap().clone()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(self.path("project"));
        command.stdin(Stdio::null());
        command
    }

    pub fn metered(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(BINARY);
        command.args(arguments);
        command
    }

    /// Runs `claude-metered meter …`, with the words split at spaces.
    pub fn meter(&self, words: &str) -> Finished {
        self.metered(&["meter"]).args(words.split(' ')).run()
    }

    /// Imports these exports, one a line.
    pub fn import(&self, exports: &str) {
        let run = self.meter(&format!("import {}", self.write("exports", exports)));
        assert_eq!(run.code(), 0, "{run:?}");
    }

    /// The JSON of a report on all of history.
    pub fn whole_report(&self) -> Finished {
        self.meter("report --since all --format json")
    }

    /// Starts a launch whose client waits, so that the test can export in its place.
    pub fn hold(&self, arguments: &[&str]) -> Held {
        self.hold_command(self.metered(arguments))
    }

    pub fn hold_command(&self, command: Command) -> Held {
        Held::start(command, tempfile::NamedTempFile::new_in(&self.home).unwrap())
    }

    /// A whole launch that exports these bodies, one a line.
    pub fn launch(&self, arguments: &[&str], bodies: &str) -> Finished {
        let launch = self.hold(arguments);
        bodies.lines().for_each(|body| assert_eq!(launch.post(body), 200));
        launch.finish()
    }
}

pub struct Held {
    pub launcher: Child,
    pub seen: Seen,
    json: tempfile::NamedTempFile,
}

impl Held {
    fn start(mut command: Command, json: tempfile::NamedTempFile) -> Self {
        command.arg("--meter-json").arg(json.path()).env("STAND_IN", "tell; wait");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut launcher = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(launcher.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self {
            seen: serde_json::from_str(&line).expect("the client did not start"),
            launcher,
            json,
        }
    }

    pub fn connect(&self) -> Connection {
        Connection::to(&self.seen.endpoint().expect("the launch is not metered"))
    }

    pub fn post(&self, body: &str) -> u16 {
        self.connect().post(JSON, body)
    }

    /// Lets the client exit, if it still lives.
    pub fn finish(self) -> Finished {
        let finished = Finished::from(self.launcher.wait_with_output().unwrap());
        let json = serde_json::from_slice(&fs::read(self.json.path()).unwrap()).unwrap_or_default();
        Finished { json, ..finished }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// The launch's `--meter-json`, or else standard output.
    pub json: Value,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        Self {
            status: output.status,
            json: serde_json::from_slice(&output.stdout).unwrap_or_default(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Finished {
    pub fn code(&self) -> i32 {
        self.status.code().unwrap_or(-1)
    }

    pub fn requests(&self) -> u64 {
        self.json["total"]["requests"].as_u64().unwrap_or_else(|| panic!("no total in {self:?}"))
    }

    /// The coverage and the codes of the notes: "partial gap killed".
    pub fn standing(&self) -> String {
        standing(&self.json)
    }
}

pub fn standing(summary: &Value) -> String {
    let codes = summary["notes"].as_array().into_iter().flatten().map(|note| &note["code"]);
    let words = [&summary["coverage"]].into_iter().chain(codes).filter_map(Value::as_str);
    words.collect::<Vec<_>>().join(" ")
}

pub trait Run {
    fn run(&mut self) -> Finished;
}

impl Run for Command {
    fn run(&mut self) -> Finished {
        self.output().unwrap().into()
    }
}

/// Makes the migration to format 3 due again.
pub const BACK_TO_FORMAT_2: &str =
    "ALTER TABLE savings RENAME TO hour_cache; PRAGMA user_version = 2;
    ALTER TABLE usage DROP conversation_picousd; ALTER TABLE usage DROP prefix_picousd;
    ALTER TABLE usage DROP new_input_picousd; ALTER TABLE usage DROP output_picousd";
