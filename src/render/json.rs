//! The JSON forms. They are a contract: fields may only be added.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::report::{dimension_name, gaps_and_cautions};
use super::{advice, steps, times};
use crate::model::advice::{Advice, Rating, Step};
use crate::model::report::{Dimension, Group, Listed, Report, Scope};
use crate::model::{
    Code, Coverage, Form, Launch, Note, Rebuilds, Share, Summary, Tally, Totals, Usd,
};

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Figures {
    requests: u64,
    cost_usd: f64,
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_creation_tokens: u64,
}

impl From<&Totals> for Figures {
    fn from(totals: &Totals) -> Self {
        Self {
            requests: totals.requests,
            cost_usd: totals.cost.dollars(),
            input_tokens: totals.input_tokens,
            output_tokens: totals.output_tokens,
            cache_read_tokens: totals.cache_read_tokens,
            cache_creation_tokens: totals.cache_creation_tokens,
        }
    }
}

#[derive(Serialize)]
struct SummaryFigures {
    #[serde(flatten)]
    figures: Figures,
    share: Share,
    form: Option<Form>,
}

#[derive(Serialize)]
struct HiddenFigures {
    cost_usd: Option<f64>,
    share: Option<f64>,
    unknown_requests: u64,
}

#[derive(Serialize)]
struct TallyFigures {
    total: Figures,
    agent_summary: SummaryFigures,
    hidden: HiddenFigures,
}

impl From<&Tally> for TallyFigures {
    fn from(tally: &Tally) -> Self {
        let figures = (&tally.summaries).into();
        Self {
            total: (&tally.total).into(),
            agent_summary: SummaryFigures { figures, share: tally.share(), form: tally.form() },
            hidden: HiddenFigures {
                cost_usd: tally.known_hidden().map(Usd::dollars),
                share: tally.hidden_share(),
                unknown_requests: tally.rebuilt.unknown,
            },
        }
    }
}

pub fn summary(out: impl Write, summary: &Summary) -> io::Result<()> {
    let Summary { launch, tally, .. } = summary;
    let TallyFigures { total, agent_summary, hidden } = tally.into();
    let rows = summary.rows.iter().map(|row| {
        let [source, model] =
            [&row.source, &row.model].map(|name| Some(name).filter(|n| !n.is_empty()));
        joined(json!({"query_source": source, "model": model}), json!(Figures::from(&row.totals)))
    });
    let running = launch.is_running().then(|| Code::Running.into());
    let notes: Vec<&Note> = running.iter().chain(&launch.notes).collect();
    let document = json!({
        "schema": SCHEMA,
        "launch": launch.id,
        "coverage": coverage(launch),
        "notes": notes,
        "claude_version": launch.version,
        "total": total,
        "agent_summary": agent_summary,
        "rows": Value::from_iter(rows),
        "mitigations": launch.verdicts,
        "running": launch.is_running(),
        "failed_requests": launch.failed,
        "hidden": hidden,
        "rebuilds": rebuilds(&summary.rebuilds, tally),
        "advice": Value::from_iter(summary.steps.iter().map(step)),
    });
    pretty(out, &document)
}

/// Its figures are not whole until it has ended.
fn coverage(launch: &Launch) -> Coverage {
    if launch.is_running() { launch.coverage.min(Coverage::Partial) } else { launch.coverage }
}

/// Null where an empty list would only mean that we don't know.
fn rebuilds(all: &[Rebuilds], tally: &Tally) -> Option<Value> {
    let each = all.iter().map(|rebuilds| {
        json!({
            "cause": rebuilds.cause.code(),
            "thread": rebuilds.thread.code(),
            "count": rebuilds.count,
            "tokens": rebuilds.tokens,
            "cost_usd": rebuilds.known_cost().map(Usd::dollars),
            "unpriced": rebuilds.unpriced,
        })
    });
    (!all.is_empty() || tally.rebuilt.unknown == 0).then(|| each.collect())
}

fn step(step: &Step) -> Value {
    let (mitigation, saves, is_recommended) = match step {
        Step::Update | Step::Habit(_) => (None, None, true),
        Step::Switch { mitigation, saves, list, .. } => {
            (Some(mitigation), Some(saves.dollars()), list.is_some())
        }
    };
    let text = steps::sentence(step);
    json!({"mitigation": mitigation, "saves_usd": saves, "recommended": is_recommended, "text": text})
}

pub fn report(mut out: impl Write, report: &Report) -> io::Result<()> {
    /// The groups can be many, so they are written as they are, without a copy.
    #[derive(Serialize)]
    struct ReportDocument<'a> {
        #[serde(flatten)]
        head: Value,
        #[serde(serialize_with = "groups")]
        groups: (Dimension, &'a [Group]),
    }
    let (grouping, [since, until]) = (&report.groupings[0], times::ends(&report.scope));
    let start = json!({
        "schema": SCHEMA,
        "by": dimension_name(grouping.by),
        "since": since,
        "until": until,
        "time_zone": times::zone(&report.scope.time_zone),
        "launches": report.launches,
    });
    let end = json!({
        "rebuilds": rebuilds(&report.rebuilds, &report.tally),
        "cautions": super::report::cautions(report),
    });
    let head = joined(joined(start, json!(TallyFigures::from(&report.tally))), end);
    serde_json::to_writer(
        &mut out,
        &ReportDocument { head, groups: (grouping.by, &grouping.groups) },
    )?;
    writeln!(out)
}

fn groups<S: Serializer>((by, groups): &(Dimension, &[Group]), out: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Keyed<'a> {
        key: &'a str,
        #[serde(flatten)]
        tally: TallyFigures,
        #[serde(skip_serializing_if = "Option::is_none")]
        versions: Option<Vec<&'a String>>,
    }
    out.collect_seq(groups.iter().map(|Group { key, tally, context }| {
        let versions = (*by == Dimension::Mitigation).then(|| context.iter().collect());
        Keyed { key, tally: tally.into(), versions }
    }))
}

pub fn advice(out: impl Write, advice: &Advice) -> io::Result<()> {
    let total = &advice.report.tally.total;
    let rating = |rating: &Rating| {
        json!({
            "mitigation": rating.mitigation,
            "saves_usd": rating.saves.map(Usd::dollars),
            "recommended": rating.counsel.is_recommended(),
            "text": advice::sentence(rating, total.cost),
            "in_use": rating.counsel.is_in_use(),
            "has_saved_usd": rating.has_saved.map(Usd::dollars),
        })
    };
    let document = json!({
        "schema": SCHEMA,
        "total": Figures::from(total),
        "advice": Value::from_iter(advice.ratings.iter().map(rating)),
        "export": advice::export_line(advice),
        "cautions": gaps_and_cautions(&advice.report),
    });
    pretty(out, &document)
}

pub fn list(mut out: impl Write, list: &[Listed], scope: &Scope) -> io::Result<()> {
    let launch = |Listed { launch, sessions, tally, lately, .. }: &Listed| {
        let TallyFigures { total, hidden, .. } = tally.into();
        let time =
            |time_ms: i64| times::local(time_ms, &scope.time_zone).strftime("%FT%T%:z").to_string();
        json!({
            "launch": launch.id,
            "kind": launch.kind,
            "started": time(launch.started_ms),
            "ended": launch.heard_ms.filter(|_| !launch.is_running()).map(time),
            "project": launch.project,
            "sessions": sessions,
            "running": launch.is_running(),
            "coverage": launch.coverage,
            "total": total,
            "hidden": hidden,
            "last_10_minutes_usd": lately.map(Usd::dollars),
        })
    };
    write!(out, r#"{{"schema":{SCHEMA},"launches":"#)?;
    serde_json::Serializer::new(&mut out).collect_seq(list.iter().map(launch))?;
    writeln!(out, "}}")
}

/// The fields of both objects.
fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}

pub fn pretty(mut out: impl Write, document: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, document)?;
    writeln!(out)
}
