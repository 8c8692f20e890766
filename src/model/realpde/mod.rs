//! RealPDEBench's FNO (arXiv 2601.01829), which convolves over time, rows and columns.
//!
//! This file holds its sizes and the names of its tensors. [`network`] is its definition, and
//! [`fused`] the same function arranged for speed.

pub(super) mod fused;
pub(super) mod network;

use std::collections::BTreeMap;

use ndarray::{ArrayView, s};
use serde::{Deserialize, Serialize};

use super::spec::{MAX_VALUES, too_many_values};
use super::spectral::{from_pytorch, mode_weights};
use super::{Model, Task, Weights};
use crate::error::{Result, bail};
use crate::kernels::{Axis, Geometry};

/// Zeros after the data along each axis, since the flow is not periodic.
const PADDING: usize = 6;
const BATCH_NORM_EPSILON: f64 = 1e-5;
const COORDINATES: usize = 3;
const MAX_LAYERS: usize = 64;

/// The sizes of one such network.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RealPdeFno {
    /// Modes along time, rows and columns. The first two are kept at both signs.
    pub modes: [usize; 3],
    /// Channels in the Fourier layers.
    pub width: usize,
    /// Fourier layers.
    pub layers: usize,
    /// Channels in the projection's hidden layer.
    pub projection: usize,
}

impl std::fmt::Display for RealPdeFno {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { modes: [time, rows, columns], width, layers, .. } = self;
        write!(f, "RealPDEBench's FNO (modes {time} x {rows} x {columns}, width {width}, {layers} layers)")
    }
}

impl RealPdeFno {
    /// Reads the sizes off a state dict, and drops the counters that only training uses.
    pub(super) fn recognise(tensors: &mut BTreeMap<String, Weights>, task: &Task) -> Result<Self> {
        tensors.retain(|name, _| !(name.starts_with("bns.") && name.ends_with(".num_batches_tracked")));
        let layer_of = |name: &String| name.strip_prefix("spectral_convs.")?.split('.').next()?.parse::<usize>().ok();
        let Some(last_layer) = tensors.keys().filter_map(layer_of).max() else {
            let names: Vec<_> = tensors.keys().take(3).map(String::as_str).collect();
            bail!(
                "not RealPDEBench's FNO: it has no tensor `spectral_convs.0.weights1`, but {}, ...",
                names.join(", ")
            );
        };
        let shape = |name: &str, axes: usize| match tensors.get(name).map(|tensor| &tensor.shape) {
            Some(shape) if shape.len() == axes => Ok(shape),
            Some(shape) => bail!("tensor `{name}` has shape {shape:?}; expected {axes} axes"),
            None => bail!("tensor `{name}` is missing"),
        };
        let (lift, spectral, last) =
            (shape("fc0.weight", 2)?, shape("spectral_convs.0.weights1", 6)?, shape("fc2.weight", 2)?);
        let fno = Self {
            modes: [spectral[2], spectral[3], spectral[4]],
            width: lift[0],
            layers: last_layer.saturating_add(1),
            projection: last[1],
        };
        fno.validate(task)?;
        if lift[1] != task.inputs.len() + COORDINATES {
            let found = lift[1].saturating_sub(COORDINATES);
            bail!("tensor `fc0.weight` takes {found} channels, but `inputs` names {}", task.inputs.join(", "));
        }
        if last[0] != frames_per_step(task) * task.outputs.len() {
            let (found, names, frames) = (last[0], task.outputs.join(", "), frames_per_step(task));
            bail!(
                "tensor `fc2.weight` gives {found} values a cell, but `outputs` names {names}, and `horizon` / `window` is {frames}"
            );
        }
        Ok(fno)
    }

    pub(super) fn validate(&self, task: &Task) -> Result<()> {
        if self.modes.contains(&0)
            || self.width == 0
            || self.projection == 0
            || !(1..=MAX_LAYERS).contains(&self.layers)
        {
            bail!("{self} needs modes, channels, and 1 to {MAX_LAYERS} layers");
        }
        if !task.horizon.is_multiple_of(task.window) {
            bail!("`horizon` ({}) must be a multiple of `window` ({}) in this network", task.horizon, task.window);
        }
        let [time, rows, columns] = [task.window, task.grid.rows, task.grid.columns].map(|points| points + PADDING);
        if self.modes.iter().zip([time, rows, columns / 2 + 1]).any(|(&modes, most)| modes > most) {
            bail!("{self} has more modes than `window` {} and `grid` {} allow", task.window, task.grid);
        }
        if too_many_values([time, rows, columns, self.width.max(self.projection)]) {
            bail!("on `grid` {}, a layer of {self} exceeds the limit of {MAX_VALUES} values", task.grid);
        }
        Ok(())
    }

    pub(super) fn tensors(&self, task: &Task) -> Vec<(String, Vec<usize>)> {
        let Self { modes: [time, rows, columns], width, projection, .. } = *self;
        let mut tensors = Vec::new();
        let outputs = frames_per_step(task) * task.outputs.len();
        for (name, outputs, inputs) in
            [("fc0", width, task.inputs.len() + COORDINATES), ("fc1", projection, width), ("fc2", outputs, projection)]
        {
            tensors.push((format!("{name}.weight"), vec![outputs, inputs]));
            tensors.push((format!("{name}.bias"), vec![outputs]));
        }
        for layer in 0..self.layers {
            for corner in 1..=4 {
                tensors.push((
                    format!("spectral_convs.{layer}.weights{corner}"),
                    vec![width, width, time, rows, columns, 2],
                ));
            }
            tensors.push((format!("convs.{layer}.weight"), vec![width, width, 1, 1, 1]));
            tensors.push((format!("convs.{layer}.bias"), vec![width]));
            for part in ["weight", "bias", "running_mean", "running_var"] {
                tensors.push((format!("bns.{layer}.{part}"), vec![width]));
            }
        }
        tensors
    }

    fn geometry(&self, task: &Task) -> Geometry {
        let axis = |points: usize, positive: usize, negative: usize| Axis {
            points,
            margin: PADDING / 2,
            // Where the two ends of the spectrum overlap, the negative one's weights apply.
            frequencies: (0..positive.min(points + PADDING - negative) as i64).chain(-(negative as i64)..0).collect(),
            coordinates: (0..points).map(|point| (point as f64 / (points - 1).max(1) as f64) as f32).collect(),
        };
        let [time, rows, columns] = self.modes;
        Geometry {
            time: axis(task.window, time, time),
            rows: axis(task.grid.rows, rows, rows),
            columns: axis(task.grid.columns, columns, 0),
        }
    }

    /// Joins the four corners of one layer's spectrum into (mode, complex, input, output).
    fn read_spectral(&self, model: &Model, layer: usize, values: &mut [f32]) -> Result<()> {
        let [time, rows, columns] = self.modes;
        let mut weights = mode_weights(values, &self.geometry(&model.spec().task), self.width);
        let (_, all_times, all_rows, ..) = weights.dim();
        let ends = |all: usize, negative: usize| [0..all - negative, all - negative..all];
        for corner in 0..4 {
            let (t, r) = (ends(all_times, time)[corner % 2].clone(), ends(all_rows, rows)[corner / 2].clone());
            let stored = model.tensor(&format!("spectral_convs.{layer}.weights{}", corner + 1))?;
            let stored = ArrayView::from_shape((self.width, self.width, time, rows, columns, 2), &stored)
                .expect("checked with the model");
            let stored = stored.slice_move(s![.., .., ..t.len(), ..r.len(), .., ..]);
            from_pytorch(weights.slice_mut(s![.., t, r, .., .., ..]), stored);
        }
        Ok(())
    }
}

/// Frames that each input time step yields.
fn frames_per_step(task: &Task) -> usize {
    task.horizon / task.window
}
