//! `meter advice`: every switch, and whether it pays.

use super::figures::{counted, money, money_if_known, percent};
use super::summary::caution;
use super::text::{BAD, BOLD, COMMAND, DIM, GOOD, OVERHEAD, PLAIN, Screen, inert, sections};
use super::{names, report, steps, times};
use crate::analysis::advice::{MIN_REQUESTS, MIN_SHARE};
use crate::claude::mitigations::{self, Effect, NONE};
use crate::claude::sources::SHORT_SUMMARIES;
use crate::model::advice::{Advice, Counsel, Rating, Reason};
use crate::model::{Cause, Finding, Subject, Usd};

const NAME_WIDTH: usize = 11;

pub fn text(advice: &Advice, screen: Screen) -> String {
    let (scope, total) = (&advice.report.scope, advice.report.tally.total);
    let (requests, cost) = (counted(total.requests, "request"), money(total.cost));
    let title = format!(
        "What each switch saves, net, on {requests} and an est. {}",
        screen.paint(BOLD, cost)
    );
    let title = screen.headline(&title)
        + &screen.paint(DIM, screen.wrap(&inert(&times::scope(scope)), "", ""));

    let amounts: Vec<String> = advice.ratings.iter().map(|r| money_if_known(r.saves)).collect();
    let width = amounts.iter().map(String::len).max().unwrap_or(0);
    let mut items = String::new();
    for (rating, amount) in advice.ratings.iter().zip(amounts) {
        let style = match rating.counsel {
            Counsel::Use | Counsel::Keep => GOOD.bold(),
            Counsel::Drop(_) => BAD,
            Counsel::Leave(_) => PLAIN,
        };
        let start =
            screen.paint(style, format!("  {:NAME_WIDTH$}  {amount:>width$}", rating.mitigation));
        let sentence = screen.prose(&sentence(rating, total.cost));
        items +=
            &screen.wrap(&sentence, &format!("{start}  "), &" ".repeat(NAME_WIDTH + width + 6));
    }
    let ending = match export_line(advice) {
        Some(line) => {
            screen.headline("The line to keep in your shell's rc file:")
                + &screen.paint(COMMAND, line)
                + "\n"
        }
        None if update(advice).is_some() => {
            screen.headline("Update, and leave the switches as they are.")
        }
        None => screen.headline("No switch would pay, so leave it as it is."),
    };
    let others = update(advice).into_iter().chain(beyond_switches(advice));
    let others = others.map(|text| screen.paragraph(&screen.prose(&text)));
    let cautions = report::gaps_and_cautions(&advice.report);
    let cautions = cautions.iter().map(|text| caution(text, OVERHEAD, screen));
    sections([title, items, others.chain(cautions).collect(), ending])
}

/// `None` if no switch is in use and none should be.
pub(super) fn export_line(advice: &Advice) -> Option<String> {
    let has = |name: &str, test: fn(Counsel) -> bool| {
        advice.ratings.iter().any(|rating| rating.mitigation == name && test(rating.counsel))
    };
    let wanted = mitigations::ALL.iter().filter(|switch| has(switch.name, Counsel::is_recommended));
    let names = match mitigations::names(wanted) {
        names if !names.is_empty() => names,
        _ if advice.ratings.iter().any(|rating| rating.counsel.is_in_use()) => NONE.to_owned(),
        _ => return None,
    };
    Some(format!("export CLAUDE_METERED_MITIGATE={names}"))
}

/// What would help most, for a page or a message. Backticks mark commands.
pub(super) fn best(advice: &Advice) -> String {
    let first = |test: fn(Counsel) -> bool| advice.ratings.iter().find(|r| test(r.counsel));
    let total = advice.report.tally.total.cost;
    let to_use = first(|counsel| counsel == Counsel::Use).map(|rating| {
        let (name, saves) = (rating.mitigation, money_if_known(rating.saves));
        format!("The switch `{name}` saves {saves}, net. {}", sentence(rating, total))
    });
    let to_drop = first(|counsel| matches!(counsel, Counsel::Drop(_))).map(|rating| {
        format!("The switch `{}` is in use. {}", rating.mitigation, sentence(rating, total))
    });
    let habit = beyond_switches(advice).filter(|_| to_use.is_none());
    let change = update(advice).or(to_use).or(to_drop);
    let change = change.unwrap_or_else(|| "No new switch would pay.".to_owned());
    let line = export_line(advice).map(|line| format!("The line to keep: `{line}`"));
    [Some(change), habit, line].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn update(advice: &Advice) -> Option<String> {
    let helps = advice.ratings.iter().any(|r| r.counsel == Counsel::Leave(Reason::UpdateInstead));
    helps.then(|| {
        format!(
            "Run `claude update`: from {SHORT_SUMMARIES} on, a summary sends only a short note."
        )
    })
}

/// The largest hidden cost that no switch, or none that pays, would stop.
fn beyond_switches(advice: &Advice) -> Option<String> {
    let share = |finding: &Finding| finding.cost?.share_of(advice.report.tally.total.cost);
    let is_recommended = |name: &str| {
        advice.ratings.iter().any(|r| r.mitigation == name && r.counsel == Counsel::Use)
    };
    let has_switch = |finding: &Finding| {
        mitigations::ALL.iter().any(|switch| match (&finding.subject, switch.effect) {
            (Subject::Requests(source), Effect::Stops(stopped)) => source == stopped,
            (Subject::Rebuilds(thread, Cause::Expired), Effect::Lengthens(lengthened)) => {
                *thread == lengthened && is_recommended(switch.name)
            }
            _ => false,
        })
    };
    let mut findings = advice.report.findings.iter();
    let largest = findings.find(|f| share(f) >= Some(MIN_SHARE) && !has_switch(f))?;
    let remedy = match &largest.subject {
        Subject::Requests(_) => "No switch stops these requests.",
        Subject::Rebuilds(thread, cause) => steps::habit(*thread, cause),
    };
    let subject = names::subject(&largest.subject);
    Some(format!("{} went on {}. {remedy}", percent(share(largest)), inert(&subject)))
}

pub(super) fn sentence(rating: &Rating, total: Usd) -> String {
    let share = percent(rating.saves.and_then(|saves| saves.share_of(total)));
    let price = mitigations::named(rating.mitigation).map_or("", |switch| switch.price);
    let past = match rating.has_saved {
        Some(Usd(loss @ ..0)) => format!(" It has lost you an estimated {}.", money(Usd(-loss))),
        Some(Usd(0)) if rating.counsel != Counsel::Keep => String::new(),
        Some(saved) => format!(" It has saved an estimated {}.", money(saved)),
        None if rating.counsel == Counsel::Keep => {
            " No like launches show yet what it saves.".to_owned()
        }
        None => String::new(),
    };
    let verdict = match rating.counsel {
        Counsel::Use => format!("Use it: {share} of the cost, but {price}"),
        Counsel::Keep => format!("Keep it, although {price}"),
        Counsel::Drop(Reason::CostsMore) => "Drop it: it now costs more than it saves".to_owned(),
        Counsel::Drop(Reason::NeedsVersion(version)) => {
            format!("Update, or drop it: it needs Claude Code {version}")
        }
        Counsel::Drop(reason) => format!("Drop it: {}", why_not(reason, rating, &share, price)),
        Counsel::Leave(reason) => format!("Leave it: {}", why_not(reason, rating, &share, price)),
    };
    format!("{verdict}.{past}")
}

fn why_not(reason: Reason, rating: &Rating, share: &str, price: &str) -> String {
    match reason {
        Reason::SavesLittle if rating.saves == Some(Usd(0)) => {
            "there is nothing to save".to_owned()
        }
        Reason::SavesLittle => format!("it saves {share}, and {price}"),
        Reason::CostsMore => format!("it costs more than it saves, as {price}"),
        Reason::TooFewRequests => format!("{share}, but it takes {MIN_REQUESTS} requests to tell"),
        Reason::Unpriced => "history can't price it".to_owned(),
        Reason::Failed => "it did not work when you last used it".to_owned(),
        Reason::NeedsVersion(version) => format!("it needs Claude Code {version}, so update first"),
        Reason::UpdateInstead => "an update saves nearly as much".to_owned(),
        Reason::HasAnHour => "your cache lasts an hour without it".to_owned(),
        Reason::Covered(other) => format!("`{other}` does the same"),
        Reason::Outdated => "those requests have become cheap since".to_owned(),
    }
}
