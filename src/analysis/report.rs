//! Groups the sums in history into a report, in one pass.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::advice::Advice;
use super::spending::Spending;
use crate::claude::{mitigations, sources};
use crate::model::report::{Cell, Dimension, QUARTER_MS, Scope};
use crate::model::{Bill, Coverage, Launch, LaunchKind, Thread, Usd, Version};

pub struct Report {
    pub scope: Scope,
    pub spending: Spending,
    /// The first is the one that the user asked for.
    pub groupings: Vec<Grouping>,
    pub launches: LaunchCount,
    /// The last quarter of an hour that has a request.
    pub newest_ms: Option<i64>,
    /// Empty unless it was asked for.
    pub advice: Advice,
    /// On the period of the same length before it, if that has requests.
    pub previous: Option<Box<Report>>,
    /// When history starts, if this was compared with the period before.
    pub first_ms: Option<i64>,
}

/// How many launches fall in the range, and how many of them the figures do not fully cover.
#[derive(Debug, Default, serde::Serialize)]
pub struct LaunchCount {
    pub total: u64,
    pub partial: u64,
    pub unmeasured: u64,
    pub running: u64,
    /// Sessions from a collector's files, which are not in the total.
    pub imported: u64,
}

impl Report {
    pub fn new(scope: &Scope, dimensions: &[Dimension]) -> Self {
        let groupings = dimensions.iter().map(|&by| Grouping { by, ..Grouping::default() });
        let (scope, groupings) = (scope.clone(), groupings.collect());
        let (spending, launches, newest_ms, advice, previous, first_ms) = Default::default();
        Self { scope, spending, groupings, launches, newest_ms, advice, previous, first_ms }
    }

    /// The named group whose cost changed most since the period before, and by how much.
    pub fn largest_change(&self, by: Dimension) -> Option<(&str, Usd)> {
        let now = &self.groupings.iter().find(|grouping| grouping.by == by)?.groups;
        let before = &self.previous.as_ref()?.groupings.iter().find(|g| g.by == by)?.groups;
        let cost = |group: Option<&Group>| group.map_or(Usd(0), |group| group.bill.total.cost);
        let keys = now.keys().chain(before.keys()).filter(|key| !key.is_empty());
        let changes = keys.map(|key| (&**key, cost(now.get(key)) - cost(before.get(key))));
        changes
            .filter(|(_, change)| change.0 != 0)
            .max_by_key(|(key, change)| (change.0.abs(), *key))
    }

    /// Whether it looks at the session or the agent of a cell.
    pub fn needs_ids(&self) -> bool {
        use Dimension::{Agent, AgentType, Session};
        self.groupings.iter().any(|grouping| matches!(grouping.by, Session | Agent | AgentType))
    }

    /// The cell's launch must be added too, once all of its cells have been.
    pub fn add_cell(&mut self, launch: &Launch, cell: &Cell, bill: &Bill) {
        self.newest_ms = self.newest_ms.max(Some(cell.quarter_ms));
        for grouping in &mut self.groupings {
            grouping.add_cell(launch, cell, bill, &self.scope.time_zone);
        }
    }

    pub fn add_launch(&mut self, launch: &Launch, spending: &Spending) {
        self.spending.merge(spending);
        if launch.kind != LaunchKind::Import {
            self.launches.total += 1;
            self.launches.running += u64::from(launch.is_running());
            self.launches.partial += u64::from(launch.coverage == Coverage::Partial);
            self.launches.unmeasured += u64::from(launch.coverage == Coverage::None);
        }
    }
}

#[derive(Default)]
pub struct Grouping {
    pub by: Dimension,
    /// The key is empty where there is no name.
    groups: HashMap<String, Group>,
    /// The key of the times in a span. Neighbouring cells mostly share one.
    period: (String, Range<i64>),
    /// By agent type, each agent is a group until it is named. This has its source and its session.
    agents: HashMap<String, [String; 2]>,
}

#[derive(Default)]
pub struct Group {
    pub bill: Bill,
    /// By mitigation, the versions of the client. By session, the project.
    pub context: BTreeSet<String>,
}

impl Grouping {
    fn add_cell(&mut self, launch: &Launch, cell: &Cell, bill: &Bill, time_zone: &TimeZone) {
        let (key, context) = match self.by {
            Dimension::Hour | Dimension::Day | Dimension::Week | Dimension::Month => {
                if !self.period.1.contains(&cell.quarter_ms) {
                    self.period = period(self.by, cell.quarter_ms, time_zone).unwrap_or_default();
                }
                (&*self.period.0, None)
            }
            Dimension::Source => (cell.source, None),
            Dimension::Model => (cell.model, None),
            Dimension::Session => (cell.session, launch.project.as_ref()),
            Dimension::AgentType if sources::thread(cell.source) == Some(Thread::Subagent) => {
                let key = if cell.agent.is_empty() { cell.source } else { cell.agent };
                if !self.agents.contains_key(key) {
                    self.agents.insert(key.into(), [cell.source.into(), cell.session.into()]);
                }
                (key, None)
            }
            Dimension::Agent | Dimension::AgentType => (cell.agent, None),
            Dimension::Launch => (&*launch.id, None),
            Dimension::Project => (launch.project.as_deref().unwrap_or_default(), None),
            Dimension::Version => (launch.version.as_deref().unwrap_or_default(), None),
            Dimension::Mitigation => (&*mitigation_key(launch), launch.version.as_ref()),
        };
        add(&mut self.groups, key, bill, context);
    }

    /// `type_of` names the type of an agent, given its source, its session and its id.
    pub fn name_agents(&mut self, type_of: impl Fn(&str, &str, &str) -> String) {
        let agents = mem::take(&mut self.agents);
        self.rename(|id| agents.get(id).map_or(String::new(), |[a, b]| type_of(a, b, id)));
    }

    /// Gives each group a new key, and joins those that then share one.
    pub fn rename(&mut self, new_key: impl Fn(&str) -> String) {
        for (key, group) in mem::take(&mut self.groups) {
            add(&mut self.groups, &new_key(&key), &group.bill, None);
        }
    }

    /// So many of the costliest groups, in the order in which they are shown, and then the others.
    pub fn costliest(&self, count: usize) -> [Vec<(&String, &Group)>; 2] {
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_by_key(|(key, group)| (Reverse(group.bill.total.cost), *key));
        let others = groups.split_off(count.min(groups.len()));
        if self.by.is_time() {
            groups.sort_by_key(|(key, _)| *key);
        } else if self.by == Dimension::Version {
            groups.sort_by_key(|(key, _)| (Version::parse(key), *key));
        }
        [groups, others]
    }
}

fn add(groups: &mut HashMap<String, Group>, key: &str, bill: &Bill, context: Option<&String>) {
    let group = match groups.get_mut(key) {
        Some(group) => group,
        None => groups.entry(key.to_owned()).or_default(),
    };
    group.bill += *bill;
    group.context.extend(context.filter(|context| !group.context.contains(*context)).cloned());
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
    let name = |name: &str| match mitigations::named(name) {
        Some(switch) if !switch.works_in(launch) => format!("{name} (failed)"),
        _ => name.to_owned(),
    };
    match (launch.kind, &*launch.mitigations) {
        (LaunchKind::Import | LaunchKind::Background, names) => names.to_owned(),
        (_, "") => mitigations::NONE.to_owned(),
        (_, names) => names.split(',').map(name).collect::<Vec<_>>().join(","),
    }
}
