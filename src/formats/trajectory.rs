//! One stored run of frames, whatever its format.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::exports::Exports;
use super::multiphysics::{Problem, Sample};
use super::recording::Recording;
use super::{Benchmark, Part, Stream, View, arrow, hdf5, npy};
use crate::calibration::{Calibration, Measured, Target};
use crate::control::Command;
use crate::error::{Error, InFile, Result};
use crate::frame::{Grid, default_channel_names, subsampled_ends, time_step_fault};
use crate::wire::Message;

/// What stored data holds.
pub enum Stored<Frame = Message> {
    /// A frame, and the values of its sensors.
    Frame(Frame, Vec<f32>),
    /// A command that was given at this place.
    Command(Command),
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
    /// What it says of its coordinates and units.
    pub measured: Measured,
    /// Its format, in words.
    pub format: &'static str,
    /// Every this many-th row and column is handed out.
    pub(super) step: usize,
    /// The stored frames to hand out.
    pub(super) range: Range<usize>,
    /// The named runs of a recording to hand out, if not all of it.
    pub(super) runs: Vec<String>,
    /// The stored channels to hand out, if not all of them in their order.
    pub(super) selection: Option<Vec<usize>>,
    pub(super) reader: Reader,
}

#[derive(Debug, Clone)]
pub(super) enum Reader {
    Hdf5(hdf5::Datasets),
    Arrow(arrow::Row),
    Npy {
        sample: usize,
    },
    Recording(Box<Recording>),
    Exports(Exports),
    /// With the grid that all samples have to have.
    Multiphysics(Sample, Grid),
}

impl Trajectory {
    pub(super) fn unnamed(path: &Path, channels: usize, grid: Grid, reader: Reader) -> Self {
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
            measured: Measured::default(),
            format: match reader {
                Reader::Hdf5(_) => "HDF5",
                Reader::Arrow(_) => "Arrow",
                Reader::Npy { .. } => "NPY",
                Reader::Multiphysics(..) => "Multiphysics Bench's folders",
                _ => "a recording",
            },
            step: 1,
            range: 0..usize::MAX,
            runs: Vec::new(),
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

    /// Only as far as it belongs to one of these named runs.
    pub fn within(self, runs: &[String]) -> Option<Self> {
        match self.reader {
            Reader::Recording(_) => Some(Self { runs: runs.to_vec(), ..self }),
            _ => (runs.is_empty() || runs.contains(&self.run)).then_some(self),
        }
    }

    /// Of a recording, only the frames that were received in these spans of nanoseconds since 1970, if there are any.
    pub fn received_in(&mut self, spans: &[Range<u64>]) {
        if let Reader::Recording(recording) = &mut self.reader {
            recording.spans = spans.to_vec();
        }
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

    /// The one of Multiphysics Bench's problems that it is a sample of, if it is.
    pub fn problem(&self) -> Option<Problem> {
        if let Reader::Multiphysics(sample, _) = &self.reader { Some(sample.problem) } else { None }
    }

    /// Keeps every `step`-th row and column.
    pub fn subsampled(self, step: usize) -> Self {
        let grid = self.grid.subsampled(step);
        let kept = |ends: Option<[f64; 2]>, points: usize| ends.map(|ends| subsampled_ends(ends, points, step));
        let (x, y) = (kept(self.measured.x, self.grid.columns), kept(self.measured.y, self.grid.rows));
        let measured = if step > 1 { Measured { x, y, ..self.measured } } else { self.measured };
        Self { grid, measured, step: self.step.saturating_mul(step), ..self }
    }

    /// Whether it is what a PIV package, a camera or a logger wrote.
    pub fn is_export(&self) -> bool {
        matches!(self.reader, Reader::Exports(_))
    }

    /// If it is a log of sensors: its columns, as a serial source's `columns` would name them.
    pub fn log_columns(&self) -> Option<&[String]> {
        if let Reader::Exports(Exports::Log(series)) = &self.reader { Some(&series.columns) } else { None }
    }

    /// Puts `calibration` in the place of the stored one. What it says of a recording's sensors goes to those.
    pub(super) fn recalibrate(&mut self, mut calibration: Calibration) {
        let has_channels = !calibration.channels.is_empty();
        if let Reader::Recording(recording) = &mut self.reader {
            for source in &mut recording.manifest.sources {
                let is_own =
                    |name: &String, _: &mut _| source.channels.contains(name) && self.stream.sensors.contains(name);
                let own: Vec<_> = calibration.channels.extract_if(.., is_own).collect();
                own.into_iter().for_each(|(name, response)| {
                    _ = source.calibration.get_or_insert_default().channels.insert(name, response)
                });
            }
        }
        if !has_channels || calibration != Calibration::default() {
            self.stream.calibration = Some(calibration);
        }
    }

    /// Its calibration, completed by what it says of itself and by what a model does.
    pub fn calibration(&self, mut target: Option<Target>) -> Result<Calibration> {
        let (own, mut found) = (self.stream.calibration.clone().unwrap_or_default(), self.measured.clone());
        found.grid = Some([self.grid.rows, self.grid.columns]);
        if !self.is_export() {
            // What was stored with the data may be the very mistake that a new calibration mends.
            let Measured { x, y, length_unit, velocity_unit, .. } = own.measured;
            (found.x, found.y) = (x.or(found.x), y.or(found.y));
            (found.length_unit, found.velocity_unit) =
                (length_unit.or(found.length_unit), velocity_unit.or(found.velocity_unit));
            // Data that was prepared on a model's grid is taken as it is.
            let is_as_it_is = own.window.is_none() && own.axes == Default::default();
            target
                .iter_mut()
                .filter(|target| is_as_it_is && target.grid == self.grid)
                .for_each(|target| target.extent = None);
        }
        let channels = own
            .check_channels(&self.stream.channels)
            .or_else(|error| if self.selection.is_some() { Ok(()) } else { Err(error) });
        channels.and_then(|()| own.completed(&found, target)).map_err(|error| error.about(&self.path))
    }

    /// Seconds between frames after calibration, if that is known.
    pub fn time_step(&self) -> Option<f64> {
        self.stream.calibration.as_ref().map_or(self.dt, |calibration| calibration.time_step(self.dt))
    }

    /// Says so if the time step differs from a model's.
    pub fn time_step_fault(&self, model: Option<f64>) -> Option<String> {
        time_step_fault(self.time_step(), model).map(|fault| format!("{}: {fault}", self.path.display()))
    }

    /// The stride and the rounds of the run that recorded it.
    pub fn recorded_with(&self) -> Option<(usize, usize)> {
        let Reader::Recording(recording) = &self.reader else { return None };
        Some((recording.manifest.stride, recording.manifest.rounds))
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
        self.read_joined(|item| if let Stored::Frame(message, _) = item { sink(message) } else { Ok(()) })
    }

    /// The same, with the values of its sensors at each frame, and with a recording's commands.
    pub fn read_joined(&self, mut sink: impl FnMut(Stored) -> Result<()>) -> Result<Vec<String>> {
        let (mut is_wanted, mut seen) = (self.runs.is_empty(), Vec::new());
        let mut stored = |item| {
            let (mut message, sensors) = match item {
                Stored::Frame(..) if !is_wanted => return Ok(()),
                Stored::Frame(message, sensors) => (message, sensors),
                Stored::Command(ref command) => {
                    if let Some(run) = command.next_run().filter(|_| !self.runs.is_empty()) {
                        is_wanted = run.as_ref().is_some_and(|run| self.runs.contains(&run.name));
                        seen.extend(run.map(|run| run.name));
                    }
                    return sink(item);
                }
            };
            if self.benchmark.as_ref().is_some_and(|benchmark| benchmark.zeros_are_missing) {
                message.mark_zero_vectors();
            }
            if self.selection.is_some() || self.step > 1 {
                message = message.select(self.selection.as_deref(), self.step).in_file(&self.path)?;
            }
            sink(Stored::Frame(message, sensors))
        };
        if let Reader::Recording(recording) = &self.reader {
            let notes = recording.read_monitored(&mut stored)?;
            let others = if seen.is_empty() { String::new() } else { format!(", only {seen:?}") };
            let absent = self.runs.iter().filter(|run| !seen.contains(run));
            let absent = absent.map(|run| format!("{}: has no run {run:?}{others}", self.path.display()));
            return Ok(notes.into_iter().chain(absent).collect());
        }
        let mut joined = |message, sensors| stored(Stored::Frame(message, sensors));
        let mut prepared = |message| joined(message, Vec::new());
        match &self.reader {
            Reader::Hdf5(datasets) => hdf5::read(&self.path, datasets, self.range.clone(), &mut joined)?,
            Reader::Arrow(row) => row.read(&self.path, self.range.clone(), &mut prepared)?,
            Reader::Npy { sample } => npy::Reader::open(&self.path)?.read_sample(*sample, &mut prepared)?,
            Reader::Multiphysics(sample, grid) => sample.read(*grid, self.range.clone(), &mut prepared)?,
            Reader::Recording(_) => {}
            Reader::Exports(exports) => return exports.read(&self.path, &mut prepared),
        }
        Ok(Vec::new())
    }
}
