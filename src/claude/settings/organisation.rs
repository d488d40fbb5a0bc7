//! The settings that the client fetches from its organisation at each start, and keeps a copy of.
//!
//! They can take our address away and leave the rest, which would send the logs to the
//! administrator's collector. So a client that would fetch them is not metered without the copy.

use std::path::Path;

use super::file::{doubtful, managed_layer};
use crate::claude::arguments::Mode;
use crate::claude::client::Client;
use crate::claude::config::{Config, Layer, Login, Origin};
use crate::claude::plan::Setup;
use crate::claude::wrapper::Program;
use crate::model::note::Doubt;
use crate::process;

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

/// For a launch that lacks the copy. The client saves even an empty one, so it has to be asked only
/// once. It saves none that needs the user's consent before it has that.
pub fn unsaved(client: &Client, setup: &Setup) -> Option<Layer> {
    let Setup { config, program, arguments, .. } = setup;
    let copy = super::config_dir().join(COPY);
    // With a collector we change only the address, and with a doubt we stand aside anyway.
    let is_settled = config.exports_logs() || config.files.iter().any(|file| file.doubt.is_some());
    if is_settled || !would_fetch(setup) || copy.exists() {
        return None;
    }
    // Behind a script that adds flags, a subcommand can be a paid prompt.
    if matches!(program.kind, Program::Native | Program::Shim) {
        process::output_of(&mut client.command(&arguments.same_settings_for(&FETCH)));
    }
    match copy.exists() {
        true => managed_layer(&copy),
        false => Some(doubtful(Origin::Managed, &copy, Doubt::NotSaved)),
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
    let may_change_api = ["ANTHROPIC_BASE_URL", "CLAUDE_CODE_USE_"];
    has_organisation
        && talks_to_anthropic(config)
        && may_change_api.iter().all(|name| program.passes_on(name))
}

fn talks_to_anthropic(config: &Config) -> bool {
    !config.uses_cloud_provider() && !config.has_custom_base_url()
}
