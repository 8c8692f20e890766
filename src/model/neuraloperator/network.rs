//! The network as the library has it, in plain candle.

use candle_core::{D, Module, Tensor};
use candle_nn::Linear;

use super::NeuralOperatorFno;
use crate::error::Result;
use crate::model::spectral::{SpectralConv, coordinates};
use crate::model::{Parameters, Task};

/// Two pointwise layers with a GELU between.
struct Mlp(Linear, Linear);

impl Mlp {
    fn new(parameters: &Parameters, name: &str) -> Result<Self> {
        Ok(Self(parameters.linear(&format!("{name}.fcs.0"))?, parameters.linear(&format!("{name}.fcs.1"))?))
    }
}

impl Module for Mlp {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        self.1.forward(&self.0.forward(x)?.gelu_erf()?)
    }
}

struct FourierBlock {
    spectral: SpectralConv,
    skip: Linear,
    mlp: Mlp,
    gate: Tensor,
    last: bool,
}

impl Module for FourierBlock {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let activate = |x: Tensor| if self.last { Ok(x) } else { x.gelu_erf() };
        let mixed = activate((self.spectral.forward(&x.unsqueeze(1)?)?.squeeze(1)? + self.skip.forward(x)?)?)?;
        activate((self.mlp.forward(&mixed)? + x.broadcast_mul(&self.gate)?)?)
    }
}

pub(super) struct Network {
    /// (row, column, 2)
    coordinates: Tensor,
    lifting: Mlp,
    margins: [usize; 2],
    blocks: Vec<FourierBlock>,
    projection: Mlp,
    horizon: usize,
}

impl Module for Network {
    fn forward(&self, window: &Tensor) -> candle_core::Result<Tensor> {
        let ((batch, _, _, rows, columns), [above, left]) = (window.dims5()?, self.margins);
        let x = Tensor::cat(
            &[window.flatten(1, 2)?.permute((0, 2, 3, 1))?, self.coordinates.broadcast_left(batch)?],
            D::Minus1,
        )?;
        let mut x = self
            .lifting
            .forward(&x.contiguous()?)?
            .pad_with_zeros(1, above, above)?
            .pad_with_zeros(2, left, left)?
            .contiguous()?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        let x = self.projection.forward(&x.narrow(1, above, rows)?.narrow(2, left, columns)?.contiguous()?)?;
        x.permute((0, 3, 1, 2))?.reshape((batch, self.horizon, (), rows, columns))
    }
}

impl Network {
    pub fn new(fno: &NeuralOperatorFno, task: &Task, parameters: &Parameters) -> Result<Self> {
        let geometry = fno.steps(task).geometry;
        let block = |index: usize| {
            Ok(FourierBlock {
                spectral: SpectralConv::new(&geometry, parameters.spectral(index)?)?,
                skip: parameters.linear_with_bias(
                    &format!("fno_blocks.fno_skips.{index}.conv"),
                    &format!("fno_blocks.convs.{index}.bias"),
                )?,
                mlp: Mlp::new(parameters, &format!("fno_blocks.channel_mlp.{index}"))?,
                gate: parameters.get(&format!("fno_blocks.channel_mlp_skips.{index}.weight"))?,
                last: index + 1 == fno.layers,
            })
        };
        Ok(Self {
            coordinates: coordinates(&geometry, parameters.device())?.squeeze(0)?,
            lifting: Mlp::new(parameters, "lifting")?,
            margins: fno.margins(task),
            blocks: (0..fno.layers).map(block).collect::<Result<_>>()?,
            projection: Mlp::new(parameters, "projection")?,
            horizon: task.horizon,
        })
    }
}
