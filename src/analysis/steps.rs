//! What would help against the findings of one launch.

use std::cell::LazyCell;

use super::advice::{DAYS, hour_cache_counsel};
use super::findings::{self, SUMMARIES_MATTER};
use crate::claude::mitigations::{self, Effect, Mitigation};
use crate::claude::sources::{AGENT_SUMMARY, SHORT_SUMMARIES};
use crate::model::advice::{Counsel, Outlook, Step, TranscriptCause};
use crate::model::{Cause, Finding, Form, Launch, Subject, Tally, Thread, Usd, Version};

pub fn for_findings(
    launch: &Launch,
    tally: &Tally,
    findings: &[Finding],
    outlook: impl FnOnce() -> Option<Outlook>,
) -> Vec<Step> {
    if !findings::matters(tally, findings) {
        return Vec::new();
    }
    let outlook = LazyCell::new(outlook);
    let mut steps = Vec::new();
    for finding @ Finding { subject, cost, .. } in findings {
        if cost.is_some_and(|cost| cost.share_of(tally.total.cost) < Some(SUMMARIES_MATTER)) {
            continue;
        }
        match subject {
            Subject::Requests(source) => {
                steps.extend(against_requests(source, cost.unwrap_or_default(), launch, tally));
            }
            Subject::Rebuilds(thread, Cause::Expired) => {
                let step = outlook.as_ref().and_then(|outlook| lengthen(*thread, launch, outlook));
                let helps = matches!(step, Some(Step::Switch { list: Some(_), .. }));
                steps.extend((!helps).then(|| Step::Habit(finding.clone())));
                steps.extend(step);
            }
            Subject::Rebuilds(..) => steps.push(Step::Habit(finding.clone())),
        }
    }
    steps
}

/// Why this client, with this model variable set, would send whole transcripts.
pub fn transcript_cause(
    version: Option<Version>,
    model_pin: Option<&str>,
) -> Option<TranscriptCause> {
    match (model_pin, version) {
        // While the variable is set, an update does not help.
        (Some(variable), _) => Some(TranscriptCause::ModelPin(variable.to_owned())),
        (None, Some(old)) if old < SHORT_SUMMARIES => Some(TranscriptCause::OldClient(old)),
        _ => None,
    }
}

fn against_requests(source: &str, saves: Usd, launch: &Launch, tally: &Tally) -> Option<Step> {
    let version = launch.client_version();
    let cause = transcript_cause(version, launch.model_pin.as_deref());
    let is_transcript = source == AGENT_SUMMARY && tally.form() == Some(Form::Transcript);
    if is_transcript && matches!(cause, Some(TranscriptCause::OldClient(_))) {
        return Some(Step::Update);
    }
    let mut switches = mitigations::ALL.iter().filter(|switch| switch.stops() == Some(source));
    // The note on a switch that was tried says what to try next.
    if switches.clone().any(|switch| launch.has_chosen(switch.name)) {
        return None;
    }
    let mildest = switches.find(|switch| switch.is_honoured_by(version))?;
    Some(Step::Switch {
        mitigation: mildest.name,
        saves,
        days: None,
        list: Some(list_with(mildest, launch)),
    })
}

fn lengthen(thread: Thread, launch: &Launch, outlook: &Outlook) -> Option<Step> {
    let switch =
        mitigations::with_effect(Effect::Lengthens(thread), launch.client_version()).next()?;
    let hour_cache = outlook.hour_cache[thread as usize];
    if launch.has_chosen(switch.name) || hour_cache.priced == 0 {
        return None;
    }
    let pays = hour_cache_counsel(hour_cache.would_save, &outlook.total) == Counsel::Use;
    let list = pays.then(|| list_with(switch, launch));
    Some(Step::Switch {
        mitigation: switch.name,
        saves: hour_cache.would_save,
        days: Some(DAYS),
        list,
    })
}

/// The flag replaces the variable, so it repeats what is chosen.
fn list_with(switch: &Mitigation, launch: &Launch) -> String {
    mitigations::names(
        mitigations::ALL.iter().filter(|m| *m == switch || launch.has_chosen(m.name)),
    )
}
