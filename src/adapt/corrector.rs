//! Corrects one forecast, and learns from one that has been scored.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{Array2, ArrayViewMutD, Axis};

use super::blend::{self, Blend, GUESSES, Sample, weighted};
use super::modes::Modes;
use super::spread::Spread;
use super::{Tally, or_zero};
use crate::error::{Result, bail};
use crate::frame::{Clip, Field, clip_plane, plane};
use crate::kernels::vectorised;
use crate::model::{Spec, Weights};

/// The running mean error is of about this many windows.
const BIAS_MEMORY: f32 = 30.0;
/// After more windows in a row without a lesson, what has been learnt may no longer hold, and is not used.
const MOST_MISSED: u32 = 3;
/// The blend is fitted at about this many cells of each plane.
const SAMPLED: usize = 512;

/// What to do.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// Without this, the serving network's forecast only gets intervals.
    pub corrects: bool,
    /// The share of the measured values that should lie within their interval.
    pub coverage: f32,
}

impl Default for Options {
    fn default() -> Self {
        Self { corrects: true, coverage: 0.9 }
    }
}

/// Where a scored channel is.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// In a forecast.
    pub output: usize,
    /// In a frame.
    pub channel: usize,
}

/// The networks' forecasts for one window.
#[derive(Clone, Copy)]
pub struct Forecasts<'a> {
    /// That of the model that the run began with.
    pub frozen: &'a Clip,
    /// That of the one that is published, which may be the same.
    pub serving: &'a Clip,
}

/// A corrected forecast.
pub struct Adapted {
    /// Outputs that are not measured are the serving network's.
    pub forecast: Arc<Clip>,
    /// Each value's interval reaches this far to either side. NaN where no error is known.
    pub widths: Arc<Clip>,
    /// For each channel, what the blend was given and gave.
    blends: Vec<(Vec<Sample>, Vec<blend::Weights>)>,
}

struct Channel {
    name: String,
    place: Place,
    /// What the network has missed, as (lead, cell).
    bias: Array2<f32>,
    blend: Blend,
    spread: Spread,
}

/// Learns what a network misses on one stream.
pub struct Corrector {
    corrects: bool,
    /// For a steady model, whose input frame holds its truth: a plane of NaN to stand for that frame.
    blindfold: Option<Vec<f32>>,
    channels: Vec<Channel>,
    modes: Modes,
    /// In the bias.
    windows: f32,
    /// In a row.
    lessons_missed: u32,
    /// Every this many-th cell is sampled.
    step: usize,
    spare: Vec<Clip>,
}

#[inline(always)]
fn guesses(serving: f32, bias: f32, [linear, last, frozen]: [f32; 3]) -> [f32; GUESSES] {
    [bias, or_zero(linear - serving), or_zero(last - serving), frozen - serving]
}

impl Corrector {
    /// One that knows nothing yet, for forecasts of `leads` frames.
    pub fn new(spec: &Spec, leads: usize, places: &[Place], options: Options) -> Self {
        let (task, cells) = (&spec.task, spec.task.grid.cells());
        let channel = |&place: &Place| Channel {
            name: task.outputs[place.output].clone(),
            place,
            bias: Array2::zeros((leads, cells)),
            blend: Blend::new(leads),
            spread: Spread::new(options.coverage, leads, cells),
        };
        let scales = places.iter().map(|place| spec.normaliser.outputs[place.output].deviation).collect();
        // With a step that shares a factor with the width, some columns would never be sampled.
        let is_coprime = |step: &usize| {
            (2..=*step).all(|factor| !(step.is_multiple_of(factor) && task.grid.columns.is_multiple_of(factor)))
        };
        Self {
            corrects: options.corrects,
            blindfold: task.steady.then(|| vec![f32::NAN; cells]),
            channels: places.iter().map(channel).collect(),
            modes: Modes::new(scales, cells, task.window, leads),
            windows: 0.0,
            lessons_missed: 0,
            step: (cells.div_ceil(SAMPLED)..).find(is_coprime).unwrap_or(1),
            spare: Vec::new(),
        }
    }

    fn planes<'a>(&self, frame: &'a Field) -> Vec<&'a [f32]> {
        self.channels.iter().map(|channel| plane(frame, channel.place.channel)).collect()
    }

    /// Corrects the forecasts that were made from `inputs`.
    pub fn correct(&mut self, inputs: &[&Field], Forecasts { frozen, serving }: Forecasts) -> Adapted {
        let latest: Vec<_> =
            inputs[inputs.len() - self.modes.lags()..].iter().map(|frame| self.planes(frame)).collect();
        let (coefficients, (leads, outputs, rows, columns)) = (self.modes.forecast(&latest), serving.dim());
        let [mut forecast, mut widths] = [0; 2].map(|_| self.spare.pop().unwrap_or_else(|| Clip::zeros(serving.dim())));
        for output in (0..outputs).filter(|&output| self.channels.iter().all(|channel| channel.place.output != output))
        {
            forecast.index_axis_mut(Axis(1), output).assign(&serving.index_axis(Axis(1), output));
            widths.index_axis_mut(Axis(1), output).fill(f32::NAN);
        }
        let [mut all_values, mut all_widths] = [&mut forecast, &mut widths]
            .map(|clip| clip.view_mut().into_shape_with_order((leads, outputs, rows * columns)).expect("contiguous"));
        let mut blends = Vec::new();
        for (index, Channel { place, bias, blend, spread, .. }) in self.channels.iter().enumerate() {
            // The linear forecast is written first, and then turned into the result in place.
            let mut values = all_values.index_axis_mut(Axis(1), place.output);
            let (unit, last) = (
                self.modes.write(coefficients.as_ref(), index, values.view_mut()),
                self.blindfold.as_deref().unwrap_or(latest[latest.len() - 1][index]),
            );
            let others = |lead| {
                let bias = bias.row(lead).to_slice().expect("contiguous");
                [clip_plane(serving, lead, place.output), bias, clip_plane(frozen, lead, place.output)]
            };
            let sample = |lead| {
                let ([serving, bias, frozen], linear) =
                    (others(lead), values.row(lead).to_slice().expect("contiguous"));
                let at =
                    |cell: usize| guesses(serving[cell], bias[cell], [unit * linear[cell], last[cell], frozen[cell]]);
                (0..last.len()).step_by(self.step).map(at).collect()
            };
            let samples: Vec<Sample> = (0..leads).map(sample).collect();
            let ((weights, trust), is_stale) = (blend.weigh(&samples), self.lessons_missed > MOST_MISSED);
            let trust = if is_stale { 0.0 } else { trust };
            let mut widths = all_widths.index_axis_mut(Axis(1), place.output);
            for (lead, weights) in weights.iter().enumerate() {
                let (weights, [serving, bias, frozen]) = (weights.map(|weight| trust * weight), others(lead));
                let values = values.row_mut(lead).into_slice().expect("contiguous").iter_mut();
                vectorised!(for ((((value, &serving), &bias), &last), &frozen) in
                    values.zip(serving).zip(bias).zip(last).zip(frozen)
                {
                    let corrected = serving + weighted(weights, guesses(serving, bias, [unit * *value, last, frozen]));
                    *value = if corrected.is_finite() { corrected } else { serving };
                });
                spread.write(lead, widths.row_mut(lead).into_slice().expect("contiguous"));
            }
            if is_stale {
                widths.fill(f32::NAN);
            }
            blends.push((samples, weights));
        }
        Adapted { forecast: Arc::new(forecast), widths: Arc::new(widths), blends }
    }

    /// Scores a corrected forecast. Also returns the coverage of each channel at each lead.
    pub fn score(&self, adapted: &Adapted, truth: &[&Field]) -> (Tally, Vec<Option<f32>>) {
        let (mut tally, mut covered) = (Tally::default(), Vec::new());
        for Channel { place, .. } in &self.channels {
            for (lead, truth) in truth.iter().enumerate() {
                let [forecast, widths] =
                    [&adapted.forecast, &adapted.widths].map(|clip| clip_plane(clip, lead, place.output));
                covered.push(tally.add_plane(lead, [forecast, widths, plane(truth, place.channel)]));
            }
        }
        (tally, covered)
    }

    /// Learns the flow from one frame, which `follows` the one before or does not.
    pub fn learn_frame(&mut self, frame: &Field, follows: bool) {
        if self.corrects && self.blindfold.is_none() {
            self.modes.push(&self.planes(frame), follows);
        }
    }

    /// Learns from a forecast's errors. It should not overlap the one before.
    pub fn learn(&mut self, (adapted, covered): (&Adapted, &[Option<f32>]), serving: &Clip, truth: &[&Field]) {
        (self.windows, self.lessons_missed) = ((self.windows + 1.0).clamp(1.0, BIAS_MEMORY), 0);
        let (rate, lessons) = (self.windows.recip(), adapted.blends.iter().zip(covered.chunks(truth.len())));
        for (Channel { place, bias, blend, spread, .. }, ((samples, weights), covered)) in
            self.channels.iter_mut().zip(lessons)
        {
            let planes = |lead: usize| (clip_plane(serving, lead, place.output), plane(truth[lead], place.channel));
            let sample = |(serving, truth): (&[f32], &[f32])| {
                (0..truth.len()).step_by(self.step).map(|cell| truth[cell] - serving[cell]).collect()
            };
            let missed: Vec<_> = (0..truth.len()).map(planes).map(sample).collect();
            let rate = if self.corrects { rate * blend.learn(samples, weights, &missed) } else { 0.0 };
            for (lead, (serving, truth)) in (0..truth.len()).map(planes).enumerate() {
                spread.learn(lead, clip_plane(&adapted.forecast, lead, place.output), truth, covered[lead]);
                let bias = bias.row_mut(lead).into_slice().expect("contiguous");
                vectorised!(for ((bias, serving), truth) in bias.iter_mut().zip(serving).zip(truth) {
                    *bias += rate * or_zero(truth - serving - *bias);
                });
            }
        }
    }

    /// Notes a window that could not be learnt from.
    pub fn miss_lesson(&mut self) {
        self.lessons_missed = self.lessons_missed.saturating_add(1);
    }

    /// Whether any window has taught it.
    pub fn has_learnt(&self) -> bool {
        self.windows > 0.0
    }

    /// Forgets what it knew of the network. What it knows of the flow stays.
    pub fn change_network(&mut self) {
        self.windows = 0.0;
        for channel in &mut self.channels {
            channel.bias.fill(0.0);
            channel.blend.loosen();
        }
    }

    /// Takes back a clip of an [`Adapted`], to use its memory again.
    pub fn recycle(&mut self, clip: Arc<Clip>) {
        self.spare.extend(Arc::into_inner(clip).filter(|_| self.spare.len() < 4));
    }

    fn state(&mut self) -> BTreeMap<String, ArrayViewMutD<'_, f32>> {
        let mut state: BTreeMap<_, _> =
            self.modes.state().into_iter().map(|(name, values)| (name.into(), values)).collect();
        state.insert("windows".into(), ndarray::aview_mut1(std::slice::from_mut(&mut self.windows)).into_dyn());
        for Channel { name, bias, blend, spread, .. } in &mut self.channels {
            let own = [("bias", bias.view_mut().into_dyn())].into_iter().chain(blend.state()).chain(spread.state());
            state.extend(own.map(|(part, values)| (format!("{name}.{part}"), values)));
        }
        state
    }

    /// What it has learnt, to be saved with a model.
    pub fn into_tensors(mut self) -> BTreeMap<String, Weights> {
        // The network may have been trained on this data, and then looks better than it will be.
        self.channels.iter_mut().for_each(|channel| channel.blend.loosen());
        let copied = |values: ArrayViewMutD<f32>| Weights {
            shape: values.shape().into(),
            values: values.iter().copied().collect(),
        };
        self.state().into_iter().map(|(name, values)| (name, copied(values))).collect()
    }

    /// Starts from saved tensors, or stays as it is if they do not fit.
    pub fn restore(&mut self, tensors: &BTreeMap<String, Weights>) -> Result<()> {
        if !self.corrects {
            return Ok(());
        }
        let state = self.state();
        let saved = tensors.iter().map(|(name, tensor)| (name, &tensor.shape[..]));
        if !state.iter().map(|(name, values)| (name, values.shape())).eq(saved) {
            bail!("the model's corrector was warmed with other `rounds` or channels, so this one starts from nothing");
        }
        for (mut values, tensor) in state.into_values().zip(tensors.values()) {
            values.iter_mut().zip(&tensor.values).for_each(|(value, saved)| *value = *saved);
        }
        self.modes.fit();
        Ok(())
    }
}
