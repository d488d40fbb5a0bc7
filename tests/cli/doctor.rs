//! `meter doctor`.

use crate::support::*;

#[test]
fn it_prints_the_plan_that_a_launch_carries_out() {
    let sandbox = Sandbox::new();
    sandbox.write("version", "2.1.312 (Claude Code)");
    let doctor = sandbox.meter("doctor --format json --mitigate summaries -- -p");
    let launch = sandbox.hold(&["--mitigate", "summaries", "-p"]);
    let planned = doctor.json["environment"].as_object().unwrap();
    let is_added = |name: &&String| !sandbox.env.iter().any(|(known, _)| known == *name);
    let bookkeeping =
        ["CLAUDE_METERED_DEPTH", "CLAUDE_METERED_TRAIL", "STAND_IN", "__CF_USER_TEXT_ENCODING"];
    let added = launch
        .seen
        .env
        .keys()
        .filter(is_added)
        .filter(|name| !bookkeeping.contains(&name.as_str()));
    assert!(added.eq(planned.keys()));
    launch.finish();

    assert_eq!((doctor.code(), &doctor.json["receiver"]["ok"]), (0, &true.into()));
}

#[test]
fn it_leads_with_the_verdict_and_shows_variables_on_request() {
    let sandbox = Sandbox::new();
    sandbox.write("version", "2.1.312 (Claude Code)");
    for (name, words) in [
        ("doctor", &["meter", "doctor"][..]),
        ("doctor_verbose", &["meter", "doctor", "--verbose"]),
    ] {
        let screens = snapshot::on_screens(|| sandbox.metered(words));
        sandbox.assert_snapshot(name, &screens);
    }
}

#[test]
fn it_shows_no_credential_and_sends_the_collector_nothing() {
    let (mut sandbox, collector) = (Sandbox::new(), Server::collector());
    let url = format!("http://me:SECRET@127.0.0.1:{}/SECRET?key=SECRET", collector.port);
    sandbox.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
    sandbox
        .set("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", url)
        .set("OTEL_EXPORTER_OTLP_HEADERS", "a=SECRET");
    for format in ["text", "json"] {
        let output = sandbox.meter(&format!("doctor --format {format}")).stdout;
        assert!(output.contains(&collector.url) && !output.contains("SECRET"), "{output}");
    }
    assert!(collector.received().is_empty());
}

#[test]
fn it_fails_when_a_launch_would_be_unmetered() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.meter("doctor --meter-off").code(), 1);
    assert_eq!(
        sandbox.meter("doctor --format json -- mcp list").json["reason"]["code"],
        "pass_through"
    );
    let lost = sandbox.metered(&["meter", "doctor", "--format=json"]).env("PATH", "/no/such").run();
    assert_eq!((lost.code(), &lost.json["reason"]["code"]), (1, &"no_client".into()));
    assert_eq!(
        sandbox.metered(&["meter", "doctor"]).env("CLAUDE_METERED_CLAUDE", "/no/such").run().code(),
        1
    );
    sandbox.write("version", "2.1.84 (Claude Code)");
    let old = sandbox.meter("doctor");
    assert!(old.code() == 1 && old.stdout.contains("`claude update`"), "{old:?}");
    let file =
        sandbox.write(".claude/settings.json", r#"{"env":{"OTEL_METRICS_EXPORTER":"otlp"}}"#);
    let run = sandbox.meter("doctor");
    assert_eq!(run.code(), 1);
    assert_holds(&run.stdout, &["would not be metered", &file, "OTEL_METRICS_EXPORTER"]);
}

#[test]
fn it_names_the_setting_that_turns_tool_search_off() {
    let sandbox = Sandbox::new();
    assert!(!sandbox.meter("doctor").stdout.contains("tool search"));
    let file = sandbox.write(".claude/settings.json", r#"{"env":{"ENABLE_TOOL_SEARCH":false}}"#);
    let run = sandbox.meter("doctor");
    assert_eq!(run.code(), 0);
    assert_holds(&run.stdout, &["tool search", &file, "ENABLE_TOOL_SEARCH", "8,000 more tokens"]);
}
