//! What, if anything, the user should do about the overhead in a summary.

use crate::claude::mitigations::{self, Mitigation};
use crate::claude::sources::{self, AGENT_SUMMARY, SHORT_SUMMARIES};
use crate::model::{Coverage, Form, Purpose, Summary, Totals, Verdict, Version};

/// The shares of cost from which summaries, and the client's other own requests, matter.
const SUMMARY_THRESHOLD: f64 = 0.01;
const OTHER_THRESHOLD: f64 = 0.05;

#[derive(Debug, PartialEq)]
pub struct Advice {
    pub finding: Finding,
    pub action: Option<Action>,
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    TranscriptSummaries(Option<Cause>),
    ShortSummaries,
    OtherRequests,
}

/// Why summaries send whole transcripts.
#[derive(Debug, PartialEq)]
pub enum Cause {
    OldClient(Version),
    ModelPin(String),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Update,
    Mitigate(&'static Mitigation),
}

/// The requests other than summaries that the client made by itself.
pub fn other_overhead(summary: &Summary) -> Totals {
    summary.totals_of(|source| sources::purpose(source) == Purpose::Unasked)
}

/// `None` when the overhead is too small to matter.
pub fn advise(summary: &Summary) -> Option<Advice> {
    let version = summary.launch.client_version();
    let reaches = |part: Totals, threshold: f64| {
        part.share_of(&summary.tally.total).cost.is_some_and(|share| share >= threshold)
    };
    if reaches(summary.tally.summaries, SUMMARY_THRESHOLD) {
        return Some(on_summaries(summary, version));
    }
    reaches(other_overhead(summary), OTHER_THRESHOLD).then(|| {
        let mut others = summary.rows.iter().filter(|row| row.source != AGENT_SUMMARY);
        let action = others.find_map(|row| switch(summary, &row.source, version));
        Advice { finding: Finding::OtherRequests, action }
    })
}

/// Said only of a launch that was seen whole.
pub fn has_nothing_to_fix(summary: &Summary) -> bool {
    summary.launch.coverage == Coverage::Complete
        && summary.tally.share().cost.is_some()
        && advise(summary).is_none()
        && summary.launch.verdicts.iter().all(|m| m.verdict != Verdict::Failed)
}

/// Why this client, with this model variable set, would send whole transcripts.
pub fn transcript_cause(version: Option<Version>, model_pin: Option<&str>) -> Option<Cause> {
    let old_client = version.filter(|version| *version < SHORT_SUMMARIES).map(Cause::OldClient);
    // The variable comes first: while it is set, an update does not help.
    model_pin.map(|variable| Cause::ModelPin(variable.to_owned())).or(old_client)
}

fn on_summaries(summary: &Summary, version: Option<Version>) -> Advice {
    let action = switch(summary, AGENT_SUMMARY, version);
    if summary.tally.form() == Some(Form::Short) {
        return Advice { finding: Finding::ShortSummaries, action };
    }
    let cause = transcript_cause(version, summary.launch.model_pin.as_deref());
    let action = match cause {
        Some(Cause::OldClient(_)) => action.and(Some(Action::Update)),
        _ => action,
    };
    Advice { finding: Finding::TranscriptSummaries(cause), action }
}

/// The mildest switch against `source`, unless one just failed: its note says what to do.
fn switch(summary: &Summary, source: &str, version: Option<Version>) -> Option<Action> {
    let failed = summary.launch.verdicts.iter().any(|judgement| {
        judgement.verdict == Verdict::Failed
            && mitigations::named(&judgement.name).is_some_and(|tried| tried.stops == source)
    });
    mitigations::against(source, version).next().filter(|_| !failed).map(Action::Mitigate)
}
