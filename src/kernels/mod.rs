//! The fused CPU path: vector kernels, and on them an FNO's forward and backward pass.
//!
//! Each kernel is written once against [`pulp::Simd`] and chooses its instructions when called, so
//! the code above the kernels is ordinary safe Rust. Inside a kernel everything must be
//! `#[inline(always)]` and free of closures: what is not inlined is compiled without the vector
//! instructions, and is many times slower.

#![allow(unsafe_code, reason = "the kernels read and write strided memory without bounds checks")]

mod adam;
mod backprop;
mod basis;
mod buffer;
mod domain;
mod dots;
mod engine;
mod fold;
#[cfg(feature = "cuda")]
mod graph;
mod lanes;
mod limit;
mod matmul;
mod mode;
mod pairs;
mod pointwise;
mod spectral;
mod stage;
mod team;

use std::sync::LazyLock;

use pulp::{Arch, MemMask, Simd};

pub use adam::{Adam, Step};
pub use backprop::Backprop;
pub use buffer::Buffer;
pub use domain::{Axis, Geometry};
pub use engine::{Engine, Network, Spectral};
#[cfg(feature = "cuda")]
pub use graph::Graph;
pub(crate) use lanes::Lanes;
pub use limit::Limit;
pub use matmul::{Start, matmul};
pub use pairs::Precision;
pub use pointwise::gelu;
pub use stage::{Stage, StageShape};

/// Runs `body` compiled for these vector instructions, or the widest at hand. It has to be inlined for that.
macro_rules! vectorised {
    ($body:expr) => {
        $crate::kernels::vectorised!($crate::kernels::Isa::best(), $body)
    };
    ($isa:expr, $body:expr) => {
        $crate::kernels::dispatch(
            $isa,
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorised;

/// The bound makes the closure a `FnOnce`. Any other is called through a shim, which is not inlined.
#[inline(always)]
pub(crate) fn dispatch<T>(isa: Isa, body: impl FnOnce() -> T) -> T {
    isa.arch.dispatch(body)
}

/// Floats in a cache line.
pub(crate) const CACHE_LINE: usize = 16;

/// A set of vector instructions that this processor has.
#[derive(Debug, Clone, Copy)]
pub struct Isa {
    name: &'static str,
    arch: Arch,
}

impl Isa {
    /// Every set that this processor has, the fastest first.
    pub fn available() -> Vec<Self> {
        let candidates = [
            #[cfg(target_arch = "x86_64")]
            ("avx512", pulp::x86::V4::try_new().map(Arch::V4)),
            #[cfg(target_arch = "x86_64")]
            ("avx2", pulp::x86::V3::try_new().map(Arch::V3)),
            #[cfg(target_arch = "aarch64")]
            ("neon", pulp::aarch64::Neon::try_new().map(Arch::Neon)),
            ("scalar", Some(Arch::Scalar)),
        ];
        candidates.into_iter().filter_map(|(name, arch)| Some(Self { name, arch: arch? })).collect()
    }

    /// The fastest set.
    pub fn best() -> Self {
        static BEST: LazyLock<Isa> = LazyLock::new(|| Isa::available()[0]);
        *BEST
    }

    /// `avx512`, `avx2`, `neon` or `scalar`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether it multiplies bf16 by an instruction of its own.
    pub fn has_bf16(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return matches!(self.arch, Arch::V4(_)) && std::arch::is_x86_feature_detected!("avx512bf16");
        #[cfg(not(target_arch = "x86_64"))]
        false
    }
}

impl std::str::FromStr for Isa {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let available = Self::available();
        available.iter().copied().find(|isa| isa.name == name).ok_or_else(|| {
            format!("this processor has {}", available.iter().map(|isa| isa.name).collect::<Vec<_>>().join(", "))
        })
    }
}

/// Selects the first `lanes` lanes of a vector.
#[inline(always)]
fn first_lanes<S: Simd>(simd: S, lanes: usize) -> MemMask<S::m32s> {
    // Rebuilt from the bare mask, or pulp would emulate masked loads with a call.
    MemMask::new(simd.mask_between_m32s(0, lanes as u32).mask())
}

/// Reads a whole vector, or the lanes of the mask.
#[inline(always)]
unsafe fn load<S: Simd>(simd: S, from: *const f32, mask: Option<MemMask<S::m32s>>) -> S::f32s {
    // SAFETY: the caller vouches for those lanes.
    unsafe {
        match mask {
            Some(mask) => simd.mask_load_ptr_f32s(mask, from),
            None => from.cast::<S::f32s>().read_unaligned(),
        }
    }
}

/// Writes a whole vector, or the lanes of the mask.
#[inline(always)]
unsafe fn store<S: Simd>(simd: S, to: *mut f32, mask: Option<MemMask<S::m32s>>, values: S::f32s) {
    // SAFETY: the caller vouches for those lanes.
    unsafe {
        match mask {
            Some(mask) => simd.mask_store_ptr_f32s(mask, to, values),
            None => to.cast::<S::f32s>().write_unaligned(values),
        }
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
fn prefetch(address: *const f32) {
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
