//! `wakecast bench`

use std::path::PathBuf;
use std::time::Instant;

use rand::{Rng, SeedableRng};
use serde::Serialize;

use super::options::{Forecasting, parse_count, parse_positive};
use super::show::{Output, number, table};
use crate::adapt::Options;
use crate::error::{Error, Result};
use crate::formats::Stream;
use crate::frame::Clip;
use crate::kernels::Limit;
use crate::model::{Forecaster, Model, Scale, Task};
use crate::monitor::{Binding, Monitor, Settings};
use crate::threads::in_pool;
use crate::wire::Message;

/// Adapting is timed over this many frames at a time, since the corrector does some of its work only now and then.
const CYCLE_FRAMES: usize = 192;

/// Time a model's forecasts, and the scoring of one, on this machine.
#[derive(clap::Args)]
pub(super) struct Bench {
    /// The model file.
    model: PathBuf,
    /// How long to time the forecasts for.
    #[arg(long, value_parser = parse_positive, default_value_t = 3.0)]
    seconds: f64,
    /// Feed the forecast back this many times in all.
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1)]
    rounds: usize,
    #[command(flatten)]
    forecasting: Forecasting,
}

#[derive(Serialize)]
pub(super) struct Timing {
    runs: usize,
    pub median_ms: f64,
    fastest_ms: f64,
    slowest_ms: f64,
}

#[derive(Serialize)]
struct Timings {
    device: String,
    load_ms: f64,
    #[serde(flatten)]
    forecast: Timing,
    limit: Option<Limit>,
    share_of_limit: Option<f64>,
    score_ms: f64,
    /// What the corrector and the intervals add to that.
    adapt_ms: f64,
    /// The frame rate that forecasting and scoring keep up with, at a stride of one horizon.
    follows_hz: f64,
}

impl Bench {
    pub fn execute(self, output: Output) -> Result<()> {
        if self.model.extension().is_some_and(|extension| extension == "toml") {
            return Err(Error::file(&self.model, "is no model file; `wakecast check` times a rig file's model"));
        }
        let (backend, start) = (self.forecasting.compute.backend()?, Instant::now());
        let model = Model::open(&self.model)?;
        let (task, backend) = (&model.spec().task, backend.for_model(model.spec(), self.forecasting.precision)?);
        let mut forecaster = Forecaster::new(&model, &backend).map_err(|error| error.about(&self.model))?;
        let load_ms = start.elapsed().as_secs_f64() * 1e3;

        let before = forecaster.limit()?;
        let (timing, forecast) = time_forecasts(&mut forecaster, self.rounds, self.seconds)?;
        // Either time, the machine may have been busy with something else.
        let limit = before.into_iter().chain(forecaster.limit()?).min_by(|a, b| a.floor_ms.total_cmp(&b.floor_ms));
        let share_of_limit = limit.map(|limit| limit.floor_ms * self.rounds as f64 / timing.median_ms);
        drop(forecaster);
        let scoring = |adapts| time_scoring(&model, &forecast, adapts, self.seconds / 6.0);
        let (score_ms, adapt_ms) = scoring(false).and_then(|plain| Ok((plain, (scoring(true)? - plain).max(0.0))))?;
        let follows_hz = task.horizon as f64 / (timing.median_ms + score_ms) * 1e3;
        let timings = Timings {
            device: backend.to_string(),
            load_ms,
            forecast: timing,
            limit,
            share_of_limit,
            score_ms,
            adapt_ms,
            follows_hz,
        };
        output.result(&timings, || {
            let Timing { runs, median_ms, fastest_ms, slowest_ms } = timings.forecast;
            let [median, fastest, slowest] = [median_ms, fastest_ms, slowest_ms].map(number);
            let needed = task.dt.map(|dt| format!("; its time step needs {:.0}", 1.0 / dt)).unwrap_or_default();
            let reached = limit.zip(share_of_limit).map_or("is known only for the fused path".into(), |(limit, share)| {
                let Limit { gflop, peak_gflops, weights_mb, peak_gb_per_second, .. } = limit;
                let [gflop, weights_mb] = [gflop, weights_mb].map(number);
                format!(
                    "{:.0} % reached: {gflop} GFLOP at {peak_gflops:.0} a second in f32, and {weights_mb} MB at {peak_gb_per_second:.0} GB/s",
                    100.0 * share
                )
            });
            table([
                ["running on", &timings.device],
                ["loading", &format!("{} ms", number(load_ms))],
                ["a forecast", &format!("{median} ms (median of {runs}; {fastest} to {slowest})")],
                ["machine's limit", &reached],
                ["scoring it", &format!("{} ms, on one core", number(score_ms))],
                ["adapting it", &format!("{} ms more, with `[adapt]`", number(adapt_ms))],
                ["follows", &format!("{follows_hz:.0} frames a second at stride {}{needed}", task.horizon)],
            ])
        })
    }
}

/// A forecast's times, and the forecast.
pub(super) fn time_forecasts(forecaster: &mut Forecaster, rounds: usize, seconds: f64) -> Result<(Timing, Clip)> {
    let spec = forecaster.spec().clone();
    let (window, mut forecast) =
        (noise(&spec.task, spec.task.window, &spec.normaliser.inputs), spec.task.forecast_clip(rounds)?);
    Ok((in_pool(|| time(seconds, || forecaster.forecast(window.view(), &mut forecast)))?, forecast))
}

/// Values of the size that the model was trained on.
fn noise(task: &Task, frames: usize, scales: &[Scale]) -> Clip {
    let mut random = rand::rngs::StdRng::seed_from_u64(frames as u64);
    Clip::from_shape_fn((frames, scales.len(), task.grid.rows, task.grid.columns), |(_, channel, ..)| {
        scales[channel].mean + scales[channel].deviation * random.random_range(-1.7..1.7)
    })
}

/// All that the monitor does for one window: decoding its frames, every metric, the rivals, and any adapting.
pub(super) fn time_scoring(model: &Model, forecast: &Clip, adapts: bool, seconds: f64) -> Result<f64> {
    let spec = model.spec();
    let rounds = forecast.dim().0 / spec.task.horizon;
    let (task, leads, (outputs, channels)) = (&spec.task, forecast.dim().0, spec.task.measured_outputs());
    let others = task.measured_inputs().into_iter().filter(|name| !channels.contains(name));
    let constants = others.map(|name| (name, 0.0)).collect();
    let binding = Binding::new(task, &Stream { channels, ..Stream::default() }, &constants)?;
    let mut monitor = Monitor::new(task, &Settings { stride: leads, rounds, probes: Vec::new() }, binding)?;
    adapts.then(|| monitor.adapt(model, Options::default())).transpose()?;
    let scales: Vec<_> = outputs.iter().map(|&output| spec.normaliser.outputs[output]).collect();
    let frames = noise(task, leads * if adapts { CYCLE_FRAMES.div_ceil(leads) } else { 2 }, &scales);
    let frames = frames.outer_iter().map(|field| Message::from_field(field, 0, f64::NAN));
    let mut frames = frames.collect::<Result<Vec<_>, _>>().map_err(|cause| Error::Invalid(cause.to_string()))?;
    let mut number = 0;
    let windows = frames.len() / leads;
    let mut cycle = || {
        for frame in &mut frames {
            frame.stamp(number, f64::NAN);
            number += 1;
            monitor.push(frame.clone(), &[]).map_err(|cause| Error::Invalid(cause.to_string()))?;
            if let Some(request) = monitor.next_request() {
                monitor.finish(request.answer(|_, clip| {
                    clip.assign(forecast);
                    Ok(())
                }));
            }
            while std::hint::black_box(monitor.next_score()).is_some() {}
        }
        Ok(())
    };
    (0..task.window.div_ceil(windows * leads)).try_for_each(|_| cycle())?;
    Ok(time(seconds, cycle)?.median_ms / windows as f64)
}

/// After one run to warm up, runs at least three times.
fn time(seconds: f64, mut run: impl FnMut() -> Result<()>) -> Result<Timing> {
    run()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed().as_secs_f64() < seconds {
        let before = Instant::now();
        run()?;
        times.push(before.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok(Timing {
        runs: times.len(),
        median_ms: times[times.len() / 2],
        fastest_ms: times[0],
        slowest_ms: times[times.len() - 1],
    })
}
