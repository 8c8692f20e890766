//! From the real coefficients that the transforms give to one complex mode, and back.
//!
//! Along each of time and rows, the mode at `±k` is `part 0 ± i · part 1`. So four complex
//! coefficients, laid out as (time frequency, part, row frequency, part, complex, channel), make up
//! the four modes that differ only in their signs.

use num_complex::Complex32;
use pulp::{Simd, WithSimd};

use super::{Isa, first_lanes};

/// One signed pair of frequencies.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    /// The coefficients with (time, row) parts (0, 0), (0, 1), (1, 0) and (1, 1).
    places: [usize; 4],
    time_sign: f32,
    row_sign: f32,
}

impl Mode {
    #[inline]
    pub fn new(time: i64, row: i64, row_reach: usize) -> Self {
        let first = (2 * time.unsigned_abs() as usize * row_reach + row.unsigned_abs() as usize) * 2;
        Self {
            places: [first, first + 1, first + 2 * row_reach, first + 2 * row_reach + 1],
            time_sign: time.signum() as f32,
            row_sign: row.signum() as f32,
        }
    }

    /// Writes `factor` times the mode's channels as the real matrix `[re, -im; im, re]`.
    pub fn gather(self, isa: Isa, factor: Complex32, spectrum: &[f32], matrix: &mut [f32]) {
        let width = matrix.len() / 4;
        assert!((self.places[3] + 1) * 2 * width <= spectrum.len());
        isa.arch.dispatch(Gather { mode: self, factor, spectrum, matrix, width });
    }

    /// Adds `factor` times the mode with these (complex, channel) values: the transpose of gathering.
    pub fn scatter(self, isa: Isa, factor: Complex32, values: &[f32], spectrum: &mut [f32]) {
        let width = values.len() / 2;
        assert!((self.places[3] + 1) * 2 * width <= spectrum.len());
        isa.arch.dispatch(Scatter { mode: self, factor, values, spectrum, width });
    }

    /// Each coefficient's place, its sign, and whether it is also multiplied by `i`.
    #[inline(always)]
    fn terms(self) -> [(usize, f32, bool); 4] {
        let (time, row, [a, b, c, d]) = (self.time_sign, self.row_sign, self.places);
        [(a, 1.0, false), (b, row, true), (c, time, true), (d, -time * row, false)]
    }
}

#[inline(always)]
fn times<S: Simd>(simd: S, factor: Complex32, [re, im]: [S::f32s; 2]) -> [S::f32s; 2] {
    let (a, b) = (simd.splat_f32s(factor.re), simd.splat_f32s(factor.im));
    [simd.negate_mul_add_e_f32s(b, im, simd.mul_f32s(a, re)), simd.mul_add_e_f32s(b, re, simd.mul_f32s(a, im))]
}

struct Gather<'a> {
    mode: Mode,
    factor: Complex32,
    spectrum: &'a [f32],
    matrix: &'a mut [f32],
    width: usize,
}

impl WithSimd for Gather<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for channel in (0..self.width).step_by(S::F32_LANES) {
            let mask = first_lanes(simd, self.width - channel);
            let (mut re, mut im) = (simd.splat_f32s(0.0), simd.splat_f32s(0.0));
            // SAFETY: `gather` checked the last place, and the mask ends at the last channel.
            unsafe {
                for (place, sign, turned) in self.mode.terms() {
                    let from = self.spectrum.as_ptr().add(place * 2 * self.width + channel);
                    let z = (simd.mask_load_ptr_f32s(mask, from), simd.mask_load_ptr_f32s(mask, from.add(self.width)));
                    let z = if turned { (simd.neg_f32s(z.1), z.0) } else { z };
                    re = simd.mul_add_e_f32s(simd.splat_f32s(sign), z.0, re);
                    im = simd.mul_add_e_f32s(simd.splat_f32s(sign), z.1, im);
                }
                let [re, im] = times(simd, self.factor, [re, im]);
                for (part, value) in [re, simd.neg_f32s(im), im, re].into_iter().enumerate() {
                    simd.mask_store_ptr_f32s(mask, self.matrix.as_mut_ptr().add(part * self.width + channel), value);
                }
            }
        }
    }
}

struct Scatter<'a> {
    mode: Mode,
    factor: Complex32,
    values: &'a [f32],
    spectrum: &'a mut [f32],
    width: usize,
}

impl WithSimd for Scatter<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for channel in (0..self.width).step_by(S::F32_LANES) {
            let mask = first_lanes(simd, self.width - channel);
            // SAFETY: `scatter` checked the last place, and the mask ends at the last channel.
            unsafe {
                let from = self.values.as_ptr().add(channel);
                let z = [simd.mask_load_ptr_f32s(mask, from), simd.mask_load_ptr_f32s(mask, from.add(self.width))];
                let z = times(simd, self.factor, z);
                for (place, sign, turned) in self.mode.terms() {
                    let factor = simd.splat_f32s(sign);
                    for (part, value) in (if turned { [z[1], simd.neg_f32s(z[0])] } else { z }).into_iter().enumerate()
                    {
                        let to = self.spectrum.as_mut_ptr().add((place * 2 + part) * self.width + channel);
                        simd.mask_store_ptr_f32s(
                            mask,
                            to,
                            simd.mul_add_e_f32s(factor, value, simd.mask_load_ptr_f32s(mask, to)),
                        );
                    }
                }
            }
        }
    }
}
