//! Whether a chosen mitigation worked. The switches fail silently, so only the data can tell.

use serde::{Deserialize, Serialize};

use super::{Coverage, Ledger, Note, Summary, Verdict, counted};
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::sources::{self, AGENT_SUMMARY, AWAY_SUMMARY};
use crate::claude::version::Version;

/// An agent gets its first summary after this long.
const SUMMARY_INTERVAL_MS: u64 = 30_000;

/// A mitigation that the user chose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub name: String,
    /// The settings that cancel it.
    pub overridden_by: Option<String>,
}

pub fn judge(choice: &Choice, ledger: &Ledger, summary: &Summary) -> (Verdict, Option<Note>) {
    let Some(mitigation) = mitigations::named(&choice.name) else {
        return (Verdict::Untested, None);
    };
    let Mitigation { name, variable, stops, .. } = mitigation;
    let failed = |why: String| {
        let text = format!("Mitigation `{name}` failed: {why}");
        (Verdict::Failed, Some(Note::new("mitigation_failed", text)))
    };
    if let Some(settings) = &choice.overridden_by {
        return failed(format!("{settings} overrides {variable}."));
    }

    let typed = if *stops == AWAY_SUMMARY { ledger.typed_recaps } else { 0 };
    let made = summary.totals_of(|source| source == *stops).requests.saturating_sub(typed);
    let version = summary.outcome.version.as_deref().and_then(Version::parse);
    let too_old = version
        .zip(mitigation.since)
        .filter(|(version, since)| version < since)
        .map(|(version, since)| format!("it needs Claude Code {since}, and this is {version}."));

    match (made, too_old) {
        (0, Some(why)) => {
            let text = format!("Mitigation `{name}` had no effect: {why}");
            (Verdict::Untested, Some(Note::new("mitigation_ignored", text)))
        }
        (0, None) if had_cause(mitigation, ledger, summary) => (Verdict::Held, None),
        (0, None) => (Verdict::Untested, None),
        (_, too_old) => {
            let requests = counted(made, &format!("{stops} request"));
            let why = too_old.unwrap_or_else(|| format!("Claude Code still made {requests}."));
            let other = mitigations::against(stops, version).find(|other| other.name != *name);
            let offer = other.map(|Mitigation { name, loses, .. }| {
                format!(" Try `--mitigate {name}` (you lose {loses}).")
            });
            failed(why + &offer.unwrap_or_default())
        }
    }
}

/// Whether the client would surely have made the requests. Only summaries are that predictable.
fn had_cause(mitigation: &Mitigation, ledger: &Ledger, summary: &Summary) -> bool {
    mitigation.stops == AGENT_SUMMARY
        && summary.outcome.coverage == Coverage::Complete
        && summary.totals_of(sources::is_interactive).requests > 0
        && ledger.longest_agent_ms > SUMMARY_INTERVAL_MS
}
