//! The switches and what would help, in the same words for every output. Backticks mark commands.

use super::bill::{caution, summaries_lead};
use super::figures::{counted, money, money_if_known, percent, tokens};
use super::text::{BAD, BOLD, COMMAND, DIM, GOOD, OVERHEAD, PLAIN, Screen, inert, sections};
use super::{names, report};
use crate::analysis::advice::{Advice, MIN_REQUESTS, Objection, Rating};
use crate::analysis::advice::{TranscriptCause, transcript_cause};
use crate::claude::mitigations::{self, Effect, Mitigation, NONE};
use crate::claude::sources::SHORT_SUMMARIES;
use crate::model::{Cause, Finding, Form, Step, Subject, Summary, Thread, Usd};

const NAME_WIDTH: usize = 13;
const LEAVE_THEM: &str = "Leave the switches as they are.";

/// `meter advice`: every switch, and whether it pays.
pub fn text(advice: &Advice, screen: Screen) -> String {
    let (report, total) = (&advice.report, advice.report.spending.bill.total);
    let (requests, cost) =
        (counted(total.requests, "request"), screen.paint(BOLD, money(total.cost)));
    let title = format!("What each switch saves, net, on {requests} and an est. {cost}");

    let amounts = advice.ratings.iter().map(|rating| money_if_known(rating.saves));
    let width = amounts.clone().map(|amount| amount.len()).max().unwrap_or(0);
    let items = advice.ratings.iter().zip(amounts).map(|(rating, amount)| {
        let style = match rating.objection {
            None => GOOD.bold(),
            Some(_) if rating.is_in_use => BAD,
            Some(_) => PLAIN,
        };
        let start = format!("  {:NAME_WIDTH$}{amount:>width$}  ", rating.switch.name);
        let words = screen.prose(&verdict(rating, total.cost));
        screen.wrap(&words, &screen.paint(style, &start), &" ".repeat(start.len()))
    });
    // The switches have their lines above.
    let others = advice.steps().into_iter().filter(|step| !matches!(step, Step::Switch { .. }));
    let others = others.map(|step| screen.paragraph(&screen.prose(&with_cost(&step, total.cost))));
    let cautions = report::gaps_and_cautions(report).into_iter();
    let remarks = others.chain(cautions.map(|text| caution(&text, OVERHEAD, screen)));
    let ending = match export_line(advice) {
        Some(line) => {
            screen.headline("The line to keep in your shell's rc file:")
                + &screen.paint(COMMAND, line)
                + "\n"
        }
        None => screen.headline(LEAVE_THEM),
    };
    sections([report::title(&title, report, screen), items.collect(), remarks.collect(), ending])
}

/// `None` if no switch is in use and none should be.
pub(super) fn export_line(advice: &Advice) -> Option<String> {
    let names = advice.recommended();
    let is_needed = !names.is_empty() || advice.ratings.iter().any(|rating| rating.is_in_use);
    let names = if names.is_empty() { NONE } else { &names };
    is_needed.then(|| format!("export CLAUDE_METERED_MITIGATE={names}"))
}

/// What would help most, for a page or a message.
pub(super) fn best(advice: &Advice) -> Vec<String> {
    let total = advice.report.spending.bill.total.cost;
    let first = advice.steps().first().map(|step| with_cost(step, total));
    let to_drop =
        advice.ratings.iter().filter(|rating| rating.is_in_use && rating.objection.is_some());
    let to_drop = to_drop
        .map(|rating| format!("`{}` is in use. {}", rating.switch.name, verdict(rating, total)));
    let line = export_line(advice).map(|line| format!("The line to keep: `{line}`"));
    let ending = line.unwrap_or_else(|| LEAVE_THEM.to_owned());
    first.into_iter().chain(to_drop).chain([ending]).collect()
}

fn with_cost(step: &Step, total: Usd) -> String {
    let Step::Habit(Finding { subject, cost, .. }) = step else { return sentence(step) };
    let share = percent(cost.and_then(|cost| cost.share_of(total)));
    format!("{share} went on {}. {}", inert(&names::subject(subject)), sentence(step))
}

pub(super) fn verdict(rating: &Rating, total: Usd) -> String {
    let &Rating { switch: Mitigation { price, .. }, saves, is_in_use, objection, .. } = rating;
    let share = percent(saves.and_then(|saves| saves.share_of(total)));
    let reason = match objection {
        None if is_in_use => format!("although {price}"),
        None => format!("{share} of the cost, but {price}"),
        Some(objection) => match objection {
            Objection::SavesLittle if saves == Some(Usd(0)) => "there is nothing to save".into(),
            Objection::SavesLittle => format!("it saves {share}, and {price}"),
            Objection::CostsMore if is_in_use => "it now costs more than it saves".into(),
            Objection::CostsMore => format!("it costs more than it saves, as {price}"),
            Objection::TooFewRequests => {
                format!("{share}, but it takes {MIN_REQUESTS} requests to tell")
            }
            Objection::Unpriced => "history can't price it".into(),
            Objection::Failed => "it did not work when you last used it".into(),
            Objection::NeedsVersion(version) => format!("it needs Claude Code {version}"),
            Objection::UpdateInstead => "an update saves nearly as much".into(),
            Objection::HasAnHour => "your cache lasts an hour without it".into(),
            Objection::Covered(other) => format!("`{other}` does the same"),
            Objection::Outdated => "those requests have become cheap since".into(),
        },
    };
    let action = match (is_in_use, objection) {
        (false, None) => "Use it:",
        (false, Some(_)) => "Leave it:",
        (true, None) => "Keep it,",
        (true, Some(Objection::NeedsVersion(_))) => "Update, or drop it:",
        (true, Some(_)) => "Drop it:",
    };
    let is_kept = is_in_use && objection.is_none();
    let past = match rating.has_saved {
        Some(Usd(loss @ ..0)) => &format!(" It has lost you an estimated {}.", money(Usd(-loss))),
        Some(saved) if saved.0 > 0 || is_kept => {
            &format!(" It has saved an estimated {}.", money(saved))
        }
        None if is_kept => " No like launches show yet what it saves.",
        _ => "",
    };
    format!("{action} {reason}.{past}")
}

/// The best step after a launch. If that is only a habit, the best switch follows it.
pub(super) fn for_launch(summary: &Summary, screen: Screen) -> String {
    let Summary { bill, findings, steps, .. } = summary;
    let mut out = String::new();
    if summaries_lead(bill, findings) {
        out += &screen.paragraph(&about_summaries(summary));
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

/// What summaries sent, and why. There must be some.
fn about_summaries(Summary { launch, bill, .. }: &Summary) -> String {
    let size = tokens(bill.summaries.sent_tokens() / bill.summaries.requests);
    let cause = transcript_cause(launch.client_version(), launch.model_pin.as_deref());
    let (sent, cause) = match bill.form() {
        Some(Form::Short) => ("sent a short note", None),
        _ => ("re-read an agent's whole transcript", cause),
    };
    let cause = cause.map(|cause| format!(", because {}", because(&cause))).unwrap_or_default();
    let each = format!("Each one {sent} ({size} tokens on average) to write a status label");
    format!("{} {each}{cause}.", report::other_shares(bill))
}

pub fn because(cause: &TranscriptCause) -> String {
    match cause {
        TranscriptCause::OldClient(version) => {
            format!("Claude Code {version} is older than {SHORT_SUMMARIES}")
        }
        TranscriptCause::ModelPin(variable) => format!("{} is set", inert(variable)),
    }
}

/// What it does, and at what price.
pub fn describe(Mitigation { effect, price, .. }: &Mitigation) -> String {
    match effect {
        Effect::Stops(source) => format!("Stops {source}; {price}"),
        Effect::Lengthens(Thread::Main) => format!("Keeps the cache for an hour; {price}"),
        Effect::Lengthens(Thread::Subagent) => {
            format!("Keeps subagents' caches for an hour; {price}")
        }
    }
}

pub fn list(screen: Screen) -> String {
    let indent = " ".repeat(NAME_WIDTH);
    let item = |name: &str, text: &str| {
        screen.wrap(text, &screen.paint(BOLD, format!("{name:NAME_WIDTH$}")), &indent)
    };
    let mut out = String::new();
    for switch in &mitigations::ALL {
        let Mitigation { name, variable, value, since, .. } = switch;
        let since = since.map(|version| format!(" Needs Claude Code {version}."));
        out += &item(name, &format!("{}.{}", describe(switch), since.unwrap_or_default()));
        out += &format!("{indent}{}\n", screen.paint(DIM, format!("{variable}={value}")));
    }
    out += &item(mitigations::OVERHEAD, &format!("Short for {}.", mitigations::overhead_names()));
    out += &item(NONE, "Cancels the names before it.");
    let usage = "All are off by default. Choose with `claude --mitigate summaries,titles`, or for \
                 good with `export CLAUDE_METERED_MITIGATE=summaries,titles`. To see which would pay: \
                 `claude-metered meter advice`";
    out + "\n" + &screen.wrap(&screen.prose(usage), "", "")
}
