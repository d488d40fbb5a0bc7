//! What a launch adds to the client. No I/O: `meter doctor` prints the very plan that a launch
//! carries out.
//!
//! Variables travel in the environment. `--settings` is a last resort, because it cancels that of
//! a wrapper script and changes the meaning of many command lines.

use super::arguments::{Arguments, Mode};
use super::config::{Config, Origin, Variables};
use super::mitigations::Mitigation;
use super::telemetry::{self, Telemetry};
use super::variables::{AGENTS_VIEW, HEADERS_HELPER, LAUNCH, LOGS_ENDPOINT};
use super::wrapper::Program;
use crate::model::note::{Blocker, Need, Sign};
use crate::model::{Choice, Note};
use crate::otlp::Collector;

/// All that a plan depends on, apart from the receiver.
pub struct Setup {
    pub kind: Program,
    /// How messages name the program that we run.
    pub program: String,
    pub config: Config,
    pub arguments: Arguments,
    pub mode: Mode,
    pub mitigations: Vec<&'static Mitigation>,
    /// Why we may not add `--settings`.
    pub blocker: Option<Blocker>,
}

impl Setup {
    pub fn new(
        (kind, program): (Program, String),
        config: Config,
        arguments: Arguments,
        stdout_is_terminal: bool,
        service_is_running: bool,
    ) -> Self {
        let mut mode = arguments.mode(stdout_is_terminal);
        let mut blocker = match kind {
            Program::Native | Program::Shim => arguments
                .blocks_settings(service_is_running)
                .map(|argument| Blocker::Argument(argument.to_owned())),
            Program::Vouched | Program::CallsUs | Program::Other(_) => Some(Blocker::Wrapper),
        };
        let prefers_agents = config.files.iter().any(|layer| layer.has_key(AGENTS_VIEW));
        if prefers_agents && mode == Mode::Interactive && arguments.first_word().is_none() {
            (mode, blocker) = (Mode::Service, Some(Blocker::AgentsView));
        }
        Self { kind, program, config, arguments, mode, mitigations: Vec::new(), blocker }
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
    pub choices: Vec<Choice>,
    pub model_pin: Option<String>,
}

impl Plan {
    /// `endpoint` is the receiver's URL, or the reason why there is none.
    pub fn new(setup: &Setup, launch_id: &str, endpoint: Result<String, Note>) -> Self {
        let model_pin = setup.config.model_pin().map(|pin| pin.name.to_owned());
        let mut plan = Self { model_pin, ..Self::default() };
        for mitigation in &setup.mitigations {
            plan.add_mitigation(setup, mitigation);
        }
        plan.unmetered = match endpoint {
            Ok(url) => plan.add_telemetry(setup, launch_id, &url).err(),
            Err(reason) => Some(reason),
        };
        plan
    }

    pub fn has_endpoint_in_settings(&self) -> bool {
        self.settings.contains_key(LOGS_ENDPOINT)
    }

    pub fn settings_json(&self) -> serde_json::Value {
        let mut settings = serde_json::json!({"env": self.settings});
        if self.silences_helper {
            settings[HEADERS_HELPER] = "".into();
        }
        settings
    }

    fn add_mitigation(&mut self, setup: &Setup, mitigation: &Mitigation) {
        let Mitigation { name, variable, value, sticks, .. } = *mitigation;
        let rival = setup.config.winner(variable).filter(|setting| {
            setting.layer.origin != Origin::Shell && !mitigation.is_set_by(setting.value)
        });
        let is_managed = rival.is_some_and(|rival| rival.layer.origin == Origin::Managed);

        // Settings follow one session into the background, and end with it.
        let needs_settings = setup.mode != Mode::Print || rival.is_some();
        let in_settings = needs_settings && setup.blocker.is_none() && !is_managed;
        if in_settings {
            self.settings.insert(variable.into(), value.into());
        }
        if !in_settings || setup.mode == Mode::Print || (setup.mode == Mode::Interactive && !sticks)
        {
            self.environment.insert(variable.into(), value.into());
        }
        let overridden_by = rival.filter(|_| !in_settings).map(|rival| rival.layer.place.clone());
        self.choices.push(Choice { name: name.into(), overridden_by });
    }

    fn add_telemetry(&mut self, setup: &Setup, launch_id: &str, url: &str) -> Result<(), Note> {
        // A job in a tool may set the usual `1` itself. A script may understand nothing else.
        let yes = if setup.kind == Program::Native { "On" } else { "1" };
        let Telemetry { mut variables, relay } =
            telemetry::arrange(&setup.config, setup.mode, url, yes)?;
        if let Program::Other(sign) = &setup.kind {
            // A wrapper can take the client where our port is out of reach, and the collector isn't.
            if let Some(sign) = sign.clone().or(relay.is_some().then_some(Sign::BesideCollector)) {
                return Err(Note::Wrapper { path: setup.program.clone(), sign });
            }
        }
        variables.insert(LAUNCH.into(), launch_id.into());
        let helper = telemetry::idle_helper(&setup.config);
        let need = need_for_settings(setup, &variables)?.or(helper.clone().map(Need::Overridden));
        match (need, setup.blocker.clone()) {
            (None, _) => self.environment.extend(variables),
            // Not in both: a service would mix ours with the settings of its later sessions.
            (Some(_), None) => self.settings.extend(variables),
            (Some(need), Some(blocker)) => return Err(Note::NeedsSettings { need, blocker }),
        }
        (self.relay, self.silences_helper) = (relay, helper.is_some());
        Ok(())
    }
}

/// Why the environment can't carry these variables.
fn need_for_settings(setup: &Setup, variables: &Variables) -> Result<Option<Need>, Note> {
    let with_ours = setup.config.with_environment(variables);
    let rivals = variables
        .iter()
        .filter_map(|(name, ours)| with_ours.winner(name).filter(|setting| setting.value != ours));
    Ok(match rivals.max_by_key(|setting| setting.layer.origin) {
        Some(rival) if rival.layer.origin == Origin::Managed => {
            return Err(Note::ManagedSettings { key: rival.key() });
        }
        Some(rival) => Some(Need::Overridden(rival.key())),
        None if setup.mode == Mode::Tmux => Some(Need::Tmux),
        None => None,
    })
}
