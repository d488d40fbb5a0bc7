//! Decodes OTLP/JSON in one pass, borrowing from the text.
//!
//! An export with an odd record fails that pass, and gets a slower one that reads each record and
//! attribute by itself, so that the odd one costs nothing else.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::record::{Attributes, BatchBuilder, Key, Value};
use crate::ledger::Batch;

/// One top-level JSON object.
#[derive(Debug)]
pub struct Document {
    pub batches: Vec<Batch>,
    pub content: Content,
    /// How many bytes of the text it took.
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Logs,
    Metrics,
    Traces,
    /// A line of a Claude Code transcript.
    Transcript,
    Other,
}

/// Decodes a whole request body.
pub fn decode(body: &[u8]) -> serde_json::Result<Vec<Batch>> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(body);
    let document = decode_first(&text)?;
    if !text[document.length..].trim().is_empty() {
        return Err(serde_json::Error::custom("text follows the export"));
    }
    Ok(document.batches)
}

/// Decodes the object at the start of `text`.
pub fn decode_first(text: &str) -> serde_json::Result<Document> {
    if !text.trim_ascii_start().starts_with('{') {
        return Err(serde_json::Error::custom("expected a JSON object"));
    }
    match read::<false>(text) {
        Err(error) if !error.is_eof() => read::<true>(text),
        result => result,
    }
}

fn read<const LENIENT: bool>(text: &str) -> serde_json::Result<Document> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Export<LENIENT>>();
    let export = stream.next().expect("the text is not blank")?;
    let content = match export {
        Export { resource_logs: Some(_), .. } => Content::Logs,
        Export { resource_metrics: Some(_), .. } => Content::Metrics,
        Export { resource_spans: Some(_), .. } => Content::Traces,
        Export { session_id: Some(_), .. } => Content::Transcript,
        _ => Content::Other,
    };
    let mut batches = Vec::new();
    for ResourceLogs { resource, scope_logs } in export.resource_logs.into_iter().flatten() {
        let attributes = resource.and_then(|resource| serde_json::from_str(resource.get()).ok());
        let version = attributes.map(|r: Record<LENIENT>| r.attributes.0.text(Key::Version).into());
        let version: String = version.unwrap_or_default();
        let scopes = scope_logs.into_iter().flatten().map(|scope| scope.log_records.0.batch);
        batches.extend(scopes.map(|batch| Batch { version: version.clone(), ..batch }));
    }
    Ok(Document { batches, content, length: stream.byte_offset() })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Export<'a, const LENIENT: bool> {
    #[serde(borrow, alias = "resource_logs")]
    resource_logs: Option<Vec<ResourceLogs<'a, LENIENT>>>,
    resource_metrics: Option<IgnoredAny>,
    resource_spans: Option<IgnoredAny>,
    session_id: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceLogs<'a, const LENIENT: bool> {
    #[serde(borrow)]
    resource: Option<&'a RawValue>,
    #[serde(borrow, alias = "scope_logs")]
    scope_logs: Option<Vec<ScopeLogs<'a, LENIENT>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeLogs<'a, const LENIENT: bool> {
    #[serde(borrow, default, alias = "log_records")]
    log_records: Folded<BatchBuilder, Record<'a, LENIENT>, LENIENT>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a, const LENIENT: bool> {
    #[serde(borrow, default)]
    attributes: Folded<Attributes<'a>, Attribute<'a>, LENIENT>,
    #[serde(borrow, alias = "time_unix_nano")]
    time_unix_nano: Option<&'a RawValue>,
    #[serde(borrow, alias = "event_name")]
    event_name: Option<&'a RawValue>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Attribute<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<AnyValue<'a>>,
}

/// Raw, so that only the values we want are ever unescaped or parsed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnyValue<'a> {
    #[serde(borrow, alias = "string_value")]
    string_value: Option<&'a RawValue>,
    #[serde(borrow, alias = "int_value")]
    int_value: Option<&'a RawValue>,
    #[serde(borrow, alias = "double_value")]
    double_value: Option<&'a RawValue>,
}

impl<'a> AnyValue<'a> {
    fn text(self) -> Option<Cow<'a, str>> {
        text_of(self.string_value.or(self.int_value).or(self.double_value)?)
    }
}

/// A string's content, or any other value as it is written.
fn text_of(raw: &RawValue) -> Option<Cow<'_, str>> {
    let raw = raw.get();
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(escaped) if escaped.contains('\\') => serde_json::from_str(raw).ok().map(Cow::Owned),
        plain => Some(Cow::Borrowed(plain.unwrap_or(raw))),
    }
}

/// Takes in the items of an array one at a time. `None` is an item that could not be read.
trait Fold<Item>: Default {
    fn fold(&mut self, item: Option<Item>);
}

impl<'a> Fold<Attribute<'a>> for Attributes<'a> {
    fn fold(&mut self, attribute: Option<Attribute<'a>>) {
        match attribute {
            Some(Attribute { key, value }) => {
                if let Some(key) = Key::named(key.as_bytes()) {
                    self.set(key, value.and_then(AnyValue::text).map_or(Value::Odd, Value::Text));
                }
            }
            None => self.mark_damaged(),
        }
    }
}

impl<'a, const LENIENT: bool> Fold<Record<'a, LENIENT>> for BatchBuilder {
    fn fold(&mut self, record: Option<Record<'a, LENIENT>>) {
        let Some(record) = record else { return self.batch.unreadable += 1 };
        let time = record.time_unix_nano.and_then(text_of).and_then(|nanos| nanos.parse().ok());
        let body = || serde_json::from_str::<AnyValue>(record.body?.get()).ok()?.text();
        let own_name = || record.event_name.and_then(text_of).or_else(body);
        self.add(&record.attributes.0, own_name, time.unwrap_or(0));
    }
}

/// An array, folded into `Sum` as it is read, so that its items are never all in memory.
struct Folded<Sum, Item, const LENIENT: bool>(Sum, PhantomData<Item>);

impl<Sum: Default, Item, const LENIENT: bool> Default for Folded<Sum, Item, LENIENT> {
    fn default() -> Self {
        Self(Sum::default(), PhantomData)
    }
}

impl<'de, Sum, Item, const LENIENT: bool> Deserialize<'de> for Folded<Sum, Item, LENIENT>
where
    Sum: Fold<Item>,
    Item: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, Sum, Item, const LENIENT: bool> Visitor<'de> for Folded<Sum, Item, LENIENT>
where
    Sum: Fold<Item>,
    Item: Deserialize<'de>,
{
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        if LENIENT {
            while let Some(raw) = items.next_element::<&RawValue>()? {
                self.0.fold(serde_json::from_str(raw.get()).ok());
            }
        } else {
            while let Some(item) = items.next_element()? {
                self.0.fold(Some(item));
            }
        }
        Ok(self)
    }
}
