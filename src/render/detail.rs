//! `meter last`: a summary, and why it cost what it did.

use std::cmp::Reverse;

use jiff::tz::TimeZone;

use super::figures::{counted, money, money_if_known, tokens};
use super::table::Table;
use super::text::{DIM, PLAIN, Screen, inert, sections, unbroken};
use super::{names, steps, summary, times};
use crate::model::{Detail, Launch, Rebuilds, Split, Summary, Thread};

const MAX_REBUILDS: usize = 8;
const LARGE_REBUILD_TOKENS: u64 = 5_000;
const MAX_DEAREST: usize = 3;

/// If the summary is that of a session, `launches` is how many it ran in.
pub fn last(
    summary: &Summary,
    detail: &Detail,
    launches: Option<usize>,
    time_zone: &TimeZone,
    screen: Screen,
) -> String {
    let footer = screen.paint(DIM, screen.paragraph(&footer(&summary.launch, launches, time_zone)));
    if summary.rows.is_empty() {
        return sections([
            summary::line(summary, screen) + &failures(&summary.launch, screen),
            footer,
        ]);
    }
    let hidden = summary::beside_sources(&summary.tally, &summary.findings, screen);
    sections([
        summary::first_line(summary, screen),
        hidden,
        summary::source_table(summary).render(screen),
        tokens_paragraph(summary, detail, screen) + &failures(&summary.launch, screen),
        dearest(detail, time_zone, screen),
        steps::text(summary, screen),
        summary::held(&summary.launch, screen) + &summary::notes(summary, screen),
        footer,
    ])
}

fn tokens_paragraph(summary: &Summary, detail: &Detail, screen: Screen) -> String {
    let Split { cache_reads, cache_writes, input, output, unknown } = detail.split;
    let mut parts = vec![
        ("cache reads", cache_reads),
        ("cache writes", cache_writes),
        ("input", input),
        ("output", output),
    ];
    parts.sort_by_key(|(_, cost)| Reverse(*cost));
    if unknown == summary.tally.total.cost {
        parts.clear();
    } else if unknown.0 > 0 {
        parts.push(("not split", unknown));
    }
    let part = |(name, cost)| unbroken(&format!("{name} {}", money(cost)));
    let split = parts.into_iter().map(part).collect::<Vec<_>>().join(", ");
    let split =
        if split.is_empty() { split } else { screen.paragraph(&format!("Spent on {split}.")) };
    split + &screen.paragraph(&format!("Peak context: {} tokens.", tokens(detail.peak_context)))
}

fn failures(launch: &Launch, screen: Screen) -> String {
    match launch.failed {
        Some(failed @ 1..) => screen.paragraph(&format!("{} failed.", counted(failed, "request"))),
        _ => String::new(),
    }
}

/// The large rebuilds, and the dearest turns and agents.
fn dearest(detail: &Detail, time_zone: &TimeZone, screen: Screen) -> String {
    let Detail { rebuilds, turns, agents, .. } = detail;
    let times =
        rebuilds.iter().map(|(time, _)| *time).chain(turns.iter().map(|turn| turn.started_ms));
    let mut days = times.map(|time| times::local(time, time_zone).date());
    let is_one_day = days.next().is_none_or(|first| days.all(|day| day == first));
    let when = |time_ms: i64| match is_one_day {
        true => times::local(time_ms, time_zone).strftime("%R").to_string(),
        false => times::day_and_time(time_ms, time_zone),
    };

    let mut table = Table::new(&["dearest", ""], &["tokens", "cost"], &["tokens"]);
    let mut add = |kind: &str, what: String, count: u64, cost| {
        table.add(vec![kind.to_owned(), what, tokens(count), money_if_known(cost)], PLAIN, 0.0);
    };
    let mut large = rebuilds.iter().filter(|(_, rebuild)| rebuild.tokens >= LARGE_REBUILD_TOKENS);
    for (time_ms, rebuild) in large.by_ref().take(MAX_REBUILDS) {
        let Rebuilds { thread, cause, .. } = rebuild;
        let kind = if *thread == Thread::Main { "rebuild" } else { "agent rebuild" };
        let what = format!("{} {}", when(*time_ms), names::cause(cause));
        add(kind, what, rebuild.tokens, rebuild.known_cost());
    }
    let rest: Vec<&Rebuilds> = large.map(|(_, rebuild)| rebuild).collect();
    if !rest.is_empty() {
        let (count, cost) = (rest.iter().map(|r| r.tokens), rest.iter().map(|r| r.known_cost()));
        add("rebuilds", format!("{} more", rest.len()), count.sum(), cost.sum());
    }
    for turn in turns.iter().take(MAX_DEAREST).filter(|_| turns.len() > 1) {
        let what =
            format!("{} {}", when(turn.started_ms), counted(turn.totals.requests, "request"));
        add("turn", what, turn.totals.tokens(), Some(turn.totals.cost));
    }
    for agent in agents.iter().take(MAX_DEAREST) {
        let id = &agent.id[..agent.id.floor_char_boundary(7)];
        let what = format!("{} {id}", agent.type_name).trim_start().to_owned();
        add("agent", what, agent.totals.tokens(), Some(agent.totals.cost));
    }
    table.render(screen)
}

fn footer(launch: &Launch, launches: Option<usize>, time_zone: &TimeZone) -> String {
    let started = times::local(launch.started_ms, time_zone).strftime("%F %R");
    let name = match launches {
        Some(launches @ 2..) => format!("Session {} in {launches} launches", launch.id),
        Some(_) => format!("Session {}", launch.id),
        None => format!("Launch {}", launch.id),
    };
    let facts = [
        Some(format!("{name}, {started} {}", times::zone(time_zone))),
        launch.version.as_ref().map(|version| unbroken(&format!("Claude Code {version}"))),
        launch
            .folder
            .as_ref()
            .or(launch.project.as_ref())
            .map(|f| format!("in {}", names::folder(f))),
    ];
    inert(&facts.into_iter().flatten().collect::<Vec<_>>().join(", ")).into_owned()
}
