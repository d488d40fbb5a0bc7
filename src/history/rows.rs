//! Launches and requests as rows of the SQLite file.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Connection, Params, Row, ToSql, params};
use serde_json::{from_str, from_value, json, to_string};

use crate::model::{Compaction, Coverage, Launch, Note, Progress, Request, Tags};
use crate::model::{Totals, Usd, Work};

/// The id of no launch. Compactions are stored without one.
pub const NO_LAUNCH: i64 = 0;

const LAUNCH_COLUMNS: &str = "id, name, kind, started_ms, receiver_pid, heard_ms, project, folder, \
    version, mitigations, verdicts, model_pin, coverage, notes, counted, failed, journal, ended_order";
const REQUEST_COLUMNS: &str = "launch, time_ms, sequence, fingerprint, session, agent, source, \
    model, effort, speed, cache_miss_cause, cache_creation_1h_tokens, duration_ms, turn, \
    input_tokens, output_tokens, cache_read_tokens, cache_creation_tokens, cost_picousd";

#[derive(Clone)]
pub struct LaunchRow {
    pub id: i64,
    pub launch: Launch,
    /// The journal that it was last heard in.
    pub journal: Option<String>,
    /// Its place among the launches that have ended.
    pub ended_order: Option<i64>,
}

impl LaunchRow {
    pub fn all(file: &Connection, condition: &str, parameters: impl Params) -> Result<Vec<Self>> {
        let select = format!("SELECT {LAUNCH_COLUMNS} FROM launches WHERE {condition}");
        all(file, &select, parameters, Self::read)
    }

    fn read(row: &Row) -> Result<Self> {
        let pid: Option<u32> = row.get(4)?;
        let notes: Vec<Note> = from_str(text(row, 13)?)?;
        let mut coverage = from_value(text(row, 12)?.into())?;
        // The column says `partial` of every running launch. Its notes tell if it lacks any more.
        if pid.is_some() && !notes.iter().any(Note::may_be_a_gap) {
            coverage = Coverage::Complete;
        }
        let launch = Launch {
            id: row.get(1)?,
            kind: from_value(text(row, 2)?.into())?,
            started_ms: row.get(3)?,
            progress: pid.map_or(Progress::Ended, |pid| Progress::Running { pid }),
            heard_ms: row.get(5)?,
            project: row.get(6)?,
            folder: row.get(7)?,
            version: row.get(8)?,
            mitigations: row.get(9)?,
            verdicts: from_str(text(row, 10)?)?,
            model_pin: row.get(11)?,
            coverage,
            notes,
            counted: count(row, 14)?,
            failed: count_if_known(row, 15)?,
        };
        Ok(Self { id: row.get(0)?, launch, journal: row.get(16)?, ended_order: row.get(17)? })
    }

    /// After its sums, from which it takes the span of time by which a range finds it.
    #[rustfmt::skip]
    pub fn write(&self, file: &Connection) -> Result<()> {
        let Self { id, launch, journal, ended_order } = self;
        let pid = if let Progress::Running { pid } = launch.progress { Some(pid) } else { None };
        let insert = format!(
            "INSERT OR REPLACE INTO launches ({LAUNCH_COLUMNS}, first_ms, last_ms)
            SELECT {}min(?4, ifnull(min(quarter_ms), ?4)), max(?4, ifnull(max(quarter_ms), ?4))
            FROM main.usage WHERE launch = ?1",
            "?, ".repeat(18)
        );
        file.prepare_cached(&insert)?.execute(params![
            id, launch.id, json!(launch.kind).as_str(), launch.started_ms, pid, launch.heard_ms,
            launch.project, launch.folder, launch.version, launch.mitigations,
            to_string(&launch.verdicts)?, launch.model_pin, json!(launch.final_coverage()).as_str(),
            to_string(&launch.notes)?, signed(launch.counted), launch.failed.map(signed),
            pid.and(journal.as_ref()), ended_order,
        ])?;
        Ok(())
    }
}

/// Adds what the launch does not have yet.
#[rustfmt::skip]
pub fn write_work(file: &Connection, launch: i64, work: &Work) -> Result<()> {
    let values = "?, ".repeat(18);
    let insert = format!("INSERT OR IGNORE INTO requests ({REQUEST_COLUMNS}) VALUES ({values}?)");
    let mut insert = file.prepare_cached(&insert)?;
    for request in &work.requests {
        let Tags { session, agent, source, model, effort, speed, miss_cause } = &*request.tags;
        let [time_ms, sequence, fingerprint] = key(request);
        let [input, output, read, written] = request.totals.token_counts().map(signed);
        insert.execute(params![
            launch, time_ms, sequence, fingerprint, session, agent, source, model, effort, speed,
            miss_cause, request.hour_tokens.map(signed), request.duration_ms.map(signed),
            request.turn, input, output, read, written, request.totals.cost,
        ])?;
    }
    for Compaction { session, agent, time_ms } in &work.compactions {
        let insert = "INSERT OR IGNORE INTO compactions (session, agent, time_ms) VALUES (?, ?, ?)";
        file.prepare_cached(insert)?.execute((session, agent, time_ms))?;
    }
    Ok(())
}

pub fn key(request: &Request) -> [i64; 3] {
    [request.time_ms, request.sequence.map_or(-1, signed), request.fingerprint.cast_signed()]
}

/// All of a session, by launch. Requests without a session belong together only within `launch`.
pub fn read_session(file: &Connection, session: &str, launch: i64) -> Result<BTreeMap<i64, Work>> {
    let mut works = BTreeMap::<i64, Work>::new();
    let condition = "session = ?1 AND (?1 != '' OR launch = ?2)";
    let select = format!("SELECT {REQUEST_COLUMNS} FROM requests WHERE {condition}");
    all(file, &select, (session, launch), |row| {
        works.entry(row.get(0)?).or_default().requests.push(read_request(row)?);
        Ok(())
    })?;
    let select = "SELECT agent, time_ms FROM compactions WHERE session = ?";
    works.entry(NO_LAUNCH).or_default().compactions = all(file, select, [session], |row| {
        Ok(Compaction { session: session.to_owned(), agent: row.get(0)?, time_ms: row.get(1)? })
    })?;
    Ok(works)
}

fn read_request(row: &Row) -> Result<Request> {
    let or_empty = |column| row.get::<_, Option<String>>(column).map(Option::unwrap_or_default);
    let tags = Tags {
        session: row.get(4)?,
        agent: row.get(5)?,
        source: row.get(6)?,
        model: row.get(7)?,
        effort: or_empty(8)?,
        speed: or_empty(9)?,
        miss_cause: row.get(10)?,
    };
    Ok(Request {
        time_ms: row.get(1)?,
        sequence: row.get::<_, i64>(2)?.try_into().ok(),
        fingerprint: row.get(3).map(i64::cast_unsigned)?,
        tags: Arc::new(tags),
        hour_tokens: count_if_known(row, 11)?,
        duration_ms: count_if_known(row, 12)?,
        turn: row.get(13)?,
        totals: figures(row, 14)?,
    })
}

/// With a `read` that returns nothing, it takes no memory however many rows there are.
pub fn all<T>(
    file: &Connection,
    select: &str,
    parameters: impl Params,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    file.prepare_cached(select)?.query_and_then(parameters, read)?.collect()
}

/// The four token counts and the cost. By position, since looking a name up takes longer than
/// reading its value.
pub fn figures(row: &Row, first: usize) -> Result<Totals> {
    let at = |place| count(row, first + place);
    Ok(Totals::of_request([at(0)?, at(1)?, at(2)?, at(3)?], Usd(at(4)?.into())))
}

pub fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub fn count(row: &Row, column: usize) -> Result<u64> {
    Ok(row.get_ref(column)?.as_i64()?.unsigned_abs())
}

pub fn count_if_known(row: &Row, column: usize) -> Result<Option<u64>> {
    Ok(row.get_ref(column)?.as_i64_or_null()?.map(i64::unsigned_abs))
}

pub fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}

impl ToSql for Usd {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        (self.0.clamp(i64::MIN.into(), i64::MAX.into()) as i64).to_sql(parameter)
    }
}

impl FromSql for Usd {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(Self(value.as_i64()?.into()))
    }
}
