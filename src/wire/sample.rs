//! The number types that a sender may use.

use crate::frame::LARGEST_VALUE;

/// How one sample is stored. The discriminant is the code in the header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as Rust's own types")]
pub enum SampleType {
    F32 = 1,
    F64 = 2,
    U16 = 3,
    I16 = 4,
    U8 = 5,
}

impl SampleType {
    pub(super) fn from_code(code: u8) -> Option<Self> {
        [Self::F32, Self::F64, Self::U16, Self::I16, Self::U8].into_iter().find(|&sample| sample as u8 == code)
    }

    /// The size of one sample.
    pub fn bytes(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::U16 | Self::I16 => 2,
            Self::U8 => 1,
        }
    }

    /// Appends one channel of interleaved samples to `values`, with what cannot be a measurement as NaN.
    pub(super) fn decode_channel(self, samples: &[u8], channels: usize, channel: usize, values: &mut Vec<f32>) {
        fn decode<const N: usize>(
            samples: &[u8],
            at: (usize, usize),
            values: &mut Vec<f32>,
            value: impl Fn([u8; N]) -> f32,
        ) {
            let cells = samples.as_chunks::<N>().0.chunks_exact(at.0);
            values.extend(
                cells.map(|cell| value(cell[at.1])).map(|x| if x.abs() < LARGEST_VALUE { x } else { f32::NAN }),
            );
        }
        let at = (channels, channel);
        match self {
            Self::F32 => decode(samples, at, values, f32::from_le_bytes),
            Self::F64 => decode(samples, at, values, |bytes| f64::from_le_bytes(bytes) as f32),
            Self::U16 => decode(samples, at, values, |bytes| u16::from_le_bytes(bytes).into()),
            Self::I16 => decode(samples, at, values, |bytes| i16::from_le_bytes(bytes).into()),
            Self::U8 => decode(samples, at, values, |[byte]| byte.into()),
        }
    }

    /// Copies every `from_step`-th sample to every `to_step`-th place.
    pub(super) fn copy_strided(self, from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
        fn copy<const N: usize>(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
            let places = to.as_chunks_mut::<N>().0.iter_mut().step_by(to_step);
            places.zip(from.as_chunks::<N>().0.iter().step_by(from_step)).for_each(|(place, sample)| *place = *sample);
        }
        match self {
            Self::F64 => copy::<8>(from, from_step, to, to_step),
            Self::F32 => copy::<4>(from, from_step, to, to_step),
            Self::U16 | Self::I16 => copy::<2>(from, from_step, to, to_step),
            Self::U8 => copy::<1>(from, from_step, to, to_step),
        }
    }
}

impl std::fmt::Display for SampleType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
