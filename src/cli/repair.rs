//! `wakecast repair`

use std::path::PathBuf;

use serde_json::json;

use super::show::Output;
use crate::error::Result;
use crate::formats::recording::Recording;
use crate::record::repair;

/// Rewrite a recording's unclosed or damaged files, so that other MCAP readers open them.
///
/// wakecast reads such files as they are, and `run` repairs the unclosed ones in its own `[record] dir`.
#[derive(clap::Args)]
pub(super) struct Repair {
    /// A run's folder, one .mcap file of it, or a folder of runs.
    recording: PathBuf,
}

impl Repair {
    pub fn execute(self, output: Output) -> Result<()> {
        let repaired = Recording::open_all(&self.recording)?.iter().map(repair).collect::<Result<Vec<_>>>()?.concat();
        output.result(&json!({"repaired": repaired}), || match repaired.is_empty() {
            true => "every file is sound".into(),
            false => Vec::from_iter(repaired.iter().map(ToString::to_string)).join("\n"),
        })
    }
}
