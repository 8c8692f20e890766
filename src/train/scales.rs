//! A new model's normaliser, from its training windows.

use super::dataset::{Dataset, Plane};
use super::split::{Split, spread};
use crate::error::Result;
use crate::formats::Subset;
use crate::model::{Normaliser, Scale};

const FRAMES: usize = 512;
const VALUES_PER_FRAME: usize = 509;
/// Values further outside the middle 96 % than this many times its width are spikes.
const FENCE: f32 = 3.0;

pub(super) fn normaliser(data: &Dataset, split: &Split) -> Result<Normaliser> {
    let task = &data.task;
    let (mut inputs, mut outputs) = (vec![Vec::new(); task.inputs.len()], vec![Vec::new(); task.outputs.len()]);
    for (index, place) in spread(&split.places(Subset::Train, 1, 1), FRAMES).into_iter().enumerate() {
        let excerpt = data.excerpt(place, 1)?;
        // Other cells in each frame, so that no column of the grid is passed over.
        let step = (task.grid.cells() / VALUES_PER_FRAME).max(1);
        let take = |plane: Plane, sample: &mut Vec<f32>| match plane {
            Plane::Values(values) => {
                sample.extend(values.iter().skip(index % step).step_by(step).filter(|value| !value.is_nan()))
            }
            Plane::Constant(value) => sample.push(value),
        };
        inputs.iter_mut().enumerate().for_each(|(input, sample)| take(excerpt.input(0, input), sample));
        outputs.iter_mut().enumerate().for_each(|(output, sample)| take(excerpt.output(0, output), sample));
    }
    Ok(Normaliser {
        inputs: inputs.into_iter().map(scale).collect(),
        outputs: outputs.into_iter().map(scale).collect(),
    })
}

/// Mean and deviation without the spikes, in two passes, which keeps a small spread on a large mean.
fn scale(mut sample: Vec<f32>) -> Scale {
    if sample.is_empty() {
        return Scale::NONE;
    }
    sample.sort_unstable_by(f32::total_cmp);
    let (low, high) = (sample[sample.len() / 50], sample[sample.len() - 1 - sample.len() / 50]);
    if high > low {
        sample.retain(|value| (low - FENCE * (high - low)..=high + FENCE * (high - low)).contains(value));
    }
    let mean = sample.iter().map(|&value| f64::from(value)).sum::<f64>() / sample.len() as f64;
    let variance = sample.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>() / sample.len() as f64;
    // An input that never varied, such as one Reynolds number, may do so later, and by a share of itself.
    Scale::new(mean as f32, if sample[0] == sample[sample.len() - 1] { mean.abs() } else { variance.sqrt() } as f32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_spread_on_a_large_mean_survives_spikes() {
        let pressures =
            (0..10_000).map(|index| if index % 200 == 0 { 1e9 } else { 101_325.0 + [0.125, -0.125][index % 2] });
        let Scale { mean, deviation } = scale(pressures.collect());
        assert!(mean == 101_325.0 && (deviation - 0.125).abs() < 1e-4, "{mean} {deviation}");
        assert_eq!(scale(vec![0.1; 999]), Scale { mean: 0.1, deviation: 0.1 });
        assert_eq!(scale(vec![0.0; 999]), Scale::NONE);
    }
}
