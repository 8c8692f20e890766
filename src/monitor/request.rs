//! What passes between the monitor and the model, which may run on another thread.

use std::sync::Arc;

use ndarray::Axis;

use super::{Binding, Feed, Frame};
use crate::frame::{Clip, LARGEST_VALUE};
use crate::kernels::vectorised;
use crate::metrics::largest_magnitude;
use crate::model::{Forecaster, Rounding};

/// A window to forecast.
pub struct Request {
    /// The count of windows begun, up to this one.
    pub id: u64,
    pub(super) frame: i64,
    pub(super) inputs: Vec<Arc<Frame>>,
    pub(super) binding: Arc<Binding>,
    /// Memory for the answer, from an earlier forecast where there is one to spare.
    pub(super) clip: Clip,
    /// Whether the corrector will learn from it, and a candidate be judged on it.
    pub(super) is_lesson: bool,
}

/// The answer to a [`Request`].
pub struct Forecast {
    /// The count of windows begun, up to this one.
    pub id: u64,
    /// The number of the first frame forecast.
    pub frame: i64,
    /// Every output at every lead, or why the model gave none.
    pub clip: Result<Arc<Clip>, String>,
    /// What bf16 has changed in the forecasts so far, if the model runs in that.
    pub rounding: Option<Rounding>,
    pub(super) others: Others,
}

/// The forecasts of the networks beside the frozen one.
#[derive(Default)]
pub(super) struct Others {
    /// How often the serving network has changed.
    pub swaps: u64,
    /// Unless the frozen network serves, or the one that does has failed.
    pub tuned: Option<Arc<Clip>>,
    /// If a candidate has run: its forecast, unless it has failed.
    pub shadow: Option<Option<Arc<Clip>>>,
}

/// What subscribers get of a forecast.
pub struct Published {
    /// The number of the first frame forecast.
    pub frame: i64,
    /// Adapted, if the run adapts.
    pub forecast: Arc<Clip>,
    /// In that case, how far each value's interval reaches to either side.
    pub widths: Option<Arc<Clip>>,
}

impl Request {
    /// Writes the model's input. Missing values stay NaN.
    pub fn write_input(&self, window: &mut Clip) {
        for (mut frame, field) in window.outer_iter_mut().zip(&self.inputs) {
            for (mut plane, feed) in frame.outer_iter_mut().zip(&self.binding.feeds) {
                match *feed {
                    Feed::Channel(channel) => plane.assign(&field.index_axis(Axis(0), channel)),
                    Feed::Constant(value) => plane.fill(value),
                }
            }
        }
    }

    /// Has `forecast(first frame, clip)` fill in the answer.
    pub fn answer(self, forecast: impl FnOnce(i64, &mut Clip) -> crate::Result<()>) -> Forecast {
        let clip = filled(self.clip, |clip| forecast(self.frame, clip));
        Forecast { id: self.id, frame: self.frame, clip, rounding: None, others: Others::default() }
    }
}

fn filled(mut clip: Clip, fill: impl FnOnce(&mut Clip) -> crate::Result<()>) -> Result<Arc<Clip>, String> {
    fill(&mut clip).map_err(|error| error.to_string())?;
    let values = clip.as_slice().expect("clips are contiguous");
    match vectorised!(largest_magnitude(values)) < LARGEST_VALUE {
        true => Ok(Arc::new(clip)),
        false => Err("the model's output holds NaN or infinity".into()),
    }
}

/// Answers requests with a model, and with any other networks of the same task.
pub struct Responder {
    frozen: Forecaster,
    serving: Option<Forecaster>,
    shadow: Option<Forecaster>,
    swaps: u64,
    window: Clip,
}

impl Responder {
    /// Reserves the input window.
    pub fn new(frozen: Forecaster) -> Self {
        let task = &frozen.spec().task;
        Self { window: task.grid.clip(task.window, task.inputs.len()), frozen, serving: None, shadow: None, swaps: 0 }
    }

    /// Has another network give what is published, or the frozen one again.
    pub fn serve(&mut self, network: Option<Forecaster>) {
        (self.serving, self.swaps) = (network, self.swaps + 1);
    }

    /// Has a candidate forecast some windows too, or none.
    pub fn shadow(&mut self, network: Option<Forecaster>) {
        self.shadow = network;
    }

    /// Runs the networks.
    pub fn answer(&mut self, request: Request) -> Forecast {
        request.write_input(&mut self.window);
        let (window, shape) = (self.window.view(), request.clip.dim());
        let run = |network: &mut Forecaster| filled(Clip::zeros(shape), |clip| network.forecast(window, clip)).ok();
        let (tuned, shadow) =
            (self.serving.as_mut().and_then(run), self.shadow.as_mut().filter(|_| request.is_lesson).map(run));
        let others = Others { swaps: self.swaps, tuned, shadow };
        let forecast = request.answer(|_, clip| self.frozen.forecast(window, clip));
        Forecast { others, rounding: self.frozen.rounding(), ..forecast }
    }
}

impl Forecast {
    /// How many networks have given one.
    pub fn networks(&self) -> u32 {
        1 + u32::from(self.others.tuned.is_some()) + u32::from(self.others.shadow.is_some())
    }
}
