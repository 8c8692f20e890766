//! An FNO of any family with its weights [folded](super::fuse), in candle: what a GPU forecasts with.

use candle_core::{D, Device, Module, Result, Tensor};

use super::spectral::{SpectralConv, coordinates};
use crate::kernels::{Axis, Geometry, Network, Spectral, Stage};

struct Dense {
    /// (input, output)
    weights: Tensor,
    bias: Tensor,
    gate: Option<Tensor>,
    gelu: bool,
}

impl Dense {
    fn new(stage: &Stage, device: &Device) -> Result<Self> {
        let (weights, bias, gate) = stage.parts();
        Ok(Self {
            weights: Tensor::from_iter(weights.iter().copied(), device)?.reshape(weights.dim())?,
            bias: Tensor::new(bias, device)?,
            gate: stage.shape.gated.then(|| Tensor::new(gate, device)).transpose()?,
            gelu: stage.shape.gelu,
        })
    }
}

/// Runs stages on (point, channel) values. A convolution is added to the first.
fn run(stages: &[Dense], input: &Tensor, mut convolved: Option<Tensor>) -> Result<Tensor> {
    stages.iter().try_fold(input.clone(), |x, stage| {
        let mut sum = x.matmul(&stage.weights)?.broadcast_add(&stage.bias)?;
        let gated = stage.gate.as_ref().map(|gate| input.broadcast_mul(gate)).transpose()?;
        for term in convolved.take().into_iter().chain(gated) {
            sum = (sum + term)?;
        }
        if stage.gelu { sum.gelu_erf() } else { Ok(sum) }
    })
}

pub(super) struct Folded {
    geometry: Geometry,
    /// (time, row, column, feature): the coordinates, and a one if the lift is folded away.
    constants: Tensor,
    lift: Vec<Dense>,
    layers: Vec<(SpectralConv, Vec<Dense>)>,
    /// The last stage's channel that each of a slab's output planes is.
    channels: Tensor,
}

impl Folded {
    /// `network` is in f32.
    pub fn new(geometry: Geometry, Network { passes, convolutions }: Network, device: &Device) -> Result<Self> {
        let stages = |pass: &[Stage]| pass.iter().map(|stage| Dense::new(stage, device)).collect::<Result<Vec<_>>>();
        let layer = |(index, Spectral { weights, inputs, outputs, then, .. }): (usize, Spectral)| {
            let weights = Tensor::from_slice(&weights, (geometry.modes(), 2, inputs, outputs), device)?;
            let mut convolution = match index + 2 == passes.len() {
                true => SpectralConv::onto(&geometry, weights, Axis::interior)?,
                false => SpectralConv::new(&geometry, weights)?,
            };
            convolution.then =
                then.map(|then| Tensor::from_slice(&then, (outputs, then.len() / outputs), device)).transpose()?;
            Ok((convolution, stages(&passes[index + 1])?))
        };
        let mut constants = coordinates(&geometry, device)?;
        if passes[0].is_empty() {
            constants = Tensor::cat(&[&constants, &constants.narrow(3, 0, 1)?.ones_like()?], 3)?;
        }
        let mut channels = Vec::from_iter(0..geometry.output_planes.len() as u32);
        channels.sort_by_key(|&channel| geometry.output_planes[channel as usize]);
        Ok(Self {
            constants: constants.contiguous()?,
            lift: stages(&passes[0])?,
            layers: convolutions.into_iter().enumerate().map(layer).collect::<Result<_>>()?,
            channels: Tensor::new(channels, device)?,
            geometry,
        })
    }
}

impl Module for Folded {
    /// On one sample's planes, in any shape.
    fn forward(&self, window: &Tensor) -> Result<Tensor> {
        let axes = [&self.geometry.time, &self.geometry.rows, &self.geometry.columns];
        let [time, rows, columns] = axes.map(|axis| axis.points);
        let planes = window.reshape((time, (), rows, columns))?.permute((0, 2, 3, 1))?.contiguous()?;
        let features = Tensor::cat(&[&planes, &self.constants], D::Minus1)?.flatten_to(2)?;
        let mut x = run(&self.lift, &features, None)?.reshape((time, rows, columns, ()))?;
        for (index, axis) in axes.iter().enumerate() {
            x = x.pad_with_zeros(index, axis.margin, axis.margin)?;
        }
        for (index, (convolution, stages)) in self.layers.iter().enumerate() {
            let convolved = convolution.forward(&x.unsqueeze(0)?)?.flatten_to(3)?;
            for (along, axis) in axes.iter().enumerate().filter(|_| index + 1 == self.layers.len()) {
                x = x.narrow(along, axis.margin, axis.points)?;
            }
            let (time, rows, columns, _) = x.dims4()?;
            x = run(stages, &x.flatten_to(2)?, Some(convolved))?.reshape((time, rows, columns, ()))?;
        }
        x.permute((0, 3, 1, 2))?.contiguous()?.index_select(&self.channels, 1)
    }
}
