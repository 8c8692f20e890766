//! Where each of the model's cells lies among the measured ones.

use super::{Axes, Calibration, grid_of};
use crate::error::{Result, bail};
use crate::frame::{Extent, Grid, Region};

/// A place this close to a measured point is that point, with rounded coordinates. In cells.
const SNAP: f64 = 0.02;
const MAX_CELLS: usize = 1 << 24;

/// The measured grid after cropping and binning, and the model's grid over it.
#[derive(Debug, Clone)]
pub struct Geometry {
    pub(super) crop: Region,
    pub(super) binning: usize,
    /// After cropping and binning.
    pub(super) binned: Grid,
    /// The model's grid.
    pub grid: Grid,
    /// Where that lies, if the measured lengths have a known unit.
    pub extent: Option<Extent>,
    /// The measured coordinates of the binned grid.
    measured: Extent,
    /// The model's lengths for one measured one.
    factor: f64,
    axes: Axes,
    window: Extent,
}

fn along([first, last]: [f64; 2], index: f64, cells: usize) -> f64 {
    first + (last - first) * index / (cells.max(2) - 1) as f64
}

impl Axes {
    /// A measured direction along the model's axes.
    pub(super) fn turn(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let (x, y) = (if self.flip_x { -x } else { x }, if self.flip_y { -y } else { y });
        // Exact at quarter turns.
        let [sine, cosine] =
            <[f64; 2]>::from(self.rotation.to_radians().sin_cos()).map(|value| (value * 1e15).round() / 1e15);
        [x * cosine + y * sine, y * cosine - x * sine]
    }

    /// The reverse.
    fn turn_back(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        [[1.0, 0.0], [0.0, 1.0]].map(|axis| self.turn(axis)).map(|axis| axis[0] * x + axis[1] * y)
    }
}

impl Geometry {
    /// For frames on `raw`.
    pub fn new(calibration: &Calibration, raw: Grid) -> Result<Self> {
        let (Calibration { measured, axes, .. }, window) = (calibration, calibration.window.unwrap_or_default());
        let crop = measured.crop.unwrap_or(Region { rows: [0, raw.rows - 1], columns: [0, raw.columns - 1] });
        let binning = measured.binning.unwrap_or(1);
        let bins = |[first, last]: [usize; 2], cells| {
            if first <= last && last < cells { (last - first + 1) / binning } else { 0 }
        };
        let binned = Grid { rows: bins(crop.rows, raw.rows), columns: bins(crop.columns, raw.columns) };
        if binned.cells() == 0 {
            bail!("`crop` ({crop}) and `binning` leave nothing of the measured {raw} grid, which counts from 0");
        } else if window.x.is_some() && measured.x.and(measured.y).is_none() {
            bail!("`[window]` needs `[measured] x` and `y`, which the data does not give");
        }
        let ends = |stated: Option<[f64; 2]>, first: usize, bins: usize, cells: usize| {
            let centre = |bin: usize| (first + bin * binning) as f64 + (binning - 1) as f64 / 2.0;
            [0, bins - 1].map(|bin| along(stated.unwrap_or([0.0, (cells - 1) as f64]), centre(bin), cells))
        };
        let binned_extent = Extent {
            x: ends(measured.x, crop.columns[0], binned.columns, raw.columns),
            y: ends(measured.y, crop.rows[0], binned.rows, raw.rows),
        };
        let factor = calibration.length_factor();
        let is_placed = factor.is_ok() && measured.x.and(measured.y).is_some();
        let factor = if window.x.is_some() { factor? } else { factor.unwrap_or(1.0) };
        let mut geometry = Self {
            crop,
            binning,
            binned,
            factor,
            grid: binned,
            extent: None,
            measured: binned_extent,
            axes: *axes,
            window: binned_extent,
        };
        match window.extent() {
            Some(extent) => geometry.window = extent,
            None if axes.rotation % 90.0 != 0.0 => bail!("a `rotation` that is no quarter turn needs a `[window]`"),
            None => geometry.fit_window(),
        }
        geometry.grid = window.grid.map_or(geometry.grid, grid_of);
        geometry.extent = is_placed.then_some(geometry.window);
        if geometry.grid.rows.saturating_mul(geometry.grid.columns) > MAX_CELLS {
            bail!("`[window] grid` exceeds the limit of {MAX_CELLS} cells");
        }
        Ok(geometry)
    }

    /// The model's cells are the measured ones, in the order of the model's axes.
    fn fit_window(&mut self) {
        let Extent { x, y } = self.measured;
        let [first, last] = [0, 1].map(|end| self.to_model([x[end], y[end]]));
        // An axis that ran backwards in the data, as an image's rows may, still does.
        let ends = |axis: usize| {
            let runs_on = self.axes.turn([1.0, 1.0])[axis] > 0.0;
            if runs_on { [first[axis], last[axis]] } else { [last[axis], first[axis]] }
        };
        self.window = Extent { x: ends(0), y: ends(1) };
        if self.axes.rotation % 180.0 != 0.0 {
            self.grid = Grid { rows: self.binned.columns, columns: self.binned.rows };
        }
    }

    /// A measured (x, y) along the model's axes and in its units.
    pub fn to_model(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        self.axes.turn([x - self.axes.origin[0], y - self.axes.origin[1]]).map(|length| length * self.factor)
    }

    /// The bounds of what is measured, along the model's axes and in its units.
    pub fn measured_bounds(&self) -> Extent {
        let Extent { x, y } = self.measured;
        let corners = [[x[0], y[0]], [x[0], y[1]], [x[1], y[0]], [x[1], y[1]]].map(|corner| self.to_model(corner));
        let bounds = |axis: usize| {
            corners.iter().fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], corner| {
                [low.min(corner[axis]), high.max(corner[axis])]
            })
        };
        Extent { x: bounds(0), y: bounds(1) }
    }

    /// Where the model's grid lies, in whatever units there are.
    pub fn window(&self) -> Extent {
        self.window
    }

    /// The binned (row, column) of a point along the model's axes, unless it is over half a cell outside.
    pub fn locate(&self, point: [f64; 2]) -> Option<[f64; 2]> {
        let [x, y] = self.axes.turn_back(point.map(|length| length / self.factor));
        let index = |place: f64, [first, last]: [f64; 2], cells: usize| {
            let index = if cells == 1 { 0.0 } else { (place - first) / (last - first) * (cells - 1) as f64 };
            let index = if (index - index.round()).abs() < SNAP { index.round() } else { index };
            (-0.5..=cells as f64 - 0.5).contains(&index).then(|| index.clamp(0.0, (cells - 1) as f64))
        };
        let [x, y] = [x + self.axes.origin[0], y + self.axes.origin[1]];
        Some([index(y, self.measured.y, self.binned.rows)?, index(x, self.measured.x, self.binned.columns)?])
    }

    /// The same for each of the model's cells.
    pub fn places(&self) -> Vec<Option<[f64; 2]>> {
        let (Grid { rows, columns }, Extent { x, y }) = (self.grid, self.window);
        let cells = ndarray::indices((rows, columns)).into_iter();
        cells.map(|(row, column)| self.locate([along(x, column as f64, columns), along(y, row as f64, rows)])).collect()
    }
}
