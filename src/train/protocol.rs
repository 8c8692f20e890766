//! RealPDEBench's comparison: train on simulation, train on measurements, and fine-tune the first on
//! the second; then test all three on measurements that none has seen.

use serde::Serialize;

use super::dataset::{Excerpt, Plane};
use super::split::spread;
use super::{Dataset, Point, Split};
use crate::error::Result;
use crate::formats::Subset;
use crate::frame::{LARGEST_VALUE, clip_plane};
use crate::metrics::{Report, Scorer, Scoring};
use crate::model::Forecaster;

/// The paper's two lengths of forecast.
pub const ROUNDS: [usize; 2] = [1, 10];
const TEST_WINDOWS: usize = 400;

/// The paper's figures for one length of forecast.
#[derive(Debug, Clone, Serialize)]
pub struct Figures {
    /// Autoregressive rounds.
    pub rounds: usize,
    /// Test windows.
    pub windows: u64,
    /// RMSE.
    pub rmse: Option<f64>,
    /// Relative L2 error.
    pub rel_l2: Option<f64>,
    /// RealPDEBench's fRMSE.
    pub realpde_frmse: Option<f64>,
}

/// Scores the test windows of measured `data`: a model's forecasts or, without one, the last frame.
/// A model whose forecast overflows gets no figures.
pub fn test(
    mut forecaster: Option<&mut Forecaster>,
    (data, split): (&Dataset, &Split),
    rounds: usize,
) -> Result<Figures> {
    let (task, leads) = (&data.task, rounds * data.task.horizon);
    let (outputs, channels) = task.measured_outputs();
    let mut scorer = Scorer::new(Scoring { leads, grid: task.grid, channels, probes: Vec::new() })?;
    let (mut window, mut forecast) = (task.grid.clip(task.window, task.inputs.len()), task.forecast_clip(rounds)?);
    for place in spread(&split.places(Subset::Test, task.window + leads, task.horizon), TEST_WINDOWS) {
        let excerpt = data.excerpt(place, task.window + leads)?;
        let planes = window.as_slice_mut().expect("clips are contiguous").chunks_exact_mut(task.grid.cells());
        planes
            .zip(ndarray::indices((task.window, task.inputs.len())))
            .for_each(|(out, (time, input))| excerpt.input(time, input).write(out, |value| value));
        match &mut forecaster {
            Some(forecaster) => forecaster.forecast(window.view(), &mut forecast)?,
            None => {
                let planes = forecast.as_slice_mut().expect("clips are contiguous").chunks_exact_mut(task.grid.cells());
                planes
                    .zip((0..task.outputs.len()).cycle())
                    .for_each(|(out, output)| last_known(&excerpt, task.window, output, out));
            }
        }
        if !forecast.iter().all(|value| value.abs() < LARGEST_VALUE) {
            return Ok(Figures { rounds, windows: 0, rmse: None, rel_l2: None, realpde_frmse: None });
        }
        let planes = |lead, channel: usize| match excerpt.output(task.window + lead, outputs[channel]) {
            Plane::Values(truth) => (clip_plane(&forecast, lead, outputs[channel]), truth),
            Plane::Constant(_) => unreachable!("a measured output is a channel of the data"),
        };
        scorer.add(planes, |_| None);
    }
    let Report { windows, breakdown, rel_l2, realpde_frmse, .. } = scorer.report();
    Ok(Figures { rounds, windows, rmse: breakdown.errors.rmse, rel_l2, realpde_frmse })
}

/// Each cell's latest value in the window; where it has none, the mean of the others.
fn last_known(excerpt: &Excerpt, window: usize, output: usize, out: &mut [f32]) {
    excerpt.output(0, output).write(out, |value| value);
    for time in 1..window {
        let Plane::Values(values) = excerpt.output(time, output) else { return };
        out.iter_mut().zip(values).filter(|(_, value)| !value.is_nan()).for_each(|(out, value)| *out = *value);
    }
    let known = || out.iter().filter(|value| !value.is_nan());
    let mean = (known().map(|&value| f64::from(value)).sum::<f64>() / known().count() as f64) as f32;
    out.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = mean);
}

/// The updates that fine-tuning needs to reach the best validation RMSE of training on measurements
/// alone, over the updates that this took. `None` if it never does.
pub fn update_ratio(fine_tuning: &[Point], from_scratch: &[Point]) -> Option<f64> {
    let best = from_scratch
        .iter()
        .min_by(|a, b| a.validation_rmse.total_cmp(&b.validation_rmse))
        .filter(|best| best.update > 0)?;
    fine_tuning
        .iter()
        .find(|point| point.validation_rmse <= best.validation_rmse)
        .map(|point| point.update as f64 / best.update as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_update_ratio_compares_the_first_update_that_is_as_good() {
        let curve = |errors: &[f64]| -> Vec<_> {
            errors
                .iter()
                .enumerate()
                .map(|(index, &rmse)| Point {
                    update: 10 * index,
                    training_loss: None,
                    validation_loss: 0.0,
                    validation_rmse: rmse,
                })
                .collect()
        };
        let scratch = curve(&[9.0, 5.0, 4.0, 3.0, 2.0, 2.5]);
        assert_eq!(update_ratio(&curve(&[3.0, 1.9, 1.0]), &scratch), Some(0.25));
        assert_eq!(update_ratio(&curve(&[3.0, 2.1]), &scratch), None);
    }
}
