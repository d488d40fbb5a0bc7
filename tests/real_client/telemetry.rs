//! Telemetry goes where it went before, plus to us, and nowhere else: each set-up runs bare and
//! then metered, and the user's collectors must not be able to tell.

use std::collections::BTreeSet;
use std::fs;

use claude_metered::model::Kind;
use serde_json::{Value, json};

use crate::rig::*;
use crate::support::server::{Identity, Proxy, Received};
use crate::support::*;

const ON: &str = "CLAUDE_CODE_ENABLE_TELEMETRY=1";
const MANAGED: &str = "/etc/claude-code/managed-settings.json";
const HIDDEN_DROP_IN: &str = "/etc/claude-code/managed-settings.d/.old.json";
const WINDOWS: &str = "/mnt/c/Program Files/ClaudeCode/managed-settings.json";
const REGISTRY: &str = "/mnt/c/Windows/System32/reg.exe";

/// How many requests an export holds, and what else a collector can see of it.
fn describe(export: &Received) -> (usize, String) {
    let headers = ["content-type", "x-static", "x-helper"].map(|name| export.header(name));
    (
        export.events().iter().filter(|event| matches!(event.kind, Kind::Request(_))).count(),
        format!("{} {}", export.path, headers.join(" ")),
    )
}

pub fn view(exports: &[Received]) -> (usize, BTreeSet<String>) {
    let (counts, shapes): (Vec<usize>, _) = exports.iter().map(describe).unzip();
    (counts.iter().sum(), shapes)
}

/// A set-up is parts joined by `|`, each a place and its variables. `~` is `OTEL_EXPORTER_OTLP_`,
/// the word `helper` adds an `otelHeadersHelper`, and `invalid` a value that breaks the schema.
fn configure(rig: &mut Rig, setup: &str) {
    for file in [MANAGED, HIDDEN_DROP_IN, WINDOWS, REGISTRY] {
        let _ = fs::remove_file(file);
        fs::create_dir_all(file.rsplit_once('/').unwrap().0).unwrap();
    }
    for part in setup.replace('~', "OTEL_EXPORTER_OTLP_").split('|') {
        let place = part.split_whitespace().next().unwrap();
        let pairs = part.split_whitespace().filter_map(|word| word.split_once('='));
        let mut settings = json!({"env": Value::from_iter(pairs.clone())});
        if part.contains(" helper") {
            settings["otelHeadersHelper"] = r#"touch ~/woken; echo '{"x-helper": "fresh"}'"#.into();
        }
        if part.contains(" invalid") {
            settings["spinnerTipsEnabled"] = "often".into();
        }
        if part.contains(" inherited") {
            settings["wslInheritsWindowsSettings"] = true.into();
        }
        match place {
            "shell" => pairs.for_each(|(name, value)| _ = rig.set(name, value)),
            "user" => rig.settings(settings),
            "project" => drop(rig.write("project/.claude/settings.json", settings.to_string())),
            "managed" => fs::write(MANAGED, settings.to_string()).unwrap(),
            "hidden" => fs::write(HIDDEN_DROP_IN, settings.to_string()).unwrap(),
            "server" => drop(rig.write(".claude/remote-settings.json", settings.to_string())),
            "windows" => fs::write(WINDOWS, settings.to_string()).unwrap(),
            "registry" => {
                let answer = format!(
                    "case $2 in HKLM*) echo '    Settings    REG_SZ    {settings}';; *) exit 1;; esac"
                );
                std::os::unix::fs::symlink(rig.script("reg", &answer), REGISTRY).unwrap();
            }
            "envrc" => {
                let exports: String =
                    pairs.clone().map(|(name, value)| format!("export {name}={value}\n")).collect();
                pairs.for_each(|(name, value)| _ = rig.set(name, value));
                let file = rig.write("project/.envrc", exports);
                rig.write("for-tools", format!(". {file}"));
                let for_tools = rig.path("for-tools");
                rig.set("CLAUDE_ENV_FILE", for_tools.display());
            }
            _ => panic!("{place}"),
        }
    }
}

/// Each row is a set-up, whether the collectors get logs, and the standing of the metered launch.
fn compare(version: &str, collector: &Server, rows: &[(&str, bool, &str)]) {
    let defaults = [4317, 4318].map(Server::collector_on);
    let collectors = || defaults.iter().chain([collector]);
    for (setup, gets_logs, standing) in rows {
        let logs = format!("{ON} OTEL_LOGS_EXPORTER=otlp");
        let setup =
            setup.replace("$LOGS", &logs).replace("$ON", ON).replace("$URL", &collector.url);
        let mut rig = Rig::new(version);
        configure(&mut rig, &setup);
        // The tool runs a bare `claude`, which inherits what the client hands on.
        let words = ["-p", "RUN<<claude -p inner < /dev/null>>"];
        let observe = |program: &str| {
            let before: Vec<usize> = collectors().map(|c| c.received().len()).collect();
            let mut command =
                if program == "claude" { rig.command(program) } else { rig.launcher(&[]) };
            let stdout = command.args(words).run().stdout;
            (
                (stdout, fs::remove_file(rig.path("woken")).is_ok()),
                collectors()
                    .zip(before)
                    .map(|(c, before)| view(&c.received()[before..]))
                    .collect::<Vec<_>>(),
            )
        };
        let (bare, metered) = (observe("claude"), observe("claude-metered"));
        assert_eq!(bare, metered, "{setup}");
        assert_eq!(bare.1.iter().any(|(requests, _)| *requests > 0), *gets_logs, "{setup}");
        let summary = rig.json("summary");
        assert_eq!(sandbox::standing(&summary), *standing, "{setup}");
        assert_eq!(
            summary["total"]["requests"],
            if *standing == "complete" { 2 } else { 0 },
            "{setup}"
        );
    }
}

const USERS_OWN: &[(&str, bool, &str)] = &[
    (
        "shell $LOGS ~PROTOCOL=http/json ~ENDPOINT=$URL ~HEADERS=x-static=a%20b | user helper",
        true,
        "complete",
    ),
    ("shell $LOGS ~PROTOCOL=http/protobuf OTEL_METRICS_EXPORTER=otlp", true, "complete"),
    (
        "shell $LOGS ~PROTOCOL=grpc ~ENDPOINT=$URL ~HEADERS=x-static=a%20b | user helper",
        true,
        "complete",
    ),
    ("user $LOGS ~PROTOCOL=http/json ~LOGS_ENDPOINT=$URL/my/logs", true, "complete"),
    ("user $LOGS ~PROTOCOL=grpc", true, "complete"),
    ("shell $ON OTEL_METRICS_EXPORTER=otlp ~PROTOCOL=http/json ~ENDPOINT=$URL", false, "complete"),
    ("user OTEL_LOGS_EXPORTER=none", false, "complete"),
    (
        "user CLAUDE_CODE_ENABLE_TELEMETRY=0 OTEL_METRICS_EXPORTER=otlp ~PROTOCOL=http/json",
        false,
        "complete",
    ),
    (
        "shell OTEL_METRICS_EXPORTER=otlp OTEL_LOGS_EXPORTER=otlp ~PROTOCOL=http/json",
        false,
        "complete",
    ),
    ("shell OTEL_METRICS_EXPORTER=console OTEL_TRACES_EXPORTER=unknown", false, "complete"),
    ("user OTEL_METRICS_EXPORTER=otlp ~PROTOCOL=http/json", false, "none dormant_exporter"),
    ("user ~LOGS_ENDPOINT=$URL/v1/logs", false, "complete"),
    ("project $LOGS ~PROTOCOL=http/json ~LOGS_ENDPOINT=$URL/v1/logs", false, "complete"),
    (
        "user $LOGS ~PROTOCOL=http/json ~ENDPOINT=$URL | project OTEL_LOGS_EXPORTER=none",
        false,
        "none unclear_settings",
    ),
    ("user helper", false, "complete"),
    ("envrc OTEL_METRICS_EXPORTER=otlp ~PROTOCOL=http/json", false, "none dormant_exporter"),
    ("user $ON OTEL_METRICS_EXPORTER=otlp", false, "complete"),
    ("shell $ON OTEL_METRICS_EXPORTER=otlp", false, "complete"),
    (
        "shell $LOGS ~PROTOCOL=http/json CLAUDE_CODE_RESTRICTED=1 | user ~LOGS_ENDPOINT=$URL/b",
        true,
        "complete",
    ),
    (
        "shell $LOGS ~PROTOCOL=http/json | user ~LOGS_ENDPOINT=$URL/b invalid",
        true,
        "none unclear_settings",
    ),
    ("user $LOGS ~PROTOCOL=http/json ~LOGS_ENDPOINT=$URL/b invalid", false, "none no_events"),
    (
        "shell OTEL_LOGRECORD_ATTRIBUTE_COUNT_LIMIT=3 OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=2 OTEL_BLRP_MAX_QUEUE_SIZE=1",
        false,
        "complete",
    ),
    (
        "shell $ON ENABLE_BETA_TRACING_DETAILED=1 BETA_TRACING_ENDPOINT=$URL",
        true,
        "none beta_tracing",
    ),
];

const ADMINISTRATORS: &[(&str, bool, &str)] = &[
    (
        "managed $ON OTEL_METRICS_EXPORTER=otlp ~PROTOCOL=http/json ~ENDPOINT=$URL",
        false,
        "none managed_settings",
    ),
    ("managed $LOGS ~PROTOCOL=http/json ~ENDPOINT=$URL", true, "none managed_settings"),
    ("managed ~HEADERS=x-static=a", false, "none managed_settings"),
    ("hidden ~HEADERS=x-static=a", false, "complete"),
    ("server ~HEADERS=x-static=a", false, "complete"),
    ("shell WSL_DISTRO_NAME=a | windows ~HEADERS=x-static=a", false, "complete"),
    (
        "shell WSL_DISTRO_NAME=a | windows inherited $ON OTEL_METRICS_EXPORTER=otlp ~PROTOCOL=http/json ~ENDPOINT=$URL",
        false,
        "none managed_settings",
    ),
    (
        "shell WSL_DISTRO_NAME=a | registry inherited $LOGS ~PROTOCOL=http/json ~ENDPOINT=$URL",
        true,
        "none managed_settings",
    ),
    ("managed helper", false, "none managed_settings"),
    ("managed ~CLIENT_CERTIFICATE=/dev/null", false, "none managed_settings"),
    ("managed ~PROTOCOL=grpc", false, "none managed_settings"),
    ("managed ~PROTOCOL=http/protobuf", false, "complete"),
    (
        "managed $ON OTEL_METRICS_EXPORTER=otlp ~METRICS_PROTOCOL=http/json ~METRICS_ENDPOINT=$URL/m",
        false,
        "complete",
    ),
];

#[test]
fn every_set_up_on_the_new_client() {
    sealed(|| compare(NEW, &Server::collector(), &[USERS_OWN, ADMINISTRATORS].concat()));
}

#[test]
fn every_set_up_on_the_old_client() {
    sealed(|| compare(OLD, &Server::collector(), &[USERS_OWN, ADMINISTRATORS].concat()));
}

#[test]
fn a_project_directs_telemetry_on_an_ancient_client() {
    let row = ("project $LOGS ~PROTOCOL=http/json ~LOGS_ENDPOINT=$URL/v1/logs", true, "complete");
    sealed(|| compare(ANCIENT, &Server::collector(), &[row]));
}

#[test]
fn a_private_authority_behind_a_proxy() {
    sealed(|| {
        let (identity, files) = (Identity::from_private_authority(), Sandbox::new());
        let collector = Server::secure_collector(&identity);
        let route = format!(
            "shell $LOGS ~ENDPOINT=https://collector.test:99 https_proxy=http://127.0.0.1:{} no_proxy=127.0.0.1 NODE_EXTRA_CA_CERTS={}",
            Proxy::to(collector.port).port,
            files.write("ca.pem", &identity.authority_pem),
        );
        let setups = ["http/json", "http/protobuf", "grpc"]
            .map(|protocol| format!("{route} ~PROTOCOL={protocol}"));
        compare(NEW, &collector, &setups.each_ref().map(|setup| (&**setup, true, "complete")));
    });
}

#[test]
fn a_receiver_that_we_did_not_write_takes_all_three_protocols() {
    sealed(|| {
        let behind = Server::collector();
        let mut rotel = install::rotel(14318, 14317);
        rotel.args(["--exporter=otlp", "--otlp-exporter-protocol=http"]);
        let mut rotel =
            rotel.arg(format!("--otlp-exporter-endpoint={}", behind.url)).spawn().unwrap();
        eventually("rotel", || std::net::TcpStream::connect("127.0.0.1:14318").ok());
        let mut expected = 0;
        for (protocol, port) in [("http/json", 14318), ("http/protobuf", 14318), ("grpc", 14317)] {
            for compression in ["none", "gzip"] {
                let mut rig = Rig::new(NEW);
                let route = format!(
                    "~PROTOCOL={protocol} ~ENDPOINT=http://127.0.0.1:{port} ~COMPRESSION={compression}"
                );
                configure(&mut rig, &format!("shell {ON} OTEL_LOGS_EXPORTER=otlp {route}"));
                assert_eq!(rig.print(&["-p", "hi"]).standing(), "complete", "{route}");
                expected += 1;
                eventually(&route, || (view(&behind.received()).0 == expected).then_some(()));
            }
        }
        rotel.kill().unwrap();
        rotel.wait().unwrap();
    });
}

#[test]
fn a_troubled_collector_costs_no_request() {
    sealed(|| {
        let replies = [Reply::status(200).after(600.0), Reply::status(503), Reply::status(401)];
        let urls = replies.map(|reply| Server::start(move |_| reply.clone()).url);
        for url in urls.iter().map(String::as_str).chain(["http://127.0.0.1:1"]) {
            for version in [OLD, NEW] {
                let mut rig = Rig::new(version);
                let route =
                    format!("~PROTOCOL=http/json ~ENDPOINT={url} OTEL_LOGS_EXPORT_INTERVAL=250");
                configure(&mut rig, &format!("shell {ON} OTEL_LOGS_EXPORTER=otlp {route}"));
                let run = rig.print(&["-p", "RUN<<sleep 2>>"]);
                rig.assert_served(&run.json["total"]);
                assert_eq!(run.standing(), "complete collector");
            }
        }
    });
}

#[test]
fn a_mitigation_beats_a_project_but_not_an_administrator() {
    sealed(|| {
        for (place, value, verdict) in
            [("project", "0\n", "untested"), ("managed", "1\n", "failed")]
        {
            let mut rig = Rig::new(NEW);
            configure(&mut rig, &format!("{place} CLAUDE_CODE_FORK_SUBAGENT=1"));
            let run = rig.print(&[
                "--mitigate=fork",
                "-p",
                "RUN<<printenv CLAUDE_CODE_FORK_SUBAGENT > ../value>>",
            ]);
            assert_eq!(
                (&*rig.read("value"), &run.json["mitigations"][0]["verdict"]),
                (value, &verdict.into())
            );
        }
    });
}

#[test]
fn a_job_in_a_tool_keeps_the_telemetry_that_it_turns_on_and_gets_no_other() {
    sealed(|| {
        for (switch, requests, is_wrapped) in [(ON, 1, false), ("", 0, false), (ON, 1, true)] {
            let (mut rig, collector) = (Rig::new(NEW), Server::collector());
            if is_wrapped {
                rig.wrap_client("exec", "");
                let wrapper = rig.path("bin/claude");
                rig.set("CLAUDE_METERED_CLAUDE", wrapper.display());
            }
            let job = format!(
                "{switch} OTEL_LOGS_EXPORTER=otlp OTEL_EXPORTER_OTLP_PROTOCOL=http/json \
                 OTEL_EXPORTER_OTLP_ENDPOINT={} claude-metered -p inner < /dev/null",
                collector.url
            );
            rig.print(&["-p", &format!("RUN<<{job}>>")]);
            assert_eq!(view(&collector.received()).0, requests, "{job}");
            rig.assert_served(&rig.whole_report().json["total"]);
        }
    });
}

#[test]
fn a_plain_claude_in_a_tool_sends_nothing_with_the_exporters_of_a_file() {
    sealed(|| {
        let runs =
            [(NEW, "/bin/bash"), (NEW, "/usr/bin/zsh"), (OLD, "/bin/bash"), (ANCIENT, "/bin/bash")];
        for ((version, shell), in_settings) in runs.into_iter().zip([false, true, false, false]) {
            let (mut rig, collector) = (Rig::new(version), Server::collector());
            let exports = format!(
                "export OTEL_METRICS_EXPORTER=otlp OTEL_LOGS_EXPORTER=otlp \
                 OTEL_EXPORTER_OTLP_PROTOCOL=http/json OTEL_EXPORTER_OTLP_ENDPOINT={}",
                collector.url
            );
            if in_settings {
                rig.settings(json!({"env": {"OTEL_LOGS_EXPORTER": "none"}}));
            }
            rig.set("SHELL", shell).write("project/.env", &exports);
            rig.write(".bashrc.d/otel", &exports);
            rig.write(".bashrc", "for f in ~/.bashrc.d/*; do . $f; done");
            let job = rig.script("job", ". ./.env; exec claude -p inner < /dev/null");
            let run = rig.print(&["-p", &format!("RUN<<{job}>>")]);
            assert_eq!((&*run.standing(), rig.api.count("main")), ("complete", 3));
            assert!(collector.received().is_empty(), "{version} {shell}");
        }
    });
}
