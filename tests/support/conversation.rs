//! Made-up conversations whose cache use and costs are those of a real model.

use super::events::{NOON_MS, Record, event, export};

/// Dollars a token, for input and for a cache read.
pub fn rates(model: &str) -> (f64, f64) {
    if model.contains("sonnet") { (2e-6, 0.1e-6) } else { (5e-6, 0.5e-6) }
}

#[derive(Clone)]
pub struct Conversation {
    pub records: Vec<Record>,
    pub time_ms: i64,
    pub session: String,
    pub source: String,
    pub agent: String,
    pub model: String,
    pub effort: String,
    pub writes_for_an_hour: bool,
    pub context: u64,
}

impl Conversation {
    pub fn new(session: &str) -> Self {
        Self {
            records: Vec::new(),
            time_ms: NOON_MS,
            session: session.into(),
            source: "repl_main_thread".into(),
            agent: String::new(),
            model: "claude-opus-5-5".into(),
            effort: "medium".into(),
            writes_for_an_hour: false,
            context: 0,
        }
    }

    /// So that it falls in the default range of a command.
    pub fn recent(session: &str, minutes_ago: i64) -> Self {
        let time_ms = jiff::Timestamp::now().as_millisecond() - minutes_ago * 60_000;
        Self { time_ms, ..Self::new(session) }
    }

    pub fn of_agent(self, agent: &str, source: &str) -> Self {
        Self { agent: agent.into(), source: source.into(), ..self }
    }

    /// A request that reads the whole context, and adds to it.
    pub fn hit(&mut self, new: u64) -> &mut Self {
        self.context += new;
        self.request(&self.source.clone(), [3, self.context - new, new])
    }

    pub fn hits(&mut self, count: usize, new: u64) -> &mut Self {
        (0..count).fold(self, |conversation, _| conversation.hit(new))
    }

    /// A request that writes the whole context again.
    pub fn miss(&mut self, new: u64) -> &mut Self {
        self.context += new;
        self.request(&self.source.clone(), [3, 0, self.context])
    }

    /// A request beside the conversation that reads its context.
    pub fn aside(&mut self, source: &str) -> &mut Self {
        self.request(source, [400, self.context, 0])
    }

    pub fn pause(&mut self, minutes: i64) -> &mut Self {
        self.time_ms += minutes * 60_000;
        self
    }

    pub fn switch_to(&mut self, model: &str) -> &mut Self {
        self.model = model.into();
        self
    }

    pub fn event(&mut self, name: &str) -> &mut Self {
        self.time_ms += 5_000;
        let record = Record { time_ms: self.time_ms, ..event(name) };
        self.records.push(record.with("session.id", &*self.session).with("agent_id", &*self.agent));
        self
    }

    /// Sets an attribute of the newest record.
    pub fn with(&mut self, key: &str, value: impl Into<serde_json::Value>) -> &mut Self {
        let newest = self.records.pop().unwrap();
        self.records.push(newest.with(key, value));
        self
    }

    pub fn request(&mut self, source: &str, [input, read, written]: [u64; 3]) -> &mut Self {
        let (input_rate, read_rate) = rates(&self.model);
        let hour = if self.writes_for_an_hour { written } else { 0 };
        let units = input as f64 + 5.0 * 100.0 + 1.25 * written as f64 + 0.75 * hour as f64;
        let (model, effort, turn) =
            (self.model.clone(), self.effort.clone(), self.records.len() / 4);
        self.event("api_request")
            .with("query_source", source)
            .with("model", model)
            .with("effort", effort)
            .with("prompt.id", format!("turn {turn}"))
            .with("cost_usd", units * input_rate + read as f64 * read_rate)
            .with("input_tokens", input)
            .with("output_tokens", 100)
            .with("cache_read_tokens", read)
            .with("cache_creation_tokens", written)
            .with("cache_creation_5m_tokens", written - hour)
            .with("cache_creation_1h_tokens", hour)
    }

    /// What has happened since the last call, as the export of one launch.
    pub fn export(&mut self) -> String {
        self.export_as("2.1.358")
    }

    pub fn export_as(&mut self, version: &str) -> String {
        export(version, &std::mem::take(&mut self.records))
    }
}
