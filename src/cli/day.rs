//! A day on the command line: `2027-01-02`, `7d` or `all`.

use std::str::FromStr;

use jiff::ToSpan;
use jiff::civil::Date;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Day {
    On(Date),
    /// The start of the last so many days, today included.
    Back(u16),
    Unbounded,
}

impl Day {
    /// As the first day of a range.
    pub fn first(self, today: Date) -> Option<Date> {
        match self {
            Self::On(date) => Some(date),
            Self::Back(days) => Some(today.saturating_sub((i32::from(days) - 1).days())),
            Self::Unbounded => None,
        }
    }

    /// As the last day of a range: `--until 7d` ends where `--since 7d` begins.
    pub fn last(self, today: Date) -> Option<Date> {
        match self {
            Self::Back(_) => self.first(today)?.yesterday().ok(),
            _ => self.first(today),
        }
    }
}

impl FromStr for Day {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let days = text.strip_suffix('d').and_then(|days| days.parse().ok());
        let date =
            Date::strptime("%F", text).ok().filter(|date| (1000..9999).contains(&date.year()));
        (text == "all")
            .then_some(Self::Unbounded)
            .or(days.filter(|days| *days > 0).map(Self::Back))
            .or(date.map(Self::On))
            .ok_or("expected a date such as 2027-01-31, or a number of days such as 7d")
    }
}
