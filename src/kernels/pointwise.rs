//! Kernels that touch each value once.

use pulp::{Simd, WithSimd};

use super::{Isa, Precision, vectorised};

/// Φ(x) = 1/2 + x P(x²) / Q(x²), a minimax fit. Highest power first.
#[derive(Clone, Copy)]
struct Fit<const P: usize, const Q: usize> {
    /// Beyond this, Φ is taken as constant.
    tail: f32,
    p: [f32; P],
    q: [f32; Q],
}

/// Within 9e-8.
const EXACT: Fit<5, 6> = Fit {
    tail: 5.4,
    p: [6.762_473_7e-6, 3.730_876_8e-4, 5.906_225e-3, 5.489_858_6e-2, 0.398_941_73],
    q: [5.633_735_3e-7, 1.338_758_3e-4, 3.046_559_6e-3, 4.053_246e-2, 0.304_267_94, 1.0],
};
/// Within 1.7e-4, a tenth of what rounding to bf16 does.
const ROUGH: Fit<3, 3> =
    Fit { tail: 3.8, p: [3.427_945_6e-3, 0.123_173_24, 0.398_142], q: [6.813_861e-2, 0.468_401_98, 1.0] };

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
fn limited<S: Simd>(simd: S, tail: f32, x: S::f32s) -> (S::f32s, S::f32s) {
    // Not `max`, which on some processors would turn a NaN into a plausible number.
    let floor = simd.splat_f32s(-tail);
    let floored = simd.select_f32s(simd.less_than_f32s(x, floor), floor, x);
    (floored, simd.min_f32s(simd.splat_f32s(tail), floored))
}

#[inline(always)]
fn gelu_lanes<S: Simd, const P: usize, const Q: usize>(simd: S, fit: Fit<P, Q>, x: S::f32s) -> S::f32s {
    let (floored, clamped) = limited(simd, fit.tail, x);
    let square = simd.mul_f32s(clamped, clamped);
    let ratio = simd.div_f32s(polynomial(simd, &fit.p, square), polynomial(simd, &fit.q, square));
    simd.mul_f32s(floored, simd.mul_add_e_f32s(clamped, ratio, simd.splat_f32s(0.5)))
}

/// GELU, and its slope Φ + x Φ', with Φ' from the same fit.
#[inline(always)]
fn gelu_and_slope_lanes<S: Simd>(simd: S, x: S::f32s) -> (S::f32s, S::f32s) {
    let (floored, clamped) = limited(simd, EXACT.tail, x);
    let square = simd.mul_f32s(clamped, clamped);
    let inverse = simd.div_f32s(simd.splat_f32s(1.0), polynomial(simd, &EXACT.q, square));
    let ratio = simd.mul_f32s(polynomial(simd, &EXACT.p, square), inverse);
    let distribution = simd.mul_add_e_f32s(clamped, ratio, simd.splat_f32s(0.5));
    let (above, below) = (
        polynomial(simd, &const { weighted(EXACT.p, 1) }, square),
        polynomial(simd, &const { weighted(EXACT.q, 0) }, square),
    );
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
pub fn gelu(isa: Isa, precision: Precision, values: &mut [f32]) {
    struct Gelu<'a, const P: usize, const Q: usize>(&'a mut [f32], Fit<P, Q>);

    impl<const P: usize, const Q: usize> WithSimd for Gelu<'_, P, Q> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let (vectors, tail) = S::as_mut_simd_f32s(self.0);
            for x in vectors {
                *x = gelu_lanes(simd, self.1, *x);
            }
            if !tail.is_empty() {
                let result = gelu_lanes(simd, self.1, simd.partial_load_f32s(tail));
                simd.partial_store_f32s(tail, result);
            }
        }
    }

    match precision {
        Precision::F32 => isa.arch.dispatch(Gelu(values, EXACT)),
        Precision::Bf16 => isa.arch.dispatch(Gelu(values, ROUGH)),
    }
}

/// `out *= x`.
pub(super) fn multiply(isa: Isa, out: &mut [f32], x: &[f32]) {
    vectorised!(
        isa,
        for (out, x) in out.iter_mut().zip(x) {
            *out *= x
        }
    );
}

/// `out += x`.
pub(super) fn add(isa: Isa, out: &mut [f32], x: &[f32]) {
    vectorised!(
        isa,
        for (out, x) in out.iter_mut().zip(x) {
            *out += x
        }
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
        let fits = [(Precision::F32, EXACT.tail, 3e-7), (Precision::Bf16, ROUGH.tail, 1.7e-4)];
        for (isa, (precision, tail, error)) in Isa::available().into_iter().flat_map(|isa| fits.map(|fit| (isa, fit))) {
            let mut out = x.clone();
            gelu(isa, precision, &mut out);
            for (&x, &found) in x.iter().zip(&out) {
                let exact = f64::from(x) * (1.0 + candle_core::cpu::erf::erf_f64(f64::from(x) / 2f64.sqrt())) / 2.0;
                // x multiplies the error of Φ.
                let allowed = error * f64::from(x.max(-tail).abs());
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
            gelu(isa, Precision::F32, &mut out);
            assert!(out.iter().all(|value| value.is_nan()), "{}", isa.name());
        }
    }
}
