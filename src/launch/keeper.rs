//! The detached copy of ourselves that keeps a port while background work can still use it.
//!
//! It gets the listening socket and the open connections, so the kernel holds whatever arrives in
//! between. All goes through a link and not a file, because a relay's URL can be a secret.

use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;
use std::{path, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::ledgers::Ledgers;
use super::log;
use super::meter::Meter;
use super::port::{self, Port};
use super::sessions::Sessions;
use crate::claude::client::Client;
use crate::history::History;
use crate::model::{Note, Progress};
use crate::otlp::{Collector, Sockets};
use crate::process::{self, detach};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// What a keeper is told. Its starter lends it the sessions, and the keeper owns them.
#[derive(Serialize, Deserialize)]
struct Handover<S> {
    sessions: S,
    relay: Option<Collector>,
    panes: Vec<u32>,
    log_path: Option<PathBuf>,
}

/// Starts a keeper, and returns its process id. The launch's own work goes on in `panes`.
pub fn start(
    sessions: &mut Sessions,
    sockets: Sockets,
    mut relay: Option<Collector>,
    panes: &[u32],
) -> Result<u32> {
    // The keeper leaves this folder, so that it can be deleted or unmounted.
    if sessions.client.path.components().count() > 1 {
        sessions.client.path = path::absolute(&sessions.client.path)?;
    }
    for file in relay.iter_mut().flat_map(|collector| &mut collector.authorities) {
        *file = path::absolute(&file)?;
    }
    let message = serde_json::to_vec(&Handover {
        sessions,
        relay,
        panes: panes.to_vec(),
        log_path: log::path(),
    })?;
    let descriptors = sockets.into_descriptors();
    let (process, mut link) = detach::spawn(detach::command(&[super::INTERNAL, "keep"])?)?;
    link.send(&message, &descriptors)?;
    link.receive(None)?;
    Ok(process.id())
}

/// Finds a new keeper for each port that has lost its holder while its service runs.
pub fn recover(client: &Client, config_dir: &path::Path, relay: Option<&Collector>) {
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
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.address.port));
        if let Some(sockets) = listener.ok().and_then(|l| Sockets::from_descriptors(vec![l.into()]))
        {
            let mut sessions = Sessions::new(Ledgers::stored(), client.clone(), Some(port), None);
            let started = start(&mut sessions, sockets, relay.cloned(), &[]);
            log::write(format_args!("a new keeper for an abandoned port: {started:?}"));
        }
    }
}

/// The life of a keeper.
pub fn run() -> Result<()> {
    process::platform::show_as(c"claude-metered");
    let mut link = detach::attach()?;
    let (message, descriptors) = link.receive(None)?;
    let Handover::<Sessions> { mut sessions, relay, panes, log_path } =
        serde_json::from_slice(&message)?;
    let sockets = Sockets::from_descriptors(descriptors).context("no socket")?;
    log::start(log_path);
    let port = sessions.port.as_mut().context("no port")?;
    let address = port.address.clone();
    port.save();
    if panes.is_empty() {
        sessions.own = None;
    }
    // Before the launcher lets go of its journal, or these would read as killed.
    let running = Progress::running_here();
    let own = sessions.own.iter().map(|own| sessions.ledgers.standing(&own.launch, running));
    for launch in own.chain(sessions.background(Some(std::process::id()))).collect::<Vec<_>>() {
        sessions.ledgers.save(launch);
    }
    let mut meter = Meter::new(sessions);
    meter.listen(sockets, &address, relay)?;
    link.send(&[], &[])?;

    let mut saved = HashMap::new();
    let mut keeper = Some(std::process::id());
    while keeper.is_some() {
        thread::sleep(CHECK_INTERVAL);
        let has_pane = panes.iter().any(|pane| process::is_alive(*pane));
        if !has_pane && !needs_port(&mut meter.sessions()) {
            meter.sessions().port.iter().for_each(Port::release);
            meter.stop_listening();
            keeper = None;
        }
        let mut sessions = meter.sessions();
        if !has_pane {
            end_tmux_launch(&mut sessions);
        }
        for launch in sessions.background(keeper) {
            if saved.get(&launch.id) != Some(&launch) {
                saved.insert(launch.id.clone(), launch.clone());
                sessions.ledgers.save(launch);
            }
        }
    }
    let closed = meter.sessions().ledgers.close();
    log::write(format_args!("the keeper of port {} ends: {closed:?}", address.port));
    closed.ok().flatten().map_or(Ok(()), |path| History::catch_up(&path))
}

pub fn needs_port(sessions: &mut Sessions) -> bool {
    sessions.port.as_mut().is_some_and(Port::is_needed) || sessions.has_running_worker()
}

/// Only this launch's client has the port's settings file, so any session that was heard is its.
fn end_tmux_launch(sessions: &mut Sessions) {
    let Some(own) = sessions.own.take() else { return };
    let moved: Vec<String> = sessions.background(None).into_iter().map(|row| row.id).collect();
    let launch = sessions.ledgers.launch(&own.launch);
    launch.remove_notes(|note| matches!(note, Note::Background { .. }));
    if !moved.is_empty() {
        let id = Some(own.launch.clone());
        launch.add_note(Note::Background { sessions: moved, panes: Vec::new(), launch: id });
    }
    sessions.ledgers.save(sessions.ledgers.standing(&own.launch, Progress::Ended));
}
