//! `meter advice`: every switch, and whether it pays.

use super::figures::{counted, money, money_if_known, percent};
use super::summary::caution;
use super::text::{BAD, BOLD, COMMAND, DIM, GOOD, OVERHEAD, PLAIN, Screen, inert, sections};
use super::{names, report, steps, times};
use crate::analysis::advice::MIN_REQUESTS;
use crate::claude::mitigations::{self, NONE};
use crate::model::advice::{Advice, Counsel, Rating, Reason, Step};
use crate::model::{Finding, Usd};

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
        None if advice.steps.contains(&Step::Update) => {
            screen.headline("Update, and leave the switches as they are.")
        }
        None => screen.headline("No switch would pay, so leave it as it is."),
    };
    // The switches have their lines above.
    let others = advice.steps.iter().filter(|step| !matches!(step, Step::Switch { .. }));
    let others = others.map(|step| screen.paragraph(&screen.prose(&with_cost(step, total.cost))));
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

/// What would help most, for a page or a message.
pub(super) fn best(advice: &Advice) -> Vec<String> {
    let total = advice.report.tally.total.cost;
    let first = advice.steps.first().map(|step| with_cost(step, total));
    let to_drop = advice.ratings.iter().filter(|rating| matches!(rating.counsel, Counsel::Drop(_)));
    let to_drop = to_drop
        .map(|rating| format!("`{}` is in use. {}", rating.mitigation, sentence(rating, total)));
    let line = export_line(advice).map(|line| format!("The line to keep: `{line}`"));
    let ending = line.unwrap_or_else(|| "Leave the switches as they are.".to_owned());
    first.into_iter().chain(to_drop).chain([ending]).collect()
}

fn with_cost(step: &Step, total: Usd) -> String {
    let Step::Habit(Finding { subject, cost, .. }) = step else { return steps::sentence(step) };
    let share = percent(cost.and_then(|cost| cost.share_of(total)));
    format!("{share} went on {}. {}", inert(&names::subject(subject)), steps::sentence(step))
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
