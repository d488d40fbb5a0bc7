//! Times, lengths of time and ranges, in the user's time zone.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::names;
use crate::model::report::Scope;

pub fn local(time_ms: i64, time_zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_millisecond(time_ms).unwrap_or_default().to_zoned_datetime(time_zone.clone())
}

/// "Jan 02 14:29".
pub fn day_and_time(time_ms: i64, time_zone: &TimeZone) -> String {
    local(time_ms, time_zone).strftime("%b %d %R").to_string()
}

/// Far from now, the year matters more than the time.
pub fn start(time_ms: i64, now_ms: i64, time_zone: &TimeZone) -> String {
    const HALF_A_YEAR_MS: u64 = 182 * 86_400_000;
    match now_ms.abs_diff(time_ms) {
        ..HALF_A_YEAR_MS => day_and_time(time_ms, time_zone),
        _ => local(time_ms, time_zone).date().to_string(),
    }
}

/// A POSIX zone's own name can mislead: `TZ=UTC+3` is three hours behind UTC.
pub fn zone(time_zone: &TimeZone) -> String {
    let now = Timestamp::now().to_zoned_datetime(time_zone.clone());
    match time_zone.iana_name() {
        Some(name) => name.to_owned(),
        None if now.offset().is_zero() => "UTC".to_owned(),
        None => now.strftime("UTC%:z").to_string(),
    }
}

pub fn length(milliseconds: i64) -> String {
    let seconds = milliseconds.max(0) / 1000;
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m"),
        (0, ..) => format!("{hours}h{minutes:02}m"),
        _ => format!("{days}d{hours:02}h"),
    }
}

/// The first and the last day.
pub fn ends(Scope { since_ms, before_ms, time_zone, .. }: &Scope) -> [Option<String>; 2] {
    [
        since_ms.map(|time| bound(time, 0, time_zone)),
        before_ms.map(|time| bound(time, -1, time_zone)),
    ]
}

/// A time, or for the start of a day, the date of the moment `shift_ms` later.
pub fn bound(time_ms: i64, shift_ms: i64, time_zone: &TimeZone) -> String {
    let time = local(time_ms, time_zone);
    match time.start_of_day() {
        Ok(start) if start == time => local(time_ms + shift_ms, time_zone).date().to_string(),
        _ => time.strftime("%F %R").to_string(),
    }
}

/// The range, the time zone and the project.
pub fn scope(scope: &Scope) -> String {
    let range = match ends(scope) {
        [Some(since), Some(until)] if since == until => format!("on {since}"),
        [Some(since), Some(until)] => format!("from {since} to {until}"),
        [Some(since), None] => format!("since {since}"),
        [None, Some(until)] => format!("until {until}"),
        [None, None] => "in all of history".to_owned(),
    };
    let project = scope.project.as_ref().map(|project| format!(", in {}", names::folder(project)));
    format!("{range} ({}){}", zone(&scope.time_zone), project.unwrap_or_default())
}
