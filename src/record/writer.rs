//! The recorder's thread: entries into files, and a new file when one is full or has failed.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::delay::Delay;
use super::segment::Segment;
use super::{Clock, Entry, Keep, Preamble, Progress, describe, repair};
use crate::event::Event;
use crate::queue;

/// Frames gather for this long between flushes: each flush ends a chunk, which costs an index entry.
const FLUSH_INTERVAL: Duration = Duration::from_millis(10);
/// After a failed write, a new file is tried this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Writer {
    folder: PathBuf,
    preamble: Preamble,
    clock: Clock,
    segment: Option<Segment>,
    segments: usize,
    unflushed: u64,
    limit: u64,
    delay: Option<Delay>,
    /// Tells other runs that this folder's open file needs no repair.
    claim: Option<repair::Claim>,
    retry_at: Option<Instant>,
    to_sync: mpsc::SyncSender<Arc<File>>,
    progress: Arc<Progress>,
}

impl Writer {
    /// Starts the first file.
    pub fn new(
        folder: PathBuf,
        (preamble, keep): (Preamble, Keep),
        clock: Clock,
        to_sync: mpsc::SyncSender<Arc<File>>,
        progress: Arc<Progress>,
    ) -> mcap::McapResult<Self> {
        let (limit, delay) = (keep.bytes, keep.around_alerts.map(Delay::new));
        let mut writer = Self {
            folder,
            preamble,
            clock,
            segment: None,
            segments: 0,
            unflushed: 0,
            limit,
            delay,
            claim: None,
            retry_at: None,
            to_sync,
            progress,
        };
        writer.open_segment().map(|()| writer)
    }

    pub fn run(mut self, mut entries: queue::Receiver<Option<(Entry, u64)>>) -> Self {
        let mut open = true;
        while open {
            let mut next = entries.wait();
            open = next.is_some();
            let flush_at = Instant::now() + FLUSH_INTERVAL;
            while let Some(item) = next {
                open = item.is_some();
                self.take(item);
                next = if open && Instant::now() < flush_at { entries.poll() } else { None };
            }
            self.attempt(Self::flush);
            std::thread::sleep(flush_at.saturating_duration_since(Instant::now()));
        }
        self
    }

    /// Writes the last entry, whatever the limit, and closes the recording.
    pub fn close(mut self, last: &Entry) -> mcap::McapResult<()> {
        self.retry_at = None;
        self.write(last, self.clock.nanoseconds())?;
        Ok(self.close_segment()?.map_or(Ok(()), |file| file.sync_all())?)
    }

    /// `None` is the end.
    fn take(&mut self, item: Option<(Entry, u64)>) {
        let Some(mut delay) = self.delay.take() else {
            return item.into_iter().for_each(|(entry, time)| self.keep(&entry, time));
        };
        let is_over = item.is_none();
        item.into_iter().for_each(|(entry, time)| delay.push(entry, time));
        while let Some((entry, time, is_wanted)) = delay.pop(is_over) {
            match is_wanted {
                true => self.keep(&entry, time),
                false => _ = self.progress.between_alerts.fetch_add(entry.frames(), Ordering::Relaxed),
            }
        }
        self.delay = Some(delay);
    }

    fn keep(&mut self, entry: &Entry, time: u64) {
        match self.progress.bytes.load(Ordering::Relaxed) < self.limit {
            true => self.attempt(|writer| writer.write(entry, time)),
            false => _ = self.progress.over_limit.fetch_add(entry.frames(), Ordering::Relaxed),
        }
    }

    /// On a failure the file is given up as it is; it stays readable up to its last whole chunk.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> mcap::McapResult<()>) {
        self.progress.busy_since.store(self.clock.nanoseconds(), Ordering::Relaxed);
        let outcome = step(self);
        self.progress.busy_since.store(0, Ordering::Relaxed);
        if let Err(cause) = outcome {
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
        if self.claim.is_none() || !self.folder.exists() {
            self.claim = None;
            std::fs::create_dir_all(&self.folder)?;
            self.claim = repair::Claim::of(&self.folder).ok();
        }
        let name = |number| self.folder.join(format!("{number:06}.mcap"));
        let number = (self.segments..).find(|&number| !name(number).exists()).unwrap_or(self.segments);
        let path = name(number);
        let created = Segment::create(&path, &self.preamble, self.clock.nanoseconds());
        // A start that failed holds no frame, and would pile up for as long as the disk is full.
        self.segment = Some(created.inspect_err(|_| drop(std::fs::remove_file(&path)))?);
        self.segments = number + 1;
        Ok(())
    }

    fn close_segment(&mut self) -> mcap::McapResult<Option<Arc<File>>> {
        self.segment.take().map(Segment::finish).transpose()
    }
}
