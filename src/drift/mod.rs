//! Telling a changed error from a usual one, and a bad measurement from a bad model.
//!
//! Each scored window becomes some 150 signals (`signals`). A [`Learner`] makes a [`Baseline`] of
//! how they behave when all is well, and a [`Detector`] holds later windows against it, by the test in
//! `scan`. Nothing here reads a clock, so a replay gives the same alerts at the same frames.

mod baseline;
mod detector;
mod diagnosis;
mod learner;
mod quality;
mod scan;
mod signals;
mod skill;

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
pub use baseline::{Baseline, Conditions};
pub use detector::{Change, Detector};
pub use learner::Learner;
pub use quality::{Inspector, Quality, Received};
pub use signals::Observation;
pub use skill::Skill;

/// How readily drift is reported.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sensitivity {
    /// The least mean time between false alarms, over all signals together.
    pub false_alarm_hours: f64,
    /// An error that has risen by less than this share is never reported.
    pub smallest_rise: f64,
}

impl Default for Sensitivity {
    fn default() -> Self {
        Self { false_alarm_hours: 4.0, smallest_rise: 0.05 }
    }
}

impl Sensitivity {
    /// This, with whatever is given in its place.
    pub fn with(self, false_alarm_hours: Option<f64>, smallest_rise: Option<f64>) -> Result<Self> {
        let false_alarm_hours = false_alarm_hours.unwrap_or(self.false_alarm_hours);
        let smallest_rise = smallest_rise.unwrap_or(self.smallest_rise);
        if !(1e-6..=1e6).contains(&false_alarm_hours) {
            bail!("`false_alarm_hours` is {false_alarm_hours}, and must be from 0.000001 to 1000000");
        } else if !(0.0..=3.0).contains(&smallest_rise) {
            bail!("`smallest_rise` is {smallest_rise}, and must be a share from 0 to 3, such as 0.1 for 10 %");
        }
        Ok(Self { false_alarm_hours, smallest_rise })
    }
}
