//! A recording as HDF5 files: one for each gap-free stretch of each source, with the samples bit
//! for bit in the type that they were sent in.

use std::path::{Path, PathBuf};

use rust_hdf5::types::VarLenUnicode;
use rust_hdf5::{H5Dataset, H5File, H5Type};
use serde::Serialize;
use tempfile::TempPath;

use super::recording::{Recorded, Recording};
use super::{Stream, hdf5};
use crate::error::{Error, InFile, Result};
use crate::files::{commit, temporary_beside};
use crate::frame::{Break, Delivered, Sequencer, default_channel_names};
use crate::wire::{Layout, SampleType};

/// Frames are written in chunks of about this size.
const CHUNK_BYTES: usize = 256 << 10;

/// One file that was written.
#[derive(Debug, Serialize)]
pub struct Exported {
    /// Where it is.
    pub path: String,
    /// The source of its frames.
    pub source: String,
    /// The number of its first frame.
    pub first_frame: i64,
    /// How many it holds.
    pub frames: usize,
}

/// Writes `<source>-<stretch>.h5` files into `folder`: of the frames that fitted the rig or, with
/// `rejected`, of those that did not. Returns the files, and what was left out, in words.
pub fn export(
    recording: &Recording,
    folder: &Path,
    rejected: bool,
    mut progress: impl FnMut(),
) -> Result<(Vec<Exported>, Vec<String>)> {
    let mut sources: Vec<_> =
        recording.manifest.sources.iter().map(|stream| SourceExport::new(stream, folder, rejected)).collect();
    // Files of an earlier export would pass for stretches of this one.
    if let Some(earlier) = sources.iter().map(|source| source.path(0)).find(|path| path.exists()) {
        return Err(Error::file(&earlier, "exists already; export to another folder, or remove the earlier export"));
    }
    let mut misfits = 0;
    let mut notes = recording.read(|frame| {
        if frame.rejected != rejected {
            misfits += usize::from(frame.rejected);
            return Ok(());
        }
        progress();
        let source = &mut sources[frame.source];
        source.sequencer.push(frame.message.number(), frame.message.fingerprint(), frame);
        source.drain()
    })?;
    let mut files = Vec::new();
    for mut source in sources {
        source.sequencer.flush();
        source.drain()?;
        source.close()?;
        let counts = source.sequencer.counts();
        if counts.frames_duplicated + counts.frames_stray > 0 {
            let (name, repeated, stray) = (&source.stream.name, counts.frames_duplicated, counts.frames_stray);
            notes.push(format!(
                "{name}: left out {repeated} repeated frames, and {stray} that came too far out of order"
            ));
        }
        files.append(&mut source.files);
    }
    if misfits > 0 {
        notes.push(format!("left out {misfits} frames that did not fit the rig; `--rejected` exports those"));
    }
    Ok((files, notes))
}

struct SourceExport<'a> {
    stream: &'a Stream,
    folder: &'a Path,
    rejected: bool,
    sequencer: Sequencer<Recorded>,
    open: Option<Stretch>,
    files: Vec<Exported>,
}

impl<'a> SourceExport<'a> {
    fn new(stream: &'a Stream, folder: &'a Path, rejected: bool) -> Self {
        Self { stream, folder, rejected, sequencer: Sequencer::new(stream.counter_bits), open: None, files: Vec::new() }
    }

    fn path(&self, stretch: usize) -> PathBuf {
        self.folder.join(format!(
            "{}{}-{stretch:05}.h5",
            self.stream.name,
            if self.rejected { "-rejected" } else { "" }
        ))
    }

    fn drain(&mut self) -> Result<()> {
        while let Some(frame) = self.sequencer.pop() {
            let layout = frame.item.message.layout();
            if frame.after != Break::None || self.open.as_ref().is_some_and(|stretch| stretch.layout != layout) {
                self.close()?;
            }
            let path = self.path(self.files.len());
            let stretch = match &mut self.open {
                Some(stretch) => stretch,
                none => none.insert(Stretch::create(temporary_beside(&path)?, self.stream, layout).in_file(&path)?),
            };
            stretch.append(&frame).in_file(&path)?;
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(stretch) = self.open.take() else { return Ok(()) };
        let (path, first_frame, frames) = (self.path(self.files.len()), stretch.numbers[0], stretch.numbers.len());
        commit(stretch.finish().in_file(&path)?, &path)?;
        self.files.push(Exported {
            path: path.display().to_string(),
            source: self.stream.name.clone(),
            first_frame,
            frames,
        });
        Ok(())
    }
}

/// A file being written.
struct Stretch {
    file: H5File,
    layout: Layout,
    /// Each channel's dataset, and its chunk so far.
    channels: Vec<(H5Dataset, Vec<u8>)>,
    chunk_frames: usize,
    numbers: Vec<i64>,
    sent: Vec<f64>,
    received: Vec<f64>,
    temporary: TempPath,
}

impl Stretch {
    fn create(temporary: TempPath, stream: &Stream, layout: Layout) -> rust_hdf5::Result<Self> {
        let file = H5File::options().no_locking().create(&temporary)?;
        let names = if stream.channels.len() == layout.channels {
            stream.channels.clone()
        } else {
            default_channel_names(layout.channels)
        };
        file.set_attr_string(hdf5::CHANNELS_ATTRIBUTE, &names.join(","))?;
        let group = file.create_group(hdf5::GROUP)?;
        let chunk_frames = (CHUNK_BYTES * layout.channels / layout.bytes()).clamp(1, 1024);
        let (rows, columns) = (layout.grid.rows as u64, layout.grid.columns as u64);
        let mut channels = Vec::new();
        for name in &names {
            macro_rules! create {
                ($sample:ty) => {
                    group
                        .new_dataset::<$sample>()
                        .shape([0, rows, columns])
                        .chunk(&[chunk_frames as u64, rows, columns])
                        .max_shape(&[None, Some(rows), Some(columns)])
                        .create(name)?
                };
            }
            let dataset = match layout.sample {
                SampleType::F32 => create!(f32),
                SampleType::F64 => create!(f64),
                SampleType::U16 => create!(u16),
                SampleType::I16 => create!(i16),
                SampleType::U8 => create!(u8),
            };
            set_units(&dataset, stream.units.get(name).map_or("unknown", String::as_str))?;
            channels.push((dataset, Vec::new()));
        }
        Ok(Self {
            file,
            layout,
            channels,
            chunk_frames,
            numbers: Vec::new(),
            sent: Vec::new(),
            received: Vec::new(),
            temporary,
        })
    }

    fn append(&mut self, frame: &Delivered<Recorded>) -> rust_hdf5::Result<()> {
        let Recorded { message, received, .. } = &frame.item;
        self.numbers.push(frame.number);
        self.sent.push(message.time());
        self.received.push(*received as f64 / 1e9);
        self.channels.iter_mut().enumerate().for_each(|(channel, (_, chunk))| message.copy_channel(channel, chunk));
        if self.numbers.len().is_multiple_of(self.chunk_frames) { self.write_chunks() } else { Ok(()) }
    }

    fn write_chunks(&mut self) -> rust_hdf5::Result<()> {
        let index = (self.numbers.len() - 1) / self.chunk_frames;
        for (dataset, chunk) in self.channels.iter_mut().filter(|(_, chunk)| !chunk.is_empty()) {
            chunk.resize(self.chunk_frames * self.layout.bytes() / self.layout.channels, 0);
            dataset.write_chunk(index as u64, chunk)?;
            chunk.clear();
        }
        Ok(())
    }

    fn finish(mut self) -> rust_hdf5::Result<TempPath> {
        self.write_chunks()?;
        let (frames, rows, columns) = (self.numbers.len(), self.layout.grid.rows, self.layout.grid.columns);
        for (dataset, _) in self.channels.drain(..) {
            dataset.extend(&[frames as u64, rows as u64, columns as u64])?;
        }
        write(&self.file, "frame", &[frames], &self.numbers, "1")?;
        write(&self.file, "t", &[frames], &self.sent, "s")?;
        write(&self.file, "t_received", &[frames], &self.received, "s since 1970-01-01 UTC")?;
        let mesh = |position: &dyn Fn(usize) -> usize| {
            (0..rows * columns).map(|cell| position(cell) as f64).collect::<Vec<_>>()
        };
        write(&self.file, "x", &[rows, columns], &mesh(&|cell| cell % columns), "cell")?;
        write(&self.file, "y", &[rows, columns], &mesh(&|cell| cell / columns), "cell")?;
        self.file.close_no_sync()?;
        Ok(self.temporary)
    }
}

fn write<T: H5Type>(file: &H5File, name: &str, shape: &[usize], values: &[T], units: &str) -> rust_hdf5::Result<()> {
    let dataset =
        file.new_dataset::<T>().shape(shape.iter().map(|&size| size as u64).collect::<Vec<_>>()).create(name)?;
    dataset.write_raw(values)?;
    set_units(&dataset, units)
}

fn set_units(dataset: &H5Dataset, units: &str) -> rust_hdf5::Result<()> {
    dataset.new_attr::<VarLenUnicode>().shape(()).create("units")?.write_string(units)
}
