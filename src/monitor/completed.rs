//! A window whose frames have all arrived: its score, and its fields.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Binding, Frame};
use crate::adapt::AdaptedErrors;
use crate::frame::{Clip, Field, clip_plane, plane};
use crate::kernels::vectorised;
use crate::metrics::{Breakdown, squared_difference};

/// Means are handed out once they are of this many frames.
const FRAMES_AVERAGED: usize = 500;

/// The errors of one complete window.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Score {
    /// The first forecast frame.
    pub frame: i64,
    /// The named run that it belongs to.
    pub run: Option<String>,
    /// Whether the forecast finished only after its last frame had arrived.
    pub late: bool,
    /// How many values were scored.
    pub values: u64,
    /// The errors.
    #[serde(flatten)]
    pub breakdown: Breakdown,
    /// The RMSE of the mean of the input frames, at each lead.
    pub window_mean_rmse_by_lead: Vec<Option<f64>>,
    /// That of dynamic mode decomposition.
    pub dmd_rmse_by_lead: Vec<Option<f64>>,
    /// If the run adapts.
    #[serde(flatten)]
    pub adapted: Option<Box<AdaptedErrors>>,
    /// If a candidate was judged on it: the RMSE of the serving network, and of that.
    #[serde(skip)]
    pub shadow: Option<[f64; 2]>,
}

/// A forecast, and what was then measured.
#[derive(Clone)]
pub struct Completed {
    /// The first forecast frame.
    pub frame: i64,
    pub(super) binding: Arc<Binding>,
    pub(super) truth: Vec<Arc<Frame>>,
    pub(super) forecast: Arc<Clip>,
    pub(super) adapted: Option<Arc<Clip>>,
}

impl Completed {
    /// One output at one lead, both counting from 0: what was measured, if it is, and the forecast.
    pub fn planes(&self, lead: usize, output: usize, is_adapted: bool) -> Option<(Option<&[f32]>, &[f32])> {
        let (truth, outputs) = (self.truth.get(lead)?, self.forecast.dim().1);
        let measured = self.binding.channel_of(output).map(|channel| plane(truth, channel));
        let forecast = self.adapted.as_ref().filter(|_| is_adapted).unwrap_or(&self.forecast);
        (output < outputs).then(|| (measured, clip_plane(forecast, lead, output)))
    }

    /// That of another forecast of the same frames.
    pub(super) fn rmse_of(&self, forecast: &Clip) -> f64 {
        let planes = self
            .truth
            .iter()
            .enumerate()
            .flat_map(|frame| self.binding.scored.iter().map(move |scored| (frame, scored)));
        let sums = planes.map(|((lead, truth), scored)| {
            squared_difference(clip_plane(forecast, lead, scored.output), plane(truth, scored.channel))
        });
        let (values, squares) = sums.fold((0.0, 0.0), |all, own| (all.0 + own.0, all.1 + own.1));
        (squares / values).sqrt()
    }

    /// Adds, for each scored channel and over the leads at which a cell was measured, the measured values, the
    /// errors and the count of both.
    pub(super) fn add_sums(&self, sums: &mut Field) {
        let cells = sums.dim().1 * sums.dim().2;
        let channels = sums.as_slice_mut().expect("fields are contiguous").chunks_exact_mut(3 * cells);
        for (scored, sums) in self.binding.scored.iter().zip(channels) {
            let (values, rest) = sums.split_at_mut(cells);
            let (errors, counts) = rest.split_at_mut(cells);
            for (lead, truth) in self.truth.iter().enumerate() {
                let pairs = clip_plane(&self.forecast, lead, scored.output).iter().zip(plane(truth, scored.channel));
                let sums = values.iter_mut().zip(errors.iter_mut()).zip(counts.iter_mut());
                vectorised!(for (((value, error), count), (&forecast, &truth)) in sums.zip(pairs) {
                    *value += if truth.is_nan() { 0.0 } else { truth };
                    *error += if truth.is_nan() { 0.0 } else { forecast - truth };
                    *count += if truth.is_nan() { 0.0 } else { 1.0 };
                });
            }
        }
    }

    /// Room for [`Self::add_sums`].
    pub(super) fn no_sums(&self) -> Field {
        let (_, _, rows, columns) = self.forecast.dim();
        Field::zeros((3 * self.binding.scored.len(), rows, columns))
    }
}

/// Sums of measurements and errors in each cell, for a recording, so that a report needs no model.
#[derive(Default)]
pub struct CellSums {
    /// With the first frame.
    sums: Option<(i64, Field)>,
    frames: usize,
    run: Option<String>,
    /// The frames of the latest window that was added.
    covered: std::ops::Range<i64>,
}

impl CellSums {
    /// Takes a window, unless it overlaps the one before. Returns the sums before it, if they are due.
    pub fn add(&mut self, window: &Completed) -> Option<(i64, Field)> {
        let is_other_run = self.run != window.binding.run;
        if self.covered.contains(&window.frame) && !is_other_run {
            return None;
        }
        let due = (is_other_run || self.frames >= FRAMES_AVERAGED).then(|| self.take()).flatten();
        window.add_sums(&mut self.sums.get_or_insert_with(|| (window.frame, window.no_sums())).1);
        self.run.clone_from(&window.binding.run);
        self.frames += window.truth.len();
        self.covered = window.frame..window.frame.saturating_add(window.truth.len() as i64);
        due
    }

    /// The first frame, and three planes for each scored channel: the sum of the measured values, that of the
    /// errors, and their count.
    pub fn take(&mut self) -> Option<(i64, Field)> {
        self.frames = 0;
        self.sums.take()
    }
}
