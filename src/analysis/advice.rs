//! Weighs every mitigation on history: what it would have saved, and what it has.

use std::cmp::Reverse;

use jiff::{ToSpan, ZonedDateTime};

use super::findings::SUMMARIES_MATTER;
use super::report::Reporter;
use super::steps::transcript_cause;
use super::track_record::{Spending, TrackRecord};
use crate::claude::mitigations::{self, Effect, Mitigation};
use crate::claude::sources::AGENT_SUMMARY;
use crate::model::advice::{Advice, Counsel, Rating, Reason, Step, TranscriptCause};
use crate::model::report::{Report, Scope};
use crate::model::{Cause, Finding, Launch, LaunchKind, Subject, Totals, Usd};

/// How far back advice looks, today included, unless it is told otherwise.
pub const DAYS: u16 = 30;

/// A longer lifetime often costs more, so it takes this much history, and this net share of cost.
pub const MIN_REQUESTS: u64 = 100;
pub const MIN_SHARE: f64 = 0.02;

pub fn first_day_ms(now: &ZonedDateTime) -> i64 {
    let first_day = now.saturating_sub((i32::from(DAYS) - 1).days());
    first_day.start_of_day().unwrap_or(first_day).timestamp().as_millisecond()
}

/// `total` is that of the requests that could be examined for rebuilds.
pub fn hour_cache_counsel(saves: Usd, total: &Totals) -> Counsel {
    match saves.share_of(total.cost) {
        _ if saves.0 < 0 => Counsel::Leave(Reason::CostsMore),
        share if share < Some(MIN_SHARE) => Counsel::Leave(Reason::SavesLittle),
        _ if total.requests < MIN_REQUESTS => Counsel::Leave(Reason::TooFewRequests),
        _ => Counsel::Use,
    }
}

pub struct Adviser {
    /// Takes the same launches, for what no switch reaches.
    pub reporter: Reporter,
    now_ms: i64,
    examined: Totals,
    records: Vec<TrackRecord>,
    /// The user's newest launch, which shows the client and the mitigations that are in use.
    newest: Option<Launch>,
}

impl Adviser {
    pub fn new(scope: &Scope, now_ms: i64) -> Self {
        Self {
            reporter: Reporter::new(scope, &[]),
            now_ms,
            examined: Totals::default(),
            records: mitigations::ALL.iter().map(TrackRecord::new).collect(),
            newest: None,
        }
    }

    pub fn add(&mut self, launch: &Launch, spending: &Spending) {
        self.examined += spending.examined;
        for record in &mut self.records {
            record.add(launch, spending);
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
        let is_in_use = |record: &TrackRecord| {
            let was_given = self.newest.iter().any(|launch| launch.has_chosen(record.switch.name));
            chosen.contains(&record.switch) || was_given
        };
        // A flag that was given once is only a trial, and has yet to earn its place.
        let is_settled = |record: &TrackRecord| {
            chosen.contains(&record.switch) || (is_in_use(record) && record.launches > 1)
        };
        let mut ratings = Vec::<Rating>::new();
        for record in &self.records {
            let (saves, has_saved) = record.savings(self.newest.as_ref());
            let covers = |other: &&TrackRecord| {
                let is_advised = |rating: &Rating| {
                    rating.mitigation == other.switch.name && rating.counsel.is_recommended()
                };
                other.switch.effect == record.switch.effect
                    && (ratings.iter().any(is_advised)
                        || (is_settled(other) && self.fault(other).is_none()))
            };
            let counsel = match (self.fault(record), saves) {
                (Some(fault), _) if is_in_use(record) => Counsel::Drop(fault),
                _ if is_settled(record) => Counsel::Keep,
                (_, None) => Counsel::Leave(Reason::Unpriced),
                (_, Some(saves)) => match self.records.iter().find(covers) {
                    Some(other) => Counsel::Leave(Reason::Covered(other.switch.name)),
                    None => match self.weigh(record, saves) {
                        Counsel::Use if is_in_use(record) => Counsel::Keep,
                        counsel => counsel,
                    },
                },
            };
            ratings.push(Rating { mitigation: record.switch.name, saves, has_saved, counsel });
        }
        ratings.sort_by_key(|rating| Reverse(rating.saves.unwrap_or_default()));
        let report = self.reporter.finish(None);
        Advice { steps: steps(&report, &ratings), report, ratings }
    }

    /// Why the switch does no good where it is in use.
    fn fault(&self, record: &TrackRecord) -> Option<Reason> {
        let version = self.newest.as_ref().and_then(Launch::client_version);
        match record.switch.since {
            Some(since) if record.switch.is_ignored_by(version) => {
                Some(Reason::NeedsVersion(since))
            }
            _ if record.has_failed_lately(version) => Some(Reason::Failed),
            _ if record.is_needless() => Some(Reason::HasAnHour),
            _ if record.savings(self.newest.as_ref()).0.is_some_and(|saves| saves.0 < 0) => {
                Some(Reason::CostsMore)
            }
            _ => None,
        }
    }

    /// Whether the switch is worth taking up.
    fn weigh(&self, record: &TrackRecord, saves: Usd) -> Counsel {
        let (Effect::Stops(source), Some(newest)) = (record.switch.effect, &self.newest) else {
            return match record.is_needless() {
                true => Counsel::Leave(Reason::HasAnHour),
                false => hour_cache_counsel(saves, &self.examined),
            };
        };
        let least = if source == AGENT_SUMMARY { SUMMARIES_MATTER } else { MIN_SHARE };
        let matters = |cost: Usd| cost.share_of(self.reporter.cost()) >= Some(least);
        let cause = transcript_cause(newest.client_version(), newest.model_pin.as_deref());
        let reason = match cause {
            _ if !matters(saves) => Reason::SavesLittle,
            _ if !matters(Usd(saves.0 - record.spent_unlike(newest).0)) => Reason::Outdated,
            Some(TranscriptCause::OldClient(_)) if source == AGENT_SUMMARY => Reason::UpdateInstead,
            _ => return self.fault(record).map_or(Counsel::Use, Counsel::Leave),
        };
        Counsel::Leave(reason)
    }
}

/// An update, each switch to take up, and the largest hidden cost that none of them would stop.
fn steps(report: &Report, ratings: &[Rating]) -> Vec<Step> {
    let is = |switch: &Mitigation, test: fn(Counsel) -> bool| {
        ratings.iter().any(|rating| rating.mitigation == switch.name && test(rating.counsel))
    };
    let mut steps = Vec::new();
    if ratings.iter().any(|rating| rating.counsel == Counsel::Leave(Reason::UpdateInstead)) {
        steps.push(Step::Update);
    }
    let list =
        mitigations::names(mitigations::ALL.iter().filter(|m| is(m, Counsel::is_recommended)));
    for rating in ratings.iter().filter(|rating| rating.counsel == Counsel::Use) {
        let (saves, list) = (rating.saves.unwrap_or_default(), Some(list.clone()));
        steps.push(Step::Switch { mitigation: rating.mitigation, saves, days: None, list });
    }
    let has_switch = |finding: &Finding| {
        mitigations::ALL.iter().any(|switch| match (&finding.subject, switch.effect) {
            (Subject::Requests(source), Effect::Stops(stopped)) => source == stopped,
            (Subject::Rebuilds(thread, Cause::Expired), Effect::Lengthens(lengthened)) => {
                *thread == lengthened && is(switch, |counsel| counsel == Counsel::Use)
            }
            _ => false,
        })
    };
    let share = |finding: &Finding| finding.cost?.share_of(report.tally.total.cost);
    let largest = report.findings.iter().find(|f| share(f) >= Some(MIN_SHARE) && !has_switch(f));
    steps.extend(largest.cloned().map(Step::Habit));
    steps
}
