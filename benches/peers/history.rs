//! Import, reports and advice, beside peers that read the same requests as transcripts.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::common::*;
use crate::launch::sandbox;
use crate::support::sandbox::BACK_TO_FORMAT_2;
use crate::support::{Conversation, Run, Sandbox, install};

const GROUPINGS: &str =
    "source model hour day week month project launch session agent agent-type version mitigation";
const FORMATS: [&str; 5] = ["table", "json", "csv", "html", "markdown"];

fn imported(count: u64) -> Sandbox {
    let sandbox = sandbox();
    let mut file = BufWriter::new(File::create(sandbox.path("exports")).unwrap());
    exports(count).for_each(|body| writeln!(file, "{body}").unwrap());
    file.into_inner().unwrap().sync_all().unwrap();
    let mut memory = 0.0;
    let elapsed = milliseconds(|| memory = peak(&mut meter(&sandbox, "import ../exports")));
    fs::remove_file(sandbox.path("exports")).unwrap();
    let report = sandbox.whole_report();
    assert_eq!((report.requests(), &report.json["hidden"]["unknown_requests"]), (count, &json!(0)));
    let size = sandbox.path("data/history.db").metadata().unwrap().len() >> 20;
    row(&[
        &format!("Import of {count}"),
        &format!("{:.1} s, {memory:.0} MiB, a file of {size} MiB", elapsed / 1e3),
    ]);
    sandbox
}

fn migrate(sandbox: &Sandbox) {
    let before = sandbox.whole_report().json;
    let file = rusqlite::Connection::open(sandbox.path("data/history.db"));
    file.unwrap().execute_batch(BACK_TO_FORMAT_2).unwrap();
    let mut memory = 0.0;
    let elapsed = milliseconds(|| memory = peak(&mut meter(sandbox, "list")));
    assert_eq!(sandbox.whole_report().json, before);
    row(&[
        &format!("Migration of {} from format 2 to 3", before["total"]["requests"]),
        &format!("{:.1} s, {memory:.0} MiB", elapsed / 1e3),
    ]);
}

fn write_transcripts(sandbox: &Sandbox, count: u64) {
    let folder = sandbox.path(".claude/projects/project");
    fs::create_dir_all(&folder).unwrap();
    let all: Vec<Request> = requests(count).collect();
    for session in all.chunk_by(|a, b| a.session == b.session) {
        let line = |request: &Request| {
            let usage = json!({"input_tokens": 303, "output_tokens": 90,
                "cache_creation_input_tokens": request.written, "cache_read_input_tokens": request.read});
            let time = jiff::Timestamp::from_millisecond(request.time_ms).unwrap();
            let line = json!({"type": "assistant", "sessionId": request.session, "version": "2.1.358",
                "timestamp": format!("{time:.3}"), "requestId": format!("req_{}", request.number),
                "message": {"id": format!("msg_{}", request.number), "model": request.model, "usage": usage}});
            format!("{line}\n")
        };
        let path = folder.join(format!("{}.jsonl", session[0].session));
        fs::write(path, session.iter().map(line).collect::<String>()).unwrap();
    }
}

fn ccusage(sandbox: &Sandbox, count: u64) -> Command {
    write_transcripts(sandbox, count);
    let package = format!("@ccusage/ccusage-{}", install::npm_platform());
    let program =
        install::from_npm(&format!("{package}@20.0.24")).join(package).join("bin/ccusage");
    assert!(Command::new("chmod").arg("+x").arg(&program).status().unwrap().success());
    let mut command = sandbox.command(program);
    command.args(["claude", "daily", "--offline", "--json"]);
    assert_eq!(command.run().json["totals"]["outputTokens"], 90 * count);
    command
}

fn cache_audit(sandbox: &Sandbox, count: u64) -> Command {
    write_transcripts(sandbox, count);
    let mut command = sandbox.command("python3");
    command.env("PYTHONPATH", install::from_pypi("claude-cache-audit==0.1.0"));
    command.args(["-m", "claude_cache_audit", "--all", "--json", "--config-dir", "../.claude"]);
    assert_eq!(command.run().json["totals"]["requests"], count);
    command
}

fn meter(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = sandbox.metered(&["meter"]);
    command.args(words.split(' '));
    command
}

fn peak(command: &mut Command) -> f64 {
    peak_until_exit(&mut command.stdout(Stdio::null()).spawn().unwrap())
}

fn beside(name: &str, rounds: usize, mut commands: [Command; 2]) {
    let [our_peak, their_peak] = commands.each_mut().map(peak);
    let [ours, theirs] = race(rounds, commands);
    let [us, them] =
        [(ours, our_peak), (theirs, their_peak)].map(|(t, m)| format!("{t:.0} ms, {m:.0} MiB"));
    row(&[name, &us, &them, &format!("{:.0}x", theirs / ours)]);
}

pub fn run() {
    let [small, medium, large] = [100_000, 400_000, 1_000_000].map(imported);
    migrate(&large);
    let daily = meter(&large, "report --since=all --by day --format json");
    beside("Report by day, 1,000,000 requests", 5, [daily, ccusage(&large, 1_000_000)]);
    let advice = meter(&medium, "advice --since=all");
    beside("Advice, 400,000 requests", 3, [advice, cache_audit(&medium, 400_000)]);

    let mut times = Vec::new();
    for by in GROUPINGS.split(' ') {
        let words = FORMATS.map(|format| format!("report --since=all --by {by} --format {format}"));
        times.extend(
            race(3, words.each_ref().map(|words| meter(&large, words))).into_iter().zip(words),
        );
    }
    for words in ["list --since=all", "list --since=all --format json", "advice --since=all"] {
        times.push((race(3, [meter(&large, words)])[0], words.to_owned()));
    }
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    for (time, words) in [&times[times.len() / 2], &times[times.len() - 1]] {
        row(&[
            &format!("The median, and the slowest, of {}: {words}", times.len()),
            &format!("{time:.0} ms"),
        ]);
    }
    println!();
    everyday_commands([small, large]);
}

/// On a history of five weeks, and on one ten times as long.
fn everyday_commands(sandboxes: [Sandbox; 2]) {
    let launches = sandboxes.each_ref().map(|sandbox| {
        let hold = |session: &str| {
            let mut command = sandbox.metered(&[]);
            command.env_remove("CLAUDE_METERED_CLAUDE");
            let launch = sandbox.hold_command(command);
            launch.post(
                &Conversation::recent(session, 90)
                    .hits(150, 500)
                    .pause(9)
                    .miss(5)
                    .hits(150, 500)
                    .export(),
            );
            launch
        };
        hold("ended").finish();
        hold("running")
    });
    for words in ["report", "report --format html", "list", "advice", "last", "status"] {
        let commands = [0, 1].map(|index| {
            let mut command = meter(&sandboxes[index], words);
            command
                .env("CLAUDE_METERED_LAUNCH", &launches[index].seen.env["CLAUDE_METERED_LAUNCH"]);
            command
        });
        let [small, large] = race(101, commands);
        let times = [small, large].map(|time| format!("{time:.1} ms"));
        row(&[
            &format!("`meter {words}`"),
            &times[0],
            &times[1],
            &format!("{:.2}x", large / small),
        ]);
    }
    drop(launches.map(|launch| launch.finish()));
}
