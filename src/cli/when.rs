//! An end of a range on the command line: `2027-01-02`, `today`, `7d`, `2w`, `5h` or `all`.

use std::str::FromStr;

use jiff::civil::Date;
use jiff::{ToSpan, ZonedDateTime};

use crate::model::report::quarter_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    On(Date),
    /// The day so many days ago.
    DaysAgo(u16),
    /// The start of the last so many days, today included.
    LastDays(u16),
    /// The start of the quarter of an hour in which the last so many hours began.
    LastHours(u16),
    Unbounded,
}

impl When {
    /// As the start of a range.
    pub fn start_ms(self, now: &ZonedDateTime) -> Option<i64> {
        let day = match self {
            Self::On(date) => date,
            Self::DaysAgo(days) => now.date().saturating_sub(i32::from(days).days()),
            Self::LastDays(days) => return Self::DaysAgo(days - 1).start_ms(now),
            Self::LastHours(hours) => {
                let now_ms = now.timestamp().as_millisecond();
                return Some(quarter_of(now_ms - i64::from(hours) * 3_600_000));
            }
            Self::Unbounded => return None,
        };
        Some(day.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp().as_millisecond())
    }

    /// As the end of a range. A day is included, and `--until 7d` ends where `--since 7d` begins.
    pub fn end_ms(self, now: &ZonedDateTime) -> Option<i64> {
        match self {
            Self::On(date) => Self::On(date.tomorrow().ok()?).start_ms(now),
            Self::DaysAgo(days) => {
                Self::On(now.date().saturating_sub(i32::from(days).days())).end_ms(now)
            }
            _ => self.start_ms(now),
        }
    }
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |unit: char| text.strip_suffix(unit)?.parse::<u16>().ok().filter(|n| *n > 0);
        let date = Date::strptime("%F", text).ok().filter(|d| (1000..9999).contains(&d.year()));
        let days = number('d').or_else(|| number('w')?.checked_mul(7));
        match (text, days, number('h'), date) {
            ("all", ..) => Ok(Self::Unbounded),
            ("today", ..) => Ok(Self::DaysAgo(0)),
            ("yesterday", ..) => Ok(Self::DaysAgo(1)),
            (_, Some(days), ..) => Ok(Self::LastDays(days)),
            (_, _, Some(hours), _) => Ok(Self::LastHours(hours)),
            (.., Some(date)) => Ok(Self::On(date)),
            _ => Err("expected a date such as 2027-01-31, today, yesterday, 7d, 2w or 5h"),
        }
    }
}
