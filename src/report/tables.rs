//! The CSV files beside a report.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::TempPath;

use crate::error::{InFile, Result};
use crate::files::{commit, temporary_beside};

/// One of the files.
#[derive(Clone, Copy)]
pub(super) enum Table {
    Runs,
    Scores,
    Leads,
    Means,
    Spectra,
    Log,
}

/// Each one's name, and its columns after `recording` and `run`.
const TABLES: [(&str, &str); 6] = [
    (
        "runs",
        "operating_point,frames,windows,rmse,frmse_low,frmse_mid,frmse_high,persistence_rmse,adapted_rmse,shedding_frequency,strouhal,alerts",
    ),
    ("scores", "frame,time,rmse,frmse_low,frmse_mid,frmse_high,persistence_rmse,baseline_rmse,adapted_rmse,coverage"),
    ("leads", "lead,model,last_frame,window_mean,dmd,adapted"),
    ("means", "channel,row,column,x,y,measured,forecast,error"),
    ("spectra", "channel,row,column,frequency,density"),
    ("log", "time,utc,frame,event,kind,state,message"),
];

/// Somebody's words, which a spreadsheet must not take for a formula.
pub(super) struct Text<'a>(pub &'a str);

impl Serialize for Text<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let looks_like_formula = self.0.trim_start().starts_with(['=', '+', '-', '@']);
        serializer.collect_str(&format_args!("{}{}", if looks_like_formula { "'" } else { "" }, self.0))
    }
}

pub(super) struct Tables(Vec<(csv::Writer<File>, TempPath, PathBuf)>);

impl Tables {
    pub fn beside(report: &Path) -> Result<Self> {
        let open = |(name, columns): (&str, &str)| {
            let mut file_name = report.file_stem().unwrap_or_default().to_owned();
            file_name.push(format!("-{name}.csv"));
            let path = report.with_file_name(file_name);
            let temporary = temporary_beside(&path)?;
            // With all text in quotes, a spreadsheet that splits at semicolons finds no formula inside a note.
            let mut builder = csv::WriterBuilder::new();
            let builder = builder.has_headers(false).quote_style(csv::QuoteStyle::NonNumeric);
            let mut writer = builder.from_path(&temporary).in_file(&path)?;
            writer.write_record(["recording", "run"].into_iter().chain(columns.split(','))).in_file(&path)?;
            Ok((writer, temporary, path))
        };
        TABLES.into_iter().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn row(&mut self, table: Table, [recording, run]: [&str; 2], cells: impl Serialize) -> Result<()> {
        let (writer, _, path) = &mut self.0[table as usize];
        writer.serialize((Text(recording), Text(run), cells)).in_file(path)
    }

    /// Gives the files their names, and returns those.
    pub fn finish(self) -> Result<Vec<PathBuf>> {
        let finish = |(writer, temporary, path): (csv::Writer<File>, TempPath, PathBuf)| {
            drop(writer.into_inner().in_file(&path)?);
            commit(temporary, &path).map(|()| path)
        };
        self.0.into_iter().map(finish).collect()
    }
}
