//! Solves a few unknowns from many linear equations, and tells which ones they determine.

/// A pivot below this, with each unknown scaled to a weight of one, is rounding noise.
const NOISE: f64 = 1e-10;

pub struct Solution<const N: usize> {
    /// One set of values that fits best. Those that are not determined mean nothing alone.
    pub values: [f64; N],
    pub is_determined: [bool; N],
    /// How many equations it takes to find the values. Any more than that confirm them.
    pub rank: usize,
}

/// Each equation is the factors of the unknowns, and what their products sum to.
pub fn solve<const N: usize>(equations: impl Iterator<Item = ([f64; N], f64)>) -> Solution<N> {
    let (mut matrix, mut sums) = ([[0.0; N]; N], [0.0; N]);
    for (factors, sum) in equations {
        for row in 0..N {
            sums[row] += factors[row] * sum;
            for column in 0..N {
                matrix[row][column] += factors[row] * factors[column];
            }
        }
    }

    let weights: [f64; N] = std::array::from_fn(|row| matrix[row][row]);
    let mut is_pivot = [false; N];
    for pivot in 0..N {
        let (pivot_row, pivot_sum) = (matrix[pivot], sums[pivot]);
        is_pivot[pivot] = pivot_row[pivot] > NOISE * weights[pivot];
        for row in (0..N).filter(|row| *row != pivot && is_pivot[pivot]) {
            let factor = matrix[row][pivot] / pivot_row[pivot];
            sums[row] -= factor * pivot_sum;
            matrix[row] = std::array::from_fn(|at| matrix[row][at] - factor * pivot_row[at]);
        }
    }

    let leans_on = |row: usize, free: usize| {
        let pull = matrix[row][free] / matrix[row][row];
        !is_pivot[free] && pull * pull * weights[row] > NOISE * weights[free]
    };
    Solution {
        values: std::array::from_fn(|i| if is_pivot[i] { sums[i] / matrix[i][i] } else { 0.0 }),
        is_determined: std::array::from_fn(|i| is_pivot[i] && !(0..N).any(|j| leans_on(i, j))),
        rank: is_pivot.iter().filter(|is_pivot| **is_pivot).count(),
    }
}
