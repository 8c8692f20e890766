//! The layout of a recording, and its reader.
//!
//! A recording is a folder of MCAP files, each readable alone. A file may end at any byte, as after
//! a kill; every chunk whose CRC is right is read, and no other.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use mcap::records::Record;
use serde::{Deserialize, Serialize};

use super::{Reader, Stored, Stream, Trajectory, has_extension, list, mcap_scan};
use crate::control::{Command, Control, Label};
use crate::error::{Error, InFile, Result};
use crate::frame::{FRAMES_FOR_TIME_STEP, Grid, Scene, time_step};
use crate::join::Joiner;
use crate::wire::Message;

/// The version of this layout.
pub const FORMAT_VERSION: u32 = 1;
/// The attachment that holds the [`Manifest`].
pub const MANIFEST: &str = "run.json";

/// What a run was, as far as is known at the start of a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// See [`FORMAT_VERSION`].
    pub format_version: u32,
    /// The version of wakecast that made the recording.
    pub wakecast_version: String,
    /// The model file's name.
    pub model: String,
    /// The model file's SHA-256.
    pub model_sha256: String,
    /// The version of the model file's format.
    pub model_format_version: u32,
    /// The model's grid, and the monitored source's unless its calibration says another.
    pub grid: Grid,
    /// The model's frames in.
    pub window: usize,
    /// The model's frames out.
    pub horizon: usize,
    /// Frames between forecasts.
    pub stride: usize,
    /// Autoregressive rounds in each forecast.
    pub rounds: usize,
    /// Model inputs that were constant.
    pub constants: BTreeMap<String, f32>,
    /// Every source.
    pub sources: Vec<Stream>,
    /// The index of the source that fed the model.
    pub monitored: usize,
    /// The named run at the start of this file.
    pub run: Option<Label>,
    /// How to draw the fields.
    pub scene: Option<Scene>,
    /// Whether the frames between alerts have been left out.
    #[serde(default)]
    pub only_around_alerts: bool,
}

impl Manifest {
    /// The MCAP channel of a source's frames. It follows from the manifest, so that the chunk which
    /// declares the channel can be lost without the rest.
    pub fn channel_id(source: usize, rejected: bool) -> u16 {
        1 + 2 * source as u16 + u16::from(rejected)
    }

    /// The reverse: the source, and whether the frames were rejected.
    pub fn frames_on(&self, channel_id: u16) -> Option<(usize, bool)> {
        let place = usize::from(channel_id.checked_sub(1)?);
        (place / 2 < self.sources.len()).then_some((place / 2, place % 2 == 1))
    }

    /// Keeps up with a command.
    pub fn follow(&mut self, command: &Command) {
        let Some(run) = command.next_run() else { return };
        for (name, value) in &mut self.constants {
            *value = run.as_ref().and_then(|run| run.point.get(name)).unwrap_or(*value);
        }
        self.run = run;
    }

    /// The constants, and the rest of the named run's operating point.
    pub fn parameters(&self) -> BTreeMap<String, f32> {
        let point = self.run.iter().flat_map(|run| &run.point.0);
        point.chain(&self.constants).map(|(name, &value)| (name.clone(), value)).collect()
    }
}

/// A frame in a recording.
pub struct Recorded {
    /// The index of its source in the manifest.
    pub source: usize,
    /// Whether it was refused for not fitting the rig.
    pub rejected: bool,
    /// Nanoseconds since 1970 on the daemon's clock.
    pub received: u64,
    /// The message as it was sent.
    pub message: Message,
}

/// Anything in a recording.
pub enum Item<'a> {
    /// A frame.
    Frame(Recorded),
    /// An event's JSON, and its time in nanoseconds since 1970.
    Event(&'a [u8], u64),
    /// Sums in each cell, over windows of the named run of the score before them.
    Sums(Message),
}

/// Whether an event's JSON is of this kind.
pub fn is_event(json: &[u8], kind: &str) -> bool {
    let rest = json.strip_prefix(br#"{"event":""#).and_then(|rest| rest.strip_prefix(kind.as_bytes()));
    rest.is_some_and(|rest| rest.starts_with(b"\""))
}

/// A recording, not yet read.
#[derive(Debug, Clone)]
pub struct Recording {
    /// The folder, or the one file that was asked for.
    pub path: PathBuf,
    /// What the run was.
    pub manifest: Manifest,
    files: Vec<PathBuf>,
    /// Of the monitored source, only what was received in these spans is handed out, if there are any.
    pub(super) spans: Vec<Range<u64>>,
}

impl Recording {
    /// Whether `folder` holds a recording.
    pub fn is_in(folder: &Path) -> bool {
        segments(folder).is_ok_and(|files| !files.is_empty())
    }

    /// Opens a recording's folder, or one of its files.
    pub fn open(path: &Path) -> Result<Self> {
        let files = if path.is_dir() { segments(path)? } else { vec![path.to_owned()] };
        if files.is_empty() {
            let inside = list(path, Self::is_in)?.pop();
            let hint =
                inside.map(|run| format!("; name one run's folder, such as {}", run.display())).unwrap_or_default();
            return Err(Error::file(path, format!("holds no .mcap file{hint}")));
        }
        for file in &files {
            if let Some(manifest) = read_manifest(file)? {
                return Ok(Self { path: path.to_owned(), manifest, files, spans: Vec::new() });
            }
        }
        Err(Error::file(path, format!("not a wakecast recording, or damaged at its start: no readable `{MANIFEST}`")))
    }

    /// The recordings in a folder of them, or else `path` itself.
    pub fn paths_in(path: &Path) -> Result<Vec<PathBuf>> {
        let inside = if path.is_dir() && !Self::is_in(path) { list(path, Self::is_in)? } else { Vec::new() };
        Ok(if inside.is_empty() { vec![path.to_owned()] } else { inside })
    }

    /// Opens each of those.
    pub fn open_all(path: &Path) -> Result<Vec<Self>> {
        Self::paths_in(path)?.iter().map(|path| Self::open(path)).collect()
    }

    /// Its files, in order.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The size of its files.
    pub fn bytes(&self) -> u64 {
        self.files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    /// Hands everything to `sink` in the order of arrival. Returns what had to be passed over.
    pub fn read(&self, mut sink: impl FnMut(Item) -> Result<()>) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for path in &self.files {
            let condition = mcap_scan::chunks(path, |record| {
                let Record::Message { header, data } = record else { return Ok(()) };
                let message = || Message::parse(data.to_vec()).in_file(path);
                sink(match self.manifest.frames_on(header.channel_id) {
                    Some((source, rejected)) => {
                        Item::Frame(Recorded { source, rejected, received: header.log_time, message: message()? })
                    }
                    None if data.starts_with(b"{") => Item::Event(&data, header.log_time),
                    None => Item::Sums(message()?),
                })
            })?;
            if condition.damaged > 0 {
                notes.push(format!("{}: passed over {} damaged places", path.display(), condition.damaged));
            }
            if !condition.closed {
                notes.push(format!(
                    "{}: was not closed, or is cut short; read up to its last whole chunk",
                    path.display()
                ));
            }
        }
        Ok(notes)
    }

    /// The frames and the commands. Each of the monitored source's frames comes with its sensors' values, and so a
    /// little later.
    pub fn read_joined(&self, mut sink: impl FnMut(Stored<Recorded>) -> Result<()>) -> Result<Vec<String>> {
        let (mut joiner, _) = self.joiner()?;
        let ready = |joiner: &mut Joiner<Stored<Recorded>>| {
            joiner.pop().map(|(item, sensors)| match item {
                Stored::Frame(frame, _) => Stored::Frame(frame, sensors),
                command => command,
            })
        };
        if let Some(Label { name, point }) = self.manifest.run.clone() {
            sink(Stored::Command(Command::Start { name, point }))?;
        }
        let notes = self.read(|item| {
            match item {
                Item::Frame(frame) if frame.source == self.manifest.monitored && !frame.rejected => {
                    joiner.frame((frame.message.number(), frame.message.time()), Stored::Frame(frame, Vec::new()));
                }
                Item::Frame(frame) => {
                    joiner.reading(frame.source, &frame.message);
                    sink(Stored::Frame(frame, Vec::new()))?;
                }
                Item::Event(json, _) if is_event(json, "control") => {
                    let Control { command, .. } = serde_json::from_slice(json).in_file(&self.path)?;
                    if let Command::Tare { channel, readings } = &command {
                        joiner.tare(channel, *readings);
                    }
                    joiner.between_frames(Stored::Command(command));
                }
                Item::Event(..) | Item::Sums(_) => {}
            }
            std::iter::from_fn(|| ready(&mut joiner)).try_for_each(&mut sink)
        })?;
        joiner.end();
        std::iter::from_fn(|| ready(&mut joiner)).try_for_each(sink).map(|()| notes)
    }

    /// With the names of the sensors' values.
    pub(super) fn joiner(&self) -> Result<(Joiner<Stored<Recorded>>, Vec<String>)> {
        super::joiner(self.manifest.sources.iter(), self.manifest.monitored, |_| true)
            .map_err(|error| error.about(&self.path))
    }

    /// The source that fed the model, and the grid of its messages.
    pub fn monitored(&self) -> (&Stream, Grid) {
        let stream = &self.manifest.sources[self.manifest.monitored];
        (stream, stream.measured_grid().unwrap_or(self.manifest.grid))
    }

    pub(super) fn read_monitored(&self, sink: &mut dyn FnMut(Stored) -> Result<()>) -> Result<Vec<String>> {
        let (stream, grid) = self.monitored();
        let is_wanted = |time: &u64| self.spans.is_empty() || self.spans.iter().any(|span| span.contains(time));
        self.read_joined(|item| {
            let (frame, sensors) = match item {
                Stored::Command(command) => return sink(Stored::Command(command)),
                Stored::Frame(frame, _) if frame.source != self.manifest.monitored || frame.rejected => return Ok(()),
                Stored::Frame(frame, _) if !is_wanted(&frame.received) => return Ok(()),
                Stored::Frame(frame, sensors) => (frame, sensors),
            };
            let layout = frame.message.layout();
            if (layout.grid, layout.channels) != (grid, stream.channels.len()) {
                return Err(Error::file(
                    &self.path,
                    format!("frame {} is {layout}, unlike its `{MANIFEST}`", frame.message.number()),
                ));
            }
            sink(Stored::Frame(frame.message, sensors))
        })
    }

    /// The monitored source's frames.
    pub fn trajectory(self) -> Result<Trajectory> {
        let mut times = Vec::new();
        // Whatever else stops this is met again, and reported, when the frames are read.
        let _ = self.read_monitored(&mut |item| {
            if let Stored::Frame(message, _) = item {
                times.push(message.time());
            }
            if times.len() < FRAMES_FOR_TIME_STEP { Ok(()) } else { Err(Error::Interrupted) }
        });
        let ((stream, grid), constants, path) = (self.monitored(), self.manifest.constants.clone(), self.path.clone());
        let stream = Stream { sensors: self.joiner()?.1, ..stream.clone() };
        let measured = stream.calibration.as_ref().map(|calibration| calibration.measured.clone()).unwrap_or_default();
        let unnamed = Trajectory::unnamed(&path, 0, grid, Reader::Recording(Box::new(self)));
        Ok(Trajectory { stream, measured, named: true, dt: time_step(&times), constants, ..unnamed })
    }
}

/// The files of the recording in `folder`, in order.
pub fn segments(folder: &Path) -> Result<Vec<PathBuf>> {
    list(folder, |path| has_extension(path, &["mcap"]))
}

fn read_manifest(path: &Path) -> Result<Option<Manifest>> {
    #[derive(Deserialize)]
    struct Version {
        format_version: u32,
    }
    let mut json = None;
    mcap_scan::preamble(path, |record| {
        if let Record::Attachment { header, data, .. } = record
            && header.name == MANIFEST
        {
            json = Some(data.into_owned());
        }
        Ok(())
    })?;
    let Some(json) = json else { return Ok(None) };
    let Version { format_version } = serde_json::from_slice(&json).in_file(path)?;
    if format_version > FORMAT_VERSION {
        let cause = format!(
            "the recording is of format {format_version}, and this wakecast reads up to {FORMAT_VERSION}: upgrade wakecast"
        );
        return Err(Error::file(path, cause));
    }
    let manifest: Manifest = serde_json::from_slice(&json).in_file(path)?;
    Ok((manifest.monitored < manifest.sources.len()).then_some(manifest))
}
