//! Sums `usage` into a report, in one pass and with memory only for the groups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rusqlite::Row;

use super::{History, TOTALS_COLUMNS, totals_at};
use crate::claude::sources;
use crate::model::report::{Dimension, Group, Launches, Report};
use crate::model::{Tally, Version};

const NO_KEY: &str = "(none)";

pub struct Query {
    pub by: Dimension,
    /// The first and the last local day.
    pub since: Option<Date>,
    pub until: Option<Date>,
    pub time_zone: TimeZone,
    /// A folder by its path or by its name. Those below it count too.
    pub project: Option<String>,
    pub with_days: bool,
}

impl Query {
    pub fn empty_report(&self) -> Report {
        let offset = || {
            Timestamp::now().to_zoned_datetime(self.time_zone.clone()).strftime("%Z").to_string()
        };
        Report {
            by: self.by,
            since: self.since,
            until: self.until,
            time_zone: self.time_zone.iana_name().map_or_else(offset, str::to_owned),
            project: self.project.clone(),
            tally: Tally::default(),
            groups: Vec::new(),
            days: BTreeMap::new(),
            launches: Launches::default(),
        }
    }

    fn range_ms(&self) -> Result<Range<i64>> {
        let start = |day: Date| midnight_ms(day, &self.time_zone);
        let end = self.until.map(|last| start(last.tomorrow()?)).transpose()?;
        Ok(self.since.map(start).transpose()?.unwrap_or(i64::MIN)..end.unwrap_or(i64::MAX))
    }

    fn covers_project(&self, project: Option<&str>) -> bool {
        self.project.as_deref().map(Path::new).is_none_or(|wanted| {
            project
                .map(Path::new)
                .is_some_and(|project| project.ancestors().any(|folder| folder.ends_with(wanted)))
        })
    }
}

pub fn midnight_ms(day: Date, time_zone: &TimeZone) -> Result<i64> {
    Ok(day.to_zoned_datetime(time_zone.clone())?.timestamp().as_millisecond())
}

impl History {
    pub fn report(&self, query: &Query) -> Result<Report> {
        let range = query.range_ms()?;
        let (launch_key, usage_key) = key_columns(query.by);
        let _snapshot = self.connection.unchecked_transaction()?;
        let mut select_launches = self.connection.prepare(&format!(
            "SELECT id, project, {launch_key}, kind, coverage, started_ms FROM launches"
        ))?;
        let mut select_usage = self.connection.prepare(&format!(
            "SELECT quarter_ms, source, {usage_key}, {TOTALS_COLUMNS} FROM usage
             WHERE launch = ? AND quarter_ms >= ? AND quarter_ms < ?"
        ))?;

        let mut report = query.empty_report();
        let mut groups = HashMap::<String, Tally>::new();
        let mut calendar = Calendar { query, day: Date::ZERO, span: 0..0, key: String::new() };
        let mut launches = select_launches.query([])?;
        while let Some(launch) = launches.next()? {
            if !query.covers_project(text(launch, 1)?) {
                continue;
            }
            let mut is_in_range = range.contains(&launch.get(5)?);
            let launch_key = text(launch, 2)?;
            let mut cells = select_usage.query([launch.get(0)?, range.start, range.end])?;
            while let Some(cell) = cells.next()? {
                is_in_range = true;
                let (source, totals) = (text(cell, 1)?.unwrap_or_default(), totals_at(cell, 3)?);
                let purpose = sources::purpose(source);
                calendar.turn_to(cell.get(0)?)?;
                let key = launch_key.or(text(cell, 2)?).unwrap_or(&calendar.key);
                match groups.get_mut(key) {
                    Some(tally) => tally.add(purpose, totals),
                    None => groups.entry(key.to_owned()).or_default().add(purpose, totals),
                }
                report.tally.add(purpose, totals);
                if query.with_days {
                    let day = report.days.entry(calendar.day).or_default();
                    day.tally.add(purpose, totals);
                    day.cost_by_source.entry(source.to_owned()).or_default().0 += totals.cost.0;
                }
            }
            if is_in_range && text(launch, 3)? != Some("import") {
                report.launches.total += 1;
                report.launches.partial += u64::from(text(launch, 4)? == Some("partial"));
                report.launches.unmeasured += u64::from(text(launch, 4)? == Some("none"));
            }
        }
        report.groups = in_order(groups, query.by);
        Ok(report)
    }
}

/// The expressions that give a group's key from `launches` and from `usage`. Dates use neither.
fn key_columns(by: Dimension) -> (&'static str, &'static str) {
    match by {
        Dimension::Day | Dimension::Week | Dimension::Month => ("NULL", "NULL"),
        Dimension::Source => ("NULL", "source"),
        Dimension::Model => ("NULL", "model"),
        Dimension::Session => ("NULL", "session"),
        Dimension::Agent => ("NULL", "agent"),
        Dimension::Launch => ("name", "NULL"),
        Dimension::Project => ("coalesce(project, '')", "NULL"),
        Dimension::Version => ("coalesce(version, '')", "NULL"),
        Dimension::Mitigation => {
            ("coalesce(nullif(mitigations, ''), iif(kind = 'import', '', 'none'))", "NULL")
        }
    }
}

fn text<'a>(row: &'a Row, column: usize) -> Result<Option<&'a str>> {
    Ok(row.get_ref(column)?.as_str_or_null()?)
}

fn in_order(groups: HashMap<String, Tally>, by: Dimension) -> Vec<Group> {
    let name = |key: String| if key.is_empty() { NO_KEY.to_owned() } else { key };
    let mut groups: Vec<Group> =
        groups.into_iter().map(|(key, tally)| Group { key: name(key), tally }).collect();
    match by {
        Dimension::Day | Dimension::Week | Dimension::Month => {
            groups.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        }
        Dimension::Version => {
            groups.sort_by_cached_key(|g| (Version::parse(&g.key), g.key.clone()))
        }
        _ => groups.sort_unstable_by(|a, b| {
            (Reverse(a.tally.total.cost), &a.key).cmp(&(Reverse(b.tally.total.cost), &b.key))
        }),
    }
    groups
}

/// The local day of a moment. Neighbouring rows mostly share one, so it is kept.
struct Calendar<'a> {
    query: &'a Query,
    day: Date,
    span: Range<i64>,
    key: String,
}

impl Calendar<'_> {
    fn turn_to(&mut self, moment_ms: i64) -> Result<()> {
        if self.span.contains(&moment_ms) {
            return Ok(());
        }
        let zone = &self.query.time_zone;
        self.day = zone.to_datetime(Timestamp::from_millisecond(moment_ms)?).date();
        self.span = midnight_ms(self.day, zone)?..midnight_ms(self.day.tomorrow()?, zone)?;
        let format = match self.query.by {
            Dimension::Week => "%G-W%V",
            Dimension::Month => "%Y-%m",
            _ => "%F",
        };
        self.key = self.day.strftime(format).to_string();
        Ok(())
    }
}
