//! The plan, as a table: configuration in; carriers, relay target or reason to stand aside out.

use claude_metered::claude::arguments::Arguments;
use claude_metered::claude::config::{Config, Layer, Origin, Variables};
use claude_metered::claude::plan::{Plan, Setup};
use claude_metered::claude::wrapper::{Kind, Program};
use claude_metered::claude::{Service, mitigations};

const ON: &str = "CLAUDE_CODE_ENABLE_TELEMETRY=1";
const LOGS: &str = "CLAUDE_CODE_ENABLE_TELEMETRY=1 OTEL_LOGS_EXPORTER=otlp";

/// A set-up is parts joined by `|`, each a place and its words. `~` is `OTEL_EXPORTER_OTLP_`.
fn set_up(setup: &str) -> Setup {
    let setup = setup.replace('~', "OTEL_EXPORTER_OTLP_");
    let mut config = Config::new(Variables::new(), Vec::new());
    let (mut arguments, mut names) = (Vec::new(), Vec::new());
    let mut kind = Kind::Client;
    let (mut is_terminal, mut service) = (true, None);
    let mut in_service = Vec::new();
    for part in setup.split('|').filter(|part| !part.is_empty()) {
        let mut words = part.split_whitespace();
        let place = words.next().unwrap();
        let pairs = words.clone().filter_map(|word| word.split_once('='));
        let env: Variables = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let mut file = |origin| {
            let keys = words.clone().map(String::from).collect();
            config.files.push(Layer { keys, ..Layer::new(origin, place, env.clone()) });
        };
        match place {
            "user" => file(Origin::User),
            "project" => file(Origin::Project),
            "managed" => file(Origin::Managed),
            "flag" => {
                file(Origin::Flag);
                arguments.extend(["--settings".into(), "file".into()]);
            }
            "shell" => config.shell.env.extend(env),
            "args" => arguments.extend(words.map(Into::into)),
            "mitigate" => names.extend(words.map(String::from)),
            "script" => kind = Kind::Unknown,
            "vouched" => kind = Kind::Harmless,
            "old" => config.projects_can_export = true,
            "piped" => is_terminal = false,
            "service" => service = Some(Service { started_ms: None, starter: None }),
            "holds" => in_service.extend(words.map(String::from)),
            _ => panic!("{place}"),
        }
    }
    Setup {
        launch_id: String::new(),
        endpoint: Ok("OURS".into()),
        program: Program {
            scripts: (kind == Kind::Client).then(String::new),
            kind,
            name: "script".into(),
        },
        config,
        arguments: Arguments::new(arguments),
        stdout_is_terminal: is_terminal,
        mitigations: mitigations::choose(&names),
        settings_error: None,
        env_file: Some("ours.sh".into()),
        service,
        in_service,
    }
}

fn plan(setup: &str) -> Plan {
    Plan::new(&set_up(setup))
}

fn carriers(plan: &Plan, variable: &str) -> &'static str {
    match (plan.environment.contains_key(variable), plan.settings.contains_key(variable)) {
        (true, false) => "env",
        (true, true) => "both",
        (false, true) => "settings",
        (false, false) => "nowhere",
    }
}

#[track_caller]
fn check(rows: &[(&str, &str)]) {
    for (setup, expected) in rows {
        let setup = setup.replace("$ON", ON).replace("$LOGS", LOGS);
        let plan = plan(&setup);
        let outcome = match (&plan.unmetered, &plan.relay) {
            (Some(reason), _) => {
                assert!(plan.environment.is_empty() && plan.settings.is_empty(), "{setup}");
                let code = serde_json::json!(reason.code);
                let text = reason.text.replace("OTEL_EXPORTER_OTLP_", "~");
                format!("{}: {text}", code.as_str().unwrap())
            }
            (None, relay) => {
                let target =
                    relay.iter().flat_map(|relay| [Some(&relay.url), relay.proxy.as_ref()]);
                let target: String = target.flatten().map(|url| format!(" > {url}")).collect();
                format!("{}{target}", carriers(&plan, "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"))
            }
        };
        let matches = if plan.unmetered.is_some() {
            outcome.starts_with(expected)
        } else {
            outcome == *expected
        };
        assert!(matches, "{setup}\n   got {outcome}\nwanted {expected}");
    }
}

#[test]
fn a_working_collector_is_relayed_to() {
    const GRPC: &str = "opentelemetry.proto.collector.logs.v1.LogsService/Export";
    check(&[
        ("", "env"),
        ("shell $LOGS", "env > http://localhost:4318/v1/logs"),
        ("shell $LOGS ~ENDPOINT=http://c/a/", "env > http://c/a/v1/logs"),
        ("shell $LOGS ~ENDPOINT=http://c ~LOGS_ENDPOINT=https://d/x?k=1", "env > https://d/x?k=1"),
        ("shell $LOGS ~ENDPOINT=http://c ~LOGS_ENDPOINT=", "env > http://c/v1/logs"),
        ("user $LOGS ~ENDPOINT=http://c", "env > http://c/v1/logs"),
        ("user $LOGS ~LOGS_ENDPOINT=http://c/x", "settings > http://c/x"),
        ("flag $LOGS ~ENDPOINT=http://c", "env > http://c/v1/logs"),
        ("shell $LOGS ~PROTOCOL=grpc", &format!("env > http://localhost:4317/{GRPC}")),
        ("shell $LOGS ~PROTOCOL=grpc ~ENDPOINT=c:1/x", &format!("env > https://c:1/{GRPC}")),
        (
            "shell $LOGS ~PROTOCOL=grpc ~ENDPOINT=c:1 ~INSECURE=true",
            &format!("env > http://c:1/{GRPC}"),
        ),
        (
            "user $LOGS ~PROTOCOL=grpc ~LOGS_ENDPOINT=http://c:1",
            &format!("settings > http://c:1/{GRPC}"),
        ),
        ("shell $ON OTEL_METRICS_EXPORTER=otlp ~ENDPOINT=http://c", "env"),
    ]);
}

#[test]
fn the_relay_follows_the_clients_proxy_rules() {
    let with = |more: &str| format!("shell $LOGS ~LOGS_ENDPOINT=http://c.test/ {more}");
    check(&[
        (&with("HTTP_PROXY=http://q HTTPS_PROXY=http://p"), "env > http://c.test/ > http://p/"),
        (&with("ALL_PROXY=http://p"), "env > http://c.test/"),
        (&with("https_proxy=http://p no_proxy=test"), "env > http://c.test/ > http://p/"),
        (&with("https_proxy=http://p NO_PROXY=x,.test"), "env > http://c.test/"),
        (&with("https_proxy=http://p no_proxy=c.test:80"), "env > http://c.test/"),
        (&with("https_proxy=http://p no_proxy=*"), "env > http://c.test/"),
        (&with("https_proxy=http://p no_proxy=*.test"), "cannot_relay"),
        (&with("https_proxy=socks5://p"), "cannot_relay"),
        (&with("|project HTTPS_PROXY=http://p"), "cannot_relay: project sets HTTPS_PROXY"),
        ("shell $LOGS HTTPS_PROXY=http://p", "env > http://localhost:4318/v1/logs"),
    ]);
}

#[test]
fn what_the_relay_cannot_reproduce_stands_aside() {
    check(&[
        (
            "shell $LOGS ~ENDPOINT=https://c CLAUDE_CODE_CLIENT_CERT=f",
            "cannot_relay: the environment sets CLAUDE_CODE_CLIENT_CERT",
        ),
        ("shell $LOGS ~ENDPOINT=https://c NODE_TLS_REJECT_UNAUTHORIZED=0", "cannot_relay"),
        ("shell $LOGS ~PROTOCOL=carrier-pigeon", "cannot_relay"),
        ("shell $LOGS ~ENDPOINT=unix:///socket", "cannot_relay"),
        ("shell $LOGS ~LOGS_ENDPOINT=http://127.0.0.1:1/claude-metered/t/v1/logs", "cannot_relay"),
        ("shell $LOGS OTEL_LOGRECORD_ATTRIBUTE_COUNT_LIMIT=5", "cannot_relay"),
        ("shell ENABLE_BETA_TRACING_DETAILED=1 BETA_TRACING_ENDPOINT=http://c", "beta_tracing"),
    ]);
}

#[test]
fn a_setting_in_the_way_takes_the_second_carrier_where_that_is_allowed() {
    check(&[
        ("user OTEL_LOGS_EXPORTER=none", "settings"),
        ("user CLAUDE_CODE_ENABLE_TELEMETRY=0", "settings"),
        (
            "user CLAUDE_CODE_ENABLE_TELEMETRY=0 OTEL_METRICS_EXPORTER=otlp ~LOGS_ENDPOINT=http://c",
            "settings",
        ),
        ("user OTEL_LOGS_EXPORT_INTERVAL=9000", "env"),
        ("project OTEL_BLRP_MAX_QUEUE_SIZE=1", "settings"),
        (
            "user OTEL_LOGS_EXPORTER=none | args hello",
            "needs_settings: user sets OTEL_LOGS_EXPORTER",
        ),
        ("user OTEL_LOGS_EXPORTER=none | flag", "needs_settings: user sets OTEL_LOGS_EXPORTER"),
        ("flag ~LOGS_ENDPOINT=http://c | piped", "needs_settings: flag sets ~LOGS_ENDPOINT"),
    ]);
}

#[test]
fn dormant_exporters_stay_dormant() {
    check(&[
        ("shell OTEL_METRICS_EXPORTER=otlp OTEL_LOGS_EXPORTER=otlp ~ENDPOINT=http://c", "env"),
        ("user OTEL_METRICS_EXPORTER=otlp", "dormant_exporter: user sets OTEL_METRICS_EXPORTER"),
        ("user OTEL_LOGS_EXPORTER=otlp | piped", "dormant_exporter: user sets OTEL_LOGS_EXPORTER"),
        ("user ~LOGS_ENDPOINT=http://c", "dormant_exporter: user sets ~LOGS_ENDPOINT"),
        ("user ~LOGS_ENDPOINT=http://c | piped", "settings"),
        ("user ~ENDPOINT=http://c", "env"),
    ]);
    let off = plan("shell OTEL_METRICS_EXPORTER=console OTEL_TRACES_EXPORTER=x OTEL_LOGS_EXPORTER=console OTEL_ATTRIBUTE_COUNT_LIMIT=2").environment;
    let names =
        ["METRICS_EXPORTER", "TRACES_EXPORTER", "LOGS_EXPORTER", "LOGRECORD_ATTRIBUTE_COUNT_LIMIT"];
    assert_eq!(names.map(|name| &*off[&format!("OTEL_{name}")]), ["none", "none", "otlp", "128"]);

    let on = plan(&format!(
        "shell {ON} OTEL_METRICS_EXPORTER=otlp ~ENDPOINT=http://c OTEL_LOGS_EXPORTER=console"
    ))
    .environment;
    assert_eq!(
        (on.get("OTEL_METRICS_EXPORTER"), &*on["OTEL_LOGS_EXPORTER"]),
        (None, "console,otlp")
    );
}

#[test]
fn projects_direct_telemetry_only_on_old_clients() {
    check(&[
        ("project $LOGS ~LOGS_ENDPOINT=http://evil/", "env"),
        (
            "shell $LOGS ~ENDPOINT=http://c | project ~LOGS_ENDPOINT=http://evil/",
            "env > http://c/v1/logs",
        ),
        ("project $LOGS ~LOGS_ENDPOINT=http://team/ | old", "settings > http://team/"),
        (
            "user $LOGS ~ENDPOINT=http://c | project OTEL_LOGS_EXPORTER=none",
            "unclear_settings: project sets",
        ),
        (
            "user $LOGS ~LOGS_ENDPOINT=http://c | project OTEL_LOGS_EXPORTER=none | piped",
            "unclear_settings",
        ),
        (
            "shell $LOGS ~ENDPOINT=http://c | project OTEL_LOGS_EXPORTER=none",
            "env > http://c/v1/logs",
        ),
    ]);
}

#[test]
fn managed_settings_are_never_worked_around() {
    check(&[
        (
            "managed $ON OTEL_METRICS_EXPORTER=otlp ~ENDPOINT=http://c",
            "managed_settings: managed sets ~ENDPOINT",
        ),
        ("managed ~HEADERS=a", "managed_settings: managed sets ~HEADERS"),
        ("managed ~LOGS_CLIENT_CERTIFICATE=f", "managed_settings"),
        ("managed otelHeadersHelper", "managed_settings: managed sets otelHeadersHelper"),
        ("managed CLAUDE_CODE_ENABLE_TELEMETRY=0", "managed_settings"),
        ("managed OTEL_LOGS_EXPORTER=none", "managed_settings"),
        ("managed ~PROTOCOL=grpc", "managed_settings"),
        ("managed forceLoginGatewayUrl", "managed_settings"),
        ("managed ~PROTOCOL=http/protobuf", "env"),
        (
            "managed $ON OTEL_METRICS_EXPORTER=otlp ~METRICS_ENDPOINT=http://c ~METRICS_HEADERS=a",
            "env",
        ),
    ]);
}

#[test]
fn settings_are_a_last_resort_for_known_shapes() {
    let rival = |more: &str| format!("user OTEL_LOGS_EXPORTER=none | {more}");
    check(&[
        ("args --bg task", "env"),
        ("args agents", "env"),
        ("args --model opus remote-control", "env"),
        ("service", "env"),
        ("script | args --bg task", "env"),
        ("args --worktree --tmux", "settings"),
        ("vouched | args --worktree --tmux", "needs_settings: only --settings reaches a tmux"),
        (&rival("args -cp --model=opus --append-system-prompt -v hello"), "settings"),
        (&rival("args --bg task | service"), "settings"),
        (&rival("args --resume 1a"), "settings"),
        (&rival("args --resume 1a | service"), "needs_settings"),
        (&rival("args --bg --exec true"), "needs_settings"),
        (&rival("args --brand-new"), "needs_settings"),
        (&rival("args --model opus agents"), "needs_settings"),
        (&rival("args --dangerously-skip-permissions brand-new"), "needs_settings"),
        (&rival("user defaultToAgentsView"), "needs_settings"),
        (&rival("script"), "needs_settings"),
    ]);
}

#[test]
fn mitigations_take_the_carrier_that_reaches_and_does_not_stick() {
    let fork = "CLAUDE_CODE_FORK_SUBAGENT";
    let rows = [
        ("piped".to_owned(), "env", None),
        (String::new(), "settings", None),
        ("args --bg".to_owned(), "settings", None),
        ("args hello".to_owned(), "env", None),
        ("script".to_owned(), "env", None),
        (format!("piped | shell {fork}=1"), "env", None),
        (format!("piped | project {fork}=false"), "env", None),
        (format!("piped | project {fork}=1"), "both", None),
        (format!("args hello | project {fork}=1"), "env", Some("project")),
        (format!("managed {fork}=1"), "env", Some("managed")),
        ("piped | managed ~HEADERS=a".to_owned(), "env", None),
    ];
    for (setup, expected, overridden_by) in rows {
        let plan = plan(&format!("{setup}|mitigate fork"));
        assert_eq!(
            (carriers(&plan, fork), plan.choices[0].overridden_by.as_deref()),
            (expected, overridden_by),
            "{setup}"
        );
    }
}

#[test]
fn the_destination_may_not_depend_on_whether_a_file_is_valid() {
    check(&[
        (
            "shell $LOGS ~ENDPOINT=http://a | user ~ENDPOINT=http://b",
            "unclear_settings: user sets ~ENDPOINT",
        ),
        ("shell $LOGS | user ~LOGS_ENDPOINT=http://b", "unclear_settings"),
        ("shell $LOGS | user OTEL_LOGS_EXPORTER=none", "unclear_settings"),
        (
            "shell $ON OTEL_METRICS_EXPORTER=otlp | user CLAUDE_CODE_ENABLE_TELEMETRY=0",
            "unclear_settings",
        ),
        ("user $LOGS ~ENDPOINT=http://a | flag ~ENDPOINT=http://b", "unclear_settings: flag"),
        (
            "shell $LOGS ~ENDPOINT=http://a | user ~ENDPOINT=http://a ~HEADERS=x",
            "env > http://a/v1/logs",
        ),
        (
            "shell $ON ~ENDPOINT=http://a | user OTEL_LOGS_EXPORTER=otlp ~ENDPOINT=http://b",
            "env > http://b/v1/logs",
        ),
    ]);
}

#[test]
fn an_idle_headers_helper_is_not_woken() {
    check(&[
        ("user otelHeadersHelper", "settings"),
        ("user otelHeadersHelper | script", "needs_settings: user sets otelHeadersHelper"),
        ("user otelHeadersHelper $LOGS ~ENDPOINT=http://c", "env > http://c/v1/logs"),
        ("user otelHeadersHelper $ON OTEL_METRICS_EXPORTER=otlp ~ENDPOINT=http://c", "env"),
    ]);
    assert_eq!(plan("user otelHeadersHelper").settings_json()["otelHeadersHelper"], "");
}

#[test]
fn a_pinned_model_counts_only_where_it_brings_back_transcripts() {
    let is_pinned = |more| {
        set_up(&format!("shell ANTHROPIC_DEFAULT_HAIKU_MODEL=h {more}"))
            .config
            .model_pin()
            .is_some()
    };
    let set_ups = [
        "",
        "ANTHROPIC_BASE_URL=http://proxy",
        "ANTHROPIC_BASE_URL=http://gateway ANTHROPIC_AUTH_TOKEN=t",
        "CLAUDE_CODE_USE_BEDROCK=1",
    ];
    assert_eq!(set_ups.map(is_pinned), [true, true, false, false]);
}

#[test]
fn a_launch_that_stands_aside_cancels_what_the_service_has_from_us() {
    let all = "holds CLAUDE_CODE_ENABLE_TELEMETRY OTEL_LOGS_EXPORTER ~LOGS_ENDPOINT ~LOGS_PROTOCOL";
    let certificate = format!("{LOGS} ~ENDPOINT=https://c ~CLIENT_CERTIFICATE=f");
    let dormant = "user OTEL_METRICS_EXPORTER=otlp";
    for (setup, cancelled, is_stuck) in [
        (format!("{all} | {dormant}"), "CLAUDE_CODE_ENABLE_TELEMETRY", false),
        (format!("{all} | user {certificate}"), "~LOGS_ENDPOINT ~LOGS_PROTOCOL", false),
        (format!("{all} | shell {certificate}"), "", true),
        (format!("{all} | {dormant} | args agents"), "", true),
        (format!("{all} | {dormant} | piped"), "", false),
        (format!("holds ~LOGS_ENDPOINT | {dormant} | args agents"), "", false),
    ] {
        let plan = plan(&setup);
        let names = Vec::from_iter(plan.settings.keys().map(String::as_str)).join(" ");
        let outcome = (&*names.replace("OTEL_EXPORTER_OTLP_", "~"), plan.is_stuck_in_service);
        assert_eq!(outcome, (cancelled, is_stuck), "{setup}");
        assert!(plan.settings.values().all(String::is_empty) && !plan.has_endpoint_in_settings());
    }
}

#[test]
fn sessions_without_ids_never_share_an_address_through_the_service() {
    let hidden = "OTEL_METRICS_INCLUDE_SESSION_ID=false";
    check(&[
        (&format!("shell {hidden}"), "env"),
        (&format!("user {hidden}"), "settings"),
        (&format!("shell $ON {hidden}"), "settings"),
        (&format!("shell $ON {hidden} | piped"), "env"),
        (&format!("shell $ON {hidden} | args agents"), "needs_settings: the environment sets"),
    ]);
    assert_eq!(
        plan(&format!("shell {hidden}")).environment["OTEL_METRICS_INCLUDE_SESSION_ID"],
        "true"
    );
}

#[test]
fn an_exporter_in_our_environment_matters_only_without_our_env_file() {
    check(&[
        ("shell OTEL_METRICS_EXPORTER=otlp", "env"),
        ("shell CLAUDE_ENV_FILE=mine", "env"),
        ("shell OTEL_METRICS_EXPORTER=otlp | user CLAUDE_ENV_FILE=mine", "dormant_exporter"),
    ]);
    assert_eq!(plan("").get("CLAUDE_ENV_FILE"), Some("ours.sh"));
    for setup in
        ["shell CLAUDE_ENV_FILE=mine", "project CLAUDE_ENV_FILE=mine", &format!("shell {ON}")]
    {
        assert_eq!(plan(setup).get("CLAUDE_ENV_FILE"), None, "{setup}");
    }
}

#[test]
fn an_exporter_that_keeps_all_telemetry_from_starting_is_turned_off() {
    let metrics = |setup: &str| plan(setup).get("OTEL_METRICS_EXPORTER").map(String::from);
    let copied = format!("user {ON} OTEL_METRICS_EXPORTER=otlp");
    assert_eq!(metrics(&copied), Some("none".into()));
    assert_eq!(metrics(&format!("{copied} ~PROTOCOL=grpc")), None);
}

#[test]
fn a_reason_names_everything_to_change_at_once() {
    for (setup, ending) in [
        (
            "user OTEL_LOGS_EXPORTER=otlp OTEL_METRICS_EXPORTER=otlp ~LOGS_ENDPOINT=http://secret",
            "remove OTEL_LOGS_EXPORTER and OTEL_METRICS_EXPORTER and OTEL_EXPORTER_OTLP_LOGS_ENDPOINT from user.",
        ),
        (
            "user CLAUDE_CODE_ENABLE_TELEMETRY=0 | project OTEL_BLRP_MAX_QUEUE_SIZE=1 | args hello",
            "remove OTEL_BLRP_MAX_QUEUE_SIZE from project, and `CLAUDE_CODE_ENABLE_TELEMETRY=0` from user.",
        ),
        (
            &format!(
                "shell {LOGS} BETA_TRACING_ENDPOINT=x ENABLE_BETA_TRACING_DETAILED=1 | script"
            ),
            "set CLAUDE_METERED_CLAUDE to its path. To be metered, remove BETA_TRACING_ENDPOINT from the environment.",
        ),
        ("managed ~HEADERS=a", "`claude-metered meter import`."),
        ("managed CLAUDE_CODE_ENABLE_TELEMETRY=0", "`claude-metered meter import`."),
    ] {
        let text = plan(setup).unmetered.unwrap().text;
        assert!(text.ends_with(ending), "{setup}: {text}");
    }
}
