//! The ways to run Claude Code: metered, for its help, and as a recording.

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::RawFd;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Subcommand};
use flate2::read::GzDecoder;

use crate::claude::Arguments;
use crate::claude::client::{self, CannotRun, Client};
use crate::claude::variables::{INTERNAL, LOGS_ENDPOINT};
use crate::cli::{Call, Cli, Command, Options, SummaryMode};
use crate::history;
use crate::launch::{Launcher, Metering, Outcome};
use crate::model::figures::inert;
use crate::model::{Code, Summary};
use crate::otlp::post_json;
use crate::process::{self, terminal};
use crate::render::text::{DIM, Screen};
use crate::render::{json, summary as text};

/// The exports of Claude Code 2.1.358, one a line.
const RECORDING: &[u8] = include_bytes!("demo.jsonl.gz");

const DEMO_LABEL: &str = "This is a recording of Claude Code 2.1.358, with its Haiku model pinned: \
    three agents work for five minutes. A scripted API with a prompt cache answered, and Claude \
    Code priced the requests.";

pub fn run(client: Client, arguments: Arguments, options: &Options) -> Result<ExitCode> {
    let Options { metering, mitigations, alert, json, words, .. } = options;
    if *metering == Metering::Off && json.is_none() && mitigations.is_empty() {
        return client::exec(client.command(&arguments.all));
    }
    let prints_json =
        arguments.asks_for_json() || json.as_deref().and_then(own_descriptor) == Some(1);
    let mode = match options.summary {
        SummaryMode::Auto if prints_json && terminal::errors_go_into_output() => SummaryMode::Off,
        mode => mode,
    };
    let launcher = Launcher {
        client,
        arguments,
        mitigations,
        alert: alert.clone(),
        metering: *metering,
        flags: words,
    };
    launcher.run(|outcome| deliver(options, mode, outcome), super::complain)
}

/// Nothing here can change the exit status.
fn deliver(options: &Options, mode: SummaryMode, outcome: Outcome) {
    let Outcome { summary, stored_in, was_refused } = outcome;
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

/// Claude Code's help and then ours. Ours is of use even to somebody who has no client yet.
pub fn help(call: Call) -> Result<ExitCode> {
    let theirs = client::locate(call.client).and_then(|client| {
        client.command(&call.arguments.all).status().map_err(|e| CannotRun::new(&e, &client.path))
    });
    match theirs {
        // Shims that call each other have reported that already.
        Ok(status) if status.code() == Some(126) => return Ok(126.into()),
        Err(cannot) if cannot.status == 126 => return Err(cannot.into()),
        Err(cannot) => super::complain(&cannot.to_string()),
        Ok(_) => {}
    }
    let commands = Command::augment_subcommands(clap::Command::new("meter"));
    let template = "Our commands, as in `claude-metered meter last`:\n{subcommands}";
    let mut commands = commands.disable_help_subcommand(true).help_template(template);
    let (ours, commands) = (Cli::command().render_long_help(), commands.render_help());
    if Screen::of(&io::stdout()).has_colour {
        return super::print(&format!("\n{}\n{}", ours.ansi(), commands.ansi()));
    }
    super::print(&format!("\n{ours}\n{commands}"))
}

/// A launch like any other, in which we are also the client and `replay` a recording.
pub fn demo(Options { summary, json, .. }: Options) -> Result<ExitCode> {
    let screen = Screen::of(&io::stderr());
    let label = screen.paint(DIM, screen.wrap(DEMO_LABEL, "", ""));
    terminal::write_or_give_up(io::stderr(), label + "\n");
    let summary = if summary == SummaryMode::Line { summary } else { SummaryMode::Full };
    let options = Options { summary, json, metering: Metering::Demo, ..Options::default() };
    let arguments = Arguments::new(vec![INTERNAL.into(), "replay".into()]);
    run(Client::at(env::current_exe()?), arguments, &options)
}

pub fn replay() -> Result<ExitCode> {
    let recording = io::read_to_string(GzDecoder::new(RECORDING))?;
    post_json(&env::var(LOGS_ENDPOINT)?, &recording).map(|()| ExitCode::SUCCESS)
}
