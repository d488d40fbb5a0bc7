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

fn metrics_only(collector: &Server) -> Value {
    json!({"env": {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "OTEL_METRICS_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
    }})
}

#[test]
fn without_any_the_first_launch_is_metered() {
    sealed(|| {
        let rig = fresh_home(None);
        let run = rig.print(&["-p", "hi"]);
        assert_eq!(run.standing(), "complete");
        rig.assert_served(&run.json["total"]);
        // A launch that is silent for another reason does no harm.
        rig.launcher(&["--no-such-flag"]).run();
        assert_eq!(rig.print(&["-p", "hi"]).standing(), "complete");
    });
}

#[test]
fn a_policy_for_metrics_alone_gets_no_logs() {
    sealed(|| {
        let collector = Server::collector();
        let rig = fresh_home(Some(metrics_only(&collector)));
        assert_eq!(rig.command("claude").args(["-p", "hi"]).run().code(), 0);
        let bare = collector.received();
        assert_eq!(rig.print(&["-p", "hi"]).standing(), "none unclear_settings");
        assert!(!bare.is_empty());
        assert_eq!(view(&collector.received()[bare.len()..]), view(&bare));
    });
}

#[test]
fn a_policy_that_is_newer_than_the_copy_is_noticed_after_one_launch() {
    sealed(|| {
        let collector = Server::collector();
        let rig = fresh_home(Some(metrics_only(&collector)));
        rig.write(".claude/remote-settings.json", "{}");
        assert_eq!(rig.print(&["-p", "hi"]).standing(), "none no_events");
        let before = collector.received().len();
        for _ in 0..2 {
            assert_eq!(rig.print(&["-p", "hi"]).standing(), "none unclear_settings");
        }
        assert!(collector.received()[before..].iter().all(|export| export.path == "/v1/metrics"));
    });
}

#[test]
fn a_login_survives_a_slow_renewal() {
    sealed(|| {
        let mut rig = fresh_home(None);
        rig.env.retain(|(name, _)| name != "ANTHROPIC_API_KEY");
        let mut state = rig.json(".claude.json");
        state["oauthAccount"] = json!({"organizationType": "claude_team"});
        rig.write(".claude.json", state.to_string());
        let expired = json!({"claudeAiOauth": {
            "accessToken": "made-up", "refreshToken": "made-up", "expiresAt": 1,
            "scopes": ["user:inference", "user:profile"], "subscriptionType": "team",
        }});
        rig.write(".claude/.credentials.json", expired.to_string());

        assert_eq!(rig.print(&["-p", "hi"]).standing(), "none unclear_settings");
        let login = &rig.json(".claude/.credentials.json")["claudeAiOauth"];
        assert_eq!((&login["refreshToken"], rig.api.count("main")), (&json!("renewed"), 1));
        assert_eq!(rig.print(&["-p", "hi"]).standing(), "complete");
    });
}
