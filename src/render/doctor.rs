//! What `meter doctor` found, as a value that is its JSON form, and as text.

use serde::Serialize;

use super::text::{BAD, BOLD, GOOD, Screen, inert};
use crate::claude::config::Variables;
use crate::claude::sources::AGENT_SUMMARY;
use crate::model::Note;

const LABEL_WIDTH: usize = 13;

#[derive(Serialize)]
pub struct Diagnosis {
    pub schema: u32,
    pub metered: bool,
    /// If so, the plan that counts is made by the script's own call.
    #[serde(skip)]
    pub script_runs_us: bool,
    /// Whether `claude` is a function or an alias of the user's, in the calling shell.
    #[serde(skip)]
    pub has_own_claude: bool,
    /// Why a launch would be unmetered.
    pub reason: Option<Note>,
    pub claude_path: String,
    pub claude_version: Option<String>,
    pub environment: Variables,
    pub settings: Variables,
    pub relay: Option<Relayed>,
    pub mitigations: Vec<Switch>,
    /// Why summaries would send whole transcripts.
    pub transcript_summaries: Option<String>,
    pub history: Store,
    pub receiver: Check,
    pub keepers: Vec<Keeper>,
}

#[derive(Serialize)]
pub struct Relayed {
    pub target: String,
    pub protocol: &'static str,
    pub through_proxy: bool,
}

#[derive(Serialize)]
pub struct Switch {
    pub name: &'static str,
    pub stops: Option<&'static str>,
    pub chosen: bool,
    /// `None` when that depends on a version that we don't know.
    pub honoured: Option<bool>,
    pub needs: Option<String>,
    pub overridden_by: Option<String>,
}

#[derive(Serialize)]
pub struct Store {
    pub enabled: bool,
    pub path: Option<String>,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Check {
    pub ok: bool,
    pub error: Option<String>,
}

/// A detached receiver that serves background work.
#[derive(Serialize)]
pub struct Keeper {
    pub pid: u32,
    pub launch: String,
    pub port: u16,
}

pub fn text(diagnosis: &Diagnosis, shows_variables: bool, screen: Screen) -> String {
    let mut out = match &diagnosis.reason {
        None if diagnosis.script_runs_us => screen.headline(&screen.prose(
            "Your `claude` is a script that runs claude-metered. To see what that would do, run \
             the script with the arguments `meter doctor`.",
        )),
        None => screen.paint(GOOD, "A launch here would be metered.") + "\n",
        Some(reason) => {
            let verdict = screen.paint(BAD, "A launch here would not be metered:");
            // A line to paste must not be broken, however long it is.
            let (text, line) = reason.text.split_once('\n').unwrap_or((&reason.text, ""));
            let line = line.lines().map(|line| format!("  {}\n", inert(line)));
            screen.headline(&format!("{verdict} {}", screen.prose(text))) + &String::from_iter(line)
        }
    } + "\n";
    let indent = " ".repeat(LABEL_WIDTH);
    for (label, lines) in sections(diagnosis, shows_variables) {
        let mut margin = screen.paint(BOLD, format!("{label:LABEL_WIDTH$}"));
        for line in lines {
            // A path or a variable stays whole, so that it can be copied.
            out += &match line.contains(' ') {
                true => screen.wrap(&screen.prose(&line), &margin, &indent),
                false => format!("{margin}{}\n", inert(&line)),
            };
            margin.clone_from(&indent);
        }
    }
    out
}

fn sections(diagnosis: &Diagnosis, shows_variables: bool) -> [(&'static str, Vec<String>); 10] {
    let Diagnosis { claude_path, claude_version, history, receiver, .. } = diagnosis;
    let assignments = |variables: &Variables| -> Vec<String> {
        variables
            .iter()
            .filter(|_| shows_variables)
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    };
    let version = claude_version.as_deref().unwrap_or("unknown");
    let relay = diagnosis.relay.iter().map(|Relayed { target, protocol, through_proxy }| {
        let proxy = if *through_proxy { ", through your proxy" } else { "" };
        format!("Your collector at {target} keeps getting the logs, over {protocol}{proxy}.")
    });
    let is_stopped = diagnosis.mitigations.iter().any(|switch| {
        let works = switch.honoured == Some(true) && switch.overridden_by.is_none();
        switch.stops == Some(AGENT_SUMMARY) && switch.chosen && works
    });
    let summaries = match (&diagnosis.transcript_summaries, claude_version) {
        _ if is_stopped => "A chosen mitigation stops them.".to_owned(),
        (Some(cause), _) => format!("Each re-reads an agent's whole transcript, because {cause}."),
        (None, Some(_)) => "Each sends a short note.".to_owned(),
        (None, None) => "Their form depends on the version.".to_owned(),
    };
    let history_state = match &history.error {
        _ if !history.enabled => Some("Off, by CLAUDE_METERED_HISTORY.".to_owned()),
        error => error.as_ref().map(|error| format!("Not usable: {error}.")),
    };
    let round_trip = match &receiver.error {
        None => "A test export made the round trip.".to_owned(),
        Some(error) => format!("A test export failed: {error}."),
    };
    let keepers = diagnosis.keepers.iter().map(|Keeper { pid, launch, port }| {
        format!("Process {pid} counts background work on port {port}, since launch {launch}.")
    });
    let function = diagnosis.has_own_claude.then(|| {
        "Your own `claude` function or alias runs first. If it names Claude Code by a path, put \
         `claude-metered` before that path."
            .to_owned()
    });
    [
        ("shell", Vec::from_iter(function)),
        ("client", vec![claude_path.clone(), format!("version {version}")]),
        ("environment", assignments(&diagnosis.environment)),
        ("--settings", assignments(&diagnosis.settings)),
        ("relay", relay.collect()),
        ("summaries", vec![summaries]),
        ("mitigations", switches(&diagnosis.mitigations)),
        ("history", history.path.iter().cloned().chain(history_state).collect()),
        ("receiver", vec![round_trip]),
        ("background", keepers.collect()),
    ]
}

fn switches(all: &[Switch]) -> Vec<String> {
    let names = |wanted: fn(&Switch) -> bool| {
        let names: Vec<&str> = all.iter().filter(|s| wanted(s)).map(|s| s.name).collect();
        if names.is_empty() { "none".to_owned() } else { names.join(", ") }
    };
    let mut lines = vec![
        format!("Chosen: {}.", names(|switch| switch.chosen)),
        format!("Honoured: {}.", names(|switch| switch.honoured == Some(true))),
    ];
    for Switch { name, honoured, needs, overridden_by, .. } in all {
        let needs = needs.as_ref().filter(|_| *honoured != Some(true));
        lines.extend(needs.map(|version| format!("`{name}` needs Claude Code {version}.")));
        lines.extend(
            overridden_by.iter().map(|place| format!("`{name}` is overridden by {place}.")),
        );
    }
    lines
}
