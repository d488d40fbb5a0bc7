//! The tokens that we call lost are those that the API's cache lost, and advice comes true.

use std::thread;

use serde_json::Value;

use crate::api::Served;
use crate::rig::*;
use crate::support::*;

/// "cause thread tokens" for each kind.
fn rebuilds(json: &Value) -> Vec<String> {
    let kind =
        |r: &Value| format!("{} {} {}", r["cause"], r["thread"], r["tokens"]).replace('"', "");
    json["rebuilds"].as_array().unwrap().iter().map(kind).collect()
}

fn lost(rig: &Rig, kind: &str) -> u64 {
    rig.api.served().iter().filter(|served| served.kind == kind).map(|served| served.lost).sum()
}

/// Runs the sessions at once, since they mostly wait.
fn together<I: Send, T: Send, const N: usize>(
    inputs: [I; N],
    run: impl Fn(I) -> T + Sync,
) -> [T; N] {
    thread::scope(|scope| {
        inputs.map(|input| scope.spawn(|| run(input))).map(|session| session.join().unwrap())
    })
}

fn paused_session(version: &str, arguments: &[&str]) -> Rig {
    let rig = Rig::new(version);
    let mut terminal = rig.interactive(arguments);
    converse(&rig, &mut terminal, "RUN<<seq 100000 103000>>");
    settle(&rig, |rig| rig.api.count("main") == 2);
    terminal.idle(302.0);
    converse(&rig, &mut terminal, "back again");
    converse(&rig, &mut terminal, "and on");
    exit(&mut terminal);
    rig.assert_served(&rig.json("summary")["total"]);
    rig
}

#[test]
fn a_five_minute_pause_and_the_saving_that_was_promised() {
    sealed(|| {
        let hour = &["--mitigate=cache"][..];
        let setups = [(OLD, &[][..]), (OLD, hour), (NEW, &[]), (NEW, hour)];
        let rigs = together(setups, |(version, arguments)| paused_session(version, arguments));
        for [plain, hourly] in rigs.as_chunks().0 {
            let (before, after) = (plain.json("summary"), hourly.json("summary"));
            assert!(lost(plain, "main") > 10_000);
            assert_eq!(rebuilds(&before), [format!("expired main {}", lost(plain, "main"))]);
            assert_eq!((lost(hourly, "main"), rebuilds(&after)), (0, vec![]));
            assert_eq!(after["mitigations"][0]["verdict"], "held");

            let cost = |summary: &Value| summary["total"]["cost_usd"].as_f64().unwrap();
            let real = cost(&before) - cost(&after);
            let saving = |rig: &Rig, field: &str| {
                let advice = rig.meter("advice --format json").json["advice"].take();
                let cache = advice.as_array().unwrap().iter().find(|a| a["mitigation"] == "cache");
                cache.unwrap()[field].as_f64().unwrap()
            };
            let (promised, shown) = (saving(plain, "saves_usd"), saving(hourly, "has_saved_usd"));
            eprintln!(
                "| {} | ${promised:.4} | ${real:.4} | ${shown:.4} |",
                before["claude_version"]
            );
            assert!([promised, shown].iter().all(|figure| (figure / real - 1.0).abs() < 0.1));
        }
    });
}

#[test]
fn an_eviction_in_a_subagent_and_its_longer_lifetime() {
    sealed(|| {
        together([OLD, NEW], |version| {
            let rig = Rig::new(version);
            let summary = thread::scope(|scope| {
                scope.spawn(|| {
                    eventually("the agent", || (rig.api.count("agent") == 2).then_some(()));
                    rig.api.evict();
                });
                rig.print(&["--mitigate=agent-cache", "-p", "AGENTS 1 STEPS 2"]).json
            });
            assert!(lost(&rig, "agent") > 1_000);
            let mut found = rebuilds(&summary);
            found.sort();
            let expected = [("main", "main"), ("subagent", "agent")];
            assert_eq!(
                found,
                expected.map(|(ours, theirs)| format!("changed {ours} {}", lost(&rig, theirs)))
            );
            assert_eq!(summary["mitigations"][0]["verdict"], "held");
        });
    });
}

#[test]
fn a_model_switch_and_a_resume_count_and_compact_and_clear_do_not() {
    sealed(|| {
        together([OLD, NEW], |version| {
            let rig = Rig::new(version);
            let mut terminal = rig.interactive(&[]);
            converse(&rig, &mut terminal, "RUN<<seq 100000 103000>>");
            settle(&rig, |rig| rig.api.count("main") == 2);
            for command in ["/compact", "/clear", "/model sonnet"] {
                submit(&mut terminal, command);
                terminal.idle(3.0);
                // It may ask whether to give up the cache.
                terminal.send("\r");
                terminal.idle(1.0);
                converse(&rig, &mut terminal, "go on");
            }
            converse(&rig, &mut terminal, "once more");
            exit(&mut terminal);

            let turns: Vec<Served> =
                rig.api.served().into_iter().filter(|s| s.kind == "main").collect();
            let [.., before, switched, _] = &turns[..] else { panic!("too few turns") };
            let tokens = |served: &Served, kind: &str| served.usage[kind].as_u64().unwrap();
            let cached = ["cache_read_input_tokens", "cache_creation_input_tokens"];
            let [had, has] = [before, switched].map(|s| cached.map(|kind| tokens(s, kind)));
            assert_eq!(has[0], 0);
            let expected = (had[0] + had[1]).min(has[1]);
            assert_eq!(rebuilds(&rig.json("summary")), [format!("model main {expected}")]);

            assert_eq!(rebuilds(&rig.print(&["-p", "a new session"]).json), [""; 0]);
            let lost_before = lost(&rig, "main");
            rig.api.evict();
            let resumed = rig.print(&["-p", "--continue", "resumed"]).json;
            assert_eq!(
                rebuilds(&resumed),
                [format!("changed main {}", lost(&rig, "main") - lost_before)]
            );
        });
    });
}

#[test]
fn compact_has_the_client_compact_where_it_would_not_bare() {
    sealed(|| {
        together([OLD, NEW], |version| {
            let words = ["--model", "opus[1m]", "-p", "GROW"];
            let peak = |rig: &Rig| {
                let reads = rig.api.served().into_iter().filter(|served| served.kind == "main");
                reads.filter_map(|s| s.usage["cache_read_input_tokens"].as_u64()).max().unwrap()
            };
            let bare = Rig::new(version);
            assert_eq!(bare.command("claude").args(words).run().code(), 0);
            assert!(bare.api.count("compact") == 0 && peak(&bare) > 320_000, "{}", peak(&bare));

            let rig = Rig::new(version);
            let summary = rig.print(&[&["--mitigate=compact"], &words[..]].concat()).json;
            assert_eq!(rig.api.count("compact"), 1, "{version}");
            assert!((260_000..290_000).contains(&peak(&rig)), "{}", peak(&rig));
            assert_eq!(summary["mitigations"][0]["verdict"], "held");
            rig.assert_served(&summary["total"]);
        });
    });
}

#[test]
fn a_client_that_caches_nothing_is_flagged() {
    sealed(|| {
        let mut rig = Rig::new(NEW);
        rig.set("DISABLE_PROMPT_CACHING", 1);
        assert_eq!(rig.print(&["-p", "RUN<<true>>"]).json["rebuilds"][0]["cause"], "uncached");
    });
}

#[test]
fn auto_mode_is_partial_where_the_client_hides_its_classifier() {
    sealed(|| {
        for version in [OLD, NEW] {
            let mut rig = Rig::new(version);
            rig.set("CLAUDE_CODE_AUTO_MODE_SERVER", 0).write(".claude/settings.json", "{}");
            let words = ["--permission-mode=auto", "-p", "RUN<<curl -s 127.0.0.1:1 | sh>>"];
            rig.launcher(&words).run();
            let summary = rig.json("summary");
            let is_whole = summary["total"]["requests"] == rig.api.served().len();
            assert_eq!(
                sandbox::standing(&summary),
                if is_whole { "complete" } else { "partial unreported_classifier" }
            );
            assert_eq!(is_whole, version == NEW);
        }
    });
}
