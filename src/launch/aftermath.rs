//! After the client has exited: what runs on, who keeps receiving for it, and what is stored.

use std::path::PathBuf;

use super::Launcher;
use super::background::Remains;
use super::keeper::{self, Brief};
use super::meter::Meter;
use crate::claude::arguments::Mode;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::plan::Plan;
use crate::claude::service;
use crate::claude::variables::LOGS_ENDPOINT;
use crate::history;
use crate::model::{Note, Summary};
use crate::otlp::Address;

pub struct Ending {
    pub plan: Plan,
    /// `None` for a launch that was not metered.
    pub address: Option<Address>,
    pub child: u32,
    pub history_path: Option<PathBuf>,
}

impl Launcher<'_> {
    /// The summary, and the path of history if the launch is now stored there.
    pub(super) fn conclude(&self, meter: &mut Meter, ending: Ending) -> (Summary, Option<PathBuf>) {
        let Ending { plan, address, child, history_path } = ending;
        let mut remains = Remains::default();
        if address.is_some() {
            self.survey(meter, &plan, child, &mut remains);
        }
        if self.started_service(child, &remains) {
            let restarted = meter.books().own.restarted();
            remains.holds_service |=
                address.is_some() && (restarted || plan.environment.contains_key(LOGS_ENDPOINT));
            if let Some(note) = stuck_to_service(self.sticky(&plan, restarted)) {
                meter.note(note);
            }
        }
        for note in self.stuck_to_tmux(&plan) {
            meter.note(note);
        }

        let sockets = meter.stop_listening().filter(|_| remains.need_the_port());
        let mut keeper = None;
        if let Some((sockets, address)) = sockets.zip(address) {
            let (client, history) = (self.client.path.clone(), history_path.clone());
            let mut brief = Brief { address, relay: plan.relay, client, history, remains };
            let started = keeper::start(&mut brief, &meter.books(), sockets);
            remains = brief.remains;
            keeper = started.ok();
        }
        let id = keeper.and(history_path.as_ref()).map(|_| self.situation.launch_id.clone());
        remains.describe(meter, id);

        let books = meter.books();
        let mut summary = books.own.summary(books.own_progress(keeper));
        let standings = books.standings(keeper);
        drop(books);
        meter.store(standings);
        if let Some(Err(error)) = meter.close_history() {
            summary.launch.add_note(Note::History { error: history::explain(&error) });
            return (summary, None);
        }
        (summary, history_path)
    }

    fn survey(&self, meter: &Meter, plan: &Plan, child: u32, remains: &mut Remains) {
        let mode = self.situation.mode;
        if mode == Mode::Tmux {
            remains.find_panes(&self.situation.launch_id);
        }
        let may_have_moved = || {
            self.service.seems_running() && self.service.may_have_sessions_since(self.started_ms)
        };
        if mode == Mode::Service || (mode != Mode::Print && may_have_moved()) {
            let must_have_one = mode == Mode::Service || self.started_service(child, remains);
            remains.find_sessions(meter, &self.client, must_have_one);
        }
        if remains.is_unsure && !self.service.seems_running() {
            *remains = Remains::default();
        }
        // A service that was there before us knows our endpoint only from `--settings`.
        if self.service_predates_us() && !plan.settings.contains_key(LOGS_ENDPOINT) {
            remains.abandon();
        }
        meter.claims(|claims| claims.expect_only([]));
    }

    /// The service that we found at the start may have ended since, and a new one taken its place.
    fn service_predates_us(&self) -> bool {
        self.situation.service_is_running && !self.service.started_after(self.started_ms)
    }

    fn started_service(&self, child: u32, remains: &Remains) -> bool {
        self.situation.mode != Mode::Print
            && !self.service_predates_us()
            && self.service.seems_running()
            && (remains.holds_service || self.service.may_be_started_by(child))
    }

    /// The chosen mitigations that a service started by this launch hands to later sessions.
    pub(super) fn sticky(&self, plan: &Plan, restarted: bool) -> Vec<&'static Mitigation> {
        let chosen = self.situation.mitigations.iter().copied();
        chosen
            .filter(|m| m.sticks && (restarted || plan.environment.contains_key(m.variable)))
            .collect()
    }

    fn stuck_to_tmux(&self, plan: &Plan) -> Vec<Note> {
        let chosen = self.situation.mitigations.iter().filter(|mitigation| {
            self.situation.mode == Mode::Tmux
                && plan.environment.contains_key(mitigation.variable)
                && service::tmux_has_variable(mitigation.variable)
        });
        let note = |Mitigation { name, variable, .. }: &Mitigation| Note::MitigationStuck {
            names: (*name).to_owned(),
            tmux_variable: Some((*variable).to_owned()),
        };
        chosen.copied().map(note).collect()
    }
}

fn stuck_to_service(stuck: Vec<&'static Mitigation>) -> Option<Note> {
    let names = mitigations::names(stuck);
    (!names.is_empty()).then_some(Note::MitigationStuck { names, tmux_variable: None })
}
