//! The names under which people see models, folders, findings and times.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use directories::BaseDirs;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::claude::agents::{Agents, by_id, with_description};
use crate::claude::cache::is_guessed;
use crate::model::report::Scope;
use crate::model::{Agent, Cause, Note, Part, Subject, Thread};

/// With a star, if its price may be a guess.
pub fn model(name: &str) -> String {
    // An ARN is told from another by its end, and its start holds an account id.
    let short = match name.strip_prefix("arn:").and_then(|arn| arn.rsplit_once('/')) {
        Some((_, end)) => &format!("…/{end}"),
        None => name.strip_prefix("claude-").unwrap_or(name),
    };
    format!("{short}{}", if is_guessed(name) { "*" } else { "" })
}

pub fn folder(path: &str) -> String {
    // Launches record real paths, and the home folder may lie behind a link.
    static HOME: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| BaseDirs::new()?.home_dir().canonicalize().ok());
    let home = HOME.as_deref().filter(|home| home.parent().is_some());
    match home.and_then(|home| Path::new(path).strip_prefix(home).ok()) {
        Some(rest) if rest.as_os_str().is_empty() => "~".to_owned(),
        Some(rest) => format!("~/{}", rest.display()),
        None => path.to_owned(),
    }
}

/// Its task, or else its type. That is outside text, and for the terminal only.
pub fn agent(Agent { id, session, source, .. }: &Agent) -> String {
    let agents = Agents::default();
    let by_type = || format!("{} {id:.7}", agents.type_of(source, session, id)).trim().to_owned();
    agents.description(session, id).unwrap_or_else(by_type)
}

/// Its text, in which an alert's agent has its description.
pub fn note(Note { text, .. }: &Note, agents: &[Agent]) -> String {
    let agent = agents.iter().find(|agent| text.contains(&by_id(&agent.id)));
    agent.map_or(text.clone(), |agent| with_description(text, &agent.session, &agent.id))
}

pub fn part(part: Part) -> &'static str {
    match part {
        Part::Conversation => "re-reading the conversation",
        Part::Prefix => "re-reading tools and instructions",
        Part::NewInput => "new input",
        Part::Output => "output",
        Part::Rebuilds => "cache rebuilds",
        Part::OwnRequests => "Claude Code's own requests",
        Part::Unsplit => "not broken down",
    }
}

pub fn subject(subject: &Subject) -> String {
    match subject {
        Subject::Requests(source) => source.clone(),
        Subject::Rebuilds(Thread::Main, Cause::Uncached) => "context sent uncached".to_owned(),
        Subject::Rebuilds(Thread::Subagent, Cause::Uncached) => "agent context uncached".to_owned(),
        Subject::Rebuilds(Thread::Main, why) => format!("cache rebuilt {}", cause(why)),
        Subject::Rebuilds(Thread::Subagent, why) => format!("agent cache rebuilt {}", cause(why)),
    }
}

pub fn cause(cause: &Cause) -> String {
    match cause {
        Cause::Expired => "after a pause".to_owned(),
        Cause::Model => "after /model".to_owned(),
        Cause::Effort => "after /effort".to_owned(),
        Cause::FastMode => "after /fast".to_owned(),
        Cause::Changed => "after a change".to_owned(),
        Cause::Uncached => "with no cache".to_owned(),
        Cause::Other(name) => format!("as {}", name.replace('_', " ")),
    }
}

pub fn local(time_ms: i64, time_zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_millisecond(time_ms).unwrap_or_default().to_zoned_datetime(time_zone.clone())
}

/// A POSIX zone's own name can mislead: `TZ=UTC+3` is three hours behind UTC.
pub fn zone(time_zone: &TimeZone) -> String {
    let now = Timestamp::now().to_zoned_datetime(time_zone.clone());
    match time_zone.iana_name() {
        Some(name) => name.to_owned(),
        None if now.offset().is_zero() => "UTC".to_owned(),
        None => now.strftime("UTC%:z").to_string(),
    }
}

/// The first and the last day.
pub fn ends(Scope { since_ms, before_ms, time_zone, .. }: &Scope) -> [Option<String>; 2] {
    [
        since_ms.map(|time| bound(time, 0, time_zone)),
        before_ms.map(|time| bound(time, -1, time_zone)),
    ]
}

/// A time, or for the start of a day, the date of the moment `shift_ms` later.
pub fn bound(time_ms: i64, shift_ms: i64, time_zone: &TimeZone) -> String {
    let time = local(time_ms, time_zone);
    match time.start_of_day() {
        Ok(start) if start == time => local(time_ms + shift_ms, time_zone).date().to_string(),
        _ => time.strftime("%F %R").to_string(),
    }
}

/// The range, the time zone and the project.
pub fn scope(scope: &Scope) -> String {
    let range = match ends(scope) {
        [Some(since), Some(until)] if since == until => format!("on {since}"),
        [Some(since), Some(until)] => format!("from {since} to {until}"),
        [Some(since), None] => format!("since {since}"),
        [None, Some(until)] => format!("until {until}"),
        [None, None] => "in all of history".to_owned(),
    };
    let project = scope.project.as_ref().map(|project| format!(", in {}", folder(project)));
    format!("{range} ({}){}", zone(&scope.time_zone), project.unwrap_or_default())
}
