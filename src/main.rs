use std::process::ExitCode;
use std::{env, io};

use claude_metered::claude::client::CannotRun;
use claude_metered::{cli, commands, history};

fn main() -> ExitCode {
    let invocation =
        cli::parse(env::args_os().skip(1).collect()).unwrap_or_else(|error| error.exit());
    commands::run(invocation).unwrap_or_else(|error| {
        if let Some(wrong_call) = error.downcast_ref::<clap::Error>() {
            wrong_call.exit();
        }
        // `| head` has seen enough.
        if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        commands::complain(&history::explain(&error));
        error.downcast_ref().map_or(1, |cannot: &CannotRun| cannot.status).into()
    })
}
