//! What a launch adds to the client. No I/O: `meter doctor` prints the very plan that a launch
//! carries out.
//!
//! Variables travel in the environment. `--settings` is a last resort, because it cancels that of
//! a wrapper script and changes the meaning of many command lines.

use std::collections::BTreeMap;
use std::io;

use super::arguments::{Arguments, Mode};
use super::config::{Config, Obstacle, Origin, Variables};
use super::mitigations::Mitigation;
use super::telemetry;
use super::undocumented::Service;
use super::variables::*;
use super::wrapper::{Kind, Program};
use crate::model::{Choice, Code, Note};
use crate::otlp::Collector;

/// With these reasons, our variables would do harm wherever they came from.
const HARMFUL: [Code; 4] =
    [Code::DormantExporter, Code::ManagedSettings, Code::CannotRelay, Code::UnclearSettings];

/// All that a plan depends on.
#[derive(Clone)]
pub struct Setup {
    pub launch_id: String,
    /// The receiver's URL, or the reason why there is none.
    pub endpoint: Result<String, Note>,
    pub program: Program,
    pub config: Config,
    pub arguments: Arguments,
    pub stdout_is_terminal: bool,
    pub mitigations: Vec<&'static Mitigation>,
    pub has_alert: bool,
    /// Why we could not write a file for `--settings`.
    pub settings_error: Option<io::ErrorKind>,
    /// Where our script for the Bash tool would be, if we can write one.
    pub env_file: Option<String>,
    /// The background service that runs already.
    pub service: Option<Service>,
    /// The variables that direct logs, and that it has from an earlier launch of ours.
    pub in_service: Vec<String>,
}

impl Setup {
    pub fn mode(&self) -> Mode {
        let by_arguments = self.arguments.mode(self.stdout_is_terminal);
        if self.opens_agent_view() { Mode::Service } else { by_arguments }
    }

    fn opens_agent_view(&self) -> bool {
        let is_plain = self.stdout_is_terminal && self.arguments.first_word().is_none();
        is_plain && self.config.files.iter().any(|layer| layer.has_key(AGENTS_VIEW))
    }

    fn why_no_settings(&self) -> Option<String> {
        if !matches!(self.program.kind, Kind::Client | Kind::Shim) {
            return Some("`claude` is a wrapper, which may pass its own".into());
        } else if self.opens_agent_view() {
            return Some("Claude Code would then not open the agent view".into());
        }
        match self.arguments.blocks_settings(self.service.is_some()) {
            Some("--settings") => Some("you passed --settings yourself".into()),
            Some(word) => Some(format!("that could change what `{word}` does")),
            None => Some(format!("its file could not be written: {}", self.settings_error?)),
        }
    }

    /// Whether the environment can't carry these variables. It is an obstacle if nothing can.
    fn needs_settings(&self, ours: &Variables) -> Result<bool, Obstacle> {
        let with_ours = self.config.with_environment(ours);
        let winners = ours.keys().filter_map(|name| with_ours.winner(name));
        let rivals = winners.filter(|setting| setting.value != ours[setting.name]);
        let rival = rivals.max_by_key(|s| s.layer.origin).or(telemetry::idle_helper(&self.config));
        let (setting, need) = match (rival, with_ours.hides_session_ids()) {
            (Some(rival), _) if rival.layer.origin == Origin::Managed => {
                return Err(Obstacle::managed(rival.layer, rival.name));
            }
            (Some(_), _) => (rival, "which only --settings can override"),
            _ if self.mode() == Mode::Tmux => (None, "only --settings reaches a tmux session"),
            // In the environment, our address would reach a service's sessions, which look alike.
            (None, hiding @ Some(_)) if self.mode() != Mode::Print => {
                (hiding, "so only --settings tells this session from those in the background")
            }
            _ => return Ok(false),
        };
        let Some(reason) = self.why_no_settings() else { return Ok(true) };
        let code = Code::NeedsSettings;
        let why = format!("{need}, and we can't add it because {reason}");
        let Some(setting) = setting else { return Err(Obstacle::new(code, why + ".")) };
        Err(Obstacle::removable(code, setting, &why))
    }
}

#[derive(Default)]
pub struct Plan {
    /// Why the client runs with its telemetry variables untouched.
    pub unmetered: Option<Note>,
    pub relay: Option<Collector>,
    pub environment: Variables,
    /// The `env` block of our `--settings`, which is added only if this holds anything.
    pub settings: Variables,
    /// Whether our `--settings` turns off a helper that would otherwise start to run.
    pub silences_helper: bool,
    /// Whether the service would give our variables to a session that must not have them.
    pub is_stuck_in_service: bool,
    pub choices: Vec<Choice>,
}

impl Plan {
    pub fn new(setup: &Setup) -> Self {
        let mut plan = Self::default();
        for mitigation in &setup.mitigations {
            plan.add_mitigation(setup, mitigation);
        }
        plan.unmetered = plan.add_telemetry(setup).err().map(|first| explain(first, setup));
        let is_harmful = plan.unmetered.as_ref().is_some_and(|why| HARMFUL.contains(&why.code));
        if is_harmful && setup.mode() != Mode::Print {
            plan.cancel_service_variables(setup);
        }
        plan
    }

    /// The value that we give a variable, in either way.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.environment.get(name).or(self.settings.get(name)).map(String::as_str)
    }

    pub fn has_endpoint_in_settings(&self) -> bool {
        self.unmetered.is_none() && self.settings.contains_key(LOGS_ENDPOINT)
    }

    pub fn settings_json(&self) -> serde_json::Value {
        let mut settings = serde_json::json!({"env": self.settings});
        if self.silences_helper {
            settings[HEADERS_HELPER] = "".into();
        }
        settings
    }

    fn add_mitigation(&mut self, setup: &Setup, mitigation: &Mitigation) {
        let Mitigation { name, variable, value, .. } = *mitigation;
        let rival = setup.config.winner(variable).filter(|setting| {
            setting.layer.origin != Origin::Shell && !mitigation.is_set_by(setting.value)
        });
        let is_managed = rival.is_some_and(|rival| rival.layer.origin == Origin::Managed);

        // Settings follow one session into the background, and end with it.
        let mode = setup.mode();
        let needs_settings = mode != Mode::Print || rival.is_some();
        let in_settings = needs_settings && setup.why_no_settings().is_none() && !is_managed;
        if in_settings {
            self.settings.insert(variable.into(), value.into());
        }
        if !in_settings
            || mode == Mode::Print
            || (mode == Mode::Interactive && !mitigation.sticks())
        {
            self.environment.insert(variable.into(), value.into());
        }
        let overridden_by = if in_settings { None } else { rival.map(|s| s.layer.place.clone()) };
        self.choices.push(Choice { name: name.into(), overridden_by });
    }

    fn add_telemetry(&mut self, setup: &Setup) -> Result<(), Obstacle> {
        let Setup { config, program, env_file, .. } = setup;
        let endpoint = setup.endpoint.clone().map_err(|note| Obstacle { note, setting: None })?;
        let relay = telemetry::relay(config)?;
        let mut variables = match &relay {
            Some(collector) => telemetry::for_relay(config, collector, setup.mode()),
            None => telemetry::for_us(config, program.word_for_yes(), env_file.as_deref())?,
        };
        if relay.is_none() && setup.mode() != Mode::Print {
            telemetry::check_later_sessions(&config.with_environment(&variables))?;
        }
        check_wrapper(program, relay.is_some())?;
        // A relay leaves the client's pace alone, but an alert can't wait for its five seconds.
        if setup.has_alert && relay.is_some() && config.get(EXPORT_INTERVAL).is_none() {
            variables.insert(EXPORT_INTERVAL.into(), "1000".into());
        }
        variables.insert(LOGS_ENDPOINT.into(), endpoint);
        variables.insert(LAUNCH.into(), setup.launch_id.clone());
        if setup.needs_settings(&variables)? {
            // Not in both: a service would mix ours with the settings of its later sessions.
            self.settings.extend(variables);
        } else {
            self.environment.extend(variables);
        }
        (self.relay, self.silences_helper) = (relay, telemetry::idle_helper(config).is_some());
        Ok(())
    }

    /// Standing aside is not enough if the session can go to a service that has our variables.
    fn cancel_service_variables(&mut self, setup: &Setup) {
        let (config, is_on) = (&setup.config, setup.config.is_on(ENABLE_TELEMETRY));
        let origin = |name: &str| config.winner(name).map(|setting| setting.layer.origin);
        // With the switch off, no other counts. And a settings file beats the service by itself.
        let names: Vec<&String> = (setup.in_service.iter())
            .filter(|name| is_on || *name == ENABLE_TELEMETRY)
            .filter(|name| origin(name) <= Some(Origin::Shell))
            .collect();
        // Settings would also cancel the shell's own value, while the session is in the foreground.
        let hits_shell = is_on && names.iter().any(|name| config.get(name).is_some());
        if setup.why_no_settings().is_some() || hits_shell {
            self.is_stuck_in_service = !names.is_empty();
        } else {
            self.settings.extend(names.into_iter().map(|name| (name.clone(), String::new())));
        }
    }
}

/// Clears one obstacle after another in thought, so that the note names all there is to change.
fn explain(first: Obstacle, setup: &Setup) -> Note {
    let (mut setup, mut note) = (setup.clone(), first.note.clone());
    let (mut removals, mut next) = (BTreeMap::<String, Vec<String>>::new(), Some(first));
    while let Some(Obstacle { note: Note { code, text }, setting }) = next {
        if let Some((place, name)) = setting {
            let shown = setup.config.remove(&place, &name);
            removals.entry(place).or_default().push(shown);
        } else {
            if text != note.text {
                note.text += &format!(" Also, {text}");
            }
            if code != Code::Wrapper {
                break;
            }
            setup.program.kind = Kind::Client;
        }
        next = Plan::default().add_telemetry(&setup).err();
    }
    let each = removals.iter().map(|(at, names)| format!("{} from {at}", names.join(" and ")));
    if !removals.is_empty() {
        note.text += &format!(" To be metered, remove {}.", Vec::from_iter(each).join(", and "));
    }
    note
}

fn check_wrapper(Program { kind, name, .. }: &Program, has_relay: bool) -> Result<(), Obstacle> {
    let sign = match kind {
        Kind::Unsafe(sign) => sign,
        // It can take the client where our port is out of reach, and the collector isn't.
        Kind::Unknown if has_relay => "may cut us off from your collector",
        _ => return Ok(()),
    };
    let text = format!(
        "{name} is a wrapper that {sign}. Make it run `claude-metered /path/to/claude`, or, if it \
         leaves telemetry alone, set {OVERRIDE} to its path."
    );
    Err(Obstacle::new(Code::Wrapper, text))
}
