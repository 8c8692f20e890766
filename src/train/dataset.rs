//! Training frames, decoded once, for windows to be drawn from in any order.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tempfile::SpooledTempFile;

use crate::control::Command;
use crate::error::{Error, InFile, Result};
use crate::formats::multiphysics::Problem;
use crate::formats::{Benchmark, Stored, Trajectory};
use crate::frame::{Break, Clip, Extent, clip_plane, subsampled_ends};
use crate::model::Task;
use crate::monitor::{Binding, Feed, Feeder, adapt_stored};

/// Where decoded frames are kept.
#[derive(Debug, Clone)]
pub struct Cache {
    /// Up to this many bytes stay in memory.
    pub memory_bytes: usize,
    /// More go to a nameless file in this folder.
    pub folder: PathBuf,
}

/// Frames without a gap.
#[derive(Clone)]
pub(super) struct Stretch {
    /// The index of its trajectory.
    pub origin: usize,
    /// The place of its first frame in that trajectory.
    pub first: usize,
    pub frames: usize,
    offset: u64,
}

/// One trajectory, or one named run of a recording, bound to the task.
#[derive(Clone)]
pub(super) struct Origin {
    pub run: String,
    pub benchmark: Option<Benchmark>,
    channels: usize,
    inputs: Vec<Feed>,
    outputs: Vec<Feed>,
}

/// Where a window starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub stretch: usize,
    pub start: usize,
}

/// All of the frames for one training.
pub struct Dataset {
    pub(super) task: Task,
    /// Whether the unmeasured channels are real values, and the frames too clean for a rig.
    pub(super) simulated: bool,
    /// The one of Multiphysics Bench's problems that it is of, if it is.
    pub problem: Option<Problem>,
    pub(super) origins: Vec<Origin>,
    pub(super) stretches: Vec<Stretch>,
    /// The first file, to name in messages.
    pub(super) path: PathBuf,
    /// What was passed over, in words.
    pub notes: Vec<String>,
    frames: Mutex<SpooledTempFile>,
    cache: Cache,
}

/// Consecutive frames, in physical units, as the task's channels.
pub(super) struct Excerpt<'a> {
    origin: &'a Origin,
    clip: Clip,
}

/// One channel of one frame.
pub(super) enum Plane<'a> {
    Values(&'a [f32]),
    Constant(f32),
}

impl Excerpt<'_> {
    fn plane(&self, time: usize, feed: Feed) -> Plane<'_> {
        match feed {
            Feed::Channel(channel) => Plane::Values(clip_plane(&self.clip, time, channel)),
            Feed::Constant(value) => Plane::Constant(value),
        }
    }

    pub fn input(&self, time: usize, input: usize) -> Plane<'_> {
        self.plane(time, self.origin.inputs[input])
    }

    pub fn output(&self, time: usize, output: usize) -> Plane<'_> {
        self.plane(time, self.origin.outputs[output])
    }
}

impl Plane<'_> {
    /// Writes `map` of each value.
    #[inline]
    pub fn write(&self, out: &mut [f32], map: impl Fn(f32) -> f32) {
        match self {
            Self::Values(values) => out.iter_mut().zip(*values).for_each(|(out, &value)| *out = map(value)),
            Self::Constant(value) => out.fill(map(*value)),
        }
    }
}

impl Dataset {
    /// Checks all of `data` against `task`, and then reads it. `progress` is called for each frame.
    pub fn read(
        task: &Task,
        data: Vec<Trajectory>,
        (constants, simulated): (&BTreeMap<String, f32>, bool),
        cache: &Cache,
        mut progress: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        let bound = data
            .into_iter()
            .map(|trajectory| bind(task, trajectory, constants, simulated))
            .collect::<Result<Vec<_>>>()?;
        let mut dataset = Self {
            task: task.clone(),
            simulated,
            problem: bound.first().and_then(|(trajectory, ..)| trajectory.problem()),
            origins: Vec::new(),
            stretches: Vec::new(),
            path: bound.first().map(|(trajectory, ..)| trajectory.path.clone()).unwrap_or_default(),
            notes: Vec::new(),
            frames: Mutex::new(tempfile::spooled_tempfile_in(cache.memory_bytes, &cache.folder)),
            cache: cache.clone(),
        };
        for (trajectory, binding, origin) in bound {
            dataset.origins.push(origin);
            dataset.append(&trajectory, binding, &cache.folder, &mut progress)?;
        }
        Ok(dataset)
    }

    /// Splits a trajectory into stretches by the monitor's rules.
    fn append(
        &mut self,
        trajectory: &Trajectory,
        mut binding: Binding,
        folder: &Path,
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let file = self.frames.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (mut feeder, mut place, mut broken) = (Feeder::new(&binding), 0, true);
        let mut store = |feeder: &mut Feeder, binding: &Binding, origin: usize| {
            while let Some(frame) = feeder.pop() {
                let usable = binding.is_usable(&frame.item.field);
                if usable
                    && (broken
                        || frame.after != Break::None
                        || self.stretches.last().is_some_and(|last| last.origin != origin))
                {
                    self.stretches.push(Stretch {
                        origin,
                        first: place,
                        frames: 0,
                        offset: file.stream_position().in_file(folder)?,
                    });
                }
                if let Some(stretch) = self.stretches.last_mut().filter(|_| usable) {
                    let bytes = bytemuck::cast_slice(frame.item.field.as_slice().expect("fields are contiguous"));
                    file.write_all(bytes)
                        .map_err(|cause| Error::file(folder, format!("has no room for the decoded frames: {cause}")))?;
                    stretch.frames += 1;
                }
                (place, broken) = (place + 1, !usable);
            }
            Ok(())
        };
        let origins = &mut self.origins;
        self.notes.extend(trajectory.read_joined(|item| match item {
            Stored::Frame(message, sensors) => {
                feeder.push(message, &sensors).in_file(&trajectory.path)?;
                store(&mut feeder, &binding, origins.len() - 1).and_then(|()| progress())
            }
            Stored::Command(Command::Tare { channel, readings }) => {
                feeder.tare(&channel, readings);
                Ok(())
            }
            Stored::Command(command) => {
                let Some(run) = command.next_run() else { return Ok(()) };
                feeder.flush();
                store(&mut feeder, &binding, origins.len() - 1)?;
                binding = binding.in_run(run.as_ref());
                let (run, inputs) = (run.map_or(trajectory.run.clone(), |run| run.name), binding.feeds.clone());
                origins.push(Origin { run, inputs, ..origins[origins.len() - 1].clone() });
                Ok(())
            }
        })?);
        feeder.flush();
        store(&mut feeder, &binding, origins.len() - 1)
    }

    /// With every `step`-th row and column.
    pub(super) fn coarsened(&self, step: usize) -> Result<Self> {
        let (Cache { memory_bytes, folder }, grid) = (&self.cache, self.task.grid.subsampled(step));
        let (mut file, mut stretches) = (tempfile::spooled_tempfile_in(*memory_bytes, folder), self.stretches.clone());
        for (index, stretch) in stretches.iter_mut().enumerate() {
            stretch.offset = file.stream_position().in_file(folder)?;
            for start in 0..stretch.frames {
                let clip = self.excerpt(Place { stretch: index, start }, 1)?.clip;
                let kept: Vec<f32> = clip.slice(ndarray::s![.., .., ..;step, ..;step]).iter().copied().collect();
                file.write_all(bytemuck::cast_slice(&kept)).in_file(folder)?;
            }
        }
        let extent = self.task.extent.map(|extent| Extent {
            x: subsampled_ends(extent.x, self.task.grid.columns, step),
            y: subsampled_ends(extent.y, self.task.grid.rows, step),
        });
        let (origins, path, cache) = (self.origins.clone(), self.path.clone(), self.cache.clone());
        let (task, notes) = (Task { grid, extent, ..self.task.clone() }, Vec::new());
        Ok(Self { task, origins, stretches, path, notes, frames: Mutex::new(file), cache, ..*self })
    }

    pub(super) fn excerpt(&self, Place { stretch, start }: Place, frames: usize) -> Result<Excerpt<'_>> {
        let (stretch, origin) = (&self.stretches[stretch], &self.origins[self.stretches[stretch].origin]);
        let mut clip = self.task.grid.clip(frames, origin.channels);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(clip.as_slice_mut().expect("clips are contiguous"));
        let mut file = self.frames.lock().unwrap_or_else(PoisonError::into_inner);
        let read = file
            .seek(SeekFrom::Start(stretch.offset + (start * (bytes.len() / frames)) as u64))
            .and_then(|_| file.read_exact(bytes));
        read.map_err(|cause| Error::Unavailable(format!("the decoded frames cannot be read back: {cause}")))?;
        Ok(Excerpt { origin, clip })
    }
}

fn bind(
    task: &Task,
    trajectory: Trajectory,
    constants: &BTreeMap<String, f32>,
    simulated: bool,
) -> Result<(Trajectory, Binding, Origin)> {
    let trajectory = adapt_stored(task, trajectory)?;
    if let Some(fault) = trajectory.time_step_fault(task.dt) {
        return Err(Error::Invalid(format!("{fault}; use data of one time step, or give the new one with `--dt`")));
    }
    let mut seen = task.clone();
    seen.unmeasured.retain(|name| !(simulated && trajectory.stream.channels.contains(name)));
    Binding::of_stored(&seen, &trajectory, constants)?;
    let is_used =
        |name: &&String| (seen.inputs.contains(name) || seen.outputs.contains(name)) && !seen.unmeasured.contains(name);
    let used: Vec<_> = trajectory.stream.channels.iter().filter(is_used).cloned().collect();
    let trajectory = trajectory.with_channels(&used)?;
    let binding = Binding::of_stored(&seen, &trajectory, constants)?;

    // As in RealPDEBench, what a rig cannot see is learnt as zero, which is also how it comes back in.
    let output = |(index, name): (usize, &String)| match binding.channel_of(index) {
        Some(channel) => Ok(Feed::Channel(channel)),
        None if task.unmeasured.contains(name) => Ok(Feed::Constant(0.0)),
        None => Err(Error::file(
            &trajectory.path,
            format!("has no channel `{name}` for the model to learn; it has {}", used.join(", ")),
        )),
    };
    let outputs = task.outputs.iter().enumerate().map(output).collect::<Result<_>>()?;
    let origin = Origin {
        run: trajectory.run.clone(),
        benchmark: trajectory.benchmark.clone(),
        channels: binding.names.len(),
        inputs: binding.feeds.clone(),
        outputs,
    };
    Ok((trajectory, binding, origin))
}
