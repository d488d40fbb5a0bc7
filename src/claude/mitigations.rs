//! The official switches that can lower the bill. A new switch is one new row.

use super::sources::{AGENT_SUMMARY, AWAY_SUMMARY, PROMPT_SUGGESTION, SESSION_TITLE};
use super::variables::is_truthy;
use crate::model::{Cause, Code, Launch, Note, Subject, Thread, Version};

/// Stands for every mitigation that costs no more than a convenience.
pub const OVERHEAD: &str = "overhead";
pub const IN_OVERHEAD: [&str; 4] = ["summaries", "suggestions", "recaps", "titles"];
/// Cancels the names before it.
pub const NONE: &str = "none";

/// The window that `compact` sets, and about where the client then compacts.
pub const COMPACT_WINDOW: u64 = 300_000;
pub const COMPACTS_AT: u64 = 267_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Mitigation {
    pub name: &'static str,
    pub variable: &'static str,
    pub value: &'static str,
    /// The first version that honours it, where an older one is known not to.
    pub since: Option<Version>,
    pub effect: Effect,
    /// What it costs the user.
    pub price: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It stops the requests of this source.
    Stops(&'static str),
    /// It makes this thread's cache last an hour.
    Lengthens(Thread),
    /// It has long conversations summarised sooner.
    Compacts,
}

/// Switches against the same source are neighbours, the milder first.
pub static ALL: [Mitigation; 9] = [
    Mitigation {
        name: "summaries",
        variable: "CLAUDE_CODE_DISABLE_AGENT_PROGRESS_SUMMARIES",
        value: "1",
        since: Some(Version(2, 1, 318)),
        effect: Effect::Stops(AGENT_SUMMARY),
        price: "you lose the live labels",
    },
    Mitigation {
        name: "fork",
        variable: "CLAUDE_CODE_FORK_SUBAGENT",
        value: "0",
        since: None,
        effect: Effect::Stops(AGENT_SUMMARY),
        price: "you lose the live labels, and forks that Claude starts",
    },
    Mitigation {
        name: "background",
        variable: "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
        value: "1",
        since: None,
        effect: Effect::Stops(AGENT_SUMMARY),
        price: "you lose background agents and shells, and Ctrl+B",
    },
    Mitigation {
        name: "suggestions",
        variable: "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION",
        value: "false",
        since: Some(Version(2, 1, 238)),
        effect: Effect::Stops(PROMPT_SUGGESTION),
        price: "you lose the greyed-out suggestions",
    },
    Mitigation {
        name: "recaps",
        variable: "CLAUDE_CODE_ENABLE_AWAY_SUMMARY",
        value: "0",
        since: None,
        effect: Effect::Stops(AWAY_SUMMARY),
        price: "you lose the recap on your return",
    },
    Mitigation {
        name: "titles",
        variable: "CLAUDE_CODE_DISABLE_TERMINAL_TITLE",
        value: "1",
        since: None,
        effect: Effect::Stops(SESSION_TITLE),
        price: "you lose session and terminal titles",
    },
    Mitigation {
        name: "cache",
        variable: "CLAUDE_CODE_PROMPT_CACHE_TTL",
        value: "1h",
        since: Some(Version(2, 1, 242)),
        effect: Effect::Lengthens(Thread::Main),
        price: "you pay more for each cache write",
    },
    Mitigation {
        name: "agent-cache",
        variable: "CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL",
        value: "1h",
        since: Some(Version(2, 1, 242)),
        effect: Effect::Lengthens(Thread::Subagent),
        price: "you pay more for each cache write",
    },
    Mitigation {
        name: "compact",
        variable: "CLAUDE_CODE_AUTO_COMPACT_WINDOW",
        value: "300000",
        since: None,
        effect: Effect::Compacts,
        price: "you lose detail in long conversations, and your own /autocompact value",
    },
];

impl Mitigation {
    /// Whether the background service hands the variable on from its own environment.
    pub fn sticks(&self) -> bool {
        self.name != "summaries"
    }

    /// Whether this value of its variable does what ours does.
    pub fn is_set_by(&self, value: &str) -> bool {
        match self.effect {
            Effect::Stops(_) => !value.is_empty() && is_truthy(value) == is_truthy(self.value),
            Effect::Lengthens(_) | Effect::Compacts => value.trim() == self.value,
        }
    }

    pub fn overridden_by(&self, place: &str) -> Note {
        let Self { name, variable, .. } = self;
        let text = format!("Switch `{name}` failed: {place} overrides {variable}.");
        Note::new(Code::MitigationFailed, text)
    }

    /// The source of the requests that it stops.
    pub fn stops(&self) -> Option<&'static str> {
        match self.effect {
            Effect::Stops(source) => Some(source),
            Effect::Lengthens(_) | Effect::Compacts => None,
        }
    }

    pub fn acts_on(&self, subject: &Subject) -> bool {
        match subject {
            Subject::Requests(source) => self.stops() == Some(source),
            Subject::Rebuilds(thread, Cause::Expired) => self.effect == Effect::Lengthens(*thread),
            Subject::Rebuilds(..) => false,
        }
    }

    /// An unknown version is trusted only with the switches that every version has.
    pub fn is_honoured_by(&self, version: Option<Version>) -> bool {
        version >= self.since
    }

    /// Whether the version is known, and too old for it.
    pub fn is_ignored_by(&self, version: Option<Version>) -> bool {
        version.is_some() && !self.is_honoured_by(version)
    }

    /// Whether the launch chose it, and nothing shows that it had no effect.
    pub fn works_in(&self, launch: &Launch) -> bool {
        launch.has_chosen(self.name)
            && !launch.has_failed(self.name)
            && !self.is_ignored_by(launch.client_version())
    }
}

pub fn named(name: &str) -> Option<&'static Mitigation> {
    ALL.iter().find(|mitigation| mitigation.name == name)
}

/// The switches with this effect that this version honours, the mildest first.
pub fn with_effect(
    effect: Effect,
    version: Option<Version>,
) -> impl Iterator<Item = &'static Mitigation> {
    ALL.iter().filter(move |switch| switch.effect == effect && switch.is_honoured_by(version))
}

/// What a list of names asks for, each once and in the table's order.
pub fn choose(names: &[String]) -> Vec<&'static Mitigation> {
    let names = names.rsplit(|name| name == NONE).next().unwrap_or_default();
    let is_listed = |wanted: &str| names.iter().any(|name| name == wanted);
    let is_implied = |name: &str| IN_OVERHEAD.contains(&name) && is_listed(OVERHEAD);
    ALL.iter().filter(|m| is_listed(m.name) || is_implied(m.name)).collect()
}

/// As a list that `--mitigate` accepts.
pub fn names(mitigations: impl IntoIterator<Item = &'static Mitigation>) -> String {
    mitigations.into_iter().map(|mitigation| mitigation.name).collect::<Vec<_>>().join(",")
}
