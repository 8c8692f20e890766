//! The network as the paper has it, in plain candle.

use candle_core::{D, Device, Module, ModuleT, Tensor};
use candle_nn::{BatchNorm, Linear};

use super::{BATCH_NORM_EPSILON, PADDING, RealPdeFno, frames_per_step};
use crate::error::Result;
use crate::model::Model;
use crate::model::spectral::SpectralConv;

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

/// Maps normalised (batch, window, input, row, column) to (batch, horizon, output, row, column).
pub(in crate::model) struct Network {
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
    pub fn load(fno: &RealPdeFno, model: &Model, device: &Device) -> Result<Self> {
        let task = &model.spec().task;
        let geometry = fno.geometry(task);
        let vector = |name: String| -> Result<Tensor> { Ok(Tensor::new(&*model.tensor(&name)?, device)?) };
        let linear = |name: &str| -> Result<Linear> {
            let bias = vector(format!("{name}.bias"))?;
            Ok(Linear::new(vector(format!("{name}.weight"))?.reshape((bias.dim(0)?, ()))?, Some(bias)))
        };
        let layer = |index: usize| {
            let mut weights = vec![0.0; geometry.modes() * 2 * fno.width * fno.width];
            fno.read_spectral(model, index, &mut weights)?;
            let norm = |part: &str| vector(format!("bns.{index}.{part}"));
            Ok(FourierLayer {
                spectral: SpectralConv::new(
                    &geometry,
                    Tensor::from_vec(weights, (geometry.modes(), 2, fno.width, fno.width), device)?,
                )?,
                pointwise: linear(&format!("convs.{index}"))?,
                norm: BatchNorm::new(
                    fno.width,
                    norm("running_mean")?,
                    norm("running_var")?,
                    norm("weight")?,
                    norm("bias")?,
                    BATCH_NORM_EPSILON,
                )?,
            })
        };
        let [time, rows, columns] = [&geometry.time, &geometry.rows, &geometry.columns].map(|axis| &axis.coordinates);
        let points =
            time.iter().flat_map(|&t| rows.iter().flat_map(move |&y| columns.iter().flat_map(move |&x| [t, y, x])));
        Ok(Self {
            coordinates: Tensor::from_iter(points, device)?.reshape((time.len(), rows.len(), columns.len(), 3))?,
            fc0: linear("fc0")?,
            layers: (0..fno.layers).map(layer).collect::<Result<_>>()?,
            fc1: linear("fc1")?,
            fc2: linear("fc2")?,
            frames_per_step: frames_per_step(task),
        })
    }
}
