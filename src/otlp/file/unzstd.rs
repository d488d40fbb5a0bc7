//! Unpacks each zstd frame of a stream in its place, and copies whatever stands between them.
//!
//! That covers a file that is compressed as a whole, message by message, or only in parts.

use std::io::{self, Read};

use memchr::memmem;
use zstd::stream::raw::{Decoder, Operation};

use super::window::Window;

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The largest block. A torn frame can swallow this much of the next before the decoder objects.
const BLOCK_BYTES: usize = 128 << 10;

pub struct Unzstd<R> {
    window: Window<R>,
    decoder: Decoder<'static>,
    state: State,
}

enum State {
    Between,
    /// The decoder has had this much of the window, which is kept in case the frame is torn.
    InFrame {
        fed: usize,
    },
    /// The window starts with what is left of a bad frame. It is copied, and so shows as damage.
    Broken,
}

impl<R: Read> Unzstd<R> {
    pub fn new(input: R) -> io::Result<Self> {
        Ok(Self { window: Window::new(input), decoder: Decoder::new()?, state: State::Between })
    }

    fn copy(&mut self, output: &mut [u8]) -> usize {
        let rest = self.window.fill(output.len() + MAGIC.len());
        let rest = &rest[..rest.len().min(output.len() + MAGIC.len())];
        let length = memmem::find(&rest[1..], &MAGIC).map_or(rest.len(), |at| at + 1);
        let length = length.min(output.len());
        output[..length].copy_from_slice(&rest[..length]);
        self.window.advance(length);
        self.state = State::Between;
        length
    }

    fn unpack(&mut self, fed: usize, output: &mut [u8]) -> usize {
        let input = &self.window.fill(fed + 1)[fed..];
        let input = &input[..input.len().min(BLOCK_BYTES)];
        let step = match self.decoder.run_on_buffers(input, output) {
            Ok(step) if step.bytes_read + step.bytes_written > 0 || step.remaining == 0 => step,
            _ => {
                self.state = State::Broken;
                return 0;
            }
        };
        let fed = fed + step.bytes_read;
        if step.remaining == 0 {
            self.window.advance(fed);
            self.state = State::Between;
        } else {
            let kept = fed.min(2 * BLOCK_BYTES);
            self.window.advance(fed - kept);
            self.state = State::InFrame { fed: kept };
        }
        step.bytes_written
    }
}

impl<R: Read> Read for Unzstd<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let mut written = 0;
        while written == 0 && !output.is_empty() {
            let rest = self.window.fill(MAGIC.len());
            match self.state {
                State::InFrame { fed } => written = self.unpack(fed, output),
                _ if rest.is_empty() => return self.window.error.take().map_or(Ok(0), Err),
                State::Between if rest.starts_with(&MAGIC) => {
                    self.decoder.reinit()?;
                    self.state = State::InFrame { fed: 0 };
                }
                State::Between | State::Broken => written = self.copy(output),
            }
        }
        Ok(written)
    }
}
