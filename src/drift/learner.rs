//! Learns a baseline from windows that are known to be good.

use super::baseline::FORMAT_VERSION;
use super::scan::{Habit, LEAST_VALUES};
use super::signals::{Maps, Moments, Reference, known};
use super::{Baseline, Conditions, Observation, Sensitivity};
use crate::error::{Result, bail};

/// The maps of what is usual in each cell come from the first windows, as many as fit into this.
const KEPT_BYTES: usize = 96 << 20;
const LEAST_KEPT: usize = 20;
/// Each part of the kept windows is held against the maps of the others. Against maps that it had helped
/// to make, a window would look better than any later one.
const PARTS: usize = 5;

/// Takes windows one at a time.
pub struct Learner {
    conditions: Conditions,
    sensitivity: Sensitivity,
    phases: usize,
    kept: Vec<Observation>,
    maps: Option<(Maps, Reference)>,
    frames: Vec<i64>,
    /// (window, signal)
    values: Vec<Vec<f64>>,
    /// Of the model, and of the last frame.
    summed_squares: [f64; 2],
}

impl Learner {
    /// The windows may come `phases` times as often as the stride, which makes more of short data.
    pub fn new(conditions: Conditions, sensitivity: Sensitivity, phases: usize) -> Self {
        let (kept, frames, values) = Default::default();
        Self { conditions, sensitivity, phases, kept, maps: None, frames, values, summed_squares: [0.0; 2] }
    }

    /// The frames that the windows so far stand for.
    pub fn frames(&self) -> usize {
        self.frames.len() * self.conditions.stride / self.phases
    }

    /// Whether there are enough windows for any baseline at all.
    pub fn has_enough(&self) -> bool {
        self.frames.len() >= LEAST_VALUES * self.phases
    }

    /// Takes the next window.
    pub fn add(&mut self, window: Observation) {
        let errors = [window.breakdown.errors.rmse, window.breakdown.errors.persistence_rmse];
        self.summed_squares.iter_mut().zip(errors).for_each(|(sum, error)| *sum += error.unwrap_or(0.0).powi(2));
        self.frames.push(window.frame);
        if let Some((_, reference)) = &self.maps {
            return self.values.push(reference.signals(&window));
        }
        let bytes = 3 * window.truth.len() * size_of::<f32>();
        self.kept.push(window);
        if self.kept.len() >= (KEPT_BYTES / bytes).max(LEAST_KEPT) {
            self.maps = Some(self.make_maps());
        }
    }

    /// The baseline, unless there were too few windows.
    pub fn finish(mut self) -> Result<Baseline> {
        let Conditions { stride, .. } = self.conditions;
        if !self.has_enough() {
            bail!(
                "only {} frames make sound windows, and a baseline at `stride` {stride} takes at least {}",
                self.frames(),
                LEAST_VALUES * stride
            );
        }
        let (maps, _) = self.maps.take().unwrap_or_else(|| self.make_maps());
        let before = |(index, frame): (usize, &i64)| {
            (index.saturating_sub(self.phases)..index)
                .find(|&other| frame.wrapping_sub(self.frames[other]) == stride as i64)
        };
        let before: Vec<_> = self.frames.iter().enumerate().map(before).collect();
        let habit = |signal: usize| {
            Habit::learn(&self.values.iter().map(|window| window[signal]).collect::<Vec<_>>(), &before, self.phases)
        };
        let [rmse, persistence_rmse] = self.summed_squares.map(|sum| (sum / self.frames.len() as f64).sqrt());
        let parts = self
            .values
            .chunks(self.values.len().div_ceil(8))
            .map(|part| part.iter().map(|window| window[0]).sum::<f64>() / part.len() as f64);
        let (least, most) =
            parts.fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), part| (least.min(part), most.max(part)));
        Ok(Baseline {
            unsteadiness: Some((most - least).exp()).filter(|ratio| ratio.is_finite()).unwrap_or(1.0),
            format_version: FORMAT_VERSION,
            frames: self.frames(),
            habits: (0..self.values[0].len()).map(habit).collect(),
            conditions: self.conditions,
            sensitivity: self.sensitivity,
            rmse,
            persistence_rmse,
            maps,
        })
    }

    /// Turns the kept windows into maps, and into signals.
    fn make_maps(&mut self) -> (Maps, Reference) {
        let (kept, grid) = (std::mem::take(&mut self.kept), self.conditions.grid);
        let scale = |channel: usize| {
            let squares = kept.iter().filter_map(|window| window.breakdown.channels[channel].errors.rmse);
            ((squares.map(|rmse| rmse * rmse).sum::<f64>() / kept.len() as f64).sqrt() as f32).max(f32::MIN_POSITIVE)
        };
        let scales: Vec<_> = (0..self.conditions.channels.len()).map(scale).collect();
        let errors_of =
            |windows: &[Observation]| Moments::of(&kept[0].truth, windows.iter().map(|window| &window.first_error));
        let mean_flow = known(&Moments::of(&kept[0].truth, kept.iter().map(|window| &window.truth)).mean());
        let maps_of = |errors: &Moments| Maps {
            scales: scales.clone(),
            mean_flow: mean_flow.clone(),
            first_bias: known(&errors.mean()),
            first_deviation: known(&errors.deviation()),
        };
        let all = errors_of(&kept);
        for part in kept.chunks(kept.len().div_ceil(PARTS)) {
            let others = Reference::new(&maps_of(&all.clone().without(&errors_of(part))), grid);
            self.values.extend(part.iter().map(|window| others.signals(window)));
        }
        let maps = maps_of(&all);
        let reference = Reference::new(&maps, grid);
        (maps, reference)
    }
}
