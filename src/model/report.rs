//! What commands ask of history, and what they get: sums over a range of time, or one summary.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, ZonedDateTime};

use super::{Bill, Finding, Launch, Split, Thread, Totals, Usd};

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
    /// Today included.
    pub fn last_days(days: u16, now: &ZonedDateTime) -> Self {
        let first_day = now.saturating_sub((i32::from(days) - 1).days()).start_of_day().ok();
        let since_ms = first_day.map(|day| day.timestamp().as_millisecond());
        Self { since_ms, before_ms: None, time_zone: now.time_zone().clone(), project: None }
    }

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
    /// As in a `Bill`.
    pub split: Split,
    pub rebuilds: Usd,
    pub unknown: u64,
}

impl Cell<'_> {
    pub fn add(&mut self, like: &Self) {
        self.totals += like.totals;
        self.split += like.split;
        self.rebuilds += like.rebuilds;
        self.unknown += like.unknown;
    }
}

/// What a report groups by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Dimension {
    #[default]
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

/// The result of a launch, as it is printed and written as JSON.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub launch: Launch,
    pub bill: Bill,
    /// By source and model.
    pub rows: BTreeMap<[String; 2], Totals>,
    /// Each part of the hidden cost, the largest first.
    pub findings: Vec<Finding>,
    /// What would help against the findings that matter, in their order.
    pub steps: Vec<Step>,
    /// The most expensive first.
    pub agents: Vec<Agent>,
    pub detail: Detail,
}

/// A subagent, with all the requests that were made for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agent {
    pub id: String,
    pub session: String,
    /// That of its own turns, which tells its type. Empty if none was seen.
    pub source: String,
    pub totals: Totals,
    pub span_ms: Range<i64>,
}

/// Something that would help.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A newer client sends shorter summaries than those that cost this much.
    Update(Usd),
    Switch {
        mitigation: &'static str,
        saves: Usd,
        /// The days of history that it was weighed on, in place of the launch.
        days: Option<u16>,
        /// What to give `--mitigate`. `None` if the switch would not pay.
        list: Option<String>,
    },
    /// Minding the pauses that outlast this thread's cache.
    Pauses { thread: Thread, lifetime_ms: i64, saves: Usd },
    /// No switch helps against this.
    Habit(Finding),
}

impl Step {
    /// The money that is at stake.
    pub fn worth(&self) -> Usd {
        match self {
            Self::Update(saves) | Self::Switch { saves, .. } | Self::Pauses { saves, .. } => *saves,
            Self::Habit(finding) => finding.cost.unwrap_or_default(),
        }
    }

    pub fn has_command(&self) -> bool {
        matches!(self, Self::Update(_) | Self::Switch { list: Some(_), .. })
    }
}

/// Why a launch cost what it did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Detail {
    /// The most tokens that one request sent.
    pub peak_context: u64,
    /// Each rebuild, with its time.
    pub rebuilds: Vec<(i64, Finding)>,
    /// All the requests that one prompt led to, with the time of the first.
    pub turns: BTreeMap<u32, (i64, Totals)>,
}

/// A line of `meter list`.
#[derive(Debug)]
pub struct Listed {
    pub launch: Launch,
    pub sessions: BTreeSet<String>,
    pub bill: Bill,
    /// Whether it ran without an interface, as `-p` does.
    pub is_headless: bool,
    /// For a running launch, the cost of its last ten minutes.
    pub lately: Option<Usd>,
}
