//! Runs releases of the real Claude Code through the real executable, offline.
//!
//! `cargo test --test real_client` installs them from npm on first use. It needs Linux with
//! `unshare`, `ip`, `git`, `tmux`, and Python for the one receiver that we did not write.

#[path = "../support/mod.rs"]
mod support;

mod api;
mod arguments;
mod background;
mod cache;
mod disk;
mod endings;
mod organisation;
mod prompt_cache;
mod relay;
mod rig;
mod routes;
mod summaries;
mod telemetry;
mod wrappers;
