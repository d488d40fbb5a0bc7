//! All that a launch needs before the client starts: the plan, the port and the files.

use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;

use super::files::{self, Mark};
use super::log;
use super::meter::Meter;
use super::port::{self, Port, Senders, Starter};
use super::rows::{self, Heard, Own};
use super::sessions::Sessions;
use crate::analysis::Ledger;
use crate::claude::arguments::{Arguments, Mode};
use crate::claude::client::{self, Client};
use crate::claude::config::Config;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::organisation::{self, Fetched};
use crate::claude::plan::{Plan, Setup};
use crate::claude::settings;
use crate::claude::undocumented::Service;
use crate::claude::variables::ENV_FILE;
use crate::claude::wrapper::{Kind, Program};
use crate::model::{Code, Launch, LaunchKind, Note, Work};
use crate::otlp::{Address, Server};

/// To have the client fetch its organisation's settings is too slow for every launch.
const FETCHING_PAUSE: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Metering {
    #[default]
    On,
    Off,
    /// On, without touching anything of the user's.
    Demo,
}

pub struct Prepared {
    pub client: Client,
    pub setup: Setup,
    pub plan: Plan,
    /// Where the plan sends the client's events.
    pub address: Option<Address>,
    pub(super) started_ms: i64,
    /// The file of our `--settings`, if that names the address.
    pub(super) address_file: Option<PathBuf>,
    metering: Metering,
    /// The background service that was there before us.
    service: Option<Service>,
    /// `None` if the address is that of an earlier launch, which spares this one a keeper.
    server: Option<Server>,
    settings_value: Option<OsString>,
    env_file_lock: Option<File>,
}

impl Prepared {
    /// It writes none of the files that the plan names, so that `meter doctor` can use it too.
    pub fn new(
        client: &Client,
        arguments: &Arguments,
        mitigations: &[&'static Mitigation],
        metering: Metering,
        stdout_is_terminal: bool,
    ) -> Self {
        let (started, service) = (Timestamp::now(), Service::running(&settings::config_dir()));
        let arguments = files::without_our_settings(&arguments.all);
        let config = match metering {
            // With the user's own configuration, a recording could be relayed to their collector.
            Metering::Demo => Config::new([].into(), Vec::new()),
            _ => settings::load(client, &arguments, &env::current_dir().unwrap_or_default()),
        };
        let mut setup = Setup::new(
            Program::of(client),
            config,
            arguments,
            stdout_is_terminal,
            service.is_some(),
        );
        setup.launch_id = Launch::id_from(&format!("{started} {}", std::process::id()));
        setup.mitigations = mitigations.to_vec();
        if service.is_some() {
            let port = Port::held().into_iter().find(|port| port.meters(service));
            setup.in_service = port.map(|port| port.variables).unwrap_or_default();
        }
        if metering == Metering::On && setup.program.kind != Kind::CallsUs {
            setup.env_file = files::env_file(&setup.launch_id);
            learn_policy(client, &mut setup);
        }
        let mut prepared = Self {
            client: client.clone(),
            setup,
            plan: Plan::default(),
            address: None,
            started_ms: started.as_millisecond(),
            address_file: None,
            metering,
            service,
            server: None,
            settings_value: None,
            env_file_lock: None,
        };
        prepared.make_plan();
        prepared
    }

    fn make_plan(&mut self) {
        let server = match self.metering {
            Metering::Off => Err(Code::Off.into()),
            Metering::On | Metering::Demo => Server::bind().map_err(no_receiver),
        };
        let url = server.as_ref().map(|server| server.address.url()).map_err(Note::clone);
        self.plan = Plan::new(&self.setup, url);
        self.server = if self.plan.unmetered.is_none() { server.ok() } else { None };
        self.address = self.server.as_ref().map(|server| server.address.clone());
        if let Some(Port { address, launch, .. }) = self.port_to_share() {
            let setup = Setup { env_file: files::env_file(&launch), ..self.setup.clone() };
            self.plan = Plan::new(&setup, Ok(address.url()));
            (self.server, self.address) = (None, Some(address));
        }
    }

    fn port_to_share(&self) -> Option<Port> {
        if self.setup.mode != Mode::Service || !self.plan.has_endpoint_in_settings() {
            return None;
        }
        Port::held().into_iter().find(|port| {
            (port.access.senders, port.access.service) == (Senders::Sessions, self.service)
                && port.is_of_our_config()
                && port.relay == port::fingerprint(self.plan.relay.as_ref())
        })
    }

    /// Writes the files that the plan names, and plans again without any that can't be written.
    pub(super) fn with_files(mut self) -> Self {
        if let Err(error) = self.write_settings() {
            self.setup.no_settings = Some(format!("its file could not be written: {error}"));
        } else if self.write_env_file().is_err() {
            self.setup.env_file = None;
        } else {
            return self;
        }
        self.make_plan();
        self.with_files()
    }

    fn write_settings(&mut self) -> io::Result<()> {
        let Self { plan, setup: Setup { mode, arguments, .. }, .. } = self;
        let address = if plan.has_endpoint_in_settings() { self.address.as_ref() } else { None };
        // Beside inline settings, the client's hint on how to resume leaves out the user's flags.
        let has_hint = !matches!(mode, Mode::Print | Mode::Service) && !arguments.flags.is_empty();
        self.address_file = None;
        self.settings_value = if plan.settings.is_empty() {
            None
        } else if address.is_none() && !has_hint {
            Some(plan.settings_json().to_string().into())
        } else {
            let file = files::write_settings(&plan.settings_json(), address.map(|a| a.port))?;
            self.address_file = address.and(Some(file.clone()));
            Some(file.into())
        };
        Ok(())
    }

    fn write_env_file(&mut self) -> io::Result<()> {
        if let (Some(path), Some(_)) = (self.plan.get(ENV_FILE), &self.server) {
            self.env_file_lock = Some(files::write_env_file(path)?);
        }
        Ok(())
    }

    pub(super) fn command(&self) -> Command {
        let Self { client, setup, plan, .. } = self;
        log::write(format_args!(
            "launch {} runs {} in {:?} mode; unmetered: {:?}; relay: {:?}; environment: {:?}; \
             settings: {:?}",
            setup.launch_id,
            client.path.display(),
            setup.mode,
            plan.unmetered.as_ref().map(|note| &note.code),
            plan.relay.as_ref().map(ToString::to_string),
            plan.environment.keys(),
            plan.settings.keys(),
        ));
        let added =
            self.settings_value.iter().flat_map(|value| ["--settings".into(), value.clone()]);
        let mut command = client.command(&Vec::from_iter(added.chain(setup.arguments.all.clone())));
        command.envs(&plan.environment);
        command
    }

    /// For the client that has just started with this process id.
    pub(super) fn start_meter(&mut self, pid: u32) -> Meter {
        let Self { setup, plan, .. } = self;
        let kind = if client::is_nested() { LaunchKind::Nested } else { LaunchKind::Direct };
        let mut row = Launch::new(setup.launch_id.clone(), kind, self.started_ms);
        row.mitigations = mitigations::names(setup.mitigations.iter().copied());
        row.model_pin = plan.model_pin.clone();
        if let Some(reason) = &plan.unmetered {
            row.add_note(reason.clone());
        }
        if let Ok(folder) = env::current_dir() {
            rows::set_folder(&mut row, &folder);
        }
        let is_exact = setup.program.kind == Kind::Client;
        let (starter, mode) = (Starter { pid, is_exact, earlier: self.service }, setup.mode);
        let ledger = Ledger::new(row, plan.choices.clone());
        let own =
            Some(Own { ledger, mode, starter, heard: Heard::default(), work: Work::default() });
        let port = self.server.as_mut().map(|server| {
            server.may_move = mode != Mode::Print;
            let starter = server.may_move.then_some(starter);
            Port::new(server.address.clone(), &setup.launch_id, plan, starter)
        });
        let sessions = Sessions { port, own, collector: plan.relay.clone(), ..Sessions::default() };
        let mut meter = Meter::new(sessions, self.client.clone(), self.metering == Metering::On);
        if let Some(server) = self.server.take() {
            meter.start(Ok(server));
        }
        meter
    }
}

fn learn_policy(client: &Client, setup: &mut Setup) {
    if !organisation::may_matter(setup) || !organisation::needs_fetching(Mark::NoEvents.time()) {
        return;
    }
    let is_recent = |mark: Mark| {
        mark.time().is_some_and(|time| time.elapsed().is_ok_and(|age| age < FETCHING_PAUSE))
    };
    let layer = if is_recent(Mark::PolicyUnknown) {
        Some(organisation::unknown())
    } else if is_recent(Mark::NothingFetched) {
        None
    } else {
        match organisation::fetch(client, setup) {
            Fetched::Saved(layer) => layer,
            Fetched::Nothing => return Mark::NothingFetched.set(),
            Fetched::Unknown => {
                Mark::PolicyUnknown.set();
                Some(organisation::unknown())
            }
        }
    };
    setup.config.files.extend(layer);
}

pub fn no_receiver(error: impl Display) -> Note {
    Note::new(Code::NoReceiver, format!("the receiver could not start: {error}."))
}
