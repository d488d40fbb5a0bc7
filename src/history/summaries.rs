//! Finds one launch or one session, and sums it up from its requests.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use jiff::ZonedDateTime;

use super::History;
use super::requests::NO_LAUNCH;
use crate::analysis::advice;
use crate::analysis::spending::Spending;
use crate::analysis::summary::{Context, summarise};
use crate::model::report::Scope;
use crate::model::{Coverage, Launch, LaunchKind, Summary, Work};

/// The requests of a launch or a session, with what history knows around them.
pub struct Found {
    pub launch: Launch,
    pub work: Work,
    pub context: Context,
    /// For a session, how many launches it ran in.
    pub launches: Option<usize>,
}

const STARTS_WITH: &str = "BETWEEN ?1 AND ?1 || x'ff'";

impl History {
    /// The user's own launch that ended last and has something to show, or else a running one.
    pub fn last(&self) -> Result<Option<Found>> {
        let has_requests = "EXISTS (SELECT 1 FROM usage WHERE launch = id)";
        let ended = format!(
            "ended_order IS NOT NULL AND kind = 'direct' AND (coverage != 'complete' OR {has_requests})
             ORDER BY ended_order DESC LIMIT 1"
        );
        let running = format!(
            "journal IS NOT NULL AND kind = 'direct' AND {has_requests} ORDER BY +started_ms DESC LIMIT 1"
        );
        let found = match self.launches_where(&ended, [])?.pop() {
            None => self.launches_where(&running, [])?.pop(),
            found => found,
        };
        found.map(|(id, launch)| self.whole_launch(id, launch)).transpose()
    }

    /// The launch or the session whose id is, or starts with, `start`.
    pub fn find(&self, start: &str) -> Result<Option<Found>> {
        let by_name = format!("name {STARTS_WITH} ORDER BY name LIMIT 2");
        let mut launches = self.launches_where(&by_name, [start])?;
        let mut sessions = self.sessions_starting_with(start)?;
        let names = launches.iter().map(|(_, launch)| &launch.id);
        let ids: BTreeSet<String> = names.chain(&sessions).cloned().collect();
        if ids.len() > 1 && !ids.contains(start) {
            bail!("the ids of several launches or sessions start with `{start}`");
        }
        launches.retain(|(_, launch)| Some(&launch.id) == ids.first());
        sessions.retain(|session| Some(session) == ids.first());
        match (sessions.pop(), launches.pop()) {
            (Some(session), row) => self.whole_session(session, row),
            (None, launch) => launch.map(|(id, launch)| self.whole_launch(id, launch)).transpose(),
        }
    }

    pub fn summary(&self, found: &Found) -> Summary {
        summarise(found.launch.clone(), &found.work, &found.context, || self.recent())
    }

    pub(super) fn recent(&self) -> Option<Spending> {
        let now = ZonedDateTime::now();
        let first =
            now.saturating_sub(jiff::Span::new().days(advice::DAYS - 1)).start_of_day().ok()?;
        let since_ms = Some(first.timestamp().as_millisecond());
        let scope =
            Scope { since_ms, before_ms: None, time_zone: now.time_zone().clone(), project: None };
        Some(self.advice(&scope, "").ok()?.report.spending)
    }

    /// The first and the last such session.
    fn sessions_starting_with(&self, start: &str) -> Result<Vec<String>> {
        let mut sessions = Vec::new();
        for end in ["min", "max"] {
            let select = format!("SELECT {end}(session) FROM requests WHERE session {STARTS_WITH}");
            let found: Option<String> =
                self.connection.query_row(&select, [start], |row| row.get(0))?;
            sessions.extend(found);
        }
        Ok(sessions)
    }

    pub(super) fn whole_launch(&self, id: i64, launch: Launch) -> Result<Found> {
        let mut select =
            self.connection.prepare("SELECT DISTINCT session FROM usage WHERE launch = ?")?;
        let sessions = select.query_map([id], |row| row.get(0))?;
        let (mut work, mut context) = (Work::default(), self.context([])?);
        for session in sessions.collect::<rusqlite::Result<Vec<String>>>()? {
            for (owner, part) in self.session(&session, id)? {
                if owner == id { &mut work } else { &mut context.work }.append(part);
            }
        }
        Ok(Found { launch, work, context, launches: None })
    }

    /// As one launch: the newest that it ran in, with the gaps of them all. A background session
    /// has a `row` of its name, which also holds what it did after a `/clear`.
    fn whole_session(&self, session: String, row: Option<(i64, Launch)>) -> Result<Option<Found>> {
        let (mut work, mut launches) = (Work::default(), Vec::new());
        if let Some((id, launch)) = row {
            let found = self.whole_launch(id, launch)?;
            work.compactions = found.context.work.compactions;
            work.requests = found.work.requests;
            work.requests.retain(|request| request.tags.session != session);
        }
        for (id, part) in self.session(&session, NO_LAUNCH)? {
            launches.extend(self.launches_where("id = ?", [id])?.into_iter().map(|(_, l)| l));
            work.append(part);
        }
        launches.sort_by_key(|launch| launch.started_ms);
        let (count, Some(mut launch)) = (launches.len(), launches.pop()) else { return Ok(None) };
        for earlier in launches {
            let gaps =
                earlier.notes.into_iter().filter(|note| note.coverage() < Coverage::Complete);
            for note in gaps {
                if !launch.notes.contains(&note) {
                    launch.add_note(note);
                }
            }
            launch.coverage = launch.coverage.min(earlier.coverage);
        }
        if launch.kind != LaunchKind::Background || count > 1 {
            let times = work.requests.iter().map(|request| request.started_ms());
            launch.started_ms = times.min().unwrap_or(launch.started_ms);
            // A launch does not tell its sessions' failures apart.
            launch.failed = None;
        }
        launch.id = session;
        Ok(Some(Found { launch, work, context: self.context([])?, launches: Some(count) }))
    }

    /// All that history has of these sessions.
    pub(super) fn context<'a>(
        &self,
        sessions: impl IntoIterator<Item = &'a str>,
    ) -> Result<Context> {
        let mut context = Context { work: Work::default(), rates: self.known_rates()? };
        for session in sessions.into_iter().filter(|session| !session.is_empty()) {
            for part in self.session(session, NO_LAUNCH)?.into_values() {
                context.work.append(part);
            }
        }
        Ok(context)
    }
}
