//! `wakecast predict`

use std::path::PathBuf;

use ndarray::Axis;
use serde_json::json;

use super::options::{Forecasting, parse_count, protect_inputs};
use super::show::{Output, progress_bar};
use crate::error::{Error, Result};
use crate::formats::npy;
use crate::frame::Clip;
use crate::model::{Model, Task};
use crate::threads::in_pool;

/// Forecast from an array of windows.
#[derive(clap::Args)]
pub(super) struct Predict {
    /// The model file.
    model: PathBuf,
    /// (sample, time, row, column, channel) in physical units: all inputs, or the measured ones alone.
    #[arg(value_name = "INPUT.npy")]
    input: PathBuf,
    /// The forecasts, in the same order of axes.
    #[arg(short, long, value_name = "OUTPUT.npy")]
    output: PathBuf,
    /// Feed the forecast back this many times in all.
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1)]
    rounds: usize,
    #[command(flatten)]
    forecasting: Forecasting,
}

impl Predict {
    pub fn execute(self, output: Output) -> Result<()> {
        protect_inputs(&self.output, [self.model.as_path(), &self.input])?;
        let model = Model::open(&self.model)?;
        let task = &model.spec().task;
        let mut input = npy::Reader::open(&self.input)?;
        let places = self.places(task, &input)?;
        let mut forecast = task.forecast_clip(self.rounds)?;
        let mut forecaster = self.forecasting.load(&model, &self.model)?;

        let mut window = task.grid.clip(task.window, task.inputs.len());
        let sample_axis = (input.shape.len() == 5).then_some(input.samples);
        let shape: Vec<_> = sample_axis
            .into_iter()
            .chain([forecast.dim().0, task.grid.rows, task.grid.columns, task.outputs.len()])
            .collect();
        let (samples, bar) = (input.samples, progress_bar(Some(input.samples), "samples"));
        let fill = |sample, forecast: &mut Clip| {
            for (channel, &place) in input.clip(sample)?.axis_iter(Axis(1)).zip(&places) {
                window.index_axis_mut(Axis(1), place).assign(&channel);
            }
            bar.inc(1);
            forecaster.forecast(window.view(), forecast)
        };
        in_pool(|| npy::write(&self.output, &shape, samples, &mut forecast, fill))?;
        drop(bar);
        let path = self.output.to_string_lossy();
        let rounding = forecaster.rounding();
        output.result(&json!({"output": path, "shape": shape, "bf16": rounding}), || {
            format!(
                "wrote {path}, of shape {shape:?}{}",
                rounding.map(|rounding| format!("\n{rounding}")).unwrap_or_default()
            )
        })
    }

    /// The model input that each of the array's channels is.
    fn places(&self, task: &Task, input: &npy::Reader) -> Result<Vec<usize>> {
        let all = input.layout.channels == task.inputs.len();
        let places: Vec<_> =
            (0..task.inputs.len()).filter(|&place| all || !task.unmeasured.contains(&task.inputs[place])).collect();
        if (input.frames, input.layout.grid, input.layout.channels) != (task.window, task.grid, places.len()) {
            let Task { window, grid, inputs, .. } = task;
            let expected = format!(
                "[samples, {window}, {}, {}, {}], with channels {}",
                grid.rows,
                grid.columns,
                inputs.len(),
                inputs.join(", ")
            );
            return Err(Error::file(
                &self.input,
                format!("its shape is {:?}, but the model takes {expected}", input.shape),
            ));
        }
        Ok(places)
    }
}
