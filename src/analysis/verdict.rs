//! Whether a chosen mitigation worked. The switches fail silently, so only the data can tell.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rates;
use crate::claude::mitigations::{self, Effect};
use crate::claude::sources::{self, AGENT_SUMMARY, AWAY_SUMMARY};
use crate::model::figures::{counted, tokens};
use crate::model::{Choice, Code, Coverage, Kind, Launch, Note, Verdict};

/// An agent gets its first summary after this long.
const SUMMARY_INTERVAL_MS: u64 = 30_000;

/// What a launch's events show of its mitigations.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    requests_by_source: BTreeMap<String, u64>,
    /// By `Thread`, the tokens that were written for five minutes and for an hour.
    writes: [(u64, u64); 2],
    longest_agent_ms: u64,
    typed_recaps: u64,
}

impl Evidence {
    pub fn add(&mut self, kind: &Kind) {
        match kind {
            Kind::Request(request) => {
                let source = &request.tags.source;
                *super::entry(&mut self.requests_by_source, source) += 1;
                if let (Some(thread), Some(_)) = (sources::thread(source), request.hour_tokens) {
                    let (short, hour) = rates::writes(request);
                    let sums = &mut self.writes[thread as usize];
                    *sums = (sums.0.saturating_add(short), sums.1.saturating_add(hour));
                }
            }
            Kind::AgentFinished { duration_ms } => {
                self.longest_agent_ms = self.longest_agent_ms.max(*duration_ms);
            }
            Kind::SlashCommand(name) => self.typed_recaps += u64::from(name == "recap"),
            _ => {}
        }
    }

    fn requests(&self, source: &str) -> u64 {
        self.requests_by_source.get(source).copied().unwrap_or(0)
    }

    pub fn judge(&self, choice: &Choice, launch: &Launch) -> (Verdict, Option<Note>) {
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
                let text = format!("Mitigation `{name}` had no effect: {why}");
                return (Verdict::Untested, Some(Note::new(Code::MitigationIgnored, text)));
            }
            (None, None) if self.proves(switch.effect, launch) => return (Verdict::Held, None),
            (None, None) => return (Verdict::Untested, None),
            (Some(_), Some(why)) | (Some(why), None) => why,
        };
        let mut text = format!("Mitigation `{name}` failed: {why}");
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
                let requests = self.requests(source).saturating_sub(typed);
                let made = counted(requests, &format!("{source} request"));
                (requests > 0).then(|| format!("Claude Code still made {made}."))
            }
            Effect::Lengthens(thread) => {
                let (short, _) = self.writes[thread as usize];
                let cached = tokens(short);
                (short > 0)
                    .then(|| format!("Claude Code still cached {cached} tokens for five minutes."))
            }
        }
    }

    /// Of the requests that a switch stops, only summaries are sure to have been due.
    fn proves(&self, effect: Effect, launch: &Launch) -> bool {
        match effect {
            Effect::Lengthens(thread) => self.writes[thread as usize].1 > 0,
            Effect::Stops(source) => {
                source == AGENT_SUMMARY
                    && launch.coverage == Coverage::Complete
                    && self.requests_by_source.keys().any(|source| sources::is_interactive(source))
                    && self.longest_agent_ms > SUMMARY_INTERVAL_MS
            }
        }
    }
}
