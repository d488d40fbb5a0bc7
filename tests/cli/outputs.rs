//! Every output as a whole: text at 80 and 50 columns, JSON, CSV and HTML.

use crate::support::events::{self, recording};
use crate::support::snapshot::on_screens;
use crate::support::*;

fn with_history() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &recording(events::NEW_CLIENT));
    sandbox.launch(&["--mitigate=summaries,titles"], &recording(events::OLD_CLIENT));
    sandbox
}

fn meter_on_screens(sandbox: &Sandbox, words: &str) -> String {
    on_screens(|| {
        let mut command = sandbox.metered(&["meter"]);
        command.args(words.split(' '));
        command
    })
}

#[test]
fn exit_summaries() {
    let gap = export("2.1.358", &[request("sdk", 1.0).with("event.sequence", 4)]);
    let cases = [
        ("old_client", "auto", recording(events::OLD_CLIENT)),
        ("old_client_line", "line", recording(events::OLD_CLIENT)),
        ("new_client", "auto", recording(events::NEW_CLIENT)),
        ("new_client_full", "full", recording(events::NEW_CLIENT)),
        ("partial", "auto", gap),
        ("not_measured", "auto", String::new()),
    ];
    for (name, mode, bodies) in cases {
        let mut sandbox = Sandbox::new();
        let steps = format!("post {}", sandbox.write("bodies", bodies));
        sandbox.set("STAND_IN", steps).set("CLAUDE_METERED_HISTORY", 0);
        let screens = on_screens(|| sandbox.metered(&["--meter-summary", mode]));
        sandbox.assert_snapshot(&format!("exit_{name}"), &screens);
    }
}

#[test]
fn text_commands() {
    let sandbox = with_history();
    for (name, words) in [
        ("last", "last"),
        ("report_by_source", "report --since all"),
        ("report_by_version", "report --since all --by version"),
        ("mitigations", "mitigations"),
        ("demo", "demo"),
    ] {
        sandbox.assert_snapshot(name, &meter_on_screens(&sandbox, words));
    }
}

#[test]
fn other_formats() {
    let sandbox = with_history();
    for (name, words) in [
        ("last_json", "last --format json"),
        ("report_json", "report --since all --by version --format json"),
        ("report_csv", "report --since all --format csv"),
        ("report_html", "report --since all --format html"),
    ] {
        sandbox.assert_snapshot(name, &sandbox.meter(words).stdout);
    }
}
