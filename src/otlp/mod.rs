//! OTLP logs: the receiver, the decoders, and the relay to the user's own collector.
//!
//! Both decoders hand records to a `Builder` of their caller's, who alone knows what they mean.

mod collector;
pub mod file;
mod http;
pub mod json;
pub mod protobuf;
mod receiver;
mod relay;
mod tls;

use std::borrow::Cow;

pub use collector::{Collector, post_json};
pub use http::Encoding;
pub use receiver::{Address, Counting, Delivery, ENDPOINT_PREFIX, Receiver, Server};
pub use relay::Account;

/// The largest export that we read, unpacked. The client's largest is about 7 MB.
pub const MAX_BODY_BYTES: usize = 64 << 20;
/// How many attributes a `Builder` can ask for.
const SLOTS: usize = 32;

/// Makes something of the log records of one resource.
pub trait Builder: Default + 'static {
    type Batch;

    /// A top-level key of JSON that people mistake for an export.
    const LOOKALIKE_KEY: &[u8];

    /// Where to put the attribute of this name. No other is ever copied out of an export.
    fn slot(name: &[u8]) -> Option<usize>;

    /// `name` is the record's event name, or else its body.
    fn add(&mut self, attributes: &Attributes, name: &str, time_nanos: u64);

    /// `None` if the records held nothing of interest.
    fn finish(self, resource: &Attributes) -> Option<Self::Batch>;
}

/// One export, or some other JSON object.
#[derive(Debug)]
pub struct Document<Batch> {
    pub batches: Vec<Batch>,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Logs,
    MetricsOrTraces,
    /// It has the builder's `LOOKALIKE_KEY`.
    Lookalike,
    Other,
}

/// Clients send numbers as ints, doubles and strings.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    Number(f64),
    /// Present, but neither text nor a number.
    Odd,
}

impl Value<'_> {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn number(&self, max: f64) -> Option<f64> {
        let number = match self {
            Self::Text(text) => text.trim().parse().ok()?,
            Self::Number(number) => *number,
            Self::Odd => return None,
        };
        (0.0..=max).contains(&number).then_some(number)
    }
}

#[derive(Default)]
pub struct Attributes<'a> {
    /// By the builder's slots.
    pub values: [Option<Value<'a>>; SLOTS],
    /// Some attribute was malformed, so one that is absent may have been lost.
    pub is_damaged: bool,
}
