//! A network in training: forward, backward and update, on normalised batches.
//!
//! The plain learner is the candle network, with candle's own gradients and AdamW. It runs on any
//! device, and is the definition. The fused one has the same passes written by hand, for CPUs.

use std::collections::BTreeMap;
use std::ops::Range;

use candle_core::backprop::GradStore;
use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};

use super::parameters::spectral_name;
use super::{Backend, Model, Parameters, Spec};
use crate::error::{Error, Result};
use crate::kernels::{Adam, Backprop, Buffer, Isa, Step};

/// Which of a learner's arrays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Which {
    /// The moving average of the weights.
    Average,
    /// The gradients, from the last backward pass.
    Gradient,
}

/// Batches are (sample, time, channel, row, column), and always full.
pub trait Learner {
    /// Runs the network, with the `averaged` weights or the current ones.
    fn forward(&mut self, averaged: bool, input: &[f32], output: &mut [f32]) -> Result<()>;
    /// After a forward pass with the current weights: finds their gradients from the output's.
    fn backward(&mut self, input: &[f32], of_output: &[f32]) -> Result<()>;
    /// Updates the weights by those gradients.
    fn step(&mut self, step: Step) -> Result<()>;
    /// A copy.
    fn parameters(&self, which: Which) -> Result<Parameters>;
}

/// Starts training from `model`, with `batch` samples at a time.
pub fn learner(model: &Model, backend: &Backend, batch: usize) -> Result<Box<dyn Learner>> {
    Ok(match &backend.suited_to(model.spec()) {
        Backend::Fused(isa, _) => Box::new(Fused::new(model, *isa, batch)?),
        Backend::Plain(device) | Backend::Folded(device) => Box::new(Plain::new(model, device, batch)?),
    })
}

/// The tensors that training changes, in the order of [`Backprop`]'s parameters.
fn trained_names(spec: &Spec) -> Vec<String> {
    let Some(blueprint) = spec.blueprint() else { return spec.tensors().into_iter().map(|(name, _)| name).collect() };
    let dense = blueprint.stages().flat_map(|dense| dense.tensors().map(|(name, _)| name.clone()));
    dense.chain((0..blueprint.convolutions.len()).map(spectral_name)).collect()
}

struct Plain {
    spec: Spec,
    batch: usize,
    current: Parameters,
    average: Parameters,
    variables: BTreeMap<String, Var>,
    optimiser: AdamW,
    output: Option<Tensor>,
    gradients: GradStore,
}

impl Plain {
    fn new(model: &Model, device: &Device, batch: usize) -> Result<Self> {
        let average = Parameters::for_training(model, device)?;
        let variable =
            |name: String| Ok((Var::from_tensor(&average.get(&name)?)?, name)).map(|(variable, name)| (name, variable));
        let variables: BTreeMap<_, _> = trained_names(model.spec()).into_iter().map(variable).collect::<Result<_>>()?;
        let mut current = average.clone();
        current.tensors.extend(variables.iter().map(|(name, variable)| (name.clone(), variable.as_tensor().clone())));
        let optimiser = AdamW::new(variables.values().cloned().collect(), ParamsAdamW::default())?;
        Ok(Self {
            spec: model.spec().clone(),
            batch,
            current,
            average,
            variables,
            optimiser,
            output: None,
            gradients: GradStore::default(),
        })
    }
}

impl Learner for Plain {
    fn forward(&mut self, averaged: bool, input: &[f32], output: &mut [f32]) -> Result<()> {
        let (task, parameters) = (&self.spec.task, if averaged { &self.average } else { &self.current });
        let shape = (self.batch, task.window, task.inputs.len(), task.grid.rows, task.grid.columns);
        let network = self.spec.architecture.family().network(task, parameters)?;
        let result = network.forward(&Tensor::from_slice(input, shape, parameters.device())?)?.flatten_all()?;
        output.copy_from_slice(&result.to_vec1()?);
        self.output = (!averaged).then_some(result);
        Ok(())
    }

    fn backward(&mut self, _input: &[f32], of_output: &[f32]) -> Result<()> {
        let output =
            self.output.take().ok_or_else(|| Error::Invalid("there is no forward pass to go back through".into()))?;
        self.gradients = (Tensor::new(of_output, output.device())? * output)?.sum_all()?.backward()?;
        Ok(())
    }

    fn step(&mut self, Step { rate, decay, averaging, .. }: Step) -> Result<()> {
        let [beta1, beta2] = Adam::MEMORY.map(f64::from);
        self.optimiser.set_params(ParamsAdamW {
            lr: rate.into(),
            weight_decay: 0.0,
            beta1,
            beta2,
            eps: Adam::EPSILON.into(),
        });
        for variable in (0..).map_while(|layer| self.variables.get(&spectral_name(layer))) {
            variable.set(&(variable.detach() * f64::from(1.0 - rate * decay))?)?;
        }
        self.optimiser.step(&self.gradients)?;
        for (name, variable) in &self.variables {
            let average = self.average.get(name)?;
            self.average
                .tensors
                .insert(name.clone(), (((variable.detach() - &average)? * f64::from(averaging))? + average)?);
        }
        Ok(())
    }

    fn parameters(&self, which: Which) -> Result<Parameters> {
        let mut parameters = self.average.clone();
        for (name, variable) in self.variables.iter().filter(|_| which == Which::Gradient) {
            let gradient =
                || self.gradients.get(variable).map_or_else(|| variable.zeros_like(), |gradient| Ok(gradient.clone()));
            parameters.tensors.insert(name.clone(), gradient()?);
        }
        Ok(parameters)
    }
}

struct Fused {
    isa: Isa,
    network: Backprop,
    adam: Adam,
    gradients: Buffer,
    /// Each trained tensor's name, shape and place in the flat arrays.
    places: Vec<(String, Vec<usize>, Range<usize>)>,
    untrained: Parameters,
}

impl Fused {
    fn new(model: &Model, isa: Isa, batch: usize) -> Result<Self> {
        let (blueprint, mut untrained) =
            (model.spec().blueprint().expect("only an FNO is fused"), Parameters::for_training(model, &Device::Cpu)?);
        let shapes: Vec<Vec<_>> =
            blueprint.passes.iter().map(|stages| stages.iter().map(|dense| dense.shape).collect()).collect();
        let network = Backprop::new(isa, blueprint.geometry, &shapes, batch)?;
        let mut weights = Buffer::zeroed(network.spectral(blueprint.convolutions.len() - 1).end)?;
        let (mut places, mut end) = (Vec::new(), 0);
        for name in trained_names(model.spec()) {
            let (tensor, start) =
                (untrained.get(&name)?, if name == spectral_name(0) { network.spectral(0).start } else { end });
            end = start + tensor.elem_count();
            weights[start..end].copy_from_slice(&tensor.flatten_all()?.to_vec1()?);
            untrained.tensors.remove(&name);
            places.push((name, tensor.dims().to_vec(), start..end));
        }
        Ok(Self {
            isa,
            network,
            gradients: Buffer::zeroed(weights.len())?,
            adam: Adam::new(weights)?,
            places,
            untrained,
        })
    }
}

impl Learner for Fused {
    fn forward(&mut self, averaged: bool, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.network.forward(if averaged { &self.adam.average } else { &self.adam.weights }, input, output);
        Ok(())
    }

    fn backward(&mut self, input: &[f32], of_output: &[f32]) -> Result<()> {
        self.network.backward(&self.adam.weights, input, of_output, &mut self.gradients);
        Ok(())
    }

    fn step(&mut self, step: Step) -> Result<()> {
        self.adam.step(self.isa, &self.gradients, self.network.spectral(0).start, step);
        Ok(())
    }

    fn parameters(&self, which: Which) -> Result<Parameters> {
        let values = match which {
            Which::Average => &self.adam.average,
            Which::Gradient => &self.gradients,
        };
        let mut parameters = self.untrained.clone();
        for (name, shape, place) in &self.places {
            parameters
                .tensors
                .insert(name.clone(), Tensor::from_slice(&values[place.clone()], &shape[..], &Device::Cpu)?);
        }
        Ok(parameters)
    }
}
