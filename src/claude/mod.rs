//! All that we know about Claude Code.

pub mod agents;
pub mod arguments;
pub mod cache;
pub mod client;
pub mod collector;
pub mod config;
pub mod events;
pub mod mitigations;
pub mod plan;
pub mod repository;
mod script;
pub mod service;
pub mod settings;
pub mod sources;
pub mod telemetry;
pub mod undocumented;
pub mod variables;
mod words;
pub mod wrapper;

pub use arguments::{Arguments, Mode};
pub use client::Client;
pub use plan::{Plan, Setup};
pub use undocumented::Service;
pub use wrapper::{Kind, Program};
