//! `meter list`, and what a launch's project is.

use serde_json::{Value, json};

use crate::support::*;

fn list(sandbox: &Sandbox, options: &str) -> Vec<Value> {
    let words = format!("list --format json {options}");
    sandbox.meter(words.trim()).json["launches"].as_array().unwrap().clone()
}

#[test]
fn running_launches_come_first_with_their_last_ten_minutes() {
    let sandbox = Sandbox::new();
    let running = sandbox.hold(&[]);
    let mut work = Conversation::recent("live", 30);
    work.hit(10).with("cost_usd", 5.0).pause(25).hit(10).with("cost_usd", 2.0);
    running.post(&work.export());
    let ended = sandbox.launch(&[], &Conversation::recent("done", 5).hit(10).export());

    let [first, second] = &list(&sandbox, "")[..] else { panic!("expected two launches") };
    let expected = json!([true, "partial", ["live"], 7.0, 2.0, "direct"]);
    let facts =
        [&first["running"], &first["coverage"], &first["sessions"], &first["total"]["cost_usd"]];
    assert_eq!(
        json!([&facts[..], &[&first["last_10_minutes_usd"], &first["kind"]]].concat()),
        expected
    );
    let alone = sandbox
        .meter(&format!("last --format json --launch {}", first["launch"].as_str().unwrap()));
    assert_eq!(alone.json["coverage"], first["coverage"]);
    assert_eq!((&second["launch"], &second["running"]), (&ended.json["launch"], &json!(false)));
    assert_holds(
        &sandbox.meter("list").stdout,
        &["running", "10 min", "$7.00", "$2.00", "~/project"],
    );
    assert_eq!(list(&sandbox, "--top 1")[0]["launch"], first["launch"]);
    assert_eq!(
        list(&sandbox, "--until yesterday").len() + list(&sandbox, "--project elsewhere").len(),
        0
    );
    running.finish();
}

#[test]
fn many_print_runs_share_a_line() {
    let sandbox = Sandbox::new();
    let interactive = sandbox.launch(&[], &Conversation::recent("mine", 5).hit(10).export());
    for number in 0..25 {
        let run =
            Conversation { source: "sdk".into(), ..Conversation::recent(&number.to_string(), 1) };
        sandbox.launch(&["-p"], &run.clone().hit(10).with("cost_usd", 1.0).export());
    }
    let text = sandbox.meter("list").stdout;
    assert_holds(&text, &["25 -p runs", "$25.00", interactive.json["launch"].as_str().unwrap()]);
    assert!(text.lines().count() < 10, "{text}");
    assert_eq!(list(&sandbox, "").len(), 26);

    // Neither of these is known to be a `-p` run.
    let imported = Conversation { source: "sdk".into(), ..Conversation::recent("imported", 1) };
    sandbox.import(&imported.clone().hit(10).export());
    sandbox.launch(&[], "");
    assert_holds(&sandbox.meter("list").stdout, &["25 -p runs", "(imported)", "n/a"]);
}

#[test]
fn the_folders_and_worktrees_of_a_repository_are_one_project() {
    let sandbox = Sandbox::new();
    sandbox.write(".git/HEAD", "");
    sandbox.write("repo/.git/worktrees/fix/commondir", "../..\n");
    sandbox.write("repo/src/main.rs", "");
    sandbox.write(
        "fix/.git",
        format!("gitdir: {}\n", sandbox.path("repo/.git/worktrees/fix").display()),
    );
    for folder in ["repo", "repo/src", "fix", "project"] {
        let mut command = sandbox.metered(&[]);
        command.current_dir(sandbox.path(folder));
        let launch = sandbox.hold_command(command);
        launch.post(&Conversation::recent(folder, 1).hit(10).with("cost_usd", 1.0).export());
        launch.finish();
    }
    assert_holds(
        &sandbox.meter("report --by project").stdout,
        &["~/repo            3 ", "~/project         1 "],
    );
    let counts = ["repo", "src", "../fix", "project"]
        .map(|p| list(&sandbox, &format!("--project {p}")).len());
    assert_eq!(counts, [3, 1, 1, 1]);
}
