//! Sums up one launch from its requests, and says what would help.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::advice::{DAYS, MIN_SHARE, SUMMARIES_MATTER, against_an_hour};
use super::advice::{TranscriptCause, cause_in, summaries_matter};
use super::rates::KnownRates;
use super::rebuilds::{Assessment, assess};
use super::spending::Spending;
use crate::claude::mitigations::{self, Effect, Mitigation};
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::report::Detail;
use crate::model::{Agent, Bill, Finding, Form, Launch, Request, Step, Subject, Summary};
use crate::model::{Totals, Usd, Work};

/// From this share of the cost on, hidden cost is worth advice.
const HIDDEN_COST_MATTERS: f64 = 0.05;
/// Less than this is not worth a word at exit, unless a switch would stop it for good.
pub const WORTH_A_WORD: Usd = Usd(1_000_000_000_000);

/// What history adds to the requests of a launch.
#[derive(Default)]
pub struct Context {
    /// What other launches did in the same sessions, so that a resumed one goes on from there.
    pub work: Work,
    pub rates: KnownRates,
    /// Whether history could not be read, so that a conversation may have begun before this work.
    pub is_missing: bool,
}

/// `recent` adds the last `DAYS` to the launch's sums. It runs only if a longer cache may help.
pub fn summarise(
    launch: Launch,
    work: &Work,
    context: &Context,
    recent: impl FnOnce(&Spending) -> Option<Spending>,
) -> Summary {
    let (mut spending, mut rows) = (Spending::default(), BTreeMap::<_, Totals>::new());
    let (mut agents, mut detail) = (BTreeMap::<&str, Agent>::new(), Detail::default());
    assess(&[work, &context.work], &mut context.rates.clone(), |index, request, mut assessment| {
        if index > 0 {
            return;
        }
        if context.is_missing {
            assessment.is_unknown |= assessment.may_be_resumed;
            // The prefix is the size of the first request, which we may not have.
            (assessment.split.prefix, assessment.split.conversation) = (Usd(0), Usd(0));
        }
        *rows.entry([&request.tags.source, &request.tags.model]).or_default() += request.totals;
        spending.add(&assessment.cell(request));
        spending.add_findings(&assessment);
        add_to_detail(&mut detail, request, &assessment);
        if !request.tags.agent.is_empty() {
            add_to_agent(agents.entry(&request.tags.agent).or_default(), request);
        }
    });
    let (bill, findings) = (spending.bill, spending.findings());
    let (recent, mut steps) = (LazyCell::new(|| recent(&spending)), Vec::new());
    for finding @ Finding { subject, cost, .. } in &findings {
        let is_small = cost.is_some_and(|c| c.share_of(bill.total.cost) < Some(SUMMARIES_MATTER));
        if is_small || !matters(&bill, &findings) {
            continue;
        }
        let step = remedy(finding, &launch, &spending, || recent.as_ref());
        let helps = matches!(step, Some(Step::Switch { list: Some(_), .. }));
        if matches!(subject, Subject::Rebuilds(..)) && !helps {
            steps.extend(spending.habit(finding));
        }
        steps.extend(step);
    }
    steps.extend(compacting(&launch, &spending));
    let rows = rows.into_iter().map(|(names, totals)| (names.map(String::clone), totals)).collect();
    let mut agents = Vec::from_iter(agents.into_values());
    agents.sort_by_key(|agent| Reverse(agent.totals.cost));
    Summary { launch, bill, rows, findings, steps, agents, detail }
}

/// `is_missing` says that there is history, which could not be read.
pub fn without_history(launch: Launch, work: &Work, is_missing: bool) -> Summary {
    summarise(launch, work, &Context { is_missing, ..Context::default() }, |_| None)
}

fn add_to_agent(agent: &mut Agent, request: &Request) {
    let tags = &request.tags;
    if agent.id.is_empty() {
        (agent.id, agent.session) = (tags.agent.clone(), tags.session.clone());
        agent.span_ms = request.started_ms()..request.time_ms;
    }
    if agent.source.is_empty() && sources::thread(&tags.source).is_some() {
        agent.source = tags.source.clone();
    }
    agent.totals += request.totals;
    agent.span_ms.end = agent.span_ms.end.max(request.time_ms);
}

/// Whether the exit shows a table.
pub fn needs_table(Summary { bill, findings, steps, .. }: &Summary) -> bool {
    let stops_requests = |step: &Step| match step {
        Step::Switch { mitigation, list: Some(_), .. } => {
            mitigations::named(mitigation).is_some_and(|switch| switch.stops().is_some())
        }
        _ => false,
    };
    let is_large = bill.hidden() >= Some(WORTH_A_WORD) || findings.iter().any(|f| f.cost.is_none());
    summaries_matter(bill)
        || (matters(bill, findings) && (is_large || steps.iter().any(stops_requests)))
}

/// Whether hidden cost is worth advice. Any that can't be priced is.
pub fn matters(bill: &Bill, findings: &[Finding]) -> bool {
    summaries_matter(bill)
        || bill.hidden_share() >= Some(HIDDEN_COST_MATTERS)
        || findings.iter().any(|finding| finding.cost.is_none())
}

/// The update or the mildest switch that would act on a finding.
fn remedy<'a>(
    finding: &Finding,
    launch: &Launch,
    spending: &Spending,
    recent: impl FnOnce() -> Option<&'a Spending>,
) -> Option<Step> {
    let version = launch.client_version();
    let mut switches = mitigations::ALL.iter().filter(|switch| switch.acts_on(&finding.subject));
    if switches.clone().any(|switch| switch.stops() == Some(AGENT_SUMMARY))
        && spending.bill.form() == Some(Form::Transcript)
        && matches!(cause_in(launch), Some(TranscriptCause::OldClient(_)))
    {
        return Some(Step::Update(finding.cost?));
    }
    // The note on a switch that was tried says what to try next.
    if switches.clone().any(|switch| launch.has_chosen(switch.name)) {
        return None;
    }
    let switch = switches.find(|switch| switch.is_honoured_by(version))?;
    let Effect::Lengthens(thread) = switch.effect else {
        let saves = spending.net_cost_of(switch.stops()?);
        let pays = saves.share_of(spending.bill.total.cost) >= Some(SUMMARIES_MATTER);
        return Some(switch_step(switch, launch, saves, None, pays));
    };
    let recent = recent()?;
    let saves = recent.an_hour(thread)?;
    let pays = against_an_hour(saves, &recent.examined).is_none();
    Some(switch_step(switch, launch, saves, Some(DAYS), pays))
}

fn compacting(launch: &Launch, spending: &Spending) -> Option<Step> {
    let switch = mitigations::with_effect(Effect::Compacts, launch.client_version()).next()?;
    let saves = spending.saving(sources::COMPACT);
    let pays = saves.share_of(spending.bill.total.cost) >= Some(MIN_SHARE);
    (pays && !launch.has_chosen(switch.name))
        .then(|| switch_step(switch, launch, saves, None, true))
}

fn switch_step(
    switch: &'static Mitigation,
    launch: &Launch,
    saves: Usd,
    days: Option<u16>,
    pays: bool,
) -> Step {
    // The flag replaces the variable, so it repeats what is chosen.
    let wanted = mitigations::ALL.iter().filter(|m| *m == switch || launch.has_chosen(m.name));
    let list = pays.then(|| mitigations::names(wanted));
    Step::Switch { mitigation: switch.name, saves, days, list }
}

fn add_to_detail(detail: &mut Detail, request: &Request, assessment: &Assessment) {
    if !assessment.is_summed {
        detail.peak_context = detail.peak_context.max(request.totals.sent_tokens());
    }
    detail.rebuilds.extend(assessment.rebuild.clone().map(|r| (request.started_ms(), r)));
    if let Some(turn) = request.turn {
        let first = (request.started_ms(), Totals::default());
        detail.turns.entry(turn).or_insert(first).1 += request.totals;
    }
}
