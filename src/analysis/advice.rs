//! Weighs every mitigation on history: what it would have saved, and what it has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::{ToSpan, ZonedDateTime};

use super::findings::SUMMARIES_MATTER;
use super::steps::transcript_cause;
use crate::claude::mitigations::{self, Effect, Mitigation};
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::advice::{Advice, Counsel, Rating, Reason};
use crate::model::report::Cell;
use crate::model::{HourCache, Launch, LaunchKind, Thread, Totals, Usd};

/// How far back advice looks, today included, unless it is told otherwise.
pub const DAYS: u16 = 30;

/// A longer lifetime often costs more, so it takes this much history, and this net share of cost.
pub const MIN_REQUESTS: u64 = 100;
const MIN_SHARE: f64 = 0.02;

pub fn first_day_ms(now: &ZonedDateTime) -> i64 {
    let first_day = now.saturating_sub((i32::from(DAYS) - 1).days());
    first_day.start_of_day().unwrap_or(first_day).timestamp().as_millisecond()
}

pub fn hour_cache_counsel(saves: Usd, total: &Totals) -> Counsel {
    match saves.share_of(total.cost) {
        _ if saves.0 < 0 => Counsel::Leave(Reason::CostsMore),
        share if share < Some(MIN_SHARE) => Counsel::Leave(Reason::SavesLittle),
        _ if total.requests < MIN_REQUESTS => Counsel::Leave(Reason::TooFewRequests),
        _ => Counsel::Use,
    }
}

/// What one launch spent within the range.
#[derive(Default)]
pub struct Spending {
    pub total: Totals,
    by_source: BTreeMap<String, Usd>,
    /// By `Thread`.
    pub hour_cache: [HourCache; 2],
}

impl Spending {
    pub fn add(&mut self, cell: &Cell) {
        self.total += cell.totals;
        *super::entry(&mut self.by_source, cell.source) += cell.totals.cost;
    }
}

/// The cost of one source, and that of everything else, in some launches.
#[derive(Clone, Copy, Default)]
struct Costs {
    source: Usd,
    rest: Usd,
}

/// What history shows of one mitigation.
#[derive(Default)]
struct Record {
    /// The interactive launches that did without it, and those in which it worked. Each is split
    /// by whether summaries were whole transcripts, so that an update is not taken for a saving.
    without: [Costs; 2],
    with: [Option<Usd>; 2],
    /// What its source cost in all launches.
    spent: Usd,
    hour_cache: HourCache,
}

pub struct Adviser {
    now_ms: i64,
    total: Totals,
    records: [Record; mitigations::ALL.len()],
    /// The user's newest launch, which shows the client and the mitigations that are in use.
    newest: Option<Launch>,
}

impl Adviser {
    pub fn new(now_ms: i64) -> Self {
        Self { now_ms, total: Totals::default(), records: Default::default(), newest: None }
    }

    pub fn add(&mut self, launch: &Launch, spending: &Spending) {
        self.total += spending.total;
        // Only an interactive session makes the requests that a switch stops.
        let is_interactive = spending.by_source.keys().any(|s| sources::is_interactive(s));
        for (switch, record) in mitigations::ALL.iter().zip(&mut self.records) {
            let source = match switch.effect {
                Effect::Stops(source) => source,
                Effect::Lengthens(thread) => {
                    record.add_hour_cache(switch, launch, spending, thread);
                    continue;
                }
            };
            let cost = spending.by_source.get(source).copied().unwrap_or_default();
            let (form, rest) = (form_of(launch, source), Usd(spending.total.cost.0 - cost.0));
            record.spent += cost;
            let is_stopped = || alike(switch).any(|other| works(other, launch));
            if is_interactive && works(switch, launch) {
                *record.with[form].get_or_insert_default() += rest;
            } else if (is_interactive || cost.0 > 0) && !is_stopped() {
                record.without[form].source += cost;
                record.without[form].rest += rest;
            }
        }
        let recency =
            |l: &Launch| (l.started_ms <= self.now_ms, l.kind == LaunchKind::Direct, l.started_ms);
        if spending.total.requests > 0 && self.newest.as_ref().map(recency) < Some(recency(launch))
        {
            self.newest = Some(launch.clone());
        }
    }

    /// `chosen` are the mitigations that a launch would use now.
    pub fn finish(self, chosen: &[&Mitigation]) -> Advice {
        let mut ratings = Vec::<Rating>::new();
        let is_in_use = |switch: &Mitigation| {
            chosen.contains(&switch) || self.newest.iter().any(|l| l.has_chosen(switch.name))
        };
        for (switch, record) in mitigations::ALL.iter().zip(&self.records) {
            let (saves, has_saved) = record.savings(switch);
            let is_enough = |other: &&Mitigation| {
                let is_advised =
                    ratings.iter().any(|r| r.mitigation == other.name && r.counsel == Counsel::Use);
                is_advised || (is_in_use(other) && !self.is_failing(other))
            };
            let counsel = match (is_in_use(switch), saves) {
                (true, _) if self.is_failing(switch) => Counsel::Failing,
                (true, Some(Usd(..0))) => Counsel::Drop,
                (true, _) => Counsel::Keep,
                (false, None) => Counsel::Leave(Reason::Unpriced),
                (false, Some(saves)) => match alike(switch).find(is_enough) {
                    Some(other) => Counsel::Leave(Reason::Covered(other.name)),
                    None => self.counsel(switch, record, saves),
                },
            };
            ratings.push(Rating { mitigation: switch.name, saves, has_saved, counsel });
        }
        ratings.sort_by_key(|rating| Reverse(rating.saves.unwrap_or_default()));
        Advice { total: self.total, ratings }
    }

    fn is_failing(&self, switch: &Mitigation) -> bool {
        let Some(newest) = &self.newest else { return false };
        newest.has_failed(switch.name) || is_too_old(switch, newest)
    }

    /// For a mitigation that is not in use.
    fn counsel(&self, switch: &Mitigation, record: &Record, saves: Usd) -> Counsel {
        let counsel = match (switch.effect, &self.newest) {
            (Effect::Lengthens(_), _) => hour_cache_counsel(saves, &self.total),
            (Effect::Stops(_), None) => Counsel::Leave(Reason::SavesLittle),
            (Effect::Stops(source), Some(newest)) => {
                let least = if source == AGENT_SUMMARY { SUMMARIES_MATTER } else { MIN_SHARE };
                let matters = |cost: Usd| cost.share_of(self.total.cost) >= Some(least);
                let form = form_of(newest, source);
                match Usd(saves.0 - record.without[1 - form].source.0) {
                    _ if !matters(saves) => Counsel::Leave(Reason::SavesLittle),
                    still_spent if !matters(still_spent) => Counsel::Leave(Reason::Outdated),
                    _ => Counsel::Use,
                }
            }
        };
        // A lifetime is worth keeping in the line for the day of an update. Summaries can't wait.
        let has_stand_in = alike(switch).count() > 1;
        match switch.since {
            Some(since) if counsel == Counsel::Use && has_stand_in && self.is_failing(switch) => {
                Counsel::Leave(Reason::NeedsVersion(since))
            }
            _ => counsel,
        }
    }
}

impl Record {
    fn add_hour_cache(
        &mut self,
        switch: &Mitigation,
        launch: &Launch,
        spending: &Spending,
        thread: Thread,
    ) {
        let mut hour_cache = spending.hour_cache[thread as usize];
        // A subscription has an hour by itself, which is none of the switch's doing.
        match launch.has_chosen(switch.name) && !is_too_old(switch, launch) {
            true => *self.with[0].get_or_insert_default() += spending.total.cost,
            false => hour_cache.has_saved = Usd(0),
        }
        self.hour_cache += hour_cache;
    }

    /// What it would save in all launches, and the part of that which it has saved.
    fn savings(&self, switch: &Mitigation) -> (Option<Usd>, Option<Usd>) {
        let was_used = self.with.iter().any(Option::is_some);
        if let Effect::Lengthens(_) = switch.effect {
            let HourCache { would_save, has_saved, priced, unpriced } = self.hour_cache;
            let saves = (priced > 0 || unpriced == 0).then_some(Usd(would_save.0 + has_saved.0));
            return (saves, saves.and(was_used.then_some(has_saved)));
        }
        // At the rate that such launches paid without it.
        let estimates = self.with.iter().zip(&self.without).filter_map(|(with, without)| {
            Some(with.as_ref()?.dollars() * without.source.share_of(without.rest)?)
        });
        let has_saved = estimates.reduce(|a, b| a + b).map(Usd::from_dollars);
        let is_known = !was_used || has_saved.is_some() || self.spent.0 > 0;
        (is_known.then_some(Usd(self.spent.0 + has_saved.unwrap_or_default().0)), has_saved)
    }
}

/// The switches with the same effect, this one included.
fn alike(switch: &Mitigation) -> impl Iterator<Item = &'static Mitigation> {
    mitigations::ALL.iter().filter(|other| other.effect == switch.effect)
}

fn is_too_old(switch: &Mitigation, launch: &Launch) -> bool {
    let version = launch.client_version();
    version.is_some() && !switch.is_honoured_by(version)
}

/// Whether the launch chose the switch, and nothing shows that it had no effect.
pub fn works(switch: &Mitigation, launch: &Launch) -> bool {
    launch.has_chosen(switch.name) && !launch.has_failed(switch.name) && !is_too_old(switch, launch)
}

/// 1 for summaries where they send whole transcripts, and otherwise 0.
fn form_of(launch: &Launch, source: &str) -> usize {
    let cause = || transcript_cause(launch.client_version(), launch.model_pin.as_deref());
    usize::from(source == AGENT_SUMMARY && cause().is_some())
}
