//! What history shows of one mitigation: what it would have saved, and what it has.

use std::collections::BTreeMap;

use super::steps::transcript_cause;
use crate::claude::mitigations::{self, Effect, Mitigation};
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::report::Cell;
use crate::model::{Form, HourCache, Launch, LaunchKind, Thread, Totals, Usd, Version};

/// What one launch spent within the range.
#[derive(Default)]
pub struct Spending {
    pub total: Totals,
    /// The part that could be examined for rebuilds.
    pub examined: Totals,
    by_source: BTreeMap<String, Usd>,
    /// Only an interactive session makes the requests that a switch stops.
    is_interactive: bool,
    /// By `Thread`.
    pub hour_cache: [HourCache; 2],
}

impl Spending {
    pub fn add(&mut self, cell: &Cell) {
        self.total += cell.totals;
        if cell.rebuilt.unknown < cell.totals.requests {
            self.examined += cell.totals;
        } else if let Some(thread) = sources::thread(cell.source) {
            self.hour_cache[thread as usize].unpriced += cell.rebuilt.unknown;
        }
        self.is_interactive = self.is_interactive || sources::is_interactive(cell.source);
        *super::entry(&mut self.by_source, cell.source) += cell.totals.cost;
    }
}

/// Launches whose summaries had the same form, so that an update is not taken for a saving.
#[derive(Default)]
struct LikeLaunches {
    /// Without the switch, the cost of its source and that of everything else.
    source: Usd,
    rest: Usd,
    /// The cost of those in which it worked.
    with_switch: Option<Usd>,
}

/// A launch that could show whether the switch works.
struct Test {
    started_ms: i64,
    version: Option<Version>,
    has_failed: bool,
}

pub struct TrackRecord {
    pub switch: &'static Mitigation,
    /// How many launches chose it.
    pub launches: u64,
    newest_test: Option<Test>,
    /// By `Form`.
    like_launches: [LikeLaunches; 2],
    /// What its source cost in all launches.
    spent: Usd,
    hour_cache: HourCache,
    /// Whether a launch had an hour's cache without the switch, as a subscription does.
    had_an_hour_anyway: bool,
}

impl TrackRecord {
    pub fn new(switch: &'static Mitigation) -> Self {
        Self {
            switch,
            launches: 0,
            newest_test: None,
            like_launches: Default::default(),
            spent: Usd(0),
            hour_cache: HourCache::default(),
            had_an_hour_anyway: false,
        }
    }

    pub fn add(&mut self, launch: &Launch, spending: &Spending) {
        if launch.has_chosen(self.switch.name) {
            self.add_use(launch, spending);
        }
        match self.switch.effect {
            Effect::Stops(source) => self.add_requests(launch, spending, source),
            Effect::Lengthens(thread) => self.add_hour_cache(launch, spending, thread),
        }
    }

    fn add_use(&mut self, launch: &Launch, spending: &Spending) {
        self.launches += 1;
        let has_failed = launch.has_failed(self.switch.name);
        let is_test = match self.switch.effect {
            Effect::Stops(_) => spending.is_interactive,
            Effect::Lengthens(thread) => spending.hour_cache[thread as usize].priced > 0,
        };
        let is_newest = self.newest_test.iter().all(|test| test.started_ms <= launch.started_ms);
        if (has_failed || is_test) && is_newest {
            let (started_ms, version) = (launch.started_ms, launch.client_version());
            self.newest_test = Some(Test { started_ms, version, has_failed });
        }
    }

    fn add_requests(&mut self, launch: &Launch, spending: &Spending, source: &str) {
        let cost = spending.by_source.get(source).copied().unwrap_or_default();
        let rest = Usd(spending.total.cost.0 - cost.0);
        self.spent += cost;
        let mut alike = mitigations::ALL.iter().filter(|other| other.effect == self.switch.effect);
        let like = &mut self.like_launches[form_in(launch, self.switch) as usize];
        if spending.is_interactive && works(self.switch, launch) {
            *like.with_switch.get_or_insert_default() += rest;
        } else if (spending.is_interactive || cost.0 > 0)
            && !alike.any(|other| works(other, launch))
        {
            like.source += cost;
            like.rest += rest;
        }
    }

    fn add_hour_cache(&mut self, launch: &Launch, spending: &Spending, thread: Thread) {
        let mut hour_cache = spending.hour_cache[thread as usize];
        if !launch.has_chosen(self.switch.name)
            || self.switch.is_ignored_by(launch.client_version())
        {
            // Only of the user's own launches do we know the switches.
            self.had_an_hour_anyway |=
                hour_cache.has_saved.0 != 0 && launch.kind == LaunchKind::Direct;
            hour_cache.has_saved = Usd(0);
        }
        self.hour_cache += hour_cache;
    }

    /// What it would save in all launches, and the part of that which it has saved.
    pub fn savings(&self, newest: Option<&Launch>) -> (Option<Usd>, Option<Usd>) {
        if let Effect::Lengthens(_) = self.switch.effect {
            let HourCache { would_save, has_saved, priced, unpriced } = self.hour_cache;
            if priced == 0 && unpriced > 0 {
                return (None, None);
            }
            let has_saved = (self.launches > 0 && !self.had_an_hour_anyway).then_some(has_saved);
            return (Some(Usd(would_save.0 + has_saved.unwrap_or_default().0)), has_saved);
        }
        // At the rate that launches like the newest paid without it.
        let like = &self.like_launches[newest.map_or(0, |l| form_in(l, self.switch) as usize)];
        let estimate = like.with_switch.zip(like.source.share_of(like.rest));
        let has_saved = estimate.map(|(cost, rate)| Usd::from_dollars(cost.dollars() * rate));
        let has_worked = self.like_launches.iter().any(|like| like.with_switch.is_some());
        let is_known = !has_worked || has_saved.is_some() || self.spent.0 > 0;
        (is_known.then_some(Usd(self.spent.0 + has_saved.unwrap_or_default().0)), has_saved)
    }

    /// What its source cost where summaries had another form than in this launch.
    pub fn spent_unlike(&self, launch: &Launch) -> Usd {
        let other = match form_in(launch, self.switch) {
            Form::Short => Form::Transcript,
            Form::Transcript => Form::Short,
        };
        self.like_launches[other as usize].source
    }

    /// A failure that an update to `version` has mended does not count.
    pub fn has_failed_lately(&self, version: Option<Version>) -> bool {
        self.newest_test.as_ref().is_some_and(|test| {
            let is_mended =
                !self.switch.is_honoured_by(test.version) && self.switch.is_honoured_by(version);
            test.has_failed && !is_mended
        })
    }

    pub fn is_needless(&self) -> bool {
        self.had_an_hour_anyway && self.hour_cache.would_save.0 == 0
    }
}

/// Whether the launch chose the switch, and nothing shows that it had no effect.
pub fn works(switch: &Mitigation, launch: &Launch) -> bool {
    launch.has_chosen(switch.name)
        && !launch.has_failed(switch.name)
        && !switch.is_ignored_by(launch.client_version())
}

/// Only summaries have two forms.
fn form_in(launch: &Launch, switch: &Mitigation) -> Form {
    let cause = || transcript_cause(launch.client_version(), launch.model_pin.as_deref());
    match switch.stops() == Some(AGENT_SUMMARY) && cause().is_some() {
        true => Form::Transcript,
        false => Form::Short,
    }
}
