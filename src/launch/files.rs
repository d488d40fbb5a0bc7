//! The few files that launches share. Only their owner can read them.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use directories::BaseDirs;
use serde_json::{Value, from_value, json};
use tempfile::NamedTempFile;

use crate::claude::config::Variables;
use crate::claude::variables::{ENABLE_TELEMETRY, ENABLED_BY_US, ENV_FILE, OUR_ENV_FILE};
use crate::claude::{Arguments, mitigations};
use crate::model::Launch;

/// Apart from history, which can be off or elsewhere.
pub fn folder(name: &str) -> io::Result<PathBuf> {
    let dirs = BaseDirs::new().ok_or_else(|| io::Error::other("there is no home folder"))?;
    let state = dirs.state_dir().map_or(dirs.home_dir().join(".local/state"), Path::to_owned);
    Ok(state.join("claude-metered").join(name))
}

/// The files in one of the folders whose names start and end so.
pub fn list(name: &str, start: &str, end: &str) -> impl Iterator<Item = PathBuf> {
    let entries = folder(name).and_then(fs::read_dir).into_iter().flatten().flatten();
    let fits = move |name: &str| name.starts_with(start) && name.ends_with(end);
    entries.filter(move |entry| entry.file_name().to_str().is_some_and(fits)).map(|it| it.path())
}

/// Replaces a file in one step. It is locked for as long as the result lives.
pub fn replace(path: &Path, content: &str) -> io::Result<File> {
    let folder = path.parent().expect("the path has a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.as_file().lock()?;
    file.write_all(content.as_bytes())?;
    Ok(file.persist(path)?)
}

/// Where the script is that keeps a launch's switch from the Bash tool.
pub fn env_file(launch: &str) -> Option<String> {
    folder("ports").ok()?.join(launch.to_owned() + OUR_ENV_FILE).into_os_string().into_string().ok()
}

/// Hooks can append to it. A session of the service may have turned telemetry on by itself.
pub fn write_env_file(path: &str) -> io::Result<File> {
    let is_ours = format!("[ \"${{{ENABLE_TELEMETRY}-}}\" = \"${{{ENABLED_BY_US}-}}\" ]");
    let script = format!(
        "if {is_ours}; then unset {ENABLE_TELEMETRY}; fi\nunset {ENABLED_BY_US} {ENV_FILE}\n"
    );
    replace(Path::new(path), &script)
}

/// Those of killed launches. A living one holds the lock, and a keeper has a port file.
pub fn remove_abandoned_env_files() {
    for path in list("ports", "", OUR_ENV_FILE) {
        let is_unlocked = File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok());
        if is_unlocked && !path.with_extension("").with_extension("json").exists() {
            let _ = fs::remove_file(path);
        }
    }
}

/// Writes a file for `--settings`. `port` is that of our endpoint, if the file names it.
pub fn write_settings(settings: &Value, port: Option<u16>) -> io::Result<PathBuf> {
    let content = settings.to_string();
    let prefix = port.map_or("mitigations".to_owned(), |port| port.to_string());
    let path = folder("settings")?.join(format!("{prefix}-{}.json", Launch::id_from(&content)));
    if !path.exists() {
        replace(&path, &content)?;
    }
    Ok(path)
}

/// Leaves only the mitigations in each settings file that names this port. The files stay,
/// because the client reads them again at `respawn`, and fails if one is gone.
pub fn withdraw_endpoint(port: u16) {
    for path in list("settings", &format!("{port}-"), ".json") {
        let bytes = fs::read(&path).unwrap_or_default();
        let settings: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let mut env: Variables = from_value(settings["env"].clone()).unwrap_or_default();
        env.retain(|name, _| mitigations::ALL.iter().any(|m| m.variable == name));
        // In place, which takes no more room on a full disk.
        let _ = fs::write(&path, json!({"env": env}).to_string());
    }
}

/// The client's hint on how to resume names the settings file of the launch that has ended.
pub fn without_our_settings(arguments: &[OsString]) -> Arguments {
    let is_ours = |file| folder("settings").is_ok_and(|ours| Path::new(file).starts_with(ours));
    match arguments.windows(2).position(|pair| pair[0] == "--settings" && is_ours(&pair[1])) {
        Some(at) => Arguments::new([&arguments[..at], &arguments[at + 2..]].concat()),
        None => Arguments::new(arguments.to_vec()),
    }
}
