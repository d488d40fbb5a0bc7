//! `.claude.json`, which has an `env` block too. It grows with use, to many megabytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem::Finder;
use serde::de::{Deserialize, IgnoredAny};

use super::file::{self, parse};
use crate::claude::config::{Layer, Login, Origin};
use crate::claude::variables::AGENTS_VIEW;

const MAX_BYTES: u64 = 512 << 20;
const WINDOW_BYTES: usize = 64 << 10;
/// A key that starts in a window has at least this much room for its value.
const OVERLAP_BYTES: usize = 4 << 10;
/// Each variable that a plan depends on has one of these in its name.
const OF_INTEREST: [&str; 8] =
    ["OTEL_", "CLAUDE_", "ANTHROPIC_", "BETA_TRACING", "PROXY", "NODE_TLS", "_CERTS", "SSL_CERT"];

/// The keys that we look for.
const KEYS: [&str; 5] =
    ["env", AGENTS_VIEW, "hasCompletedOnboarding", "organizationType", "primaryApiKey"];

pub fn read(path: &Path) -> (Option<Layer>, Login) {
    let (mut may_matter, mut login) = (false, Login::NotSetUp);
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    let is_searched = file.is_none_or(|file| {
        search(&file, |key, rest| match key {
            "env" => may_matter |= has_variable_of_interest(rest),
            AGENTS_VIEW => may_matter |= value_at(rest) != Some(false),
            _ => login = login.max(login_by(key, value_at(rest))),
        })
    });
    let bytes = (may_matter || !is_searched).then(|| file::read(path, MAX_BYTES).ok()).flatten();
    let layer = bytes.and_then(|bytes| parse(Origin::User, &path.to_string_lossy(), &bytes));
    (layer, if is_searched { login } else { Login::None })
}

/// Visits each of `KEYS` at any depth, with the text from its value on. That is many times
/// faster than parsing. False for a file in UTF-16.
fn search(file: &File, mut visit: impl FnMut(&str, &[u8])) -> bool {
    let finders = KEYS.map(|key| (key, Finder::new(&format!("\"{key}\"")).into_owned()));
    let mut buffer = vec![0; WINDOW_BYTES + OVERLAP_BYTES];
    for offset in (0..MAX_BYTES).step_by(WINDOW_BYTES) {
        let Ok(length @ 1..) = file.read_at(&mut buffer, offset) else { break };
        let window = &buffer[..length];
        if offset == 0 && window[0] >= 0xfe {
            return false;
        }
        for (key, finder) in &finders {
            for at in finder.find_iter(window).take_while(|at| *at < WINDOW_BYTES) {
                let after_key = window[at + finder.needle().len()..].trim_ascii_start();
                if let Some(rest) = after_key.strip_prefix(b":") {
                    visit(key, rest);
                }
            }
        }
    }
    true
}

/// `None` for another type, or a value that the window cuts off.
fn value_at<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Option<T> {
    T::deserialize(&mut serde_json::Deserializer::from_slice(text)).ok()
}

/// The block may also be that of an MCP server.
fn has_variable_of_interest(text: &[u8]) -> bool {
    let is_of_interest = |name: String| OF_INTEREST.iter().any(|part| name.contains(part));
    let block: Option<BTreeMap<&str, IgnoredAny>> = value_at(text);
    match block {
        Some(block) => block.into_keys().map(str::to_ascii_uppercase).any(is_of_interest),
        None => text.trim_ascii_start().first().is_none_or(|first| *first == b'{'),
    }
}

fn login_by(key: &str, value: Option<&str>) -> Login {
    match (key, value) {
        ("organizationType", Some("claude_team" | "claude_enterprise")) => Login::Organisation,
        ("organizationType", Some("claude_pro" | "claude_max")) => Login::Personal,
        ("primaryApiKey", Some(_)) => Login::Organisation,
        _ => Login::None,
    }
}
