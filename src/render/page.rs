//! What the HTML and Markdown forms of a report both say.

use std::cmp::Ordering;

use super::figures::{money, money_if_known, percent};
use super::headline::hidden_share;
use super::{advice, steps};
use crate::model::advice::{Advice, Counsel};
use crate::model::report::Report;
use crate::model::{Subject, Usd};

pub struct Page {
    pub report: Report,
    /// The cost of the period before, if the range has a start.
    pub cost_before: Option<Usd>,
    pub advice: Advice,
}

impl Page {
    pub(super) fn comparison(&self) -> Option<String> {
        let (now, before) = (self.report.tally.total.cost, self.cost_before?);
        let Some(change) = Usd((now.0 - before.0).abs()).share_of(before) else {
            return Some("Nothing was recorded in the period before.".to_owned());
        };
        let (change, earlier) = (percent(Some(change)), money(before));
        Some(match now.cmp(&before) {
            Ordering::Less => format!("Down {change} from {earlier} in the period before."),
            Ordering::Equal => "The same as in the period before.".to_owned(),
            Ordering::Greater => format!("Up {change} from {earlier} in the period before."),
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

    /// The best switch, or else the habit against the largest rebuilds. Backticks mark commands.
    pub(super) fn best_advice(&self) -> String {
        let has_switch = self.advice.ratings.iter().any(|rating| rating.counsel == Counsel::Use);
        let habit = match self.report.findings.first().map(|finding| &finding.subject) {
            Some(Subject::Rebuilds(_, cause)) if !has_switch => {
                Some(steps::habit(cause).to_owned())
            }
            _ => None,
        };
        let line =
            advice::export_line(&self.advice).map(|line| format!("The line to keep: `{line}`"));
        let parts = [Some(advice::best(&self.advice)), habit, line];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
