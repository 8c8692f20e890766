//! Recordings as one HTML file, with the numbers in CSV files beside it.
//!
//! The errors are those that the run itself found, so no model is needed. Each recording is read once, and memory
//! does not grow with its length.

mod means;
mod probes;
mod reader;
mod run;
mod spectrum;
mod tables;
mod timeline;

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::{Error, InFile, Result};
use crate::files::write_whole;
use crate::formats::recording::Recording;
use crate::web::report_document;
use reader::Overview;
pub use run::Run;
use tables::Tables;

#[derive(Serialize)]
struct Content<'a> {
    version: &'static str,
    recordings: &'a [Overview],
    runs: &'a [Run],
}

/// What was written.
pub struct Written {
    /// The runs in it.
    pub runs: Vec<Run>,
    /// The CSV files.
    pub tables: Vec<PathBuf>,
    /// What was passed over, in words.
    pub notes: Vec<String>,
}

/// Writes the report to `path`. `progress` is given the bytes of each thing that is read, and may stop the work.
pub fn write(recordings: &[Recording], path: &Path, mut progress: impl FnMut(usize) -> Result<()>) -> Result<Written> {
    let (mut tables, mut overviews, mut runs) = (Tables::beside(path)?, Vec::new(), Vec::new());
    let short = |recording: &Recording| {
        let path = recording.path.canonicalize().unwrap_or_else(|_| recording.path.clone());
        path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    };
    let (names, mut notes) = (Vec::from_iter(recordings.iter().map(short)), Vec::new());
    for (index, recording) in recordings.iter().enumerate() {
        let is_unique = names.iter().filter(|name| **name == names[index]).count() == 1;
        let name = if is_unique { names[index].clone() } else { recording.path.display().to_string() };
        let read = reader::read(recording, (overviews.len(), &name, recordings.len() == 1), &mut tables, &mut progress);
        let (overview, own) = read.map_err(|error| error.about(&recording.path))?;
        match own.is_empty() {
            true => notes.push(format!("{} holds no frame, and is left out", recording.path.display())),
            false => overviews.push(overview),
        }
        runs.extend(own);
    }
    if let Some(first) = recordings.first().filter(|_| runs.is_empty()) {
        return Err(Error::file(&first.path, "holds no frame"));
    }
    let document = report_document(&Content { version: crate::VERSION, recordings: &overviews, runs: &runs });
    write_whole(path, |temporary| std::fs::write(temporary, &document).in_file(path))?;
    notes.extend(overviews.into_iter().flat_map(|overview| overview.remarks));
    Ok(Written { runs, tables: tables.finish()?, notes })
}
