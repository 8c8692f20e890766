//! Elder's problem: brine sinks into a porous bed from the right half of its top, and from a source inside.
//!
//! The flow comes from a stream function on the cells' corners, so no cell gains or loses fluid. The solute moves by
//! central fluxes and Heun's method. Rows run upwards.

use ndarray::{Array2, Axis, s};
use rand::Rng;

use super::sparse::{Conductances, Pattern, System};
use crate::error::Result;
use crate::formats::multiphysics::elder::{DIFFUSIVITY, POROSITY, SINKING, SIZE, STEP, YEAR};
use crate::frame::Field;
use crate::kernels::vectorised;

/// The flow is solved for this often between two frames, and extrapolated in between. The fingers magnify small errors.
pub(super) const FLOWS_PER_STEP: usize = 100;
/// Of the longest time step that diffusion allows.
const SAFETY: f64 = 0.8;

/// What all samples on one grid share.
pub(super) struct Bed {
    cells: usize,
    /// A cell's width and height.
    spacing: [f64; 2],
    stream: System,
}

/// The solute in a bed, as (row, column).
pub(super) struct Plume<'a> {
    bed: &'a Bed,
    pub concentration: Array2<f64>,
    /// In mol/(m³ s) of the bed.
    pub source: Array2<f64>,
    /// What has come in through the top and the bottom, as a sum over the cells' concentrations.
    pub entered: f64,
    /// On the corners, the walls' included: now, and at the two solves before.
    streams: [Array2<f64>; 3],
}

impl Bed {
    pub fn new(cells: usize) -> Result<Self> {
        let (shape, spacing) = ((cells - 1, cells - 1), SIZE.map(|length| length / cells as f64));
        let ([along, across], mut links) = (spacing.map(|spacing| spacing.powi(-2)), Conductances::none(shape));
        links.along.fill(along);
        links.across.fill(across);
        for end in [0, cells - 2] {
            links.fixed.column_mut(end).map_inplace(|fixed| *fixed += along);
            links.fixed.row_mut(end).map_inplace(|fixed| *fixed += across);
        }
        Ok(Self { cells, spacing, stream: Pattern::new(shape).factor(&links)? })
    }

    /// A value for each cell, from the place of its centre relative to the bed's middle.
    pub fn field(&self, value: impl Fn([f64; 2]) -> f64) -> Array2<f64> {
        let place = |index: usize, axis: usize| (index as f64 + 0.5) * self.spacing[axis] - SIZE[axis] / 2.0;
        Array2::from_shape_fn((self.cells, self.cells), |(row, column)| value([place(column, 0), place(row, 1)]))
    }

    /// Its Laplacian is the sinking speed times the slope of the concentration along x.
    fn stream_function(&self, concentration: &Array2<f64>) -> Array2<f64> {
        let falls = &concentration.slice(s![.., ..-1]) - &concentration.slice(s![.., 1..]);
        let turning = (&falls.slice(s![1.., ..]) + &falls.slice(s![..-1, ..])) * (SINKING / (2.0 * self.spacing[0]));
        let mut stream = Array2::zeros((self.cells + 1, self.cells + 1));
        stream.slice_mut(s![1..self.cells, 1..self.cells]).assign(&self.stream.solve(&turning));
        stream
    }

    /// The Darcy velocity through the faces between columns, and through those between rows.
    fn velocities(&self, stream: &Array2<f64>) -> [Array2<f64>; 2] {
        [
            (&stream.slice(s![1.., ..]) - &stream.slice(s![..-1, ..])) / self.spacing[1],
            (&stream.slice(s![.., ..-1]) - &stream.slice(s![.., 1..])) / self.spacing[0],
        ]
    }

    /// The frames of a random sample: its source, the velocity and the concentration.
    pub fn sample(&self, frames: usize, random: &mut impl Rng) -> Vec<Field> {
        let mut draw = |low: f64, high: f64| random.random_range(low..high);
        let (peak, place, width) = (draw(1e-3, 8e-3) / YEAR, [draw(-70.0, 70.0), draw(-30.0, 30.0)], draw(10.0, 70.0));
        let mut plume =
            Plume::new(self, self.field(|_| 0.0), self.field(|point| peak * super::gaussian(point, place, width)));
        let frame = |step| {
            (0..if step > 0 { FLOWS_PER_STEP } else { 0 }).for_each(|_| plume.advance(STEP / FLOWS_PER_STEP as f64));
            let [u, v] = plume.velocity();
            ndarray::stack![Axis(0), plume.source, u, v, plume.concentration].mapv(|value| value as f32)
        };
        (0..frames).map(frame).collect()
    }
}

impl<'a> Plume<'a> {
    pub fn new(bed: &'a Bed, concentration: Array2<f64>, source: Array2<f64>) -> Self {
        let stream = bed.stream_function(&concentration);
        Self { bed, concentration, source, entered: 0.0, streams: [stream.clone(), stream.clone(), stream] }
    }

    /// At the cells' centres.
    pub fn velocity(&self) -> [Array2<f64>; 2] {
        let [u, v] = self.bed.velocities(&self.streams[0]);
        [(&u.slice(s![.., 1..]) + &u.slice(s![.., ..-1])) / 2.0, (&v.slice(s![1.., ..]) + &v.slice(s![..-1, ..])) / 2.0]
    }

    /// Moves the solute in the mean flow that is expected (Adams and Bashforth's third order), and solves for the flow again.
    pub fn advance(&mut self, seconds: f64) {
        let velocities =
            self.bed.velocities(&((&self.streams[0] * 23.0 - &self.streams[1] * 16.0 + &self.streams[2] * 5.0) / 12.0));
        let longest =
            SAFETY / (2.0 * DIFFUSIVITY * self.bed.spacing.iter().map(|spacing| spacing.powi(-2)).sum::<f64>());
        let steps = (seconds / longest).ceil();
        let (mut first, mut second) = (self.concentration.clone(), self.concentration.clone());
        for _ in 0..steps as usize {
            self.entered +=
                vectorised!(self.euler(&velocities, &self.concentration, &mut first, seconds / steps)) / 2.0;
            self.entered += vectorised!(self.euler(&velocities, &first, &mut second, seconds / steps)) / 2.0;
            self.concentration.zip_mut_with(&second, |now, later| *now = (*now + later) / 2.0);
        }
        self.streams.rotate_right(1);
        self.streams[0] = self.bed.stream_function(&self.concentration);
    }

    /// One explicit step. Returns what has entered.
    #[inline(always)]
    pub fn euler(&self, [u, v]: &[Array2<f64>; 2], from: &Array2<f64>, to: &mut Array2<f64>, seconds: f64) -> f64 {
        fn row(array: &Array2<f64>, index: usize) -> &[f64] {
            array.row(index).to_slice().expect("contiguous")
        }
        let (cells, spacing) = (self.bed.cells, self.bed.spacing);
        let [carried, spread] =
            [spacing.map(|h| seconds / (2.0 * POROSITY * h)), spacing.map(|h| seconds * DIFFUSIVITY / (h * h))];
        let (mut along, mut below, mut above) = (vec![0.0; cells + 1], vec![0.0; cells], vec![0.0; cells]);
        below.iter_mut().zip(row(from, 0)).for_each(|(flux, own)| *flux = -2.0 * spread[1] * own);
        let entered = below.iter().sum::<f64>();
        for index in 0..cells {
            let own = row(from, index);
            for (((flux, left), right), speed) in along[1..].iter_mut().zip(own).zip(&own[1..]).zip(&row(u, index)[1..])
            {
                *flux = carried[0] * speed * (left + right) - spread[0] * (right - left);
            }
            if index + 1 < cells {
                for (((flux, lower), upper), speed) in
                    above.iter_mut().zip(own).zip(row(from, index + 1)).zip(row(v, index + 1))
                {
                    *flux = carried[1] * speed * (lower + upper) - spread[1] * (upper - lower);
                }
            } else {
                above[..cells / 2].fill(0.0);
                above
                    .iter_mut()
                    .zip(own)
                    .skip(cells / 2)
                    .for_each(|(flux, own)| *flux = -2.0 * spread[1] * (1.0 - own));
            }
            let (source, next) =
                (&row(&self.source, index)[..cells], &mut to.row_mut(index).into_slice().expect("contiguous")[..cells]);
            let (own, lower, upper, left, right) =
                (&own[..cells], &below[..cells], &above[..cells], &along[..cells], &along[1..=cells]);
            for cell in 0..cells {
                next[cell] = own[cell] + left[cell] - right[cell] + lower[cell] - upper[cell]
                    + source[cell] * (seconds / POROSITY);
            }
            std::mem::swap(&mut below, &mut above);
        }
        entered - below.iter().sum::<f64>()
    }

    #[cfg(test)]
    pub fn face_velocities(&self) -> [Array2<f64>; 2] {
        self.bed.velocities(&self.streams[0])
    }
}
