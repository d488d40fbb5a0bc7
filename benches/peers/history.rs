//! Import and reports, beside ccusage reading the same requests as transcripts.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::common::*;
use crate::launch::sandbox;
use crate::support::{Sandbox, export, install, request};

const GROUPINGS: [&str; 11] = [
    "day",
    "source",
    "model",
    "week",
    "month",
    "project",
    "launch",
    "session",
    "agent",
    "version",
    "mitigation",
];
const FORMATS: [&str; 4] = ["table", "json", "csv", "html"];

fn imported(count: u64) -> Sandbox {
    import(count, exports(count))
}

fn import(count: u64, bodies: impl Iterator<Item = String>) -> Sandbox {
    let sandbox = sandbox();
    let mut file = BufWriter::new(File::create(sandbox.path("exports")).unwrap());
    bodies.for_each(|body| writeln!(file, "{body}").unwrap());
    file.into_inner().unwrap().sync_all().unwrap();
    let mut import = sandbox.metered(&["meter", "import", "../exports"]);
    let mut peak = 0.0;
    let elapsed =
        milliseconds(|| peak = peak_until_exit(&mut import.stdout(Stdio::null()).spawn().unwrap()));
    fs::remove_file(sandbox.path("exports")).unwrap();
    assert_eq!(sandbox.meter("report --since all --format json").requests(), count);
    let size =
        sandbox.path("data/history.db").metadata().unwrap().len() as f64 / f64::from(1 << 20);
    row(&[
        &count.to_string(),
        &format!("{:.2} s", elapsed / 1e3),
        &format!("{peak:.0} MiB"),
        &format!("{size:.1} MiB"),
    ]);
    sandbox
}

fn ccusage(sandbox: &Sandbox, count: u64) -> Command {
    let folder = sandbox.path(".claude/projects/project");
    fs::create_dir_all(&folder).unwrap();
    let all: Vec<Request> = requests(count).collect();
    for session in all.chunk_by(|a, b| a.session == b.session) {
        let line = |request: &Request| {
            let usage = json!({"input_tokens": 303, "output_tokens": 90,
                "cache_creation_input_tokens": 1021, "cache_read_input_tokens": request.tokens});
            let time = jiff::Timestamp::from_millisecond(request.time_ms).unwrap();
            let line = json!({"type": "assistant", "sessionId": request.session, "version": "2.1.358",
                "timestamp": format!("{time:.3}"), "requestId": format!("req_{}", request.number),
                "message": {"id": format!("msg_{}", request.number), "model": request.model, "usage": usage}});
            format!("{line}\n")
        };
        let path = folder.join(format!("{}.jsonl", session[0].session));
        fs::write(path, session.iter().map(line).collect::<String>()).unwrap();
    }
    let package = format!("@ccusage/ccusage-{}", install::npm_platform());
    let program =
        install::from_npm(&format!("{package}@20.0.24")).join(package).join("bin/ccusage");
    assert!(Command::new("chmod").arg("+x").arg(&program).status().unwrap().success());
    let mut command = sandbox.command(program);
    command.args(["claude", "daily", "--offline", "--json"]);
    let totals = crate::support::Run::run(&mut command).json["totals"].take();
    assert_eq!(totals["outputTokens"], 90 * count);
    command
}

fn report(sandbox: &Sandbox, by: &str, format: &str) -> Command {
    sandbox.metered(&["meter", "report", "--since=all", "--by", by, "--format", format])
}

fn peak(command: &mut Command) -> f64 {
    peak_until_exit(&mut command.stdout(Stdio::null()).spawn().unwrap())
}

pub fn run() {
    let (small, _, large) = (imported(1_000), imported(100_000), imported(1_000_000));

    // The worst case, in which history can sum no two requests in advance.
    let own_agent = |request: Request| Request { agent: request.number.to_string(), ..request };
    let scattered = import(1_000_000, exports_of(requests(1_000_000).map(own_agent)));

    println!();
    let mut commands = [
        report(&large, "day", "json"),
        report(&scattered, "day", "json"),
        ccusage(&large, 1_000_000),
    ];
    let peaks = commands.each_mut().map(peak);
    let times = race(5, commands);
    for (index, name) in
        ["`meter report --by day`", "The same, with an agent for each request", "ccusage"]
            .into_iter()
            .enumerate()
    {
        row(&[name, &format!("{:.0} ms", times[index]), &format!("{:.0} MiB", peaks[index])]);
    }

    println!();
    for by in GROUPINGS {
        let times = |sandbox: &Sandbox, rounds: usize| {
            race(rounds, FORMATS.map(|f| report(sandbox, by, f)))
        };
        let slowest_small = times(&small, 15).into_iter().fold(0.0, f64::max);
        let large_times = times(&large, 5).map(|time| format!("{time:.0} ms")).join(" | ");
        let memory = FORMATS
            .map(|format| peak(&mut report(&large, by, format)))
            .into_iter()
            .fold(0.0, f64::max);
        row(&[by, &format!("{slowest_small:.1} ms"), &large_times, &format!("{memory:.0} MiB")]);
    }

    println!();
    everyday_commands([sandbox(), large]);
}

/// On an otherwise empty history, and on the large one.
fn everyday_commands(sandboxes: [Sandbox; 2]) {
    let launches = sandboxes.each_ref().map(|sandbox| {
        let mut command = sandbox.metered(&[]);
        command.env_remove("CLAUDE_METERED_CLAUDE");
        let launch = sandbox.hold_command(command);
        launch.post(&export("2.1.358", &vec![request("agent_summary", 0.1); 50]));
        launch
    });
    let compare = |name: &str, words: &[&str]| {
        let commands = [0, 1].map(|index| {
            let mut command = sandboxes[index].metered(words);
            command
                .env("CLAUDE_METERED_LAUNCH", &launches[index].seen.env["CLAUDE_METERED_LAUNCH"]);
            command
        });
        let [empty, large] = race(301, commands).map(|time| format!("{time:.1} ms"));
        row(&[name, &empty, &large]);
    };
    compare("`meter status`", &["meter", "status"]);
    compare("`meter last`", &["meter", "last"]);
    drop(launches.map(|launch| launch.finish()));
    let [empty, large] = race(301, sandboxes.each_ref().map(|sandbox| sandbox.metered(&[])));
    row(&["A launch of `/bin/true`", &format!("{empty:.1} ms"), &format!("{large:.1} ms")]);
}
