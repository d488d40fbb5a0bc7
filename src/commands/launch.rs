//! Runs Claude Code, and writes the summary of the launch.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::RawFd;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use crate::claude::arguments::Arguments;
use crate::claude::client::Client;
use crate::claude::finding;
use crate::cli::{Call, Options, SummaryMode};
use crate::history;
use crate::launch::{Launcher, Metering, Outcome};
use crate::model::{Code, Summary};
use crate::process::{self, terminal};
use crate::render::text::{DIM, Screen, inert};
use crate::render::{json, summary as text};

pub fn run(options: &Options, call: Call) -> Result<ExitCode> {
    start(finding::locate(call.client)?, call.arguments, options)
}

pub fn start(client: Client, arguments: Arguments, options: &Options) -> Result<ExitCode> {
    let Options { metering, mitigations, json, words, .. } = options;
    if *metering == Metering::Off && json.is_none() && mitigations.is_empty() {
        return Err(client.exec(client.command(&arguments.all)).into());
    }
    let prints_json =
        arguments.asks_for_json() || json.as_deref().and_then(own_descriptor) == Some(1);
    let mode = match options.summary {
        SummaryMode::Auto if prints_json && terminal::errors_go_into_output() => SummaryMode::Off,
        mode => mode,
    };
    let launcher = Launcher { client, arguments, mitigations, metering: *metering, flags: words };
    launcher.run(|outcome| deliver(options, mode, outcome), super::complain)
}

/// Nothing here can change the exit status.
fn deliver(
    options: &Options,
    mode: SummaryMode,
    Outcome { summary, stored_in, was_refused }: Outcome,
) {
    if let Some(path) = &options.json
        && let Err(error) = write_json(path, &summary)
    {
        super::complain(&format!("could not write {}: {error}", path.display()));
    }
    let screen = Screen::of(&io::stderr());
    let mut out = match mode {
        _ if was_refused => return,
        SummaryMode::Off => return,
        // The user knows why nothing was measured, but not what became of a mitigation.
        _ if options.metering == Metering::Off => {
            text::remarks(summary.launch.notes.iter().filter(|note| note.code != Code::Off), screen)
        }
        SummaryMode::Auto if summary.launch.is_uneventful() => return,
        SummaryMode::Auto => text::auto(&summary, stored_in.is_some(), screen),
        SummaryMode::Full => text::full(&summary, stored_in.is_some(), screen),
        SummaryMode::Line => text::line(&summary, screen),
    };
    if let Some(path) = stored_in.filter(|path| history::claim_first_notice(path)) {
        let notice = format!(
            "History (figures only, no prompts) is kept in {}. CLAUDE_METERED_HISTORY=0 turns it off.",
            inert(&path.to_string_lossy()),
        );
        out += "\n";
        out += &screen.paint(DIM, screen.paragraph(&notice));
    }
    terminal::write_or_give_up(io::stderr(), out);
}

fn write_json(path: &Path, summary: &Summary) -> io::Result<()> {
    let mut file = BufWriter::new(match own_descriptor(path) {
        // Opened anew it would have a position of its own, and a socket can't be opened at all.
        Some(number) => File::from(process::duplicate(number)?),
        None => File::create(path)?,
    });
    json::summary(&mut file, summary)?;
    file.flush()
}

fn own_descriptor(path: &Path) -> Option<RawFd> {
    match path.to_str()? {
        "-" | "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        name => name.strip_prefix("/dev/fd/").or(name.strip_prefix("/proc/self/fd/"))?.parse().ok(),
    }
}
