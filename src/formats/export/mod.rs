//! A recording as files for other programs: one for each gap-free stretch.

mod arrow;
mod hdf5;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::TempPath;

use super::recording::{Manifest, Recorded, Recording};
use super::{Stored, Stream};
use crate::error::{Error, InFile, Result};
use crate::files::{commit, temporary_beside};
use crate::frame::{Break, Delivered, Sequencer, default_channel_names};
use crate::wire;

/// What to write.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Layout {
    /// HDF5 files of every source, bit for bit.
    #[default]
    Hdf5,
    /// RealPDEBench's Arrow data set, of the source that fed the model.
    Arrow,
}

/// One file that was written.
#[derive(Debug, Serialize)]
pub struct Exported {
    /// Where it is.
    pub path: String,
    /// The source of its frames.
    pub source: String,
    /// The number of its first frame.
    pub first_frame: i64,
    /// How many it holds.
    pub frames: usize,
    /// The named run that they belong to.
    pub run: Option<String>,
    /// The model's constants, and that run's operating point.
    pub parameters: BTreeMap<String, f32>,
}

/// What a stretch's frames are.
struct Description<'a> {
    stream: &'a Stream,
    names: Vec<String>,
    manifest: &'a Manifest,
    layout: wire::Layout,
}

/// A frame, and its sensors' values.
type Joined = (Recorded, Vec<f32>);

/// A file being written.
trait Stretch {
    fn append(&mut self, frame: &Delivered<Joined>) -> Result<(), String>;
    fn finish(self: Box<Self>) -> Result<(), String>;
    /// Whether the next frame has to go into another file.
    fn is_full(&self) -> bool {
        false
    }
}

/// Writes the frames that fitted the rig or, with `rejected`, those that did not, into `folder`.
/// Returns the files, and what was left out, in words.
pub fn export(
    recording: &Recording,
    folder: &Path,
    (layout, rejected): (Layout, bool),
    mut progress: impl FnMut(),
) -> Result<(Vec<Exported>, Vec<String>)> {
    let manifest = &recording.manifest;
    let mut streams = manifest.sources.clone();
    streams[manifest.monitored].sensors = if rejected { Vec::new() } else { recording.joiner()?.1 };
    for stream in &manifest.sources {
        let unit = |name: &String| Some((name.clone(), stream.calibrated_unit(name)?));
        let main = &mut streams[manifest.monitored];
        main.units.extend(main.sensors.iter().filter(|name| stream.channels.contains(name)).filter_map(unit));
    }
    let sources = streams.iter().map(|stream| SourceExport {
        stream,
        manifest: manifest.clone(),
        folder,
        layout,
        rejected,
        sequencer: Sequencer::new(stream.counter_bits),
        open: None,
        files: Vec::new(),
    });
    let mut sources: Vec<_> = sources.collect();
    // Files of an earlier export would pass for stretches of this one.
    if let Some(earlier) = sources.iter().map(|source| source.path(0)).find(|path| path.exists()) {
        return Err(Error::file(&earlier, "exists already; export to another folder, or remove the earlier export"));
    }
    let (mut misfits, mut unjoined) = (0, streams[manifest.monitored].sensors.iter().map(Some).collect::<Vec<_>>());
    let mut notes = recording.read_joined(|item| {
        let (frame, sensors) = match item {
            Stored::Frame(frame, sensors) => (frame, sensors),
            Stored::Command(command) if command.next_run().is_none() => return Ok(()),
            Stored::Command(command) => {
                return sources
                    .iter_mut()
                    .try_for_each(|source| source.end_stretch().map(|()| source.manifest.follow(&command)));
            }
        };
        if frame.rejected != rejected || layout == Layout::Arrow && frame.source != manifest.monitored {
            misfits += usize::from(frame.rejected && !rejected);
            return Ok(());
        }
        progress();
        unjoined.iter_mut().zip(&sensors).filter(|(_, value)| !value.is_nan()).for_each(|(name, _)| *name = None);
        let source = &mut sources[frame.source];
        source.sequencer.push(frame.message.number(), frame.message.fingerprint(), (frame, sensors));
        source.drain()
    })?;
    let mut files = Vec::new();
    for mut source in sources {
        source.end_stretch()?;
        let counts = source.sequencer.counts();
        if counts.frames_duplicated + counts.frames_stray > 0 {
            let (name, repeated, stray) = (&source.stream.name, counts.frames_duplicated, counts.frames_stray);
            notes.push(format!(
                "{name}: left out {repeated} repeated frames, and {stray} that came too far out of order"
            ));
        }
        files.append(&mut source.files);
    }
    notes.extend(
        unjoined
            .into_iter()
            .flatten()
            .map(|name| format!("no frame has a reading of {name}; check its source's `join` and `join_offset`")),
    );
    if misfits > 0 {
        notes.push(format!("left out {misfits} frames that did not fit the rig; `--rejected` exports those"));
    }
    if layout == Layout::Arrow && !files.is_empty() {
        arrow::write_index(folder, manifest, &files)?;
    }
    Ok((files, notes))
}

struct SourceExport<'a> {
    stream: &'a Stream,
    /// As of the latest command.
    manifest: Manifest,
    folder: &'a Path,
    layout: Layout,
    rejected: bool,
    sequencer: Sequencer<Joined>,
    open: Option<Open>,
    files: Vec<Exported>,
}

struct Open {
    stretch: Box<dyn Stretch>,
    layout: wire::Layout,
    exported: Exported,
    temporary: TempPath,
}

impl SourceExport<'_> {
    fn path(&self, stretch: usize) -> PathBuf {
        match self.layout {
            Layout::Hdf5 => self.folder.join(format!(
                "{}{}-{stretch:05}.h5",
                self.stream.name,
                if self.rejected { "-rejected" } else { "" }
            )),
            Layout::Arrow => arrow::shard_path(self.folder, stretch),
        }
    }

    fn end_stretch(&mut self) -> Result<()> {
        self.sequencer.flush();
        self.drain()?;
        self.close()
    }

    fn drain(&mut self) -> Result<()> {
        while let Some(frame) = self.sequencer.pop() {
            let layout = frame.item.0.message.layout();
            if frame.after != Break::None
                || self.open.as_ref().is_some_and(|open| open.layout != layout || open.stretch.is_full())
            {
                self.close()?;
            }
            let mut open = self.open.take().map_or_else(|| self.create(layout, frame.number), Ok)?;
            open.stretch.append(&frame).in_file(Path::new(&open.exported.path))?;
            open.exported.frames += 1;
            self.open = Some(open);
        }
        Ok(())
    }

    fn create(&self, layout: wire::Layout, first_frame: i64) -> Result<Open> {
        let (stream, path) = (self.stream, self.path(self.files.len()));
        let names = if stream.channels.len() == layout.channels {
            stream.channels.clone()
        } else {
            default_channel_names(layout.channels)
        };
        let (description, temporary) =
            (Description { stream, names, manifest: &self.manifest, layout }, temporary_beside(&path)?);
        let stretch: Box<dyn Stretch> = match self.layout {
            Layout::Hdf5 => Box::new(hdf5::Hdf5Stretch::create(&temporary, description).in_file(&path)?),
            Layout::Arrow => Box::new(arrow::ArrowStretch::new(&temporary, description, self.files.len())?),
        };
        let exported = Exported {
            path: path.display().to_string(),
            source: stream.name.clone(),
            first_frame,
            frames: 0,
            run: self.manifest.run.as_ref().map(|run| run.name.clone()),
            parameters: self.manifest.parameters(),
        };
        Ok(Open { stretch, layout, exported, temporary })
    }

    fn close(&mut self) -> Result<()> {
        let Some(Open { stretch, exported, temporary, .. }) = self.open.take() else { return Ok(()) };
        let path = self.path(self.files.len());
        stretch.finish().in_file(&path)?;
        commit(temporary, &path)?;
        self.files.push(exported);
        Ok(())
    }
}
