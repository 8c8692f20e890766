//! Training, from scratch or from a model.
//!
//! AdamW on a robust loss, with a learning rate that rises and then falls. What is validated, and
//! kept when it is the best so far, is a moving average of the weights. A run is repeatable: the
//! same data, seed and instruction set give the same bytes, on any number of cores, unless it goes by the clock.

mod batch;
mod coarse;
mod dataset;
mod design;
mod objective;
mod physics;
pub mod protocol;
mod scales;
mod split;

use std::ops::ControlFlow;
use std::time::Instant;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde::Serialize;

use crate::error::{Error, Result, bail};
use crate::formats::Subset;
use crate::kernels::Step;
use crate::metrics::Variety;
use crate::model::{Backend, Learner, Model, Spec, Which, learner};
pub use batch::Disturbance;
use batch::{Batch, Loss};
pub use coarse::train_coarse_first;
use dataset::Place;
pub use dataset::{Cache, Dataset};
pub use design::{Design, FamilyChoice};
pub use objective::Aim;
use objective::Objective;
pub use scales::Scaling;
pub use split::Split;

const VALIDATIONS: usize = 40;
/// The fewest between two of them, since one costs as much as three updates.
const UPDATES_PER_VALIDATION: usize = 5;
const VALIDATION_WINDOWS: usize = 64;
/// The share of the updates over which the learning rate rises.
const WARM_UP: f32 = 0.05;
/// The share of the updates that the moving average spans.
const AVERAGED: f32 = 0.1;
/// The spectral weights' decay times the number of updates, so that a longer run does not forget
/// more. They are nearly all of the weights, and what overfits; the pointwise ones do not decay.
const DECAY_BUDGET: f32 = 900.0;
const MAX_DECAY: f32 = 0.6;
/// With a larger share of spikes, it is the data that does not fit.
const MAX_SPIKES: f64 = 0.1;
/// A loss this many times the first one, or that of forecasting the mean if it is larger, has diverged.
const DIVERGED: f64 = 100.0;

/// How to train.
#[derive(Debug, Clone)]
pub struct Recipe {
    /// Steps of the optimiser.
    pub updates: usize,
    /// In place of those: as many as fit into this time.
    pub seconds: Option<f64>,
    /// Windows in each.
    pub batch: usize,
    /// The learning rate at its peak.
    pub learning_rate: f32,
    /// Whether the weights are trained ones already, which do not decay towards zero.
    pub fine_tuning: bool,
    /// For the order of the windows, and the noise.
    pub seed: u64,
    /// Noise and masking apply to simulated data only.
    pub disturbance: Disturbance,
    /// What is minimised.
    pub aim: Aim,
}

/// The state of training at one validation.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Point {
    /// Updates so far.
    pub update: usize,
    /// The mean loss since the point before.
    pub training_loss: Option<f64>,
    /// The loss on the held-out windows.
    pub validation_loss: f64,
    /// Their RMSE, in physical units.
    pub validation_rmse: f64,
}

/// A finished or interrupted training.
pub struct Trained {
    /// The best weights.
    pub model: Model,
    /// Where they were found.
    pub best: Point,
    /// Every validation, the first before any update.
    pub curve: Vec<Point>,
    /// Whether it was stopped early.
    pub interrupted: bool,
    /// The share of the validation windows' values that were taken for spikes.
    pub spikes: f64,
    /// The outputs that the best weights give nearly the same for every validation window.
    pub collapsed: Vec<String>,
    /// Those on a coarser grid, before all of the above.
    pub coarse_updates: usize,
}

impl Recipe {
    fn step(&self, count: usize) -> Step {
        let progress = (count as f32 - 0.5) / self.updates as f32;
        let rate = self.learning_rate * (progress / WARM_UP).min((1.0 - progress) / (1.0 - WARM_UP));
        // Early on, the average spans a like share of the updates so far.
        let span = (AVERAGED * self.updates as f32).min(count as f32 / 4.0).max(1.0);
        let decay = if self.fine_tuning { 0.0 } else { (DECAY_BUDGET / self.updates as f32).min(MAX_DECAY) };
        Step { count, rate, decay, averaging: 1.0 / span }
    }
}

/// Trains `start` on `data`. `watch` is told of each update and the best point so far, and may stop it.
pub fn train(
    start: &Model,
    (data, split): (&Dataset, &Split),
    recipe: &Recipe,
    backend: &Backend,
    mut watch: impl FnMut(usize, &Point) -> ControlFlow<()>,
) -> Result<Trained> {
    let (spec, length) = (start.spec(), data.task.span());
    let mut objective = Objective::new(&recipe.aim, spec, data.problem)?;
    let mut random = rand::rngs::StdRng::seed_from_u64(recipe.seed);
    let (mut places, mut drawn) = (split.places(Subset::Train, length, 1), usize::MAX);
    let held_out: Vec<_> = split::spread(&split.places(Subset::Val, length, 1), VALIDATION_WINDOWS)
        .into_iter()
        .map(|place| (place, 0))
        .collect();
    let disturbance = if data.simulated { recipe.disturbance } else { Disturbance::default() };
    let (mut learner, mut batch) = (learner(start, backend, recipe.batch)?, Batch::new(spec, recipe.batch));

    let spikes = batch::spike_share(spec, data, &held_out)?;
    if spikes > MAX_SPIKES {
        let cause = format!(
            "{:.0} % of its values lie far outside what the model is scaled for; are they in the model's units?",
            100.0 * spikes
        );
        return Err(Error::file(&data.path, cause));
    }
    let (mut best, mut collapsed) = validate(&mut *learner, &mut batch, (spec, &objective), data, &held_out)?;
    let (mut curve, mut weights, mut since, mut interrupted) = (vec![best], None, Loss::default(), false);
    let limit = DIVERGED * best.validation_loss.max(1.0);
    let (mut recipe, started, mut validations) = (recipe.clone(), Instant::now(), 0);
    for update in 1.. {
        let mut draw = || {
            if drawn >= places.len() {
                places.shuffle(&mut random);
                drawn = 0;
            }
            drawn += 1;
            (places[drawn - 1], random.random())
        };
        batch.fill(
            spec,
            data,
            &std::iter::repeat_with(&mut draw).take(recipe.batch).collect::<Vec<_>>(),
            disturbance,
        )?;
        learner.forward(false, &batch.input, &mut batch.output)?;
        let loss = objective.differentiate(&mut batch, spec, update);
        if loss.mean().is_nan() || loss.mean() > limit {
            let (first, rate) = (curve[0].validation_loss, recipe.learning_rate);
            bail!(
                "the loss diverged, from {first:.3} to {:.3e} at update {update}; try `--learning-rate {}`",
                loss.mean(),
                (rate / 10.0).min(1e-3)
            );
        }
        learner.backward(&batch.input, &batch.output)?;
        if let Some(seconds) = recipe.seconds {
            recipe.updates = update.max((update as f64 * seconds / started.elapsed().as_secs_f64()) as usize);
        }
        learner.step(recipe.step(update))?;
        since = since.plus(loss);

        interrupted = watch(update, &best).is_break();
        let (due, is_last) = (
            (update * VALIDATIONS / recipe.updates).min(update / UPDATES_PER_VALIDATION),
            interrupted || update == recipe.updates,
        );
        if is_last || due > validations {
            validations = due;
            let training_loss = Some(std::mem::take(&mut since).mean());
            let (point, alike) = validate(&mut *learner, &mut batch, (spec, &objective), data, &held_out)?;
            let point = Point { update, training_loss, ..point };
            curve.push(point);
            if point.validation_loss < best.validation_loss {
                // The old copy goes first, so that there are never two.
                drop(weights.take());
                (best, collapsed, weights) = (point, alike, Some(learner.parameters(Which::Average)?));
            }
        }
        if is_last {
            break;
        }
    }
    drop(learner);
    let model = match weights {
        Some(weights) => weights.into_model(start)?,
        None => start.copied()?,
    };
    let mut provenance = spec.provenance.clone();
    let earlier = provenance.get("training").map(|earlier| format!("{earlier}; then ")).unwrap_or_default();
    let (kind, name, of) = (
        if data.simulated || data.problem.is_some() { "simulated" } else { "measured" },
        data.path.file_name().unwrap_or_default().to_string_lossy(),
        data.problem.map(|problem| format!("{}'s sample ", problem.name())).unwrap_or_default(),
    );
    let more = if data.origins.len() > 1 { format!(" and {} more", data.origins.len() - 1) } else { String::new() };
    provenance.insert(
        "training".into(),
        format!("{earlier}{} updates on {of}{name}{more}, as {kind} data, with seed {}", best.update, recipe.seed),
    );
    provenance.extend(recipe.aim.physics.then(|| ("equations".into(), objective.equations().join(", "))));
    provenance.insert("made_by".into(), format!("wakecast {} train", crate::VERSION));
    Ok(Trained {
        model: model.described(provenance, data.task.dt),
        best,
        curve,
        interrupted,
        spikes,
        collapsed,
        coarse_updates: 0,
    })
}

/// Scores the averaged weights as a rig would meet them: without noise, and without unmeasured channels. Also
/// returns the outputs that have collapsed.
fn validate(
    learner: &mut dyn Learner,
    batch: &mut Batch,
    (spec, objective): (&Spec, &Objective),
    data: &Dataset,
    windows: &[(Place, u64)],
) -> Result<(Point, Vec<String>)> {
    let (mut total, mut varieties) = (Loss::default(), vec![Variety::default(); spec.task.outputs.len()]);
    for windows in windows.chunks(batch.size) {
        batch.fill(spec, data, windows, Disturbance { masking: 1.0, ..Disturbance::default() })?;
        learner.forward(true, &batch.input, &mut batch.output)?;
        batch.vary(windows.len(), spec.task.grid.cells(), &mut varieties);
        total = total.plus(objective.measure(batch, spec));
    }
    let collapsed = spec.task.outputs.iter().zip(varieties).filter(|(_, variety)| variety.has_collapsed());
    let point = Point { update: 0, training_loss: None, validation_loss: total.mean(), validation_rmse: total.rmse() };
    Ok((point, collapsed.map(|(name, _)| name.clone()).collect()))
}
