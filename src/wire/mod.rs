//! The message that carries one frame, on every transport and in recordings. Little-endian.
//!
//! | Offset | Type | Field |
//! |---|---|---|
//! | 0 | 4 bytes | `WKC1` |
//! | 4 | u8, one zero byte | [`SampleType`] |
//! | 6 | 3 x u16, four zero bytes | Channels, rows, columns |
//! | 16 | i64 | Frame number |
//! | 24 | f64 | Seconds on the sender's clock; NaN if unknown |
//! | 32 | | Samples in (row, column, channel) order; NaN means missing |

pub mod lines;
mod sample;
pub mod serial;

use ndarray::ArrayView3;

use crate::frame::{Field, Grid};
pub use sample::SampleType;

const MAGIC: &[u8; 4] = b"WKC1";
/// The size of a header.
pub const HEADER_BYTES: usize = 32;

/// The largest message accepted: a 2048 x 2048 field of three f32 channels fits.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Why a message cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum BadMessage {
    #[error("it has {0} bytes, fewer than the 32 of a header")]
    TooShort(usize),
    #[error("it is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("it starts with \"{}\", not \"WKC1\"", .0.escape_ascii())]
    Magic([u8; 4]),
    #[error("it is of wire version \"{}\"; this wakecast reads \"WKC1\"", .0.escape_ascii())]
    Version([u8; 4]),
    #[error("its sample type is {0}; expected 1 (f32), 2 (f64), 3 (u16), 4 (i16) or 5 (u8)")]
    SampleType(u8),
    #[error("its header announces {0}, with no samples or a side over 65535")]
    Extent(Layout),
    #[error("its header announces {layout}, which is {} bytes, but {found} follow", layout.bytes())]
    Length { layout: Layout, found: usize },
    #[error("it has {found} channels, but the rig file names {expected}")]
    Channels { found: usize, expected: usize },
    #[error("its grid is {found} (rows x columns), but {expected} is expected")]
    Grid { found: Grid, expected: Grid },
    #[error("it is not COBS-encoded; check the baud rate and the sender's framing")]
    Framing,
    #[error("its CRC-32 is wrong; check the baud rate and the cable")]
    Checksum,
    #[error("{0}")]
    Line(String),
    #[error("it is a board's greeting")]
    Banner,
    #[error("{0}")]
    File(String),
}

/// The type and shape of a frame's samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    /// How each sample is stored.
    pub sample: SampleType,
    /// Samples in each cell.
    pub channels: usize,
    /// Cells.
    pub grid: Grid,
}

impl Layout {
    /// What the header at the start of `bytes` announces.
    pub fn of_header(bytes: &[u8]) -> Result<Self, BadMessage> {
        let header: &[u8; HEADER_BYTES] = bytes.first_chunk().ok_or(BadMessage::TooShort(bytes.len()))?;
        match [header[0], header[1], header[2], header[3]] {
            magic if &magic == MAGIC => {}
            magic @ [b'W', b'K', b'C', _] => return Err(BadMessage::Version(magic)),
            magic => return Err(BadMessage::Magic(magic)),
        }
        let side = |offset: usize| usize::from(u16::from_le_bytes([header[offset], header[offset + 1]]));
        let layout = Self {
            sample: SampleType::from_code(header[4]).ok_or(BadMessage::SampleType(header[4]))?,
            channels: side(6),
            grid: Grid { rows: side(8), columns: side(10) },
        };
        layout.validate().map(|()| layout)
    }

    /// The size of the samples.
    pub fn bytes(self) -> usize {
        [self.channels, self.grid.rows, self.grid.columns].into_iter().fold(self.sample.bytes(), usize::saturating_mul)
    }

    /// The size of a whole message.
    pub fn message_bytes(self) -> usize {
        self.bytes().saturating_add(HEADER_BYTES)
    }

    /// Checks for `channels` channels, and for `grid` if one is required.
    pub fn fits(self, channels: usize, grid: Option<Grid>) -> Result<(), BadMessage> {
        match grid {
            Some(expected) if self.grid != expected => Err(BadMessage::Grid { found: self.grid, expected }),
            _ if self.channels != channels => Err(BadMessage::Channels { found: self.channels, expected: channels }),
            _ => Ok(()),
        }
    }

    /// Checks that a message can carry such a frame.
    pub fn validate(self) -> Result<(), BadMessage> {
        let sides = [self.channels, self.grid.rows, self.grid.columns];
        if sides.iter().any(|&side| side == 0 || side > usize::from(u16::MAX)) {
            Err(BadMessage::Extent(self))
        } else if self.message_bytes() > MAX_MESSAGE_BYTES {
            Err(BadMessage::TooLarge)
        } else {
            Ok(())
        }
    }
}

impl std::fmt::Display for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} x {} {}", self.grid, self.channels, self.sample)
    }
}

/// A well-formed message, kept as the bytes that were sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    layout: Layout,
    bytes: Vec<u8>,
}

impl Message {
    /// Checks `bytes` against the format.
    pub fn parse(bytes: Vec<u8>) -> Result<Self, BadMessage> {
        let layout = Layout::of_header(&bytes)?;
        if bytes.len() != layout.message_bytes() {
            return Err(BadMessage::Length { layout, found: bytes.len() - HEADER_BYTES });
        }
        Ok(Self { layout, bytes })
    }

    /// A message whose samples are all zero, to be filled in.
    pub fn zeroed(layout: Layout, number: i64, time: f64) -> Result<Self, BadMessage> {
        layout.validate()?;
        let mut bytes = vec![0; layout.message_bytes()];
        bytes[..4].copy_from_slice(MAGIC);
        bytes[4] = layout.sample as u8;
        for (offset, side) in [(6, layout.channels), (8, layout.grid.rows), (10, layout.grid.columns)] {
            bytes[offset..offset + 2].copy_from_slice(&(side as u16).to_le_bytes());
        }
        let mut message = Self { layout, bytes };
        message.stamp(number, time);
        Ok(message)
    }

    /// Encodes a (channel, row, column) field as f32.
    pub fn from_field(field: ArrayView3<f32>, number: i64, time: f64) -> Result<Self, BadMessage> {
        let (channels, rows, columns) = field.dim();
        let layout = Layout { sample: SampleType::F32, channels, grid: Grid { rows, columns } };
        let mut message = Self::zeroed(layout, number, time)?;
        let samples = message.samples_mut().as_chunks_mut::<4>().0;
        for (channel, plane) in field.outer_iter().enumerate() {
            for (cell, value) in samples.chunks_exact_mut(channels).zip(plane) {
                cell[channel] = value.to_le_bytes();
            }
        }
        Ok(message)
    }

    /// Sets the frame number and the sender's time.
    pub fn stamp(&mut self, number: i64, time: f64) {
        self.bytes[16..24].copy_from_slice(&number.to_le_bytes());
        self.bytes[24..32].copy_from_slice(&time.to_le_bytes());
    }

    /// The type and shape of the samples.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The frame number as sent.
    pub fn number(&self) -> i64 {
        i64::from_le(bytemuck::pod_read_unaligned(&self.bytes[16..24]))
    }

    /// Seconds on the sender's clock; NaN if unknown.
    pub fn time(&self) -> f64 {
        f64::from_bits(u64::from_le(bytemuck::pod_read_unaligned(&self.bytes[24..32])))
    }

    /// The whole message.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The whole message.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The samples, with channels interleaved.
    pub fn samples(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// The samples, to be filled in.
    pub fn samples_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[HEADER_BYTES..]
    }

    /// A checksum of the samples, which tells a repeated frame from another with its number.
    pub fn fingerprint(&self) -> u32 {
        crc32fast::hash(self.samples())
    }

    /// Appends one channel's samples to `plane`, bit for bit.
    pub fn copy_channel(&self, channel: usize, plane: &mut Vec<u8>) {
        let start = plane.len();
        plane.resize(start + self.layout.bytes() / self.layout.channels, 0);
        let sample = self.layout.sample;
        sample.copy_strided(&self.samples()[channel * sample.bytes()..], self.layout.channels, &mut plane[start..], 1);
    }

    /// Sets the channels from `first` on from interleaved `samples`, bit for bit. Returns the next channel.
    pub fn set_channels(&mut self, first: usize, samples: &[u8]) -> usize {
        let Layout { sample, channels, grid } = self.layout;
        let (size, count) = (sample.bytes(), samples.len() / grid.cells() / sample.bytes());
        (0..count).for_each(|index| {
            sample.copy_strided(
                &samples[index * size..],
                count,
                &mut self.samples_mut()[(first + index) * size..],
                channels,
            )
        });
        first + count
    }

    /// These channels, or all, at every `step`-th row and column.
    pub fn select(&self, channels: Option<&[usize]>, step: usize) -> Result<Self, BadMessage> {
        let Layout { sample, channels: stored, grid } = self.layout;
        let channels = channels.map_or_else(|| (0..stored).collect(), <[usize]>::to_vec);
        let (layout, size) = (Layout { sample, channels: channels.len(), grid: grid.subsampled(step) }, sample.bytes());
        let mut selected = Self::zeroed(layout, self.number(), self.time())?;
        let rows = self.samples().chunks_exact(grid.columns * stored * size).step_by(step);
        for (to, from) in
            selected.samples_mut().chunks_exact_mut(layout.grid.columns * layout.channels * size).zip(rows)
        {
            for (place, channel) in channels.iter().enumerate() {
                sample.copy_strided(
                    &from[channel * size..],
                    stored.saturating_mul(step),
                    &mut to[place * size..],
                    layout.channels,
                );
            }
        }
        Ok(selected)
    }

    /// Makes a cell missing if its first two channels, which are floats, are both zero.
    pub fn mark_zero_vectors(&mut self) {
        let (single, double) = (f32::NAN.to_le_bytes(), f64::NAN.to_le_bytes());
        let (nan, channels) = match self.layout {
            Layout { sample: SampleType::F32, channels: channels @ 2.., .. } => (&single[..], channels),
            Layout { sample: SampleType::F64, channels: channels @ 2.., .. } => (&double[..], channels),
            _ => return,
        };
        let is_zero = |sample: &[u8]| {
            sample.split_last().is_some_and(|(top, rest)| top & 0x7f == 0 && rest.iter().all(|&byte| byte == 0))
        };
        for cell in self.samples_mut().chunks_exact_mut(channels * nan.len()) {
            if cell.chunks_exact(nan.len()).take(2).all(is_zero) {
                cell.chunks_exact_mut(nan.len()).take(2).for_each(|sample| sample.copy_from_slice(nan));
            }
        }
    }

    /// The samples as f32 planes. Infinities and other huge markers become NaN: they are missing too.
    pub fn field(&self) -> Field {
        let Layout { sample, channels, grid } = self.layout;
        let mut values = Vec::with_capacity(channels * grid.cells());
        for channel in 0..channels {
            sample.decode_channel(self.samples(), channels, channel, &mut values);
        }
        Field::from_shape_vec((channels, grid.rows, grid.columns), values).expect("the length was checked")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct.pack("<4sBxHHH4xqd", b"WKC1", 4, 2, 1, 2, -7, 0.5) + struct.pack("<4h", 1, -2, 3, -4)`
    const FROM_PYTHON: &[u8] = b"WKC1\x04\0\x02\0\x01\0\x02\0\0\0\0\0\xf9\xff\xff\xff\xff\xff\xff\xff\
        \0\0\0\0\0\0\xe0\x3f\x01\0\xfe\xff\x03\0\xfc\xff";

    #[test]
    fn reads_what_python_packs() {
        let message = Message::parse(FROM_PYTHON.to_vec()).unwrap();
        assert_eq!((message.number(), message.time()), (-7, 0.5));
        assert_eq!(message.field(), ndarray::array![[[1.0, 3.0]], [[-2.0, -4.0]]]);
    }

    #[test]
    fn each_fault_has_its_own_cause() {
        let with = |offset: usize, bytes: &[u8]| {
            let mut changed = FROM_PYTHON.to_vec();
            changed[offset..offset + bytes.len()].copy_from_slice(bytes);
            Message::parse(changed).unwrap_err()
        };
        assert_eq!(with(0, b"JPEG"), BadMessage::Magic(*b"JPEG"));
        assert_eq!(with(3, b"2"), BadMessage::Version(*b"WKC2"));
        assert_eq!(with(4, &[9]), BadMessage::SampleType(9));
        assert_eq!(with(6, &[0xff; 6]), BadMessage::TooLarge);
        assert!(matches!(with(6, &[0, 0]), BadMessage::Extent(_)));
        assert!(matches!(with(8, &[2]), BadMessage::Length { found: 8, .. }));
        assert_eq!(Message::parse(vec![1, 2]), Err(BadMessage::TooShort(2)));
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_changed_message_is_refused_or_decodes(
            changes in prop::collection::vec((0..FROM_PYTHON.len(), any::<u8>()), 0..4),
            length in 30..=FROM_PYTHON.len(),
        ) {
            let mut bytes = FROM_PYTHON.to_vec();
            changes.into_iter().for_each(|(offset, byte)| bytes[offset] = byte);
            bytes.truncate(length);
            if let Ok(message) = Message::parse(bytes) {
                prop_assert_eq!(message.field().len() * message.layout().sample.bytes(), length - HEADER_BYTES);
            }
        }

        #[test]
        fn fields_and_channels_survive_a_round_trip(shape in (1..5usize, 1..6usize, 1..6usize), number: i64) {
            let field = Field::from_shape_fn(shape, |(c, r, k)| (100 * c + 10 * r + k) as f32);
            let message = Message::parse(Message::from_field(field.view(), number, 1.5).unwrap().bytes).unwrap();
            prop_assert_eq!(message.field(), field);
            let mut copy = Message::zeroed(message.layout(), number, 1.5).unwrap();
            for channel in 0..shape.0 {
                let mut plane = Vec::new();
                message.copy_channel(channel, &mut plane);
                copy.set_channels(channel, &plane);
            }
            prop_assert_eq!(copy, message);
        }
    }
}
