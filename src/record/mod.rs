//! The recorder: raw frames and events into MCAP files, on a thread of its own.
//!
//! What it has counted as recorded is with the operating system, and survives a kill. A second
//! thread has it written to the disk, so that a slow disk does not hold frames back in the queue.

mod delay;
mod repair;
mod schema;
mod segment;
mod writer;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use crate::error::{Error, Result};
use crate::event::{Encoded, Kept};
use crate::formats::recording::Manifest;
use crate::queue::{self, WhenFull};
use crate::threads;
use crate::wire::Message;
use repair::Repairs;
pub use repair::{Repaired, repair};
use writer::Writer;

/// Eight seconds of a 64 x 128 PIV stream at 400 Hz, or of a 64 x 64 camera at 4 kHz.
const QUEUE_BYTES: usize = 256 << 20;
const SYNC_INTERVAL: Duration = Duration::from_millis(100);
/// A write that takes longer is reported while it lasts.
const STALLED: Duration = Duration::from_secs(3);

/// How much to record.
#[derive(Debug, Clone, Copy)]
pub struct Keep {
    /// After this many bytes of frames and events, only the last event is written.
    pub bytes: u64,
    /// Only the frames within this time of an alert or a command.
    pub around_alerts: Option<Duration>,
}

impl Keep {
    /// Everything.
    pub const ALL: Self = Self { bytes: u64::MAX, around_alerts: None };
}

/// What every file of a recording starts with.
pub struct Preamble {
    /// What the run is.
    pub manifest: Manifest,
    /// The rig file's text.
    pub rig_file: String,
}

/// Something to record.
pub enum Entry {
    /// A well-formed message.
    Frame {
        /// The index of its source in the manifest.
        source: usize,
        /// Whether it does not fit the rig.
        rejected: bool,
        /// The message.
        message: Arc<Message>,
    },
    /// An event.
    Event(Arc<Encoded>),
    /// Sums in each cell.
    Sums(Message),
}

impl Entry {
    fn bytes(&self) -> usize {
        match self {
            Self::Frame { message, .. } => message.bytes().len(),
            Self::Event(encoded) => encoded.json.len(),
            Self::Sums(message) => message.bytes().len(),
        }
    }

    /// One, if it is a frame that fits the rig.
    fn frames(&self) -> u64 {
        matches!(self, Self::Frame { rejected: false, .. }).into()
    }
}

/// Wall-clock time that never steps: the time at the start, plus the monotonic time since.
#[derive(Clone, Copy)]
struct Clock {
    start: Instant,
    since_1970: Duration,
}

impl Clock {
    fn nanoseconds(self) -> u64 {
        (self.since_1970 + self.start.elapsed()).as_nanos() as u64
    }
}

/// Hands entries to the recorder, from any thread.
#[derive(Clone)]
pub struct Inlet {
    /// `None` tells the writer to hand its file back.
    queue: queue::Sender<Option<(Entry, u64)>>,
    clock: Clock,
}

impl Inlet {
    /// Stamps `entry` with the daemon's clock, and queues it.
    pub fn record(&self, entry: Entry, when_full: WhenFull) {
        let bytes = entry.bytes();
        self.queue.send(Some((entry, self.clock.nanoseconds())), bytes, when_full);
    }

    /// The clock that entries are stamped with, in nanoseconds since 1970.
    pub fn now(&self) -> u64 {
        self.clock.nanoseconds()
    }

    /// Entries that found the queue full.
    pub fn dropped(&self) -> u64 {
        self.queue.dropped()
    }
}

#[derive(Default)]
struct Progress {
    frames: AtomicU64,
    over_limit: AtomicU64,
    between_alerts: AtomicU64,
    /// When the write that is going on began, or zero.
    busy_since: AtomicU64,
    bytes: AtomicU64,
    /// On the disk, as of the last sync.
    free: Mutex<Option<u64>>,
    fault: Mutex<Option<String>>,
    /// Of the last sync.
    sync_fault: Mutex<Option<String>>,
}

impl Progress {
    fn kept(&self) -> Kept {
        let [frames_recorded, frames_over_limit, frames_between_alerts] =
            [&self.frames, &self.over_limit, &self.between_alerts].map(|count| count.load(Ordering::Relaxed));
        Kept { frames_recorded, frames_over_limit, frames_between_alerts }
    }

    fn set_fault(&self, fault: Option<String>) {
        *self.fault.lock().unwrap_or_else(PoisonError::into_inner) = fault;
    }
}

/// A recording in progress.
pub struct Recorder {
    /// This run's folder.
    pub folder: PathBuf,
    /// Where entries go.
    pub inlet: Inlet,
    progress: Arc<Progress>,
    limit: u64,
    thread: JoinHandle<Writer>,
    repairs: Repairs,
}

impl Recorder {
    /// Makes a new folder in `parent`, named by the time, and starts its first file. Meanwhile it repairs the files
    /// that earlier runs have left unclosed there.
    pub fn start(parent: &Path, preamble: Preamble, keep: Keep) -> Result<Self> {
        let folder =
            new_folder(parent).map_err(|cause| Error::file(parent, format!("cannot hold a recording: {cause}")))?;
        let clock = Clock { start: Instant::now(), since_1970: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() };
        let progress = Arc::new(Progress::default());
        let (to_sync, files) = mpsc::sync_channel(1);
        let (shared, synced) = (progress.clone(), folder.clone());
        threads::spawn("sync", move || sync_files(&files, &synced, &shared))?;

        let writer = Writer::new(folder.clone(), (preamble, keep), clock, to_sync, progress.clone());
        let writer = writer.map_err(|cause| Error::file(&folder, describe(cause)))?;
        let (queue, entries) = queue::bounded(QUEUE_BYTES);
        let thread = threads::spawn("recorder", move || writer.run(entries))?;
        let repairs = Repairs::start(parent.to_owned())?;
        Ok(Self { folder, inlet: Inlet { queue, clock }, progress, limit: keep.bytes, thread, repairs })
    }

    /// What has become of the frames that fit the rig.
    pub fn kept(&self) -> Kept {
        self.progress.kept()
    }

    /// What the repairs have done since the last call. At the end of a run it waits a few seconds for the rest.
    pub fn repairs(&self, is_over: bool) -> Vec<String> {
        self.repairs.news(is_over)
    }

    /// The bytes of frames and events so far.
    pub fn bytes(&self) -> u64 {
        self.progress.bytes.load(Ordering::Relaxed)
    }

    /// The room that is left, and whether it is the disk's and not that up to the recording's own limit.
    pub fn free_bytes(&self) -> Option<(u64, bool)> {
        let free = *self.progress.free.lock().unwrap_or_else(PoisonError::into_inner);
        free.map(|free| (free, true).min((self.limit.saturating_sub(self.bytes()), false)))
    }

    /// Why nothing is being written, if so.
    pub fn fault(&self) -> Option<String> {
        let since = self.progress.busy_since.load(Ordering::Relaxed);
        let is_stalled = since > 0 && Duration::from_nanos(self.inlet.now().saturating_sub(since)) > STALLED;
        let stalled = || format!("the disk does not answer, and only {} MiB can wait for it", QUEUE_BYTES >> 20);
        let held = |fault: &Mutex<Option<String>>| fault.lock().unwrap_or_else(PoisonError::into_inner).clone();
        held(&self.progress.fault).or(held(&self.progress.sync_fault)).or(is_stalled.then(stalled))
    }

    /// Writes what is queued, then the event that `last` makes of the final counts of frames, and
    /// closes the recording. Returns that event, and whether the closing worked.
    pub fn finish(self, last: impl FnOnce(Kept) -> Arc<Encoded>) -> (Arc<Encoded>, Result<()>) {
        self.inlet.queue.send(None, 0, WhenFull::Wait);
        let writer = threads::join(self.thread);
        let event = last(self.progress.kept());
        let unclosed =
            |cause| Error::file(&self.folder, format!("the recording could not be closed: {}", describe(cause)));
        (event.clone(), writer.close(&Entry::Event(event)).map_err(unclosed))
    }
}

fn new_folder(parent: &Path) -> std::io::Result<PathBuf> {
    std::fs::create_dir_all(parent)?;
    let time = chrono::Local::now().format("%Y-%m-%d_%H-%M-%S").to_string();
    let (mut folder, mut attempt) = (parent.join(&time), 1);
    loop {
        match std::fs::create_dir(&folder) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => attempt += 1,
            outcome => return outcome.and_then(|()| std::path::absolute(folder)),
        }
        folder = parent.join(format!("{time}_{attempt}"));
    }
}

fn sync_files(files: &mpsc::Receiver<Arc<File>>, folder: &Path, progress: &Progress) {
    for file in files {
        let fault = file.sync_data().err().map(|cause| cause.to_string());
        // A failure stands for long enough to be seen, though the next sync may succeed.
        let pause = if fault.is_some() { STALLED } else { SYNC_INTERVAL };
        *progress.sync_fault.lock().unwrap_or_else(PoisonError::into_inner) = fault;
        let free = fs4::available_space(folder).ok();
        *progress.free.lock().unwrap_or_else(PoisonError::into_inner) = free;
        std::thread::sleep(pause);
    }
}

fn describe(error: mcap::McapError) -> String {
    match error {
        mcap::McapError::Io(cause) => cause.to_string(),
        other => other.to_string(),
    }
}
