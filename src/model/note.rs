//! Why a launch is not fully covered, and other cautions. `render::notes` has their words.

use serde::{Deserialize, Serialize};

use super::Coverage;

/// Its name is its code in JSON, which is a contract. History stores the code with the fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
pub enum Note {
    Off,
    PassThrough,
    NoClient {
        error: String,
    },
    NoReceiver {
        error: String,
    },
    NoEvents,
    ManagedSettings {
        key: Key,
    },
    DormantExporter {
        key: Key,
    },
    BetaTracing {
        key: Key,
    },
    CannotRelay {
        key: Key,
        obstacle: Obstacle,
    },
    UnclearSettings {
        place: String,
        doubt: Doubt,
    },
    NeedsSettings {
        need: Need,
        blocker: Blocker,
    },
    Wrapper {
        path: String,
        sign: Sign,
    },

    Killed {
        signal: String,
    },
    LauncherKilled,
    Stalled,
    ReceiverFailed,
    Gap,
    BadExport {
        exports: u64,
        cause: String,
    },
    BadRecord {
        records: u64,
    },
    Background {
        sessions: Vec<String>,
        panes: Vec<String>,
        /// The launch's own id, unless history is off.
        launch: Option<String>,
    },
    Unreached {
        sessions: Vec<String>,
    },
    Running,
    UnreportedClassifier,
    Imported,
    Forgotten {
        requests: u64,
    },

    /// A background session's logs came to us, and we can't pass them on to this address.
    Bypassed {
        address: String,
    },
    /// The service has our variables, and we can't cancel them for a launch that stands aside.
    TelemetryStuck,
    Collector {
        address: String,
        lost: u64,
        exports: u64,
        cause: String,
    },
    GuessedPrice {
        models: Vec<String>,
    },
    History {
        error: String,
    },
    MitigationFailed {
        name: String,
        failure: Failure,
        instead: Option<String>,
    },
    MitigationIgnored {
        name: String,
        version: String,
    },
    MitigationStuck {
        names: String,
        tmux_variable: Option<String>,
    },

    /// As format 1 of history stores a note.
    #[serde(untagged)]
    Worded {
        code: String,
        text: String,
    },
}

impl Note {
    /// The best coverage that a launch with this note can have.
    pub fn coverage(&self) -> Coverage {
        use Note::*;
        match self {
            Off | PassThrough | NoClient { .. } | NoReceiver { .. } | NoEvents => Coverage::None,
            ManagedSettings { .. } | DormantExporter { .. } | BetaTracing { .. } => Coverage::None,
            CannotRelay { .. } | UnclearSettings { .. } | NeedsSettings { .. } => Coverage::None,
            Wrapper { .. } => Coverage::None,
            Stalled | Killed { .. } | LauncherKilled | ReceiverFailed | Gap => Coverage::Partial,
            BadExport { .. } | BadRecord { .. } | Background { .. } => Coverage::Partial,
            UnreportedClassifier | Unreached { .. } | Running | Imported | Forgotten { .. } => {
                Coverage::Partial
            }
            GuessedPrice { .. } | Collector { .. } | History { .. } | MitigationFailed { .. } => {
                Coverage::Complete
            }
            MitigationIgnored { .. } | MitigationStuck { .. } => Coverage::Complete,
            Bypassed { .. } | TelemetryStuck | Worded { .. } => Coverage::Complete,
        }
    }

    pub fn code(&self) -> String {
        let stored = serde_json::to_value(self).unwrap_or_default();
        stored["code"].as_str().unwrap_or_default().to_owned()
    }
}

/// A variable or a setting, and where it is set. Its value may be a secret, and is not kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub place: String,
    pub name: String,
}

/// Why the relay could not do what the client would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    UnknownProtocol,
    TlsOption,
    FromProject,
    NoGrpcPort,
    AnotherLauncher,
    NotAWebAddress,
    ProxyPattern,
    TightLimit,
}

/// Why we can't tell what the client takes from a settings file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    Unreadable,
    NotAFile,
    NotSaved,
    MayBeInvalid { variable: String },
    UnknownVersion { variable: String },
}

/// Why the environment can't carry our variables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Overridden(Key),
    Tmux,
    NoSessionIds(Key),
    /// Only in stored history: this named a collector that was not the background service's.
    OtherCollector(Key),
}

/// Why we may not add `--settings`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    Argument(String),
    Wrapper,
    AgentsView,
    NoFile { error: String },
}

/// Why we leave the telemetry of a wrapper alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    Sets(String),
    Loads(String),
    PassesSettings,
    BesideCollector,
}

/// How a mitigation failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Overridden { place: String },
    OldClient { version: String },
    ShortWrites { tokens: u64 },
    StillMade { requests: u64 },
}
