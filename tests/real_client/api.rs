//! A scripted Messages API. What it served is the ground truth.
//!
//! A prompt with `AGENTS n STEPS k` starts n agents that each run `sleep 7` k times, and gets
//! `ALLDONE` once they have finished. `RUN<<command>>` runs a command. `GROW` runs commands until
//! the conversation counts as 340,000 tokens, or is compacted. Any other gets "ok".

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::prompt_cache::PromptCache;
use crate::support::events::gunzip;
use crate::support::server::{Identity, Received, Reply, Server};

/// The tokens that each turn of `GROW` adds.
const GROWTH: u64 = 20_000;

#[derive(Clone, Debug)]
pub struct Served {
    pub kind: &'static str,
    pub usage: Value,
    /// The tokens that it would have read, had no cache entry died.
    pub lost: u64,
    ends_turn: bool,
}

pub struct Api {
    pub url: String,
    state: Arc<Mutex<(Vec<Served>, PromptCache)>>,
}

impl Api {
    pub fn start() -> Self {
        let state = Arc::<Mutex<_>>::default();
        let shared = state.clone();
        Self {
            url: Server::start(move |request| answer(request, &mut shared.lock().unwrap())).url,
            state,
        }
    }

    /// Also answers as `api.anthropic.com`, with these settings for the organisation.
    pub fn pose_as_anthropic(&self, identity: &Identity, policy: Option<Value>) {
        let (shared, is_spent) = (self.state.clone(), AtomicBool::new(false));
        Server::secure_on(443, identity, move |request| match &policy {
            _ if request.path.ends_with("/oauth/token") => renewal(is_spent.swap(true, Relaxed)),
            Some(policy) if request.path.ends_with("/claude_code/settings") => {
                let body = json!({"uuid": "u", "checksum": "c", "settings": policy}).to_string();
                Reply { body, ..Reply::status(200) }.header("content-type", "application/json")
            }
            _ => answer(request, &mut shared.lock().unwrap()),
        });
        let hosts = "127.0.0.1 localhost api.anthropic.com platform.claude.com\n";
        std::fs::write("/etc/hosts", hosts).unwrap();
    }

    pub fn served(&self) -> Vec<Served> {
        self.state.lock().unwrap().0.clone()
    }

    pub fn evict(&self) {
        self.state.lock().unwrap().1.evict();
    }

    pub fn count(&self, kind: &str) -> usize {
        self.served().iter().filter(|served| served.kind == kind).count()
    }

    pub fn finished_agents(&self) -> usize {
        finished_agents(&self.served())
    }
}

/// A refresh token works once, and the answer takes longer than a launch waits for a question.
fn renewal(is_spent: bool) -> Reply {
    let tokens = json!({
        "access_token": "new", "refresh_token": "renewed", "expires_in": 28800,
        "scope": "user:inference user:profile",
    });
    let reply = if is_spent {
        Reply { body: json!({"error": "invalid_grant"}).to_string(), ..Reply::status(400) }
    } else {
        Reply { body: tokens.to_string(), ..Reply::status(200) }.after(6.0)
    };
    reply.header("content-type", "application/json")
}

fn finished_agents(served: &[Served]) -> usize {
    served.iter().filter(|served| served.kind == "agent" && served.ends_turn).count()
}

fn answer(received: &Received, (served, cache): &mut (Vec<Served>, PromptCache)) -> Reply {
    let json = |body: Value| Reply { body: body.to_string(), ..Reply::status(200) };
    if received.path.contains("count_tokens") {
        return json(json!({"input_tokens": 100})).header("content-type", "application/json");
    }
    if !received.path.starts_with("/v1/messages") {
        return Reply::status(404);
    }
    let is_packed = received.headers.contains_key("content-encoding");
    let body = if is_packed { gunzip(&received.body) } else { received.body.to_vec() };
    let request: Value = serde_json::from_slice(&body).unwrap();
    let (kind, mut blocks) = script(&request, served);
    let number = served.len() + 1;
    for (index, block) in blocks.iter_mut().enumerate().filter(|(_, b)| b["type"] == "tool_use") {
        block["id"] = format!("toolu_{number:06}{index:02}").into();
    }
    let ends_turn = blocks[0]["type"] == "text";
    let (mut usage, lost) = cache.serve(&request, if kind == "agent_summary" { 13 } else { 90 });
    if request["messages"].to_string().contains("GROW") {
        let read = &mut usage["cache_read_input_tokens"];
        *read = (read.as_u64().unwrap() + GROWTH * turns(&request) as u64).into();
    }
    let message = json!({
        "id": format!("msg_{number:06}"), "type": "message", "role": "assistant",
        "model": request["model"], "content": blocks, "usage": usage,
        "stop_reason": if ends_turn { "end_turn" } else { "tool_use" },
    });
    served.push(Served { kind, usage, lost, ends_turn });
    let reply = match request["stream"] == true {
        true => Reply { body: stream(message), ..Reply::status(200) }
            .header("content-type", "text/event-stream"),
        false => json(message).header("content-type", "application/json"),
    };
    reply.header("request-id", &format!("req_{number:06}"))
}

fn turns(request: &Value) -> usize {
    let messages = request["messages"].as_array().unwrap();
    messages.iter().filter(|message| message["role"] == "assistant").count()
}

fn script(request: &Value, served: &[Served]) -> (&'static str, Vec<Value>) {
    let messages = request["messages"].as_array().unwrap();
    let whole = request["messages"].to_string();
    let last = messages.iter().rfind(|message| message["role"] == "user").unwrap().to_string();
    let say = |text: &str| vec![json!({"type": "text", "text": text})];
    let call =
        |name: &Value, input: Value| json!({"type": "tool_use", "name": name, "input": input});
    let bash = |command: &str| {
        vec![call(&"Bash".into(), json!({"command": command, "description": "run"}))]
    };
    let number_after =
        |word: &str| -> Option<usize> { whole.split_once(word)?.1.get(..1)?.parse().ok() };

    if last.contains("3-5 words") {
        return ("agent_summary", say("Waiting on sleep"));
    }
    if last.contains("SUGGESTION MODE") {
        return ("prompt_suggestion", say("run the tests"));
    }
    if last.contains("<summary> block") {
        return ("compact", say("<summary>A few commands were run.</summary>"));
    }
    let Some(tools) = request["tools"].as_array().filter(|tools| !tools.is_empty()) else {
        return ("other", say(r#"{"title": "Offline run"}"#));
    };
    if let Some((agents, steps)) = number_after("AGENTS ").zip(number_after("STEPS ")) {
        if whole.contains("\"tool_use\"") {
            return (
                "main",
                say(if finished_agents(served) >= agents { "ALLDONE" } else { "waiting" }),
            );
        }
        let tool =
            tools.iter().find(|tool| tool["name"] == "Agent" || tool["name"] == "Task").unwrap();
        let mut input = json!({"description": "worker", "prompt": format!("WORKER {steps}"), "subagent_type": "general-purpose"});
        if tool["input_schema"]["properties"].get("run_in_background").is_some() {
            input["run_in_background"] = true.into();
        }
        return ("main", vec![call(&tool["name"], input); agents]);
    }
    if let Some(steps) = number_after("WORKER ") {
        return ("agent", if turns(request) < steps { bash("sleep 7") } else { say("finished") });
    }
    if whole.contains("GROW") {
        return ("main", if turns(request) < 16 { bash("true") } else { say("grown") });
    }
    let command = last.split_once("RUN<<").and_then(|(_, rest)| rest.split_once(">>"));
    (
        "main",
        command
            .filter(|_| !last.contains("tool_result"))
            .map_or(say("ok"), |(command, _)| bash(command)),
    )
}

/// A message as server-sent events.
fn stream(mut message: Value) -> String {
    let (blocks, stop_reason) = (message["content"].take(), message["stop_reason"].take());
    message["content"] = json!([]);
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, block) in blocks.as_array().unwrap().iter().enumerate() {
        let mut start = block.clone();
        let delta = if block["type"] == "text" {
            start["text"] = "".into();
            json!({"type": "text_delta", "text": block["text"]})
        } else {
            start["input"] = json!({});
            json!({"type": "input_json_delta", "partial_json": block["input"].to_string()})
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": message["usage"]}));
    events.push(json!({"type": "message_stop"}));
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect()
}
