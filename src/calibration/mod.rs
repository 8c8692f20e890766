//! From what an instrument sends to what a model takes.
//!
//! A [`Calibration`] is what a user writes. [`Calibration::completed`] adds what the data and the model
//! say of themselves, after which it stands alone, in a recording too. A [`Calibrator`] applies it, and
//! does so after recording, so that a wrong one can be mended afterwards.

mod calibrator;
mod complete;
mod geometry;
mod mask;
mod median;
mod units;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::frame::{Extent, Grid, Region};
use crate::toml_file;
pub use calibrator::{Calibrated, Calibrator};
pub use complete::Target;
pub use geometry::Geometry;
pub use mask::Mask;
pub use median::MedianTest;
pub use units::{Length, Velocity};

/// The channels that are the components of one vector.
pub const VELOCITY: [&str; 3] = ["u", "v", "w"];

/// A calibration file's keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Calibration {
    /// The (row, column) cells of the model's grid for `mvpe`.
    pub probes: Vec<(usize, usize)>,
    /// Which columns of a table hold what, where its header does not say.
    pub columns: Columns,
    /// What the instrument delivers.
    pub measured: Measured,
    /// How the model's axes lie in the measured ones.
    pub axes: Axes,
    /// For a model without dimensions.
    pub scale: Option<Scale>,
    /// Where the model's grid lies.
    pub window: Option<Window>,
    /// By name.
    pub channels: BTreeMap<String, Response>,
    /// Where nothing is measured, on the model's grid.
    pub mask: Vec<Mask>,
    /// Rejects spikes.
    pub median_test: Option<MedianTest>,
}

/// From `x`, `y`, `valid`, `invalid` or a channel's name, to a column.
pub type Columns = BTreeMap<String, Column>;

/// A column of a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a column's number or its name")]
pub enum Column {
    /// Counting from 1.
    Number(usize),
    /// As in the header.
    Name(String),
}

/// What an instrument delivers, as far as a file or a user says.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Measured {
    /// Rows and columns.
    pub grid: Option<[usize; 2]>,
    /// Of the first column and the last.
    pub x: Option<[f64; 2]>,
    /// Of the first row and the last.
    pub y: Option<[f64; 2]>,
    /// Of those.
    pub length_unit: Option<Length>,
    /// Of `u`, `v` and `w`.
    pub velocity_unit: Option<Velocity>,
    /// In m.
    pub pixel_size: Option<f64>,
    /// In s.
    pub pulse_separation: Option<f64>,
    /// Frames a second.
    pub rate: Option<f64>,
    /// The model gets every this many-th frame.
    pub keep_every: Option<usize>,
    /// Whether a cell that is zero in all channels is missing.
    pub zeros_missing: bool,
    /// Stored data whose mean is taken off every frame.
    pub dark_frame: Option<PathBuf>,
    /// That mean, as (channel, row, column).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dark_values: Vec<f32>,
    /// The cells to keep.
    pub crop: Option<Region>,
    /// Squares of this side are averaged into one cell.
    pub binning: Option<usize>,
}

/// The model's axes are the measured ones, moved, then flipped, then turned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Axes {
    /// The measured (x, y) of the model's origin.
    pub origin: [f64; 2],
    /// Whether the measured x runs the other way.
    pub flip_x: bool,
    /// Likewise y.
    pub flip_y: bool,
    /// Degrees from the flipped x axis to the model's, towards the flipped y axis.
    pub rotation: f64,
}

/// The model's units.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    /// In m.
    pub length: f64,
    /// In m/s.
    pub speed: f64,
}

/// Where the model's grid lies, along its own axes and in its own units.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Window {
    /// Of the first column and the last.
    pub x: Option<[f64; 2]>,
    /// Of the first row and the last.
    pub y: Option<[f64; 2]>,
    /// Rows and columns, for a model that is yet to be trained.
    pub grid: Option<[usize; 2]>,
    /// Whether it may reach beyond what is measured. Those cells are missing.
    pub partial: bool,
}

/// A channel's value is `(reading - zero) * gain`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Response {
    /// The reading with nothing to measure, such as a camera's dark level.
    pub zero: f64,
    /// The model's units for one of the reading's.
    pub gain: f64,
    /// Takes the mean of the first this many readings for `zero`. They count as missing.
    pub tare: usize,
}

impl Default for Response {
    fn default() -> Self {
        Self { zero: 0.0, gain: 1.0, tare: 0 }
    }
}

fn grid_of([rows, columns]: [usize; 2]) -> Grid {
    Grid { rows, columns }
}

impl Measured {
    /// The grid, if it is known.
    pub fn grid(&self) -> Option<Grid> {
        self.grid.map(grid_of)
    }
}

impl Window {
    /// Where it lies, if that is known.
    pub fn extent(&self) -> Option<Extent> {
        self.x.zip(self.y).map(|(x, y)| Extent { x, y })
    }
}

impl Calibration {
    /// Reads a file. A `dark_frame` is named, and not yet read.
    pub fn read(path: &Path) -> Result<Self> {
        let (mut calibration, _): (Self, _) = toml_file::read(path, &["probes"])?;
        calibration.measured.dark_frame.iter_mut().for_each(|dark| *dark = crate::files::folder_of(path).join(&dark));
        calibration.validate().map_err(|error| error.about(path)).map(|()| calibration)
    }

    /// Checks that it names only these channels.
    pub fn check_channels(&self, channels: &[String]) -> Result<()> {
        match self.channels.keys().find(|name| !channels.contains(name)) {
            Some(name) => {
                bail!("`[channels.{name}]` is not one of the source's channels, which are {}", channels.join(", "))
            }
            None => Ok(()),
        }
    }

    fn validate(&self) -> Result<()> {
        for (name, Response { zero, gain, tare }) in &self.channels {
            if !(zero.is_finite() && gain.is_normal()) {
                bail!("`[channels.{name}]` needs a finite `zero`, and a finite `gain` that is not 0");
            } else if *zero != 0.0 && *tare > 0 {
                bail!("`[channels.{name}]` has both `zero` and `tare`; give one");
            }
        }
        let (measured, window) = (&self.measured, self.window.unwrap_or_default());
        let counts = [measured.grid, window.grid].map(|grid| grid.map(|[rows, columns]| rows.min(columns)));
        let positive = [
            ("`[measured] pixel_size`", measured.pixel_size),
            ("`[measured] pulse_separation`", measured.pulse_separation),
            ("`[measured] rate`", measured.rate),
            ("`[measured] keep_every`", measured.keep_every.map(|count| count as f64)),
            ("`[measured] binning`", measured.binning.map(|count| count as f64)),
            ("`[measured] grid`", counts[0].map(|count| count as f64)),
            ("`[window] grid`", counts[1].map(|count| count as f64)),
            ("`[scale] length`", self.scale.map(|scale| scale.length)),
            ("`[scale] speed`", self.scale.map(|scale| scale.speed)),
        ];
        if let Some((key, _)) =
            positive.iter().find(|(_, value)| value.is_some_and(|value| !(value.is_normal() && value > 0.0)))
        {
            bail!("{key} must be positive");
        }
        let places =
            [measured.x, measured.y, window.x, window.y, Some(self.axes.origin), Some([self.axes.rotation; 2])];
        if !places.iter().flatten().flatten().all(|place| place.is_finite()) {
            bail!("every `x`, `y`, `origin` and `rotation` must be a finite number");
        } else if window.x.is_some() != window.y.is_some() {
            bail!("`[window]` needs both `x` and `y`");
        }
        self.median_test.iter().try_for_each(MedianTest::validate)
    }
}
