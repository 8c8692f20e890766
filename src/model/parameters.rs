//! A model's weights as candle tensors, arranged for computing.

use std::collections::BTreeMap;

use candle_core::{Device, Tensor};
use candle_nn::Linear;

use super::blueprint::{NORM_EPSILON, NORM_PARTS, scale_outputs};
use super::{Model, Weights};
use crate::error::{Error, Result};

/// Below this, a batch norm's gain cannot be divided out again.
const SMALLEST_GAIN: f64 = 1e-12;
/// The values of [`NORM_PARTS`] that leave a channel as it is.
pub(super) const IDENTITY_NORM: [f32; 4] = [1.0, 0.0, 0.0, 1.0 - NORM_EPSILON as f32];

/// Flat tensors by their PyTorch names, except that each layer's spectral weights are one tensor
/// of (mode, complex, input, output).
#[derive(Clone)]
pub struct Parameters {
    pub(super) tensors: BTreeMap<String, Tensor>,
    pub(super) device: Device,
}

pub(super) fn spectral_name(layer: usize) -> String {
    format!("spectral.{layer}")
}

impl Parameters {
    /// As the model has them.
    pub(super) fn stored(model: &Model, device: &Device) -> Result<Self> {
        Self::from_values(model, read(model)?, device)
    }

    /// With each batch norm moved into the weights before it. Training keeps its statistics as they
    /// are, so that no batch, however small or odd, can spoil them.
    pub(super) fn for_training(model: &Model, device: &Device) -> Result<Self> {
        let Some(blueprint) = model.spec().blueprint() else { return Self::stored(model, device) };
        let mut values = read(model)?;
        for (layer, dense) in blueprint.layers() {
            let (Some(name), Some(norm)) = (&dense.norm, dense.read_norm(model)?) else { continue };
            rescale(&mut values, (layer, dense), &norm);
            values.extend(
                NORM_PARTS
                    .iter()
                    .zip(IDENTITY_NORM)
                    .map(|(part, value)| (format!("{name}.{part}"), vec![value; norm.len()])),
            );
        }
        Self::from_values(model, values, device)
    }

    fn from_values(model: &Model, values: BTreeMap<String, Vec<f32>>, device: &Device) -> Result<Self> {
        let spectral = model.spec().blueprint().map(|blueprint| blueprint.spectral_shape());
        let tensor = |(name, values): (String, Vec<f32>)| {
            let shape = spectral.filter(|_| name.starts_with("spectral.")).map_or(vec![values.len()], Vec::from);
            Ok((name, Tensor::from_vec(values, shape, device)?))
        };
        Ok(Self { tensors: values.into_iter().map(tensor).collect::<Result<_>>()?, device: device.clone() })
    }

    /// The model that these trained weights make, with the batch norms of the `start` back in place.
    pub fn into_model(self, start: &Model) -> Result<Model> {
        let blueprint = start.spec().blueprint();
        let flat = |(name, tensor): (String, Tensor)| Ok((name, tensor.flatten_all()?.to_vec1()?));
        let mut values: BTreeMap<String, Vec<f32>> = self.tensors.into_iter().map(flat).collect::<Result<_>>()?;
        let mut tensors = BTreeMap::new();
        for (blueprint, (layer, dense)) in
            blueprint.iter().flat_map(|blueprint| blueprint.layers().map(move |layer| (blueprint, layer)))
        {
            if let (Some(name), Some(norm)) = (&dense.norm, dense.read_norm(start)?) {
                let usable = |channel: usize| norm[channel].0.abs() >= SMALLEST_GAIN;
                let inverse = norm.iter().enumerate().map(|(channel, (gain, offset))| {
                    if usable(channel) { (1.0 / gain, -offset / gain) } else { (1.0, 0.0) }
                });
                rescale(&mut values, (layer, dense), &inverse.collect::<Vec<_>>());
                for (part, identity) in NORM_PARTS.map(|part| format!("{name}.{part}")).into_iter().zip(IDENTITY_NORM) {
                    let kept = start
                        .tensor(&part)?
                        .iter()
                        .enumerate()
                        .map(|(channel, &value)| if usable(channel) { value } else { identity })
                        .collect();
                    values.insert(part, kept);
                }
            }
            tensors.extend(blueprint.stored_spectral(layer, &values.remove(&spectral_name(layer)).unwrap_or_default()));
        }
        tensors.extend(
            start
                .spec()
                .tensors()
                .into_iter()
                .filter_map(|(name, shape)| values.remove(&name).map(|values| (name, Weights { shape, values }))),
        );
        Model::new(start.spec().clone(), tensors)
    }

    /// Every tensor.
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.tensors
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn get(&self, name: &str) -> Result<Tensor> {
        self.tensors.get(name).cloned().ok_or_else(|| Error::Invalid(format!("tensor `{name}` is missing")))
    }

    pub(super) fn spectral(&self, layer: usize) -> Result<Tensor> {
        self.get(&spectral_name(layer))
    }

    pub(super) fn linear(&self, name: &str) -> Result<Linear> {
        self.linear_with_bias(name, &format!("{name}.bias"))
    }

    pub(super) fn linear_with_bias(&self, name: &str, bias: &str) -> Result<Linear> {
        let bias = self.get(bias)?;
        Ok(Linear::new(self.get(&format!("{name}.weight"))?.reshape((bias.dim(0)?, ()))?, Some(bias)))
    }
}

fn read(model: &Model) -> Result<BTreeMap<String, Vec<f32>>> {
    let (blueprint, mut values) = (model.spec().blueprint(), BTreeMap::new());
    for (name, _) in model
        .spec()
        .tensors()
        .into_iter()
        .filter(|(name, _)| !blueprint.iter().any(|blueprint| blueprint.is_spectral(name)))
    {
        let tensor = model.tensor(&name)?.into_owned();
        values.insert(name, tensor);
    }
    let Some(blueprint) = blueprint else { return Ok(values) };
    for layer in 0..blueprint.convolutions.len() {
        let mut weights = vec![0.0; blueprint.spectral_shape().iter().product()];
        blueprint.read_spectral(model, layer, &mut weights)?;
        values.insert(spectral_name(layer), weights);
    }
    Ok(values)
}

/// Makes a layer's sum `gain * sum + offset`, channel by channel.
fn rescale(
    values: &mut BTreeMap<String, Vec<f32>>,
    (layer, dense): (usize, &super::blueprint::Dense),
    by: &[(f64, f64)],
) {
    let gains: Vec<_> = by.iter().map(|&(gain, _)| gain as f32).collect();
    values.entry(spectral_name(layer)).and_modify(|weights| scale_outputs(weights, &gains));
    values.entry(dense.weight.0.clone()).and_modify(|weights| {
        weights
            .chunks_exact_mut(dense.shape.inputs)
            .zip(&gains)
            .for_each(|(row, gain)| row.iter_mut().for_each(|weight| *weight *= gain));
    });
    values.entry(dense.bias.0.clone()).and_modify(|biases| {
        biases.iter_mut().zip(by).for_each(|(bias, (gain, offset))| *bias = (gain * f64::from(*bias) + offset) as f32);
    });
}
