//! Which collector gets the exports of a background session.
//!
//! In the service's environment, our address beats the one that a session's own settings name. So
//! for each of its processes we work out where it would have sent its logs without us.

use std::cell::LazyCell;
use std::ffi::OsString;
use std::path::Path;

use hyper::HeaderMap;
use jiff::Timestamp;

use super::files;
use crate::claude::arguments::Arguments;
use crate::claude::client::Client;
use crate::claude::config::{Config, Origin};
use crate::claude::undocumented::{self, Dispatch};
use crate::claude::{collector, service, settings, telemetry};
use crate::model::{Code, Event, Note};
use crate::otlp::Collector;

/// A process reads its settings up to this long before its first event.
const START_UP_MS: i64 = 2_000;

/// The first event of an export.
pub struct First {
    pub session: String,
    /// Its time, if it is also the first of its process.
    started_ms: Option<i64>,
}

impl First {
    pub fn new(event: &Event) -> Self {
        let started_ms = if event.sequence == Some(0) { event.time_ms } else { None };
        Self { session: event.session.clone(), started_ms }
    }
}

/// `own` is the launch's collector. The error says that no collector gets the logs, and why.
pub fn find(
    row: &str,
    first: &First,
    headers: &HeaderMap,
    own: Option<&Collector>,
    client: &Client,
) -> Result<Option<Collector>, Note> {
    // An export without a session's id may be from any session that hides it.
    let dispatches = match first.session.as_str() {
        "" => Dispatch::all(&settings::config_dir()).unwrap_or_default(),
        id => Vec::from_iter(Dispatch::of([row, id], &settings::config_dir())),
    };
    let mut targets = Vec::new();
    for Dispatch { cwd, respawn_flags } in dispatches {
        let flags: Vec<OsString> = respawn_flags.into_iter().map(Into::into).collect();
        let arguments = files::without_our_settings(&flags);
        let config = settings::load(client, &arguments, &cwd);
        if first.session.is_empty() && config.hides_session_ids().is_none() {
            continue;
        }
        if has_read_other_settings(&arguments, &config, first, headers) {
            return Err(bypassed("its settings changed while it started"));
        }
        targets.push(target(&arguments, &config, own, client)?);
    }
    targets.dedup();
    match &targets[..] {
        [only] => Ok(only.clone()),
        _ => Err(bypassed("we could not tell which settings it has")),
    }
}

fn target(
    arguments: &Arguments,
    config: &Config,
    own: Option<&Collector>,
    client: &Client,
) -> Result<Option<Collector>, Note> {
    let recipient = telemetry::recipient(config)
        .map_err(|_| bypassed("we can't reach the one that its settings name"))?;
    let is_own = recipient.as_ref() == own;
    let report = LazyCell::new(|| settings::doctor_report(client, arguments, config));
    let may_be_skipped = |path: Option<&Path>| {
        undocumented::skips_file(&report, path.and_then(Path::to_str)) != Some(false)
    };
    let mut files = config.files.iter().filter(|file| file.telemetry_key().is_some());
    if !is_own && files.any(|file| may_be_skipped(file.path())) {
        return Err(bypassed("Claude Code may skip the settings file that names it"));
    }
    // With the launch's collector and no protocol, we have left the encoding to the client.
    let is_as_sent = is_own && config.logs_option("PROTOCOL").is_none();
    let encoding = (!is_as_sent).then(|| collector::encoding(config));
    Ok(recipient.map(|collector| Collector { encoding, ..collector }))
}

/// A file can change or go in the seconds before a session's first export.
fn has_read_other_settings(
    arguments: &Arguments,
    config: &Config,
    first: &First,
    headers: &HeaderMap,
) -> bool {
    let has_flag_file = config.files.iter().any(|file| file.origin == Origin::Flag);
    if arguments.has(&["--settings"]) && !has_flag_file {
        return true;
    }
    let modified = |path: &Path| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok();
    let mut times = config.files.iter().filter_map(|file| modified(file.path()?));
    let has_changed =
        times.any(|time| Some(time.as_millisecond() + START_UP_MS) > first.started_ms);
    has_changed && config.exports_logs() && !collector::explains_headers(config, headers)
}

fn bypassed(why: &str) -> Note {
    let text = format!(
        "No collector of yours gets this session's logs, because {why}. To mend that, stop the \
         background service, which also ends its sessions: {}",
        service::STOP
    );
    Note::new(Code::Bypassed, text)
}
