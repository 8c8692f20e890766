//! One MCAP file of a recording.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mcap::records::{MessageHeader, Metadata};
use mcap::write::NoSeek;
use mcap::{Attachment, McapResult, WriteOptions, Writer};

use super::{Entry, Preamble, schema};
use crate::event::Event;
use crate::files::is_deleted;
use crate::formats::recording::{MANIFEST, Manifest, is_event};

/// A file is closed at this size or age. The writer keeps its index in memory until then.
const MAX_BYTES: usize = 1 << 30;
const MAX_AGE: Duration = Duration::from_secs(300);

pub(super) struct Segment {
    writer: Writer<NoSeek<BufWriter<Arc<File>>>>,
    /// For syncing, from another thread.
    pub file: Arc<File>,
    event_channels: Vec<u16>,
    sums_channel: u16,
    sequence: u32,
    bytes: usize,
    opened: Instant,
}

/// Without seeking, a chunk reaches the file in one piece with its length and CRC in place.
pub(super) fn options() -> WriteOptions {
    let options = WriteOptions::new().library(format!("wakecast {}", crate::VERSION));
    options.disable_seeking(true).calculate_data_section_crc(false)
}

/// The topic and the encoding of the channel that has this id and carries such data.
pub(super) fn topic_of(manifest: &Manifest, channel_id: u16, data: &[u8]) -> (String, &'static str) {
    match (manifest.frames_on(channel_id), Event::KINDS.iter().find(|kind| is_event(data, kind))) {
        (Some((source, false)), _) => (format!("frames/{}", manifest.sources[source].name), "wkc1"),
        (Some((source, true)), _) => (format!("rejected/{}", manifest.sources[source].name), "wkc1"),
        (None, Some(kind)) => (format!("events/{kind}"), "json"),
        (None, None) => ("sums".into(), "wkc1"),
    }
}

pub(super) fn attach_manifest(writer: &mut Writer<impl Write + Seek>, manifest: &Manifest, now: u64) -> McapResult<()> {
    let json = serde_json::to_vec_pretty(manifest).map_err(std::io::Error::other)?;
    attach(writer, (MANIFEST, "application/json"), &json, now)
}

fn attach(
    writer: &mut Writer<impl Write + Seek>,
    (name, media_type): (&str, &str),
    data: &[u8],
    now: u64,
) -> McapResult<()> {
    let (name, media_type) = (name.into(), media_type.into());
    writer.attach(&Attachment { log_time: now, create_time: now, name, media_type, data: data.into() })
}

impl Segment {
    /// Starts a file that does not exist yet, with all that is needed to read it alone.
    pub fn create(path: &Path, preamble: &Preamble, now: u64) -> McapResult<Self> {
        let file = Arc::new(File::create_new(path)?);
        let mut writer = options().create(NoSeek::new(BufWriter::new(file.clone())))?;

        let Preamble { manifest, rig_file } = preamble;
        attach_manifest(&mut writer, manifest, now)?;
        attach(&mut writer, ("rig.toml", "application/toml"), rig_file.as_bytes(), now)?;
        let model = [
            ("file", manifest.model.clone()),
            ("sha256", manifest.model_sha256.clone()),
            ("format_version", manifest.model_format_version.to_string()),
        ];
        writer.write_metadata(&Metadata {
            name: "model".into(),
            metadata: model.map(|(key, value)| (key.to_owned(), value)).into(),
        })?;

        for (source, stream) in manifest.sources.iter().enumerate() {
            let channels = BTreeMap::from([("channels".to_owned(), stream.channels.join(","))]);
            for id in [false, true].map(|rejected| Manifest::channel_id(source, rejected)) {
                let (topic, encoding) = topic_of(manifest, id, &[]);
                writer.add_channel_with_id(id, 0, &topic, encoding, &channels)?;
            }
        }
        let event_channels = Event::KINDS.iter().map(|kind| {
            let schema = writer.add_schema(
                &format!("wakecast.{kind}"),
                "jsonschema",
                schema::of(kind).to_string().as_bytes(),
            )?;
            writer.add_channel(schema, &format!("events/{kind}"), "json", &BTreeMap::new())
        });
        let event_channels = event_channels.collect::<McapResult<_>>()?;
        let sums_channel = writer.add_channel(0, "sums", "wkc1", &BTreeMap::new())?;
        writer.flush()?;
        Ok(Self { writer, file, event_channels, sums_channel, sequence: 0, bytes: 0, opened: Instant::now() })
    }

    /// MCAP's log time is the daemon's clock, and its publish time the sender's, where that fits.
    pub fn write(&mut self, entry: &Entry, log_time: u64) -> McapResult<()> {
        let (channel_id, sent, data) = match entry {
            Entry::Frame { source, rejected, message } => {
                (Manifest::channel_id(*source, *rejected), message.time(), message.bytes())
            }
            Entry::Sums(message) => (self.sums_channel, f64::NAN, message.bytes()),
            Entry::Event(encoded) => {
                (self.event_channels[encoded.event.kind_index()], f64::NAN, encoded.json.as_bytes())
            }
        };
        let publish_time = if sent >= 0.0 { (sent * 1e9).round() as u64 } else { log_time };
        self.sequence = self.sequence.wrapping_add(1);
        self.bytes += data.len();
        self.writer.write_to_known_channel(
            &MessageHeader { channel_id, sequence: self.sequence, log_time, publish_time },
            data,
        )
    }

    /// Hands all that was written to the operating system, where it outlives this process.
    pub fn flush(&mut self) -> McapResult<()> {
        self.writer.flush()?;
        if is_deleted(&self.file)? {
            return Err(std::io::Error::new(std::io::ErrorKind::NotFound, "the recording was deleted").into());
        }
        Ok(())
    }

    pub fn is_due_to_close(&self) -> bool {
        self.bytes >= MAX_BYTES || self.opened.elapsed() >= MAX_AGE
    }

    /// Writes the index and the footer.
    pub fn finish(mut self) -> McapResult<Arc<File>> {
        self.writer.finish()?;
        self.writer.into_inner().flush()?;
        Ok(self.file)
    }
}
