//! DeepONet (Lu et al. 2021), in the form that Multiphysics Bench uses: a convolutional branch turns the input into a
//! coefficient for each basis function, an MLP trunk makes those functions of the coordinates, and a last linear layer
//! takes each output from their products.
//!
//! The convolutions' kernels are as large as their strides, so each is one matrix product, forwards and backwards.

use candle_core::{Module, Tensor};
use candle_nn::Linear;
use serde::{Deserialize, Serialize};

use super::blueprint::Blueprint;
use super::spec::{Family, MAX_VALUES, too_many_values};
use super::{Parameters, Task};
use crate::error::{Result, bail};
use crate::frame::Grid;

/// Each convolution's kernel, and its channels in units of the width.
const CONVOLUTIONS: [(usize, usize); 4] = [(4, 1), (2, 2), (2, 4), (2, 4)];
/// The product of the kernels. The grid is padded to a multiple of it.
const SHRINKAGE: usize = 32;
/// The hidden layers, in units of the width.
const BRANCH: usize = 16;
const TRUNK: usize = 4;

/// The sizes of one such network.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct DeepOnet {
    /// Channels after the first convolution.
    pub width: usize,
    /// Basis functions.
    pub basis: usize,
}

impl std::fmt::Display for DeepOnet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a DeepONet (width {}, {} basis functions)", self.width, self.basis)
    }
}

impl DeepOnet {
    /// Each layer's name and the shape of its weight, as in PyTorch.
    fn layers(&self, task: &Task) -> Vec<(String, Vec<usize>)> {
        let (Self { width, basis }, mut channels) = (*self, task.window * task.inputs.len());
        let mut layers = Vec::new();
        for (index, (kernel, factor)) in CONVOLUTIONS.into_iter().enumerate() {
            layers.push((format!("convolutions.{index}"), vec![factor * width, channels, kernel, kernel]));
            channels = factor * width;
        }
        let features = channels * task.grid.rows.div_ceil(SHRINKAGE) * task.grid.columns.div_ceil(SHRINKAGE);
        for (name, sizes) in
            [("branch", &[features, BRANCH * width, basis][..]), ("trunk", &[2, TRUNK * width, TRUNK * width, basis])]
        {
            layers.extend(
                sizes
                    .windows(2)
                    .enumerate()
                    .map(|(index, sizes)| (format!("{name}.{index}"), vec![sizes[1], sizes[0]])),
            );
        }
        layers.push(("output".into(), vec![task.horizon * task.outputs.len(), basis]));
        layers
    }
}

impl Family for DeepOnet {
    fn validate(&self, task: &Task) -> Result<()> {
        if self.width == 0 || self.basis == 0 {
            bail!("{self} needs channels and basis functions");
        } else if too_many_values([task.grid.cells(), self.basis.max(self.width), TRUNK])
            || too_many_values([self.width, self.width, BRANCH * BRANCH])
            || self.layers(task).into_iter().any(|(_, shape)| too_many_values(shape))
        {
            bail!("on `grid` {}, a layer of {self} exceeds the limit of {MAX_VALUES} values", task.grid);
        }
        Ok(())
    }

    fn blueprint(&self, _: &Task) -> Option<Blueprint> {
        None
    }

    fn tensors(&self, task: &Task) -> Vec<(String, Vec<usize>)> {
        let both = |(name, shape): (String, Vec<usize>)| {
            [(format!("{name}.bias"), vec![shape[0]]), (format!("{name}.weight"), shape)]
        };
        self.layers(task).into_iter().flat_map(both).collect()
    }

    fn network(&self, task: &Task, parameters: &Parameters) -> Result<Box<dyn Module + Send>> {
        let group = |name: &str| {
            let own = self.layers(task).into_iter().filter(|(layer, _)| layer.starts_with(name));
            own.map(|(layer, _)| parameters.linear(&layer)).collect::<Result<Vec<_>>>()
        };
        let Grid { rows, columns } = task.grid;
        let place = |index: usize, points: usize| (2 * index + 1) as f32 / points as f32 - 1.0;
        let places = ndarray::indices((rows, columns))
            .into_iter()
            .flat_map(|(row, column)| [place(row, rows), place(column, columns)]);
        // The trunk does not depend on the input, so a loaded model runs it only once.
        let (mut trunk, places) = (group("trunk")?, Tensor::from_iter(places, parameters.device())?.reshape(((), 2))?);
        let last = trunk.pop().expect("the trunk has layers");
        let step = |x: Tensor, layer: &Linear| layer.weight().matmul(&x)?.broadcast_add(&bias_column(layer)?)?.relu();
        let hidden = trunk.iter().try_fold(places.t()?, step)?;
        let (convolutions, branch, output) = (group("convolutions")?, group("branch")?, parameters.linear("output")?);
        Ok(Box::new(Network { convolutions, branch, hidden, last, output, horizon: task.horizon }))
    }
}

fn bias_column(layer: &Linear) -> candle_core::Result<Tensor> {
    layer.bias().expect("every layer has one").unsqueeze(1)
}

fn mlp(layers: &[Linear], input: Tensor) -> candle_core::Result<Tensor> {
    layers[1..].iter().try_fold(layers[0].forward(&input)?, |x, layer| layer.forward(&x.relu()?))
}

struct Network {
    convolutions: Vec<Linear>,
    branch: Vec<Linear>,
    /// The trunk before its last layer, as (feature, cell). That layer is linear, and is cheaper on the coefficients.
    hidden: Tensor,
    last: Linear,
    output: Linear,
    horizon: usize,
}

impl Module for Network {
    fn forward(&self, window: &Tensor) -> candle_core::Result<Tensor> {
        let (batch, _, _, rows, columns) = window.dims5()?;
        let margin = |points: usize| points.next_multiple_of(SHRINKAGE) - points;
        let mut x = window.flatten(1, 2)?.pad_with_zeros(2, 0, margin(rows))?.pad_with_zeros(3, 0, margin(columns))?;
        for (layer, (kernel, _)) in self.convolutions.iter().zip(CONVOLUTIONS) {
            let (_, channels, rows, columns) = x.dims4()?;
            let patches = x
                .reshape((batch, channels, rows / kernel, kernel, columns / kernel, kernel))?
                .permute([0, 2, 4, 1, 3, 5])?;
            let y = layer.forward(&patches.reshape(((), channels * kernel * kernel))?)?.relu()?;
            x = y.reshape((batch, rows / kernel, columns / kernel, ()))?.permute((0, 3, 1, 2))?;
        }
        let coefficients = mlp(&self.branch, x.flatten_from(1)?)?.unsqueeze(1)?.broadcast_mul(self.output.weight())?;
        let coefficients = coefficients.flatten_to(1)?;
        let planes =
            coefficients.matmul(self.last.weight())?.matmul(&self.hidden)?.reshape((batch, (), rows * columns))?;
        let offsets = coefficients.matmul(&bias_column(&self.last)?)?.reshape((batch, (), 1))?;
        let planes = planes.broadcast_add(&offsets.broadcast_add(&bias_column(&self.output)?)?)?;
        planes.reshape((batch, self.horizon, (), rows, columns))
    }
}
