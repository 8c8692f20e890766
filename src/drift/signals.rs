//! From one window's errors to some 150 numbers, each of which some kind of fault moves.

use std::ops::Range;

use ndarray::{Array1, Array3, Axis, Zip, s};
use serde::{Deserialize, Serialize};

use crate::frame::{Field, Grid, Region, plane};
use crate::kernels::vectorised;
use crate::metrics::{Breakdown, sum};

/// About this many blocks cover the grid.
const BLOCKS: usize = 64;
/// No cell's error counts for more than this many of its usual deviations.
const CLIP: f32 = 3.0;
/// A band's error, and a cell's usual deviation, count as at least this share of the whole's.
const FLOOR: f64 = 0.05;
/// Fewer dropouts than this share of the cells are as good as none.
const FEW_DROPOUTS: f64 = 1e-3;

/// What one complete window shows, over the scored channels.
pub struct Observation {
    /// Its first forecast frame.
    pub frame: i64,
    /// Its errors.
    pub breakdown: Breakdown,
    /// The share of the cells that drop out from one frame to the next, over all its frames.
    pub dropouts: f64,
    /// The error one frame ahead; NaN where the truth is missing.
    pub first_error: Field,
    /// The mean error over all leads; NaN where no truth is there.
    pub mean_error: Field,
    /// The truth one frame ahead.
    pub truth: Field,
}

/// One number of each window. The sizes of errors are logarithms, and signed errors are in units of the
/// channel's usual RMSE.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Rmse,
    Band(usize),
    Channel(usize),
    /// The error one frame ahead, with each cell's in units of its own usual one.
    Local,
    /// The same in one tile.
    LocalIn(usize),
    /// The signed error of one channel in one tile.
    Bias {
        channel: usize,
        tile: usize,
    },
    /// The part of the signed error that has the shape of the mean flow.
    Gain,
    /// The part that has the shape of its gradient along an axis.
    Shift(usize),
    Dropouts,
}

impl Signal {
    /// In the order of [`Reference::signals`], which baseline files rely on.
    pub fn all(channels: usize, tiles: usize) -> Vec<Self> {
        let mut all = vec![Self::Rmse, Self::Band(0), Self::Band(1), Self::Band(2)];
        all.extend((0..channels).map(Self::Channel));
        all.push(Self::Local);
        all.extend((0..tiles).map(Self::LocalIn));
        all.extend(ndarray::indices((channels, tiles)).into_iter().map(|(channel, tile)| Self::Bias { channel, tile }));
        all.extend([Self::Gain, Self::Shift(0), Self::Shift(1), Self::Dropouts]);
        all
    }

    pub fn is_of_tile(self) -> bool {
        matches!(self, Self::LocalIn(_) | Self::Bias { .. })
    }

    /// Which ways it is watched.
    pub fn signs(self) -> &'static [f64] {
        if matches!(self, Self::Bias { .. } | Self::Gain | Self::Shift(_)) { &[1.0, -1.0] } else { &[1.0] }
    }

    /// The change that is too small for an alert. One tile has to show more than the whole grid.
    pub fn allowance(self, smallest_rise: f64) -> f64 {
        match self {
            Self::Rmse | Self::Band(_) | Self::Channel(_) | Self::Local => smallest_rise.ln_1p(),
            Self::LocalIn(_) => (3.0 * smallest_rise).ln_1p(),
            Self::Bias { .. } => 3.0 * smallest_rise,
            Self::Gain | Self::Shift(_) => smallest_rise,
            Self::Dropouts => 0.05,
        }
    }
}

/// The grid, cut into nearly square blocks. A tile is two by two of them, so tiles overlap by half, and a
/// local fault lies well inside one.
pub(super) struct Tiling {
    /// Where each block begins along the rows and along the columns, and where the last ends.
    edges: [Vec<usize>; 2],
}

impl Tiling {
    pub fn new(Grid { rows, columns }: Grid) -> Self {
        let across =
            ((BLOCKS as f64 * rows as f64 / columns as f64).sqrt().round() as usize).clamp(1, rows.min(BLOCKS));
        let cuts = [(across, rows), ((BLOCKS / across).min(columns), columns)];
        Self { edges: cuts.map(|(blocks, cells)| (0..=blocks).map(|block| block * cells / blocks).collect()) }
    }

    /// The blocks of each tile along each axis, row by row.
    fn spans(&self) -> impl Iterator<Item = [Range<usize>; 2]> {
        let blocks = self.edges.each_ref().map(|edges| edges.len() - 1);
        let firsts = ndarray::indices((blocks[0].max(2) - 1, blocks[1].max(2) - 1)).into_iter();
        firsts.map(move |(row, column)| [row..blocks[0].min(row + 2), column..blocks[1].min(column + 2)])
    }

    pub fn tiles(&self) -> Vec<Region> {
        let cells =
            |axis: usize, blocks: &Range<usize>| [self.edges[axis][blocks.start], self.edges[axis][blocks.end] - 1];
        self.spans().map(|[rows, columns]| Region { rows: cells(0, &rows), columns: cells(1, &columns) }).collect()
    }

    /// The mean of the valid values of some planes: over the grid, and then in each tile.
    fn means<'a>(&self, planes: impl Iterator<Item = &'a [f32]> + Clone) -> Vec<f64> {
        let ([across, along], columns) = (&self.edges, self.edges[1][self.edges[1].len() - 1]);
        let mut blocks = Array3::<f64>::zeros((2, across.len() - 1, along.len() - 1));
        for (block_row, rows) in across.windows(2).enumerate() {
            // Down the columns first, which vectorises however narrow a block is.
            let (mut counts, mut sums) = (vec![0f32; columns], vec![0f32; columns]);
            for row in
                planes.clone().flat_map(|plane| plane[rows[0] * columns..rows[1] * columns].chunks_exact(columns))
            {
                for ((count, sum), value) in counts.iter_mut().zip(&mut sums).zip(row) {
                    *count += if value.is_nan() { 0.0 } else { 1.0 };
                    *sum += if value.is_nan() { 0.0 } else { *value };
                }
            }
            for ((part, values), (block, cells)) in [counts, sums]
                .iter()
                .enumerate()
                .flat_map(|part| along.windows(2).enumerate().map(move |block| (part, block)))
            {
                blocks[[part, block_row, block]] = sum(&values[cells[0]..cells[1]], f64::from);
            }
        }
        let spans = [[0..across.len() - 1, 0..along.len() - 1]].into_iter().chain(self.spans());
        let total = |part: usize, [rows, columns]: &[Range<usize>; 2]| {
            blocks.slice(s![part, rows.clone(), columns.clone()]).sum()
        };
        spans.map(|span| total(1, &span) / total(0, &span)).collect()
    }
}

/// Count, sum and summed squares of each cell's valid values.
#[derive(Clone)]
pub(super) struct Moments([Array3<f64>; 3]);

impl Moments {
    pub fn of<'a>(like: &Field, fields: impl Iterator<Item = &'a Field>) -> Self {
        let [mut counts, mut sums, mut squares] = std::array::from_fn(|_| Array3::zeros(like.dim()));
        for field in fields {
            Zip::from(&mut counts).and(&mut sums).and(&mut squares).and(field).for_each(
                |count, sum, square, &value| {
                    let (weight, value) = if value.is_nan() { (0.0, 0.0) } else { (1.0, f64::from(value)) };
                    (*count, *sum, *square) = (*count + weight, *sum + value, *square + value * value);
                },
            );
        }
        Self([counts, sums, squares])
    }

    pub fn without(mut self, part: &Self) -> Self {
        self.0.iter_mut().zip(&part.0).for_each(|(all, part)| *all -= part);
        self
    }

    pub fn mean(&self) -> Field {
        (&self.0[1] / &self.0[0]).mapv(|mean| mean as f32)
    }

    /// About each cell's own mean, pooled with its neighbours'. NaN where a cell has under two values.
    pub fn deviation(&self) -> Field {
        let [counts, sums, squares] = &self.0;
        let freedom = counts.mapv(|count| (count - 1.0).max(0.0));
        let spread = (squares - sums * sums / counts).mapv(|spread| spread.max(0.0));
        let floors = Zip::from(spread.outer_iter()).and(freedom.outer_iter());
        let floors = floors.map_collect(|spread, freedom| FLOOR * FLOOR * spread.sum() / freedom.sum());
        let (_, rows, columns) = counts.dim();
        Field::from_shape_fn(counts.dim(), |(channel, row, column)| {
            let near = ndarray::indices((3, 3))
                .into_iter()
                .map(|(r, c)| ((row + r).wrapping_sub(1), (column + c).wrapping_sub(1)));
            let near = near.filter(|&(r, c)| r < rows && c < columns).map(|(r, c)| [channel, r, c]);
            let pooled = near.fold((0.0, 0.0), |all, cell| (all.0 + spread[cell], all.1 + freedom[cell]));
            let known = freedom[[channel, row, column]] > 0.0;
            if known { (pooled.0 / pooled.1).max(floors[channel]).sqrt() as f32 } else { f32::NAN }
        })
    }
}

/// What is usual in each cell, as (channel, row, column). `None` where nothing was measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Maps {
    /// Each channel's RMSE.
    pub scales: Vec<f32>,
    pub mean_flow: Vec<Option<f32>>,
    /// The mean of the error one frame ahead, and its deviation.
    pub first_bias: Vec<Option<f32>>,
    pub first_deviation: Vec<Option<f32>>,
}

pub(super) fn known(field: &Field) -> Vec<Option<f32>> {
    field.iter().map(|&value| value.is_finite().then_some(value)).collect()
}

/// The maps, made ready for use.
pub(super) struct Reference {
    grid: Grid,
    tiling: Tiling,
    scales: Vec<f32>,
    bias: Field,
    /// One over the deviation; NaN where there is none.
    weight: Field,
    /// The shapes for `Gain` and each `Shift`. Their products with an error sum to its amplitude.
    patterns: [Field; 3],
}

impl Reference {
    /// The maps have a value for each cell of `grid` in each channel.
    pub fn new(maps: &Maps, grid: Grid) -> Self {
        let shape = (maps.scales.len(), grid.rows, grid.columns);
        let field = |values: &[Option<f32>]| {
            let values = values.iter().map(|value| value.unwrap_or(f32::NAN));
            Array1::from_iter(values).into_shape_with_order(shape).expect("the maps fit the grid")
        };
        let scales = Array1::from(maps.scales.clone()).insert_axis(Axis(1)).insert_axis(Axis(2));
        let flow = field(&maps.mean_flow) / &scales;
        let gradient = |down: usize, along: usize| {
            let at = |channel, row: usize, column: usize| flow.get([channel, row, column]).copied().unwrap_or(f32::NAN);
            Field::from_shape_fn(shape, |(channel, row, column)| {
                at(channel, row + down, column + along)
                    - at(channel, row.wrapping_sub(down), column.wrapping_sub(along))
            })
        };
        let patterns = [flow.clone(), gradient(1, 0), gradient(0, 1)].map(|pattern| {
            let cells = pattern.iter().filter(|value| value.is_finite()).count() as f64;
            let pattern = pattern.mapv(|value| if value.is_finite() { value } else { 0.0 });
            let norm = (cells * pattern.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()).sqrt();
            pattern / norm as f32 / &scales
        });
        let (bias, weight) = (field(&maps.first_bias), field(&maps.first_deviation).recip());
        Self { grid, tiling: Tiling::new(grid), scales: maps.scales.clone(), bias, weight, patterns }
    }

    /// A value for each of [`Signal::all`]; NaN where there is nothing to tell it from.
    pub fn signals(&self, window: &Observation) -> Vec<f64> {
        let (errors, channels) = (&window.breakdown.errors, self.scales.len());
        let known = |error: Option<f64>| error.unwrap_or(f64::NAN);
        let mut values = vec![known(errors.rmse).ln()];
        let bands = [errors.frmse_low, errors.frmse_mid, errors.frmse_high];
        values.extend(bands.map(|band| known(band).hypot(FLOOR * known(errors.rmse)).ln()));
        values.extend(window.breakdown.channels.iter().map(|channel| known(channel.errors.rmse).ln()));

        let mut local = window.first_error.clone();
        Zip::from(&mut local).and(&self.bias).and(&self.weight).for_each(|error, bias, weight| {
            *error = ((*error - bias) * weight).clamp(-CLIP, CLIP).powi(2);
        });
        let squares = self.tiling.means((0..channels).map(|channel| plane(&local, channel)));
        values.extend(squares.iter().map(|square| 0.5 * (square + FLOOR).ln()));

        for (channel, &scale) in self.scales.iter().enumerate() {
            let means = self.tiling.means([plane(&window.mean_error, channel)].into_iter());
            values.extend(means[1..].iter().map(|mean| mean / f64::from(scale)));
        }
        let mut products = vec![0.0; self.grid.cells()];
        values.extend(self.patterns.iter().map(|pattern| {
            let of_channel = |channel| {
                let (pattern, error) = (plane(pattern, channel), plane(&window.mean_error, channel));
                for ((product, pattern), error) in products.iter_mut().zip(pattern).zip(error) {
                    *product = if error.is_nan() { 0.0 } else { pattern * error };
                }
                vectorised!(sum(&products, f64::from))
            };
            (0..channels).map(of_channel).sum::<f64>()
        }));
        values.push((window.dropouts.max(0.0) + FEW_DROPOUTS).ln());
        values
    }
}
