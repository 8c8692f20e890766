//! `wakecast repair`

use std::path::PathBuf;

use serde_json::json;

use super::show::{Output, note};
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
        let (mut repaired, mut failure) = (Vec::new(), None);
        for path in Recording::paths_in(&self.recording)? {
            match Recording::open(&path).and_then(|recording| repair(&recording)) {
                Ok(files) => repaired.extend(files),
                Err(error) => failure.replace(error).into_iter().for_each(|earlier| note(format!("error: {earlier}"))),
            }
        }
        output.result(&json!({"repaired": repaired}), || match (repaired.is_empty(), &failure) {
            (true, None) => "every file is sound".into(),
            (true, Some(_)) => "nothing was repaired".into(),
            (false, _) => Vec::from_iter(repaired.iter().map(ToString::to_string)).join("\n"),
        })?;
        failure.map_or(Ok(()), Err)
    }
}
