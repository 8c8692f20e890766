//! Forecasts that need no training, scored on the same windows as the model.

use std::sync::Arc;

use nalgebra::{DMatrix, DVector};
use ndarray::{Array1, Array2, Axis};
use serde::Serialize;

use super::Frame;
use crate::frame::plane;
use crate::kernels::{Isa, Start, matmul, vectorised};
use crate::metrics::{Breakdown, squared_difference};

/// The most modes that DMD keeps, as in RealPDEBench's baseline.
const DMD_RANK: usize = 10;
/// Weaker modes, relative to the window's variation, are lost in the rounding of f32.
const DMD_FLOOR: f64 = 1e-6;
/// Values handled at a time, so that a block of every frame stays in cache.
const BLOCK: usize = 512;

/// A simple forecast.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rival {
    /// The last input frame, again and again.
    LastFrame,
    /// The mean of the input frames.
    WindowMean,
    /// Dynamic mode decomposition (Schmid 2010), fitted to each input window.
    Dmd,
}

impl Rival {
    /// The last frame is scored beside the forecast itself, and the others here.
    const FITTED: [Self; 2] = [Self::WindowMean, Self::Dmd];

    /// In words.
    pub fn label(self) -> &'static str {
        ["last frame", "window mean", "DMD"][self as usize]
    }
}

/// A rival's errors.
#[derive(Debug, Clone, Serialize)]
pub struct RivalErrors {
    /// Which.
    pub name: Rival,
    /// Over all leads.
    pub rmse: Option<f64>,
    /// At each lead.
    pub rmse_by_lead: Vec<Option<f64>>,
}

fn rmse(&(cells, squares): &(f64, f64)) -> Option<f64> {
    (cells > 0.0).then(|| (squares / cells).sqrt())
}

pub(super) struct Rivals {
    isa: Isa,
    /// Cells and summed squares, as (rival, lead).
    sums: Array2<(f64, f64)>,
    /// Each input frame less the mean of them all, as (frame, value). Missing values are zero.
    deviations: Array2<f32>,
    /// NaN where no frame has a value.
    mean: Array1<f32>,
    counts: Vec<f32>,
    block: Array2<f32>,
}

impl Rivals {
    /// For frames with `values` scored values.
    pub fn new(window: usize, leads: usize, values: usize) -> Self {
        Self {
            isa: Isa::best(),
            sums: Array2::default((Rival::FITTED.len(), leads)),
            deviations: Array2::zeros((window, values)),
            mean: Array1::zeros(values),
            counts: vec![0.0; values],
            block: Array2::zeros((leads, BLOCK)),
        }
    }

    /// Scores one complete window, on these `channels` of its frames. Returns each fitted rival's RMSE at each lead.
    pub fn add(&mut self, inputs: &[Arc<Frame>], truth: &[Arc<Frame>], channels: &[usize]) -> [Vec<Option<f64>>; 2] {
        let mut own = Array2::<(f64, f64)>::default(self.sums.dim());
        let cells = self.mean.len() / channels.len();
        for (index, &channel) in channels.iter().enumerate() {
            let planes: Vec<_> = inputs.iter().map(|field| plane(field, channel)).collect();
            vectorised!(self.centre(&planes, index * cells..(index + 1) * cells));
        }
        let (weights, scales) = self.dmd_weights();
        let mean = self.mean.as_slice().expect("contiguous");
        let mut score = |rival: Rival, lead: usize, forecast: &[f32], truth: &[f32]| {
            let ((cells, squares), sums) = (squared_difference(forecast, truth), &mut own[[rival as usize - 1, lead]]);
            *sums = (sums.0 + cells, sums.1 + squares);
        };
        for (index, &channel) in channels.iter().enumerate() {
            for start in (0..cells).step_by(BLOCK) {
                let (own, count) = (start..cells.min(start + BLOCK), BLOCK.min(cells - start));
                let all = index * cells + start..index * cells + start + count;
                let mut block = self.block.slice_axis_mut(Axis(1), (..count).into());
                matmul(
                    self.isa,
                    block.view_mut(),
                    Start::Zero,
                    weights.view(),
                    self.deviations.slice_axis(Axis(1), all.clone().into()),
                );
                for (lead, (mut dmd, field)) in block.outer_iter_mut().zip(truth).enumerate() {
                    let (dmd, truth) = (dmd.as_slice_mut().expect("contiguous"), &plane(field, channel)[own.clone()]);
                    dmd.iter_mut().zip(&mean[all.clone()]).for_each(|(value, mean)| *value += scales[lead] * mean);
                    score(Rival::WindowMean, lead, &mean[all.clone()], truth);
                    score(Rival::Dmd, lead, dmd, truth);
                }
            }
        }
        self.sums.zip_mut_with(&own, |all, own| *all = (all.0 + own.0, all.1 + own.1));
        [0, 1].map(|rival| own.row(rival).iter().map(rmse).collect())
    }

    #[inline(always)]
    fn centre(&mut self, planes: &[&[f32]], place: std::ops::Range<usize>) {
        let (mean, counts) =
            (&mut self.mean.as_slice_mut().expect("contiguous")[place.clone()], &mut self.counts[place.clone()]);
        mean.fill(0.0);
        counts.fill(0.0);
        for &values in planes {
            for ((mean, count), &value) in mean.iter_mut().zip(&mut *counts).zip(values) {
                *mean += if value.is_nan() { 0.0 } else { value };
                *count += if value.is_nan() { 0.0 } else { 1.0 };
            }
        }
        mean.iter_mut().zip(counts).for_each(|(mean, count)| *mean /= *count);
        for (mut row, &values) in self.deviations.outer_iter_mut().zip(planes) {
            for ((deviation, value), mean) in
                row.as_slice_mut().expect("contiguous")[place.clone()].iter_mut().zip(values).zip(&*mean)
            {
                *deviation = if value.is_nan() { 0.0 } else { value - mean };
            }
        }
    }

    /// DMD's forecast is a combination of the input frames. Returns its (lead, frame) weights, and
    /// their sum at each lead, which the mean is multiplied by.
    fn dmd_weights(&self) -> (Array2<f32>, Vec<f32>) {
        let (frames, leads) = (self.deviations.nrows(), self.sums.ncols());
        // Products of the deviations keep their digits, however large the mean; it is put back in f64.
        let mean = self.mean.mapv(|mean| if mean.is_nan() { 0.0 } else { mean }).insert_axis(Axis(0));
        let (mut among, mut with_mean) = (Array2::zeros((frames, frames)), Array2::zeros((frames, 1)));
        for (block, mean) in self.deviations.axis_chunks_iter(Axis(1), BLOCK).zip(mean.axis_chunks_iter(Axis(1), BLOCK))
        {
            matmul(self.isa, among.view_mut(), Start::Output, block, block.t());
            matmul(self.isa, with_mean.view_mut(), Start::Output, block, mean.t());
        }
        let mean_square: f64 = mean.iter().map(|&mean| f64::from(mean).powi(2)).sum();
        let gram = DMatrix::from_fn(frames, frames, |i, j| {
            f64::from(among[[i, j]]) + f64::from(with_mean[[i, 0]]) + f64::from(with_mean[[j, 0]]) + mean_square
        });

        // One step: express a frame by all but the last frame, and take the frame after each of those.
        let mut step = DMatrix::identity(frames, frames);
        let earlier = gram.view((0, 0), (frames - 1, frames - 1)).into_owned();
        if let Some(eigen) = (frames > 1).then(|| earlier.try_symmetric_eigen(f64::EPSILON, 100 * frames)).flatten() {
            let mut order: Vec<_> = (0..frames - 1).collect();
            order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
            let floor = (DMD_FLOOR * f64::from(among.diag().sum())).max(1e-13 * mean_square);
            step.fill(0.0);
            for &mode in order.iter().take(DMD_RANK).filter(|&&mode| eigen.eigenvalues[mode] > floor) {
                let vector = eigen.eigenvectors.column(mode);
                let mut later = step.rows_mut(1, frames - 1);
                later += vector * (vector.transpose() * gram.rows(0, frames - 1)) / eigen.eigenvalues[mode];
            }
        }
        let (mut combination, mut weights) =
            (DVector::from_fn(frames, |frame, _| f64::from(frame + 1 == frames)), Array2::zeros((leads, frames)));
        let mut scales = Vec::new();
        for mut row in weights.outer_iter_mut() {
            // A mode that grows without bound must show as a large error, and not as NaN.
            combination = (&step * combination).map(|weight| weight.clamp(-1e9, 1e9));
            row.iter_mut().zip(&combination).for_each(|(weight, &value)| *weight = value as f32);
            scales.push(combination.sum() as f32);
        }
        (weights, scales)
    }

    pub fn errors(&self, model: &Breakdown) -> Vec<RivalErrors> {
        let errors = |(name, sums): (Rival, ndarray::ArrayView1<(f64, f64)>)| RivalErrors {
            name,
            rmse: rmse(&sums.fold((0.0, 0.0), |all, lead| (all.0 + lead.0, all.1 + lead.1))),
            rmse_by_lead: sums.iter().map(rmse).collect(),
        };
        let (rmse, rmse_by_lead) = (model.errors.persistence_rmse, model.persistence_rmse_by_lead.clone());
        let last_frame = RivalErrors { name: Rival::LastFrame, rmse, rmse_by_lead };
        [last_frame].into_iter().chain(Rival::FITTED.into_iter().zip(self.sums.outer_iter()).map(errors)).collect()
    }
}
