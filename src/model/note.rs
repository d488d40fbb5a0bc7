//! Why a launch is not fully covered, and other cautions.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Coverage;

/// History stores both fields, so any release can show a note. Text in backticks is a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Note {
    pub code: Code,
    pub text: String,
}

impl Note {
    pub fn new(code: Code, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    /// The best coverage that a launch with this note can have.
    pub fn coverage(&self) -> Coverage {
        self.code.meaning().0
    }
}

/// The note in its general words.
impl From<Code> for Note {
    fn from(code: Code) -> Self {
        Self { text: format!("{}.", code.meaning().1), code }
    }
}

/// Its name in JSON is a contract.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Off,
    PassThrough,
    NoClient,
    NoReceiver,
    NoEvents,
    ManagedSettings,
    DormantExporter,
    BetaTracing,
    CannotRelay,
    UnclearSettings,
    NeedsSettings,
    Wrapper,
    Killed,
    LauncherKilled,
    Stalled,
    ReceiverFailed,
    Gap,
    BadExport,
    BadRecord,
    Background,
    Unreached,
    Running,
    UnreportedClassifier,
    Imported,
    Forgotten,
    Bypassed,
    TelemetryStuck,
    Collector,
    GuessedPrice,
    History,
    MitigationFailed,
    MitigationIgnored,
    MitigationStuck,
    /// From a later release. What it means for coverage is stored with its launch.
    #[serde(untagged)]
    Unknown(String),
}

impl Code {
    #[rustfmt::skip]
    fn meaning(&self) -> (Coverage, &str) {
        use Coverage::{Complete, None, Partial};
        match self {
            Self::Off => (None, "metering is turned off"),
            Self::PassThrough => (None, "these arguments start no session"),
            Self::NoClient => (None, "Claude Code could not be run"),
            Self::NoReceiver => (None, "the receiver could not start"),
            Self::NoEvents => (None, "Claude Code sent no telemetry"),
            Self::ManagedSettings => (None, "your administrator decides about telemetry"),
            Self::DormantExporter => (None, "metering would have started an idle exporter"),
            Self::BetaTracing => (None, "beta tracing takes the logs"),
            Self::CannotRelay => (None, "we could not pass the logs on to your collector"),
            Self::UnclearSettings => (None, "we could not tell where the logs would go"),
            Self::NeedsSettings => (None, "it took --settings, which we could not add"),
            Self::Wrapper => (None, "`claude` is a script that may set up telemetry"),
            Self::Killed => (Partial, "Claude Code was killed, so its last requests may be missing"),
            Self::LauncherKilled => (Partial, "claude-metered was killed, or could not write, before the work ended"),
            Self::Stalled => (Partial, "claude-metered was held up while Claude Code exited, so its last requests may be missing"),
            Self::ReceiverFailed => (Partial, "The receiver crashed"),
            Self::Gap => (Partial, "Some events never arrived: their sequence numbers have a gap"),
            Self::BadExport => (Partial, "An export could not be read"),
            Self::BadRecord => (Partial, "A record could not be read in full"),
            Self::Background => (Partial, "Work went on in the background"),
            Self::Unreached => (Partial, "Work went to a background service that is not metered"),
            Self::Running => (Partial, "It is still running"),
            Self::UnreportedClassifier => (Partial, "Auto mode checked tools, and this Claude Code does not report what that cost"),
            Self::Imported => (Partial, "It was imported, and the file may not hold it all"),
            Self::Forgotten => (Partial, "History does not hold all of it"),
            Self::Bypassed => (Complete, "Its logs did not reach your collector"),
            Self::TelemetryStuck => (Complete, "The background service kept our telemetry variables"),
            Self::Collector => (Complete, "Your collector did not take every export"),
            Self::GuessedPrice => (Complete, "Claude Code guessed a model's price"),
            Self::History => (Complete, "Could not add this launch to history"),
            Self::MitigationFailed => (Complete, "A switch failed"),
            Self::MitigationIgnored => (Complete, "Claude Code was too old for a switch"),
            Self::MitigationStuck => (Complete, "A switch stuck to later sessions"),
            Self::Unknown(code) => (Complete, code),
        }
    }
}

/// Format 2 of history has the facts of a note in place of its words.
#[derive(Deserialize)]
struct Stored {
    code: Code,
    text: Option<String>,
    #[serde(flatten)]
    facts: Map<String, Value>,
}

impl From<Stored> for Note {
    fn from(Stored { code, text, facts }: Stored) -> Self {
        match text {
            Some(text) => Self { code, text },
            None if facts.is_empty() => code.into(),
            None => {
                let facts = Value::Object(facts).to_string().replace(['"', '{', '}'], "");
                let facts = facts.replace(',', ", ").replace(':', ": ").replace(": //", "://");
                Self { text: format!("{} ({facts}).", code.meaning().1), code }
            }
        }
    }
}
