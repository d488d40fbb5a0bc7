//! Streams the exports out of a file: one a line or pretty-printed, gzipped or not.

use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::json::{self, Document, Fault};
use super::{Builder, MAX_BODY_BYTES};

const CHUNK_BYTES: usize = 1 << 20;

/// A part of the file that could not be read. What came before it is unaffected.
#[derive(Debug, PartialEq, Eq)]
pub struct Damage {
    pub line: usize,
    pub cause: String,
}

pub struct Documents<'a, B> {
    builder: PhantomData<B>,
    input: Box<dyn BufRead + 'a>,
    /// Text that was read. All before `start` is dealt with.
    buffer: String,
    start: usize,
    /// The number of the line at `start`.
    line: usize,
    is_exhausted: bool,
    read_error: Option<io::Error>,
}

impl<'a, B> Documents<'a, B> {
    pub fn new(input: impl Read + 'a) -> io::Result<Self> {
        let mut input = BufReader::new(input);
        let bytes: Box<dyn Read> = match input.fill_buf()? {
            [0x1f, ..] => Box::new(MultiGzDecoder::new(input)),
            _ => Box::new(input),
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes);
        Ok(Self {
            builder: PhantomData,
            input: Box::new(BufReader::new(text)),
            buffer: String::new(),
            start: 0,
            line: 1,
            is_exhausted: false,
            read_error: None,
        })
    }

    fn rest(&self) -> &str {
        &self.buffer[self.start..]
    }

    fn advance(&mut self, bytes: usize) {
        self.line += self.rest()[..bytes].matches('\n').count();
        self.start += bytes;
    }

    /// At least doubles the unread text, so that a long export is parsed only a few times.
    fn read_more(&mut self) {
        self.buffer.drain(..self.start);
        self.start = 0;
        let wanted = self.buffer.len() + self.buffer.len().max(CHUNK_BYTES);
        while self.buffer.len() < wanted && !self.is_exhausted {
            match self.input.fill_buf() {
                Ok([]) => self.is_exhausted = true,
                // The decoder hands out whole characters.
                Ok(bytes) => {
                    let length = bytes.len();
                    self.buffer.push_str(&encoding_rs::UTF_8.decode_without_bom_handling(bytes).0);
                    self.input.consume(length);
                }
                Err(error) => (self.is_exhausted, self.read_error) = (true, Some(error)),
            }
        }
    }

    /// Moves on to the next line that starts an object.
    fn skip_damage(&mut self) {
        loop {
            if let Some(newline) = self.rest().find("\n{") {
                return self.advance(newline + 1);
            }
            let keep = usize::from(self.rest().ends_with('\n') && !self.is_exhausted);
            self.advance(self.rest().len() - keep);
            if self.is_exhausted {
                return;
            }
            self.read_more();
        }
    }
}

impl<B: Builder> Iterator for Documents<'_, B> {
    type Item = Result<Document<B::Batch>, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        // Exports may also stand in an array, or in files that were joined with their BOMs.
        let is_filler = |c: char| c.is_whitespace() || matches!(c, '[' | ',' | ']' | '\u{feff}');
        let cause = loop {
            self.advance(self.rest().len() - self.rest().trim_start_matches(is_filler).len());
            if self.rest().is_empty() && self.is_exhausted {
                break self.read_error.take()?.to_string();
            }
            match json::decode_first::<B>(self.rest()) {
                Ok(document) => {
                    self.advance(document.length);
                    return Some(Ok(document));
                }
                Err(Fault::Invalid) => {
                    break "not a valid JSON export".to_owned();
                }
                Err(_) if self.rest().len() > MAX_BODY_BYTES => {
                    break "an export is larger than 64 MiB".to_owned();
                }
                Err(_) if self.is_exhausted => {
                    self.read_error = None;
                    break "the file ends in the middle of an export".to_owned();
                }
                Err(_) => self.read_more(),
            }
        };
        let damage = Damage { line: self.line, cause };
        self.skip_damage();
        Some(Err(damage))
    }
}
