//! Ranks the parts of the hidden cost, and decides which of them matter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::claude::cache;
use crate::claude::sources::{self, AGENT_SUMMARY};
use crate::model::{Cause, Code, Coverage, Finding, Note, Purpose, Rebuilds, Subject};
use crate::model::{Summary, Tally, Totals, Usd};

/// The shares of cost from which summaries, and all hidden cost, are worth a table.
pub const SUMMARIES_MATTER: f64 = 0.01;
const HIDDEN_COST_MATTERS: f64 = 0.05;
/// From this share of the cost on, guessed prices would make any share of it a guess.
const GUESSES_MATTER: f64 = 0.1;

/// The largest first. A cache that is not in use at all outweighs anything, priced or not.
pub fn rank<'a>(
    by_source: impl Iterator<Item = (&'a str, Totals)>,
    rebuilds: &[Rebuilds],
) -> Vec<Finding> {
    let mut unasked = BTreeMap::<&str, Totals>::new();
    for (source, totals) in by_source {
        if matches!(sources::purpose(source), Purpose::AgentSummary | Purpose::Unasked) {
            *unasked.entry(source).or_default() += totals;
        }
    }
    let requests = unasked.into_iter().map(|(source, totals)| Finding {
        subject: Subject::Requests(source.to_owned()),
        count: totals.requests,
        tokens: totals.tokens(),
        cost: Some(totals.cost),
    });
    let rebuilds = rebuilds.iter().map(|rebuilds| Finding {
        subject: Subject::Rebuilds(rebuilds.thread, rebuilds.cause.clone()),
        count: rebuilds.count,
        tokens: rebuilds.tokens,
        cost: rebuilds.known_cost(),
    });
    let mut findings: Vec<Finding> = requests.chain(rebuilds).collect();
    findings.sort_by_cached_key(|finding| {
        let is_uncached = matches!(finding.subject, Subject::Rebuilds(_, Cause::Uncached));
        (Reverse((is_uncached, finding.cost, finding.tokens)), finding.subject.clone())
    });
    findings
}

pub fn sort_rebuilds(rebuilds: &mut [Rebuilds]) {
    rebuilds.sort_by_cached_key(|r| (Reverse((r.cost, r.tokens)), r.thread, r.cause.clone()));
}

/// Whether hidden cost is worth a table and advice. Any that can't be priced is.
pub fn matters(tally: &Tally, findings: &[Finding]) -> bool {
    tally.share().cost >= Some(SUMMARIES_MATTER)
        || tally.hidden_share() >= Some(HIDDEN_COST_MATTERS)
        || findings.iter().any(|finding| finding.cost.is_none())
}

/// Whether summaries matter, and are the largest hidden cost.
pub fn summaries_lead(tally: &Tally, findings: &[Finding]) -> bool {
    tally.share().cost >= Some(SUMMARIES_MATTER) && findings.first().is_some_and(is_summaries)
}

pub fn is_summaries(finding: &Finding) -> bool {
    matches!(&finding.subject, Subject::Requests(source) if source == AGENT_SUMMARY)
}

/// Said only of a launch that was seen whole, examined whole and priced.
pub fn has_nothing_to_fix(summary: &Summary) -> bool {
    let Summary { launch, tally, findings, rows, .. } = summary;
    launch.coverage == Coverage::Complete
        && tally.rebuilt.unknown == 0
        && tally.total.cost.0 > 0
        && !matters(tally, findings)
        && !rows.iter().any(|row| is_guessed(&row.model))
        && !launch.verdicts.iter().any(|judgement| launch.has_failed(&judgement.name))
}

/// Whether the client may have guessed this model's price.
pub fn is_guessed(model: &str) -> bool {
    !model.is_empty() && !cache::is_claude(model)
}

/// `guessed` is the part of the cost that such models have.
pub fn guesses_matter(guessed: Usd, tally: &Tally) -> bool {
    guessed.share_of(tally.total.cost) >= Some(GUESSES_MATTER)
}

pub fn rests_on_guesses(summary: &Summary) -> bool {
    let guessed = summary.rows.iter().filter(|row| is_guessed(&row.model));
    guesses_matter(guessed.map(|row| row.totals.cost).sum(), &summary.tally)
}

/// An ARN is told from another by its end, and its start holds an account id.
pub fn short_model(model: &str) -> String {
    match model.strip_prefix("arn:").and_then(|arn| arn.rsplit_once('/')) {
        Some((_, end)) => format!("…/{end}"),
        None => model.strip_prefix("claude-").unwrap_or(model).to_owned(),
    }
}

pub fn guessed_price<'a>(mut models: impl Iterator<Item = &'a str>) -> Option<Note> {
    let names: Vec<String> = models.by_ref().take(5).map(|name| short_model(name) + "*").collect();
    let more = if models.next().is_some() { " and more" } else { "" };
    let text = format!(
        "Claude Code guesses the price of a model that it does not know, so trust the tokens \
         and not the dollars for {}{more}.",
        names.join(", ")
    );
    (!names.is_empty()).then(|| Note::new(Code::GuessedPrice, text))
}
