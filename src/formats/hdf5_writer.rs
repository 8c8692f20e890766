//! Frames as one HDF5 file, with the samples bit for bit in the type that they were sent in.

use std::collections::BTreeMap;
use std::path::Path;

use rust_hdf5::types::VarLenUnicode;
use rust_hdf5::{H5Dataset, H5File, H5Type};

use super::{Stream, View, hdf5};
use crate::calibration::Length;
use crate::frame::Extent;
use crate::wire::{Layout, Message, SampleType};

/// Frames are written in chunks of about this size.
const CHUNK_BYTES: usize = 256 << 10;

/// What a file holds besides its frames, their numbers and their times.
#[derive(Default)]
pub(crate) struct Extras {
    /// The name, the value at each frame, and the unit of further datasets.
    pub series: Vec<(&'static str, Vec<f64>, &'static str)>,
    /// The same for other sources' signals.
    pub sensors: Vec<(String, Vec<f64>, String)>,
    /// Where the grid lies, and in which unit. Without that, `x` and `y` count cells.
    pub placement: Option<(Extent, Length)>,
    /// The view, if a virtual rig made the frames.
    pub view: Option<View>,
    /// The named run.
    pub run: Option<String>,
}

pub(crate) struct Hdf5Writer {
    file: H5File,
    layout: Layout,
    /// Each channel's dataset, and its chunk so far.
    channels: Vec<(H5Dataset, Vec<u8>)>,
    chunk_frames: usize,
    numbers: Vec<i64>,
    sent: Vec<f64>,
}

impl Hdf5Writer {
    pub fn create(
        path: &Path,
        stream: &Stream,
        constants: &BTreeMap<String, f32>,
        layout: Layout,
    ) -> rust_hdf5::Result<Self> {
        let file = H5File::options().no_locking().create(path)?;
        file.set_attr_string(hdf5::CHANNELS_ATTRIBUTE, &stream.channels.join(","))?;
        file.set_attr_string(hdf5::CONSTANTS_ATTRIBUTE, &serde_json::json!(constants).to_string())?;
        if let Some(calibration) = &stream.calibration {
            file.set_attr_string(hdf5::CALIBRATION_ATTRIBUTE, &serde_json::json!(calibration).to_string())?;
        }
        let group = file.create_group(hdf5::GROUP)?;
        let chunk_frames = (CHUNK_BYTES * layout.channels / layout.bytes()).clamp(1, 1024);
        let (rows, columns) = (layout.grid.rows as u64, layout.grid.columns as u64);
        let mut channels = Vec::new();
        for name in &stream.channels {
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
        Ok(Self { file, layout, channels, chunk_frames, numbers: Vec::new(), sent: Vec::new() })
    }

    pub fn append(&mut self, number: i64, message: &Message) -> rust_hdf5::Result<()> {
        self.numbers.push(number);
        self.sent.push(message.time());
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

    pub fn finish(mut self, Extras { series, sensors, placement, view, run }: Extras) -> rust_hdf5::Result<()> {
        self.write_chunks()?;
        let (frames, rows, columns) = (self.numbers.len(), self.layout.grid.rows, self.layout.grid.columns);
        for (dataset, _) in self.channels.drain(..) {
            dataset.extend(&[frames as u64, rows as u64, columns as u64])?;
        }
        write(&self.file, "frame", &[frames], &self.numbers, "1")?;
        write(&self.file, "t", &[frames], &self.sent, "s")?;
        for (name, values, unit) in series {
            write(&self.file, name, &[frames], &values, unit)?;
        }
        if !sensors.is_empty() {
            self.file.create_group(hdf5::SENSORS)?;
        }
        for (name, values, unit) in sensors {
            write(&self.file, &format!("{}/{name}", hdf5::SENSORS), &[frames], &values, &unit)?;
        }
        let cells = Extent { x: [0.0, (columns - 1) as f64], y: [0.0, (rows - 1) as f64] };
        let (extent, unit) = placement.map_or((cells, "cell".into()), |(extent, unit)| (extent, unit.to_string()));
        for (axis, name) in ["x", "y"].into_iter().enumerate() {
            let places =
                ndarray::indices((rows, columns)).into_iter().map(|cell| extent.place(self.layout.grid, cell)[axis]);
            write(&self.file, name, &[rows, columns], &places.collect::<Vec<_>>(), &unit)?;
        }
        if let Some(view) = view {
            self.file.set_attr_string(hdf5::VIEW_ATTRIBUTE, view.name())?;
        }
        run.map(|name| self.file.set_attr_string(hdf5::RUN_ATTRIBUTE, &name)).transpose()?;
        self.file.close_no_sync()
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
