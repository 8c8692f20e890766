//! HDF5 files of one trajectory each, as RealPDEBench and `export` write them.
//!
//! Each channel is a (time, row, column) dataset under `measured_data` or, failing that, at the
//! root. `t` and `frame`, if present, give the times and the frame numbers.

use std::path::Path;

use rust_hdf5::format::messages::datatype::DatatypeMessage;
use rust_hdf5::{H5Dataset, H5File};

use super::{Reader, Trajectory, time_step};
use crate::error::{Error, InFile, Result};
use crate::frame::Grid;
use crate::wire::{Layout, Message, SampleType};

pub(super) const GROUP: &str = "measured_data";
/// A root attribute that lists the channels in their order, separated by commas.
pub(super) const CHANNELS_ATTRIBUTE: &str = "channels";

/// Frames are read about this many bytes at a time, or a stored chunk at a time if that is larger.
const BLOCK_BYTES: usize = 4 << 20;
const MAX_BLOCK_BYTES: usize = 1 << 30;
const MAX_FRAMES: usize = 1 << 28;

/// Where a file keeps its frames.
#[derive(Debug, Clone)]
pub(super) struct Datasets {
    names: Vec<String>,
    layout: Layout,
    frames: usize,
}

fn open(path: &Path) -> Result<H5File> {
    H5File::options()
        .no_locking()
        .open(path)
        .map_err(|cause| Error::file(path, format!("cannot be read as HDF5: {cause}")))
}

fn in_dataset<T>(result: rust_hdf5::Result<T>, path: &Path, name: &str) -> Result<T> {
    result.map_err(|cause| Error::file(path, format!("`{name}`: {cause}")))
}

pub(super) fn describe(path: &Path) -> Result<Trajectory> {
    let file = open(path)?;
    let all = file.dataset_names().in_file(path)?;
    let shape_of = |name: &str| in_dataset(file.dataset(name).and_then(|dataset| dataset.shape()), path, name);
    let fields_in = |folder: &str| -> Vec<&String> {
        let inside = all.iter().filter(|name| name.strip_prefix(folder).is_some_and(|rest| !rest.contains('/')));
        inside.filter(|name| shape_of(name).is_ok_and(|shape| shape.len() == 3)).collect()
    };
    let mut names =
        Some(fields_in(&format!("{GROUP}/"))).filter(|names| !names.is_empty()).unwrap_or_else(|| fields_in(""));
    let stated = file.attr_string(CHANNELS_ATTRIBUTE).unwrap_or_else(|_| "u,v,w,p".into());
    names.sort_by_key(|name| {
        (stated.split(',').position(|stated| stated == channel_name(name)).unwrap_or(usize::MAX), *name)
    });
    let Some(first) = names.first() else {
        let found = all.iter().take(8).map(String::as_str).collect::<Vec<_>>().join(", ");
        return Err(Error::file(
            path,
            format!("has no (time, row, column) dataset under `{GROUP}` or at the root; it has: {found}"),
        ));
    };

    let shape = shape_of(first)?;
    let (frames, grid) = (shape[0] as usize, Grid { rows: shape[1] as usize, columns: shape[2] as usize });
    if frames > MAX_FRAMES {
        return Err(Error::file(path, format!("`{first}` has {frames} frames, over the limit of {MAX_FRAMES}")));
    }
    let mut layout = Layout { sample: SampleType::F64, channels: names.len(), grid };
    let (mut units, mut types) = (std::collections::BTreeMap::new(), Vec::new());
    for name in &names {
        if shape_of(name)? != shape {
            return Err(Error::file(
                path,
                format!("`{name}` has shape {:?}, but `{first}` has {shape:?}", shape_of(name)?),
            ));
        }
        let dataset = in_dataset(file.dataset(name), path, name)?;
        types.push(sample_type(&in_dataset(dataset.datatype(), path, name)?));
        if let Ok(unit) = dataset.attr("units").and_then(|attribute| attribute.read_string()) {
            units.insert(channel_name(name).to_owned(), unit);
        }
    }
    if types.iter().all(|&sample| sample == types[0]) {
        layout.sample = types[0];
    }
    layout.validate().map_err(|cause| Error::file(path, format!("a frame of `{first}` cannot be used: {cause}")))?;

    let datasets = Datasets { names: names.iter().map(ToString::to_string).collect(), layout, frames };
    let mut trajectory = Trajectory::unnamed(path, names.len(), grid, Reader::Hdf5(datasets));
    trajectory.stream.channels = names.iter().map(|name| channel_name(name).to_owned()).collect();
    trajectory.stream.units = units;
    let dt = per_frame(&file, "t", frames).and_then(|times| time_step(&times));
    Ok(Trajectory { named: true, frames: Some(frames), dt, ..trajectory })
}

fn channel_name(dataset: &str) -> &str {
    match dataset.rsplit('/').next().unwrap_or(dataset) {
        // RealPDEBench's name for its flames' OH* images.
        "trajectory" => "intensity",
        name => name,
    }
}

/// The wire type that holds a stored type exactly.
fn sample_type(stored: &DatatypeMessage) -> SampleType {
    match *stored {
        DatatypeMessage::FloatingPoint { size: ..=4, .. } => SampleType::F32,
        DatatypeMessage::FixedPoint { size: 1, signed: false, .. } => SampleType::U8,
        DatatypeMessage::FixedPoint { size: 2, signed: false, .. } => SampleType::U16,
        DatatypeMessage::FixedPoint { size: ..=2, signed: true, .. } => SampleType::I16,
        _ => SampleType::F64,
    }
}

/// A root dataset with one number for each frame, if there is one.
fn per_frame(file: &H5File, name: &str, frames: usize) -> Option<Vec<f64>> {
    let dataset =
        file.dataset(name).ok().filter(|dataset| dataset.total_elements().is_ok_and(|count| count == frames as u64))?;
    let shape = dataset.shape().ok()?;
    read_f64(&dataset, &vec![0; shape.len()], &shape).ok()
}

fn read_f64(dataset: &H5Dataset, start: &[u64], count: &[u64]) -> rust_hdf5::Result<Vec<f64>> {
    match dataset.datatype()? {
        DatatypeMessage::FixedPoint { .. } => {
            Ok(dataset.read_numeric_slice_as::<i64>(start, count)?.into_iter().map(|value| value as f64).collect())
        }
        _ => dataset.read_numeric_slice_as(start, count),
    }
}

/// Some frames of one channel, as samples of the given type.
fn read_block(dataset: &H5Dataset, layout: Layout, first: usize, frames: usize) -> rust_hdf5::Result<Vec<u8>> {
    fn bytes<T: bytemuck::Pod>(values: Vec<T>) -> Vec<u8> {
        bytemuck::cast_slice(&values).to_vec()
    }
    let (start, count) =
        ([first as u64, 0, 0], [frames, layout.grid.rows, layout.grid.columns].map(|size| size as u64));
    match layout.sample {
        SampleType::F32 => dataset.read_numeric_slice_as::<f32>(&start, &count).map(bytes),
        SampleType::U16 => dataset.read_numeric_slice_as::<u16>(&start, &count).map(bytes),
        SampleType::I16 => dataset.read_numeric_slice_as::<i16>(&start, &count).map(bytes),
        SampleType::U8 => dataset.read_numeric_slice_as::<u8>(&start, &count),
        SampleType::F64 => read_f64(dataset, &start, &count).map(bytes),
    }
}

pub(super) fn read(
    path: &Path,
    Datasets { names, layout, frames }: &Datasets,
    sink: &mut dyn FnMut(Message) -> Result<()>,
) -> Result<()> {
    let file = open(path)?;
    let datasets = names.iter().map(|name| in_dataset(file.dataset(name), path, name)).collect::<Result<Vec<_>>>()?;
    let times = per_frame(&file, "t", *frames).unwrap_or_default();
    let numbers = per_frame(&file, "frame", *frames).unwrap_or_default();
    // Whole chunks, so that each is decompressed once.
    let chunk = datasets[0].chunk_dims().map_or(1, |chunk| (chunk[0] as usize).clamp(1, *frames.max(&1)));
    let step = BLOCK_BYTES.div_ceil(layout.bytes()).next_multiple_of(chunk).min(MAX_BLOCK_BYTES / layout.bytes());
    let plane = layout.bytes() / layout.channels;
    for first in (0..*frames).step_by(step) {
        let count = step.min(frames - first);
        let blocks = datasets
            .iter()
            .zip(names)
            .map(|(dataset, name)| in_dataset(read_block(dataset, *layout, first, count), path, name));
        let blocks = blocks.collect::<Result<Vec<_>>>()?;
        for index in first..first + count {
            let number = numbers.get(index).map_or(index as i64, |&number| number as i64);
            let mut message =
                Message::zeroed(*layout, number, times.get(index).copied().unwrap_or(f64::NAN)).in_file(path)?;
            for (channel, block) in blocks.iter().enumerate() {
                message.set_channel(channel, &block[(index - first) * plane..][..plane]);
            }
            sink(message)?;
        }
    }
    Ok(())
}
