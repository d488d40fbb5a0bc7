//! Counts each event once, for its row, and gives it to history.

use std::collections::BTreeMap;
use std::mem;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::alert::{Alert, Watch};
use super::log;
use super::port::Port;
use super::rows::{Evidence, Own, Owner, Worker};
use crate::analysis::{Ledger, Seen};
use crate::claude::Mode;
use crate::claude::service::Listed;
use crate::history::{self, Entry, Recorder};
use crate::model::figures::counted;
use crate::model::{Batch, Code, Event, Launch, Note, Progress, Work};
use crate::otlp::{Account, Collector, Delivery};
use crate::process;

const ALERT_PATIENCE: Duration = Duration::from_millis(500);

/// All of it but the journal can move to a keeper.
#[derive(Default, Serialize, Deserialize)]
pub struct Sessions {
    /// `None` for a launch that receives nothing itself.
    pub port: Option<Port>,
    /// `None` once the launch's own work has ended.
    pub own: Option<Own>,
    /// That of the launch's own client.
    pub collector: Option<Collector>,
    /// That of the launch, for background sessions that are offered no other.
    pub alert: Option<Alert>,
    /// Those of the relays, while no receiver runs.
    pub accounts: Vec<Account>,
    /// The background sessions, by their first id.
    pub workers: BTreeMap<String, Worker>,
    /// The first id that belongs to each id of a background session.
    pub first_ids: BTreeMap<String, String>,
    pub seen: Seen,
    #[serde(skip)]
    pub journal: Journal,
}

impl Sessions {
    /// Whether only the client's list of sessions can tell whose event this is.
    pub fn is_in_question(&mut self, event: &Event) -> bool {
        if let Some(worker) = self.worker(&event.session) {
            return worker.has_changed(event) || !worker.is_routed;
        }
        let Some(own) = &self.own else { return true };
        if own.mode == Mode::Print || own.heard.sessions.contains(&event.session) {
            return false;
        }
        // The service's files may have moved, so the first two signs count without them.
        own.mode == Mode::Service
            || (own.starter.is_exact && own.is_second_process(event))
            || self.port.as_mut().is_some_and(Port::is_shared)
    }

    pub fn worker(&mut self, session: &str) -> Option<&mut Worker> {
        self.workers.get_mut(self.first_ids.get(session)?)
    }

    /// Returns when the journal has the events.
    pub fn count(&mut self, delivery: Delivery<Batch>, listing: &[Listed]) {
        if let Err(cause) = delivery {
            log::write(format_args!("refused an export: {cause}"));
            self.open_ledgers().for_each(|ledger| ledger.record_refusal(cause.to_owned()));
        }
        let (now_ms, mut news) = (Timestamp::now().as_millisecond(), BTreeMap::new());
        for Batch { version, events, unreadable } in delivery.unwrap_or_default() {
            log::write(format_args!("export: {} events, {unreadable} unreadable", events.len()));
            for event in events {
                if self.seen.insert(event.fingerprint) {
                    let owner = self.record(&event, &version, listing);
                    news.entry(owner).or_insert_with(Work::default).add(event, now_ms);
                }
            }
            if unreadable > 0 {
                self.open_ledgers().for_each(|ledger| ledger.record_unreadable(unreadable));
            }
        }
        let running = Progress::running_here();
        for (owner, work) in news {
            if let Some((watch, row)) = self.watch_of(&owner) {
                watch.add(&work.requests, row);
            }
            if let Owner::Background(id) = owner {
                self.journal.add(self.workers[&id].for_history(running), work);
            } else if let Some(own) = &mut self.own {
                let ends_with_client = matches!(own.mode, Mode::Print | Mode::Interactive);
                own.heard.is_late |= ends_with_client && !process::is_alive(own.starter.pid);
                own.work.append(self.journal.add(own.for_history(running), work));
            }
        }
    }

    fn record(&mut self, event: &Event, version: &str, listing: &[Listed]) -> Owner {
        // An ended background session can go on in a terminal, under the same id.
        let listed = listing.iter().filter(|session| session.session_id == event.session);
        let listed = listed.max_by_key(|session| session.pid.is_some());
        let owner = self.owner_of(event, listed);
        if let Owner::Background(id) = &owner {
            self.first_ids.insert(event.session.clone(), id.clone());
            let worker = self.workers.entry(id.clone()).or_insert_with(|| Worker::new(id));
            if worker.record(event, version, listed) {
                log::write(format_args!("background session {id} is at work"));
                self.port.iter_mut().for_each(Port::confirm);
                if worker.watch.is_none() {
                    worker.watch = Alert::on_offer().or(self.alert.clone()).map(Watch::new);
                }
            }
        } else if let Some(own) = &mut self.own {
            own.record(event, version);
        }
        owner
    }

    fn owner_of(&mut self, event: &Event, listed: Option<&Listed>) -> Owner {
        let (session, own) = (&event.session, self.own.as_ref());
        if let Some(id) = self.first_ids.get(session) {
            return Owner::Background(id.clone());
        } else if own.is_some_and(|own| own.heard.sessions.contains(session)) {
            return Owner::Launch;
        }
        let workers = self.workers.iter().map(|(id, w)| (&**id, w.ledger.is_continued_by(event)));
        let evidence = Evidence {
            session,
            mode: own.map(|own| own.mode),
            is_second_process: own.is_some_and(|own| own.is_second_process(event)),
            is_shared: self.port.as_mut().is_some_and(Port::is_shared),
            listed,
            workers: workers.collect(),
        };
        evidence.owner()
    }

    fn watch_of(&mut self, owner: &Owner) -> Option<(&mut Watch, &mut Launch)> {
        let (watch, ledger) = match owner {
            Owner::Launch => self.own.as_mut().map(|own| (&mut own.watch, &mut own.ledger))?,
            Owner::Background(id) => {
                self.workers.get_mut(id).map(|w| (&mut w.watch, &mut w.ledger))?
            }
        };
        Some((watch.as_mut()?, &mut ledger.launch))
    }

    /// Before the rows leave this process: the last export may just have raised an alert.
    pub fn settle_alerts(&mut self) {
        let deadline = Instant::now() + ALERT_PATIENCE;
        let workers = Vec::from_iter(self.workers.keys().cloned().map(Owner::Background));
        for owner in workers.iter().chain([&Owner::Launch]) {
            if let Some((watch, row)) = self.watch_of(owner) {
                watch.settle(deadline, true, row);
            }
        }
    }

    /// Where the export of this session goes. One that names none could be anybody's.
    pub fn collector_of(&mut self, session: Option<&str>) -> Option<Collector> {
        let own = self.collector.clone();
        let url = |collector: &Option<Collector>| collector.as_ref().map(|to| to.url.clone());
        match session {
            Some(session) => self.worker(session).map_or(own, |worker| worker.collector.clone()),
            None if self.workers.values().all(|worker| url(&worker.collector) == url(&own)) => own,
            None => None,
        }
    }

    /// Those that a lost export may have been meant for.
    fn open_ledgers(&mut self) -> impl Iterator<Item = &mut Ledger> {
        let open = self.workers.values_mut().filter(|worker| worker.is_alive() != Some(false));
        open.map(|worker| &mut worker.ledger).chain(self.own.iter_mut().map(|own| &mut own.ledger))
    }

    pub fn note_receiver_failure(&mut self) {
        self.open_ledgers().for_each(|ledger| ledger.launch.add_note(Code::ReceiverFailed.into()));
    }

    /// Tells each session what its collector has missed. With `goes_on`, what still waits for
    /// another attempt is left to the next receiver.
    pub fn settle_accounts(&mut self, goes_on: bool) {
        for mut account in mem::take(&mut self.accounts) {
            if goes_on {
                self.accounts.push(account.split_off_unsent());
            }
            if account.missing.is_empty() {
                continue;
            }
            let (to, lost) = (&account.collector, account.missing.len());
            let all = counted(account.exports, "export");
            let cause = account.last_failure.as_deref().unwrap_or("it did not answer in time");
            let text = format!("Your collector at {to} did not take {lost} of {all}: {cause}.");
            let own = if self.collector.as_ref() == Some(to) { self.own.as_mut() } else { None };
            let workers = self.workers.values_mut().filter(|w| w.collector.as_ref() == Some(to));
            for ledger in workers.map(|w| &mut w.ledger).chain(own.map(|own| &mut own.ledger)) {
                ledger.launch.add_note(Note::new(Code::Collector, &text));
            }
        }
    }

    /// Whether background work may still report. `None` if only the client can tell.
    pub fn is_needed(&mut self) -> Option<bool> {
        let is_needed = self.port.as_mut().map_or(Some(false), Port::is_needed);
        // A session can outlive its service.
        let has_worker = self.workers.values().any(|worker| worker.is_alive() == Some(true));
        if has_worker { Some(true) } else { is_needed }
    }

    /// Tells history how each background session stands, if this process `goes_on` receiving or not.
    pub fn save_workers(&mut self, goes_on: bool) {
        for worker in self.workers.values() {
            let is_running = goes_on && worker.is_alive() != Some(false);
            let progress = if is_running { Progress::running_here() } else { Progress::Ended };
            self.journal.add(worker.for_history(progress), Work::default());
        }
    }

    pub fn save_own(&mut self, progress: Progress) {
        let row = self.own.as_ref().and_then(|own| own.for_history(progress));
        self.journal.add(row, Work::default());
    }
}

/// This process's journal, which is made at the first entry.
#[derive(Default)]
pub struct Journal {
    pub is_on: bool,
    recorder: Option<Result<Recorder>>,
    /// What it has been told of each row.
    rows: BTreeMap<String, Launch>,
}

impl Journal {
    /// Writes what is news, and gives the work back.
    fn add(&mut self, row: Option<Launch>, work: Work) -> Work {
        let Some(launch) = (if self.is_on { row } else { None }) else { return work };
        let before = self.rows.insert(launch.id.clone(), launch.clone());
        let is_news = work != Work::default() || before.as_ref() != Some(&launch);
        let (entry, start) = (Entry { launch, work }, || Ok(Recorder::start(&history::path()?)?));
        if is_news && let Ok(recorder) = self.recorder.get_or_insert_with(start) {
            recorder.record(&entry);
        }
        entry.work
    }

    /// Returns the history that it is for, unless nothing was stored.
    pub fn close(&mut self) -> Result<Option<PathBuf>> {
        let Some(recorder) = self.recorder.take() else { return Ok(None) };
        recorder?.finish()?;
        history::path().map(Some)
    }
}
