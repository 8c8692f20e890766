//! Memory for weights and activations.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::error::{Error, Result};

/// Zeroed floats that start on a page, so that no vector straddles two cache lines.
pub struct Buffer {
    pages: MmapMut,
    len: usize,
}

impl Buffer {
    /// Reserves `len` floats.
    pub fn zeroed(len: usize) -> Result<Self> {
        let bytes = len.max(1).saturating_mul(size_of::<f32>());
        let pages = MmapMut::map_anon(bytes)
            .map_err(|cause| Error::Unavailable(format!("no memory for {} MiB of the model: {cause}", bytes >> 20)))?;
        // Only advice: streaming weights through 4 KiB pages works too, a little slower.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        Ok(Self { pages, len })
    }

    /// A copy of `values`.
    pub fn from_slice(values: &[f32]) -> Result<Self> {
        let mut buffer = Self::zeroed(values.len())?;
        buffer.copy_from_slice(values);
        Ok(buffer)
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.pages)[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.pages)[..self.len]
    }
}
