//! Whole outputs, compared with those in `tests/cli/snapshots`.
//!
//! `INSTA_UPDATE=always cargo test` rewrites them.

use std::process::Command;

use super::{Sandbox, Terminal};

/// What a terminal of 80 columns shows of the command, and then one of 50.
pub fn on_screens(command: impl Fn() -> Command) -> String {
    let screens = [80, 50].map(|columns| {
        let mut command = command();
        command.env("NO_COLOR", "1");
        let mut terminal = Terminal::start(command, columns);
        terminal.finish();
        let text = String::from_utf8_lossy(&terminal.raw).replace('\r', "");
        format!("{}\n{text}", "-".repeat(columns.into()))
    });
    screens.concat()
}

impl Sandbox {
    /// Compares what `meter WORDS` shows on both screens with a snapshot.
    #[track_caller]
    pub fn assert_screens(&self, name: &str, words: &str) {
        let screens = on_screens(|| {
            let mut command = self.metered(&["meter"]);
            command.args(words.split(' '));
            command
        });
        self.assert_snapshot(name, &screens);
    }

    /// Compares the text with a snapshot, leaving out what differs from run to run.
    #[track_caller]
    pub fn assert_snapshot(&self, name: &str, text: &str) {
        let mut settings = insta::Settings::new();
        settings.set_snapshot_path("../cli/snapshots");
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        settings.add_filter(r"(^|[^-.\w])[0-9a-f]{12}\b", "${1}[launch  id]");
        settings.add_filter(r"\d{4}-\d\d-\d\d(\s+)\d\d:\d\d(\s+)UTC", "YYYY-MM-DD${1}hh:mm${2}UTC");
        let text = text.replace(self.home.to_str().unwrap(), "/HOME");
        settings.bind(|| insta::assert_snapshot!(name, text));
    }
}
