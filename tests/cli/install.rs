//! `install.sh`, against a release in a local folder.

use std::fs;

use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/install.sh");

/// Packs a release as the workflow does, with a program for each target that says its name.
fn with_release(system: &str, processor: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("CLAUDE_METERED_BIN_DIR", sandbox.path("my bin").display().to_string());
    sandbox.script("bin/uname", &format!("[ $1 = -s ] && echo {system} || echo {processor}"));
    for target in
        ["x86_64-unknown-linux-musl", "aarch64-unknown-linux-musl", "aarch64-apple-darwin"]
    {
        sandbox.script(
            &format!("project/claude-metered-v1.0-{target}/claude-metered"),
            &format!("echo {target}"),
        );
    }
    let pack = "for name in *; do tar czf $name.tar.gz $name; done
        { sha256sum *.gz || shasum -a 256 *.gz; } > SHA256SUMS";
    assert_eq!(sandbox.command("sh").args(["-c", pack]).run().code(), 0);
    sandbox
}

fn install(sandbox: &Sandbox) -> Finished {
    sandbox.command("sh").args([SCRIPT, "."]).run()
}

fn installed(sandbox: &Sandbox) -> String {
    assert_eq!(fs::read_dir(sandbox.path("my bin")).unwrap().count(), 1, "something is left over");
    sandbox.command(sandbox.path("my bin/claude-metered")).run().stdout.trim().to_owned()
}

#[test]
fn it_picks_the_archive_and_replaces_an_older_program() {
    for (system, processor, target) in [
        ("Linux", "x86_64", "x86_64-unknown-linux-musl"),
        ("Linux", "aarch64", "aarch64-unknown-linux-musl"),
        ("Darwin", "arm64", "aarch64-apple-darwin"),
    ] {
        let sandbox = with_release(system, processor);
        sandbox.script("my bin/claude-metered", "echo old");
        fs::remove_file(sandbox.path("my bin/claude-metered.source")).unwrap();
        assert_eq!(install(&sandbox).code(), 0);
        assert_eq!(installed(&sandbox), target);
    }
}

#[test]
fn it_prints_the_lines_for_the_users_shell() {
    let mut sandbox = with_release("Linux", "x86_64");
    let folder = sandbox.path("my bin").display().to_string();
    let export = format!("    export PATH=\"{folder}:$PATH\"\n");
    let fish =
        format!("    fish_add_path \"{folder}\"\n    claude-metered meter init fish | source\n");
    for (shell, file, lines) in [
        (
            "/bin/bash",
            "~/.bashrc",
            format!("{export}    eval \"$(claude-metered meter init bash)\"\n"),
        ),
        (
            "/bin/zsh",
            "~/.zshrc",
            format!("{export}    eval \"$(claude-metered meter init zsh)\"\n"),
        ),
        ("/bin/fish", "config.fish", fish),
    ] {
        let said = install(sandbox.set("SHELL", shell)).stdout;
        assert!(said.contains(file) && said.ends_with(&lines), "{said}");
    }
    let path = format!("{folder}:{}:/usr/bin:/bin", sandbox.path("bin").display());
    assert!(!install(sandbox.set("PATH", path)).stdout.contains("fish_add_path"));
}

#[test]
fn on_macos_it_names_the_file_that_the_shell_reads_and_copies_no_attribute() {
    let mut sandbox = with_release("Darwin", "arm64");
    sandbox.script("bin/cp", "exit 1");
    for (shell, file) in [("", "~/.zshrc"), ("/bin/bash", "~/.bash_profile")] {
        assert_holds(&install(sandbox.set("SHELL", shell)).stdout, &[file]);
    }
}

#[test]
fn a_wrong_checksum_leaves_the_old_program() {
    let sandbox = with_release("Linux", "x86_64");
    install(&sandbox);
    let archive = |processor| {
        sandbox.path(&format!("project/claude-metered-v1.0-{processor}-unknown-linux-musl.tar.gz"))
    };
    fs::copy(archive("aarch64"), archive("x86_64")).unwrap();
    let run = install(&sandbox);
    assert!(run.code() == 1 && run.stderr.contains("checksum"), "{run:?}");
    assert_eq!(installed(&sandbox), "x86_64-unknown-linux-musl");
}

#[test]
fn it_says_why_it_cannot_install() {
    for (system, processor, release, cause) in [
        ("Darwin", "x86_64", ".", "no archive for x86_64-apple-darwin"),
        ("Linux", "riscv64", ".", "no release for the processor riscv64"),
        ("FreeBSD", "amd64", ".", "no release for FreeBSD"),
        ("Linux", "x86_64", "", "name a release"),
        ("Linux", "x86_64", "missing", "could not get missing/SHA256SUMS"),
        ("Linux", "x86_64", "http://127.0.0.1:1", "neither an https address nor a folder"),
    ] {
        let sandbox = with_release(system, processor);
        let run = sandbox.command("sh").args([SCRIPT, release]).run();
        assert!(run.code() == 1 && run.stderr.contains(cause), "{run:?}");
        assert!(!sandbox.path("my bin/claude-metered").exists());
    }
}
