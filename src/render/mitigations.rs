//! The table of mitigations, as text.

use super::text::{BOLD, DIM, Screen};
use crate::claude::mitigations::{self, Effect, Mitigation, NONE, OVERHEAD};
use crate::model::Thread;

const NAME_WIDTH: usize = 13;

/// What it does, and at what price.
pub fn describe(Mitigation { effect, price, .. }: &Mitigation) -> String {
    match effect {
        Effect::Stops(source) => format!("Stops {source}; {price}"),
        Effect::Lengthens(Thread::Main) => format!("Keeps the cache for an hour; {price}"),
        Effect::Lengthens(Thread::Subagent) => {
            format!("Keeps subagents' caches for an hour; {price}")
        }
    }
}

pub fn list(screen: Screen) -> String {
    let indent = " ".repeat(NAME_WIDTH);
    let item = |name: &str, text: &str| {
        screen.wrap(text, &screen.paint(BOLD, format!("{name:NAME_WIDTH$}")), &indent)
    };
    let mut out = String::new();
    for switch in &mitigations::ALL {
        let Mitigation { name, variable, value, since, .. } = switch;
        let since = since.map(|version| format!(" Needs Claude Code {version}."));
        out += &item(name, &format!("{}.{}", describe(switch), since.unwrap_or_default()));
        out += &format!("{indent}{}\n", screen.paint(DIM, format!("{variable}={value}")));
    }
    out += &item(OVERHEAD, &format!("Short for {}.", mitigations::overhead_names()));
    out += &item(NONE, "Cancels the names before it.");
    let usage = "All are off by default. Choose with `claude --mitigate summaries,titles`, or for \
                 good with `export CLAUDE_METERED_MITIGATE=summaries,titles`. To see which would pay: \
                 `claude-metered meter advice`";
    out + "\n" + &screen.wrap(&screen.prose(usage), "", "")
}
