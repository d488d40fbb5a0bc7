//! The receiver's port, which can pass from one process to another, and its secret address.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};

/// The first segment of the path of every endpoint of ours.
pub const ENDPOINT_PREFIX: &str = "/claude-metered/";

/// Any local program can reach the port, so only a request that knows the token counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    pub port: u16,
    pub token: String,
}

impl Address {
    pub fn path(&self) -> String {
        format!("{ENDPOINT_PREFIX}{}/v1/logs", self.token)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.path())
    }
}

pub struct Sockets {
    pub(super) listener: TcpListener,
    /// Open connections between requests. Closing one would race with the client's next export.
    pub(super) connections: Vec<TcpStream>,
}

impl Sockets {
    /// Takes a free port on loopback.
    pub fn bind() -> io::Result<(Self, Address)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut token = [0; 16];
        getrandom::fill(&mut token).map_err(|error| io::Error::other(error.to_string()))?;
        let token = format!("{:032x}", u128::from_ne_bytes(token));
        let address = Address { port: listener.local_addr()?.port(), token };
        Ok((Self { listener, connections: Vec::new() }, address))
    }

    pub fn into_descriptors(self) -> Vec<OwnedFd> {
        let connections = self.connections.into_iter().map(OwnedFd::from);
        [self.listener.into()].into_iter().chain(connections).collect()
    }

    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> Option<Self> {
        let mut descriptors = descriptors.into_iter();
        let listener = descriptors.next()?.into();
        Some(Self { listener, connections: descriptors.map(TcpStream::from).collect() })
    }
}
