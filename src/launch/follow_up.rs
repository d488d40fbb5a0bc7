//! After the client has exited: what it handed on, who keeps receiving for that, and the summary.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal::{self, SIGABRT, SIGBUS, SIGILL, SIGKILL, SIGQUIT, SIGSEGV, SIGTRAP};

use super::alert::Alert;
use super::keeper;
use super::meter::Meter;
use super::organisation::{self, Mark};
use super::port::Port;
use super::prepare::Prepared;
use super::rows::Own;
use super::sessions::Journal;
use crate::analysis::summary::without_history;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::service::{self, Listed, STOP};
use crate::claude::undocumented::{Job, has_jobs_since};
use crate::claude::{Client, Mode, Service};
use crate::history;
use crate::model::{Code, Coverage, Launch, Note, Progress, Summary, Work};
use crate::process::{self, detach::Link};

/// The agent view starts a spare session for its first task, a moment before or after the move.
const SPARE_LEAD_MS: i64 = 500;
/// A client that fails this soon, and without an event, has refused its arguments.
const REFUSAL_MS: i64 = 5_000;
const HISTORY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Outcome {
    pub summary: Summary,
    /// The history that now holds the launch.
    pub stored_in: Option<PathBuf>,
    /// Whether the client ran no session, and has told the user why. Nothing is stored then.
    pub was_refused: bool,
}

/// Where the launch's work goes on.
enum Onward {
    Nowhere,
    /// Background sessions, by their ids.
    Sessions(Vec<String>),
    /// tmux sessions, by their names.
    Tmux(Vec<String>),
    Unknown,
}

/// `keeper` has had the port since a Ctrl-Z.
pub fn run(launch: &Prepared, meter: &Meter, mut keeper: Option<Link>, end: ExitStatus) -> Outcome {
    let (listener, client) = (meter.stop(), &meter.client);
    let sessions = &mut *meter.sessions();
    let own = sessions.own.as_mut().expect("a launcher has its own work");
    let panes = match (&launch.address_file, own.mode) {
        (Some(file), Mode::Tmux) => service::tmux_panes(&file.to_string_lossy()),
        _ => Some(Vec::new()),
    };
    own.pids = panes.iter().flatten().map(|(pid, _)| *pid).collect();
    if let Some(link) = &mut keeper {
        keeper::collect(link, own);
    }

    let was_refused = was_refused(launch, own, end);
    let onward = match panes {
        _ if was_refused => Onward::Nowhere,
        Some(panes) if panes.is_empty() => handed_on(launch, own, client, sessions.workers.len()),
        Some(panes) => Onward::Tmux(panes.into_iter().map(|(_, name)| name).collect()),
        None => Onward::Unknown,
    };
    let has_handed_on = matches!(onward, Onward::Sessions(_) | Onward::Unknown);
    if has_handed_on {
        launch.offer_alert();
    } else if launch.setup.has_alert {
        Alert::withdraw_offer(&launch.setup.launch_id);
    }
    if let Some(mut link) = keeper {
        let _ = link.send(&has_handed_on);
    } else if let Some(port) = &mut sessions.port {
        port.after_exit(has_handed_on, own.mode == Mode::Service && !was_refused);
    }
    let mut notes = mitigation_notes(launch, own, has_handed_on);
    notes.extend(onward_note(launch, &sessions.port, sessions.journal.is_on, onward));
    let loss = killed(end).or(own.heard.is_late.then(|| Code::Stalled.into()));
    loss.into_iter().chain(notes).for_each(|note| own.ledger.launch.add_note(note));

    // The client's hint on how to resume names our settings file too.
    let has_hint = own.heard.was_used && own.mode != Mode::Print;
    let has_panes = !own.pids.is_empty();
    let has_live_session = || service::has_live_session(client);
    let needs_keeper = has_panes || sessions.is_needed().unwrap_or_else(has_live_session);
    if !needs_keeper && !has_handed_on && !has_hint {
        launch.address_file.as_ref().map(fs::remove_file);
    }
    sessions.settle_accounts(needs_keeper);
    if needs_keeper && listener.is_some_and(|it| keeper::start(client, sessions, &it).is_err()) {
        sessions.note_receiver_failure();
    }

    // Any port or session that is still here has no keeper.
    let goes_on = sessions.port.take().inspect(Port::release).is_none() && has_panes;
    sessions.save_workers(false);
    if !was_refused && !goes_on {
        sessions.save_own(Progress::Ended);
    }
    let own = sessions.own.take().expect("a launcher has its own work");
    let row = own.standing(if goes_on { Progress::running_here() } else { Progress::Ended });
    // New settings of the organisation may be why no event came, so the next launch is to ask.
    let was_silent = !was_refused && row.notes.contains(&Code::NoEvents.into());
    if was_silent && organisation::may_matter(&launch.setup) {
        Mark::NoEvents.set();
    }
    let (summary, stored_in) = sum_up(row, own.work, &mut sessions.journal);
    Outcome { summary, stored_in, was_refused }
}

/// History adds to the figures, unless its disk does not answer.
fn sum_up(row: Launch, work: Work, journal: &mut Journal) -> (Summary, Option<PathBuf>) {
    let path = if journal.is_on && row.counted > 0 { history::path().ok() } else { None };
    let work = Arc::new(work);
    let (same_row, same_work) = (row.clone(), work.clone());
    let has_history = path.is_some();
    let summary = path.and_then(|path| {
        process::within(HISTORY_PATIENCE, move || history::summarise(&path, same_row, &same_work))
    });
    let mut summary = summary.unwrap_or_else(|| without_history(row, &work, has_history));
    let stored_in = journal.close().inspect_err(|e| summary.launch.add_note(history::as_note(e)));
    (summary, stored_in.unwrap_or(None))
}

fn was_refused(launch: &Prepared, own: &Own, status: ExitStatus) -> bool {
    let is_brief = Timestamp::now().as_millisecond() - launch.started_ms < REFUSAL_MS;
    // The last two are a shim's, when it can't run the client.
    let has_failed = matches!((status.code(), is_brief), (Some(1), true) | (Some(126 | 127), _));
    has_failed && own.ledger.standing(Progress::Ended).coverage == Coverage::None
}

/// The client flushes on every signal that it handles, and then exits by itself.
fn killed(status: ExitStatus) -> Option<Note> {
    // A wrapper script reports a signal as 128 plus its number.
    let through_script = [SIGKILL, SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGTRAP];
    let reported = through_script.into_iter().find(|s| status.code() == Some(128 + *s as i32));
    let number = status.signal().or(reported.map(|signal| signal as i32))?;
    let signal = Signal::try_from(number).map_or(format!("signal {number}"), |s| s.to_string());
    let text = format!("Claude Code was killed by {signal}, so its last requests may be missing.");
    Some(Note::new(Code::Killed, text))
}

/// The background sessions that got work from this launch.
fn handed_on(launch: &Prepared, own: &Own, client: &Client, workers: usize) -> Onward {
    let started_ms = launch.started_ms;
    let may_have_any = match own.mode {
        _ if launch.plan.unmetered.is_some() && !launch.plan.is_stuck_in_service => false,
        Mode::Print | Mode::Tmux => false,
        // That runs a shell command, and no session.
        Mode::Service => !launch.setup.arguments.has(&["--exec"]),
        Mode::Interactive => workers > 0 || has_jobs_since(started_ms),
    };
    if !may_have_any {
        return Onward::Nowhere;
    }
    let Some(listed) = service::sessions(client) else { return Onward::Unknown };
    let job = |session: &Listed| Job::read(&session.id);
    let (restarted, created): (Vec<Listed>, _) = (listed.into_iter())
        .filter(|session| session.is_background() && session.started_at >= started_ms)
        .partition(|session| job(session).created_ms().is_some_and(|time| time < started_ms));
    let new = if created.is_empty() { restarted } else { created };
    // A session that was used gets to the agent view only by moving there itself.
    let is_own_id = |id: &str| own.heard.sessions.contains(id) || own.heard.sessions.contains("");
    let is_ours = |session: &&Listed| !own.heard.was_used || job(session).may_come_from(is_own_id);
    let Some(first) = new.iter().find(is_ours) else { return Onward::Nowhere };
    let since = first.started_at - SPARE_LEAD_MS;
    Onward::Sessions(new.into_iter().filter(|s| s.started_at >= since).map(|s| s.id).collect())
}

fn onward_note(launch: &Prepared, port: &Option<Port>, stores: bool, to: Onward) -> Option<Note> {
    let (work, rows) = match to {
        Onward::Nowhere => return None,
        _ if launch.plan.is_stuck_in_service => {
            let text = "The background service still has our telemetry variables from an earlier \
                launch, and they don't suit these settings. To clear them, which also ends its sessions:";
            return Some(Note::new(Code::TelemetryStuck, format!("{text} {STOP}")));
        }
        Onward::Unknown => {
            let text = "Work may have gone to the background: we got no list of the sessions.";
            return Some(Note::new(Code::Background, text));
        }
        Onward::Tmux(names) => {
            let own_row = vec![launch.setup.launch_id.clone()];
            (format!("Still running: tmux session {}", names.join(" and ")), own_row)
        }
        Onward::Sessions(ids) => {
            (format!("Work went to background session {}", ids.join(" and ")), ids)
        }
    };
    let meters_service = |port: &Port| port.meters(Service::running());
    let has_address = launch.plan.has_endpoint_in_settings();
    if !has_address && !Port::held().iter().chain(port).any(meters_service) {
        let why = "which is not metered: the background service started without claude-metered";
        let remedy = "To meter later sessions, end it and all of its sessions";
        return Some(Note::new(Code::Unreached, format!("{work}, {why}. {remedy}: {STOP}")));
    }
    let commands = rows.iter().map(|id| format!("`claude-metered meter last {id}`"));
    let figures = if stores {
        format!("For the figures: {}", Vec::from_iter(commands).join(" and "))
    } else {
        "History is off, so the figures are not kept.".to_owned()
    };
    Some(Note::new(Code::Background, format!("{work}. {figures}")))
}

/// A mitigation in the environment stays with a service or a tmux server that this launch started,
/// and does not reach one that ran before.
fn mitigation_notes(launch: &Prepared, own: &Own, has_handed_on: bool) -> Vec<Note> {
    let is_ours = |service| own.starter.may_have_started(service, process::is_alive);
    let started_service = own.mode != Mode::Print && Service::running().is_some_and(is_ours);
    let stuck_to = |names: &str, place: &str, remedy: &str| {
        let rest = format!("and applies to its later sessions. To clear it{remedy}");
        Note::new(Code::MitigationStuck, format!("The switch {names} stuck to {place}, {rest}"))
    };
    let (mut notes, mut stuck) = (Vec::new(), Vec::new());
    for mitigation @ &&Mitigation { name, variable, .. } in &launch.setup.mitigations {
        let follows = launch.plan.settings.contains_key(variable);
        if started_service && mitigation.sticks() && (!follows || own.heard.has_restarted) {
            stuck.push(*mitigation);
        } else if has_handed_on && !follows {
            notes.push(mitigation.overridden_by("the background service"));
        }
        if own.mode == Mode::Tmux && !follows && service::tmux_has_variable(variable) {
            let remedy = format!(": `tmux set-environment -gu {variable}`");
            notes.push(stuck_to(name, "the tmux server", &remedy));
        }
    }
    if !stuck.is_empty() {
        let place = "the background service that this launch started";
        let remedy = format!(", which also ends those sessions: {STOP}");
        notes.push(stuck_to(&mitigations::names(stuck), place, &remedy));
    }
    notes
}
