//! Sums up one launch from its requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::rates::{KnownRates, Rates, Token};
use super::rebuilds::{Assessment, assess};
use super::{findings, steps};
use crate::claude::agents::AgentTypes;
use crate::claude::sources;
use crate::model::advice::Outlook;
use crate::model::{Agent, Detail, Launch, Purpose, Request, Row, Split, Summary};
use crate::model::{Tally, Totals, Turn, Usd, Work};

/// What history adds to the requests of a launch.
#[derive(Default)]
pub struct Context {
    /// What other launches did in the same sessions, so that a resumed one goes on from there.
    pub work: Work,
    pub rates: KnownRates,
}

impl Context {
    fn assess<'a>(&'a self, own: &'a Work, mut visit: impl FnMut(&'a Request, &Assessment)) {
        assess(&[own, &self.work], &mut self.rates.clone(), |index, request, assessment| {
            if index == 0 {
                visit(request, assessment);
            }
        });
    }

    pub fn add_to_outlook(&self, work: &Work, outlook: &mut Outlook) {
        self.assess(work, |request, assessment| add_to_outlook(outlook, request, assessment));
    }
}

fn add_to_outlook(outlook: &mut Outlook, request: &Request, assessment: &Assessment) {
    if request.time_ms >= outlook.since_ms && assessment.rebuilt().unknown == 0 {
        outlook.total += request.totals;
        if let Some((thread, hour_cache)) = assessment.hour_cache {
            outlook.hour_cache[thread as usize] += hour_cache;
        }
    }
}

/// If a longer cache lifetime might have helped, `widen` gets the outlook of this work since
/// `since_ms`, and returns that of all history.
pub fn summarise(
    mut launch: Launch,
    work: &Work,
    context: &Context,
    since_ms: i64,
    widen: impl FnOnce(Outlook) -> Option<Outlook>,
) -> Summary {
    let mut outlook = Outlook::since(since_ms);
    let mut sums = BTreeMap::<(&str, &str), Totals>::new();
    let (mut tally, mut rebuilds) = (Tally::default(), Vec::new());
    context.assess(work, |request, assessment| {
        let tags = &request.tags;
        *sums.entry((&tags.source, &tags.model)).or_default() += request.totals;
        tally.add(sources::purpose(&tags.source), request.totals, assessment.rebuilt());
        add_to_outlook(&mut outlook, request, assessment);
        if let Some(rebuild) = assessment.rebuild.clone() {
            rebuild.add_to(&mut rebuilds);
        }
    });
    findings::sort_rebuilds(&mut rebuilds);
    let findings = findings::rank(sums.iter().map(|(key, totals)| (key.0, *totals)), &rebuilds);

    let models = sums.keys().map(|(_, model)| *model);
    let guessed: BTreeSet<&str> = models.filter(|model| findings::is_guessed(model)).collect();
    if let Some(note) = findings::guessed_price(guessed.into_iter()) {
        launch.add_note(note);
    }
    let row = |((source, model), totals): ((&str, &str), Totals)| Row {
        source: source.to_owned(),
        model: model.to_owned(),
        totals,
    };
    let mut rows: Vec<Row> = sums.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.totals.cost));
    let steps = steps::for_findings(&launch, &tally, &findings, || widen(outlook));
    Summary { launch, rows, tally, rebuilds, findings, steps }
}

pub fn detail(work: &Work, context: &Context, types: &AgentTypes) -> Detail {
    let mut detail = Detail::default();
    let (mut turns, mut agents) = (BTreeMap::new(), BTreeMap::<&str, Agent>::new());
    context.assess(work, |request, assessment| {
        let Request { tags, totals, .. } = request;
        detail.peak_context = detail.peak_context.max(totals.sent_tokens());
        detail.rebuilds.extend(assessment.rebuild.clone().map(|r| (request.started_ms(), r)));
        if add_to_split(&mut detail.split, request, assessment.rates).is_none() {
            detail.split.unknown += totals.cost;
        }
        if let Some(turn) = request.turn {
            let first = Turn { started_ms: request.started_ms(), totals: Totals::default() };
            turns.entry(turn).or_insert(first).totals += *totals;
        }
        if !tags.agent.is_empty() {
            let agent = agents.entry(&tags.agent).or_default();
            agent.totals += *totals;
            if agent.type_name.is_empty() && sources::purpose(&tags.source) == Purpose::Subagent {
                agent.type_name = types.name(&tags.source, &tags.session, &tags.agent);
            }
        }
    });
    detail.turns = turns.into_values().collect();
    detail.agents =
        agents.into_iter().map(|(id, agent)| Agent { id: id.into(), ..agent }).collect();
    detail.rebuilds.sort_by_key(|(_, rebuild)| Reverse((rebuild.cost, rebuild.tokens)));
    detail.turns.sort_by_key(|turn| Reverse(turn.totals.cost));
    detail.agents.sort_by_key(|agent| Reverse(agent.totals.cost));
    detail
}

fn add_to_split(split: &mut Split, request: &Request, rates: Option<Rates>) -> Option<()> {
    let (rates, totals) = (rates?, &request.totals);
    let reads = rates.price(Token::Read, totals.cache_read_tokens)?;
    let input = rates.price(Token::Input, totals.input_tokens)?;
    let writes = rates.price_of_writes(request)?;
    split.cache_reads += reads;
    split.cache_writes += writes;
    split.input += input;
    // The rest, so that the parts add up to the picodollar.
    split.output += Usd(totals.cost.0 - reads.0 - writes.0 - input.0);
    Some(())
}
