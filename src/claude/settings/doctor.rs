//! What only the client can tell about its settings, in `claude doctor`. That takes half a second,
//! so no ordinary launch asks.

use crate::claude::arguments::Arguments;
use crate::claude::client::Client;
use crate::claude::config::{Config, Layer};
use crate::process;

/// Without it, `doctor` looks for updates, which takes long behind a firewall.
const NO_OTHER_TRAFFIC: &str = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC";
/// It is followed by a line for each fault, with the file's path.
const FAULTS: &str = "Invalid settings";
/// What a line says if the client has left out one entry, and not the whole file.
const ENTRY_ONLY: [&str; 3] = [" skipped", " ignored", " removed"];
const HAS_POLICY: &str = "Managed settings (remote): loaded";

/// Whether the client says that it skips a file that has a say in its telemetry.
pub fn skips_telemetry_file(client: &Client, arguments: &Arguments, config: &Config) -> bool {
    let files: Vec<&Layer> = config.telemetry_files().collect();
    if files.is_empty() {
        return false;
    }
    let report = report(client, arguments, config);
    let Some((_, rest)) = report.split_once(FAULTS) else { return false };
    let section = rest.split("\n\n").next().unwrap_or(rest);
    let is_fatal = |line: &&str| !ENTRY_ONLY.iter().any(|word| line.contains(word));
    let mut faults = section.lines().filter(|line| line.starts_with("- ")).filter(is_fatal);
    // Inline settings have no path to look for.
    let may_name = |fault: &str, file: &Layer| file.path().is_none() || fault.contains(&file.place);
    faults.any(|fault| files.iter().any(|file| may_name(fault, file)))
}

/// Whether the client says that its organisation has sent it settings.
pub(super) fn has_policy(client: &Client, arguments: &Arguments, config: &Config) -> bool {
    report(client, arguments, config).contains(HAS_POLICY)
}

fn report(client: &Client, arguments: &Arguments, config: &Config) -> String {
    let client = client.clone().for_any_folder();
    let mut doctor = client.command(&arguments.same_settings_for(&["doctor"]));
    doctor.env(NO_OTHER_TRAFFIC, "1").current_dir(&config.folder);
    process::output_of(&mut doctor).unwrap_or_default()
}
