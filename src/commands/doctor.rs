//! `meter doctor`: the plan that a launch here would carry out, and a test of the receiver.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, io};

use anyhow::{Result, ensure};

use crate::analysis::steps;
use crate::claude::arguments::Arguments;
use crate::claude::client::{self, Client};
use crate::claude::config::Variables;
use crate::claude::events::BatchBuilder;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::plan::Plan;
use crate::claude::variables::METRICS_EXPORTER;
use crate::claude::wrapper::Kind;
use crate::cli::{Call, Options, TextOrJson};
use crate::history::{self, History};
use crate::launch::port::Port;
use crate::launch::{self, Prepared};
use crate::model::{Code, Note, Version};
use crate::otlp::{self, Counting, Server};
use crate::render::doctor::{self, Check, Diagnosis, Keeper, Relayed, Store, Switch};
use crate::render::text::Screen;
use crate::render::{self, json};
use crate::shell;

/// An older client takes our `none` for an unknown exporter, and then starts no telemetry.
const TAKES_NONE: Version = Version(2, 1, 85);

const TEST_EXPORT: &str =
    r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"eventName":"doctor"}]}]}]}"#;

pub fn run(
    options: &Options,
    call: Call,
    more_arguments: Vec<OsString>,
    format: TextOrJson,
    is_verbose: bool,
) -> Result<ExitCode> {
    let arguments = Arguments::new([call.arguments.all, more_arguments].concat());
    let (client, missing) = match client::locate(call.client) {
        Ok(client) => (client, None),
        Err(cannot) => (Client::at(PathBuf::new()), Some(cannot.to_string())),
    };
    let launch = Prepared::new(&client, &arguments, &options.mitigations, options.metering, true);
    let diagnosis = diagnose(launch, missing);
    match format {
        TextOrJson::Text => {
            super::print(&doctor::text(&diagnosis, is_verbose, Screen::of(&io::stdout())))?
        }
        TextOrJson::Json => super::write_stdout(|out| json::pretty(out, &diagnosis))?,
    };
    Ok(if diagnosis.metered { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// `missing` says why there is no client.
fn diagnose(launch: Prepared, missing: Option<String>) -> Diagnosis {
    let mut plan = launch.plan;
    if launch.setup.arguments.passes_through() {
        let reason = Code::PassThrough.into();
        plan = Plan { unmetered: Some(reason), model_pin: plan.model_pin, ..Plan::default() };
    }
    let version = launch.client.version();
    let receiver_error = round_trip().err().map(|error| format!("{error:#}"));
    let unrunnable = which::which(&launch.client.path).err().map(|_| {
        let not_a_program = || format!("{} is not a program.", launch.client.path.display());
        Note::new(Code::NoClient, missing.unwrap_or_else(not_a_program))
    });
    let untested = receiver_error.clone().map(launch::no_receiver);
    let has_own_claude = env::var_os(shell::HAS_OWN_CLAUDE).is_some();
    let bypassed = (has_own_claude && !client::path_leads_to_us())
        .then(|| Note::new(Code::Wrapper, format!("{}\n{}", shell::OWN_CLAUDE, shell::LINK_LINE)));
    let is_too_old = version.is_some_and(|version| version < TAKES_NONE);
    let too_old = (is_too_old && plan.get(METRICS_EXPORTER).is_some()).then(|| {
        let text =
            format!("before {TAKES_NONE}, Claude Code sends us nothing. Run `claude update`.");
        Note::new(Code::NoEvents, text)
    });
    let reason = unrunnable.or(bypassed).or(plan.unmetered.clone()).or(too_old).or(untested);

    // Each launch draws these anew.
    let generalise = |variables: &Variables| -> Variables {
        let general = |value: &str| match &launch.address {
            Some(address) => value
                .replace(&address.token, "TOKEN")
                .replace(&format!(":{}/", address.port), ":PORT/")
                .replace(&launch.setup.launch_id, "ID"),
            None => value.to_owned(),
        };
        variables.iter().map(|(name, value)| (name.clone(), general(value))).collect()
    };
    let cause = steps::transcript_cause(version, plan.model_pin.as_deref());
    let keeper = |Port { pid, launch, address, .. }| Keeper { pid, launch, port: address.port };
    Diagnosis {
        schema: 1,
        metered: reason.is_none(),
        script_runs_us: launch.setup.program.kind == Kind::CallsUs,
        has_own_claude,
        reason,
        claude_path: launch.client.path.to_string_lossy().into_owned(),
        claude_version: version.map(|version| version.to_string()),
        environment: generalise(&plan.environment),
        settings: generalise(&plan.settings),
        relay: plan.relay.as_ref().map(|collector| Relayed {
            target: collector.to_string(),
            protocol: if collector.is_grpc() { "grpc" } else { "http" },
            through_proxy: collector.proxy.is_some(),
        }),
        mitigations: mitigations::ALL.iter().map(|m| switch(m, &plan, version)).collect(),
        transcript_summaries: cause.as_ref().map(render::steps::because),
        history: Store {
            enabled: history::is_on(),
            path: history::path().ok().map(|path| path.to_string_lossy().into_owned()),
            error: check_history().err().map(|error| history::explain(&error)),
        },
        receiver: Check { ok: receiver_error.is_none(), error: receiver_error },
        keepers: Port::held().into_iter().map(keeper).collect(),
    }
}

fn switch(mitigation: &Mitigation, plan: &Plan, version: Option<Version>) -> Switch {
    let choice = plan.choices.iter().find(|choice| choice.name == mitigation.name);
    let honoured = mitigation.is_honoured_by(version);
    Switch {
        name: mitigation.name,
        stops: mitigation.stops(),
        chosen: choice.is_some(),
        honoured: (honoured || version.is_some()).then_some(honoured),
        needs: mitigation.since.map(|since| since.to_string()),
        overridden_by: choice.and_then(|choice| choice.overridden_by.clone()),
    }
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
    let sent = otlp::post_json(&url, [TEST_EXPORT].into_iter());
    receiver.stop();
    sent?;
    let events = arrived.try_iter().flatten().flatten().flat_map(|batch| batch.events);
    ensure!(events.count() == 1, "the event did not arrive");
    Ok(())
}
