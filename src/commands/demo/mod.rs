//! `meter demo`: a launch like any other, in which we are also the client and replay a recording.

use std::env;
use std::io::{self, Read};
use std::process::ExitCode;

use anyhow::Result;
use flate2::read::GzDecoder;

use crate::claude::arguments::Arguments;
use crate::claude::client::Client;
use crate::claude::variables::{INTERNAL, LOGS_ENDPOINT};
use crate::cli::{Options, SummaryMode};
use crate::launch::Metering;
use crate::otlp;
use crate::process::terminal;
use crate::render::text::{DIM, Screen};

/// The exports of Claude Code 2.1.358, one a line.
const RECORDING: &[u8] = include_bytes!("recording.jsonl.gz");

const LABEL: &str = "This is a recording of Claude Code 2.1.358: a session with three \
    agents, a five-minute break and a /model. A scripted API with a prompt cache answered, and \
    Claude Code priced the requests.";

pub fn run(options: Options) -> Result<ExitCode> {
    let screen = Screen::of(&io::stderr());
    terminal::write_or_give_up(io::stderr(), screen.paint(DIM, screen.wrap(LABEL, "", "")) + "\n");

    let summary =
        if options.summary == SummaryMode::Line { SummaryMode::Line } else { SummaryMode::Full };
    let options =
        Options { summary, json: options.json, metering: Metering::Demo, ..Options::default() };
    let arguments = Arguments::new(vec![INTERNAL.into(), "replay".into()]);
    super::launch::start(Client::at(env::current_exe()?), arguments, &options)
}

pub fn replay() -> Result<ExitCode> {
    let mut recording = String::new();
    GzDecoder::new(RECORDING).read_to_string(&mut recording)?;
    otlp::post_json(&env::var(LOGS_ENDPOINT)?, recording.lines())?;
    Ok(ExitCode::SUCCESS)
}
