//! What PIV packages, cameras and loggers write: a file for each frame, a stack of pictures, or a log.

use std::io::{BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::numbering::Numbering;
use super::table::{self, MAX_FILE_BYTES, Picture, Series, Table};
use super::{Reader, Trajectory, has_extension, image};
use crate::calibration::{Columns, Length, Measured, VELOCITY};
use crate::error::{Error, InFile, Result, bail};
use crate::frame::{Grid, numbers_from_times, time_step};
use crate::wire::{Layout, Message, SampleType};

pub(super) const TEXT: [&str; 8] = ["txt", "dat", "csv", "tsv", "vec", "v3d", "asc", "log"];
const TIFF: [&str; 2] = ["tif", "tiff"];
const DAVIS: [&str; 4] = ["vc7", "im7", "set", "ims"];
/// Files are parsed side by side, about this many bytes of frames at a time.
const BATCH_BYTES: usize = 4 << 20;
/// After this many, unreadable files are only counted.
const MOST_NAMED: usize = 20;

/// Whether the name is that of a file which may hold a frame.
pub fn is_export(path: &Path) -> bool {
    [&TEXT[..], &TIFF, &DAVIS, &["png"]].iter().any(|extensions| has_extension(path, extensions))
}

/// Which files of a folder are meant: a path whose last part may have `*` and `?`.
#[derive(Debug, Clone)]
pub struct Selection {
    /// The folder.
    pub folder: PathBuf,
    pattern: Option<glob::Pattern>,
}

impl Selection {
    /// Of a folder, or of a folder and a pattern.
    pub fn new(path: &Path) -> Result<Self> {
        let pattern =
            path.file_name().and_then(|name| name.to_str()).filter(|name| name.contains(['*', '?']) && !path.exists());
        let folder = if pattern.is_some() { crate::files::folder_of(path) } else { path }.to_owned();
        Ok(Self { folder, pattern: pattern.map(glob::Pattern::new).transpose().in_file(path)? })
    }

    /// Whether it has a pattern.
    pub fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub(super) fn paths(&self) -> Result<Vec<PathBuf>> {
        let mut paths: Vec<_> = self.names().in_file(&self.folder)?.iter().map(|name| self.folder.join(name)).collect();
        paths.sort();
        Ok(paths)
    }

    /// One of the sequence's files that can be read, if there is any yet. If there are several and none can, why not.
    pub fn sample(&self, columns: &Columns) -> Result<Option<(PathBuf, Picture)>> {
        let names = self.names().unwrap_or_default();
        let numbering = Numbering::find(names.iter().map(String::as_str)).in_file(&self.folder)?;
        let mut placed: Vec<_> =
            names.iter().filter_map(|name| Some((numbering.as_ref()?.place(name)?, self.folder.join(name)))).collect();
        placed.sort();
        // The newest may be half written.
        placed.pop();
        first_readable(placed.iter().map(|(_, path)| path), columns)
    }

    /// The names of the files that are there now.
    pub fn names(&self) -> std::io::Result<Vec<String>> {
        let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
        let is_wanted = |name: &String| {
            !name.starts_with(['.', '~'])
                && self
                    .pattern
                    .as_ref()
                    .map_or_else(|| is_export(Path::new(name)), |pattern| pattern.matches_with(name, options))
        };
        let names = std::fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
        names.filter_map(|name| name.map(|name| name.filter(is_wanted)).transpose()).collect()
    }
}

fn picture(message: Message, format: &'static str) -> Picture {
    let Grid { rows, columns } = message.layout().grid;
    let (x, y) = (Some([0.0, (columns - 1) as f64]), Some([0.0, (rows - 1) as f64]));
    let measured =
        Measured { grid: Some([rows, columns]), x, y, length_unit: Some(Length::PIXEL), ..Measured::default() };
    Picture { message, channels: vec!["intensity".into()], measured, format, whole: true, remark: None }
}

fn read_table(path: &Path, columns: &Columns) -> Result<Table> {
    if has_extension(path, &DAVIS) {
        bail!(
            "DaVis's own format is closed; export it as text, or send it with examples/davis_sender.py, which uses lvpyio"
        );
    }
    let file = std::fs::File::open(path).in_file(path)?;
    let length = file.metadata().in_file(path)?.len();
    if length > MAX_FILE_BYTES {
        bail!("it exceeds the limit of {} MiB for a file of one frame", MAX_FILE_BYTES >> 20);
    }
    let mut bytes = Vec::with_capacity(length as usize + 1);
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).in_file(path)?;
    let field = |picture| Table::Field(Box::new(picture));
    if has_extension(path, &["png"]) {
        image::png(Cursor::new(bytes)).map(|message| field(picture(message, "PNG")))
    } else if has_extension(path, &TIFF) {
        let mut pages = image::Pages::open(Cursor::new(bytes))?;
        match (pages.read()?, pages.turn()?) {
            (message, false) => Ok(field(picture(message, "TIFF"))),
            (_, true) => bail!("it has several pages; give such a stack by itself"),
        }
    } else {
        table::parse(&bytes, columns)
    }
}

/// Reads a file of one frame.
pub fn read_picture(path: &Path, columns: &Columns) -> Result<Picture> {
    match read_table(path, columns).map_err(|error| error.about(path))? {
        Table::Field(picture) => Ok(*picture),
        Table::Series(series) => {
            Err(Error::file(path, format!("it has no columns x and y, only {}", series.channels.join(", "))))
        }
    }
}

/// Among the first few of `paths`, the first of the largest grid: one that is cut short has a smaller one.
fn first_readable<'a>(
    paths: impl Iterator<Item = &'a PathBuf>,
    columns: &Columns,
) -> Result<Option<(PathBuf, Picture)>> {
    let (mut read, mut fault) = (Vec::new(), None);
    for some in paths.take(MOST_NAMED).collect::<Vec<_>>().chunks(4) {
        for (path, picture) in some.par_iter().map(|&path| (path, read_picture(path, columns))).collect::<Vec<_>>() {
            match picture {
                Ok(picture) => read.push((path.clone(), picture)),
                Err(error) => fault = fault.or(Some(error)),
            }
        }
        if read.len() >= 3 {
            break;
        }
    }
    let best = read.into_iter().rev().max_by_key(|(_, picture)| picture.message.layout().grid.cells());
    best.map_or_else(|| fault.map_or(Ok(None), Err), |best| Ok(Some(best)))
}

/// Where the frames are.
#[derive(Debug, Clone)]
pub(super) enum Exports {
    /// Numbered files, and what the first of them was like.
    Files {
        files: Arc<[(i64, PathBuf)]>,
        columns: Columns,
        like: Box<(Vec<String>, Measured)>,
        others: Vec<String>,
    },
    Stack,
    Log(Arc<Series>),
}

fn trajectory(path: &Path, first: &Picture, frames: usize, exports: Exports) -> Trajectory {
    let mut trajectory = Trajectory::unnamed(path, 0, first.message.layout().grid, Reader::Exports(exports));
    let vectors = first.channels.iter().filter(|name| VELOCITY.contains(&name.as_str()));
    trajectory.stream.units =
        vectors.filter_map(|name| Some((name.clone(), first.measured.velocity_unit?.to_string()))).collect();
    trajectory.stream.channels.clone_from(&first.channels);
    Trajectory {
        named: true,
        frames: Some(frames),
        measured: first.measured.clone(),
        format: first.format,
        ..trajectory
    }
}

fn files(
    path: &Path,
    first: &Picture,
    files: Vec<(i64, PathBuf)>,
    columns: &Columns,
    others: Vec<String>,
) -> Trajectory {
    let (like, count) = (Box::new((first.channels.clone(), first.measured.clone())), files.len());
    let others = first.remark.iter().cloned().chain(others).collect();
    trajectory(path, first, count, Exports::Files { files: files.into(), columns: columns.clone(), like, others })
}

/// One file: a frame, a stack or a log.
pub(super) fn describe_file(path: &Path, columns: &Columns) -> Result<Trajectory> {
    let describe = || {
        if has_extension(path, &TIFF) {
            let (mut pages, mut count) = (open_stack(path)?, 1);
            let first = picture(pages.read()?, "TIFF");
            while pages.turn()? {
                count += 1;
            }
            return Ok(trajectory(path, &first, count, Exports::Stack));
        }
        Ok(match read_table(path, columns)? {
            Table::Field(first) => files(path, &first, vec![(0, path.to_owned())], columns, Vec::new()),
            Table::Series(series) => {
                let (dt, frames) = (series.times.as_deref().and_then(time_step), Some(series.values[0].len()));
                let (channels, units) = (series.channels.clone(), series.units.clone());
                let mut log = Trajectory::unnamed(
                    path,
                    0,
                    Grid { rows: 1, columns: 1 },
                    Reader::Exports(Exports::Log(series.into())),
                );
                (log.stream.channels, log.stream.units) = (channels, units);
                Trajectory { named: true, frames, dt, format: "a log of sensors", ..log }
            }
        })
    };
    describe().map_err(|error: Error| error.about(path))
}

/// The numbered files of a folder: a trajectory for each run. None if there are no such files.
pub(super) fn describe_folder(selection: &Selection, columns: &Columns) -> Result<Vec<Trajectory>> {
    let (folder, mut names) = (&selection.folder, selection.names().in_file(&selection.folder)?);
    names.sort();
    let Some(numbering) = Numbering::find(names.iter().map(String::as_str)).in_file(folder)? else {
        return names
            .iter()
            .filter(|_| names.len() == 1)
            .map(|name| describe_file(&folder.join(name), columns))
            .collect();
    };
    let mut placed: Vec<_> =
        names.iter().filter_map(|name| Some((numbering.place(name)?, folder.join(name)))).collect();
    placed.sort();
    let others: Vec<_> = names.iter().filter(|name| numbering.place(name).is_none()).collect();
    let others = others.first().map(|name| {
        format!("{}: passed over {} files that are not of the sequence, such as {name}", folder.display(), others.len())
    });
    // Logs and stacks are runs of their own.
    if describe_file(&placed[0].1, columns).is_ok_and(|first| first.frames > Some(1)) {
        return placed.iter().map(|(_, path)| describe_file(path, columns)).collect();
    }
    let run = |run: &[(super::numbering::Place, PathBuf)]| {
        let (_, first) = first_readable(run.iter().map(|(_, path)| path), columns)?.expect("a run has a file");
        Ok(files(
            folder,
            &first,
            run.iter().map(|((_, number), path)| (*number, path.clone())).collect(),
            columns,
            Vec::from_iter(others.clone()),
        ))
    };
    placed.chunk_by(|a, b| a.0.0 == b.0.0).map(run).collect()
}

fn open_stack(path: &Path) -> Result<image::Pages<BufReader<std::fs::File>>> {
    image::Pages::open(BufReader::new(std::fs::File::open(path).in_file(path)?))
}

impl Picture {
    /// Its frame under `number`, if it has `channels` and does not contradict `expected`.
    pub fn into_frame(mut self, number: i64, channels: &[String], expected: &Measured) -> Result<Message> {
        if let Some(contradiction) = expected.contradiction(&self.measured) {
            bail!("{contradiction}");
        }
        let place = |name: &String| self.channels.iter().position(|own| own == name);
        let Some(places) = channels.iter().map(place).collect::<Option<Vec<_>>>() else {
            bail!("it has the channels {}, and not {}", self.channels.join(", "), channels.join(", "));
        };
        self.message.stamp(number, f64::NAN);
        if self.channels == channels {
            Ok(self.message)
        } else {
            self.message.select(Some(&places), 1).map_err(|cause| Error::Invalid(cause.to_string()))
        }
    }
}

impl Exports {
    /// Hands on each frame. A file that cannot be read is a lost frame, and is named in the notes.
    pub fn read(&self, path: &Path, sink: &mut dyn FnMut(Message) -> Result<()>) -> Result<Vec<String>> {
        match self {
            Self::Files { files, columns, like, others } => {
                let (mut notes, mut unreadable) = (others.clone(), 0);
                let cells = like.1.grid().map_or(1, Grid::cells);
                let read = |(number, path): &(i64, PathBuf)| {
                    read_picture(path, columns)?
                        .into_frame(*number, &like.0, &like.1)
                        .map_err(|error| error.about(path))
                };
                let mut frames = Vec::new();
                for batch in files.chunks((BATCH_BYTES / (4 * cells * like.0.len())).max(4)).chain([&[][..]]) {
                    // The next batch is parsed while this one is handed on.
                    let ready: Vec<Result<_>> = std::mem::take(&mut frames);
                    rayon::in_place_scope(|scope| {
                        scope.spawn(|_| frames = batch.par_iter().map(read).collect());
                        ready.into_iter().try_for_each(|frame| {
                            unreadable += usize::from(frame.is_err());
                            let named = frame.as_ref().err().filter(|_| unreadable <= MOST_NAMED);
                            notes.extend(named.map(|error| format!("a lost frame: {error}")));
                            frame.map_or(Ok(()), &mut *sink)
                        })
                    })?;
                }
                notes.extend((unreadable > MOST_NAMED).then(|| format!("{unreadable} files in all could not be read")));
                return Ok(notes);
            }
            Self::Stack => {
                let (mut pages, mut layout) = (open_stack(path)?, None);
                for number in 0.. {
                    let mut message =
                        pages.read().map_err(|error| Error::file(path, format!("page {}: {error}", number + 1)))?;
                    if *layout.get_or_insert(message.layout()) != message.layout() {
                        return Err(Error::file(
                            path,
                            format!("page {} is {}, unlike the first", number + 1, message.layout()),
                        ));
                    }
                    message.stamp(number, f64::NAN);
                    sink(message)?;
                    if !pages.turn().map_err(|error| error.about(path))? {
                        break;
                    }
                }
            }
            Self::Log(series) => {
                let counted =
                    series.numbers.as_ref().map(|numbers| numbers.iter().map(|&number| number as i64).collect());
                let numbers: Option<Vec<_>> = counted.or_else(|| numbers_from_times(series.times.as_deref()?));
                let layout = Layout {
                    sample: SampleType::F64,
                    channels: series.channels.len(),
                    grid: Grid { rows: 1, columns: 1 },
                };
                for row in 0..series.values[0].len() {
                    let number = numbers.as_ref().map_or(row as i64, |numbers| numbers[row]);
                    let mut message =
                        Message::zeroed(layout, number, series.times.as_ref().map_or(f64::NAN, |times| times[row]))
                            .in_file(path)?;
                    message.set_channels(
                        0,
                        bytemuck::cast_slice(&series.values.iter().map(|values| values[row]).collect::<Vec<_>>()),
                    );
                    sink(message)?;
                }
            }
        }
        Ok(Vec::new())
    }
}
