//! A complete window, as the drift detector needs it.

use std::sync::Arc;

use super::{Binding, Frame};
use crate::drift::Observation;
use crate::frame::{Clip, Field, clip_plane, plane};
use crate::kernels::vectorised;
use crate::metrics::Breakdown;

pub(super) fn of(
    frame: i64,
    binding: &Binding,
    (inputs, truth): (&[Arc<Frame>], &[&Arc<Frame>]),
    forecast: &Clip,
    breakdown: &Breakdown,
) -> Observation {
    let qualities = inputs.iter().chain(truth.iter().copied()).map(|frame| frame.quality);
    let dropouts = qualities.map(|quality| quality.dropouts).sum::<f64>() / (inputs.len() + truth.len()) as f64;
    let (_, _, rows, columns) = forecast.dim();
    let [mut first_error, mut mean_error, mut first_truth] = Default::default();
    for scored in &binding.scored {
        let planes = |lead: usize| (clip_plane(forecast, lead, scored.output), plane(truth[lead], scored.channel));
        Vec::extend(&mut first_error, planes(0).0.iter().zip(planes(0).1).map(|(forecast, truth)| forecast - truth));
        Vec::extend_from_slice(&mut first_truth, planes(0).1);
        let (mut sums, mut counts) = (vec![0f32; rows * columns], vec![0f32; rows * columns]);
        for (forecast, truth) in (0..truth.len()).map(planes) {
            vectorised!(for ((sum, count), (forecast, truth)) in
                sums.iter_mut().zip(&mut counts).zip(forecast.iter().zip(truth))
            {
                *sum += if truth.is_nan() { 0.0 } else { forecast - truth };
                *count += if truth.is_nan() { 0.0 } else { 1.0 };
            });
        }
        Vec::extend(&mut mean_error, sums.iter().zip(counts).map(|(sum, count)| sum / count));
    }
    let [first_error, mean_error, truth] = [first_error, mean_error, first_truth].map(|values| {
        Field::from_shape_vec((binding.scored.len(), rows, columns), values).expect("a plane for each channel")
    });
    Observation { frame, breakdown: breakdown.clone(), dropouts, first_error, mean_error, truth }
}
