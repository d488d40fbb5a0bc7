//! Finds cache rebuilds: context that was cached, and had to be written again.
//!
//! A session is always examined whole and in order of time, so the result does not depend on how
//! its requests arrived.

use std::collections::{BTreeMap, HashMap};

use super::rates::{KnownRates, Rates, SessionRates, Token, writes};
use crate::claude::cache::{self, HOUR_LIFETIME_MS, MIN_CACHED_TOKENS, SHORT_LIFETIME_MS};
use crate::claude::sources;
use crate::model::report::{Cell, quarter_of};
use crate::model::{Cause, Finding, HourCache, Request, Subject, Tags, Thread, Usd, Work};

/// The client moves its cache marks about, which rewrites a few tokens.
const NOISE_TOKENS: u64 = 1_000;

/// What the requests around it say of one request.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub rates: Option<Rates>,
    /// Whether it may hold a rebuild that can't be found or priced.
    pub is_unknown: bool,
    /// Whether it would be a rebuild if its conversation had begun earlier than we know.
    pub may_be_resumed: bool,
    pub rebuild: Option<Finding>,
    pub hour_cache: Option<(Thread, HourCache)>,
}

impl Assessment {
    /// The sum of this one request.
    pub fn cell<'a>(&self, request: &'a Request) -> Cell<'a> {
        let Tags { session, agent, source, model, .. } = &*request.tags;
        let (quarter_ms, totals) = (quarter_of(request.time_ms), request.totals);
        let rebuilds = self.rebuild.as_ref().and_then(|rebuild| rebuild.cost).unwrap_or_default();
        let unknown = u64::from(self.is_unknown);
        Cell { quarter_ms, session, agent, source, model, totals, rebuilds, unknown }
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
            let assessment = cache.take(request, rates.for_request(request, known));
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
    previous: Option<&'a Request>,
    last_used_ms: i64,
    /// That of the last write.
    lifetime_ms: Option<i64>,
    /// Whether the client has asked for a summary of the conversation since `previous`.
    is_being_compacted: bool,
}

impl<'a> Cache<'a> {
    fn take(&mut self, request: &'a Request, rates: Option<Rates>) -> Assessment {
        let tags = &request.tags;
        let mut assessment = Assessment { rates, ..Assessment::default() };
        let Some(thread) = sources::thread(&tags.source) else {
            self.take_side_request(request);
            return assessment;
        };
        // Without these ids, different conversations would look like one.
        if tags.session.is_empty() || (thread == Thread::Subagent && tags.agent.is_empty()) {
            return Assessment { is_unknown: true, ..assessment };
        }
        assessment.is_unknown = tags.miss_cause.is_none();
        if !assessment.is_unknown {
            let previous = self.previous.filter(|previous| !self.was_compacted(previous, request));
            let loss = previous.and_then(|previous| self.loss(previous, request));
            let hour_cache = self.hour_cache(previous, request, loss.as_ref(), rates);
            assessment.hour_cache = Some((thread, hour_cache));
            assessment.rebuild = loss.map(|loss| priced(loss, thread, request, rates));
            assessment.is_unknown = assessment.rebuild.as_ref().is_some_and(|r| r.cost.is_none());
        }
        let is_cold = request.totals.cache_creation_tokens >= NOISE_TOKENS || is_uncached(request);
        assessment.may_be_resumed = self.previous.is_none() && is_cold;
        self.lifetime_ms = lifetime_of(request).or(self.lifetime_ms);
        self.last_used_ms = request.started_ms();
        self.previous = Some(request);
        self.is_being_compacted = false;
        assessment
    }

    fn take_side_request(&mut self, request: &Request) {
        let Some(previous) = self.previous else { return };
        self.is_being_compacted |= request.tags.source == sources::COMPACT;
        let reads_it = request.tags.model == previous.tags.model
            && request.totals.cache_read_tokens * 2 > previous.totals.cached_tokens();
        if reads_it && cache::shares_cache(&request.tags.source) {
            self.last_used_ms = self.last_used_ms.max(request.started_ms());
        }
    }

    /// After a compaction the conversation is new content, and writing it is no waste.
    fn was_compacted(&self, previous: &Request, request: &Request) -> bool {
        let has_shrunk = request.totals.sent_tokens() < previous.totals.sent_tokens();
        let is_between = |time: &i64| previous.time_ms < *time && *time <= request.time_ms;
        request.tags.miss_cause.as_deref() == Some(cache::AFTER_COMPACTION)
            || (self.is_being_compacted && has_shrunk)
            || self.compactions.iter().any(is_between)
    }

    fn loss(&self, previous: &Request, request: &Request) -> Option<(Cause, u64)> {
        let (before, now) = (&previous.totals, &request.totals);
        if is_uncached(previous) && is_uncached(request) {
            return Some((Cause::Uncached, before.input_tokens.min(now.input_tokens)));
        }
        let unread = before.cached_tokens().saturating_sub(now.cache_read_tokens);
        let tokens = unread.min(now.cache_creation_tokens);
        (tokens >= NOISE_TOKENS).then(|| (self.cause(previous, request), tokens))
    }

    fn cause(&self, previous: &Request, request: &Request) -> Cause {
        let (before, now) = (&previous.tags, &request.tags);
        let knows_effort = !before.effort.is_empty() && !now.effort.is_empty();
        match now.miss_cause.as_deref().and_then(cache::cause_named) {
            Some(named) => named,
            None if before.model != now.model => Cause::Model,
            None if knows_effort && before.effort != now.effort => Cause::Effort,
            None if self.idle_ms(request) >= self.lifetime_before(request) => Cause::Expired,
            None => Cause::Changed,
        }
    }

    fn idle_ms(&self, request: &Request) -> i64 {
        request.started_ms() - self.last_used_ms
    }

    fn lifetime_before(&self, request: &Request) -> i64 {
        self.lifetime_ms.or(lifetime_of(request)).unwrap_or(SHORT_LIFETIME_MS)
    }

    /// An hour makes every write dearer, and spares the rewrite after a pause of up to an hour.
    fn hour_cache(
        &self,
        previous: Option<&Request>,
        request: &Request,
        loss: Option<&(Cause, u64)>,
        rates: Option<Rates>,
    ) -> HourCache {
        let (short_writes, hour_writes) = writes(request);
        let idle_ms = self.idle_ms(request);
        let (mut would_keep, mut kept) = (0, 0);
        match (previous, loss, self.lifetime_before(request)) {
            _ if idle_ms >= HOUR_LIFETIME_MS => {}
            (_, Some((Cause::Expired, lost)), SHORT_LIFETIME_MS) => would_keep = *lost,
            (Some(previous), _, HOUR_LIFETIME_MS) if idle_ms >= SHORT_LIFETIME_MS => {
                kept = request.totals.cache_read_tokens.min(previous.totals.cached_tokens());
            }
            _ => {}
        }
        let net = |rewrite: Token, spared: u64, written: u64| {
            let gain = rates?.difference(rewrite, Token::Read, spared)?;
            let surcharge = rates?.difference(Token::HourWrite, Token::ShortWrite, written)?;
            Some(Usd(gain.0 - surcharge.0))
        };
        let would_save = net(Token::HourWrite, would_keep, short_writes);
        match would_save.zip(net(Token::ShortWrite, kept, hour_writes)) {
            Some((would_save, has_saved)) => {
                HourCache { would_save, has_saved, priced: 1, unpriced: 0 }
            }
            None => HourCache { unpriced: 1, ..HourCache::default() },
        }
    }
}

fn lifetime_of(request: &Request) -> Option<i64> {
    match request.hour_tokens? {
        _ if request.totals.cache_creation_tokens == 0 => None,
        0 => Some(SHORT_LIFETIME_MS),
        _ => Some(HOUR_LIFETIME_MS),
    }
}

fn is_uncached(request: &Request) -> bool {
    request.totals.cached_tokens() == 0
        && request.totals.input_tokens >= MIN_CACHED_TOKENS
        && cache::is_claude(&request.tags.model)
}

fn priced(loss: (Cause, u64), thread: Thread, request: &Request, rates: Option<Rates>) -> Finding {
    let (cause, tokens) = loss;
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
