//! The normalised median test: a cell is a spike if it lies further from the median of its eight
//! neighbours than they do themselves.

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::frame::Field;
use crate::kernels::vectorised;

/// With fewer valid neighbours, a cell passes.
const LEAST_NEIGHBOURS: u32 = 3;

/// The test's settings.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MedianTest {
    /// The measurement's noise, in the model's units: what neighbours differ by in a uniform flow.
    pub noise: f32,
    /// The largest residual that passes, as the root of its squares summed over the channels.
    #[serde(default = "usual_threshold")]
    pub threshold: f32,
}

fn usual_threshold() -> f32 {
    2.0
}

impl MedianTest {
    pub(super) fn validate(&self) -> Result<()> {
        if ![self.noise, self.threshold].iter().all(|value| value.is_normal() && *value > 0.0) {
            bail!("`[median_test]` needs a positive `noise` and `threshold`");
        }
        Ok(())
    }

    /// Makes every channel of each spike missing.
    pub fn reject(&self, field: &mut Field) {
        let (_, rows, columns) = field.dim();
        // Within a border of missing values, the rows are one line and every cell has the same neighbours.
        let pitch = columns + 1;
        let (mut padded, mut squares) = (vec![f32::NAN; (rows + 2) * pitch + 2], vec![0.0; rows * pitch]);
        for plane in field.outer_iter() {
            let values = plane.to_slice().expect("fields are contiguous").chunks_exact(columns);
            padded[pitch + 1..]
                .chunks_mut(pitch)
                .zip(values)
                .for_each(|(line, row)| line[..columns].copy_from_slice(row));
            vectorised!(add_squared_residuals(&mut squares, &padded, pitch, self.noise));
        }
        let limit = self.threshold.powi(2);
        for (place, _) in squares.iter().enumerate().filter(|(_, square)| **square > limit) {
            field.slice_mut(ndarray::s![.., place / pitch, place % pitch]).fill(f32::NAN);
        }
    }
}

#[inline(always)]
fn add_squared_residuals(squares: &mut [f32], padded: &[f32], pitch: usize, noise: f32) {
    let len = squares.len();
    let [a, b, c] = [&padded[..len], &padded[1..][..len], &padded[2..][..len]];
    let [d, own, e] = [&padded[pitch..][..len], &padded[pitch + 1..][..len], &padded[pitch + 2..][..len]];
    let [f, g, h] = [&padded[2 * pitch..][..len], &padded[2 * pitch + 1..][..len], &padded[2 * pitch + 2..][..len]];
    for cell in 0..len {
        let (mut near, mut valid) = ([a[cell], b[cell], c[cell], d[cell], e[cell], f[cell], g[cell], h[cell]], 0);
        for value in &mut near {
            valid += u32::from(!value.is_nan());
            *value = if value.is_nan() { f32::INFINITY } else { *value };
        }
        let centre = median(near, valid);
        for value in &mut near {
            *value = (*value - centre).abs();
        }
        let residual = (own[cell] - centre) / (median(near, valid) + noise);
        squares[cell] += if valid >= LEAST_NEIGHBOURS && !residual.is_nan() { residual * residual } else { 0.0 };
    }
}

/// Of three to eight `valid` values; the others are infinite. It has no branches, so that it vectorises.
#[inline(always)]
fn median(mut values: [f32; 8], valid: u32) -> f32 {
    macro_rules! order {
        ($(($a:literal $b:literal))*) => {$(
            let (a, b) = (values[$a], values[$b]);
            (values[$a], values[$b]) = (if a < b { a } else { b }, if a < b { b } else { a });
        )*};
    }
    order!((0 2) (1 3) (4 6) (5 7) (0 4) (1 5) (2 6) (3 7) (0 1) (2 3) (4 5) (6 7) (2 4) (3 5) (1 4) (3 6) (1 2) (3 4) (5 6));
    let [_, second, third, fourth, fifth, ..] = values;
    let lower = if valid >= 7 {
        fourth
    } else if valid >= 5 {
        third
    } else {
        second
    };
    let upper = if valid >= 8 {
        fifth
    } else if valid >= 6 {
        fourth
    } else if valid >= 4 {
        third
    } else {
        second
    };
    0.5 * (lower + upper)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn plain_median(mut values: Vec<f32>) -> f32 {
        values.sort_by(f32::total_cmp);
        0.5 * (values[(values.len() - 1) / 2] + values[values.len() / 2])
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn the_test_equals_its_definition(rows in 1..12usize, columns in 1..40usize, missing in 0.0..0.6, seed: u64) {
            let mut random = rand::rngs::StdRng::seed_from_u64(seed);
            let before = Field::from_shape_simple_fn((2, rows, columns), || {
                if random.random_bool(missing) { f32::NAN } else { random.random_range(-1.0..1.0f32).powi(5) }
            });
            let mut after = before.clone();
            MedianTest { noise: 0.05, threshold: 2.0 }.reject(&mut after);
            for (row, column) in ndarray::indices((rows, columns)) {
                let squared_residual = |channel: usize| {
                    let near = ndarray::indices((3, 3)).into_iter().filter(|&offset| offset != (1, 1));
                    let near = near.filter_map(|(r, c)| before.get((channel, (row + r).checked_sub(1)?, (column + c).checked_sub(1)?)));
                    let near: Vec<_> = near.copied().filter(|value| !value.is_nan()).collect();
                    if near.len() < 3 || before[[channel, row, column]].is_nan() {
                        return 0.0;
                    }
                    let centre = plain_median(near.clone());
                    let spread = plain_median(near.iter().map(|value| (value - centre).abs()).collect());
                    ((before[[channel, row, column]] - centre) / (spread + 0.05)).powi(2)
                };
                let is_spike = squared_residual(0) + squared_residual(1) > 4.0;
                prop_assert_eq!(after[[1, row, column]].is_nan(), is_spike || before[[1, row, column]].is_nan());
            }
        }
    }
}
