//! Tells the user each time that a launch or a background session has spent another step.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::mem;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::files;
use crate::claude::{agents, sources};
use crate::model::figures::{duration, inert, money, percent};
use crate::model::{Code, LATELY_MS, Launch, Note, Request, Tags, Thread, Usd};
use crate::process::{self, terminal};

/// A background session's first event can come this long after its launch has ended.
const OFFER_LIFETIME: Duration = Duration::from_secs(60);
const UNFINISHED: &str = "did not finish, and was left running";

/// What the user has asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    step: Usd,
    command: Option<String>,
    terminal: Option<PathBuf>,
}

impl Alert {
    pub fn new(step: Usd, command: Option<String>) -> Self {
        Self { step, command, terminal: terminal::path() }
    }

    /// A session that this launch sends to the background may report to the port of another. The
    /// offer tells that port's holder, for as long as the result lives and a moment longer.
    pub(super) fn offer(&self, launch: &str) -> io::Result<File> {
        files::replace(&offer_path(launch)?, &serde_json::to_string(self)?)
    }

    pub(super) fn withdraw_offer(launch: &str) {
        let _ = offer_path(launch).and_then(fs::remove_file);
    }

    /// The newest offer that still stands. It removes those that don't.
    pub(super) fn on_offer() -> Option<Self> {
        let read = |path: PathBuf| -> Option<(SystemTime, Self)> {
            let file = File::open(&path).ok()?;
            let made = file.metadata().ok()?.modified().ok()?;
            if made.elapsed().is_ok_and(|age| age > OFFER_LIFETIME)
                && file.try_lock_shared().is_ok()
            {
                let _ = fs::remove_file(path);
                return None;
            }
            Some((made, serde_json::from_reader(BufReader::new(file)).ok()?))
        };
        let newest =
            files::list("alerts", "", ".json").filter_map(read).max_by_key(|(made, _)| *made);
        newest.map(|(_, alert)| alert)
    }

    /// Returns what went wrong with the user's command.
    fn raise(&self, message: &str) -> Option<String> {
        terminal::ring(self.terminal.as_deref());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", self.command.as_ref()?, "claude-metered", message]);
        match process::ask(&mut command) {
            Ok(Some((true, _))) => None,
            Ok(Some((false, _))) => Some("failed".into()),
            Ok(None) => Some(UNFINISHED.into()),
            Err(error) => Some(format!("could not start: {error}")),
        }
    }
}

fn offer_path(launch: &str) -> io::Result<PathBuf> {
    Ok(files::folder("alerts")?.join(format!("{launch}.json")))
}

/// What one row has spent, towards its next alert.
#[derive(Serialize, Deserialize)]
pub struct Watch {
    alert: Alert,
    total: Usd,
    /// What each agent, and each other source, has spent since the last alert.
    spenders: BTreeMap<String, (Tags, Usd)>,
    /// When that spending began and ended.
    span_ms: Option<(i64, i64)>,
    raised_ms: i64,
    /// The alerts that are being raised, each on a thread of its own.
    #[serde(skip)]
    raising: Vec<Receiver<Option<String>>>,
}

impl Watch {
    pub fn new(alert: Alert) -> Self {
        let (total, spenders, span_ms, raised_ms, raising) = Default::default();
        Self { alert, total, spenders, span_ms, raised_ms, raising }
    }

    /// Counts the requests of one export, which raises at most one alert.
    pub fn add(&mut self, requests: &[Request], row: &mut Launch) {
        let steps_before = self.total.0 / self.alert.step.0;
        for request @ Request { tags, totals, time_ms, .. } in requests {
            self.total += totals.cost;
            let spender = self.spenders.entry(spender(tags));
            spender.or_insert_with(|| (Tags::clone(tags), Usd(0))).1 += totals.cost;
            let (first, last) = self.span_ms.unwrap_or((i64::MAX, i64::MIN));
            self.span_ms = Some((first.min(request.started_ms()), last.max(*time_ms)));
        }
        let Some((first_ms, last_ms)) = self.span_ms else { return };
        if self.total.0 / self.alert.step.0 > steps_before {
            (self.span_ms, self.raised_ms) = (None, last_ms);
            self.raise(last_ms - first_ms, row);
        } else if last_ms - self.raised_ms > LATELY_MS {
            // Only new work takes it off the status line, so a user who was away still sees it.
            row.remove_notes(|note| note.code == Code::Alert);
        }
        self.settle(Instant::now(), false, row);
    }

    fn raise(&mut self, span_ms: i64, row: &mut Launch) {
        let spenders = mem::take(&mut self.spenders);
        let spent: Usd = spenders.values().map(|(_, cost)| *cost).sum();
        let top = spenders.into_iter().max_by_key(|(_, (_, cost))| *cost);
        let Some((name, (tags, cost))) = top else { return };

        let mut text = format!("Est. {} spent", money(self.total));
        if let Some(project) = row.project.as_ref().and_then(|path| path.rsplit('/').next()) {
            text += &format!(" in {project}");
        }
        let amount = if spent == self.total { "all".into() } else { money(spent) };
        text += &format!(", {amount} of it in {}", duration(span_ms));
        if span_ms >= 60_000 {
            text += &format!(" ({}/h)", money(spent.per_hour(span_ms)));
        }
        text += &format!(", {} of that by {name}.", percent(cost.share_of(spent)));
        row.add_note(Note::new(Code::Alert, &text));

        let (alert, (result, raising)) = (self.alert.clone(), mpsc::channel());
        let message = move || agents::with_description(&text, &tags.session, &tags.agent);
        let raise = move || result.send(alert.raise(&inert(&message())));
        if thread::Builder::new().spawn(raise).is_ok() {
            self.raising.push(raising);
        }
    }

    /// Notes a command that has gone wrong by the deadline. If this `is_last` time that we ask,
    /// so has one that is still running.
    pub fn settle(&mut self, deadline: Instant, is_last: bool, row: &mut Launch) {
        for raising in mem::take(&mut self.raising) {
            let wait = deadline.saturating_duration_since(Instant::now());
            let problem = match raising.recv_timeout(wait) {
                Ok(None) => continue,
                Ok(Some(problem)) => problem,
                Err(_) if is_last => UNFINISHED.into(),
                Err(_) => {
                    self.raising.push(raising);
                    continue;
                }
            };
            let text = format!("The command in CLAUDE_METERED_ALERT_COMMAND {problem}.");
            row.add_note(Note::new(Code::AlertCommand, text));
        }
    }
}

fn spender(tags: &Tags) -> String {
    match sources::thread(&tags.source) {
        _ if !tags.agent.is_empty() => agents::by_id(&tags.agent),
        Some(Thread::Main) => "the main conversation".to_owned(),
        _ => sources::label(&tags.source).to_owned(),
    }
}
