//! The errors of adapted forecasts, and the coverage of their intervals.

use serde::{Deserialize, Serialize};

use crate::kernels::vectorised;
use crate::metrics::{ratio, squared_difference, sum};

/// Over the same values as the frozen model's errors.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AdaptedErrors {
    /// The RMSE of the forecast that is published.
    pub adapted_rmse: Option<f64>,
    /// The same at each lead.
    pub adapted_rmse_by_lead: Vec<Option<f64>>,
    /// The share of the measured values that lay within their interval.
    pub coverage: Option<f64>,
    /// The mean half width of those intervals.
    pub interval: Option<f64>,
}

/// Sums over any number of planes.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// Values and their summed squared errors, at each lead.
    by_lead: Vec<(f64, f64)>,
    /// Values with an interval, those within it, and the summed half widths.
    intervals: [f64; 3],
}

impl Tally {
    /// Adds a plane, and returns its coverage.
    pub(super) fn add_plane(&mut self, lead: usize, [forecast, widths, truth]: [&[f32]; 3]) -> Option<f32> {
        self.add_lead(lead, squared_difference(forecast, truth));
        let own = vectorised!(cover(forecast, widths, truth));
        self.add_intervals(own);
        ratio(own[1], own[0]).map(|share| share as f32)
    }

    /// Adds another's planes.
    pub fn add(&mut self, other: &Self) {
        other.by_lead.iter().enumerate().for_each(|(lead, &sums)| self.add_lead(lead, sums));
        self.add_intervals(other.intervals);
    }

    fn add_lead(&mut self, lead: usize, (values, squares): (f64, f64)) {
        self.by_lead.resize(self.by_lead.len().max(lead + 1), (0.0, 0.0));
        self.by_lead[lead] = (self.by_lead[lead].0 + values, self.by_lead[lead].1 + squares);
    }

    fn add_intervals(&mut self, more: [f64; 3]) {
        self.intervals.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
    }

    /// The figures.
    pub fn errors(&self) -> AdaptedErrors {
        let rmse = |(values, squares)| ratio(squares, values).map(f64::sqrt);
        let [values, covered, widths] = self.intervals;
        AdaptedErrors {
            adapted_rmse: rmse(self.by_lead.iter().fold((0.0, 0.0), |all, lead| (all.0 + lead.0, all.1 + lead.1))),
            adapted_rmse_by_lead: self.by_lead.iter().copied().map(rmse).collect(),
            coverage: ratio(covered, values),
            interval: ratio(widths, values),
        }
    }
}

#[inline(always)]
fn cover(forecast: &[f32], widths: &[f32], truth: &[f32]) -> [f64; 3] {
    let (mut values, mut covered, mut total, mut block) = (0u32, 0u32, 0.0, [0.0; 1024]);
    for ((forecast, widths), truth) in
        forecast.chunks(block.len()).zip(widths.chunks(block.len())).zip(truth.chunks(block.len()))
    {
        for (((counted, forecast), &width), truth) in block.iter_mut().zip(forecast).zip(widths).zip(truth) {
            let slack = width - (forecast - truth).abs();
            (values, covered) = (values + u32::from(!slack.is_nan()), covered + u32::from(slack >= 0.0));
            *counted = if slack.is_nan() { 0.0 } else { width };
        }
        total += sum(&block[..forecast.len()], f64::from);
    }
    [values.into(), covered.into(), total]
}
