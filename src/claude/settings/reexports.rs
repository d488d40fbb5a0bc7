//! The files that can give an exporter to a `claude` that one of the client's tools runs.
//!
//! Such a `claude` inherits our switch, and none of the `OTEL_*` that keep it quiet. A tool can start
//! any shell, and load a project's variables.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::file::{MAX_SETTINGS_BYTES, read};
use super::home;
use crate::claude::config::{Config, Layer, Origin, Variables};
use crate::claude::script::startup::{self, Step};
use crate::claude::variables::{ENABLE_TELEMETRY, EXPORTERS};

const SYSTEM: [&str; 4] = ["/etc/profile", "/etc/bash.bashrc", "/etc/zshenv", "/etc/zsh/zshenv"];
const BASH: [&str; 4] = [".profile", ".bash_profile", ".bash_login", ".bashrc"];
const ZSH: [&str; 4] = [".zshenv", ".zprofile", ".zshrc", ".zlogin"];
/// Of each, the nearest counts.
const PROJECT: [&str; 5] = [".envrc", ".env", ".env.local", "mise.toml", ".mise.toml"];
/// Files can load one another without end, under ever new names.
const MAX_FILES: usize = 256;

/// One for each exporter that a file sets. None matters if the switch is the user's own.
pub fn layers(config: &Config) -> Vec<Layer> {
    if config.is_on(ENABLE_TELEMETRY) {
        return Vec::new();
    }
    let mut search = Search { shell: &config.shell.env, known: BTreeMap::new() };
    files(config).iter().flat_map(|path| search.exporters(path)).collect()
}

fn files(config: &Config) -> Vec<PathBuf> {
    let (home, named) = (home(), |name| config.get(name).map(|s| PathBuf::from(s.value)));
    let zsh = named("ZDOTDIR").unwrap_or(home.clone());
    let fish = named("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("fish");
    let mut paths = Vec::from(SYSTEM.map(PathBuf::from));
    paths.extend(BASH.map(|name| home.join(name)));
    paths.extend(ZSH.map(|name| zsh.join(name)));
    paths.push(fish.join("config.fish"));
    for folder in [fish.join("conf.d"), "/etc/profile.d".into()] {
        paths.extend(fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()));
    }
    paths.extend(["BASH_ENV", "CLAUDE_ENV_FILE"].into_iter().filter_map(named));
    let nearest = |name| config.folder.ancestors().map(|up| up.join(name)).find(|p| p.exists());
    paths.extend(PROJECT.into_iter().filter_map(nearest));
    paths
}

struct Search<'a> {
    shell: &'a Variables,
    known: BTreeMap<PathBuf, Vec<Layer>>,
}

impl Search<'_> {
    /// The exporters that a shell can have after this file, together with our switch.
    fn exporters(&mut self, path: &Path) -> Vec<Layer> {
        if self.known.contains_key(path) || self.known.len() >= MAX_FILES {
            return self.known.get(path).cloned().unwrap_or_default();
        }
        let Ok(bytes) = read(path, MAX_SETTINGS_BYTES) else { return Vec::new() };
        self.known.insert(path.to_owned(), Vec::new());
        let layer = |name: &str, value: &str| {
            Layer::new(Origin::Shell, path.to_string_lossy(), [(name.into(), value.into())].into())
        };
        let (mut found, mut at_return) = (Vec::new(), 0);
        for step in startup::steps(&encoding_rs::UTF_8.decode(&bytes).0, path) {
            match step {
                Step::Sets { name, value } => found.push(layer(name, &value)),
                Step::Loads(other) => found.extend(self.exporters(&other)),
                // What direnv loads from a file that we can't name is in our own environment too.
                Step::LoadsDotenv => found.extend(
                    EXPORTERS.iter().filter_map(|name| Some(layer(name, self.shell.get(*name)?))),
                ),
                Step::Returns => at_return = found.len(),
                Step::DropsSwitch => {
                    found.truncate(at_return);
                    break;
                }
            }
        }
        found.retain(|layer| layer.env.values().all(|value| !["", "none"].contains(&value.trim())));
        // One is reason enough for each name, and more could multiply from file to file.
        found.sort_by(|a, b| a.env.keys().cmp(b.env.keys()));
        found.dedup_by(|a, b| a.env.keys().eq(b.env.keys()));
        self.known.insert(path.to_owned(), found.clone());
        found
    }
}
