//! Multiphysics Bench's view of the errors: for each field and window, and then the mean over the windows.

use serde::Serialize;

use super::{Mean, Sums, ratio, squared_difference};

/// A model whose output varies by less than this share of the truth's variation has collapsed.
const COLLAPSED: f64 = 0.1;
const LEAST_PAIRS: usize = 3;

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

/// How much one field changes from one window to the next, in the model's output and in truth.
#[derive(Clone, Default)]
pub struct Variety {
    before: [Vec<f32>; 2],
    mean_squares: [f64; 2],
    pairs: usize,
}

impl Variety {
    /// Takes the next window's output and truth.
    pub fn add(&mut self, planes: [&[f32]; 2]) {
        self.pairs += usize::from(!self.before[0].is_empty());
        for ((before, sum), now) in self.before.iter_mut().zip(&mut self.mean_squares).zip(planes) {
            let (values, squares) = squared_difference(before, now);
            *sum += ratio(squares, values).unwrap_or(0.0);
            now.clone_into(before);
        }
    }

    /// The output's change over the truth's.
    pub fn share(&self) -> Option<f64> {
        ratio(self.mean_squares[0], self.mean_squares[1]).map(f64::sqrt).filter(|_| self.pairs >= LEAST_PAIRS)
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
