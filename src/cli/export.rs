//! `wakecast export`

use std::path::PathBuf;

use serde_json::json;

use super::options::protect_inputs;
use super::show::{Output, note, progress_bar, table};
use crate::error::{Error, Result};
use crate::formats::recording::Recording;
use crate::formats::{self, ExportLayout, FileKind};
use crate::model::{Architecture, Model};

/// Write a recording as HDF5 or Arrow, or a model's weights for PyTorch.
#[derive(clap::Args)]
pub(super) struct Export {
    /// A run's folder, one .mcap file of it, or a model file.
    #[arg(value_name = "RECORDING|MODEL")]
    input: PathBuf,
    /// The folder to write a recording into, or the safetensors file for a model's weights.
    #[arg(short, long, value_name = "DIR|FILE")]
    output: PathBuf,
    /// The layout for a recording.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: ExportLayout,
    /// Write the frames that were refused for their grid or channels, in place of the others, as HDF5.
    #[arg(long, conflicts_with = "format")]
    rejected: bool,
}

impl Export {
    pub fn execute(self, output: Output) -> Result<()> {
        if matches!(FileKind::of(&self.input)?, FileKind::Model | FileKind::Other) {
            return self.weights(output);
        }
        let recording = Recording::open(&self.input)?;
        let bar = progress_bar(None, "frames");
        let (files, notes) = formats::export(&recording, &self.output, (self.format, self.rejected), || bar.inc(1))?;
        drop(bar);
        notes.iter().for_each(|text| note(format!("note: {text}")));
        if files.is_empty() {
            return Err(Error::file(&self.input, "holds no frame to export"));
        }
        output.result(&json!({"files": files, "notes": notes}), || {
            table(
                files
                    .iter()
                    .map(|file| [file.path.clone(), format!("{} frames from frame {}", file.frames, file.first_frame)]),
            )
        })
    }

    fn weights(&self, output: Output) -> Result<()> {
        protect_inputs(&self.output, [self.input.as_path()])?;
        let model = Model::open(&self.input)?;
        model.save_for_pytorch(&self.output)?;
        let (spec, path) = (model.spec(), self.output.display().to_string());
        let constructor = match &spec.architecture {
            Architecture::DeepOnet(network) => json!(network),
            Architecture::RealPde(fno) => fno.constructor(&spec.task),
            Architecture::NeuralOperator(fno) => {
                if fno.has_odd_rows(&spec.task) {
                    let code =
                        if fno.shifts_odd_rows { "release 2.0.0 or earlier" } else { "code later than release 2.0.0" };
                    note(format!("note: with an odd number of rows, these weights need neuraloperator's {code}"));
                }
                fno.constructor(&spec.task)
            }
        };
        output.result(&json!({"output": path, "constructor": constructor, "normaliser": spec.normaliser}), || {
            format!("wrote {path}, for {} with the arguments\n{constructor}\nIt works on normalised values: `wakecast inspect` gives each channel's mean and deviation.", spec.architecture)
        })
    }
}
