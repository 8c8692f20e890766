//! Folding rows onto their mirror images, which leaves their sum in the nearer row and their difference in the farther.

use pulp::{MemMask, Simd, WithSimd};

use super::{Isa, first_lanes, load, store};

/// A loop along so short a row would cost more than its work, so the inner one goes down the rows.
const FEW_VECTORS: usize = 4;

/// Folds a (row, width) signal. A middle row stays.
pub(super) fn fold(isa: Isa, signal: &mut [f32], width: usize) {
    let rows = signal.len() / width;
    isa.arch.dispatch(Fold {
        signal,
        width,
        groups: rows / 2,
        rows_of: |row| [row, rows - 1 - row],
        pairs: || [(0, 1)],
    });
}

/// Folds an even number of rows and then each half, in one pass; `transposed`, the halves first.
pub(super) fn fold_twice(isa: Isa, signal: &mut [f32], width: usize, transposed: bool) {
    let half = signal.len() / width / 2;
    let (groups, rows_of) = (half / 2, |row| [row, half - 1 - row, half + row, 2 * half - 1 - row]);
    match transposed {
        false => isa.arch.dispatch(Fold { signal, width, groups, rows_of, pairs: || [(0, 3), (1, 2), (0, 1), (2, 3)] }),
        true => isa.arch.dispatch(Fold { signal, width, groups, rows_of, pairs: || [(0, 1), (2, 3), (0, 3), (1, 2)] }),
    }
    isa.arch.dispatch(Fold {
        signal,
        width,
        groups: half % 2,
        rows_of: |_| [groups, half + groups],
        pairs: || [(0, 1)],
    });
}

/// Takes each of `groups` groups of rows through `pairs`. As a closure those are constants, and the rows stay in registers.
struct Fold<'a, Rows, Pairs> {
    signal: &'a mut [f32],
    width: usize,
    groups: usize,
    rows_of: Rows,
    pairs: Pairs,
}

impl<Rows, Pairs, const N: usize, const M: usize> WithSimd for Fold<'_, Rows, Pairs>
where
    Rows: Fn(usize) -> [usize; N],
    Pairs: Fn() -> [(usize, usize); M],
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { signal, width, groups, rows_of, pairs } = self;
        let (whole, mask) = (width - width % S::F32_LANES, first_lanes(simd, width % S::F32_LANES));
        let Some(last) = groups.checked_sub(1) else { return };
        assert!(rows_of(0).into_iter().chain(rows_of(last)).all(|row| (row + 1) * width <= signal.len()));
        let start = signal.as_mut_ptr();
        // SAFETY: rows move evenly from the first group to the last, whose rows lie inside the signal. The mask ends with a row.
        unsafe {
            if whole / S::F32_LANES > FEW_VECTORS {
                for group in 0..groups {
                    for at in (0..whole).step_by(S::F32_LANES) {
                        fold_lanes(simd, (start.add(at), rows_of(group), width), pairs(), None);
                    }
                }
            } else {
                for at in (0..whole).step_by(S::F32_LANES) {
                    for group in 0..groups {
                        fold_lanes(simd, (start.add(at), rows_of(group), width), pairs(), None);
                    }
                }
            }
            if whole < width {
                // A load has to wait for a store that it overlaps, even in masked lanes, so neighbours are kept apart.
                let apart = S::F32_LANES.div_ceil(width);
                for first in 0..apart {
                    for group in (first..groups).step_by(apart) {
                        fold_lanes(simd, (start.add(whole), rows_of(group), width), pairs(), Some(mask));
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn fold_lanes<S: Simd, const N: usize, const M: usize>(
    simd: S,
    (start, rows, width): (*mut f32, [usize; N], usize),
    pairs: [(usize, usize); M],
    mask: Option<MemMask<S::m32s>>,
) {
    let mut values = [simd.splat_f32s(0.0); N];
    // SAFETY: the caller vouches for these lanes of each row.
    unsafe {
        for row in 0..N {
            values[row] = load(simd, start.add(rows[row] * width), mask);
        }
        for (near, far) in pairs {
            (values[near], values[far]) =
                (simd.add_f32s(values[near], values[far]), simd.sub_f32s(values[near], values[far]));
        }
        for row in 0..N {
            store(simd, start.add(rows[row] * width), mask, values[row]);
        }
    }
}
