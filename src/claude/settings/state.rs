//! `.claude.json`, which has an `env` block too. It grows with use, to many megabytes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem;
use serde_json::Value;

use super::file::{parse, read};
use crate::claude::config::{Layer, Origin};
use crate::claude::variables::AGENTS_VIEW;

const MAX_BYTES: u64 = 512 << 20;
const WINDOW_BYTES: usize = 64 << 10;
/// A key that starts in a window has at least this much room for its value.
const OVERLAP_BYTES: usize = 4 << 10;
/// Each variable that a plan depends on has one of these in its name.
const OF_INTEREST: [&str; 8] =
    ["OTEL_", "CLAUDE_", "ANTHROPIC_", "BETA_TRACING", "PROXY", "NODE_TLS", "_CERTS", "SSL_CERT"];

pub fn layer(path: &Path) -> Option<Layer> {
    if !path.is_file() || !may_matter(&File::open(path).ok()?) {
        return None;
    }
    parse(Origin::User, &path.to_string_lossy(), &read(path, MAX_BYTES).ok()?)
}

/// A search is many times faster than parsing. It also finds the `env` blocks of MCP servers.
fn may_matter(file: &File) -> bool {
    let mut buffer = vec![0; WINDOW_BYTES + OVERLAP_BYTES];
    for offset in (0..MAX_BYTES).step_by(WINDOW_BYTES) {
        let Ok(length @ 1..) = file.read_at(&mut buffer, offset) else { return false };
        let window = &buffer[..length];
        let has_key = |key: &str| {
            let quoted = format!("\"{key}\"");
            let mut starts = memmem::find_iter(window, &quoted).take_while(|at| *at < WINDOW_BYTES);
            starts.any(|at| value_matters(&window[at + quoted.len()..]))
        };
        let is_utf16 = offset == 0 && window[0] >= 0xfe;
        if is_utf16 || has_key("env") || has_key(AGENTS_VIEW) {
            return true;
        }
    }
    false
}

fn value_matters(after_key: &[u8]) -> bool {
    let Some(text) = after_key.trim_ascii_start().strip_prefix(b":") else { return false };
    let is_of_interest =
        |name: &String| OF_INTEREST.iter().any(|part| name.to_uppercase().contains(part));
    match serde_json::Deserializer::from_slice(text).into_iter().next() {
        Some(Ok(Value::Object(variables))) => variables.keys().any(is_of_interest),
        Some(Ok(value)) => value == true,
        Some(Err(_)) | None => true,
    }
}
