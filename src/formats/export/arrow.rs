//! Stretches as RealPDEBench's Arrow data set: a row each, as Hugging Face `datasets` saves them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int32Array, RecordBatch, StringArray};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;
use serde_json::{Value, json};

use super::{Description, Exported, Joined, Stretch};
use crate::calibration::Calibrator;
use crate::error::{InFile, Result};
use crate::files::write_whole;
use crate::formats::benchmark::{ARROW_FOLDER, Part, Subset, arrow_column, sim_id};
use crate::formats::recording::Manifest;
use crate::frame::{Delivered, Grid, plane};

/// A row is held in memory, here and by its readers, so a longer stretch becomes several.
const MAX_ROW_BYTES: usize = 256 << 20;

pub(super) fn shard_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(ARROW_FOLDER).join(Part::Real.name()).join(format!("data-{index:05}.arrow"))
}

pub(super) struct ArrowStretch {
    path: PathBuf,
    sim_id: String,
    grid: Grid,
    calibrator: Calibrator,
    channels: Vec<(String, Vec<f32>)>,
    times: Vec<f64>,
}

impl ArrowStretch {
    pub fn new(
        path: &Path,
        Description { stream, names, manifest, layout }: Description,
        index: usize,
    ) -> Result<Self> {
        let calibrator = Calibrator::new(&stream.calibration.clone().unwrap_or_default(), &names, layout.grid)?;
        let channels = names.iter().map(|name| (arrow_column(name).to_owned(), Vec::new())).collect();
        Ok(Self {
            path: path.to_owned(),
            sim_id: sim_id(&manifest.parameters(), index),
            grid: calibrator.geometry.grid,
            calibrator,
            channels,
            times: Vec::new(),
        })
    }

    fn write(self) -> Result<(), ArrowError> {
        let binary = |bytes: &[u8]| Arc::new(BinaryArray::from_vec(vec![bytes])) as ArrayRef;
        let mut columns = vec![("sim_id".to_owned(), Arc::new(StringArray::from(vec![self.sim_id])) as ArrayRef)];
        columns.extend(self.channels.into_iter().map(|(name, values)| (name, binary(bytemuck::cast_slice(&values)))));
        for (name, size) in [("shape_t", self.times.len()), ("shape_h", self.grid.rows), ("shape_w", self.grid.columns)]
        {
            columns.push((name.into(), Arc::new(Int32Array::from(vec![size as i32]))));
        }
        columns.push(("t".into(), binary(bytemuck::cast_slice(&self.times))));
        let batch =
            RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, values)| (name, values, true)))?;
        let mut writer = StreamWriter::try_new_buffered(File::create(self.path)?, &batch.schema())?;
        writer.write(&batch)?;
        writer.finish()?;
        writer.flush()
    }
}

impl Stretch for ArrowStretch {
    /// The benchmark has zeros for missing vectors.
    fn append(&mut self, frame: &Delivered<Joined>) -> Result<(), String> {
        let field = self.calibrator.apply(&frame.item.0.message).field;
        for (channel, (_, values)) in self.channels.iter_mut().enumerate() {
            values.extend(plane(&field, channel).iter().map(|&value| if value.is_nan() { 0.0 } else { value }));
        }
        self.times.push(frame.item.0.message.time());
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<(), String> {
        self.write().map_err(|cause| cause.to_string())
    }

    fn is_full(&self) -> bool {
        self.times.len() * self.channels.len() * self.grid.cells() * size_of::<f32>() >= MAX_ROW_BYTES
    }
}

/// Writes what `datasets` and the benchmark's loader need besides the rows. The run is split in
/// time: four fifths for training, then a tenth each for validation and test, with no frame shared.
pub(super) fn write_index(folder: &Path, manifest: &Manifest, files: &[Exported]) -> Result<()> {
    let write = |path: PathBuf, value: Value| {
        write_whole(&path, |temporary| std::fs::write(temporary, value.to_string()).in_file(&path))
    };
    let (length, total) = (manifest.window + manifest.horizon, files.iter().map(|file| file.frames).sum::<usize>());
    let held_out = (total / 10).max(length);
    let edges = [0, total.saturating_sub(2 * held_out), total.saturating_sub(held_out), total];
    for (subset, edges) in Subset::ALL.into_iter().zip(edges.windows(2)) {
        let (mut entries, mut before) = (Vec::new(), 0);
        for (index, file) in files.iter().enumerate() {
            let (first, end) = (edges[0].saturating_sub(before), edges[1].saturating_sub(before).min(file.frames));
            let starts = (first..(end + 1).saturating_sub(length)).step_by(if subset == Subset::Train {
                1
            } else {
                manifest.horizon.max(1)
            });
            entries.extend(starts.map(|start| json!({"sim_id": sim_id(&file.parameters, index), "time_id": start})));
            before += file.frames;
        }
        write(subset.index_path(folder, Part::Real), entries.into())?;
    }
    let all: BTreeMap<_, _> =
        files.iter().enumerate().map(|(index, file)| (sim_id(&file.parameters, index), &file.parameters)).collect();
    for (name, points) in [("remain", json!(all)), ("in_dist_test", json!({})), ("out_dist_test", json!({}))] {
        write(folder.join(format!("{name}_params_real.json")), points)?;
    }

    // Without `features`, `datasets` takes them from the rows. The state comes last: it makes the folder a data set.
    write(
        shard_path(folder, 0).with_file_name("dataset_info.json"),
        json!({"citation": "", "description": "", "homepage": "", "license": ""}),
    )?;
    let shards: Vec<_> = files
        .iter()
        .map(|file| json!({"filename": Path::new(&file.path).file_name().and_then(|name| name.to_str())}))
        .collect();
    let state = json!({
        "_data_files": shards, "_fingerprint": format!("{:016x}", rand::random::<u64>()), "_format_columns": null,
        "_format_kwargs": {}, "_format_type": null, "_output_all_columns": false, "_split": null,
    });
    write(shard_path(folder, 0).with_file_name("state.json"), state)
}
