//! Decodes OTLP/JSON in one pass, borrowing from the text.
//!
//! Inside a record, a value of the wrong shape is passed over and costs nothing else.

mod compact;
mod reader;

pub use reader::Fault;
use reader::{Reader, Result, text_of};

use super::record::{Attributes, Builder, Content, Document, Value};

/// Decodes a whole request body.
pub fn decode<B: Builder>(body: &[u8]) -> Result<Vec<B::Batch>> {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let (document, length) = decode_first::<B>(text)?;
    demand(text[length..].trim_ascii().is_empty())?;
    Ok(document.batches)
}

/// Decodes the object at the start of `text`, and says how many bytes it took.
pub(super) fn decode_first<B: Builder>(text: &[u8]) -> Result<(Document<B::Batch>, usize)> {
    let mut reader = Reader::new(text);
    let document = reader.export::<B>()?;
    Ok((document, text.len() - reader.rest().len()))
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
        Ok(Document { batches, content })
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
            match compact::attributes::<B>(reader.rest(), attributes) {
                0 => reader.attribute::<B>(attributes)?,
                length => reader.advance(length),
            }
            Ok(())
        })?;
        if !is_array {
            attributes.is_damaged = true;
        }
        Ok(())
    }

    fn attribute<B: Builder>(&mut self, attributes: &mut Attributes<'a>) -> Result {
        let (mut name, mut value) = (None, None);
        self.object(|reader, key| match key {
            b"key" => reader.raw().map(|raw| name = text_of(raw)),
            b"value" => reader.any_value().map(|raw| value = raw),
            _ => reader.skip(),
        })?;
        match name.map(|name| B::slot(name.as_bytes())) {
            Some(Some(slot)) => {
                attributes.set(slot, value.and_then(text_of).map_or(Value::Odd, Value::Text))
            }
            Some(None) => {}
            None => attributes.is_damaged = true,
        }
        Ok(())
    }

    /// The string or number in an `AnyValue`, as it is written.
    fn any_value(&mut self) -> Result<Option<&'a [u8]>> {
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
