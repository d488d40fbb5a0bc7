//! `meter status`: one short segment for Claude Code's status line.

use super::bill::hidden_share;
use super::text::inert;
use crate::analysis::advice::SUMMARIES_MATTER;
use crate::analysis::summary::matters;
use crate::model::figures::{money, percent};
use crate::model::{Coverage, Summary, Usd};

/// `today` is the cost of all sessions, if that is known.
pub fn text(summary: &Summary, pace: Usd, today: Option<Usd>, alert: Option<&str>) -> String {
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
    if bill.share().cost >= Some(SUMMARIES_MATTER) {
        parts.push(format!("summaries {}", percent(bill.share().cost)));
    }
    parts.extend(alert.map(|alert| format!("! {}", inert(alert))));
    parts.join(" · ") + "\n"
}
