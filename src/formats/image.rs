//! Camera frames as TIFF and PNG, with the counts as they are stored, unless zero stands for white.
//! Row 0 is the top of the picture.

use std::io::{BufRead, Seek};

use tiff::decoder::{Decoder, DecodingResult};

use crate::error::{Error, Result, bail};
use crate::frame::Grid;
use crate::wire::{Layout, Message, SampleType};

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the picture is damaged, cut short or of a kind that cannot be read: {cause}"))
}

/// An empty frame, unless it is too large.
fn frame(sample: SampleType, (columns, rows): (u32, u32)) -> Result<Message> {
    let layout = Layout { sample, channels: 1, grid: Grid { rows: rows as usize, columns: columns as usize } };
    Message::zeroed(layout, 0, f64::NAN).map_err(|cause| Error::Invalid(format!("the picture cannot be used: {cause}")))
}

/// Some cameras save grey as three equal colours, or with an alpha channel.
fn fill(mut message: Message, pixels: &[u8]) -> Result<Message> {
    let (size, cells) = (message.layout().sample.bytes(), message.layout().grid.cells());
    let pixel = pixels.len() / cells;
    if pixel < size {
        bail!("the picture's samples are packed into less than a byte each; save it with 8 or 16 bits");
    }
    let is_grey = |pixel: &[u8]| pixel[..size] == pixel[size..2 * size] && pixel[..size] == pixel[2 * size..3 * size];
    if pixel >= 3 * size && !pixels.chunks_exact(pixel).all(is_grey) {
        bail!("the picture is in colour; save the camera's frames as grey");
    } else if pixel == size {
        message.samples_mut().copy_from_slice(&pixels[..cells * size]);
    } else {
        message
            .samples_mut()
            .chunks_exact_mut(size)
            .zip(pixels.chunks_exact(pixel))
            .for_each(|(sample, pixel)| sample.copy_from_slice(&pixel[..size]));
    }
    Ok(message)
}

pub(super) fn png(reader: impl BufRead + Seek) -> Result<Message> {
    let mut decoder = png::Decoder::new(reader);
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let is_wide = reader.output_color_type().1 == png::BitDepth::Sixteen;
    let message = frame(if is_wide { SampleType::U16 } else { SampleType::U8 }, reader.info().size())?;
    let mut pixels = vec![0; reader.output_buffer_size().unwrap_or(0)];
    reader.next_frame(&mut pixels).and_then(|_| reader.finish()).map_err(damaged)?;
    if is_wide {
        pixels.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse());
    }
    fill(message, &pixels)
}

/// The pages of a TIFF file.
pub(super) struct Pages<R: BufRead + Seek>(Decoder<R>);

impl<R: BufRead + Seek> Pages<R> {
    pub fn open(reader: R) -> Result<Self> {
        let mut decoder = Decoder::new(reader).map_err(damaged)?;
        let description = decoder.get_tag_ascii_string(tiff::tags::Tag::ImageDescription).unwrap_or_default();
        let images = description.lines().find_map(|line| line.strip_prefix("images=")?.parse::<u64>().ok());
        if description.starts_with("ImageJ") && images > Some(1) && !decoder.more_images() {
            bail!("it is an ImageJ stack with a single page for all its pictures; save it as an image sequence");
        }
        Ok(Self(decoder))
    }

    /// Moves on to the next page, if there is one.
    pub fn turn(&mut self) -> Result<bool> {
        let more = self.0.more_images();
        more.then(|| self.0.next_image().map_err(damaged)).transpose().map(|_| more)
    }

    pub fn read(&mut self) -> Result<Message> {
        let size = self.0.dimensions().map_err(damaged)?;
        frame(SampleType::U8, size)?;
        match self.0.read_image().map_err(damaged)? {
            DecodingResult::U8(pixels) => fill(frame(SampleType::U8, size)?, &pixels),
            DecodingResult::U16(pixels) => fill(frame(SampleType::U16, size)?, bytemuck::cast_slice(&pixels)),
            DecodingResult::I16(pixels) => fill(frame(SampleType::I16, size)?, bytemuck::cast_slice(&pixels)),
            DecodingResult::F32(pixels) => fill(frame(SampleType::F32, size)?, bytemuck::cast_slice(&pixels)),
            DecodingResult::F64(pixels) => fill(frame(SampleType::F64, size)?, bytemuck::cast_slice(&pixels)),
            _ => bail!("the picture's samples are none of u8, u16, i16, f32 and f64"),
        }
    }
}
