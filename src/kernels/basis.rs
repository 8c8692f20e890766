//! A truncated Fourier transform along one axis, as real matrix products.
//!
//! Positions are counted from the middle of the axis. Cosines are then even and sines odd, so after
//! folding a signal onto its mirror image each needs only half of the points. Over a whole period of
//! even length, each half folds once more, into what the even and the odd frequencies need. A convolution does
//! not care where the origin is, nor on which side a periodic axis is padded.

use std::f64::consts::TAU;
use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Ix2, ShapeBuilder, StrideShape};

use super::fold::{fold, fold_twice};
use super::{Isa, Start, matmul};

/// With fewer, a second fold costs more than it saves.
const FREQUENCIES_FOR_TWO_FOLDS: usize = 10;

/// Cosine and sine tables for frequencies from zero up. Coefficients are (frequency, part x width):
/// the real and imaginary part that a real signal has at the positive frequency.
pub(super) struct Basis {
    points: usize,
    frequencies: usize,
    /// 1, or 2 if the halves are folded too.
    folds: usize,
    blocks: Vec<Block>,
}

/// The product that links some points of the folded signal to one part of every `folds`-th coefficient.
struct Block {
    /// (frequency, point)
    table: Array2<f32>,
    points: Range<usize>,
    first_frequency: usize,
    part: usize,
}

impl Basis {
    /// For `points` points in the middle of a period, which is zero elsewhere.
    pub fn new(points: usize, period: usize, frequencies: usize) -> Self {
        let folds =
            1 + usize::from(points == period && points.is_multiple_of(2) && frequencies >= FREQUENCIES_FOR_TWO_FOLDS);
        let block = |part: usize, own: Range<usize>, first_frequency: usize, sign: f64| {
            let entry = |(row, column): (usize, usize)| {
                let position = (own.start + column) as f64 - (points as f64 - 1.0) / 2.0;
                let angle = TAU * (first_frequency + row * folds) as f64 * position / period as f64;
                (sign * [angle.cos(), angle.sin()][part]) as f32
            };
            let table = Array2::from_shape_fn(((frequencies - first_frequency).div_ceil(folds), own.len()), entry);
            Block { table, points: own, first_frequency, part }
        };
        let mut blocks = Vec::new();
        for (part, half) in halves(0..points).into_iter().enumerate() {
            if folds == 1 {
                blocks.push(block(part, half, 0, 1.0));
            } else {
                // About the middle of a half, cosines of even frequency and sines of odd frequency are even.
                let [sums, differences] = halves(half);
                blocks.extend([block(part, sums, part, 1.0), block(part, differences, 1 - part, -1.0)]);
            }
        }
        Self { points, frequencies, folds, blocks }
    }

    pub fn points(&self) -> usize {
        self.points
    }

    pub fn frequencies(&self) -> usize {
        self.frequencies
    }

    /// The multiply-adds of one transform of one channel.
    pub fn products(&self) -> usize {
        self.blocks.iter().map(|block| block.table.len()).sum()
    }

    /// Transforms a (point, width) signal, which it overwrites.
    pub fn analyse(&self, isa: Isa, signal: &mut [f32], mut coefficients: ArrayViewMut2<f32>) {
        let width = coefficients.ncols() / 2;
        self.fold(isa, signal, width, false);
        for block in &self.blocks {
            let (offset, shape) = self.place(block, coefficients.view());
            // SAFETY: a part of the coefficients, which are borrowed.
            let own = unsafe { ArrayViewMut2::from_shape_ptr(shape, coefficients.as_mut_ptr().wrapping_add(offset)) };
            let points = &signal[block.points.start * width..];
            matmul(isa, own, Start::Zero, block.table.view(), matrix(points, block.points.len(), width));
        }
    }

    /// The transpose of [`Self::analyse`].
    pub fn synthesise(&self, isa: Isa, coefficients: ArrayView2<f32>, signal: &mut [f32]) {
        let width = coefficients.ncols() / 2;
        for block in &self.blocks {
            let (offset, shape) = self.place(block, coefficients);
            // SAFETY: a part of the coefficients, which are borrowed.
            let own = unsafe { ArrayView2::from_shape_ptr(shape, coefficients.as_ptr().wrapping_add(offset)) };
            let points = &mut signal[block.points.start * width..];
            matmul(isa, matrix_mut(points, block.points.len(), width), Start::Zero, block.table.t(), own);
        }
        self.fold(isa, signal, width, true);
    }

    fn fold(&self, isa: Isa, signal: &mut [f32], width: usize, transposed: bool) {
        if self.folds == 2 { fold_twice(isa, signal, width, transposed) } else { fold(isa, signal, width) }
    }

    /// Where a block's coefficients lie among all. ndarray's own slicing costs as much as a small product.
    #[inline]
    fn place(&self, block: &Block, coefficients: ArrayView2<f32>) -> (usize, StrideShape<Ix2>) {
        let (width, pitch) = (coefficients.ncols() / 2, coefficients.strides()[0]);
        assert!(coefficients.nrows() == self.frequencies && pitch >= 0 && coefficients.strides()[1] == 1);
        let shape = (block.table.nrows(), width).strides((self.folds * pitch as usize, 1));
        (block.first_frequency * pitch as usize + block.part * width, shape)
    }
}

/// Where a fold leaves the sums, and the differences.
fn halves(points: Range<usize>) -> [Range<usize>; 2] {
    let middle = points.start + points.len().div_ceil(2);
    [points.start..middle, middle..points.end]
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
