//! A home that has no copy yet of the settings that the organisation's server hands out.

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::server::Identity;
use crate::support::*;
use crate::telemetry::view;

fn fresh_home(policy: Option<Value>) -> Rig {
    let (mut rig, identity) = (Rig::new(NEW), Identity::from_private_authority());
    rig.api.pose_as_anthropic(&identity, policy);
    rig.env.retain(|(name, _)| name != "ANTHROPIC_BASE_URL");
    let authority = rig.write("ca.pem", &identity.authority_pem);
    rig.set("NODE_EXTRA_CA_CERTS", authority);
    rig
}

#[test]
fn without_any_the_first_launch_is_metered() {
    sealed(|| {
        let rig = fresh_home(None);
        let run = rig.print(&["-p", "hi"]);
        assert_eq!(run.standing(), "complete");
        rig.assert_served(&run.json["total"]);
    });
}

#[test]
fn a_policy_for_metrics_alone_gets_no_logs() {
    sealed(|| {
        let collector = Server::collector();
        let rig = fresh_home(Some(json!({"env": {
            "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
            "OTEL_METRICS_EXPORTER": "otlp",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        }})));
        assert_eq!(rig.command("claude").args(["-p", "hi"]).run().code(), 0);
        let bare = collector.received();
        assert_eq!(rig.print(&["-p", "hi"]).standing(), "none unclear_settings");
        assert!(!bare.is_empty());
        assert_eq!(view(&collector.received()[bare.len()..]), view(&bare));
    });
}
