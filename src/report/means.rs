//! A run's mean fields, from the sums that were recorded with it.

use ndarray::{Array3, ArrayView2, s};
use serde::Serialize;

use super::tables::{Table, Tables, Text};
use crate::error::Result;
use crate::frame::{Extent, Field, Scene};

/// Larger maps are thinned to at most this many cells a side. The table has every cell.
const MOST_CELLS_A_SIDE: usize = 160;
/// Where the profiles are taken, as shares of the width.
const STATIONS: [f64; 3] = [0.35, 0.6, 0.85];
/// A cell that was measured less often than this share of the commonest has no mean to speak of.
const LEAST_SHARE: f64 = 0.02;

/// For each scored channel: the sums of the measured values and of the errors, and their count.
pub(super) struct Sums(Array3<f64>);

#[derive(Serialize)]
pub(super) struct Means {
    rows: usize,
    columns: usize,
    channels: Vec<Maps>,
    /// Of the first channel.
    profiles: Vec<Profile>,
}

#[derive(Serialize)]
struct Maps {
    name: String,
    unit: Option<String>,
    measured: Vec<f32>,
    error: Vec<f32>,
}

#[derive(Serialize)]
struct Profile {
    column: usize,
    measured: Vec<f32>,
    forecast: Vec<f32>,
}

impl Sums {
    pub fn new(scene: &Scene) -> Self {
        let channels = scene.channels.iter().filter(|channel| channel.is_measured).count();
        Self(Array3::zeros((3 * channels, scene.grid.rows, scene.grid.columns)))
    }

    pub fn add(&mut self, sums: &Field) {
        if sums.dim() == self.0.dim() {
            self.0.zip_mut_with(sums, |all, &more| *all += f64::from(more));
        }
    }

    pub fn into_means(self, scene: &Scene, tables: &mut Tables, names: [&str; 2]) -> Result<Means> {
        let grid = scene.grid;
        let step = grid.step_within(MOST_CELLS_A_SIDE);
        let thinned = |map: ArrayView2<f32>| map.slice(s![..;step, ..;step]).iter().copied().collect();
        let cells = Extent { x: [0.0, (grid.columns - 1) as f64], y: [0.0, (grid.rows - 1) as f64] };
        let (shown, extent) = (grid.subsampled(step), scene.extent.unwrap_or(cells));
        let mut means = Means { rows: shown.rows, columns: shown.columns, channels: Vec::new(), profiles: Vec::new() };
        for (index, channel) in scene.channels.iter().filter(|channel| channel.is_measured).enumerate() {
            let counts = self.0.slice(s![3 * index + 2, .., ..]);
            let least = LEAST_SHARE * counts.fold(0.0, |most, &count| count.max(most));
            let counts = counts.mapv(|count| if count > least { count } else { f64::NAN });
            let [measured, error] =
                [0, 1].map(|plane| (&self.0.slice(s![3 * index + plane, .., ..]) / &counts).mapv(|mean| mean as f32));
            let forecast = &measured + &error;
            for (cell @ (row, column), &value) in measured.indexed_iter().filter(|(_, value)| !value.is_nan()) {
                let place = extent.place(grid, cell).map(|place| place as f32);
                tables.row(
                    Table::Means,
                    names,
                    (Text(&channel.name), row, column, place, value, forecast[cell], error[cell]),
                )?;
            }
            if index == 0 && grid.rows > 2 {
                let mut columns = STATIONS.map(|share| (share * grid.columns as f64) as usize).to_vec();
                columns.dedup();
                let profile = |column| Profile {
                    column,
                    measured: measured.column(column).to_vec(),
                    forecast: forecast.column(column).to_vec(),
                };
                means.profiles = columns.into_iter().map(profile).collect();
            }
            let (name, unit) = (channel.name.clone(), channel.unit.clone());
            means.channels.push(Maps { name, unit, measured: thinned(measured.view()), error: thinned(error.view()) });
        }
        Ok(means)
    }
}
