//! The spectral convolution of Li et al. (arXiv 2010.08895), in plain candle.
//!
//! Few modes are kept and the padded sizes are awkward, so each axis's transform is a product with
//! a table. That form needs no FFT and no complex type, runs on any device, and differentiates.

use std::f64::consts::TAU;

use candle_core::{Device, Module, Result, Tensor};

use crate::kernels::{self, Geometry};

/// Real and imaginary parts.
struct Complex(Tensor, Tensor);

impl Complex {
    fn map(&self, f: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self(f(&self.0)?, f(&self.1)?))
    }

    /// Any product that is linear in both factors.
    fn product(&self, other: &Self, times: impl Fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Self> {
        let real = (times(&self.0, &other.0)? - times(&self.1, &other.1)?)?;
        Ok(Self(real, (times(&self.0, &other.1)? + times(&self.1, &other.0)?)?))
    }
}

/// Applies a (new, old) table along one axis of `x`.
fn along(axis: usize, table: &Tensor, x: &Tensor) -> Result<Tensor> {
    let mut shape = x.dims().to_vec();
    let batched = x.reshape((shape[..axis].iter().product::<usize>(), shape[axis], ()))?;
    shape[axis] = table.dim(0)?;
    table.broadcast_left(batched.dim(0)?)?.matmul(&batched)?.reshape(shape)
}

/// The discrete Fourier transform along one axis, to the kept frequencies and back.
struct Dft {
    forward: Complex,
    inverse: Complex,
}

impl Dft {
    fn new(axis: &kernels::Axis, inverse_scale: impl Fn(usize) -> f64, device: &Device) -> Result<Self> {
        let period = axis.period();
        let table = |shift: i64, entry: &dyn Fn(usize, f64) -> f64| {
            let angle = |k: i64, n: usize| TAU * (k + shift) as f64 * n as f64 / period as f64;
            let entries = axis
                .frequencies
                .iter()
                .enumerate()
                .flat_map(|(row, &k)| (0..period).map(move |n| entry(row, angle(k, n)) as f32));
            Tensor::from_iter(entries, device)?.reshape(((), period))
        };
        let inverse = Complex(
            table(axis.shift, &|row, angle| inverse_scale(row) * angle.cos())?,
            table(axis.shift, &|row, angle| inverse_scale(row) * angle.sin())?,
        );
        Ok(Self {
            forward: Complex(table(0, &|_, angle| angle.cos())?, table(0, &|_, angle| -angle.sin())?),
            inverse: inverse.map(|part| part.t()?.contiguous())?,
        })
    }
}

/// Maps (batch, time, row, column, channel) on the padded domain to the same.
pub(super) struct SpectralConv {
    time: Dft,
    rows: Dft,
    columns: Dft,
    /// (mode, complex, input, output)
    weights: Tensor,
}

impl SpectralConv {
    pub fn new(geometry: &Geometry, weights: Tensor) -> Result<Self> {
        let device = weights.device();
        Ok(Self {
            time: Dft::new(&geometry.time, |_| 1.0, device)?,
            rows: Dft::new(&geometry.rows, |_| 1.0, device)?,
            columns: Dft::new(&geometry.columns, |frequency| geometry.inverse_scale(frequency), device)?,
            weights,
        })
    }

    /// Multiplies each mode's channels by that mode's matrix.
    fn mix(&self, spectrum: &Complex) -> Result<Complex> {
        let (batch, time, rows, columns, channels) = spectrum.0.dims5()?;
        let by_mode =
            spectrum.map(|part| part.permute((3, 1, 2, 0, 4))?.contiguous()?.reshape(((), batch, channels)))?;
        let weights =
            Complex(self.weights.get_on_dim(1, 0)?, self.weights.get_on_dim(1, 1)?).map(Tensor::contiguous)?;
        let mixed = by_mode.product(&weights, Tensor::matmul)?;
        mixed.map(|part| part.reshape((columns, time, rows, batch, ()))?.permute((3, 1, 2, 0, 4))?.contiguous())
    }
}

impl Module for SpectralConv {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let z = self.columns.forward.map(|table| along(3, table, x))?;
        let z = self.rows.forward.product(&z, |table, z| along(2, table, z))?;
        let z = self.time.forward.product(&z, |table, z| along(1, table, z))?;
        let z = self.mix(&z)?;
        let z = self.time.inverse.product(&z, |table, z| along(1, table, z))?;
        let z = self.rows.inverse.product(&z, |table, z| along(2, table, z))?;
        // The real part alone: as in an inverse real FFT, which drops what is imaginary at zero
        // and Nyquist frequency.
        along(3, &self.columns.inverse.0, &z.0)? - along(3, &self.columns.inverse.1, &z.1)?
    }
}

/// The coordinates that a network is told, as (time, row, column, coordinate).
pub(super) fn coordinates(geometry: &Geometry, device: &Device) -> Result<Tensor> {
    let axes = [&geometry.time, &geometry.rows, &geometry.columns];
    let mut planes = Vec::new();
    for (index, axis) in axes.iter().enumerate().filter(|(_, axis)| !axis.coordinates.is_empty()) {
        let mut shape = [1; 3];
        shape[index] = axis.points;
        planes
            .push(Tensor::from_slice(&axis.coordinates, &shape, device)?.broadcast_as(&axes.map(|axis| axis.points))?);
    }
    Tensor::stack(&planes, 3)
}
