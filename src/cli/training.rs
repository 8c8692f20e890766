//! What `train` and `protocol` share: their options, and running one training before the user.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use clap::Args;

use super::options::{Compute, DataOptions, parse_count, parse_name, parse_positive, parse_share};
use super::show::{collapse, note, number, progress_bar};
use crate::error::{Error, InFile, Result};
use crate::formats::Trajectory;
use crate::model::{Architecture, Model, Preset, Task};
use crate::plot::Chart;
use crate::train::{self, Aim, Cache, Dataset, Design, Disturbance, FamilyChoice, Recipe, Scaling, Split, Trained};

#[derive(Args)]
#[command(next_help_heading = "A new model")]
pub(super) struct DesignOptions {
    /// Take frames, grid and channels from one of RealPDEBench's scenarios.
    #[arg(long, value_enum, ignore_case = true)]
    preset: Option<Preset>,
    /// Frames in [default: 10].
    #[arg(long, value_name = "N", value_parser = parse_count)]
    window: Option<usize>,
    /// Frames out [default: as many as in].
    #[arg(long, value_name = "N", value_parser = parse_count)]
    horizon: Option<usize>,
    /// Channels in [default: all of the data's].
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    inputs: Option<Vec<String>>,
    /// Channels out [default: the inputs that are not constants].
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    outputs: Option<Vec<String>>,
    /// Channels that a rig does not measure, or `none` [default for simulated data: pressure and a flame's fields].
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    unmeasured: Option<Vec<String>>,
    /// The kind of network [default: neuraloperator].
    #[arg(long, value_enum, ignore_case = true)]
    family: Option<FamilyChoice>,
    /// Fourier modes along each axis [default: 16,24; for realpdebench 2,6,8].
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = parse_count)]
    modes: Option<Vec<usize>>,
    /// Channels in each layer [default: 32; for realpdebench 16].
    #[arg(long, value_name = "N", value_parser = parse_count)]
    width: Option<usize>,
    /// Fourier layers [default: 4].
    #[arg(long, value_name = "N", value_parser = parse_count)]
    layers: Option<usize>,
    /// Give other fields of the same frame, and no forecast.
    #[arg(long)]
    steady: bool,
    /// How channels are scaled [default: deviation; for Multiphysics Bench's problems, quantiles].
    #[arg(long, value_enum, ignore_case = true, alias = "normalize")]
    normalise: Option<Scaling>,
    /// Inputs that span many decades, and are taken by their logarithm, or `none` [default: electro-fluid's kappa].
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    logarithm: Option<Vec<String>>,
}

impl DesignOptions {
    pub fn design(&self) -> Design {
        let Self { preset, window, horizon, family, width, layers, steady, normalise: scaling, .. } = *self;
        let (inputs, outputs, unmeasured, modes) =
            (self.inputs.clone(), self.outputs.clone(), self.unmeasured.clone(), self.modes.clone());
        Design {
            preset,
            window,
            horizon,
            inputs,
            outputs,
            unmeasured,
            family,
            modes,
            width,
            layers,
            steady,
            scaling,
            logarithms: self.logarithm.clone(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Training")]
pub(super) struct TrainingOptions {
    /// Steps of the optimiser.
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1500)]
    updates: usize,
    /// Train for this long instead. Then a run does not repeat exactly.
    #[arg(long, value_parser = parse_positive, conflicts_with = "updates")]
    seconds: Option<f64>,
    /// Windows in each update [default: 8; for an FNO on Multiphysics Bench's problems, 2].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    batch: Option<u16>,
    /// The learning rate at its peak [default: 0.01; from a trained model, and for a DeepONet, 0.002].
    #[arg(long, value_name = "RATE", value_parser = parse_positive)]
    learning_rate: Option<f64>,
    /// The same seed gives the same model.
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Relative noise on simulated inputs.
    #[arg(long, value_name = "SHARE", value_parser = parse_share, default_value_t = 0.1)]
    noise: f64,
    /// The share of simulated windows whose unmeasured channels are zeroed.
    #[arg(long, value_name = "SHARE", value_parser = parse_share, default_value_t = 0.5)]
    mask: f64,
    /// Weigh each field and equation by the inverse of its norm [default: only for Multiphysics Bench's problems].
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    balance: Option<bool>,
    /// Begin on a coarser grid, where an FNO learns faster [default: only for a new model of those problems].
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    coarse_first: Option<bool>,
    /// Add finite-difference residuals: of incompressibility, and of the electro-fluid or Elder problem's equations.
    #[arg(long)]
    physics: bool,
    /// Learn from the data of these outputs only [default: all].
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    supervise: Vec<String>,
    /// The data's time step, in place of what the data or the starting model says.
    #[arg(long, value_name = "SECONDS", value_parser = parse_positive)]
    dt: Option<f64>,
    /// Decoded frames beyond this go to a temporary file beside the output.
    #[arg(long, value_name = "MIB", default_value_t = 128)]
    cache_memory: u32,
    #[command(flatten)]
    pub data: DataOptions,
    #[command(flatten)]
    pub compute: Compute,
}

impl TrainingOptions {
    /// Decodes the data for `task`, and divides it. `beside` is where the output will go.
    pub fn read(
        &self,
        task: &Task,
        mut data: Vec<Trajectory>,
        (simulated, test_frames): (bool, Option<usize>),
        beside: &Path,
        stopped: &dyn Fn() -> bool,
    ) -> Result<(Dataset, Split)> {
        let folder = crate::files::folder_of(beside).to_owned();
        // An output that cannot be written should fail now, and not after the training.
        crate::files::temporary_beside(beside)?.close().in_file(beside)?;
        if beside.is_dir() {
            return Err(Error::file(beside, "is a folder; name the model file to write"));
        }
        data.iter_mut().for_each(|trajectory| trajectory.dt = trajectory.dt.filter(|_| self.dt.is_none()));
        let task = Task { dt: self.dt.or(task.dt).or(data.iter().find_map(Trajectory::time_step)), ..task.clone() };
        let (cache, constants): (_, BTreeMap<_, _>) =
            (Cache { memory_bytes: (self.cache_memory as usize) << 20, folder }, self.data.constants());
        let bar = progress_bar(data.iter().map(|trajectory| trajectory.frames).sum(), "frames");
        let dataset = Dataset::read(&task, data, (&constants, simulated), &cache, || {
            bar.inc(1);
            if stopped() { Err(Error::Interrupted) } else { Ok(()) }
        })?;
        drop(bar);
        dataset.notes.iter().for_each(|text| note(format!("note: {text}")));
        let split = Split::new(&dataset, test_frames)?;
        note(&split.description);
        Ok((dataset, split))
    }

    /// Trains with a progress bar, then writes the best model to `path`, and its loss curve beside it.
    pub fn run(
        &self,
        (start, fine_tuning): (&Model, bool),
        (data, split): &(Dataset, Split),
        path: &Path,
        stopped: &dyn Fn() -> bool,
    ) -> Result<Trained> {
        let is_fno = !matches!(start.spec().architecture, Architecture::DeepOnet(_));
        let recipe = Recipe {
            updates: self.updates,
            seconds: self.seconds,
            batch: self.batch.map_or(if is_fno && data.problem.is_some() { 2 } else { 8 }, usize::from),
            learning_rate: self.learning_rate.unwrap_or(if fine_tuning || !is_fno { 2e-3 } else { 1e-2 }) as f32,
            fine_tuning,
            seed: self.seed,
            disturbance: Disturbance { relative_noise: self.noise as f32, masking: self.mask },
            aim: Aim {
                balances: self.balance.unwrap_or(data.problem.is_some()),
                physics: self.physics,
                supervised: self.supervise.clone(),
            },
        };
        let backend = self.compute.backend()?.suited_to(start.spec());
        note(format!("training {} on {backend}", start.spec().architecture));
        let bar = progress_bar(recipe.seconds.is_none().then_some(recipe.updates), "updates");
        let is_coarse_first = self.coarse_first.unwrap_or(data.problem.is_some() && !fine_tuning);
        let train = if is_coarse_first { train::train_coarse_first } else { train::train };
        let trained = train(start, (data, split), &recipe, &backend, |update, best: &train::Point| {
            bar.set_position(update as u64);
            bar.set_message(format!("(best validation RMSE {})", number(best.validation_rmse)));
            if stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        drop(bar);
        let has_learnt = trained.best.update + trained.coarse_updates > 0;
        if !has_learnt && trained.interrupted {
            return Err(Error::Interrupted);
        } else if !has_learnt && !fine_tuning {
            return Err(Error::Invalid(
                "training did not lower the validation loss at all; try more `--updates`, or a lower `--learning-rate`"
                    .into(),
            ));
        }
        if trained.spikes >= 1e-3 {
            note(format!(
                "note: about {:.1} % of the values were taken for spikes, and are neither learnt nor validated",
                100.0 * trained.spikes
            ));
        }
        collapse(&trained.collapsed).inspect(|text| note(format!("warning: {text}")));
        trained.model.save(path)?;

        let points = |pick: fn(&train::Point) -> Option<f64>| {
            trained.curve.iter().filter_map(|point| Some((point.update as f64, pick(point)?))).collect()
        };
        let lines = vec![
            ("training", points(|point| point.training_loss)),
            ("validation", points(|point| Some(point.validation_loss))),
        ];
        let title = format!("Loss; the weights of update {} were kept", trained.best.update);
        Chart {
            title: &title,
            axes: ["updates", "Huber loss, in normalised units"],
            lines,
            logarithmic: true,
            ceiling: None,
        }
        .save(&curve_path(path))?;
        Ok(trained)
    }
}

pub(super) fn curve_path(model: &Path) -> PathBuf {
    model.with_extension("loss.svg")
}
