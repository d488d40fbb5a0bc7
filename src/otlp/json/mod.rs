//! Decodes OTLP/JSON in one pass, borrowing from the text.
//!
//! Inside a record, a value of the wrong shape is passed over and costs nothing else.

mod reader;

pub use reader::Fault;
use reader::{Reader, Result, text_of, without_lone_surrogates};

use super::record::{Attributes, Builder, Value};

/// One top-level JSON object.
#[derive(Debug)]
pub struct Document<Batch> {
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
    /// It has the builder's `LOOKALIKE_KEY`.
    Lookalike,
    Other,
}

/// Decodes a whole request body.
pub fn decode<B: Builder>(body: &[u8]) -> Result<Vec<B::Batch>> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(body);
    let document = decode_first::<B>(&text)?;
    text[document.length..].trim().is_empty().then_some(document.batches).ok_or(Fault::Invalid)
}

/// Decodes the object at the start of `text`.
pub fn decode_first<B: Builder>(text: &str) -> Result<Document<B::Batch>> {
    let mut reader = Reader::new(text);
    match reader.export::<B>() {
        // JavaScript writes half a surrogate pair when it cuts a string short.
        Err(Fault::Invalid) if reader.stands_at_surrogate() => {
            Reader::new(&without_lone_surrogates(text)).export::<B>()
        }
        result => result,
    }
}

impl<'a> Reader<'a> {
    fn export<B: Builder>(&mut self) -> Result<Document<B::Batch>> {
        let (mut batches, mut content) = (Vec::new(), Content::Other);
        let is_object = self.object(|reader, key| {
            let found = match key {
                b"resourceLogs" | b"resource_logs" => Content::Logs,
                b"resourceMetrics" => Content::Metrics,
                b"resourceSpans" => Content::Traces,
                _ if key == B::LOOKALIKE_KEY => Content::Lookalike,
                _ => Content::Other,
            };
            content = content.min(found);
            match found {
                Content::Logs => {
                    demand(reader.array(|reader| reader.resource_logs::<B>(&mut batches))?)
                }
                _ => reader.skip(),
            }
        })?;
        demand(is_object)?;
        Ok(Document { batches, content, length: self.position() })
    }

    fn resource_logs<B: Builder>(&mut self, batches: &mut Vec<B::Batch>) -> Result {
        let (mut resource, mut builder) = (Attributes::default(), B::default());
        demand(self.object(|reader, key| match key {
            b"resource" => {
                reader.field(&["attributes"], |r| r.attributes::<B>(&mut resource)).map(drop)
            }
            b"scopeLogs" | b"scope_logs" => demand(reader.array(|reader| {
                demand(reader.field(&["logRecords", "log_records"], |reader| {
                    demand(reader.array(|reader| reader.record(&mut builder))?)
                })?)
            })?),
            _ => reader.skip(),
        })?)?;
        batches.extend(builder.finish(&resource));
        Ok(())
    }

    fn record<B: Builder>(&mut self, builder: &mut B) -> Result {
        let mut attributes = Attributes::default();
        let (mut time, mut event_name, mut body) = (None, None, None);
        let is_object = self.object(|reader, key| match key {
            b"attributes" => reader.attributes::<B>(&mut attributes),
            b"timeUnixNano" | b"time_unix_nano" => reader.raw().map(|raw| time = text_of(raw)),
            b"eventName" | b"event_name" => reader.raw().map(|raw| event_name = text_of(raw)),
            b"body" => reader.any_value().map(|raw| body = raw.and_then(text_of)),
            _ => reader.skip(),
        })?;
        if !is_object {
            attributes.is_damaged = true;
        }
        let nanos = time.and_then(|nanos| nanos.parse().ok()).unwrap_or(0);
        builder.add(&attributes, &event_name.or(body).unwrap_or_default(), nanos);
        Ok(())
    }

    fn attributes<B: Builder>(&mut self, attributes: &mut Attributes<'a>) -> Result {
        let is_array = self.array(|reader| {
            let (mut name, mut value) = (None, None);
            reader.object(|reader, key| match key {
                b"key" => reader.raw().map(|raw| name = Some(raw.trim_matches('"'))),
                b"value" => reader.any_value().map(|raw| value = raw),
                _ => reader.skip(),
            })?;
            match name.map(|name| B::slot(name.as_bytes())) {
                Some(Some(key)) => {
                    attributes.set(key, value.and_then(text_of).map_or(Value::Odd, Value::Text));
                }
                Some(None) => {}
                None => attributes.is_damaged = true,
            }
            Ok(())
        })?;
        if !is_array {
            attributes.is_damaged = true;
        }
        Ok(())
    }

    /// The string or number in an `AnyValue`, as it is written.
    fn any_value(&mut self) -> Result<Option<&'a str>> {
        let mut scalar = None;
        self.object(|reader, key| match key {
            b"stringValue" | b"intValue" | b"doubleValue" | b"string_value" | b"int_value"
            | b"double_value" => reader.raw().map(|raw| scalar = Some(raw)),
            _ => reader.skip(),
        })?;
        Ok(scalar)
    }
}

fn demand(has_the_right_shape: bool) -> Result {
    has_the_right_shape.then_some(()).ok_or(Fault::Invalid)
}
