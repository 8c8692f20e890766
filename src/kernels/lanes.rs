//! Sixteen floats with ordinary arithmetic, for formulas too long to write as calls.
//!
//! Inside [`super::vectorised`] each operator becomes one to four instructions. Nothing is fused or
//! reordered, so every instruction set gives the same bits.

use std::ops::{Add, Mul, Sub};

#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct Lanes(pub [f32; Lanes::COUNT]);

impl Lanes {
    pub const COUNT: usize = 16;

    #[inline(always)]
    pub fn splat(value: f32) -> Self {
        Self([value; Self::COUNT])
    }

    /// As many as `values` fill.
    #[inline(always)]
    pub fn of(values: &[f32]) -> &[Self] {
        bytemuck::cast_slice(values.as_chunks::<{ Self::COUNT }>().0)
    }

    #[inline(always)]
    pub fn of_mut(values: &mut [f32]) -> &mut [Self] {
        bytemuck::cast_slice_mut(values.as_chunks_mut::<{ Self::COUNT }>().0)
    }

    #[inline(always)]
    pub fn zip(mut self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        for lane in 0..Self::COUNT {
            self.0[lane] = combine(self.0[lane], other.0[lane]);
        }
        self
    }
}

macro_rules! operator {
    ($operator:ident, $method:ident) => {
        impl $operator for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, f32::$method)
            }
        }

        impl $operator<Lanes> for f32 {
            type Output = Lanes;

            #[inline(always)]
            fn $method(self, other: Lanes) -> Lanes {
                Lanes::splat(self).$method(other)
            }
        }
    };
}
operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
