//! `meter doctor`: the plan that a launch here would carry out, and a test of the receiver.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, io};

use anyhow::{Result, ensure};

use super::{print, write_stdout};
use crate::claude::events::BatchBuilder;
use crate::claude::variables::{LOGS_ENDPOINT, METRICS_EXPORTER};
use crate::claude::{Arguments, Client, Plan, client};
use crate::cli::{Call, DoctorOptions, Options, TextOrJson};
use crate::history::{self, History};
use crate::launch::port::Port;
use crate::launch::{self, Prepared};
use crate::model::{Code, Note, Version};
use crate::otlp::{self, Counting, Server};
use crate::render::doctor::Diagnosis;
use crate::render::json;
use crate::render::text::Screen;
use crate::shell::{HAS_OWN_CLAUDE, LINK_LINE, OWN_CLAUDE};

/// An older client takes our `none` for an unknown exporter, and then starts no telemetry.
const TAKES_NONE: Version = Version(2, 1, 85);

const ANY_ENDPOINT: &str = "http://127.0.0.1:PORT/claude-metered/TOKEN/v1/logs";
const TEST_EXPORT: &str =
    r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"eventName":"doctor"}]}]}]}"#;

pub fn run(doctor: DoctorOptions, options: &Options, call: Call) -> Result<ExitCode> {
    let arguments = Arguments::new([call.arguments.all, doctor.arguments].concat());
    let found = client::locate(call.client).map_err(|cannot| cannot.to_string());
    let client = found.clone().unwrap_or(Client::at(PathBuf::new()));
    let Prepared { setup, mut plan, .. } =
        Prepared::new(&client, &arguments, &options.mitigations, options.metering, true);
    if setup.arguments.passes_through() {
        let unmetered = Some(Code::PassThrough.into());
        plan = Plan { unmetered, model_pin: plan.model_pin, ..Plan::default() };
    }
    // Each launch draws these anew.
    for (name, value) in plan.environment.iter_mut().chain(&mut plan.settings) {
        let is_ours = name == LOGS_ENDPOINT && plan.unmetered.is_none();
        *value = if is_ours { ANY_ENDPOINT.into() } else { value.replace(&setup.launch_id, "ID") };
    }

    let (version, has_own_claude) = (client.version(), env::var_os(HAS_OWN_CLAUDE).is_some());
    let receiver_error = round_trip().err().map(|error| format!("{error:#}"));
    let is_too_old = version.is_some_and(|version| version < TAKES_NONE);
    if which::which(&client.path).is_err() {
        let text = found.err().unwrap_or(format!("{} is not a program.", setup.program.name));
        plan.unmetered = Some(Note::new(Code::NoClient, text));
    } else if has_own_claude && !client::path_leads_to_us() {
        plan.unmetered = Some(Note::new(Code::Wrapper, format!("{OWN_CLAUDE}\n{LINK_LINE}")));
    } else if is_too_old && plan.get(METRICS_EXPORTER).is_some() {
        let why = format!("before {TAKES_NONE}, Claude Code sends us nothing.");
        plan.unmetered = Some(Note::new(Code::NoEvents, why + " Run `claude update`."));
    } else if plan.unmetered.is_none() {
        plan.unmetered = receiver_error.as_ref().map(launch::no_receiver);
    }

    let diagnosis = Diagnosis {
        program: setup.program,
        version,
        plan,
        has_own_claude,
        history_is_on: history::is_on(),
        history_path: history::path().ok().map(|path| path.to_string_lossy().into_owned()),
        history_error: check_history().err().map(|error| history::explain(&error)),
        receiver_error,
        keepers: Port::held().into_iter().map(|p| (p.pid, p.address.port, p.launch)).collect(),
    };
    match doctor.format {
        TextOrJson::Text => print(&diagnosis.text(doctor.verbose, Screen::of(&io::stdout())))?,
        TextOrJson::Json => write_stdout(|out| json::pretty(out, &diagnosis.json()))?,
    };
    Ok(if diagnosis.plan.unmetered.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_history() -> Result<()> {
    history::check_writable(&history::path()?)?;
    History::read().map(drop)
}

/// Without the relay, so that the user's collector gets nothing made up.
fn round_trip() -> Result<()> {
    let (server, (arrivals, arrived)) = (Server::bind()?, mpsc::channel());
    let url = server.address.url();
    let receiver = server.start::<BatchBuilder>(Vec::new(), move |delivery, _| {
        let _ = arrivals.send(delivery);
        Counting::Done(None)
    })?;
    otlp::post_json(&url, TEST_EXPORT)?;
    receiver.stop();
    let events = arrived.try_iter().flatten().flatten().flat_map(|batch| batch.events);
    ensure!(events.count() == 1, "the event did not arrive");
    Ok(())
}
