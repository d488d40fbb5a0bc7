//! Hands the port to a keeper: for good when the launch ends, or on loan while it is suspended.
//!
//! The keeper gets the listening socket and the open connections, so the kernel holds whatever
//! arrives in between. All goes through a link and not a file, because a relay has secrets.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::ledgers::Ledgers;
use super::log;
use super::meter::Meter;
use super::port::{self, Port};
use super::routes::Routes;
use super::sessions::Sessions;
use crate::claude::arguments::Mode;
use crate::claude::client::Client;
use crate::claude::settings;
use crate::claude::variables::{CONFIG_DIR, is_telemetry};
use crate::model::{Code, Work};
use crate::otlp::{Collector, Sockets, Stop};
use crate::process::{Link, detach};

/// A keeper may have to wait for the client's answers, a collector and the disk.
const PATIENCE: Duration = Duration::from_secs(20);

/// What a keeper is told. The sender borrows the sessions, and the keeper owns them.
#[derive(Serialize, Deserialize)]
pub struct Handover<S> {
    pub sessions: S,
    pub terms: Terms,
    pub log_path: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Terms {
    /// The processes in which the launch's own work goes on.
    pub own_processes: Vec<u32>,
    pub is_loan: bool,
}

/// What comes back at the end of a loan.
#[derive(Serialize, Deserialize)]
pub struct Return<S> {
    pub sessions: S,
    /// What the launch's own client has done meanwhile.
    pub own_work: Work,
    pub has_journal: bool,
}

/// Starts a keeper, and returns its process id. The launch's own work goes on in `panes`.
pub fn give(sessions: &Sessions, sockets: Sockets, panes: &[u32]) -> Result<u32> {
    let terms = Terms { own_processes: panes.to_vec(), is_loan: false };
    Ok(Keeper::start(command(&sessions.client)?, sessions, &sockets.into_descriptors(), terms)?
        .process
        .id())
}

/// Finds a new keeper for each port that has lost its holder while its service runs.
pub fn recover(client: &Client, config_dir: &Path, relay: Option<&Collector>) {
    for port in Port::abandoned() {
        if !port.serves_running_service() {
            port.release();
            continue;
        }
        // Only a launch with the same collector can pass the logs on as before.
        let relay = relay.filter(|_| !port.relay.is_empty());
        if port.config_dir != config_dir || port.relay != port::fingerprint(relay) {
            continue;
        }
        let started = take_over(port, client, relay);
        log::write(format_args!("a new keeper for an abandoned port: {started:?}"));
    }
}

fn take_over(port: Port, client: &Client, relay: Option<&Collector>) -> Result<u32> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.address.port))?;
    let mut command = command(client)?;
    // The service knows nothing of a collector that only this launch's shell names.
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| relay.is_none() && is_telemetry(name)) {
        command.env_remove(name);
    }
    let mut sessions = Sessions::new(Ledgers::stored(), client.clone(), Some(port), None);
    sessions.routes = Routes::new(relay.cloned());
    Ok(Keeper::start(command, &sessions, &[listener.into()], Terms::default())?.process.id())
}

/// Runs `suspend`, which stops this process. Background sessions don't stop with it, and drop
/// their events if nobody answers, so a keeper receives in the meantime.
pub fn lend_during(meter: &mut Meter, client: u32, mode: Mode, suspend: impl FnOnce()) {
    let has_other_senders = |port: &mut Port| port.look_for_service() || mode == Mode::Tmux;
    let is_shared = meter.sessions().port.as_mut().is_some_and(has_other_senders);
    let Some(sockets) = is_shared.then(|| meter.stop_listening(Stop::Pause)).flatten() else {
        return suspend();
    };
    let mut descriptors = sockets.into_descriptors();
    let terms = Terms { own_processes: vec![client], is_loan: true };
    let keeper = command(&meter.sessions().client.clone());
    let keeper =
        keeper.and_then(|command| Keeper::start(command, &meter.sessions(), &descriptors, terms));
    // With the listener, the port stays ours even if the keeper is killed.
    if keeper.is_ok() {
        descriptors.truncate(1);
    }

    suspend();

    let returned = keeper.and_then(|keeper| keeper.recall(&mut meter.sessions()));
    log::write(format_args!("the loan of the port has ended: {:?}", returned.as_ref().err()));
    let is_intact = returned.is_ok();
    let sockets = Sockets::from_descriptors(returned.unwrap_or(descriptors));
    let is_listening = sockets.is_some_and(|sockets| meter.listen(sockets).is_ok());
    if !is_intact || !is_listening {
        meter.sessions().port.iter_mut().for_each(Port::save);
        meter.sessions().note_for_all(&Code::ReceiverFailed.into());
    }
}

/// Our environment tells the keeper what the service's would be without us.
fn command(client: &Client) -> Result<Command> {
    let mut command = detach::command(&[super::INTERNAL, "keep"])?;
    command.arg(&client.path);
    if env::var_os(CONFIG_DIR).is_some() {
        command.env(CONFIG_DIR, settings::config_dir());
    }
    Ok(command)
}

struct Keeper {
    process: Child,
    link: Link,
}

impl Keeper {
    /// Returns once it has taken over.
    fn start(
        command: Command,
        sessions: &Sessions,
        sockets: &[OwnedFd],
        terms: Terms,
    ) -> Result<Self> {
        let message = serde_json::to_vec(&Handover { sessions, terms, log_path: log::path() })?;
        let (process, mut link) = detach::spawn(command)?;
        link.send(&message, sockets)?;
        link.receive(None)?;
        Ok(Self { process, link })
    }

    /// Takes back the sessions and the sockets, after which the keeper ends.
    fn recall(mut self, sessions: &mut Sessions) -> Result<Vec<OwnedFd>> {
        let sockets = self.take_back(sessions);
        if sockets.is_err() {
            let _ = self.process.kill();
        }
        // It may still have a slow collector to wait for.
        let mut process = self.process;
        let _ = thread::Builder::new().spawn(move || process.wait());
        sockets
    }

    fn take_back(&mut self, sessions: &mut Sessions) -> Result<Vec<OwnedFd>> {
        self.link.send(&[], &[])?;
        let (message, sockets) = self.link.receive(Some(PATIENCE))?;
        let Return::<Sessions> { sessions: mut theirs, own_work, has_journal } =
            serde_json::from_slice(&message)?;
        theirs.ledgers.carry_on(&mut sessions.ledgers, own_work);
        theirs.client = sessions.client.clone();
        *sessions = theirs;
        sessions.port.as_mut().context("no port")?.save();
        if has_journal {
            sessions.claim_rows();
        }
        Ok(sockets)
    }
}
