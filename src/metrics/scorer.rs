//! Scores frames into windows, and windows into totals.

use std::collections::VecDeque;

use ndarray::{Array2, Array4, s};
use num_complex::Complex32;

use super::spectrum::Spectrum;
use super::totals::Totals;
use super::{Breakdown, Errors, Report, Sums};
use crate::error::{Result, bail};
use crate::frame::Grid;

/// How many of the latest windows [`Scorer::recent`] pools.
pub const RECENT_WINDOWS: usize = 20;

/// What is scored.
#[derive(Debug, Clone)]
pub struct Scoring {
    /// Frames in a window.
    pub leads: usize,
    /// The grid of every plane.
    pub grid: Grid,
    /// The scored channels.
    pub channels: Vec<String>,
    /// The (row, column) cells for `mvpe`.
    pub probes: Vec<(usize, usize)>,
}

impl Scoring {
    /// The number of shells in RealPDEBench's fRMSE.
    pub(super) fn shells(&self) -> usize {
        self.leads.min(self.grid.rows).min(self.grid.columns) / 2
    }
}

/// What the frames of one forecast have added up to so far.
pub struct Window {
    /// (lead, channel)
    pub(super) sums: Array2<Sums>,
    /// The error's lowest frequencies, as (channel, column frequency, row frequency, lead).
    pub(super) corner: Array4<Complex32>,
}

impl Window {
    /// The sums over the planes scored so far.
    pub fn pooled(&self) -> Sums {
        Sums::pooled(&self.sums)
    }
}

/// The running metrics of a stream of forecasts.
pub struct Scorer {
    scoring: Scoring,
    spectrum: Spectrum,
    error: Vec<f32>,
    totals: Totals,
    recent: VecDeque<Array2<Sums>>,
}

impl Scorer {
    /// Plans the transforms.
    pub fn new(scoring: Scoring) -> Result<Self> {
        let grid = scoring.grid;
        if let Some((row, column)) =
            scoring.probes.iter().find(|&&(row, column)| row >= grid.rows || column >= grid.columns)
        {
            bail!("the probe at row {row}, column {column} is outside the {grid} grid, which counts from 0");
        }
        Ok(Self {
            spectrum: Spectrum::new(grid, scoring.shells()),
            error: vec![0.0; grid.cells()],
            totals: Totals::new(&scoring),
            recent: VecDeque::new(),
            scoring,
        })
    }

    /// A window with nothing scored yet.
    pub fn window(&self) -> Window {
        let (leads, channels, shells) = (self.scoring.leads, self.scoring.channels.len(), self.scoring.shells());
        Window { sums: Array2::default((leads, channels)), corner: Array4::zeros((channels, shells, shells, leads)) }
    }

    /// Scores one plane. The forecast is finite; cells that are not finite in `truth` are left out.
    /// `last` is the last input frame's plane, which is scored as a rival forecast.
    pub fn score(
        &mut self,
        window: &mut Window,
        (lead, channel): (usize, usize),
        forecast: &[f32],
        truth: &[f32],
        last: Option<&[f32]>,
    ) {
        let mut sums = Sums::of_plane(self.scoring.grid, forecast, truth, last, &mut self.error);
        sums.bands = self.spectrum.analyse(&mut self.error, window.corner.slice_mut(s![channel, .., .., lead]));
        window.sums[[lead, channel]] = sums;
    }

    /// Adds a window whose planes have all been scored to the totals, and returns its own errors.
    /// `planes(lead, channel)` gives the forecast and the truth again.
    pub fn complete<'a>(
        &mut self,
        mut window: Window,
        planes: impl Fn(usize, usize) -> (&'a [f32], &'a [f32]),
    ) -> Breakdown {
        self.totals.add(&self.scoring, &mut window, &planes);
        let breakdown = Breakdown::of(window.sums.view(), &self.scoring.channels);
        if self.recent.len() == RECENT_WINDOWS {
            self.recent.pop_front();
        }
        self.recent.push_back(window.sums);
        breakdown
    }

    /// Scores a whole window at once. `last(channel)` is the last input frame's plane, if known.
    pub fn add<'a>(
        &mut self,
        planes: impl Fn(usize, usize) -> (&'a [f32], &'a [f32]),
        last: impl Fn(usize) -> Option<&'a [f32]>,
    ) -> Breakdown {
        let mut window = self.window();
        for (lead, channel) in ndarray::indices(window.sums.dim()) {
            let (forecast, truth) = planes(lead, channel);
            self.score(&mut window, (lead, channel), forecast, truth, last(channel));
        }
        self.complete(window, planes)
    }

    /// The pooled errors of all complete windows.
    pub fn errors(&self) -> Errors {
        Sums::pooled(&self.totals.sums).errors()
    }

    /// The errors of the last 20 complete windows.
    pub fn recent(&self) -> Breakdown {
        let mut sums = Array2::<Sums>::default(self.totals.sums.dim());
        self.recent.iter().for_each(|window| sums += window);
        Breakdown::of(sums.view(), &self.scoring.channels)
    }

    /// Every metric over all complete windows.
    pub fn report(&self) -> Report {
        self.totals.report(&self.scoring)
    }
}
