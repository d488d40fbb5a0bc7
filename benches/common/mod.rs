//! Made-up work in the shape of real work, and ways to measure a process. Linux only.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::collections::HashMap;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::Random;
use crate::support::conversation::rates;
use crate::support::events::{NEW_CLIENT, envelope, recording};

pub struct Request {
    pub number: u64,
    pub time_ms: i64,
    pub session: String,
    pub agent: String,
    pub source: &'static str,
    pub model: &'static str,
    pub read: u64,
    pub written: u64,
}

impl Request {
    /// With the 303 tokens of input and the 90 of output that every request has.
    pub fn cost(&self) -> f64 {
        let (input, read) = rates(self.model);
        (303.0 + 5.0 * 90.0 + 1.25 * self.written as f64) * input + self.read as f64 * read
    }
}

/// A million requests are a year that ends now, and fewer are a shorter time at the same pace.
/// Sessions have 20 to 400, agents about 25, and one request in 30 finds its cache gone.
pub fn requests(count: u64) -> impl Iterator<Item = Request> {
    const PACE_MS: i64 = 365 * 86_400_000 / 1_000_000;
    let end_ms = jiff::Timestamp::now().as_millisecond() - 4 * 3_600_000;
    let (mut random, mut contexts) = (Random(1), HashMap::new());
    let (mut session, mut left, mut time_ms) = (0, 0, 0);
    (0..count).map(move |number| {
        if left == 0 {
            (session, left) = (random.below(u64::MAX), 20 + random.below(380));
            time_ms = end_ms - PACE_MS * (count - number) as i64;
            contexts.clear();
        }
        left -= 1;
        let (source, model, has_agent) = match random.below(100) {
            0..25 => ("repl_main_thread", "claude-opus-4-5", false),
            25..75 => ("agent:builtin:general-purpose", "claude-sonnet-4-5", true),
            75..95 => ("agent_summary", "claude-sonnet-4-5", true),
            95..98 => ("prompt_suggestion", "claude-opus-4-5", false),
            _ => ("generate_session_title", "claude-haiku-4-5", false),
        };
        let agent = has_agent.then(|| session ^ (left / 100 * 3 + random.below(3)));
        let is_turn = source.starts_with("repl") || source.starts_with("agent:");
        let context: &mut u64 = contexts.entry(agent).or_insert(15_000);
        let new = if is_turn { random.below(3_000) } else { 0 };
        let is_miss = is_turn && random.below(30) == 0;
        *context += new;
        time_ms += random.below(if is_miss { 600_000 } else { 20_000 }) as i64;
        let written = if is_miss { *context } else { new };
        Request {
            number,
            time_ms,
            session: format!("{:08x}-4000-8000-{session:016x}", session as u32),
            agent: agent.map(|agent| format!("a{agent:016x}")).unwrap_or_default(),
            source,
            model,
            read: *context - written,
            written,
        }
    })
}

/// Export bodies of 100 distinct requests, each with every attribute that the real client sends.
pub fn exports(count: u64) -> impl Iterator<Item = String> {
    exports_of(requests(count))
}

pub fn exports_of(requests: impl Iterator<Item = Request>) -> impl Iterator<Item = String> {
    let template = template();
    let pieces: Vec<String> = template.split('@').map(String::from).collect();
    let frame = envelope("2.1.358", vec!["@".into()]);
    let mut requests = requests.peekable();
    std::iter::from_fn(move || {
        requests.peek()?;
        let records: Vec<String> = requests.by_ref().take(100).map(|r| fill(&pieces, &r)).collect();
        Some(frame.replace("\"@\"", &records.join(",")))
    })
}

/// A recorded request, with `@name@` for each value that varies.
fn template() -> String {
    let bodies = recording(NEW_CLIENT);
    let bodies =
        bodies.lines().map(|body| serde_json::from_str::<serde_json::Value>(body).unwrap());
    let records =
        bodies.flat_map(|b| b["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().cloned());
    let is_wanted = |record: &serde_json::Value| {
        record["body"]["stringValue"] == "claude_code.api_request"
            && record.to_string().contains("agent_id")
    };
    let mut record = records.flatten().find(is_wanted).unwrap();
    record["timeUnixNano"] = "@time@".into();
    for attribute in record["attributes"].as_array_mut().unwrap() {
        let key = attribute["key"].as_str().unwrap().to_owned();
        let value = attribute["value"].as_object_mut().unwrap().values_mut().next().unwrap();
        match &*key {
            "session.id" | "agent_id" | "query_source" | "model" | "request_id" => {
                *value = format!("@{key}@").into()
            }
            "input_tokens" => *value = 303.into(),
            "event.sequence"
            | "cache_read_tokens"
            | "cache_creation_tokens"
            | "cache_creation_5m_tokens"
            | "cost_usd" => *value = format!("#@{key}@#").into(),
            _ => {}
        }
    }
    record.to_string().replace("\"#", "").replace("#\"", "")
}

fn fill(pieces: &[String], request: &Request) -> String {
    let value = |piece: &String| match &**piece {
        "time" => format!("{}000000", request.time_ms),
        "session.id" => request.session.clone(),
        "agent_id" => request.agent.clone(),
        "query_source" => request.source.to_owned(),
        "model" => request.model.to_owned(),
        "request_id" => format!("req_{:024}", request.number),
        "event.sequence" => request.number.to_string(),
        "cache_read_tokens" => request.read.to_string(),
        "cache_creation_tokens" | "cache_creation_5m_tokens" => request.written.to_string(),
        "cost_usd" => request.cost().to_string(),
        text => text.to_owned(),
    };
    pieces.iter().map(value).collect()
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// The median time of each command, taken in turns so that noise falls on all alike.
pub fn race<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for (command, samples) in commands.iter_mut().zip(&mut samples) {
            command.stdout(Stdio::null()).stderr(Stdio::null());
            samples
                .push(milliseconds(|| assert!(command.status().unwrap().success(), "{command:?}")));
        }
    }
    samples.map(median)
}

fn status_field(path: &str, field: &str) -> Option<f64> {
    let status = fs::read_to_string(path).ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
}

pub fn resident_mib(pid: u32) -> f64 {
    status_field(&format!("/proc/{pid}/status"), "VmRSS:").unwrap() / 1024.0
}

pub fn private_mib(pid: u32) -> f64 {
    status_field(&format!("/proc/{pid}/status"), "RssAnon:").unwrap() / 1024.0
}

pub fn peak_mib(pid: u32) -> Option<f64> {
    Some(status_field(&format!("/proc/{pid}/status"), "VmHWM:")? / 1024.0)
}

/// Watches a child's peak memory until it ends.
pub fn peak_until_exit(child: &mut Child) -> f64 {
    let mut peak = 0.0;
    while child.try_wait().unwrap().is_none() {
        peak = peak_mib(child.id()).unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(1));
    }
    peak
}

/// How often any thread of the process has been woken.
pub fn wake_ups(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    threads
        .filter_map(|t| status_field(t.path().join("status").to_str()?, "voluntary_ctxt_switches:"))
        .sum()
}

/// A row of a Markdown table.
pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}
