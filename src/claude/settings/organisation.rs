//! The settings that the client fetches from its organisation at each start, and keeps a copy of.
//!
//! They can take our address away and leave the rest, which would send the logs to the
//! administrator's collector. So without the copy, we ask the client first.

use std::path::Path;
use std::time::SystemTime;

use super::doctor;
use super::file::{doubtful, managed_layer};
use crate::claude::arguments::Mode;
use crate::claude::client::Client;
use crate::claude::config::{Config, Layer, Login, Origin};
use crate::claude::plan::Setup;
use crate::claude::wrapper::Program;
use crate::process;

const NOT_SAVED: &str = "is missing or out of date, so we can't tell what your organisation's \
    settings say about telemetry. Claude Code saves them in an interactive session";
const COPY: &str = "remote-settings.json";
const CREDENTIALS: [&str; 2] = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"];
/// It makes the client fetch and save, starts no MCP server, and fails.
const FETCH: [&str; 3] = ["mcp", "get", "claude-metered-no-such-server"];

/// The client heeds the copy only when it talks to Anthropic.
pub fn saved(config: &Config, config_dir: &Path) -> Option<Layer> {
    let layer = managed_layer(&config_dir.join(COPY))?;
    // A project's variables apply only once it is trusted, which we can't see.
    let mut trusted = config.clone();
    trusted.files.retain(|layer| layer.origin != Origin::Project);
    talks_to_anthropic(&trusted).then_some(layer)
}

/// Whether the client would fetch settings that matter to a launch.
pub fn has_a_say(setup: &Setup) -> bool {
    let config = &setup.config;
    // With a collector we change only the address, and with a doubt we stand aside anyway.
    let is_settled = config.exports_logs() || config.files.iter().any(|file| file.doubt.is_some());
    !is_settled && would_fetch(setup)
}

/// `silence` is when a launch last got no events. That is how settings show that are newer than an
/// empty copy, and that the client does not save.
pub fn needs_fetching(silence: Option<SystemTime>) -> bool {
    match super::config_dir().join(COPY).metadata() {
        Ok(copy) => copy.len() <= "{}".len() as u64 && copy.modified().ok() < silence,
        Err(_) => true,
    }
}

pub enum Fetched {
    /// The client has made its copy, as it does even of no settings.
    Saved(Option<Layer>),
    /// It saves none that need the user's consent before it has that.
    InDoubt(Layer),
    /// It fetches none with these credentials, or the server does not answer.
    Nothing,
}

/// Has the client fetch them now.
pub fn fetch(client: &Client, Setup { config, arguments, .. }: &Setup) -> Fetched {
    let copy = super::config_dir().join(COPY);
    let in_doubt = Fetched::InDoubt(doubtful(Origin::Managed, &copy, NOT_SAVED));
    if config.login == Login::NotSetUp && config.first_of(&CREDENTIALS).is_none() {
        return in_doubt;
    }
    let written = || copy.metadata().and_then(|copy| copy.modified()).ok();
    let before = written();
    process::output_of(&mut client.command(&arguments.same_settings_for(&FETCH)));
    if written() != before {
        Fetched::Saved(managed_layer(&copy))
    } else if doctor::has_policy(client, arguments, config) {
        in_doubt
    } else {
        Fetched::Nothing
    }
}

fn would_fetch(Setup { config, program, mode, .. }: &Setup) -> bool {
    let (has_key, is_print) = (config.first_of(&CREDENTIALS).is_some(), *mode == Mode::Print);
    let has_organisation = match config.login {
        Login::Organisation => true,
        // An interactive session uses a key only if the user has agreed, and then has the copy.
        Login::Personal => has_key && is_print,
        Login::None => has_key,
        // In its very first session, the client logs in and then fetches.
        Login::NotSetUp => has_key || (!is_print && program.kind == Program::Native),
    };
    // A script may choose another API, or make a paid prompt of our question.
    let obstacles = ["ANTHROPIC_BASE_URL", "CLAUDE_CODE_USE_", " -p", "--print"];
    has_organisation
        && talks_to_anthropic(config)
        && obstacles.iter().all(|text| program.is_client_without(text))
}

fn talks_to_anthropic(config: &Config) -> bool {
    !config.uses_cloud_provider() && !config.has_custom_base_url()
}
