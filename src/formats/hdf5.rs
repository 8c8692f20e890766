//! HDF5 files of one trajectory each, as RealPDEBench and `export` write them.
//!
//! Each channel is a (time, row, column) dataset under `measured_data` or, failing that, at the
//! root. `t` and `frame`, if present, give the times and the frame numbers.

use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use rust_hdf5::format::messages::datatype::DatatypeMessage;
use rust_hdf5::{H5Dataset, H5File};

use super::{Reader, Trajectory, View};
use crate::calibration::{Length, Measured};
use crate::error::{Error, InFile, Result};
use crate::frame::{Grid, SIMULATED_COMBUSTION, numbers_from_times, time_step};
use crate::wire::{Layout, Message, SampleType};

pub(super) const GROUP: &str = "measured_data";
/// The group of the sensors' values at each frame.
pub(super) const SENSORS: &str = "sensors";
/// A root attribute that lists the channels in their order, separated by commas.
pub(super) const CHANNELS_ATTRIBUTE: &str = "channels";

/// A root attribute with the constant inputs and the operating point, as JSON.
pub(super) const CONSTANTS_ATTRIBUTE: &str = "constants";

/// A root attribute with the name of the run.
pub(super) const RUN_ATTRIBUTE: &str = "run";

/// A root attribute with the calibration that the raw frames call for, as JSON.
pub(super) const CALIBRATION_ATTRIBUTE: &str = "calibration";

/// A root attribute of a virtual rig's files, which names the [`View`].
pub(super) const VIEW_ATTRIBUTE: &str = "simulated_view";

/// Frames are read about this many bytes at a time, or a stored chunk at a time if that is larger.
const BLOCK_BYTES: usize = 4 << 20;
const MAX_BLOCK_BYTES: usize = 1 << 30;
const MAX_FRAMES: usize = 1 << 28;

/// Where a file keeps its frames.
#[derive(Debug, Clone)]
pub(super) struct Datasets {
    /// The file and name of each dataset, in the order of the channels.
    places: Vec<(PathBuf, String)>,
    layout: Layout,
    frames: usize,
    sensors: Vec<String>,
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
    if names.is_empty()
        && shape_of(GROUP).is_ok_and(|shape| shape.len() == 4 && shape[3] == SIMULATED_COMBUSTION.len() as u64)
    {
        return describe_simulated_flame(path, &shape_of(GROUP)?);
    }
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

    let sensors = all.iter().filter_map(|name| {
        name.strip_prefix(SENSORS)?
            .strip_prefix('/')
            .filter(|_| shape_of(name).is_ok_and(|shape| shape == [frames as u64]))
    });
    let sensors: Vec<_> = sensors.map(str::to_owned).collect();
    let datasets = Datasets {
        sensors: sensors.clone(),
        places: names.iter().map(|name| (path.to_owned(), name.to_string())).collect(),
        layout,
        frames,
    };
    let mut trajectory = Trajectory::unnamed(path, names.len(), grid, Reader::Hdf5(datasets));
    trajectory.stream.channels = names.iter().map(|name| channel_name(name).to_owned()).collect();
    (trajectory.stream.units, trajectory.stream.sensors) = (units, sensors);
    trajectory.measured = coordinates(&file).unwrap_or_default();
    let calibration = file.attr_string(CALIBRATION_ATTRIBUTE).ok();
    trajectory.stream.calibration = calibration.and_then(|json| serde_json::from_str(&json).ok());
    let dt = per_frame(&file, "t", frames).and_then(|times| time_step(&times));
    let constants = file
        .attr_string(CONSTANTS_ATTRIBUTE)
        .ok()
        .and_then(|json| serde_json::from_str(&json).ok())
        .unwrap_or_default();
    let view = file.attr_string(VIEW_ATTRIBUTE).ok().and_then(|name| View::from_str(&name, false).ok());
    trajectory.run = file.attr_string(RUN_ATTRIBUTE).unwrap_or(trajectory.run);
    Ok(Trajectory { named: true, frames: Some(frames), dt, constants, view, ..trajectory })
}

/// RealPDEBench keeps a simulated flame's fields in one dataset, and its intensity in another folder.
fn describe_simulated_flame(path: &Path, shape: &[u64]) -> Result<Trajectory> {
    let images = path.with_file_name("..").join("surrogate").join(path.file_name().unwrap_or_default());
    if !images.is_file() || images.canonicalize().ok() == path.canonicalize().ok() {
        return Err(Error::file(
            path,
            format!("holds a flame's simulated fields, but its intensity, {}, is missing", images.display()),
        ));
    }
    let mut flame = describe(&images)?;
    let fits = [flame.frames.unwrap_or(0), flame.grid.rows, flame.grid.columns]
        .iter()
        .zip(shape)
        .all(|(&a, &b)| a as u64 == b);
    let (Reader::Hdf5(datasets), true) = (&mut flame.reader, fits) else {
        return Err(Error::file(path, format!("`{GROUP}` has shape {shape:?}, unlike {}", images.display())));
    };
    let file = open(path)?;
    if sample_type(&in_dataset(file.dataset(GROUP).and_then(|fields| fields.datatype()), path, GROUP)?)
        != datasets.layout.sample
    {
        datasets.layout.sample = SampleType::F64;
    }
    datasets.places.push((path.to_owned(), GROUP.into()));
    datasets.layout.channels += SIMULATED_COMBUSTION.len();
    datasets.layout.validate().in_file(path)?;
    flame.stream.channels.extend(SIMULATED_COMBUSTION.map(str::to_owned));
    let dt = per_frame(&file, "t", datasets.frames).and_then(|times| time_step(&times)).or(flame.dt);
    Ok(Trajectory { path: path.to_owned(), run: path.display().to_string(), dt, ..flame })
}

fn channel_name(dataset: &str) -> &str {
    match dataset.rsplit('/').next().unwrap_or(dataset) {
        // RealPDEBench's names for its flames' OH* images.
        "trajectory" | GROUP => "intensity",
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

/// The first and the last of `x` and of `y`, if they have a unit of length.
fn coordinates(file: &H5File) -> Option<Measured> {
    let ends = |name: &str| {
        let dataset = file.dataset(name).ok()?;
        let (unit, shape) =
            (dataset.attr("units").ok()?.read_string().ok()?.parse::<Length>().ok()?, dataset.shape().ok()?);
        let last: Vec<_> = shape.iter().map(|size| size.saturating_sub(1)).collect();
        let at = |place: &[u64]| {
            read_f64(&dataset, place, &vec![1; shape.len()]).ok()?.first().copied().filter(|place| place.is_finite())
        };
        Some(([at(&vec![0; shape.len()])?, at(&last)?], unit))
    };
    let ((x, unit), (y, other)) = (ends("x")?, ends("y")?);
    (unit == other).then(|| Measured { x: Some(x), y: Some(y), length_unit: Some(unit), ..Measured::default() })
}

/// A dataset with one number for each frame, if there is one.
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

/// Some frames of one dataset, as samples of the given type.
fn read_block(dataset: &H5Dataset, layout: Layout, first: usize, frames: usize) -> rust_hdf5::Result<Vec<u8>> {
    fn bytes<T: bytemuck::Pod>(values: Vec<T>) -> Vec<u8> {
        bytemuck::cast_slice(&values).to_vec()
    }
    let (mut start, mut count) = (vec![0; dataset.ndims()?], dataset.shape()?);
    (start[0], count[0]) = (first as u64, frames as u64);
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
    Datasets { places, layout, frames, sensors }: &Datasets,
    range: Range<usize>,
    sink: &mut dyn FnMut(Message, Vec<f32>) -> Result<()>,
) -> Result<()> {
    let files = places.iter().map(|(path, _)| open(path)).collect::<Result<Vec<_>>>()?;
    let datasets = files
        .iter()
        .zip(places)
        .map(|(file, (path, name))| in_dataset(file.dataset(name), path, name))
        .collect::<Result<Vec<_>>>()?;
    let own = &files[files.len() - 1];
    let times = per_frame(own, "t", *frames).unwrap_or_default();
    let stored_numbers =
        per_frame(own, "frame", *frames).map(|numbers| numbers.iter().map(|&number| number as i64).collect());
    let numbers: Vec<_> = stored_numbers.or_else(|| numbers_from_times(&times)).unwrap_or_default();
    let sensors: Vec<_> =
        sensors.iter().map(|name| per_frame(own, &format!("{SENSORS}/{name}"), *frames).unwrap_or_default()).collect();
    // Whole chunks, so that each is decompressed once.
    let chunk = datasets[0].chunk_dims().map_or(1, |chunk| (chunk[0] as usize).clamp(1, *frames.max(&1)));
    let step = BLOCK_BYTES.div_ceil(layout.bytes()).next_multiple_of(chunk).min(MAX_BLOCK_BYTES / layout.bytes());
    let end = range.end.min(*frames);
    for first in (range.start..end).step_by(step) {
        let count = step.min(end - first);
        let blocks = datasets
            .iter()
            .zip(places)
            .map(|(dataset, (path, name))| in_dataset(read_block(dataset, *layout, first, count), path, name));
        let blocks = blocks.collect::<Result<Vec<_>>>()?;
        for index in first..first + count {
            let (number, time) = super::number_and_time(&numbers, &times, index);
            let mut message = Message::zeroed(*layout, number, time).in_file(path)?;
            blocks.iter().fold(0, |channel, block| {
                message.set_channels(channel, &block[(index - first) * (block.len() / count)..][..block.len() / count])
            });
            sink(
                message,
                sensors.iter().map(|values| values.get(index).map_or(f32::NAN, |&value| value as f32)).collect(),
            )?;
        }
    }
    Ok(())
}
