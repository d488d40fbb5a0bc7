//! One file a command. They only wire the other modules together.

mod doctor;
mod forget;
mod import;
mod last;
mod launch;
mod range;
mod report;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory};

use crate::claude::client;
use crate::claude::mitigations::names;
use crate::cli::{Cli, Command, Flags, Internal, Invocation};
use crate::history::History;
use crate::launch::keeper;
use crate::model::figures::inert;
use crate::process::terminal;
use crate::render::advice;
use crate::render::text::Screen;
use crate::shell;

/// What a command says when there is no history at all.
const HOW_TO_START: &str = "History is empty. Run Claude Code through `claude-metered` to start \
    it, or add a collector's files with `claude-metered meter import FILE`.";

pub fn run(invocation: Invocation) -> Result<ExitCode> {
    match invocation {
        Invocation::Launch(options, call) => {
            launch::run(client::locate(call.client)?, call.arguments, &options)
        }
        Invocation::PassThrough(call) => {
            client::exec(client::locate(call.client)?.command(&call.arguments.all))
        }
        Invocation::Help(call) => launch::help(call),
        Invocation::Process(command) => client::exec(command),
        Invocation::Meter(command, options, call) => match command {
            Command::Last { id, launch, output } => {
                last::run(id.or(launch).as_deref(), output.format)
            }
            Command::List { range, top, output } => report::list(&range, top, output.format),
            Command::Report(report) => report::run(&report, &names(options.mitigations)),
            Command::Advice { range, output } => {
                report::advice(&range, output.format, &names(options.mitigations))
            }
            Command::Status => last::status(),
            Command::Import { files } => import::run(&files),
            Command::Forget { before, .. } => forget::run(before),
            Command::Doctor(doctor) => doctor::run(doctor, &options, call),
            Command::Mitigations => print(&advice::list(Screen::of(&io::stdout()))),
            Command::Init { shell } => {
                let flags = Flags::augment_args(clap::Command::new("claude"));
                print(&shell::script(shell, Cli::command(), flags))
            }
            Command::Demo => launch::demo(options),
        },
        Invocation::Internal(Internal::Keep { client }) => {
            keeper::run(client).map(|()| ExitCode::SUCCESS)
        }
        Invocation::Internal(Internal::Replay) => launch::replay(),
        Invocation::Internal(Internal::Alias { text }) => take_over_alias(&text),
    }
}

fn take_over_alias(alias: &str) -> Result<ExitCode> {
    if let Some(command) = shell::rewrite_alias(alias) {
        return print(&command);
    }
    if !client::path_leads_to_us() {
        eprintln!("claude-metered: {}\n  {}", shell::OWN_CLAUDE, shell::LINK_LINE);
    }
    Ok(ExitCode::FAILURE)
}

/// Prints an error or a remark on standard error, on one line so that a path in it stays whole.
pub fn complain(message: &str) {
    terminal::write_or_give_up(io::stderr(), format!("claude-metered: {}\n", inert(message)));
}

fn print(text: &str) -> Result<ExitCode> {
    write_stdout(|out| out.write_all(text.as_bytes()))
}

fn print_prose(text: &str) -> Result<ExitCode> {
    let screen = Screen::of(&io::stdout());
    print(&screen.wrap(&screen.prose(text), "", ""))
}

fn write_stdout(
    write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>,
) -> Result<ExitCode> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out)?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn read_history() -> Result<History> {
    let history = History::read()?;
    history
        .gaps()
        .for_each(|gap| complain(&format!("{gap}, so requests may be missing from this.")));
    Ok(history)
}
