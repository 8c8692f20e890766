//! The spectral convolution of Li et al. (arXiv 2010.08895), in plain candle.
//!
//! Few modes are kept and the padded sizes are awkward, so each axis's transform is a product with
//! a table. That form needs no FFT and no complex type, runs on any device, and differentiates.

use std::f64::consts::TAU;
use std::ops::Range;

use candle_core::{Device, Module, Result, Tensor};
use ndarray::{Array2, Array4};
use num_complex::Complex64;

use crate::kernels::{Axis, Geometry};

/// (frequency, point): the transform of the padded axis.
fn forward(axis: &Axis) -> Array2<Complex64> {
    waves(axis, 0, 0..axis.period()).mapv(|wave| wave.conj())
}

/// (frequency, point)
fn waves(axis: &Axis, shift: i64, points: Range<usize>) -> Array2<Complex64> {
    Array2::from_shape_fn((axis.frequencies.len(), points.len()), |(k, point)| {
        Complex64::cis(
            TAU * (axis.frequencies[k] + shift) as f64 * (points.start + point) as f64 / axis.period() as f64,
        )
    })
}

/// A complex (new, old) table as real (new, part, old, part). The new parts are those of `z` times each of `turns`.
fn real_table(table: &Array2<Complex64>, turns: &[Complex64], old_parts: usize) -> Array4<f32> {
    Array4::from_shape_fn((table.nrows(), turns.len(), table.ncols(), old_parts), |(new, turn, old, part)| {
        (table[[new, old]] * turns[turn] * [Complex64::ONE, Complex64::I][part]).re as f32
    })
}

/// Applies a (new, old) table to each (old, any) matrix of `x`, which is `batch` of them.
fn apply(table: &Tensor, batch: usize, x: &Tensor) -> Result<Tensor> {
    table.broadcast_left(batch)?.matmul(&x.reshape((batch, table.dim(1)?, ()))?)
}

/// Maps (batch, time, row, column, channel) on the padded domain to the same.
///
/// Each table takes the real and imaginary part from where the one before has left them, next to its own axis. Only
/// the few kept modes are ever transposed.
pub(super) struct SpectralConv {
    /// Along columns, rows and time.
    forward: [Tensor; 3],
    /// Along time, rows and columns.
    inverse: [Tensor; 3],
    /// Along time, rows and columns.
    modes: [usize; 3],
    /// (mode, complex x input, output)
    weights: Tensor,
    /// A real (output, any) matrix that follows the weights.
    pub then: Option<Tensor>,
}

impl SpectralConv {
    pub fn new(geometry: &Geometry, weights: Tensor) -> Result<Self> {
        Self::onto(geometry, weights, |axis| 0..axis.period())
    }

    /// One that gives only these `points` of each axis.
    pub fn onto(geometry: &Geometry, weights: Tensor, points: fn(&Axis) -> Range<usize>) -> Result<Self> {
        const PARTS: [Complex64; 2] = [Complex64::ONE, Complex64::new(0.0, -1.0)];
        // A mode as the real matrix `[re, -im; im, re]`.
        const MATRIX: [Complex64; 4] = [PARTS[0], Complex64::I, PARTS[1], PARTS[0]];
        let Geometry { time, rows, columns, .. } = geometry;
        let tensor = |table: Array4<f32>, order: [usize; 4]| {
            let table = table.permuted_axes(order);
            Tensor::from_iter(table.iter().copied(), weights.device())?.reshape((table.dim().0 * table.dim().1, ()))
        };
        let inward = |axis, turns: &[_], old_parts| tensor(real_table(&forward(axis), turns, old_parts), [1, 0, 2, 3]);
        let outward =
            |table: Array2<_>, turns: &[_]| tensor(real_table(&table.reversed_axes(), turns, 2), [0, 1, 3, 2]);
        let inverse = |axis: &Axis| waves(axis, axis.shift, points(axis));
        let scales = Array2::from_shape_fn((columns.frequencies.len(), 1), |(k, _)| geometry.inverse_scale(k));
        Ok(Self {
            forward: [inward(columns, &PARTS, 1)?, inward(rows, &PARTS, 2)?, inward(time, &MATRIX, 2)?],
            // Along columns the real part alone: as in an inverse real FFT, which drops what is imaginary at zero
            // and Nyquist frequency.
            inverse: [
                outward(inverse(time), &PARTS)?,
                outward(inverse(rows), &PARTS)?,
                outward(inverse(columns) * scales, &PARTS[..1])?,
            ],
            modes: [time, rows, columns].map(|axis| axis.frequencies.len()),
            weights: weights.reshape((geometry.modes(), (), weights.dim(3)?))?,
            then: None,
        })
    }

    /// Multiplies each mode's channels by that mode's matrix.
    fn mix(&self, batch: usize, spectrum: &Tensor) -> Result<Tensor> {
        let ([time, rows, columns], (modes, depth, _)) = (self.modes, self.weights.dims3()?);
        let by_mode = spectrum.reshape((batch * 4, time * rows, columns, ()))?.transpose(0, 2)?.contiguous()?;
        let mut mixed = by_mode.reshape((modes, batch * 2, depth))?.matmul(&self.weights)?;
        if let Some(then) = &self.then {
            mixed = mixed.flatten_to(1)?.matmul(then)?;
        }
        mixed.reshape((columns, time * rows, batch * 2, ()))?.transpose(0, 2)?.contiguous()
    }
}

impl Module for SpectralConv {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (batch, time, rows, ..) = x.dims5()?;
        let z = apply(&self.forward[0], batch * time * rows, x)?;
        let z = apply(&self.forward[1], batch * time, &z)?;
        let z = self.mix(batch, &apply(&self.forward[2], batch, &z)?)?;

        let [time, rows, columns] = [self.inverse[0].dim(0)? / 2, self.inverse[1].dim(0)? / 2, self.inverse[2].dim(0)?];
        let z = apply(&self.inverse[0], batch, &z)?;
        let z = apply(&self.inverse[1], batch * time, &z)?;
        apply(&self.inverse[2], batch * time * rows, &z)?.reshape((batch, time, rows, columns, ()))
    }
}

/// The coordinates that a network is told, as (time, row, column, coordinate).
pub(super) fn coordinates(geometry: &Geometry, device: &Device) -> Result<Tensor> {
    let axes = [&geometry.time, &geometry.rows, &geometry.columns];
    let mut planes = Vec::new();
    for (index, axis) in axes.iter().enumerate().filter(|(_, axis)| !axis.coordinates.is_empty()) {
        let mut shape = [1; 3];
        shape[index] = axis.points;
        planes
            .push(Tensor::from_slice(&axis.coordinates, &shape, device)?.broadcast_as(&axes.map(|axis| axis.points))?);
    }
    Tensor::stack(&planes, 3)
}
