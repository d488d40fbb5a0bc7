//! The client's configuration as a stack of layers, and which value wins. No I/O.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::variables::{
    BETA_TRACING, BETA_TRACING_ENDPOINT, ENABLE_TELEMETRY, EXPORTERS, LOGS_EXPORTER, MODEL_PINS,
    SESSION_IDS, is_telemetry, is_truthy,
};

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

    pub fn key(&self, name: &str) -> String {
        format!("{} sets {name}", self.place)
    }

    /// `None` for what is no file.
    pub fn path(&self) -> Option<&Path> {
        Some(Path::new(&self.place)).filter(|path| path.is_absolute())
    }

    pub fn has_key(&self, name: &str) -> bool {
        self.keys.iter().any(|key| key == name)
    }

    pub fn telemetry_key(&self) -> Option<&String> {
        self.env.keys().find(|name| is_telemetry(name))
    }

    pub fn shell(env: Variables) -> Self {
        Self::new(Origin::Shell, "the environment", env)
    }
}

/// A variable's winning value, and where it is set.
#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub layer: &'a Layer,
}

impl Setting<'_> {
    pub fn key(&self) -> String {
        self.layer.key(self.name)
    }
}

/// What the client has on record of its user, from the least to the most telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Login {
    /// It has never run a session.
    NotSetUp,
    None,
    Organisation,
    /// A Pro or Max plan, which has no administrator, and beats a stored API key.
    Personal,
}

#[derive(Clone, Debug)]
pub struct Config {
    /// Where the client runs.
    pub folder: PathBuf,
    pub login: Login,
    pub shell: Layer,
    /// From the weakest to the strongest.
    pub files: Vec<Layer>,
    /// The scripts that can give an exporter to the client's tools.
    pub reexports: Vec<Layer>,
    /// Whether the client is old enough to take telemetry variables from project settings.
    pub projects_can_export: bool,
}

impl Config {
    pub fn new(shell: Variables, files: Vec<Layer>) -> Self {
        Self {
            folder: PathBuf::new(),
            login: Login::None,
            shell: Layer::shell(shell),
            files,
            reexports: Vec::new(),
            projects_can_export: false,
        }
    }

    /// The configuration of a client that we start with `variables` in its environment.
    pub fn with_environment(&self, variables: &Variables) -> Self {
        let mut config = self.clone();
        config.shell.env.extend(variables.clone());
        config
    }

    pub fn telemetry_files(&self) -> impl Iterator<Item = &Layer> {
        self.files.iter().filter(|file| file.telemetry_key().is_some())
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

    /// An option of the logs exporter, such as `PROTOCOL`: its own variable, or the generic one.
    pub fn logs_option(&self, option: &str) -> Option<Setting<'_>> {
        let own = self.get(&format!("OTEL_EXPORTER_OTLP_LOGS_{option}"));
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

    pub fn uses_cloud_provider(&self) -> bool {
        ["BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"]
            .iter()
            .any(|name| self.is_on(&format!("CLAUDE_CODE_USE_{name}")))
    }

    pub fn has_custom_base_url(&self) -> bool {
        self.get("ANTHROPIC_BASE_URL").is_some_and(|url| !url.value.contains("//api.anthropic.com"))
    }

    /// The variable that brings back whole-transcript summaries, where it has that effect.
    pub fn model_pin(&self) -> Option<Setting<'_>> {
        let has_gateway = self.has_custom_base_url() && self.get("ANTHROPIC_AUTH_TOKEN").is_some();
        self.first_of(&MODEL_PINS).filter(|_| !has_gateway && !self.uses_cloud_provider())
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
