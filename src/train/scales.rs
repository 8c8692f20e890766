//! A new model's normaliser, from its training windows.

use std::collections::BTreeMap;

use super::dataset::{Dataset, Plane};
use super::split::{Split, spread};
use crate::error::{Result, bail};
use crate::formats::Subset;
use crate::model::{Normaliser, Scale, logarithm};

const FRAMES: usize = 512;
const VALUES_PER_FRAME: usize = 509;
/// A spike is a lone cell. What lasts through a median over this many cells is signal, however rare.
const NEIGHBOURS: usize = 5;
/// Values further outside the signal's range than this many times its width are spikes.
const FENCE: f32 = 3.0;

/// The share of the values that may lie beyond either quantile, and what the range between them is scaled to.
const TAIL: f64 = 0.003;
const RANGE: f32 = 1.8;
/// Zero is taken for this share of the smallest positive value, so that a hole stands out in the logarithm.
const BELOW_SMALLEST: f32 = 0.1;

/// How a channel's values are brought to the order of 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Scaling {
    /// By their mean and deviation, without spikes.
    #[default]
    Deviation,
    /// The quantiles at 0.3 and 99.7 % become -0.9 and 0.9.
    Quantiles,
    /// The least and the largest value do.
    Extremes,
}

/// Some of a channel's values, and the medians around them.
#[derive(Default, Clone)]
struct Sample {
    values: Vec<f32>,
    medians: Vec<f32>,
}

/// The `logarithmic` inputs are scaled by their logarithms.
pub(super) fn normaliser(
    data: &Dataset,
    split: &Split,
    scaling: Scaling,
    logarithmic: &[String],
) -> Result<Normaliser> {
    let task = &data.task;
    let (mut inputs, mut outputs) =
        (vec![Sample::default(); task.inputs.len()], vec![Sample::default(); task.outputs.len()]);
    for (index, place) in spread(&split.places(Subset::Train, 1, 1), FRAMES).into_iter().enumerate() {
        let excerpt = data.excerpt(place, 1)?;
        inputs.iter_mut().enumerate().for_each(|(input, sample)| sample.take(excerpt.input(0, input), index));
        outputs.iter_mut().enumerate().for_each(|(output, sample)| sample.take(excerpt.output(0, output), index));
    }
    let mut logarithms = BTreeMap::new();
    for (name, sample) in task.inputs.iter().zip(&mut inputs).filter(|(name, _)| logarithmic.contains(name)) {
        let smallest = sample.values.iter().copied().filter(|&value| value != 0.0).reduce(f32::min);
        let Some(floor) = smallest
            .filter(|&smallest| smallest > 0.0)
            .map(|smallest| (BELOW_SMALLEST * smallest).max(f32::MIN_POSITIVE))
        else {
            bail!("`{name}` has no logarithm: it has negative values, or only zeros");
        };
        sample.values.iter_mut().chain(&mut sample.medians).for_each(|value| *value = logarithm(*value, floor));
        logarithms.insert(name.clone(), floor);
    }
    let scales = |samples: Vec<Sample>, names: &[String]| {
        samples
            .into_iter()
            .zip(names)
            .map(|(sample, name)| sample.scaled(scaling, task.unmeasured.contains(name)))
            .collect()
    };
    Ok(Normaliser { inputs: scales(inputs, &task.inputs), outputs: scales(outputs, &task.outputs), logarithms })
}

impl Sample {
    /// Other cells for each `frame`, so that no column of the grid is passed over.
    fn take(&mut self, plane: Plane, frame: usize) {
        let values = match &plane {
            Plane::Values(values) => *values,
            Plane::Constant(value) => std::slice::from_ref(value),
        };
        let (step, width) = ((values.len() / VALUES_PER_FRAME).max(1), NEIGHBOURS.min(values.len()));
        for cell in (frame % step..values.len()).step_by(step).filter(|&cell| !values[cell].is_nan()) {
            let around = &values[cell.saturating_sub(width / 2).min(values.len() - width)..][..width];
            let mut around: Vec<_> = around.iter().copied().filter(|value| !value.is_nan()).collect();
            around.sort_unstable_by(f32::total_cmp);
            self.values.push(values[cell]);
            self.medians.push(around[around.len() / 2]);
        }
    }

    fn scaled(mut self, scaling: Scaling, unmeasured: bool) -> Scale {
        if scaling == Scaling::Deviation || unmeasured || self.values.is_empty() {
            return self.scale(unmeasured);
        }
        self.values.sort_unstable_by(f32::total_cmp);
        let beyond = if scaling == Scaling::Quantiles { (TAIL * self.values.len() as f64) as usize } else { 0 };
        let (low, high) = (self.values[beyond], self.values[self.values.len() - 1 - beyond]);
        if high > low { Scale::new(low.midpoint(high), (high - low) / RANGE) } else { self.scale(false) }
    }

    /// Mean and deviation without the spikes, in two passes, which keeps a small spread on a large mean.
    fn scale(self, unmeasured: bool) -> Scale {
        let Self { mut values, mut medians } = self;
        if values.is_empty() {
            return Scale::NONE;
        }
        medians.sort_unstable_by(f32::total_cmp);
        let (low, high) = (medians[medians.len() / 1000], medians[medians.len() - 1 - medians.len() / 1000]);
        if high > low {
            values.retain(|value| (low - FENCE * (high - low)..=high + FENCE * (high - low)).contains(value));
        }
        let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64;
        let variance = values.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>() / values.len() as f64;
        let deviation = match unmeasured {
            // An input that never varied, such as one Reynolds number, may do so later, and by a share of itself.
            _ if values.iter().all(|&value| value == values[0]) => mean.abs(),
            // On a rig it is zero, which has to be an ordinary value even for an absolute pressure.
            true => variance.sqrt().max(mean.abs() / 2.0),
            false => variance.sqrt(),
        };
        Scale::new(mean as f32, deviation as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scale(value: impl Fn(usize) -> f32, unmeasured: bool) -> Scale {
        let mut sample = Sample::default();
        sample.take(Plane::Values(&(0..1000).map(value).collect::<Vec<_>>()), 0);
        sample.scale(unmeasured)
    }

    #[test]
    fn a_small_spread_on_a_large_mean_survives_spikes() {
        let pressure = |cell: usize| if cell.is_multiple_of(200) { 1e9 } else { 101_325.0 + [0.125, -0.125][cell % 2] };
        let Scale { mean, deviation } = scale(pressure, false);
        assert!(mean == 101_325.0 && (deviation - 0.125).abs() < 1e-4, "{mean} {deviation}");
        assert_eq!(scale(pressure, true).deviation, 101_325.0 / 2.0);
        assert_eq!(scale(|_| 0.1, false), Scale { mean: 0.1, deviation: 0.1 });
        assert_eq!(scale(|_| 0.0, false), Scale::NONE);
    }

    #[test]
    fn a_small_bright_flame_on_a_dark_ground_is_no_spike() {
        let image = |cell: usize| if (500..510).contains(&cell) { 1.0 } else { 1e-3 * (cell as f32).sin() };
        assert!((scale(image, false).deviation - 0.1).abs() < 1e-2);
    }
}
