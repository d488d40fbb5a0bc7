//! Decodes OTLP/JSON in one pass, borrowing from the text.
//!
//! Inside a record, a value of the wrong shape is passed over and costs nothing else.

mod compact;

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use serde::de::IgnoredAny;

use super::{Attributes, Builder, Content, Document, Value};

const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The text ends too early.
    Unfinished,
    /// Bad syntax, values nested over 200 deep, or no export around the records.
    Invalid,
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::*;
        match error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue,
            ) => Self::Unfinished,
            _ => Self::Invalid,
        }
    }
}

type Result<T = ()> = std::result::Result<T, Fault>;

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

/// Walks JSON text without building anything, and passes over values of the wrong shape.
struct Reader<'a> {
    /// What `json` reads.
    text: &'a [u8],
    json: Jiter<'a>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text, json: Jiter::new(text).with_allow_inf_nan() }
    }

    fn export<B: Builder>(&mut self) -> Result<Document<B::Batch>> {
        let (mut batches, mut content) = (Vec::new(), Content::Other);
        let is_object = self.object(|reader, key| {
            let found = match key {
                b"resourceLogs" | b"resource_logs" => Content::Logs,
                b"resourceMetrics" | b"resourceSpans" => Content::MetricsOrTraces,
                _ if key == B::LOOKALIKE_KEY => Content::Lookalike,
                _ => Content::Other,
            };
            content = content.min(found);
            if found != Content::Logs {
                return reader.skip();
            }
            demand(reader.array(|reader| reader.resource_logs::<B>(&mut batches))?)
        })?;
        demand(is_object)?;
        Ok(Document { batches, content })
    }

    fn resource_logs<B: Builder>(&mut self, batches: &mut Vec<B::Batch>) -> Result {
        let (mut resource, mut builder) = (Attributes::default(), B::default());
        demand(self.object(|reader, key| match key {
            b"resource" => reader.resource::<B>(&mut resource),
            b"scopeLogs" | b"scope_logs" => demand(reader.array(|r| r.scope_logs(&mut builder))?),
            _ => reader.skip(),
        })?)?;
        batches.extend(builder.finish(&resource));
        Ok(())
    }

    fn resource<B: Builder>(&mut self, attributes: &mut Attributes<'a>) -> Result {
        self.object(|reader, key| match key {
            b"attributes" => reader.attributes::<B>(attributes),
            _ => reader.skip(),
        })?;
        Ok(())
    }

    fn scope_logs<B: Builder>(&mut self, builder: &mut B) -> Result {
        demand(self.object(|reader, key| match key {
            b"logRecords" | b"log_records" => demand(reader.array(|r| r.record(builder))?),
            _ => reader.skip(),
        })?)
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
        attributes.is_damaged |= !is_object;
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
        attributes.is_damaged |= !is_array;
        Ok(())
    }

    fn attribute<B: Builder>(&mut self, attributes: &mut Attributes<'a>) -> Result {
        let (mut name, mut value) = (None, None);
        self.object(|reader, key| match key {
            b"key" => reader.raw().map(|raw| name = text_of(raw)),
            b"value" => reader.any_value().map(|raw| value = raw),
            _ => reader.skip(),
        })?;
        attributes.is_damaged |= name.is_none();
        if let Some(slot) = name.and_then(|name| B::slot(name.as_bytes())) {
            attributes.values[slot] = Some(value.and_then(text_of).map_or(Value::Odd, Value::Text));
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

    fn rest(&self) -> &'a [u8] {
        &self.text[self.json.current_index()..]
    }

    /// Passes over a value that was read by other means. The parser keeps no state but its place.
    fn advance(&mut self, bytes: usize) {
        *self = Self::new(&self.rest()[bytes..]);
    }

    /// Reads each field of an object. Any other value is skipped, and gives false.
    fn object(&mut self, mut read: impl FnMut(&mut Self, &'a [u8]) -> Result) -> Result<bool> {
        if self.json.peek()? != Peek::Object {
            return self.skip().map(|()| false);
        }
        // The parser lends a key only until its next step, so take the same bytes from the text.
        let text = self.text;
        let in_text = |key: &[u8]| &text[key.as_ptr().addr() - text.as_ptr().addr()..][..key.len()];
        let mut next = self.json.next_object_bytes()?.map(in_text);
        while let Some(key) = next {
            read(self, key)?;
            next = self.json.next_key_bytes()?.map(in_text);
        }
        Ok(true)
    }

    /// Reads each item of an array, or none of a null. Any other value is skipped, and gives false.
    fn array(&mut self, mut read: impl FnMut(&mut Self) -> Result) -> Result<bool> {
        let kind = self.json.peek()?;
        if kind != Peek::Array {
            return self.skip().map(|()| kind == Peek::Null);
        }
        let mut next = self.json.known_array()?;
        while next.is_some() {
            read(self)?;
            next = self.json.array_step()?;
        }
        Ok(true)
    }

    /// The next value as it is written.
    fn raw(&mut self) -> Result<&'a [u8]> {
        self.json.peek()?;
        let text = self.rest();
        self.skip()?;
        Ok(&text[..text.len() - self.rest().len()])
    }

    fn skip(&mut self) -> Result {
        self.skip_within(MAX_DEPTH)
    }

    fn skip_within(&mut self, depth: usize) -> Result {
        let depth = depth.checked_sub(1).ok_or(Fault::Invalid)?;
        match self.json.peek()? {
            Peek::String => self.skip_string(),
            Peek::Object => self.object(|reader, _| reader.skip_within(depth)).map(drop),
            Peek::Array => self.array(|reader| reader.skip_within(depth)).map(drop),
            kind => Ok(self.json.known_skip(kind)?),
        }
    }

    fn skip_string(&mut self) -> Result {
        let text = self.rest();
        if self.json.known_bytes().is_ok() {
            return Ok(());
        }
        // JavaScript writes half a surrogate pair when it cuts a string short. jiter refuses that.
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => *self = Self::new(&text[values.byte_offset()..]),
            Some(Err(error)) if error.is_eof() => return Err(Fault::Unfinished),
            _ => return Err(Fault::Invalid),
        }
        Ok(())
    }
}

/// A string's content, or any other value as it is written.
#[inline]
fn text_of(raw: &[u8]) -> Option<Cow<'_, str>> {
    let plain = match raw {
        [b'"', content @ .., b'"'] if !content.contains(&b'\\') => content,
        [b'"', ..] => return serde_json::from_slice(raw).ok().map(Cow::Owned),
        _ => raw,
    };
    // `from_utf8_lossy` alone is much slower.
    Some(str::from_utf8(plain).map_or_else(|_| String::from_utf8_lossy(plain), Cow::Borrowed))
}

fn demand(has_the_right_shape: bool) -> Result {
    has_the_right_shape.then_some(()).ok_or(Fault::Invalid)
}
