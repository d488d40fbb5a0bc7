//! Books each event once, to the launch or to a guest: a background session that is not the
//! launch's work, but inherited its endpoint.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claims::Claims;
use crate::analysis::{Ledger, Seen};
use crate::history::Entry;
use crate::model::{Batch, Event, Kind, Launch, LaunchKind, Note, Progress};
use crate::otlp::Delivery;

#[derive(Serialize, Deserialize)]
pub struct Books {
    pub own: Ledger,
    guests: BTreeMap<String, Ledger>,
    seen: Seen,
    /// `None` for a launch that can't reach the background service.
    pub claims: Option<Claims>,
}

pub fn entry(ledger: &Ledger, progress: Progress) -> Entry {
    Entry { launch: ledger.summary(progress).launch, events: Vec::new() }
}

impl Books {
    pub fn new(own: Ledger, claims: Option<Claims>) -> Self {
        Self { own, guests: BTreeMap::new(), seen: Seen::default(), claims }
    }

    /// Counts an export, and returns what history should get.
    pub fn accept(&mut self, delivery: Delivery<Batch>) -> Vec<Entry> {
        match delivery {
            Ok(batches) => batches.into_iter().flat_map(|batch| self.accept_batch(batch)).collect(),
            Err(cause) => {
                self.own.record_refusal(cause.to_owned());
                Vec::new()
            }
        }
    }

    fn accept_batch(&mut self, Batch { version, events, unreadable }: Batch) -> Vec<Entry> {
        self.own.record_unreadable(unreadable);
        let mut requests = BTreeMap::<String, Vec<Event>>::new();
        for mut event in events {
            if !self.seen.insert(event.fingerprint) {
                continue;
            }
            let ledger = self.account_for(&event);
            ledger.record(&event, &version);
            let Kind::Request(request) = &mut event.kind else { continue };
            request.time_ms.get_or_insert_with(|| Timestamp::now().as_millisecond());
            requests.entry(ledger.launch.id.clone()).or_default().push(event);
        }
        let entries = requests.into_iter().map(|(id, events)| {
            let ledger = self.guests.get(&id).unwrap_or(&self.own);
            Entry { events, ..entry(ledger, Progress::running_here()) }
        });
        entries.collect()
    }

    fn account_for(&mut self, event: &Event) -> &mut Ledger {
        let Some(claims) = &mut self.claims else { return &mut self.own };
        let session = &event.session;
        if !self.guests.contains_key(session) && claims.claim(event, &self.own) {
            return &mut self.own;
        }
        self.guests.entry(session.clone()).or_insert_with(|| {
            let now = Timestamp::now().as_millisecond();
            let launch = Launch {
                project: claims.worker(session).and_then(|worker| worker.cwd),
                mitigations: claims.inherited_mitigations.clone(),
                ..Launch::new(session.clone(), LaunchKind::Background, now)
            };
            Ledger::new(launch, Vec::new())
        })
    }

    /// Entries that say how the launch stands, and each guest that made a request. `keeper` is the
    /// process that goes on receiving, for as long as one does.
    pub fn standings(&self, keeper: Option<u32>) -> Vec<Entry> {
        let progress = keeper.map_or(Progress::Ended, |pid| Progress::Running { pid });
        let guests = self.guests.values().map(|guest| entry(guest, progress));
        let own = entry(&self.own, self.own_progress(keeper));
        guests.filter(|entry| entry.launch.counted > 0).chain([own]).collect()
    }

    pub fn own_progress(&self, keeper: Option<u32>) -> Progress {
        let runs_on = self.own.launch.notes.iter().any(|n| matches!(n, Note::Background { .. }));
        keeper.filter(|_| runs_on).map_or(Progress::Ended, |pid| Progress::Running { pid })
    }
}
