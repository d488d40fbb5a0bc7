//! Sums up one launch from its requests, and says what would help.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::advice::{DAYS, SUMMARIES_MATTER, TranscriptCause, against_an_hour, transcript_cause};
use super::rates::{KnownRates, Rates, Token};
use super::rebuilds::{Assessment, assess};
use super::spending::Spending;
use crate::claude::mitigations::{self, Effect, Mitigation};
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::report::Detail;
use crate::model::{Bill, Cause, Finding, Form, Launch, Request, Row, Step, Subject, Summary};
use crate::model::{HourCache, Thread, Totals, Usd, Work};

/// From this share of the cost on, hidden cost is worth a table and advice.
const HIDDEN_COST_MATTERS: f64 = 0.05;

/// What history adds to the requests of a launch.
#[derive(Default)]
pub struct Context {
    /// What other launches did in the same sessions, so that a resumed one goes on from there.
    pub work: Work,
    pub rates: KnownRates,
    /// Whether history could not be read, so that a conversation may have begun before this work.
    pub is_missing: bool,
}

impl Context {
    fn assess<'a>(&'a self, own: &'a Work, mut visit: impl FnMut(&'a Request, &Assessment)) {
        assess(&[own, &self.work], &mut self.rates.clone(), |index, request, mut assessment| {
            assessment.is_unknown |= self.is_missing && assessment.may_be_resumed;
            if index == 0 {
                visit(request, &assessment);
            }
        });
    }
}

/// `recent` gives the last `DAYS` of history, and is asked only if a longer cache might have helped.
pub fn summarise(
    launch: Launch,
    work: &Work,
    context: &Context,
    recent: impl FnOnce() -> Option<Spending>,
) -> Summary {
    let (mut spending, mut sums) = (Spending::default(), BTreeMap::<[&str; 2], Totals>::new());
    context.assess(work, |request, assessment| {
        *sums.entry([&request.tags.source, &request.tags.model]).or_default() += request.totals;
        spending.add(&assessment.cell(request));
        if let Some(rebuild) = assessment.rebuild.clone() {
            rebuild.add_to(&mut spending.rebuilds);
        }
    });
    let row = |([source, model], totals): ([&str; 2], _)| Row {
        source: source.into(),
        model: model.into(),
        totals,
    };
    let mut rows: Vec<Row> = sums.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.totals.cost));
    let (bill, findings) = (spending.bill, spending.findings());
    let steps = if matters(&bill, &findings) {
        steps(&launch, &bill, &findings, recent)
    } else {
        Vec::new()
    };
    Summary { launch, bill, rows, findings, steps }
}

/// Whether hidden cost is worth a table and advice. Any that can't be priced is.
pub fn matters(bill: &Bill, findings: &[Finding]) -> bool {
    bill.share().cost >= Some(SUMMARIES_MATTER)
        || bill.hidden_share() >= Some(HIDDEN_COST_MATTERS)
        || findings.iter().any(|finding| finding.cost.is_none())
}

fn steps(
    launch: &Launch,
    bill: &Bill,
    findings: &[Finding],
    recent: impl FnOnce() -> Option<Spending>,
) -> Vec<Step> {
    let (recent, mut steps) = (LazyCell::new(recent), Vec::new());
    for finding @ Finding { subject, cost, .. } in findings {
        if cost.is_some_and(|cost| cost.share_of(bill.total.cost) < Some(SUMMARIES_MATTER)) {
            continue;
        }
        let step = match subject {
            Subject::Requests(source) => stop(source, cost.unwrap_or_default(), launch, bill),
            Subject::Rebuilds(thread, Cause::Expired) => {
                recent.as_ref().and_then(|recent| lengthen(*thread, launch, recent))
            }
            Subject::Rebuilds(..) => None,
        };
        let helps = matches!(step, Some(Step::Switch { list: Some(_), .. }));
        if matches!(subject, Subject::Rebuilds(..)) && !helps {
            steps.push(Step::Habit(finding.clone()));
        }
        steps.extend(step);
    }
    steps
}

fn stop(source: &str, saves: Usd, launch: &Launch, bill: &Bill) -> Option<Step> {
    let version = launch.client_version();
    let cause = transcript_cause(version, launch.model_pin.as_deref());
    let is_transcript = source == AGENT_SUMMARY && bill.form() == Some(Form::Transcript);
    if is_transcript && matches!(cause, Some(TranscriptCause::OldClient(_))) {
        return Some(Step::Update);
    }
    let mut switches = mitigations::ALL.iter().filter(|switch| switch.stops() == Some(source));
    // The note on a switch that was tried says what to try next.
    if switches.clone().any(|switch| launch.has_chosen(switch.name)) {
        return None;
    }
    let mildest = switches.find(|switch| switch.is_honoured_by(version))?;
    let list = Some(list_with(mildest, launch));
    Some(Step::Switch { mitigation: mildest.name, saves, days: None, list })
}

fn lengthen(thread: Thread, launch: &Launch, recent: &Spending) -> Option<Step> {
    let switch =
        mitigations::with_effect(Effect::Lengthens(thread), launch.client_version()).next()?;
    let HourCache { would_save: saves, priced, .. } = recent.hour_cache[thread as usize];
    if launch.has_chosen(switch.name) || priced == 0 {
        return None;
    }
    let list =
        against_an_hour(saves, &recent.examined).is_none().then(|| list_with(switch, launch));
    Some(Step::Switch { mitigation: switch.name, saves, days: Some(DAYS), list })
}

/// The flag replaces the variable, so it repeats what is chosen.
fn list_with(switch: &Mitigation, launch: &Launch) -> String {
    let is_wanted = |other: &&Mitigation| *other == switch || launch.has_chosen(other.name);
    mitigations::names(mitigations::ALL.iter().filter(is_wanted))
}

/// `type_of` names the type of an agent, given its source, its session and its id.
pub fn detail(
    work: &Work,
    context: &Context,
    type_of: impl Fn(&str, &str, &str) -> String,
) -> Detail {
    let mut detail = Detail::default();
    context.assess(work, |request, assessment| {
        let Request { tags, totals, .. } = request;
        detail.peak_context = detail.peak_context.max(totals.sent_tokens());
        detail.rebuilds.extend(assessment.rebuild.clone().map(|r| (request.started_ms(), r)));
        match assessment.rates.and_then(|rates| split(request, rates)) {
            Some(parts) => detail.split.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part),
            None => detail.unsplit += totals.cost,
        }
        if let Some(turn) = request.turn {
            detail.turns.entry(turn).or_insert((request.started_ms(), Totals::default())).1 +=
                *totals;
        }
        if !tags.agent.is_empty() {
            let (name, sum) = super::entry(&mut detail.agents, &tags.agent);
            *sum += *totals;
            if name.is_empty() && sources::thread(&tags.source) == Some(Thread::Subagent) {
                *name = type_of(&tags.source, &tags.session, &tags.agent);
            }
        }
    });
    detail
}

fn split(request: &Request, rates: Rates) -> Option<[Usd; 4]> {
    let reads = rates.price(Token::Read, request.totals.cache_read_tokens)?;
    let input = rates.price(Token::Input, request.totals.input_tokens)?;
    let writes = rates.price_of_writes(request)?;
    // Output is the rest, so that the parts add up to the picodollar.
    Some([reads, writes, input, Usd(request.totals.cost.0 - reads.0 - writes.0 - input.0)])
}
