//! Finds cache rebuilds: context that was cached, and had to be written again. From those follow
//! the parts of each request's cost, and what the switches would have saved.
//!
//! A session is always examined whole and in order of time, so the result does not depend on how
//! its requests arrived.

use std::collections::{BTreeMap, HashMap};

use super::compaction::{Replay, Turn};
use super::rates::{KnownRates, Rates, SessionRates, Token, writes};
use crate::claude::cache::{self, HOUR_LIFETIME_MS, MIN_CACHED_TOKENS, SHORT_LIFETIME_MS};
use crate::claude::sources;
use crate::model::report::{Cell, quarter_of};
use crate::model::{Cause, Finding, Request, Split, Subject, Tags, Thread, Usd, Work};

/// The client moves its cache marks about, which rewrites a few tokens.
const NOISE_TOKENS: u64 = 1_000;

/// The keys of what a cache of an hour would save and has saved, net, by `Thread`.
pub const AN_HOUR: [&str; 2] = ["hour", "agent_hour"];
pub const HAD_AN_HOUR: [&str; 2] = ["had_hour", "agent_had_hour"];
/// Stands in for those where no rates are known yet. History looks for it when it learns some.
const UNPRICED: &str = "unpriced";

/// The keys of the savings from minding pauses, by thread and by the lifetime of its cache.
pub const PAUSES: [(Thread, i64, &str); 4] = [
    (Thread::Main, SHORT_LIFETIME_MS, "pause_5m"),
    (Thread::Main, HOUR_LIFETIME_MS, "pause_1h"),
    (Thread::Subagent, SHORT_LIFETIME_MS, "agent_pause_5m"),
    (Thread::Subagent, HOUR_LIFETIME_MS, "agent_pause_1h"),
];

/// What the requests around it say of one request.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub split: Split,
    /// Whether it may hold a rebuild that can't be found or priced.
    pub is_unknown: bool,
    /// Whether it would be a rebuild if its conversation had begun earlier than we know.
    pub may_be_resumed: bool,
    /// Whether its tokens are the sum of several calls.
    pub is_summed: bool,
    pub rebuild: Option<Finding>,
    /// What it would have cost less: without the requests of a source, with more of `compact`, or
    /// under one of the keys above.
    pub savings: Vec<(&'static str, Usd)>,
}

impl Assessment {
    /// The sum of this one request.
    pub fn cell<'a>(&self, request: &'a Request) -> Cell<'a> {
        let Tags { session, agent, source, model, .. } = &*request.tags;
        let (quarter_ms, totals) = (quarter_of(request.time_ms), request.totals);
        let rebuilds = self.rebuild.as_ref().and_then(|rebuild| rebuild.cost).unwrap_or_default();
        let unknown = u64::from(self.is_unknown);
        let split = self.split;
        Cell { quarter_ms, session, agent, source, model, totals, split, rebuilds, unknown }
    }
}

/// Visits every request with the index of its work. A session may run through several works.
pub fn assess<'a>(
    works: &[&'a Work],
    known: &mut KnownRates,
    mut visit: impl FnMut(usize, &'a Request, Assessment),
) {
    let mut sessions = BTreeMap::<&str, Vec<(usize, &Request)>>::new();
    let mut compactions = HashMap::<(&str, &str), Vec<i64>>::new();
    for (index, work) in works.iter().enumerate() {
        for run in work.requests.chunk_by(|a, b| a.tags.session == b.tags.session) {
            let session = sessions.entry(&run[0].tags.session).or_default();
            session.extend(run.iter().map(|request| (index, request)));
        }
        for compaction in &work.compactions {
            let times = compactions.entry((&compaction.session, &compaction.agent)).or_default();
            times.push(compaction.time_ms);
        }
    }

    // All rates come first, since one session may need those of another.
    let mut all_rates = Vec::new();
    for session in sessions.values_mut() {
        session.sort_by_key(|(_, request)| request.key());
        all_rates.push(SessionRates::new(session.iter().map(|(_, request)| *request), known));
    }
    for ((id, session), rates) in sessions.into_iter().zip(all_rates) {
        let mut caches = BTreeMap::<&str, Cache>::new();
        // A recording that is played twice gives two launches the very same request.
        for copies in session.chunk_by(|(_, a), (_, b)| a.key() == b.key()) {
            let request = copies[0].1;
            let agent = request.tags.agent.as_str();
            let cache = caches.entry(agent).or_insert_with(|| Cache {
                compactions: compactions.get(&(id, agent)).map_or(&[], Vec::as_slice),
                ..Cache::default()
            });
            let paid = rates.for_request(request, known);
            let has_fee = paid.is_none() && rates.knows_model(request);
            let assessment = cache.take(request, paid, has_fee);
            for (index, copy) in copies {
                visit(*index, copy, assessment.clone());
            }
        }
    }
}

/// What we know of the cache of one conversation.
#[derive(Default)]
struct Cache<'a> {
    compactions: &'a [i64],
    /// The last turn, and the tokens that it surely left in the cache.
    previous: Option<&'a Request>,
    cached: u64,
    /// The size of the first turn.
    prefix: Option<u64>,
    /// The times at which it was used, from the user's last use on, and by which source.
    uses: Vec<(i64, &'a str)>,
    /// That of the last write.
    lifetime_ms: Option<i64>,
    /// Whether the client has asked for a summary of the conversation since `previous`.
    is_being_compacted: bool,
    replay: Replay,
}

/// Tokens that a request paid for again.
struct Loss {
    cause: Cause,
    tokens: u64,
    /// Whether only time took them, so that a longer lifetime would have kept them.
    is_idle_only: bool,
}

impl<'a> Cache<'a> {
    fn take(&mut self, request: &'a Request, rates: Option<Rates>, has_fee: bool) -> Assessment {
        let (mut assessment, prefix) = match sources::thread(&request.tags.source) {
            Some(thread) if is_nameless(request, thread) => {
                (Assessment { is_unknown: true, ..Assessment::default() }, None)
            }
            Some(thread) => (self.take_turn(request, thread, rates, has_fee), self.prefix),
            None => (self.take_side_request(request, rates), self.prefix),
        };
        let rebuild = assessment.rebuild.as_ref();
        if let Some(rates) = rates
            && !sources::is_own(&request.tags.source)
        {
            assessment.split = rates.split(request, prefix, rebuild).unwrap_or_default();
        }
        assessment
    }

    fn take_turn(
        &mut self,
        request: &'a Request,
        thread: Thread,
        rates: Option<Rates>,
        has_fee: bool,
    ) -> Assessment {
        let totals = &request.totals;
        let previous = self.previous.filter(|previous| !self.was_compacted(previous, request));
        if previous.is_none() {
            self.cached = 0;
        }
        let is_summed = is_summed(previous, request, has_fee);
        let mut assessment = Assessment { is_unknown: true, ..Assessment::default() };
        // The sum of several calls hides whether the first of them missed.
        if request.tags.miss_cause.is_some() && !(is_summed && self.has_expired(request)) {
            let loss = previous.and_then(|previous| self.loss(previous, request));
            assessment = self.weigh(request, thread, loss, rates);
        }
        let is_cold = totals.cache_creation_tokens >= NOISE_TOKENS || is_uncached(request);
        assessment.may_be_resumed = self.previous.is_none() && is_cold;
        assessment.is_summed = is_summed;
        if !is_summed {
            self.prefix.get_or_insert(totals.sent_tokens());
            self.cached = totals.cached_tokens();
            self.lifetime_ms = lifetime_of(request).or(self.lifetime_ms);
            let lost = assessment.rebuild.as_ref().map_or(0, |rebuild| rebuild.tokens);
            let saving = self.replay.take(self.turn(request, lost, rates));
            assessment.savings.extend(saving.map(|saving| (sources::COMPACT, saving)));
        }
        self.uses = vec![(request.started_ms(), &request.tags.source)];
        self.previous = Some(request);
        self.is_being_compacted = false;
        assessment
    }

    fn take_side_request(&mut self, request: &'a Request, rates: Option<Rates>) -> Assessment {
        let (source, mut assessment) = (&*request.tags.source, Assessment::default());
        let Some(previous) = self.previous else { return assessment };
        let is_whole = !self.is_being_compacted;
        self.is_being_compacted |= source == sources::COMPACT;
        let sends_it = request.totals.cached_tokens() * 2 > self.cached;
        if !sends_it {
            return assessment;
        }
        if cache::KEEP_ALIVE.contains(&source) && request.tags.model == previous.tags.model {
            self.uses.push((request.started_ms(), source));
        } else if cache::is_aside(source) {
            // It pays for the rewrite, and the next turn reads that.
            if let Some(thread) = sources::thread(&previous.tags.source)
                && request.tags.miss_cause.is_some()
                && is_whole
            {
                assessment = self.weigh(request, thread, self.loss(previous, request), rates);
            }
            self.uses = vec![(request.started_ms(), source)];
        }
        assessment
    }

    /// Prices the request's loss, and what would have made it larger or smaller.
    fn weigh(
        &self,
        request: &Request,
        thread: Thread,
        loss: Option<Loss>,
        rates: Option<Rates>,
    ) -> Assessment {
        let mut savings = match self.hour_cache(request, loss.as_ref(), rates) {
            Some((would, Usd(0))) => vec![(AN_HOUR[thread as usize], would)],
            Some((would, has)) => {
                vec![(AN_HOUR[thread as usize], would), (HAD_AN_HOUR[thread as usize], has)]
            }
            None => vec![(UNPRICED, Usd(0))],
        };
        let rebuild = loss.map(|loss| priced(loss, thread, request, rates));
        let turn = self.turn(request, 0, rates);
        if let Some(Finding { subject, cost: Some(cost), .. }) = &rebuild {
            let is_compaction = request.tags.source == sources::COMPACT;
            let saving = match subject {
                Subject::Rebuilds(Thread::Subagent, Cause::Expired) => Some(*cost),
                Subject::Rebuilds(_, Cause::Expired) if is_compaction => Some(*cost),
                Subject::Rebuilds(_, Cause::Expired) => turn.saving_before_pause(*cost),
                _ => None,
            };
            let lifetime_ms = self.lifetime_before(request);
            let pause = PAUSES.iter().find(|pause| (pause.0, pause.1) == (thread, lifetime_ms));
            savings.extend(pause.map(|pause| pause.2).zip(saving));
        }
        for source in cache::KEEP_ALIVE {
            if self.was_kept_alive_by(source, request)
                && let Some(rates) = rates
            {
                let kept = request.totals.cache_read_tokens.min(self.cached);
                let spared = rates.difference(turn.write, Token::Read, kept);
                savings.extend(spared.map(|spared| (source, Usd(0) - spared)));
            }
        }
        let is_unknown = rebuild.as_ref().is_some_and(|rebuild| rebuild.cost.is_none());
        Assessment { is_unknown, rebuild, savings, ..Assessment::default() }
    }

    fn turn(&self, request: &Request, lost: u64, rates: Option<Rates>) -> Turn {
        let has_an_hour = self.lifetime_before(request) == HOUR_LIFETIME_MS;
        let write = if has_an_hour { Token::HourWrite } else { Token::ShortWrite };
        let (size, prefix) = (request.totals.sent_tokens(), self.prefix.unwrap_or(0));
        Turn { size, prefix, lost, write, rates }
    }

    /// Whether the cache would have expired before the request, but for those of `source`.
    fn was_kept_alive_by(&self, source: &str, request: &Request) -> bool {
        if !self.uses.iter().any(|(_, user)| *user == source) {
            return false;
        }
        let others = self.uses.iter().filter(|(_, user)| *user != source).map(|(time, _)| *time);
        let next_uses = others.clone().skip(1).chain([request.started_ms()]);
        others.zip(next_uses).any(|(time, next)| next - time >= self.lifetime_before(request))
    }

    /// After a compaction the conversation is new content, and writing it is no waste.
    fn was_compacted(&self, previous: &Request, request: &Request) -> bool {
        let has_shrunk = request.totals.sent_tokens() < previous.totals.sent_tokens();
        let is_between = |time: &i64| previous.time_ms < *time && *time <= request.time_ms;
        request.tags.miss_cause.as_deref() == Some(cache::AFTER_COMPACTION)
            || (self.is_being_compacted && has_shrunk)
            || self.compactions.iter().any(is_between)
    }

    fn loss(&self, previous: &Request, request: &Request) -> Option<Loss> {
        let (before, now) = (&previous.totals, &request.totals);
        let repeated = before.sent_tokens().saturating_sub(now.cached_tokens());
        if is_uncached(previous) && is_uncached(request) && repeated >= MIN_CACHED_TOKENS {
            let tokens = repeated.min(before.input_tokens).min(now.input_tokens);
            return Some(Loss { cause: Cause::Uncached, tokens, is_idle_only: false });
        }
        let unread = self.cached.saturating_sub(now.cache_read_tokens);
        let tokens = unread.min(now.cache_creation_tokens);
        if tokens < NOISE_TOKENS {
            return None;
        }
        let change = change(&previous.tags, &request.tags);
        let is_idle_only = matches!(change, None | Some(Cause::Expired));
        // The client names a change even if the cache had expired anyway.
        let is_sure = self.lifetime_ms.is_some() || self.idle_ms(request) >= HOUR_LIFETIME_MS;
        let cause = match change {
            _ if self.has_expired(request) && (is_idle_only || is_sure) => Cause::Expired,
            Some(cause) if cache::is_rewrite(&cause) => return None,
            change => change.unwrap_or(Cause::Changed),
        };
        Some(Loss { is_idle_only: is_idle_only && cause == Cause::Expired, cause, tokens })
    }

    fn idle_ms(&self, request: &Request) -> i64 {
        let last_use = self.uses.iter().map(|(time, _)| *time).max();
        last_use.map_or(0, |time| request.started_ms() - time)
    }

    fn has_expired(&self, request: &Request) -> bool {
        self.idle_ms(request) >= self.lifetime_before(request)
    }

    fn lifetime_before(&self, request: &Request) -> i64 {
        self.lifetime_ms.or(lifetime_of(request)).unwrap_or(SHORT_LIFETIME_MS)
    }

    /// An hour makes every write dearer, and spares the rewrite after a pause of up to an hour.
    /// Returns what it would save, and what it has saved.
    fn hour_cache(
        &self,
        request: &Request,
        loss: Option<&Loss>,
        rates: Option<Rates>,
    ) -> Option<(Usd, Usd)> {
        let (short_writes, hour_writes) = writes(request);
        let idle_ms = self.idle_ms(request);
        let (mut would_keep, mut kept) = (0, 0);
        match (loss, self.lifetime_before(request)) {
            _ if idle_ms >= HOUR_LIFETIME_MS => {}
            (Some(loss), SHORT_LIFETIME_MS) if loss.is_idle_only => would_keep = loss.tokens,
            (_, HOUR_LIFETIME_MS) if idle_ms >= SHORT_LIFETIME_MS => {
                kept = request.totals.cache_read_tokens.min(self.cached);
            }
            _ => {}
        }
        let net = |rewrite: Token, spared: u64, written: u64| {
            let gain = rates?.difference(rewrite, Token::Read, spared)?;
            let surcharge = rates?.difference(Token::HourWrite, Token::ShortWrite, written)?;
            Some(gain - surcharge)
        };
        let would_save = net(Token::HourWrite, would_keep, short_writes);
        would_save.zip(net(Token::ShortWrite, kept, hour_writes))
    }
}

/// What emptied the cache between two requests, by the client's word or by what they differ in.
fn change(before: &Tags, now: &Tags) -> Option<Cause> {
    let named = Vec::from_iter(cache::causes_named(now.miss_cause.as_deref().unwrap_or_default()));
    let (was_fast, is_fast) = (before.speed == cache::FAST, now.speed == cache::FAST);
    let is_new_model = before.model != now.model;
    let knows_effort = !before.effort.is_empty() && !now.effort.is_empty();
    // `/fast` can change the model too, and `/model` can end fast mode.
    if (named.contains(&Cause::FastMode) || was_fast != is_fast) && !(was_fast && is_new_model) {
        return Some(Cause::FastMode);
    }
    if is_new_model || named.contains(&Cause::Model) {
        return Some(Cause::Model);
    }
    if named.is_empty() && knows_effort && before.effort != now.effort {
        return Some(Cause::Effort);
    }
    named.into_iter().min_by_key(|cause| (cache::is_rewrite(cause), cause.clone()))
}

/// Without these ids, different conversations would look like one.
fn is_nameless(request: &Request, thread: Thread) -> bool {
    request.tags.session.is_empty() || (thread == Thread::Subagent && request.tags.agent.is_empty())
}

/// A tool that runs on the server, such as the advisor, makes several calls in one request. Their
/// tokens come as a sum, which is no measure of the conversation.
fn is_summed(previous: Option<&Request>, request: &Request, has_fee: bool) -> bool {
    let twice = previous.map_or(0, |previous| 2 * previous.totals.cached_tokens());
    let (read, written) = (request.totals.cache_read_tokens, request.totals.cache_creation_tokens);
    (twice > 0 && read >= twice) || (has_fee && read + written >= twice && 2 * read >= written)
}

fn lifetime_of(request: &Request) -> Option<i64> {
    match request.hour_tokens? {
        _ if request.totals.cache_creation_tokens == 0 => None,
        0 => Some(SHORT_LIFETIME_MS),
        _ => Some(HOUR_LIFETIME_MS),
    }
}

fn is_uncached(request: &Request) -> bool {
    request.totals.input_tokens >= MIN_CACHED_TOKENS && cache::is_claude(&request.tags.model)
}

fn priced(loss: Loss, thread: Thread, request: &Request, rates: Option<Rates>) -> Finding {
    let Loss { cause, tokens, .. } = loss;
    let cost = rates.and_then(|rates| {
        if cause == Cause::Uncached {
            return rates.difference(Token::Input, Token::Read, tokens);
        }
        let written = i128::from(request.totals.cache_creation_tokens);
        let writing = rates.price_of_writes(request)?.0 * i128::from(tokens) / written;
        Some(Usd(writing - rates.price(Token::Read, tokens)?.0))
    });
    let cost = cost.map(|cost| cost.clamp(Usd(0), request.totals.cost));
    let subject = Subject::Rebuilds(thread, cause);
    Finding { subject, count: 1, tokens, cost, unpriced: u64::from(cost.is_none()) }
}
