//! Finds every layer of settings that the client would load. Nothing here can stop a launch.

mod file;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use directories::BaseDirs;

pub use file::managed_layer;
use file::{MAX_SETTINGS_BYTES, doubtful, file_layer, parse, read, telemetry_key};

use super::arguments::Arguments;
use super::client::{self, Client};
use super::config::{Config, Layer, Origin, Variables};
use super::repository;
use super::variables::{ENABLE_TELEMETRY, EXPORTERS};
use crate::model::Version;
use crate::model::note::Doubt;
use crate::process::platform;

/// From here on, project and local settings can no longer turn telemetry on or direct it.
const PROJECTS_CANNOT_EXPORT: Version = Version(2, 1, 282);

/// `.claude.json` grows with use, and the client reads it at any size.
const MAX_STATE_BYTES: u64 = 512 << 20;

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
    let mut files: Vec<Layer> = state_layer(&config_dir).into_iter().collect();
    if arguments.loads("user") {
        files.extend(file_layer(Origin::User, &user_file));
    }
    // In the home folder, the project's file is the user's file.
    let project_files = project_files(arguments).filter(|path| *path != user_file);
    files.extend(project_files.filter_map(|path| file_layer(Origin::Project, &path)));
    files.extend(arguments.value_of("--settings").and_then(flag_layer));
    files.extend(managed_layers(&config_dir));

    let mut config = Config::new(shell_variables(), files);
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

/// Every zsh reads `.zshenv`, and every bash that runs a command reads `$BASH_ENV`.
fn reexports(config: &Config) -> Vec<Layer> {
    let in_shell = |name: &str| Some((name.to_owned(), config.shell.env.get(name)?.clone()));
    let exporters: Variables = EXPORTERS.into_iter().filter_map(in_shell).collect();
    if exporters.is_empty() {
        return Vec::new();
    }
    let zshenv = env::var_os("ZDOTDIR").map_or_else(home, PathBuf::from).join(".zshenv");
    let paths = [zshenv, "/etc/zshenv".into(), "/etc/zsh/zshenv".into()].into_iter();
    let layers = paths.chain(env::var_os("BASH_ENV").map(PathBuf::from)).filter_map(|path| {
        let script = String::from_utf8_lossy(&read(&path, MAX_SETTINGS_BYTES).ok()?).into_owned();
        let mut named = exporters.clone();
        named.retain(|name, _| script.contains(name));
        Some(Layer::new(Origin::Shell, path.to_string_lossy(), named))
    });
    layers.collect()
}

fn doubt_projects(config: &mut Config) {
    for layer in config.files.iter_mut().filter(|layer| layer.origin == Origin::Project) {
        layer.doubt =
            telemetry_key(layer).map(|key| Doubt::UnknownVersion { variable: key.clone() });
    }
}

fn project_files(arguments: &Arguments) -> impl Iterator<Item = PathBuf> {
    let here = env::current_dir().unwrap_or_default();
    let shared = arguments.loads("project").then(|| here.join(".claude/settings.json"));
    let mut folders = vec![here.clone()];
    folders.extend(repository::find(&here).into_iter().flat_map(|r| [r.root, r.main_checkout]));
    folders.dedup();
    folders.retain(|_| arguments.loads("local"));
    shared.into_iter().chain(folders.into_iter().map(|f| f.join(".claude/settings.local.json")))
}

/// The `env` block of `.claude.json`, or of its predecessor while that exists.
fn state_layer(config_dir: &Path) -> Option<Layer> {
    let current = chosen_config_dir().unwrap_or_else(home).join(".claude.json");
    let path = Some(config_dir.join(".config.json")).filter(|old| old.exists()).unwrap_or(current);
    let bytes = read(&path, MAX_STATE_BYTES).ok()?;
    let layer = parse(Origin::User, &path.to_string_lossy(), &bytes)?;
    Some(Layer { doubt: None, ..layer })
}

fn flag_layer(value: &OsStr) -> Option<Layer> {
    if value.as_bytes().trim_ascii_start().starts_with(b"{") {
        return parse(Origin::Flag, "--settings", value.as_bytes());
    }
    let path = Path::new(value);
    // Reading a pipe or an inherited descriptor would take its content away from the client.
    if path.starts_with("/dev") || path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Some(doubtful(Origin::Flag, path, Doubt::NotAFile));
    }
    file_layer(Origin::Flag, path)
}

fn managed_layers(config_dir: &Path) -> Vec<Layer> {
    let folder = Path::new(platform::CURRENT.managed_folder);
    let listing = fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = listing.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    paths.insert(0, folder.join("managed-settings.json"));
    paths.extend(platform::CURRENT.managed_preferences("com.anthropic.claudecode"));
    paths.push(config_dir.join("remote-settings.json"));
    paths.iter().filter_map(|path| managed_layer(path)).collect()
}
