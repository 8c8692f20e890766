//! The matrix product behind every transform, mixing step and linear layer.
//!
//! The operands are small and already in cache, so nothing is packed: a tile of the result stays
//! in registers while entries of `a` are broadcast against rows of `b`.

use std::marker::PhantomData;

use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::{MemMask, Simd, WithSimd};

use super::dots::dots;
use super::pairs::{Entries, Floats, Widened};
use super::{Isa, Precision, first_lanes, load, prefetch, store};

/// How many floats ahead of its use `a` is fetched. Activations come from main memory, in rows too
/// short for the processor to see the pattern.
const READ_AHEAD: usize = 1024;
/// The same for `b`, where `a` has so few rows that the product waits for `b`: the spectral weights.
const STREAM_AHEAD: usize = 2048;

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// Nothing.
    Zero,
    /// What the output holds.
    Output,
    /// This row, in every row.
    Bias(&'a [f32]),
    /// Both.
    OutputAndBias(&'a [f32]),
}

impl<'a> Start<'a> {
    /// Whether the output is kept, and the bias.
    #[inline(always)]
    pub(super) fn parts(self) -> (bool, Option<&'a [f32]>) {
        match self {
            Self::Zero => (false, None),
            Self::Output => (true, None),
            Self::Bias(bias) => (false, Some(bias)),
            Self::OutputAndBias(bias) => (true, Some(bias)),
        }
    }
}

/// `out = start + a · b`. `a` may have any strides; the rows of `out` are contiguous,
/// and so are the rows of `b` or, for a narrow `b`, its columns and the rows of `a`.
///
/// # Panics
/// If the shapes do not agree, or those rows are not contiguous.
#[inline]
pub fn matmul(isa: Isa, out: ArrayViewMut2<f32>, start: Start, a: ArrayView2<f32>, b: ArrayView2<f32>) {
    matmul_in(Precision::F32, isa, out, start, a, b);
}

/// The same, where in bf16 `a` and `b` hold [pairs](super::pairs) and the rows of `b` are contiguous.
#[inline]
pub(super) fn matmul_in(
    precision: Precision,
    isa: Isa,
    mut out: ArrayViewMut2<f32>,
    start: Start,
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
) {
    let ((rows, depth), columns) = (a.dim(), b.ncols());
    assert!(b.nrows() == depth && out.dim() == (rows, columns), "{:?} = {:?} x {:?}", out.dim(), a.dim(), b.dim());
    if out.is_empty() {
        return;
    }
    // The stride along an axis of one entry means nothing.
    let is_by_columns = if depth == 1 {
        b.strides()[0] == 1 || b.strides()[1] != 1
    } else {
        depth > 0 && b.strides()[0] == 1 && a.strides()[1] == 1
    };
    if is_by_columns && precision == Precision::F32 {
        return dots(isa, out, start, a, b);
    }
    assert!(columns == 1 || (out.strides()[1] == 1 && (depth == 0 || b.strides()[1] == 1)), "rows must be contiguous");
    let (out_row, out) = (out.strides()[0], out.as_mut_ptr());
    let (keep, bias) = start.parts();
    let bias = bias.map(|bias| bias[..columns].as_ptr());
    let (a_row, a_column, b_row) = (a.strides()[0], a.strides()[1], b.strides()[0]);
    let (a, b) = (a.as_ptr(), b.as_ptr());
    Product { rows, depth, columns, a, a_row, a_column, b, b_row, out, out_row, keep, bias }.run(isa, precision);
}

/// Operands whose pointers and strides are valid for the stated sizes.
struct Product {
    rows: usize,
    depth: usize,
    columns: usize,
    a: *const f32,
    a_row: isize,
    a_column: isize,
    b: *const f32,
    b_row: isize,
    out: *mut f32,
    out_row: isize,
    keep: bool,
    bias: Option<*const f32>,
}

struct Of<'a, E>(&'a Product, PhantomData<E>);

impl<E: Entries> WithSimd for Of<'_, E> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        self.0.panels::<S, E>(simd);
    }
}

impl Product {
    /// Not inlined, so that there is one copy of the tiles.
    #[inline(never)]
    fn run(&self, isa: Isa, precision: Precision) {
        match (precision, isa.arch) {
            (Precision::F32, arch) => arch.dispatch(Of::<Floats>(self, PhantomData)),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the processor has these instructions.
            (Precision::Bf16, pulp::Arch::V4(simd)) if isa.has_bf16() => unsafe { self.run_native(simd) },
            (Precision::Bf16, arch) => arch.dispatch(Of::<Widened>(self, PhantomData)),
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bf16,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt")]
    fn run_native(&self, simd: pulp::x86::V4) {
        self.panels::<_, super::pairs::Native>(simd);
    }

    #[inline(always)]
    fn panels<S: Simd, E: Entries>(&self, simd: S) {
        let lanes = S::F32_LANES;
        let mask = first_lanes(simd, self.columns % lanes);
        let mut column = 0;
        while column < self.columns {
            let left = self.columns - column;
            // SAFETY: each panel is no wider than the columns that are left; the mask covers the last few.
            let vectors = unsafe {
                // Tiles are as large as the registers allow, and hold at least the eight accumulators
                // that keep two FMA units busy. One vector across needs a load for each product, so five go as 3 + 2.
                match (left.div_ceil(lanes), left.is_multiple_of(lanes), S::REGISTER_COUNT >= 32) {
                    (1, true, _) => self.panel::<S, E, 8, 1, false>(simd, column, mask),
                    (1, false, _) => self.panel::<S, E, 8, 1, true>(simd, column, mask),
                    (2, true, true) => self.panel::<S, E, 8, 2, false>(simd, column, mask),
                    (2, false, _) => self.panel::<S, E, 6, 2, true>(simd, column, mask),
                    (3, false, true) => self.panel::<S, E, 6, 3, true>(simd, column, mask),
                    (4, false, true) => self.panel::<S, E, 6, 4, true>(simd, column, mask),
                    (3 | 5, _, true) => self.panel::<S, E, 6, 3, false>(simd, column, mask),
                    (_, _, true) => self.panel::<S, E, 6, 4, false>(simd, column, mask),
                    (3, true, false) => self.panel::<S, E, 4, 3, false>(simd, column, mask),
                    (_, _, false) => self.panel::<S, E, 6, 2, false>(simd, column, mask),
                }
            };
            column += vectors * lanes;
        }
    }

    /// All rows of `VECTORS` vectors of columns, the last of which may be masked. Returns `VECTORS`.
    #[inline(always)]
    unsafe fn panel<S: Simd, E: Entries, const ROWS: usize, const VECTORS: usize, const MASKED: bool>(
        &self,
        simd: S,
        column: usize,
        mask: MemMask<S::m32s>,
    ) -> usize {
        let mut row = 0;
        while row < self.rows {
            // SAFETY: each tile is no taller than the rows that are left.
            row += unsafe {
                match self.rows - row {
                    // Two tiles of four are faster than one of six and one of two.
                    left if left >= ROWS && left != ROWS + 2 => {
                        self.tile::<S, E, ROWS, VECTORS, MASKED>(simd, row, column, mask)
                    }
                    5 if ROWS > 5 => self.tile::<S, E, 5, VECTORS, MASKED>(simd, row, column, mask),
                    4.. => self.tile::<S, E, 4, VECTORS, MASKED>(simd, row, column, mask),
                    2.. => self.tile::<S, E, 2, VECTORS, MASKED>(simd, row, column, mask),
                    _ => self.tile::<S, E, 1, VECTORS, MASKED>(simd, row, column, mask),
                }
            };
        }
        VECTORS
    }

    /// One tile, which must lie inside the output. Returns `ROWS`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant ranges unroll, and keep the sums in registers")]
    unsafe fn tile<S: Simd, E: Entries, const ROWS: usize, const VECTORS: usize, const MASKED: bool>(
        &self,
        simd: S,
        row: usize,
        column: usize,
        mask: MemMask<S::m32s>,
    ) -> usize {
        let lanes = S::F32_LANES;
        let zero = simd.splat_f32s(0.0);
        let mut sums = [[zero; VECTORS]; ROWS];
        let mut masks = [None; VECTORS];
        masks[VECTORS - 1] = MASKED.then_some(mask);
        // SAFETY: `matmul` checked the shapes, so a tile inside the output has its rows in `a` and its
        // columns in `b` and `bias`. Pointers that step past the last depth are never read.
        unsafe {
            if let Some(bias) = self.bias {
                for v in 0..VECTORS {
                    sums[0][v] = load(simd, bias.add(column + v * lanes), masks[v]);
                }
                sums = [sums[0]; ROWS];
            }
            if self.keep {
                for r in 0..ROWS {
                    let from = self.out.offset((row + r) as isize * self.out_row).add(column);
                    for v in 0..VECTORS {
                        sums[r][v] = simd.add_f32s(sums[r][v], load(simd, from.add(v * lanes), masks[v]));
                    }
                }
            }
            let mut a = self.a.wrapping_offset(row as isize * self.a_row);
            let mut b = self.b.wrapping_add(column);
            let mut ahead = a.wrapping_add(READ_AHEAD);
            let mut offsets = [0; ROWS];
            for r in 1..ROWS {
                offsets[r] = opaque(r as isize * self.a_row * size_of::<f32>() as isize);
            }
            for _ in 0..self.depth {
                let mut across = [zero; VECTORS];
                for v in 0..VECTORS {
                    across[v] = load(simd, b.add(v * lanes), masks[v]);
                }
                for r in 0..ROWS {
                    let factor = simd.splat_f32s(*a.byte_offset(offsets[r]));
                    for v in 0..VECTORS {
                        sums[r][v] = E::accumulate(simd, factor, across[v], sums[r][v]);
                    }
                }
                if ROWS <= 2 {
                    for v in 0..VECTORS {
                        prefetch(b.wrapping_add(STREAM_AHEAD + v * lanes));
                    }
                } else if VECTORS > 1 {
                    prefetch(ahead);
                    ahead = ahead.wrapping_add(ROWS);
                }
                a = a.wrapping_offset(self.a_column);
                b = b.wrapping_offset(self.b_row);
            }
            for r in 0..ROWS {
                let to = self.out.offset((row + r) as isize * self.out_row).add(column);
                for v in 0..VECTORS {
                    store(simd, to.add(v * lanes), masks[v], sums[r][v]);
                }
            }
        }
        ROWS
    }
}

/// Hides a value's origin from the optimiser, which would otherwise reach each row of `a` by adding
/// to the one before: a chain that takes longer than the products.
#[inline(always)]
fn opaque(mut value: isize) -> isize {
    // SAFETY: no instruction is emitted.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    value
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, s};
    use proptest::prelude::*;

    use super::super::pairs::pack;
    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        /// Small integers, so that every order of summation gives the same floats.
        #[test]
        fn equals_the_definition_and_stays_inside_its_output(
            rows in 0..23usize, depth in 0..40usize, columns in 0..150usize, start in 0..4usize, transposed in 0..3usize,
        ) {
            let entries = |(i, j): (usize, usize)| ((7 * i + 3 * j) % 11) as f32 - 5.0;
            let (a, b) = (Array2::from_shape_fn((rows, depth), entries), Array2::from_shape_fn((depth, columns), entries));
            let [a_transposed, b_transposed] = [&a, &b].map(|matrix| matrix.t().as_standard_layout().into_owned());
            let bias: Vec<f32> = (0..columns).map(|j| j as f32).collect();
            let expected = Array2::from_shape_fn((rows + 1, columns + 3), |(i, j)| match i < rows && j < columns {
                true => [0.0, 9.0, bias[j], 9.0 + bias[j]][start] + (0..depth).map(|k| a[[i, k]] * b[[k, j]]).sum::<f32>(),
                false => 9.0,
            });
            for isa in Isa::available() {
                let mut out = Array2::from_elem(expected.dim(), 9.0);
                let (a, b) = [(a.view(), b.view()), (a_transposed.t(), b.view()), (a.view(), b_transposed.t())][transposed];
                let start = [Start::Zero, Start::Output, Start::Bias(&bias), Start::OutputAndBias(&bias)][start];
                matmul(isa, out.slice_mut(s![..rows, ..columns]), start, a, b);
                prop_assert_eq!(&out, &expected, "{}", isa.name());

                if depth > 0 && depth % 2 == 0 && rows * columns > 0 && transposed == 0 {
                    let (mut a_pairs, mut b_pairs) = (Array2::zeros((rows, depth / 2)), Array2::zeros((depth / 2, columns)));
                    pack(isa, a_pairs.as_slice_mut().unwrap(), a.as_slice().unwrap(), depth);
                    pack(isa, b_pairs.as_slice_mut().unwrap(), b.as_slice().unwrap(), depth * columns);
                    out.fill(9.0);
                    matmul_in(Precision::Bf16, isa, out.slice_mut(s![..rows, ..columns]), start, a_pairs.view(), b_pairs.view());
                    prop_assert_eq!(&out, &expected, "bf16 on {}", isa.name());
                }
            }
        }
    }
}
