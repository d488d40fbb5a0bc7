//! What the test binaries and the benchmarks share.

#![allow(dead_code, unused_imports, reason = "each binary uses a part")]
#![allow(unsafe_code, reason = "terminals and signals need it")]

pub mod conversation;
pub mod events;
pub mod http;
pub mod install;
pub mod protobuf;
pub mod sandbox;
pub mod server;
pub mod snapshot;
pub mod stand_in;
pub mod terminal;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use conversation::Conversation;
pub use events::{Record, export, request};
pub use sandbox::{BINARY, Finished, Held, Run, Sandbox};
pub use server::{Reply, Server};
pub use terminal::Terminal;

/// A seeded generator, so that every run does the same work.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 += 1;
        xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes()) % limit
    }
}

/// Waits for something to happen. The limit is only there to end a failing test.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(3));
    }
}

pub fn signal(pid: u32, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn await_exit(pid: u32) {
    eventually("a process to end", || (!claude_metered::process::is_alive(pid)).then_some(()));
}

/// Asserts that the text holds each phrase exactly.
#[track_caller]
pub fn assert_holds(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_dollars(actual: &serde_json::Value, expected: f64) {
    let is_close = actual.as_f64().is_some_and(|actual| (actual - expected).abs() < 1e-6);
    assert!(is_close, "{actual} is not {expected}");
}
