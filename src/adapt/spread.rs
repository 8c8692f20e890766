//! Intervals for one channel: each cell's running mean absolute error at each lead, times a factor for that lead.
//!
//! The factor rises when too few values are covered and falls when too many are, as in adaptive conformal inference
//! (Gibbs and Candès 2021), so the long-run coverage is the stated one whatever the errors' distribution.

use ndarray::{Array1, Array2};

use super::{State, or_zero};
use crate::kernels::vectorised;
use crate::metrics::sum;

/// In windows.
const MEMORY: f32 = 24.0;
/// A cell starts at its plane's mean, as if it had shown that for this many windows.
const PRIOR: f32 = 3.0;
const UNKNOWN: f32 = -1.0;
/// A plane of this many values tells its coverage well enough to be followed at the full rate.
const MANY: f32 = 900.0;

pub(super) struct Spread {
    coverage: f32,
    /// (lead, cell).
    sizes: Array2<f32>,
    /// For each lead, the logarithm of the factor over that for normal errors.
    stretches: Array1<f32>,
    /// For each lead.
    windows: Array1<f32>,
    errors: Vec<f32>,
}

impl Spread {
    pub fn new(coverage: f32, leads: usize, cells: usize) -> Self {
        let (stretches, windows) = (Array1::zeros(leads), Array1::zeros(leads));
        Self {
            coverage,
            sizes: Array2::from_elem((leads, cells), UNKNOWN),
            stretches,
            windows,
            errors: vec![0.0; cells],
        }
    }

    /// The half widths at one lead; NaN where no error has been seen.
    pub fn write(&self, lead: usize, widths: &mut [f32]) {
        // Pólya's approximation of the normal quantile, over the mean absolute value.
        let normal = std::f32::consts::FRAC_PI_2 * (-(1.0 - self.coverage.powi(2)).ln()).sqrt();
        let (factor, sizes) =
            (normal * self.stretches[lead].exp(), self.sizes.row(lead).to_slice().expect("contiguous"));
        vectorised!(for (width, &size) in widths.iter_mut().zip(sizes) {
            *width = if size < 0.0 { f32::NAN } else { factor * size };
        });
    }

    /// Takes a forecast, its truth, and the share of the values that its intervals covered.
    pub fn learn(&mut self, lead: usize, forecast: &[f32], truth: &[f32], covered: Option<f32>) {
        let (errors, sizes) = (&mut self.errors, self.sizes.row_mut(lead).into_slice().expect("contiguous"));
        self.windows[lead] = (self.windows[lead] + 1.0).clamp(1.0, MEMORY - PRIOR);
        let rate = (PRIOR + self.windows[lead]).recip();
        let values = vectorised!(follow(sizes, errors, [forecast, truth], rate));
        let miss = covered.map_or(0.0, |covered| self.coverage - covered);
        self.stretches[lead] = (self.stretches[lead] + (values / MANY).sqrt().clamp(0.1, 1.0) * miss).clamp(-5.0, 5.0);
    }

    pub fn state(&mut self) -> State<'_> {
        vec![
            ("sizes", self.sizes.view_mut().into_dyn()),
            ("stretches", self.stretches.view_mut().into_dyn()),
            ("windows", self.windows.view_mut().into_dyn()),
        ]
    }
}

/// Moves the sizes towards the errors, and returns how many of those there are.
#[inline(always)]
fn follow(sizes: &mut [f32], errors: &mut [f32], [forecast, truth]: [&[f32]; 2], rate: f32) -> f32 {
    let mut values = 0u32;
    for ((error, forecast), truth) in errors.iter_mut().zip(forecast).zip(truth) {
        *error = (forecast - truth).abs();
        values += u32::from(!error.is_nan());
    }
    let mean = (sum(errors, |error| or_zero(error).into()) / f64::from(values)) as f32;
    for (size, &error) in sizes.iter_mut().zip(&*errors) {
        let before = if *size < 0.0 { mean } else { *size };
        // A spike must not widen its cell's interval for long.
        let most = 4.0 * if before > mean { before } else { mean };
        let after = before + rate * (if error < most { error } else { most } - before);
        *size = if error.is_nan() { *size } else { after };
    }
    values as f32
}
