//! The settings that the client fetches from its organisation at each start, and keeps a copy of.
//!
//! They can take our address away and leave the rest, which would send the logs to the
//! administrator's collector. So without the copy, we ask the client first.

use std::time::SystemTime;

use super::arguments::Mode;
use super::client::Client;
use super::config::{Layer, Origin};
use super::plan::Setup;
use super::settings::{self, managed_layer, organisation_copy};
use super::undocumented::{self, Login};
use super::wrapper::Kind;
use crate::process;

const CREDENTIALS: [&str; 2] = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"];
/// It makes the client fetch and save, starts no MCP server, and fails.
const FETCH: [&str; 3] = ["mcp", "get", "claude-metered-no-such-server"];

pub enum Fetched {
    /// The client has made its copy, as it does even of no settings.
    Saved(Option<Layer>),
    /// It fetches none with these credentials, or the server does not answer.
    Nothing,
    /// It saves none that need the user's consent before it has that, or we got no clear answer.
    Unknown,
}

/// Whether the client would fetch settings that matter to a launch.
pub fn may_matter(Setup { config, program, mode, .. }: &Setup) -> bool {
    // With a collector we change only the address, and with a doubt we stand aside anyway.
    if config.exports_logs() || config.files.iter().any(|file| file.doubt.is_some()) {
        return false;
    }
    let (has_key, is_print) = (config.first_of(&CREDENTIALS).is_some(), *mode == Mode::Print);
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

/// `silence` is when a launch last got no events. That is how settings show that are newer than an
/// empty copy, and that the client does not save.
pub fn needs_fetching(silence: Option<SystemTime>) -> bool {
    match organisation_copy().metadata() {
        Ok(copy) => copy.len() <= "{}".len() as u64 && copy.modified().ok() < silence,
        Err(_) => true,
    }
}

/// Has the client fetch them now.
pub fn fetch(client: &Client, Setup { config, arguments, .. }: &Setup) -> Fetched {
    if config.login == Login::NotSetUp && config.first_of(&CREDENTIALS).is_none() {
        return Fetched::Unknown;
    }
    let written = || organisation_copy().metadata().and_then(|copy| copy.modified()).ok();
    let before = written();
    let Ok(Some(_)) = process::ask(&mut client.command(&arguments.same_settings_for(&FETCH)))
    else {
        return Fetched::Unknown;
    };
    if written() != before {
        return Fetched::Saved(managed_layer(&organisation_copy()));
    }
    match undocumented::has_policy(&settings::doctor_report(client, arguments, config)) {
        Some(false) => Fetched::Nothing,
        Some(true) | None => Fetched::Unknown,
    }
}

/// What stands in for settings that we don't know.
pub fn unknown() -> Layer {
    let doubt = "is missing or out of date, so we can't tell what your organisation's settings \
        say about telemetry. Start Claude Code once without -p, which saves them";
    Layer::doubtful(Origin::Managed, &organisation_copy(), doubt)
}
