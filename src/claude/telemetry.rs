//! Which variables make telemetry go where it went before, plus to us, and nowhere else. No I/O.

use super::arguments::Mode;
use super::collector::{self, is_http_protocol};
use super::config::{Config, Layer, Obstacle, Origin, Setting, Variables};
use super::variables::*;
use crate::model::Code;
use crate::otlp::Collector;

/// A killed client loses what it has not exported yet. This interval costs it no measurable CPU.
const EXPORT_INTERVAL: (&str, &str) = ("OTEL_LOGS_EXPORT_INTERVAL", "250");

/// Limits on a record's attributes, each with a value that is sure to keep a request whole.
const ATTRIBUTE_LIMITS: [(&str, u32); 2] = [("COUNT", 128), ("VALUE_LENGTH", 256)];

/// Variables that could make the client drop events.
const QUEUE_OPTIONS: [&str; 2] = ["OTEL_BLRP_MAX_QUEUE_SIZE", "OTEL_BLRP_MAX_EXPORT_BATCH_SIZE"];

/// It can make a client with telemetry on write every API body to disk.
const RAW_BODIES: &str = "OTEL_LOG_RAW_API_BODIES";

/// With any of these in managed settings, the client drops an endpoint from anywhere else.
const LOCKING_OPTIONS: [&str; 4] = ["ENDPOINT", "HEADERS", "CLIENT_CERTIFICATE", "CLIENT_KEY"];
const LOCKING_KEYS: [&str; 4] =
    [HEADERS_HELPER, "policyHelper", "policyHelpers", "forceLoginGatewayUrl"];

/// The collector to relay to. We stand aside where somebody else decides about the logs, or we
/// can't tell who does.
pub fn relay(config: &Config) -> Result<Option<Collector>, Obstacle> {
    let mut managed = config.files.iter().filter(|layer| layer.origin == Origin::Managed);
    if let Some((layer, key)) = managed.find_map(|layer| Some((layer, locking_key(layer)?))) {
        return Err(Obstacle::managed(layer, key));
    }
    let relay = recipient(config)?;
    if config.is_on(BETA_TRACING)
        && let Some(endpoint) = config.get(BETA_TRACING_ENDPOINT)
    {
        return Err(Obstacle::removable(Code::BetaTracing, endpoint, "which takes the logs"));
    }
    check_validity(config).map(|()| relay)
}

/// What we set beside our address. If the client would have exported nothing, it still does.
pub fn for_relay(config: &Config, collector: &Collector, mode: Mode) -> Variables {
    let protocol = match config.logs_option("PROTOCOL") {
        _ if collector.grpc_headers.is_some() => "http/protobuf",
        // Or a later session of the service, whose settings say `grpc`, would speak that to us.
        Some(protocol) if mode != Mode::Print => protocol.value,
        _ => return Variables::new(),
    };
    [(LOGS_PROTOCOL.into(), protocol.into())].into()
}

/// The same without a collector. `yes` is the value that turns telemetry on, and `script` takes
/// that out of the Bash tool's shell.
pub fn for_us(config: &Config, yes: &str, script: Option<&str>) -> Result<Variables, Obstacle> {
    let mut variables = Variables::new();
    let mut set = |name: &str, value: &str| variables.insert(name.into(), value.into());
    let is_on = config.is_on(ENABLE_TELEMETRY);
    let exports_nothing = !is_on || fails_to_start(config);
    if exports_nothing {
        set(METRICS_EXPORTER, "none");
        set(TRACES_EXPORTER, "none");
        if config.get(RAW_BODIES).is_some() {
            set(RAW_BODIES, "");
        }
        if config.hides_session_ids().is_some_and(|s| s.layer.origin == Origin::Shell) {
            set(SESSION_IDS, "true");
        }
    }
    let exporters = if exports_nothing { Vec::new() } else { config.exporters(LOGS_EXPORTER) };
    set(LOGS_EXPORTER, &[exporters, vec!["otlp"]].concat().join(","));
    let protocol = config.get(LOGS_PROTOCOL).map(|setting| setting.value);
    set(LOGS_PROTOCOL, protocol.filter(|p| is_http_protocol(p)).unwrap_or("http/json"));
    if config.get(EXPORT_INTERVAL.0).is_none_or(|s| s.layer.origin == Origin::Shell) {
        set(EXPORT_INTERVAL.0, EXPORT_INTERVAL.1);
    }
    for (name, safe, _) in tight_limits(config) {
        set(&name, &safe.to_string());
    }
    for name in QUEUE_OPTIONS.iter().filter(|name| config.get(name).is_some()) {
        set(name, "");
    }

    if !is_on {
        set(ENABLE_TELEMETRY, yes);
        set(ENABLED_BY_US, yes);
        // The client takes one such script, and the user's own comes first.
        let env_file = if config.get(ENV_FILE).is_none() { script } else { None };
        env_file.map(|path| set(ENV_FILE, path));
        check_nested_clients(config, env_file.is_some())?;
    }
    Ok(variables)
}

/// A much copied example names an exporter for metrics and nothing else, and then none works.
fn fails_to_start(config: &Config) -> bool {
    let has = |option: &str| config.option("METRICS", option).is_some();
    config.exporters(METRICS_EXPORTER).contains(&"otlp") && !has("PROTOCOL") && !has("ENDPOINT")
}

/// The client skips a whole file that breaks its schema, and only the client knows that schema.
fn check_validity(config: &Config) -> Result<(), Obstacle> {
    let export = |config: &Config| {
        let collector = config.exports_logs().then(|| collector::from_config(config).ok());
        (config.is_on(ENABLE_TELEMETRY), config.exporters(LOGS_EXPORTER).join(","), collector)
    };
    for (index, layer) in config.files.iter().enumerate().rev() {
        if layer.env.is_empty() || layer.origin == Origin::Managed {
            continue;
        }
        let mut without = config.clone();
        without.files.remove(index);
        // If nothing is exported without the file, a changed address makes no difference.
        let is_silent =
            !without.is_on(ENABLE_TELEMETRY) || (config.exports_logs() && !without.exports_logs());
        if !is_silent && export(&without) != export(config) {
            let mut names: Vec<&str> = layer.env.keys().map(String::as_str).collect();
            names.retain(|name| is_telemetry(name) || layer.telemetry_key().is_none());
            let text = format!(
                "{} sets {}, and your logs go elsewhere if Claude Code finds a fault in that file. \
                 To be metered, set the telemetry variables in one place.",
                layer.place,
                names.join(", "),
            );
            return Err(Obstacle::new(Code::UnclearSettings, text));
        }
    }
    Ok(())
}

/// The `otelHeadersHelper` that the client would run only because of us.
pub fn idle_helper(config: &Config) -> Option<Setting<'_>> {
    let layer = config.files.iter().rfind(|layer| layer.has_key(HEADERS_HELPER))?;
    let sends_http = |signal: &str| {
        let protocol = config.option(signal, "PROTOCOL");
        config.exporters(&format!("OTEL_{signal}_EXPORTER")).contains(&"otlp")
            && protocol.is_none_or(|protocol| is_http_protocol(protocol.value))
    };
    let is_in_use = config.is_on(ENABLE_TELEMETRY)
        && !fails_to_start(config)
        && ["LOGS", "METRICS", "TRACES"].into_iter().any(sends_http);
    (!is_in_use).then_some(Setting { name: HEADERS_HELPER, value: "", layer })
}

fn locking_key(layer: &Layer) -> Option<&String> {
    let locks = |name: &str, value: &str| {
        let option = name.strip_prefix("OTEL_EXPORTER_OTLP_");
        match option.map(|option| option.trim_start_matches("LOGS_")) {
            Some("PROTOCOL") => !is_http_protocol(value),
            Some(option) => LOCKING_OPTIONS.contains(&option),
            None => name == LOGS_EXPORTER,
        }
    };
    let variable = layer.env.iter().find(|(name, value)| locks(name, value)).map(|(name, _)| name);
    variable.or_else(|| layer.keys.iter().find(|key| LOCKING_KEYS.contains(&key.as_str())))
}

/// Where the bare client sends its logs. The error says why we can't send them there in its place.
pub fn recipient(config: &Config) -> Result<Option<Collector>, Obstacle> {
    if let Some((file, doubt)) = config.files.iter().find_map(|f| Some((f, f.doubt.as_ref()?))) {
        return Err(Obstacle::new(Code::UnclearSettings, format!("{} {doubt}.", file.place)));
    }
    match tight_limits(config).next() {
        _ if !config.exports_logs() => Ok(None),
        Some((.., limit)) => {
            Err(Obstacle::removable(Code::CannotRelay, limit, "which would cut requests short"))
        }
        None => collector::from_config(config).map(Some),
    }
}

/// The limits that would cut a request short: the variable that lifts each, a safe value for it,
/// and where the limit is set.
fn tight_limits(config: &Config) -> impl Iterator<Item = (String, u32, Setting<'_>)> {
    ATTRIBUTE_LIMITS.into_iter().filter_map(|(limit, safe)| {
        let own = format!("OTEL_LOGRECORD_ATTRIBUTE_{limit}_LIMIT");
        let setting = config.first_of(&[&own, &format!("OTEL_ATTRIBUTE_{limit}_LIMIT")])?;
        let is_tight = setting.value.trim().parse().is_ok_and(|value: f64| value < safe.into());
        is_tight.then_some((own, safe, setting))
    })
}

/// A `claude` that a hook or a tool runs can inherit the switch, but none of the `OTEL_*` that keep
/// it quiet. It reads the settings again, and a tool's shell sets again what ours has.
fn check_nested_clients(config: &Config, has_env_file: bool) -> Result<(), Obstacle> {
    let mut nested = config.clone();
    if has_env_file {
        nested.shell.env.clear();
    }
    nested.shell.env.insert(ENABLE_TELEMETRY.into(), "1".into());
    nested.files.retain(|layer| layer.origin != Origin::Flag);
    let woken = EXPORTERS.into_iter().find(|name| !nested.exporters(name).is_empty());
    check_dormant(&nested, woken)
}

/// A background service that this launch starts hands our environment to later sessions.
pub fn check_later_sessions(later: &Config) -> Result<(), Obstacle> {
    let is_redirected = later.get(LOGS_ENDPOINT).is_some_and(|s| s.layer.origin != Origin::Shell);
    check_dormant(later, (is_redirected && later.exports_logs()).then_some(LOGS_ENDPOINT))
}

fn check_dormant(config: &Config, woken: Option<&str>) -> Result<(), Obstacle> {
    let why = "which does nothing now, but would start sending data if we metered";
    match woken.and_then(|name| config.get(name)) {
        Some(setting) if config.is_on(ENABLE_TELEMETRY) => {
            Err(Obstacle::removable(Code::DormantExporter, setting, why))
        }
        _ => Ok(()),
    }
}
