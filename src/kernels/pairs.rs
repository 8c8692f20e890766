//! bf16, two values to the 32 bits of a float.
//!
//! A pair holds the entries at `k` and `k + depth / 2` along the depth of a product. Packing then never moves a
//! value to another lane, and a product of pairs is laid out as one of floats at half the depth.

use pulp::Simd;

use super::{Isa, vectorised};

/// How exact a network's weights and products are. Sums and transforms are always in f32.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// As trained.
    #[default]
    F32,
    /// Eight significant bits: faster, with an error of some tenths of a percent.
    Bf16,
}

impl Precision {
    /// As users type it.
    pub fn name(self) -> &'static str {
        if self == Self::Bf16 { "bf16" } else { "f32" }
    }

    /// The room that so many values take.
    pub(super) fn floats_for(self, values: usize) -> usize {
        if self == Self::Bf16 { values / 2 } else { values }
    }
}

const HIGH: u32 = 0xffff_0000;
const HALF_A_STEP: u32 = 0x8000;

/// Rounds each row of `len` values to half as many pairs.
pub(super) fn pack(isa: Isa, pairs: &mut [f32], values: &[f32], len: usize) {
    #[inline(always)]
    fn pair(low: f32, high: f32) -> f32 {
        f32::from_bits(low.to_bits().wrapping_add(HALF_A_STEP) >> 16 | high.to_bits().wrapping_add(HALF_A_STEP) & HIGH)
    }

    #[inline(always)]
    fn in_blocks<const BLOCK: usize>(pairs: &mut [f32], values: &[f32], half: usize) {
        for (pairs, row) in pairs.chunks_exact_mut(half).zip(values.chunks_exact(2 * half)) {
            let (low, high) = (row[..half].as_chunks::<BLOCK>().0, row[half..].as_chunks::<BLOCK>().0);
            for ((pairs, &low), &high) in pairs.as_chunks_mut::<BLOCK>().0.iter_mut().zip(low).zip(high) {
                for lane in 0..BLOCK {
                    pairs[lane] = pair(low[lane], high[lane]);
                }
            }
        }
    }

    vectorised!(
        isa,
        match (len / 2).trailing_zeros() {
            4.. => in_blocks::<16>(pairs, values, len / 2),
            3 => in_blocks::<8>(pairs, values, len / 2),
            2 => in_blocks::<4>(pairs, values, len / 2),
            _ => in_blocks::<1>(pairs, values, len / 2),
        }
    );
}

/// What the entries of a product's operands are.
pub(super) trait Entries {
    /// `sum + a b`.
    fn accumulate<S: Simd>(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s;
}

pub(super) struct Floats;

impl Entries for Floats {
    #[inline(always)]
    fn accumulate<S: Simd>(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        simd.mul_add_e_f32s(a, b, sum)
    }
}

/// Pairs on any processor. They save memory traffic, and no arithmetic.
pub(super) struct Widened;

impl Entries for Widened {
    #[inline(always)]
    fn accumulate<S: Simd>(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        let ([a_low, a_high], [b_low, b_high]) = (widen(simd, a), widen(simd, b));
        simd.mul_add_e_f32s(a_low, b_low, simd.mul_add_e_f32s(a_high, b_high, sum))
    }
}

#[inline(always)]
fn widen<S: Simd>(simd: S, pairs: S::f32s) -> [S::f32s; 2] {
    let bits = simd.transmute_u32s_f32s(pairs);
    let low = simd.wrapping_dyn_shl_u32s(bits, simd.splat_u32s(16));
    [simd.transmute_f32s_u32s(low), simd.transmute_f32s_u32s(simd.and_u32s(bits, simd.splat_u32s(HIGH)))]
}

/// Pairs by the one instruction of AVX-512 BF16, which the caller has to have found.
#[cfg(target_arch = "x86_64")]
pub(super) struct Native;

#[cfg(target_arch = "x86_64")]
impl Entries for Native {
    #[inline(always)]
    fn accumulate<S: Simd>(_: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps};
        // SAFETY: the processor has the instruction, and any bits are valid pairs.
        unsafe {
            let [a, b] = std::mem::transmute::<[__m512; 2], [__m512bh; 2]>(bytemuck::cast([a, b]));
            bytemuck::cast(_mm512_dpbf16_ps(bytemuck::cast(sum), a, b))
        }
    }
}
