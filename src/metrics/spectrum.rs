//! The 2-D spectrum of an error plane, as far as the metrics need it.

use std::f64::consts::TAU;
use std::sync::Arc;

use ndarray::{Array2, ArrayViewMut2};
use num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

use super::sums::{square, sum};
use crate::frame::Grid;
use crate::kernels::{Isa, Start, matmul, vectorised};

/// The first wave numbers of the middle and the high band: Multiphysics Bench's edges.
const BAND_STARTS: [usize; 2] = [5, 13];

pub(super) struct Spectrum {
    grid: Grid,
    isa: Isa,
    /// (column, real and imaginary part of each of the lowest column frequencies). The others lie in the
    /// high band whatever their row frequency, so by Parseval's theorem they need no transform.
    waves: Array2<f32>,
    /// Takes those frequencies out of a row again.
    removal: Array2<f32>,
    /// (row, as the columns of `waves`)
    parts: Array2<f32>,
    along_rows: Arc<dyn Fft<f32>>,
    /// (column frequency, row)
    low_columns: Vec<Complex32>,
    /// The band of each entry of `low_columns`.
    band_of: Vec<u8>,
    scratch: Vec<Complex32>,
}

impl Spectrum {
    /// `corner` is how many frequencies from zero up [`Self::analyse`] hands out along each axis.
    pub fn new(grid: Grid, corner: usize) -> Self {
        let along_rows = FftPlanner::new().plan_fft_forward(grid.rows);
        let kept = corner.max(BAND_STARTS[1]).min(grid.columns / 2 + 1);
        let band = |column: usize, row: usize| {
            let radius = (column.pow(2) + row.min(grid.rows - row).pow(2)).isqrt();
            BAND_STARTS.iter().filter(|&&start| radius >= start).count() as u8
        };
        let wave = |(column, part): (usize, usize)| {
            let (sine, cosine) = (-TAU * (column * (part / 2) % grid.columns) as f64 / grid.columns as f64).sin_cos();
            if part / 2 < kept { [cosine, sine][part % 2] } else { 0.0 }
        };
        let parts = (2 * kept).next_multiple_of(16);
        let removal = |(part, column)| -copies(part / 2, grid.columns) * wave((column, part)) / grid.columns as f64;
        Self {
            isa: Isa::best(),
            waves: Array2::from_shape_fn((grid.columns, parts), |place| wave(place) as f32),
            removal: Array2::from_shape_fn((2 * kept, grid.columns), |place| removal(place) as f32),
            parts: Array2::zeros((grid.rows, parts)),
            low_columns: vec![Complex32::ZERO; kept * grid.rows],
            band_of: (0..kept).flat_map(|column| (0..grid.rows).map(move |row| band(column, row))).collect(),
            scratch: vec![Complex32::ZERO; along_rows.get_inplace_scratch_len()],
            grid,
            along_rows,
        }
    }

    /// Splits the summed squares of `error`, which it overwrites, into the three bands, and writes
    /// the lowest frequencies to `corner` as (column frequency, row frequency).
    pub fn analyse(&mut self, error: &mut [f32], mut corner: ArrayViewMut2<Complex32>) -> [f64; 3] {
        let Grid { rows, columns } = self.grid;
        let kept = self.low_columns.len() / rows;
        let mut plane = ArrayViewMut2::from_shape((rows, columns), &mut *error).expect("planned for this grid");
        matmul(self.isa, self.parts.view_mut(), Start::Zero, plane.view(), self.waves.view());
        // What is left is summed as it is: the whole less the low part would lose a weak high band's digits.
        let parts = self.parts.slice(ndarray::s![.., ..2 * kept]);
        matmul(self.isa, plane.view_mut(), Start::Output, parts, self.removal.view());
        let rest = if kept > columns / 2 { 0.0 } else { vectorised!(sum(error, square)) };
        for (row, parts) in self.parts.outer_iter().enumerate() {
            let values: &[Complex32] = bytemuck::cast_slice(parts.to_slice().expect("rows are contiguous"));
            self.low_columns.chunks_exact_mut(rows).zip(values).for_each(|(column, &value)| column[row] = value);
        }
        self.along_rows.process_with_scratch(&mut self.low_columns, &mut self.scratch);

        let mut bands = [0.0, 0.0, rest * self.grid.cells() as f64];
        for (column, (values, band_of)) in
            self.low_columns.chunks_exact(rows).zip(self.band_of.chunks_exact(rows)).enumerate()
        {
            let copies = copies(column, columns);
            let mut values = values.iter();
            for run in band_of.chunk_by(|a, b| a == b) {
                bands[usize::from(run[0])] += copies * values.by_ref().take(run.len()).map(power).sum::<f64>();
            }
        }
        corner.indexed_iter_mut().for_each(|((column, row), value)| *value = self.low_columns[column * rows + row]);
        bands.map(|band| band / self.grid.cells() as f64)
    }
}

/// A frequency of a real row stands for its negative too, unless it is its own.
fn copies(frequency: usize, columns: usize) -> f64 {
    if (1..columns.div_ceil(2)).contains(&frequency) { 2.0 } else { 1.0 }
}

fn power(value: &Complex32) -> f64 {
    square(value.re) + square(value.im)
}
