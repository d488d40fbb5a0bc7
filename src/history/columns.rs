//! Our values as SQLite's, and back.

use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Result, Row, RowIndex, ToSql};

use crate::model::{Thread, Totals, Usd};

impl ToSql for Usd {
    fn to_sql(&self, parameter: Assign) -> Result<()> {
        (self.0.clamp(i64::MIN.into(), i64::MAX.into()) as i64).to_sql(parameter)
    }
}

/// SQLite's `total` gives a float, which unlike its `sum` can't overflow.
impl FromSql for Usd {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Real(sum) => Ok(Self(sum as i128)),
            exact => Ok(Self(exact.as_i64()?.into())),
        }
    }
}

impl FromSql for Thread {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(if value.as_str()? == Self::Main.code() { Self::Main } else { Self::Subagent })
    }
}

pub fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub fn count(row: &Row, column: impl RowIndex) -> Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}

pub fn optional_count(row: &Row, column: impl RowIndex) -> Result<Option<u64>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(i64::unsigned_abs))
}

pub fn text<'a>(row: &'a Row, column: impl RowIndex) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}

/// The columns that `figures` reads, in `requests` and in `usage`.
pub const FIGURES: &str =
    "input_tokens, output_tokens, cache_read_tokens, cache_creation_tokens, cost_picousd";

/// By position, since looking a name up takes longer than reading its value.
pub fn figures(row: &Row, first: usize) -> Result<Totals> {
    Ok(Totals {
        input_tokens: count(row, first)?,
        output_tokens: count(row, first + 1)?,
        cache_read_tokens: count(row, first + 2)?,
        cache_creation_tokens: count(row, first + 3)?,
        cost: row.get(first + 4)?,
        ..Totals::default()
    })
}

pub fn token_values(totals: &Totals) -> [i64; 4] {
    let Totals { input_tokens, output_tokens, cache_read_tokens, cache_creation_tokens, .. } =
        *totals;
    [input_tokens, output_tokens, cache_read_tokens, cache_creation_tokens].map(signed)
}
