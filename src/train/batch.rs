//! Windows as the network takes them, and the loss.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::dataset::{Dataset, Place, Plane};
use super::physics::Case;
use crate::error::Result;
use crate::metrics::Variety;
use crate::model::Spec;

/// A value this many deviations from its channel's mean is a spike, and is treated as missing.
const SPIKE: f32 = 50.0;
/// Errors count by their square up to this many deviations, and in proportion beyond (Huber's loss).
const SQUARED_UP_TO: f32 = 1.0;
const LANES: usize = 16;

/// What is done to a training window's input.
#[derive(Debug, Clone, Copy, Default)]
pub struct Disturbance {
    /// The deviation of a factor on each value, about 1: RealPDEBench's noise.
    pub relative_noise: f32,
    /// The chance that a window's unmeasured channels are zero, as they are on a rig.
    pub masking: f64,
}

/// Normalised (sample, time, channel, row, column) arrays.
pub(super) struct Batch {
    pub input: Vec<f32>,
    /// NaN where there is nothing to learn.
    target: Vec<f32>,
    /// The network's result, and then its gradient.
    pub output: Vec<f32>,
    /// Each sample's last input frame, in physical units.
    last: Vec<f32>,
    pub size: usize,
}

/// Sums over the valid values of some windows.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Loss {
    huber: f64,
    values: f64,
    /// In physical units, over measured channels.
    squares: f64,
    measured_values: f64,
}

impl Loss {
    pub fn plus(self, other: Self) -> Self {
        Self {
            huber: self.huber + other.huber,
            values: self.values + other.values,
            squares: self.squares + other.squares,
            measured_values: self.measured_values + other.measured_values,
        }
    }

    pub fn mean(self) -> f64 {
        self.huber / self.values.max(1.0)
    }

    pub fn rmse(self) -> f64 {
        (self.squares / self.measured_values.max(1.0)).sqrt()
    }
}

impl Batch {
    pub fn new(Spec { task, .. }: &Spec, size: usize) -> Self {
        let output = vec![0.0; size * task.horizon * task.outputs.len() * task.grid.cells()];
        Self {
            input: vec![0.0; size * task.window * task.inputs.len() * task.grid.cells()],
            target: output.clone(),
            output,
            last: vec![0.0; size * task.inputs.len() * task.grid.cells()],
            size,
        }
    }

    /// Takes these windows, each with a seed of its own. Samples left over count for nothing.
    pub fn fill(
        &mut self,
        spec: &Spec,
        data: &Dataset,
        windows: &[(Place, u64)],
        disturbance: Disturbance,
    ) -> Result<()> {
        let (Spec { task, normaliser, fill, .. }, cells) = (spec, spec.task.grid.cells());
        let (input_len, target_len) = (self.input.len() / self.size, self.target.len() / self.size);
        self.target[windows.len() * target_len..].fill(f32::NAN);
        let samples = (
            self.input.par_chunks_mut(input_len),
            self.target.par_chunks_mut(target_len),
            self.last.par_chunks_mut(input_len / task.window),
            windows,
        );
        samples.into_par_iter().try_for_each(|(input, target, last, &(place, seed))| {
            let (excerpt, mut random) = (data.excerpt(place, task.span())?, SmallRng::seed_from_u64(seed));
            let masked = random.random_bool(disturbance.masking);
            let shown =
                |plane, name| if masked && task.unmeasured.contains(name) { Plane::Constant(0.0) } else { plane };
            for (out, (time, index)) in
                input.chunks_exact_mut(cells).zip(ndarray::indices((task.window, task.inputs.len())))
            {
                let (plane, scale) = (shown(excerpt.input(time, index), &task.inputs[index]), normaliser.inputs[index]);
                let (missing, is_field) = (fill.normalise(f32::NAN, scale), matches!(plane, Plane::Values(_)));
                let physical = &mut last[index * cells..][..cells];
                plane.write(physical, |value| value);
                spec.normalise_input(index, physical, out);
                if is_field {
                    out.iter_mut().for_each(|value| *value = if value.abs() < SPIKE { *value } else { missing });
                }
                if is_field && disturbance.relative_noise > 0.0 {
                    // A factor on a value with a large offset, such as an absolute pressure, would drown it.
                    let zero = (scale.mean / scale.deviation).clamp(-4.0, 4.0);
                    let spread = |value: f32| disturbance.relative_noise * (value + zero);
                    out.iter_mut().for_each(|value| *value += spread(*value) * random.sample::<f32, _>(StandardNormal));
                }
            }
            for (out, (lead, index)) in
                target.chunks_exact_mut(cells).zip(ndarray::indices((task.horizon, task.outputs.len())))
            {
                let (plane, scale) = (
                    shown(excerpt.output(task.offset() + lead, index), &task.outputs[index]),
                    normaliser.outputs[index],
                );
                plane.write(out, |value| {
                    Some((value - scale.mean) / scale.deviation).filter(|value| value.abs() < SPIKE).unwrap_or(f32::NAN)
                });
            }
            Ok(())
        })
    }

    pub fn cases(&self) -> Vec<Case<'_>> {
        let [outputs, targets, lasts] =
            [&self.output, &self.target, &self.last].map(|all| all.chunks(all.len() / self.size));
        outputs.zip(targets).zip(lasts).map(|((output, target), last)| Case { output, target, last }).collect()
    }

    /// Adds the last lead of the first `samples` to each output's variety.
    pub fn vary(&self, samples: usize, cells: usize, varieties: &mut [Variety]) {
        for Case { output, target, .. } in &self.cases()[..samples] {
            let planes = output.rchunks(cells).zip(target.rchunks(cells));
            varieties.iter_mut().rev().zip(planes).for_each(|(variety, planes)| variety.add(planes.into()));
        }
    }

    /// Returns each output's loss, and replaces the output by the gradient of their mean with these weights.
    pub fn loss(&mut self, Spec { task, normaliser, .. }: &Spec, weights: &[f32]) -> Vec<Loss> {
        let cells = task.grid.cells();
        let share = 1.0 / self.target.iter().map(|target| usize::from(!target.is_nan())).sum::<usize>().max(1) as f32;
        let planes = self.output.par_chunks_mut(cells).zip(self.target.par_chunks(cells)).enumerate().map(
            |(index, (output, target))| {
                let channel = index % task.outputs.len();
                let [huber, values, squares] = plane_loss(output, target, share * weights[channel]);
                let measured = f64::from(!task.unmeasured.contains(&task.outputs[channel]));
                Loss {
                    huber,
                    values,
                    squares: measured * squares * f64::from(normaliser.outputs[channel].deviation).powi(2),
                    measured_values: measured * values,
                }
            },
        );
        // Summed in order, so that a run repeats exactly.
        let (planes, outputs) = (planes.collect::<Vec<_>>(), task.outputs.len());
        (0..outputs)
            .map(|output| planes[output..].iter().step_by(outputs).copied().fold(Loss::default(), Loss::plus))
            .collect()
    }
}

/// The share of the valid values at these places that would be taken for spikes.
pub(super) fn spike_share(spec: &Spec, data: &Dataset, windows: &[(Place, u64)]) -> Result<f64> {
    let (mut spikes, mut valid) = (0, 0);
    for &(place, _) in windows {
        let excerpt = data.excerpt(place, 1)?;
        for (output, scale) in spec.normaliser.outputs.iter().enumerate() {
            let Plane::Values(values) = excerpt.output(0, output) else { continue };
            spikes += values.iter().filter(|&value| (value - scale.mean).abs() >= SPIKE * scale.deviation).count();
            valid += values.iter().filter(|value| !value.is_nan()).count();
        }
    }
    Ok(spikes as f64 / valid.max(1) as f64)
}

/// The sums of the loss, of the valid values, and of the squared errors.
fn plane_loss(output: &mut [f32], target: &[f32], share: f32) -> [f64; 3] {
    let mut sums = [[0f32; LANES]; 3];
    for (output, target) in output.chunks_mut(LANES).zip(target.chunks(LANES)) {
        for (lane, (output, target)) in (0..LANES).zip(output.iter_mut().zip(target)) {
            let error = if target.is_nan() { 0.0 } else { *output - target };
            let slope = error.clamp(-SQUARED_UP_TO, SQUARED_UP_TO);
            sums[0][lane] += slope * (2.0 * error - slope);
            sums[1][lane] += f32::from(!target.is_nan());
            sums[2][lane] += error * error;
            *output = 2.0 * share * slope;
        }
    }
    sums.map(|lanes| lanes.iter().copied().map(f64::from).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_target_has_no_gradient_and_a_spike_no_more_than_any_large_error() {
        let mut output = [0.5, 7.0, 2.0, 40.0];
        let [huber, values, _] = plane_loss(&mut output, &[0.0, f32::NAN, 0.0, 0.0], 0.5);
        assert_eq!((output, values, huber), ([0.5, 0.0, 1.0, 1.0], 3.0, 0.25 + 3.0 + 79.0));
    }
}
