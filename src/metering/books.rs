//! Books each event once, to the launch or to a guest: a background session that is not the
//! launch's work, but inherited its endpoint.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Claims;
use crate::history::{Entry, Launch, LaunchKind, State};
use crate::ledger::{Batch, Circumstances, Event, Kind, Ledger, Note, Seen};
use crate::otlp::Delivery;

#[derive(Serialize, Deserialize)]
pub struct Books {
    pub own: Account,
    guests: BTreeMap<String, Account>,
    seen: Seen,
    /// `None` for a launch that can't reach the background service.
    pub claims: Option<Claims>,
}

#[derive(Serialize, Deserialize)]
pub struct Account {
    pub launch: Launch,
    pub ledger: Ledger,
}

impl Account {
    fn new(launch: Launch) -> Self {
        Self { launch, ledger: Ledger::default() }
    }

    fn entry(&self, version: &str, events: Vec<Event>, state: Option<State>) -> Entry {
        Entry { launch: self.launch.clone(), version: version.to_owned(), events, state }
    }

    /// The first entry of a launch. An unmetered one has nothing more to learn.
    pub fn opening(&self, circumstances: &Circumstances) -> Entry {
        match circumstances.unmetered {
            Some(_) => self.standing(circumstances, None),
            None => self.entry("", Vec::new(), None),
        }
    }

    fn standing(&self, circumstances: &Circumstances, receiver_pid: Option<u32>) -> Entry {
        let outcome = self.ledger.summary(circumstances).outcome;
        let version = outcome.version.clone().unwrap_or_default();
        self.entry(&version, Vec::new(), Some(State { outcome, receiver_pid }))
    }
}

impl Books {
    pub fn new(launch: Launch, claims: Option<Claims>) -> Self {
        Self { own: Account::new(launch), guests: BTreeMap::new(), seen: Seen::default(), claims }
    }

    /// Counts an export, and returns what history should get.
    pub fn accept(&mut self, delivery: Delivery) -> Vec<Entry> {
        match delivery {
            Ok(batches) => batches.into_iter().flat_map(|batch| self.accept_batch(batch)).collect(),
            Err(cause) => {
                self.own.ledger.record_refusal(cause.to_owned());
                Vec::new()
            }
        }
    }

    fn accept_batch(&mut self, Batch { version, events, unreadable }: Batch) -> Vec<Entry> {
        self.own.ledger.record_unreadable(unreadable);
        let mut entries: Vec<Entry> = Vec::new();
        for mut event in events {
            if !self.seen.insert(event.fingerprint) {
                continue;
            }
            let account = self.account_for(&event);
            account.ledger.record(&event, &version);
            let Kind::Request(request) = &mut event.kind else { continue };
            request.time_ms.get_or_insert_with(|| Timestamp::now().as_millisecond());
            match entries.last_mut().filter(|entry| entry.launch.id == account.launch.id) {
                Some(entry) => entry.events.push(event),
                None => entries.push(account.entry(&version, vec![event], None)),
            }
        }
        entries
    }

    fn account_for(&mut self, event: &Event) -> &mut Account {
        let Some(claims) = &mut self.claims else { return &mut self.own };
        let session = &event.session;
        if !self.guests.contains_key(session) && claims.claim(event, &self.own.ledger) {
            return &mut self.own;
        }
        self.guests.entry(session.clone()).or_insert_with(|| {
            Account::new(Launch {
                id: session.clone(),
                kind: LaunchKind::Background,
                started_ms: Timestamp::now().as_millisecond(),
                project: claims.worker(session).and_then(|worker| worker.cwd),
                mitigations: claims.inherited_mitigations.clone(),
            })
        })
    }

    /// Entries that say how the launch stands, and each guest that made a request. `keeper` is the
    /// process that goes on receiving, for as long as one does.
    pub fn standings(&self, circumstances: &Circumstances, keeper: Option<u32>) -> Vec<Entry> {
        let unfinished = keeper.map(|_| Note::new("background", "It may still be running."));
        let of_guests = Circumstances { unfinished, ..Circumstances::default() };
        let guests = self.guests.values().map(|guest| guest.standing(&of_guests, keeper));
        let made_requests = |entry: &Entry| entry.state.iter().any(|s| s.outcome.counted > 0);
        let own = self.own.standing(circumstances, circumstances.unfinished.as_ref().and(keeper));
        guests.filter(made_requests).chain([own]).collect()
    }
}
