//! Seeded properties of rates, of the parts and of hidden cost.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::properties::{seeded, summarise};
use crate::support::{Record, request};

/// Input, output, read, and writes for five minutes and for an hour.
type Tokens = [u64; 5];

fn record(number: usize, tokens: Tokens, cost: f64) -> Record {
    let [input, output, read, short, hour] = tokens;
    let mut record = request("sdk", cost).with("input_tokens", input).with("output_tokens", output);
    record.time_ms += number as i64 * 200_000;
    record
        .with("cache_read_tokens", read)
        .with("cache_creation_tokens", short + hour)
        .with("cache_creation_5m_tokens", short)
        .with("cache_creation_1h_tokens", hour)
}

fn tokens() -> impl Strategy<Value = Tokens> {
    let count = |most: u64| prop_oneof![1 => Just(0), 4 => 1..most];
    [count(3_000), count(9_000), count(300_000), count(90_000), count(90_000)]
}

/// What we make of a last request that writes 50,000 tokens again, at these dollars a million.
fn price_of_a_rebuild(mix: &[Tokens], rates: [f64; 5]) -> f64 {
    let ending = [[5, 80, 40_000, 10_000, 0], [7, 300, 0, 50_000, 0]];
    let cost =
        |tokens: &Tokens| tokens.iter().zip(rates).map(|(n, rate)| *n as f64 * rate / 1e6).sum();
    let records =
        mix.iter().enumerate().map(|(n, t)| record(n, *t, cost(t)).with("query_source", "other"));
    let ending = ending.iter().enumerate().map(|(n, t)| record(100 + n, *t, cost(t)));
    summarise(&records.chain(ending).collect::<Vec<_>>()).bill.rebuilds.dollars()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn documented_rates_are_recovered_from_any_mix(
        mix in vec(tokens(), 0..12), cents in 10..3000u32, read in 2..20u32,
    ) {
        let input = f64::from(cents) / 100.0;
        let rates = [1.0, 5.0, f64::from(read) / 100.0, 1.25, 2.0].map(|factor| factor * input);
        prop_assert!((price_of_a_rebuild(&mix, rates) - 0.05 * (rates[3] - rates[2])).abs() < 1e-6);
    }

    #[test]
    fn free_rates_are_recovered_from_a_mix_that_determines_them(
        mix in vec(tokens(), 10..20), cents in [1..900u32, 1..9000u32, 1..50u32, 100..500u32, 500..900u32],
    ) {
        let rates = cents.map(|cents| f64::from(cents) / 100.0);
        prop_assert!((price_of_a_rebuild(&mix, rates) - 0.05 * (rates[3] - rates[2])).abs() < 1e-6);
    }

    #[test]
    fn the_parts_add_up_and_hidden_cost_never_passes_the_total_in_any_order(
        rows in vec((tokens(), 0..6usize, prop::option::weighted(0.2, 0.0..2.0)), 1..30),
    ) {
        let record = |(number, (tokens, source, odd_cost)): (usize, &(Tokens, usize, Option<f64>))| {
            let units: f64 = tokens.iter().zip([1.0, 5.0, 0.1, 1.25, 2.0]).map(|(n, f)| *n as f64 * f).sum();
            let source = ["sdk", "sdk", "prompt_suggestion", "agent_summary", "compact", "side_question"][*source];
            let record = record(number, *tokens, odd_cost.unwrap_or(units * 3e-6));
            record.with("query_source", source).with("event.sequence", number)
        };
        let mut records: Vec<Record> = rows.iter().enumerate().map(record).collect();
        let summary = summarise(&records);
        prop_assert!((0..=summary.bill.total.cost.0).contains(&summary.bill.hidden().unwrap_or_default().0));
        let findings = summary.findings.iter().filter_map(|finding| finding.cost);
        prop_assert_eq!(findings.map(|cost| cost.0).sum::<i128>(), summary.bill.hidden().unwrap_or_default().0);
        let parts = summary.bill.parts().map(|(_, cost)| cost.0);
        prop_assert!(parts.iter().all(|cost| *cost >= 0), "{:?}", parts);
        prop_assert_eq!(parts.iter().sum::<i128>(), summary.bill.total.cost.0);
        records.reverse();
        prop_assert_eq!(summarise(&records), summary);
    }
}

#[test]
fn two_requests_do_not_pass_a_fee_off_as_a_rate() {
    let requests = |fee: f64| {
        let first = record(0, [10, 100, 41_237, 9_000, 0], 0.0794185 + fee);
        summarise(&[first, record(1, [10, 100, 0, 50_237, 0], 0.31653125)]).bill
    };
    assert_eq!((requests(0.0).unknown, requests(0.03).unknown), (0, 1));
}
