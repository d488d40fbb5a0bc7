//! The running account of one launch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sequences::Sequences;
use super::{summarise, verdict};
use crate::model::{Choice, Coverage, Event, Judgement, Kind, Launch, Note, Progress};
use crate::model::{Row, Summary, Totals};

#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger {
    /// As far as it is known without the events.
    pub launch: Launch,
    choices: Vec<Choice>,
    by_source_and_model: BTreeMap<String, BTreeMap<String, Totals>>,
    sequences: Sequences,
    events: u64,
    unreadable_records: u64,
    refused_exports: u64,
    first_refusal: Option<String>,
    pub(super) longest_agent_ms: u64,
    pub(super) typed_recaps: u64,
}

impl Ledger {
    pub fn new(launch: Launch, choices: Vec<Choice>) -> Self {
        Self {
            launch,
            choices,
            by_source_and_model: BTreeMap::new(),
            sequences: Sequences::default(),
            events: 0,
            unreadable_records: 0,
            refused_exports: 0,
            first_refusal: None,
            longest_agent_ms: 0,
            typed_recaps: 0,
        }
    }

    /// Counts an event, which must not be a resent copy.
    pub fn record(&mut self, event: &Event, version: &str) {
        self.events += 1;
        if self.launch.version.is_none() && !version.is_empty() {
            self.launch.version = Some(version.to_owned());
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

    pub fn summary(&self, progress: Progress) -> Summary {
        let rows: Vec<Row> = self.rows().collect();
        let counted = rows.iter().map(|row| row.totals.requests).sum();
        let mut summary = summarise(Launch { progress, counted, ..self.launch.clone() }, rows);
        for loss in self.losses(progress) {
            summary.launch.add_note(loss);
        }
        for choice in &self.choices {
            let (verdict, note) = verdict::judge(choice, self, &summary);
            summary.launch.verdicts.push(Judgement { name: choice.name.clone(), verdict });
            if let Some(note) = note {
                summary.launch.add_note(note);
            }
        }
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

    fn losses(&self, progress: Progress) -> Vec<Note> {
        if self.events + self.refused_exports + self.unreadable_records == 0 {
            let was_expected = progress == Progress::Ended && self.launch.coverage > Coverage::None;
            return Vec::from_iter(was_expected.then_some(Note::NoEvents));
        }
        let mut losses = Vec::new();
        if let Some(cause) = self.first_refusal.clone() {
            losses.push(Note::BadExport { exports: self.refused_exports, cause });
        }
        if self.unreadable_records > 0 {
            losses.push(Note::BadRecord { records: self.unreadable_records });
        }
        if self.sequences.has_gap() {
            losses.push(Note::Gap);
        }
        losses
    }
}

/// Like `BTreeMap::entry`, but copies the key only when it is new.
fn entry<'a, V: Default>(map: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), V::default());
    }
    map.get_mut(key).expect("the key is present")
}
