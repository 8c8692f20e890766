//! NumPy arrays of (sample, time, row, column, channel), read and written a frame at a time.
//!
//! As data, an array may leave out the sample axis, and then the channel axis too.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use ndarray::{ArrayView, IxDyn};
use ndarray_npy::npy::header::{self, Header};

use super::Trajectory;
use crate::error::{Error, InFile, Result};
use crate::files::write_whole;
use crate::frame::{Clip, Grid};
use crate::wire::{Layout, Message, SampleType};

/// An open array.
pub struct Reader {
    path: PathBuf,
    /// The shape as stored.
    pub shape: Vec<usize>,
    /// The length of the first axis; 1 if there is no sample axis.
    pub samples: usize,
    /// Frames in each sample.
    pub frames: usize,
    /// The type and shape of a frame.
    pub layout: Layout,
    data: Box<dyn Data>,
    data_start: u64,
}

trait Data: Read + Seek + Send {}
impl<T: Read + Seek + Send> Data for T {}

impl Reader {
    /// Reads the header.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path).in_file(path)?);
        let header =
            Header::from_reader(&mut file).map_err(|cause| Error::file(path, format!("not an NPY array: {cause}")))?;
        let sample = match header.type_descriptor.as_string().map(String::as_str) {
            Some("<f4") => SampleType::F32,
            Some("<f8") => SampleType::F64,
            Some("<u2") => SampleType::U16,
            Some("<i2") => SampleType::I16,
            Some("|u1") => SampleType::U8,
            _ => {
                return Err(Error::file(
                    path,
                    format!("its type is {}; save it with `.astype(\"float32\")`", header.type_descriptor),
                ));
            }
        };
        let [samples, frames, rows, columns, channels] = match header.shape[..] {
            [frames, rows, columns] => [1, frames, rows, columns, 1],
            [frames, rows, columns, channels] => [1, frames, rows, columns, channels],
            [samples, frames, rows, columns, channels] => [samples, frames, rows, columns, channels],
            _ => {
                return Err(Error::file(
                    path,
                    format!("its shape is {:?}; expected (sample, time, row, column, channel)", header.shape),
                ));
            }
        };
        if header.shape.contains(&0) {
            return Err(Error::file(path, format!("it is empty: its shape is {:?}", header.shape)));
        }
        let layout = Layout { sample, channels, grid: Grid { rows, columns } };
        layout.validate().map_err(|cause| Error::file(path, format!("a frame cannot be used: {cause}")))?;
        let data_start = file.stream_position().in_file(path)?;
        let found = file.get_ref().metadata().in_file(path)?.len().saturating_sub(data_start);
        let expected = layout.bytes().saturating_mul(frames).saturating_mul(samples) as u64;
        if found < expected {
            return Err(Error::file(
                path,
                format!("it is cut short: shape {:?} takes {expected} bytes, but it has {found}", header.shape),
            ));
        }
        let (data, data_start): (Box<dyn Data>, _) = match header.layout {
            header::Layout::Standard => (Box::new(file), data_start),
            header::Layout::Fortran => (Box::new(transposed(file, &header.shape, sample).in_file(path)?), 0),
        };
        Ok(Self { path: path.to_owned(), shape: header.shape, samples, frames, layout, data, data_start })
    }

    /// Hands each frame of one sample to `sink`, numbered from zero.
    pub fn read_sample(&mut self, sample: usize, sink: &mut dyn FnMut(Message) -> Result<()>) -> Result<()> {
        let start = self.data_start + (sample * self.frames * self.layout.bytes()) as u64;
        self.data.seek(SeekFrom::Start(start)).in_file(&self.path)?;
        for number in 0..self.frames {
            let mut message = Message::zeroed(self.layout, number as i64, f64::NAN).in_file(&self.path)?;
            self.data.read_exact(message.samples_mut()).in_file(&self.path)?;
            sink(message)?;
        }
        Ok(())
    }

    /// One whole sample.
    pub fn clip(&mut self, sample: usize) -> Result<Clip> {
        let mut clip = self.layout.grid.clip(self.frames, self.layout.channels);
        self.read_sample(sample, &mut |message| {
            clip.index_axis_mut(ndarray::Axis(0), message.number() as usize).assign(&message.field());
            Ok(())
        })?;
        Ok(clip)
    }
}

/// NumPy saves a transposed array in column-major order, in which no frame is contiguous.
fn transposed(mut file: impl Read, shape: &[usize], sample: SampleType) -> std::io::Result<std::io::Cursor<Vec<u8>>> {
    let stored_shape: Vec<_> = shape.iter().rev().copied().chain([sample.bytes()]).collect();
    let mut bytes = vec![0u8; stored_shape.iter().product()];
    file.read_exact(&mut bytes)?;
    let axes: Vec<_> = (0..shape.len()).rev().chain([shape.len()]).collect();
    let stored = ArrayView::from_shape(IxDyn(&stored_shape), &bytes).expect("sized from this shape");
    Ok(std::io::Cursor::new(stored.permuted_axes(axes).iter().copied().collect()))
}

pub(super) fn describe(path: &Path) -> Result<Vec<Trajectory>> {
    let Reader { samples, frames, layout, .. } = Reader::open(path)?;
    let trajectory = |sample| Trajectory {
        frames: Some(frames),
        run: format!("{}[{sample}]", path.display()),
        ..Trajectory::unnamed(path, layout.channels, layout.grid, super::Reader::Npy { sample })
    };
    Ok((0..samples).map(trajectory).collect())
}

/// Writes an f32 array of `shape`. `next` is given `clip` to fill with each of the `samples` in turn.
pub fn write(
    path: &Path,
    shape: &[usize],
    samples: usize,
    clip: &mut Clip,
    mut next: impl FnMut(usize, &mut Clip) -> Result<()>,
) -> Result<()> {
    write_whole(path, |temporary| {
        let mut file = BufWriter::new(File::create(temporary).in_file(path)?);
        let type_descriptor = "'<f4'".parse().in_file(path)?;
        Header { type_descriptor, layout: header::Layout::Standard, shape: shape.to_vec() }
            .write(&mut file)
            .in_file(path)?;
        for sample in 0..samples {
            next(sample, clip)?;
            for field in clip.outer_iter() {
                file.write_all(Message::from_field(field, 0, f64::NAN).in_file(path)?.samples()).in_file(path)?;
            }
        }
        file.flush().in_file(path)
    })
}
