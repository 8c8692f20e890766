//! An FNO of any family as a list of steps, with the names of their tensors.
//!
//! The model file's tensors, the fused engine and the hand-written backward pass all follow from it.

use std::ops::Range;

use ndarray::{ArrayView, ArrayViewMut, Axis, Ix6, SliceInfo, SliceInfoElem, s};
use rayon::prelude::*;

use super::{Model, Weights};
use crate::error::{Result, bail};
use crate::kernels::{Geometry, StageShape};

pub(super) const NORM_EPSILON: f64 = 1e-5;
pub(super) const NORM_PARTS: [&str; 4] = ["weight", "bias", "running_mean", "running_var"];

/// A pointwise stage.
pub(super) struct Dense {
    pub shape: StageShape,
    pub weight: (String, Vec<usize>),
    pub bias: (String, Vec<usize>),
    pub gate: Option<(String, Vec<usize>)>,
    /// A batch norm on the stage's sum, which includes the convolution.
    pub norm: Option<String>,
}

impl Dense {
    /// A PyTorch `Linear`, or a convolution of size one over `axes` axes.
    pub fn new(name: &str, inputs: usize, outputs: usize, axes: usize) -> Self {
        Self {
            shape: StageShape { inputs, outputs, gated: false, gelu: false },
            weight: (
                format!("{name}.weight"),
                [outputs, inputs].into_iter().chain(std::iter::repeat_n(1, axes)).collect(),
            ),
            bias: (format!("{name}.bias"), vec![outputs]),
            gate: None,
            norm: None,
        }
    }

    pub fn with_gelu(self, gelu: bool) -> Self {
        Self { shape: StageShape { gelu, ..self.shape }, ..self }
    }

    pub fn with_gate(self, name: String, shape: Vec<usize>) -> Self {
        Self { shape: StageShape { gated: true, ..self.shape }, gate: Some((name, shape)), ..self }
    }

    /// In the order of [`StageShape`]'s parameters.
    pub fn tensors(&self) -> impl Iterator<Item = &(String, Vec<usize>)> {
        [&self.weight, &self.bias].into_iter().chain(&self.gate)
    }

    /// Its batch norm as `gain * x + offset`, on the stored statistics.
    pub fn read_norm(&self, model: &Model) -> Result<Option<Vec<(f64, f64)>>> {
        let Some(name) = &self.norm else { return Ok(None) };
        let [weight, bias, mean, variance] = NORM_PARTS.map(|part| model.tensor(&format!("{name}.{part}")));
        let (weight, bias, mean, variance) = (weight?, bias?, mean?, variance?);
        if variance.iter().any(|&variance| variance < 0.0) {
            bail!("tensor `{name}.running_var` holds a negative variance");
        }
        let channel = |index: usize| {
            let gain = f64::from(weight[index]) / (f64::from(variance[index]) + NORM_EPSILON).sqrt();
            (gain, f64::from(bias[index]) - gain * f64::from(mean[index]))
        };
        Ok(Some((0..self.shape.outputs).map(channel).collect()))
    }
}

/// A stored tensor of spectral weights, as (input, output, stored modes, complex).
pub(super) struct Block {
    pub name: String,
    /// Modes along time (unless the network is 2-D), rows and columns.
    pub stored: Vec<usize>,
    pub first_stored_row: usize,
    /// The places that it fills among the geometry's frequencies. It may hold more than that.
    pub times: Range<usize>,
    pub rows: Range<usize>,
}

pub(super) struct Blueprint {
    pub geometry: Geometry,
    pub width: usize,
    /// The lift's stages, then each layer's; the projection's end the last layer's.
    pub passes: Vec<Vec<Dense>>,
    pub convolutions: Vec<Vec<Block>>,
}

/// From (input, output, time, row, column, complex) to the order of the kernels.
const TO_MODE_ORDER: [usize; 6] = [4, 2, 3, 5, 0, 1];
const CHECKED: &str = "the shapes were checked with the model";

impl Blueprint {
    pub fn stages(&self) -> impl Iterator<Item = &Dense> {
        self.passes.iter().flatten()
    }

    /// Each layer's index, and the stage that its convolution is added to.
    pub fn layers(&self) -> impl Iterator<Item = (usize, &Dense)> {
        self.passes[1..].iter().map(|stages| &stages[0]).enumerate()
    }

    pub fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        let mut tensors: Vec<_> = self.stages().flat_map(Dense::tensors).cloned().collect();
        for (norm, dense) in self.stages().filter_map(|dense| Some((dense.norm.as_ref()?, dense))) {
            tensors.extend(NORM_PARTS.map(|part| (format!("{norm}.{part}"), vec![dense.shape.outputs])));
        }
        tensors.extend(self.convolutions.iter().flatten().map(|block| (block.name.clone(), self.stored_shape(block))));
        tensors
    }

    pub fn is_spectral(&self, name: &str) -> bool {
        self.convolutions.iter().flatten().any(|block| block.name == name)
    }

    /// (mode, complex, input, output)
    pub fn spectral_shape(&self) -> [usize; 4] {
        [self.geometry.modes(), 2, self.width, self.width]
    }

    /// Reads a layer's spectral weights in that shape.
    pub fn read_spectral(&self, model: &Model, layer: usize, values: &mut [f32]) -> Result<()> {
        let mut all = ArrayViewMut::from_shape(self.mode_shape(), values).expect(CHECKED);
        for block in &self.convolutions[layer] {
            let (stored, (shape, used, place)) = (model.tensor(&block.name)?, self.locate(block));
            let stored = ArrayView::from_shape(shape, &stored).expect(CHECKED).slice_move(used);
            copy(all.slice_mut(place), stored.permuted_axes(TO_MODE_ORDER));
        }
        Ok(())
    }

    /// The reverse. Stored weights that no mode uses become zero.
    pub fn stored_spectral(&self, layer: usize, values: &[f32]) -> impl Iterator<Item = (String, Weights)> {
        let all = ArrayView::from_shape(self.mode_shape(), values).expect(CHECKED);
        self.convolutions[layer].iter().map(move |block| {
            let (shape, used, place) = self.locate(block);
            let mut values = vec![0.0; shape.iter().product()];
            copy(
                ArrayViewMut::from_shape(shape, &mut values)
                    .expect(CHECKED)
                    .slice_move(used)
                    .permuted_axes(TO_MODE_ORDER),
                all.slice(place),
            );
            (block.name.clone(), Weights { shape: self.stored_shape(block), values })
        })
    }

    fn stored_shape(&self, block: &Block) -> Vec<usize> {
        [&[self.width, self.width][..], &block.stored, &[2]].concat()
    }

    fn mode_shape(&self) -> [usize; 6] {
        let Geometry { time, rows, columns, .. } = &self.geometry;
        [columns.frequencies.len(), time.frequencies.len(), rows.frequencies.len(), 2, self.width, self.width]
    }

    /// A block's shape with a time axis, the part of it that is used, and where that goes.
    fn locate(&self, block: &Block) -> ([usize; 6], Slice6, Slice6) {
        let (times, last) = if let [time, rest @ ..] = &block.stored[..]
            && rest.len() == 2
        {
            (*time, rest)
        } else {
            (1, &block.stored[..])
        };
        let rows = block.first_stored_row..block.first_stored_row + block.rows.len();
        let used = s![.., .., ..block.times.len(), rows, ..self.geometry.columns.frequencies.len(), ..];
        (
            [self.width, self.width, times, last[0], last[1], 2],
            used,
            s![.., block.times.clone(), block.rows.clone(), .., .., ..],
        )
    }
}

type Slice6 = SliceInfo<[SliceInfoElem; 6], Ix6, Ix6>;

/// One input channel at a time: its weights fit in cache, so the transposition is cheap.
fn copy(mut to: ArrayViewMut<f32, Ix6>, from: ArrayView<f32, Ix6>) {
    to.axis_iter_mut(Axis(4)).zip(from.axis_iter(Axis(4))).par_bridge().for_each(|(mut to, from)| to.assign(&from));
}

/// Multiplies each output channel of (any, output) weights by its gain.
pub(super) fn scale_outputs(weights: &mut [f32], gains: &[f32]) {
    weights.par_chunks_mut(gains.len() << 8).for_each(|rows| {
        rows.chunks_exact_mut(gains.len())
            .for_each(|row| row.iter_mut().zip(gains).for_each(|(weight, gain)| *weight *= gain));
    });
}
