//! Walks JSON text without building anything, and passes over values of the wrong shape.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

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
    text: &'a str,
    json: Jiter<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, json: Jiter::new(text.as_bytes()).with_allow_inf_nan() }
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

    pub fn raw(&mut self) -> Result<&'a str> {
        let kind = self.json.peek()?;
        let start = self.json.current_index();
        match kind {
            Peek::String => self.json.known_bytes().map(drop)?,
            _ => self.json.known_skip(kind)?,
        }
        Ok(&self.text[start..self.json.current_index()])
    }

    pub fn skip(&mut self) -> Result {
        self.raw().map(drop)
    }

    pub fn position(&self) -> usize {
        self.json.current_index()
    }

    pub fn stands_at_surrogate(&self) -> bool {
        let rest = &self.text[self.text.floor_char_boundary(self.json.current_index())..];
        rest.lines().next().is_some_and(|line| line.contains("\\ud") || line.contains("\\uD"))
    }
}

/// A string's content, or any other value as it is written.
pub fn text_of(raw: &str) -> Option<Cow<'_, str>> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(escaped) if escaped.contains('\\') => serde_json::from_str(raw).ok().map(Cow::Owned),
        plain => Some(Cow::Borrowed(plain.unwrap_or(raw))),
    }
}

/// Of the same length, with U+FFFD for each escape that is half a surrogate pair.
pub fn without_lone_surrogates(text: &str) -> String {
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
