//! The settings of an administrator.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::file::{managed_layer, parse};
use crate::claude::config::{Layer, Origin};
use crate::process::{self, platform};

const WINDOWS_FOLDER: &str = "/mnt/c/Program Files/ClaudeCode";
const WINDOWS_REGISTRY: &str = "/mnt/c/Windows/System32/reg.exe";

/// From the weakest to the strongest, but for those that a server hands out.
pub fn on_this_machine() -> Vec<Layer> {
    let mut paths = files_in(Path::new(platform::CURRENT.managed_folder));
    paths.extend(platform::CURRENT.managed_preferences("com.anthropic.claudecode"));
    paths.iter().filter_map(|path| managed_layer(path)).chain(from_windows()).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten().flatten();
    let is_read = |name: &str| name.ends_with(".json") && !name.starts_with('.');
    let drop_ins = listing.filter(|entry| is_read(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<PathBuf> = drop_ins.map(|entry| entry.path()).collect();
    paths.sort();
    paths.insert(0, folder.join("managed-settings.json"));
    paths
}

/// Under WSL, the Windows policy counts if it says so.
fn from_windows() -> Vec<Layer> {
    let kernel = || fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    if env::var_os("WSL_DISTRO_NAME").is_none() && !kernel().to_lowercase().contains("microsoft") {
        return Vec::new();
    }
    let files = files_in(Path::new(WINDOWS_FOLDER));
    let layers: Vec<Layer> =
        files.iter().filter_map(|path| managed_layer(path)).chain(from_registry("HKLM")).collect();
    if !layers.iter().any(|layer| layer.has_key("wslInheritsWindowsSettings")) {
        return Vec::new();
    }
    from_registry("HKCU").into_iter().chain(layers).collect()
}

fn from_registry(hive: &str) -> Option<Layer> {
    let key = format!(r"{hive}\SOFTWARE\Policies\ClaudeCode");
    let answer =
        process::output_of(Command::new(WINDOWS_REGISTRY).args(["query", &key, "/v", "Settings"]))?;
    parse(Origin::Managed, &key, answer.split_once("_SZ")?.1.as_bytes())
}
