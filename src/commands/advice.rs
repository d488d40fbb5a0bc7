//! `meter advice`: what each switch would have saved.

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use jiff::ZonedDateTime;

use super::range;
use crate::analysis::advice::{Adviser, DAYS};
use crate::claude::mitigations::Mitigation;
use crate::cli::{RangeOptions, TextOrJson, When};
use crate::history::History;
use crate::model::advice::Advice;
use crate::model::report::Scope;
use crate::render::text::Screen;
use crate::render::{advice, json};

pub fn run(options: &RangeOptions, format: TextOrJson, chosen: &[&Mitigation]) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let scope = range::scope(options, When::LastDays(DAYS), &now)?;
    let (history, screen) = (super::read_history()?, Screen::of(&io::stdout()));
    let advice = weigh(history.as_ref(), &scope, chosen, &now)?;
    match format {
        TextOrJson::Json => super::write_stdout(|out| json::advice(out, &advice)),
        TextOrJson::Text if advice.report.tally.total.requests == 0 => {
            super::print_prose(&range::absence(history.as_ref(), &scope, None)?)
        }
        TextOrJson::Text => super::print(&advice::text(&advice, screen)),
    }
}

pub fn weigh(
    history: Option<&History>,
    scope: &Scope,
    chosen: &[&Mitigation],
    now: &ZonedDateTime,
) -> Result<Advice> {
    let mut adviser = Adviser::new(scope, now.timestamp().as_millisecond());
    if let Some(history) = history {
        history.advise(scope, &mut adviser)?;
    }
    Ok(adviser.finish(chosen))
}
