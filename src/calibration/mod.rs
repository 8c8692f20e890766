//! From what an instrument sends to what a model takes.
//!
//! A calibration is applied after recording, so that a wrong one can be mended afterwards.

mod mask;
mod median;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::frame::{Field, Grid};
use crate::toml_file;
use crate::wire::Message;
pub use mask::Mask;
pub use median::MedianTest;

/// A calibration file's keys. Places are (row, column) on the model's grid, counting from 0.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Calibration {
    /// The cells for `mvpe`.
    pub probes: Vec<(usize, usize)>,
    /// By name.
    pub channels: BTreeMap<String, Response>,
    /// Where nothing is measured.
    pub mask: Vec<Mask>,
    /// Rejects spikes.
    pub median_test: Option<MedianTest>,
}

/// A channel's value is `(reading - zero) * gain`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Response {
    /// The reading with nothing to measure, such as a camera's dark level.
    pub zero: f32,
    /// The model's units for one of the reading's.
    pub gain: f32,
}

impl Default for Response {
    fn default() -> Self {
        Self { zero: 0.0, gain: 1.0 }
    }
}

impl Calibration {
    /// Reads a file that is meant for a source with these channels.
    pub fn read(path: &Path, channels: &[String]) -> Result<Self> {
        let (calibration, _): (Self, _) = toml_file::read(path, &["probes"])?;
        calibration.validate(channels).map_err(|error| error.about(path)).map(|()| calibration)
    }

    fn validate(&self, channels: &[String]) -> Result<()> {
        for (name, Response { zero, gain }) in &self.channels {
            if !channels.contains(name) {
                bail!("`[channels.{name}]` is not one of the source's channels, which are {}", channels.join(", "));
            } else if !(zero.is_finite() && gain.is_normal()) {
                bail!("`[channels.{name}]` needs a finite `zero`, and a finite `gain` that is not 0");
            }
        }
        self.median_test.iter().try_for_each(MedianTest::validate)
    }
}

/// A calibration, made ready for one source and one grid.
#[derive(Debug, Clone)]
pub struct Calibrator {
    responses: Vec<Response>,
    masked: Vec<usize>,
    median_test: Option<MedianTest>,
}

impl Calibrator {
    /// For frames of `channels` on `grid`.
    pub fn new(calibration: &Calibration, channels: &[String], grid: Grid) -> Result<Self> {
        Ok(Self {
            responses: channels
                .iter()
                .map(|name| calibration.channels.get(name).copied().unwrap_or_default())
                .collect(),
            masked: mask::cells(&calibration.mask, grid)?,
            median_test: calibration.median_test,
        })
    }

    /// The values of a message that has the channels and the grid given, and how many cells
    /// the median test rejected.
    pub fn apply(&self, message: &Message) -> (Field, usize) {
        let mut field = message.field();
        for (mut plane, &response) in field.outer_iter_mut().zip(&self.responses) {
            let plane = plane.as_slice_mut().expect("fields are contiguous");
            if response != Response::default() {
                plane.iter_mut().for_each(|value| *value = finite_or_missing((*value - response.zero) * response.gain));
            }
            self.masked.iter().for_each(|&cell| plane[cell] = f32::NAN);
        }
        let rejected = self.median_test.map_or(0, |test| test.reject(&mut field));
        (field, rejected)
    }
}

fn finite_or_missing(value: f32) -> f32 {
    if value.abs() < crate::frame::LARGEST_VALUE { value } else { f32::NAN }
}
