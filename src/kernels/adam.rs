//! AdamW (Loshchilov and Hutter, arXiv 1711.05101) with a moving average of the weights, in one
//! sweep over memory.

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
    /// The share of a weight that decays for each unit of the learning rate.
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

    /// Makes one update.
    pub fn step(&mut self, isa: Isa, gradients: &[f32], Step { count, rate, decay, averaging }: Step) {
        let [first, second] = Self::MEMORY;
        let [unbias_mean, unbias_square] = Self::MEMORY.map(|memory| 1.0 / (1.0 - memory.powf(count as f32)));
        let [weights, average, mean, square] = [&mut self.weights, &mut self.average, &mut self.mean, &mut self.square]
            .map(|values| values.par_chunks_mut(BLOCK));
        (weights, average, mean, square, gradients.par_chunks(BLOCK)).into_par_iter().for_each(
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
