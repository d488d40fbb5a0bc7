//! The running account of one launch: what arrived, what is missing, and what that shows.

use serde::{Deserialize, Serialize};

use super::sequences::Sequences;
use super::verdict::Evidence;
use crate::claude::sources::REPORTS_CLASSIFIER;
use crate::model::figures::counted;
use crate::model::{Choice, Code, Coverage, Event, Judgement, Kind, Launch, Note, Progress};

#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger {
    /// Without what can be told only from all of the events.
    pub launch: Launch,
    choices: Vec<Choice>,
    evidence: Evidence,
    sequences: Sequences,
    events: u64,
    unreadable_records: u64,
    refused_exports: u64,
    first_refusal: Option<String>,
    classified_tools: u64,
}

impl Ledger {
    pub fn new(launch: Launch, choices: Vec<Choice>) -> Self {
        Self {
            launch: Launch { failed: Some(0), ..launch },
            choices,
            evidence: Evidence::default(),
            sequences: Sequences::default(),
            events: 0,
            unreadable_records: 0,
            refused_exports: 0,
            first_refusal: None,
            classified_tools: 0,
        }
    }

    /// Counts an event, which must not be a resent copy.
    pub fn record(&mut self, event: &Event, version: &str) {
        self.events += 1;
        self.unreadable_records += u64::from(event.is_flawed);
        if self.launch.version.is_none() && !version.is_empty() {
            self.launch.version = Some(version.to_owned());
        }
        if let Some(number) = event.sequence {
            self.sequences.insert(number);
        }
        self.evidence.add(&event.kind);
        match &event.kind {
            Kind::Request(_) => self.launch.counted += 1,
            Kind::RequestFailed => *self.launch.failed.get_or_insert(0) += 1,
            Kind::Classified => self.classified_tools += 1,
            _ => {}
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

    /// The launch with its coverage and its verdicts.
    pub fn standing(&self, progress: Progress) -> Launch {
        let mut launch = Launch { progress, ..self.launch.clone() };
        for loss in self.losses(progress) {
            launch.add_note(loss);
        }
        for choice in &self.choices {
            let (verdict, note) = self.evidence.judge(choice, &launch);
            launch.verdicts.push(Judgement { name: choice.name.clone(), verdict });
            if let Some(note) = note {
                launch.add_note(note);
            }
        }
        launch
    }

    fn losses(&self, progress: Progress) -> Vec<Note> {
        if self.events + self.refused_exports + self.unreadable_records == 0 {
            let was_expected = progress == Progress::Ended && self.launch.coverage > Coverage::None;
            return Vec::from_iter(was_expected.then(|| Code::NoEvents.into()));
        }
        let mut losses = Vec::new();
        if let Some(cause) = self.first_refusal.clone() {
            let exports = counted(self.refused_exports, "export");
            losses
                .push(Note::new(Code::BadExport, format!("{exports} could not be read: {cause}.")));
        }
        if self.unreadable_records > 0 {
            let records = counted(self.unreadable_records, "record");
            losses
                .push(Note::new(Code::BadRecord, format!("{records} could not be read in full.")));
        }
        if self.sequences.has_gap() {
            losses.push(Code::Gap.into());
        }
        if self.classified_tools > 0 && self.launch.client_version() < Some(REPORTS_CLASSIFIER) {
            losses.push(Code::UnreportedClassifier.into());
        }
        losses
    }
}
