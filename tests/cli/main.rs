//! Drives the real executable against a stand-in client. It needs nothing but Rust.

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod alerts;
mod attribution;
mod background;
mod certificates;
mod doctor;
mod finding;
mod history;
mod import;
mod import_forms;
mod install;
mod journal;
mod launch;
mod layout;
mod list;
mod manual;
mod mitigations;
mod outputs;
mod plan;
mod properties;
mod rates;
mod rebuilds;
mod receiver;
mod relay;
mod report;
mod routes;
mod service;
mod settings;
mod shells;
mod signals;
mod status;
mod stress;
mod summary;
mod suspension;
mod transparency;
mod wrappers;
