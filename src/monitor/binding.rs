//! Which of a source's channels feed which of a model's inputs, and score which outputs.

use std::collections::BTreeMap;

use crate::adapt::Place;
use crate::calibration::{Calibrator, VELOCITY, Velocity};
use crate::control::Label;
use crate::error::{Error, Result, bail};
use crate::formats::{Stream, Trajectory};
use crate::frame::{Field, plane};
use crate::model::{Scale, Spec, Task};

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
    /// The channels of the messages, and then the sensors in use.
    pub names: Vec<String>,
    /// How many are the messages'.
    pub(super) channels: usize,
    /// The place of each sensor in use among the stream's.
    pub(super) sensors: Vec<usize>,
    pub(super) keep_every: usize,
    pub(super) counter_bits: Option<u8>,
    /// The named run.
    pub(super) run: Option<String>,
    /// The constant inputs that a run's operating point may set, by index.
    settable: Vec<(usize, String)>,
}

impl Binding {
    /// Matches channels by name. `constants` supply the inputs that the stream lacks.
    pub fn new(task: &Task, stream: &Stream, constants: &BTreeMap<String, f32>) -> Result<Self> {
        let is_used = |&(_, name): &(usize, &String)| task.inputs.contains(name) || task.outputs.contains(name);
        let (sensors, used): (Vec<_>, Vec<_>) = stream.sensors.iter().enumerate().filter(is_used).unzip();
        let names: Vec<_> = stream.channels.iter().chain(used).cloned().collect();
        let measured = |name: &String| {
            names.iter().position(|channel| channel == name).filter(|_| !task.unmeasured.contains(name))
        };
        let offered = [&stream.channels[..], &stream.sensors].concat().join(", ");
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
        if scored.is_empty() && !task.is_soft_sensor() {
            bail!("nothing can be scored: the model gives {}, but the frames have {offered}", task.outputs.join(", "));
        }
        let calibration = stream.calibration.clone().unwrap_or_default();
        let calibrator = Calibrator::new(&calibration, &stream.channels, stream.measured_grid().unwrap_or(task.grid))?;
        let (raw, grid) = (calibrator.raw, calibrator.geometry.grid);
        if grid != task.grid {
            let cure = match grid.step_to(task.grid) {
                Some(step) if grid == raw => {
                    format!("`--subsample {step}` would make it so, or a calibration from `wakecast init`")
                }
                _ => "`wakecast init` writes a calibration that resamples it".into(),
            };
            bail!(
                "its grid is {grid} (rows x columns){}, but the model's is {}; {cure}",
                if grid == raw { "" } else { " after calibration" },
                task.grid
            );
        } else if let Some((row, column)) = calibration.probes.iter().find(|&&probe| calibrator.hides(probe)) {
            bail!("the probe at row {row}, column {column} is under a mask");
        }
        for name in VELOCITY.into_iter().filter(|name| stream.has(name)) {
            let units = calibration.unit_of(name, stream.units.get(name)).zip(task.units.get(name));
            if let Some((own, model)) =
                units.filter(|(own, model)| own != *model && own.parse::<Velocity>().ok() != model.parse().ok())
            {
                bail!(
                    "`{name}` is in {own}, but the model's in {model}; a calibration converts it, by `[measured] velocity_unit`, `[scale]` or `gain`"
                );
            }
        }
        Ok(Self {
            feeds,
            calibrator,
            names,
            sensors,
            keep_every: calibration.measured.keep_every.unwrap_or(1),
            probes: calibration.probes,
            scored,
            channels: stream.channels.len(),
            counter_bits: stream.counter_bits,
            run: None,
            settable: task
                .inputs
                .iter()
                .cloned()
                .enumerate()
                .filter(|(_, name)| constants.contains_key(name))
                .collect(),
        })
    }

    /// The same in a named run, or after one.
    pub fn in_run(&self, run: Option<&Label>) -> Self {
        let mut binding = Self { run: run.map(|run| run.name.clone()), ..self.clone() };
        for (input, name) in &self.settable {
            run.and_then(|run| run.point.get(name)).inspect(|&value| binding.feeds[*input] = Feed::Constant(value));
        }
        binding
    }

    /// Whether every channel that the model is given has a valid value.
    pub fn is_usable(&self, field: &Field) -> bool {
        let has_value = |channel| plane(field, channel).iter().any(|value| !value.is_nan());
        self.feeds.iter().all(|feed| !matches!(*feed, Feed::Channel(channel) if !has_value(channel)))
    }

    /// The source's channels that are scored.
    pub fn scored_channels(&self) -> Vec<usize> {
        self.scored.iter().map(|scored| scored.channel).collect()
    }

    /// Where each scored channel is.
    pub fn places(&self) -> Vec<Place> {
        self.scored.iter().map(|&Scored { output, channel, .. }| Place { output, channel }).collect()
    }

    /// The source's channel that measures an output, if one does.
    pub fn channel_of(&self, output: usize) -> Option<usize> {
        self.scored.iter().find(|scored| scored.output == output).map(|scored| scored.channel)
    }

    /// Binds stored data, with `constants` taking the place of any that were stored with it.
    pub fn of_stored(task: &Task, trajectory: &Trajectory, constants: &BTreeMap<String, f32>) -> Result<Self> {
        let mut stream = trajectory.stream.clone();
        stream.calibration.get_or_insert_default().measured.grid =
            Some([trajectory.grid.rows, trajectory.grid.columns]);
        let mut binding = Self::new(task, &stream, &trajectory.constants_for(&task.inputs, constants))
            .map_err(|error| error.about(&trajectory.path))?;
        binding.settable.retain(|(_, name)| !constants.contains_key(name));
        Ok(binding)
    }

    /// The channels that are scored or given as fields, each with how large the model expects its values, if it says.
    pub fn expected_sizes(&self, Spec { task, normaliser, .. }: &Spec) -> Vec<(usize, Option<f32>)> {
        let size = |scale: Scale| (scale != Scale::NONE).then_some(scale.mean.abs() + 2.0 * scale.deviation);
        let mut sizes: Vec<_> =
            self.scored.iter().map(|scored| (scored.channel, size(normaliser.outputs[scored.output]))).collect();
        for ((feed, name), &scale) in self.feeds.iter().zip(&task.inputs).zip(&normaliser.inputs) {
            if let Feed::Channel(channel) = *feed
                && channel < self.channels
                && !task.outputs.contains(name)
            {
                sizes.push((channel, size(scale).filter(|_| !normaliser.logarithms.contains_key(name))));
            }
        }
        sizes
    }

    /// Whether the model is given every channel that it is scored on, and so could repeat the last frame.
    pub(super) fn sees_all_scored(&self) -> bool {
        self.scored.iter().all(|scored| self.feeds.contains(&Feed::Channel(scored.channel)))
    }
}

/// Does what stored data leaves to the model: thins RealPDEBench's files to its grid, as the
/// benchmark does, names the channels of an array, and completes the calibration.
pub fn adapt_stored(task: &Task, mut trajectory: Trajectory) -> Result<Trajectory> {
    if let Some(step) = trajectory.grid.step_to(task.grid).filter(|_| trajectory.benchmark.is_some()) {
        trajectory = trajectory.subsampled(step);
    }
    let mut trajectory = if trajectory.named { trajectory } else { with_names(task, trajectory)? };
    if trajectory.stream.calibration.is_some() || trajectory.is_export() || trajectory.grid != task.grid {
        trajectory.stream.calibration = Some(trajectory.calibration(Some(task.target()))?);
    }
    Ok(trajectory)
}

/// By the first of the model's lists that has as many.
fn with_names(task: &Task, trajectory: Trajectory) -> Result<Trajectory> {
    let (count, measured) = (trajectory.stream.channels.len(), task.measured_inputs());
    let fields = measured.iter().filter(|name| task.outputs.contains(name)).cloned().collect();
    let (both, own): (Vec<_>, _) =
        (measured.iter().cloned().chain(task.solved_outputs()).collect(), &trajectory.stream.channels);
    // A soft sensor may have been trained on an array under the names that any array gets.
    let both = if task.is_soft_sensor() && both.iter().all(|name| own.contains(name)) { own.clone() } else { both };
    match [task.inputs.clone(), measured, fields, both].iter().find(|names| names.len() == count) {
        Some(names) => trajectory.with_channels(names),
        None => {
            let gives =
                if task.is_soft_sensor() { format!(" and gives {}", task.outputs.join(", ")) } else { String::new() };
            let cause =
                format!("has {count} channels on its last axis, but the model takes {}{gives}", task.inputs.join(", "));
            Err(Error::file(&trajectory.path, cause))
        }
    }
}
