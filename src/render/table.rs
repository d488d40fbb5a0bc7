//! A table with bars that fits the screen: names on the left, figures on the right.

use std::borrow::Cow;
use std::fmt::Write;

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::text::{DIM, PLAIN, Screen};
use crate::model::figures::inert;

const GAP: usize = 2;
/// A name is shortened to this before a column goes, and to the minimum once none can.
const GOOD_NAME_WIDTH: usize = 34;
const MIN_NAME_WIDTH: usize = 6;
const BAR_WIDTHS: std::ops::RangeInclusive<usize> = 5..=12;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub struct Table {
    /// How many of the leading columns hold names.
    name_columns: usize,
    /// The titles of the columns that may be left out, the least useful first.
    pub minor: &'static [&'static str],
    /// The first holds the titles.
    pub lines: Vec<Line>,
}

pub struct Line {
    pub cells: Vec<String>,
    pub style: Style,
    /// The length of its bar, relative to the others.
    weight: f64,
}

impl Table {
    pub fn new(names: &[&str], figures: &[&str], minor: &'static [&'static str]) -> Self {
        let cells = names.iter().chain(figures).map(|title| (*title).to_owned()).collect();
        let titles = Line { cells, style: DIM, weight: 0.0 };
        Self { name_columns: names.len(), minor, lines: vec![titles] }
    }

    pub fn add(&mut self, mut cells: Vec<String>, style: Style, weight: f64) {
        for name in &mut cells[..self.name_columns] {
            if let Cow::Owned(safe) = inert(name) {
                *name = safe;
            }
        }
        self.lines.push(Line { cells, style, weight });
    }

    /// As wide as the text around it.
    pub fn render(self, screen: Screen) -> String {
        self.render_within(screen.prose_width(), screen)
    }

    /// As wide as the terminal. In a file or a pipe, nothing is shortened or left out.
    pub fn render_wide(self, screen: Screen) -> String {
        let whole = || span(&self.widths()).max(screen.prose_width());
        let limit = screen.columns.unwrap_or_else(whole);
        self.render_within(limit, screen)
    }

    fn render_within(mut self, limit: usize, screen: Screen) -> String {
        if self.lines.len() == 1 {
            return String::new();
        }
        let widths = self.fit(limit);
        let bar_width = limit.saturating_sub(span(&widths) + GAP).min(*BAR_WIDTHS.end());
        let heaviest = self.lines.iter().map(|line| line.weight).fold(0.0, f64::max);

        let mut out = String::new();
        for Line { cells, style, weight } in &self.lines {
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

    /// Leaves out minor columns and shortens names, and returns the widths of what is left.
    fn fit(&mut self, limit: usize) -> Vec<usize> {
        let mut widths = self.widths();
        for title in self.minor {
            let excess = widths.iter().map(|width| width.saturating_sub(GOOD_NAME_WIDTH));
            if span(&widths) - excess.sum::<usize>() > limit
                && let Some(column) = self.lines[0].cells.iter().position(|cell| cell == title)
            {
                self.name_columns -= usize::from(column < self.name_columns);
                self.lines.iter_mut().for_each(|line| drop(line.cells.remove(column)));
                widths.remove(column);
            }
        }
        while span(&widths) > limit
            && let Some(name) = widths[..self.name_columns].iter_mut().max()
            && *name > MIN_NAME_WIDTH
        {
            *name -= 1;
        }
        widths
    }

    fn widths(&self) -> Vec<usize> {
        let widest = |column: usize| self.lines.iter().map(|line| line.cells[column].width()).max();
        (0..self.lines[0].cells.len()).filter_map(widest).collect()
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
