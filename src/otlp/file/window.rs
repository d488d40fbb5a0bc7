//! A part of a stream that can be looked at before it is dealt with.

use std::io::{self, Read};

const LEAST_READ: usize = 1 << 20;
const MOST_READ: usize = 16 << 20;

pub struct Window<R> {
    input: R,
    /// All before `start` is dealt with.
    buffer: Vec<u8>,
    start: usize,
    is_exhausted: bool,
    /// What ended the stream early. It waits until the bytes before it are dealt with.
    pub error: Option<io::Error>,
}

impl<R: Read> Window<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), start: 0, is_exhausted: false, error: None }
    }

    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Whether `rest` is all that is left.
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    pub fn advance(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Makes `rest` at least this long, unless the stream ends first.
    pub fn fill(&mut self, bytes: usize) -> &[u8] {
        if self.rest().len() < bytes && !self.is_exhausted {
            self.buffer.drain(..self.start);
            self.start = 0;
            // Doubling the window has a long export parsed only a few times.
            let wanted =
                self.buffer.len().clamp(LEAST_READ, MOST_READ).max(bytes - self.buffer.len());
            match (&mut self.input).take(wanted as u64).read_to_end(&mut self.buffer) {
                Ok(read) => self.is_exhausted = read < wanted,
                Err(error) => (self.is_exhausted, self.error) = (true, Some(error)),
            }
        }
        self.rest()
    }
}
