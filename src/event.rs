//! What a run reports. The same events go to the terminal, `--json`, zenoh and the recording.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::adapt::AdaptedErrors;
use crate::alert::{Alert, AlertKind};
use crate::control::{Control, Label};
use crate::metrics::{Breakdown, Errors};
use crate::monitor::{BaselineStatus, Findings, Score};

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
    /// A person has given a command.
    Control(Control),
    /// Another network gives the published forecasts.
    Swap(Swap),
    /// How the run is going; twice a second.
    Status(Box<Status>),
    /// The whole run; always last.
    Summary(Box<Summary>),
}

impl Event {
    /// Every value of the key `event`.
    pub const KINDS: [&str; 8] = ["ready", "score", "alert", "notice", "status", "summary", "control", "swap"];

    /// This event's place in [`Self::KINDS`].
    pub fn kind_index(&self) -> usize {
        match self {
            Self::Ready(_) => 0,
            Self::Score(_) => 1,
            Self::Alert(_) => 2,
            Self::Notice { .. } => 3,
            Self::Status(_) => 4,
            Self::Summary(_) => 5,
            Self::Control(_) => 6,
            Self::Swap(_) => 7,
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
    /// The address of the live page, if there is one, without its token.
    pub web: Option<String>,
    /// The baseline's file. Without one, the start of the run is used.
    #[serde(serialize_with = "path_as_text")]
    pub baseline: Option<PathBuf>,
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

/// A change of the serving network.
#[derive(Debug, Clone, Serialize)]
pub struct Swap {
    /// The first frame that the new one has forecast.
    pub frame: i64,
    /// Its file.
    pub model: String,
    /// That file's SHA-256.
    pub model_sha256: String,
    /// Whether it is the model that the run began with.
    pub is_frozen: bool,
    /// Why.
    pub cause: SwapCause,
    /// In plain words.
    pub message: String,
}

/// Why another network serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SwapCause {
    /// It was clearly better in shadow.
    FineTuning,
    /// A person has named it.
    Command,
    /// A person has taken a swap back.
    Undo,
}

/// What fine-tuning in the background is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tuning {
    /// It waits for enough new, sound frames.
    Gathering,
    /// A child process trains.
    Training,
    /// A candidate is being judged.
    Shadow,
    /// The machine could not run three networks.
    NoTime,
    /// A swap has been undone.
    Held,
}

/// How a run is doing, in one word. The first that applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// A source sends nothing.
    Silent,
    /// Under a `data` alert.
    BadData,
    /// Under a `drift` alert.
    Drift,
    /// Under a `no_skill` alert.
    NoSkill,
    /// Under a `disk` alert.
    Disk,
    /// Under a `lag` alert.
    Lagging,
    /// The flow is not judged, at a person's wish.
    Paused,
    /// None of the model's outputs is measured.
    Unscored,
    /// There is no baseline yet.
    Learning,
    /// No window has been scored yet.
    Waiting,
    /// None of those.
    Healthy,
}

impl Health {
    /// As in JSON, in the order of the variants.
    pub const NAMES: [&str; 11] = [
        "silent", "bad_data", "drift", "no_skill", "disk", "lagging", "paused", "unscored", "learning", "waiting",
        "healthy",
    ];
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
    /// Files that have appeared and have not been read yet.
    pub waiting: u64,
}

/// Counts over all sources and queues.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Traffic {
    /// Frames that fit the rig, repeats included.
    pub frames_received: u64,
    /// What has become of them.
    #[serde(flatten)]
    pub kept: Kept,
    /// Messages that were damaged, oversized or of the wrong shape.
    pub bad_messages: u64,
    /// What each full queue had to drop.
    pub dropped: Dropped,
    /// Each source.
    pub sources: Vec<SourceStatus>,
    /// If the rig file asks for any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<WorkerCounts>,
}

/// What the recorder has done with the frames.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Kept {
    /// Those in the recording.
    pub frames_recorded: u64,
    /// Those that came after the recording had reached its limit of size.
    pub frames_over_limit: u64,
    /// Those that were near no alert, where only the others are wanted.
    pub frames_between_alerts: u64,
}

/// What other machines have done for a run.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct WorkerCounts {
    /// Those that are there now, with the run's model.
    pub connected: usize,
    /// How often one has gone.
    pub lost: u64,
    /// The forecasts that they have made.
    pub windows: u64,
    /// Windows that one of them did not answer, and that went to another machine.
    pub windows_resent: u64,
}

/// Items dropped at each bounded queue.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Dropped {
    /// Frames and events that the disk was too slow for.
    pub recorder: u64,
    /// Messages that scoring was too slow for. Frames among them are recorded all the same.
    pub monitor: u64,
    /// Connections that the page had no room for.
    pub viewers: u64,
    /// Forecasts and events that zenoh was too slow for.
    pub publisher: u64,
    /// Alerts that a webhook or a command did not take.
    pub notifications: u64,
    /// Events that the reader of standard output was too slow for.
    pub output: u64,
}

/// A snapshot of a run.
#[derive(Debug, Clone, Serialize)]
pub struct Status {
    /// Since the start.
    pub seconds: f64,
    /// In one word.
    pub state: Health,
    /// The named run, if there is one.
    pub run: Option<Label>,
    /// What is left of a pause.
    pub paused_minutes: Option<f64>,
    /// The episodes of each kind that there have been any of.
    pub alerts: BTreeMap<AlertKind, u64>,
    /// How far the baseline is.
    #[serde(flatten)]
    pub baseline: BaselineStatus,
    /// How long the recording can go on at the present rate, until the disk is full or its limit is reached.
    pub disk_minutes: Option<f64>,
    /// Since the last score; `None` before the first.
    pub seconds_since_score: Option<f64>,
    /// What a forecast takes, lately.
    pub forecast_ms: f64,
    /// From the arrival of a window's last frame to its forecast, lately.
    pub latency_ms: Option<f64>,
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
    /// If the run adapts: those of the published forecasts, over the whole run.
    #[serde(flatten)]
    pub adapted: Option<AdaptedErrors>,
    /// The same over the latest windows.
    pub recent_adapted: Option<AdaptedErrors>,
    /// The file of the network that gives them, unless that is the frozen one.
    pub serving: Option<String>,
    /// What fine-tuning is doing, if it is on.
    pub tuning: Option<Tuning>,
}

/// A finished run.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    /// How long it took.
    pub seconds: f64,
    /// As at the end.
    pub state: Health,
    /// How far the baseline got.
    #[serde(flatten)]
    pub baseline: BaselineStatus,
    /// The episodes of each kind that there were any of.
    pub alerts: BTreeMap<AlertKind, u64>,
    /// Frames, messages and drops.
    #[serde(flatten)]
    pub traffic: Traffic,
    /// All that `eval` gives, with the faults of numbering summed over all sources.
    #[serde(flatten)]
    pub findings: Findings,
}
