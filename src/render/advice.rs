//! The advice under a summary's table, in words.

use super::figures::{percent, tokens};
use super::text::{COMMAND, DIM, Screen, inert, unbroken};
use crate::analysis::advice::{self, Action, Advice, Cause, Finding, has_nothing_to_fix};
use crate::claude::sources::SHORT_SUMMARIES;
use crate::model::Summary;

pub(super) fn text(summary: &Summary, screen: Screen) -> String {
    let tally = &summary.tally;
    let advice = advice::advise(summary);
    let mut sentences = Vec::new();
    if tally.summaries.requests > 0 {
        let (requests, tokens) = (percent(tally.share().requests), percent(tally.share().tokens));
        sentences.push(format!("Summaries were {requests} of requests and {tokens} of tokens."));
    }
    sentences.extend(advice.as_ref().map(|advice| finding(&advice.finding, summary)));
    if has_nothing_to_fix(summary) {
        sentences.push(unbroken("Nothing to fix."));
    }
    if sentences.is_empty() {
        return String::new();
    }
    let action = match advice {
        Some(Advice { action: Some(action), finding }) => call_to_action(&action, &finding, screen),
        _ => String::new(),
    };
    screen.paragraph(&sentences.join(" ")) + &action
}

fn finding(finding: &Finding, summary: &Summary) -> String {
    let Summary { tally, .. } = summary;
    let size = || tokens(tally.summaries.sent_tokens() / tally.summaries.requests);
    match finding {
        Finding::TranscriptSummaries(cause) => format!(
            "Each one re-read an agent's whole transcript ({} tokens on average) to write a \
             status label{}.",
            size(),
            cause.as_ref().map(|cause| format!(", because {}", because(cause))).unwrap_or_default(),
        ),
        Finding::ShortSummaries => {
            format!(
                "Each one sent a short note ({} tokens on average) to write a status label.",
                size()
            )
        }
        Finding::OtherRequests => {
            let share = percent(advice::other_overhead(summary).share_of(&tally.total).cost);
            format!("Other requests that Claude Code made by itself were {share} of the cost.")
        }
    }
}

pub fn because(cause: &Cause) -> String {
    match cause {
        Cause::OldClient(version) => {
            format!("Claude Code {version} is older than {SHORT_SUMMARIES}")
        }
        Cause::ModelPin(variable) => format!("{} is set", inert(variable)),
    }
}

fn call_to_action(action: &Action, finding: &Finding, screen: Screen) -> String {
    let (aim, command, price) = match action {
        Action::Update => ("shrink them".to_owned(), "update".to_owned(), "nothing"),
        Action::Mitigate(switch) => {
            let target = if *finding == Finding::OtherRequests { switch.stops } else { "them" };
            (format!("stop {target}"), format!("--mitigate {}", switch.name), switch.loses)
        }
    };
    let command = screen.paint(COMMAND, unbroken(&format!("claude {command}")));
    let price = format!("(you lose {price})");
    // Where the price fits on a line, it moves to the next one whole.
    let price = if price.len() + 2 <= screen.prose_width() { unbroken(&price) } else { price };
    screen.paragraph(&format!("To {aim}: {command}   {}", screen.paint(DIM, price)))
}
