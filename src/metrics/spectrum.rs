//! The 2-D spectrum of an error plane, as far as the metrics need it.

use std::sync::Arc;

use ndarray::ArrayViewMut2;
use num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};

use super::sums::{square, sum};
use crate::frame::Grid;
use crate::kernels::vectorised;

/// The first wave numbers of the middle and the high band: Multiphysics Bench's edges.
const BAND_STARTS: [usize; 2] = [5, 13];

pub(super) struct Spectrum {
    grid: Grid,
    along_columns: Arc<dyn RealToComplex<f32>>,
    along_rows: Arc<dyn Fft<f32>>,
    /// One row's spectrum.
    row: Vec<Complex32>,
    /// The lowest column frequencies, as (column frequency, row). The others lie in the high band
    /// whatever their row frequency, so by Parseval's theorem they need no second transform.
    low_columns: Vec<Complex32>,
    /// The band of each entry of `low_columns`.
    band_of: Vec<u8>,
    scratch: Vec<Complex32>,
}

impl Spectrum {
    /// `corner` is how many frequencies from zero up [`Self::analyse`] hands out along each axis.
    pub fn new(grid: Grid, corner: usize) -> Self {
        let along_columns = RealFftPlanner::new().plan_fft_forward(grid.columns);
        let along_rows = FftPlanner::new().plan_fft_forward(grid.rows);
        let kept = corner.max(BAND_STARTS[1]).min(along_columns.complex_len());
        let band = |column: usize, row: usize| {
            let radius = (column.pow(2) + row.min(grid.rows - row).pow(2)).isqrt();
            BAND_STARTS.iter().filter(|&&start| radius >= start).count() as u8
        };
        Self {
            row: along_columns.make_output_vec(),
            low_columns: vec![Complex32::ZERO; kept * grid.rows],
            band_of: (0..kept).flat_map(|column| (0..grid.rows).map(move |row| band(column, row))).collect(),
            scratch: vec![Complex32::ZERO; along_columns.get_scratch_len().max(along_rows.get_inplace_scratch_len())],
            grid,
            along_columns,
            along_rows,
        }
    }

    /// Splits the summed squares of `error`, which it overwrites, into the three bands, and writes
    /// the lowest frequencies to `corner` as (column frequency, row frequency).
    pub fn analyse(&mut self, error: &mut [f32], mut corner: ArrayViewMut2<Complex32>) -> [f64; 3] {
        let Grid { rows, columns } = self.grid;
        let kept = self.low_columns.len() / rows;
        // Frequencies below this one stand for their negatives too, except zero.
        let unpaired = columns.div_ceil(2);
        let mut rest = 0.0;
        for (row, values) in error.chunks_exact_mut(columns).enumerate() {
            let scratch = &mut self.scratch[..self.along_columns.get_scratch_len()];
            self.along_columns.process_with_scratch(values, &mut self.row, scratch).expect("planned for this grid");
            for (column, &value) in self.low_columns.chunks_exact_mut(rows).zip(&self.row) {
                column[row] = value;
            }
            let (paired, nyquist) = self.row[kept..].split_at(unpaired.saturating_sub(kept));
            rest +=
                vectorised!(2.0 * sum(bytemuck::cast_slice(paired), square)) + nyquist.iter().map(power).sum::<f64>();
        }
        self.along_rows.process_with_scratch(&mut self.low_columns, &mut self.scratch);

        let mut bands = [0.0, 0.0, rest * rows as f64];
        for (column, (values, band_of)) in
            self.low_columns.chunks_exact(rows).zip(self.band_of.chunks_exact(rows)).enumerate()
        {
            let copies = if (1..unpaired).contains(&column) { 2.0 } else { 1.0 };
            let mut values = values.iter();
            for run in band_of.chunk_by(|a, b| a == b) {
                bands[usize::from(run[0])] += copies * values.by_ref().take(run.len()).map(power).sum::<f64>();
            }
        }
        corner.indexed_iter_mut().for_each(|((column, row), value)| *value = self.low_columns[column * rows + row]);
        bands.map(|band| band / self.grid.cells() as f64)
    }
}

fn power(value: &Complex32) -> f64 {
    square(value.re) + square(value.im)
}
