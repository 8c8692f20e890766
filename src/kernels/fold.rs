//! Folding rows onto their mirror images, which leaves their sum in the nearer row and their difference in the farther.

use pulp::{MemMask, Simd, WithSimd};

use super::{Isa, first_lanes, load, store};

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
        let (len, start) = (signal.len(), signal.as_mut_ptr());
        for group in 0..groups {
            let mut rows = [start; N];
            for (pointer, row) in rows.iter_mut().zip(rows_of(group)) {
                assert!((row + 1) * width <= len);
                *pointer = start.wrapping_add(row * width);
            }
            // SAFETY: each row lies inside the signal, and the mask ends with a row.
            unsafe {
                for at in (0..whole).step_by(S::F32_LANES) {
                    fold_lanes(simd, (rows, at), pairs(), None);
                }
                if whole < width {
                    fold_lanes(simd, (rows, whole), pairs(), Some(mask));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn fold_lanes<S: Simd, const N: usize, const M: usize>(
    simd: S,
    (rows, at): ([*mut f32; N], usize),
    pairs: [(usize, usize); M],
    mask: Option<MemMask<S::m32s>>,
) {
    let mut values = [simd.splat_f32s(0.0); N];
    // SAFETY: the caller vouches for these lanes of each row.
    unsafe {
        for row in 0..N {
            values[row] = load(simd, rows[row].add(at), mask);
        }
        for (near, far) in pairs {
            (values[near], values[far]) =
                (simd.add_f32s(values[near], values[far]), simd.sub_f32s(values[near], values[far]));
        }
        for row in 0..N {
            store(simd, rows[row].add(at), mask, values[row]);
        }
    }
}
