//! RealPDEBench's Arrow streams: one row a trajectory, with each field as raw f32.
//!
//! A row can take gigabytes, so only the stream's headers are parsed, and frames are read straight
//! from their places in the file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use arrow_ipc::{RecordBatch, Type};

use super::benchmark::arrow_column;
use super::{Reader, Trajectory};
use crate::error::{Error, InFile, Result, bail};
use crate::frame::{Grid, SIMULATED_COMBUSTION, numbers_from_times, time_step};
use crate::wire::{Layout, Message, SampleType};

const MAX_HEADER_BYTES: u64 = 16 << 20;
const MAX_ROWS: usize = 1 << 20;
/// Columns that are not fields, whatever their size.
const COORDINATES: [&str; 3] = ["x", "y", "t"];

/// Where one trajectory lies.
#[derive(Debug, Clone)]
pub(super) struct Row {
    layout: Layout,
    frames: usize,
    /// The bytes of each column, in the order of the channels.
    columns: Vec<Range<u64>>,
    times: Option<Range<u64>>,
}

/// A column's name, and where one row's value of it lies in the file.
type Cell<'a> = (&'a str, Range<u64>);

/// How a column is stored.
#[derive(Clone, Copy)]
enum Kind {
    /// Text or bytes, with offsets of this many bytes.
    Bytes(u64),
    /// Integers of this many bytes.
    Integer(u64),
    /// Anything else, with this many buffers.
    Other(usize),
}

fn read_at(file: &mut File, place: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let wanted = place.end.saturating_sub(place.start);
    match file.seek(SeekFrom::Start(place.start)).and_then(|_| file.take(wanted).read_to_end(&mut bytes)) {
        Ok(found) if found as u64 == wanted => Ok(bytes),
        Ok(_) => bail!("it is cut short"),
        Err(cause) => bail!("{cause}"),
    }
}

fn integer(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub(super) fn describe(path: &Path) -> Result<Vec<Trajectory>> {
    let mut file = File::open(path).in_file(path)?;
    let length = file.metadata().in_file(path)?.len();
    let (mut position, mut schema, mut found) = (0, Vec::new(), Vec::new());
    let mut next_message = || {
        let prefix = read_at(&mut file, position..position + 8)?;
        let size = integer(&prefix[4..]);
        if prefix[..4] != [0xff; 4] || size > MAX_HEADER_BYTES {
            bail!("not an Arrow stream as Hugging Face `datasets` saves them");
        } else if size == 0 {
            return Ok(false);
        }
        let (header, body) = (read_at(&mut file, position + 8..position + 8 + size)?, position + 8 + size);
        let Ok(message) = arrow_ipc::root_as_message(&header) else { bail!("a header at byte {position} is damaged") };
        position = body.saturating_add(message.bodyLength() as u64);
        if position > length {
            bail!("it is cut short");
        } else if let Some(fields) = message.header_as_schema().and_then(|schema| schema.fields()) {
            schema = fields
                .iter()
                .map(|field| Ok((field.name().unwrap_or_default().to_owned(), kind_of(&field)?)))
                .collect::<Result<_>>()?;
        } else if let Some(batch) = message.header_as_record_batch() {
            for cells in locate_cells(&mut file, &schema, &batch, body..position)? {
                found.push(describe_row(&mut file, path, &cells)?);
            }
        }
        Ok(position < length)
    };
    while next_message().map_err(|error| error.about(path))? {}
    if found.is_empty() { Err(Error::file(path, "it has no rows")) } else { Ok(found) }
}

fn kind_of(field: &arrow_ipc::Field) -> Result<Kind> {
    Ok(match (field.type_type(), field.type_as_int()) {
        (_, Some(integer)) => Kind::Integer(u64::from(integer.bitWidth().unsigned_abs() / 8).min(8)),
        (Type::Binary | Type::Utf8, _) => Kind::Bytes(4),
        (Type::LargeBinary | Type::LargeUtf8, _) => Kind::Bytes(8),
        (Type::Null, _) => Kind::Other(0),
        (Type::FloatingPoint | Type::Bool, _) => Kind::Other(2),
        (other, _) => {
            bail!("column `{}` is of type {other:?}; expected text, bytes or numbers", field.name().unwrap_or_default())
        }
    })
}

/// For each row, where each column's value lies in the file.
fn locate_cells<'a>(
    file: &mut File,
    schema: &'a [(String, Kind)],
    batch: &RecordBatch,
    body: Range<u64>,
) -> Result<Vec<Vec<Cell<'a>>>> {
    if batch.compression().is_some() || batch.length() as u64 > MAX_ROWS as u64 {
        bail!("it is compressed, or has over {MAX_ROWS} rows in a batch");
    }
    let mut buffers = batch.buffers().into_iter().flatten();
    let mut next = |skip: usize| match buffers.nth(skip).map(|buffer| body.start.saturating_add(buffer.offset() as u64))
    {
        Some(start) if start <= body.end => Ok(start),
        _ => bail!("a batch does not match the schema"),
    };
    let (count, mut rows) = (batch.length() as u64, vec![Vec::new(); batch.length() as usize]);
    for (name, kind) in schema {
        // Each column's first buffer says which rows are null; those have no bytes anyway.
        let places: Vec<_> = match *kind {
            Kind::Other(buffers) => (0..buffers).try_for_each(|_| next(0).map(drop)).map(|()| Vec::new())?,
            Kind::Integer(size) => {
                next(1).map(|start| (0..count).map(|row| start + row * size..start + (row + 1) * size).collect())?
            }
            Kind::Bytes(size) => {
                let (offsets, data) = (next(1)?, next(0)?);
                let offsets = read_at(file, offsets..offsets + (count + 1) * size)?;
                let edges: Vec<_> = offsets
                    .chunks(size as usize)
                    .map(|offset| data.saturating_add(integer(offset)).min(body.end))
                    .collect();
                edges.windows(2).map(|edges| edges[0]..edges[1].max(edges[0])).collect()
            }
        };
        rows.iter_mut().zip(places).for_each(|(row, place)| row.push((name.as_str(), place)));
    }
    Ok(rows)
}

fn describe_row(file: &mut File, path: &Path, cells: &[Cell]) -> Result<Trajectory> {
    let by_name: BTreeMap<_, _> = cells.iter().cloned().collect();
    let mut small = |name: &str| match by_name.get(name) {
        Some(place) => read_at(file, place.start..place.end.min(place.start + 4096)),
        None => bail!("it has no column `{name}`"),
    };
    let run = String::from_utf8_lossy(&small("sim_id")?).into_owned();
    let [frames, rows, columns] =
        [small("shape_t")?, small("shape_h")?, small("shape_w")?].map(|bytes| integer(&bytes) as usize);
    let mut layout = Layout { sample: SampleType::F32, channels: 1, grid: Grid { rows, columns } };
    let field_bytes = layout.bytes().saturating_mul(frames) as u64;

    let mut fields: Vec<_> = cells
        .iter()
        .filter(|(name, _)| !COORDINATES.contains(name) && !name.starts_with("shape_") && *name != "sim_id")
        .collect();
    let known = ["u", "v", "p", "observed", "numerical"];
    fields.sort_by_key(|(name, _)| known.iter().position(|known| known == name).unwrap_or(known.len()));
    let (mut channels, mut places) = (Vec::new(), Vec::new());
    for (name, place) in fields.into_iter().filter(|(_, place)| !place.is_empty()) {
        let names = match *name {
            "numerical" => SIMULATED_COMBUSTION.to_vec(),
            name if name == arrow_column("intensity") => vec!["intensity"],
            name => vec![name],
        };
        let (found, expected) = (place.end - place.start, field_bytes.saturating_mul(names.len() as u64));
        if found == expected {
            channels.extend(names.into_iter().map(str::to_owned));
            places.push(place.clone());
        } else if known.contains(name) {
            bail!("`{name}` of {run} has {found} bytes, but {frames} frames of {} take {expected}", layout.grid);
        }
    }
    layout.channels = channels.len();
    if let Err(cause) = layout.validate() {
        bail!("a frame of {run} cannot be used: {cause}");
    }
    let row = Row { layout, frames, columns: places, times: by_name.get("t").cloned() };
    let dt = time_step(&row.times(file)?);
    let mut trajectory = Trajectory::unnamed(path, 0, layout.grid, Reader::Arrow(row));
    trajectory.stream.channels = channels;
    Ok(Trajectory { named: true, frames: Some(frames), dt, run, ..trajectory })
}

impl Row {
    /// Stored as f64 or f32, which only their length tells.
    fn times(&self, file: &mut File) -> Result<Vec<f64>> {
        let Some(place) = self.times.clone() else { return Ok(Vec::new()) };
        Ok(match (place.end - place.start) as usize {
            bytes if bytes == 8 * self.frames => {
                read_at(file, place)?.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect()
            }
            bytes if bytes == 4 * self.frames => {
                read_at(file, place)?.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect()
            }
            _ => Vec::new(),
        })
    }

    pub fn read(&self, path: &Path, range: Range<usize>, sink: &mut dyn FnMut(Message) -> Result<()>) -> Result<()> {
        let mut file = File::open(path).in_file(path)?;
        let times = self.times(&mut file).map_err(|error| error.about(path))?;
        let numbers = numbers_from_times(&times).unwrap_or_default();
        for index in range.start..range.end.min(self.frames) {
            let (number, time) = super::number_and_time(&numbers, &times, index);
            let (mut message, mut channel) = (Message::zeroed(self.layout, number, time).in_file(path)?, 0);
            for column in &self.columns {
                let size = (column.end - column.start) / self.frames as u64;
                let start = column.start + index as u64 * size;
                channel = message.set_channels(
                    channel,
                    &read_at(&mut file, start..start + size).map_err(|error| error.about(path))?,
                );
            }
            sink(message)?;
        }
        Ok(())
    }
}
