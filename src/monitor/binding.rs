//! Which of a source's channels feed which of a model's inputs, and score which outputs.

use std::collections::BTreeMap;

use crate::calibration::Calibrator;
use crate::error::{Error, Result, bail};
use crate::formats::{Stream, Trajectory};
use crate::frame::{Field, plane};
use crate::model::Task;

/// Where an input's values come from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Feed {
    /// The source's channel with this index.
    Channel(usize),
    /// The same value in every cell; zero for an unmeasured channel.
    Constant(f32),
}

/// An output that the source measures.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Scored {
    pub name: String,
    pub output: usize,
    pub channel: usize,
}

/// How one stream of frames meets one model.
#[derive(Debug, Clone)]
pub struct Binding {
    /// One for each of the model's inputs.
    pub feeds: Vec<Feed>,
    /// Turns its messages into fields.
    pub calibrator: Calibrator,
    pub(super) probes: Vec<(usize, usize)>,
    pub(super) scored: Vec<Scored>,
    pub(super) channels: usize,
    pub(super) counter_bits: Option<u8>,
}

impl Binding {
    /// Matches channels by name. `constants` supply the inputs that the stream lacks.
    pub fn new(task: &Task, stream: &Stream, constants: &BTreeMap<String, f32>) -> Result<Self> {
        let measured = |name: &String| {
            stream.channels.iter().position(|channel| channel == name).filter(|_| !task.unmeasured.contains(name))
        };
        let offered = stream.channels.join(", ");
        let feed = |name: &String| match (measured(name), constants.get(name)) {
            (Some(_), Some(_)) => bail!("`{name}` is given both as a channel and as a constant"),
            (Some(channel), None) => Ok(Feed::Channel(channel)),
            (None, Some(&value)) if value.is_finite() => Ok(Feed::Constant(value)),
            (None, Some(value)) => bail!("the constant `{name}` is {value}"),
            (None, None) if task.unmeasured.contains(name) => Ok(Feed::Constant(0.0)),
            (None, None) if task.outputs.contains(name) => {
                bail!("the model needs channel `{name}`, but the frames have {offered}")
            }
            (None, None) => bail!(
                "the model needs `{name}`, but the frames have {offered}; if it is constant, \
                 give it under `[constants]` in a rig file, or as `--constant {name}=VALUE`"
            ),
        };
        let feeds = task.inputs.iter().map(feed).collect::<Result<_>>()?;
        if let Some(name) = constants.keys().find(|name| !task.inputs.contains(name)) {
            bail!("the constant `{name}` is not an input of the model, which takes {}", task.inputs.join(", "));
        }
        let scored: Vec<_> = task
            .outputs
            .iter()
            .enumerate()
            .filter_map(|(output, name)| Some(Scored { name: name.clone(), output, channel: measured(name)? }))
            .collect();
        if scored.is_empty() {
            bail!("nothing can be scored: the model gives {}, but the frames have {offered}", task.outputs.join(", "));
        }
        let calibration = stream.calibration.clone().unwrap_or_default();
        let calibrator = Calibrator::new(&calibration, &stream.channels, task.grid)
            .map_err(|error| Error::Invalid(format!("in its calibration, {error}")))?;
        Ok(Self {
            feeds,
            calibrator,
            probes: calibration.probes,
            scored,
            channels: stream.channels.len(),
            counter_bits: stream.counter_bits,
        })
    }

    /// Whether every channel in use has a valid value.
    pub fn is_usable(&self, field: &Field) -> bool {
        let fed =
            self.feeds.iter().filter_map(|feed| if let Feed::Channel(channel) = feed { Some(*channel) } else { None });
        fed.chain(self.scored.iter().map(|scored| scored.channel))
            .all(|channel| plane(field, channel).iter().any(|value| !value.is_nan()))
    }

    /// The source's channels that are scored.
    pub fn scored_channels(&self) -> Vec<usize> {
        self.scored.iter().map(|scored| scored.channel).collect()
    }

    /// The source's channel that measures an output, if one does.
    pub fn channel_of(&self, output: usize) -> Option<usize> {
        self.scored.iter().find(|scored| scored.output == output).map(|scored| scored.channel)
    }

    /// Binds stored data, with `constants` taking the place of any that were stored with it.
    pub fn of_stored(task: &Task, trajectory: &Trajectory, constants: &BTreeMap<String, f32>) -> Result<Self> {
        let bind = || {
            if trajectory.grid != task.grid {
                let cure = trajectory
                    .grid
                    .step_to(task.grid)
                    .map(|step| format!("; `--subsample {step}` would make it so"))
                    .unwrap_or_default();
                bail!("its grid is {} (rows x columns), but the model's is {}{cure}", trajectory.grid, task.grid);
            }
            Self::new(task, &trajectory.stream, &trajectory.constants_for(&task.inputs, constants))
        };
        bind().map_err(|error| error.about(&trajectory.path))
    }
}

/// Does what stored data leaves to the model: thins RealPDEBench's files to its grid, as the
/// benchmark does, and names the channels of an array by the first of its lists that has as many.
pub fn adapt_stored(task: &Task, mut trajectory: Trajectory) -> Result<Trajectory> {
    if let Some(step) = trajectory.grid.step_to(task.grid).filter(|_| trajectory.benchmark.is_some()) {
        trajectory = trajectory.subsampled(step);
    }
    if trajectory.named {
        return Ok(trajectory);
    }
    let (count, measured) = (trajectory.stream.channels.len(), task.measured_inputs());
    let fields = measured.iter().filter(|name| task.outputs.contains(name)).cloned().collect();
    match [task.inputs.clone(), measured, fields].iter().find(|names| names.len() == count) {
        Some(names) => trajectory.with_channels(names),
        None => {
            let cause =
                format!("has {count} channels on its last axis, but the model takes {}", task.inputs.join(", "));
            Err(Error::file(&trajectory.path, cause))
        }
    }
}
