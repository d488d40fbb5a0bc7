//! The detached copy of ourselves that keeps a port while background work can use it.
//!
//! A port moves to a keeper once, at exit or at Ctrl-Z, and never comes back. The keeper gets the
//! listening socket, so the kernel holds whatever arrives in between. The sessions go through a
//! link and not a file, because a relay has secrets.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{self, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, mem, thread};

use anyhow::{Context, Result};

use super::log;
use super::meter::Meter;
use super::port::{self, Port};
use super::rows::Own;
use super::sessions::Sessions;
use crate::claude::variables::{CONFIG_DIR, INTERNAL, is_telemetry};
use crate::claude::{Client, Mode, Service, service::has_live_session};
use crate::history::History;
use crate::model::{Code, Note, Progress, Work};
use crate::otlp::Collector;
use crate::process::{self, detach, detach::Link};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A keeper may have to wait for the client's answers, a collector and the disk.
const PATIENCE: Duration = Duration::from_secs(20);
/// The variables that may hold a relative path.
const PATHS: [&str; 3] = [CONFIG_DIR, "CLAUDE_METERED_DATA_DIR", log::VARIABLE];

/// Moves the port to a keeper, and returns once that has taken over.
pub(super) fn start(client: &Client, sessions: &mut Sessions, port: &TcpListener) -> Result<Link> {
    // Our environment tells the keeper what the service's would be without us.
    let mut command = Command::new(process::platform::own_executable()?);
    command.args([INTERNAL, "keep"]).arg(&client.path);
    for name in PATHS {
        command.envs(env::var_os(name).and_then(|path| Some((name, path::absolute(path).ok()?))));
    }
    // But the service of another launch knows nothing of a collector that only our shell names.
    if sessions.own.is_none() && sessions.collector.is_none() {
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names.filter(|name| is_telemetry(name)).for_each(|name| _ = command.env_remove(name));
    }
    let mut link = detach::spawn(command, port.try_clone()?.into())?;
    let answer = link.send(sessions).and_then(|()| link.receive::<u32>(PATIENCE));
    log::write(format_args!("keeper: {answer:?}"));
    answer?;
    (sessions.port, sessions.workers, sessions.accounts) = Default::default();
    Ok(link)
}

/// At Ctrl-Z. Sessions that go on meanwhile would drop their events if nobody answered.
pub(super) fn start_if_shared(meter: &Arc<Meter>) -> Option<Link> {
    let is_tmux = meter.sessions().own.as_ref()?.mode == Mode::Tmux;
    if !is_tmux && !meter.sessions().port.as_mut()?.is_shared() {
        return None;
    }
    let listener = meter.stop()?;
    let started = start(&meter.client, &mut meter.sessions(), &listener);
    started.inspect_err(|_| meter.resume(listener)).ok()
}

/// After `start_if_shared`, fetches what the launch's own client has done since.
pub(super) fn collect(link: &mut Link, own: &mut Own) {
    match link.send(&own.pids).and_then(|()| link.receive::<(Own, Work)>(PATIENCE)) {
        Ok((Own { ledger, heard, .. }, more_work)) => {
            (own.ledger, own.heard) = (ledger, heard);
            own.work.append(more_work);
        }
        Err(_) => own.ledger.launch.add_note(Code::ReceiverFailed.into()),
    }
}

/// Finds a new keeper for each port that has lost its holder while its service runs.
pub(super) fn recover(client: &Client, relay: Option<&Collector>) {
    for (port, _) in Port::all().filter(|(port, is_held)| !is_held && port.is_of_our_config()) {
        // Only a launch with the same collector can pass the logs on as before.
        let collector = if port.relay.is_empty() { None } else { relay.cloned() };
        if port.access.service.is_none() || port.access.service != Service::running() {
            port.release();
        } else if port.relay == port::fingerprint(collector.as_ref())
            && let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, port.address.port))
        {
            let mut sessions = Sessions { port: Some(port), collector, ..Sessions::default() };
            let _ = start(client, &mut sessions, &listener);
        }
    }
}

/// The keeper's life.
pub fn run(client: PathBuf) -> Result<()> {
    process::platform::show_as(c"claude-metered");
    let (listener, mut link) = detach::attach()?;
    let mut sessions: Sessions = link.receive(PATIENCE)?;
    log::start();
    sessions.port.as_mut().context("no port")?.save();
    sessions.own.take_if(|own| own.pids.is_empty());
    let meter = Meter::new(sessions, Client::at(client), true);
    // Before the launcher lets go of its journal, or its running rows would read as killed.
    meter.sessions().save_own(Progress::running_here());
    meter.sessions().save_workers(true);
    meter.resume(listener.into());
    link.send(&std::process::id())?;

    await_launcher(&meter, link);
    let mut is_needed = true;
    while is_needed {
        thread::sleep(CHECK_INTERVAL);
        let has_own_work = meter.sessions().own.as_ref().is_some_and(Own::is_alive);
        let by_files = meter.sessions().is_needed();
        is_needed = has_own_work || by_files.unwrap_or_else(|| has_live_session(&meter.client));
        if !is_needed {
            meter.sessions().port.iter().for_each(Port::release);
            meter.stop();
            meter.sessions().settle_accounts(false);
        }
        if !has_own_work {
            end_own_work(&mut meter.sessions());
        }
        meter.sessions().save_workers(is_needed);
    }
    let closed = meter.sessions().journal.close();
    log::write(format_args!("the keeper ends: {closed:?}"));
    closed?.map_or(Ok(()), |path| History::catch_up(&path))
}

/// A launcher that was only suspended asks for its own figures when its client has ended.
fn await_launcher(meter: &Arc<Meter>, mut link: Link) -> Option<()> {
    let mut request = link.receive(CHECK_INTERVAL);
    while request.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        meter.sessions().save_workers(true);
        request = link.receive(CHECK_INTERVAL);
    }
    let Ok(pids) = request else {
        let mut sessions = meter.sessions();
        let own = sessions.own.as_mut().filter(|own| own.mode == Mode::Interactive)?;
        own.ledger.launch.add_note(Code::LauncherKilled.into());
        return None;
    };
    // As at the exit of a launcher, so that the figures have every export and its fate.
    let listener = meter.stop();
    let mut sessions = meter.sessions();
    sessions.settle_accounts(true);
    let own = sessions.own.as_mut()?;
    let work = mem::take(&mut own.work);
    own.pids = pids;
    if own.pids.is_empty() {
        sessions.save_own(Progress::Ended);
    }
    let _ = link.send(&(&sessions.own, work));
    sessions.own.take_if(|own| own.pids.is_empty());
    drop(sessions);
    meter.resume(listener?);
    // A session that has just been moved may not have sent anything yet.
    let has_handed_on = link.receive(PATIENCE).unwrap_or(true);
    meter.sessions().port.as_mut()?.after_exit(has_handed_on, false);
    Some(())
}

fn end_own_work(sessions: &mut Sessions) {
    let has_file = sessions.port.as_ref().is_some_and(|port| port.access.is_in_settings);
    let has_moved = sessions.workers.values().any(|w| w.for_history(Progress::Ended).is_some());
    let Some(Own { ledger, .. }) = &mut sessions.own else { return };
    ledger.launch.remove_notes(|note| note.code == Code::Background);
    // Only this launch's client has the port's settings file, so any session with it is its.
    if has_file && has_moved {
        let text = "Work went on in background sessions. `claude-metered meter list` has them.";
        ledger.launch.add_note(Note::new(Code::Background, text));
    }
    sessions.save_own(Progress::Ended);
    sessions.own = None;
}
