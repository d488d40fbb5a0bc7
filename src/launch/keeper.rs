//! The life of the detached copy of ourselves that keeps a port while background work can use it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::handover::{Handover, Return, Terms};
use super::log;
use super::meter::Meter;
use super::port::Port;
use super::sessions::Sessions;
use crate::history::History;
use crate::model::{Code, Launch, Progress};
use crate::otlp::{Sockets, Stop};
use crate::process::{self, Link, detach};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub fn run() -> Result<()> {
    process::platform::show_as(c"claude-metered");
    let mut link = detach::attach()?;
    let (message, descriptors) = link.receive(None)?;
    let Handover::<Sessions> { mut sessions, terms, log_path } = serde_json::from_slice(&message)?;
    let Terms { own_processes, is_loan } = terms;
    log::start(log_path);
    sessions.port.as_mut().context("no port")?.save();
    if own_processes.is_empty() {
        sessions.own = None;
    }
    // A loan may be one of many short ones, which should leave no journal.
    if !is_loan {
        sessions.claim_rows();
    }
    let mut keeper = Keeper { meter: Meter::new(sessions), saved: HashMap::new() };
    keeper.meter.listen(Sockets::from_descriptors(descriptors).context("no socket")?)?;
    link.send(&[], &[])?;

    if is_loan && keeper.is_recalled(&mut link) {
        return keeper.give_back(link);
    }
    keeper.stay_while_needed(&own_processes)
}

struct Keeper {
    meter: Meter,
    /// What history has been told of each background session.
    saved: HashMap<String, Launch>,
}

impl Keeper {
    /// Waits for the end of a loan. False if the launcher has been killed.
    fn is_recalled(&mut self, link: &mut Link) -> bool {
        loop {
            match link.receive(Some(CHECK_INTERVAL)) {
                Ok(_) => return true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.save_changes(true),
                Err(_) => break,
            }
        }
        let sessions = &mut *self.meter.sessions();
        if let Some(own) = sessions.own.as_ref().filter(|own| own.runs_session) {
            sessions.ledgers.launch(&own.launch).add_note(Code::LauncherKilled.into());
        } else {
            sessions.own = None;
        }
        sessions.claim_rows();
        false
    }

    fn give_back(mut self, mut link: Link) -> Result<()> {
        let sockets = self.meter.stop_listening(Stop::Pause).context("the receiver crashed")?;
        let mut sessions = self.meter.sessions();
        let (own_work, has_journal) = sessions.ledgers.own_share();
        let message = serde_json::to_vec(&Return { sessions: &*sessions, own_work, has_journal })?;
        link.send(&message, &sockets.into_descriptors())?;
        // The launcher hangs up once it holds its own locks, and only then may ours go.
        let _ = link.receive(None);
        let _ = sessions.ledgers.close();
        drop(sessions);
        self.meter.await_relays();
        Ok(())
    }

    fn stay_while_needed(mut self, own_processes: &[u32]) -> Result<()> {
        let mut is_needed = true;
        while is_needed {
            thread::sleep(CHECK_INTERVAL);
            let has_own_work = own_processes.iter().any(|pid| process::is_alive(*pid));
            is_needed = has_own_work || self.meter.sessions().needs_port();
            if !is_needed {
                self.meter.sessions().port.iter().for_each(Port::release);
                self.meter.stop_listening(Stop::Exit);
                self.meter.sessions().settle_accounts(false);
            }
            if !has_own_work {
                end_own_launch(&mut self.meter.sessions());
            }
            self.save_changes(is_needed);
        }
        let closed = self.meter.sessions().ledgers.close();
        log::write(format_args!("the keeper ends: {closed:?}"));
        closed.ok().flatten().map_or(Ok(()), |path| History::catch_up(&path))
    }

    fn save_changes(&mut self, stays: bool) {
        let mut sessions = self.meter.sessions();
        for launch in sessions.background(stays.then(std::process::id)) {
            if self.saved.get(&launch.id) != Some(&launch) {
                self.saved.insert(launch.id.clone(), launch.clone());
                sessions.ledgers.save(launch);
            }
        }
    }
}

/// Only this launch's client has the port's settings file, so any session that was heard is its.
fn end_own_launch(sessions: &mut Sessions) {
    let Some(own) = sessions.own.take() else { return };
    let has_file = sessions.port.as_ref().is_some_and(|port| port.is_in_settings);
    let moved: Vec<String> = sessions.background(None).into_iter().map(|row| row.id).collect();
    let launch = sessions.ledgers.launch(&own.launch);
    launch.remove_notes(|note| note.code == Code::Background);
    if has_file && !moved.is_empty() {
        launch.add_note(super::follow_up::background(&moved, &[], Some(&own.launch)));
    }
    sessions.ledgers.save(sessions.ledgers.standing(&own.launch, Progress::Ended));
}
