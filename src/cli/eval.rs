//! `wakecast eval`

use std::path::PathBuf;

use super::options::{Compute, Probes, parse_constant, parse_count};
use super::show::{self, Output, note, progress_bar};
use crate::error::Result;
use crate::evaluate::Evaluation;
use crate::formats;
use crate::model::Model;
use crate::monitor::Settings;

/// Score a model on stored data, exactly as a live run would.
#[derive(clap::Args)]
pub(super) struct Eval {
    /// The model file.
    model: PathBuf,
    /// HDF5 or NPY files, recordings, or folders of them.
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Frames between forecasts [default: the model's horizon].
    #[arg(long, value_name = "N", value_parser = parse_count)]
    stride: Option<usize>,
    /// Feed the forecast back this many times in all.
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1)]
    rounds: usize,
    /// The value of a model input that the data lacks; may be repeated.
    #[arg(long = "constant", value_name = "NAME=VALUE", value_parser = parse_constant)]
    constants: Vec<(String, f32)>,
    #[command(flatten)]
    probes: Probes,
    #[command(flatten)]
    compute: Compute,
}

impl Eval {
    pub fn execute(self, output: Output) -> Result<()> {
        let model = Model::open(&self.model)?;
        let task = &model.spec().task;
        let data = self.data.iter().map(|path| formats::open(path)).collect::<Result<Vec<_>>>()?.concat();
        let settings =
            Settings { stride: self.stride.unwrap_or(task.horizon), rounds: self.rounds, probes: self.probes.cells };
        let mut evaluation = Evaluation::new(task, data, &settings, &self.constants.into_iter().collect())?;
        let forecaster = self.compute.load(&model, &self.model)?;
        let bar = progress_bar(evaluation.frames(), "frames");
        let findings = evaluation.run(forecaster, || bar.inc(1));
        drop(bar);
        evaluation.notes.iter().for_each(|text| note(format!("note: {text}")));
        let findings = findings?;
        output.result(&findings, || show::findings(&findings))
    }
}
