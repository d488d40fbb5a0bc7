//! History over a range of time: grouped, or launch by launch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, ZonedDateTime};

use super::{Finding, Launch, Rebuilds, Rebuilt, Tally, Totals, Usd};

/// History keeps its sums per quarter of an hour, on which every time zone's hours begin.
pub const QUARTER_MS: i64 = 15 * 60 * 1000;

pub fn quarter_of(time_ms: i64) -> i64 {
    time_ms - time_ms.rem_euclid(QUARTER_MS)
}

/// The part of history that a command is about.
#[derive(Clone, Debug)]
pub struct Scope {
    /// Each is the start of a quarter of an hour.
    pub since_ms: Option<i64>,
    pub before_ms: Option<i64>,
    pub time_zone: TimeZone,
    /// A folder by its path or by its name. Those below it count too.
    pub project: Option<String>,
}

impl Scope {
    pub fn range_ms(&self) -> Range<i64> {
        self.since_ms.unwrap_or(i64::MIN)..self.before_ms.unwrap_or(i64::MAX)
    }

    /// The period of the same length that ends where this one starts.
    pub fn period_before(&self, now: &ZonedDateTime) -> Option<Self> {
        let start = Timestamp::from_millisecond(self.since_ms?).ok()?;
        let start = start.to_zoned_datetime(self.time_zone.clone());
        let last_ms = self.before_ms.map_or(now.timestamp().as_millisecond(), |end| end - 1);
        // Days are counted as days, since daylight saving changes their length.
        let since_ms = if start.start_of_day().ok()? == start {
            let last_day =
                self.time_zone.to_datetime(Timestamp::from_millisecond(last_ms).ok()?).date();
            let days = (last_day - start.date()).get_days() + 1;
            start.checked_sub(days.days()).ok()?.timestamp().as_millisecond()
        } else {
            2 * self.since_ms? - quarter_of(last_ms) - QUARTER_MS
        };
        Some(Self { since_ms: Some(since_ms), before_ms: self.since_ms, ..self.clone() })
    }

    pub fn covers_place(&self, launch: &Launch) -> bool {
        let Some(wanted) = &self.project else { return true };
        let places = [&launch.project, &launch.folder].into_iter().flatten();
        places.flat_map(|place| Path::new(place).ancestors()).any(|folder| folder.ends_with(wanted))
    }
}

/// The sum of like requests in a quarter of an hour.
#[derive(Clone, Copy, Debug)]
pub struct Cell<'a> {
    pub quarter_ms: i64,
    pub session: &'a str,
    pub agent: &'a str,
    pub source: &'a str,
    pub model: &'a str,
    pub totals: Totals,
    pub rebuilt: Rebuilt,
}

/// What a report groups by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Dimension {
    Source,
    Model,
    Hour,
    Day,
    Week,
    Month,
    Project,
    Launch,
    Session,
    Agent,
    AgentType,
    Version,
    Mitigation,
}

impl Dimension {
    pub fn is_time(self) -> bool {
        matches!(self, Self::Hour | Self::Day | Self::Week | Self::Month)
    }
}

#[derive(Debug)]
pub struct Report {
    pub scope: Scope,
    pub tally: Tally,
    /// The first is the one that the user asked for.
    pub groupings: Vec<Grouping>,
    pub rebuilds: Vec<Rebuilds>,
    pub findings: Vec<Finding>,
    pub launches: Launches,
    /// The cost of each model whose price the client may have guessed.
    pub guessed: BTreeMap<String, Usd>,
    /// The last quarter of an hour that has a request.
    pub newest_ms: Option<i64>,
}

#[derive(Debug)]
pub struct Grouping {
    pub by: Dimension,
    pub groups: Vec<Group>,
    /// How many groups were left out as too cheap, and their sum.
    pub others: (u64, Tally),
}

#[derive(Debug, Default)]
pub struct Group {
    pub key: String,
    pub tally: Tally,
    /// By mitigation, the versions of the client. By session, the project.
    pub context: BTreeSet<String>,
}

/// How many launches fall in the range, and how many of them the figures do not fully cover.
#[derive(Debug, Default, serde::Serialize)]
pub struct Launches {
    pub total: u64,
    pub partial: u64,
    pub unmeasured: u64,
    pub running: u64,
}

/// A line of `meter list`.
#[derive(Debug)]
pub struct Listed {
    pub launch: Launch,
    pub sessions: BTreeSet<String>,
    pub tally: Tally,
    /// Whether it ran without an interface, as `-p` does.
    pub is_headless: bool,
    /// The cost of the models whose price the client may have guessed.
    pub guessed: Usd,
    /// For a running launch, the cost of its last ten minutes.
    pub lately: Option<Usd>,
}
