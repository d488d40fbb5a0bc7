//! The running account of one launch: what arrived, what is missing, and what that shows.

use std::collections::{BTreeMap, HashSet, btree_map};
use std::mem;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::rates;
use crate::claude::mitigations::{self, COMPACT_WINDOW, Effect};
use crate::claude::sources::{self, AGENT_SUMMARY, AWAY_SUMMARY, REPORTS_CLASSIFIER};
use crate::model::figures::{counted, tokens};
use crate::model::{
    Choice, Code, Coverage, Event, Judgement, Kind, Launch, LaunchKind, Note, Progress, Thread,
    Verdict,
};

/// An agent gets its first summary after this long.
const SUMMARY_INTERVAL_MS: u64 = 30_000;
/// By itself the client compacts below these sizes with a small model, and above with a large one.
const EARLY_COMPACTION: Range<u64> = 250_000..350_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Without what can be told only from all of the events.
    pub launch: Launch,
    choices: Vec<Choice>,
    sequences: Sequences,
    had_gap: bool,
    events: u64,
    unreadable_records: u64,
    refused_exports: u64,
    first_refusal: Option<String>,
    has_classified_tools: bool,
    requests_by_source: BTreeMap<String, u64>,
    /// By `Thread`, the tokens that were written for five minutes and for an hour.
    writes: [(u64, u64); 2],
    /// The size of the last turn of the main conversation, and the most that two in a row reached.
    /// One alone may be the sum of several calls.
    last_context: u64,
    peak_context: u64,
    has_compacted_early: bool,
    longest_agent_ms: u64,
    typed_recaps: u64,
}

impl Ledger {
    pub fn new(launch: Launch, choices: Vec<Choice>) -> Self {
        Self { launch: Launch { failed: Some(0), ..launch }, choices, ..Self::default() }
    }

    /// Counts an event, which must not be a resent copy.
    pub fn record(&mut self, event: &Event, version: &str) {
        self.events += 1;
        self.unreadable_records += u64::from(event.is_flawed);
        if self.launch.version.is_none() && !version.is_empty() {
            self.launch.version = Some(version.to_owned());
        }
        if let Some(number) = event.sequence {
            // A background session with an id is one process at a time. The numbers of the next
            // could fill the gaps of the last, so those are settled first.
            if number == 0
                && self.launch.kind == LaunchKind::Background
                && !event.session.is_empty()
            {
                self.had_gap |= mem::take(&mut self.sequences).has_gap();
            }
            self.sequences.insert(number);
        }
        match &event.kind {
            Kind::Request(request) => {
                self.launch.counted += 1;
                let source = &request.tags.source;
                *self.requests_by_source.entry(source.clone()).or_default() += 1;
                if let (Some(thread), Some(_)) = (sources::thread(source), request.hour_tokens) {
                    let (short, hour) = rates::writes(request);
                    let sums = &mut self.writes[thread as usize];
                    *sums = (sums.0.saturating_add(short), sums.1.saturating_add(hour));
                }
                if sources::thread(source) == Some(Thread::Main) {
                    let size = request.totals.sent_tokens();
                    self.peak_context = self.peak_context.max(size.min(self.last_context));
                    self.last_context = size;
                }
            }
            Kind::Compacted { automatic_at: Some(size), .. } => {
                self.has_compacted_early |= EARLY_COMPACTION.contains(size);
            }
            Kind::AgentFinished { duration_ms } => {
                self.longest_agent_ms = self.longest_agent_ms.max(*duration_ms);
            }
            Kind::SlashCommand(name) => self.typed_recaps += u64::from(name == "recap"),
            Kind::RequestFailed => *self.launch.failed.get_or_insert(0) += 1,
            Kind::Classified => self.has_classified_tools = true,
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
        if progress == Progress::Ended {
            launch.remove_notes(|note| note.code == Code::Alert);
        }
        for loss in self.losses(progress) {
            launch.add_note(loss);
        }
        for choice in &self.choices {
            let (verdict, note) = self.judge(choice, &launch);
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
        if let Some(cause) = &self.first_refusal {
            let text =
                format!("{} could not be read: {cause}.", counted(self.refused_exports, "export"));
            losses.push(Note::new(Code::BadExport, text));
        }
        if self.unreadable_records > 0 {
            let text = format!(
                "{} could not be read in full.",
                counted(self.unreadable_records, "record")
            );
            losses.push(Note::new(Code::BadRecord, text));
        }
        if self.had_gap || self.sequences.has_gap() {
            losses.push(Code::Gap.into());
        }
        if self.has_classified_tools && self.launch.client_version() < Some(REPORTS_CLASSIFIER) {
            losses.push(Code::UnreportedClassifier.into());
        }
        losses
    }

    /// Whether a mitigation worked. The switches fail silently, so only the data can tell.
    fn judge(&self, choice: &Choice, launch: &Launch) -> (Verdict, Option<Note>) {
        let Some(switch) = mitigations::named(&choice.name) else {
            return (Verdict::Untested, None);
        };
        let name = switch.name;
        if let Some(place) = &choice.overridden_by {
            return (Verdict::Failed, Some(switch.overridden_by(place)));
        }

        let version = launch.client_version();
        let too_old = switch.since.zip(version).filter(|(since, version)| version < since);
        let too_old = too_old.map(|(since, version)| {
            format!("it needs Claude Code {since}, and this is {version}.")
        });
        let why = match (self.failure(switch.effect), too_old) {
            (None, Some(why)) => {
                let text = format!("Switch `{name}` had no effect: {why}");
                return (Verdict::Untested, Some(Note::new(Code::MitigationIgnored, text)));
            }
            (None, None) if self.proves(switch.effect, launch) => return (Verdict::Held, None),
            (None, None) => return (Verdict::Untested, None),
            (Some(_), Some(why)) | (Some(why), None) => why,
        };
        let mut text = format!("Switch `{name}` failed: {why}");
        let mut others = mitigations::with_effect(switch.effect, version);
        if let Some(other) = others.find(|other| !launch.has_chosen(other.name)) {
            let kept = launch.mitigations.split(',').filter(|chosen| *chosen != name);
            let list = kept.chain([other.name]).collect::<Vec<_>>().join(",");
            text += &format!(" Try `--mitigate {list}` ({}).", other.price);
        }
        (Verdict::Failed, Some(Note::new(Code::MitigationFailed, text)))
    }

    fn failure(&self, effect: Effect) -> Option<String> {
        match effect {
            Effect::Stops(source) => {
                let typed = if source == AWAY_SUMMARY { self.typed_recaps } else { 0 };
                let requests = self.requests_by_source.get(source)?.saturating_sub(typed);
                let made = counted(requests, &format!("{source} request"));
                (requests > 0).then(|| format!("Claude Code still made {made}."))
            }
            Effect::Lengthens(thread) => {
                // The advisor tool writes for five minutes whatever the switch says.
                let (short, hour) = self.writes[thread as usize];
                let cached = tokens(short);
                (short > 0 && hour == 0)
                    .then(|| format!("Claude Code still cached {cached} tokens for five minutes."))
            }
            Effect::Compacts => (self.peak_context > COMPACT_WINDOW).then(|| {
                format!("the conversation still grew to {} tokens.", tokens(self.peak_context))
            }),
        }
    }

    /// Of the requests that a switch stops, only summaries are sure to have been due.
    fn proves(&self, effect: Effect, launch: &Launch) -> bool {
        match effect {
            Effect::Lengthens(thread) => self.writes[thread as usize].1 > 0,
            Effect::Compacts => self.has_compacted_early,
            Effect::Stops(source) => {
                source == AGENT_SUMMARY
                    && launch.coverage == Coverage::Complete
                    && self.requests_by_source.keys().any(|source| sources::is_interactive(source))
                    && self.longest_agent_ms > SUMMARY_INTERVAL_MS
            }
        }
    }
}

/// Detects lost events.
///
/// Each client process numbers its events from 0 without gaps. However many processes export,
/// number n therefore never arrives more often than n - 1, unless something was lost.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Sequences {
    /// Arrivals of n minus arrivals of n - 1, where they differ: one entry for an unbroken run.
    steps: BTreeMap<u64, i64>,
}

impl Sequences {
    /// Past this many loose ends there is loss beyond doubt, and tracking stops.
    const MAX_STEPS: usize = 100_000;

    fn insert(&mut self, number: u64) {
        if self.steps.len() < Self::MAX_STEPS {
            self.step(number, 1);
            self.step(number.saturating_add(1), -1);
        }
    }

    fn step(&mut self, number: u64, change: i64) {
        match self.steps.entry(number) {
            btree_map::Entry::Occupied(step) if *step.get() == -change => _ = step.remove(),
            entry => *entry.or_default() += change,
        }
    }

    fn has_gap(&self) -> bool {
        self.steps.range(1..).any(|(_, step)| *step > 0)
    }

    /// Whether some process would send this number next.
    fn expects(&self, number: u64) -> bool {
        self.steps.get(&number).is_some_and(|step| *step < 0)
    }
}

/// Recognises resent events in bounded memory.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Seen {
    /// The client resends within seconds, and so within far fewer events than this.
    const GENERATION: usize = 200_000;

    /// Remembers a fingerprint, and tells whether it is new.
    pub fn insert(&mut self, fingerprint: u64) -> bool {
        if self.newer.len() == Self::GENERATION {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        !self.older.contains(&fingerprint) && self.newer.insert(fingerprint)
    }
}
