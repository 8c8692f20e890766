//! What a monitor has found.

use serde::Serialize;

use super::RivalErrors;
use crate::adapt::AdaptedErrors;
use crate::frame::SequenceCounts;
use crate::metrics::{Breakdown, Errors, Report};
use crate::model::Rounding;

/// What became of the windows that are not among the complete ones, and of unusable frames.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct WindowCounts {
    /// Never forecast, because the model was behind.
    pub windows_skipped: u64,
    /// Forecast, but not all of their frames arrived.
    pub windows_incomplete: u64,
    /// The model gave no usable forecast.
    pub windows_failed: u64,
    /// Complete, but forecast only after their frames had arrived.
    pub windows_late: u64,
    /// Frames with a channel that had no valid value. Each counts as a gap.
    pub frames_withheld: u64,
}

/// All that the monitor has found.
#[derive(Debug, Clone, Serialize)]
pub struct Findings {
    /// Over all complete windows.
    #[serde(flatten)]
    pub report: Report,
    /// Over the same windows, if the forecasts were adapted.
    #[serde(flatten)]
    pub adapted: Option<AdaptedErrors>,
    /// The simple forecasts that a model has to beat, over the same windows.
    pub rivals: Vec<RivalErrors>,
    /// Over the latest complete windows.
    pub recent: Breakdown,
    /// Over the frames that did arrive for incomplete windows.
    pub incomplete: Errors,
    /// What rounding has changed, if the model ran in bf16.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bf16: Option<Rounding>,
    /// The other windows.
    #[serde(flatten)]
    pub counts: WindowCounts,
    /// Faults in the numbering of the frames.
    #[serde(flatten)]
    pub sequence: SequenceCounts,
}
