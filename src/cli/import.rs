//! `wakecast import`

use std::path::{Path, PathBuf};

use super::inspect::show_model;
use super::options::{parse_count, parse_name, parse_positive, protect_inputs};
use super::show::{Output, note};
use crate::error::{Error, Result, bail};
use crate::frame::Grid;
use crate::model::{self, ImportHints, Preset, Task};

/// Turn a PyTorch checkpoint and its normaliser into a model file.
///
/// A checkpoint does not say what it was trained on. Give a preset, or `--window`, `--horizon`,
/// `--grid`, `--inputs` and `--outputs`. Beside a preset, each of these replaces the preset's value.
#[derive(clap::Args)]
pub(super) struct Import {
    /// A file from `torch.save`.
    checkpoint: PathBuf,
    /// The model file to write.
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// The data set's mean_std.pt, or `none` if the network was trained in physical units.
    #[arg(long, value_name = "FILE|none")]
    stats: Option<PathBuf>,
    /// One of RealPDEBench's scenarios.
    #[arg(long, value_enum, ignore_case = true)]
    preset: Option<Preset>,
    /// Frames in.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    window: Option<usize>,
    /// Frames out.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    horizon: Option<usize>,
    /// It gives other fields of one frame, and no forecast.
    #[arg(long)]
    steady: bool,
    /// The grid that it was trained on.
    #[arg(long, value_name = "ROWSxCOLUMNS")]
    grid: Option<Grid>,
    /// Channels in, in order, such as u,v,p.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    inputs: Option<Vec<String>>,
    /// Channels out, in order.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    outputs: Option<Vec<String>>,
    /// Channels that a rig does not measure, or `none`.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    unmeasured: Option<Vec<String>>,
    /// Seconds between frames.
    #[arg(long, value_name = "SECONDS", value_parser = parse_positive)]
    dt: Option<f64>,
    /// The release of neuraloperator that trained it, or `later`. Asked for if it matters.
    #[arg(long, value_name = "VERSION")]
    trained_with: Option<String>,
    /// neuraloperator's `domain_padding`, for a checkpoint saved without its constructor's arguments.
    #[arg(long, value_name = "FRACTION")]
    padding: Option<f64>,
}

impl Import {
    pub fn execute(self, output: Output) -> Result<()> {
        let Some(stats) = self.stats.as_deref() else {
            bail!(
                "a checkpoint holds no normaliser: give the data set's with `--stats mean_std.pt`, \
                 or `--stats none` if the network was trained in physical units"
            );
        };
        let stats = Some(stats).filter(|stats| !stats.as_os_str().eq_ignore_ascii_case("none"));
        protect_inputs(&self.output, stats.into_iter().chain([Path::new(&self.checkpoint)]))?;
        let model = model::import(
            &self.checkpoint,
            stats,
            self.task()?,
            &ImportHints { trained_with: self.trained_with.clone(), padding: self.padding },
        )?;
        model.save(&self.output)?;
        note(format!("wrote {}", self.output.display()));
        show_model(&model, output)
    }

    fn task(&self) -> Result<Task> {
        fn pick<T: Clone>(flag: &str, given: &Option<T>, preset: Option<&T>) -> Result<T> {
            given
                .as_ref()
                .or(preset)
                .cloned()
                .ok_or_else(|| Error::Invalid(format!("give `{flag}`, or a `--preset`: a checkpoint does not say")))
        }
        let preset = self.preset.map(Preset::task);
        let (preset, one) = (preset.as_ref(), self.steady.then_some(&1));
        let inputs = pick("--inputs", &self.inputs, preset.map(|task| &task.inputs))?;
        let outputs = pick("--outputs", &self.outputs, preset.map(|task| &task.outputs))?;
        let still_there = |name: &&String| inputs.contains(name) || outputs.contains(name);
        let unmeasured = match &self.unmeasured {
            Some(names) => names.iter().filter(|name| *name != "none").cloned().collect(),
            None => preset.iter().flat_map(|task| &task.unmeasured).filter(still_there).cloned().collect(),
        };
        Ok(Task {
            steady: self.steady,
            window: pick("--window", &self.window, one.or(preset.map(|task| &task.window)))?,
            horizon: pick("--horizon", &self.horizon, one.or(preset.map(|task| &task.horizon)))?,
            grid: pick("--grid", &self.grid, preset.map(|task| &task.grid))?,
            dt: self.dt.or(preset.and_then(|task| task.dt)),
            inputs,
            outputs,
            unmeasured,
            extent: None,
            units: Default::default(),
        })
    }
}
