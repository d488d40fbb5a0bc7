//! The files that can give an exporter to a `claude` that one of the client's tools runs.

use std::env;
use std::path::PathBuf;

use super::file::{MAX_SETTINGS_BYTES, read};
use super::home;
use crate::claude::config::{Config, Layer, Origin};
use crate::claude::variables::EXPORTERS;

/// Every zsh reads `.zshenv`, every bash that runs a command reads `$BASH_ENV`, the Bash tool reads
/// `$CLAUDE_ENV_FILE`, a login shell reads a profile, and direnv brings in the nearest `.envrc`.
pub fn layers(config: &Config) -> Vec<Layer> {
    let zshenv = env::var_os("ZDOTDIR").map_or_else(home, PathBuf::from).join(".zshenv");
    let mut paths = vec![zshenv, "/etc/zshenv".into(), "/etc/zsh/zshenv".into()];
    let home = home();
    paths.extend([".profile", ".bash_profile", ".zprofile"].map(|name| home.join(name)));
    let named = ["BASH_ENV", "CLAUDE_ENV_FILE"].map(|name| config.get(name));
    paths.extend(named.into_iter().flatten().map(|setting| setting.value.into()));
    paths.extend(
        config.folder.ancestors().map(|folder| folder.join(".envrc")).find(|path| path.exists()),
    );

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
