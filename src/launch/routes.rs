//! Which collector gets the exports of each session.
//!
//! In the service's environment, our address beats the one that a session's own settings name. So
//! for each session we work out where it would have sent its logs without us.

use std::collections::BTreeMap;
use std::path::Path;

use hyper::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::files;
use crate::claude::arguments::Arguments;
use crate::claude::client::Client;
use crate::claude::config::{Config, Origin};
use crate::claude::settings;
use crate::claude::undocumented::{self, Dispatch};
use crate::claude::{collector, telemetry};
use crate::model::{Code, Event, Note};
use crate::otlp::{Collector, Target};

/// A process reads its settings up to this long before its first event.
const START_UP_MS: i64 = 2_000;

#[derive(Default, Serialize, Deserialize)]
pub struct Routes {
    /// That of the launch's own client, and of a session that the service's files don't describe.
    own: Option<Collector>,
    /// By the id of a background session's ledger.
    by_ledger: BTreeMap<String, Option<Target>>,
}

/// A session, as it would be without us.
struct Bare {
    arguments: Arguments,
    config: Config,
}

/// The first event that we get from a process, and the headers of its export.
#[derive(Clone, Copy)]
pub struct First<'a> {
    pub event: &'a Event,
    pub headers: &'a HeaderMap,
}

impl Bare {
    /// A file can change or go in the seconds before a session's first export.
    fn has_read_other_settings(&self, First { event, headers }: First) -> bool {
        let Self { arguments, config } = self;
        let has_flag_file = config.files.iter().any(|file| file.origin == Origin::Flag);
        if arguments.has(&["--settings"]) && !has_flag_file {
            return true;
        }
        let start_ms = event.time_ms.filter(|_| event.sequence == Some(0)).unwrap_or(0);
        let modified =
            |path: &Path| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok();
        let mut times = config.files.iter().filter_map(|file| modified(file.path()?));
        let has_changed = times.any(|time| time.as_millisecond() + START_UP_MS > start_ms);
        has_changed && config.exports_logs() && !collector::explains_headers(config, headers)
    }
}

impl Routes {
    pub fn new(own: Option<Collector>) -> Self {
        Self { own, by_ledger: BTreeMap::new() }
    }

    pub fn knows(&self, ledger: &str) -> bool {
        self.by_ledger.contains_key(ledger)
    }

    pub fn of(&self, ledger: &str) -> Option<Target> {
        self.by_ledger.get(ledger).cloned().unwrap_or_else(|| self.own_target())
    }

    /// For an export that does not say who sent it.
    pub fn common(&self) -> Option<Target> {
        let mut targets = self.by_ledger.values();
        let agree = targets.all(|to| to.as_ref().map(|to| &to.collector) == self.own.as_ref());
        self.own_target().filter(|_| agree)
    }

    /// Finds the route of a session's new process. The error says why its logs can't go on.
    pub fn find(&mut self, ledger: &str, first: First, client: &Client) -> Result<(), Note> {
        let sessions = candidates(ledger, &first.event.session, client, &settings::config_dir());
        let mut targets = sessions.iter().map(|session| self.target(session, first, client));
        let one = targets.next().unwrap_or_else(|| Err(bypassed(None)));
        let found = if targets.all(|other| other == one) { one } else { Err(bypassed(None)) };
        self.by_ledger.insert(ledger.to_owned(), found.clone().unwrap_or_default());
        found.map(drop)
    }

    fn own_target(&self) -> Option<Target> {
        self.own.clone().map(|collector| Target { collector, encoding: None })
    }

    fn target(
        &self,
        session: &Bare,
        first: First,
        client: &Client,
    ) -> Result<Option<Target>, Note> {
        let config = &session.config;
        if session.has_read_other_settings(first) {
            return Err(bypassed(None));
        }
        let recipient = telemetry::recipient(config).map_err(|_| bypassed(None))?;
        let is_own = recipient == self.own;
        if !is_own && may_skip_a_file(session, client) {
            return Err(bypassed(recipient.as_ref()));
        }
        // With the launch's collector and no protocol, we have left the encoding to the client.
        let is_as_sent = is_own && config.logs_option("PROTOCOL").is_none();
        let encoding = (!is_as_sent).then(|| collector::encoding(config));
        Ok(recipient.map(|collector| Target { collector, encoding }))
    }
}

/// The sessions that an export may be from: one, unless it lacks the session's id.
fn candidates(ledger: &str, session: &str, client: &Client, config_dir: &Path) -> Vec<Bare> {
    let load = |start: Dispatch| {
        let arguments = files::without_our_settings(Arguments::new(
            start.respawn_flags.iter().map(Into::into).collect(),
        ));
        let config = settings::load(client, &arguments, &start.cwd);
        Bare { arguments, config }
    };
    if session.is_empty() {
        let all = Dispatch::all(config_dir).into_iter().flatten().map(load);
        return all.filter(|session| session.config.hides_session_ids().is_some()).collect();
    }
    Vec::from_iter(Dispatch::of([ledger, session], config_dir).map(load))
}

fn may_skip_a_file(Bare { arguments, config }: &Bare, client: &Client) -> bool {
    let report = std::cell::LazyCell::new(|| settings::doctor_report(client, arguments, config));
    let mut files = config.files.iter().filter(|file| file.telemetry_key().is_some());
    files.any(|file| {
        undocumented::skips_file(&report, file.path().and_then(Path::to_str)) != Some(false)
    })
}

fn bypassed(collector: Option<&Collector>) -> Note {
    let address = collector.map_or("your collector".into(), ToString::to_string);
    let text = format!(
        "The background service was started with other telemetry settings, so background logs \
         don't go to {address}. To mend that, which also ends its sessions: {}",
        crate::claude::service::STOP
    );
    Note::new(Code::Bypassed, text)
}
