//! The debug log that `CLAUDE_METERED_LOG=FILE` asks for. No secret may go into it: name variables
//! without their values, and collectors by their `Display`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::OnceLock;
use std::{env, fmt, panic, process};

use jiff::Timestamp;

pub const VARIABLE: &str = "CLAUDE_METERED_LOG";

static FILE: OnceLock<File> = OnceLock::new();
static FIRST_PANIC: OnceLock<String> = OnceLock::new();

/// From here on, a panic goes to the log and stays off the client's screen.
pub fn start() {
    let open = |path| File::options().create(true).append(true).mode(0o600).open(path);
    if let Some(Ok(file)) = env::var_os(VARIABLE).map(open) {
        let _ = FILE.set(file);
    }
    panic::set_hook(Box::new(|panic| {
        let text = panic.to_string().replace('\n', " ");
        write(format_args!("{text}"));
        let _ = FIRST_PANIC.set(text);
    }));
}

pub fn write(message: fmt::Arguments<'_>) {
    if let Some(mut file) = FILE.get() {
        // One write, because launches and keepers can share the file.
        let line = format!("{:.3} [{}] {message}\n", Timestamp::now(), process::id());
        let _ = file.write_all(line.as_bytes());
    }
}

pub fn first_panic() -> &'static str {
    FIRST_PANIC.get().map_or("", String::as_str)
}
