//! Requests, totals, coverage, verdicts and advice. No I/O.

pub mod advice;
mod event;
pub mod report;
mod seen;
mod sequences;
mod summary;
mod totals;
mod verdict;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use event::{Batch, Event, Kind, Request};
pub use seen::Seen;
use sequences::Sequences;
pub use summary::{Coverage, Judgement, Note, Outcome, Row, Summary, Verdict};
pub use totals::{Form, Share, Tally, Totals, Usd};
pub use verdict::Choice;

/// What a summary needs to know besides the events.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Circumstances {
    /// Why the launch was not watched at all.
    pub unmetered: Option<Note>,
    /// Why events are known to be missing.
    pub losses: Vec<Note>,
    /// Work of this launch that has not ended.
    pub unfinished: Option<Note>,
    pub cautions: Vec<Note>,
    pub choices: Vec<Choice>,
    pub model_pin: Option<String>,
}

/// The running account of one launch.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    by_source_and_model: BTreeMap<String, BTreeMap<String, Totals>>,
    sequences: Sequences,
    version: Option<String>,
    events: u64,
    unreadable_records: u64,
    refused_exports: u64,
    first_refusal: Option<String>,
    longest_agent_ms: u64,
    typed_recaps: u64,
    restarted: bool,
}

impl Ledger {
    /// Counts an event, which must not be a resent copy.
    pub fn record(&mut self, event: &Event, version: &str) {
        self.events += 1;
        if self.version.is_none() && !version.is_empty() {
            self.version = Some(version.to_owned());
        }
        if let Some(number) = event.sequence {
            self.sequences.insert(number);
        }
        match &event.kind {
            Kind::Request(request) => {
                self.unreadable_records += u64::from(request.flawed);
                let by_model = entry(&mut self.by_source_and_model, &request.source);
                *entry(by_model, &request.model) += request.totals;
            }
            Kind::AgentFinished { duration_ms } => {
                self.longest_agent_ms = self.longest_agent_ms.max(*duration_ms);
            }
            Kind::SlashCommand(name) => {
                self.typed_recaps += u64::from(name == "recap");
                self.restarted |= name == "tui";
            }
            Kind::Other => {}
        }
    }

    pub fn record_unreadable(&mut self, records: u64) {
        self.unreadable_records += records;
    }

    pub fn record_refusal(&mut self, cause: String) {
        self.refused_exports += 1;
        self.first_refusal.get_or_insert(cause);
    }

    /// Whether `event` carries on the numbering of a process that this ledger has heard.
    pub fn is_continued_by(&self, event: &Event) -> bool {
        event.sequence.is_some_and(|number| self.sequences.expects(number))
    }

    /// Whether `/tui` restarted the client, which moves its settings into its environment.
    pub fn restarted(&self) -> bool {
        self.restarted
    }

    pub fn summary(&self, circumstances: &Circumstances) -> Summary {
        let rows: Vec<Row> = self.rows().collect();
        let (coverage, notes) = self.coverage(circumstances);
        let outcome = Outcome {
            coverage,
            notes,
            version: self.version.clone(),
            mitigations: Vec::new(),
            model_pin: circumstances.model_pin.clone(),
            counted: rows.iter().map(|row| row.totals.requests).sum(),
        };
        let mut summary = Summary::new(outcome, rows);
        for choice in &circumstances.choices {
            let (verdict, note) = verdict::judge(choice, self, &summary);
            summary.outcome.mitigations.push(Judgement { name: choice.name.clone(), verdict });
            summary.outcome.notes.extend(note);
        }
        summary.outcome.notes.extend_from_slice(&circumstances.cautions);
        summary
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        self.by_source_and_model.iter().flat_map(|(source, by_model)| {
            by_model.iter().map(|(model, &totals)| Row {
                source: source.clone(),
                model: model.clone(),
                totals,
            })
        })
    }

    fn coverage(&self, circumstances: &Circumstances) -> (Coverage, Vec<Note>) {
        if let Some(reason) = &circumstances.unmetered {
            return (Coverage::None, vec![reason.clone()]);
        }
        let mut losses: Vec<Note> = circumstances.unfinished.iter().cloned().collect();
        losses.extend_from_slice(&circumstances.losses);
        let expects_more = circumstances.unfinished.is_some();
        let something_arrived = self.events + self.refused_exports + self.unreadable_records > 0;
        if !something_arrived && !expects_more {
            losses.insert(0, Note::new("no_events", "Claude Code sent no telemetry."));
            return (Coverage::None, losses);
        }
        if let Some(cause) = &self.first_refusal {
            let exports = counted(self.refused_exports, "export");
            losses.push(Note::new("bad_export", format!("{exports} could not be read: {cause}.")));
        }
        if self.unreadable_records > 0 {
            let records = counted(self.unreadable_records, "record");
            losses.push(Note::new("bad_record", format!("{records} could not be read in full.")));
        }
        if self.sequences.has_gap() {
            let text = "Some events never arrived: their sequence numbers have a gap.";
            losses.push(Note::new("gap", text));
        }
        (if losses.is_empty() { Coverage::Complete } else { Coverage::Partial }, losses)
    }
}

/// A number with its noun: "1 request", "2 requests", "3 launches".
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// A number with its thousands set apart.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Like `BTreeMap::entry`, but copies the key only when it is new.
fn entry<'a, V: Default>(map: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), V::default());
    }
    map.get_mut(key).expect("the key is present")
}
