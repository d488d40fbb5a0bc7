//! What `meter doctor` found, as text and as JSON.

use serde_json::{Value, json};

use super::steps::because;
use super::text::{BAD, BOLD, GOOD, Screen, inert};
use crate::analysis::steps::transcript_cause;
use crate::claude::config::Variables;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::sources::AGENT_SUMMARY;
use crate::claude::{Kind, Plan, Program};
use crate::model::{Choice, Note, Version};

const LABEL_WIDTH: usize = 13;

pub struct Diagnosis {
    pub program: Program,
    pub version: Option<Version>,
    /// Its `unmetered` also tells of what only `meter doctor` looks at.
    pub plan: Plan,
    /// Whether `claude` is a function or an alias of the user's, in the calling shell.
    pub has_own_claude: bool,
    pub history_is_on: bool,
    pub history_path: Option<String>,
    pub history_error: Option<String>,
    pub receiver_error: Option<String>,
    /// The process, the port and the launch of each receiver that serves background work.
    pub keepers: Vec<(u32, u16, String)>,
}

impl Diagnosis {
    pub fn json(&self) -> Value {
        let Self { plan, version, history_path, history_error, receiver_error, .. } = self;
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
        let keeper = |(pid, port, id): &(_, _, _)| json!({"pid": pid, "launch": id, "port": port});
        json!({
            "schema": 1,
            "metered": plan.unmetered.is_none(),
            "reason": plan.unmetered,
            "claude_path": self.program.name,
            "claude_version": version.map(|version| version.to_string()),
            "environment": plan.environment,
            "settings": plan.settings,
            "relay": relay,
            "mitigations": Value::from_iter(mitigations::ALL.iter().map(switch)),
            "transcript_summaries": self.why_transcripts(),
            "history": {"enabled": self.history_is_on, "path": history_path, "error": history_error},
            "receiver": {"ok": receiver_error.is_none(), "error": receiver_error},
            "keepers": Value::from_iter(self.keepers.iter().map(keeper)),
        })
    }

    pub fn text(&self, shows_variables: bool, screen: Screen) -> String {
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
            None if self.program.kind == Kind::CallsUs => screen.headline(&screen.prose(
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

    fn sections(&self, shows_variables: bool) -> [(&str, Vec<String>); 10] {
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
        let history_state = match &self.history_error {
            _ if !self.history_is_on => Some("Off, by CLAUDE_METERED_HISTORY.".to_owned()),
            error => error.as_ref().map(|error| format!("Not usable: {error}.")),
        };
        let round_trip = match &self.receiver_error {
            None => "A test export made the round trip.".to_owned(),
            Some(error) => format!("A test export failed: {error}."),
        };
        let keepers = self.keepers.iter().map(|(pid, port, launch)| {
            format!("Process {pid} counts background work on port {port}, since launch {launch}.")
        });
        [
            ("shell", Vec::from_iter(self.has_own_claude.then(|| function.into()))),
            ("client", vec![self.program.name.clone(), format!("version {version}")]),
            ("environment", assignments(&self.plan.environment)),
            ("--settings", assignments(&self.plan.settings)),
            ("relay", relay.collect()),
            ("summaries", vec![self.summaries()]),
            ("mitigations", self.switches()),
            ("history", self.history_path.iter().cloned().chain(history_state).collect()),
            ("receiver", vec![round_trip]),
            ("background", keepers.collect()),
        ]
    }

    fn summaries(&self) -> String {
        let works = |switch: &Mitigation| {
            let holds = self.choice(switch).is_some_and(|choice| choice.overridden_by.is_none());
            holds && switch.stops() == Some(AGENT_SUMMARY) && switch.is_honoured_by(self.version)
        };
        match self.why_transcripts() {
            _ if mitigations::ALL.iter().any(works) => "A chosen mitigation stops them.".into(),
            Some(cause) => format!("Each re-reads an agent's whole transcript, because {cause}."),
            None if self.version.is_some() => "Each sends a short note.".into(),
            None => "Their form depends on the version.".into(),
        }
    }

    fn switches(&self) -> Vec<String> {
        let (mut chosen, mut honoured, mut lines) = (Vec::new(), Vec::new(), Vec::new());
        for switch @ &Mitigation { name, since, .. } in &mitigations::ALL {
            match since {
                _ if switch.is_honoured_by(self.version) => honoured.push(name),
                since => lines.extend(since.map(|v| format!("`{name}` needs Claude Code {v}."))),
            }
            let Some(Choice { overridden_by, .. }) = self.choice(switch) else { continue };
            chosen.push(name);
            lines.extend(overridden_by.iter().map(|by| format!("`{name}` is overridden by {by}.")));
        }
        let list = |names: &[&str]| if names.is_empty() { "none".into() } else { names.join(", ") };
        lines.insert(0, format!("Chosen: {}.", list(&chosen)));
        lines.insert(1, format!("Honoured: {}.", list(&honoured)));
        lines
    }

    fn choice(&self, mitigation: &Mitigation) -> Option<&Choice> {
        self.plan.choices.iter().find(|choice| choice.name == mitigation.name)
    }

    fn why_transcripts(&self) -> Option<String> {
        transcript_cause(self.version, self.plan.model_pin.as_deref()).as_ref().map(because)
    }
}
