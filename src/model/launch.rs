//! All that is known of a launch, apart from its requests.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Code, Note};
use crate::model::figures::counted;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub id: String,
    pub kind: LaunchKind,
    pub started_ms: i64,
    pub progress: Progress,
    /// When history last heard of it, and so when it ended.
    #[serde(skip)]
    pub heard_ms: Option<i64>,
    /// The main checkout of the repository that it ran in, or else its folder.
    pub project: Option<String>,
    pub folder: Option<String>,
    pub version: Option<String>,
    /// The chosen mitigations, as a list that `--mitigate` accepts.
    pub mitigations: String,
    pub verdicts: Vec<Judgement>,
    /// The model variable that brings back whole-transcript summaries, if one was set.
    pub model_pin: Option<String>,
    pub coverage: Coverage,
    /// The reasons for the coverage come first.
    pub notes: Vec<Note>,
    /// How many requests it has counted.
    pub counted: u64,
    /// How many requests failed for good, if that is known.
    pub failed: Option<u64>,
}

impl Launch {
    pub fn new(id: String, kind: LaunchKind, started_ms: i64) -> Self {
        Self { id, kind, started_ms, ..Self::default() }
    }

    /// Twelve hex digits: short enough to type, and unique without asking history.
    pub fn id_from(seed: &str) -> String {
        format!("{:012x}", xxh3_64(seed.as_bytes()) >> 16)
    }

    pub fn add_note(&mut self, note: Note) {
        // Of these, the newest says it all.
        if matches!(note.code, Code::History | Code::Forgotten | Code::Alert | Code::AlertCommand) {
            self.notes.retain(|other| other.code != note.code);
        }
        self.coverage = self.coverage.min(note.coverage());
        let place = self.notes.partition_point(|other| other.coverage() <= note.coverage());
        self.notes.insert(place, note);
    }

    pub fn remove_notes(&mut self, is_outdated: impl Fn(&Note) -> bool) {
        self.notes.retain(|note| !is_outdated(note));
        self.coverage = self.notes.first().map_or(Coverage::Complete, Note::coverage);
    }

    pub fn is_running(&self) -> bool {
        self.progress != Progress::Ended
    }

    /// The figures of a running launch are not whole yet.
    pub fn final_coverage(&self) -> Coverage {
        if self.is_running() { self.coverage.min(Coverage::Partial) } else { self.coverage }
    }

    /// Replaces an earlier state. A background session can be heard anew, with a new start, by a
    /// process that knows nothing of its past. What it lost before is still lost.
    pub fn follow(&mut self, earlier: &Self) {
        if self.started_ms != earlier.started_ms {
            self.started_ms = self.started_ms.min(earlier.started_ms);
            (self.counted, self.failed) = (self.counted.max(earlier.counted), None);
            if self.coverage == Coverage::Complete {
                self.add_gaps_of(earlier);
            }
        }
    }

    /// Takes over the reasons why an earlier part of the same work is not complete.
    pub fn add_gaps_of(&mut self, earlier: &Self) {
        for note in &earlier.notes {
            if note.may_be_a_gap() && !self.notes.contains(note) {
                self.add_note(note.clone());
            }
        }
        self.coverage = self.coverage.min(earlier.coverage);
    }

    /// It was watched throughout, made no request and calls for no remark.
    pub fn is_uneventful(&self) -> bool {
        self.coverage == Coverage::Complete && self.counted == 0 && self.notes.is_empty()
    }

    pub fn has_chosen(&self, mitigation: &str) -> bool {
        self.mitigations.split(',').any(|name| name == mitigation)
    }

    pub fn has_failed(&self, mitigation: &str) -> bool {
        self.verdicts.iter().any(|j| j.name == mitigation && j.verdict == Verdict::Failed)
    }

    pub fn has_worked(&self, mitigation: &str) -> bool {
        self.verdicts.iter().any(|j| j.name == mitigation && j.verdict == Verdict::Held)
    }

    /// Notes a hole, if there is one, given how many of its requests history holds.
    pub fn compare_with_history(&mut self, held: u64) {
        if self.counted > held {
            let missing = counted(self.counted - held, "request");
            let text = format!("History does not hold {missing} of it.");
            self.add_note(Note::new(Code::Forgotten, text));
        }
    }

    pub fn client_version(&self) -> Option<Version> {
        Version::parse(self.version.as_deref()?)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LaunchKind {
    /// Started by the user.
    #[default]
    Direct,
    /// Started by one of Claude Code's tools.
    Nested,
    /// A session of the background service.
    Background,
    /// A session from a file.
    Import,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    /// This process is still receiving for it.
    Running { pid: u32 },
    #[default]
    Ended,
}

impl Progress {
    pub fn running_here() -> Self {
        Self::Running { pid: std::process::id() }
    }
}

/// From the worst to the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    /// Nothing was measured.
    None,
    /// Known to miss something.
    Partial,
    #[default]
    Complete,
}

/// A mitigation that the user chose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub name: String,
    /// The settings that cancel it.
    pub overridden_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judgement {
    pub name: String,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Held,
    Failed,
    Untested,
}

/// A version of Claude Code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{_0}.{_1}.{_2}")]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Reads the start of `2.1.358`, `2.1.358-beta` or `2.1.358 (Claude Code)`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split(|c: char| !c.is_ascii_digit()).map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self(next()?, next()?, next()?))
    }
}
