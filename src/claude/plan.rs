//! What a launch adds to the client, and by which carrier. No I/O: `meter doctor` prints the
//! very plan that a launch carries out.

use std::process::Command;

use super::arguments::{Arguments, Mode};
use super::client::Client;
use super::config::{Config, Origin, Setting, Variables};
use super::mitigations::Mitigation;
use super::telemetry::{self, Telemetry};
use super::variables::{LAUNCH, MODEL_PINS, is_truthy};
use crate::model::note::Need;
use crate::model::{Choice, Note};
use crate::otlp::Collector;

/// All that a plan depends on, apart from the receiver.
pub struct Situation<'a> {
    pub config: Config,
    pub arguments: &'a Arguments,
    pub mode: Mode,
    pub mitigations: &'a [&'static Mitigation],
    pub service_is_running: bool,
    pub launch_id: String,
}

#[derive(Default)]
pub struct Plan {
    /// Why the client runs with its telemetry variables untouched.
    pub unmetered: Option<Note>,
    pub relay: Option<Collector>,
    pub environment: Variables,
    /// Passed as `--settings '{"env":…}'`, unless there are none.
    pub settings: Variables,
    pub choices: Vec<Choice>,
    pub model_pin: Option<String>,
}

impl Plan {
    /// `endpoint` is the receiver's URL, or the reason why there is none.
    pub fn new(situation: &Situation, endpoint: Result<&str, Note>) -> Self {
        let model_pin = situation.config.first_of(&MODEL_PINS).map(|pin| pin.name.to_owned());
        let mut plan = Self { model_pin, ..Self::default() };
        situation.mitigations.iter().for_each(|chosen| plan.add_mitigation(situation, chosen));
        plan.unmetered = endpoint.and_then(|url| plan.add_telemetry(situation, url)).err();
        plan
    }

    pub fn command(&self, client: &Client, arguments: &Arguments) -> Command {
        let mut command = client.command();
        command.envs(&self.environment);
        if !self.settings.is_empty() {
            // Inline, because the client saves this argument for a `respawn` after we are gone.
            command.arg("--settings").arg(serde_json::json!({"env": self.settings}).to_string());
        }
        command.args(&arguments.all);
        command
    }

    fn add_mitigation(&mut self, situation: &Situation, mitigation: &Mitigation) {
        let Mitigation { name, variable, value, sticks, .. } = *mitigation;
        let rival = situation.config.winner(variable).filter(|setting| {
            let agrees = !setting.value.is_empty() && is_truthy(setting.value) == is_truthy(value);
            setting.layer.origin != Origin::Shell && !agrees
        });
        let is_managed = rival.is_some_and(|rival| rival.layer.origin == Origin::Managed);
        let may_use_settings = !situation.arguments.forbids_settings() && !is_managed;

        // Settings follow a session into the background, and end with it.
        let in_settings = may_use_settings && (situation.mode != Mode::Print || rival.is_some());
        let in_environment = match situation.mode {
            Mode::Print => true,
            Mode::Interactive => !in_settings || !sticks,
            Mode::Service | Mode::Tmux => !in_settings,
        };
        let carriers = [(in_settings, &mut self.settings), (in_environment, &mut self.environment)];
        for (_, carrier) in carriers.into_iter().filter(|(is_used, _)| *is_used) {
            carrier.insert(variable.into(), value.into());
        }
        let overridden_by = rival.filter(|_| !in_settings).map(|rival| rival.layer.place.clone());
        self.choices.push(Choice { name: name.into(), overridden_by });
    }

    fn add_telemetry(&mut self, situation: &Situation, endpoint: &str) -> Result<(), Note> {
        let Situation { config, arguments, mode, .. } = situation;
        let Telemetry { mut variables, relay } = telemetry::arrange(config, *mode, endpoint)?;
        variables.insert(LAUNCH.into(), situation.launch_id.clone());

        let with_ours = config.with_environment(&variables);
        let rivals = variables.iter().filter_map(|(name, ours)| {
            with_ours.winner(name).filter(|setting| setting.value != ours)
        });
        let rival: Option<Setting> = rivals.max_by_key(|setting| setting.layer.origin);
        if let Some(rival) = rival.filter(|rival| rival.layer.origin == Origin::Managed) {
            return Err(Note::ManagedSettings { key: rival.key() });
        }

        // Why the variables must stay out of the environment, which a service would hand on.
        let isolation = match mode {
            Mode::Service | Mode::Tmux => Some(Need::Background),
            Mode::Interactive if telemetry::is_silenced_by_project(config) => {
                Some(Need::SilencedByProject)
            }
            _ => None,
        };
        let need = rival.map(|rival| Need::Overridden(rival.key())).or(isolation.clone());
        let is_forbidden = arguments.forbids_settings();
        if let Some(need) = need.clone().filter(|_| is_forbidden) {
            let subcommand = arguments.possible_subcommand().map(str::to_owned);
            return Err(Note::NeedsSettings { need, subcommand });
        }

        // `←` hands the session to the service, and one that already runs has not our environment.
        let may_move = *mode == Mode::Interactive && situation.service_is_running;
        if need.is_some() || (may_move && !is_forbidden) || !self.settings.is_empty() {
            self.settings.extend(variables.clone());
        }
        // A later session of the service would pair our protocol with the gRPC endpoint in a file.
        let would_mix = rival.is_some() && relay.as_ref().is_some_and(Collector::is_grpc);
        if isolation.is_none() && !would_mix {
            self.environment.extend(variables);
        }
        self.relay = relay;
        Ok(())
    }
}
