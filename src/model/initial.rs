//! The weights that training starts from.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng};

use super::blueprint::NORM_PARTS;
use super::parameters::IDENTITY_NORM;
use super::{Model, Spec, Weights};
use crate::error::Result;

/// How much less each older frame counts at the start, where a window's frames are stacked as channels.
const FADING: f32 = 0.5;
/// Coordinates vary less than normalised fields do.
const COORDINATE_GAIN: f32 = 2.0;

impl Model {
    /// Random pointwise weights that keep a signal's size from layer to layer. The spectral weights
    /// start at zero: there are many, and what the data does not ask for then stays out of the forecast.
    pub fn untrained(spec: Spec, seed: u64) -> Result<Self> {
        spec.validate()?;
        let (blueprint, mut random) = (spec.blueprint(), rand::rngs::StdRng::seed_from_u64(seed));
        let zeros =
            |(name, shape): (String, Vec<usize>)| (name, Weights { values: vec![0.0; shape.iter().product()], shape });
        let mut tensors: BTreeMap<_, _> = spec.tensors().into_iter().map(zeros).collect();
        let Some(blueprint) = blueprint else {
            for (name, Weights { shape, values }) in &mut tensors {
                let bound = match &name[..] {
                    // Random biases spread the trunk's kinks over the grid.
                    "trunk.0.bias" => 1.0,
                    "output.weight" => 1.0 / shape[1] as f32,
                    _ if shape.len() == 1 => continue,
                    _ => (6.0 / shape[1..].iter().product::<usize>() as f32).sqrt(),
                };
                values.fill_with(|| random.random_range(-bound..bound));
            }
            return Self::new(spec, tensors);
        };
        let mut set = |name: String, value: &mut dyn FnMut() -> f32| {
            _ = tensors.entry(name).and_modify(|tensor| tensor.values.fill_with(value))
        };
        for dense in blueprint.stages() {
            let bound = (3.0 / dense.shape.inputs as f32).sqrt();
            set(dense.weight.0.clone(), &mut || random.random_range(-bound..bound));
            dense.gate.iter().for_each(|(name, _)| set(name.clone(), &mut || 1.0));
            for (name, (part, value)) in dense.norm.iter().cycle().zip(NORM_PARTS.into_iter().zip(IDENTITY_NORM)) {
                set(format!("{name}.{part}"), &mut || value);
            }
        }
        let (lift, channels, frames) =
            (&blueprint.passes[0][0], spec.task.inputs.len(), spec.task.window / blueprint.geometry.time.points);
        // The newest frames say most about the next ones. Starting there, training leans on older
        // ones only where they help, which generalises better.
        let gain = |input: usize| match (frames - 1).checked_sub(input / channels) {
            Some(age) => FADING.powi(age as i32) * (frames as f32 * (1.0 - FADING * FADING)).sqrt(),
            None => COORDINATE_GAIN,
        };
        if let Some(weights) = tensors.get_mut(&lift.weight.0).filter(|_| frames > 1) {
            weights
                .values
                .iter_mut()
                .enumerate()
                .for_each(|(index, weight)| *weight *= gain(index % lift.shape.inputs));
        }
        Self::new(spec, tensors)
    }
}
