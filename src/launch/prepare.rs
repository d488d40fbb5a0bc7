//! Before the client starts: the plan, the receiver and the command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use jiff::Timestamp;

use super::foreground::Foreground;
use super::ledgers::Ledgers;
use super::meter::Meter;
use super::port::{self, Port, Senders};
use super::routes::Routes;
use super::sessions::Sessions;
use super::{Launcher, Metering, files, log};
use crate::claude::arguments::{Arguments, Mode};
use crate::claude::client::{self, Client};
use crate::claude::config::Config;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::plan::{Plan, Setup};
use crate::claude::settings;
use crate::claude::undocumented::Service;
use crate::claude::wrapper::Program;
use crate::model::{Code, Launch, LaunchKind, Note};
use crate::otlp::{Address, Sockets, Stop};

/// Where the client is told to send its events.
pub enum Destination {
    Foreground(Sockets, Address),
    /// The port of an earlier launch, which spares this one a keeper of its own.
    Shared(Address),
    None,
}

impl Destination {
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::Foreground(_, address) | Self::Shared(address) => Some(address),
            Self::None => None,
        }
    }
}

impl Launcher {
    pub fn new(client: Client, arguments: Arguments, stdout_is_terminal: bool) -> Self {
        let arguments = files::without_our_settings(arguments);
        let here = env::current_dir().unwrap_or_default();
        let config = settings::load(&client, &arguments, &here);
        Self::from_config(client, config, arguments, stdout_is_terminal)
    }

    /// With the user's own configuration, a recording could be relayed to their collector.
    pub fn for_demo(client: Client, arguments: Arguments) -> Self {
        let config = Config::new([].into(), Vec::new());
        Self::from_config(client, config, arguments, false).with(&[], Metering::Demo)
    }

    pub fn with(mut self, mitigations: &[&'static Mitigation], metering: Metering) -> Self {
        self.setup.mitigations = mitigations.to_vec();
        if metering == Metering::On {
            self.setup.env_file = files::env_file(&self.id);
            self.learn_policy();
        }
        Self { metering, ..self }
    }

    fn from_config(client: Client, config: Config, arguments: Arguments, terminal: bool) -> Self {
        let (started, config_dir) = (Timestamp::now(), settings::config_dir());
        let service = Service::running(&config_dir);
        let program = Program::of(&client);
        let mut setup = Setup::new(program, config, arguments, terminal, service.is_some());
        if service.is_some() {
            let port = Port::held().into_iter().find(|port| port.meters(&config_dir, service));
            setup.in_service = port.map(|port| port.variables).unwrap_or_default();
        }
        setup.launch_id = Launch::id_from(&format!("{started} {}", std::process::id()));
        Self {
            id: setup.launch_id.clone(),
            setup,
            client,
            metering: Metering::On,
            started_ms: started.as_millisecond(),
            config_dir,
            service,
        }
    }

    /// The plan, and the endpoint that it names.
    pub fn plan(&self) -> (Plan, Destination) {
        let bound = match self.metering {
            Metering::Off => Err(Code::Off.into()),
            Metering::On | Metering::Demo => Sockets::bind().map_err(no_receiver),
        };
        let (sockets, address) = match bound {
            Ok(bound) => bound,
            Err(reason) => {
                return (Plan::new(&self.setup, Err(reason)), Destination::None);
            }
        };
        let plan = Plan::new(&self.setup, Ok(address.url()));
        match self.port_to_share(&plan) {
            _ if plan.unmetered.is_some() => (plan, Destination::None),
            Some(Port { address, .. }) => {
                (Plan::new(&self.setup, Ok(address.url())), Destination::Shared(address))
            }
            None => (plan, Destination::Foreground(sockets, address)),
        }
    }

    fn port_to_share(&self, plan: &Plan) -> Option<Port> {
        if self.setup.mode != Mode::Service || !plan.has_endpoint_in_settings() {
            return None;
        }
        Port::held().into_iter().find(|port| {
            (port.senders, port.service) == (Senders::Sessions, self.service)
                && port.config_dir == self.config_dir
                && port.relay == port::fingerprint(plan.relay.as_ref())
        })
    }

    /// Starts the receiver, and returns the client's command with the settings file that it names.
    pub(super) fn set_up(&mut self) -> (Meter, Plan, Command, Option<PathBuf>) {
        let (mut plan, endpoint) = self.plan();
        if plan
            .get(crate::claude::variables::ENV_FILE)
            .is_some_and(|path| files::write_env_file(path).is_err())
        {
            self.setup.env_file = None;
            return self.set_up();
        }
        let ledgers =
            if self.metering == Metering::On { Ledgers::stored() } else { Ledgers::default() };
        let runs_session = self.setup.mode != Mode::Service;
        let own = Foreground { launch: self.id.clone(), runs_session, ..Foreground::default() };
        let mut meter = Meter::new(Sessions::new(ledgers, self.client.clone(), None, Some(own)));

        let port_number = endpoint.address().map(|address| address.port);
        if let Destination::Foreground(sockets, address) = endpoint {
            meter.sessions().routes = Routes::new(plan.relay.clone());
            meter.sessions().port = Some(Port::new(address, self, &plan));
            if let Err(error) = meter.listen(sockets) {
                meter.sessions().port.take().iter().for_each(Port::release);
                plan = Plan::new(&self.setup, Err(no_receiver(&error)));
            }
        }
        let port_in_settings = if plan.has_endpoint_in_settings() { port_number } else { None };
        let (settings, file) = match self.settings_argument(&plan, port_in_settings) {
            Ok(argument) => argument,
            Err(error) => {
                meter.stop_listening(Stop::Exit);
                meter.sessions().port.iter().for_each(Port::release);
                self.setup.no_settings = Some(format!("its file could not be written: {error}"));
                return self.set_up();
            }
        };

        log::write(format_args!(
            "launch {} runs {} in {:?} mode; unmetered: {:?}; relay: {:?}; environment: {:?}; \
             settings: {:?}",
            self.id,
            self.client.path.display(),
            self.setup.mode,
            plan.unmetered.as_ref().map(|note| &note.code),
            plan.relay.as_ref().map(ToString::to_string),
            plan.environment.keys(),
            plan.settings.keys(),
        ));
        meter.sessions().ledgers.open(self.opening(&plan), plan.choices.clone());
        if let Ok(folder) = env::current_dir() {
            meter.sessions().ledgers.set_folder(&self.id, &folder);
        }
        let added = settings.into_iter().flat_map(|value| ["--settings".into(), value]);
        let arguments: Vec<OsString> = added.chain(self.setup.arguments.all.clone()).collect();
        let mut command = self.client.command(&arguments);
        command.envs(&plan.environment);
        (meter, plan, command, file)
    }

    /// The value of our `--settings`, and its file if that names our endpoint, at `port`.
    fn settings_argument(
        &self,
        plan: &Plan,
        port: Option<u16>,
    ) -> io::Result<(Option<OsString>, Option<PathBuf>)> {
        if plan.settings.is_empty() {
            return Ok((None, None));
        }
        let settings = plan.settings_json();
        // Beside inline settings, the client's hint on how to resume leaves out the user's flags.
        let has_hint = self.setup.mode != Mode::Print && self.setup.arguments.has_flags();
        if port.is_none() && (!has_hint || self.setup.mode == Mode::Service) {
            return Ok((Some(settings.to_string().into()), None));
        }
        let file = files::write_settings(&settings, port)?;
        Ok((Some(file.clone().into()), port.and(Some(file))))
    }

    fn opening(&self, plan: &Plan) -> Launch {
        let kind = if client::is_nested() { LaunchKind::Nested } else { LaunchKind::Direct };
        let mut launch = Launch {
            mitigations: mitigations::names(self.setup.mitigations.iter().copied()),
            model_pin: plan.model_pin.clone(),
            ..Launch::new(self.id.clone(), kind, self.started_ms)
        };
        if let Some(reason) = plan.unmetered.clone() {
            launch.add_note(reason);
        }
        launch
    }
}

pub fn no_receiver(error: impl std::fmt::Display) -> Note {
    Note::new(Code::NoReceiver, format!("the receiver could not start: {error}."))
}
