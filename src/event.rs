//! What a run reports. The same events go to the terminal, `--json`, zenoh and the recording.

use std::path::PathBuf;

use serde::Serialize;

use crate::metrics::{Breakdown, Errors};
use crate::monitor::{Findings, Score};

/// One report. As JSON, its kind is under the key `event`.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Every source listens.
    Ready(Ready),
    /// A window is complete.
    Score(Score),
    /// Something has gone wrong, or has come right again.
    Alert(Alert),
    /// Something worth knowing that is not a new alert.
    Notice {
        /// In plain words.
        message: String,
    },
    /// How the run is going; twice a second.
    Status(Box<Status>),
    /// The whole run; always last.
    Summary(Box<Summary>),
}

impl Event {
    /// Every value of the key `event`.
    pub const KINDS: [&str; 6] = ["ready", "score", "alert", "notice", "status", "summary"];

    /// This event's place in [`Self::KINDS`].
    pub fn kind_index(&self) -> usize {
        match self {
            Self::Ready(_) => 0,
            Self::Score(_) => 1,
            Self::Alert(_) => 2,
            Self::Notice { .. } => 3,
            Self::Status(_) => 4,
            Self::Summary(_) => 5,
        }
    }

    /// The event as one line of JSON, written once for all outputs.
    pub fn encode(self) -> Encoded {
        Encoded { json: serde_json::to_string(&self).expect("events have only text keys"), event: self }
    }
}

/// An event and its JSON.
#[derive(Debug)]
pub struct Encoded {
    /// The event.
    pub event: Event,
    /// One line, without its end.
    pub json: String,
}

/// The start of a run.
#[derive(Debug, Clone, Serialize)]
pub struct Ready {
    /// This run's folder, unless recording is off.
    #[serde(serialize_with = "path_as_text")]
    pub recording: Option<PathBuf>,
    /// The address of the live page. This version serves none.
    pub web: Option<String>,
    /// Where the model runs.
    pub device: String,
    /// The model file's SHA-256.
    pub model_sha256: String,
    /// Where zenoh listens.
    pub listen: Vec<String>,
    /// The prefix of the keys that the run publishes on, if it does.
    pub publishes: Option<String>,
}

fn path_as_text<S: serde::Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}

/// The start or the end of an episode.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Alert {
    /// What it is about.
    pub kind: AlertKind,
    /// Whether it starts or ends.
    pub state: AlertState,
    /// The latest frame number from the source, if there has been one.
    pub frame: Option<i64>,
    /// The source concerned, if it is about one.
    pub source: Option<String>,
    /// In plain words.
    pub message: String,
}

/// What an alert is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    /// Messages cannot be used, or the model gives no usable forecast from them.
    Data,
    /// A source sends nothing.
    Silence,
    /// Frames are not being recorded.
    Disk,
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

/// What a source is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceState {
    /// Usable frames arrive.
    Receiving,
    /// Nothing is connected: no zenoh peer, or no serial port.
    NoPeer,
    /// Something is connected, and sends nothing.
    NoData,
    /// Something arrives, and none of it can be used.
    BadPayload,
}

/// One source's state and counts.
#[derive(Debug, Clone, Serialize)]
pub struct SourceStatus {
    /// Its name.
    pub name: String,
    /// What it is doing.
    pub state: SourceState,
    /// Frames a second, lately.
    pub rate_hz: f64,
    /// Frames that fit the rig, repeats included.
    pub frames_received: u64,
    /// Frame numbers that never arrived.
    pub frames_lost: u64,
    /// Messages that were damaged, oversized or of the wrong shape.
    pub bad_messages: u64,
}

/// Counts over all sources and queues.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Traffic {
    /// Frames that fit the rig, repeats included.
    pub frames_received: u64,
    /// Those of them that are in the recording.
    pub frames_recorded: u64,
    /// Those that came after the recording had reached its limit of size.
    pub frames_over_limit: u64,
    /// Messages that were damaged, oversized or of the wrong shape.
    pub bad_messages: u64,
    /// What each full queue had to drop.
    pub dropped: Dropped,
    /// Each source.
    pub sources: Vec<SourceStatus>,
}

/// Items dropped at each bounded queue.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Dropped {
    /// Frames and events that the disk was too slow for.
    pub recorder: u64,
    /// Messages that scoring was too slow for. Frames among them are recorded all the same.
    pub monitor: u64,
    /// Forecasts and events that zenoh was too slow for.
    pub publisher: u64,
    /// Events that the reader of standard output was too slow for.
    pub output: u64,
}

/// A snapshot of a run.
#[derive(Debug, Clone, Serialize)]
pub struct Status {
    /// Since the start.
    pub seconds: f64,
    /// Since the last score; `None` before the first.
    pub seconds_since_score: Option<f64>,
    /// What a forecast takes, lately.
    pub forecast_ms: f64,
    /// Frames, messages and drops.
    #[serde(flatten)]
    pub traffic: Traffic,
    /// Frame numbers that never arrived.
    pub frames_lost: u64,
    /// Complete windows.
    pub windows: u64,
    /// Windows that the model was too slow for.
    pub windows_skipped: u64,
    /// The errors of the whole run.
    #[serde(flatten)]
    pub errors: Errors,
    /// The errors of the latest windows.
    pub recent: Breakdown,
}

/// A finished run.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    /// How long it took.
    pub seconds: f64,
    /// Frames, messages and drops.
    #[serde(flatten)]
    pub traffic: Traffic,
    /// All that `eval` gives, with the faults of numbering summed over all sources.
    #[serde(flatten)]
    pub findings: Findings,
}
