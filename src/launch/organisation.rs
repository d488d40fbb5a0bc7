//! The settings that the client fetches from its organisation at each start, and keeps a copy of.
//!
//! They can take our address away and leave the rest, which would send the logs to the
//! administrator's collector. So without the copy, we ask the client first.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files;
use crate::claude::config::{Layer, Origin};
use crate::claude::settings::{doctor_report, managed_layer, organisation_copy};
use crate::claude::undocumented::{Login, has_policy};
use crate::claude::variables::config_dir;
use crate::claude::{Client, Kind, Mode, Setup};
use crate::model::Launch;
use crate::process;

const CREDENTIALS: [&str; 2] = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"];
/// It makes the client fetch and save, starts no MCP server, and fails.
const FETCH: [&str; 3] = ["mcp", "get", "claude-metered-no-such-server"];
/// To ask is too slow for every launch.
const PAUSE: Duration = Duration::from_secs(60 * 60);

/// The settings that `setup` lacks, or a doubt in their place.
pub fn learn(client: &Client, setup: &Setup) -> Option<Layer> {
    let (Setup { config, arguments, .. }, copy) = (setup, organisation_copy());
    let written = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let (saved, marked) = (|| written(&copy), |mark: Mark| written(&mark.path().ok()?));
    // A silent launch is the only sign of settings that are newer than an empty copy.
    let is_current = |size| size > "{}".len() as u64 || saved() >= marked(Mark::NoEvents);
    if !may_matter(setup) || copy.metadata().is_ok_and(|file| is_current(file.len())) {
        return None;
    }
    let is_recent = |mark| marked(mark).is_some_and(|t| t.elapsed().is_ok_and(|age| age < PAUSE));
    if !is_recent(Mark::PolicyUnknown) {
        if is_recent(Mark::NothingFetched) {
            return None;
        }
        let can_fetch = config.login != Login::NotSetUp || config.first_of(&CREDENTIALS).is_some();
        let (before, mut fetch) = (saved(), client.command(&arguments.same_settings_for(&FETCH)));
        if can_fetch && let Ok(Some(_)) = process::ask(&mut fetch) {
            // The client saves a copy even of no settings, but none that await the user's consent.
            if saved() != before {
                return managed_layer(&copy);
            } else if has_policy(&doctor_report(client, arguments, config)) == Some(false) {
                Mark::NothingFetched.set();
                return None;
            }
        }
        Mark::PolicyUnknown.set();
    }
    let doubt = "is missing or out of date, so we can't tell what your organisation's settings \
        say about telemetry. Start Claude Code once without -p, which saves them";
    Some(Layer::doubtful(Origin::Managed, &copy, doubt))
}

/// Whether the client would fetch settings that matter to a launch.
pub fn may_matter(setup: &Setup) -> bool {
    let Setup { config, program, .. } = setup;
    // With a collector we change only the address, and with a doubt we stand aside anyway.
    if config.exports_logs() || config.files.iter().any(|file| file.doubt.is_some()) {
        return false;
    }
    let has_key = config.first_of(&CREDENTIALS).is_some();
    let is_print = setup.mode() == Mode::Print;
    let has_organisation = match config.login {
        Login::Organisation => true,
        // An interactive session uses a key only if the user has agreed, and then has the copy.
        Login::Personal => has_key && is_print,
        Login::None => has_key,
        // In its very first session, the client logs in and then fetches.
        Login::NotSetUp => has_key || (!is_print && program.kind == Kind::Client),
    };
    // A script may choose another API, or make a paid prompt of our question.
    let obstacles = ["ANTHROPIC_BASE_URL", "CLAUDE_CODE_USE_", " -p", "--print"];
    has_organisation
        && config.talks_to_anthropic()
        && obstacles.iter().all(|text| program.is_client_without(text))
}

/// An empty file that says when something last happened with the client's config folder.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    NoEvents,
    NothingFetched,
    PolicyUnknown,
}

impl Mark {
    pub fn set(self) {
        let _ = self.path().and_then(|path| files::replace(&path, ""));
    }

    fn path(self) -> io::Result<PathBuf> {
        let subject = Launch::id_from(&config_dir().to_string_lossy());
        Ok(files::folder("marks")?.join(format!("{self:?}-{subject}")))
    }
}
