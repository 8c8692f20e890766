//! The network as the paper has it, in plain candle.

use candle_core::{D, Module, ModuleT, Tensor};
use candle_nn::{BatchNorm, Linear};

use super::{PADDING, RealPdeFno, frames_per_step};
use crate::error::Result;
use crate::model::blueprint::{NORM_EPSILON, NORM_PARTS};
use crate::model::spectral::{SpectralConv, coordinates};
use crate::model::{Parameters, Task};

struct FourierLayer {
    spectral: SpectralConv,
    pointwise: Linear,
    norm: BatchNorm,
}

impl Module for FourierLayer {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let sum = (self.spectral.forward(x)?.flatten_to(3)? + self.pointwise.forward(&x.flatten_to(3)?)?)?;
        self.norm.forward_t(&sum, false)?.reshape(x.shape())
    }
}

pub(super) struct Network {
    /// (time, row, column, 3)
    coordinates: Tensor,
    fc0: Linear,
    layers: Vec<FourierLayer>,
    fc1: Linear,
    fc2: Linear,
    frames_per_step: usize,
}

impl Module for Network {
    fn forward(&self, window: &Tensor) -> candle_core::Result<Tensor> {
        let (batch, time, _, rows, columns) = window.dims5()?;
        let x = Tensor::cat(&[window.permute((0, 1, 3, 4, 2))?, self.coordinates.broadcast_left(batch)?], D::Minus1)?;
        let mut x = self.fc0.forward(&x.flatten_to(3)?)?.reshape((batch, time, rows, columns, ()))?;
        for axis in 1..=3 {
            x = x.pad_with_zeros(axis, 0, PADDING)?;
        }
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&x)?;
            if index + 1 < self.layers.len() {
                x = x.gelu_erf()?;
            }
        }
        let x = x.narrow(1, 0, time)?.narrow(2, 0, rows)?.narrow(3, 0, columns)?.flatten_to(3)?;
        let x = self.fc2.forward(&self.fc1.forward(&x)?.gelu_erf()?)?;
        // Each time step gives every channel of several frames, the frame varying fastest.
        let x = x.reshape((batch, time, rows * columns, (), self.frames_per_step))?.permute((0, 1, 4, 3, 2))?;
        x.reshape((batch, time * self.frames_per_step, (), rows, columns))
    }
}

impl Network {
    pub fn new(fno: &RealPdeFno, task: &Task, parameters: &Parameters) -> Result<Self> {
        let geometry = fno.steps(task).geometry;
        let layer = |index: usize| {
            let [weight, bias, mean, variance] = NORM_PARTS.map(|part| parameters.get(&format!("bns.{index}.{part}")));
            Ok(FourierLayer {
                spectral: SpectralConv::new(&geometry, parameters.spectral(index)?)?,
                pointwise: parameters.linear(&format!("convs.{index}"))?,
                norm: BatchNorm::new(fno.width, mean?, variance?, weight?, bias?, NORM_EPSILON)?,
            })
        };
        Ok(Self {
            coordinates: coordinates(&geometry, parameters.device())?,
            fc0: parameters.linear("fc0")?,
            layers: (0..fno.layers).map(layer).collect::<Result<_>>()?,
            fc1: parameters.linear("fc1")?,
            fc2: parameters.linear("fc2")?,
            frames_per_step: frames_per_step(task),
        })
    }
}
