//! The tables `requests` and `compactions`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use rusqlite::{Params, Row, params};

use super::History;
use super::columns::{FIGURES, figures, optional_count, signed, token_values};
use crate::model::{Compaction, Request, Tags, Work};

static COLUMNS: LazyLock<String> = LazyLock::new(|| {
    format!(
        "launch, time_ms, sequence, fingerprint, session, agent, source, model, effort, speed, \
         cache_miss_cause, cache_creation_1h_tokens, duration_ms, turn, {FIGURES}"
    )
});

/// An id that no launch has.
pub const NO_LAUNCH: i64 = 0;

impl History {
    /// Adds what the launch does not have yet.
    pub(super) fn store_work(&self, launch: i64, work: &Work) -> Result<()> {
        let values = "?, ".repeat(18) + "?";
        let insert = format!("INSERT OR IGNORE INTO requests ({}) VALUES ({values})", *COLUMNS);
        let mut insert = self.connection.prepare_cached(&insert)?;
        let mut sessions = BTreeSet::new();
        for request in &work.requests {
            let Tags { session, agent, source, model, effort, speed, miss_cause } = &*request.tags;
            let [time_ms, sequence, fingerprint] = key_values(request);
            let [input, output, read, written] = token_values(&request.totals);
            let [hour, duration] =
                [request.hour_tokens, request.duration_ms].map(|n| n.map(signed));
            let (turn, cost) = (request.turn, request.totals.cost);
            #[rustfmt::skip]
            insert.execute(params![
                launch, time_ms, sequence, fingerprint, session, agent, source, model, effort, speed,
                miss_cause, hour, duration, turn, input, output, read, written, cost,
            ])?;
            sessions.insert(session);
        }
        for Compaction { session, agent, time_ms } in &work.compactions {
            let insert =
                "INSERT OR IGNORE INTO compactions (session, agent, time_ms) VALUES (?, ?, ?)";
            self.connection.prepare_cached(insert)?.execute((session, agent, time_ms))?;
            sessions.insert(session);
        }
        sessions.into_iter().try_for_each(|session| self.mark_stale(session, launch))
    }

    /// Whether any launch has this request.
    pub(super) fn holds(&self, request: &Request) -> Result<bool> {
        let select = "SELECT 1 FROM requests WHERE (time_ms, sequence, fingerprint) = (?, ?, ?)";
        Ok(self.connection.prepare_cached(select)?.exists(key_values(request))?)
    }

    /// All of a session, by launch. Requests without a session belong together only within `launch`.
    pub(super) fn session(&self, session: &str, launch: i64) -> Result<BTreeMap<i64, Work>> {
        let mut works = match session {
            "" => self.work_where("session = '' AND launch = ?", [launch])?,
            _ => self.work_where("session = ?", [session])?,
        };
        let select = "SELECT agent, time_ms FROM compactions WHERE session = ?";
        let mut select = self.connection.prepare_cached(select)?;
        let compactions = select.query_map([session], |row| {
            Ok(Compaction { session: session.to_owned(), agent: row.get(0)?, time_ms: row.get(1)? })
        })?;
        works.entry(NO_LAUNCH).or_default().compactions =
            compactions.collect::<rusqlite::Result<_>>()?;
        Ok(works)
    }

    fn work_where(&self, condition: &str, parameters: impl Params) -> Result<BTreeMap<i64, Work>> {
        let select = format!("SELECT {} FROM requests WHERE {condition}", *COLUMNS);
        let mut select = self.connection.prepare_cached(&select)?;
        let (mut rows, mut works) = (select.query(parameters)?, BTreeMap::<i64, Work>::new());
        while let Some(row) = rows.next()? {
            works.entry(row.get(0)?).or_default().requests.push(read(row)?);
        }
        Ok(works)
    }
}

fn key_values(request: &Request) -> [i64; 3] {
    [request.time_ms, request.sequence.map_or(-1, signed), request.fingerprint.cast_signed()]
}

fn read(row: &Row) -> rusqlite::Result<Request> {
    let or_empty =
        |column: usize| row.get::<_, Option<String>>(column).map(Option::unwrap_or_default);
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
        hour_tokens: optional_count(row, 11)?,
        duration_ms: optional_count(row, 12)?,
        turn: row.get(13)?,
        totals: figures(row, 14)?.as_one_request(),
    })
}
