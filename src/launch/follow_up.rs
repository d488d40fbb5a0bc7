//! After the client has exited: what it handed on, who keeps receiving for that, and what is stored.

use std::fs;
use std::path::PathBuf;

use super::foreground::Foreground;
use super::port::{Port, Starter};
use super::sessions::Sessions;
use super::{Launcher, archive, handover, log};
use crate::claude::arguments::Mode;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::plan::Plan;
use crate::claude::service::{self, Listed as Session, STOP};
use crate::claude::undocumented::{self, Job, Service};
use crate::model::{Code, Note, Progress, Summary};
use crate::otlp::Sockets;

/// The agent view starts a spare session for its first task, a moment before or after the move.
const SPARE_LEAD_MS: i64 = 500;

impl Launcher {
    /// The summary, and the history that now holds it. `file` is our settings file.
    pub(super) fn follow_up(
        &self,
        sessions: &mut Sessions,
        sockets: Option<Sockets>,
        plan: Plan,
        starter: Starter,
        file: Option<PathBuf>,
    ) -> (Summary, Option<PathBuf>) {
        let own = sessions.own.clone().unwrap_or_default();
        let handed_on =
            if plan.unmetered.is_none() { self.handed_on(&own) } else { Some(Vec::new()) };
        let has_handed_on = handed_on.as_ref().is_none_or(|ids| !ids.is_empty());
        let (pids, panes): (Vec<u32>, Vec<String>) = match (&file, self.setup.mode) {
            (Some(file), Mode::Tmux) => {
                service::tmux_panes(&file.to_string_lossy()).into_iter().flatten().unzip()
            }
            _ => Default::default(),
        };
        if let Some(port) = &mut sessions.port
            && port.is_in_settings
            && has_handed_on
        {
            port.confirm();
        }

        let needs_keeper = sessions.needs_port() || !pids.is_empty();
        sessions.settle_accounts(needs_keeper);
        let mut notes = self.mitigation_notes(&plan, &own, starter, has_handed_on);
        let launch = sessions.ledgers.is_stored().then(|| self.id.clone());
        match handed_on {
            Some(ids) if !ids.is_empty() && !self.is_service_metered(&plan, sessions) => {
                notes.push(unreached(&ids));
            }
            _ if !has_handed_on && panes.is_empty() => {}
            ids => notes.push(background(&ids.unwrap_or_default(), &panes, launch.as_deref())),
        }
        if plan.is_stuck_in_service && self.handed_on(&own).is_none_or(|ids| !ids.is_empty()) {
            let text = format!(
                "The background service still has our telemetry variables from an earlier launch, \
                 and they don't suit these settings. To clear them, which also ends its sessions: \
                 {STOP}"
            );
            notes.push(Note::new(Code::TelemetryStuck, text));
        }
        for note in notes {
            sessions.ledgers.launch(&self.id).add_note(note);
        }

        let keeper = match sockets.filter(|_| needs_keeper) {
            Some(sockets) => self.hand_over(sessions, sockets, &pids),
            None => None,
        };
        if keeper.is_none() {
            sessions.port.iter().for_each(Port::release);
        }
        // The client's hint on how to resume names the file too.
        let has_hint = own.was_used && self.setup.mode != Mode::Print;
        if let Some(file) = file.filter(|_| !has_hint && !has_handed_on && keeper.is_none()) {
            let _ = fs::remove_file(file);
        }
        self.save(sessions, keeper, !pids.is_empty())
    }

    /// The background sessions that got work from this launch. `None` if the client won't tell.
    fn handed_on(&self, own: &Foreground) -> Option<Vec<String>> {
        let may_have_any = match self.setup.mode {
            Mode::Print | Mode::Tmux => false,
            // That runs a shell command, and no session.
            Mode::Service if self.setup.arguments.has(&["--exec"]) => false,
            Mode::Service => Service::running(&self.config_dir).is_some(),
            Mode::Interactive => {
                undocumented::may_have_sessions_since(&self.config_dir, self.started_ms)
            }
        };
        if !may_have_any {
            return Some(Vec::new());
        }
        let listed = service::sessions(&self.client)?.into_iter();
        let (restarted, created): (Vec<Session>, _) = listed
            .filter(|s| s.is_background() && s.started_at >= self.started_ms)
            .partition(|s| {
                Job::read(&s.id, &self.config_dir)
                    .created_ms()
                    .is_some_and(|time| time < self.started_ms)
            });
        let new = if created.is_empty() { restarted } else { created };
        // A session that was used gets to the agent view only by moving there itself.
        let is_ours = |s: &&Session| {
            !own.was_used
                || Job::read(&s.id, &self.config_dir)
                    .may_come_from(|id| own.sessions.contains(id) || own.sessions.contains(""))
        };
        let since =
            new.iter().find(is_ours).map_or(i64::MAX, |first| first.started_at - SPARE_LEAD_MS);
        Some(new.into_iter().filter(|s| s.started_at >= since).map(|s| s.id).collect())
    }

    fn is_service_metered(&self, plan: &Plan, sessions: &Sessions) -> bool {
        let running = Service::running(&self.config_dir);
        let meters_it = |port: &Port| port.meters(&self.config_dir, running);
        plan.has_endpoint_in_settings() || Port::held().iter().chain(&sessions.port).any(meters_it)
    }

    fn hand_over(&self, sessions: &mut Sessions, sockets: Sockets, panes: &[u32]) -> Option<u32> {
        let started = handover::give(sessions, sockets, panes);
        log::write(format_args!("keeper: {started:?}"));
        if started.is_err() {
            sessions.note_for_all(&Code::ReceiverFailed.into());
        }
        started.ok()
    }

    fn save(
        &self,
        sessions: &mut Sessions,
        keeper: Option<u32>,
        is_in_tmux: bool,
    ) -> (Summary, Option<PathBuf>) {
        let progress = match keeper {
            Some(pid) if is_in_tmux => Progress::Running { pid },
            _ => Progress::Ended,
        };
        let mut launch = sessions.ledgers.standing(&self.id, progress);
        let runs_session = self.setup.mode != Mode::Service;
        if !runs_session {
            launch.remove_notes(|note| note.code == Code::NoEvents);
        }
        // What a keeper has taken over is in its journal by now.
        if keeper.is_none() {
            for background in sessions.background(None) {
                sessions.ledgers.save(background);
            }
        }
        if !launch.is_running() && (runs_session || !launch.is_uneventful()) {
            sessions.ledgers.save(launch.clone());
        }
        let mut summary = sessions.ledgers.summarise(launch);
        match sessions.ledgers.close() {
            Ok(history) => {
                history.iter().for_each(|path| archive::start_if_due(path, &summary.launch));
                (summary, history)
            }
            Err(note) => {
                summary.launch.add_note(note);
                (summary, None)
            }
        }
    }

    /// A mitigation in the environment stays with a service or a tmux server that this launch
    /// started, and does not reach one that ran before.
    fn mitigation_notes(
        &self,
        plan: &Plan,
        own: &Foreground,
        starter: Starter,
        has_handed_on: bool,
    ) -> Vec<Note> {
        let mode = self.setup.mode;
        let started_service = mode != Mode::Print
            && Service::running(&self.config_dir).is_some_and(|s| starter.may_have_started(s));
        let (mut notes, mut stuck) = (Vec::new(), Vec::new());
        for mitigation @ &&Mitigation { name, variable, sticks, .. } in &self.setup.mitigations {
            let follows = plan.settings.contains_key(variable);
            if started_service && sticks && (!follows || own.has_restarted) {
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
                "Mitigation {} stuck to the background service that this launch started, and \
                 applies to its later sessions. To clear it, which also ends those sessions: {STOP}",
                mitigations::names(stuck)
            );
            notes.push(Note::new(Code::MitigationStuck, text));
        }
        notes
    }
}

/// `launch` is the launch's own id, unless history is off.
pub fn background(sessions: &[String], panes: &[String], launch: Option<&str>) -> Note {
    let (work, ids) = match (sessions, panes) {
        ([], []) => {
            let text =
                "Work may have gone to the background: Claude Code did not list its sessions.";
            return Note::new(Code::Background, text);
        }
        ([], _) => {
            (format!("Still running: tmux session {}", panes.join(" and ")), Vec::from_iter(launch))
        }
        _ => {
            let ids: Vec<&str> = sessions.iter().map(String::as_str).collect();
            (format!("Work went to background session {}", ids.join(" and ")), ids)
        }
    };
    let commands: Vec<String> =
        ids.iter().map(|id| format!("`claude-metered meter last --launch {id}`")).collect();
    let text = match launch {
        Some(_) => format!("{work}. For the figures: {}", commands.join(" and ")),
        None => format!("{work}. History is off, so the figures are not kept."),
    };
    Note::new(Code::Background, text)
}

fn unreached(sessions: &[String]) -> Note {
    let text = format!(
        "Work went to background session {}, which is not metered: the background service \
         started without claude-metered. To meter later sessions, end it and all of its sessions: \
         {STOP}",
        sessions.join(", "),
    );
    Note::new(Code::Unreached, text)
}
