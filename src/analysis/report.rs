//! Groups the sums in history into a report, in one pass and with memory only for the groups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::{findings, track_record};
use crate::claude::agents::AgentTypes;
use crate::claude::{mitigations, sources};
use crate::model::report::{Cell, Dimension, Group, Grouping, Launches, QUARTER_MS, Report, Scope};
use crate::model::{Coverage, Launch, LaunchKind, Purpose, Rebuilds, Tally, Totals, Usd, Version};

pub const NO_KEY: &str = "(none)";

pub struct Reporter {
    scope: Scope,
    groupers: Vec<Grouper>,
    tally: Tally,
    unasked: BTreeMap<String, Totals>,
    rebuilds: Vec<Rebuilds>,
    launches: Launches,
    guessed: BTreeMap<String, Usd>,
    newest_ms: Option<i64>,
}

impl Reporter {
    pub fn new(scope: &Scope, dimensions: &[Dimension]) -> Self {
        Self {
            scope: scope.clone(),
            groupers: dimensions.iter().map(|by| Grouper::new(*by)).collect(),
            tally: Tally::default(),
            unasked: BTreeMap::new(),
            rebuilds: Vec::new(),
            launches: Launches::default(),
            guessed: BTreeMap::new(),
            newest_ms: None,
        }
    }

    /// Of all cells so far.
    pub fn cost(&self) -> Usd {
        self.tally.total.cost
    }

    /// Whether it looks at the session or the agent of a cell.
    pub fn needs_ids(&self) -> bool {
        use Dimension::{Agent, AgentType, Session};
        self.groupers.iter().any(|grouper| matches!(grouper.by, Session | Agent | AgentType))
    }

    /// The cells that follow are this launch's.
    pub fn begin(&mut self, launch: &Launch) {
        for grouper in &mut self.groupers {
            grouper.begin(launch);
        }
    }

    pub fn add_cell(&mut self, cell: &Cell) {
        let purpose = sources::purpose(cell.source);
        self.tally.add(purpose, cell.totals, cell.rebuilt);
        if matches!(purpose, Purpose::AgentSummary | Purpose::Unasked) {
            *super::entry(&mut self.unasked, cell.source) += cell.totals;
        }
        if findings::is_guessed(cell.model) {
            *super::entry(&mut self.guessed, cell.model) += cell.totals.cost;
        }
        self.newest_ms = self.newest_ms.max(Some(cell.quarter_ms));
        for grouper in &mut self.groupers {
            grouper.add(cell, purpose, &self.scope.time_zone);
        }
    }

    pub fn add_rebuilds(&mut self, rebuilds: Rebuilds) {
        rebuilds.add_to(&mut self.rebuilds);
    }

    pub fn count(&mut self, launch: &Launch) {
        if launch.kind != LaunchKind::Import {
            self.launches.total += 1;
            self.launches.running += u64::from(launch.is_running());
            self.launches.partial += u64::from(launch.coverage == Coverage::Partial);
            self.launches.unmeasured += u64::from(launch.coverage == Coverage::None);
        }
    }

    /// `types` are needed only to group by them.
    pub fn finish(mut self, types: Option<&AgentTypes>) -> Report {
        findings::sort_rebuilds(&mut self.rebuilds);
        let unasked = self.unasked.iter().map(|(source, totals)| (source.as_str(), *totals));
        Report {
            scope: self.scope,
            tally: self.tally,
            groupings: self.groupers.into_iter().map(|grouper| grouper.finish(types)).collect(),
            findings: findings::rank(unasked, &self.rebuilds),
            rebuilds: self.rebuilds,
            launches: self.launches,
            guessed: self.guessed,
            newest_ms: self.newest_ms,
        }
    }
}

struct Grouper {
    by: Dimension,
    groups: HashMap<String, Group>,
    /// The key and the context that the current launch gives.
    launch_key: String,
    launch_context: Option<String>,
    /// The key of the times in `span`. Neighbouring cells mostly share one.
    time_key: String,
    span: Range<i64>,
    /// By agent type, each agent is a group until the end. This has the source and the session.
    agents: HashMap<String, (String, String)>,
}

impl Grouper {
    fn new(by: Dimension) -> Self {
        Self {
            by,
            groups: HashMap::new(),
            launch_key: String::new(),
            launch_context: None,
            time_key: String::new(),
            span: 0..0,
            agents: HashMap::new(),
        }
    }

    fn begin(&mut self, launch: &Launch) {
        (self.launch_key, self.launch_context) = match self.by {
            Dimension::Launch => (launch.id.clone(), None),
            Dimension::Project => (launch.project.clone().unwrap_or_default(), None),
            Dimension::Version => (launch.version.clone().unwrap_or_default(), None),
            Dimension::Mitigation => (mitigation_key(launch), launch.version.clone()),
            Dimension::Session => (String::new(), launch.project.clone()),
            _ => return,
        };
    }

    fn add(&mut self, cell: &Cell, purpose: Purpose, time_zone: &TimeZone) {
        if self.by.is_time() && !self.span.contains(&cell.quarter_ms) {
            (self.time_key, self.span) =
                period(self.by, cell.quarter_ms, time_zone).unwrap_or_default();
        }
        let key = match self.by {
            Dimension::Hour | Dimension::Day | Dimension::Week | Dimension::Month => &self.time_key,
            Dimension::Source => cell.source,
            Dimension::Model => cell.model,
            Dimension::Session => cell.session,
            Dimension::AgentType if cell.agent.is_empty() && purpose == Purpose::Subagent => {
                cell.source
            }
            Dimension::Agent | Dimension::AgentType => cell.agent,
            _ => &self.launch_key,
        };
        let tells_type = self.by == Dimension::AgentType && purpose == Purpose::Subagent;
        if tells_type && !self.agents.contains_key(key) {
            self.agents.insert(key.to_owned(), (cell.source.to_owned(), cell.session.to_owned()));
        }
        let group = match self.groups.get_mut(key) {
            Some(group) => group,
            None => self.groups.entry(key.to_owned()).or_default(),
        };
        group.tally.add(purpose, cell.totals, cell.rebuilt);
        if let Some(context) = self.launch_context.as_ref().filter(|c| !group.context.contains(*c))
        {
            group.context.insert(context.clone());
        }
    }

    fn finish(self, types: Option<&AgentTypes>) -> Grouping {
        let name = |key: String| if key.is_empty() { NO_KEY.to_owned() } else { key };
        let groups = self.groups.into_iter().map(|(key, group)| Group { key: name(key), ..group });
        let mut grouping =
            Grouping { by: self.by, groups: groups.collect(), others: Default::default() };
        if let (Dimension::AgentType, Some(types)) = (self.by, types) {
            merge(&mut grouping, |key| match self.agents.get(key) {
                Some((source, session)) => types.name(source, session, key),
                None => NO_KEY.to_owned(),
            });
        }
        sort(&mut grouping);
        grouping
    }
}

/// The name of the local hour, day, week or month of a time, and some times that share it.
fn period(by: Dimension, time_ms: i64, time_zone: &TimeZone) -> Option<(String, Range<i64>)> {
    let time = Timestamp::from_millisecond(time_ms).ok()?.to_zoned_datetime(time_zone.clone());
    let format = match by {
        Dimension::Hour => {
            return Some((time.strftime("%F %H:00").to_string(), time_ms..time_ms + QUARTER_MS));
        }
        Dimension::Week => "%G-W%V",
        Dimension::Month => "%Y-%m",
        _ => "%F",
    };
    let days = [time.start_of_day().ok()?, time.checked_add(1.day()).ok()?.start_of_day().ok()?];
    let [start, end] = days.map(|day| day.timestamp().as_millisecond());
    Some((time.strftime(format).to_string(), start..end))
}

/// A switch that did not work has a group of its own. Of some launches, the switches are unknown.
fn mitigation_key(launch: &Launch) -> String {
    if matches!(launch.kind, LaunchKind::Import | LaunchKind::Background) {
        return launch.mitigations.clone();
    }
    let name = |name: &str| match mitigations::named(name) {
        Some(switch) if !track_record::works(switch, launch) => format!("{name} (failed)"),
        _ if name.is_empty() => mitigations::NONE.to_owned(),
        _ => name.to_owned(),
    };
    launch.mitigations.split(',').map(name).collect::<Vec<_>>().join(",")
}

/// Gives each group a new key, and joins those that then share one.
pub fn merge(grouping: &mut Grouping, rename: impl Fn(&str) -> String) {
    let mut merged = BTreeMap::<String, Tally>::new();
    for group in &grouping.groups {
        *merged.entry(rename(&group.key)).or_default() += &group.tally;
    }
    let group = |(key, tally)| Group { key, tally, context: BTreeSet::new() };
    grouping.groups = merged.into_iter().map(group).collect();
    sort(grouping);
}

/// Keeps only so many of the dearest groups.
pub fn keep_dearest(grouping: &mut Grouping, count: usize) {
    if grouping.groups.len() <= count {
        return;
    }
    grouping.groups.sort_by_key(|group| Reverse(group.tally.total.cost));
    for group in grouping.groups.split_off(count) {
        grouping.others.0 += 1;
        grouping.others.1 += &group.tally;
    }
    sort(grouping);
}

fn sort(Grouping { by, groups, .. }: &mut Grouping) {
    match by {
        _ if by.is_time() => groups.sort_by_cached_key(|group| group.key.clone()),
        Dimension::Version => {
            groups.sort_by_cached_key(|g| (Version::parse(&g.key), g.key.clone()))
        }
        _ => groups.sort_by_cached_key(|g| (Reverse(g.tally.total.cost), g.key.clone())),
    }
}
