//! Asks the client whether it accepts its settings files. That is too slow for a launch.

use crate::claude::arguments::Arguments;
use crate::claude::client::Client;
use crate::claude::config::Config;
use crate::process;

/// In what `claude doctor` prints, it is followed by a line for each fault, with the file's path.
const HEADING: &str = "Invalid settings";

/// Whether the client is sure to load each file that has a say in its telemetry.
pub fn are_valid(client: &Client, arguments: &Arguments, config: &Config) -> bool {
    let mut layers = config.files.iter().filter(|layer| layer.telemetry_key().is_some()).peekable();
    if layers.peek().is_none() {
        return true;
    }
    let mut doctor = client.command(&arguments.same_settings_for(&["doctor"]));
    let Some(report) = process::output_of(doctor.current_dir(&config.folder)) else {
        return false;
    };
    let Some((_, faults)) = report.split_once(HEADING) else { return true };
    // Inline settings have no path to look for.
    layers.all(|layer| layer.place.starts_with('/') && !faults.contains(&layer.place))
}
