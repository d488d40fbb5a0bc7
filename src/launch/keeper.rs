//! The detached copy of ourselves that keeps the port while background work can still use it.
//!
//! It inherits the listening socket and the open connections, so the kernel holds whatever arrives
//! in between, and it gets the books through a pipe, because a relay's URL can be a secret.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, RawFd};
use std::path::{self, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::background::Remains;
use super::books::Books;
use super::meter::Meter;
use crate::claude::client::Client;
use crate::history::Entry;
use crate::model::Launch;
use crate::otlp::{Address, Collector, Sockets};
use crate::process::{self, detach};

/// The arguments of a keeper. The launch's id and the port follow, for `ps` to show.
pub const ARGUMENTS: [&str; 2] = [super::INTERNAL, "keep"];

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// What a keeper needs besides the books and the sockets.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub address: Address,
    pub relay: Option<Collector>,
    pub client: PathBuf,
    pub history: Option<PathBuf>,
    pub remains: Remains,
}

/// Starts a keeper, and returns its process id.
pub fn start(brief: &mut Brief, books: &Books, sockets: Sockets) -> Result<u32> {
    // The keeper leaves this folder, so that it can be deleted or unmounted.
    if brief.client.components().count() > 1 {
        brief.client = path::absolute(&brief.client)?;
    }
    for file in brief.relay.iter_mut().flat_map(|collector| &mut collector.authorities) {
        *file = path::absolute(&file)?;
    }
    let descriptors = sockets.into_descriptors();
    let numbers: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let message = serde_json::to_vec(&(&brief, books, numbers))?;
    let port = brief.address.port.to_string();
    let arguments = [ARGUMENTS[0], ARGUMENTS[1], &books.own.launch.id, &port];
    Ok(detach::spawn(&arguments, &message, &descriptors)?)
}

/// The life of a keeper.
pub fn run() -> Result<()> {
    let (brief, books, numbers): (Brief, Books, Vec<RawFd>) =
        serde_json::from_reader(io::stdin().lock())?;
    let Brief { address, relay, client, history, mut remains } = brief;
    let sockets = Sockets::from_descriptors(detach::adopt(&numbers)?).context("no socket")?;
    let service = books.claims.as_ref().context("no claims")?.service.clone();
    let client = Client::at(client);

    let mut meter = Meter::new(books, history.map(Ok));
    meter.listen(sockets, &address, relay)?;
    detach::confirm()?;

    let mut saved = HashMap::<String, Launch>::new();
    loop {
        thread::sleep(CHECK_INTERVAL);
        remains.check(&meter, &client, &service);
        if !remains.need_the_port() {
            meter.stop_listening();
        }
        remains.describe(&meter, None);
        let standings = meter.books().standings(remains.need_the_port().then(std::process::id));
        let is_news = |Entry { launch, .. }: &Entry| {
            saved.insert(launch.id.clone(), launch.clone()).as_ref() != Some(launch)
        };
        meter.store(standings.into_iter().filter(is_news));
        if !remains.need_the_port() {
            return meter.close_history().unwrap_or(Ok(()));
        }
    }
}

/// A running keeper.
pub struct Sighting {
    pub pid: u32,
    pub launch: String,
    pub port: u16,
}

/// This user's keepers. They leave no file behind, so the process list is the record.
pub fn running() -> Vec<Sighting> {
    let listing = process::output_of(Command::new("ps").args(["xww", "-o", "pid=", "-o", "args="]));
    let sight = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [pid, _, flag, role, launch, port] if [flag, role] == ARGUMENTS => Some(Sighting {
            pid: pid.parse().ok()?,
            launch: launch.into(),
            port: port.parse().ok()?,
        }),
        _ => None,
    };
    listing.unwrap_or_default().lines().filter_map(sight).collect()
}
