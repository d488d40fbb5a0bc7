//! The JSON forms. They are a contract: fields may only be added.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::bill::guessed_price;
use super::report::{cautions, dimension_name, gaps_and_cautions, raw_name};
use super::{advice, names};
use crate::analysis::advice::Rating;
use crate::analysis::report::{Group, Report};
use crate::model::report::{Dimension, Listed, Scope};
use crate::model::{Bill, Code, Finding, Step, Subject, Summary, Totals, Usd};

const SCHEMA: u32 = 1;

/// An object with the fields of both.
fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}

fn figures(totals: &Totals) -> Value {
    json!({
        "requests": totals.requests,
        "cost_usd": totals.cost.dollars(),
        "input_tokens": totals.input_tokens,
        "output_tokens": totals.output_tokens,
        "cache_read_tokens": totals.cache_read_tokens,
        "cache_creation_tokens": totals.cache_creation_tokens,
    })
}

fn hidden(bill: &Bill) -> Value {
    let cost = bill.hidden().map(Usd::dollars);
    json!({"cost_usd": cost, "share": bill.hidden_share(), "unknown_requests": bill.unknown})
}

fn parts(bill: &Bill) -> Value {
    json!(BTreeMap::from(bill.parts().map(|(part, cost)| (part, cost.dollars()))))
}

/// `head`, and then the whole bill. `json!` would copy each of these values.
fn with_bill(mut head: Value, bill: &Bill) -> Value {
    let shares = json!({"share": bill.share(), "form": bill.form()});
    head["total"] = figures(&bill.total);
    head["agent_summary"] = joined(figures(&bill.summaries), shares);
    (head["hidden"], head["parts"]) = (hidden(bill), parts(bill));
    head
}

pub fn summary(out: impl Write, summary: &Summary) -> io::Result<()> {
    let Summary { launch, bill, rows, .. } = summary;
    let running = launch.is_running().then(|| Code::Running.into());
    let guessed = guessed_price(rows.keys().map(|[_, model]| model));
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.cost));
    let rows = rows.into_iter().map(|(names, totals)| {
        let [source, model] = names.each_ref().map(|name| (!name.is_empty()).then_some(name));
        joined(json!({"query_source": source, "model": model}), figures(totals))
    });
    let document = json!({
        "schema": SCHEMA,
        "launch": launch.id,
        "coverage": launch.final_coverage(),
        "notes": Vec::from_iter(running.iter().chain(&launch.notes).chain(&guessed)),
        "claude_version": launch.version,
        "rows": Vec::from_iter(rows),
        "mitigations": launch.verdicts,
        "running": launch.is_running(),
        "failed_requests": launch.failed,
        "rebuilds": rebuilds(&summary.findings, bill),
        "advice": Value::from_iter(summary.steps.iter().map(step)),
    });
    pretty(out, &with_bill(document, bill))
}

/// Null where an empty list would only mean that we don't know.
fn rebuilds(findings: &[Finding], bill: &Bill) -> Option<Vec<Value>> {
    let all = findings.iter().filter_map(|Finding { subject, count, tokens, cost, unpriced }| {
        let Subject::Rebuilds(thread, cause) = subject else { return None };
        Some(json!({
            "cause": cause,
            "thread": thread,
            "count": count,
            "tokens": tokens,
            "cost_usd": cost.map(Usd::dollars),
            "unpriced": unpriced,
        }))
    });
    Some(Vec::from_iter(all)).filter(|all| !all.is_empty() || bill.unknown == 0)
}

fn step(step: &Step) -> Value {
    let (mitigation, saves, is_recommended) = match step {
        Step::Update(_) | Step::Habit(_) => (None, None, true),
        Step::Pauses { saves, .. } => (None, Some(saves.dollars()), true),
        Step::Switch { mitigation, saves, list, .. } => {
            (Some(mitigation), Some(saves.dollars()), list.is_some())
        }
    };
    let text = advice::sentence(step);
    json!({"mitigation": mitigation, "saves_usd": saves, "recommended": is_recommended, "text": text})
}

pub fn report(out: impl Write, report: &Report, top: usize) -> io::Result<()> {
    let (grouping, [since, until]) = (&report.groupings[0], names::ends(&report.scope));
    let previous = report.previous.as_ref().map(|previous| &previous.spending.bill);
    let head = json!({
        "schema": SCHEMA,
        "by": dimension_name(grouping.by),
        "since": since,
        "until": until,
        "time_zone": names::zone(&report.scope.time_zone),
        "launches": report.launches,
        "rebuilds": rebuilds(&report.spending.findings(), &report.spending.bill),
        "cautions": cautions(report),
        "previous": previous.map(|bill| json!({"total": figures(&bill.total), "parts": parts(bill)})),
    });
    let [groups, _] = grouping.costliest(top);
    let groups = groups.into_iter().map(|(key, Group { bill, context })| {
        let mut names = json!({"key": raw_name(key)});
        if grouping.by == Dimension::Mitigation {
            names["versions"] = json!(context);
        }
        with_bill(names, bill)
    });
    with_list(out, &with_bill(head, &report.spending.bill), "groups", groups)
}

pub fn advice(out: impl Write, report: &Report) -> io::Result<()> {
    let (advice, total) = (&report.advice, &report.spending.bill.total);
    let rating = |rating: &Rating| {
        json!({
            "mitigation": rating.switch.name,
            "saves_usd": rating.saves.map(Usd::dollars),
            "recommended": rating.objection.is_none(),
            "text": advice::verdict(rating, total.cost),
            "in_use": rating.is_in_use,
            "has_saved_usd": rating.has_saved.map(Usd::dollars),
        })
    };
    let document = json!({
        "schema": SCHEMA,
        "total": figures(total),
        "advice": Value::from_iter(advice.ratings.iter().map(rating)),
        "export": advice::export_line(advice),
        "cautions": gaps_and_cautions(report),
    });
    pretty(out, &document)
}

pub fn list(out: impl Write, list: &[Listed], scope: &Scope) -> io::Result<()> {
    let launch = |Listed { launch, sessions, bill, lately, .. }: &Listed| {
        let time =
            |time_ms: i64| names::local(time_ms, &scope.time_zone).strftime("%FT%T%:z").to_string();
        json!({
            "launch": launch.id,
            "kind": launch.kind,
            "started": time(launch.started_ms),
            "ended": if launch.is_running() { None } else { launch.heard_ms.map(time) },
            "project": launch.project,
            "sessions": sessions,
            "running": launch.is_running(),
            "coverage": launch.final_coverage(),
            "total": figures(&bill.total),
            "hidden": hidden(bill),
            "last_10_minutes_usd": lately.map(Usd::dollars),
        })
    };
    with_list(out, &json!({"schema": SCHEMA}), "launches", list.iter().map(launch))
}

/// The object `head`, with a list as one more field. That can be long, so it is never held whole.
fn with_list(
    mut out: impl Write,
    head: &Value,
    name: &str,
    items: impl Iterator<Item: Serialize>,
) -> io::Result<()> {
    write!(out, "{},\"{name}\":", head.to_string().strip_suffix('}').unwrap_or_default())?;
    serde_json::Serializer::new(&mut out).collect_seq(items)?;
    writeln!(out, "}}")
}

pub fn pretty(mut out: impl Write, document: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, document)?;
    writeln!(out)
}
