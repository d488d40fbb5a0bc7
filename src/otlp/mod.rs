//! OTLP logs: the receiver, the decoders, and the relay to the user's own collector.

mod account;
mod answer;
mod body;
mod client;
mod collector;
mod export;
pub mod file;
mod grpc;
pub mod json;
pub mod protobuf;
mod receiver;
mod recode;
mod record;
mod relay;
mod relays;
mod route;
pub mod sender;
mod sockets;
mod strangers;
mod tls;

pub use account::{Account, Trouble};
pub use collector::{Collector, Encoding, Target, Transport};
pub use export::Delivery;
pub use receiver::{Receiver, Stopped};
pub use record::{Attributes, Builder, Content, Document, Value};
pub use relay::Stop;
pub use sockets::{Address, ENDPOINT_PREFIX, Sockets};

/// The largest export that we read, unpacked. The client's largest is about 7 MB.
pub const MAX_BODY_BYTES: usize = 64 << 20;
