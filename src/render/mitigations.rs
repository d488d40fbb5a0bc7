//! The table of mitigations, as text.

use super::text::{BOLD, DIM, Screen};
use crate::claude::mitigations::{self, Mitigation, NONE, OVERHEAD};

const NAME_WIDTH: usize = 13;

pub fn list(screen: Screen) -> String {
    let indent = " ".repeat(NAME_WIDTH);
    let item = |name: &str, text: &str| {
        screen.wrap(text, &screen.paint(BOLD, format!("{name:NAME_WIDTH$}")), &indent)
    };
    let mut out = String::new();
    for Mitigation { name, variable, value, since, stops, loses, .. } in &mitigations::ALL {
        let since = since.map(|version| format!(" Needs Claude Code {version}."));
        out +=
            &item(name, &format!("Stops {stops}. You lose {loses}.{}", since.unwrap_or_default()));
        out += &format!("{indent}{}\n", screen.paint(DIM, format!("{variable}={value}")));
    }
    out += &item(OVERHEAD, &format!("Short for {}.", mitigations::overhead_names()));
    out += &item(NONE, "Cancels the names before it.");
    let usage = "All are off by default. Choose with `claude --mitigate summaries,titles`, or for \
                 good with `export CLAUDE_METERED_MITIGATE=summaries,titles`.";
    out + "\n" + &screen.wrap(&screen.prose(usage), "", "")
}
