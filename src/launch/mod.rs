//! One launch from start to end, and the keeper that can outlive it.

mod files;
mod follow_up;
pub mod keeper;
mod log;
mod meter;
mod organisation;
pub mod port;
mod prepare;
mod routing;
pub mod rows;
mod sessions;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Result;

pub use follow_up::Outcome;
pub use prepare::{Metering, Prepared};

use crate::claude::client::{self, CannotRun, Client, Handling};
use crate::claude::mitigations::Mitigation;
use crate::claude::{Arguments, Kind, Mode};
use crate::history::{self, History};
use crate::process::{self, Child, Signals, terminal};

/// The client has the machine to itself while it starts.
const TIDYING_DELAY: Duration = Duration::from_secs(1);

pub struct Launcher<'a> {
    pub client: Client,
    pub arguments: Arguments,
    pub mitigations: &'a [&'static Mitigation],
    pub metering: Metering,
    /// Our flags as they were typed, for a script that runs us again.
    pub flags: &'a [OsString],
}

impl Launcher<'_> {
    /// Returns only if the client could not be started. `complain` tells of a bug of ours.
    pub fn run(self, report: impl FnOnce(Outcome), complain: impl Fn(&str)) -> Result<ExitCode> {
        let Self { client, arguments, mitigations, metering, flags } = self;
        log::start();

        // 1. Read the settings, and make the plan.
        let is_terminal = metering != Metering::Demo && io::stdout().is_terminal();
        let prepare = || Prepared::new(&client, &arguments, mitigations, metering, is_terminal);
        let mut launch = unless_it_panics(prepare);
        if launch.as_ref().is_some_and(|launch| launch.setup.program.kind == Kind::CallsUs) {
            return client::exec(client.handing_on(&arguments.all, Handling::Open(flags.to_vec())));
        }

        // 2. Write the files that the plan names, and start the client, bare if we have failed.
        let signals = Signals::block()?;
        let command = launch.as_mut().and_then(|it| unless_it_panics(|| it.command(&client)));
        let (Some(mut launch), Some(command)) = (launch, command) else {
            complain(&format!("not measured, because of a bug: {}", log::first_panic()));
            signals.restore()?;
            return client::exec(client.command(&arguments.all));
        };
        // Tools that look for Claude Code in a tmux pane see only the first process.
        process::platform::show_as(c"claude");
        let modes = if launch.setup.mode() == Mode::Print { None } else { terminal::modes() };
        let child = Child::spawn(command, signals).map_err(|e| CannotRun::new(&e, &client.path))?;

        // 3. Receive its events. From here on, whatever happens, the status is the client's.
        let is_on = metering == Metering::On;
        let meter = unless_it_panics(|| launch.start_meter(&client, child.id(), is_on));
        if is_on {
            unless_it_panics(|| tidy_up(&client, &launch));
        }

        // 4. Wait. Background sessions don't stop with us at Ctrl-Z, so they get a keeper then.
        let mut keeper = None;
        let status = child.wait(|| {
            if let (Some(meter), None) = (&meter, &keeper) {
                keeper = unless_it_panics(|| keeper::start_if_shared(meter)).flatten();
            }
        })?;
        log::write(format_args!("the client has ended with {status}"));
        modes.inspect(|before| terminal::repair(before, status));

        // 5. Find what goes on in the background, leave a keeper for it, and sum up.
        let outcome = unless_it_panics(|| Some(follow_up::run(&launch, &*meter?, keeper, status)));

        // 6. Report, and exit as the client did.
        if outcome.flatten().and_then(|outcome| unless_it_panics(|| report(outcome))).is_none() {
            complain(&format!("no summary, because of a bug: {}", log::first_panic()));
        }
        process::exit_like(status)
    }
}

fn unless_it_panics<T>(work: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Sees to what earlier launches have left. Our exit does not wait for the thread, so all that it
/// does must be safe to cut short.
fn tidy_up(client: &Client, launch: &Prepared) {
    keeper::recover(client, launch.plan.relay.as_ref());
    let _ = thread::Builder::new().spawn(|| {
        thread::sleep(TIDYING_DELAY);
        files::remove_abandoned_env_files();
        if history::is_on() {
            let taken = history::path().and_then(|path| History::catch_up(&path));
            log::write(format_args!("taking journals in: {taken:?}"));
        }
    });
}
