//! What it takes to draw a run's fields.

use serde::{Deserialize, Serialize};

use super::{Extent, Grid};

/// The model's outputs, and where they lie.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scene {
    /// The model's grid.
    pub grid: Grid,
    /// Where it lies, if that is known.
    pub extent: Option<Extent>,
    /// Whether lengths are in units of a reference length, and not in m.
    pub is_scaled: bool,
    /// The outputs.
    pub channels: Vec<Channel>,
    /// Frames in each forecast.
    pub leads: usize,
    /// Seconds between them, if known.
    pub seconds: Option<f64>,
    /// The (row, column) cells of the probes.
    pub probes: Vec<(usize, usize)>,
}

/// One output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    /// Its name.
    pub name: String,
    /// Its unit, if known.
    pub unit: Option<String>,
    /// Whether it is measured, and so scored.
    pub is_measured: bool,
}
