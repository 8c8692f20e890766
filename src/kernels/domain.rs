//! The domain of an FNO, and where its values lie in memory.
//!
//! A *line* is one grid row of one time slab of one sample, channels last. A *pass* visits every
//! line: pass 0 reads the input, and pass `n` completes layer `n - 1`.

use std::f64::consts::TAU;
use std::ops::Range;

use num_complex::Complex64;

use super::basis::Basis;
use super::team::{Runs, Shared};
use super::{CACHE_LINE, Isa};

/// One axis of the domain, and the modes kept along it.
#[derive(Debug, Clone, PartialEq)]
pub struct Axis {
    /// Points that hold data.
    pub points: usize,
    /// Zeros on each side of them.
    pub margin: usize,
    /// The signed frequencies that have weights, in the order of the weights.
    pub frequencies: Vec<i64>,
    /// Added to a mode's frequency on its way out. Only rows may have one.
    pub shift: i64,
    /// The position of each point, as the network is told it; empty if it is not.
    pub coordinates: Vec<f32>,
}

impl Axis {
    /// Points with the margins.
    pub fn period(&self) -> usize {
        self.points + 2 * self.margin
    }

    /// How many frequencies from zero up cover the kept ones.
    pub(super) fn reach(&self) -> usize {
        self.frequencies.iter().map(|&k| k.abs().max((k + self.shift).abs()) as usize + 1).max().unwrap_or(1)
    }

    /// The points that hold data.
    pub fn interior(&self) -> Range<usize> {
        self.margin..self.margin + self.points
    }

    fn basis(&self, padded: bool) -> Basis {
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
    /// For each of the last stage's channels, which of a slab's output planes it is.
    pub output_planes: Vec<usize>,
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

    /// That scale, with the phase that a shift of frequency brings when the origin is the middle row.
    pub(super) fn mode_factor(&self, column_frequency: usize) -> Complex64 {
        let period = self.rows.period() as f64;
        Complex64::from_polar(
            self.inverse_scale(column_frequency),
            TAU * self.rows.shift as f64 * (period - 1.0) / 2.0 / period,
        )
    }
}

/// The transforms along each axis, over the padded domain or over the data alone.
pub(super) struct Bases {
    pub time: Basis,
    pub rows: Basis,
    pub columns: Basis,
    /// In all samples.
    pub lines: usize,
    /// Those whose coefficients are held at once: all, or one slab's.
    held: usize,
}

impl Bases {
    fn new(geometry: &Geometry, batch: usize, padded: bool, by_slab: bool) -> Self {
        let [time, rows, columns] = [&geometry.time, &geometry.rows, &geometry.columns].map(|axis| axis.basis(padded));
        let lines = batch * time.points() * rows.points();
        Self { lines, held: if by_slab { rows.points() } else { lines }, time, rows, columns }
    }

    /// Floats from one column frequency to the next in a spectrum of (column frequency, line,
    /// complex, channel). An odd number of cache lines, so that the frequencies of a line do not
    /// all fall into the same sets of the cache.
    pub fn frequency_pitch(&self, width: usize) -> usize {
        ((self.held * 2 * width).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
    }
}

pub(super) struct Domain {
    pub isa: Isa,
    pub geometry: Geometry,
    pub batch: usize,
    pub layers: usize,
    /// The input is zero in the margins and the output is not wanted there, so the first and last
    /// passes cover the interior only.
    pub interior: Bases,
    pub padded: Bases,
    pub tasks: Tasks,
}

/// How a pass is divided among threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tasks {
    /// Into this many runs of lines.
    Lines(usize),
    /// Into time slabs. Each is transformed along its rows too while it is in cache.
    Slabs,
}

impl Domain {
    pub fn new(isa: Isa, geometry: Geometry, batch: usize, layers: usize, tasks: Tasks) -> Self {
        let [interior, padded] =
            [false, true].map(|padded| Bases::new(&geometry, batch, padded, tasks == Tasks::Slabs));
        Self { isa, geometry, batch, layers, interior, padded, tasks }
    }

    pub fn is_interior(&self, pass: usize) -> bool {
        pass == 0 || pass == self.layers
    }

    pub fn bases(&self, pass: usize) -> &Bases {
        if self.is_interior(pass) { &self.interior } else { &self.padded }
    }

    /// The number of tasks in each phase. Passes alternate with mixing, and come first and last.
    pub fn phases(&self) -> impl Iterator<Item = usize> {
        (0..=2 * self.layers).map(|phase| {
            if phase % 2 == 0 { self.tasks_in(phase / 2) } else { self.geometry.columns.frequencies.len() }
        })
    }

    fn tasks_in(&self, pass: usize) -> usize {
        match self.tasks {
            Tasks::Lines(tasks) => tasks,
            Tasks::Slabs => self.batch * self.bases(pass).time.points(),
        }
    }

    pub fn lines_of(&self, pass: usize, task: usize) -> Range<usize> {
        let (lines, tasks) = (self.bases(pass).lines, self.tasks_in(pass));
        lines * task / tasks..lines * (task + 1) / tasks
    }

    /// Floats in a spectrum.
    pub fn spectrum_len(&self, width: usize) -> usize {
        self.geometry.columns.frequencies.len() * self.padded.frequency_pitch(width)
    }

    /// Floats in a slab's (row frequency, part, complex, channel) coefficients at one column frequency.
    pub fn slab_len(&self, width: usize) -> usize {
        self.padded.rows.frequencies() * 4 * width
    }

    /// Floats from one column frequency to the next in the spectra that passes and mixing exchange.
    pub fn mixing_pitch(&self, bases: &Bases, width: usize) -> usize {
        match self.tasks {
            Tasks::Lines(_) => bases.frequency_pitch(width),
            Tasks::Slabs => self.batch * bases.time.points() * self.slab_len(width),
        }
    }

    /// Where a line's (column frequency, complex x channel) coefficients lie in a spectrum.
    pub fn coefficients(&self, pass: usize, width: usize, line: usize) -> Runs {
        Runs {
            start: line % self.bases(pass).held * 2 * width,
            count: self.geometry.columns.frequencies.len(),
            len: 2 * width,
            pitch: self.bases(pass).frequency_pitch(width),
        }
    }

    /// A pass's line as a padded line, and the first of its columns that the pass covers.
    pub fn padded_place(&self, pass: usize, line: usize) -> (usize, usize) {
        if !self.is_interior(pass) {
            return (line, 0);
        }
        let Geometry { time, rows, columns, .. } = &self.geometry;
        let (slab, row) = (line / rows.points, line % rows.points);
        let padded_slab = slab / time.points * time.period() + slab % time.points + time.margin;
        (padded_slab * rows.period() + row + rows.margin, columns.margin)
    }

    pub fn is_margin(&self, padded_line: usize) -> bool {
        let Geometry { time, rows, .. } = &self.geometry;
        let (slab, row) = (padded_line / rows.period() % time.period(), padded_line % rows.period());
        !(time.interior().contains(&slab) && rows.interior().contains(&row))
    }

    /// Where an interior line's row of one plane lies in (slab, plane, row, column).
    fn row_in_planes(&self, line: usize, plane: usize, planes: usize) -> Range<usize> {
        let (rows, columns) = (self.geometry.rows.points, self.geometry.columns.points);
        let start = ((line / rows * planes + plane) * rows + line % rows) * columns;
        start..start + columns
    }

    /// Writes an interior line's (column, feature) input: the planes of `input`, then the
    /// coordinates of each axis that has any, then a constant 1 if there is room for it.
    pub fn read_features(&self, input: &[f32], line: usize, features: &mut [f32]) {
        let Geometry { time, rows, columns, .. } = &self.geometry;
        let (planes, width) = (input.len() / (self.interior.lines * columns.points), features.len() / columns.points);
        for plane in 0..planes {
            features
                .chunks_exact_mut(width)
                .zip(&input[self.row_in_planes(line, plane, planes)])
                .for_each(|(cell, value)| cell[plane] = *value);
        }
        let (slab, row) =
            (time.coordinates.get(line / rows.points % time.points), rows.coordinates.get(line % rows.points));
        let mut place = planes;
        for constant in [slab, row].into_iter().flatten() {
            features.chunks_exact_mut(width).for_each(|cell| cell[place] = *constant);
            place += 1;
        }
        for (cell, column) in features.chunks_exact_mut(width).zip(&columns.coordinates) {
            cell[place] = *column;
            cell.get_mut(place + 1).into_iter().for_each(|one| *one = 1.0);
        }
    }

    /// Spreads an interior line's (column, channel) result over the planes of `output`.
    ///
    /// # Safety
    /// Nothing else may use that line of `output` meanwhile.
    pub unsafe fn write_output(&self, result: &[f32], line: usize, output: Shared) {
        let planes = &self.geometry.output_planes;
        for (channel, &plane) in planes.iter().enumerate() {
            let row = self.row_in_planes(line, plane, planes.len());
            // SAFETY: the row belongs to this line.
            let row = unsafe { output.slice(row.start, row.len()) };
            row.iter_mut().zip(result.chunks_exact(planes.len())).for_each(|(value, cell)| *value = cell[channel]);
        }
    }

    /// The reverse of [`Self::write_output`].
    pub fn read_output(&self, output: &[f32], line: usize, result: &mut [f32]) {
        let planes = &self.geometry.output_planes;
        for (channel, &plane) in planes.iter().enumerate() {
            let row = &output[self.row_in_planes(line, plane, planes.len())];
            result.chunks_exact_mut(planes.len()).zip(row).for_each(|(cell, value)| cell[channel] = *value);
        }
    }
}
