//! Calls that start no session: subcommands, `--version` and `--help`.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use crate::claude::arguments::Arguments;
use crate::claude::client::Client;
use crate::cli::Cli;
use crate::render::text::Screen;

/// Becomes the client, and so returns only an error.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let client = Client::locate()?;
    Err(client.cannot_run(&client.command().args(&arguments.all).exec()).into())
}

/// Claude Code's help and then ours. Ours is of use even to somebody who has no client yet.
pub fn help(arguments: &Arguments) -> Result<ExitCode> {
    let theirs = Client::locate().and_then(|client| {
        client.command().args(&arguments.all).status().map_err(|error| client.cannot_run(&error))
    });
    match theirs {
        // Shims that call each other have reported that already.
        Ok(status) if status.code() == Some(126) => return Ok(126.into()),
        Err(cannot) if cannot.status == 126 => return Err(cannot.into()),
        Err(cannot) => super::complain(&cannot.to_string()),
        Ok(_) => {}
    }
    let ours = Cli::command().render_long_help();
    let has_colour = Screen::of(&io::stdout()).has_colour;
    super::print(&if has_colour { format!("\n{}", ours.ansi()) } else { format!("\n{ours}") })
}
