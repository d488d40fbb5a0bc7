//! Sums up one launch from its requests, and says what would help.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::advice::{DAYS, SUMMARIES_MATTER, TranscriptCause, against_an_hour, transcript_cause};
use super::rates::{KnownRates, Rates, Token};
use super::rebuilds::{Assessment, assess};
use super::spending::Spending;
use crate::claude::mitigations::{self, Effect};
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::report::Detail;
use crate::model::{Bill, Finding, Form, Launch, Request, Step, Subject, Summary};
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
    let (mut spending, mut rows) = (Spending::default(), BTreeMap::<_, Totals>::new());
    context.assess(work, |request, assessment| {
        *rows.entry([&request.tags.source, &request.tags.model]).or_default() += request.totals;
        spending.add(&assessment.cell(request));
        if let Some(rebuild) = assessment.rebuild.clone() {
            rebuild.add_to(&mut spending.rebuilds);
        }
    });
    let (bill, findings) = (spending.bill, spending.findings());
    let (recent, mut steps) = (LazyCell::new(recent), Vec::new());
    for finding @ Finding { subject, cost, .. } in &findings {
        let is_small = cost.is_some_and(|c| c.share_of(bill.total.cost) < Some(SUMMARIES_MATTER));
        if is_small || !matters(&bill, &findings) {
            continue;
        }
        let step = remedy(finding, &launch, &bill, || recent.as_ref());
        let helps = matches!(step, Some(Step::Switch { list: Some(_), .. }));
        if matches!(subject, Subject::Rebuilds(..)) && !helps {
            steps.push(Step::Habit(finding.clone()));
        }
        steps.extend(step);
    }
    let rows = rows.into_iter().map(|(names, totals)| (names.map(String::clone), totals)).collect();
    Summary { launch, bill, rows, findings, steps }
}

/// Whether hidden cost is worth a table and advice. Any that can't be priced is.
pub fn matters(bill: &Bill, findings: &[Finding]) -> bool {
    bill.share().cost >= Some(SUMMARIES_MATTER)
        || bill.hidden_share() >= Some(HIDDEN_COST_MATTERS)
        || findings.iter().any(|finding| finding.cost.is_none())
}

/// The update or the mildest switch that would act on a finding.
fn remedy<'a>(
    finding: &Finding,
    launch: &Launch,
    bill: &Bill,
    recent: impl FnOnce() -> Option<&'a Spending>,
) -> Option<Step> {
    let version = launch.client_version();
    let mut switches = mitigations::ALL.iter().filter(|switch| switch.acts_on(&finding.subject));
    let cause = transcript_cause(version, launch.model_pin.as_deref());
    if switches.clone().any(|switch| switch.stops() == Some(AGENT_SUMMARY))
        && bill.form() == Some(Form::Transcript)
        && matches!(cause, Some(TranscriptCause::OldClient(_)))
    {
        return Some(Step::Update);
    }
    // The note on a switch that was tried says what to try next.
    if switches.clone().any(|switch| launch.has_chosen(switch.name)) {
        return None;
    }
    let switch = switches.find(|switch| switch.is_honoured_by(version))?;
    // The flag replaces the variable, so it repeats what is chosen.
    let wanted = mitigations::ALL.iter().filter(|m| *m == switch || launch.has_chosen(m.name));
    let (mitigation, list) = (switch.name, Some(mitigations::names(wanted)));
    let Effect::Lengthens(thread) = switch.effect else {
        return Some(Step::Switch { mitigation, saves: finding.cost?, days: None, list });
    };
    let Spending { hour_cache, examined, .. } = recent()?;
    let HourCache { would_save: saves, priced, .. } = hour_cache[thread as usize];
    let list = if against_an_hour(saves, examined).is_none() { list } else { None };
    (priced > 0).then_some(Step::Switch { mitigation, saves, days: Some(DAYS), list })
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
        let parts = assessment.rates.and_then(|rates| split(request, rates));
        let parts = parts.unwrap_or([Usd(0), Usd(0), Usd(0), Usd(0), totals.cost]);
        detail.split.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
        if let Some(turn) = request.turn {
            let first = (request.started_ms(), Totals::default());
            detail.turns.entry(turn).or_insert(first).1 += *totals;
        }
        if !tags.agent.is_empty() {
            let (name, sum) = detail.agents.entry(tags.agent.clone()).or_default();
            *sum += *totals;
            if name.is_empty() && sources::thread(&tags.source) == Some(Thread::Subagent) {
                *name = type_of(&tags.source, &tags.session, &tags.agent);
            }
        }
    });
    detail
}

fn split(request: &Request, rates: Rates) -> Option<[Usd; 5]> {
    let reads = rates.price(Token::Read, request.totals.cache_read_tokens)?;
    let input = rates.price(Token::Input, request.totals.input_tokens)?;
    let writes = rates.price_of_writes(request)?;
    // Output is the rest, so that the parts add up to the picodollar.
    Some([reads, writes, input, Usd(request.totals.cost.0 - reads.0 - writes.0 - input.0), Usd(0)])
}
