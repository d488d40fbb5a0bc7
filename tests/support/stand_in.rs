//! A stand-in for Claude Code. The test binary becomes it when run under the name `claude`, before
//! Rust's runtime has touched a signal or a descriptor.
//!
//! `STAND_IN` lists its steps, separated by semicolons.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::{env, fs, mem, process, ptr};

use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use serde::{Deserialize, Serialize};

use super::http::{Connection, JSON};

/// All that a child can see of how it was started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub pid: u32,
    pub parent: u32,
    pub arguments: Vec<Vec<u8>>,
    pub env: BTreeMap<String, String>,
    pub ignored: Vec<i32>,
    pub blocked: Vec<i32>,
    pub descriptors: Vec<i32>,
    pub terminals: Vec<i32>,
    pub is_foreground: bool,
}

impl Seen {
    fn look() -> Self {
        // SAFETY: these calls only read the process's own state into local values.
        unsafe {
            let is_ignored = |signal: &i32| {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(*signal, ptr::null(), &mut action);
                action.sa_sigaction == libc::SIG_IGN
            };
            Self {
                pid: process::id(),
                parent: libc::getppid() as u32,
                arguments: env::args_os().map(OsStringExt::into_vec).collect(),
                env: env::vars_os()
                    .map(|(k, v)| (k.display().to_string(), v.display().to_string()))
                    .collect(),
                ignored: (1..32).filter(is_ignored).collect(),
                blocked: SigSet::thread_get_mask().unwrap().iter().map(|s| s as i32).collect(),
                descriptors: (0..64).filter(|fd| libc::fcntl(*fd, libc::F_GETFD) >= 0).collect(),
                terminals: (0..3).filter(|fd| libc::isatty(*fd) == 1).collect(),
                is_foreground: libc::tcgetpgrp(0) == libc::getpgrp(),
            }
        }
    }

    /// The arguments after the program's name.
    pub fn words(&self) -> Vec<String> {
        self.arguments[1..].iter().map(|word| String::from_utf8_lossy(word).into()).collect()
    }

    /// The `env` block of a leading `--settings`, inline or in a file.
    pub fn settings(&self) -> BTreeMap<String, String> {
        match &self.words()[..] {
            [flag, value, ..] if flag == "--settings" && !value.starts_with("/dev/std") => {
                let json = fs::read_to_string(value).unwrap_or(value.clone());
                serde_json::from_str::<serde_json::Value>(&json)
                    .and_then(|settings| serde_json::from_value(settings["env"].clone()))
                    .unwrap_or_default()
            }
            _ => BTreeMap::new(),
        }
    }

    /// Where logs would go, if that is to claude-metered.
    pub fn endpoint(&self) -> Option<String> {
        let name = "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT";
        let url = self.settings().remove(name).or(self.env.get(name).cloned());
        url.filter(|url| url.contains("/claude-metered/"))
    }
}

#[ctor::ctor]
fn become_the_client() {
    let name = env::args_os().next().unwrap_or_default();
    if std::path::Path::new(&name).file_name().is_some_and(|name| name == "claude") {
        let seen = Seen::look();
        answer_questions(&seen.words());
        let steps = env::var("STAND_IN").unwrap_or_else(|_| "tell".to_owned());
        for step in steps.split(';').map(str::trim) {
            let (verb, object) = step.split_once(' ').unwrap_or((step, ""));
            act(verb, object, &seen);
        }
        process::exit(0);
    }
    // This is the test itself, whose children must not inherit what `nohup` or `&` gave it.
    for signal in
        [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]
    {
        // SAFETY: restoring a default action installs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask().unwrap();
}

/// What the launcher may ask a client is in files: `~/version`, `~/agents.json`, `~/doctor`,
/// and `~/fetched` for the settings of its organisation.
fn answer_questions(words: &[String]) {
    let file = |name: &str| fs::read_to_string(format!("{}/{name}", env::var("HOME").unwrap()));
    let answer = match &words.join(" ")[..] {
        "--version" if file("version").is_ok() => file("version"),
        "agents --json --all" => file("agents.json").or(Ok("[]".to_owned())),
        line if line.starts_with("mcp get claude-metered") => file("fetched").inspect(|settings| {
            fs::write("../.claude/remote-settings.json", settings).unwrap();
        }),
        line if line.ends_with("doctor") && file("doctor").is_ok() => file("doctor"),
        _ => return,
    };
    process::exit(answer.map(|text| println!("{text}")).map_or(1, |()| 0));
}

fn act(verb: &str, object: &str, seen: &Seen) {
    match verb {
        "tell" => println!("{}", serde_json::to_string(seen).unwrap()),
        "save" => {
            fs::write(format!("{object}.part"), serde_json::to_string(seen).unwrap()).unwrap();
            fs::rename(format!("{object}.part"), object).unwrap();
        }
        "say" => println!("{object}"),
        "cat" => drop(io::copy(&mut io::stdin(), &mut io::stdout())),
        "wait" => drop(io::stdin().read(&mut [0])),
        "exit" => process::exit(object.parse().unwrap()),
        "shell" => assert!(process::Command::new("sh").args(["-c", object]).status().is_ok()),
        // SAFETY: `raise` takes no pointer.
        "raise" => drop(unsafe { libc::raise(object.parse().unwrap()) }),
        "post" => seen.endpoint().into_iter().for_each(|url| {
            let mut connection = Connection::to(&url);
            for body in fs::read_to_string(object).unwrap().lines() {
                assert_eq!(connection.post(JSON, body), 200);
            }
        }),
        "full-screen" => {
            let mut modes = tcgetattr(io::stdin()).unwrap();
            cfmakeraw(&mut modes);
            tcsetattr(io::stdin(), SetArg::TCSANOW, &modes).unwrap();
            println!("\x1b[?1049h\x1b[?1000h\x1b[?1006h\x1b[?2004h\x1b[?25lfull screen");
        }
        "trap" => log_signals(object),
        "suspend" => suspend_on_keys(object == "group"),
        "pause" => loop {
            nix::unistd::pause();
        },
        _ => panic!("unknown step {verb}"),
    }
}

/// Appends a byte to the file for each signal: its number.
fn log_signals(path: &str) {
    static LOG: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn log(signal: i32) {
        // SAFETY: `write` is async-signal-safe, and the byte outlives the call.
        unsafe { libc::write(LOG.load(Relaxed), [signal as u8].as_ptr().cast(), 1) };
    }
    LOG.store(std::os::fd::IntoRawFd::into_raw_fd(fs::File::create(path).unwrap()), Relaxed);
    use Signal::*;
    for signal in [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT] {
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::signal(signal as i32, log as *const () as usize) };
    }
}

/// Like the real client, stops itself when told to, and not by the terminal's signal.
fn suspend_on_keys(whole_group: bool) {
    for (cycle, line) in io::stdin().lines().map_while(Result::ok).enumerate() {
        if line == "quit" {
            return;
        }
        let target = if whole_group { 0 } else { process::id() as i32 };
        // SAFETY: `kill` takes no pointer.
        unsafe { libc::kill(target, libc::SIGTSTP) };
        println!("resumed {cycle}.");
    }
}
