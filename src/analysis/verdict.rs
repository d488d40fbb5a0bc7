//! Whether a chosen mitigation worked. The switches fail silently, so only the data can tell.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rates;
use crate::claude::mitigations::{self, Effect};
use crate::claude::sources::{self, AGENT_SUMMARY, AWAY_SUMMARY};
use crate::model::note::Failure;
use crate::model::{Choice, Coverage, Kind, Launch, Note, Verdict};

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
        let name = choice.name.clone();
        if let Some(place) = choice.overridden_by.clone() {
            let failure = Failure::Overridden { place };
            return (
                Verdict::Failed,
                Some(Note::MitigationFailed { name, failure, instead: None }),
            );
        }

        let version = launch.client_version();
        let too_old = version.filter(|_| switch.is_ignored_by(version)).map(|v| v.to_string());
        let failure = match (self.failure(switch.effect), too_old) {
            (None, Some(version)) => {
                return (Verdict::Untested, Some(Note::MitigationIgnored { name, version }));
            }
            (None, None) if self.proves(switch.effect, launch) => return (Verdict::Held, None),
            (None, None) => return (Verdict::Untested, None),
            (Some(_), Some(version)) => Failure::OldClient { version },
            (Some(failure), None) => failure,
        };
        let mut others = mitigations::with_effect(switch.effect, version);
        let instead = others.find(|other| !launch.has_chosen(other.name)).map(|other| {
            let kept = launch.mitigations.split(',').filter(|chosen| *chosen != name);
            kept.chain([other.name]).collect::<Vec<_>>().join(",")
        });
        (Verdict::Failed, Some(Note::MitigationFailed { name, failure, instead }))
    }

    fn failure(&self, effect: Effect) -> Option<Failure> {
        match effect {
            Effect::Stops(source) => {
                let typed = if source == AWAY_SUMMARY { self.typed_recaps } else { 0 };
                let requests = self.requests(source).saturating_sub(typed);
                (requests > 0).then_some(Failure::StillMade { requests })
            }
            Effect::Lengthens(thread) => {
                let (tokens, _) = self.writes[thread as usize];
                (tokens > 0).then_some(Failure::ShortWrites { tokens })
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
