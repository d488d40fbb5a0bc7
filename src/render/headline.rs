//! The first sentence of a summary or a report. It always holds the `agent_summary` share.

use super::figures::{counted, money, percent, tokens};
use super::text::{BOLD, FOCUS, Screen, unbroken};
use crate::analysis::findings::{self, Lead};
use crate::claude::sources::AGENT_SUMMARY;
use crate::model::{Finding, Tally};

#[derive(Clone, Copy)]
pub struct Headline<'a> {
    pub tally: &'a Tally,
    pub findings: &'a [Finding],
    pub screen: Screen,
}

impl Headline<'_> {
    /// Above a table. `whole` names what the share is a part of.
    pub fn long(self, whole: &str) -> String {
        let (summaries, total) = (self.summaries(), self.total());
        match findings::lead(self.tally, self.findings) {
            Lead::Nothing => self.line(),
            Lead::Summaries => {
                let amounts = format!("({} of {total})", money(self.tally.summaries.cost));
                format!("{AGENT_SUMMARY} was {summaries} of {whole} {}", unbroken(&amounts))
            }
            Lead::HiddenCost => {
                format!("{} of {total} was hidden cost {}", self.hidden(), self.aside())
            }
            Lead::UnpricedTokens(count) => {
                let count = self.screen.paint(FOCUS, tokens(count));
                format!("{count} tokens were paid for again {}", self.aside())
            }
        }
    }

    /// On its own.
    pub fn line(self) -> String {
        let (summaries, total) = (self.summaries(), self.total());
        match findings::lead(self.tally, self.findings) {
            Lead::HiddenCost | Lead::UnpricedTokens(_) => self.long("") + ".",
            _ if self.tally.known_hidden().is_none() => {
                format!("{AGENT_SUMMARY} {summaries} of {total}.")
            }
            _ => format!(
                "{AGENT_SUMMARY} {summaries}, all hidden cost {} of {total}.",
                self.hidden()
            ),
        }
    }

    /// Where the prices are guesses.
    pub fn in_tokens(self) -> String {
        let total = self.tally.total.tokens();
        let hidden: u64 = self.findings.iter().map(|finding| finding.tokens).sum();
        let hidden = percent((total > 0).then(|| hidden as f64 / total as f64));
        let summaries = percent(self.tally.share().tokens);
        let (hidden, total) = (self.screen.paint(FOCUS, hidden), tokens(total));
        format!("{hidden} of {total} tokens were hidden ({AGENT_SUMMARY} {summaries})")
    }

    fn total(self) -> String {
        unbroken(&format!("an est. {}", money(self.tally.total.cost)))
    }

    fn aside(self) -> String {
        unbroken(&format!("({AGENT_SUMMARY} {})", self.summaries()))
    }

    fn summaries(self) -> String {
        let leads = findings::lead(self.tally, self.findings) == Lead::Summaries;
        self.screen.paint(if leads { FOCUS } else { BOLD }, percent(self.tally.share().cost))
    }

    fn hidden(self) -> String {
        let leads = findings::lead(self.tally, self.findings) == Lead::HiddenCost;
        self.screen.paint(if leads { FOCUS } else { BOLD }, hidden_share(self.tally))
    }
}

/// With a plus, where there may be more.
pub fn hidden_share(tally: &Tally) -> String {
    let share = tally.hidden_share();
    percent(share) + if share.is_some() && tally.rebuilt.unknown > 0 { "+" } else { "" }
}

/// Why the hidden cost may be higher than we say.
pub fn what_is_unknown(tally: &Tally) -> Option<String> {
    let requests = counted(tally.rebuilt.unknown, "request");
    (tally.rebuilt.unknown > 0).then(|| {
        format!("Hidden cost may be higher: what rebuilds cost is unknown for {requests}.")
    })
}
