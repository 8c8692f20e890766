//! Stored data. Whatever the format, it is read as the messages that a rig would have sent, a few
//! frames at a time.

mod arrow;
mod benchmark;
mod export;
mod hdf5;
mod hdf5_writer;
mod mcap_scan;
pub mod npy;
pub mod recording;

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::calibration::Calibration;
use crate::error::{Error, InFile, Result};
use crate::frame::{Grid, default_channel_names, time_step_fault};
use crate::wire::Message;
pub use benchmark::{Benchmark, Part, Subset};
pub use export::{Exported, Layout as ExportLayout, export};
pub(crate) use hdf5_writer::{Extras, Hdf5Writer};
use recording::Recording;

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
    Other,
}

impl FileKind {
    /// Looks at `path`.
    pub fn of(path: &Path) -> Result<Self> {
        if path.is_dir() {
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
        } else {
            Self::Other
        })
    }
}

/// One stored run of frames, not yet read.
#[derive(Debug, Clone)]
pub struct Trajectory {
    /// Where it is.
    pub path: PathBuf,
    /// Its channels.
    pub stream: Stream,
    /// Whether the file names its channels. If not, they have default names.
    pub named: bool,
    /// The grid.
    pub grid: Grid,
    /// The number of frames, where that is known without reading them.
    pub frames: Option<usize>,
    /// Seconds between frames, if the file tells.
    pub dt: Option<f64>,
    /// Model inputs that were constant over the run.
    pub constants: BTreeMap<String, f32>,
    /// The run or operating point that it belongs to.
    pub run: String,
    /// What RealPDEBench says of it, if it is in that data set's layout.
    pub benchmark: Option<Benchmark>,
    /// The view, if a virtual rig made it.
    pub view: Option<View>,
    /// Every this many-th row and column is handed out.
    step: usize,
    /// The stored frames to hand out.
    range: Range<usize>,
    /// The stored channels to hand out, if not all of them in their order.
    selection: Option<Vec<usize>>,
    reader: Reader,
}

#[derive(Debug, Clone)]
enum Reader {
    Hdf5(hdf5::Datasets),
    Arrow(arrow::Row),
    Npy { sample: usize },
    Recording(Recording),
}

/// Finds the trajectories in a file, a recording, or a folder of either. Of one of RealPDEBench's
/// scenarios, the real ones.
pub fn open(path: &Path) -> Result<Vec<Trajectory>> {
    open_part(path, Part::Real)
}

/// The same, with a choice of the scenario's part.
pub fn open_part(path: &Path, part: Part) -> Result<Vec<Trajectory>> {
    let mut found = find(&benchmark::folder_of(path, part).unwrap_or_else(|| path.to_owned()))?;
    benchmark::annotate(&mut found)?;
    Ok(found)
}

fn find(path: &Path) -> Result<Vec<Trajectory>> {
    match FileKind::of(path)? {
        FileKind::Hdf5 => Ok(vec![hdf5::describe(path)?]),
        FileKind::Npy => npy::describe(path),
        FileKind::Arrow => arrow::describe(path),
        FileKind::Mcap => Ok(vec![Recording::open(path)?.trajectory()]),
        FileKind::Folder if Recording::is_in(path) => Ok(vec![Recording::open(path)?.trajectory()]),
        FileKind::Folder => {
            let mut found = Vec::new();
            for entry in list(path, is_data)? {
                found.extend(find(&entry)?);
            }
            if found.is_empty() {
                let inside = list(path, |entry| list(entry, is_data).is_ok_and(|data| !data.is_empty()))?;
                let inside: Vec<_> = inside.iter().take(3).map(|folder| folder.display().to_string()).collect();
                let hint = if inside.is_empty() { String::new() } else { format!("; try {}", inside.join(" or ")) };
                return Err(Error::file(
                    path,
                    format!("the folder holds no .h5, .npy or .arrow file, and no recording{hint}"),
                ));
            }
            Ok(found)
        }
        FileKind::Other => Err(Error::file(path, "not HDF5, NPY, Arrow or a wakecast recording")),
    }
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

impl Trajectory {
    fn unnamed(path: &Path, channels: usize, grid: Grid, reader: Reader) -> Self {
        Self {
            path: path.to_owned(),
            stream: Stream { channels: default_channel_names(channels), ..Stream::default() },
            named: false,
            grid,
            frames: None,
            dt: None,
            constants: BTreeMap::new(),
            run: path.display().to_string(),
            benchmark: None,
            view: None,
            step: 1,
            range: 0..usize::MAX,
            selection: None,
            reader,
        }
    }

    /// Picks these channels in this order or, if the file has no names, gives them these.
    pub fn with_channels(mut self, names: &[String]) -> Result<Self> {
        let stored = &self.stream.channels;
        if !self.named && names.len() != stored.len() {
            let cause = format!("has {} channels, but {} are named: {}", stored.len(), names.len(), names.join(", "));
            return Err(Error::file(&self.path, cause));
        }
        if self.named && names != stored {
            let place = |name: &String| {
                let index = stored.iter().position(|stored| stored == name);
                let index = index.ok_or_else(|| {
                    Error::file(&self.path, format!("has no channel `{name}`, only {}", stored.join(", ")))
                })?;
                Ok(self.selection.as_ref().map_or(index, |earlier| earlier[index]))
            };
            self.selection = Some(names.iter().map(place).collect::<Result<_>>()?);
        }
        (self.stream.channels, self.named) = (names.to_vec(), true);
        Ok(self)
    }

    /// The constants stored with the data that are among `inputs`, with `given` ones taking their place.
    pub fn constants_for(&self, inputs: &[String], given: &BTreeMap<String, f32>) -> BTreeMap<String, f32> {
        let stored = self.constants.iter().filter(|(name, _)| inputs.contains(name));
        stored.chain(given).map(|(name, &value)| (name.clone(), value)).collect()
    }

    /// Whether it says of itself that it is a solver's clean output.
    pub fn is_simulation(&self) -> bool {
        self.view == Some(View::Simulation)
            || self.benchmark.as_ref().is_some_and(|benchmark| benchmark.part == Part::Simulated)
    }

    /// Keeps every `step`-th row and column.
    pub fn subsampled(self, step: usize) -> Self {
        Self { grid: self.grid.subsampled(step), step: self.step.saturating_mul(step), ..self }
    }

    /// Says so if the time step differs from a model's.
    pub fn time_step_fault(&self, model: Option<f64>) -> Option<String> {
        time_step_fault(self.dt, model).map(|fault| format!("{}: {fault}", self.path.display()))
    }

    /// The stride and the rounds of the run that recorded it.
    pub fn recorded_with(&self) -> Option<(usize, usize)> {
        let Reader::Recording(Recording { manifest, .. }) = &self.reader else { return None };
        Some((manifest.stride, manifest.rounds))
    }

    /// The number of frames, even if that takes reading them.
    pub fn count_frames(&self) -> Result<usize> {
        let mut count = 0;
        let counted = |_| {
            count += 1;
            Ok(())
        };
        self.frames
            .map_or_else(|| self.read(counted).map(|_| None), |frames| Ok(Some(frames)))
            .map(|known| known.unwrap_or(count))
    }

    /// Hands each frame to `sink` in the stored order. Returns what had to be passed over, in words.
    pub fn read(&self, mut sink: impl FnMut(Message) -> Result<()>) -> Result<Vec<String>> {
        let mut prepared = |mut message: Message| {
            if self.benchmark.as_ref().is_some_and(|benchmark| benchmark.zeros_are_missing) {
                message.mark_zero_vectors();
            }
            if self.selection.is_some() || self.step > 1 {
                message = message.select(self.selection.as_deref(), self.step).in_file(&self.path)?;
            }
            sink(message)
        };
        match &self.reader {
            Reader::Hdf5(datasets) => hdf5::read(&self.path, datasets, self.range.clone(), &mut prepared)?,
            Reader::Arrow(row) => row.read(&self.path, self.range.clone(), &mut prepared)?,
            Reader::Npy { sample } => npy::Reader::open(&self.path)?.read_sample(*sample, &mut prepared)?,
            Reader::Recording(recording) => return recording.read_monitored(&mut prepared),
        }
        Ok(Vec::new())
    }
}
