//! `meter advice`: every switch, and whether it pays.

use super::figures::{counted, money, money_if_known, percent};
use super::text::{BAD, BOLD, COMMAND, DIM, GOOD, PLAIN, Screen, inert, sections};
use super::times;
use crate::analysis::advice::MIN_REQUESTS;
use crate::claude::mitigations::{self, NONE};
use crate::model::Usd;
use crate::model::advice::{Advice, Counsel, Rating, Reason};
use crate::model::report::Scope;

const NAME_WIDTH: usize = 11;

pub fn text(advice: &Advice, scope: &Scope, screen: Screen) -> String {
    let (requests, cost) = (counted(advice.total.requests, "request"), money(advice.total.cost));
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
            Counsel::Drop | Counsel::Failing => BAD,
            Counsel::Leave(_) => PLAIN,
        };
        let start =
            screen.paint(style, format!("  {:NAME_WIDTH$}  {amount:>width$}", rating.mitigation));
        let sentence = screen.prose(&sentence(rating, advice.total.cost));
        items += &match screen.is_narrow() {
            true => format!("{start}\n{}", screen.wrap(&sentence, "    ", "    ")),
            false => {
                screen.wrap(&sentence, &format!("{start}  "), &" ".repeat(NAME_WIDTH + width + 6))
            }
        };
    }
    let ending = match export_line(advice) {
        Some(line) => {
            screen.headline("The line to keep in your shell's rc file:")
                + &screen.paint(COMMAND, line)
                + "\n"
        }
        None => screen.headline("No switch would pay, so leave it as it is."),
    };
    sections([title, items, ending])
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

/// The one thing that would help most, for a page or a message.
pub(super) fn best(advice: &Advice) -> String {
    let changes = |rating: &&Rating| {
        matches!(rating.counsel, Counsel::Use | Counsel::Drop | Counsel::Failing)
    };
    match advice.ratings.iter().find(changes) {
        Some(rating) => format!(
            "The switch `{}` saves {}, net. {}",
            rating.mitigation,
            money_if_known(rating.saves),
            sentence(rating, advice.total.cost)
        ),
        None => "No new switch would pay.".to_owned(),
    }
}

pub(super) fn sentence(rating: &Rating, total: Usd) -> String {
    let share = percent(rating.saves.and_then(|saves| saves.share_of(total)));
    let price = mitigations::named(rating.mitigation).map_or("", |switch| switch.price);
    let past = match rating.has_saved {
        Some(Usd(loss @ ..0)) => {
            format!(" It has cost an estimated {} more than it saved.", money(Usd(-loss)))
        }
        Some(saved) => format!(" It has saved an estimated {}.", money(saved)),
        None if rating.counsel == Counsel::Keep => {
            " No like launches show yet what it saves.".to_owned()
        }
        None => String::new(),
    };
    let verdict = match rating.counsel {
        Counsel::Use => format!("Use it: {share} of the cost, but {price}"),
        Counsel::Keep => format!("Keep it, although {price}"),
        Counsel::Drop => "Drop it: it now costs more than it saves".to_owned(),
        Counsel::Failing => "Drop it: it did not work in your last launch".to_owned(),
        Counsel::Leave(reason) => format!("Leave it: {}", why_not(reason, rating, &share, price)),
    };
    format!("{verdict}.{past}")
}

fn why_not(reason: Reason, rating: &Rating, share: &str, price: &str) -> String {
    match reason {
        Reason::SavesLittle if rating.saves == Some(Usd(0)) => {
            "there is nothing to save".to_owned()
        }
        Reason::SavesLittle => format!("only {share}, and {price}"),
        Reason::CostsMore => format!("it costs more than it saves, as {price}"),
        Reason::TooFewRequests => format!("{share}, but it takes {MIN_REQUESTS} requests to tell"),
        Reason::Unpriced => "history can't price it".to_owned(),
        Reason::NeedsVersion(version) => format!("it needs Claude Code {version}, so update first"),
        Reason::Covered(other) => format!("`{other}` does the same"),
        Reason::Outdated => "those requests have become cheap since".to_owned(),
    }
}
