//! What to do after a launch, in words.

use super::figures::{money, percent, tokens};
use super::text::{COMMAND, DIM, Screen, inert, unbroken};
use crate::analysis::advice::DAYS;
use crate::analysis::findings::summaries_lead;
use crate::analysis::steps::transcript_cause;
use crate::claude::mitigations::{self, Effect};
use crate::claude::sources::{AGENT_SUMMARY, SHORT_SUMMARIES};
use crate::model::advice::{Step, TranscriptCause};
use crate::model::{Cause, Form, Launch, Summary, Tally, Thread, Usd};

/// The best step. If that is only a habit, the best switch follows it.
pub(super) fn text(summary: &Summary, screen: Screen) -> String {
    let mut out = String::new();
    if summaries_lead(&summary.tally, &summary.findings) {
        out += &screen.paragraph(&(other_shares(&summary.tally) + " " + &about_summaries(summary)));
    }
    for (rank, step) in summary.steps.iter().enumerate() {
        let Some(action) = action(step, &summary.launch) else {
            if rank == 0 {
                out += &screen.paragraph(&screen.prose(&reason(step)));
            }
            continue;
        };
        if matches!(step, Step::Lengthen { .. }) {
            out += &screen.paragraph(&reason(step));
        }
        return out + &action.text(screen);
    }
    out
}

/// The whole of a step, for JSON.
pub(super) fn sentence(step: &Step, launch: &Launch) -> String {
    match action(step, launch) {
        Some(Action { aim, command, price }) => {
            format!("{} To {aim}: {command} ({price}).", reason(step))
        }
        None => reason(step),
    }
}

struct Action {
    aim: String,
    command: String,
    price: &'static str,
}

impl Action {
    fn text(&self, screen: Screen) -> String {
        let command = screen.paint(COMMAND, unbroken(&self.command));
        let price = format!("({})", self.price);
        // Where the price fits on a line, it moves to the next one whole.
        let price = if screen.fits(&format!("  {price}")) { unbroken(&price) } else { price };
        screen.paragraph(&format!("To {}: {command}   {}", self.aim, screen.paint(DIM, price)))
    }
}

fn action(step: &Step, launch: &Launch) -> Option<Action> {
    let switch = match step {
        Step::Update => {
            let (aim, command) = ("shrink summaries".to_owned(), "claude update".to_owned());
            return Some(Action { aim, command, price: "you lose nothing" });
        }
        Step::Stop { mitigation, .. } | Step::Lengthen { mitigation, is_recommended: true, .. } => {
            mitigations::named(mitigation)?
        }
        Step::Lengthen { .. } | Step::Habit(..) => return None,
    };
    let aim = match switch.effect {
        Effect::Stops(AGENT_SUMMARY) => "stop summaries".to_owned(),
        Effect::Stops(source) => format!("stop {source}"),
        Effect::Lengthens(_) => "use it".to_owned(),
    };
    // The flag replaces the variable, so it repeats what is chosen.
    let chosen = mitigations::ALL.iter().filter(|m| *m == switch || launch.has_chosen(m.name));
    let command = format!("claude --mitigate {}", mitigations::names(chosen));
    Some(Action { aim, command, price: switch.price })
}

fn reason(step: &Step) -> String {
    match step {
        Step::Update => format!("From {SHORT_SUMMARIES} on, a summary sends only a short note."),
        Step::Stop { saves, .. } => format!("These requests cost {}.", money(*saves)),
        Step::Lengthen { mitigation, saves, of, .. } => {
            let effect = mitigations::named(mitigation).map(|switch| switch.effect);
            let is_main = effect == Some(Effect::Lengthens(Thread::Main));
            let whose = if is_main { "" } else { " for subagents" };
            let outcome = match saves.0 {
                ..0 => format!("cost you {} more", money(Usd(-saves.0))),
                _ => format!("saved you {} ({})", money(*saves), percent(saves.share_of(*of))),
            };
            format!("A one-hour cache{whose} would have {outcome} in the last {DAYS} days.")
        }
        Step::Habit(thread, cause) => habit(*thread, cause).to_owned(),
    }
}

pub(super) fn habit(thread: Thread, cause: &Cause) -> &'static str {
    match cause {
        Cause::Expired if thread == Thread::Subagent => {
            "An agent's cache expires while it waits, so answer its questions promptly, and keep \
             commands of over five minutes out of agents."
        }
        Cause::Expired => {
            "The cache expires during a pause, so run `/compact` before a long one, or `/clear` \
             after it."
        }
        Cause::Model => {
            "Each model has its own cache, so switch with `/model` right after `/clear`."
        }
        Cause::Effort => "A new effort level empties the cache, so set `/effort` before you start.",
        Cause::Changed | Cause::Other(_) => {
            "A change early in the prompt empties the cache, so set up MCP servers, plugins and \
             settings before you start."
        }
        Cause::Uncached => {
            "Nothing is being cached, so have your gateway pass `cache_control` on, and check \
             that DISABLE_PROMPT_CACHING is not set."
        }
    }
}

pub(super) fn other_shares(tally: &Tally) -> String {
    let (requests, tokens) = (percent(tally.share().requests), percent(tally.share().tokens));
    format!("Summaries were {requests} of requests and {tokens} of tokens.")
}

/// What summaries sent, and why. There must be some.
fn about_summaries(Summary { launch, tally, .. }: &Summary) -> String {
    let size = tokens(tally.summaries.sent_tokens() / tally.summaries.requests);
    if tally.form() == Some(Form::Short) {
        return format!(
            "Each one sent a short note ({size} tokens on average) to write a status label."
        );
    }
    let cause = transcript_cause(launch.client_version(), launch.model_pin.as_deref());
    let cause = cause.map(|cause| format!(", because {}", because(&cause))).unwrap_or_default();
    format!(
        "Each one re-read an agent's whole transcript ({size} tokens on average) to write a status \
         label{cause}."
    )
}

pub fn because(cause: &TranscriptCause) -> String {
    match cause {
        TranscriptCause::OldClient(version) => {
            format!("Claude Code {version} is older than {SHORT_SUMMARIES}")
        }
        TranscriptCause::ModelPin(variable) => format!("{} is set", inert(variable)),
    }
}
