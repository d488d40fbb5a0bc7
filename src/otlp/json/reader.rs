//! Walks JSON text without building anything, and passes over values of the wrong shape.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use serde::de::IgnoredAny;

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

pub type Result<T = ()> = std::result::Result<T, Fault>;

pub struct Reader<'a> {
    /// What `json` reads.
    text: &'a [u8],
    json: Jiter<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, json: Jiter::new(text).with_allow_inf_nan() }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.json.current_index()..]
    }

    /// Passes over a value that was read by other means. The parser keeps no state but its place.
    pub fn advance(&mut self, bytes: usize) {
        *self = Self::new(&self.rest()[bytes..]);
    }

    /// Like `object`, for a single field that has these spellings.
    pub fn field(
        &mut self,
        names: &[&str],
        mut read: impl FnMut(&mut Self) -> Result,
    ) -> Result<bool> {
        self.object(|reader, key| match names.iter().any(|name| name.as_bytes() == key) {
            true => read(reader),
            false => reader.skip(),
        })
    }

    /// Reads each field of an object. Any other value is skipped, and gives false.
    pub fn object(&mut self, mut read: impl FnMut(&mut Self, &'a [u8]) -> Result) -> Result<bool> {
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
    pub fn array(&mut self, mut read: impl FnMut(&mut Self) -> Result) -> Result<bool> {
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
    pub fn raw(&mut self) -> Result<&'a [u8]> {
        self.json.peek()?;
        let text = self.rest();
        self.skip()?;
        Ok(&text[..text.len() - self.rest().len()])
    }

    pub fn skip(&mut self) -> Result {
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
pub fn text_of(raw: &[u8]) -> Option<Cow<'_, str>> {
    let plain = match raw {
        [b'"', content @ .., b'"'] if !content.contains(&b'\\') => content,
        [b'"', ..] => return serde_json::from_slice(raw).ok().map(Cow::Owned),
        _ => raw,
    };
    // `from_utf8_lossy` alone is much slower.
    Some(str::from_utf8(plain).map_or_else(|_| String::from_utf8_lossy(plain), Cow::Borrowed))
}
