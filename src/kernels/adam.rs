//! AdamW (Loshchilov and Hutter, arXiv 1711.05101) with a moving average of the weights, in one
//! sweep over memory.

use std::ops::Range;

use rayon::prelude::*;

use super::{Buffer, Isa};
use crate::error::Result;

const BLOCK: usize = 1 << 14;

/// The settings of one update.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    /// Which update this is, from 1.
    pub count: usize,
    /// The learning rate.
    pub rate: f32,
    /// The share of a spectral weight that decays for each unit of the learning rate.
    pub decay: f32,
    /// How far the average moves towards the new weights.
    pub averaging: f32,
}

/// Weights, and the optimiser's memory of them.
pub struct Adam {
    /// The weights being trained.
    pub weights: Buffer,
    /// Their moving average.
    pub average: Buffer,
    mean: Buffer,
    square: Buffer,
}

impl Adam {
    /// How much of the gradient's mean, and of its mean square, an update keeps.
    pub const MEMORY: [f32; 2] = [0.9, 0.99];
    /// Added to the root of the mean square.
    pub const EPSILON: f32 = 1e-8;

    /// Starts from these weights.
    pub fn new(weights: Buffer) -> Result<Self> {
        Ok(Self {
            average: Buffer::from_slice(&weights)?,
            mean: Buffer::zeroed(weights.len())?,
            square: Buffer::zeroed(weights.len())?,
            weights,
        })
    }

    /// Makes one update. Only the weights from `first_decaying` on decay.
    pub fn step(&mut self, isa: Isa, gradients: &[f32], first_decaying: usize, step: Step) {
        self.step_part(isa, gradients, 0..first_decaying, Step { decay: 0.0, ..step });
        self.step_part(isa, gradients, first_decaying..gradients.len(), step);
    }

    fn step_part(
        &mut self,
        isa: Isa,
        gradients: &[f32],
        part: Range<usize>,
        Step { count, rate, decay, averaging }: Step,
    ) {
        let [first, second] = Self::MEMORY;
        let [unbias_mean, unbias_square] = Self::MEMORY.map(|memory| 1.0 / (1.0 - memory.powf(count as f32)));
        let [weights, average, mean, square] = [&mut self.weights, &mut self.average, &mut self.mean, &mut self.square]
            .map(|values| values[part.clone()].par_chunks_mut(BLOCK));
        (weights, average, mean, square, gradients[part].par_chunks(BLOCK)).into_par_iter().for_each(
            |(weights, average, mean, square, gradients)| {
                isa.arch.dispatch(
                    #[inline(always)]
                    move || {
                        for ((((weight, average), mean), square), &gradient) in
                            weights.iter_mut().zip(average).zip(mean).zip(square).zip(gradients)
                        {
                            *mean = first * *mean + (1.0 - first) * gradient;
                            *square = second * *square + (1.0 - second) * gradient * gradient;
                            *weight = *weight * (1.0 - rate * decay)
                                - rate * unbias_mean * *mean / ((unbias_square * *square).sqrt() + Self::EPSILON);
                            *average += averaging * (*weight - *average);
                        }
                    },
                );
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Tensor, Var};
    use candle_nn::{AdamW, Optimizer, ParamsAdamW};

    use super::*;

    #[test]
    fn updates_equal_those_of_candle() {
        let values = |seed: usize| (0..BLOCK + 77).map(|index| ((index * seed) as f32).sin()).collect::<Vec<_>>();
        let [beta1, beta2] = Adam::MEMORY.map(f64::from);
        let settings = ParamsAdamW { lr: 0.1, weight_decay: 0.5, beta1, beta2, eps: Adam::EPSILON.into() };
        for isa in Isa::available() {
            let variable = Var::new(values(1), &Device::Cpu).unwrap();
            let (mut theirs, mut average) = (AdamW::new(vec![variable.clone()], settings.clone()).unwrap(), values(1));
            let mut ours = Adam::new(Buffer::from_slice(&average).unwrap()).unwrap();
            for count in 1..=5 {
                let gradients = values(count + 1);
                ours.step(isa, &gradients, 0, Step { count, rate: 0.1, decay: 0.5, averaging: 0.25 });
                let loss =
                    (Tensor::new(gradients, &Device::Cpu).unwrap() * variable.as_tensor()).unwrap().sum_all().unwrap();
                theirs.backward_step(&loss).unwrap();
                for (index, (weight, average)) in
                    variable.to_vec1::<f32>().unwrap().into_iter().zip(&mut average).enumerate()
                {
                    *average = 0.75 * *average + 0.25 * weight;
                    assert!(
                        (ours.weights[index] - weight).abs() < 2e-6 && (ours.average[index] - *average).abs() < 2e-6
                    );
                }
            }
        }
    }
}
