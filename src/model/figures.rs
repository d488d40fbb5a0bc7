//! Numbers and names for people. Rounding never turns something into nothing, or a part into the
//! whole.

use std::borrow::Cow;

use super::Usd;

const UNKNOWN: &str = "n/a";

pub fn money(amount: Usd) -> String {
    let cent = Usd::from_dollars(0.01).0;
    let sign = if amount.0 < 0 { "-" } else { "" };
    match ((amount.0.abs() + cent / 2) / cent) as u64 {
        0 if amount.0 != 0 => format!("{sign}<$0.01"),
        cents => format!("{sign}${}.{:02}", grouped(cents / 100), cents % 100),
    }
}

/// With its sign.
pub fn money_change(change: Usd) -> String {
    format!("{}{}", if change.0 > 0 { "+" } else { "" }, money(change))
}

pub fn money_if_known(amount: Option<Usd>) -> String {
    amount.map_or_else(|| UNKNOWN.to_owned(), money)
}

pub fn percent(share: Option<f64>) -> String {
    match share {
        None => UNKNOWN.to_owned(),
        Some(share) if share > 0.0 && share < 0.0005 => "<0.1%".to_owned(),
        Some(share) if (0.9995..1.0).contains(&share) => ">99.9%".to_owned(),
        Some(share) => format!("{:.1}%", share * 100.0),
    }
}

/// Three significant digits: 950, 9.41k, 49.4k, 288k, 1.41M.
pub fn tokens(count: u64) -> String {
    let mut scaled = count as f64;
    let mut suffixes = ["k", "M", "B", "T"].into_iter();
    let mut suffix = "";
    while scaled >= 999.5
        && let Some(next) = suffixes.next()
    {
        (scaled, suffix) = (scaled / 1000.0, next);
    }
    let decimals = match scaled {
        _ if suffix.is_empty() => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{scaled:.decimals$}{suffix}")
}

pub fn duration(milliseconds: i64) -> String {
    match (milliseconds.max(1).cast_unsigned()).div_ceil(1000) {
        seconds @ ..120 => counted(seconds, "second"),
        seconds @ ..7200 => counted((seconds + 30) / 60, "minute"),
        seconds => counted((seconds + 1800) / 3600, "hour"),
    }
}

/// A number with its noun: "1 request", "2 requests", "3 launches".
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// A number with its thousands set apart.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// The client shows a session by the first part of its id.
pub fn short_id(id: &str) -> &str {
    match id.split_once('-') {
        Some((start, _)) if start.len() == 8 => start,
        _ => id,
    }
}

/// Replaces what a terminal would act on, or what would reorder the text around it.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(is_active) { text.replace(is_active, "\u{fffd}").into() } else { text.into() }
}
