//! How much of each guess to add to one channel: least squares at each lead, over the latest windows.
//!
//! It is fitted to guesses that were made before their frames came, so it weighs skill and not fit. With no evidence,
//! or with evidence of harm, nothing is added.

use nalgebra::{SMatrix, SVector};
use ndarray::{Array1, Array3, s};

use super::State;

pub(super) const GUESSES: usize = 4;
/// In windows.
const MEMORY: f32 = 24.0;
const TRUST_MEMORY: f32 = 100.0;
/// As if this many values had shown each guess to be useless. It matters only for a few sensors.
const PRIOR: f64 = 8.0;
/// A correction with this many times the squared error that it is to remove comes from frames unlike those learnt from.
const NOVELTY: f32 = 4.0;

/// Trust grows over this many first windows, which may be a transient.
const PROBATION: f32 = 6.0;

const USUAL: usize = 0;
const WINDOWS: usize = 1;
const GAIN: usize = 2;
const GAIN_SQUARES: usize = 3;

/// The guesses at some cells of one lead.
pub(super) type Sample = Vec<[f32; GUESSES]>;
pub(super) type Weights = [f32; GUESSES];

pub(super) struct Blend {
    /// At each lead, the summed products of the guesses with each other and, in the last row, with the error. Each
    /// window's are over its mean square error, so that a transient counts as no more than its windows.
    moments: Array3<f32>,
    weights: Array3<f32>,
    /// The network's usual mean square error; the windows so far; the sum of what correcting has gained, and that of its squares.
    record: Array1<f32>,
}

#[inline(always)]
pub(super) fn weighted(weights: Weights, guesses: [f32; GUESSES]) -> f32 {
    weights[0] * guesses[0] + weights[1] * guesses[1] + weights[2] * guesses[2] + weights[3] * guesses[3]
}

impl Blend {
    pub fn new(leads: usize) -> Self {
        let (moments, weights) = (Array3::zeros((leads, GUESSES + 1, GUESSES)), Array3::zeros((leads, 1, GUESSES)));
        Self { moments, weights, record: Array1::zeros(4) }
    }

    /// The weights at each lead for guesses like these, and how far to trust them.
    pub fn weigh(&self, samples: &[Sample]) -> (Vec<Weights>, f32) {
        let own = |lead| std::array::from_fn(|guess| self.weights[[lead, 0, guess]]);
        let mut weights: Vec<Weights> = (0..samples.len()).map(own).collect();
        let squares = |(sample, &weights): (&Sample, &Weights)| {
            sample.iter().map(|&guesses| weighted(weights, guesses).powi(2)).sum::<f32>() / sample.len() as f32
        };
        let size = samples.iter().zip(&weights).map(squares).sum::<f32>() / samples.len() as f32;
        let familiarity = if size <= NOVELTY * self.record[USUAL] { 1.0 } else { (self.record[USUAL] / size).max(0.0) };
        weights.iter_mut().flatten().for_each(|weight| *weight *= familiarity);
        let deviations = self.record[GAIN] / self.record[GAIN_SQUARES].sqrt();
        let trust = if deviations < 0.0 { (1.0 + deviations).max(0.0) } else { 1.0 };
        (weights, trust * (self.record[WINDOWS] / PROBATION).powi(2))
    }

    /// Takes what `weigh` was given and gave, and at the same cells what the network missed, or NaN. Returns how
    /// usual that was, from 0 to 1.
    pub fn learn(&mut self, samples: &[Sample], weights: &[Weights], missed: &[Vec<f32>]) -> f32 {
        let (mut products, mut values, mut squares, mut gain) = (Vec::new(), 0f32, 0f32, 0f32);
        for ((sample, &weights), missed) in samples.iter().zip(weights).zip(missed) {
            let mut sums = [[0f32; GUESSES]; GUESSES + 1];
            for (&guesses, &missed) in sample.iter().zip(missed).filter(|(_, missed)| !missed.is_nan()) {
                for (row, factor) in sums.iter_mut().zip(guesses.into_iter().chain([missed])) {
                    row.iter_mut().zip(guesses).for_each(|(sum, guess)| *sum += factor * guess);
                }
                let correction = weighted(weights, guesses);
                (values, squares) = (values + 1.0, squares + missed * missed);
                gain += correction * (2.0 * missed - correction);
            }
            products.extend(sums.into_iter().flatten());
        }
        let (square, gain) = (squares / values, (gain / squares).clamp(-NOVELTY, 1.0));
        if !(gain.is_finite() && products.iter().chain([&square]).all(|sum| (sum / square).abs() < 1e30)) {
            return 0.0;
        }
        let (keep, record) = (1.0 - 1.0 / TRUST_MEMORY, &mut self.record);
        // One bad window must not make room for a large correction of the next.
        let usual = if record[USUAL] > 0.0 { record[USUAL] } else { square };
        record[WINDOWS] = (record[WINDOWS] + 1.0).clamp(1.0, PROBATION);
        record[USUAL] = (0.7 * usual + 0.3 * square).min(2.0 * usual);
        (record[GAIN], record[GAIN_SQUARES]) =
            (keep * record[GAIN] + gain, keep * keep * record[GAIN_SQUARES] + gain * gain);
        self.moments.iter_mut().zip(products).for_each(|(sum, product)| *sum += product / square - *sum / MEMORY);

        for (moments, mut weights) in self.moments.outer_iter().zip(self.weights.outer_iter_mut()) {
            let mut gram = SMatrix::<f64, GUESSES, GUESSES>::from_fn(|i, j| moments[[i, j]].into());
            gram.set_diagonal(&gram.diagonal().map(|own| 1.0001 * own + PRIOR));
            let with_error = SVector::<f64, GUESSES>::from_fn(|guess, _| moments[[GUESSES, guess]].into());
            let solved = gram.cholesky().map_or_else(SVector::zeros, |factor| factor.solve(&with_error));
            weights.iter_mut().zip(&solved).for_each(|(weight, &solved)| *weight = solved.clamp(-4.0, 4.0) as f32);
        }
        (2.0 * usual / square).min(1.0)
    }

    /// Lets the next few windows outweigh all before them.
    pub fn loosen(&mut self) {
        self.moments *= 0.15;
        self.record.slice_mut(s![GAIN..]).fill(0.0);
    }

    pub fn state(&mut self) -> State<'_> {
        vec![
            ("moments", self.moments.view_mut().into_dyn()),
            ("weights", self.weights.view_mut().into_dyn()),
            ("record", self.record.view_mut().into_dyn()),
        ]
    }
}
