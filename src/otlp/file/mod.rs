//! Streams the exports out of a file, in any form that the Collector's file exporter writes.
//!
//! Each export is recognised by its own first bytes, so forms can mix, and damage costs only the
//! export that it touches.

mod start;
mod unzstd;
mod window;

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use memchr::{memchr_iter, memchr2_iter};

use super::json::{self, Fault};
use super::{Builder, Document, MAX_BODY_BYTES, protobuf};
use start::{LOOKAHEAD, PREFIX_BYTES};
use unzstd::Unzstd;
use window::Window;

const TOO_LARGE: &str = "an export is larger than 64 MiB";
const ENDS_EARLY: &str = "the file ends in the middle of an export";
const INVALID: &str = "not a valid export";

/// A part of the file that could not be read. The rest is unaffected.
#[derive(Debug, PartialEq, Eq)]
pub struct Damage {
    pub place: Place,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Line(usize),
    /// In a file that has no lines: how many exports came before.
    After(usize),
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Place::Line(line) => write!(f, "line {line}: {}", self.cause),
            Place::After(0) => write!(f, "at the start: {}", self.cause),
            Place::After(exports) => write!(f, "after export {exports}: {}", self.cause),
        }
    }
}

pub struct Documents<'a, B> {
    builder: PhantomData<B>,
    window: Window<Box<dyn Read + 'a>>,
    /// The number of the line at the start of the window, until the file shows that it is no text.
    line: Option<usize>,
    count: usize,
}

impl<'a, B: Builder> Documents<'a, B> {
    pub fn new(input: impl Read + 'a) -> io::Result<Self> {
        let mut input = BufReader::new(input);
        let bytes: Box<dyn Read> = match input.fill_buf()? {
            [0x1f, ..] => Box::new(MultiGzDecoder::new(input)),
            _ => Box::new(input),
        };
        // Only a BOM of UTF-16 makes this change anything.
        let bytes = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(Unzstd::new(bytes)?);
        let window = Window::new(Box::new(bytes) as Box<dyn Read>);
        Ok(Self { builder: PhantomData, window, line: Some(1), count: 0 })
    }

    fn advance(&mut self, bytes: usize) {
        if let Some(line) = &mut self.line {
            *line += memchr_iter(b'\n', &self.window.rest()[..bytes]).count();
        }
        self.window.advance(bytes);
    }

    /// `None` at the end of the file.
    fn read(&mut self) -> Option<Result<Document<B::Batch>, &'static str>> {
        loop {
            let rest = self.window.fill(LOOKAHEAD);
            if let Some((header, length)) = start::protobuf(rest) {
                self.line = None;
                return Some(self.read_protobuf(header, length));
            }
            let filler = match rest {
                [] => return None,
                _ if start::is_prefix(rest) => {
                    self.line = None;
                    PREFIX_BYTES
                }
                // `copytruncate` leaves a run of these, whose last few may be part of a prefix.
                [0, ..] => {
                    let run = rest.iter().take_while(|byte| **byte == 0).count();
                    run.saturating_sub(PREFIX_BYTES).max(1)
                }
                // Exports may also stand in an array, or in files that were joined with their BOMs.
                [b'[' | b',' | b']' | b' ' | b'\t'..=b'\r', ..] => 1,
                [0xef, 0xbb, 0xbf, ..] => 3,
                [b'{', ..] => return Some(self.read_json()),
                _ => return Some(Err(INVALID)),
            };
            self.advance(filler);
        }
    }

    fn read_json(&mut self) -> Result<Document<B::Batch>, &'static str> {
        loop {
            let rest = self.window.rest();
            match json::decode_first::<B>(rest) {
                Ok((document, length)) => {
                    self.advance(length);
                    return Ok(document);
                }
                Err(Fault::Invalid) => return Err(INVALID),
                Err(Fault::Unfinished) if rest.len() >= MAX_BODY_BYTES => return Err(TOO_LARGE),
                Err(Fault::Unfinished) if self.window.is_exhausted() => return Err(ENDS_EARLY),
                Err(Fault::Unfinished) => self.window.fill(rest.len() + 1),
            };
        }
    }

    fn read_protobuf(
        &mut self,
        header: usize,
        length: usize,
    ) -> Result<Document<B::Batch>, &'static str> {
        if length > MAX_BODY_BYTES {
            return Err(TOO_LARGE);
        }
        let end = header + length;
        let rest = self.window.fill(end + LOOKAHEAD);
        // A torn export could pass for whole with the first bytes of the next.
        let mut tags = memchr_iter(b'\n', &rest[..rest.len().min(end)]).skip(1);
        if tags.any(|at| start::is_surely_protobuf(&rest[at..])) {
            return Err(INVALID);
        }
        let part = Bytes::copy_from_slice(rest.get(header..end).ok_or(ENDS_EARLY)?);
        let document = protobuf::decode_resource::<B>(part).map_err(|_| INVALID)?;
        self.advance(end);
        Ok(document)
    }

    /// Moves on to the next export, or in text to the next line that starts an object.
    fn skip_damage(&mut self) {
        let mut from = 1;
        loop {
            self.window.fill(2 * LOOKAHEAD);
            let rest = self.window.rest();
            let end = rest.len() - if self.window.is_exhausted() { 0 } else { LOOKAHEAD };
            let is_start = |at: &usize| match &rest[*at..] {
                [b'\n', b'{', ..] if self.line.is_some() => true,
                bytes => start::is_json(bytes) || start::is_surely_protobuf(bytes),
            };
            let mut places = memchr2_iter(b'{', b'\n', &rest[..end]).filter(|at| *at >= from);
            match places.find(is_start) {
                Some(at) => return self.advance(at),
                None if self.window.is_exhausted() => return self.advance(end),
                None => self.advance(end),
            }
            from = 0;
        }
    }
}

impl<B: Builder> Iterator for Documents<'_, B> {
    type Item = Result<Document<B::Batch>, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        let cause = match self.read() {
            Some(Ok(document)) => {
                self.count += 1;
                return Some(Ok(document));
            }
            Some(Err(cause)) => cause.to_owned(),
            None => self.window.error.take()?.to_string(),
        };
        let place = self.line.map_or(Place::After(self.count), Place::Line);
        self.skip_damage();
        Some(Err(Damage { place, cause }))
    }
}
