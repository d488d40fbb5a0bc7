//! The story of a launch: plan, listen, run the client, follow up, report, and exit as it did.

pub mod archive;
mod files;
mod follow_up;
mod foreground;
mod handover;
pub mod keeper;
mod ledgers;
mod log;
mod meter;
mod policy;
mod port;
mod prepare;
mod routes;
mod sessions;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use nix::sys::signal::Signal::{self, SIGABRT, SIGBUS, SIGILL, SIGKILL, SIGQUIT, SIGSEGV, SIGTRAP};

use crate::claude::arguments::Mode;
use crate::claude::client::Client;
use crate::claude::client::Handling;
use crate::claude::plan::Setup;
use crate::claude::undocumented::Service;
use crate::claude::wrapper::Kind;
use crate::model::{Code, Note, Progress, Summary};
use crate::otlp::Stop;
use crate::process::terminal::Snapshot;
use crate::process::{self, Child, Signals};
pub use port::Port;
use port::Starter;
pub use prepare::no_receiver;

/// As the first argument, it selects one of the roles in which we run ourselves.
pub const INTERNAL: &str = "--meter-internal";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Metering {
    #[default]
    On,
    Off,
    /// On, without touching anything of the user's.
    Demo,
}

pub struct Launcher {
    pub id: String,
    pub client: Client,
    pub setup: Setup,
    metering: Metering,
    started_ms: i64,
    config_dir: PathBuf,
    /// The background service that was there before us.
    service: Option<Service>,
}

pub struct Outcome {
    pub summary: Summary,
    /// The history that now holds the launch.
    pub stored_in: Option<PathBuf>,
    pub status: ExitStatus,
}

impl Launcher {
    /// Returns only if the client could not be started.
    pub fn run(
        mut self,
        our_flags: &[OsString],
        needs_report: bool,
        report: impl FnOnce(Outcome),
        report_panic: impl FnOnce(&str),
    ) -> Result<ExitCode> {
        if self.setup.program.kind == Kind::CallsUs {
            let handling = Handling::Open(our_flags.to_vec());
            let command = self.client.handing_on(&self.setup.arguments.all, handling);
            return Err(self.client.exec(command).into());
        }
        if self.metering == Metering::Off && !needs_report && self.setup.mitigations.is_empty() {
            return Err(self.client.exec(self.client.command(&self.setup.arguments.all)).into());
        }
        log::start(log::path());
        // Tools that look for Claude Code in a tmux pane see only the first process.
        process::platform::show_as(c"claude");
        let signals = Signals::block()?;
        let (mut meter, plan, command, file) = self.set_up();
        if self.metering == Metering::On {
            handover::recover(&self.client, &self.config_dir, plan.relay.as_ref());
        }

        let mode = self.setup.mode;
        let terminal = if mode == Mode::Print { None } else { Snapshot::take() };
        let mut sessions = meter.sessions();
        let child = Child::spawn(command, signals).map_err(|e| self.client.cannot_run(&e))?;
        let is_exact = self.setup.program.kind == Kind::Client;
        let starter = Starter { pid: child.id(), is_exact, earlier: self.service };
        if let Some(port) = sessions.port.as_mut().filter(|_| mode != Mode::Print) {
            port.starter = Some(starter);
        }
        if let (Some(own), Mode::Print | Mode::Interactive) = (&mut sessions.own, mode) {
            own.pid = Some(child.id());
        }
        if mode != Mode::Service {
            let is_metered = plan.unmetered.is_none();
            let progress = if is_metered { Progress::running_here() } else { Progress::Ended };
            let opening = sessions.ledgers.standing(&self.id, progress);
            sessions.ledgers.save(opening);
        }
        drop(sessions);

        let status = child.wait(|suspend| {
            let lend = || handover::lend_during(&mut meter, child.id(), mode, suspend);
            let _ = panic::catch_unwind(AssertUnwindSafe(lend));
        })?;
        log::write(format_args!("the client has ended with {status}"));
        if let Some(terminal) = terminal {
            terminal.repair_after(status);
        }
        // Whatever happens now, the status is the client's.
        let followed_up = panic::catch_unwind(AssertUnwindSafe(|| {
            let sockets = meter.stop_listening(Stop::Exit);
            let sessions = &mut *meter.sessions();
            let was_late = sessions.own.as_ref().is_some_and(|own| own.was_heard_late);
            if let Some(note) = killed(status).or(was_late.then(|| Code::Stalled.into())) {
                sessions.ledgers.launch(&self.id).add_note(note);
            }
            let (summary, stored_in) = self.follow_up(sessions, sockets, plan, starter, file);
            self.suspect_policy_after(&summary.launch);
            report(Outcome { summary, stored_in, status });
        }));
        if followed_up.is_err() {
            report_panic(log::first_panic());
        }
        process::exit_like(status)
    }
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
