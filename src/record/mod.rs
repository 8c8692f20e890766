//! The recorder: raw frames and events into MCAP files, on a thread of its own.
//!
//! What it has counted as recorded is with the operating system, and survives a kill. A second
//! thread has it written to the disk, so that a slow disk does not hold frames back in the queue.

mod schema;
mod segment;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use crate::error::{Error, InFile, Result};
use crate::event::{Encoded, Event};
use crate::formats::recording::Manifest;
use crate::queue::{self, WhenFull};
use crate::threads;
use crate::wire::Message;
use segment::Segment;

/// Eight seconds of a 64 x 128 PIV stream at 400 Hz, or of a 64 x 64 camera at 4 kHz.
const QUEUE_BYTES: usize = 256 << 20;
/// Frames gather for this long between flushes: each flush ends a chunk, which costs an index entry.
const FLUSH_INTERVAL: Duration = Duration::from_millis(10);
const SYNC_INTERVAL: Duration = Duration::from_millis(100);
/// After a failed write, a new file is tried this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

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
    bytes: AtomicU64,
    /// On the disk, as of the last sync.
    free: Mutex<Option<u64>>,
    fault: Mutex<Option<String>>,
}

impl Progress {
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
}

impl Recorder {
    /// Makes a new folder in `parent`, named by the time, and starts its first file. After `limit`
    /// bytes of frames and events, only the last event is written.
    pub fn start(parent: &Path, preamble: Preamble, limit: u64) -> Result<Self> {
        let folder =
            new_folder(parent).map_err(|cause| Error::file(parent, format!("cannot hold a recording: {cause}")))?;
        let clock = Clock { start: Instant::now(), since_1970: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() };
        let progress = Arc::new(Progress::default());
        let (to_sync, files) = mpsc::sync_channel(1);
        let (shared, synced) = (progress.clone(), folder.clone());
        threads::spawn("sync", move || sync_files(&files, &synced, &shared))?;

        let mut writer = Writer {
            folder: folder.clone(),
            preamble,
            clock,
            segment: None,
            segments: 0,
            unflushed: 0,
            limit,
            retry_at: None,
            to_sync,
            progress: progress.clone(),
        };
        writer.open_segment().in_file(&folder)?;
        let (queue, entries) = queue::bounded(QUEUE_BYTES);
        let thread = threads::spawn("recorder", move || writer.run(entries))?;
        Ok(Self { folder, inlet: Inlet { queue, clock }, progress, limit, thread })
    }

    /// Frames that fit the rig and are in the recording.
    pub fn frames(&self) -> u64 {
        self.progress.frames.load(Ordering::Relaxed)
    }

    /// Those that came after the limit was reached.
    pub fn frames_over_limit(&self) -> u64 {
        self.progress.over_limit.load(Ordering::Relaxed)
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
        self.progress.fault.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Writes what is queued, then the event that `last` makes of the final counts of frames, and
    /// closes the recording. Returns that event, and whether the closing worked.
    pub fn finish(self, last: impl FnOnce([u64; 2]) -> Arc<Encoded>) -> (Arc<Encoded>, Result<()>) {
        self.inlet.queue.send(None, 0, WhenFull::Wait);
        let mut writer = threads::join(self.thread);
        let event = last([&self.progress.frames, &self.progress.over_limit].map(|count| count.load(Ordering::Relaxed)));
        writer.retry_at = None;
        let written = writer.write(&Entry::Event(event.clone()), writer.clock.nanoseconds());
        let closed = written
            .and_then(|()| writer.close_segment())
            .and_then(|file| Ok(file.map_or(Ok(()), |file| file.sync_all())?));
        (
            event,
            closed.map_err(|cause| {
                Error::file(&self.folder, format!("the recording could not be closed: {}", describe(cause)))
            }),
        )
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
        if let Err(cause) = file.sync_data() {
            progress.set_fault(Some(cause.to_string()));
        }
        let free = fs4::available_space(folder).ok();
        *progress.free.lock().unwrap_or_else(PoisonError::into_inner) = free;
        std::thread::sleep(SYNC_INTERVAL);
    }
}

fn describe(error: mcap::McapError) -> String {
    match error {
        mcap::McapError::Io(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

struct Writer {
    folder: PathBuf,
    preamble: Preamble,
    clock: Clock,
    segment: Option<Segment>,
    segments: usize,
    unflushed: u64,
    limit: u64,
    retry_at: Option<Instant>,
    to_sync: mpsc::SyncSender<Arc<File>>,
    progress: Arc<Progress>,
}

impl Writer {
    fn run(mut self, mut entries: queue::Receiver<Option<(Entry, u64)>>) -> Self {
        let mut open = true;
        while open {
            let mut next = entries.wait();
            open = next.is_some();
            let flush_at = Instant::now() + FLUSH_INTERVAL;
            while let Some(item) = next {
                open = item.is_some();
                match item {
                    Some((entry, _)) if self.progress.bytes.load(Ordering::Relaxed) >= self.limit => {
                        _ = self.progress.over_limit.fetch_add(entry.frames(), Ordering::Relaxed)
                    }
                    Some((entry, time)) => self.attempt(|writer| writer.write(&entry, time)),
                    None => {}
                }
                next = if open && Instant::now() < flush_at { entries.poll() } else { None };
            }
            self.attempt(Self::flush);
            std::thread::sleep(flush_at.saturating_duration_since(Instant::now()));
        }
        self
    }

    /// On a failure the file is given up as it is; it stays readable up to its last whole chunk.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> mcap::McapResult<()>) {
        if let Err(cause) = step(self) {
            (self.segment, self.unflushed, self.retry_at) = (None, 0, Some(Instant::now() + RETRY_INTERVAL));
            if !self.folder.exists() {
                self.progress.frames.store(0, Ordering::Relaxed);
            }
            self.progress.set_fault(Some(describe(cause)));
        }
    }

    fn write(&mut self, entry: &Entry, time: u64) -> mcap::McapResult<()> {
        if self.segment.is_none() && self.retry_at.is_none_or(|time| time <= Instant::now()) {
            self.open_segment()?;
        }
        if let Entry::Event(encoded) = entry
            && let Event::Control(control) = &encoded.event
        {
            self.preamble.manifest.follow(&control.command);
        }
        let Some(segment) = &mut self.segment else { return Ok(()) };
        segment.write(entry, time)?;
        self.unflushed += entry.frames();
        self.progress.bytes.fetch_add(entry.bytes() as u64, Ordering::Relaxed);
        Ok(())
    }

    fn flush(&mut self) -> mcap::McapResult<()> {
        let Some(segment) = &mut self.segment else { return Ok(()) };
        segment.flush()?;
        let frames = std::mem::take(&mut self.unflushed);
        self.progress.frames.fetch_add(frames, Ordering::Relaxed);
        if frames > 0 && self.retry_at.take().is_some() {
            self.progress.set_fault(None);
        }
        // If the channel is full, a sync that covers these bytes is due anyway.
        let _ = self.to_sync.try_send(segment.file.clone());
        if segment.is_due_to_close()
            && let Some(file) = self.close_segment()?
        {
            let _ = self.to_sync.send(file);
        }
        Ok(())
    }

    fn open_segment(&mut self) -> mcap::McapResult<()> {
        std::fs::create_dir_all(&self.folder)?;
        let path = self.folder.join(format!("{:06}.mcap", self.segments));
        let created = Segment::create(&path, &self.preamble, self.clock.nanoseconds());
        // A start that failed holds no frame, and would pile up for as long as the disk is full.
        self.segment = Some(created.inspect_err(|_| drop(std::fs::remove_file(&path)))?);
        self.segments += 1;
        Ok(())
    }

    fn close_segment(&mut self) -> mcap::McapResult<Option<Arc<File>>> {
        self.segment.take().map(Segment::finish).transpose()
    }
}
