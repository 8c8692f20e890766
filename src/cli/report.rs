//! `wakecast report`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use super::show::{Output, note, number, progress_bar, table};
use super::signals::polling_for_stop;
use crate::error::{Error, Result};
use crate::formats::recording::Recording;
use crate::report::{self, Run};

/// Where no bar can be drawn, as in a log file, the progress is printed this often.
const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// Draw recordings into one HTML file, with the numbers in CSV files beside it.
#[derive(clap::Args)]
pub(super) struct Report {
    /// Runs' folders, folders of them, or .mcap files. Several stand side by side.
    #[arg(value_name = "RECORDING", required = true)]
    recordings: Vec<PathBuf>,
    /// The file to write.
    #[arg(short, long, value_name = "FILE.html")]
    output: PathBuf,
}

impl Report {
    pub fn execute(self, output: Output) -> Result<()> {
        if !self
            .output
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"))
        {
            return Err(Error::file(&self.output, "a report's name has to end in .html"));
        }
        let recordings =
            self.recordings.iter().map(|path| Recording::open_all(path)).collect::<Result<Vec<_>>>()?.concat();
        let megabytes = recordings.iter().map(Recording::bytes).sum::<u64>().div_ceil(1_000_000);
        let (bar, mut bytes, mut logged) = (progress_bar(Some(megabytes as usize), "MB"), 0, Instant::now());
        let written = polling_for_stop(|is_stopped| {
            report::write(&recordings, &self.output, |more| {
                bytes += more as u64;
                if bytes / 1_000_000 > bar.position() {
                    bar.set_position(bytes / 1_000_000);
                    if bar.is_hidden() && logged.elapsed() >= LOG_INTERVAL {
                        note(format!("read {} of {megabytes} MB", bar.position()));
                        logged = Instant::now();
                    }
                }
                if is_stopped() { Err(Error::Interrupted) } else { Ok(()) }
            })
        })?;
        drop(bar);
        written.notes.iter().for_each(|text| note(format!("note: {text}")));
        let brief = |Run { title, frames, errors, shedding, alerts, .. }: &Run| json!({"run": title, "frames": frames, "windows": errors.windows, "rmse": errors.rmse, "adapted_rmse": errors.adapted_rmse, "shedding_frequency": shedding, "alerts": alerts});
        let tables: Vec<_> = written.tables.iter().map(|path| path.to_string_lossy()).collect();
        let (path, runs) = (self.output.to_string_lossy(), written.runs.iter().map(brief).collect::<Vec<_>>());
        output.result(&json!({"report": path, "tables": tables, "runs": runs, "notes": written.notes}), || {
            let row = |run: &Run| {
                [
                    run.title.clone(),
                    run.frames.to_string(),
                    number(run.errors.rmse.map(f64::from)),
                    number(run.errors.adapted_rmse.map(f64::from)),
                    run.alerts.to_string(),
                ]
            };
            let rows = [["run", "frames", "RMSE", "adapted", "alerts"].map(String::from)]
                .into_iter()
                .chain(written.runs.iter().map(row));
            format!("{}\n\nwrote {path}, and {} CSV files beside it", table(rows), tables.len())
        })
    }
}
