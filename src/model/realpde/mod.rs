//! RealPDEBench's FNO (arXiv 2601.01829), which convolves over time, rows and columns.
//!
//! This file holds its sizes and the names of its tensors. [`network`] is its definition.

mod network;

use std::collections::BTreeMap;

use candle_core::Module;
use serde::{Deserialize, Serialize};

use super::blueprint::{Block, Blueprint, Dense};
use super::import::shape_of;
use super::spec::{Family, MAX_LAYERS, MAX_VALUES, too_many_values};
use super::{Parameters, Task, Weights};
use crate::error::{Result, bail};
use crate::kernels::{Axis, Geometry};

/// Zeros after the data along each axis, since the flow is not periodic.
const PADDING: usize = 6;
const COORDINATES: usize = 3;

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
    /// The arguments of the benchmark's `FNO3d` that make this network.
    pub fn constructor(&self, task: &Task) -> serde_json::Value {
        let shape = |frames: usize, channels: &[String]| [frames, task.grid.rows, task.grid.columns, channels.len()];
        serde_json::json!({
            "modes1": self.modes[0], "modes2": self.modes[1], "modes3": self.modes[2], "n_layers": self.layers, "width": self.width,
            "shape_in": shape(task.window, &task.inputs), "shape_out": shape(task.horizon, &task.outputs),
        })
    }

    /// Reads the sizes off a state dict, and drops the counters that only training uses.
    pub(super) fn recognise(tensors: &mut BTreeMap<String, Weights>, task: &Task) -> Result<Self> {
        tensors.retain(|name, _| !(name.starts_with("bns.") && name.ends_with(".num_batches_tracked")));
        let layer_of = |name: &String| name.strip_prefix("spectral_convs.")?.split('.').next()?.parse::<usize>().ok();
        let Some(last_layer) = tensors.keys().filter_map(layer_of).max() else {
            let names: Vec<_> = tensors.keys().take(3).map(String::as_str).collect();
            bail!(
                "neither RealPDEBench's FNO nor neuraloperator's: it has no tensor `spectral_convs.0.weights1` or `lifting.fcs.0.weight`, but {}, ...",
                names.join(", ")
            );
        };
        let shape = |name, axes| shape_of(tensors, name, axes);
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
}

impl RealPdeFno {
    fn steps(&self, task: &Task) -> Blueprint {
        let Self { modes: [time, rows, columns], width, projection, layers } = *self;
        let axis = |points: usize, positive: usize, negative: usize| Axis {
            points,
            margin: PADDING / 2,
            // Where the two ends of the spectrum overlap, the negative one's weights apply.
            frequencies: (0..positive.min(points + PADDING - negative) as i64).chain(-(negative as i64)..0).collect(),
            shift: 0,
            coordinates: (0..points).map(|point| (point as f64 / (points - 1).max(1) as f64) as f32).collect(),
        };
        let (frames, channels) = (frames_per_step(task), task.outputs.len());
        let geometry = Geometry {
            time: axis(task.window, time, time),
            rows: axis(task.grid.rows, rows, rows),
            columns: axis(task.grid.columns, columns, 0),
            output_planes: (0..frames * channels).map(|output| output % frames * channels + output / frames).collect(),
        };

        let ends = |axis: &Axis, negative: usize| {
            [0..axis.frequencies.len() - negative, axis.frequencies.len() - negative..axis.frequencies.len()]
        };
        let corner = |layer: usize, corner: usize| Block {
            name: format!("spectral_convs.{layer}.weights{}", corner + 1),
            stored: vec![time, rows, columns],
            first_stored_row: 0,
            times: ends(&geometry.time, time)[corner % 2].clone(),
            rows: ends(&geometry.rows, rows)[corner / 2].clone(),
        };
        let convolutions = (0..layers).map(|layer| (0..4).map(|index| corner(layer, index)).collect()).collect();
        let mut passes = vec![vec![Dense::new("fc0", task.inputs.len() + COORDINATES, width, 0)]];
        passes.extend((0..layers).map(|layer| {
            vec![Dense {
                norm: Some(format!("bns.{layer}")),
                ..Dense::new(&format!("convs.{layer}"), width, width, 3).with_gelu(layer + 1 < layers)
            }]
        }));
        passes[layers].extend([
            Dense::new("fc1", width, projection, 0).with_gelu(true),
            Dense::new("fc2", projection, frames * channels, 0),
        ]);
        Blueprint { geometry, width, passes, convolutions }
    }
}

impl Family for RealPdeFno {
    fn validate(&self, task: &Task) -> Result<()> {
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
        let weights = self.modes.into_iter().chain([8, self.width, self.width]);
        if too_many_values([time, rows, columns, self.width.max(self.projection)]) || too_many_values(weights) {
            bail!("on `grid` {}, a layer of {self} exceeds the limit of {MAX_VALUES} values", task.grid);
        }
        Ok(())
    }

    fn blueprint(&self, task: &Task) -> Option<Blueprint> {
        Some(self.steps(task))
    }

    fn network(&self, task: &Task, parameters: &Parameters) -> Result<Box<dyn Module + Send>> {
        Ok(Box::new(network::Network::new(self, task, parameters)?))
    }
}

/// Frames that each input time step yields.
fn frames_per_step(task: &Task) -> usize {
    task.horizon / task.window
}
