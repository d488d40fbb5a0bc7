//! Weighs every mitigation on history: what it would have saved, and what it has.

use std::cmp::Reverse;

use super::rebuilds::HAD_AN_HOUR;
use super::spending::Spending;
use crate::claude::mitigations::{self, Effect, Mitigation};
use crate::claude::sources::{self, AGENT_SUMMARY, COMPACT, SHORT_SUMMARIES};
use crate::model::{Bill, Finding, Form, Launch, LaunchKind, Step, Subject, Thread};
use crate::model::{Totals, Usd, Version};

/// How far back advice looks, today included, unless it is told otherwise.
pub const DAYS: u16 = 30;

/// A longer lifetime often costs more, so it takes this much history, and this net share of cost.
pub const MIN_REQUESTS: u64 = 100;
pub(super) const MIN_SHARE: f64 = 0.02;
/// Summaries are worth a remark from a smaller share on.
pub const SUMMARIES_MATTER: f64 = 0.01;

pub fn summaries_matter(bill: &Bill) -> bool {
    bill.share().cost >= Some(SUMMARIES_MATTER)
}

#[derive(Default)]
pub struct Advice {
    /// The largest saving first.
    pub ratings: Vec<Rating>,
    /// An update, each switch to take up, and a habit against the largest hidden cost that none of
    /// them would stop. What saves most comes first.
    pub steps: Vec<Step>,
    /// Why summaries send whole transcripts, if they still do and that matters.
    pub transcript_cause: Option<TranscriptCause>,
}

pub struct Rating {
    pub switch: &'static Mitigation,
    /// Net, had every launch used it. `None` where that can't be priced.
    pub saves: Option<Usd>,
    /// An estimate for the launches that did use it.
    pub has_saved: Option<Usd>,
    pub is_in_use: bool,
    /// `None` if it is recommended.
    pub objection: Option<Objection>,
}

/// What speaks against a mitigation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    SavesLittle,
    CostsMore,
    TooFewRequests,
    Unpriced,
    Failed,
    NeedsVersion(Version),
    /// A newer client does nearly as much, and takes nothing away.
    UpdateInstead,
    /// The cache lasts an hour without it, as with a subscription.
    HasAnHour,
    /// This other mitigation stops the same requests.
    Covered(&'static str),
    /// The requests were costly only on a client or a set-up that is no longer in use.
    Outdated,
}

impl Advice {
    /// `all` is the sum of `launches`, and `chosen` lists what a launch would use now.
    pub fn new(all: &Spending, launches: &[(Launch, Spending)], chosen: &str, now_ms: i64) -> Self {
        let active = launches.iter().filter(|(_, spending)| spending.bill.total.requests > 0);
        let newest = active.map(|(launch, _)| launch).max_by_key(|launch| {
            (launch.started_ms <= now_ms, launch.kind == LaunchKind::Direct, launch.started_ms)
        });
        let newest = newest.cloned().unwrap_or_default();
        let past = Past { launches, all, newest };
        let mut ratings: Vec<_> = mitigations::ALL.iter().map(|m| past.rate(m, chosen)).collect();
        // Of switches with one effect, one in use is enough, or else the mildest that would pay.
        for alike in ratings.chunk_by_mut(|a, b| a.switch.effect == b.switch.effect) {
            let mut good: Vec<_> = alike.iter_mut().filter(|r| r.objection.is_none()).collect();
            good.sort_by_key(|rating| !rating.is_in_use);
            let [best, others @ ..] = &mut good[..] else { continue };
            best.is_in_use |= past.newest.has_chosen(best.switch.name);
            for other in others.iter_mut().filter(|other| !other.is_in_use) {
                other.objection = Some(Objection::Covered(best.switch.name));
            }
        }
        ratings.sort_by_key(|rating| Reverse(rating.saves.unwrap_or_default()));
        let matters = summaries_matter(&all.bill) && all.bill.form() == Some(Form::Transcript);
        let transcript_cause = if matters { cause_in(&past.newest) } else { None };
        Self { steps: steps(&ratings, all), ratings, transcript_cause }
    }

    /// As a list that `--mitigate` accepts.
    pub fn recommended(&self) -> String {
        let is_good = |switch: &&Mitigation| {
            self.ratings.iter().any(|r| r.switch == *switch && r.objection.is_none())
        };
        mitigations::names(mitigations::ALL.iter().filter(is_good))
    }
}

fn steps(ratings: &[Rating], spending: &Spending) -> Vec<Step> {
    let update = ratings.iter().find(|r| r.objection == Some(Objection::UpdateInstead));
    let mut steps = Vec::from_iter(update.and_then(|rating| rating.saves).map(Step::Update));
    let good = ratings.iter().filter(|rating| rating.objection.is_none());
    let new = good.clone().filter(|rating| !rating.is_in_use);
    for Rating { switch, saves, .. } in new.clone() {
        // The flag replaces the variable, so it repeats what is in use.
        let wanted = good.clone().filter(|other| other.is_in_use || other.switch == *switch);
        let list = Some(mitigations::names(wanted.map(|rating| rating.switch)));
        let saves = saves.unwrap_or_default();
        steps.push(Step::Switch { mitigation: switch.name, saves, days: None, list });
    }
    let has_switch = |Finding { subject, .. }: &Finding| match subject {
        Subject::Requests(_) => mitigations::ALL.iter().any(|switch| switch.acts_on(subject)),
        Subject::Rebuilds(..) => new.clone().any(|rating| rating.switch.acts_on(subject)),
    };
    let findings = spending.findings().into_iter().filter(|finding| !has_switch(finding));
    let mut habits = findings.filter_map(|finding| spending.habit(&finding));
    let total = spending.bill.total.cost;
    steps.extend(habits.find(|habit| habit.worth().share_of(total) >= Some(MIN_SHARE)));
    steps.sort_by_key(|step| {
        let is_idle = matches!(step, Step::Habit(Finding { subject: Subject::Requests(_), .. }));
        (is_idle, Reverse(step.worth()))
    });
    steps
}

struct Past<'a> {
    launches: &'a [(Launch, Spending)],
    all: &'a Spending,
    /// The user's newest launch, which shows the client and the mitigations that are in use.
    newest: Launch,
}

impl Past<'_> {
    fn rate(&self, switch: &'static Mitigation, chosen: &str) -> Rating {
        let (saves, has_saved, drawback) = match switch.effect {
            Effect::Stops(source) => self.weigh_requests(switch, source),
            Effect::Lengthens(thread) => self.weigh_hour_cache(switch, thread),
            Effect::Compacts => self.weigh_compacting(switch),
        };
        let is_needless = matches!(drawback, Some(Objection::HasAnHour | Objection::CostsMore));
        let fault = self.failure(switch).or(if is_needless { drawback } else { None });
        let is_given = self.newest.has_chosen(switch.name);
        // A flag that was given once is only a trial, and has yet to earn its place.
        let is_settled = chosen.split(',').any(|name| name == switch.name)
            || (is_given && self.uses(switch).count() > 1);
        let is_in_use = is_settled || (is_given && fault.is_some());
        let objection = if is_in_use { fault } else { drawback.or(fault) };
        Rating { switch, saves, has_saved, is_in_use, objection }
    }

    fn uses(&self, switch: &Mitigation) -> impl Iterator<Item = &(Launch, Spending)> {
        self.launches.iter().filter(|(launch, _)| launch.has_chosen(switch.name))
    }

    /// Why the switch would have no effect now.
    fn failure(&self, switch: &Mitigation) -> Option<Objection> {
        let version = self.newest.client_version();
        if switch.is_ignored_by(version) {
            return switch.since.map(Objection::NeedsVersion);
        }
        let is_test = |(launch, spending): &&(Launch, Spending)| match switch.effect {
            _ if launch.has_failed(switch.name) => true,
            Effect::Stops(_) => spending.is_interactive(),
            Effect::Lengthens(thread) => spending.an_hour(thread).is_some(),
            Effect::Compacts => launch.has_worked(switch.name),
        };
        let (test, _) =
            self.uses(switch).filter(is_test).max_by_key(|(launch, _)| launch.started_ms)?;
        let is_mended =
            !switch.is_honoured_by(test.client_version()) && switch.is_honoured_by(version);
        (test.has_failed(switch.name) && !is_mended).then_some(Objection::Failed)
    }

    fn weigh_requests(&self, switch: &Mitigation, source: &str) -> Weight {
        let is_summary = source == AGENT_SUMMARY;
        let now = cause_in(&self.newest);
        // In launches like the newest: the cost of those with the switch, and of those without it
        // the cost of the source and of the rest. So an update is not taken for a saving.
        let (mut with_switch, mut stoppable, mut rest, mut outdated) = (None, 0, 0, 0);
        for (launch, spending) in self.launches {
            let (cost, total) = (spending.net_cost_of(source).0, spending.bill.total.cost.0);
            let stops_it =
                |other: &Mitigation| other.effect == switch.effect && other.works_in(launch);
            if is_summary && cause_in(launch).is_some() != now.is_some() {
                outdated += cost;
            } else if switch.works_in(launch) && spending.is_interactive() {
                *with_switch.get_or_insert(0) += total - cost;
            } else if (cost != 0 || spending.is_interactive())
                && !mitigations::ALL.iter().any(stops_it)
            {
                (stoppable, rest) = (stoppable + cost, rest + total - cost);
            }
        }
        let estimate = with_switch.zip(Usd(stoppable).share_of(Usd(rest)));
        let has_saved = estimate.map(|(cost, rate)| Usd((cost as f64 * rate) as i128));
        let saves = self.all.net_cost_of(source).0 + has_saved.unwrap_or_default().0;
        let least = if is_summary { SUMMARIES_MATTER } else { MIN_SHARE };
        let is_little = |cost: i128| Usd(cost).share_of(self.all.bill.total.cost) < Some(least);
        let objection = match now {
            _ if with_switch.is_some() && has_saved.is_none() && saves == 0 => {
                return (None, None, Some(Objection::Unpriced));
            }
            _ if saves < 0 => Some(Objection::CostsMore),
            _ if is_little(saves) => Some(Objection::SavesLittle),
            _ if is_little(saves - outdated) => Some(Objection::Outdated),
            Some(TranscriptCause::OldClient(_)) if is_summary => Some(Objection::UpdateInstead),
            _ => None,
        };
        (Some(Usd(saves)), has_saved, objection)
    }

    /// Nothing shows how long a conversation that was compacted would have grown.
    fn weigh_compacting(&self, switch: &Mitigation) -> Weight {
        let without = self.launches.iter().filter(|(launch, _)| !switch.works_in(launch));
        let saves: Usd = without.map(|(_, spending)| spending.saving(COMPACT)).sum();
        if saves.0 == 0 && self.uses(switch).any(|(launch, _)| launch.has_worked(switch.name)) {
            return (None, None, Some(Objection::Unpriced));
        }
        let is_little = saves.share_of(self.all.bill.total.cost) < Some(MIN_SHARE);
        (Some(saves), None, is_little.then_some(Objection::SavesLittle))
    }

    fn weigh_hour_cache(&self, switch: &Mitigation, thread: Thread) -> Weight {
        let would_save = self.all.an_hour(thread);
        let is_used = self.all.by_source.keys().any(|name| sources::thread(name) == Some(thread));
        if would_save.is_none() && is_used {
            return (None, None, Some(Objection::Unpriced));
        }
        let (mut has_saved, mut has_an_hour_anyway) = (None, false);
        for (launch, spending) in self.launches {
            let saved = spending.saving(HAD_AN_HOUR[thread as usize]);
            if launch.has_chosen(switch.name) && !switch.is_ignored_by(launch.client_version()) {
                *has_saved.get_or_insert_default() += saved;
            } else {
                // Only of the user's own launches do we know the switches.
                has_an_hour_anyway |= saved.0 != 0 && launch.kind == LaunchKind::Direct;
            }
        }
        let has_saved: Option<Usd> = if has_an_hour_anyway { None } else { has_saved };
        let saves = would_save.unwrap_or_default() + has_saved.unwrap_or_default();
        let is_needless = (has_an_hour_anyway && saves.0 == 0).then_some(Objection::HasAnHour);
        (Some(saves), has_saved, is_needless.or(against_an_hour(saves, &self.all.examined)))
    }
}

/// What a switch saves, what it has saved, and what speaks against taking it up.
type Weight = (Option<Usd>, Option<Usd>, Option<Objection>);

pub(super) fn against_an_hour(saves: Usd, examined: &Totals) -> Option<Objection> {
    match saves.share_of(examined.cost) {
        _ if saves.0 < 0 => Some(Objection::CostsMore),
        share if share < Some(MIN_SHARE) => Some(Objection::SavesLittle),
        _ => (examined.requests < MIN_REQUESTS).then_some(Objection::TooFewRequests),
    }
}

/// Why summaries send whole transcripts.
#[derive(Debug, PartialEq)]
pub enum TranscriptCause {
    OldClient(Version),
    ModelPin(String),
}

pub fn cause_in(launch: &Launch) -> Option<TranscriptCause> {
    transcript_cause(launch.client_version(), launch.model_pin.as_deref())
}

/// Why this client, with this model variable set, would send whole transcripts.
pub fn transcript_cause(
    version: Option<Version>,
    model_pin: Option<&str>,
) -> Option<TranscriptCause> {
    match (model_pin, version) {
        // While the variable is set, an update does not help.
        (Some(variable), _) => Some(TranscriptCause::ModelPin(variable.to_owned())),
        (None, Some(old)) if old < SHORT_SUMMARIES => Some(TranscriptCause::OldClient(old)),
        _ => None,
    }
}
