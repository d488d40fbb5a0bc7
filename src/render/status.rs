//! `meter status`: one short segment for Claude Code's status line.

use super::bill::hidden_share;
use super::names;
use crate::analysis::{advice::summaries_matter, summary::matters};
use crate::model::figures::{inert, money, percent};
use crate::model::{Code, Coverage, Summary, Usd};

/// `today` is the cost of all sessions, if that is known.
pub fn text(summary: &Summary, pace: Usd, today: Option<Usd>) -> String {
    let Summary { launch, bill, findings, .. } = summary;
    let partial = if launch.coverage == Coverage::Complete { "" } else { " (partial)" };
    let guessed = if bill.is_guess() { " (guessed prices)" } else { "" };
    let mut parts = vec![
        format!("est. {}{partial}{guessed}", money(bill.total.cost)),
        format!("{}/h", money(pace)),
    ];
    parts.extend(today.map(|today| format!("today {}", money(today))));
    // To leave out what we don't know would say that it is small.
    if matters(bill, findings) || bill.unknown > 0 {
        parts.push(format!("hidden {}", hidden_share(bill)));
    }
    if summaries_matter(bill) {
        parts.push(format!("summaries {}", percent(bill.share().cost)));
    }
    let alert = launch.notes.iter().find(|note| note.code == Code::Alert);
    parts.extend(alert.map(|alert| format!("! {}", inert(&names::note(alert, &summary.agents)))));
    parts.join(" · ") + "\n"
}
