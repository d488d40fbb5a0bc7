//! Finds every layer of settings that the client would load. Nothing here can stop a launch.

pub mod doctor;
mod file;
mod managed;
pub mod organisation;
pub mod reexports;
mod state;

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use directories::BaseDirs;

pub use file::managed_layer;
use file::{doubtful, file_layer, parse};

use super::arguments::Arguments;
use super::client::{self, Client};
use super::config::{Config, Layer, Origin, Variables};
use super::repository;
use super::variables::{CONFIG_DIR, ENABLE_TELEMETRY, is_truthy};
use crate::model::Version;

/// From here on, project and local settings can no longer turn telemetry on or direct it.
const PROJECTS_CANNOT_EXPORT: Version = Version(2, 1, 282);

/// Where the client keeps the user's settings and the background service's files.
pub fn config_dir() -> PathBuf {
    chosen_config_dir().unwrap_or_else(|| home().join(".claude"))
}

fn chosen_config_dir() -> Option<PathBuf> {
    env::var_os(CONFIG_DIR).and_then(|dir| std::path::absolute(dir).ok())
}

fn home() -> PathBuf {
    BaseDirs::new().map(|dirs| dirs.home_dir().to_owned()).unwrap_or_default()
}

/// What `client` would see if it ran in the folder `here`, bare, with these arguments.
pub fn load(client: &Client, arguments: &Arguments, here: &Path) -> Config {
    let config_dir = config_dir();
    let user_file = config_dir.join("settings.json");
    let is_restricted = env::var("CLAUDE_CODE_RESTRICTED").is_ok_and(|value| is_truthy(&value));
    let loads = |source: &str| !is_restricted && arguments.loads(source);
    let (state_layer, login) = state::read(&state_file(&config_dir));
    let mut files = Vec::from_iter(state_layer);
    if loads("user") {
        files.extend(file_layer(Origin::User, &user_file));
    }
    // In the home folder, the project's file is the user's file.
    let project_files = project_files(here, loads).filter(|path| *path != user_file);
    files.extend(project_files.filter_map(|path| file_layer(Origin::Project, &path)));
    files.extend(arguments.value_of("--settings").and_then(|value| flag_layer(value, here)));
    files.extend(managed::on_this_machine());

    let mut config =
        Config { folder: here.to_owned(), login, ..Config::new(shell_variables(), files) };
    config.files.extend(organisation::saved(&config, &config_dir));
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

fn doubt_projects(config: &mut Config) {
    for layer in config.files.iter_mut().filter(|layer| layer.origin == Origin::Project) {
        layer.doubt =
            layer.telemetry_key().map(|key| format!("sets {key}, which only some versions obey, and Claude Code did not tell its version"));
    }
}

fn project_files(here: &Path, loads: impl Fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
    let shared = loads("project").then(|| here.join(".claude/settings.json"));
    let mut folders = vec![here.to_owned()];
    folders.extend(repository::find(here).into_iter().flat_map(|r| [r.root, r.main_checkout]));
    folders.dedup();
    folders.retain(|_| loads("local"));
    shared.into_iter().chain(folders.into_iter().map(|f| f.join(".claude/settings.local.json")))
}

/// `.claude.json`, or its predecessor while that exists.
fn state_file(config_dir: &Path) -> PathBuf {
    let old = config_dir.join(".config.json");
    if old.exists() { old } else { chosen_config_dir().unwrap_or_else(home).join(".claude.json") }
}

fn flag_layer(value: &OsStr, here: &Path) -> Option<Layer> {
    if value.as_bytes().trim_ascii_start().starts_with(b"{") {
        return parse(Origin::Flag, "--settings", value.as_bytes());
    }
    let path = &here.join(value);
    // Reading a pipe or an inherited descriptor would take its content away from the client.
    let is_descriptor = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    if is_descriptor || path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Some(doubtful(Origin::Flag, path, "is not a file that we can read ahead"));
    }
    file_layer(Origin::Flag, path)
}
