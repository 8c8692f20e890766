//! Giving a file that a kill, a full disk or damage has left without an index one that any MCAP reader opens.
//!
//! The file is copied, and replaced only once the copy is on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use mcap::records::Record;
use mcap::{Attachment, McapResult, Writer};
use serde::Serialize;
use tempfile::TempPath;

use super::{describe, segment};
use crate::error::{Error, InFile, Result};
use crate::files::{commit, folder_of, is_deleted, write_whole};
use crate::formats::mcap_scan;
use crate::formats::recording::{Manifest, Recording, segments};
use crate::threads::Background;

/// A repair in the background needs this many times its file's size free, so that it takes no room that the run needs.
const ROOM: u64 = 4;
/// The end of a run waits this long for its repairs. The next run takes up the rest.
const PATIENCE: Duration = Duration::from_secs(5);
const WAITING_NOTES: usize = 256;

/// The right to write in a recording's folder. The system takes it away from a process that dies.
pub(super) struct Claim {
    // Removed first, while the lock is still held.
    _name: TempPath,
    _lock: File,
}

impl Claim {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let path = folder.join(".lock");
        let lock = File::options().create(true).append(true).read(true).open(&path)?;
        lock.try_lock()?;
        // The last holder may have removed this file since it was opened, and another may lock a new one.
        if is_deleted(&lock)? {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Self { _name: TempPath::try_from_path(path)?, _lock: lock })
    }
}

/// A file that has been written anew.
#[derive(Debug, Clone, Serialize)]
pub struct Repaired {
    /// Its name, as before.
    pub file: String,
    /// The frames in it, of all sources.
    pub frames: u64,
    /// Places whose frames are lost. A torn end is not one.
    pub damaged_places: usize,
    /// Where the old file has been kept, if it had any.
    pub original: Option<String>,
}

impl std::fmt::Display for Repaired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { file, frames, damaged_places, original } = self;
        write!(f, "repaired {file}, which holds {frames} frames")?;
        original.iter().try_for_each(|original| {
            write!(f, "; what lay in {damaged_places} damaged places is lost, and the old file is kept as {original}")
        })
    }
}

/// Repairs each file of a recording that is unclosed or damaged. That takes reading them all.
pub fn repair(recording: &Recording) -> Result<Vec<Repaired>> {
    let folder = if recording.path.is_dir() { &recording.path } else { folder_of(&recording.path) };
    let _claim = Claim::of(folder).map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock => Error::file(folder, "is still being recorded"),
        _ => Error::file(folder, cause),
    })?;
    let mut repaired = Vec::new();
    for file in recording.files() {
        let condition = mcap_scan::chunks(file, |_| Ok(()))?;
        if condition.damaged > 0 || !condition.closed {
            repaired.push(rewrite(file, &recording.manifest, &|| false)?);
        }
    }
    Ok(repaired)
}

/// Repairs the unclosed files of the finished recordings in a folder, on a thread of its own.
pub(super) struct Repairs {
    // Dropped first, which frees a thread that waits to say something.
    notes: mpsc::Receiver<String>,
    _thread: Background,
}

impl Repairs {
    pub fn start(parent: PathBuf) -> Result<Self> {
        let (say, notes) = mpsc::sync_channel(WAITING_NOTES);
        let thread = Background::spawn("repairs", move |stopped| {
            let folders = std::fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
            for folder in folders.take_while(|_| !stopped()).filter(|folder| !unclosed(folder).is_empty()) {
                let Ok(_claim) = Claim::of(&folder) else { continue };
                for recording in unclosed(&folder) {
                    let _ = say.send(repair_if_room(&recording, stopped).map_or_else(
                        |error| format!("an earlier run's file stays unclosed, though wakecast can read it: {error}"),
                        |repaired| repaired.to_string(),
                    ));
                }
            }
        })?;
        Ok(Self { notes, _thread: thread })
    }

    /// What has been done since the last call. At the end of a run it waits a little for the rest.
    pub fn news(&self, is_over: bool) -> Vec<String> {
        let end = Instant::now() + if is_over { PATIENCE } else { Duration::ZERO };
        std::iter::from_fn(|| self.notes.recv_timeout(end.saturating_duration_since(Instant::now())).ok()).collect()
    }
}

/// Each as a recording of one file. What is not readable as ours is left alone.
fn unclosed(folder: &Path) -> Vec<Recording> {
    let files = segments(folder).into_iter().flatten();
    let files = files.filter(|file| mcap_scan::is_closed(file).is_ok_and(|closed| !closed));
    files.filter_map(|file| Recording::open(&file).ok()).collect()
}

fn repair_if_room(file: &Recording, stopped: &dyn Fn() -> bool) -> Result<Repaired> {
    if fs4::available_space(folder_of(&file.path)).in_file(&file.path)? / ROOM < file.bytes() {
        return Err(Error::file(&file.path, "the disk has too little room for a copy"));
    }
    rewrite(&file.path, &file.manifest, stopped)
}

fn rewrite(path: &Path, manifest: &Manifest, stopped: &dyn Fn() -> bool) -> Result<Repaired> {
    let (length, failed) = (|| path.metadata().map(|file| file.len()), |cause| Error::file(path, describe(cause)));
    let before = length().in_file(path)?;
    // One fixed name, so that repairs that are killed leave no more than one copy.
    let temporary = TempPath::try_from_path(path.with_extension("repairing")).in_file(path)?;
    let file = BufWriter::new(File::create(&temporary).in_file(path)?);
    let mut writer = segment::options().create(mcap::write::NoSeek::new(file)).in_file(path)?;
    if Recording::open(path).is_err() {
        segment::attach_manifest(&mut writer, manifest, 0).map_err(failed)?;
    }
    let mut copy = Transcript { writer, manifest, schemas: BTreeSet::new(), channels: BTreeSet::new(), frames: 0 };
    let mut add = |record: Record| if stopped() { Err(Error::Interrupted) } else { copy.add(record).map_err(failed) };
    mcap_scan::preamble(path, &mut add)?;
    let damaged_places = mcap_scan::chunks(path, &mut add)?.damaged;
    copy.writer.finish().map_err(failed)?;
    copy.writer.into_inner().flush().in_file(path)?;

    let names = (1..).map(|count| path.with_extension(format!("damaged-{count}")));
    let original = names.take_while(|_| damaged_places > 0).find(|name| !name.exists());
    if let Some(original) = &original {
        write_whole(original, |kept| std::fs::copy(path, kept).map(drop).in_file(original))?;
    }
    // A writer on another machine, or one from before there were locks, may hold none.
    if length().in_file(path)? != before {
        return Err(Error::file(path, "is still being written"));
    }
    commit(temporary, path)?;
    let text = |path: &Path| path.display().to_string();
    Ok(Repaired { file: text(path), frames: copy.frames, damaged_places, original: original.as_deref().map(text) })
}

struct Transcript<'a, W: Write + io::Seek> {
    writer: Writer<W>,
    manifest: &'a Manifest,
    schemas: BTreeSet<u16>,
    channels: BTreeSet<u16>,
    frames: u64,
}

impl<W: Write + io::Seek> Transcript<'_, W> {
    fn add(&mut self, record: Record) -> McapResult<()> {
        match record {
            Record::Attachment { header, data, .. } => self.writer.attach(&Attachment {
                log_time: header.log_time,
                create_time: header.create_time,
                name: header.name,
                media_type: header.media_type,
                data,
            }),
            Record::Metadata(metadata) => self.writer.write_metadata(&metadata),
            Record::Schema { header, data } => {
                self.schemas.insert(header.id);
                self.writer.add_schema_with_id(header.id, &header.name, &header.encoding, &data).map(drop)
            }
            Record::Channel(channel) if self.channels.insert(channel.id) => {
                let schema = self.schemas.get(&channel.schema_id).copied().unwrap_or(0);
                let (topic, encoding) = (&channel.topic, &channel.message_encoding);
                self.writer.add_channel_with_id(channel.id, schema, topic, encoding, &channel.metadata).map(drop)
            }
            Record::Message { header, data } => {
                // The chunk that declared the channels may be the damaged one.
                if self.channels.insert(header.channel_id) {
                    let (topic, encoding) = segment::topic_of(self.manifest, header.channel_id, &data);
                    self.writer.add_channel_with_id(header.channel_id, 0, &topic, encoding, &BTreeMap::new())?;
                }
                self.frames += u64::from(self.manifest.frames_on(header.channel_id).is_some());
                self.writer.write_to_known_channel(&header, &data)
            }
            _ => Ok(()),
        }
    }
}
