//! The chart of the HTML report. Its bars are SVG that stretches, and its labels are text that
//! does not, so it reads at any width.

use jiff::ToSpan;
use jiff::civil::Date;
use maud::{Markup, html};

use super::figures::money;
use crate::model::report::Group;
use crate::model::{Tally, Usd};

/// From the axis up, where the hidden parts are easy to compare. `report.css` has their colours.
const SERIES: [&str; 3] = ["cache rebuilds", "Claude Code's own requests", "the work itself"];

/// A few days leave room to their right, so that no bar fills the chart.
const MIN_DAYS: i32 = 7;

/// `groups` are days, in order.
pub fn days(groups: &[Group]) -> Markup {
    let dated = groups.iter().filter_map(|group| Some((group.key.parse().ok()?, &group.tally)));
    let days: Vec<(Date, &Tally)> = dated.collect();
    let (Some(&(first, _)), Some(&(last, _))) = (days.first(), days.last()) else {
        return html! {};
    };
    let width = ((last - first).get_days() + 1).max(MIN_DAYS);
    let top =
        round_up(days.iter().map(|(_, tally)| tally.total.cost.dollars()).fold(0.01, f64::max));
    html! {
        ul.legend { @for (index, name) in SERIES.iter().enumerate() { li { i class={ "s" (index) } {} (name) } } }
        div.chart {
            div.values { @for part in [1.0, 0.5, 0.0] { span { (money(Usd::from_dollars(top * part))) } } }
            svg viewBox={ "0 0 " (width) " 100" } preserveAspectRatio="none" role="img" aria-label="Cost by day" {
                @for y in [0, 50, 100] { line x1="0" x2=(width) y1=(y) y2=(y) {} }
                @for (date, tally) in &days { (bar(*date, (*date - first).get_days(), tally, top)) }
            }
            div.dates { span { (first) } span { (first.saturating_add((width - 1).days())) } }
        }
    }
}

fn bar(date: Date, place: i32, tally: &Tally, top: f64) -> Markup {
    let costs =
        [tally.rebuilt.cost, tally.own_requests(), Usd(tally.total.cost.0 - tally.hidden().0)];
    let height = |costs: &[Usd]| costs.iter().map(|cost| cost.dollars()).sum::<f64>() / top * 100.0;
    html! {
        @for (index, cost) in costs.iter().enumerate().filter(|(_, cost)| cost.0 > 0) {
            rect class={ "s" (index) } x={ (place) ".12" } width="0.76"
                y=(format!("{:.2}", 100.0 - height(&costs[..=index])))
                height=(format!("{:.2}", height(&[*cost]))) {
                title { (date) ", " (SERIES[index]) ": " (money(*cost)) }
            }
        }
    }
}

/// To a figure whose half is round too.
fn round_up(dollars: f64) -> f64 {
    let magnitude = 10f64.powf(dollars.log10().floor());
    let mut steps = [2.0, 4.0, 6.0, 8.0].into_iter().map(|factor| factor * magnitude);
    steps.find(|step| *step >= dollars).unwrap_or(10.0 * magnitude)
}
