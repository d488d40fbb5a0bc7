//! Finds every layer of settings that the client would load. Nothing here can stop a launch.

mod file;
mod managed;
mod state;

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use directories::BaseDirs;

pub use file::managed_layer;
use file::{MAX_SETTINGS_BYTES, doubtful, file_layer, parse, read};

use super::arguments::Arguments;
use super::client::{self, Client};
use super::config::{Config, Layer, Origin, Variables};
use super::repository;
use super::variables::{ENABLE_TELEMETRY, EXPORTERS, is_truthy};
use crate::model::Version;
use crate::model::note::Doubt;

/// From here on, project and local settings can no longer turn telemetry on or direct it.
const PROJECTS_CANNOT_EXPORT: Version = Version(2, 1, 282);

/// Where the client keeps the user's settings and the background service's files.
pub fn config_dir() -> PathBuf {
    chosen_config_dir().unwrap_or_else(|| home().join(".claude"))
}

fn chosen_config_dir() -> Option<PathBuf> {
    env::var_os("CLAUDE_CONFIG_DIR").and_then(|dir| std::path::absolute(dir).ok())
}

fn home() -> PathBuf {
    BaseDirs::new().map(|dirs| dirs.home_dir().to_owned()).unwrap_or_default()
}

/// What `client` would see if it ran here, bare, with these arguments.
pub fn load(client: &Client, arguments: &Arguments) -> Config {
    let config_dir = config_dir();
    let user_file = config_dir.join("settings.json");
    let is_restricted = env::var("CLAUDE_CODE_RESTRICTED").is_ok_and(|value| is_truthy(&value));
    let loads = |source: &str| !is_restricted && arguments.loads(source);
    let mut files = Vec::from_iter(state::layer(&state_file(&config_dir)));
    if loads("user") {
        files.extend(file_layer(Origin::User, &user_file));
    }
    // In the home folder, the project's file is the user's file.
    let project_files = project_files(loads).filter(|path| *path != user_file);
    files.extend(project_files.filter_map(|path| file_layer(Origin::Project, &path)));
    files.extend(arguments.value_of("--settings").and_then(flag_layer));
    files.extend(managed::on_this_machine());

    let mut config = Config::new(shell_variables(), files);
    config.files.extend(managed::from_server(&config, &config_dir));
    config.reexports = reexports(&config);
    if config.depends_on_version() {
        match client.version() {
            Some(version) => config.projects_can_export = version < PROJECTS_CANNOT_EXPORT,
            None => doubt_projects(&mut config),
        }
    }
    config
}

fn shell_variables() -> Variables {
    let text = |os: &OsStr| os.to_string_lossy().into_owned();
    let mut variables: Variables = env::vars_os().map(|(k, v)| (text(&k), text(&v))).collect();
    if client::inherited_our_switch() {
        variables.remove(ENABLE_TELEMETRY);
    }
    variables
}

/// Every zsh reads `.zshenv`, every bash that runs a command reads `$BASH_ENV`, the Bash tool reads
/// `$CLAUDE_ENV_FILE`, a login shell reads a profile, and direnv brings in the nearest `.envrc`.
fn reexports(config: &Config) -> Vec<Layer> {
    let zshenv = env::var_os("ZDOTDIR").map_or_else(home, PathBuf::from).join(".zshenv");
    let mut paths = vec![zshenv, "/etc/zshenv".into(), "/etc/zsh/zshenv".into()];
    let home = home();
    paths.extend([".profile", ".bash_profile", ".zprofile"].map(|name| home.join(name)));
    let named = ["BASH_ENV", "CLAUDE_ENV_FILE"].map(|name| config.get(name));
    paths.extend(named.into_iter().flatten().map(|setting| setting.value.into()));
    let here = env::current_dir().unwrap_or_default();
    paths.extend(here.ancestors().map(|folder| folder.join(".envrc")).find(|path| path.exists()));

    let layers = paths.iter().filter_map(|path| {
        let script = String::from_utf8_lossy(&read(path, MAX_SETTINGS_BYTES).ok()?).into_owned();
        let code = || script.lines().filter(|line| !line.trim_start().starts_with('#'));
        // What it loads from elsewhere is in our own environment too.
        let loads_more = code().any(|line| line.trim_start().starts_with("dotenv"));
        let exported = |name: &str| {
            let assigned = code().find_map(|line| line.split_once(&format!("{name}=")));
            let value = assigned.and_then(|(_, rest)| rest.split([' ', ';']).next());
            let inherited = config.shell.env.get(name).filter(|_| loads_more).map(String::as_str);
            Some((name.to_owned(), value.or(inherited)?.trim_matches(['"', '\'']).to_owned()))
        };
        let env = EXPORTERS.into_iter().filter_map(exported).collect();
        Some(Layer::new(Origin::Shell, path.to_string_lossy(), env))
    });
    layers.collect()
}

fn doubt_projects(config: &mut Config) {
    for layer in config.files.iter_mut().filter(|layer| layer.origin == Origin::Project) {
        layer.doubt =
            layer.telemetry_key().map(|key| Doubt::UnknownVersion { variable: key.clone() });
    }
}

fn project_files(loads: impl Fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
    let here = env::current_dir().unwrap_or_default();
    let shared = loads("project").then(|| here.join(".claude/settings.json"));
    let mut folders = vec![here.clone()];
    folders.extend(repository::find(&here).into_iter().flat_map(|r| [r.root, r.main_checkout]));
    folders.dedup();
    folders.retain(|_| loads("local"));
    shared.into_iter().chain(folders.into_iter().map(|f| f.join(".claude/settings.local.json")))
}

/// `.claude.json`, or its predecessor while that exists.
fn state_file(config_dir: &Path) -> PathBuf {
    let old = config_dir.join(".config.json");
    if old.exists() { old } else { chosen_config_dir().unwrap_or_else(home).join(".claude.json") }
}

fn flag_layer(value: &OsStr) -> Option<Layer> {
    if value.as_bytes().trim_ascii_start().starts_with(b"{") {
        return parse(Origin::Flag, "--settings", value.as_bytes());
    }
    let path = Path::new(value);
    // Reading a pipe or an inherited descriptor would take its content away from the client.
    let is_descriptor = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    if is_descriptor || path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Some(doubtful(Origin::Flag, path, Doubt::NotAFile));
    }
    file_layer(Origin::Flag, path)
}
