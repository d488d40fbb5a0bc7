//! `meter last`: a summary, and why it cost what it did.

use std::cmp::Reverse;

use jiff::tz::TimeZone;

use super::bill::{hidden_table, parts_table};
use super::table::Table;
use super::text::{COMMAND, DIM, PLAIN, Screen, sections, unbroken};
use super::{advice, names, summary};
use crate::analysis::summary::matters;
use crate::model::figures::{counted, inert, money_if_known, tokens};
use crate::model::report::Detail;
use crate::model::{Code, Finding, Launch, Subject, Summary, Thread, Work};

const MAX_REBUILDS: usize = 8;
const LARGE_REBUILD_TOKENS: u64 = 5_000;
const MAX_LARGEST: usize = 3;

/// If the summary is that of a session, `launches` is how many it ran in.
pub fn text(
    summary: &Summary,
    launches: Option<usize>,
    time_zone: &TimeZone,
    screen: Screen,
) -> String {
    let Summary { launch, bill, findings, detail, .. } = summary;
    let footer = screen.paint(DIM, screen.paragraph(&footer(launch, launches, time_zone)));
    let failed =
        launch.failed.filter(|failed| *failed > 0).map(|failed| counted(failed, "request"));
    let failures =
        failed.map_or(String::new(), |failed| screen.paragraph(&format!("{failed} failed.")));
    if summary.rows.is_empty() {
        return sections([summary::line(summary, screen) + &failures, footer]);
    }
    let hidden =
        matters(bill, findings).then(|| hidden_table(findings, bill.total.cost).render(screen));
    let peak = screen.paragraph(&format!("Peak context: {} tokens.", tokens(detail.peak_context)));
    sections([
        summary::first_line(summary, screen),
        parts_table(bill, None).render(screen),
        hidden.unwrap_or_default(),
        summary::source_table(summary).render(screen),
        largest(summary, time_zone).render(screen),
        peak + &failures,
        advice::for_launch(summary, screen),
        summary::worked(launch, screen) + &summary::notes(summary, screen),
        footer,
    ])
}

/// The large rebuilds, and the most expensive turns and agents.
fn largest(Summary { detail, agents, .. }: &Summary, time_zone: &TimeZone) -> Table {
    let Detail { rebuilds, turns, .. } = detail;
    let times = rebuilds.iter().map(|(time, _)| time).chain(turns.values().map(|(time, _)| time));
    let mut days = times.map(|time| names::local(*time, time_zone).date());
    let is_one_day = days.next().is_none_or(|first| days.all(|day| day == first));
    let format = if is_one_day { "%R" } else { "%b %d %R" };
    let when = |time_ms: &i64| names::local(*time_ms, time_zone).strftime(format);
    let mut table = Table::new(&["largest", ""], &["tokens", "cost"], &["tokens"]);
    let mut add = |kind: &str, what: String, count: u64, cost| {
        table.add(vec![kind.to_owned(), what, tokens(count), money_if_known(cost)], PLAIN, 0.0);
    };

    let mut large =
        Vec::from_iter(rebuilds.iter().filter(|(_, r)| r.tokens >= LARGE_REBUILD_TOKENS));
    large.sort_by_key(|(_, rebuild)| Reverse((rebuild.cost, rebuild.tokens)));
    for (time_ms, Finding { subject, tokens, cost, .. }) in large.iter().take(MAX_REBUILDS) {
        let Subject::Rebuilds(thread, cause) = subject else { continue };
        let kind = if *thread == Thread::Main { "rebuild" } else { "agent rebuild" };
        add(kind, format!("{} {}", when(time_ms), names::cause(cause)), *tokens, *cost);
    }
    let mut turns = Vec::from_iter(turns.values());
    turns.sort_by_key(|(_, totals)| Reverse(totals.cost));
    let shown = if turns.len() > 1 { MAX_LARGEST } else { 0 };
    for (time_ms, totals) in turns.into_iter().take(shown) {
        let what = format!("{} {}", when(time_ms), counted(totals.requests, "request"));
        add("turn", what, totals.tokens(), Some(totals.cost));
    }
    for agent in agents.iter().take(MAX_LARGEST) {
        add("agent", names::agent(agent), agent.totals.tokens(), Some(agent.totals.cost));
    }
    table
}

fn footer(launch: &Launch, launches: Option<usize>, time_zone: &TimeZone) -> String {
    let started = names::local(launch.started_ms, time_zone).strftime("%F %R");
    let name = match launches {
        Some(launches @ 2..) => format!("Session {} in {launches} launches", launch.id),
        Some(_) => format!("Session {}", launch.id),
        None => format!("Launch {}", launch.id),
    };
    let mut text = format!("{name}, {started} {}", names::zone(time_zone));
    text.extend(
        launch.version.iter().map(|v| format!(", {}", unbroken(&format!("Claude Code {v}")))),
    );
    let folder = launch.folder.as_ref().or(launch.project.as_ref());
    text.extend(folder.map(|folder| format!(", in {}", names::folder(folder))));
    inert(&text).into_owned()
}

/// The command that goes on with the last conversation. It stays on one line, to be copied.
pub fn how_to_resume(launch: &Launch, work: &Work, screen: Screen) -> String {
    let named = work.requests.iter().filter(|request| !request.tags.session.is_empty());
    let session = named.max_by_key(|request| request.time_ms).map(|request| &request.tags.session);
    // The conversation has moved on without this session, and the note says where to.
    if launch.notes.iter().any(|note| note.code == Code::Background) {
        return String::new();
    }
    // An imported session has no folder, and may be from another machine.
    let (Some(session), Some(folder)) = (session, &launch.folder) else { return String::new() };
    let quoted = |word: &str| shlex::try_quote(&inert(word)).unwrap_or_default().into_owned();
    let folder = match names::folder(folder).strip_prefix("~/") {
        Some(rest) => format!("~/{}", quoted(rest)),
        None => quoted(folder),
    };
    let command = format!("cd {folder} && claude --resume {}", quoted(session));
    format!("  To resume: {}\n", screen.paint(COMMAND, command))
}
