//! After the client has exited: what it handed on, who keeps receiving for that, and the summary.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal::{self, SIGABRT, SIGBUS, SIGILL, SIGKILL, SIGQUIT, SIGSEGV, SIGTRAP};

use super::attribution::Foreground;
use super::files::Mark;
use super::keeper;
use super::meter::Meter;
use super::port::Port;
use super::prepare::Prepared;
use super::sessions::{self, Own, Sessions};
use crate::claude::arguments::Mode;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::organisation;
use crate::claude::service::{self, Listed, STOP};
use crate::claude::settings::config_dir;
use crate::claude::undocumented::{self, Job, Service};
use crate::history;
use crate::model::{Code, Coverage, Launch, Note, Progress, Summary, Work};
use crate::process;
use crate::process::detach::Link;

/// The agent view starts a spare session for its first task, a moment before or after the move.
const SPARE_LEAD_MS: i64 = 500;
/// A client that fails this soon, and without an event, has refused its arguments.
const REFUSAL_MS: i64 = 5_000;
const HISTORY_PATIENCE: Duration = Duration::from_secs(2);
const OWN: &str = "a launcher has its own work";

pub struct Outcome {
    pub summary: Summary,
    /// The history that now holds the launch.
    pub stored_in: Option<PathBuf>,
    /// Whether the client ran no session, and has told the user why. Nothing is stored then.
    pub was_refused: bool,
}

/// `keeper` has had the port since a Ctrl-Z.
pub fn run(
    launch: &Prepared,
    mut meter: Meter,
    keeper: Option<Link>,
    status: ExitStatus,
) -> Outcome {
    let panes = match (&launch.address_file, launch.setup.mode) {
        (Some(file), Mode::Tmux) => service::tmux_panes(&file.to_string_lossy()),
        _ => Some(Vec::new()),
    };
    let (pids, names): (Vec<u32>, Vec<String>) = panes.iter().flatten().cloned().unzip();
    let listener = meter.stop();
    let mut sessions = meter.sessions();
    let has_workers = !sessions.workers.is_empty();
    let own = sessions.own.as_mut().expect(OWN);
    if let Some(link) = keeper {
        keeper::collect(link, own, &pids);
    }
    if let Some(note) = killed(status).or(own.was_heard_late.then(|| Code::Stalled.into())) {
        own.ledger.launch.add_note(note);
    }
    let was_refused = was_refused(launch, own, status);
    let handed_on = match panes {
        _ if was_refused => Some(Vec::new()),
        Some(_) => handed_on(launch, &own.foreground, has_workers),
        None => None,
    };
    let has_hint = own.foreground.was_used && launch.setup.mode != Mode::Print;
    let has_handed_on = handed_on.as_ref().is_none_or(|ids| !ids.is_empty());
    match &mut sessions.port {
        Some(port) if has_handed_on && port.access.is_in_settings => port.confirm(),
        Some(port) if has_handed_on || launch.setup.mode == Mode::Service => {
            port.suspect_hidden_service()
        }
        _ => {}
    }
    drop(sessions);

    let needs_keeper = !was_refused && (!pids.is_empty() || meter.is_needed());
    meter.sessions().settle_accounts(needs_keeper);
    add_notes(launch, &mut meter.sessions(), handed_on, &names);
    if let (Some(listener), true) = (listener, needs_keeper)
        && keeper::start(&meter, &listener, &pids).is_err()
    {
        meter.sessions().note_receiver_failure();
    }
    let sessions = &mut *meter.sessions();
    // Any port or session that is still here has no keeper.
    let is_kept = sessions.port.take().inspect(Port::release).is_none();
    for row in sessions.background(false) {
        sessions.journal.save(row);
    }
    // The client's hint on how to resume names the file too.
    if let (Some(file), false) = (&launch.address_file, has_hint || has_handed_on || is_kept) {
        let _ = fs::remove_file(file);
    }

    let own = sessions.own.take().expect(OWN);
    let progress =
        if is_kept && !pids.is_empty() { Progress::running_here() } else { Progress::Ended };
    if !was_refused && progress == Progress::Ended {
        sessions.save_own(&own, progress);
    }
    let row = own.standing(progress);
    // New settings of the organisation may be why no event came, so the next launch is to ask.
    if !was_refused
        && row.notes.contains(&Code::NoEvents.into())
        && organisation::may_matter(&launch.setup)
    {
        Mark::NoEvents.set();
    }
    let mut summary = summarise(row, own.work, sessions.journal.is_on);
    let stored = sessions
        .journal
        .close()
        .inspect_err(|error| summary.launch.add_note(history::as_note(error)));
    Outcome { summary, stored_in: stored.unwrap_or_default(), was_refused }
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

/// History adds to the figures, unless its disk does not answer.
fn summarise(row: Launch, work: Work, has_history: bool) -> Summary {
    let path = if has_history && row.counted > 0 { history::path().ok() } else { None };
    let (same_row, work) = (row.clone(), Arc::new(work));
    let same_work = work.clone();
    let with_history = move || history::summarise(path.as_deref(), same_row, &same_work);
    process::within(HISTORY_PATIENCE, with_history)
        .unwrap_or_else(|| history::summarise(None, row, &work))
}

/// The background sessions that got work from this launch. `None` if the client won't tell.
fn handed_on(launch: &Prepared, own: &Foreground, has_workers: bool) -> Option<Vec<String>> {
    let (config_dir, started_ms) = (config_dir(), launch.started_ms);
    let may_have_any = match own.mode {
        _ if launch.plan.unmetered.is_some() && !launch.plan.is_stuck_in_service => false,
        Mode::Print | Mode::Tmux => false,
        // That runs a shell command, and no session.
        Mode::Service => !launch.setup.arguments.has(&["--exec"]),
        Mode::Interactive => {
            has_workers || undocumented::may_have_sessions_since(&config_dir, started_ms)
        }
    };
    if !may_have_any {
        return Some(Vec::new());
    }
    let job = |session: &Listed| Job::read(&session.id, &config_dir);
    let listed = service::sessions(&launch.client)?.into_iter();
    let (restarted, created): (Vec<Listed>, _) = listed
        .filter(|session| session.is_background() && session.started_at >= started_ms)
        .partition(|session| job(session).created_ms().is_some_and(|time| time < started_ms));
    let new = if created.is_empty() { restarted } else { created };
    // A session that was used gets to the agent view only by moving there itself.
    let is_own_id = |id: &str| own.sessions.contains(id) || own.sessions.contains("");
    let first = new.iter().find(|session| !own.was_used || job(session).may_come_from(is_own_id));
    let since = first.map_or(i64::MAX, |first| first.started_at - SPARE_LEAD_MS);
    Some(new.into_iter().filter(|s| s.started_at >= since).map(|s| s.id).collect())
}

fn add_notes(
    launch: &Prepared,
    sessions: &mut Sessions,
    handed_on: Option<Vec<String>>,
    panes: &[String],
) {
    let (plan, running) = (&launch.plan, Service::running(&config_dir()));
    let has_handed_on = handed_on.as_ref().is_none_or(|ids| !ids.is_empty());
    let own = sessions.own.as_mut().expect(OWN);
    let is_service_metered = || {
        plan.has_endpoint_in_settings()
            || Port::held().iter().chain(&sessions.port).any(|port| port.meters(running))
    };
    let note = match handed_on.unwrap_or_default() {
        _ if !has_handed_on && panes.is_empty() => None,
        _ if plan.is_stuck_in_service => Some(Note::new(
            Code::TelemetryStuck,
            format!(
                "The background service still has our telemetry variables from an earlier launch, and \
             they don't suit these settings. To clear them, which also ends its sessions: {STOP}"
            ),
        )),
        ids if !ids.is_empty() && !is_service_metered() => Some(Note::new(
            Code::Unreached,
            format!(
                "Work went to background session {}, which is not metered: the background service \
             started without claude-metered. To meter later sessions, end it and all of its \
             sessions: {STOP}",
                ids.join(", "),
            ),
        )),
        ids => Some(sessions::background_note(
            &ids,
            panes,
            &own.ledger.launch.id,
            sessions.journal.is_on,
        )),
    };
    for note in mitigation_notes(launch, own, running, has_handed_on).into_iter().chain(note) {
        own.ledger.launch.add_note(note);
    }
}

/// A mitigation in the environment stays with a service or a tmux server that this launch started,
/// and does not reach one that ran before.
fn mitigation_notes(
    launch: &Prepared,
    own: &Own,
    running: Option<Service>,
    has_handed_on: bool,
) -> Vec<Note> {
    let mode = launch.setup.mode;
    let started_service = mode != Mode::Print
        && running.is_some_and(|service| own.starter.may_have_started(service, process::is_alive));
    let (mut notes, mut stuck) = (Vec::new(), Vec::new());
    for mitigation @ &&Mitigation { name, variable, sticks, .. } in &launch.setup.mitigations {
        let follows = launch.plan.settings.contains_key(variable);
        if started_service && sticks && (!follows || own.foreground.has_restarted) {
            stuck.push(*mitigation);
        } else if has_handed_on && !follows {
            notes.push(mitigation.overridden_by("the background service"));
        }
        if mode == Mode::Tmux && !follows && service::tmux_has_variable(variable) {
            let text = format!(
                "Mitigation {name} stuck to the tmux server, and applies to its later sessions. \
                 To clear it: `tmux set-environment -gu {variable}`"
            );
            notes.push(Note::new(Code::MitigationStuck, text));
        }
    }
    if !stuck.is_empty() {
        let text = format!(
            "Mitigation {} stuck to the background service that this launch started, and applies \
             to its later sessions. To clear it, which also ends those sessions: {STOP}",
            mitigations::names(stuck)
        );
        notes.push(Note::new(Code::MitigationStuck, text));
    }
    notes
}
