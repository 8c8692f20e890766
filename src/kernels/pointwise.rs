//! Kernels that touch each value once.

use pulp::{Simd, WithSimd};

use super::Isa;

/// Beyond this the normal distribution function is 0 or 1 in f32.
const TAIL: f32 = 5.4;

// Φ(x) = 1/2 + x P(x²) / Q(x²): a minimax fit on |x| ≤ TAIL, within 9e-8. Highest power first.
const P: [f32; 5] = [6.762_473_7e-6, 3.730_876_8e-4, 5.906_225e-3, 5.489_858_6e-2, 0.398_941_73];
const Q: [f32; 6] = [5.633_735_3e-7, 1.338_758_3e-4, 3.046_559_6e-3, 4.053_246e-2, 0.304_267_94, 1.0];

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, coefficients: &[f32; N], x: S::f32s) -> S::f32s {
    let mut sum = simd.splat_f32s(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = simd.mul_add_e_f32s(sum, x, simd.splat_f32s(coefficient));
    }
    sum
}

/// The coefficients of `(lowest + 2 s d/ds)` applied to a polynomial in `s`.
const fn weighted<const N: usize>(mut coefficients: [f32; N], lowest: usize) -> [f32; N] {
    let mut index = 0;
    while index < N {
        coefficients[index] *= (lowest + 2 * (N - 1 - index)) as f32;
        index += 1;
    }
    coefficients
}

/// `x` kept above the lower tail, and between both tails.
#[inline(always)]
fn limited<S: Simd>(simd: S, x: S::f32s) -> (S::f32s, S::f32s) {
    // Not `max`, which on some processors would turn a NaN into a plausible number.
    let floor = simd.splat_f32s(-TAIL);
    let floored = simd.select_f32s(simd.less_than_f32s(x, floor), floor, x);
    (floored, simd.min_f32s(simd.splat_f32s(TAIL), floored))
}

#[inline(always)]
fn gelu_lanes<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let (floored, clamped) = limited(simd, x);
    let square = simd.mul_f32s(clamped, clamped);
    let ratio = simd.div_f32s(polynomial(simd, &P, square), polynomial(simd, &Q, square));
    simd.mul_f32s(floored, simd.mul_add_e_f32s(clamped, ratio, simd.splat_f32s(0.5)))
}

/// GELU, and its slope Φ + x Φ', with Φ' from the same fit.
#[inline(always)]
fn gelu_and_slope_lanes<S: Simd>(simd: S, x: S::f32s) -> (S::f32s, S::f32s) {
    let (floored, clamped) = limited(simd, x);
    let square = simd.mul_f32s(clamped, clamped);
    let inverse = simd.div_f32s(simd.splat_f32s(1.0), polynomial(simd, &Q, square));
    let ratio = simd.mul_f32s(polynomial(simd, &P, square), inverse);
    let distribution = simd.mul_add_e_f32s(clamped, ratio, simd.splat_f32s(0.5));
    let (above, below) =
        (polynomial(simd, &const { weighted(P, 1) }, square), polynomial(simd, &const { weighted(Q, 0) }, square));
    let density = simd.mul_f32s(simd.negate_mul_add_e_f32s(ratio, below, above), inverse);
    (simd.mul_f32s(floored, distribution), simd.mul_add_e_f32s(clamped, density, distribution))
}

/// As [`gelu`], and writes the slope at each `x`.
pub(super) fn gelu_with_slope(isa: Isa, values: &mut [f32], slopes: &mut [f32]) {
    struct WithSlope<'a>(&'a mut [f32], &'a mut [f32]);

    impl WithSimd for WithSlope<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let ((vectors, tail), (slopes, tail_slopes)) = (S::as_mut_simd_f32s(self.0), S::as_mut_simd_f32s(self.1));
            for (x, slope) in vectors.iter_mut().zip(slopes) {
                (*x, *slope) = gelu_and_slope_lanes(simd, *x);
            }
            if !tail.is_empty() {
                let (result, slope) = gelu_and_slope_lanes(simd, simd.partial_load_f32s(tail));
                simd.partial_store_f32s(tail, result);
                simd.partial_store_f32s(tail_slopes, slope);
            }
        }
    }

    isa.arch.dispatch(WithSlope(values, slopes));
}

/// Replaces each `x` by `x Φ(x)`, the erf form of GELU.
pub fn gelu(isa: Isa, values: &mut [f32]) {
    struct Gelu<'a>(&'a mut [f32]);

    impl WithSimd for Gelu<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let (vectors, tail) = S::as_mut_simd_f32s(self.0);
            for x in vectors {
                *x = gelu_lanes(simd, *x);
            }
            if !tail.is_empty() {
                let result = gelu_lanes(simd, simd.partial_load_f32s(tail));
                simd.partial_store_f32s(tail, result);
            }
        }
    }

    isa.arch.dispatch(Gelu(values));
}

/// Replaces each row and its mirror image by their sum and their difference. A middle row stays.
pub(super) fn fold(isa: Isa, rows: &mut [f32], width: usize) {
    let pairs = rows.len() / width / 2;
    let (front, back) = rows.split_at_mut(pairs * width);
    isa.arch.dispatch(Fold { front, back, width });
}

struct Fold<'a> {
    front: &'a mut [f32],
    back: &'a mut [f32],
    width: usize,
}

impl WithSimd for Fold<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for (near, far) in self.front.chunks_exact_mut(self.width).zip(self.back.rchunks_exact_mut(self.width)) {
            let ((near, near_tail), (far, far_tail)) = (S::as_mut_simd_f32s(near), S::as_mut_simd_f32s(far));
            for (near, far) in near.iter_mut().zip(far) {
                (*near, *far) = (simd.add_f32s(*near, *far), simd.sub_f32s(*near, *far));
            }
            for (near, far) in near_tail.iter_mut().zip(far_tail) {
                (*near, *far) = (*near + *far, *near - *far);
            }
        }
    }
}

/// `out *= x`.
pub(super) fn multiply(isa: Isa, out: &mut [f32], x: &[f32]) {
    isa.arch.dispatch(
        #[inline(always)]
        || {
            for (out, x) in out.iter_mut().zip(x) {
                *out *= x
            }
        },
    );
}

/// `out += x`.
pub(super) fn add(isa: Isa, out: &mut [f32], x: &[f32]) {
    isa.arch.dispatch(
        #[inline(always)]
        || {
            for (out, x) in out.iter_mut().zip(x) {
                *out += x
            }
        },
    );
}

/// A matrix, or one row that stands for all of its rows.
pub(super) enum Rows<T> {
    Each(T),
    Same(T),
}

/// `out += a * b`, value by value, on rows of `width`.
pub(super) fn add_products(isa: Isa, out: Rows<&mut [f32]>, a: Rows<&[f32]>, b: &[f32], width: usize) {
    struct AddProducts<'a>((&'a mut [f32], usize), (&'a [f32], usize), &'a [f32], usize);

    impl WithSimd for AddProducts<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self((out, out_pitch), (a, a_pitch), b, width) = self;
            for (row, b) in b.chunks_exact(width).enumerate() {
                let (out, out_tail) = S::as_mut_simd_f32s(&mut out[row * out_pitch..][..width]);
                let ((a, a_tail), (b, b_tail)) = (S::as_simd_f32s(&a[row * a_pitch..][..width]), S::as_simd_f32s(b));
                for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                    *out = simd.mul_add_e_f32s(a, b, *out);
                }
                for ((out, a), b) in out_tail.iter_mut().zip(a_tail).zip(b_tail) {
                    *out += a * b;
                }
            }
        }
    }

    fn pitched<T>(rows: Rows<T>, width: usize) -> (T, usize) {
        match rows {
            Rows::Each(values) => (values, width),
            Rows::Same(row) => (row, 0),
        }
    }
    isa.arch.dispatch(AddProducts(pitched(out, width), pitched(a, width), b, width));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gelu_is_within_rounding_of_the_erf_form() {
        let x: Vec<f32> = (-8000..=8000).map(|step| step as f32 / 1000.0).chain([-1e30, -1e4, 1e4, 1e30]).collect();
        for isa in Isa::available() {
            let mut out = x.clone();
            gelu(isa, &mut out);
            for (&x, &found) in x.iter().zip(&out) {
                let exact = f64::from(x) * (1.0 + candle_core::cpu::erf::erf_f64(f64::from(x) / 2f64.sqrt())) / 2.0;
                // Φ is good to a few steps of f32, and x multiplies its error.
                let allowed = 3e-7 * f64::from(x.max(-TAIL).abs());
                assert!(
                    (f64::from(found) - exact).abs() <= allowed,
                    "{}: gelu({x}) = {found}, not {exact}",
                    isa.name()
                );
            }
        }
    }

    #[test]
    fn the_slope_is_that_of_the_erf_form() {
        let x: Vec<f32> = (-8000..=8000).map(|step| step as f32 / 1000.0).collect();
        for isa in Isa::available() {
            let mut slopes = x.clone();
            gelu_with_slope(isa, &mut x.clone(), &mut slopes);
            for (x, &found) in x.iter().copied().map(f64::from).zip(&slopes) {
                let density = (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt();
                let exact = (1.0 + candle_core::cpu::erf::erf_f64(x / 2f64.sqrt())) / 2.0 + x * density;
                // A fit's slope is less exact than its value, most of all at its ends.
                assert!((f64::from(found) - exact).abs() < 2e-5, "{}: at {x}, {found} and not {exact}", isa.name());
            }
        }
    }

    #[test]
    fn gelu_passes_nan_on() {
        for isa in Isa::available() {
            let mut out = [f32::NAN; 19];
            gelu(isa, &mut out);
            assert!(out.iter().all(|value| value.is_nan()), "{}", isa.name());
        }
    }
}
