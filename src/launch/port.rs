//! A receiver's port, and who beyond the launch may send to it.
//!
//! A port that can outlive its launch has a file, which its holder keeps locked. From those files a
//! launch learns whether the service is metered, and which ports have lost their holder.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{files, log};
use crate::claude::variables::{DIRECTING, config_dir};
use crate::claude::{Plan, Service};
use crate::model::Launch;
use crate::otlp::{Address, Collector};
use crate::process;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Senders {
    /// Only the launch's own client.
    Client,
    /// Background sessions that name our settings file.
    Sessions,
    /// Perhaps the service: we can't tell which of several launches started it.
    PerhapsService,
    /// Every session of the service.
    Service,
}

/// The client that we started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Starter {
    pub pid: u32,
    /// False if the process that would start the service can be a child of this one.
    pub is_exact: bool,
    /// The service that ran before it.
    pub earlier: Option<Service>,
}

impl Starter {
    pub fn may_have_started(self, service: Service, is_alive: impl Fn(u32) -> bool) -> bool {
        let may_be_child = |pid: u32| !self.is_exact && (is_alive(self.pid) || !is_alive(pid));
        self.earlier != Some(service)
            && service.starter.is_none_or(|pid| pid == self.pid || may_be_child(pid))
    }
}

/// Who may send to a port. Its methods do no I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub senders: Senders,
    /// The service that the senders belong to, if its files show it.
    pub service: Option<Service>,
    /// `None` for a client that can't start the service.
    pub starter: Option<Starter>,
    /// Whether the client has the address from a settings file, and not from its environment.
    pub is_in_settings: bool,
}

impl Access {
    /// What the files of a running service show.
    pub fn seeing(self, service: Service, is_alive: impl Fn(u32) -> bool) -> Self {
        let may_be_ours = self.starter.is_some_and(|s| s.may_have_started(service, &is_alive));
        let senders = match self.senders {
            Senders::Client if !may_be_ours => return self,
            _ if self.is_in_settings => Senders::Sessions,
            senders if self.service == Some(service) => senders,
            _ if self.starter.is_some_and(|s| Some(s.pid) == service.starter) => Senders::Service,
            // A service that restarts itself for an update hands its environment on.
            _ => Senders::PerhapsService,
        };
        Self { senders, service: Some(service), ..self }
    }

    /// A background session is known to have the address.
    pub fn confirmed(self, running: Option<Service>) -> Self {
        let senders = if self.is_in_settings { Senders::Sessions } else { Senders::Service };
        Self { senders, service: running.or(self.service), ..self }
    }

    /// Whether background sessions may have the address.
    pub fn is_shared(self, running: Option<Service>) -> bool {
        // A client that has restarted itself is another process, and may have started it.
        let may_be_ours = |starter: Starter| self.is_in_settings || starter.earlier != running;
        self.senders != Senders::Client
            || (running.is_some() && self.starter.is_some_and(may_be_ours))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Port {
    pub address: Address,
    pub launch: String,
    /// The process that holds it.
    pub pid: u32,
    /// Each config folder has a service of its own.
    config_dir: String,
    /// Tells one collector from another, without its secrets.
    pub relay: String,
    /// What a service that its launch started has from us.
    #[serde(default)]
    pub variables: Vec<String>,
    #[serde(flatten)]
    pub access: Access,
    #[serde(skip)]
    lock: Option<File>,
}

pub fn fingerprint(relay: Option<&Collector>) -> String {
    relay.map(|to| Launch::id_from(&json!(to).to_string())).unwrap_or_default()
}

impl Port {
    pub fn new(address: Address, launch: &str, plan: &Plan, starter: Option<Starter>) -> Self {
        let is_in_settings = plan.has_endpoint_in_settings();
        let variables = DIRECTING.into_iter().filter(|name| plan.environment.contains_key(*name));
        let mut port = Self {
            address,
            launch: launch.to_owned(),
            pid: std::process::id(),
            config_dir: config_dir().to_string_lossy().into_owned(),
            relay: fingerprint(plan.relay.as_ref()),
            variables: variables.map(Into::into).collect(),
            access: Access { senders: Senders::Client, service: None, starter, is_in_settings },
            lock: None,
        };
        // If we are killed, the next launch takes the address out of the settings file.
        if is_in_settings {
            port.save();
        }
        port
    }

    pub fn held() -> Vec<Self> {
        Self::all().filter_map(|(port, is_held)| is_held.then_some(port)).collect()
    }

    /// Each port that has a file, and whether its holder lives.
    pub fn all() -> impl Iterator<Item = (Self, bool)> {
        files::list("ports", "", ".json").flat_map(File::open).filter_map(|file| {
            let port = serde_json::from_reader(BufReader::new(&file)).ok()?;
            // A holder that replaces its file lets go of the old one, which then has no name.
            let is_named = || file.metadata().is_ok_and(|file| file.nlink() > 0);
            Some((port, file.try_lock_shared().is_err() || !is_named()))
        })
    }

    pub fn is_of_our_config(&self) -> bool {
        self.config_dir == config_dir().to_string_lossy()
    }

    /// Whether every session of this service may send to it. `None` stands for any service.
    pub fn meters(&self, service: Option<Service>) -> bool {
        matches!(self.access.senders, Senders::Service | Senders::PerhapsService)
            && self.is_of_our_config()
            && (service.is_none() || self.access.service == service)
    }

    /// Takes in what the service's files show now, and returns the service that runs.
    fn look(&mut self) -> Option<Service> {
        let running = Service::running()?;
        self.set(self.access.seeing(running, process::is_alive));
        Some(running)
    }

    pub fn is_shared(&mut self) -> bool {
        let running = self.look();
        self.access.is_shared(running)
    }

    pub fn confirm(&mut self) {
        self.set(self.access.confirmed(Service::running()));
    }

    /// The client may have started a service that its files don't show.
    pub fn after_exit(&mut self, has_handed_on: bool, has_used_service: bool) {
        let is_unseen = self.look().is_none() && self.access.senders == Senders::Client;
        if has_handed_on && self.access.is_in_settings {
            self.confirm();
        } else if (has_handed_on || has_used_service) && is_unseen {
            self.set(Access { senders: Senders::PerhapsService, ..self.access });
        }
    }

    /// Whether the service may still send to it. `None` if its files don't tell.
    pub fn is_needed(&mut self) -> Option<bool> {
        let running = self.look();
        let Access { senders, service, .. } = self.access;
        let has_proof =
            |other: &Self| other.access.senders == Senders::Service && other.meters(service);
        match senders {
            Senders::Client => Some(false),
            Senders::PerhapsService if Self::held().iter().any(has_proof) => Some(false),
            _ => service.is_some().then_some(service == running),
        }
    }

    fn set(&mut self, access: Access) {
        if self.access != access {
            log::write(format_args!("port {} is for: {:?}", self.address.port, access.senders));
            self.access = access;
            self.save();
        }
    }

    /// Without its file a port still works, but later launches don't know of it.
    pub fn save(&mut self) {
        self.pid = std::process::id();
        let content = json!(self).to_string();
        self.lock = self.path().and_then(|path| files::replace(&path, &content)).ok();
    }

    /// Sees to it that no session looks for us at this port again.
    pub fn release(&self) {
        if self.access.is_in_settings {
            files::withdraw_endpoint(self.address.port);
        }
        files::env_file(&self.launch).map(fs::remove_file);
        let _ = self.path().and_then(fs::remove_file);
    }

    fn path(&self) -> io::Result<PathBuf> {
        Ok(files::folder("ports")?.join(format!("{}.json", self.launch)))
    }
}
