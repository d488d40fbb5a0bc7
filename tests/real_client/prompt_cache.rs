//! The scripted API's prompt cache, by the documented rules, at four bytes a token.
//!
//! A request reads the longest prefix that is stored for its model, and writes from there to its
//! last `cache_control` mark. An entry lives five minutes, or an hour, from its last use.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const SHORT: Duration = Duration::from_secs(300);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct PromptCache {
    /// The last use and the lifetime of each prefix, by its hash. Dead ones stay, to tell losses.
    entries: HashMap<u64, (Instant, Duration)>,
}

struct Prefix {
    hash: u64,
    tokens: u64,
    /// The lifetime that its mark asks for.
    mark: Option<Duration>,
}

impl PromptCache {
    pub fn evict(&mut self) {
        self.entries.values_mut().for_each(|(_, lifetime)| *lifetime = Duration::ZERO);
    }

    /// The request's `usage`, and how many more tokens it would have read had nothing died.
    pub fn serve(&mut self, request: &Value, output_tokens: u64) -> (Value, u64) {
        let mut prefixes = prefixes(request);
        let sent = prefixes.last().map_or(0, |prefix| prefix.tokens);
        prefixes
            .truncate(prefixes.iter().rposition(|p| p.mark.is_some()).map_or(0, |last| last + 1));
        let (mut known, mut read) = (0, 0);
        for prefix in &prefixes {
            let Some((used, lifetime)) = self.entries.get_mut(&prefix.hash) else { continue };
            known = prefix.tokens;
            if used.elapsed() < *lifetime {
                (read, *used) = (prefix.tokens, Instant::now());
            }
        }
        let (mut cached, mut hour) = (read, 0);
        for prefix in prefixes.iter().filter(|prefix| prefix.tokens > read) {
            let Some(lifetime) = prefix.mark else { continue };
            self.entries.insert(prefix.hash, (Instant::now(), lifetime));
            hour += if lifetime == HOUR { prefix.tokens - cached } else { 0 };
            cached = prefix.tokens;
        }
        let usage = json!({
            "input_tokens": sent - cached + 3,
            "output_tokens": output_tokens,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": cached - read - hour,
                "ephemeral_1h_input_tokens": hour,
            },
        });
        (usage, known - read)
    }
}

fn prefixes(request: &Value) -> Vec<Prefix> {
    let blocks = |part: &Value| match part {
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        other => other.as_array().cloned().unwrap_or_default(),
    };
    let messages =
        request["messages"].as_array().unwrap().iter().map(|message| &message["content"]);
    let parts = [&request["tools"], &request["system"]].into_iter().chain(messages);
    let key = format!("{} {}", request["model"], request["output_config"]["effort"]);
    let (mut hash, mut tokens, mut prefixes) =
        (xxh3_64_with_seed(key.as_bytes(), 0), 0, Vec::new());
    for mut block in parts.flat_map(blocks) {
        let mark = block.as_object_mut().unwrap().remove("cache_control");
        block.sort_all_objects();
        let text = block.to_string();
        // It differs from request to request, and the real API leaves it out too.
        if text.contains("x-anthropic-billing-header") {
            continue;
        }
        hash = xxh3_64_with_seed(text.as_bytes(), hash);
        tokens += text.len() as u64 / 4;
        let mark = mark.map(|mark| if mark["ttl"] == "1h" { HOUR } else { SHORT });
        prefixes.push(Prefix { hash, tokens, mark });
    }
    prefixes
}
