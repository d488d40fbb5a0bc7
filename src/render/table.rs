//! A table with bars that fits the screen: names on the left, figures on the right.

use std::borrow::Cow;
use std::fmt::Write;

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::text::{DIM, PLAIN, Screen, inert};

const GAP: usize = 2;
const MIN_NAME_WIDTH: usize = 6;
const BAR_WIDTHS: std::ops::RangeInclusive<usize> = 5..=12;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub struct Table {
    /// How many of the leading columns hold names.
    name_columns: usize,
    lines: Vec<TableRow>,
}

struct TableRow {
    cells: Vec<String>,
    style: Style,
    /// The length of its bar, relative to the others.
    weight: f64,
}

impl Table {
    pub fn new(names: &[&str], figures: &[&str]) -> Self {
        let cells = names.iter().chain(figures).map(|title| (*title).to_owned()).collect();
        Self { name_columns: names.len(), lines: vec![TableRow { cells, style: DIM, weight: 0.0 }] }
    }

    pub fn add(&mut self, mut cells: Vec<String>, style: Style, weight: f64) {
        for name in &mut cells[..self.name_columns] {
            if let Cow::Owned(safe) = inert(name) {
                *name = safe;
            }
        }
        self.lines.push(TableRow { cells, style, weight });
    }

    pub fn leave_out(&mut self, title: &str) {
        let Some(column) = self.lines[0].cells.iter().position(|cell| cell == title) else {
            return;
        };
        self.name_columns -= usize::from(column < self.name_columns);
        for line in &mut self.lines {
            line.cells.remove(column);
        }
    }

    /// Shortens names, and then leaves out the bars, to stay within `limit`.
    pub fn render(&self, screen: Screen, limit: usize) -> String {
        let widths = self.widths(limit);
        let bar_width = limit.saturating_sub(span(&widths) + GAP).min(*BAR_WIDTHS.end());
        let heaviest = self.lines.iter().map(|line| line.weight).fold(0.0, f64::max);

        let mut out = String::new();
        for TableRow { cells, style, weight } in &self.lines {
            let style = if screen.has_colour { *style } else { PLAIN };
            let _ = write!(out, "{style}");
            for (column, (cell, width)) in cells.iter().zip(&widths).enumerate() {
                let cell = shortened(cell, *width);
                let padding = width - cell.width().min(*width);
                let before = if column < self.name_columns { 0 } else { padding };
                out.extend(std::iter::repeat_n(' ', GAP + before));
                out.push_str(&cell);
                out.extend(std::iter::repeat_n(' ', padding - before));
            }
            if BAR_WIDTHS.contains(&bar_width) && *weight > 0.0 {
                let eighths =
                    ((weight / heaviest * (bar_width * 8) as f64).round() as usize).max(1);
                out.extend(std::iter::repeat_n(' ', GAP));
                out.extend(std::iter::repeat_n('█', eighths / 8));
                out.push_str(EIGHTHS[eighths % 8]);
            }
            out.truncate(out.trim_end().len());
            let _ = writeln!(out, "{style:#}");
        }
        out
    }

    /// The width at which no name is shortened.
    pub fn full_width(&self) -> usize {
        span(&self.widths(usize::MAX))
    }

    fn widths(&self, limit: usize) -> Vec<usize> {
        let widest = |column: usize| self.lines.iter().map(|line| line.cells[column].width()).max();
        let mut widths: Vec<usize> = (0..self.lines[0].cells.len()).filter_map(widest).collect();
        while span(&widths) > limit
            && let Some(name) = widths[..self.name_columns].iter_mut().max()
            && *name > MIN_NAME_WIDTH
        {
            *name -= 1;
        }
        widths
    }
}

fn span(widths: &[usize]) -> usize {
    widths.iter().map(|width| GAP + width).sum()
}

/// Drops the end of a name, or the start of a path.
fn shortened(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let is_path = name.starts_with(['/', '~', '…']);
    let (mut room, mut kept) = (width - 1, Vec::new());
    let mut letters = name.chars();
    while let Some(letter) = if is_path { letters.next_back() } else { letters.next() }
        && let Some(left) = room.checked_sub(letter.width().unwrap_or(0))
    {
        room = left;
        kept.push(letter);
    }
    kept.push('…');
    if is_path { kept.into_iter().rev().collect() } else { kept.into_iter().collect() }
}
