//! `wakecast export`

use std::path::PathBuf;

use serde_json::json;

use super::show::{Output, note, progress_bar, table};
use crate::error::{Error, Result};
use crate::formats;
use crate::formats::recording::Recording;

/// Write a recording as HDF5, one file for each gap-free stretch.
#[derive(clap::Args)]
pub(super) struct Export {
    /// A run's folder, or one .mcap file of it.
    recording: PathBuf,
    /// The folder to write into.
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Write the frames that were refused for their grid or channels, in place of the others.
    #[arg(long)]
    rejected: bool,
}

impl Export {
    pub fn execute(self, output: Output) -> Result<()> {
        let recording = Recording::open(&self.recording)?;
        let bar = progress_bar(None, "frames");
        let (files, notes) = formats::export(&recording, &self.output, self.rejected, || bar.inc(1))?;
        drop(bar);
        notes.iter().for_each(|text| note(format!("note: {text}")));
        if files.is_empty() {
            return Err(Error::file(&self.recording, "holds no frame to export"));
        }
        output.result(&json!({"files": files, "notes": notes}), || {
            table(
                files
                    .iter()
                    .map(|file| [file.path.clone(), format!("{} frames from frame {}", file.frames, file.first_frame)]),
            )
        })
    }
}
