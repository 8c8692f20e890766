//! Giving a file that a kill, a full disk or damage has left without an index one that any MCAP reader opens.
//!
//! The file is copied, and replaced only once the copy is on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use mcap::records::Record;
use mcap::{Attachment, McapResult, Writer};
use serde::Serialize;
use tempfile::TempPath;

use super::segment;
use crate::error::{Error, InFile, Result};
use crate::files::commit;
use crate::formats::mcap_scan;
use crate::formats::recording::{Manifest, Recording, segments};

/// The right to write in a recording's folder. The system takes it away from a process that dies.
pub(super) struct Claim {
    _name: TempPath,
    _lock: File,
}

impl Claim {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let path = folder.join(".lock");
        let lock = File::options().create(true).append(true).read(true).open(&path)?;
        lock.try_lock()?;
        Ok(Self { _name: TempPath::try_from_path(path)?, _lock: lock })
    }
}

/// A file that has been written anew.
#[derive(Debug, Clone, Serialize)]
pub struct Repaired {
    /// Its name, as before.
    pub file: String,
    /// The frames and events in it.
    pub messages: u64,
    /// Where the old file has been kept, if it had damaged places and not just a torn end.
    pub original: Option<String>,
}

impl std::fmt::Display for Repaired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "repaired {}, which holds {} frames and events", self.file, self.messages)?;
        self.original.iter().try_for_each(|original| write!(f, "; the damaged file is kept as {original}"))
    }
}

/// Repairs each file of a recording that is unclosed or damaged. That takes reading them all.
pub fn repair(recording: &Recording) -> Result<Vec<Repaired>> {
    let folder = if recording.path.is_dir() { &recording.path } else { crate::files::folder_of(&recording.path) };
    let _claim = Claim::of(folder).map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock => Error::file(folder, "is still being recorded"),
        _ => Error::file(folder, cause),
    })?;
    let mut repaired = Vec::new();
    for file in recording.files() {
        let condition = mcap_scan::chunks(file, |_| Ok(()))?;
        if condition.damaged > 0 || !condition.closed {
            repaired.push(rewrite(file, &recording.manifest)?);
        }
    }
    Ok(repaired)
}

/// Repairs the unclosed files of the finished recordings in `parent`, and says what it has done.
pub(super) fn repair_unclosed(parent: &Path) -> Vec<String> {
    let folders = std::fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    let unclosed = |folder: &Path| -> Vec<PathBuf> {
        let files = segments(folder).into_iter().flatten();
        files.filter(|file| mcap_scan::is_closed(file).is_ok_and(|closed| !closed)).collect()
    };
    let mut notes = Vec::new();
    for folder in folders.filter(|folder| !unclosed(folder).is_empty()) {
        let Ok(_claim) = Claim::of(&folder) else { continue };
        // What is not readable as ours is left alone.
        for (recording, file) in unclosed(&folder).iter().filter_map(|file| Some((Recording::open(file).ok()?, file))) {
            notes.push(match rewrite(file, &recording.manifest) {
                Ok(repaired) => repaired.to_string(),
                Err(error) => format!("an earlier run's file stays unclosed, though wakecast can read it: {error}"),
            });
        }
    }
    notes
}

fn rewrite(path: &Path, manifest: &Manifest) -> Result<Repaired> {
    // One fixed name, so that repairs that are killed leave no more than one copy.
    let temporary = TempPath::try_from_path(path.with_extension("repairing")).in_file(path)?;
    let file = BufWriter::new(File::create(&temporary).in_file(path)?);
    let writer = segment::options().create(mcap::write::NoSeek::new(file)).in_file(path)?;
    let mut copy = Transcript { writer, manifest, schemas: BTreeSet::new(), channels: BTreeSet::new(), messages: 0 };
    let mut add = |record: Record| copy.add(record).map_err(|cause| Error::file(path, super::describe(cause)));
    mcap_scan::preamble(path, &mut add)?;
    let condition = mcap_scan::chunks(path, &mut add)?;
    copy.writer.finish().map_err(|cause| Error::file(path, super::describe(cause)))?;
    copy.writer.into_inner().flush().in_file(path)?;

    let names = (1..).map(|count| path.with_extension(format!("damaged-{count}")));
    let original = names.take_while(|_| condition.damaged > 0).find(|name| !name.exists());
    original.iter().try_for_each(|original| std::fs::copy(path, original).map(drop).in_file(original))?;
    commit(temporary, path)?;
    let text = |path: &Path| path.display().to_string();
    Ok(Repaired { file: text(path), messages: copy.messages, original: original.as_deref().map(text) })
}

struct Transcript<'a, W: Write + io::Seek> {
    writer: Writer<W>,
    manifest: &'a Manifest,
    schemas: BTreeSet<u16>,
    channels: BTreeSet<u16>,
    messages: u64,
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
                self.messages += 1;
                self.writer.write_to_known_channel(&header, &data)
            }
            _ => Ok(()),
        }
    }
}
