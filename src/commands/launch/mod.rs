//! The story of a launch: plan, listen, run the client, follow up, report, and exit as it did.

mod aftermath;
mod output;

use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::{env, panic};

use anyhow::Result;
use jiff::Timestamp;
use nix::sys::signal::Signal::{self, SIGABRT, SIGBUS, SIGILL, SIGKILL, SIGQUIT, SIGSEGV, SIGTRAP};

use crate::claude::arguments::{Arguments, Mode};
use crate::claude::client::{self, Client};
use crate::claude::config::Config;
use crate::claude::mitigations;
use crate::claude::plan::{Plan, Situation};
use crate::claude::service::Service;
use crate::claude::settings;
use crate::claude::variables::LOGS_ENDPOINT;
use crate::cli::Options;
use crate::history::{self, LaunchKind};
use crate::ledger::{Circumstances, Note};
use crate::metering::{Books, Claims, Meter};
use crate::otlp::{Address, Sockets};
use crate::process::terminal::Snapshot;
use crate::process::{self, Child, Signals};

pub fn run(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    let client = Client::locate()?;
    let config = settings::load(&client, arguments);
    let mut launch = Launch::new(client, config, options, arguments, io::stdout().is_terminal());
    launch.history = (history::is_on() && !options.is_off).then(history::path);
    launch.run()
}

pub struct Launch<'a> {
    pub client: Client,
    pub situation: Situation<'a>,
    options: &'a Options,
    service: Service,
    started_ms: i64,
    /// `None` when nothing is to be stored.
    history: Option<Result<PathBuf>>,
}

impl<'a> Launch<'a> {
    pub fn new(
        client: Client,
        config: Config,
        options: &'a Options,
        arguments: &'a Arguments,
        stdout_is_terminal: bool,
    ) -> Self {
        let service = Service { config_dir: settings::config_dir() };
        let mode = arguments.mode(stdout_is_terminal);
        let started = Timestamp::now();
        let situation = Situation {
            config,
            arguments,
            mode,
            mitigations: &options.mitigations,
            service_is_running: mode != Mode::Print && service.seems_running(),
            launch_id: history::Launch::id_from(&format!("{started} {}", std::process::id())),
        };
        let started_ms = started.as_millisecond();
        Self { client, situation, options, service, started_ms, history: None }
    }

    /// The plan, and the port that it names.
    pub fn prepare(&self) -> (Plan, Option<(Sockets, Address)>) {
        let port = match self.options.is_off {
            true => Err(Note::new("off", "metering is turned off.")),
            false => Sockets::bind().map_err(|error| no_receiver(&error)),
        };
        let url = port.as_ref().map(|(_, address)| address.url());
        let plan = Plan::new(&self.situation, url.as_deref().map_err(|note| (*note).clone()));
        let port = port.ok().filter(|_| plan.unmetered.is_none());
        (plan, port)
    }

    /// Returns only if the client could not be started.
    pub fn run(mut self) -> Result<ExitCode> {
        let (mut plan, port) = self.prepare();
        let arguments = self.situation.arguments;
        if self.options.is_off && self.options.json.is_none() && plan.choices.is_empty() {
            let error = plan.command(&self.client, arguments).exec();
            return Err(self.client.cannot_run(&error).into());
        }

        // A fault in metering shows in the summary, and not on the client's screen.
        panic::set_hook(Box::new(|_| {}));
        let signals = Signals::block()?;
        let history_path = self.history.as_ref().and_then(|path| path.as_ref().ok().cloned());
        let mut meter = Meter::new(self.open_books(&plan), self.history.take());
        let address = port.and_then(|(sockets, address)| {
            let listening = meter.listen(sockets, &address, plan.relay.clone());
            let failure = |error| plan = Plan::new(&self.situation, Err(no_receiver(&error)));
            listening.map_err(failure).ok().and(Some(address))
        });

        let terminal = (self.situation.mode != Mode::Print).then(Snapshot::take).flatten();
        let child = Child::spawn(plan.command(&self.client, arguments), signals)
            .map_err(|error| self.client.cannot_run(&error))?;
        let mut circumstances = Circumstances {
            unmetered: plan.unmetered.clone(),
            choices: plan.choices.clone(),
            model_pin: plan.model_pin.clone(),
            ..Circumstances::default()
        };
        let opening = meter.books().own.opening(&circumstances);
        meter.store([opening]);

        let status = child.wait()?;
        terminal.inspect(|terminal| terminal.repair_after(status));
        circumstances.losses.extend(killed(status));
        // Whatever happens now, the status is the client's.
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            let ending = aftermath::Ending { plan, address, child: child.id(), history_path };
            let (summary, notice) = self.conclude(&mut meter, ending, circumstances);
            output::deliver(self.options, &self.situation.launch_id, summary, notice, status);
        }));
        process::exit_like(status)
    }

    fn open_books(&self, plan: &Plan) -> Books {
        let Situation { mode, launch_id, mitigations: chosen, .. } = &self.situation;
        let launch = history::Launch {
            id: launch_id.clone(),
            kind: if client::is_nested() { LaunchKind::Nested } else { LaunchKind::Direct },
            started_ms: self.started_ms,
            project: env::current_dir().ok().map(|folder| folder.to_string_lossy().into_owned()),
            mitigations: mitigations::names(chosen.iter().copied()),
        };
        let claims = (*mode != Mode::Print).then(|| Claims {
            service: self.service.clone(),
            launch_id: launch_id.clone(),
            started_ms: self.started_ms,
            marks_sessions: plan.settings.contains_key(LOGS_ENDPOINT),
            shares_endpoint: *mode != Mode::Service,
            inherited_mitigations: mitigations::names(self.sticky(plan, false)),
            heard: [].into(),
            unproven: [].into(),
            expected: None,
        });
        Books::new(launch, claims)
    }
}

fn no_receiver(error: &io::Error) -> Note {
    Note::new("no_receiver", format!("the receiver could not start: {error}."))
}

/// The client flushes on every signal that it handles, and then exits by itself.
fn killed(status: ExitStatus) -> Option<Note> {
    // A wrapper script reports a signal as 128 plus its number.
    let through_script = [SIGKILL, SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGTRAP];
    let reported = through_script.into_iter().find(|s| status.code() == Some(128 + *s as i32));
    let number = status.signal().or(reported.map(|signal| signal as i32))?;
    let name = Signal::try_from(number).map_or(format!("signal {number}"), |s| s.to_string());
    let text = format!("Claude Code was killed by {name}, so its last requests may be missing.");
    Some(Note::new("killed", text))
}
