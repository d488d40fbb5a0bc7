//! The detached copy of ourselves that keeps a port while background work can use it.
//!
//! A port moves to a keeper once, at exit or at Ctrl-Z, and never comes back. The keeper gets the
//! listening socket, so the kernel holds whatever arrives in between. The sessions go through a
//! link and not a file, because a relay has secrets.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{self, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, mem, thread};

use anyhow::{Context, Result};

use super::log;
use super::meter::Meter;
use super::port::{self, Port};
use super::sessions::{Own, Sessions};
use crate::claude::arguments::Mode;
use crate::claude::client::Client;
use crate::claude::variables::{CONFIG_DIR, INTERNAL, is_telemetry};
use crate::history::History;
use crate::model::{Code, Progress, Work};
use crate::otlp::Collector;
use crate::process;
use crate::process::detach::{self, Link};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A keeper may have to wait for the client's answers, a collector and the disk.
const PATIENCE: Duration = Duration::from_secs(20);
/// The variables that may hold a relative path.
const PATHS: [&str; 3] = [CONFIG_DIR, "CLAUDE_METERED_DATA_DIR", log::VARIABLE];

/// Moves the port to a keeper, and returns that one's process id and the link to it. The launch's
/// own work goes on in `own_processes`.
pub(super) fn start(
    meter: &Meter,
    listener: &TcpListener,
    own_processes: &[u32],
) -> Result<(u32, Link)> {
    let sessions = &mut *meter.sessions();
    let started = spawn(command(&meter.client)?, listener, sessions, own_processes);
    log::write(format_args!("keeper: {:?}", started.as_ref().map(|(pid, _)| pid)));
    if started.is_ok() {
        (sessions.port, sessions.workers, sessions.accounts) = Default::default();
    }
    started
}

/// At Ctrl-Z. Sessions that go on meanwhile would drop their events if nobody answered.
pub(super) fn start_if_shared(meter: &mut Meter, client: u32) -> Option<Link> {
    let is_tmux = meter.sessions().own.as_ref()?.foreground.mode == Mode::Tmux;
    if !is_tmux && !meter.sessions().port.as_mut()?.is_shared() {
        return None;
    }
    let listener = meter.stop()?;
    let started = start(meter, &listener, &[client]);
    if started.is_err() {
        meter.resume(listener);
    }
    started.ok().map(|(_, link)| link)
}

/// After `start_if_shared`, fetches what the launch's own client has done since.
pub(super) fn collect(mut link: Link, own: &mut Own, own_processes: &[u32]) {
    match link.send(&own_processes).and_then(|()| link.receive::<(Own, Work)>(PATIENCE)) {
        Ok((newer, more_work)) => {
            *own = Own { work: mem::take(&mut own.work), ..newer };
            own.work.append(more_work);
        }
        Err(_) => own.ledger.launch.add_note(Code::ReceiverFailed.into()),
    }
}

/// Finds a new keeper for each port that has lost its holder while its service runs.
pub(super) fn recover(client: &Client, relay: Option<&Collector>) {
    for port in Port::abandoned().into_iter().filter(Port::is_of_our_config) {
        let relay = if port.relay.is_empty() { None } else { relay };
        if !port.serves_running_service() {
            port.release();
        // Only a launch with the same collector can pass the logs on as before.
        } else if port.relay == port::fingerprint(relay) {
            let started = take_over(port, client, relay);
            log::write(format_args!("a new keeper for an abandoned port: {started:?}"));
        }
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
    let sessions = Sessions::new(Some(port), None, relay.cloned());
    Ok(spawn(command, &listener, &sessions, &[])?.0)
}

/// Our environment tells the keeper what the service's would be without us.
fn command(client: &Client) -> Result<Command> {
    let mut command = detach::command(&[INTERNAL, "keep"])?;
    command.arg(&client.path);
    for name in PATHS {
        command.envs(env::var_os(name).and_then(|path| Some((name, path::absolute(path).ok()?))));
    }
    Ok(command)
}

/// Returns once the keeper has taken over.
fn spawn(
    command: Command,
    listener: &TcpListener,
    sessions: &Sessions,
    own_processes: &[u32],
) -> Result<(u32, Link)> {
    let (pid, mut link) = detach::spawn(command, listener.try_clone()?.into())?;
    link.send(&(sessions, own_processes))?;
    link.receive::<()>(PATIENCE)?;
    Ok((pid, link))
}

/// The keeper's life.
pub fn run(client: PathBuf) -> Result<()> {
    process::platform::show_as(c"claude-metered");
    let (listener, mut link) = detach::attach()?;
    let (mut sessions, own_processes): (Sessions, Vec<u32>) = link.receive(PATIENCE)?;
    log::start();
    sessions.port.as_mut().context("no port")?.save();
    sessions.own.take_if(|_| own_processes.is_empty());
    let meter = Meter::new(sessions, Client::at(client), true);
    let mut keeper = Keeper { meter, own_processes };
    // Before the launcher lets go of its journal, or its running rows would read as killed.
    keeper.save_changes(true);
    keeper.meter.resume(listener.into());
    link.send(&())?;

    keeper.await_launcher(link);
    keeper.stay_while_needed()
}

struct Keeper {
    meter: Meter,
    own_processes: Vec<u32>,
}

impl Keeper {
    /// A launcher that was only suspended asks for its own figures when its client has ended.
    fn await_launcher(&mut self, mut link: Link) {
        let asked = loop {
            match link.receive::<Vec<u32>>(CHECK_INTERVAL) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.save_changes(true),
                result => break result,
            }
        };
        let Ok(own_processes) = asked else {
            if let Some(own) = self
                .meter
                .sessions()
                .own
                .as_mut()
                .filter(|own| own.foreground.mode == Mode::Interactive)
            {
                own.ledger.launch.add_note(Code::LauncherKilled.into());
            }
            return;
        };
        // As at the exit of a launcher, so that the figures have every export and its fate.
        let listener = self.meter.stop();
        self.meter.sessions().settle_accounts(true);
        self.own_processes = own_processes;
        let mut own = self.meter.sessions().own.take();
        let work = own.as_mut().map(|own| mem::take(&mut own.work));
        if self.own_processes.is_empty() {
            own.iter().for_each(|own| self.meter.sessions().save_own(own, Progress::Ended));
        }
        let _ = link.send(&(&own, work));
        self.meter.sessions().own = if self.own_processes.is_empty() { None } else { own };
        listener.into_iter().for_each(|listener| self.meter.resume(listener));
    }

    fn stay_while_needed(mut self) -> Result<()> {
        let mut is_needed = true;
        while is_needed {
            thread::sleep(CHECK_INTERVAL);
            let has_own_work = self.own_processes.iter().any(|pid| process::is_alive(*pid));
            is_needed = has_own_work || self.meter.is_needed();
            if !is_needed {
                self.meter.sessions().port.iter().for_each(Port::release);
                self.meter.stop();
                self.meter.sessions().settle_accounts(false);
            }
            if !has_own_work {
                self.meter.sessions().end_own_work();
            }
            self.save_changes(is_needed);
        }
        let closed = self.meter.sessions().journal.close();
        log::write(format_args!("the keeper ends: {closed:?}"));
        closed?.map_or(Ok(()), |path| History::catch_up(&path))
    }

    fn save_changes(&mut self, goes_on: bool) {
        let mut sessions = self.meter.sessions();
        let own = sessions.own.iter().filter(|own| own.foreground.runs_session());
        let own = own.map(|own| own.ledger.standing(Progress::running_here()));
        for row in Vec::from_iter(own.chain(sessions.background(goes_on))) {
            sessions.journal.save(row);
        }
    }
}
