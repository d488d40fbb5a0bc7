//! Installs other people's programs into Cargo's scratch folder, once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

fn once(name: &str, install: impl FnOnce(&Path) -> Command) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name.replace(['/', '='], "-"));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("installed").exists() {
        let status = install(&folder).stdout(Stdio::null()).status();
        assert!(status.is_ok_and(|status| status.success()), "could not install {name}");
        File::create(folder.join("installed")).unwrap();
    }
    folder
}

/// The `node_modules` folder that holds the package.
pub fn from_npm(package: &str) -> PathBuf {
    let folder = once(package, |folder| {
        let mut npm = Command::new("npm");
        npm.args(["install", "--no-audit", "--no-fund", "--ignore-scripts", package, "--prefix"]);
        npm.arg(folder);
        npm
    });
    folder.join("node_modules")
}

/// The folder that holds the package.
pub fn from_pypi(package: &str) -> PathBuf {
    once(package, |folder| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--no-deps", package, "--target"]).arg(folder);
        pip
    })
}

pub fn npm_platform() -> String {
    let system = if cfg!(target_os = "macos") { "darwin" } else { "linux" };
    format!("{system}-{}", if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" })
}

/// A command for rotel, an OTLP receiver, with both of its ports on loopback.
pub fn rotel(http_port: u16, grpc_port: u16) -> Command {
    let folder = from_pypi("rotel==0.0.1a15");
    let mut rotel = Command::new(folder.join("rotel/rotel-agent"));
    rotel.env_clear().arg("start").stdout(Stdio::null()).stderr(Stdio::null());
    rotel.arg(format!("--otlp-http-endpoint=127.0.0.1:{http_port}"));
    rotel.arg(format!("--otlp-grpc-endpoint=127.0.0.1:{grpc_port}"));
    rotel
}
