//! The story of a launch: plan, listen, run the client, follow up, report, and exit as it did.

mod aftermath;
mod background;
mod books;
mod claims;
pub mod keeper;
mod meter;

use std::io::{self};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::{env, panic};

use anyhow::Result;
use jiff::Timestamp;
use nix::sys::signal::Signal::{self, SIGABRT, SIGBUS, SIGILL, SIGKILL, SIGQUIT, SIGSEGV, SIGTRAP};

use crate::analysis::Ledger;
use crate::claude::arguments::{Arguments, Mode};
use crate::claude::client::{self, Client};
use crate::claude::config::Config;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::plan::{Plan, Situation};
use crate::claude::service::Service;
use crate::claude::settings;
use crate::claude::variables::LOGS_ENDPOINT;
use crate::model::{Launch, LaunchKind, Note, Progress, Summary};
use crate::otlp::{Address, Sockets};
use crate::process::terminal::Snapshot;
use crate::process::{self, Child, Signals};
use books::Books;
use claims::Claims;
use meter::Meter;

/// As the first argument, it selects one of the roles in which we run ourselves.
pub const INTERNAL: &str = "--meter-internal";

pub struct Launcher<'a> {
    pub client: Client,
    pub situation: Situation<'a>,
    is_off: bool,
    service: Service,
    started_ms: i64,
    /// `None` when nothing is to be stored.
    pub history: Option<Result<PathBuf>>,
}

impl<'a> Launcher<'a> {
    pub fn new(
        client: Client,
        config: Config,
        mitigations: &'a [&'static Mitigation],
        is_off: bool,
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
            mitigations,
            service_is_running: mode != Mode::Print && service.seems_running(),
            launch_id: Launch::id_from(&format!("{started} {}", std::process::id())),
        };
        let started_ms = started.as_millisecond();
        Self { client, situation, is_off, service, started_ms, history: None }
    }

    /// The plan, and the port that it names.
    pub fn prepare(&self) -> (Plan, Option<(Sockets, Address)>) {
        let port = match self.is_off {
            true => Err(Note::Off),
            false => Sockets::bind().map_err(|error| no_receiver(&error)),
        };
        let url = port.as_ref().map(|(_, address)| address.url());
        let plan = Plan::new(&self.situation, url.as_deref().map_err(|note| (*note).clone()));
        let port = port.ok().filter(|_| plan.unmetered.is_none());
        (plan, port)
    }

    /// Returns only if the client could not be started.
    pub fn run(
        mut self,
        wants_summary: bool,
        deliver: impl FnOnce(Summary, Option<PathBuf>, ExitStatus),
    ) -> Result<ExitCode> {
        let (mut plan, port) = self.prepare();
        let arguments = self.situation.arguments;
        if self.is_off && !wants_summary && plan.choices.is_empty() {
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
        let mut progress = Progress::running_here();
        if let Some(reason) = plan.unmetered.clone() {
            meter.note(reason);
            progress = Progress::Ended;
        }
        let opening = books::entry(&meter.books().own, progress);
        meter.store([opening]);

        let status = child.wait()?;
        terminal.inspect(|terminal| terminal.repair_after(status));
        if let Some(note) = killed(status) {
            meter.note(note);
        }
        // Whatever happens now, the status is the client's.
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            let ending = aftermath::Ending { plan, address, child: child.id(), history_path };
            let (summary, stored_in) = self.conclude(&mut meter, ending);
            deliver(summary, stored_in, status);
        }));
        process::exit_like(status)
    }

    fn open_books(&self, plan: &Plan) -> Books {
        let Situation { mode, launch_id, mitigations: chosen, .. } = &self.situation;
        let kind = if client::is_nested() { LaunchKind::Nested } else { LaunchKind::Direct };
        let launch = Launch {
            project: env::current_dir().ok().map(|folder| folder.to_string_lossy().into_owned()),
            mitigations: mitigations::names(chosen.iter().copied()),
            model_pin: plan.model_pin.clone(),
            ..Launch::new(launch_id.clone(), kind, self.started_ms)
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
        Books::new(Ledger::new(launch, plan.choices.clone()), claims)
    }
}

fn no_receiver(error: &io::Error) -> Note {
    Note::NoReceiver { error: error.to_string() }
}

/// The client flushes on every signal that it handles, and then exits by itself.
fn killed(status: ExitStatus) -> Option<Note> {
    // A wrapper script reports a signal as 128 plus its number.
    let through_script = [SIGKILL, SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGTRAP];
    let reported = through_script.into_iter().find(|s| status.code() == Some(128 + *s as i32));
    let number = status.signal().or(reported.map(|signal| signal as i32))?;
    let signal = Signal::try_from(number).map_or(format!("signal {number}"), |s| s.to_string());
    Some(Note::Killed { signal })
}
