//! Sums up a launch for `meter list`.

use std::collections::BTreeSet;

use super::findings::is_guessed;
use crate::claude::sources;
use crate::model::report::{Cell, Listed};
use crate::model::{Launch, LaunchKind, Tally, Usd};

#[derive(Default)]
pub struct Lister {
    sessions: BTreeSet<String>,
    tally: Tally,
    has_interface: bool,
    guessed: Usd,
}

impl Lister {
    pub fn add(&mut self, cell: &Cell) {
        if !cell.session.is_empty() && !self.sessions.contains(cell.session) {
            self.sessions.insert(cell.session.to_owned());
        }
        self.tally.add(sources::purpose(cell.source), cell.totals, cell.rebuilt);
        self.has_interface |= sources::is_interactive(cell.source);
        if is_guessed(cell.model) {
            self.guessed += cell.totals.cost;
        }
    }

    pub fn finish(self, launch: Launch, lately: Option<Usd>) -> Listed {
        let is_headless = !self.has_interface && launch.kind != LaunchKind::Background;
        let Self { sessions, tally, guessed, .. } = self;
        Listed { launch, sessions, tally, is_headless, guessed, lately }
    }
}
