//! Which collector gets the exports of a background session.
//!
//! In the service's environment, our address beats the one that a session's own settings name. So
//! for each of its processes we work out where it would have sent its logs without us.

use std::cell::LazyCell;
use std::ffi::OsString;
use std::fs;

use hyper::HeaderMap;
use jiff::Timestamp;

use super::files;
use crate::claude::config::{Config, Layer, Origin};
use crate::claude::undocumented::{Dispatch, skips_file};
use crate::claude::{Arguments, Client, collector, service, settings, telemetry};
use crate::model::{Code, Event, Note};
use crate::otlp::{Collector, Encoding};

/// A process reads its settings up to this long before its first event.
const START_UP_MS: i64 = 2_000;

/// The error says that no collector gets the logs, and why.
pub type Route = Result<Option<Collector>, Note>;

/// What an export shows of the process that sent it.
pub struct Sender {
    pub session: String,
    /// The time of its first event, if that is in the export.
    started_ms: Option<i64>,
    headers: HeaderMap,
}

impl Sender {
    pub fn new(first: &Event, headers: &HeaderMap) -> Self {
        let started_ms = if first.sequence == Some(0) { first.time_ms } else { None };
        Self { session: first.session.clone(), started_ms, headers: headers.clone() }
    }

    /// `row` is the id that its session had first, and `own` the launch's collector.
    pub fn route(&self, row: &str, own: Option<&Collector>, client: &Client) -> Route {
        // An export without a session's id may be from any session that hides it.
        let dispatches = match self.session.as_str() {
            "" => Dispatch::all().unwrap_or_default(),
            id => Vec::from_iter(Dispatch::of([row, id])),
        };
        let mut found = Vec::new();
        for Dispatch { cwd, respawn_flags } in dispatches {
            let flags: Vec<OsString> = respawn_flags.into_iter().map(Into::into).collect();
            let arguments = files::without_our_settings(&flags);
            let config = settings::load(client, &arguments, &cwd);
            if self.session.is_empty() && config.hides_session_ids().is_none() {
                continue;
            } else if self.has_read_other_settings(&arguments, &config) {
                return Err(bypassed("its settings changed while it started"));
            }
            found.push(route(&arguments, &config, own, client)?);
        }
        found.dedup();
        match &found[..] {
            [only] => Ok(only.clone()),
            _ => Err(bypassed("we could not tell which settings it has")),
        }
    }

    /// A file can change or go in the seconds before a session's first export.
    fn has_read_other_settings(&self, arguments: &Arguments, config: &Config) -> bool {
        let has_flag_file = config.files.iter().any(|file| file.origin == Origin::Flag);
        if arguments.has(&["--settings"]) && !has_flag_file {
            return true;
        }
        let modified = |file: &Layer| fs::metadata(file.path()?).ok()?.modified().ok();
        let mut times = config.files.iter().filter_map(modified).flat_map(Timestamp::try_from);
        times.any(|time| Some(time.as_millisecond() + START_UP_MS) > self.started_ms)
            && config.exports_logs()
            && !collector::explains_headers(config, &self.headers)
    }
}

fn route(flags: &Arguments, config: &Config, own: Option<&Collector>, client: &Client) -> Route {
    let recipient = telemetry::recipient(config)
        .map_err(|_| bypassed("we can't reach the one that its settings name"))?;
    let is_own = recipient.as_ref() == own;
    let report = LazyCell::new(|| settings::doctor_report(client, flags, config));
    let mut files = config.files.iter().filter(|file| file.telemetry_key().is_some());
    let is_loaded = |file: &Layer| skips_file(&report, file.path()) == Some(false);
    if !is_own && !files.all(is_loaded) {
        return Err(bypassed("Claude Code may skip the settings file that names it"));
    }
    let encoding = match config.logs_option("PROTOCOL") {
        Some(protocol) if protocol.value.trim() == "http/json" => Some(Encoding::Json),
        // With the launch's collector and no protocol, we have left the encoding to the client.
        None if is_own => None,
        _ => Some(Encoding::Protobuf),
    };
    Ok(recipient.map(|collector| Collector { encoding, ..collector }))
}

fn bypassed(why: &str) -> Note {
    let text = format!(
        "No collector of yours gets this session's logs, because {why}. To mend that, stop the \
         background service, which also ends its sessions: {}",
        service::STOP
    );
    Note::new(Code::Bypassed, text)
}
