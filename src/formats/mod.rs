//! Stored data. Whatever the format, it is read as the messages that a rig would have sent, a few
//! frames at a time.

mod arrow;
mod benchmark;
mod export;
mod exports;
mod hdf5;
mod hdf5_writer;
mod image;
pub(crate) mod mcap_scan;
pub mod multiphysics;
pub mod npy;
mod numbering;
pub mod recording;
pub mod table;
mod trajectory;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::calibration::{Calibration, Columns};
use crate::error::{Error, InFile, Result};
use crate::frame::Grid;
use crate::join::{Join, Joiner, Sensor};
pub use benchmark::{Benchmark, Part, Subset};
pub use export::{Exported, Layout as ExportLayout, export};
pub use exports::{Selection, is_export, read_picture};
pub(crate) use hdf5_writer::{Extras, Hdf5Writer};
pub use numbering::{Numbering, Place};
use recording::Recording;
use trajectory::Reader;
pub use trajectory::{Stored, Trajectory};

/// What a sender's frames mean; the messages themselves do not say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    /// The source's name.
    pub name: String,
    /// The name of each channel.
    pub channels: Vec<String>,
    /// The unit of each channel that has a known one.
    pub units: BTreeMap<String, String>,
    /// The width of the frame counter, if it wraps.
    pub counter_bits: Option<u8>,
    /// What is done to the frames before a model sees them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// How its readings are tied to the frames of another source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join: Option<Join>,
    /// The names of the other sources' values that come with each frame.
    #[serde(skip)]
    pub sensors: Vec<String>,
}

impl Stream {
    /// Whether it has a channel or a sensor of this name.
    pub fn has(&self, name: &str) -> bool {
        self.channels.iter().chain(&self.sensors).any(|own| own == name)
    }

    /// A channel's unit after calibration, as far as that can be told.
    pub fn calibrated_unit(&self, channel: &str) -> Option<String> {
        self.calibration.as_ref().unwrap_or(&Calibration::default()).unit_of(channel, self.units.get(channel))
    }

    /// The grid of its messages, if its calibration says.
    pub fn measured_grid(&self) -> Option<Grid> {
        self.calibration.as_ref()?.measured.grid()
    }
}

/// A joiner for those of `sources` that are `wanted` as sensors of the one at `main`, and their channels.
pub fn joiner<'a, T>(
    sources: impl Iterator<Item = &'a Stream> + Clone,
    main: usize,
    wanted: impl Fn(&Stream) -> bool,
) -> Result<(Joiner<T>, Vec<String>)> {
    let (mut sensors, mut names) = (Vec::new(), Vec::new());
    let main_bits = sources.clone().nth(main).and_then(|stream| stream.counter_bits);
    for (index, stream) in sources.enumerate().filter(|&(index, stream)| index != main && wanted(stream)) {
        let Some(join) = stream.join.filter(|_| stream.measured_grid().is_none_or(|grid| grid.cells() == 1)) else {
            continue;
        };
        let bits = stream.counter_bits.into_iter().chain(main_bits).min();
        sensors.push((index, Sensor::new(join, &stream.channels, stream.calibration.as_ref(), bits)?));
        names.extend_from_slice(&stream.channels);
    }
    Ok((Joiner::new(sensors), names))
}

/// How a virtual rig is seen. Both views are simulated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// An ideal tunnel, without noise, and with the fields that no lab measures.
    #[value(alias = "sim")]
    Simulation,
    /// An imperfect tunnel, through an imperfect camera.
    Lab,
}

impl View {
    /// As on the command line.
    pub fn name(self) -> &'static str {
        ["simulation", "lab"][self as usize]
    }
}

/// The kinds of file that wakecast tells apart, by their first bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as the formats")]
pub enum FileKind {
    Hdf5,
    Npy,
    Mcap,
    Arrow,
    Folder,
    Model,
    Other,
}

impl FileKind {
    /// Looks at `path`.
    pub fn of(path: &Path) -> Result<Self> {
        if path.is_dir() || Selection::new(path)?.is_pattern() {
            return Ok(Self::Folder);
        }
        let mut start = Vec::new();
        std::fs::File::open(path).and_then(|file| file.take(520).read_to_end(&mut start)).in_file(path)?;
        // MATLAB puts a block of 512 bytes before its HDF5.
        let at = |offset: usize, magic: &[u8]| start.get(offset..).is_some_and(|bytes| bytes.starts_with(magic));
        Ok(if at(0, b"\x89HDF") || at(512, b"\x89HDF") {
            Self::Hdf5
        } else if at(0, b"\x93NUMPY") {
            Self::Npy
        } else if at(0, mcap::MAGIC) {
            Self::Mcap
        } else if has_extension(path, &["arrow"]) {
            Self::Arrow
        } else if at(8, b"{\"") || at(0, b"PK") {
            Self::Model
        } else {
            Self::Other
        })
    }
}

/// Finds the trajectories in a file, a recording, or a folder of either. Of one of RealPDEBench's
/// scenarios, the real ones.
pub fn open(path: &Path) -> Result<Vec<Trajectory>> {
    open_with(path, Part::Real, None)
}

/// The same, with a choice of the scenario's part, and a calibration for measured data in place of its own.
pub fn open_with(path: &Path, part: Part, calibration: Option<&Calibration>) -> Result<Vec<Trajectory>> {
    let columns = calibration.map(|calibration| calibration.columns.clone()).unwrap_or_default();
    let mut found = find(&benchmark::folder_of(path, part).unwrap_or_else(|| path.to_owned()), &columns)?;
    benchmark::annotate(&mut found)?;
    for trajectory in found.iter_mut().filter(|trajectory| !trajectory.is_simulation()) {
        calibration.inspect(|&calibration| trajectory.recalibrate(calibration.clone()));
    }
    Ok(found)
}

/// The same for several paths. Data that two of them lead to is refused: it would count double.
pub fn open_all(paths: &[PathBuf], part: Part, calibration: Option<&Calibration>) -> Result<Vec<Trajectory>> {
    let (mut all, mut owners) = (Vec::new(), BTreeMap::new());
    for (index, path) in paths.iter().enumerate() {
        for trajectory in open_with(path, part, calibration)? {
            let file = trajectory.path.canonicalize().unwrap_or_else(|_| trajectory.path.clone());
            if *owners.entry(file).or_insert(index) != index {
                return Err(Error::file(&trajectory.path, "is given more than once"));
            }
            all.push(trajectory);
        }
    }
    Ok(all)
}

/// Reads a calibration file, and the dark frame that it names.
pub fn read_calibration(path: &Path) -> Result<Calibration> {
    let mut calibration = Calibration::read(path)?;
    let Some(dark) = &calibration.measured.dark_frame else { return Ok(calibration) };
    let (mut sums, mut count) = (Vec::<f64>::new(), 0.0);
    open(dark)?[0].read(|message| {
        let field = message.field();
        sums.resize(field.len(), 0.0);
        sums.iter_mut()
            .zip(field)
            .filter(|(_, value)| !value.is_nan())
            .for_each(|(sum, value)| *sum += f64::from(value));
        count += 1.0;
        Ok(())
    })?;
    calibration.measured.dark_values = sums.iter().map(|sum| (sum / count) as f32).collect();
    Ok(calibration)
}

fn find(path: &Path, columns: &Columns) -> Result<Vec<Trajectory>> {
    match FileKind::of(path)? {
        FileKind::Hdf5 => Ok(vec![hdf5::describe(path)?]),
        FileKind::Npy => npy::describe(path),
        FileKind::Arrow => arrow::describe(path),
        FileKind::Mcap => Ok(vec![Recording::open(path)?.trajectory()?]),
        FileKind::Folder if Recording::is_in(path) => Ok(vec![Recording::open(path)?.trajectory()?]),
        FileKind::Folder => find_in_folder(path, columns),
        FileKind::Model => {
            Err(Error::file(path, "is a model or an archive, and not HDF5, NPY, Arrow, an export or a recording"))
        }
        FileKind::Other => Ok(vec![exports::describe_file(path, columns)?]),
    }
}

fn find_in_folder(path: &Path, columns: &Columns) -> Result<Vec<Trajectory>> {
    if let Some(problem) = multiphysics::problem_in(path) {
        return multiphysics::describe(path, problem);
    }
    let selection = Selection::new(path)?;
    let entries = match selection.is_pattern() {
        true => selection.paths()?.into_iter().filter(|entry| is_data(entry)).collect(),
        false => list(path, is_data)?,
    };
    let found = match entries.is_empty() {
        true => exports::describe_folder(&selection, columns)?,
        false => entries.iter().map(|entry| find(entry, columns)).collect::<Result<Vec<_>>>()?.concat(),
    };
    if found.is_empty() {
        let holds_data = |entry: &Path| {
            multiphysics::problem_in(entry).is_some()
                || list(entry, |inner| is_data(inner) || is_export(inner)).is_ok_and(|data| !data.is_empty())
        };
        let inside: Vec<_> =
            list(&selection.folder, holds_data)?.iter().take(3).map(|folder| folder.display().to_string()).collect();
        let hint = if inside.is_empty() { String::new() } else { format!("; try {}", inside.join(" or ")) };
        return Err(Error::file(
            path,
            format!("the folder holds no .h5, .npy or .arrow file, no numbered exports and no recording{hint}"),
        ));
    }
    Ok(found)
}

fn is_data(path: &Path) -> bool {
    has_extension(path, &["h5", "hdf5", "npy", "arrow"]) || Recording::is_in(path)
}

/// The wanted entries of a folder by name, without hidden ones.
fn list(folder: &Path, wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let entries: Vec<_> = std::fs::read_dir(folder).and_then(Iterator::collect).in_file(folder)?;
    let shown = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(std::fs::DirEntry::path).filter(|path| wanted(path)).collect();
    paths.sort();
    Ok(paths)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}

/// Of a stored frame. Without numbers it has its index, and without times NaN.
fn number_and_time(numbers: &[i64], times: &[f64], index: usize) -> (i64, f64) {
    (numbers.get(index).copied().unwrap_or(index as i64), times.get(index).copied().unwrap_or(f64::NAN))
}
