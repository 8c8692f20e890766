//! A matrix product with few columns, as dot products.

use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::{Simd, WithSimd};

use super::{Isa, Start, first_lanes};

/// Dot products in flight, to hide the latency of each.
const ROWS: usize = 4;

/// `out = start + a · b`, where the shapes agree and the rows of `a` and columns of `b` are contiguous.
#[inline(never)]
pub(super) fn dots(isa: Isa, mut out: ArrayViewMut2<f32>, start: Start, a: ArrayView2<f32>, b: ArrayView2<f32>) {
    isa.arch.dispatch(Dots { out: out.view_mut(), start, a: a.view(), b: b.view() });
}

struct Dots<'a> {
    out: ArrayViewMut2<'a, f32>,
    start: Start<'a>,
    a: ArrayView2<'a, f32>,
    b: ArrayView2<'a, f32>,
}

impl WithSimd for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for row in (0..self.a.nrows()).step_by(ROWS) {
            let mut column = 0;
            while column < self.b.ncols() {
                column += match (self.b.ncols() - column, S::REGISTER_COUNT >= 32) {
                    (4.., true) => self.tile::<S, 4>(simd, row, column),
                    (2.., _) => self.tile::<S, 2>(simd, row, column),
                    _ => self.tile::<S, 1>(simd, row, column),
                };
            }
        }
    }
}

impl Dots<'_> {
    /// Fills the tile that begins here, and returns its width. The wider, the fewer loads for each product.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant ranges unroll, and keep the sums in registers")]
    fn tile<S: Simd, const COLUMNS: usize>(&mut self, simd: S, first: usize, column: usize) -> usize {
        let ((rows, depth), (keep, bias)) = (self.a.dim(), self.start.parts());
        let whole = depth - depth % S::F32_LANES;
        let (mut a, mut b) = ([self.a.as_ptr(); ROWS], [self.b.as_ptr(); COLUMNS]);
        for r in 0..ROWS {
            // A last, short block repeats its last row.
            a[r] = a[r].wrapping_offset((first + r).min(rows - 1) as isize * self.a.strides()[0]);
        }
        for c in 0..COLUMNS {
            b[c] = b[c].wrapping_offset((column + c) as isize * self.b.strides()[1]);
        }
        let mut sums = [[simd.splat_f32s(0.0); ROWS]; COLUMNS];
        // SAFETY: each of `a` and `b` starts `depth` contiguous values.
        unsafe {
            for at in (0..whole).step_by(S::F32_LANES) {
                for c in 0..COLUMNS {
                    let factor = b[c].add(at).cast::<S::f32s>().read_unaligned();
                    for r in 0..ROWS {
                        sums[c][r] =
                            simd.mul_add_e_f32s(factor, a[r].add(at).cast::<S::f32s>().read_unaligned(), sums[c][r]);
                    }
                }
            }
            if whole < depth {
                let mask = first_lanes(simd, depth - whole);
                for c in 0..COLUMNS {
                    let factor = simd.mask_load_ptr_f32s(mask, b[c].add(whole));
                    for r in 0..ROWS {
                        sums[c][r] =
                            simd.mul_add_e_f32s(factor, simd.mask_load_ptr_f32s(mask, a[r].add(whole)), sums[c][r]);
                    }
                }
            }
        }
        for c in 0..COLUMNS {
            let bias = bias.map_or(0.0, |bias| bias[column + c]);
            for r in 0..ROWS {
                if let Some(out) = self.out.get_mut((first + r, column + c)) {
                    *out = simd.reduce_sum_f32s(sums[c][r]) + bias + if keep { *out } else { 0.0 };
                }
            }
        }
        COLUMNS
    }
}
