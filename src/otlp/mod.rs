//! OTLP logs: the receiver, the decoders, and the relay to the user's own collector.

mod collector;
pub mod file;
mod http;
pub mod json;
pub mod protobuf;
mod receiver;
mod record;
mod relay;
mod tls;

pub use collector::{Collector, post_json};
pub use http::Encoding;
pub use receiver::{Address, Counting, Delivery, ENDPOINT_PREFIX, Receiver, Server};
pub use record::{Attributes, Builder, Content, Document, Value};
pub use relay::Account;

/// The largest export that we read, unpacked. The client's largest is about 7 MB.
pub const MAX_BODY_BYTES: usize = 64 << 20;
