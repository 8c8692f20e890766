//! A linear forecast of the flow in its strongest POD modes.
//!
//! The modes follow the stream by an incremental SVD (Brand 2002), a batch of frames at a time. The coefficients of
//! past frames are kept, and a ridge regression on them is used in its dual form: a forecast is a weighted sum of what
//! followed each past frame, so more leads cost no more fitting.

use nalgebra::DMatrix;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, Zip, concatenate, s};

use super::{State, or_zero};
use crate::kernels::{CACHE_LINE, Isa, Start, matmul, vectorised};

/// The modes hold about this many values, which sets the cost of a forecast.
const BUDGET: usize = 1 << 19;
const RANKS: (usize, usize) = (16, 96);
/// With fewer modes than this, as for a few sensors, earlier frames make up the features.
const LEAST_FEATURES: usize = 16;
/// The modes are renewed from this many frames of a batch, since neighbouring frames are much alike.
const TAKEN: usize = 32;
/// Batches begin at that size, and grow to this one.
const BATCH: usize = 3 * TAKEN;
/// Frames whose coefficients are kept. A frame's weight falls by e over as many.
const MEMORY: usize = 1024;
const RIDGE: f64 = 0.3;
/// Weaker modes, by their share of the strongest one's energy, are lost in the rounding of f32.
const FLOOR: f64 = 1e-5;
/// The squares of larger values could overflow.
const LARGEST: f32 = 1e12;
/// Values handled at a time, so that a block of every row stays in cache.
const BLOCK: usize = 256;

pub(super) struct Modes {
    isa: Isa,
    /// Of each channel. Inside, values are in units of these.
    scales: Vec<f32>,
    leads: usize,
    lags: usize,
    mean: Array1<f32>,
    /// The weight of the frames in each value's mean.
    counts: Array1<f32>,
    /// The modes, of unit length or zero, and below them the frames that wait for their batch.
    stack: Array2<f32>,
    energies: Array1<f32>,
    /// The coefficients of the latest frames, oldest first.
    history: Array2<f32>,
    /// For each of those, and then for each waiting frame: how many frames in a row it ends.
    runs: Array1<f32>,
    waiting: usize,
    /// Of the waiting frames, one in this many is among the first `TAKEN` rows.
    step: usize,
    /// The mean, and NaN where nothing has been measured.
    centre: Vec<f32>,
    /// From features to the weight of each past frame.
    analogues: Option<Array2<f32>>,
}

impl Modes {
    /// For frames of `cells` in each channel.
    pub fn new(scales: Vec<f32>, cells: usize, window: usize, leads: usize) -> Self {
        let values = scales.len() * cells;
        let rank = (BUDGET / values).clamp(RANKS.0, RANKS.1).min(values);
        Self {
            isa: Isa::best(),
            scales,
            leads,
            lags: LEAST_FEATURES.div_ceil(rank).min(window),
            mean: Array1::zeros(values),
            counts: Array1::zeros(values),
            stack: staggered(rank + BATCH, values),
            energies: Array1::zeros(rank),
            history: Array2::zeros((MEMORY, rank)),
            runs: Array1::zeros(MEMORY + BATCH),
            waiting: 0,
            step: 1,
            centre: Vec::new(),
            analogues: None,
        }
    }

    /// How many of the latest frames a forecast takes.
    pub fn lags(&self) -> usize {
        self.lags
    }

    /// Takes the planes of a frame, which `follows` the one before or does not.
    pub fn push(&mut self, planes: &[&[f32]], follows: bool) {
        let place = MEMORY + self.waiting;
        self.runs[place] = 1.0 + if follows { self.runs[place - 1].min(MEMORY as f32) } else { 0.0 };
        let row = self.energies.len() + self.row_of(self.waiting);
        let row = self.stack.row_mut(row).into_slice().expect("contiguous");
        write_scaled(row, planes, &self.scales);
        self.waiting += 1;
        if self.waiting == self.step * TAKEN {
            self.absorb();
        }
    }

    fn row_of(&self, frame: usize) -> usize {
        frame % self.step * TAKEN + frame / self.step
    }

    /// Learns from a full batch.
    fn absorb(&mut self) {
        let (rank, waiting) = (self.energies.len(), self.waiting);
        let keep = (-(waiting as f32) / MEMORY as f32).exp();
        let (products, shift) = self.centre_batch(keep);
        let sizes: Vec<_> = self
            .energies
            .iter()
            .map(|energy| (keep * energy).sqrt())
            .chain([(self.step as f32).sqrt(); TAKEN])
            .collect();
        let mixing = self.mixing(&products, &sizes);

        let (mut block, mut others) = (Array2::zeros((rank, BLOCK)), Array2::zeros((waiting - TAKEN, rank)));
        for mut rows in self.stack.slice_mut(s![..rank + waiting, ..]).axis_chunks_iter_mut(Axis(1), BLOCK) {
            let mut block = block.slice_mut(s![.., ..rows.ncols()]);
            matmul(self.isa, block.view_mut(), Start::Zero, mixing.view(), rows.slice(s![..rank + TAKEN, ..]));
            rows.slice_mut(s![..rank, ..]).assign(&block);
            matmul(self.isa, others.view_mut(), Start::Output, rows.slice(s![rank + TAKEN.., ..]), block.t());
        }
        // Each old mode and each new frame, in the new modes.
        let coefficients = concatenate![Axis(0), products.dot(&mixing.t()), others];
        let earlier = (&self.history.slice(s![waiting.., ..]) - &shift).dot(&coefficients.slice(s![..rank, ..]));
        self.history.slice_mut(s![..MEMORY - waiting, ..]).assign(&earlier);
        for frame in 0..waiting {
            let own = coefficients.row(rank + self.row_of(frame));
            self.history.row_mut(MEMORY - waiting + frame).assign(&own);
        }
        self.runs.as_slice_mut().expect("contiguous").rotate_left(waiting);
        let known = self.runs.iter().take(MEMORY).filter(|&&run| run > 0.0).count();
        (self.waiting, self.step) = (0, (1 + known / (8 * TAKEN)).min(BATCH / TAKEN));
        self.fit();
    }

    /// Moves the mean, and takes it off the waiting frames. Returns the products of the modes and the taken frames with
    /// each other, and the coefficients of the move.
    fn centre_batch(&mut self, keep: f32) -> (Array2<f32>, Array1<f32>) {
        let (rank, rows) = (self.energies.len(), self.energies.len() + TAKEN);
        let (mut products, mut shift) = (Array2::zeros((rows, rows)), Array2::zeros((rank, 1)));
        let [means, counts] = [&mut self.mean, &mut self.counts].map(|all| all.as_slice_mut().expect("contiguous"));
        let mut stack = self.stack.slice_mut(s![..rank + self.waiting, ..]);
        let blocks =
            stack.axis_chunks_iter_mut(Axis(1), BLOCK).zip(means.chunks_mut(BLOCK)).zip(counts.chunks_mut(BLOCK));
        for ((mut block, mean), counts) in blocks {
            let moved = &mut [0.0; BLOCK][..mean.len()];
            vectorised!(centre(block.slice_mut(s![rank.., ..]), mean, counts, moved, keep));
            let moved = ArrayView1::from(&*moved).insert_axis(Axis(0));
            matmul(self.isa, shift.view_mut(), Start::Output, block.slice(s![..rank, ..]), moved.t());
            matmul(
                self.isa,
                products.slice_mut(s![.., rank..]),
                Start::Output,
                block.slice(s![..rows, ..]),
                block.slice(s![rank..rows, ..]).t(),
            );
        }
        let across = products.slice(s![..rank, rank..]).t().to_owned();
        products.slice_mut(s![rank.., ..rank]).assign(&across);
        products.diag_mut().slice_mut(s![..rank]).fill(1.0);
        (products, shift.remove_axis(Axis(1)))
    }

    /// The new modes as sums of the rows, each of which counts with its size. Sets their energies.
    fn mixing(&mut self, products: &Array2<f32>, sizes: &[f32]) -> Array2<f32> {
        let (rows, size) = (sizes.len(), |row: usize| f64::from(sizes[row]));
        let gram = DMatrix::from_fn(rows, rows, |i, j| size(i) * f64::from(products[[i, j]]) * size(j));
        let mut mixing = Array2::zeros((self.energies.len(), rows));
        self.energies.fill(0.0);
        let Some(eigen) = gram.try_symmetric_eigen(1e-7, 100 * rows) else { return mixing };
        let mut order: Vec<_> = (0..rows).collect();
        order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
        let floor = (FLOOR * eigen.eigenvalues[order[0]]).max(1e-20);
        let strong = order.into_iter().filter(|&mode| eigen.eigenvalues[mode] > floor);
        for ((mode, energy), mut weights) in strong.zip(&mut self.energies).zip(mixing.outer_iter_mut()) {
            *energy = eigen.eigenvalues[mode] as f32;
            for (row, weight) in weights.iter_mut().enumerate() {
                *weight = (size(row) * eigen.eigenvectors[(row, mode)] / eigen.eigenvalues[mode].sqrt()) as f32;
            }
        }
        mixing
    }

    /// Regresses on the past frames that have all of their lags and leads.
    pub fn fit(&mut self) {
        let known = Zip::from(&self.mean).and(&self.counts);
        self.centre = known.map_collect(|&mean, &count| if count > 0.0 { mean } else { f32::NAN }).to_vec();
        let (rank, span) = (self.energies.len(), self.lags + self.leads);
        let (features, starts) = (self.lags * rank, (MEMORY + 1).saturating_sub(span));
        let weight = |start: usize| match self.runs[start + span - 1] >= span as f32 {
            true => (-((starts - start) as f32) / MEMORY as f32).exp(),
            false => 0.0,
        };
        let weights = Array1::from_shape_fn(starts, weight);
        let history = self.history.as_slice().expect("contiguous");
        let past =
            ArrayView2::from_shape((starts, features).strides((rank, 1)), history).expect("the lags are within it");
        let weighted = &past * &weights.view().insert_axis(Axis(1));
        let gram = weighted.t().dot(&past).mapv(f64::from);
        // Weak modes are held back more than strong ones, and all of them less as frames come in.
        let (usual, ridge) = (gram.diag().sum() / features as f64, RIDGE * features as f64 / f64::from(weights.sum()));
        let penalty = |feature| ridge * (usual * gram[[feature, feature]]).sqrt() + FLOOR * usual;
        let gram = DMatrix::from_fn(features, features, |i, j| gram[[i, j]] + if i == j { penalty(i) } else { 0.0 });
        let inverse = (usual > 0.0).then(|| gram.cholesky()).flatten().map(|factor| factor.inverse());
        self.analogues = inverse
            .map(|inverse| Array2::from_shape_fn((features, features), |at| inverse[at] as f32).dot(&weighted.t()));
    }

    /// The (lead, mode) coefficients that follow the planes of the latest frames, once there is a fit.
    pub fn forecast(&self, frames: &[Vec<&[f32]>]) -> Option<Array2<f32>> {
        let (analogues, rank) = (self.analogues.as_ref()?, self.energies.len());
        let (mut deviation, mut features) = (vec![0.0; self.mean.len()], Array2::zeros((self.lags * rank, 1)));
        for (planes, features) in frames.iter().zip(features.axis_chunks_iter_mut(Axis(0), rank)) {
            write_scaled(&mut deviation, planes, &self.scales);
            deviation.iter_mut().zip(&self.centre).for_each(|(value, centre)| *value = or_zero(*value - centre));
            let deviation = ArrayView1::from(&deviation).insert_axis(Axis(0));
            matmul(self.isa, features, Start::Zero, self.stack.slice(s![..rank, ..]), deviation.t());
        }
        let mut weights = Array2::zeros((1, analogues.ncols()));
        matmul(self.isa, weights.view_mut(), Start::Zero, features.t(), analogues.view());
        let mut coefficients = Array2::zeros((self.leads, rank));
        for (first, row) in (self.lags..).zip(coefficients.axis_chunks_iter_mut(Axis(0), 1)) {
            let later = self.history.slice(s![first..first + weights.ncols(), ..]);
            matmul(self.isa, row, Start::Zero, weights.view(), later);
        }
        Some(coefficients)
    }

    /// Writes one channel of that forecast as (lead, cell), and returns the unit that it is in.
    pub fn write(&self, coefficients: Option<&Array2<f32>>, channel: usize, mut planes: ArrayViewMut2<f32>) -> f32 {
        let own = channel * planes.ncols()..(channel + 1) * planes.ncols();
        match coefficients {
            Some(coefficients) => {
                let modes = self.stack.slice(s![..self.energies.len(), own.clone()]);
                matmul(self.isa, planes, Start::Bias(&self.centre[own]), coefficients.view(), modes);
            }
            None => planes.fill(f32::NAN),
        }
        self.scales[channel]
    }

    /// Frames that wait are not part of it.
    pub fn state(&mut self) -> State<'_> {
        vec![
            ("modes", self.stack.slice_mut(s![..self.energies.len(), ..]).into_dyn()),
            ("mean", self.mean.view_mut().into_dyn()),
            ("counts", self.counts.view_mut().into_dyn()),
            ("energies", self.energies.view_mut().into_dyn()),
            ("history", self.history.view_mut().into_dyn()),
            ("runs", self.runs.slice_mut(s![..MEMORY]).into_dyn()),
        ]
    }
}

/// Zeros whose rows begin on cache lines, and in different sets of the cache even if their length is a power of two.
fn staggered(rows: usize, columns: usize) -> Array2<f32> {
    let padded = Array2::<f32>::zeros((rows, ((columns.div_ceil(CACHE_LINE) + 1) | 1) * CACHE_LINE));
    let first = padded.as_ptr().align_offset(CACHE_LINE * size_of::<f32>()).min(CACHE_LINE);
    padded.slice_move(s![.., first..first + columns])
}

/// Values that are too large count as missing.
fn write_scaled(row: &mut [f32], planes: &[&[f32]], scales: &[f32]) {
    for ((row, plane), scale) in row.chunks_exact_mut(planes[0].len()).zip(planes).zip(scales) {
        let factor = scale.recip();
        vectorised!(for (scaled, value) in row.iter_mut().zip(*plane) {
            *scaled = if (value * factor).abs() < LARGEST { value * factor } else { f32::NAN };
        });
    }
}

/// Moves `mean` towards `frames` by `moved`, and takes it off them. Missing values become zero.
#[inline(always)]
fn centre(mut frames: ArrayViewMut2<f32>, mean: &mut [f32], counts: &mut [f32], moved: &mut [f32], keep: f32) {
    counts.iter_mut().for_each(|count| *count *= keep);
    for frame in 0..frames.nrows() {
        let values = frames.row(frame).to_slice().expect("contiguous");
        for (((moved, count), mean), value) in moved.iter_mut().zip(&mut *counts).zip(&*mean).zip(values) {
            *moved += or_zero(value - mean);
            *count += if value.is_nan() { 0.0 } else { 1.0 };
        }
    }
    for ((moved, count), mean) in moved.iter_mut().zip(&*counts).zip(&mut *mean) {
        *moved /= count.max(1.0);
        *mean += *moved;
    }
    for frame in 0..frames.nrows() {
        for (value, mean) in frames.row_mut(frame).into_slice().expect("contiguous").iter_mut().zip(&*mean) {
            *value = or_zero(*value - mean);
        }
    }
}
