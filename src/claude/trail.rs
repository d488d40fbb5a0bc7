//! Tells a call that has come back to us, through a shim or a script, from a new one.
//!
//! The client's tools inherit the trail too, but they run other arguments, and the client gives
//! them variables of its own.

use std::env;
use std::ffi::OsString;
use std::hash::Hash;
use std::process::Command;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::client::Client;
use crate::process;

const VARIABLE: &str = "CLAUDE_METERED_TRAIL";
const SET_FOR_TOOLS: [&str; 3] = ["CLAUDECODE", "CLAUDE_PID", "CLAUDE_CODE_SESSION_ID"];

/// Whether a launcher has seen to the call, so that it is metered once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handling {
    Done,
    /// It is left to the next launcher, with those of our flags that the user gave.
    Open(Vec<OsString>),
}

#[derive(Serialize, Deserialize)]
pub struct Trail {
    pub handling: Handling,
    pub tried: Vec<String>,
    pid: u32,
    words: usize,
    hash: u64,
}

impl Trail {
    pub(super) fn leave(
        command: &mut Command,
        to: &Client,
        arguments: &[OsString],
        handling: Handling,
    ) {
        let tried = [&to.tried[..], &[to.path.to_string_lossy().into_owned()]].concat();
        let trail = Self {
            handling,
            tried,
            pid: std::process::id(),
            words: arguments.len(),
            hash: hash(arguments),
        };
        command.env(VARIABLE, serde_json::json!(trail).to_string());
    }

    /// The trail of this very call. A script on the way may have added arguments of its own.
    pub fn find() -> Option<Self> {
        let trail: Self = serde_json::from_str(&env::var(VARIABLE).ok()?).ok()?;
        let words: Vec<OsString> = env::args_os().skip(1).collect();
        let mut starts = 0..=words.len().checked_sub(trail.words)?;
        let is_same = starts.any(|start| hash(&words[start..][..trail.words]) == trail.hash);
        (is_same && process::is_alive(trail.pid)).then_some(trail)
    }
}

fn hash(arguments: &[OsString]) -> u64 {
    let mut hasher = Xxh3Default::new();
    (arguments, SET_FOR_TOOLS.map(env::var_os)).hash(&mut hasher);
    hasher.digest()
}
