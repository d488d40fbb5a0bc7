//! Whoever starts the service, its later sessions report to the collectors that they would bare.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::*;
use crate::telemetry::view;

fn variables(collector: &Server, protocol: &str) -> [(&'static str, String); 6] {
    [
        ("CLAUDE_CODE_ENABLE_TELEMETRY", "1".into()),
        ("OTEL_LOGS_EXPORTER", "otlp".into()),
        ("OTEL_LOGS_EXPORT_INTERVAL", "250".into()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.into()),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.clone()),
        ("OTEL_EXPORTER_OTLP_HEADERS", format!("x-static={protocol}")),
    ]
}

fn settings(collector: &Server, protocol: &str) -> Value {
    json!({"env": Value::from_iter(variables(collector, protocol))})
}

/// Runs one background session to its end. The result is, for each collector, whether it got
/// requests meanwhile, and in what shape.
fn work(
    rig: &Rig,
    program: &str,
    flags: &[&str],
    collectors: &[Server],
) -> Vec<(bool, BTreeSet<String>)> {
    let before: Vec<usize> = collectors.iter().map(|c| c.received().len()).collect();
    let answered = rig.api.count("main");
    assert_eq!(rig.command(program).args(flags).args(["--bg", "some work"]).run().code(), 0);
    settle(rig, |rig| rig.api.count("main") > answered);
    let views = collectors.iter().zip(before).map(|(c, before)| view(&c.received()[before..]));
    views.map(|(requests, shapes)| (requests > 0, shapes)).collect()
}

fn later_sessions(version: &str, shell_has_collector: bool) {
    let observe = |program: &str| {
        let (mut rig, collectors) = (Rig::new(version), [(); 2].map(|()| Server::collector()));
        let [a, b] = &collectors;
        for (name, value) in variables(a, "http/json").iter().filter(|_| shell_has_collector) {
            rig.set(name, value);
        }
        let mut views = vec![work(&rig, program, &[], &collectors)];
        // The client leaves that one entry out, and loads the rest.
        let mut team = settings(b, "grpc");
        team["permissions"] = json!({"allow": ["Bash(unclosed", 5]});
        rig.write("project/team.json", team.to_string());
        views.push(work(&rig, "claude", &["--settings", "team.json"], &collectors));
        let inline = settings(b, "http/json").to_string();
        views.push(work(&rig, program, &["--settings", &inline], &collectors));
        rig.settings(settings(b, "http/protobuf"));
        views.push(work(&rig, "claude", &[], &collectors));

        if program != "claude" && version == NEW {
            rig.assert_served(&rig.whole_report().json["total"]);
            let requests = collectors.iter().map(|c| view(&c.received()).0).sum::<usize>();
            assert!(!shell_has_collector || requests == rig.api.served().len());
        }
        rig.stop_service();
        views
    };
    let bare = observe("claude");
    assert!(bare[1..].iter().all(|views| !views[0].0 && views[1].0), "{bare:?}");
    assert_eq!(observe("claude-metered"), bare);
}

#[test]
fn the_service_started_with_another_collector() {
    sealed(|| later_sessions(NEW, true));
}

#[test]
fn the_service_started_with_no_collector() {
    sealed(|| later_sessions(NEW, false));
}

#[test]
fn the_same_on_the_old_client() {
    sealed(|| later_sessions(OLD, true));
}

#[test]
fn a_launch_that_stands_aside_is_bare_under_a_metered_service_too() {
    sealed(|| {
        let (rig, collectors) = (Rig::new(NEW), [Server::collector()]);
        work(&rig, "claude-metered", &[], &collectors);

        let mut dormant = settings(&collectors[0], "http/json");
        dormant["env"].as_object_mut().unwrap().remove("CLAUDE_CODE_ENABLE_TELEMETRY");
        dormant["env"]["OTEL_METRICS_EXPORTER"] = "otlp".into();
        dormant["env"]["OTEL_METRIC_EXPORT_INTERVAL"] = "250".into();
        rig.settings(dormant);
        work(&rig, "claude-metered", &[], &collectors);
        assert!(collectors[0].received().is_empty());

        // The relay refuses this limit, and the client exports all the same.
        let mut unusual = settings(&collectors[0], "http/protobuf");
        unusual["env"]["OTEL_ATTRIBUTE_COUNT_LIMIT"] = "100".into();
        rig.settings(unusual);
        let shape = "/v1/logs application/x-protobuf http/protobuf ".to_owned();
        assert_eq!(work(&rig, "claude-metered", &[], &collectors), [(true, [shape].into())]);
    });
}

#[test]
fn a_session_with_a_faulty_settings_file_reaches_no_collector_that_it_names() {
    sealed(|| {
        let (rig, collectors) = (Rig::new(NEW), [Server::collector()]);
        work(&rig, "claude-metered", &[], &collectors);
        let mut faulty = settings(&collectors[0], "http/json");
        faulty["spinnerTipsEnabled"] = "often".into();
        rig.write("project/team.json", faulty.to_string());
        work(&rig, "claude", &["--settings", "team.json"], &collectors);
        assert!(collectors[0].received().is_empty());
        rig.assert_served(&rig.whole_report().json["total"]);
    });
}
