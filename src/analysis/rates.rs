//! What a model charges for each kind of token, solved from the costs that the client reports.
//!
//! We ship no price table, which would age. Rates count for a request only if they give its
//! reported cost, so a price that we derive is always a part of one that the client stated.

use std::array::from_fn;
use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Finding, Request, Split, Usd};

/// A kind of token.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    Input,
    Output,
    Read,
    ShortWrite,
    HourWrite,
}

/// A figure for each kind of token.
type PerToken = [f64; 5];

/// Claude's prices are two free figures: that of input, which sets three more, and that of a read.
const DOCUMENTED: [PerToken; 2] = [[1.0, 5.0, 0.0, 1.25, 2.0], [0.0, 0.0, 1.0, 0.0, 0.0]];

/// Two millionths of a dollar, since a cost may come rounded to one.
const TOLERANCE: f64 = 2e6;
/// A thousandth of a dollar for a million tokens. A lower rate for writes is an accident.
const MIN_WRITE_RATE: f64 = 1e3;
/// A session can pay several prices for one model: for a long context, or after an update.
const MAX_PRICES: usize = 4;
/// A pivot below this, with each unknown scaled to a weight of one, is rounding noise.
const NOISE: f64 = 1e-10;

/// In picodollars a token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    values: PerToken,
    is_known: [bool; 5],
}

impl Rates {
    pub fn of(&self, token: Token) -> Option<f64> {
        self.is_known[token as usize].then_some(self.values[token as usize])
    }

    pub fn price(&self, token: Token, count: u64) -> Option<Usd> {
        if count == 0 {
            return Some(Usd(0));
        }
        Some(Usd((self.of(token)? * count as f64) as i128))
    }

    /// What the tokens cost more as the first kind than as the second.
    pub fn difference(&self, dearer: Token, cheaper: Token, count: u64) -> Option<Usd> {
        Some(self.price(dearer, count)? - self.price(cheaper, count)?)
    }

    /// What a request's writes to the cache cost.
    pub fn price_of_writes(&self, request: &Request) -> Option<Usd> {
        let (short, hour) = writes(request);
        Some(self.price(Token::ShortWrite, short)? + self.price(Token::HourWrite, hour)?)
    }

    /// A request's cost, less that of its rebuild. The lost tokens count as read, since the
    /// rebuild is only the price above that. Without a `prefix`, reads are left out.
    pub fn split(
        &self,
        request: &Request,
        prefix: Option<u64>,
        rebuild: Option<&Finding>,
    ) -> Option<Split> {
        let totals = &request.totals;
        let (lost, rebuild) = rebuild.map_or(Some((0, Usd(0))), |r| Some((r.tokens, r.cost?)))?;
        let sent = self.price(Token::Input, totals.input_tokens)?
            + self.price(Token::Read, totals.cache_read_tokens)?
            + self.price_of_writes(request)?;
        // Output is the rest, so that the parts add up to the picodollar.
        let sent = sent.clamp(rebuild, totals.cost);
        let read_tokens = totals.cache_read_tokens + lost;
        let reads = self.price(Token::Read, read_tokens)?.min(sent - rebuild);
        let (new_input, output) = (sent - rebuild - reads, totals.cost - sent);
        let mut split = Split { new_input, output, ..Split::default() };
        if let Some(prefix) = prefix {
            split.prefix = self.price(Token::Read, read_tokens.min(prefix))?.min(reads);
            split.conversation = reads - split.prefix;
        }
        Some(split)
    }

    fn from_shape<const N: usize>(
        shape: &[PerToken; N],
        values: [f64; N],
        known: [bool; N],
    ) -> Self {
        let parts = |token: usize| (0..N).filter(move |part| shape[*part][token] > 0.0);
        let rate = |token: usize| parts(token).map(|p| shape[p][token] * values[p]).sum::<f64>();
        Self {
            values: from_fn(|token| rate(token).round()),
            is_known: from_fn(|token| parts(token).all(|part| known[part])),
        }
    }

    fn fits(&self, request: &Request) -> bool {
        (dot(&self.values, &tokens(request)) - request.totals.cost.0 as f64).abs() <= TOLERANCE
    }

    /// List prices are round. What a fee or a rounded cost makes of them is not.
    fn is_round(&self) -> bool {
        let rates = [Token::Input, Token::Read].map(|token| self.of(token));
        rates.into_iter().flatten().all(|rate| rate % 100.0 == 0.0)
    }

    fn is_plausible(&self) -> bool {
        let lowest_write = MIN_WRITE_RATE.max(2.0 * self.of(Token::Read).unwrap_or(0.0));
        let writes = [Token::ShortWrite, Token::HourWrite].map(|token| self.of(token));
        // A fee would otherwise pass for the price of the one write of its kind.
        let is_ordered = writes[0].zip(writes[1]).is_none_or(|(short, hour)| short <= hour);
        is_ordered
            && (0..5).all(|token| !self.is_known[token] || self.values[token] >= 0.0)
            && writes.into_iter().flatten().all(|rate| rate >= lowest_write)
    }
}

/// The tokens that a request wrote for five minutes, and for an hour.
pub fn writes(request: &Request) -> (u64, u64) {
    let hour = request.hour_tokens.unwrap_or(0);
    (request.totals.cache_creation_tokens.saturating_sub(hour), hour)
}

fn tokens(request: &Request) -> PerToken {
    let (totals, (short, hour)) = (&request.totals, writes(request));
    [totals.input_tokens, totals.output_tokens, totals.cache_read_tokens, short, hour]
        .map(|count| count as f64)
}

fn dot(left: &PerToken, right: &PerToken) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// The rates for input and for a read that sessions have shown, by model. They serve a session
/// that never read the cache, and so can't show what a read would have cost.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnownRates(pub BTreeMap<String, BTreeSet<(i64, i64)>>);

impl KnownRates {
    fn for_request(&self, request: &Request) -> Option<Rates> {
        let pairs = self.0.get(&request.tags.model)?.iter();
        let mut rates = pairs.map(|&(input, read)| documented(input, read));
        rates.find(|rates| rates.fits(request))
    }

    fn learn(&mut self, model: &str, rates: &Rates) {
        let Some((input, read)) = rates.of(Token::Input).zip(rates.of(Token::Read)) else { return };
        let (input, read) = (input as i64, read as i64);
        if rates.is_round() && documented(input, read) == *rates {
            self.0.entry(model.to_owned()).or_default().insert((input, read));
        }
    }
}

fn documented(input: i64, read: i64) -> Rates {
    Rates::from_shape(&DOCUMENTED, [input as f64, read as f64], [true; 2])
}

/// The rates that one session paid, by model and speed.
pub struct SessionRates<'a>(BTreeMap<(&'a str, &'a str), Vec<Rates>>);

impl<'a> SessionRates<'a> {
    pub fn new(requests: impl Iterator<Item = &'a Request>, known: &mut KnownRates) -> Self {
        let mut classes = BTreeMap::<(&str, &str), Vec<&Request>>::new();
        for request in requests {
            classes.entry((&request.tags.model, &request.tags.speed)).or_default().push(request);
        }
        let mut solved = BTreeMap::new();
        for ((model, speed), class) in classes {
            let is_confirmed = class.len() > DOCUMENTED.len();
            let prices = solved.entry((model, speed)).or_insert(prices_of(class));
            if is_confirmed {
                prices.iter().for_each(|rates| known.learn(model, rates));
            }
        }
        Self(solved)
    }

    /// Whether the session shows any price for the request's model.
    pub fn knows_model(&self, request: &'a Request) -> bool {
        self.0.get(&(&*request.tags.model, &*request.tags.speed)).is_some_and(|p| !p.is_empty())
    }

    pub fn for_request(&self, request: &'a Request, known: &KnownRates) -> Option<Rates> {
        let prices = self.0.get(&(&*request.tags.model, &*request.tags.speed))?;
        let fitting = prices.iter().filter(|rates| rates.fits(request)).copied();
        match fitting.max_by_key(|rates| rates.of(Token::Read).is_some()) {
            Some(rates) if rates.of(Token::Read).is_some() => Some(rates),
            partial => known.for_request(request).or(partial),
        }
    }
}

fn prices_of(mut requests: Vec<&Request>) -> Vec<Rates> {
    // An administrator can set every price freely.
    let free: [PerToken; 5] = from_fn(|part| from_fn(|token| f64::from(part == token)));
    if let Some(rates) = fit(&DOCUMENTED, &requests, true).or_else(|| fit(&free, &requests, false))
    {
        return vec![rates];
    }
    // Any three requests in a row that agree show a price. A fee for a web search fits none.
    let mut prices = Vec::new();
    while prices.len() < MAX_PRICES
        && let Some(rates) = requests.windows(3).find_map(|three| fit(&DOCUMENTED, three, false))
    {
        requests.retain(|request| !rates.fits(request));
        prices.push(rates);
    }
    prices
}

/// Rates of this shape that give every request's cost, with a request to spare that confirms them.
/// With `trusts_round`, round figures will do in place of that.
fn fit<const N: usize>(
    shape: &[PerToken; N],
    requests: &[&Request],
    trusts_round: bool,
) -> Option<Rates> {
    let (values, is_known, rank) = solve(requests.iter().map(|request| {
        let tokens = tokens(request);
        (shape.map(|part| dot(&part, &tokens)), request.totals.cost.0 as f64)
    }));
    let rates = Rates::from_shape(shape, values, is_known);
    // As many requests as unknowns always have a solution, so that alone proves nothing.
    let is_confirmed = requests.len() > rank || (trusts_round && rates.is_round());
    let is_sound = is_confirmed && rates.is_plausible();
    (is_sound && requests.iter().all(|request| rates.fits(request))).then_some(rates)
}

/// Least squares. Each equation is the factors of the unknowns, and what their products sum to.
/// Returns values that fit best, which of them the equations determine, and how many that takes.
fn solve<const N: usize>(
    equations: impl Iterator<Item = ([f64; N], f64)>,
) -> ([f64; N], [bool; N], usize) {
    let (mut matrix, mut sums) = ([[0.0; N]; N], [0.0; N]);
    for (factors, sum) in equations {
        for row in 0..N {
            sums[row] += factors[row] * sum;
            for column in 0..N {
                matrix[row][column] += factors[row] * factors[column];
            }
        }
    }

    let weights: [f64; N] = from_fn(|row| matrix[row][row]);
    let mut is_pivot = [false; N];
    for pivot in 0..N {
        let (pivot_row, pivot_sum) = (matrix[pivot], sums[pivot]);
        is_pivot[pivot] = pivot_row[pivot] > NOISE * weights[pivot];
        for row in (0..N).filter(|row| *row != pivot && is_pivot[pivot]) {
            let factor = matrix[row][pivot] / pivot_row[pivot];
            sums[row] -= factor * pivot_sum;
            matrix[row] = from_fn(|at| matrix[row][at] - factor * pivot_row[at]);
        }
    }

    let leans_on = |row: usize, free: usize| {
        let pull = matrix[row][free] / matrix[row][row];
        !is_pivot[free] && pull * pull * weights[row] > NOISE * weights[free]
    };
    let values = from_fn(|i| if is_pivot[i] { sums[i] / matrix[i][i] } else { 0.0 });
    let is_known = from_fn(|i| is_pivot[i] && !(0..N).any(|j| leans_on(i, j)));
    (values, is_known, is_pivot.iter().filter(|is_pivot| **is_pivot).count())
}
