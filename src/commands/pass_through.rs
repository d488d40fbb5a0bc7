//! Calls that we don't meter. All but `help` become the client, and so return only an error.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Subcommand};

use crate::claude::client::{Client, Handling};
use crate::claude::finding;
use crate::cli::{self, Call, Cli};
use crate::render::text::Screen;

pub fn run(call: Call) -> Result<ExitCode> {
    let client = finding::locate(call.client)?;
    Err(client.exec(client.command(&call.arguments.all)).into())
}

/// Becomes the next `claude`, with the variables that the first launcher has set.
pub fn hand_on(call: Call) -> Result<ExitCode> {
    let client = finding::locate(call.client)?;
    Err(client.exec(client.handing_on(&call.arguments.all, Handling::Done)).into())
}

/// The client demands that its own processes start with nothing changed.
pub fn start(program: PathBuf, arguments: &[OsString]) -> Result<ExitCode> {
    let mut command = Command::new(&program);
    command.args(arguments);
    Err(Client::at(program).exec(command).into())
}

/// Claude Code's help and then ours. Ours is of use even to somebody who has no client yet.
pub fn help(call: Call) -> Result<ExitCode> {
    let theirs = finding::locate(call.client).and_then(|client| {
        client.command(&call.arguments.all).status().map_err(|error| client.cannot_run(&error))
    });
    match theirs {
        // Shims that call each other have reported that already.
        Ok(status) if status.code() == Some(126) => return Ok(126.into()),
        Err(cannot) if cannot.status == 126 => return Err(cannot.into()),
        Err(cannot) => super::complain(&cannot.to_string()),
        Ok(_) => {}
    }
    let commands = cli::Command::augment_subcommands(clap::Command::new("meter"));
    let template = "Our commands, as in `claude-metered meter last`:\n{subcommands}";
    let mut commands = commands.disable_help_subcommand(true).help_template(template);
    let (ours, commands) = (Cli::command().render_long_help(), commands.render_help());
    if Screen::of(&io::stdout()).has_colour {
        return super::print(&format!("\n{}\n{}", ours.ansi(), commands.ansi()));
    }
    super::print(&format!("\n{ours}\n{commands}"))
}
