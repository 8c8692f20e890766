//! The metrics that need a whole window, and their totals over windows.

use std::sync::Arc;

use ndarray::{Array2, Axis, s};
use num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

use super::fields::FieldTotals;
use super::sums::{square, sum};
use super::{Breakdown, Mean, Report, Scoring, Sums, Window, ratio};
use crate::kernels::vectorised;

/// Cells handled at a time, so that their running statistics stay in the fastest cache.
const BLOCK: usize = 512;

type Planes<'p, 'a> = &'p dyn Fn(usize, usize) -> (&'a [f32], &'a [f32]);

pub(super) struct Totals {
    windows: u64,
    /// (lead, channel)
    pub sums: Array2<Sums>,
    relative_l2: Mean,
    truth: Spread,
    along_time: Arc<dyn Fft<f32>>,
    /// RealPDEBench's power, as (shell, channel).
    shell_power: Array2<f64>,
    frequency: Mean,
    energy: Mean,
    probes: Mean,
    fields: Vec<FieldTotals>,
}

impl Totals {
    pub fn new(scoring: &Scoring) -> Self {
        let channels = scoring.channels.len();
        Self {
            windows: 0,
            sums: Array2::default((scoring.leads, channels)),
            relative_l2: Mean::default(),
            truth: Spread::new(scoring.leads * channels * scoring.grid.cells()),
            along_time: FftPlanner::new().plan_fft_forward(scoring.leads),
            shell_power: Array2::zeros((scoring.shells(), channels)),
            frequency: Mean::default(),
            energy: Mean::default(),
            probes: Mean::default(),
            fields: vec![FieldTotals::default(); channels],
        }
    }

    pub fn add(&mut self, scoring: &Scoring, window: &mut Window, planes: Planes) {
        self.windows += 1;
        self.sums += &window.sums;
        let pooled = window.pooled();
        if let Some(relative) = ratio(pooled.squares, pooled.truth_squares) {
            self.relative_l2.add(relative.sqrt());
        }
        for (index, (lead, channel)) in ndarray::indices(window.sums.dim()).into_iter().enumerate() {
            let truth = planes(lead, channel).1;
            vectorised!(self.truth.add(index * truth.len(), truth));
        }
        for (channel, field) in self.fields.iter_mut().enumerate() {
            field.add(Sums::pooled(window.sums.column(channel)));
            field.variety.add(planes(scoring.leads - 1, channel).into());
        }
        self.add_shells(window);
        self.add_frequencies(window);
        self.add_energy(scoring, planes);
        self.add_probes(scoring, planes);
    }

    fn add_shells(&mut self, window: &mut Window) {
        let shells = self.shell_power.nrows();
        if window.corner.is_empty() {
            return;
        }
        self.along_time.process(window.corner.as_slice_mut().expect("allocated contiguous"));
        for ((channel, column, row, time), value) in window.corner.slice(s![.., .., .., ..shells]).indexed_iter() {
            let shell = ((column.pow(2) + row.pow(2) + time.pow(2)) as f64).sqrt() as usize;
            if shell < shells {
                self.shell_power[[shell, channel]] += square(value.re) + square(value.im);
            }
        }
    }

    fn add_frequencies(&mut self, window: &Window) {
        let mut series: Vec<_> =
            window.sums.outer_iter().map(|lead| Complex32::from(Sums::pooled(lead).signed as f32)).collect();
        self.along_time.process(&mut series);
        series.iter().for_each(|value| self.frequency.add(value.norm().into()));
    }

    fn add_energy(&mut self, scoring: &Scoring, planes: Planes) {
        let find = |name: &str| scoring.channels.iter().position(|channel| channel.eq_ignore_ascii_case(name));
        let (Some(u), Some(v)) = (find("u"), find("v")) else { return };
        for start in (0..scoring.grid.cells()).step_by(BLOCK) {
            let cells = start..scoring.grid.cells().min(start + BLOCK);
            let [u, v] = [u, v].map(|channel| {
                let mut moments = Moments::default();
                for (forecast, truth) in (0..scoring.leads).map(|lead| planes(lead, channel)) {
                    vectorised!(moments.add(&forecast[cells.clone()], &truth[cells.clone()]));
                }
                vectorised!(moments.excess_variance())
            });
            let errors = u.iter().zip(v).map(|(u, v)| (u + v).abs() / 2.0);
            errors.filter(|error| !error.is_nan()).for_each(|error| self.energy.add(error));
        }
    }

    fn add_probes(&mut self, scoring: &Scoring, planes: Planes) {
        for cell in scoring.probes.iter().map(|(row, column)| row * scoring.grid.columns + column) {
            for channel in 0..scoring.channels.len() {
                let mut bias = Mean::default();
                let errors = (0..scoring.leads)
                    .map(|lead| planes(lead, channel))
                    .map(|(forecast, truth)| forecast[cell] - truth[cell]);
                errors.filter(|error| error.is_finite()).for_each(|error| bias.add(error.into()));
                bias.get().into_iter().for_each(|bias| self.probes.add(bias.abs()));
            }
        }
    }

    pub fn report(&self, scoring: &Scoring) -> Report {
        let (windows, values) = (self.windows as f64, (scoring.leads * scoring.grid.cells()) as f64);
        let shells = self.shell_power.mapv(|power| (power / windows).sqrt() / values);
        let edge = |thirds: usize| (thirds as f64 * shells.nrows() as f64 / 3.0).round() as usize;
        let band =
            |from, to| shells.slice_axis(Axis(0), (edge(from)..edge(to)).into()).mean().filter(|_| self.windows > 0);
        Report {
            windows: self.windows,
            breakdown: Breakdown::of(self.sums.view(), &scoring.channels),
            rel_l2: self.relative_l2.get(),
            r2: ratio(Sums::pooled(&self.sums).squares, self.truth.squares).map(|unexplained| 1.0 - unexplained),
            realpde_frmse: band(0, 3),
            realpde_frmse_low: band(0, 1),
            realpde_frmse_mid: band(1, 2),
            realpde_frmse_high: band(2, 3),
            ke_error: self.energy.get(),
            frequency_error: self.frequency.get(),
            mvpe: self.probes.get(),
            fields: self.fields.iter().zip(&scoring.channels).map(|(field, name)| field.errors(name)).collect(),
        }
    }
}

/// Squared deviations from each place's own mean, by Welford's update, which keeps the digits of a
/// small signal on a large offset.
#[derive(Clone)]
pub(super) struct Spread {
    means: Vec<f64>,
    counts: Vec<u32>,
    pub squares: f64,
}

impl Spread {
    pub fn new(places: usize) -> Self {
        Self { means: vec![0.0; places], counts: vec![0; places], squares: 0.0 }
    }

    #[inline(always)]
    pub fn add(&mut self, first_place: usize, values: &[f32]) {
        let mut roots = [0f32; BLOCK];
        let places = self.means[first_place..].chunks_mut(BLOCK).zip(self.counts[first_place..].chunks_mut(BLOCK));
        for (values, (means, counts)) in values.chunks(BLOCK).zip(places) {
            for (((&value, mean), count), root) in values.iter().zip(means).zip(counts).zip(&mut roots) {
                *count = count.saturating_add(u32::from(value.is_finite()));
                let deviation = if value.is_finite() { f64::from(value) - *mean } else { 0.0 };
                let share = 1.0 / (*count).max(1) as f32;
                *mean += deviation * f64::from(share);
                *root = deviation as f32 * (1.0 - share).sqrt();
            }
            self.squares += sum(&roots[..values.len()], square);
        }
    }
}

/// For each cell of a block, moments in time of forecast and truth, where the truth is valid.
/// They are taken about the first forecast, which lies close enough to keep their digits.
struct Moments {
    origin: Option<[f32; BLOCK]>,
    count: [f64; BLOCK],
    forecast: [f64; BLOCK],
    truth: [f64; BLOCK],
    excess_squares: [f64; BLOCK],
}

impl Default for Moments {
    fn default() -> Self {
        Self {
            origin: None,
            count: [0.0; BLOCK],
            forecast: [0.0; BLOCK],
            truth: [0.0; BLOCK],
            excess_squares: [0.0; BLOCK],
        }
    }
}

impl Moments {
    #[inline(always)]
    fn add(&mut self, forecast: &[f32], truth: &[f32]) {
        let origin =
            self.origin.get_or_insert_with(|| std::array::from_fn(|cell| forecast.get(cell).copied().unwrap_or(0.0)));
        for cell in 0..BLOCK.min(forecast.len()).min(truth.len()) {
            let valid = truth[cell].is_finite();
            let (f, t) = (forecast[cell] - origin[cell], truth[cell] - origin[cell]);
            let (f, t) = (f64::from(if valid { f } else { 0.0 }), f64::from(if valid { t } else { 0.0 }));
            self.count[cell] += if valid { 1.0 } else { 0.0 };
            self.forecast[cell] += f;
            self.truth[cell] += t;
            self.excess_squares[cell] += (f - t) * (f + t);
        }
    }

    /// The forecast's variance less the truth's; NaN where no time was valid.
    #[inline(always)]
    fn excess_variance(&self) -> [f64; BLOCK] {
        let mut excess = [0.0; BLOCK];
        for (cell, excess) in excess.iter_mut().enumerate() {
            let (count, f, t) = (self.count[cell], self.forecast[cell], self.truth[cell]);
            *excess = (self.excess_squares[cell] - (f - t) * (f + t) / count) / count;
        }
        excess
    }
}
