//! `meter doctor`: the plan that a launch here would carry out, and a test of the receiver.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, io};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{print, write_stdout};
use crate::analysis::advice::transcript_cause;
use crate::claude::config::{Setting, Variables};
use crate::claude::events::BatchBuilder;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::sources::AGENT_SUMMARY;
use crate::claude::variables::{LOGS_ENDPOINT, METRICS_EXPORTER};
use crate::claude::{Arguments, Client, Kind, Plan, Setup, client};
use crate::cli::{Call, DoctorOptions, Options, TextOrJson};
use crate::history::{self, History};
use crate::launch::Prepared;
use crate::launch::port::Port;
use crate::model::figures::inert;
use crate::model::{Choice, Code, Note, Version};
use crate::otlp::{self, Counting, Server};
use crate::render::text::{BAD, BOLD, GOOD, Screen};
use crate::render::{advice, json};
use crate::shell::{HAS_OWN_CLAUDE, LINK_LINE, OWN_CLAUDE};

/// An older client takes our `none` for an unknown exporter, and then starts no telemetry.
const TAKES_NONE: Version = Version(2, 1, 85);

const ANY_ENDPOINT: &str = "http://127.0.0.1:PORT/claude-metered/TOKEN/v1/logs";
const TEST_EXPORT: &str =
    r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"eventName":"doctor"}]}]}]}"#;
const LABEL_WIDTH: usize = 13;

struct Diagnosis {
    setup: Setup,
    version: Option<Version>,
    /// Its `unmetered` also tells of what only `meter doctor` looks at.
    plan: Plan,
    receiver_error: Option<String>,
}

pub fn run(doctor: DoctorOptions, options: &Options, call: Call) -> Result<ExitCode> {
    let arguments = Arguments::new([call.arguments.all, doctor.arguments].concat());
    let found = client::locate(call.client).map_err(|cannot| cannot.to_string());
    let client = found.clone().unwrap_or(Client::at(PathBuf::new()));
    let Prepared { setup, mut plan, .. } = Prepared::new(
        &client,
        &arguments,
        &options.mitigations,
        options.alert.clone(),
        options.metering,
        true,
    );
    if setup.arguments.passes_through() {
        plan = Plan { unmetered: Some(Code::PassThrough.into()), ..Plan::default() };
    }
    // Each launch draws these anew.
    for (name, value) in plan.environment.iter_mut().chain(&mut plan.settings) {
        let is_ours = name == LOGS_ENDPOINT && plan.unmetered.is_none();
        *value = if is_ours { ANY_ENDPOINT.into() } else { value.replace(&setup.launch_id, "ID") };
    }

    let version = client.version();
    let receiver_error = round_trip().err().map(|error| format!("{error:#}"));
    let is_too_old = version.is_some_and(|version| version < TAKES_NONE);
    if which::which(&client.path).is_err() {
        let text = found.err().unwrap_or(format!("{} is not a program.", setup.program.name));
        plan.unmetered = Some(Note::new(Code::NoClient, text));
    } else if env::var_os(HAS_OWN_CLAUDE).is_some() && !client::path_leads_to_us() {
        plan.unmetered = Some(Note::new(Code::Wrapper, format!("{OWN_CLAUDE}\n{LINK_LINE}")));
    } else if is_too_old && plan.get(METRICS_EXPORTER).is_some() {
        let why = format!("before {TAKES_NONE}, Claude Code sends us nothing.");
        plan.unmetered = Some(Note::new(Code::NoEvents, why + " Run `claude update`."));
    } else if receiver_error.is_some() {
        plan.unmetered.get_or_insert(Code::NoReceiver.into());
    }

    let diagnosis = Diagnosis { setup, version, plan, receiver_error };
    match doctor.format {
        TextOrJson::Text => print(&diagnosis.text(doctor.verbose, Screen::of(&io::stdout())))?,
        TextOrJson::Json => write_stdout(|out| json::pretty(out, &diagnosis.json()))?,
    };
    Ok(if diagnosis.plan.unmetered.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Diagnosis {
    fn json(&self) -> Value {
        let (Self { plan, version, receiver_error, .. }, (path, error)) = (self, check_history());
        let relay = plan.relay.as_ref().map(|to| {
            let (target, through_proxy) = (to.to_string(), to.proxy.is_some());
            json!({"target": target, "protocol": to.protocol(), "through_proxy": through_proxy})
        });
        let switch = |mitigation: &Mitigation| {
            let honoured = mitigation.is_honoured_by(*version);
            json!({
                "name": mitigation.name,
                "stops": mitigation.stops(),
                "chosen": self.choice(mitigation).is_some(),
                "honoured": (honoured || version.is_some()).then_some(honoured),
                "needs": mitigation.since.map(|since| since.to_string()),
                "overridden_by": self.choice(mitigation).map(|choice| &choice.overridden_by),
            })
        };
        let keeper = |p: &Port| json!({"pid": p.pid, "launch": p.launch, "port": p.address.port});
        json!({
            "schema": 1,
            "metered": plan.unmetered.is_none(),
            "reason": plan.unmetered,
            "claude_path": self.setup.program.name,
            "claude_version": version.map(|version| version.to_string()),
            "environment": plan.environment,
            "settings": plan.settings,
            "relay": relay,
            "mitigations": Value::from_iter(mitigations::ALL.iter().map(switch)),
            "transcript_summaries": self.why_transcripts(),
            "tool_search_off_by": self.setup.config.stops_tool_search().map(|setting| setting.name),
            "history": {"enabled": history::is_on(), "path": path, "error": error},
            "receiver": {"ok": receiver_error.is_none(), "error": receiver_error},
            "keepers": Value::from_iter(Port::held().iter().map(keeper)),
        })
    }

    fn text(&self, shows_variables: bool, screen: Screen) -> String {
        let (mut out, indent) = (self.verdict(screen) + "\n", " ".repeat(LABEL_WIDTH));
        for (label, lines) in self.sections(shows_variables) {
            let mut margin = screen.paint(BOLD, format!("{label:LABEL_WIDTH$}"));
            for line in lines {
                // A path or a variable stays whole, so that it can be copied.
                if line.contains(' ') {
                    out += &screen.wrap(&screen.prose(&line), &margin, &indent);
                } else {
                    out += &format!("{margin}{}\n", inert(&line));
                }
                margin.clone_from(&indent);
            }
        }
        out
    }

    fn verdict(&self, screen: Screen) -> String {
        match &self.plan.unmetered {
            None if self.setup.program.kind == Kind::CallsUs => screen.headline(&screen.prose(
                "Your `claude` is a script that runs claude-metered. To see what that would do, \
                 run the script with the arguments `meter doctor`.",
            )),
            None => screen.paint(GOOD, "A launch here would be metered.") + "\n",
            Some(Note { text, .. }) => {
                let verdict = screen.paint(BAD, "A launch here would not be metered:");
                // A line to paste must not be broken, however long it is.
                let (text, line) = text.split_once('\n').unwrap_or((text, ""));
                let line = String::from_iter(line.lines().map(|l| format!("  {}\n", inert(l))));
                screen.headline(&format!("{verdict} {}", screen.prose(text))) + &line
            }
        }
    }

    fn sections(&self, shows_variables: bool) -> [(&str, Vec<String>); 11] {
        let function = "Your own `claude` function or alias runs first. If it names Claude Code by \
            a path, put `claude-metered` before that path.";
        let version = self.version.map_or("unknown".to_owned(), |version| version.to_string());
        let assignments = |variables: &Variables| {
            let lines = variables.iter().map(|(name, value)| format!("{name}={value}"));
            if shows_variables { lines.collect() } else { Vec::new() }
        };
        let relay = self.plan.relay.iter().map(|to| {
            let proxy = if to.proxy.is_some() { ", through your proxy" } else { "" };
            format!("Your collector at {to} keeps getting the logs, over {}{proxy}.", to.protocol())
        });
        let tool_search =
            self.setup.config.stops_tool_search().map(|Setting { name, layer, .. }| {
                let cost = "about 8,000 more tokens, or 25,000 with 60 MCP tools";
                format!("Off, because {} sets {name}. Each request carries {cost}.", layer.place)
            });
        let (history_path, history_error) = check_history();
        let history_state = match history_error {
            _ if !history::is_on() => Some("Off, by CLAUDE_METERED_HISTORY.".to_owned()),
            error => error.map(|error| format!("Not usable: {error}.")),
        };
        let round_trip = match &self.receiver_error {
            None => "A test export made the round trip.".to_owned(),
            Some(error) => format!("A test export failed: {error}."),
        };
        let keepers = Port::held().into_iter().map(|Port { pid, launch, address, .. }| {
            let port = address.port;
            format!("Process {pid} counts background work on port {port}, since launch {launch}.")
        });
        [
            ("shell", Vec::from_iter(env::var_os(HAS_OWN_CLAUDE).and(Some(function.into())))),
            ("client", vec![self.setup.program.name.clone(), format!("version {version}")]),
            ("environment", assignments(&self.plan.environment)),
            ("--settings", assignments(&self.plan.settings)),
            ("relay", relay.collect()),
            ("summaries", vec![self.summaries()]),
            ("tool search", Vec::from_iter(tool_search)),
            ("switches", self.switches()),
            ("history", history_path.into_iter().chain(history_state).collect()),
            ("receiver", vec![round_trip]),
            ("background", keepers.collect()),
        ]
    }

    fn summaries(&self) -> String {
        let works = |switch: &Mitigation| {
            let holds = self.choice(switch).is_some_and(|choice| choice.overridden_by.is_none());
            holds && switch.stops() == Some(AGENT_SUMMARY) && switch.is_honoured_by(self.version)
        };
        let verdict = match self.why_transcripts() {
            _ if mitigations::ALL.iter().any(works) => "are stopped by your switch".into(),
            Some(cause) => {
                format!("are costly here: each re-reads all of its agent's work, because {cause}")
            }
            None if self.version.is_some() => "are cheap here: each sends only a short note".into(),
            None => "may be costly, depending on the version".into(),
        };
        format!("The status labels of background agents ({AGENT_SUMMARY}) {verdict}.")
    }

    fn switches(&self) -> Vec<String> {
        let chosen = mitigations::names(self.setup.mitigations.iter().copied()).replace(',', ", ");
        let mut lines =
            vec![format!("In use: {}.", if chosen.is_empty() { "none" } else { &chosen })];
        for switch @ &Mitigation { name, since, .. } in &mitigations::ALL {
            if let (Some(version), false) = (since, switch.is_honoured_by(self.version)) {
                lines.push(format!("`{name}` needs Claude Code {version}."));
            }
            let rival = self.choice(switch).and_then(|choice| choice.overridden_by.as_ref());
            lines.extend(rival.map(|rival| format!("`{name}` is overridden by {rival}.")));
        }
        lines
    }

    fn choice(&self, mitigation: &Mitigation) -> Option<&Choice> {
        self.plan.choices.iter().find(|choice| choice.name == mitigation.name)
    }

    fn why_transcripts(&self) -> Option<String> {
        transcript_cause(self.version, self.setup.config.model_pin()).as_ref().map(advice::because)
    }
}

/// Where history is, and why it is not usable.
fn check_history() -> (Option<String>, Option<String>) {
    let check = || history::check_writable(&history::path()?).and_then(|()| History::read());
    let path = history::path().ok().map(|path| path.to_string_lossy().into_owned());
    (path, check().err().map(|error| history::explain(&error)))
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
