//! What bf16 does to a model's forecasts, measured on the data that it is given.

use ndarray::{ArrayView4, Axis, Zip};
use serde::Serialize;

use super::Forecaster;
use crate::error::Result;
use crate::frame::Clip;

/// Windows 1, 2, 4 and so on up to this one are compared, so that a live run has time to catch up in between.
const LAST_WINDOW: u64 = 64;

/// The difference between forecasts in bf16 and in f32, over the measured outputs.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Rounding {
    /// How many windows were forecast both ways.
    pub windows: u32,
    /// In physical units, like the forecast's own RMSE.
    pub rmse: f64,
    /// Its norm over that of the f32 forecast, both normalised as in training.
    pub relative: f64,
}

impl std::fmt::Display for Rounding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (percent, Self { windows, rmse, .. }) = (100.0 * self.relative, self);
        let plural = if *windows == 1 { "" } else { "s" };
        write!(
            f,
            "bf16 differs from f32 by {percent:.2} % of the forecast, an RMSE of {rmse:.2e}, in {windows} window{plural} of this data"
        )
    }
}

#[derive(Default)]
pub(super) struct Audit {
    /// In f32. It is dropped after the last comparison.
    reference: Option<Box<Forecaster>>,
    seen: u64,
    compared: u32,
    values: usize,
    /// Of the physical difference, the normalised one, and the normalised reference.
    squares: [f64; 3],
}

impl Audit {
    pub fn against(reference: Forecaster) -> Self {
        Self { reference: Some(Box::new(reference)), ..Self::default() }
    }

    pub fn compare(&mut self, window: ArrayView4<f32>, forecast: &Clip) -> Result<()> {
        self.seen += 1;
        let Some(reference) = self.reference.as_mut().filter(|_| self.seen.is_power_of_two()) else { return Ok(()) };
        let mut exact = Clip::zeros(forecast.dim());
        reference.forecast(window, &mut exact)?;
        for output in reference.spec().task.measured_outputs().0 {
            let scale = reference.spec().normaliser.outputs[output];
            let planes = Zip::from(forecast.index_axis(Axis(1), output)).and(exact.index_axis(Axis(1), output));
            self.values += planes.size();
            let (difference, size) = planes.fold((0.0, 0.0), |(difference, size), rounded, exact| {
                (difference + f64::from(rounded - exact).powi(2), size + f64::from(exact - scale.mean).powi(2))
            });
            let variance = f64::from(scale.deviation).powi(2);
            let squares = [difference, difference / variance, size / variance];
            self.squares = std::array::from_fn(|index| self.squares[index] + squares[index]);
        }
        self.compared += 1;
        self.reference.take_if(|_| self.seen == LAST_WINDOW);
        Ok(())
    }

    pub fn rounding(&self) -> Option<Rounding> {
        let [physical, normalised, size] = self.squares;
        (self.values > 0).then(|| Rounding {
            windows: self.compared,
            rmse: (physical / self.values as f64).sqrt(),
            relative: (normalised / size.max(f64::MIN_POSITIVE)).sqrt(),
        })
    }
}
