//! Text exports of PIV packages, and logs of sensors: one table reader, with small dialects.
//!
//! `rows` finds where the numbers begin and reads them, `header` tells what the columns are, and
//! `lattice` finds the grid from the coordinates. Rows come out in the order of rising y, and columns
//! of rising x, in the file's own units and signs.

mod decimal;
mod header;
mod lattice;
mod plain;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::calibration::{Columns, Measured};
use crate::error::{Error, Result, bail};
use crate::frame::{Grid, channel_names_fault};
use crate::wire::lines::Clock;
use crate::wire::{Layout, Message, SampleType};
use header::Header;
use rows::Text;

/// The largest text file that is read.
pub const MAX_FILE_BYTES: u64 = 256 << 20;

/// What a text file holds.
pub enum Table {
    /// One vector field.
    Field(Box<Picture>),
    /// Sensors over time: a table with names and without positions.
    Series(Series),
}

/// One frame from a file of its own.
pub struct Picture {
    /// Its values, with no number yet.
    pub message: Message,
    /// Their names.
    pub channels: Vec<String>,
    /// What the file says of its grid and units.
    pub measured: Measured,
    /// Its format, in words.
    pub format: &'static str,
    /// Whether nothing is lacking that a writer might yet add.
    pub whole: bool,
    /// What a user should know.
    pub remark: Option<String>,
}

/// A row of sensors at each time.
#[derive(Debug, Clone)]
pub struct Series {
    /// The name of every column: that of a sensor, of a clock, or `_`.
    pub columns: Vec<String>,
    /// Their names.
    pub channels: Vec<String>,
    /// The units that the header gives.
    pub units: BTreeMap<String, String>,
    /// Each sensor's readings.
    pub values: Vec<Vec<f64>>,
    /// The counter, if there is one.
    pub numbers: Option<Vec<f64>>,
    /// In s, if there are any.
    pub times: Option<Vec<f64>>,
}

/// Reads a file's bytes. `map` takes the place of whatever the header says of the columns that it names.
pub fn parse(bytes: &[u8], map: &Columns) -> Result<Table> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = Text::split(&text)?;
    let header = Header::read(&text, map)?;
    match header.position {
        Some(position) => field(&text, header, position).map(|picture| Table::Field(Box::new(picture))),
        None => series(&text, &header).map(Table::Series),
    }
}

fn field(text: &Text, header: Header, [x, y]: [usize; 2]) -> Result<Picture> {
    let wanted = [x, y].into_iter().chain(header.channels.iter().map(|(_, column)| *column));
    let wanted: Vec<_> = wanted.chain(header.flags.iter().map(|(column, _)| *column)).collect();
    let table = text.columns(&wanted, 2 + header.channels.len())?;
    let (values, flags) = table[2..].split_at(header.channels.len());
    if let Some(declared) = header.points.filter(|&declared| declared != table[0].len()) {
        bail!(
            "its header announces {declared} points, and it has {}: it is cut short, or holds more than one plane",
            table[0].len()
        );
    }
    let lattice = lattice::find(&table[0], &table[1]).map_err(|(row, cause)| text.at_row(row, &cause))?;
    let Grid { rows, columns } = lattice.grid;

    let layout = Layout { sample: SampleType::F32, channels: values.len(), grid: lattice.grid };
    let mut message = Message::zeroed(layout, 0, f64::NAN)
        .map_err(|cause| Error::Invalid(format!("its field cannot be used: {cause}")))?;
    let samples = message.samples_mut().as_chunks_mut::<4>().0;
    samples.fill(f32::NAN.to_le_bytes());
    let mut rejected = vec![header.zeros_missing; lattice.cells.len()];
    for values in values.iter().filter(|_| header.zeros_missing) {
        rejected.iter_mut().zip(values).for_each(|(rejected, &value)| *rejected &= value == 0.0);
    }
    for values in values {
        rejected.iter_mut().zip(values).for_each(|(rejected, value)| *rejected |= !value.is_finite());
    }
    for (flags, (_, rule)) in flags.iter().zip(&header.flags) {
        rejected.iter_mut().zip(flags).for_each(|(rejected, &flag)| *rejected |= rule.rejects(flag));
    }
    for (channel, column) in values.iter().enumerate() {
        for ((&cell, &value), &rejected) in lattice.cells.iter().zip(column).zip(&rejected) {
            let value = if rejected { f32::NAN } else { value as f32 };
            samples[cell as usize * values.len() + channel] = value.to_le_bytes();
        }
    }
    let is_blank = !header.flags.is_empty() && !rejected.contains(&false);
    let blank = is_blank.then(|| "every vector is marked as bad; if they are not, say what its marks mean by `[columns] valid` or `invalid` in a calibration".into());
    let Header { length_unit, velocity_unit, format, remark, channels, .. } = header;
    let measured = Measured {
        grid: Some([rows, columns]),
        x: Some(lattice.x),
        y: Some(lattice.y),
        length_unit,
        velocity_unit,
        ..Measured::default()
    };
    let whole = text.ends_with_line && lattice.cells.len() == lattice.grid.cells();
    Ok(Picture {
        message,
        channels: channels.into_iter().map(|(name, _)| name).collect(),
        measured,
        format,
        whole,
        remark: remark.or(blank),
    })
}

fn series(text: &Text, header: &Header) -> Result<Series> {
    let mut series = Series {
        columns: vec!["_".into(); header.units.len()],
        channels: Vec::new(),
        units: BTreeMap::new(),
        values: Vec::new(),
        numbers: None,
        times: None,
    };
    let wanted: Vec<_> = header.channels.iter().map(|(_, column)| *column).collect();
    let table = text.columns(&wanted, wanted.len())?;
    let is_plane =
        |found: lattice::Lattice| found.grid.rows.min(found.grid.columns) > 2 && found.grid.cells() == table[0].len();
    if table.len() >= 4 && lattice::find(&table[0], &table[1]).is_ok_and(is_plane) {
        bail!(
            "its first two columns make a grid, but the line above them does not name x, y, u and v; remove that line if it is a title, or else {}",
            header::MAP_ADVICE
        );
    }
    for ((name, column), values) in header.channels.iter().zip(table) {
        let unit = header.units[*column].as_deref();
        let timed = unit.map(|unit| format!("{name}_{unit}")).filter(|timed| Clock::named(timed).is_some());
        series.columns[*column] = timed.unwrap_or(name.clone());
        match Clock::named(&series.columns[*column]) {
            Some(Clock::Counter) => series.numbers = Some(values),
            Some(Clock::Time(seconds)) => series.times = Some(values.iter().map(|time| time * seconds).collect()),
            None => {
                series.units.extend(unit.map(|unit| (name.clone(), unit.to_owned())));
                series.channels.push(name.clone());
                series.values.push(values);
            }
        }
    }
    match channel_names_fault(&series.channels) {
        Some(fault) => bail!("in its header, {fault}"),
        None if series.channels.is_empty() => bail!("it has no column of readings"),
        None => Ok(series),
    }
}
