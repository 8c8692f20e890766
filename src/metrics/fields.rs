//! Multiphysics Bench's view of the errors: for each field and window, and then the mean over the windows.

use serde::Serialize;

use super::totals::Spread;
use super::{Mean, Sums, ratio};
use crate::kernels::vectorised;

/// A model whose output varies by less than this share of the truth's variation has collapsed.
const COLLAPSED: f64 = 0.1;
const LEAST_WINDOWS: usize = 4;

/// The means of one field's errors, each as in [`super::Errors`].
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs, reason = "named as there")]
pub struct FieldErrors {
    pub name: String,
    pub rmse: Option<f64>,
    pub rel_l2: Option<f64>,
    pub max_error: Option<f64>,
    pub brmse: Option<f64>,
    pub frmse_low: Option<f64>,
    pub frmse_mid: Option<f64>,
    pub frmse_high: Option<f64>,
    /// See [`Variety::share`].
    pub variety: Option<f64>,
    /// Whether the model gives nearly the same for every input.
    pub collapsed: bool,
}

/// How much one field varies over the windows, in the model's output and in truth.
#[derive(Clone, Default)]
pub struct Variety {
    spreads: Option<[Spread; 2]>,
    windows: usize,
}

impl Variety {
    /// Takes the next window's output and truth.
    pub fn add(&mut self, planes: [&[f32]; 2]) {
        let spreads = self.spreads.get_or_insert_with(|| planes.map(|plane| Spread::new(plane.len())));
        spreads.iter_mut().zip(planes).for_each(|(spread, plane)| vectorised!(spread.add(0, plane)));
        self.windows += 1;
    }

    /// The output's deviation from each cell's mean, over the truth's.
    pub fn share(&self) -> Option<f64> {
        let [output, truth] = self.spreads.as_ref().filter(|_| self.windows >= LEAST_WINDOWS)?;
        ratio(output.squares, truth.squares).map(f64::sqrt)
    }

    /// Whether the output hardly changes, though the truth does.
    pub fn has_collapsed(&self) -> bool {
        self.share().is_some_and(|share| share < COLLAPSED)
    }
}

#[derive(Clone, Default)]
pub(super) struct FieldTotals {
    means: [Mean; 7],
    pub variety: Variety,
}

impl FieldTotals {
    /// Takes one window's sums over this field.
    pub fn add(&mut self, sums: Sums) {
        let (own, relative) = (sums.errors(), ratio(sums.squares, sums.truth_squares).map(f64::sqrt));
        let all = [own.rmse, relative, own.max_error, own.brmse, own.frmse_low, own.frmse_mid, own.frmse_high];
        self.means.iter_mut().zip(all).for_each(|(mean, value)| value.into_iter().for_each(|value| mean.add(value)));
    }

    pub fn errors(&self, name: &str) -> FieldErrors {
        let [rmse, rel_l2, max_error, brmse, frmse_low, frmse_mid, frmse_high] = self.means.map(Mean::get);
        let (variety, collapsed) = (self.variety.share(), self.variety.has_collapsed());
        FieldErrors {
            name: name.into(),
            rmse,
            rel_l2,
            max_error,
            brmse,
            frmse_low,
            frmse_mid,
            frmse_high,
            variety,
            collapsed,
        }
    }
}
