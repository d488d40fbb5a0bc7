//! Styles, wrapping and safe text for a terminal.

use std::fmt::Display;
use std::os::fd::AsFd;

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use textwrap::{Options, WordSplitter};

use crate::model::figures::inert;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
/// The largest hidden cost.
pub const FOCUS: Style = AnsiColor::Yellow.on_default().bold();
/// Other hidden cost, and cautions.
pub const OVERHEAD: Style = AnsiColor::Yellow.on_default();
pub const COMMAND: Style = AnsiColor::Cyan.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

const PROSE_WIDTH: usize = 80;
const MIN_WIDTH: usize = 30;

/// What a stream can show.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    /// `None` when the stream is no terminal.
    pub columns: Option<usize>,
    pub has_colour: bool,
}

impl Screen {
    pub fn of(stream: &(impl RawStream + AsFd)) -> Self {
        let size = terminal_size::terminal_size_of(stream);
        Self {
            columns: size.map(|(width, _)| usize::from(width.0).max(MIN_WIDTH)),
            has_colour: stream.is_terminal() && AutoStream::choice(stream) != ColorChoice::Never,
        }
    }

    pub fn prose_width(self) -> usize {
        self.columns.map_or(PROSE_WIDTH, |columns| columns.min(PROSE_WIDTH))
    }

    pub fn paint(self, style: Style, text: impl Display) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.to_string() }
    }

    /// A paragraph that starts at the margin, with its further lines indented.
    pub fn headline(self, text: &str) -> String {
        self.wrap(text, "", "  ")
    }

    /// An indented paragraph.
    pub fn paragraph(self, text: &str) -> String {
        self.wrap(text, "  ", "  ")
    }

    pub fn wrap(self, text: &str, first_indent: &str, indent: &str) -> String {
        let options = Options::new(self.prose_width())
            .initial_indent(first_indent)
            .subsequent_indent(indent)
            .word_splitter(WordSplitter::NoHyphenation);
        breakable(&textwrap::fill(text, options)) + "\n"
    }

    /// Outside text as prose: inert, with each `command` in colour and kept on one line.
    pub fn prose(self, text: &str) -> String {
        let text = inert(text);
        let parts = text.split('`').enumerate().map(|(index, part)| match index % 2 {
            0 => part.to_owned(),
            _ if self.has_colour => self.paint(COMMAND, unbroken(part)),
            _ => format!("`{}`", unbroken(part)),
        });
        parts.collect()
    }
}

/// Keeps words together on one line, if they fit.
pub fn unbroken(text: &str) -> String {
    text.replace(' ', "\u{a0}")
}

/// Undoes `unbroken`. A no-break space would spoil a command that is copied from the screen.
pub fn breakable(text: &str) -> String {
    text.replace('\u{a0}', " ")
}

/// The parts that are not empty, with an empty line between them.
pub fn sections(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
