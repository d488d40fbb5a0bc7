//! What the HTML and Markdown forms of a report both say.

use std::cmp::Ordering;

use super::figures::{money, money_if_known, percent};
use super::summary::hidden_share;
use super::times;
use crate::model::Usd;
use crate::model::advice::Advice;
use crate::model::report::Report;

pub struct Page {
    pub report: Report,
    /// On the period before, if the range has a start.
    pub before: Option<Report>,
    /// When history starts.
    pub first_ms: Option<i64>,
    pub advice: Advice,
}

impl Page {
    pub(super) fn comparison(&self) -> Option<String> {
        let Report { tally, scope, .. } = self.before.as_ref()?;
        let (now, before) = (self.report.tally.total.cost, tally.total.cost);
        let Some(change) = Usd((now.0 - before.0).abs()).share_of(before) else {
            return Some("Nothing was recorded in the period before.".to_owned());
        };
        let (change, earlier) = (percent(Some(change)), money(before));
        let comparison = match now.cmp(&before) {
            Ordering::Less => format!("Down {change} from {earlier} in the period before."),
            Ordering::Equal => "The same as in the period before.".to_owned(),
            Ordering::Greater => format!("Up {change} from {earlier} in the period before."),
        };
        let day = |time_ms: i64| times::local(time_ms, &scope.time_zone).date();
        let first_day =
            self.first_ms.map(day).filter(|first| Some(*first) > scope.since_ms.map(day));
        Some(match first_day {
            Some(first_day) => format!("{comparison} History starts only on {first_day}."),
            None => comparison,
        })
    }

    pub(super) fn hidden_figures(&self) -> (String, String) {
        let tally = &self.report.tally;
        (money_if_known(tally.known_hidden()), hidden_share(tally))
    }

    pub(super) fn hidden_parts(&self) -> String {
        let tally = &self.report.tally;
        let unasked = money(tally.own_requests());
        let rebuilt = tally.rebuilt.known_cost();
        let (rebuilt, summaries) = (money_if_known(rebuilt), percent(tally.share().cost));
        format!(
            "Cache rebuilds {rebuilt}, Claude Code's own requests {unasked} (agent_summary {summaries})."
        )
    }
}
