//! The start or the end of an episode in which something is wrong.

use serde::Serialize;

use crate::frame::Region;

/// One end of an episode.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Alert {
    /// What it is about.
    pub kind: AlertKind,
    /// Whether it starts or ends.
    pub state: AlertState,
    /// The frame at which it was found, if there has been one.
    pub frame: Option<i64>,
    /// The source concerned, if it is about one.
    pub source: Option<String>,
    /// In plain words.
    pub message: String,
    /// For the start of a drift.
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
}

impl Alert {
    /// An episode begins.
    pub fn raised(kind: AlertKind, frame: Option<i64>, message: impl Into<String>) -> Self {
        Self { kind, state: AlertState::Raised, frame, source: None, message: message.into(), diagnosis: None }
    }

    /// It is over.
    pub fn cleared(kind: AlertKind, frame: Option<i64>, message: impl Into<String>) -> Self {
        Self { state: AlertState::Cleared, ..Self::raised(kind, frame, message) }
    }
}

/// What an alert is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum AlertKind {
    /// The model's error has changed from its baseline.
    Drift,
    /// The model is worse than repeating the last frame.
    #[value(alias = "no-skill")]
    NoSkill,
    /// Messages or frames are unsound, or the model gives no usable forecast from them.
    Data,
    /// A source sends nothing.
    Silence,
    /// This machine does not keep up.
    Lag,
    /// Frames are not being recorded, or soon will not be.
    Disk,
}

impl AlertKind {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        ["drift", "no_skill", "data", "silence", "lag", "disk"][self as usize]
    }
}

/// Which end of an episode an alert is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertState {
    /// It has begun.
    Raised,
    /// It is over.
    Cleared,
}

/// What has drifted.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Diagnosis {
    /// The first frame of the window at which it most likely began.
    pub since: i64,
    /// The kind of signal that showed it best.
    pub signal: &'static str,
    /// The RMSE since then, over the baseline's.
    pub rmse_ratio: f64,
    /// The channel that changed most.
    pub channel: String,
    /// `low`, `mid` or `high`: the band that rose most.
    pub band: &'static str,
    /// The part of the grid that changed most.
    pub region: Region,
}

/// Turns a condition that is checked again and again into one alert an episode.
#[derive(Debug, Default)]
pub struct Latch {
    raised: bool,
}

impl Latch {
    /// Whether an episode is open.
    pub fn is_raised(&self) -> bool {
        self.raised
    }

    /// `fault` says what is wrong now, if anything, and `recovery` what to say when nothing is any more.
    pub fn update(
        &mut self,
        kind: AlertKind,
        frame: Option<i64>,
        fault: Option<String>,
        recovery: &str,
    ) -> Option<Alert> {
        match (std::mem::replace(&mut self.raised, fault.is_some()), fault) {
            (false, Some(message)) => Some(Alert::raised(kind, frame, message)),
            (true, None) => Some(Alert::cleared(kind, frame, recovery)),
            _ => None,
        }
    }
}
