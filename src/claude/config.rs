//! The client's configuration as a stack of layers, and which value wins. No I/O.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::undocumented::Login;
use super::variables::*;
use crate::model::{Code, Note};

/// What is left where we can't meter beside the user's collector.
pub const IMPORT: &str =
    "For reports, add your collector's files with `claude-metered meter import`.";

pub type Variables = BTreeMap<String, String>;

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Shell,
    User,
    /// Project and local settings.
    Project,
    /// The user's own `--settings`.
    Flag,
    Managed,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub origin: Origin,
    /// How messages name it.
    pub place: String,
    pub env: Variables,
    /// Its top-level keys, apart from those that are `false`, `null` or empty.
    pub keys: Vec<String>,
    /// Why we can't tell what the client takes from it.
    pub doubt: Option<String>,
}

impl Layer {
    pub fn new(origin: Origin, place: impl Into<String>, env: Variables) -> Self {
        Self { origin, place: place.into(), env, keys: Vec::new(), doubt: None }
    }

    pub fn doubtful(origin: Origin, path: &Path, doubt: &str) -> Self {
        let layer = Self::new(origin, path.to_string_lossy(), Variables::new());
        Self { doubt: Some(doubt.to_owned()), ..layer }
    }

    /// `None` for what is no file.
    pub fn path(&self) -> Option<&str> {
        self.place.starts_with('/').then_some(&self.place)
    }

    pub fn has_key(&self, name: &str) -> bool {
        self.keys.iter().any(|key| key == name)
    }

    pub fn telemetry_key(&self) -> Option<&String> {
        self.env.keys().find(|name| is_telemetry(name))
    }
}

/// A variable's winning value, and where it is set.
#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub layer: &'a Layer,
}

/// Why a launch can't be metered.
#[derive(Debug)]
pub struct Obstacle {
    pub note: Note,
    /// The place and the name of the setting that the user could remove to clear it.
    pub setting: Option<(String, String)>,
}

impl Obstacle {
    pub fn new(code: Code, text: String) -> Self {
        Self { note: Note::new(code, text), setting: None }
    }

    pub fn removable(code: Code, Setting { name, layer, .. }: Setting, why: &str) -> Self {
        if layer.origin == Origin::Managed {
            return Self::managed(layer, name);
        }
        let note = Note::new(code, format!("{} sets {name}, {why}.", layer.place));
        Self { note, setting: Some((layer.place.clone(), name.to_owned())) }
    }

    pub fn managed(layer: &Layer, name: &str) -> Self {
        let why = "and that is your administrator's decision";
        Self::new(Code::ManagedSettings, format!("{} sets {name}, {why}. {IMPORT}", layer.place))
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    /// Where the client runs.
    pub folder: PathBuf,
    pub login: Login,
    pub shell: Layer,
    /// From the weakest to the strongest.
    pub files: Vec<Layer>,
    /// Whether the client is old enough to take telemetry variables from project settings.
    pub projects_can_export: bool,
}

impl Config {
    pub fn new(shell: Variables, files: Vec<Layer>) -> Self {
        let (folder, shell) = (PathBuf::new(), Layer::new(Origin::Shell, "the environment", shell));
        Self { folder, login: Login::None, shell, files, projects_can_export: false }
    }

    /// The configuration of a client that we start with `variables` in its environment.
    pub fn with_environment(&self, variables: &Variables) -> Self {
        let mut config = self.clone();
        config.shell.env.extend(variables.clone());
        config
    }

    /// Returns how to name the setting to the user. Most values may be secrets.
    pub fn remove(&mut self, place: &str, name: &str) -> String {
        let mut value = None;
        for layer in self.files.iter_mut().chain([&mut self.shell]).filter(|l| l.place == place) {
            layer.keys.retain(|key| key != name);
            value = layer.env.remove(name);
        }
        match value {
            Some(value) if name == ENABLE_TELEMETRY => format!("`{name}={value}`"),
            _ => name.to_owned(),
        }
    }

    /// The winning value, even if it is empty.
    pub fn winner(&self, name: &str) -> Option<Setting<'_>> {
        self.files.iter().rev().chain([&self.shell]).find_map(|layer| {
            let (name, value) = layer.env.get_key_value(name)?;
            let setting = Setting { name, value, layer };
            self.is_heeded(setting).then_some(setting)
        })
    }

    /// The winning value. To the client, an empty one is none.
    pub fn get(&self, name: &str) -> Option<Setting<'_>> {
        self.winner(name).filter(|setting| !setting.value.trim().is_empty())
    }

    pub fn first_of(&self, names: &[&str]) -> Option<Setting<'_>> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|setting| is_truthy(setting.value))
    }

    pub fn logs_option(&self, option: &str) -> Option<Setting<'_>> {
        self.option("LOGS", option)
    }

    /// An option of a signal's exporter, such as `PROTOCOL`: its own variable, or the generic one.
    pub fn option(&self, signal: &str, option: &str) -> Option<Setting<'_>> {
        let own = self.get(&format!("OTEL_EXPORTER_OTLP_{signal}_{option}"));
        let generic = self.get(&format!("OTEL_EXPORTER_OTLP_{option}"));
        // A generic value in managed settings displaces a per-signal one from anywhere else.
        [generic, own].into_iter().flatten().max_by_key(|s| s.layer.origin == Origin::Managed)
    }

    /// The exporters that a variable such as `OTEL_LOGS_EXPORTER` lists.
    pub fn exporters(&self, name: &str) -> Vec<&str> {
        let listed = self.get(name).into_iter().flat_map(|setting| setting.value.split(','));
        listed.map(str::trim).filter(|exporter| !["", "none"].contains(exporter)).collect()
    }

    /// Whether the client sends its logs to an OTLP endpoint.
    pub fn exports_logs(&self) -> bool {
        self.is_on(ENABLE_TELEMETRY) && self.exporters(LOGS_EXPORTER).contains(&"otlp")
    }

    /// The setting that takes `session.id` out of every event.
    pub fn hides_session_ids(&self) -> Option<Setting<'_>> {
        self.get(SESSION_IDS).filter(|setting| !is_truthy(setting.value))
    }

    pub fn talks_to_anthropic(&self) -> bool {
        !self.uses_cloud_provider() && !self.has_custom_base_url()
    }

    fn uses_cloud_provider(&self) -> bool {
        ["BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"]
            .iter()
            .any(|name| self.is_on(&format!("CLAUDE_CODE_USE_{name}")))
    }

    fn has_custom_base_url(&self) -> bool {
        self.get("ANTHROPIC_BASE_URL").is_some_and(|url| !url.value.contains("//api.anthropic.com"))
    }

    /// The variable that brings back whole-transcript summaries, where it has that effect.
    pub fn model_pin(&self) -> Option<&str> {
        let has_gateway = self.has_custom_base_url() && self.get("ANTHROPIC_AUTH_TOKEN").is_some();
        let pin = self.first_of(&MODEL_PINS)?.name;
        (!has_gateway && !self.uses_cloud_provider()).then_some(pin)
    }

    /// Whether the client's version decides what the project's settings mean.
    pub fn depends_on_version(&self) -> bool {
        let projects = self.files.iter().filter(|layer| layer.origin == Origin::Project);
        projects.flat_map(|layer| layer.env.keys()).any(|name| directs_telemetry(name))
    }

    fn is_heeded(&self, Setting { name, value, layer }: Setting<'_>) -> bool {
        if layer.origin != Origin::Project || self.projects_can_export || !directs_telemetry(name) {
            return true;
        }
        // A project may still turn an exporter off, unless the environment names one.
        EXPORTERS.contains(&name) && value.trim() == "none" && !self.shell.env.contains_key(name)
    }
}

/// The variables that current clients do not take from project and local settings.
fn directs_telemetry(name: &str) -> bool {
    let endings = ["ENDPOINT", "HEADERS", "PROTOCOL", "CERTIFICATE", "CLIENT_KEY", "INSECURE"];
    [ENABLE_TELEMETRY, BETA_TRACING, BETA_TRACING_ENDPOINT].contains(&name)
        || EXPORTERS.contains(&name)
        || (name.starts_with("OTEL_EXPORTER_OTLP_") && endings.iter().any(|e| name.ends_with(e)))
}
