//! The two charts of the HTML report, as inline SVG over a shared axis of days.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;
use maud::{Markup, html};

use super::figures::{Money, percent};
use super::text::inert;
use crate::claude::sources::{AGENT_SUMMARY, label};
use crate::model::Usd;
use crate::model::report::Day;

type Days = BTreeMap<Date, Day>;

const WIDTH: f64 = 880.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = 36.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 26.0;
const MAX_BAR_WIDTH: f64 = 56.0;
const MAX_DATE_LABELS: i32 = 8;
/// As many as `report.css` has colours. The last takes in all the rest.
const MAX_SERIES: usize = 6;

pub fn daily_cost(days: &Days) -> Markup {
    let series = series(days);
    let highest = days.values().map(|day| day.tally.total.cost.dollars()).fold(0.0, f64::max);
    let frame = Frame::new(days, 260.0, highest);
    let bar_width = (frame.day_width() * 0.75).min(MAX_BAR_WIDTH);
    let bar = |date: Date, day: &Day| {
        let mut costs = vec![Usd::default(); series.len()];
        for (source, cost) in &day.cost_by_source {
            let index = series.iter().position(|name| *name == label(source));
            costs[index.unwrap_or(series.len() - 1)].0 += cost.0;
        }
        let money = Money::for_total(day.tally.total.cost);
        let mut top = 0.0;
        html! {
            @for (index, cost) in costs.into_iter().enumerate().filter(|(_, cost)| cost.0 > 0) {
                @let () = top += cost.dollars();
                rect class={ "s" (index) } x=(short(frame.x(date) - bar_width / 2.0))
                    y=(short(frame.y(top))) width=(short(bar_width))
                    height=(short(frame.y(0.0) - frame.y(cost.dollars()))) {
                    title { (date) ", " (inert(series[index])) ": " (money.of(cost)) }
                }
            }
        }
    };
    let bars = html! { @for (date, day) in days { (bar(*date, day)) } };
    html! {
        ul.legend {
            @for (index, name) in series.iter().enumerate() { li { i class={ "s" (index) } {} (inert(name)) } }
        }
        (frame.around(bars, "Daily cost by source", |dollars| format!("${}", tick(dollars))))
    }
}

pub fn daily_share(days: &Days) -> Markup {
    let shares = days.iter().filter_map(|(date, day)| Some((*date, day.tally.share().cost?)));
    let shares: Vec<(Date, f64)> = shares.collect();
    let frame =
        Frame::new(days, 170.0, shares.iter().map(|(_, share)| *share).fold(0.01, f64::max));
    let point = |&(date, share): &(Date, f64)| (short(frame.x(date)), short(frame.y(share)));
    let marks = html! {
        polyline points={ @for (x, y) in shares.iter().map(point) { (x) "," (y) " " } } {}
        @for day in &shares {
            circle.s0 cx=(point(day).0) cy=(point(day).1) r=(short((frame.day_width() / 3.0).clamp(1.0, 4.0))) {
                title { (day.0) ": " (percent(Some(day.1))) }
            }
        }
    };
    frame.around(marks, "Share of cost by day", |share| format!("{}%", tick(share * 100.0)))
}

/// `agent_summary` first, where the axis makes it easy to read, then the rest by cost.
fn series(days: &Days) -> Vec<&str> {
    let mut costs = BTreeMap::from([(AGENT_SUMMARY, 0)]);
    for (source, cost) in days.values().flat_map(|day| &day.cost_by_source) {
        *costs.entry(label(source)).or_default() += cost.0;
    }
    let mut names: Vec<&str> = costs.keys().copied().collect();
    names.sort_by_key(|name| (*name != AGENT_SUMMARY, Reverse(costs[name])));
    if names.len() > MAX_SERIES {
        names.splice(MAX_SERIES - 1.., ["all others"]);
    }
    names
}

/// The axes of a chart.
struct Frame {
    first: Date,
    days: i32,
    height: f64,
    /// The value between two grid lines, and how many such steps there are.
    step: f64,
    steps: u32,
}

impl Frame {
    fn new(days: &Days, height: f64, highest: f64) -> Self {
        let first = days.keys().next().copied().unwrap_or_default();
        let last = days.keys().next_back().copied().unwrap_or_default();
        let highest = if highest > 0.0 { highest } else { 1.0 };
        let magnitude = 10f64.powf((highest / 5.0).log10().floor());
        let mut round_steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * magnitude);
        let step = round_steps.find(|step| highest / step <= 5.0).unwrap_or(10.0 * magnitude);
        let steps = (highest / step).ceil() as u32;
        Self { first, days: (last - first).get_days() + 1, height, step, steps }
    }

    fn day_width(&self) -> f64 {
        (WIDTH - LEFT - RIGHT) / f64::from(self.days)
    }

    fn x(&self, date: Date) -> f64 {
        LEFT + (f64::from((date - self.first).get_days()) + 0.5) * self.day_width()
    }

    fn y(&self, value: f64) -> f64 {
        let fraction = value / (self.step * f64::from(self.steps));
        TOP + (1.0 - fraction) * (self.height - TOP - BOTTOM)
    }

    fn around(&self, marks: Markup, name: &str, axis_label: impl Fn(f64) -> String) -> Markup {
        let stride = (self.days + MAX_DATE_LABELS - 1) / MAX_DATE_LABELS;
        let dates = self.first.series(stride.days()).take(((self.days - 1) / stride + 1) as usize);
        html! {
            div.scroll {
                svg viewBox={ "0 0 " (WIDTH) " " (self.height) } role="img" aria-label=(name) {
                    @for value in (0..=self.steps).map(|step| f64::from(step) * self.step) {
                        @let y = short(self.y(value));
                        line x1=(LEFT) x2=(WIDTH - RIGHT) y1=(y) y2=(y) {}
                        text.value x=(LEFT - 8.0) y=(y) { (axis_label(value)) }
                    }
                    @for date in dates { text x=(short(self.x(date))) y=(self.height - 6.0) { (date) } }
                    (marks)
                }
            }
        }
    }
}

fn short(coordinate: f64) -> f64 {
    (coordinate * 100.0).round() / 100.0
}

/// Without the noise of binary fractions.
fn tick(value: f64) -> f64 {
    (value * 1e9).round() / 1e9
}
