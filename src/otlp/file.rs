//! Streams the exports out of a file, in any form that the Collector's file exporter writes.
//!
//! A file has one form, which its start shows. After damage, JSON goes on at the next line, and a
//! binary file stops.

use std::io::{self, Read};
use std::marker::PhantomData;
use std::ops::Range;

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;
use memchr::{memchr, memchr_iter};
use prost::encoding::decode_varint;
use zstd::zstd_safe::DCtx;

use super::json::{self, Fault};
use super::{Builder, Document, MAX_BODY_BYTES, protobuf};

const TOO_LARGE: &str = "an export is larger than 64 MiB";
const ENDS_EARLY: &str = "the file ends in the middle of an export";
const INVALID: &str = "not a valid export";

const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// Enough bytes to recognise the start of any export.
const LOOKAHEAD: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Json,
    /// Each export follows its length, and is JSON or protobuf, packed with zstd or not.
    Prefixed,
    Protobuf,
}

/// Yields each export, or else where and why a part of the file could not be read.
pub struct Documents<'a, B> {
    builder: PhantomData<B>,
    window: Window<'a>,
    form: Form,
    /// Making one takes longer than unpacking a small export.
    zstd: DCtx<'static>,
    /// How many lines of JSON, or else how many exports, lie before the window.
    passed: usize,
}

impl<'a, B: Builder> Documents<'a, B> {
    pub fn new(input: impl Read + 'a) -> io::Result<Self> {
        let mut window = Window::new(input);
        if window.skip_zeros().starts_with(b"\x1f\x8b") {
            window = Window::new(MultiGzDecoder::new(window));
        }
        if window.skip_zeros().starts_with(ZSTD) {
            window = Window::new(zstd::Decoder::new(window)?);
        }
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = window.skip_zeros() {
            window = Window::new(DecodeReaderBytes::new(window));
        }
        if let Some(kind) = archive(window.skip_zeros()) {
            return Err(io::Error::other(format!("this is packed with {kind}: unpack it first")));
        }
        let form = match window.rest() {
            start if prefixed(start).is_some() => Form::Prefixed,
            start if is_protobuf(start) => Form::Protobuf,
            _ => Form::Json,
        };
        if window.rest().is_empty() {
            window.take_error()?;
        }
        Ok(Self { builder: PhantomData, window, form, zstd: DCtx::create(), passed: 0 })
    }

    /// Passes over what may stand between exports, and says whether anything follows.
    fn skip_filler(&mut self) -> bool {
        loop {
            let length = match (self.form, self.window.skip_zeros()) {
                (_, []) => return false,
                // Exports may also stand in an array, or in files that were joined with their BOMs.
                (Form::Json, [b'[' | b',' | b']' | b' ' | b'\t'..=b'\r', ..]) => 1,
                (Form::Json, [0xef, 0xbb, 0xbf, ..]) => 3,
                // An encoding extension adds a line feed, the byte that also starts an export.
                (Form::Protobuf, [b'\n'] | [b'\n', b'\n' | 0, ..]) => 1,
                _ => return true,
            };
            self.advance(length);
        }
    }

    fn advance(&mut self, bytes: usize) {
        if self.form == Form::Json {
            self.passed += memchr_iter(b'\n', &self.window.rest()[..bytes]).count();
        }
        self.window.start += bytes;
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
                Err(Fault::Unfinished) if self.window.is_exhausted => return Err(ENDS_EARLY),
                Err(Fault::Unfinished) => self.window.fill(rest.len() + 1),
            };
        }
    }

    /// Moves to the next line that starts an export, and not an object inside a pretty-printed one.
    fn skip_lines(&mut self) {
        while !self.window.fill(1).is_empty() {
            let rest = self.window.rest();
            let line_end = memchr(b'\n', rest);
            self.advance(line_end.map_or(rest.len(), |end| end + 1));
            if line_end.is_some() && is_json(self.window.fill(LOOKAHEAD)) {
                return;
            }
        }
    }

    fn read_binary(&mut self) -> Result<Document<B::Batch>, &'static str> {
        let locate = if self.form == Form::Prefixed { prefixed } else { first_resource };
        let place = locate(self.window.rest()).ok_or(INVALID)?;
        if place.len() > MAX_BODY_BYTES {
            return Err(TOO_LARGE);
        }
        let rest = self.window.fill(place.end + LOOKAHEAD);
        let export = rest.get(place.clone()).ok_or(ENDS_EARLY)?;
        // A torn export could pass for whole with the first bytes of the next.
        let next = &rest[place.end..];
        if next.len() > 4 && next[0] != 0 && locate(next).is_none() {
            return Err(INVALID);
        }
        let export = if export.starts_with(ZSTD) {
            unpack(export, &mut self.zstd)?
        } else {
            Bytes::copy_from_slice(export)
        };
        let document = if export.starts_with(b"{") {
            json::decode_first::<B>(&export).or(Err(INVALID))?.0
        } else {
            protobuf::decode_document::<B>(export).or(Err(INVALID))?
        };
        self.advance(place.end);
        self.passed += 1;
        Ok(document)
    }

    fn damage(&self, cause: &str) -> String {
        match (self.form, self.passed) {
            (Form::Json, lines) => format!("line {}: {cause}", lines + 1),
            (_, 0) => format!("at the start: {cause}"),
            (_, exports) => format!("after export {exports}: {cause}"),
        }
    }
}

impl<B: Builder> Iterator for Documents<'_, B> {
    type Item = Result<Document<B::Batch>, String>;

    fn next(&mut self) -> Option<Self::Item> {
        if !self.skip_filler() {
            let error = self.window.take_error().err()?;
            return Some(Err(self.damage(&format!("the rest can't be read: {error}"))));
        }
        if self.form == Form::Json {
            return Some(self.read_json().map_err(|cause| {
                let damage = self.damage(cause);
                self.skip_lines();
                damage
            }));
        }
        Some(self.read_binary().map_err(|cause| {
            let left = self.window.skip_all();
            self.damage(&format!("{cause}; the last {left} bytes were left out"))
        }))
    }
}

fn unpack(packed: &[u8], context: &mut DCtx<'static>) -> Result<Bytes, &'static str> {
    let mut export = Vec::new();
    let decoder = zstd::Decoder::with_context(packed, context);
    decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut export).or(Err(INVALID))?;
    if export.len() > MAX_BODY_BYTES { Err(TOO_LARGE) } else { Ok(export.into()) }
}

fn archive(start: &[u8]) -> Option<&'static str> {
    match start {
        [b'P', b'K', 3, 4, ..] => Some("zip"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Some("xz"),
        [b'B', b'Z', b'h', ..] => Some("bzip2"),
        _ => start.get(256..)?.starts_with(b"\0ustar").then_some("tar"),
    }
}

/// Any object at the margin, or an indented `{"resourceLogs"` and its like, but no `{"resource"`.
fn is_json(line: &[u8]) -> bool {
    let [b'{', object @ ..] = line[..line.len().min(256)].trim_ascii_start() else { return false };
    let key = object.trim_ascii_start().strip_prefix(b"\"resource");
    line[0] == b'{' || matches!(key, Some([b'L' | b'M' | b'S' | b'_', ..]))
}

/// The tag of field 1 is a line feed, so text can start with it too. No text has that of field 2.
fn is_protobuf(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x0a]) && bytes[..bytes.len().min(1024)].contains(&0x12)
}

/// An export in protobuf is a row of resources, and each of those is an export by itself.
fn first_resource(bytes: &[u8]) -> Option<Range<usize>> {
    let mut content = bytes.strip_prefix(&[0x0a])?;
    let length = u32::try_from(decode_varint(&mut content).ok()?).ok()?;
    Some(0..bytes.len() - content.len() + length as usize)
}

/// The export after a big-endian length. Zeros before anything else look like one, unless it fits.
fn prefixed(bytes: &[u8]) -> Option<Range<usize>> {
    let (prefix @ [..=4, ..], export) = bytes.split_first_chunk::<4>()? else { return None };
    let length = u32::from_be_bytes(*prefix) as usize;
    let has = |byte: u8, at: usize| export.get(at).is_none_or(|found| *found == byte);
    let fits = match export {
        _ if length == 0 => false,
        [b'{', b'"' | b'}', ..] => has(b'}', length - 1),
        _ if is_protobuf(export) => {
            let end = first_resource(export)?.end;
            end == length || (end < length && has(0x0a, end))
        }
        _ => export.starts_with(ZSTD),
    };
    fits.then_some(4..4 + length)
}

/// A part of a stream that can be looked at before it is dealt with.
struct Window<'a> {
    input: Box<dyn Read + 'a>,
    /// All before `start` is dealt with.
    buffer: Vec<u8>,
    start: usize,
    is_exhausted: bool,
    /// What ended the stream early. It waits until the bytes before it are dealt with.
    error: Option<io::Error>,
}

impl<'a> Window<'a> {
    fn new(input: impl Read + 'a) -> Self {
        let input = Box::new(input);
        Self { input, buffer: Vec::new(), start: 0, is_exhausted: false, error: None }
    }

    fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Makes `rest` at least this long, unless the stream ends first.
    fn fill(&mut self, bytes: usize) -> &[u8] {
        if self.rest().len() < bytes && !self.is_exhausted {
            self.buffer.drain(..self.start);
            self.start = 0;
            // Doubling the window has a long export parsed only a few times.
            let wanted = self.buffer.len().clamp(1 << 20, 16 << 20).max(bytes - self.buffer.len());
            match (&mut self.input).take(wanted as u64).read_to_end(&mut self.buffer) {
                Ok(read) => self.is_exhausted = read < wanted,
                Err(error) => (self.is_exhausted, self.error) = (true, Some(error)),
            }
        }
        self.rest()
    }

    /// `copytruncate` leaves a run of zeros, whose last three may be part of a prefix.
    fn skip_zeros(&mut self) -> &[u8] {
        while self.fill(LOOKAHEAD).starts_with(&[0]) && prefixed(self.rest()).is_none() {
            let run = self.rest().iter().take_while(|byte| **byte == 0).count();
            self.start += run.saturating_sub(3).max(1);
        }
        self.rest()
    }

    fn skip_all(&mut self) -> usize {
        let mut skipped = 0;
        while let length @ 1.. = self.fill(1).len() {
            self.start += length;
            skipped += length;
        }
        skipped
    }

    fn take_error(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Read for Window<'_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        if self.fill(1).is_empty() {
            self.take_error()?;
        }
        let length = self.rest().read(output)?;
        self.start += length;
        Ok(length)
    }
}
