//! Streaming error metrics, in physical units, over measured channels and valid cells.
//!
//! A [`Scorer`] takes a forecast's frames one at a time into a [`Window`], and adds complete
//! windows to its totals. Memory does not grow with the number of windows. The daemon, `eval` and
//! `score` all use it.

mod fields;
mod scorer;
mod spectrum;
mod sums;
#[cfg(test)]
mod tests;
mod totals;

use serde::{Deserialize, Serialize};

pub use fields::{FieldErrors, Variety};
pub use scorer::{RECENT_WINDOWS, Scorer, Scoring, Window};
pub(crate) use sums::sum;
pub use sums::{Errors, Sums, largest_magnitude, squared_difference};

/// The errors of one channel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChannelErrors {
    /// The channel's name.
    pub name: String,
    /// Over all leads.
    #[serde(flatten)]
    pub errors: Errors,
    /// RMSE at one frame ahead, two frames ahead, and so on.
    pub rmse_by_lead: Vec<Option<f64>>,
}

/// Errors pooled over everything, for each lead and for each channel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Breakdown {
    /// Over all leads and channels.
    #[serde(flatten)]
    pub errors: Errors,
    /// RMSE at one frame ahead, two frames ahead, and so on.
    pub rmse_by_lead: Vec<Option<f64>>,
    /// The same for repeating the last frame.
    pub persistence_rmse_by_lead: Vec<Option<f64>>,
    /// The scored channels.
    pub channels: Vec<ChannelErrors>,
}

/// Every metric over the complete windows so far. `None` means that there is nothing to tell it from.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// Complete windows.
    pub windows: u64,
    /// The metrics that are plain sums over cells.
    #[serde(flatten)]
    pub breakdown: Breakdown,
    /// Norm of the error over norm of the truth for each window, then the mean.
    pub rel_l2: Option<f64>,
    /// One minus the squared error over the truth's variance across windows.
    pub r2: Option<f64>,
    /// RealPDEBench's fRMSE, for comparison with papers. It misses waves that travel downstream.
    pub realpde_frmse: Option<f64>,
    /// Its first third of shells.
    pub realpde_frmse_low: Option<f64>,
    /// Its second third.
    pub realpde_frmse_mid: Option<f64>,
    /// Its last third.
    pub realpde_frmse_high: Option<f64>,
    /// Mean absolute error of the turbulent kinetic energy; needs channels `u` and `v`.
    pub ke_error: Option<f64>,
    /// Mean magnitude of the spectrum in time of the error summed over cells and channels.
    pub frequency_error: Option<f64>,
    /// Mean absolute error of window-mean values at the probes.
    pub mvpe: Option<f64>,
    /// Each channel's errors in each window, averaged over the windows.
    pub fields: Vec<FieldErrors>,
}

/// A mean of however many values there turn out to be.
#[derive(Debug, Default, Clone, Copy)]
struct Mean {
    sum: f64,
    count: f64,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1.0;
    }

    fn get(self) -> Option<f64> {
        ratio(self.sum, self.count)
    }
}

pub(crate) fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}
