//! The words of each note. Text in backticks is a command.

use std::fmt::{self, Display, Formatter};

use super::figures::{counted, tokens};
use super::names;
use crate::claude::mitigations::{self, Mitigation};
use crate::model::Note;
use crate::model::note::{Blocker, Doubt, Failure, Key, Need, Obstacle, Sign};

/// `command`, because the client takes `daemon` for a prompt behind the flags of an alias.
const STOP_SERVICE: &str = "`command claude daemon stop --any`";

impl Display for Note {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Off => "metering is turned off.".into(),
            Self::PassThrough => "these arguments start no session.".into(),
            Self::NoClient { error } => error.clone(),
            Self::NoReceiver { error } => format!("the receiver could not start: {error}."),
            Self::NoEvents => "Claude Code sent no telemetry.".into(),
            Self::ManagedSettings { key } => {
                format!("{key}, and that is your administrator's decision.")
            }
            Self::DormantExporter { key } => dormant(key),
            Self::BetaTracing { key } => format!("{key}, which takes the logs."),
            Self::CannotRelay { key, obstacle } => format!("{key}{}.", why_not(*obstacle)),
            Self::UnclearSettings { place, doubt } => format!("{place} {}.", unclear(doubt)),
            Self::NeedsSettings { need, blocker } => needs_settings(need, blocker),
            Self::Wrapper { path, sign } => wrapper(path, sign),

            Self::Killed { signal } => {
                format!("Claude Code was killed by {signal}, so its last requests may be missing.")
            }
            Self::LauncherKilled => {
                "claude-metered was killed, or could not write, before the work ended.".into()
            }
            Self::Stalled => "claude-metered was held up while Claude Code exited, so its last \
                requests may be missing."
                .into(),
            Self::ReceiverFailed => "The receiver crashed.".into(),
            Self::Gap => "Some events never arrived: their sequence numbers have a gap.".into(),
            Self::BadExport { exports, cause } => {
                format!("{} could not be read: {cause}.", counted(*exports, "export"))
            }
            Self::BadRecord { records } => {
                format!("{} could not be read in full.", counted(*records, "record"))
            }
            Self::Background { sessions, panes, launch } => {
                background(sessions, panes, launch.as_deref())
            }
            Self::Unreached { sessions } => unreached(sessions),
            Self::Running => "It is still running.".into(),
            Self::UnreportedClassifier => {
                "Auto mode checked tools, and this Claude Code does not report what that cost."
                    .into()
            }
            Self::GuessedPrice { models } => guessed_price(models),
            Self::Imported => "It was imported, and the file may not hold it all.".into(),
            Self::Forgotten { requests } => {
                format!("History does not hold {} of it.", counted(*requests, "request"))
            }

            Self::Bypassed { address } => format!(
                "The background service was started with other telemetry settings, so background \
                 logs don't go to {address}. To mend that, which also ends its sessions: {STOP_SERVICE}"
            ),
            Self::TelemetryStuck => format!(
                "The background service still has our telemetry variables from an earlier launch, \
                 and they don't suit these settings. To clear them, which also ends its sessions: \
                 {STOP_SERVICE}"
            ),
            Self::Collector { address, lost, exports, cause } => {
                let exports = counted(*exports, "export");
                format!("Your collector at {address} did not take {lost} of {exports}: {cause}.")
            }
            Self::History { error } => format!("Could not add this launch to history: {error}."),
            Self::MitigationFailed { name, failure, instead } => {
                failed(name, failure) + &offer(instead.as_deref())
            }
            Self::MitigationIgnored { name, version } => {
                format!("Mitigation `{name}` had no effect: {}", too_old(name, version))
            }
            Self::MitigationStuck { names, tmux_variable } => {
                stuck(names, tmux_variable.as_deref())
            }
            Self::Worded { text, .. } => text.clone(),
        };
        f.write_str(&text)
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} sets {}", self.place, self.name)
    }
}

fn dormant(key: &Key) -> String {
    let is_for_other_programs = key.place.starts_with('/') && !key.place.ends_with(".json");
    let way_in = match is_for_other_programs {
        true => " To be metered, set it to none under \"env\" in ~/.claude/settings.json.",
        false => "",
    };
    format!("{key}, which does nothing now, but would start sending data if we metered.{way_in}")
}

fn why_not(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::UnknownProtocol => " to a protocol that we don't know",
        Obstacle::TlsOption => ", which the relay can't reproduce",
        Obstacle::FromProject => ", and the relay takes no route from a project",
        Obstacle::NoGrpcPort => " to a gRPC address without a port",
        Obstacle::AnotherLauncher => " to another claude-metered, which counts these requests",
        Obstacle::NotAWebAddress => " to something other than an http or https URL",
        Obstacle::ProxyPattern => " with a pattern that the relay may read differently",
        Obstacle::TightLimit => " so low that it would cut requests short",
    }
}

fn unclear(doubt: &Doubt) -> String {
    match doubt {
        Doubt::Unreadable => "is managed and can't be read".into(),
        Doubt::NotAFile => "is not a file that we can read ahead".into(),
        Doubt::NotSaved => {
            "is missing or out of date, so we can't tell what your organisation's settings say \
            about telemetry. Claude Code saves them in an interactive session"
                .into()
        }
        Doubt::MayBeInvalid { variable } => format!(
            "sets {variable}, and your logs go elsewhere if Claude Code finds a fault in that file. \
             Set the telemetry variables in one place"
        ),
        Doubt::UnknownVersion { variable } => format!(
            "sets {variable}, which only some versions obey, and Claude Code did not tell its version"
        ),
    }
}

fn needs_settings(need: &Need, blocker: &Blocker) -> String {
    let need = match need {
        Need::Overridden(key) => &format!("{key}, which only --settings can override"),
        Need::NoSessionIds(key) => {
            &format!("{key}, so only --settings tells this session from those in the background")
        }
        Need::OtherCollector(key) => {
            &format!("{key}, which only --settings keeps apart from other background sessions")
        }
        Need::Tmux => "only --settings reaches a tmux session",
    };
    let why = match blocker {
        Blocker::Argument(flag) if flag == "--settings" => "you passed --settings yourself",
        Blocker::Argument(word) => &format!("that could change what `{word}` does"),
        Blocker::Wrapper => "`claude` is a wrapper, which may pass its own",
        Blocker::AgentsView => "Claude Code would then not open the agent view",
        Blocker::NoFile { error } => &format!("its file could not be written: {error}"),
    };
    format!("{need}, and we can't add it because {why}.")
}

fn wrapper(path: &str, sign: &Sign) -> String {
    let what = match sign {
        Sign::Sets(variable) => &format!("sets {variable}"),
        Sign::Loads(command) => &format!("loads variables with `{command}`"),
        Sign::PassesSettings => "passes --settings",
        Sign::BesideCollector => "may cut us off from your collector",
    };
    format!(
        "{path} is a wrapper that {what}. Make it run `claude-metered /path/to/claude`, or, if it \
         leaves telemetry alone, set CLAUDE_METERED_CLAUDE to its path."
    )
}

fn background(sessions: &[String], panes: &[String], launch: Option<&str>) -> String {
    let (work, ids) = match (sessions, panes) {
        ([], []) => {
            return "Work may have gone to the background: Claude Code did not list its sessions."
                .into();
        }
        ([], _) => {
            (format!("Still running: tmux session {}", panes.join(" and ")), Vec::from_iter(launch))
        }
        _ => {
            let ids: Vec<&str> = sessions.iter().map(String::as_str).collect();
            (format!("Work went to background session {}", ids.join(" and ")), ids)
        }
    };
    let commands: Vec<String> =
        ids.iter().map(|id| format!("`claude-metered meter last --launch {id}`")).collect();
    match launch {
        Some(_) => format!("{work}. For the figures: {}", commands.join(" and ")),
        None => format!("{work}. History is off, so the figures are not kept."),
    }
}

fn unreached(sessions: &[String]) -> String {
    format!(
        "Work went to background session {}, which is not metered: the background service \
         started without claude-metered. To meter later sessions, end it and all of its sessions: \
         {STOP_SERVICE}",
        sessions.join(", "),
    )
}

fn stuck(names: &str, tmux_variable: Option<&str>) -> String {
    match tmux_variable {
        Some(variable) => format!(
            "Mitigation {names} stuck to the tmux server, and applies to its later sessions. \
             To clear it: `tmux set-environment -gu {variable}`"
        ),
        None => format!(
            "Mitigation {names} stuck to the background service that this launch started, and \
             applies to its later sessions. To clear it, which also ends those sessions: \
             {STOP_SERVICE}"
        ),
    }
}

fn failed(name: &str, failure: &Failure) -> String {
    let why = match (failure, mitigations::named(name)) {
        (Failure::OldClient { version }, _) => too_old(name, version),
        (Failure::Overridden { place }, Some(Mitigation { variable, .. })) => {
            format!("{place} overrides {variable}.")
        }
        (Failure::StillMade { requests }, Some(switch)) => {
            let noun = format!("{} request", switch.stops().unwrap_or_default());
            format!("Claude Code still made {}.", counted(*requests, &noun))
        }
        (Failure::ShortWrites { tokens: count }, _) => {
            format!("Claude Code still cached {} tokens for five minutes.", tokens(*count))
        }
        (_, None) => String::new(),
    };
    format!("Mitigation `{name}` failed: {why}")
}

fn too_old(name: &str, version: &str) -> String {
    let needed = mitigations::named(name).and_then(|mitigation| mitigation.since);
    let needed = needed.map(|since| since.to_string()).unwrap_or_default();
    format!("it needs Claude Code {needed}, and this is {version}.")
}

/// `instead` is a list of mitigations that ends with the new one.
fn offer(instead: Option<&str>) -> String {
    let new = instead.and_then(|list| mitigations::named(list.rsplit(',').next()?));
    match instead.zip(new) {
        Some((list, Mitigation { price, .. })) => format!(" Try `--mitigate {list}` ({price})."),
        None => String::new(),
    }
}

fn guessed_price(models: &[String]) -> String {
    let names: Vec<String> =
        models.iter().take(5).map(|model| names::marked_model(model)).collect();
    let more = if models.len() > names.len() { " and more" } else { "" };
    format!(
        "Claude Code guesses the price of a model that it does not know, so trust the tokens \
         and not the dollars for {}{more}.",
        names.join(", ")
    )
}
