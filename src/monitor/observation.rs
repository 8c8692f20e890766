//! A complete window, as the drift detector needs it.

use std::sync::Arc;

use ndarray::s;

use super::{Completed, Frame};
use crate::drift::Observation;
use crate::frame::{Field, clip_plane, plane};
use crate::metrics::Breakdown;

pub(super) fn of(window: &Completed, inputs: &[Arc<Frame>], breakdown: &Breakdown) -> Observation {
    let Completed { frame, binding, truth, forecast, .. } = window;
    let qualities = inputs.iter().chain(truth).map(|frame| frame.quality);
    let dropouts = qualities.map(|quality| quality.dropouts).sum::<f64>() / (inputs.len() + truth.len()) as f64;
    let mut sums = window.no_sums();
    window.add_sums(&mut sums);
    let mean_error =
        (&sums.slice(s![1..;3, .., ..]) / &sums.slice(s![2..;3, .., ..])).as_standard_layout().into_owned();
    let (mut first_error, mut first_truth) = (Vec::new(), Vec::new());
    for scored in &binding.scored {
        let (forecast, truth) = (clip_plane(forecast, 0, scored.output), plane(&truth[0], scored.channel));
        first_error.extend(forecast.iter().zip(truth).map(|(forecast, truth)| forecast - truth));
        first_truth.extend_from_slice(truth);
    }
    let [first_error, truth] = [first_error, first_truth]
        .map(|values| Field::from_shape_vec(mean_error.dim(), values).expect("a plane for each channel"));
    Observation { frame: *frame, breakdown: breakdown.clone(), dropouts, first_error, mean_error, truth }
}
