//! The detached copy of ourselves that keeps a port while background work can still use it.
//!
//! It gets the listening socket and the open connections, so the kernel holds whatever arrives in
//! between. All goes through a link and not a file, because a relay's URL can be a secret.

use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, path, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::ledgers::Ledgers;
use super::log;
use super::meter::Meter;
use super::port::{self, Port};
use super::routes::Routes;
use super::sessions::Sessions;
use crate::claude::client::Client;
use crate::claude::settings;
use crate::claude::variables::{CONFIG_DIR, is_telemetry};
use crate::history::History;
use crate::model::{Note, Progress};
use crate::otlp::{Collector, Sockets};
use crate::process::{self, detach};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// What a keeper is told. Its starter lends it the sessions, and the keeper owns them.
#[derive(Serialize, Deserialize)]
struct Handover<S> {
    sessions: S,
    panes: Vec<u32>,
    log_path: Option<PathBuf>,
}

/// Starts a keeper, and returns its process id. The launch's own work goes on in `panes`.
pub fn start(sessions: &Sessions, sockets: Sockets, panes: &[u32]) -> Result<u32> {
    start_as(command()?, sessions, sockets, panes)
}

/// Our environment tells the keeper what the service's would be without us.
fn command() -> Result<Command> {
    let mut command = detach::command(&[super::INTERNAL, "keep"])?;
    if env::var_os(CONFIG_DIR).is_some() {
        command.env(CONFIG_DIR, settings::config_dir());
    }
    Ok(command)
}

fn start_as(command: Command, sessions: &Sessions, sockets: Sockets, panes: &[u32]) -> Result<u32> {
    let handover = Handover { sessions, panes: panes.to_vec(), log_path: log::path() };
    let message = serde_json::to_vec(&handover)?;
    let descriptors = sockets.into_descriptors();
    let (process, mut link) = detach::spawn(command)?;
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
        let started = take_over(port, client, relay);
        log::write(format_args!("a new keeper for an abandoned port: {started:?}"));
    }
}

fn take_over(port: Port, client: &Client, relay: Option<&Collector>) -> Result<u32> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.address.port))?;
    let sockets = Sockets::from_descriptors(vec![listener.into()]).context("no socket")?;
    let mut command = command()?;
    // The service knows nothing of a collector that only this launch's shell names.
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| relay.is_none() && is_telemetry(name)) {
        command.env_remove(name);
    }
    let mut sessions = Sessions::new(Ledgers::stored(), client.clone(), Some(port), None);
    sessions.routes = Routes::new(relay.cloned());
    start_as(command, &sessions, sockets, &[])
}

/// The life of a keeper.
pub fn run() -> Result<()> {
    process::platform::show_as(c"claude-metered");
    let mut link = detach::attach()?;
    let (message, descriptors) = link.receive(None)?;
    let Handover::<Sessions> { mut sessions, panes, log_path } = serde_json::from_slice(&message)?;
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
    meter.listen(sockets, &address)?;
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
