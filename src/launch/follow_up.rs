//! After the client has exited: what it handed on, who keeps receiving for that, and the summary.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal::{self, SIGABRT, SIGBUS, SIGILL, SIGKILL, SIGQUIT, SIGSEGV, SIGTRAP};

use super::files::Mark;
use super::keeper;
use super::meter::Meter;
use super::port::Port;
use super::prepare::Prepared;
use super::rows::Own;
use super::sessions::Sessions;
use crate::claude::arguments::Mode;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::service::{self, Listed, STOP};
use crate::claude::undocumented::{self, Job, Service};
use crate::claude::{organisation, settings::config_dir};
use crate::history;
use crate::model::{Code, Coverage, Note, Progress, Summary};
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
pub fn run(
    launch: &Prepared,
    mut meter: Meter,
    mut keeper: Option<Link>,
    status: ExitStatus,
) -> Outcome {
    let listener = meter.stop();
    let sessions = &mut *meter.sessions();
    let mut own = sessions.own.take().expect("a launcher has its own work");
    let panes = match (&launch.address_file, own.mode) {
        (Some(file), Mode::Tmux) => service::tmux_panes(&file.to_string_lossy()),
        _ => Some(Vec::new()),
    };
    let pids: Vec<u32> = panes.iter().flatten().map(|(pid, _)| *pid).collect();
    if let Some(link) = &mut keeper {
        own = keeper::collect(link, own, &pids);
    }

    let was_refused = was_refused(launch, &own, status);
    let onward = match panes {
        _ if was_refused => Onward::Nowhere,
        Some(panes) if panes.is_empty() => handed_on(launch, &own, !sessions.workers.is_empty()),
        Some(panes) => Onward::Tmux(panes.into_iter().map(|(_, name)| name).collect()),
        None => Onward::Unknown,
    };
    let has_handed_on = matches!(onward, Onward::Sessions(_) | Onward::Unknown);
    if let Some(mut link) = keeper {
        let _ = link.send(&has_handed_on);
    } else if let Some(port) = &mut sessions.port {
        port.after_exit(has_handed_on, own.mode == Mode::Service && !was_refused);
    }
    let has_live_session = || service::has_live_session(&launch.client);
    let needs_keeper = !pids.is_empty() || sessions.is_needed().unwrap_or_else(has_live_session);
    // The client's hint on how to resume names our settings file too.
    let needs_file =
        needs_keeper || has_handed_on || (own.heard.was_used && own.mode != Mode::Print);
    if let (Some(file), false) = (&launch.address_file, needs_file) {
        let _ = fs::remove_file(file);
    }

    let mut notes =
        Vec::from_iter(killed(status).or(own.heard.is_late.then(|| Code::Stalled.into())));
    notes.extend(mitigation_notes(launch, &own, has_handed_on));
    notes.extend(onward_note(launch, sessions, onward));
    notes.into_iter().for_each(|note| own.ledger.launch.add_note(note));
    sessions.own = Some(own);
    sessions.settle_accounts(needs_keeper);
    if let (Some(listener), true) = (listener, needs_keeper)
        && keeper::start(&launch.client, sessions, &listener, &pids).is_err()
    {
        sessions.note_receiver_failure();
    }

    // Any port or session that is still here has no keeper.
    let is_kept = sessions.port.take().inspect(Port::release).is_none();
    sessions.save_workers(false);
    let progress =
        if is_kept && !pids.is_empty() { Progress::running_here() } else { Progress::Ended };
    if !was_refused && progress == Progress::Ended {
        sessions.save_own(progress);
    }
    sum_up(launch, sessions, progress, was_refused)
}

fn sum_up(
    launch: &Prepared,
    sessions: &mut Sessions,
    progress: Progress,
    was_refused: bool,
) -> Outcome {
    let own = sessions.own.take().expect("a launcher has its own work");
    let (row, work) = (own.standing(progress), Arc::new(own.work));
    // New settings of the organisation may be why no event came, so the next launch is to ask.
    let was_silent = !was_refused && row.notes.contains(&Code::NoEvents.into());
    if was_silent && organisation::may_matter(&launch.setup) {
        Mark::NoEvents.set();
    }

    // History adds to the figures, unless its disk does not answer.
    let path = if sessions.journal.is_on && row.counted > 0 { history::path().ok() } else { None };
    let (same_row, same_work) = (row.clone(), work.clone());
    let with_history = move || history::summarise(path.as_deref(), same_row, &same_work);
    let summary = process::within(HISTORY_PATIENCE, with_history);
    let mut summary = summary.unwrap_or_else(|| history::summarise(None, row, &work));
    let stored_in = sessions.journal.close().unwrap_or_else(|error| {
        summary.launch.add_note(history::as_note(&error));
        None
    });
    Outcome { summary, stored_in, was_refused }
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
fn handed_on(launch: &Prepared, own: &Own, has_workers: bool) -> Onward {
    let (config_dir, started_ms) = (config_dir(), launch.started_ms);
    let may_have_any = match own.mode {
        _ if launch.plan.unmetered.is_some() && !launch.plan.is_stuck_in_service => false,
        Mode::Print | Mode::Tmux => false,
        // That runs a shell command, and no session.
        Mode::Service => !launch.setup.arguments.has(&["--exec"]),
        Mode::Interactive => has_workers || undocumented::has_jobs_since(&config_dir, started_ms),
    };
    if !may_have_any {
        return Onward::Nowhere;
    }
    let Some(listed) = service::sessions(&launch.client) else { return Onward::Unknown };
    let job = |session: &Listed| Job::read(&session.id, &config_dir);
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

fn onward_note(launch: &Prepared, sessions: &Sessions, onward: Onward) -> Option<Note> {
    let meters_service = |port: &Port| port.meters(Service::running(&config_dir()));
    let is_metered = || {
        launch.plan.has_endpoint_in_settings()
            || Port::held().iter().chain(&sessions.port).any(meters_service)
    };
    let (work, rows) = match onward {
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
    if !is_metered() {
        let why = "which is not metered: the background service started without claude-metered";
        let remedy = "To meter later sessions, end it and all of its sessions";
        return Some(Note::new(Code::Unreached, format!("{work}, {why}. {remedy}: {STOP}")));
    }
    let commands = rows.iter().map(|id| format!("`claude-metered meter last --launch {id}`"));
    let figures = if sessions.journal.is_on {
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
    let started_service =
        own.mode != Mode::Print && Service::running(&config_dir()).is_some_and(is_ours);
    let stuck_to = |names: &str, place: &str, remedy: &str| {
        let text =
            format!("Mitigation {names} stuck to {place}, and applies to its later sessions.");
        Note::new(Code::MitigationStuck, format!("{text} To clear it{remedy}"))
    };
    let (mut notes, mut stuck) = (Vec::new(), Vec::new());
    for mitigation @ &&Mitigation { name, variable, sticks, .. } in &launch.setup.mitigations {
        let follows = launch.plan.settings.contains_key(variable);
        if started_service && sticks && (!follows || own.heard.has_restarted) {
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
