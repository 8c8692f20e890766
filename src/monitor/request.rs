//! What passes between the monitor and the model, which may run on another thread.

use std::sync::Arc;

use ndarray::Axis;

use super::{Binding, Feed, Frame};
use crate::frame::{Clip, LARGEST_VALUE};
use crate::kernels::vectorised;
use crate::metrics::largest_magnitude;
use crate::model::Forecaster;

/// A window to forecast.
pub struct Request {
    pub(super) id: u64,
    pub(super) frame: i64,
    pub(super) inputs: Vec<Arc<Frame>>,
    pub(super) binding: Arc<Binding>,
    /// Memory for the answer, from an earlier forecast where there is one to spare.
    pub(super) clip: Clip,
}

/// The answer to a [`Request`].
pub struct Forecast {
    /// The count of windows begun, up to this one.
    pub id: u64,
    /// The number of the first frame forecast.
    pub frame: i64,
    /// Every output at every lead, or why the model gave none.
    pub clip: Result<Arc<Clip>, String>,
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
    pub fn answer(mut self, forecast: impl FnOnce(i64, &mut Clip) -> crate::Result<()>) -> Forecast {
        let outcome = forecast(self.frame, &mut self.clip).map_err(|error| error.to_string());
        let values = self.clip.as_slice().expect("clips are contiguous");
        let largest = vectorised!(largest_magnitude(values));
        let clip = outcome.and_then(|()| match largest < LARGEST_VALUE {
            true => Ok(Arc::new(self.clip)),
            false => Err("the model's output holds NaN or infinity".into()),
        });
        Forecast { id: self.id, frame: self.frame, clip }
    }
}

/// Answers requests with a model.
pub struct Responder {
    forecaster: Forecaster,
    window: Clip,
}

impl Responder {
    /// Reserves the input window.
    pub fn new(forecaster: Forecaster) -> Self {
        let task = &forecaster.spec().task;
        Self { window: task.grid.clip(task.window, task.inputs.len()), forecaster }
    }

    /// Runs the model.
    pub fn answer(&mut self, request: Request) -> Forecast {
        request.write_input(&mut self.window);
        request.answer(|_, clip| self.forecaster.forecast(self.window.view(), clip))
    }
}
