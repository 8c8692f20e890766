//! What a calibration leaves out, taken from the data and from the model.

use super::{Calibration, Length, Measured, Velocity, Window};
use crate::error::{Result, bail};
use crate::frame::{Extent, Grid};

/// A frame rate may be this far from a whole multiple of the model's.
const RATE_TOLERANCE: f64 = 0.02;
/// Coordinates that differ by less than this share of a cell are the same, rounded otherwise.
const PLACE_TOLERANCE: f64 = 0.1;

/// What a model says of its frames.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    /// Its grid.
    pub grid: Grid,
    /// Where that lies.
    pub extent: Option<Extent>,
    /// Its time step.
    pub dt: Option<f64>,
}

impl Measured {
    /// Says how what a file says of itself contradicts this.
    pub fn contradiction(&self, found: &Self) -> Option<String> {
        fn differing<T: PartialEq>(expected: Option<T>, found: Option<T>) -> Option<(T, T)> {
            expected.zip(found).filter(|(expected, found)| expected != found)
        }
        if let Some((expected, found)) = differing(self.grid(), found.grid()) {
            return Some(format!("its grid is {found} (rows x columns), and not {expected}"));
        } else if let Some((expected, found)) = differing(self.velocity_unit, found.velocity_unit) {
            return Some(format!("its velocities are in {found}, and not in {expected}"));
        } else if let Some((expected, found)) = differing(self.length_unit, found.length_unit) {
            return Some(format!("its positions are in {found}, and not in {expected}"));
        }
        let [rows, columns] = found.grid?;
        [("x", self.x, found.x, columns), ("y", self.y, found.y, rows)].into_iter().find_map(
            |(axis, expected, found, cells)| {
                let ([a, b], [c, d]) = expected.zip(found)?;
                let tolerance = PLACE_TOLERANCE * (d - c).abs() / cells as f64;
                ((a - c).abs().max((b - d).abs()) > tolerance)
                    .then(|| format!("its {axis} runs from {c} to {d}, and not from {a} to {b}"))
            },
        )
    }
}

impl Calibration {
    /// With what the data says of itself, as `found`, and what a model does.
    pub fn completed(mut self, found: &Measured, target: Option<Target>) -> Result<Self> {
        if let Some(contradiction) = self.measured.contradiction(found) {
            bail!("{contradiction} as the calibration says");
        }
        let measured = &mut self.measured;
        (measured.grid, measured.x, measured.y) =
            (measured.grid.or(found.grid), measured.x.or(found.x), measured.y.or(found.y));
        measured.length_unit = measured.length_unit.or(found.length_unit);
        measured.velocity_unit = measured.velocity_unit.or(found.velocity_unit);
        measured.velocity_unit.map(|unit| unit.size(measured)).transpose()?;
        let Some(Target { grid, extent, dt }) = target else { return Ok(self) };

        let is_placed =
            measured.x.and(measured.y).and(measured.length_unit).is_some_and(|unit| unit.size(measured).is_ok());
        if let Some(Extent { x, y }) =
            extent.filter(|_| is_placed && self.window.is_none_or(|window| window.x.is_none()))
        {
            self.window = Some(Window { x: Some(x), y: Some(y), ..self.window.unwrap_or_default() });
        }
        if let Some(window) = &mut self.window {
            window.grid.get_or_insert([grid.rows, grid.columns]);
        }
        let seconds = self.scale.map_or(1.0, |scale| scale.length / scale.speed);
        if let Some((rate, dt)) = self.measured.rate.zip(dt) {
            let (ratio, model_rate) = (rate * dt * seconds, 1.0 / (dt * seconds));
            let every = *self.measured.keep_every.get_or_insert((ratio.round() as usize).max(1));
            if (ratio / every as f64 - 1.0).abs() > RATE_TOLERANCE {
                bail!(
                    "the frames come at {rate} Hz{}, but the model's at {}; measure at that rate or a whole multiple of it, \
                     or fine-tune with `wakecast train --from MODEL --dt SECONDS`",
                    if every > 1 {
                        format!(", of which one in {every} makes {:.1} Hz", rate / every as f64)
                    } else {
                        String::new()
                    },
                    format_args!("{} Hz", (model_rate * 1e4).round() / 1e4),
                );
            }
        }
        Ok(self)
    }

    /// The time step after calibration, of frames whose own times say `stored`.
    pub fn time_step(&self, stored: Option<f64>) -> Option<f64> {
        let dt = self.measured.rate.map(f64::recip).or(stored)? * self.measured.keep_every.unwrap_or(1) as f64;
        Some(self.scale.map_or(dt, |scale| dt * scale.speed / scale.length))
    }

    /// A channel's unit after calibration, as far as that can be told.
    pub fn unit_of(&self, channel: &str, stated: Option<&String>) -> Option<String> {
        let is_velocity = super::VELOCITY.contains(&channel);
        match self.measured.velocity_unit.filter(|_| is_velocity) {
            _ if self.channels.get(channel).is_some_and(|response| response.gain.abs() != 1.0) => None,
            _ if is_velocity && self.scale.is_some() => Some("the reference speed".into()),
            Some(_) => Some(Velocity::SI.to_string()),
            None => stated.filter(|unit| *unit != "unknown").cloned(),
        }
    }

    /// The model's lengths for one of the measured ones.
    pub(super) fn length_factor(&self) -> Result<f64> {
        let Some(unit): Option<Length> = self.measured.length_unit else {
            bail!("`[window]` needs `[measured] length_unit`, which the data does not give");
        };
        Ok(unit.size(&self.measured)? / self.scale.map_or(1.0, |scale| scale.length))
    }
}
