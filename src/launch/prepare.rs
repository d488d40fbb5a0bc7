//! All that a launch needs before the client starts: the plan, the port and the files.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::{env, io};

use jiff::Timestamp;

use super::alert::{Alert, Watch};
use super::meter::Meter;
use super::port::{self, Port, Senders, Starter};
use super::rows::{self, Own};
use super::sessions::Sessions;
use super::{files, log, organisation};
use crate::analysis::Ledger;
use crate::claude::client::{self, Client};
use crate::claude::config::Config;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::variables::{ENV_FILE, MODEL_PINS};
use crate::claude::{Arguments, Kind, Mode, Plan, Program, Service, Setup, settings};
use crate::model::{Code, Launch, LaunchKind, Note};
use crate::otlp::Server;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Metering {
    #[default]
    On,
    Off,
    /// On, without touching anything of the user's.
    Demo,
}

pub struct Prepared {
    pub setup: Setup,
    pub plan: Plan,
    pub(super) started_ms: i64,
    /// The file of our `--settings`, if that names the address.
    pub(super) address_file: Option<PathBuf>,
    /// `None` if the endpoint is that of an earlier launch, which spares this one a keeper.
    server: Option<Server>,
    /// That of the endpoint.
    port: Option<u16>,
    env_file_lock: Option<File>,
    alert: Option<Alert>,
    offer_lock: Option<File>,
}

impl Prepared {
    /// It writes none of the files that the plan names, so that `meter doctor` can use it too.
    pub fn new(
        client: &Client,
        arguments: &Arguments,
        mitigations: &[&'static Mitigation],
        alert: Option<Alert>,
        metering: Metering,
        stdout_is_terminal: bool,
    ) -> Self {
        let (started, service) = (Timestamp::now(), Service::running());
        let arguments = files::without_our_settings(&arguments.all);
        let config = match metering {
            // With the user's own configuration, the recording could be relayed to their collector.
            Metering::Demo => {
                Config::new([(MODEL_PINS[0].into(), "haiku".into())].into(), Vec::new())
            }
            _ => settings::load(client, &arguments, &env::current_dir().unwrap_or_default()),
        };
        let failed = |e| Note::new(Code::NoReceiver, format!("the receiver could not start: {e}."));
        let is_off = metering == Metering::Off;
        let server = if is_off { Err(Code::Off.into()) } else { Server::bind().map_err(failed) };
        let ports = if service.is_some() { Port::held() } else { Vec::new() };
        let in_service = ports.iter().find(|port| port.meters(service));
        let mut setup = Setup {
            launch_id: Launch::id_from(&format!("{started} {}", std::process::id())),
            endpoint: server.as_ref().map(|server| server.address.url()).map_err(Note::clone),
            program: Program::of(client),
            config,
            arguments,
            stdout_is_terminal,
            mitigations: mitigations.to_vec(),
            has_alert: alert.is_some(),
            settings_error: None,
            env_file: None,
            service,
            in_service: in_service.map(|port| port.variables.clone()).unwrap_or_default(),
        };
        if metering == Metering::On && setup.program.kind != Kind::CallsUs {
            setup.env_file = files::env_file(&setup.launch_id);
            setup.config.files.extend(organisation::learn(client, &setup));
        }
        let (mut plan, mut server) = (Plan::new(&setup), server.ok());
        let mut port = server.as_ref().map(|server| server.address.port);
        if let Some(Port { address, launch, .. }) = port_to_share(&setup, &plan) {
            (setup.endpoint, setup.env_file) = (Ok(address.url()), files::env_file(&launch));
            (plan, server, port) = (Plan::new(&setup), None, Some(address.port));
        }
        let started_ms = started.as_millisecond();
        let (address_file, env_file_lock, offer_lock) = Default::default();
        Self {
            setup,
            plan,
            started_ms,
            address_file,
            server,
            port,
            env_file_lock,
            alert,
            offer_lock,
        }
    }

    /// For the sessions that this launch may send to the background.
    pub(super) fn offer_alert(&self) -> Option<File> {
        if self.setup.mode() == Mode::Print {
            return None;
        }
        self.alert.as_ref()?.offer(&self.setup.launch_id).ok()
    }

    /// Returns the arguments that hand them to the client.
    fn write_settings(&mut self) -> io::Result<Vec<OsString>> {
        let Self { plan, setup, .. } = &*self;
        // Beside inline settings, the client's hint on how to resume leaves out the user's flags.
        let has_hint = matches!(setup.mode(), Mode::Interactive | Mode::Tmux);
        let value = if plan.settings.is_empty() {
            return Ok(Vec::new());
        } else if plan.has_endpoint_in_settings() {
            let file = files::write_settings(&plan.settings_json(), self.port)?;
            self.address_file.insert(file).clone().into()
        } else if has_hint && !setup.arguments.flags.is_empty() {
            files::write_settings(&plan.settings_json(), None)?.into()
        } else {
            plan.settings_json().to_string().into()
        };
        Ok(vec!["--settings".into(), value])
    }

    /// Writes the files that the plan names, and plans again without any that can't be written.
    pub(super) fn command(&mut self, client: &Client) -> Command {
        let added = loop {
            let env_file = self.server.as_ref().and(self.plan.get(ENV_FILE));
            self.env_file_lock = env_file.and_then(|path| files::write_env_file(path).ok());
            if env_file.is_some() && self.env_file_lock.is_none() {
                self.setup.env_file = None;
            } else {
                match self.write_settings() {
                    Ok(added) => break added,
                    Err(error) => self.setup.settings_error = Some(error.kind()),
                }
            }
            self.plan = Plan::new(&self.setup);
        };
        let Self { setup, plan, .. } = self;
        log::write(format_args!(
            "launch {} runs {} in {:?} mode; unmetered: {:?}; relay: {:?}; environment: {:?}; \
             settings: {:?}",
            setup.launch_id,
            client.path.display(),
            setup.mode(),
            plan.unmetered.as_ref().map(|note| &note.code),
            plan.relay.as_ref().map(ToString::to_string),
            plan.environment.keys(),
            plan.settings.keys(),
        ));
        let mut command = client.command(&[added, setup.arguments.all.clone()].concat());
        command.envs(&plan.environment);
        command
    }

    /// For the client that has just started with this process id.
    pub(super) fn start_meter(&mut self, client: &Client, pid: u32, may_store: bool) -> Arc<Meter> {
        self.offer_lock = self.offer_alert();
        let Self { setup, plan, alert, .. } = self;
        let kind = if client::is_nested() { LaunchKind::Nested } else { LaunchKind::Direct };
        let mut row = Launch::new(setup.launch_id.clone(), kind, self.started_ms);
        row.mitigations = mitigations::names(setup.mitigations.iter().copied());
        row.model_pin = setup.config.model_pin().map(Into::into);
        plan.unmetered.iter().for_each(|reason| row.add_note(reason.clone()));
        if let Ok(folder) = env::current_dir() {
            rows::set_folder(&mut row, &folder);
        }
        let is_exact = setup.program.kind == Kind::Client;
        let (starter, mode) = (Starter { pid, is_exact, earlier: setup.service }, setup.mode());
        let (ledger, (heard, work)) = (Ledger::new(row, plan.choices.clone()), Default::default());
        let watch = alert.clone().map(Watch::new);
        let own = Some(Own { ledger, watch, mode, starter, pids: vec![pid], heard, work });
        let (collector, alert) = (plan.relay.clone(), alert.clone());
        let sessions = Sessions { own, collector, alert, ..Sessions::default() };
        let meter = Meter::new(sessions, client.clone(), may_store);
        if let (Some(mut server), None) = (self.server.take(), &plan.unmetered) {
            server.may_move = mode != Mode::Print;
            let (address, starter) = (server.address.clone(), server.may_move.then_some(starter));
            meter.sessions().port = Some(Port::new(address, &setup.launch_id, plan, starter));
            meter.start(Ok(server));
        }
        meter
    }
}

fn port_to_share(setup: &Setup, plan: &Plan) -> Option<Port> {
    if setup.mode() != Mode::Service || !plan.has_endpoint_in_settings() {
        return None;
    }
    Port::held().into_iter().find(|port| {
        (port.access.senders, port.access.service) == (Senders::Sessions, setup.service)
            && port.is_of_our_config()
            && port.relay == port::fingerprint(plan.relay.as_ref())
    })
}
