//! Stored data. Whatever the format, it is read as the messages that a rig would have sent, a few
//! frames at a time.

mod export;
mod hdf5;
pub mod npy;
pub mod recording;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, InFile, Result};
use crate::frame::{Grid, default_channel_names};
use crate::wire::{Layout, Message};
pub use export::{Exported, export};
use recording::Recording;

const TIME_STEP_TOLERANCE: f64 = 0.05;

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
}

/// The kinds of file that wakecast tells apart, by their first bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as the formats")]
pub enum FileKind {
    Hdf5,
    Npy,
    Mcap,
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
    /// The stored channels to hand out, if not all of them in their order.
    selection: Option<Vec<usize>>,
    reader: Reader,
}

#[derive(Debug, Clone)]
enum Reader {
    Hdf5(hdf5::Datasets),
    Npy { sample: usize },
    Recording(Recording),
}

/// Finds the trajectories in a file, a recording, or a folder of either.
pub fn open(path: &Path) -> Result<Vec<Trajectory>> {
    match FileKind::of(path)? {
        FileKind::Hdf5 => Ok(vec![hdf5::describe(path)?]),
        FileKind::Npy => npy::describe(path),
        FileKind::Mcap => Ok(vec![Recording::open(path)?.trajectory()]),
        FileKind::Folder if Recording::is_in(path) => Ok(vec![Recording::open(path)?.trajectory()]),
        FileKind::Folder => {
            let mut found = Vec::new();
            for entry in list(path, |entry| has_extension(entry, &["h5", "hdf5", "npy"]) || Recording::is_in(entry))? {
                found.extend(open(&entry)?);
            }
            if found.is_empty() {
                return Err(Error::file(path, "the folder holds no .h5 or .npy file, and no recording"));
            }
            Ok(found)
        }
        FileKind::Other => Err(Error::file(path, "not HDF5, NPY or a wakecast recording")),
    }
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

    /// Says so if the time step differs from a model's by more than clocks do.
    pub fn time_step_fault(&self, model: Option<f64>) -> Option<String> {
        let (found, expected) = (self.dt?, model?);
        ((found / expected - 1.0).abs() > TIME_STEP_TOLERANCE).then(|| {
            format!("{}: its frames are {found:.3e} s apart, but the model's {expected:.3e} s", self.path.display())
        })
    }

    /// Hands each frame to `sink` in the stored order. Returns what had to be passed over, in words.
    pub fn read(&self, mut sink: impl FnMut(Message) -> Result<()>) -> Result<Vec<String>> {
        let mut plane = Vec::new();
        let mut selected = |stored: Message| {
            let Some(selection) = &self.selection else { return sink(stored) };
            let layout = Layout { channels: selection.len(), ..stored.layout() };
            let mut message = Message::zeroed(layout, stored.number(), stored.time()).in_file(&self.path)?;
            for (channel, &from) in selection.iter().enumerate() {
                plane.clear();
                stored.copy_channel(from, &mut plane);
                message.set_channel(channel, &plane);
            }
            sink(message)
        };
        match &self.reader {
            Reader::Hdf5(datasets) => hdf5::read(&self.path, datasets, &mut selected).map(|()| Vec::new()),
            Reader::Npy { sample } => {
                npy::Reader::open(&self.path)?.read_sample(*sample, &mut selected).map(|()| Vec::new())
            }
            Reader::Recording(recording) => recording.read_monitored(&mut selected),
        }
    }
}

/// The usual step between increasing times: their median difference.
fn time_step(times: &[f64]) -> Option<f64> {
    let mut steps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).filter(|step| step.is_finite()).collect();
    steps.sort_by(f64::total_cmp);
    steps.get(steps.len() / 2).copied().filter(|&step| step > 0.0)
}
