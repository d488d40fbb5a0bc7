//! History over a range of days, grouped.

use std::collections::BTreeMap;

use jiff::civil::Date;

use super::{Tally, Usd};

/// What a report groups by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Dimension {
    Source,
    Model,
    Day,
    Week,
    Month,
    Project,
    Launch,
    Session,
    Agent,
    Version,
    Mitigation,
}

#[derive(Debug)]
pub struct Report {
    pub by: Dimension,
    /// The first and the last day, where the range has such an end.
    pub since: Option<Date>,
    pub until: Option<Date>,
    pub time_zone: String,
    pub project: Option<String>,
    pub tally: Tally,
    pub groups: Vec<Group>,
    /// Filled only when asked for.
    pub days: BTreeMap<Date, Day>,
    pub launches: Launches,
}

#[derive(Debug)]
pub struct Group {
    pub key: String,
    pub tally: Tally,
}

#[derive(Debug, Default)]
pub struct Day {
    pub tally: Tally,
    pub cost_by_source: BTreeMap<String, Usd>,
}

/// How many launches fall in the range, and how many of them the figures do not fully cover.
#[derive(Debug, Default, serde::Serialize)]
pub struct Launches {
    pub total: u64,
    pub partial: u64,
    pub unmeasured: u64,
}
