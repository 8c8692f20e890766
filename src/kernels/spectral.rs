//! The part of a spectral convolution that follows the transform along columns.
//!
//! Column frequencies are independent of each other from here on, so each is one parallel task:
//! transform along rows and time, mix the channels of each mode, and transform back. The adjoint is
//! the same three steps, with each mode's weights conjugated and transposed.

use ndarray::Axis;
use num_complex::{Complex32, Complex64};

use super::basis::{matrix, matrix_mut};
use super::domain::{Bases, Domain, Tasks};
use super::matmul::matmul_in;
use super::mode::Mode;
use super::pairs::pack;
use super::{Buffer, Precision, Start, matmul};
use crate::error::Result;

/// One column frequency of one convolution.
#[derive(Clone, Copy)]
pub(super) struct Convolution<'a> {
    pub domain: &'a Domain,
    pub frequency: usize,
    /// Of all frequencies, as (mode, real or imaginary, input, output): the order that they are read in.
    pub weights: &'a [f32],
    /// In bf16, each weight's real and imaginary part are a pair.
    pub precision: Precision,
    pub inputs: usize,
    pub outputs: usize,
}

impl<'a> Convolution<'a> {
    /// Each mode on its way in and on its way out, and its weights.
    fn modes(self) -> impl Iterator<Item = (Mode, Mode, &'a [f32])> {
        let (time, rows) = (&self.domain.geometry.time, &self.domain.geometry.rows);
        let (reach, first) = (rows.reach(), self.frequency * time.frequencies.len() * rows.frequencies.len());
        let pairs = time.frequencies.iter().flat_map(move |&t| {
            rows.frequencies.iter().map(move |&r| (Mode::new(t, r, reach), Mode::new(t, r + rows.shift, reach)))
        });
        let len = self.precision.floats_for(2 * self.inputs * self.outputs);
        pairs.zip(self.weights[first * len..].chunks_exact(len)).map(|((from, to), weights)| (from, to, weights))
    }

    fn factor(self) -> Complex32 {
        let Complex64 { re, im } = self.domain.geometry.mode_factor(self.frequency);
        Complex32::new(re as f32, im as f32)
    }
}

/// One thread's working memory.
pub(super) struct Mixer {
    time_reach: usize,
    row_reach: usize,
    /// (time, row frequency, part, complex, channel)
    slabs: Buffer,
    /// (sample, time frequency, part, row frequency, part, complex, channel), before and after a step.
    spectra: [Buffer; 2],
    /// One mode of each sample, as the real matrix `[re, -im; im, re]`.
    mode: Buffer,
    /// The same in bf16.
    pairs: Buffer,
    product: Buffer,
    adjoint_weights: Buffer,
}

impl Mixer {
    pub fn new(domain: &Domain, width: usize) -> Result<Self> {
        let (time_reach, row_reach) = (domain.geometry.time.reach(), domain.geometry.rows.reach());
        let spectrum = || Buffer::zeroed(domain.batch * time_reach * row_reach * 8 * width);
        Ok(Self {
            time_reach,
            row_reach,
            slabs: Buffer::zeroed(domain.geometry.time.period() * row_reach * 4 * width)?,
            spectra: [spectrum()?, spectrum()?],
            mode: Buffer::zeroed(domain.batch * 4 * width)?,
            pairs: Buffer::zeroed(domain.batch * 2 * width)?,
            product: Buffer::zeroed(domain.batch * 2 * width)?,
            adjoint_weights: Buffer::zeroed(2 * width * width)?,
        })
    }

    /// Floats in one sample's spectrum.
    fn spectrum_len(&self, width: usize) -> usize {
        self.time_reach * self.row_reach * 8 * width
    }

    /// Transforms (sample, time, row, complex, channel) `signals`, which it overwrites. If passes go by slab, they
    /// have done the rows.
    pub fn analyse(&mut self, domain: &Domain, bases: &Bases, signals: &mut [f32], width: usize) {
        let (slab, len) = (domain.slab_len(width), self.spectrum_len(width));
        let samples = signals.chunks_exact_mut(Self::sample_len(domain, bases, width));
        for (spectrum, signals) in self.spectra[0].chunks_exact_mut(len).zip(samples).take(domain.batch) {
            let slabs = if domain.tasks == Tasks::Slabs {
                signals
            } else {
                let signals = signals.chunks_exact_mut(bases.rows.points() * 2 * width);
                for (slab, signal) in self.slabs.chunks_exact_mut(slab).zip(signals) {
                    bases.rows.analyse(domain.isa, signal, matrix_mut(slab, self.row_reach, 4 * width));
                }
                &mut self.slabs[..bases.time.points() * slab]
            };
            bases.time.analyse(domain.isa, slabs, matrix_mut(spectrum, self.time_reach, 2 * slab));
        }
    }

    /// The transpose of [`Self::analyse`].
    pub fn synthesise(&mut self, domain: &Domain, bases: &Bases, signals: &mut [f32], width: usize) {
        let (slab, len) = (domain.slab_len(width), self.spectrum_len(width));
        let samples = signals.chunks_exact_mut(Self::sample_len(domain, bases, width));
        for (spectrum, signals) in self.spectra[0].chunks_exact(len).zip(samples).take(domain.batch) {
            let spectrum = matrix(spectrum, self.time_reach, 2 * slab);
            if domain.tasks == Tasks::Slabs {
                bases.time.synthesise(domain.isa, spectrum, signals);
                continue;
            }
            bases.time.synthesise(domain.isa, spectrum, &mut self.slabs[..bases.time.points() * slab]);
            let signals = signals.chunks_exact_mut(bases.rows.points() * 2 * width);
            for (slab, signal) in self.slabs.chunks_exact(slab).zip(signals) {
                bases.rows.synthesise(domain.isa, matrix(slab, self.row_reach, 4 * width), signal);
            }
        }
    }

    fn sample_len(domain: &Domain, bases: &Bases, width: usize) -> usize {
        bases.time.points()
            * if domain.tasks == Tasks::Slabs { domain.slab_len(width) } else { bases.rows.points() * 2 * width }
    }

    /// Multiplies each mode by its weights. Each mode's matrix goes to `kept`, if that is not empty.
    pub fn mix(&mut self, convolution: Convolution, kept: &mut [f32]) {
        let (Convolution { domain, precision, inputs, outputs, .. }, factor) = (convolution, convolution.factor());
        let (rows, depth) = (2 * domain.batch, precision.floats_for(2 * inputs));
        let mut kept = kept.chunks_exact_mut(domain.batch * 4 * inputs);
        self.begin_step(domain, outputs);
        for (from, to, weights) in convolution.modes() {
            self.gather(domain, from, factor, inputs);
            kept.next().into_iter().for_each(|kept| kept.copy_from_slice(&self.mode[..kept.len()]));
            let mut mode = &self.mode;
            if precision == Precision::Bf16 {
                pack(domain.isa, &mut self.pairs, &mode[..rows * 2 * inputs], 2 * inputs);
                mode = &self.pairs;
            }
            let (a, b) = (matrix(mode, rows, depth), matrix(weights, depth, outputs));
            matmul_in(precision, domain.isa, matrix_mut(&mut self.product, rows, outputs), Start::Zero, a, b);
            self.scatter(domain, to, Complex32::ONE, outputs);
        }
        self.spectra.swap(0, 1);
    }

    /// Carries a gradient back through [`Self::mix`], and writes that of this frequency's weights.
    pub fn mix_backwards(&mut self, convolution: Convolution, kept: &[f32], of_weights: &mut [f32]) {
        let (Convolution { domain, inputs, outputs, .. }, factor) = (convolution, convolution.factor().conj());
        let (isa, rows) = (domain.isa, 2 * domain.batch);
        let stored = kept.chunks_exact(rows * 2 * inputs).zip(of_weights.chunks_exact_mut(2 * inputs * outputs));
        self.begin_step(domain, inputs);
        for ((from, to, weights), (kept, of_weights)) in convolution.modes().zip(stored) {
            self.gather(domain, to, Complex32::ONE, outputs);
            let gradient = matrix(&self.mode, rows, 2 * outputs);
            let (as_product, _) = gradient.split_at(Axis(1), outputs);
            matmul(
                isa,
                matrix_mut(of_weights, 2 * inputs, outputs),
                Start::Zero,
                matrix(kept, rows, 2 * inputs).t(),
                as_product,
            );

            let parts =
                self.adjoint_weights.chunks_exact_mut(inputs * outputs).zip(weights.chunks_exact(inputs * outputs));
            for ((adjoint, part), sign) in parts.zip([1.0, -1.0]) {
                for (output, row) in adjoint.chunks_exact_mut(inputs).enumerate() {
                    row.iter_mut()
                        .zip(part.chunks_exact(outputs))
                        .for_each(|(value, weights)| *value = sign * weights[output]);
                }
            }
            matmul(
                isa,
                matrix_mut(&mut self.product, rows, inputs),
                Start::Zero,
                gradient,
                matrix(&self.adjoint_weights, 2 * outputs, inputs),
            );
            self.scatter(domain, from, factor, inputs);
        }
        self.spectra.swap(0, 1);
    }

    /// Maps the channels by a real (channel, any) matrix, which is cheap while the data is a few modes.
    pub fn map_channels(&mut self, domain: &Domain, map: &[f32], width: usize) {
        let (rows, [from, to]) = (domain.batch * self.spectrum_len(1), &mut self.spectra);
        matmul(
            domain.isa,
            matrix_mut(to, rows, map.len() / width),
            Start::Zero,
            matrix(from, rows, width),
            matrix(map, width, map.len() / width),
        );
        self.spectra.swap(0, 1);
    }

    fn begin_step(&mut self, domain: &Domain, width: usize) {
        let len = domain.batch * self.spectrum_len(width);
        self.spectra[1][..len].fill(0.0);
    }

    fn gather(&mut self, domain: &Domain, mode: Mode, factor: Complex32, width: usize) {
        let len = self.spectrum_len(width);
        for sample in 0..domain.batch {
            mode.gather(
                domain.isa,
                factor,
                &self.spectra[0][sample * len..],
                &mut self.mode[sample * 4 * width..][..4 * width],
            );
        }
    }

    fn scatter(&mut self, domain: &Domain, mode: Mode, factor: Complex32, width: usize) {
        let len = self.spectrum_len(width);
        for sample in 0..domain.batch {
            mode.scatter(
                domain.isa,
                factor,
                &self.product[sample * 2 * width..][..2 * width],
                &mut self.spectra[1][sample * len..],
            );
        }
    }
}
