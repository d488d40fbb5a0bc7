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

    /// Of a later release's note we can't tell.
    pub fn may_be_a_gap(&self) -> bool {
        self.coverage() < Coverage::Complete || matches!(self.code, Code::Unknown(_))
    }
}

/// The note in its general words.
impl From<Code> for Note {
    fn from(code: Code) -> Self {
        Self { text: format!("{}.", code.meaning().1), code }
    }
}

/// Defines `Code` from a table of each one's name, best coverage and general words.
macro_rules! codes {
    ($($name:ident => $coverage:ident, $words:literal;)*) => {
        /// Its name in JSON is a contract.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Code {
            $($name,)*
            /// From a later release. What it means for coverage is stored with its launch.
            #[serde(untagged)]
            Unknown(String),
        }

        impl Code {
            fn meaning(&self) -> (Coverage, &str) {
                match self {
                    $(Self::$name => (Coverage::$coverage, $words),)*
                    Self::Unknown(code) => (Coverage::Complete, code),
                }
            }
        }
    };
}

codes! {
    Off => None, "metering is turned off";
    PassThrough => None, "these arguments start no session";
    NoClient => None, "Claude Code could not be run";
    NoReceiver => None, "the receiver could not start";
    NoEvents => None, "Claude Code sent no telemetry";
    ManagedSettings => None, "your administrator decides about telemetry";
    DormantExporter => None, "metering would have started an idle exporter";
    BetaTracing => None, "beta tracing takes the logs";
    CannotRelay => None, "we could not pass the logs on to your collector";
    UnclearSettings => None, "we could not tell where the logs would go";
    NeedsSettings => None, "it took --settings, which we could not add";
    Wrapper => None, "`claude` is a script that may set up telemetry";
    Killed => Partial, "Claude Code was killed, so its last requests may be missing";
    LauncherKilled => Partial, "claude-metered was killed, or could not write, before the work ended";
    Stalled => Partial, "claude-metered was held up while Claude Code exited, so its last requests may be missing";
    ReceiverFailed => Partial, "The receiver crashed";
    Gap => Partial, "Some events never arrived: their sequence numbers have a gap";
    BadExport => Partial, "An export could not be read";
    BadRecord => Partial, "A record could not be read in full";
    Background => Partial, "Work went on in the background";
    Unreached => Partial, "Work went to a background service that is not metered";
    Running => Partial, "It is still running";
    UnreportedClassifier => Partial, "Auto mode checked tools, and this Claude Code does not report what that cost";
    Imported => Partial, "It was imported, and the file may not hold it all";
    Forgotten => Partial, "History does not hold all of it";
    Bypassed => Complete, "Its logs did not reach your collector";
    TelemetryStuck => Complete, "The background service kept our telemetry variables";
    Collector => Complete, "Your collector did not take every export";
    GuessedPrice => Complete, "Claude Code guessed a model's price";
    Alert => Complete, "It has spent as much as you asked to be told of";
    AlertCommand => Complete, "The alert's command failed";
    History => Complete, "Could not add this launch to history";
    MitigationFailed => Complete, "A switch failed";
    MitigationIgnored => Complete, "Claude Code was too old for a switch";
    MitigationStuck => Complete, "A switch stuck to later sessions";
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
