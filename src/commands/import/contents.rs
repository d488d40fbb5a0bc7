//! What a file held, and what of that the user must be told.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use anyhow::Result;

use crate::history;
use crate::otlp::Content;
use crate::render::figures::counted;

const MAX_DAMAGE_REPORTS: usize = 10;

#[derive(Default)]
pub struct Contents {
    pub requests: u64,
    pub new: u64,
    pub other_events: u64,
    /// Records that are malformed, or requests without a time or a cost.
    pub unusable: u64,
    pub contents: BTreeSet<Content>,
    damage: Vec<String>,
    more_damage: u64,
}

impl Contents {
    /// `name` is the file's name in the folder, if a folder is imported.
    pub fn add_damage(&mut self, name: &Path, damage: impl Display) {
        match self.damage.len() {
            MAX_DAMAGE_REPORTS => self.more_damage += 1,
            _ if name.as_os_str().is_empty() => self.damage.push(damage.to_string()),
            _ => self.damage.push(format!("{}: {damage}", name.display())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.contents.is_empty() && self.damage.is_empty()
    }

    pub fn problems(self, result: Result<()>) -> Vec<String> {
        if let Err(error) = result {
            return vec![history::explain(&error)];
        }
        if let Some(damage) = self.damage.first().filter(|_| self.contents.is_empty()) {
            return vec![format!("no requests: it is not OTLP ({damage})")];
        }
        let mut problems = self.damage.clone();
        if self.more_damage > 0 {
            problems.push(format!("and {} like those", counted(self.more_damage, "more place")));
        }
        if self.unusable > 0 {
            let records = counted(self.unusable, "record");
            problems
                .push(format!("left out {records} without a readable time, cost or token count"));
        }
        if self.requests == 0 {
            problems.push(format!("no requests: {}", self.held_instead()));
        }
        problems
    }

    fn held_instead(&self) -> String {
        if self.contents.contains(&Content::Lookalike) {
            return "this is a Claude Code transcript. The client writes only the conversation \
                    there, so agent_summary and its other own requests are in none. They are in \
                    its OpenTelemetry logs, which a collector's file exporter can save."
                .to_owned();
        }
        let describe = |content: &Content| match content {
            Content::Logs => {
                format!("{} but no usable api_request", counted(self.other_events, "log event"))
            }
            Content::Metrics => "OTLP metrics, which can't tell summaries apart".to_owned(),
            Content::Traces => "OTLP traces".to_owned(),
            Content::Lookalike | Content::Other => "JSON that is not an OTLP export".to_owned(),
        };
        match self.contents.iter().map(describe).collect::<Vec<_>>().join(", and ") {
            held if held.is_empty() => "it is empty".to_owned(),
            held => format!("it holds {held}"),
        }
    }
}
