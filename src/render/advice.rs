//! The switches and what would help, in the same words for every output. Backticks mark commands.

use super::bill::{caution, largest_part};
use super::text::{BAD, BOLD, COMMAND, DIM, GOOD, OVERHEAD, PLAIN, Screen, sections};
use super::{names, report};
use crate::analysis::WORTH_COMPACTING;
use crate::analysis::advice::{Advice, MIN_REQUESTS, Objection, Rating};
use crate::analysis::advice::{TranscriptCause, cause_in, summaries_matter};
use crate::analysis::report::Report;
use crate::claude::mitigations::{self, COMPACT_WINDOW, Effect, Mitigation, NONE};
use crate::claude::sources::{AGENT_SUMMARY, SHORT_SUMMARIES};
use crate::model::figures::{counted, duration, inert, money, money_if_known, percent, tokens};
use crate::model::{Cause, Finding, Form, Part, Step, Subject, Summary, Thread, Usd};

const NAME_WIDTH: usize = 13;
const LEAVE_THEM: &str = "Leave the switches as they are.";

/// `meter advice`: what would save most, and whether each switch pays.
pub fn text(report: &Report, screen: Screen) -> String {
    let (advice, total) = (&report.advice, report.spending.bill.total);
    let (requests, cost) =
        (counted(total.requests, "request"), screen.paint(BOLD, money(total.cost)));
    let title = format!("What each switch saves, net, on {requests} and an est. {cost}");

    let (idle, ratings): (Vec<_>, Vec<_>) = advice.ratings.iter().partition(|rating| {
        let is_little =
            matches!(rating.objection, Some(Objection::SavesLittle | Objection::Covered(_)));
        !rating.is_in_use && (is_little || rating.saves == Some(Usd(0)))
    });
    let amounts = ratings.iter().map(|rating| money_if_known(figure(rating)));
    let width = amounts.clone().map(|amount| amount.len()).max().unwrap_or(0);
    let items = ratings.iter().zip(amounts).map(|(rating, amount)| {
        let style = match rating.objection {
            None => GOOD.bold(),
            Some(_) if rating.is_in_use => BAD,
            Some(_) => PLAIN,
        };
        let start = format!("  {:NAME_WIDTH$}{amount:>width$}  ", rating.switch.name);
        let words = screen.prose(&verdict(rating, total.cost));
        screen.wrap(&words, &screen.paint(style, &start), &" ".repeat(start.len()))
    });
    let idle = mitigations::names(idle.iter().map(|rating| rating.switch)).replace(',', ", ");
    let idle = (!idle.is_empty()).then(|| format!("Little or nothing more to save: {idle}."));
    let items = items.chain(idle.map(|text| screen.paragraph(&text)));
    // The first step leads, and the switches have their lines above.
    let others = advice.steps.iter().skip(1).filter(|s| !matches!(s, Step::Switch { .. }));
    let others = others.map(|step| screen.paragraph(&screen.prose(&with_cost(step, total.cost))));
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
    let lead = lead(report).iter().map(|text| screen.headline(&screen.prose(text))).collect();
    sections([
        lead,
        report::title(&title, report, screen),
        items.collect(),
        remarks.collect(),
        ending,
    ])
}

/// Of a switch that is in use, what it has saved. Of any other, what it would.
fn figure(rating: &Rating) -> Option<Usd> {
    if rating.is_in_use { rating.has_saved.or(rating.saves) } else { rating.saves }
}

/// The one action that saves most, and why summaries are expensive if they are.
pub fn lead(report: &Report) -> Vec<String> {
    let (advice, bill) = (&report.advice, &report.spending.bill);
    let step = advice.steps.first().map(|step| with_cost(step, bill.total.cost));
    let action = step.or_else(|| match largest_part(bill)? {
        (Part::Conversation, text) => Some(text + " `/clear` between tasks keeps that down."),
        (Part::Prefix, text) => Some(text + " `/context` shows what is in them."),
        (_, text) => Some(text),
    });
    let cause = advice
        .transcript_cause
        .as_ref()
        .map(|cause| format!("Summaries re-read whole transcripts, because {}.", because(cause)));
    action.into_iter().chain(cause).collect()
}

/// `None` if no switch is in use and none should be.
pub(super) fn export_line(advice: &Advice) -> Option<String> {
    let names = advice.recommended();
    let is_needed = !names.is_empty() || advice.ratings.iter().any(|rating| rating.is_in_use);
    let names = if names.is_empty() { NONE } else { &names };
    is_needed.then(|| format!("export CLAUDE_METERED_MITIGATE={names}"))
}

/// What would help most, for a page or a message.
pub(super) fn best(report: &Report) -> Vec<String> {
    let (advice, total) = (&report.advice, report.spending.bill.total.cost);
    let to_drop =
        advice.ratings.iter().filter(|rating| rating.is_in_use && rating.objection.is_some());
    let to_drop = to_drop
        .map(|rating| format!("`{}` is in use. {}", rating.switch.name, verdict(rating, total)));
    let line = export_line(advice).map(|line| format!("The line to keep: `{line}`"));
    let ending = line.unwrap_or_else(|| LEAVE_THEM.to_owned());
    lead(report).into_iter().chain(to_drop).chain([ending]).collect()
}

fn with_cost(step: &Step, total: Usd) -> String {
    let subject = match step {
        Step::Habit(Finding { subject, .. }) => names::subject(subject),
        Step::Update(_) => AGENT_SUMMARY.to_owned(),
        _ => return sentence(step),
    };
    let (cost, share) = (money(step.worth()), percent(step.worth().share_of(total)));
    format!("{cost} ({share}) went on {}. {}", inert(&subject), sentence(step))
}

pub(super) fn verdict(rating: &Rating, total: Usd) -> String {
    let &Rating { switch, saves, is_in_use, objection, .. } = rating;
    let price = switch.price;
    let share = percent(saves.and_then(|saves| saves.share_of(total)));
    let reason = match objection {
        None if is_in_use => format!("although {price}"),
        None => format!("{share} of the cost, but {price}"),
        Some(objection) => match objection {
            Objection::SavesLittle if saves == Some(Usd(0)) => "there is nothing to save".into(),
            Objection::SavesLittle => format!("it saves {share}, and {price}"),
            Objection::CostsMore if switch.stops().is_some() => {
                "those requests keep the cache alive, which saves more than they cost".into()
            }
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
    let past = match rating.has_saved {
        _ if !is_in_use => "",
        Some(saved) if saved.0 < 0 => " The figure is what it has lost you, as an estimate.",
        Some(saved) if saved.0 > 0 => " The figure is what it has saved, as an estimate.",
        None if objection.is_none() => " History can't tell what it has saved.",
        _ => "",
    };
    format!("{action} {reason}.{past}")
}

/// The first step after a launch, the first with a command, and any on summaries or compacting.
pub(super) fn for_launch(summary: &Summary, screen: Screen) -> String {
    let Summary { bill, steps, .. } = summary;
    let first_command = steps.iter().position(Step::has_command);
    let is_always_shown = |step: &Step| match step {
        Step::Switch { mitigation, .. } => mitigations::named(mitigation).is_some_and(|switch| {
            matches!(switch.effect, Effect::Stops(AGENT_SUMMARY) | Effect::Compacts)
        }),
        step => matches!(step, Step::Update(_)),
    };
    let mut out = String::new();
    if summaries_matter(bill) {
        out += &screen.paragraph(&about_summaries(summary));
    }
    for (place, step) in steps.iter().enumerate() {
        if place == 0 || Some(place) == first_command || is_always_shown(step) {
            out += &screen.paragraph(&screen.prose(&sentence(step)));
        }
    }
    out
}

pub(super) fn sentence(step: &Step) -> String {
    let (mitigation, saves, days, list) = match step {
        Step::Update(_) => {
            return "An update would shrink summaries: `claude update` (you lose nothing)".into();
        }
        Step::Pauses { thread, lifetime_ms, saves } => {
            return pauses(*thread, *lifetime_ms, *saves);
        }
        Step::Habit(finding) => return habit(&finding.subject).to_owned(),
        Step::Switch { mitigation, saves, days, list } => (mitigation, saves, days, list),
    };
    let switch = mitigations::named(mitigation).expect("a step names a switch of ours");
    let change = match switch.effect {
        Effect::Stops(source) => &format!("Stopping {source}"),
        Effect::Lengthens(Thread::Main) => "A one-hour cache",
        Effect::Lengthens(Thread::Subagent) => "A one-hour cache for subagents",
        Effect::Compacts => &format!("Compacting at {} tokens", tokens(COMPACT_WINDOW)),
    };
    let outcome = match saves.0 {
        ..0 => format!("cost {} more", money(Usd(-saves.0))),
        _ if switch.effect == Effect::Compacts => format!("saved about {}", money(*saves)),
        _ => format!("saved {}", money(*saves)),
    };
    let period = days.map(|days| format!(" in the last {days} days")).unwrap_or_default();
    let command =
        list.as_ref().map(|list| format!(": `claude --mitigate {list}` ({})", switch.price));
    format!("{change} would have {outcome}{period}{}", command.as_deref().unwrap_or("."))
}

fn pauses(thread: Thread, lifetime_ms: i64, saves: Usd) -> String {
    let (lifetime, saves, size) = (duration(lifetime_ms), money(saves), tokens(WORTH_COMPACTING));
    match thread {
        Thread::Main => format!(
            "Your cache lasts {lifetime}. Run `/compact` before a longer pause if you are past \
             {size} tokens, or would run it afterwards: that would have saved about {saves} (you \
             lose detail)."
        ),
        Thread::Subagent => format!(
            "An agent's cache lasts {lifetime}, and longer waits cost {saves}. Answer its \
             questions promptly, and keep longer commands out of agents."
        ),
    }
}

fn habit(subject: &Subject) -> &'static str {
    let Subject::Rebuilds(_, cause) = subject else {
        return "No switch stops these requests.";
    };
    match cause {
        Cause::Model => {
            "Each model has its own cache, so choose with `/model` right after `/clear`."
        }
        Cause::Effort => "A new effort level empties the cache, so set `/effort` before you start.",
        Cause::FastMode => {
            "Fast mode has its own cache, at twice the price, so set `/fast` before you start."
        }
        Cause::Uncached => {
            "The conversation is not being cached, so have your gateway pass every \
             `cache_control` on, and check that DISABLE_PROMPT_CACHING is not set."
        }
        _ => {
            "A change of tools or instructions empties the cache, so set up MCP servers, plugins \
             and settings before you start."
        }
    }
}

/// What summaries sent, and why. There must be some.
fn about_summaries(Summary { launch, bill, .. }: &Summary) -> String {
    let size = tokens(bill.summaries.sent_tokens() / bill.summaries.requests);
    let cause = cause_in(launch);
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
        TranscriptCause::ModelPin(name) => {
            format!("{} is set (without it, they are short)", inert(name))
        }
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
        Effect::Compacts => format!("Compacts at {} tokens; {price}", tokens(COMPACT_WINDOW)),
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
    out +=
        &item(mitigations::OVERHEAD, &format!("Short for {}.", mitigations::IN_OVERHEAD.join(",")));
    out += &item(NONE, "Cancels the names before it.");
    let usage = "All are off by default. Choose with `claude --mitigate summaries,titles`, or for \
                 good with `export CLAUDE_METERED_MITIGATE=summaries,titles`. To see which would pay: \
                 `claude-metered meter advice`";
    out + "\n" + &screen.wrap(&screen.prose(usage), "", "")
}
