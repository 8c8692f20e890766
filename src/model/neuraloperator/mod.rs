//! The 2-D FNO of the `neuraloperator` library, release 2.0 (arXiv 2412.10354), with the frames of
//! a window stacked as channels.
//!
//! This file holds its sizes and the names of its tensors. [`network`] is its definition.

mod network;

use std::collections::BTreeMap;

use candle_core::Module;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::blueprint::{Block, Blueprint, Dense};
use super::import::shape_of;
use super::spec::{Family, MAX_LAYERS, MAX_VALUES, too_many_values};
use super::{ImportHints, Parameters, Task, Weights};
use crate::error::{Result, bail};
use crate::kernels::{Axis, Geometry};

const COORDINATES: usize = 2;

/// The sizes of one such network.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NeuralOperatorFno {
    /// Modes along rows and columns, counting both signs: the library's `n_modes`.
    pub modes: [usize; 2],
    /// Channels in the Fourier blocks.
    pub width: usize,
    /// Fourier blocks.
    pub layers: usize,
    /// Channels in the lift's hidden layer.
    pub lifting: usize,
    /// Channels in each block's MLP.
    pub mlp: usize,
    /// Channels in the projection's hidden layer.
    pub projection: usize,
    /// Zeros on each side, as a share of the rows and of the columns.
    pub padding: [f64; 2],
    /// Whether each mode comes out one row frequency lower if the padded rows are odd, as in
    /// releases up to 2.0.0.
    pub shifts_odd_rows: bool,
}

impl std::fmt::Display for NeuralOperatorFno {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { modes: [rows, columns], width, layers, .. } = self;
        write!(f, "neuraloperator's FNO (modes {rows} x {columns}, width {width}, {layers} layers)")
    }
}

impl NeuralOperatorFno {
    /// With the library's usual ratios between the widths.
    pub fn new(modes: [usize; 2], width: usize, layers: usize, padding: f64) -> Self {
        let (wide, mlp) = (width.saturating_mul(2), (width as f64 / 2.0).round_ties_even().max(1.0) as usize);
        Self {
            modes,
            width,
            layers,
            lifting: wide,
            mlp,
            projection: wide,
            padding: [padding; 2],
            shifts_odd_rows: false,
        }
    }

    /// The arguments of the library's `FNO` that make this network.
    pub fn constructor(&self, task: &Task) -> Value {
        let ratio = |channels: usize| {
            if channels.is_multiple_of(self.width) {
                json!(channels / self.width)
            } else {
                json!(channels as f64 / self.width as f64)
            }
        };
        json!({
            "n_modes": self.modes, "in_channels": task.window * task.inputs.len(), "out_channels": task.horizon * task.outputs.len(),
            "hidden_channels": self.width, "n_layers": self.layers, "domain_padding": self.padding,
            "lifting_channel_ratio": ratio(self.lifting), "projection_channel_ratio": ratio(self.projection),
            "channel_mlp_expansion": ratio(self.mlp),
        })
    }

    /// Reads the sizes off a state dict and the `arguments` saved with it.
    pub(super) fn recognise(
        tensors: &BTreeMap<String, Weights>,
        arguments: Option<BTreeMap<String, Value>>,
        task: &Task,
        hints: &ImportHints,
    ) -> Result<Self> {
        let padding = match (&arguments, hints.padding) {
            (Some(arguments), _) => check_options(arguments)?,
            (None, Some(padding)) => [padding; 2],
            (None, None) => bail!(
                "it was saved without `_metadata`, so give its `domain_padding` as `--padding`, or 0 if it had none"
            ),
        };
        let shape = |name, axes| shape_of(tensors, name, axes);
        let (lift, spectral) = (shape("lifting.fcs.0.weight", 3)?, shape("fno_blocks.convs.0.weight.tensor", 5)?);
        let (mlp, last) = (shape("fno_blocks.channel_mlp.0.fcs.0.weight", 3)?, shape("projection.fcs.1.weight", 3)?);
        let layer_of = |name: &String| name.strip_prefix("fno_blocks.convs.")?.split('.').next()?.parse::<usize>().ok();
        let layers = tensors.keys().filter_map(layer_of).max().unwrap_or(0).saturating_add(1);
        let modes = [spectral[2], (2 * spectral[3]).saturating_sub(2).max(1)];
        let mut fno = Self {
            modes,
            width: spectral[0],
            layers,
            lifting: lift[0],
            mlp: mlp[0],
            projection: last[1],
            padding,
            shifts_odd_rows: false,
        };
        fno.validate(task)?;
        let stacked = [
            ("lifting.fcs.0.weight", lift[1].saturating_sub(COORDINATES), "window", task.window, &task.inputs),
            ("projection.fcs.1.weight", last[0], "horizon", task.horizon, &task.outputs),
        ];
        for (name, found, key, frames, channels) in stacked {
            if found != frames * channels.len() {
                bail!(
                    "tensor `{name}` has {found} channels, but `{key}` {frames} of {} makes {}",
                    channels.join(", "),
                    frames * channels.len()
                );
            }
        }
        if fno.has_odd_rows(task) {
            fno.shifts_odd_rows = shifts_odd_rows(hints.trained_with.as_deref())?;
        }
        Ok(fno)
    }

    /// Whether releases of the library differ on this grid.
    pub fn has_odd_rows(&self, task: &Task) -> bool {
        task.grid.rows % 2 == 1
    }

    /// Python's `round`.
    fn margins(&self, task: &Task) -> [usize; 2] {
        [(0, task.grid.rows), (1, task.grid.columns)]
            .map(|(axis, points)| (self.padding[axis] * points as f64).round_ties_even() as usize)
    }
}

/// Refuses by name what is not implemented, and returns the padding.
fn check_options(arguments: &BTreeMap<String, Value>) -> Result<[f64; 2]> {
    let implemented = json!({
        "positional_embedding": ["grid"], "non_linearity": ["gelu"], "norm": [null], "complex_data": [false],
        "use_channel_mlp": [true], "channel_mlp_skip": ["soft-gating"], "fno_skip": ["linear"],
        "resolution_scaling_factor": [null], "fno_block_precision": ["full"], "stabilizer": [null], "max_n_modes": [null],
        "factorization": [null, "Dense", "dense"], "separable": [false], "preactivation": [false], "conv_module": ["SpectralConv"],
    });
    for (name, value) in arguments {
        if let Some(known) = implemented[name].as_array().filter(|known| !known.contains(value)) {
            bail!("its option `{name}` is {value}, and wakecast implements only {}", known[0]);
        }
    }
    if arguments["n_modes"].as_array().is_none_or(|modes| modes.len() != 2) {
        bail!("its option `n_modes` is {}, and wakecast implements only the 2-D network", arguments["n_modes"]);
    }
    let padding = arguments.get("domain_padding").unwrap_or(&Value::Null);
    match (padding.as_f64(), serde_json::from_value(padding.clone())) {
        (Some(both), _) => Ok([both; 2]),
        (None, Ok::<Option<[f64; 2]>, _>(each)) => Ok(each.unwrap_or_default()),
        (None, Err(_)) => bail!("its option `domain_padding` is {padding}; expected a number, or two"),
    }
}

fn shifts_odd_rows(version: Option<&str>) -> Result<bool> {
    let numbers = version.and_then(|version| {
        version.trim_start_matches('v').split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()
    });
    match numbers {
        Some(numbers) => Ok(numbers[0] < 2 || numbers[0] == 2 && numbers[1..].iter().all(|&number| number == 0)),
        None if version.is_some_and(|version| version.eq_ignore_ascii_case("later")) => Ok(false),
        None => bail!(
            "with an odd number of rows, neuraloperator 2.0.0 computes something else than later code, and the file does not say \
             which trained it: give `--trained-with 2.0.0`, another release, or `later`"
        ),
    }
}

impl NeuralOperatorFno {
    fn steps(&self, task: &Task) -> Blueprint {
        let Self { width, layers, lifting, mlp, projection, .. } = *self;
        let [row_margin, column_margin] = self.margins(task);
        let axis = |points: usize, margin: usize, frequencies: std::ops::Range<i64>| Axis {
            points,
            margin,
            frequencies: frequencies.collect(),
            shift: 0,
            coordinates: (0..points).map(|point| (point as f64 / points as f64) as f32).collect(),
        };
        // On a grid with fewer modes than the weights, the library uses the middle ones.
        let stored = [self.modes[0], self.modes[1] / 2 + 1];
        let (rows, columns) =
            (stored[0].min(task.grid.rows + 2 * row_margin), stored[1].min(task.grid.columns / 2 + column_margin + 1));
        let shift = -i64::from(self.shifts_odd_rows && self.has_odd_rows(task));
        let outputs = task.horizon * task.outputs.len();
        let geometry = Geometry {
            time: Axis { coordinates: Vec::new(), ..axis(1, 0, 0..1) },
            rows: Axis { shift, ..axis(task.grid.rows, row_margin, -(rows as i64 / 2)..rows.div_ceil(2) as i64) },
            columns: axis(task.grid.columns, column_margin, 0..columns as i64),
            output_planes: (0..outputs).collect(),
        };

        let two_layers = |name: &str, sizes: [usize; 3]| {
            [
                Dense::new(&format!("{name}.fcs.0"), sizes[0], sizes[1], 1).with_gelu(true),
                Dense::new(&format!("{name}.fcs.1"), sizes[1], sizes[2], 1),
            ]
        };
        let mut passes =
            vec![two_layers("lifting", [task.window * task.inputs.len() + COORDINATES, lifting, width]).into()];
        passes.extend((0..layers).map(|layer| {
            let skip = Dense::new(&format!("fno_blocks.fno_skips.{layer}.conv"), width, width, 1)
                .with_gelu(layer + 1 < layers);
            let [first, second] = two_layers(&format!("fno_blocks.channel_mlp.{layer}"), [width, mlp, width]);
            let second = second.with_gate(format!("fno_blocks.channel_mlp_skips.{layer}.weight"), vec![1, width, 1, 1]);
            vec![
                Dense { bias: (format!("fno_blocks.convs.{layer}.bias"), vec![width, 1, 1]), ..skip },
                first,
                second.with_gelu(layer + 1 < layers),
            ]
        }));
        passes[layers].extend(two_layers("projection", [width, projection, outputs]));
        let block = |layer| Block {
            name: format!("fno_blocks.convs.{layer}.weight.tensor"),
            stored: stored.into(),
            first_stored_row: (stored[0] - rows) / 2,
            times: 0..1,
            rows: 0..rows,
        };
        Blueprint { geometry, width, passes, convolutions: (0..layers).map(|layer| vec![block(layer)]).collect() }
    }
}

impl Family for NeuralOperatorFno {
    fn validate(&self, task: &Task) -> Result<()> {
        let sizes = [self.modes[0], self.modes[1], self.width, self.lifting, self.mlp, self.projection];
        if sizes.contains(&0)
            || !(1..=MAX_LAYERS).contains(&self.layers)
            || !self.padding.iter().all(|share| (0.0..=4.0).contains(share))
        {
            bail!("{self} needs modes, channels, 1 to {MAX_LAYERS} layers, and a padding from 0 to 4");
        }
        let ([rows, columns], widest) = (self.margins(task), sizes[2..].iter().copied().max().unwrap_or(0));
        let layer = [task.grid.rows + 2 * rows, task.grid.columns + 2 * columns, widest];
        if too_many_values(layer) || too_many_values([self.modes[0], self.modes[1].saturating_add(2), widest, widest]) {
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
