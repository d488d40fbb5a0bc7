//! What would help, in the same words for every output. Backticks mark commands.

use super::figures::{money, percent, tokens};
use super::text::{Screen, inert};
use crate::analysis::findings::summaries_lead;
use crate::analysis::steps::transcript_cause;
use crate::claude::mitigations::{self, Effect};
use crate::claude::sources::SHORT_SUMMARIES;
use crate::model::advice::{Step, TranscriptCause};
use crate::model::{Cause, Form, Subject, Summary, Tally, Thread, Usd};

/// The best step after a launch. If that is only a habit, the best switch follows it.
pub(super) fn text(summary: &Summary, screen: Screen) -> String {
    let Summary { tally, findings, steps, .. } = summary;
    let mut out = String::new();
    if summaries_lead(tally, findings) {
        out += &screen.paragraph(&format!("{} {}", other_shares(tally), about_summaries(summary)));
    }
    let has_command =
        |step: &&Step| matches!(step, Step::Update | Step::Switch { list: Some(_), .. });
    let habit = steps.first().filter(|step| !has_command(step));
    for step in habit.into_iter().chain(steps.iter().find(has_command)) {
        out += &screen.paragraph(&screen.prose(&sentence(step)));
    }
    out
}

pub(super) fn sentence(step: &Step) -> String {
    let (mitigation, saves, days, list) = match step {
        Step::Update => {
            return "An update would shrink summaries: `claude update` (you lose nothing)".into();
        }
        Step::Habit(finding) => return habit(&finding.subject).to_owned(),
        Step::Switch { mitigation, saves, days, list } => (mitigation, saves, days, list),
    };
    let switch = mitigations::named(mitigation).expect("a step names a switch of ours");
    let change = match switch.effect {
        Effect::Stops(source) => &format!("Stopping {source}"),
        Effect::Lengthens(Thread::Main) => "A one-hour cache",
        Effect::Lengthens(Thread::Subagent) => "A one-hour cache for subagents",
    };
    let outcome = match saves.0 {
        ..0 => format!("cost {} more", money(Usd(-saves.0))),
        _ => format!("saved {}", money(*saves)),
    };
    let period = days.map(|days| format!(" in the last {days} days")).unwrap_or_default();
    let command =
        list.as_ref().map(|list| format!(": `claude --mitigate {list}` ({})", switch.price));
    format!("{change} would have {outcome}{period}{}", command.as_deref().unwrap_or("."))
}

fn habit(subject: &Subject) -> &'static str {
    let Subject::Rebuilds(thread, cause) = subject else {
        return "No switch stops these requests.";
    };
    match cause {
        Cause::Expired if *thread == Thread::Subagent => {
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
