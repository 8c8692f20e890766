//! The sums over cells from which the pooled metrics follow.

use std::ops::AddAssign;

use ndarray::{ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use super::{Breakdown, ChannelErrors, ratio};
use crate::frame::Grid;
use crate::kernels::vectorised;

/// Partial sums kept side by side. A fixed number, so that every processor gives the same result.
const LANES: usize = 32;

/// Sums over valid cells, of any number of planes.
#[derive(Debug, Default, Clone, Copy)]
pub struct Sums {
    pub(super) cells: f64,
    pub(super) signed: f64,
    absolute: f64,
    pub(super) squares: f64,
    largest: f64,
    pub(super) truth_squares: f64,
    ring_cells: f64,
    ring_squares: f64,
    /// Shares of `squares` at low, middle and high wave numbers.
    pub(super) bands: [f64; 3],
    persistence_cells: f64,
    persistence_squares: f64,
}

/// The metrics that pool over cells. `None` means that no cell was scored.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Errors {
    /// Root mean square error.
    pub rmse: Option<f64>,
    /// Mean absolute error.
    pub mae: Option<f64>,
    /// Largest absolute error.
    pub max_error: Option<f64>,
    /// RMSE over the outermost ring of cells.
    pub brmse: Option<f64>,
    /// The part of the RMSE at wave numbers 0 to 4. The three bands' squares add up to its square.
    pub frmse_low: Option<f64>,
    /// At wave numbers 5 to 12.
    pub frmse_mid: Option<f64>,
    /// At wave numbers from 13.
    pub frmse_high: Option<f64>,
    /// The RMSE of repeating the last frame of the input.
    pub persistence_rmse: Option<f64>,
}

impl Sums {
    /// Compares two planes, and writes their difference to `error`, with zero where the truth is missing.
    pub(super) fn of_plane(
        grid: Grid,
        forecast: &[f32],
        truth: &[f32],
        last: Option<&[f32]>,
        error: &mut [f32],
    ) -> Self {
        let mut sums = vectorised!(Self::compare(forecast, truth, error));
        if let Some(last) = last {
            (sums.persistence_cells, sums.persistence_squares) = squared_difference(last, truth);
        }
        for row in 0..grid.rows {
            let edge = row == 0 || row + 1 == grid.rows;
            let columns = (0..grid.columns).step_by(if edge { 1 } else { (grid.columns - 1).max(1) });
            for cell in columns.map(|column| row * grid.columns + column).filter(|&cell| truth[cell].is_finite()) {
                sums.ring_cells += 1.0;
                sums.ring_squares += f64::from(error[cell]).powi(2);
            }
        }
        sums
    }

    #[inline(always)]
    fn compare(forecast: &[f32], truth: &[f32], error: &mut [f32]) -> Self {
        let mut cells = 0u32;
        for ((error, &forecast), &truth) in error.iter_mut().zip(forecast).zip(truth) {
            *error = if truth.is_finite() { forecast - truth } else { 0.0 };
            cells += u32::from(truth.is_finite());
        }
        Self {
            cells: cells.into(),
            signed: sum(error, f64::from),
            absolute: sum(error, |error| f64::from(error.abs())),
            squares: sum(error, square),
            largest: largest_magnitude(error).into(),
            truth_squares: sum(truth, |truth| square(if truth.is_finite() { truth } else { 0.0 })),
            ..Self::default()
        }
    }

    /// How many values they are of.
    pub fn values(&self) -> u64 {
        self.cells as u64
    }

    /// The metrics of these sums.
    pub fn errors(&self) -> Errors {
        let root_mean = |squares, cells| ratio(squares, cells).map(f64::sqrt);
        let [frmse_low, frmse_mid, frmse_high] = self.bands.map(|band| root_mean(band, self.cells));
        Errors {
            rmse: root_mean(self.squares, self.cells),
            mae: ratio(self.absolute, self.cells),
            max_error: (self.cells > 0.0).then_some(self.largest),
            brmse: root_mean(self.ring_squares, self.ring_cells),
            frmse_low,
            frmse_mid,
            frmse_high,
            persistence_rmse: root_mean(self.persistence_squares, self.persistence_cells),
        }
    }

    /// The sum of any number of sums.
    pub fn pooled<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        parts.into_iter().for_each(|part| total += *part);
        total
    }
}

#[inline(always)]
pub(super) fn square(value: f32) -> f64 {
    f64::from(value) * f64::from(value)
}

/// NaN if any value is.
#[inline(always)]
pub fn largest_magnitude(values: &[f32]) -> f32 {
    // The bits of a non-negative float order as it does, and an integer maximum vectorises.
    let mut largest = 0;
    for value in values {
        largest = value.abs().to_bits().max(largest);
    }
    f32::from_bits(largest)
}

/// Sums a term of each value in f64, in an order that vectorises.
#[inline(always)]
pub(crate) fn sum(values: &[f32], term: impl Fn(f32) -> f64) -> f64 {
    let (blocks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for block in blocks {
        for (lane, &value) in lanes.iter_mut().zip(block) {
            *lane += term(value);
        }
    }
    lanes.iter().sum::<f64>() + rest.iter().map(|&value| term(value)).sum::<f64>()
}

/// The number of cells that both planes have, and their summed squared difference.
pub fn squared_difference(a: &[f32], b: &[f32]) -> (f64, f64) {
    vectorised!(squared_difference_inline(a, b))
}

#[inline(always)]
fn squared_difference_inline(a: &[f32], b: &[f32]) -> (f64, f64) {
    let (mut cells, mut squares, mut block) = (0u32, 0.0, [0.0; 1024]);
    for (a, b) in a.chunks(block.len()).zip(b.chunks(block.len())) {
        for ((difference, a), b) in block.iter_mut().zip(a).zip(b) {
            *difference = if (a - b).is_finite() { a - b } else { 0.0 };
            cells += u32::from((a - b).is_finite());
        }
        squares += sum(&block[..a.len()], square);
    }
    (cells.into(), squares)
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.cells += other.cells;
        self.signed += other.signed;
        self.absolute += other.absolute;
        self.squares += other.squares;
        self.largest = self.largest.max(other.largest);
        self.truth_squares += other.truth_squares;
        self.ring_cells += other.ring_cells;
        self.ring_squares += other.ring_squares;
        self.bands.iter_mut().zip(other.bands).for_each(|(band, other)| *band += other);
        self.persistence_cells += other.persistence_cells;
        self.persistence_squares += other.persistence_squares;
    }
}

impl Breakdown {
    /// From (lead, channel) sums.
    pub(super) fn of(sums: ArrayView2<Sums>, channels: &[String]) -> Self {
        let by_lead: Vec<_> = sums.outer_iter().map(|lead| Sums::pooled(lead).errors()).collect();
        let channel = |(sums, name): (ndarray::ArrayView1<Sums>, &String)| ChannelErrors {
            name: name.clone(),
            errors: Sums::pooled(sums).errors(),
            rmse_by_lead: sums.iter().map(|sums| sums.errors().rmse).collect(),
        };
        Self {
            errors: Sums::pooled(sums).errors(),
            rmse_by_lead: by_lead.iter().map(|errors| errors.rmse).collect(),
            persistence_rmse_by_lead: by_lead.iter().map(|errors| errors.persistence_rmse).collect(),
            channels: sums.axis_iter(Axis(1)).zip(channels).map(channel).collect(),
        }
    }
}
