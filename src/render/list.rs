//! `meter list`: launches, one a line.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::figures::{counted, grouped, money, money_if_known};
use super::summary::hidden_share;
use super::table::Table;
use super::text::{DIM, GOOD, PLAIN, Screen, inert, sections};
use super::{names, times};
use crate::analysis::findings::guesses_matter;
use crate::model::report::{Listed, Scope};
use crate::model::{Coverage, Launch, LaunchKind, Tally};

/// Of ended launches, so that the list stays on one screen.
const MAX_LINES: usize = 16;

/// One launch, or the `-p` runs of one project with the newest of them.
struct ListRow<'a> {
    launch: &'a Launch,
    runs: u64,
    tally: Tally,
    is_partial: bool,
    is_guess: bool,
}

/// If `list` is the dearest `of_how_many` launches, none is folded or left out.
pub fn text(
    list: &[Listed],
    scope: &Scope,
    of_how_many: Option<usize>,
    now_ms: i64,
    screen: Screen,
) -> String {
    let shows_all = of_how_many.is_some();
    let (running, mut ended): (Vec<&Listed>, Vec<_>) =
        list.iter().partition(|l| l.lately.is_some());
    ended.retain(|l| {
        shows_all || l.tally.total.requests > 0 || l.launch.coverage != Coverage::Complete
    });
    let mut lines = lines(&ended, !shows_all && ended.len() > MAX_LINES);
    let left_out = if shows_all { Vec::new() } else { lines.split_off(MAX_LINES.min(lines.len())) };

    let (figures, minor) = (["length", "cost", "hidden", "10 min"], &["length", "started"]);
    let mut now = Table::new(&["running", "started", "project"], &figures, minor);
    for listed in &running {
        let mut cells = cells(&line(listed), now_ms, &scope.time_zone);
        cells.push(money(listed.lately.unwrap_or_default()));
        now.add(cells, GOOD, 0.0);
    }
    let mut past = Table::new(&["launch", "started", "project"], &figures[..3], minor);
    for line in &lines {
        past.add(cells(line, now_ms, &scope.time_zone), PLAIN, 0.0);
    }

    let mut hints = Vec::new();
    let any = |test: fn(&ListRow) -> bool| {
        lines.iter().any(test) || running.iter().any(|listed| test(&line(listed)))
    };
    if any(|line| line.is_partial) {
        hints.push("* Partial.".to_owned());
    }
    if any(|line| line.is_guess) {
        hints.push("? Claude Code may have guessed the model's price.".to_owned());
    }
    if !left_out.is_empty() {
        let older = counted(left_out.iter().map(|line| line.runs).sum(), "older launch");
        hints.push(format!("{older} left out; narrow the range, or use `--top N`."));
    }
    hints.push("For one of them: `claude-metered meter last --launch ID`".to_owned());
    let launches = match of_how_many.filter(|all| *all > list.len()) {
        Some(all) => format!("The dearest {} of {}", list.len(), counted(all as u64, "launch")),
        None => counted(list.len() as u64, "launch"),
    };
    let title = format!("{launches} {}", inert(&times::scope(scope)));
    sections([
        screen.paint(DIM, screen.headline(&title)),
        now.render_wide(screen),
        past.render_wide(screen),
        hints.iter().map(|hint| screen.paragraph(&screen.prose(hint))).collect(),
    ])
}

fn line(Listed { launch, tally, guessed, .. }: &Listed) -> ListRow<'_> {
    let is_partial = launch.coverage == Coverage::Partial && launch.kind != LaunchKind::Import;
    ListRow {
        launch,
        runs: 1,
        tally: *tally,
        is_partial,
        is_guess: guesses_matter(*guessed, tally),
    }
}

fn lines<'a>(ended: &[&'a Listed], folds: bool) -> Vec<ListRow<'a>> {
    let (mut lines, mut places) = (Vec::<ListRow>::new(), BTreeMap::new());
    for listed in ended {
        let line = line(listed);
        let place = match folds && listed.is_headless {
            true => *places.entry(&listed.launch.project).or_insert(lines.len()),
            false => lines.len(),
        };
        match lines.get_mut(place) {
            Some(folded) => {
                folded.runs += 1;
                folded.tally += &line.tally;
                folded.is_partial |= line.is_partial;
                folded.is_guess |= line.is_guess;
            }
            None => lines.push(line),
        }
    }
    lines
}

fn cells(line: &ListRow, now_ms: i64, time_zone: &TimeZone) -> Vec<String> {
    let ListRow { launch, runs, tally, .. } = line;
    let name = match runs {
        1 => names::short_id(&launch.id).to_owned(),
        _ => format!("{} -p runs", grouped(*runs)),
    };
    let project = match &launch.project {
        None if launch.kind == LaunchKind::Import => "(imported)".to_owned(),
        project => project.as_deref().map(names::folder).unwrap_or_default(),
    };
    let end_ms = if launch.is_running() { Some(now_ms) } else { launch.heard_ms };
    let length = end_ms.filter(|_| *runs == 1).map(|end| times::length(end - launch.started_ms));
    let is_measured =
        tally.total.requests > 0 || (launch.coverage != Coverage::None && launch.counted == 0);
    vec![
        name + if line.is_partial { "*" } else { "" },
        times::start(launch.started_ms, now_ms, time_zone),
        project,
        length.unwrap_or_default(),
        money_if_known(is_measured.then_some(tally.total.cost))
            + if line.is_guess { "?" } else { "" },
        hidden_share(tally),
    ]
}
