//! The part of a spectral convolution that follows the transform along columns.
//!
//! Column frequencies are independent of each other from here on, so each is one parallel task:
//! transform along rows and time, mix the channels of each mode, and transform back.

use std::ops::Range;

use super::basis::{Basis, matrix, matrix_mut};
use super::mode::Mode;
use super::{Buffer, Isa, Start, matmul};
use crate::error::Result;

/// One axis of the domain, and the modes kept along it.
#[derive(Debug, Clone, PartialEq)]
pub struct Axis {
    /// Points that hold data.
    pub points: usize,
    /// Zeros on each side of them.
    pub margin: usize,
    /// The signed frequencies that have weights, in the order of the weights.
    pub frequencies: Vec<i64>,
    /// The position of each point, as the network is told it; empty if it is not.
    pub coordinates: Vec<f32>,
}

impl Axis {
    /// Points with the margins.
    pub fn period(&self) -> usize {
        self.points + 2 * self.margin
    }

    /// Where the data lies among the padded points.
    pub(super) fn interior(&self) -> Range<usize> {
        self.margin..self.margin + self.points
    }

    /// How many frequencies from zero up cover the kept ones.
    pub(super) fn reach(&self) -> usize {
        self.frequencies.iter().map(|k| k.unsigned_abs() as usize + 1).max().unwrap_or(1)
    }

    pub(super) fn basis(&self, padded: bool) -> Basis {
        Basis::new(if padded { self.period() } else { self.points }, self.period(), self.reach())
    }
}

/// The domain of an FNO. A 2-D network has one point in time.
#[derive(Debug, Clone, PartialEq)]
pub struct Geometry {
    /// The slowest axis.
    pub time: Axis,
    /// The middle axis.
    pub rows: Axis,
    /// The fastest axis. Its transform is a real FFT's, so its frequencies are 0, 1, 2 and so on.
    pub columns: Axis,
}

impl Geometry {
    /// The number of weighted modes. They are ordered by column, then time, then row frequency.
    pub fn modes(&self) -> usize {
        self.columns.frequencies.len() * self.time.frequencies.len() * self.rows.frequencies.len()
    }

    /// What an inverse real FFT multiplies a column frequency by: it stands for its conjugate too.
    pub fn inverse_scale(&self, column_frequency: usize) -> f64 {
        let own_conjugate = column_frequency == 0 || 2 * column_frequency == self.columns.period();
        let cells = self.time.period() * self.rows.period() * self.columns.period();
        (if own_conjugate { 1.0 } else { 2.0 }) / cells as f64
    }
}

/// The weights of a spectral convolution.
pub struct Spectral {
    /// (mode, real or imaginary, input, output), in the order that they are read.
    pub weights: Buffer,
    /// Channels into each mode's product.
    pub inputs: usize,
    /// Channels out of it.
    pub outputs: usize,
    /// A real (output, any) matrix that follows, applied while the data is still a few modes.
    pub then: Option<Buffer>,
}

impl Spectral {
    /// Channels of the result.
    pub(super) fn width(&self) -> usize {
        self.then.as_ref().map_or(self.outputs, |then| then.len() / self.outputs)
    }
}

/// The transforms along each axis, over the padded domain or over the data alone.
pub(super) struct Bases {
    pub time: Basis,
    pub rows: Basis,
    pub columns: Basis,
}

impl Bases {
    pub fn new(geometry: &Geometry, padded: bool) -> Self {
        Self {
            time: geometry.time.basis(padded),
            rows: geometry.rows.basis(padded),
            columns: geometry.columns.basis(padded),
        }
    }

    /// Grid rows in all time slabs.
    pub fn lines(&self) -> usize {
        self.time.points() * self.rows.points()
    }
}

/// One thread's working memory for [`Mixer::run`].
pub(super) struct Mixer {
    /// (time, row frequency, part, complex, channel)
    slabs: Buffer,
    /// (time frequency, part, row frequency, part, complex, channel), before and after mixing.
    spectra: [Buffer; 2],
    /// A mode as the real matrix `[re, -im; im, re]`.
    mode: Buffer,
    product: Buffer,
}

impl Mixer {
    pub fn new(geometry: &Geometry, width: usize) -> Result<Self> {
        let slab = geometry.rows.reach() * 4 * width;
        let spectrum = || Buffer::zeroed(geometry.time.reach() * 2 * slab);
        Ok(Self {
            slabs: Buffer::zeroed(geometry.time.period() * slab)?,
            spectra: [spectrum()?, spectrum()?],
            mode: Buffer::zeroed(4 * width)?,
            product: Buffer::zeroed(2 * width)?,
        })
    }

    /// Convolves one column frequency. `input`, which it overwrites, and `output` are
    /// (time, row, complex, channel) on their own bases.
    pub fn run(
        &mut self,
        (isa, geometry, spectral): (Isa, &Geometry, &Spectral),
        column_frequency: usize,
        (from, input): (&Bases, &mut [f32]),
        (to, output): (&Bases, &mut [f32]),
    ) {
        let (time_reach, row_reach) = (geometry.time.reach(), geometry.rows.reach());

        let (line, slab) = (2 * spectral.inputs, row_reach * 4 * spectral.inputs);
        let slabs = &mut self.slabs[..from.time.points() * slab];
        for (signal, slab) in input.chunks_exact_mut(from.rows.points() * line).zip(slabs.chunks_exact_mut(slab)) {
            from.rows.analyse(isa, signal, matrix_mut(slab, row_reach, 2 * line));
        }
        from.time.analyse(isa, slabs, matrix_mut(&mut self.spectra[0], time_reach, 2 * slab));

        self.mix(isa, geometry, spectral, column_frequency);
        let [spare, mixed] = &mut self.spectra;
        let mixed = match &spectral.then {
            Some(then) => {
                let (rows, width) = (time_reach * row_reach * 8, spectral.width());
                let (a, b) = (matrix(mixed, rows, spectral.outputs), matrix(then, spectral.outputs, width));
                matmul(isa, matrix_mut(spare, rows, width), Start::Zero, a, b);
                spare
            }
            None => mixed,
        };

        let (line, slab) = (2 * spectral.width(), row_reach * 4 * spectral.width());
        let slabs = &mut self.slabs[..to.time.points() * slab];
        to.time.synthesise(isa, matrix(mixed, time_reach, 2 * slab), slabs);
        for (signal, slab) in output.chunks_exact_mut(to.rows.points() * line).zip(slabs.chunks_exact(slab)) {
            to.rows.synthesise(isa, matrix(slab, row_reach, 2 * line), signal);
        }
    }

    /// Multiplies each mode of `spectra[0]` by its weights, into `spectra[1]`.
    fn mix(&mut self, isa: Isa, geometry: &Geometry, spectral: &Spectral, column_frequency: usize) {
        let Spectral { inputs, outputs, .. } = *spectral;
        let (row_reach, scale) = (geometry.rows.reach(), geometry.inverse_scale(column_frequency) as f32);
        let [spectrum, mixed] = &mut self.spectra;
        let mixed = &mut mixed[..geometry.time.reach() * row_reach * 8 * outputs];
        mixed.fill(0.0);

        let first = column_frequency * geometry.time.frequencies.len() * geometry.rows.frequencies.len();
        let mut weights = spectral.weights.chunks_exact(2 * inputs * outputs).skip(first);
        for &time in &geometry.time.frequencies {
            for (&row, weights) in geometry.rows.frequencies.iter().zip(&mut weights) {
                let mode = Mode::new(time, row, row_reach);
                mode.gather(isa, spectrum, &mut self.mode[..4 * inputs]);
                let (a, b) = (matrix(&self.mode, 2, 2 * inputs), matrix(weights, 2 * inputs, outputs));
                matmul(isa, matrix_mut(&mut self.product, 2, outputs), Start::Zero, a, b);
                mode.scatter(isa, scale, &self.product[..2 * outputs], mixed);
            }
        }
    }
}
