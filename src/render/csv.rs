//! A report as CSV: a header and one row a group.

use std::borrow::Cow;
use std::io::{self, Write};

use super::report::dimension_name;
use super::text::inert;
use crate::model::Usd;
use crate::model::report::{Group, Report};

const FIGURES: [&str; 14] = [
    "requests",
    "cost_usd",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_creation_tokens",
    "agent_summary_requests",
    "agent_summary_cost_usd",
    "agent_summary_cost_share",
    "agent_summary_token_share",
    "agent_summary_request_share",
    "hidden_cost_usd",
    "hidden_cost_share",
    "rebuild_cost_usd",
];

pub fn report(out: impl Write, report: &Report) -> io::Result<()> {
    let mut csv = ::csv::Writer::from_writer(out);
    let mut write = || -> ::csv::Result<()> {
        csv.write_record([&*dimension_name(report.groupings[0].by)].into_iter().chain(FIGURES))?;
        for Group { key, tally, .. } in &report.groupings[0].groups {
            let (total, summaries, share) = (&tally.total, &tally.summaries, tally.share());
            csv.serialize((
                as_plain_text(key),
                (total.requests, total.cost.dollars(), total.input_tokens, total.output_tokens),
                (total.cache_read_tokens, total.cache_creation_tokens),
                (summaries.requests, summaries.cost.dollars()),
                (share.cost, share.tokens, share.requests),
                (tally.known_hidden().map(Usd::dollars), tally.hidden_share()),
                tally.rebuilt.known_cost().map(Usd::dollars),
            ))?;
        }
        Ok(csv.flush()?)
    };
    // Unwrapped, so that a closed pipe is still known as one.
    write().map_err(|error| match error.into_kind() {
        ::csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    })
}

/// A spreadsheet would run a cell that starts like a formula.
fn as_plain_text(name: &str) -> Cow<'_, str> {
    let name = inert(name);
    if name.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{name}").into()
    } else {
        name
    }
}
