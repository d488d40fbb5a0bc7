//! A receiver's port, and who beyond the launch may send to it.
//!
//! A port that can outlive its launch has a file, which its holder keeps locked. From those files a
//! launch learns whether the service is metered, and which ports have lost their holder.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Launcher, files, log};
use crate::claude::plan::Plan;
use crate::claude::undocumented::Service;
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

/// The client that we started, if it is one that can start the service.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Starter {
    pub pid: u32,
    /// False if the process that would start the service can be a child of this one.
    pub is_exact: bool,
    /// The service that ran before it.
    pub earlier: Option<Service>,
}

impl Starter {
    pub fn may_have_started(&self, service: Service) -> bool {
        let may_be_ours = |pid: u32| {
            let may_be_child = process::is_alive(self.pid) || !process::is_alive(pid);
            pid == self.pid || (!self.is_exact && may_be_child)
        };
        self.earlier != Some(service) && service.starter.is_none_or(may_be_ours)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Port {
    pub address: Address,
    pub launch: String,
    /// The process that holds it.
    pub pid: u32,
    pub config_dir: PathBuf,
    /// Tells one collector from another, without its secrets.
    pub relay: String,
    /// Whether the client has the address from a settings file, and not from its environment.
    pub is_in_settings: bool,
    /// What a service that its launch started has from us.
    #[serde(default)]
    pub variables: Vec<String>,
    pub starter: Option<Starter>,
    pub senders: Senders,
    /// The service that the senders belong to.
    pub service: Option<Service>,
    #[serde(skip)]
    lock: Option<File>,
}

pub fn fingerprint(relay: Option<&Collector>) -> String {
    relay.map(Collector::fingerprint).unwrap_or_default()
}

impl Port {
    pub(super) fn new(address: Address, launcher: &Launcher, plan: &Plan) -> Self {
        let mut port = Self {
            address,
            launch: launcher.id.clone(),
            pid: std::process::id(),
            config_dir: launcher.config_dir.clone(),
            relay: fingerprint(plan.relay.as_ref()),
            is_in_settings: plan.has_endpoint_in_settings(),
            variables: plan.for_service(),
            starter: None,
            senders: Senders::Client,
            service: None,
            lock: None,
        };
        // If we are killed, the next launch takes the address out of the settings file.
        if port.is_in_settings {
            port.save();
        }
        port
    }

    pub fn held() -> Vec<Self> {
        Self::all().0
    }

    /// The ports whose holder has died.
    pub fn abandoned() -> Vec<Self> {
        Self::all().1
    }

    fn all() -> (Vec<Self>, Vec<Self>) {
        let (mut held, mut abandoned) = (Vec::new(), Vec::new());
        for file in files::list("ports").flat_map(File::open) {
            let Ok(port) = serde_json::from_reader(BufReader::new(&file)) else { continue };
            // A holder that replaces its file lets go of the old one, which then has no name.
            let is_named = || file.metadata().is_ok_and(|m| m.nlink() > 0);
            match file.try_lock_shared() {
                Ok(()) if is_named() => abandoned.push(port),
                _ => held.push(port),
            }
        }
        (held, abandoned)
    }

    /// Whether every session of this service may send to it. `None` stands for any service.
    pub fn meters(&self, config_dir: &Path, service: Option<Service>) -> bool {
        matches!(self.senders, Senders::Service | Senders::PerhapsService)
            && self.config_dir == config_dir
            && (service.is_none() || self.service == service)
    }

    /// Whether its senders belong to the service that runs now.
    pub fn serves_running_service(&self) -> bool {
        self.service.is_some() && self.service == Service::running(&self.config_dir)
    }

    /// Records what the service shows of the senders, and says whether its sessions may be some.
    pub fn look_for_service(&mut self) -> bool {
        let Some(service) = Service::running(&self.config_dir) else {
            return self.senders != Senders::Client;
        };
        let senders = match (self.senders, self.starter) {
            (Senders::Client, None) => return false,
            (Senders::Client, Some(starter)) if !starter.may_have_started(service) => {
                // A client that has restarted itself is another process, so listen for it.
                return self.is_in_settings || starter.earlier != Some(service);
            }
            _ if self.is_in_settings => Senders::Sessions,
            (senders, _) if self.service == Some(service) => senders,
            (_, Some(starter)) if service.starter == Some(starter.pid) => Senders::Service,
            // A service that restarts itself for an update hands its environment on.
            _ => Senders::PerhapsService,
        };
        self.record(senders, Some(service));
        true
    }

    /// A background session is known to have this port's address.
    pub fn confirm(&mut self) {
        let senders = if self.is_in_settings { Senders::Sessions } else { Senders::Service };
        self.record(senders, Service::running(&self.config_dir));
    }

    /// Whether the service may still send to this port.
    pub fn is_needed(&mut self) -> bool {
        self.look_for_service();
        let has_proof =
            |other: &Self| other.senders == Senders::Service && other.service == self.service;
        match self.senders {
            _ if !self.serves_running_service() => false,
            Senders::PerhapsService => !Self::held().iter().any(has_proof),
            senders => senders != Senders::Client,
        }
    }

    fn record(&mut self, senders: Senders, service: Option<Service>) {
        if (self.senders, self.service) != (senders, service) {
            log::write(format_args!("port {} is known to: {senders:?}", self.address.port));
            (self.senders, self.service) = (senders, service);
            self.save();
        }
    }

    /// Without its file a port still works, but later launches don't know of it.
    pub fn save(&mut self) {
        self.pid = std::process::id();
        let content = serde_json::json!(self).to_string();
        self.lock = self.path().and_then(|path| files::replace(&path, &content)).ok();
    }

    /// Sees to it that no session looks for us at this port again.
    pub fn release(&self) {
        if self.is_in_settings {
            files::withdraw_endpoint(self.address.port);
        }
        let _ = self.path().and_then(fs::remove_file);
        files::env_file(&self.launch).map(fs::remove_file);
    }

    fn path(&self) -> io::Result<PathBuf> {
        Ok(files::folder("ports")?.join(format!("{}.json", self.launch)))
    }
}
