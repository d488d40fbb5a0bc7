//! Which collector gets the exports of each session.
//!
//! In the service's environment, our address beats the one that a session's own settings name. So
//! for each session we work out where it would have sent its logs without us.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files;
use crate::claude::arguments::Arguments;
use crate::claude::client::Client;
use crate::claude::config::{Config, Origin};
use crate::claude::roster::Start;
use crate::claude::{collector, settings, telemetry};
use crate::model::Note;
use crate::otlp::{Collector, Target};

#[derive(Default, Serialize, Deserialize)]
pub struct Routes {
    /// That of the launch's own client, and of a session that the service's files don't describe.
    pub own: Option<Collector>,
    /// By the id of a background session's ledger.
    by_ledger: BTreeMap<String, Option<Target>>,
}

/// A session, as it would be without us.
struct Bare {
    arguments: Arguments,
    config: Config,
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
    pub fn find(&mut self, ledger: &str, session: &str, client: &Client) -> Result<(), Note> {
        let sessions = candidates(ledger, session, client, &settings::config_dir());
        let mut targets = sessions.iter().map(|session| self.target(session, client));
        let first = targets.next().unwrap_or_else(|| Ok(self.own_target()));
        let found = if targets.all(|other| other == first) { first } else { Err(bypassed(None)) };
        self.by_ledger.insert(ledger.to_owned(), found.clone().unwrap_or_default());
        found.map(drop)
    }

    fn own_target(&self) -> Option<Target> {
        self.own.clone().map(|collector| Target { collector, encoding: None })
    }

    fn target(&self, session: &Bare, client: &Client) -> Result<Option<Target>, Note> {
        let Bare { arguments, config } = session;
        // The session may have read a file that is gone by now.
        let has_flag_layer = config.files.iter().any(|layer| layer.origin == Origin::Flag);
        if arguments.has(&["--settings"]) && !has_flag_layer {
            return Err(bypassed(None));
        }
        let recipient = telemetry::recipient(config).map_err(|_| bypassed(None))?;
        let is_own = recipient == self.own;
        if !is_own && !settings::are_valid(client, arguments, config) {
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
    let load = |start: Start| {
        let arguments = files::without_our_settings(start.arguments());
        let config = settings::load(client, &arguments, &start.cwd);
        Bare { arguments, config }
    };
    if session.is_empty() {
        let all = Start::all(config_dir).into_iter().map(load);
        return all.filter(|session| session.config.hides_session_ids().is_some()).collect();
    }
    Vec::from_iter(Start::of([ledger, session], config_dir).map(load))
}

fn bypassed(collector: Option<&Collector>) -> Note {
    Note::Bypassed { address: collector.map_or("your collector".into(), ToString::to_string) }
}
