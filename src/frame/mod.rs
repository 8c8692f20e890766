//! Fields, grids and frame numbers.
//!
//! In memory a channel is one contiguous plane. Only messages and NPY files interleave channels.

mod scene;
mod sequence;
mod time;

use std::fmt;
use std::str::FromStr;

use ndarray::{Array3, Array4, Axis};
use serde::{Deserialize, Serialize};

pub use scene::{Channel, Scene};
pub use sequence::{Break, Delivered, SequenceCounts, Sequencer};
pub use time::{FRAMES_FOR_TIME_STEP, numbers_from_times, time_step, time_step_fault};

/// One frame's values in physical units, as (channel, row, column). NaN means missing.
pub type Field = Array3<f32>;

/// Consecutive fields, as (time, channel, row, column).
pub type Clip = Array4<f32>;

/// One channel of a contiguous field.
pub fn plane(field: &Field, channel: usize) -> &[f32] {
    field.index_axis(Axis(0), channel).to_slice().expect("fields are contiguous")
}

/// One channel of one frame of a contiguous clip.
pub fn clip_plane(clip: &Clip, time: usize, channel: usize) -> &[f32] {
    clip.index_axis(Axis(0), time).index_axis_move(Axis(0), channel).to_slice().expect("clips are contiguous")
}

/// The coordinates of the first and the last of these evenly spaced `points`, once only every `step`-th is kept.
pub fn subsampled_ends([first, last]: [f64; 2], points: usize, step: usize) -> [f64; 2] {
    [first, first + (last - first) * ((points.div_ceil(step) - 1) * step) as f64 / (points.max(2) - 1) as f64]
}

/// From this magnitude up a value is a marker for a missing one, or a fault. Sums of smaller ones
/// cannot overflow.
pub const LARGEST_VALUE: f32 = 1e30;

/// The size of a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    /// Cells along the slower axis.
    pub rows: usize,
    /// Cells along the faster axis.
    pub columns: usize,
}

impl Grid {
    /// Rows times columns.
    pub fn cells(self) -> usize {
        self.rows * self.columns
    }

    /// What is left of this grid by taking every `step`-th row and column, from the first.
    pub fn subsampled(self, step: usize) -> Self {
        Self { rows: self.rows.div_ceil(step), columns: self.columns.div_ceil(step) }
    }

    /// The least step that leaves at most this many rows and columns.
    pub fn step_within(self, side: usize) -> usize {
        self.rows.max(self.columns).div_ceil(side)
    }

    /// The step by which this grid subsamples to a coarser one, if there is one.
    pub fn step_to(self, coarser: Self) -> Option<usize> {
        (2..=16).find(|&step| self != coarser && self.subsampled(step) == coarser)
    }

    /// A clip of zeros on this grid.
    pub fn clip(self, frames: usize, channels: usize) -> Clip {
        Clip::zeros((frames, channels, self.rows, self.columns))
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {}", self.rows, self.columns)
    }
}

impl FromStr for Grid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let side = |text: &str| text.trim().parse().ok().filter(|&cells| cells > 0);
        text.split_once(['x', 'X', '×'])
            .and_then(|(rows, columns)| Some(Self { rows: side(rows)?, columns: side(columns)? }))
            .ok_or("expected ROWSxCOLUMNS, such as 64x128")
    }
}

/// A rectangle of cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Region {
    /// The first and the last.
    pub rows: [usize; 2],
    /// Likewise.
    pub columns: [usize; 2],
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rows {}-{}, columns {}-{}", self.rows[0], self.rows[1], self.columns[0], self.columns[1])
    }
}

/// Where a grid lies.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// Of its first column and its last.
    pub x: [f64; 2],
    /// Of its first row and its last.
    pub y: [f64; 2],
}

impl Extent {
    /// The x and the y of a (row, column) cell of a grid that lies here.
    pub fn place(self, grid: Grid, (row, column): (usize, usize)) -> [f64; 2] {
        [(self.x, column, grid.columns), (self.y, row, grid.rows)]
            .map(|([first, last], index, cells)| first + (last - first) / (cells.max(2) - 1) as f64 * index as f64)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Five digits, without the zeros at the end.
        let [[x0, x1], [y0, y1]] =
            [self.x, self.y].map(|ends| ends.map(|end| format!("{end:.4e}").parse().unwrap_or(end) + 0.0));
        write!(f, "x from {x0} to {x1}, y from {y0} to {y1}")
    }
}

/// The fields of RealPDEBench's combustion simulations, in the order that they are stored.
pub const SIMULATED_COMBUSTION: [&str; 15] = [
    "absolute_pressure",
    "heat_release",
    "ch4",
    "co",
    "co2",
    "h2o",
    "nh2",
    "nh3",
    "oh",
    "pressure",
    "temperature",
    "velocity_i",
    "velocity_j",
    "velocity_k",
    "speed",
];

/// Why `names` cannot name channels, if they cannot. They become HDF5 paths and JSON keys.
pub fn channel_names_fault(names: &[String]) -> Option<String> {
    names.iter().enumerate().find_map(|(index, name)| {
        if name.is_empty() || name == "." || name.contains(|c: char| c == '/' || c == ',' || c.is_control()) {
            Some(format!("{name:?} cannot name a channel: give each channel a name of its own, without `/` or `,`"))
        } else if names[..index].contains(name) {
            Some(format!("channel `{name}` is named twice"))
        } else {
            None
        }
    })
}

/// Names for channels that nobody named: `u`, `v` and `p` as far as three, otherwise by index.
pub fn default_channel_names(count: usize) -> Vec<String> {
    match count {
        2 | 3 => ["u", "v", "p"][..count].iter().map(ToString::to_string).collect(),
        _ => (0..count).map(|index| format!("c{index}")).collect(),
    }
}
