//! Everything about a model except its weights.

use std::collections::BTreeMap;

use candle_core::Module;
use serde::{Deserialize, Serialize};

use super::blueprint::Blueprint;
use super::{DeepOnet, NeuralOperatorFno, Parameters, RealPdeFno};
use crate::calibration::Target;
use crate::error::{Result, bail};
use crate::frame::{Clip, Extent, Grid, channel_names_fault};

/// The most values in one clip, or one layer's activations: 4 GiB of f32.
pub(super) const MAX_VALUES: usize = 1 << 30;
pub(super) const MAX_LAYERS: usize = 64;

/// What a model takes and gives.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// Frames in.
    pub window: usize,
    /// Frames out, in one round.
    pub horizon: usize,
    /// Whether it gives other fields of the one frame that it takes, and no later frames.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub steady: bool,
    /// The grid of every frame.
    pub grid: Grid,
    /// Channels in.
    pub inputs: Vec<String>,
    /// Channels out.
    pub outputs: Vec<String>,
    /// Channels that a rig does not measure: they enter as physical zero, and are never scored.
    pub unmeasured: Vec<String>,
    /// Seconds between frames, if known.
    pub dt: Option<f64>,
    /// Where the grid lies, in m, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extent: Option<Extent>,
    /// The unit of each channel that has a known one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, String>,
}

impl Task {
    /// What a calibration has to make of the frames.
    pub fn target(&self) -> Target {
        Target { grid: self.grid, extent: self.extent, dt: self.dt }
    }

    /// Frames from the first that it takes to the first that it gives.
    pub fn offset(&self) -> usize {
        if self.steady { 0 } else { self.window }
    }

    /// The frames of one window and its forecast.
    pub fn span(&self) -> usize {
        self.offset() + self.horizon
    }

    /// Whether it gives fields that it does not take.
    pub fn is_soft_sensor(&self) -> bool {
        self.outputs.iter().any(|name| !self.inputs.contains(name))
    }

    /// The inputs that a rig has to supply.
    pub fn measured_inputs(&self) -> Vec<String> {
        self.inputs.iter().filter(|name| !self.unmeasured.contains(name)).cloned().collect()
    }

    /// The index and the name of each output that a rig measures.
    pub fn measured_outputs(&self) -> (Vec<usize>, Vec<String>) {
        self.outputs.iter().cloned().enumerate().filter(|(_, name)| !self.unmeasured.contains(name)).unzip()
    }

    /// The names of those that are not inputs too.
    pub fn solved_outputs(&self) -> impl Iterator<Item = String> {
        self.measured_outputs().1.into_iter().filter(|name| !self.inputs.contains(name))
    }

    /// Refuses to feed a steady model's outputs back.
    pub fn check_rounds(&self, rounds: usize) -> Result<()> {
        if self.steady && rounds > 1 {
            bail!("a steady model has one round, and no `rounds`");
        }
        Ok(())
    }

    /// Room for a forecast of `rounds` horizons.
    pub fn forecast_clip(&self, rounds: usize) -> Result<Clip> {
        self.check_rounds(rounds)?;
        if too_many_values([rounds, self.horizon, self.outputs.len(), self.grid.cells()]) {
            bail!("a forecast of {rounds} rounds exceeds the limit of {MAX_VALUES} values");
        }
        Ok(self.grid.clip(rounds * self.horizon, self.outputs.len()))
    }

    /// Checks that the parts fit together.
    pub fn validate(&self) -> Result<()> {
        for (key, count) in [
            ("window", self.window),
            ("horizon", self.horizon),
            ("inputs", self.inputs.len()),
            ("outputs", self.outputs.len()),
            ("grid", self.grid.rows.min(self.grid.columns)),
        ] {
            if count == 0 {
                bail!("`{key}` must not be zero or empty");
            }
        }
        for (key, names) in [("inputs", &self.inputs), ("outputs", &self.outputs)] {
            if let Some(fault) = channel_names_fault(names) {
                bail!("`{key}`: {fault}");
            }
        }
        if let Some(name) =
            self.unmeasured.iter().find(|name| !self.inputs.contains(name) && !self.outputs.contains(name))
        {
            bail!("`unmeasured` names `{name}`, which is neither an input nor an output");
        }
        if self.steady && (self.window, self.horizon) != (1, 1) {
            bail!("a steady model takes one frame and gives one, so it has no `window` or `horizon`");
        } else if let Some(name) = self.outputs.iter().find(|name| self.steady && self.inputs.contains(name)) {
            bail!(
                "a steady model gives other fields than it takes, but `{name}` is among both its `inputs` and its `outputs`"
            );
        }
        if self.dt.is_some_and(|dt| !(dt.is_finite() && dt > 0.0)) {
            bail!("`dt` must be a positive number of seconds");
        }
        let channels = self.inputs.len().max(self.outputs.len());
        if too_many_values([self.window.max(self.horizon), channels, self.grid.rows, self.grid.columns]) {
            bail!("`grid` {} with this `window` and `horizon` exceeds the limit of {MAX_VALUES} values", self.grid);
        }
        Ok(())
    }
}

pub(super) fn too_many_values(sizes: impl IntoIterator<Item = usize>) -> bool {
    sizes.into_iter().fold(1, usize::saturating_mul) > MAX_VALUES
}

/// A family of networks, and the sizes of one member.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "family")]
pub enum Architecture {
    /// RealPDEBench's FNO over time, rows and columns.
    #[serde(rename = "realpdebench-fno")]
    RealPde(RealPdeFno),
    /// neuraloperator's FNO over rows and columns, with frames stacked as channels.
    #[serde(rename = "neuraloperator-fno")]
    NeuralOperator(NeuralOperatorFno),
    /// A branch and a trunk.
    #[serde(rename = "deeponet")]
    DeepOnet(DeepOnet),
}

/// What each family of networks has to say about itself.
pub(super) trait Family: std::fmt::Display {
    fn validate(&self, task: &Task) -> Result<()>;
    /// If it is an FNO, and so can take the fused path.
    fn blueprint(&self, task: &Task) -> Option<Blueprint>;
    fn tensors(&self, task: &Task) -> Vec<(String, Vec<usize>)> {
        self.blueprint(task).iter().flat_map(Blueprint::tensors).collect()
    }
    /// The plain network, from normalised (batch, window, input, row, column) to (batch, horizon,
    /// output, row, column).
    fn network(&self, task: &Task, parameters: &Parameters) -> Result<Box<dyn Module + Send>>;
}

impl Architecture {
    pub(super) fn family(&self) -> &dyn Family {
        match self {
            Self::RealPde(fno) => fno,
            Self::NeuralOperator(fno) => fno,
            Self::DeepOnet(network) => network,
        }
    }

    /// Checks that the network can do `task`.
    pub fn validate(&self, task: &Task) -> Result<()> {
        self.family().validate(task)
    }

    /// The name and shape of every tensor. Complex tensors have a last axis of 2.
    pub fn tensors(&self, task: &Task) -> Vec<(String, Vec<usize>)> {
        self.family().tensors(task)
    }
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.family().fmt(f)
    }
}

/// How one channel is normalised: `(physical - mean) / deviation`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    /// In physical units.
    pub mean: f32,
    /// In physical units; never zero.
    pub deviation: f32,
}

impl Scale {
    /// Leaves values as they are.
    pub const NONE: Self = Self { mean: 0.0, deviation: 1.0 };

    /// A channel with no spread is only shifted, as in training.
    pub fn new(mean: f32, deviation: f32) -> Self {
        Self { mean, deviation: if deviation == 0.0 { 1.0 } else { deviation } }
    }
}

/// The scale of each channel.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Normaliser {
    /// One for each input.
    pub inputs: Vec<Scale>,
    /// One for each output.
    pub outputs: Vec<Scale>,
    /// The inputs that are scaled by their [`logarithm`], each with its floor.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub logarithms: BTreeMap<String, f32>,
}

/// That of a value, or of `floor` if the value is smaller or missing.
#[inline(always)]
pub fn logarithm(value: f32, floor: f32) -> f32 {
    value.max(floor).ln()
}

impl Normaliser {
    /// For a model trained in physical units.
    pub fn none(task: &Task) -> Self {
        Self {
            inputs: vec![Scale::NONE; task.inputs.len()],
            outputs: vec![Scale::NONE; task.outputs.len()],
            logarithms: BTreeMap::new(),
        }
    }

    pub(super) fn validate(&self, task: &Task) -> Result<()> {
        if let Some((name, floor)) =
            self.logarithms.iter().find(|&(name, &floor)| floor <= 0.0 || !task.inputs.contains(name))
        {
            bail!(
                "the normaliser takes the logarithm of `{name}` from {floor} up, which needs an input and a positive floor"
            );
        }
        for (key, scales, names) in [("inputs", &self.inputs, &task.inputs), ("outputs", &self.outputs, &task.outputs)]
        {
            if scales.len() != names.len() {
                bail!(
                    "the normaliser has {} {key}, but the model has {} ({})",
                    scales.len(),
                    names.len(),
                    names.join(", ")
                );
            }
            for (Scale { mean, deviation }, name) in scales.iter().zip(names) {
                if !(mean.is_finite() && deviation.is_finite() && *deviation > 0.0) {
                    bail!("the normaliser gives `{name}` a mean of {mean} and a deviation of {deviation}");
                }
            }
        }
        Ok(())
    }
}

/// What stood for a missing value in the training data, and so stands for one in the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    /// Physical zero, as in RealPDEBench's files.
    Zero,
    /// Physical zero if that is within four deviations of the channel's mean, and otherwise the mean.
    ZeroOrMean,
}

impl Fill {
    /// `physical` as the network sees it.
    #[inline(always)]
    pub fn normalise(self, physical: f32, scale: Scale) -> f32 {
        let missing = match self {
            Self::ZeroOrMean if scale.mean.abs() > 4.0 * scale.deviation => scale.mean,
            Self::Zero | Self::ZeroOrMean => 0.0,
        };
        ((if physical.is_finite() { physical } else { missing }) - scale.mean) / scale.deviation
    }
}

/// A model's description, as its file holds it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// The network.
    pub architecture: Architecture,
    /// Frames, grid and channels.
    #[serde(flatten)]
    pub task: Task,
    /// Between physical units and the network's.
    pub normaliser: Normaliser,
    /// What replaces missing input values.
    pub fill: Fill,
    /// Where the weights came from.
    pub provenance: BTreeMap<String, String>,
}

impl Spec {
    /// Checks that the parts fit together.
    pub fn validate(&self) -> Result<()> {
        self.task.validate()?;
        self.architecture.validate(&self.task)?;
        self.normaliser.validate(&self.task)
    }

    pub(super) fn blueprint(&self) -> Option<Blueprint> {
        self.architecture.family().blueprint(&self.task)
    }

    pub(super) fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        self.architecture.tensors(&self.task)
    }

    /// Turns a plane of one input from physical units into the network's.
    #[inline(always)]
    pub fn normalise_input(&self, input: usize, physical: &[f32], values: &mut [f32]) {
        let (scale, pairs) = (self.normaliser.inputs[input], values.iter_mut().zip(physical));
        match self.normaliser.logarithms.get(&self.task.inputs[input]) {
            Some(&floor) => {
                pairs.for_each(|(value, &physical)| *value = self.fill.normalise(logarithm(physical, floor), scale))
            }
            None => pairs.for_each(|(value, &physical)| *value = self.fill.normalise(physical, scale)),
        }
    }

    /// Real numbers in all tensors.
    pub fn weight_count(&self) -> usize {
        self.architecture.tensors(&self.task).iter().map(|(_, shape)| shape.iter().product::<usize>()).sum()
    }
}
