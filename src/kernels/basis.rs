//! A truncated Fourier transform along one axis, as real matrix products.
//!
//! Positions are counted from the middle of the axis. Cosines are then even and sines odd, so after
//! folding a signal onto its mirror image each needs only half of the points. A convolution does
//! not care where the origin is, nor on which side a periodic axis is padded.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use super::pointwise::fold;
use super::{Isa, Start, matmul};

/// Cosine and sine tables for frequencies from zero up. Coefficients are (frequency, part x width):
/// the real and imaginary part that a real signal has at the positive frequency.
pub(super) struct Basis {
    /// (frequency, point) for the points up to the middle.
    cosines: Array2<f32>,
    /// (frequency, point) for the points after the middle.
    sines: Array2<f32>,
}

impl Basis {
    /// For `points` points in the middle of a period, which is zero elsewhere.
    pub fn new(points: usize, period: usize, frequencies: usize) -> Self {
        let angle =
            |k: usize, point: usize| TAU * k as f64 * (point as f64 - (points as f64 - 1.0) / 2.0) / period as f64;
        let front = points.div_ceil(2);
        Self {
            cosines: Array2::from_shape_fn((frequencies, front), |(k, point)| angle(k, point).cos() as f32),
            sines: Array2::from_shape_fn((frequencies, points / 2), |(k, point)| angle(k, front + point).sin() as f32),
        }
    }

    pub fn points(&self) -> usize {
        self.cosines.ncols() + self.sines.ncols()
    }

    pub fn frequencies(&self) -> usize {
        self.cosines.nrows()
    }

    /// Transforms a (point, width) signal, which it overwrites.
    pub fn analyse(&self, isa: Isa, signal: &mut [f32], coefficients: ArrayViewMut2<f32>) {
        let width = coefficients.ncols() / 2;
        fold(isa, signal, width);
        let (even, odd) = matrix(signal, self.points(), width).split_at(Axis(0), self.cosines.ncols());
        let (real, imaginary) = coefficients.split_at(Axis(1), width);
        matmul(isa, real, Start::Zero, self.cosines.view(), even);
        matmul(isa, imaginary, Start::Zero, self.sines.view(), odd);
    }

    /// The transpose of [`Self::analyse`].
    pub fn synthesise(&self, isa: Isa, coefficients: ArrayView2<f32>, signal: &mut [f32]) {
        let width = coefficients.ncols() / 2;
        let (even, odd) = matrix_mut(signal, self.points(), width).split_at(Axis(0), self.cosines.ncols());
        let (real, imaginary) = coefficients.split_at(Axis(1), width);
        matmul(isa, even, Start::Zero, self.cosines.t(), real);
        matmul(isa, odd, Start::Zero, self.sines.t(), imaginary);
        fold(isa, signal, width);
    }
}

/// The start of `values` as a row-major matrix. ndarray's own checks cost as much as a small product.
#[inline]
pub(super) fn matrix(values: &[f32], rows: usize, columns: usize) -> ArrayView2<'_, f32> {
    // SAFETY: the slice is long enough, or indexing panics.
    unsafe { ArrayView2::from_shape_ptr((rows, columns), values[..rows.saturating_mul(columns)].as_ptr()) }
}

/// The start of `values` as a row-major matrix.
#[inline]
pub(super) fn matrix_mut(values: &mut [f32], rows: usize, columns: usize) -> ArrayViewMut2<'_, f32> {
    // SAFETY: the slice is long enough, or indexing panics.
    unsafe { ArrayViewMut2::from_shape_ptr((rows, columns), values[..rows.saturating_mul(columns)].as_mut_ptr()) }
}
