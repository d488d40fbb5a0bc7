//! Numbers for people. Rounding never turns something into nothing, or a part into the whole.

use crate::model::Usd;

/// Prints the amounts of one table to the same number of decimals.
#[derive(Clone, Copy)]
pub struct Money {
    decimals: u32,
}

impl Money {
    pub const CENTS: Self = Self { decimals: 2 };

    pub fn for_total(total: Usd) -> Self {
        if total.0 > 0 && total.dollars() < 1.0 { Self { decimals: 4 } } else { Self::CENTS }
    }

    /// "($0.37 of an est. $1.98)": in cents wherever those still say something.
    pub fn part_of_total(part: Usd, total: Usd) -> String {
        let money = if total.dollars() < 0.1 { Self::for_total(total) } else { Self::CENTS };
        format!("({} of an est. {})", money.of(part), money.of(total))
    }

    pub fn of(self, amount: Usd) -> String {
        let (scale, width) = (10u128.pow(self.decimals), self.decimals as usize);
        let unit = Usd::from_dollars(1.0).0 / scale;
        match (amount.0 + unit / 2) / unit {
            0 if amount.0 > 0 => format!("<$0.{:0width$}", 1),
            units => {
                let dollars = grouped((units / scale) as u64);
                format!("${dollars}.{:0width$}", units % scale)
            }
        }
    }
}

pub fn percent(share: Option<f64>) -> String {
    match share {
        None => "n/a".to_owned(),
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
