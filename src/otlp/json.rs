//! Decodes OTLP/JSON in one pass, borrowing from the text.
//!
//! Inside a record, a value of the wrong shape is passed over and costs nothing else.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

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
pub fn decode(body: &[u8]) -> Result<Vec<Batch>> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(body);
    let document = decode_first(&text)?;
    text[document.length..].trim().is_empty().then_some(document.batches).ok_or(Fault::Invalid)
}

/// Decodes the object at the start of `text`.
pub fn decode_first(text: &str) -> Result<Document> {
    let mut reader = Reader::new(text);
    match reader.export() {
        // JavaScript writes half a surrogate pair when it cuts a string short.
        Err(Fault::Invalid) if reader.stands_at_surrogate() => {
            Reader::new(&without_lone_surrogates(text)).export()
        }
        result => result,
    }
}

struct Reader<'a> {
    text: &'a str,
    json: Jiter<'a>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, json: Jiter::new(text.as_bytes()) }
    }

    fn export(&mut self) -> Result<Document> {
        let (mut batches, mut content) = (Vec::new(), Content::Other);
        let is_object = self.object(|reader, key| {
            let found = match key {
                b"resourceLogs" | b"resource_logs" => Content::Logs,
                b"resourceMetrics" => Content::Metrics,
                b"resourceSpans" => Content::Traces,
                b"sessionId" => Content::Transcript,
                _ => Content::Other,
            };
            content = content.min(found);
            match found {
                Content::Logs => demand(reader.array(|reader| reader.resource_logs(&mut batches))?),
                _ => reader.skip(),
            }
        })?;
        demand(is_object)?;
        Ok(Document { batches, content, length: self.json.current_index() })
    }

    fn resource_logs(&mut self, batches: &mut Vec<Batch>) -> Result {
        let (mut resource, mut builder) = (Attributes::default(), BatchBuilder::default());
        demand(self.object(|reader, key| match key {
            b"resource" => reader.field(&["attributes"], |r| r.attributes(&mut resource)).map(drop),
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

    fn record(&mut self, builder: &mut BatchBuilder) -> Result {
        let mut attributes = Attributes::default();
        let (mut time, mut event_name, mut body) = (None, None, None);
        let is_object = self.object(|reader, key| match key {
            b"attributes" => reader.attributes(&mut attributes),
            b"timeUnixNano" | b"time_unix_nano" => reader.raw().map(|raw| time = text_of(raw)),
            b"eventName" | b"event_name" => reader.raw().map(|raw| event_name = text_of(raw)),
            b"body" => reader.any_value().map(|raw| body = raw.and_then(text_of)),
            _ => reader.skip(),
        })?;
        if !is_object {
            attributes.mark_damaged();
        }
        let nanos = time.and_then(|nanos| nanos.parse().ok()).unwrap_or(0);
        builder.add(&attributes, &event_name.or(body).unwrap_or_default(), nanos);
        Ok(())
    }

    fn attributes(&mut self, attributes: &mut Attributes<'a>) -> Result {
        let is_array = self.array(|reader| {
            let (mut name, mut value) = (None, None);
            reader.object(|reader, key| match key {
                b"key" => reader.raw().map(|raw| name = Some(raw.trim_matches('"'))),
                b"value" => reader.any_value().map(|raw| value = raw),
                _ => reader.skip(),
            })?;
            match name.map(|name| Key::named(name.as_bytes())) {
                Some(Some(key)) => {
                    attributes.set(key, value.and_then(text_of).map_or(Value::Odd, Value::Text));
                }
                Some(None) => {}
                None => attributes.mark_damaged(),
            }
            Ok(())
        })?;
        if !is_array {
            attributes.mark_damaged();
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

    /// Like `object`, for a single field that has these spellings.
    fn field(&mut self, names: &[&str], mut read: impl FnMut(&mut Self) -> Result) -> Result<bool> {
        self.object(|reader, key| match names.iter().any(|name| name.as_bytes() == key) {
            true => read(reader),
            false => reader.skip(),
        })
    }

    /// Reads each field of an object. Any other value is skipped, and gives false.
    fn object(&mut self, mut read: impl FnMut(&mut Self, &'a [u8]) -> Result) -> Result<bool> {
        if self.json.peek()? != Peek::Object {
            return self.skip().map(|()| false);
        }
        // The parser lends a key only until its next step, so take the same bytes from the text.
        let text = self.text.as_bytes();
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

    fn raw(&mut self) -> Result<&'a str> {
        let kind = self.json.peek()?;
        let start = self.json.current_index();
        match kind {
            Peek::String => self.json.known_bytes().map(drop)?,
            _ => self.json.known_skip(kind)?,
        }
        Ok(&self.text[start..self.json.current_index()])
    }

    fn skip(&mut self) -> Result {
        self.raw().map(drop)
    }

    fn stands_at_surrogate(&self) -> bool {
        let rest = &self.text[self.text.floor_char_boundary(self.json.current_index())..];
        rest.lines().next().is_some_and(|line| line.contains("\\ud") || line.contains("\\uD"))
    }
}

fn demand(has_the_right_shape: bool) -> Result {
    has_the_right_shape.then_some(()).ok_or(Fault::Invalid)
}

/// A string's content, or any other value as it is written.
fn text_of(raw: &str) -> Option<Cow<'_, str>> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(escaped) if escaped.contains('\\') => serde_json::from_str(raw).ok().map(Cow::Owned),
        plain => Some(Cow::Borrowed(plain.unwrap_or(raw))),
    }
}

/// Of the same length, with U+FFFD for each escape that is half a surrogate pair.
fn without_lone_surrogates(text: &str) -> String {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut resume) = (text.to_owned(), 0);
    for (at, _) in text.match_indices('\\') {
        resume = match (unit(at), unit(at + 6)) {
            _ if at < resume => resume,
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at + 12,
            (Some(0xd800..0xe000), _) => {
                mended.replace_range(at..at + 6, "\\ufffd");
                at + 6
            }
            _ => at + 2,
        };
    }
    mended
}
