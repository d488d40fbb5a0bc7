//! The parts of the `claude-metered` executable. The command line is the interface; this library
//! exists for the tests and the fuzzer, and changes freely. See `docs/architecture.md`.

pub mod analysis;
pub mod claude;
pub mod cli;
pub mod commands;
pub mod history;
pub mod launch;
pub mod model;
pub mod otlp;
pub mod process;
pub mod render;
pub mod shell;
