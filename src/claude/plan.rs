//! What a launch adds to the client. No I/O: `meter doctor` prints the very plan that a launch
//! carries out.
//!
//! Variables travel in the environment. `--settings` is a last resort, because it cancels that of
//! a wrapper script and changes the meaning of many command lines.

use super::arguments::{Arguments, Mode};
use super::client::Kind;
use super::config::{Config, Origin, Variables};
use super::mitigations::Mitigation;
use super::telemetry::{self, Telemetry};
use super::variables::{AGENTS_VIEW, LAUNCH, LOGS_ENDPOINT, MODEL_PINS};
use crate::model::note::{Blocker, Need};
use crate::model::{Choice, Note};
use crate::otlp::Collector;

/// All that a plan depends on, apart from the receiver.
pub struct Setup {
    pub config: Config,
    pub arguments: Arguments,
    pub mode: Mode,
    pub mitigations: Vec<&'static Mitigation>,
    /// Why we may not add `--settings`.
    pub blocker: Option<Blocker>,
}

impl Setup {
    pub fn new(
        client: &Kind,
        config: Config,
        arguments: Arguments,
        stdout_is_terminal: bool,
        service_is_running: bool,
    ) -> Self {
        let mut mode = arguments.mode(stdout_is_terminal);
        let mut blocker = match client {
            Kind::Native | Kind::Shim => arguments
                .blocks_settings(service_is_running)
                .map(|argument| Blocker::Argument(argument.to_owned())),
            Kind::Vouched | Kind::Script => Some(Blocker::Wrapper),
        };
        let prefers_agents = config.files.iter().any(|layer| layer.has_key(AGENTS_VIEW));
        if prefers_agents && mode == Mode::Interactive && arguments.first_word().is_none() {
            (mode, blocker) = (Mode::Service, Some(Blocker::AgentsView));
        }
        Self { config, arguments, mode, mitigations: Vec::new(), blocker }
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
    pub choices: Vec<Choice>,
    pub model_pin: Option<String>,
}

impl Plan {
    /// `endpoint` is the receiver's URL, or the reason why there is none.
    pub fn new(setup: &Setup, launch_id: &str, endpoint: Result<String, Note>) -> Self {
        let model_pin = setup.config.first_of(&MODEL_PINS).map(|pin| pin.name.to_owned());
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
        let Telemetry { mut variables, relay } =
            telemetry::arrange(&setup.config, setup.mode, url)?;
        variables.insert(LAUNCH.into(), launch_id.into());
        match (need_for_settings(setup, &variables)?, setup.blocker.clone()) {
            (None, _) => self.environment.extend(variables),
            // Not in both: a service would mix ours with the settings of its later sessions.
            (Some(_), None) => self.settings.extend(variables),
            (Some(need), Some(blocker)) => return Err(Note::NeedsSettings { need, blocker }),
        }
        self.relay = relay;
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
        None if setup.mode != Mode::Print && telemetry::is_silenced_by_project(&setup.config) => {
            Some(Need::SilencedByProject)
        }
        None => None,
    })
}
