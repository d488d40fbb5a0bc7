//! `meter list`: launches, one a line.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::bill::hidden_share;
use super::names;
use super::table::Table;
use super::text::{DIM, GOOD, PLAIN, Screen, sections};
use crate::model::figures::{counted, duration, grouped, inert, money_if_known, short_id};
use crate::model::report::{Listed, Scope};
use crate::model::{Bill, Coverage, Launch, LaunchKind};

/// Of ended launches, so that the list stays on one screen.
const MAX_LINES: usize = 16;
/// Further from now than this, the year matters more than the time.
const HALF_A_YEAR_MS: u64 = 182 * 86_400_000;

/// One launch, or the `-p` runs of one project with the newest of them.
struct ListRow<'a> {
    launch: &'a Launch,
    runs: u64,
    bill: Bill,
    is_partial: bool,
    is_guess: bool,
}

/// If `list` is the costliest `of_how_many` launches, none is folded or left out.
pub fn text(list: &[Listed], of_how_many: Option<usize>, scope: &Scope, screen: Screen) -> String {
    let (running, mut ended): (Vec<_>, Vec<_>) = list.iter().partition(|l| l.launch.is_running());
    let room = if of_how_many.is_some() { usize::MAX } else { MAX_LINES };
    if of_how_many.is_none() {
        ended.retain(|l| l.bill.total.requests > 0 || l.launch.coverage != Coverage::Complete);
    }
    let (live, mut lines) = (rows(&running, false), rows(&ended, ended.len() > room));
    let left_out: u64 = lines.drain(room.min(lines.len())..).map(|line| line.runs).sum();

    let (figures, minor) = (["length", "cost", "hidden", "10 min"], &["length", "started"]);
    let mut now = Table::new(&["running", "started", "project"], &figures, minor);
    for (line, listed) in live.iter().zip(running) {
        let lately = vec![money_if_known(listed.lately)];
        now.add([cells(line, &scope.time_zone), lately].concat(), GOOD, 0.0);
    }
    let mut past = Table::new(&["launch", "started", "project"], &figures[..3], minor);
    lines.iter().for_each(|line| past.add(cells(line, &scope.time_zone), PLAIN, 0.0));

    let any = |test: fn(&ListRow) -> bool| lines.iter().chain(&live).any(test);
    let older = counted(left_out, "older launch");
    let hints = [
        (any(|line| line.is_partial), "* Partial."),
        (any(|line| line.is_guess), "? Claude Code may have guessed the model's price."),
        (left_out > 0, &format!("{older} left out; narrow the range, or use `--top N`.")),
        (true, "To see one, and how to resume it: `claude-metered meter last ID`"),
    ];
    let hints = hints.iter().filter(|(applies, _)| *applies);
    let launches = match of_how_many.filter(|all| *all > list.len()) {
        Some(all) => format!("The costliest {} of {}", list.len(), counted(all as u64, "launch")),
        None => counted(list.len() as u64, "launch"),
    };
    let title = format!("{launches} {}", inert(&names::scope(scope)));
    sections([
        screen.paint(DIM, screen.headline(&title)),
        now.render_wide(screen),
        past.render_wide(screen),
        hints.map(|(_, hint)| screen.paragraph(&screen.prose(hint))).collect(),
    ])
}

fn rows<'a>(list: &[&'a Listed], folds: bool) -> Vec<ListRow<'a>> {
    let (mut rows, mut places) = (Vec::new(), BTreeMap::new());
    for Listed { launch, bill, is_headless, .. } in list {
        let mut place = rows.len();
        if folds && *is_headless {
            place = *places.entry(&launch.project).or_insert(place);
        }
        if place == rows.len() {
            let (runs, bill, is_partial, is_guess) = Default::default();
            rows.push(ListRow { launch, runs, bill, is_partial, is_guess });
        }
        let row = &mut rows[place];
        row.runs += 1;
        row.bill += *bill;
        row.is_partial |= launch.coverage == Coverage::Partial && launch.kind != LaunchKind::Import;
        row.is_guess |= bill.is_guess();
    }
    rows
}

fn cells(line: &ListRow, time_zone: &TimeZone) -> Vec<String> {
    let ListRow { launch, runs, bill, .. } = line;
    let name = match runs {
        1 => short_id(&launch.id).to_owned(),
        _ => format!("{} -p runs", grouped(*runs)),
    };
    let project = match &launch.project {
        None if launch.kind == LaunchKind::Import => "(imported)".to_owned(),
        project => project.as_deref().map(names::folder).unwrap_or_default(),
    };
    let now_ms = Timestamp::now().as_millisecond();
    let is_recent = now_ms.abs_diff(launch.started_ms) < HALF_A_YEAR_MS;
    let started = names::local(launch.started_ms, time_zone);
    let end_ms = if launch.is_running() { Some(now_ms) } else { launch.heard_ms };
    let length =
        if *runs == 1 { end_ms.map(|end| duration(end - launch.started_ms)) } else { None };
    let is_measured =
        bill.total.requests > 0 || (launch.coverage != Coverage::None && launch.counted == 0);
    vec![
        name + if line.is_partial { "*" } else { "" },
        started.strftime(if is_recent { "%b %d %R" } else { "%F" }).to_string(),
        project,
        length.unwrap_or_default(),
        money_if_known(is_measured.then_some(bill.total.cost))
            + if line.is_guess { "?" } else { "" },
        hidden_share(bill),
    ]
}
