//! Which variables make telemetry go where it went before, plus to us, and nowhere else.

use super::arguments::Mode;
use super::collector::{self, cannot_relay, is_http_protocol};
use super::config::{Config, Layer, Origin, Setting, Variables};
use super::variables::*;
use crate::model::{Code, Note};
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

pub struct Telemetry {
    pub variables: Variables,
    pub relay: Option<Collector>,
}

/// `yes` is the value that turns telemetry on. The error is the reason to stand aside.
pub fn arrange(config: &Config, mode: Mode, endpoint: &str, yes: &str) -> Result<Telemetry, Note> {
    check_authority(config)?;
    let relay = recipient(config)?;
    check_validity(config)?;
    let mut variables = Variables::from([(LOGS_ENDPOINT.into(), endpoint.into())]);
    let mut set = |name: &str, value: &str| variables.insert(name.into(), value.into());

    if let Some(collector) = relay {
        // Change only the address: if the client would have exported nothing, it still does.
        if collector.is_grpc() {
            set(LOGS_PROTOCOL, "http/protobuf");
        } else if let Some(protocol) =
            config.logs_option("PROTOCOL").filter(|_| mode != Mode::Print)
        {
            // Or a later session of the service, whose settings say `grpc`, would speak that to us.
            set(LOGS_PROTOCOL, protocol.value);
        }
        return Ok(Telemetry { variables, relay: Some(collector) });
    }

    let is_on = config.is_on(ENABLE_TELEMETRY);
    let exporters = if is_on { config.exporters(LOGS_EXPORTER) } else { Vec::new() };
    if !is_on {
        set(ENABLE_TELEMETRY, yes);
        set(ENABLED_BY_US, yes);
        set(METRICS_EXPORTER, "none");
        set(TRACES_EXPORTER, "none");
        if config.get(RAW_BODIES).is_some() {
            set(RAW_BODIES, "");
        }
        if config.hides_session_ids().is_some_and(|s| s.layer.origin == Origin::Shell) {
            set(SESSION_IDS, "true");
        }
    }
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
        check_nested_clients(config)?;
    }
    if mode != Mode::Print {
        check_later_sessions(&config.with_environment(&variables))?;
    }
    Ok(Telemetry { variables, relay: None })
}

/// Stands aside where somebody else decides about the logs, or we can't tell who does.
fn check_authority(config: &Config) -> Result<(), Note> {
    for layer in &config.files {
        check_doubt(layer)?;
        if let Some(key) = locking_key(layer).filter(|_| layer.origin == Origin::Managed) {
            return Err(managed(&layer.key(key)));
        }
    }
    match config.get(BETA_TRACING_ENDPOINT).filter(|_| config.is_on(BETA_TRACING)) {
        Some(endpoint) => {
            Err(Note::new(Code::BetaTracing, format!("{}, which takes the logs.", endpoint.key())))
        }
        None => Ok(()),
    }
}

pub fn managed(key: &str) -> Note {
    Note::new(Code::ManagedSettings, format!("{key}, and that is your administrator's decision."))
}

fn check_doubt(layer: &Layer) -> Result<(), Note> {
    match layer.doubt.clone() {
        Some(doubt) => Err(Note::new(Code::UnclearSettings, format!("{} {doubt}.", layer.place))),
        None => Ok(()),
    }
}

/// The client skips a whole file that breaks its schema, and only the client knows that schema.
fn check_validity(config: &Config) -> Result<(), Note> {
    let export = |config: &Config| {
        let collector = config.exports_logs().then(|| collector::from_config(config).ok());
        (config.is_on(ENABLE_TELEMETRY), config.exporters(LOGS_EXPORTER).join(","), collector)
    };
    for (index, layer) in config.files.iter().enumerate().rev() {
        let Some(variable) = layer.telemetry_key().or(layer.env.keys().next()) else { continue };
        let mut without = config.clone();
        without.files.remove(index);
        // If nothing is exported without the file, a changed address makes no difference.
        let is_silent =
            !without.is_on(ENABLE_TELEMETRY) || (config.exports_logs() && !without.exports_logs());
        if layer.origin != Origin::Managed && !is_silent && export(&without) != export(config) {
            let doubt = format!(
                "sets {variable}, and your logs go elsewhere if Claude Code finds a fault in that file. \
                 Set the telemetry variables in one place"
            );
            return Err(Note::new(Code::UnclearSettings, format!("{} {doubt}.", layer.place)));
        }
    }
    Ok(())
}

/// The `otelHeadersHelper` that the client would run only because of us.
pub fn idle_helper(config: &Config) -> Option<String> {
    let layer = config.files.iter().rfind(|layer| layer.has_key(HEADERS_HELPER))?;
    let sends_http = |signal: &str| {
        let own = format!("OTEL_EXPORTER_OTLP_{signal}_PROTOCOL");
        let protocol = config.first_of(&[&own, "OTEL_EXPORTER_OTLP_PROTOCOL"]);
        config.exporters(&format!("OTEL_{signal}_EXPORTER")).contains(&"otlp")
            && protocol.is_none_or(|protocol| is_http_protocol(protocol.value))
    };
    let is_in_use =
        config.is_on(ENABLE_TELEMETRY) && ["LOGS", "METRICS", "TRACES"].into_iter().any(sends_http);
    (!is_in_use).then(|| layer.key(HEADERS_HELPER))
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
pub fn recipient(config: &Config) -> Result<Option<Collector>, Note> {
    config.files.iter().try_for_each(check_doubt)?;
    match tight_limits(config).next() {
        _ if !config.exports_logs() => Ok(None),
        Some((.., limit)) => Err(cannot_relay(limit, " so low that it would cut requests short")),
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

/// A `claude` that a tool runs inherits the switch, but none of the `OTEL_*` that keep it quiet.
fn check_nested_clients(config: &Config) -> Result<(), Note> {
    let mut nested = config.clone();
    nested.shell.env = Variables::from([(ENABLE_TELEMETRY.into(), "1".into())]);
    nested.files.retain(|layer| layer.origin != Origin::Flag);
    nested.files.splice(..0, config.reexports.clone());
    let woken = EXPORTERS.into_iter().find(|name| !nested.exporters(name).is_empty());
    check_dormant(&nested, woken)
}

/// A background service that this launch starts hands our environment to later sessions.
fn check_later_sessions(later: &Config) -> Result<(), Note> {
    let is_redirected = later.get(LOGS_ENDPOINT).is_some_and(|s| s.layer.origin != Origin::Shell);
    check_dormant(later, (is_redirected && later.exports_logs()).then_some(LOGS_ENDPOINT))
}

fn check_dormant(config: &Config, woken: Option<&str>) -> Result<(), Note> {
    match woken.and_then(|name| config.get(name)).filter(|_| config.is_on(ENABLE_TELEMETRY)) {
        Some(setting) => {
            let is_for_others =
                setting.layer.path().is_some_and(|p| p.extension() != Some("json".as_ref()));
            let way_in = if is_for_others {
                " To be metered, set it to none under \"env\" in ~/.claude/settings.json."
            } else {
                ""
            };
            let text = format!(
                "{}, which does nothing now, but would start sending data if we metered.{way_in}",
                setting.key()
            );
            Err(Note::new(Code::DormantExporter, text))
        }
        None => Ok(()),
    }
}
