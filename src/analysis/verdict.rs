//! Whether a chosen mitigation worked. The switches fail silently, so only the data can tell.

use super::Ledger;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::sources::{self, AGENT_SUMMARY, AWAY_SUMMARY};
use crate::model::note::Failure;
use crate::model::{Choice, Coverage, Note, Summary, Verdict};

/// An agent gets its first summary after this long.
const SUMMARY_INTERVAL_MS: u64 = 30_000;

pub fn judge(choice: &Choice, ledger: &Ledger, summary: &Summary) -> (Verdict, Option<Note>) {
    let Some(mitigation) = mitigations::named(&choice.name) else {
        return (Verdict::Untested, None);
    };
    let name = choice.name.clone();
    if let Some(place) = choice.overridden_by.clone() {
        let failure = Failure::Overridden { place };
        return (Verdict::Failed, Some(Note::MitigationFailed { name, failure, instead: None }));
    }

    let stops = mitigation.stops;
    let typed = if stops == AWAY_SUMMARY { ledger.typed_recaps } else { 0 };
    let made = summary.totals_of(|source| source == stops).requests.saturating_sub(typed);
    let version = summary.launch.client_version();
    let too_old = version.filter(|_| !mitigation.is_honoured_by(version)).map(|v| v.to_string());
    let failure = match (made, too_old) {
        (0, Some(version)) => {
            return (Verdict::Untested, Some(Note::MitigationIgnored { name, version }));
        }
        (0, None) if had_cause(mitigation, ledger, summary) => return (Verdict::Held, None),
        (0, None) => return (Verdict::Untested, None),
        (_, Some(version)) => Failure::OldClient { version },
        (requests, None) => Failure::StillMade { requests },
    };
    let other = mitigations::against(stops, version).find(|other| other.name != name);
    let instead = other.map(|other| other.name.to_owned());
    (Verdict::Failed, Some(Note::MitigationFailed { name, failure, instead }))
}

/// Whether the client would surely have made the requests. Only summaries are that predictable.
fn had_cause(mitigation: &Mitigation, ledger: &Ledger, summary: &Summary) -> bool {
    mitigation.stops == AGENT_SUMMARY
        && summary.launch.coverage == Coverage::Complete
        && summary.totals_of(sources::is_interactive).requests > 0
        && ledger.longest_agent_ms > SUMMARY_INTERVAL_MS
}
