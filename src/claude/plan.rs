//! What a launch adds to the client. No I/O: `meter doctor` prints the very plan that a launch
//! carries out.
//!
//! Variables travel in the environment. `--settings` is a last resort, because it cancels that of
//! a wrapper script and changes the meaning of many command lines.

use super::arguments::{Arguments, Mode};
use super::config::{Config, Origin, Variables};
use super::mitigations::Mitigation;
use super::telemetry::{self, Telemetry};
use super::variables::*;
use super::wrapper::{Identity, Program};
use crate::model::{Choice, Code, Note};
use crate::otlp::Collector;

/// The variables that decide whether and where a client exports its logs.
const DIRECTING: [&str; 4] = [ENABLE_TELEMETRY, LOGS_EXPORTER, LOGS_ENDPOINT, LOGS_PROTOCOL];

/// All that a plan depends on, apart from the receiver.
pub struct Setup {
    pub program: Identity,
    pub config: Config,
    pub arguments: Arguments,
    pub mode: Mode,
    pub mitigations: Vec<&'static Mitigation>,
    /// Why we may not add `--settings`.
    pub blocker: Option<String>,
    /// Those of `DIRECTING` that the running service has from an earlier launch of ours.
    pub in_service: Vec<String>,
}

impl Setup {
    pub fn new(
        program: Identity,
        config: Config,
        arguments: Arguments,
        stdout_is_terminal: bool,
        service_is_running: bool,
    ) -> Self {
        let mut mode = arguments.mode(stdout_is_terminal);
        let mut blocker = match program.kind {
            Program::Native | Program::Shim => {
                arguments.blocks_settings(service_is_running).map(|argument| match argument {
                    "--settings" => "you passed --settings yourself".to_owned(),
                    word => format!("that could change what `{word}` does"),
                })
            }
            Program::Vouched | Program::CallsUs | Program::Other(_) => {
                Some("`claude` is a wrapper, which may pass its own".into())
            }
        };
        let prefers_agents = config.files.iter().any(|layer| layer.has_key(AGENTS_VIEW));
        if prefers_agents && mode == Mode::Interactive && arguments.first_word().is_none() {
            (mode, blocker) =
                (Mode::Service, Some("Claude Code would then not open the agent view".into()));
        }
        Self {
            program,
            config,
            arguments,
            mode,
            mitigations: Vec::new(),
            blocker,
            in_service: Vec::new(),
        }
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
        if plan.unmetered.as_ref().is_some_and(comes_from_settings) && setup.mode != Mode::Print {
            plan.cancel_service_variables(setup);
        }
        plan
    }

    pub fn has_endpoint_in_settings(&self) -> bool {
        self.unmetered.is_none() && self.settings.contains_key(LOGS_ENDPOINT)
    }

    /// What a service that this launch starts would have from us, of `DIRECTING`.
    pub fn for_service(&self) -> Vec<String> {
        let names = DIRECTING.into_iter().filter(|name| self.environment.contains_key(*name));
        names.map(Into::into).collect()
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
        let yes = setup.program.word_for_yes();
        let Telemetry { mut variables, relay } =
            telemetry::arrange(&setup.config, setup.mode, url, yes)?;
        if let Program::Other(sign) = &setup.program.kind {
            // A wrapper can take the client where our port is out of reach, and the collector isn't.
            if let Some(sign) = sign
                .clone()
                .or(relay.is_some().then_some("may cut us off from your collector".to_owned()))
            {
                let text = format!(
                    "{} is a wrapper that {sign}. Make it run `claude-metered /path/to/claude`, or, if it \
                     leaves telemetry alone, set CLAUDE_METERED_CLAUDE to its path.",
                    setup.program.name
                );
                return Err(Note::new(Code::Wrapper, text));
            }
        }
        variables.insert(LAUNCH.into(), launch_id.into());
        let helper = telemetry::idle_helper(&setup.config);
        let need = need_for_settings(setup, &variables)?.or(helper.clone().map(overridden));
        match (need, setup.blocker.clone()) {
            (None, _) => self.environment.extend(variables),
            // Not in both: a service would mix ours with the settings of its later sessions.
            (Some(_), None) => self.settings.extend(variables),
            (Some(need), Some(blocker)) => {
                return Err(Note::new(
                    Code::NeedsSettings,
                    format!("{need}, and we can't add it because {blocker}."),
                ));
            }
        }
        (self.relay, self.silences_helper) = (relay, helper.is_some());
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
        if setup.blocker.is_some() || hits_shell {
            self.is_stuck_in_service = !names.is_empty();
        } else {
            self.settings.extend(names.into_iter().map(|name| (name.clone(), String::new())));
        }
    }
}

/// Whether our variables would do harm under these settings, wherever they come from.
fn comes_from_settings(reason: &Note) -> bool {
    use Code::*;
    matches!(reason.code, DormantExporter | ManagedSettings | CannotRelay | UnclearSettings)
}

fn overridden(key: String) -> String {
    format!("{key}, which only --settings can override")
}

/// Why the environment can't carry these variables.
fn need_for_settings(setup: &Setup, variables: &Variables) -> Result<Option<String>, Note> {
    let with_ours = setup.config.with_environment(variables);
    let rivals = variables
        .iter()
        .filter_map(|(name, ours)| with_ours.winner(name).filter(|setting| setting.value != ours));
    Ok(match rivals.max_by_key(|setting| setting.layer.origin) {
        Some(rival) if rival.layer.origin == Origin::Managed => {
            return Err(telemetry::managed(&rival.key()));
        }
        Some(rival) => Some(overridden(rival.key())),
        None if setup.mode == Mode::Tmux => Some("only --settings reaches a tmux session".into()),
        None if setup.mode == Mode::Print => None,
        // Through the environment, every session of a service could reach us, and look like ours.
        None => with_ours.hides_session_ids().map(|setting| {
            format!(
                "{}, so only --settings tells this session from those in the background",
                setting.key()
            )
        }),
    })
}
