//! Finds and reads every layer of settings the way the client does. Nothing here can stop a launch.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nix::unistd::{User, getuid};
use serde_json::value::RawValue;

use super::arguments::Arguments;
use super::client::{self, Client};
use super::config::{Config, Layer, Origin, Variables};
use super::repository;
use super::undocumented::{MAX_STATE_BYTES, read, search_state};
use super::variables::{config_dir, config_dir_or, is_truthy};
use crate::model::Version;
use crate::process;

/// From here on, project and local settings can no longer turn telemetry on or direct it.
const PROJECTS_CANNOT_EXPORT: Version = Version(2, 1, 282);
/// The client skips a larger settings file.
const MAX_BYTES: u64 = 2 << 20;
const LINUX_FOLDER: &str = "/etc/claude-code";
const MACOS_FOLDER: &str = "/Library/Application Support/ClaudeCode";
const WINDOWS_FOLDER: &str = "/mnt/c/Program Files/ClaudeCode";
const WINDOWS_REGISTRY: &str = "/mnt/c/Windows/System32/reg.exe";
const UNREADABLE: &str = "is managed and can't be read";

pub fn organisation_copy() -> PathBuf {
    config_dir().join("remote-settings.json")
}

/// What `client` would see if it ran in the folder `here`, bare, with these arguments.
pub fn load(client: &Client, arguments: &Arguments, here: &Path) -> Config {
    let is_restricted = env::var("CLAUDE_CODE_RESTRICTED").is_ok_and(|value| is_truthy(&value));
    let loads = |source: &str| !is_restricted && arguments.loads(source);
    let (state_file, user_file) = (state_file(), config_dir().join("settings.json"));
    let (login, state_has_settings) = search_state(&state_file);
    let mut files = Vec::new();
    if state_has_settings {
        files.extend(file_layer(Origin::User, &state_file, MAX_STATE_BYTES));
    }
    if loads("user") {
        files.extend(file_layer(Origin::User, &user_file, MAX_BYTES));
    }
    // In the home folder, the project's file is the user's file.
    let project_files = project_files(here, loads).filter(|path| *path != user_file);
    files.extend(project_files.filter_map(|path| file_layer(Origin::Project, &path, MAX_BYTES)));
    files.extend(arguments.value_of("--settings").and_then(|value| flag_layer(value, here)));
    files.extend(administrators_layers());

    let mut config = Config { folder: here.to_owned(), login, ..Config::new(shell(), files) };
    // A project's variables apply only once it is trusted, which we can't see.
    let mut trusted = config.clone();
    trusted.files.retain(|layer| layer.origin != Origin::Project);
    if trusted.talks_to_anthropic() {
        config.files.extend(managed_layer(&organisation_copy()));
    }
    if !config.depends_on_version() {
        return config;
    } else if let Some(version) = client.version() {
        return Config { projects_can_export: version < PROJECTS_CANNOT_EXPORT, ..config };
    }
    let why = "which only some versions obey, and Claude Code did not tell its version";
    for layer in config.files.iter_mut().filter(|layer| layer.origin == Origin::Project) {
        layer.doubt = layer.telemetry_key().map(|key| format!("sets {key}, {why}"));
    }
    config
}

/// What only the client can tell about its settings. It takes half a second, so no ordinary launch
/// asks. Empty without an answer.
pub fn doctor_report(client: &Client, arguments: &Arguments, config: &Config) -> String {
    let mut doctor = client.command(&arguments.same_settings_for(&["doctor"]));
    // Otherwise it looks for updates, which takes long behind a firewall.
    doctor.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").current_dir(&config.folder);
    process::output_of(&mut doctor).unwrap_or_default()
}

fn shell() -> Variables {
    let text = |os: &OsStr| os.to_string_lossy().into_owned();
    let not_the_users = client::from_outer_launch();
    let all = env::vars_os().map(|(name, value)| (text(&name), text(&value)));
    all.filter(|(name, _)| !not_the_users.contains(&name.as_str())).collect()
}

fn project_files(here: &Path, loads: impl Fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
    let shared = loads("project").then(|| here.join(".claude/settings.json"));
    let mut folders = Vec::new();
    if loads("local") {
        folders.push(here.to_owned());
        folders.extend(repository::find(here).into_iter().flat_map(|r| [r.root, r.main_checkout]));
        folders.dedup();
    }
    shared.into_iter().chain(folders.into_iter().map(|f| f.join(".claude/settings.local.json")))
}

/// `.claude.json`, or its predecessor while that exists.
fn state_file() -> PathBuf {
    let old = config_dir().join(".config.json");
    if old.exists() { old } else { config_dir_or("").join(".claude.json") }
}

fn flag_layer(value: &OsStr, here: &Path) -> Option<Layer> {
    if value.as_bytes().trim_ascii_start().starts_with(b"{") {
        return parse(Origin::Flag, "--settings", value.as_bytes());
    }
    let path = &here.join(value);
    // Reading a pipe or an inherited descriptor would take its content away from the client.
    let is_descriptor = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    if is_descriptor || path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        let doubt = "is not a file that we can read ahead. Give --settings an ordinary file";
        return Some(Layer::doubtful(Origin::Flag, path, doubt));
    }
    file_layer(Origin::Flag, path, MAX_BYTES)
}

/// From the weakest to the strongest, but for those that a server hands out.
fn administrators_layers() -> Vec<Layer> {
    if cfg!(target_os = "macos") {
        let profiles = macos_profiles().into_iter().filter_map(|path| managed_layer(&path));
        return managed_layers(MACOS_FOLDER).chain(profiles).collect();
    }
    managed_layers(LINUX_FOLDER).chain(from_windows()).collect()
}

/// Where a configuration profile puts the settings of the machine, and those of the user.
pub fn macos_profiles() -> Vec<PathBuf> {
    let user = User::from_uid(getuid()).ok().flatten().map(|user| user.name + "/");
    let path = |user| format!("/Library/Managed Preferences/{user}com.anthropic.claudecode.plist");
    [String::new()].into_iter().chain(user).map(|user| path(user).into()).collect()
}

fn managed_layers(folder: &str) -> impl Iterator<Item = Layer> {
    let folder = Path::new(folder);
    let listing = fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten().flatten();
    let is_read = |name: &str| name.ends_with(".json") && !name.starts_with('.');
    let drop_ins = listing.filter(|entry| is_read(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<PathBuf> = drop_ins.map(|entry| entry.path()).collect();
    paths.sort();
    paths.insert(0, folder.join("managed-settings.json"));
    paths.into_iter().filter_map(|path| managed_layer(&path))
}

/// Under WSL, the Windows policy counts if it says so.
fn from_windows() -> Vec<Layer> {
    let kernel = || fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    if env::var_os("WSL_DISTRO_NAME").is_none() && !kernel().to_lowercase().contains("microsoft") {
        return Vec::new();
    }
    let layers = Vec::from_iter(managed_layers(WINDOWS_FOLDER).chain(from_registry("HKLM")));
    if !layers.iter().any(|l| l.has_key("wslInheritsWindowsSettings") || l.doubt.is_some()) {
        return Vec::new();
    }
    from_registry("HKCU").into_iter().chain(layers).collect()
}

fn from_registry(hive: &str) -> Option<Layer> {
    let key = format!(r"{hive}\SOFTWARE\Policies\ClaudeCode");
    let mut query = Command::new(WINDOWS_REGISTRY);
    // If we can't run it, neither can the client.
    match process::ask(query.args(["query", &key, "/v", "Settings"])).ok()? {
        Some((_, answer)) => parse(Origin::Managed, &key, answer.split_once("_SZ")?.1.as_bytes()),
        None => Some(Layer::doubtful(Origin::Managed, Path::new(&key), UNREADABLE)),
    }
}

/// An administrator's file that we can't read may say anything.
pub fn managed_layer(path: &Path) -> Option<Layer> {
    let mut bytes = read(path, MAX_BYTES);
    if bytes.as_ref().map_or_else(|| !path.exists(), |bytes| bytes.trim_ascii().is_empty()) {
        return None;
    }
    if path.extension().is_some_and(|extension| extension == "plist") {
        let list = bytes.and_then(|bytes| plist::from_bytes::<plist::Value>(&bytes).ok());
        bytes = list.and_then(|list| serde_json::to_vec(&list).ok());
    }
    let layer = bytes.and_then(|bytes| parse(Origin::Managed, &path.to_string_lossy(), &bytes));
    layer.or_else(|| Some(Layer::doubtful(Origin::Managed, path, UNREADABLE)))
}

/// Like the client, it skips a file that it can't read.
fn file_layer(origin: Origin, path: &Path, limit: u64) -> Option<Layer> {
    parse(origin, &path.to_string_lossy(), &read(path, limit)?)
}

/// `None` for what the client skips too: anything but one strict JSON object.
fn parse(origin: Origin, place: &str, bytes: &[u8]) -> Option<Layer> {
    type Object<'a> = BTreeMap<String, &'a RawValue>;
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut object: Object = serde_json::from_str(&text).ok()?;
    let env = object.get("env").and_then(|env| serde_json::from_str::<Object>(env.get()).ok());
    // The client turns numbers, booleans and null into their text.
    let as_text = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
    let env = env.into_iter().flatten().map(|(name, value)| (name, as_text(value.get())));
    let layer = Layer::new(origin, place, env.collect());
    object.retain(|_, value| !["false", "null", "\"\""].contains(&value.get()));
    Some(Layer { keys: object.into_keys().collect(), ..layer })
}
