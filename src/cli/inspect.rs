//! `wakecast inspect`

use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::show::{Output, listed, note, number, progress_bar, row, table};
use crate::calibration::Calibration;
use crate::error::{Error, Result};
use crate::formats::recording::Recording;
use crate::formats::{self, FileKind, Part, Trajectory};
use crate::frame::{SequenceCounts, Sequencer, plane};
use crate::kernels::vectorised;
use crate::metrics::sum;
use crate::model::{Model, Scale};

/// Describe a model, a data file or a recording.
#[derive(clap::Args)]
pub(super) struct Inspect {
    /// What to describe.
    file: PathBuf,
    /// A calibration whose `[columns]` say what a table's columns are.
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
}

impl Inspect {
    pub fn execute(self, output: Output) -> Result<()> {
        let kind = FileKind::of(&self.file)?;
        if kind == FileKind::Model || self.file.extension().is_some_and(|extension| extension == "safetensors") {
            return show_model(&Model::open(&self.file)?, output);
        }
        let is_recording = kind == FileKind::Mcap || Recording::is_in(&self.file);
        let recording =
            is_recording.then(|| Recording::open(&self.file)).transpose()?.map(|recording| recording.manifest);
        let calibration = self.calibration.as_deref().map(Calibration::read).transpose()?;
        let data = formats::open_with(&self.file, Part::Real, calibration.as_ref())?;
        let survey = Survey::of(&data)?;
        let first = &data[0];

        let mut result = json!({
            "kind": if is_recording { "recording" } else { "data" },
            "trajectories": data.len(), "frames": survey.frames, "rows": first.grid.rows, "columns": first.grid.columns,
            "dt": first.dt, "missing": survey.missing, "frames_lost": survey.sequence.frames_lost,
            "channels": survey.channels, "run": recording, "format": first.format, "x": first.measured.x, "y": first.measured.y,
            "length_unit": first.measured.length_unit, "velocity_unit": first.measured.velocity_unit, "sensors": first.stream.sensors, "simulated_view": first.view.map(formats::View::name),
        });
        survey.channels.iter().for_each(|channel| result[format!("mean_{}", channel.name)] = json!(channel.mean));
        output.result(&result, || {
            let SequenceCounts { frames_lost, frames_duplicated, restarts, .. } = survey.sequence;
            let faults = listed(&[(frames_lost, "lost"), (frames_duplicated, "repeated"), (restarts, "restarts")]);
            let mut rows = vec![
                [
                    "frames".to_owned(),
                    format!("{}{}", survey.frames, faults.map(|list| format!(" ({list})")).unwrap_or_default()),
                ],
                ["missing".into(), format!("{} cells", survey.missing)],
            ];
            rows.splice(..0, describe_measured(first));
            rows.extend((data.len() > 1).then(|| ["trajectories".into(), data.len().to_string()]));
            rows.extend(
                first.view.map(|view| ["simulated".into(), format!("by a virtual rig, in its {} view", view.name())]),
            );
            rows.extend(
                first
                    .stream
                    .calibration
                    .as_ref()
                    .map(|_| ["calibration".into(), "stored; the values below are raw".into()]),
            );
            if let Some(run) = &recording {
                rows.push([
                    "sources".into(),
                    run.sources.iter().map(|source| source.name.as_str()).collect::<Vec<_>>().join(", "),
                ]);
                rows.push(["model".into(), format!("{} (SHA-256 {})", run.model, run.model_sha256)]);
                rows.push([
                    "recorded by".into(),
                    format!("wakecast {}, at stride {}", run.wakecast_version, run.stride),
                ]);
            }
            let header = ["channel", "unit", "mean", "least", "most"].map(String::from).to_vec();
            let channels = survey.channels.iter().map(|channel| {
                let unit = channel.unit.clone().unwrap_or("-".into());
                row(&channel.name, [unit].into_iter().chain([channel.mean, channel.least, channel.most].map(number)))
            });
            format!("{}\n\n{}", table(rows), table([header].into_iter().chain(channels)))
        })
    }
}

/// Its format, grid, axes, units and time step.
pub(super) fn describe_measured(data: &Trajectory) -> Vec<[String; 2]> {
    let measured = &data.measured;
    let mut rows =
        vec![["format".into(), data.format.into()], ["grid".into(), format!("{} (rows x columns)", data.grid)]];
    let unit = measured.length_unit.map_or("a unit that it does not state".into(), |unit| unit.to_string());
    for (name, ends, way) in [("x", measured.x, "column"), ("y", measured.y, "row")] {
        rows.extend(ends.map(|[first, last]| {
            [
                name.into(),
                format!("from {} in the first {way} to {} in the last, in {unit}", number(first), number(last)),
            ]
        }));
    }
    let named =
        |name: &String| format!("{name} ({})", data.stream.units.get(name).map_or("unit not stated", String::as_str));
    rows.push(["channels".into(), data.stream.channels.iter().map(named).collect::<Vec<_>>().join(", ")]);
    rows.extend((!data.stream.sensors.is_empty()).then(|| ["sensors".into(), data.stream.sensors.join(", ")]));
    rows.push(["time step".into(), describe_step(data.dt)]);
    rows
}

fn describe_step(dt: Option<f64>) -> String {
    dt.map_or("unknown".into(), |dt| format!("{} ms ({} Hz)", number(dt * 1e3), number(1.0 / dt)))
}

pub(super) fn show_model(model: &Model, output: Output) -> Result<()> {
    #[derive(Serialize)]
    struct Described<'a> {
        kind: &'static str,
        #[serde(flatten)]
        spec: &'a crate::model::Spec,
        weights: usize,
        has_corrector: bool,
        sha256: Option<String>,
    }
    let (spec, has_corrector) = (model.spec(), model.has_corrector());
    let described =
        Described { kind: "model", spec, weights: spec.weight_count(), has_corrector, sha256: model.sha256()? };
    output.result(&described, || {
        let task = &spec.task;
        let mut rows = vec![
            ["network".to_owned(), spec.architecture.to_string()],
            ["weights".into(), described.weights.to_string()],
            [
                "frames".into(),
                if task.steady {
                    "steady: one frame's other fields".into()
                } else {
                    format!("{} in, {} out", task.window, task.horizon)
                },
            ],
            ["grid".into(), format!("{} (rows x columns)", task.grid)],
            ["time step".into(), describe_step(task.dt)],
        ];
        rows.extend(task.extent.map(|extent| ["window".into(), format!("{extent}, in m")]));
        rows.extend(spec.provenance.iter().map(|(key, value)| [key.replace('_', " "), value.clone()]));
        rows.extend(has_corrector.then(|| ["corrector".into(), "warmed; `[adapt]` starts from it".into()]));
        rows.extend(described.sha256.clone().map(|hash| ["sha256".into(), hash]));

        let mut channels = vec![["channel", "", "mean", "deviation", ""].map(String::from)];
        for (role, names, scales) in
            [("in", &task.inputs, &spec.normaliser.inputs), ("out", &task.outputs, &spec.normaliser.outputs)]
        {
            channels.extend(names.iter().zip(scales).map(|(name, &Scale { mean, deviation })| {
                let remark = if task.unmeasured.contains(name) {
                    "unmeasured"
                } else if role == "in" && spec.normaliser.logarithms.contains_key(name) {
                    "of its logarithm"
                } else {
                    task.units.get(name).map_or("", String::as_str)
                };
                [name.clone(), role.into(), number(f64::from(mean)), number(f64::from(deviation)), remark.into()]
            }));
        }
        format!("{}\n\n{}", table(rows), table(channels))
    })
}

/// The least and the most of the valid values, lane by lane so that it vectorises.
#[inline(always)]
fn range(values: &[f32]) -> [f32; 2] {
    let (mut least, mut most, (blocks, rest)) = ([f32::NAN; 16], [f32::NAN; 16], values.as_chunks::<16>());
    for block in blocks {
        for ((least, most), value) in least.iter_mut().zip(&mut most).zip(block) {
            (*least, *most) = (least.min(*value), most.max(*value));
        }
    }
    [
        least.iter().chain(rest).fold(f32::NAN, |all, value| all.min(*value)),
        most.iter().chain(rest).fold(f32::NAN, |all, value| all.max(*value)),
    ]
}

/// What one pass over the frames shows.
#[derive(Default)]
struct Survey {
    frames: u64,
    /// Cells in which any channel is missing.
    missing: u64,
    sequence: SequenceCounts,
    channels: Vec<ChannelSurvey>,
}

#[derive(Default, Serialize)]
struct ChannelSurvey {
    name: String,
    unit: Option<String>,
    valid: u64,
    mean: Option<f64>,
    least: Option<f64>,
    most: Option<f64>,
}

impl Survey {
    fn of(data: &[Trajectory]) -> Result<Self> {
        let first = &data[0];
        let channel = |name: &String| ChannelSurvey {
            name: name.clone(),
            unit: first.stream.units.get(name).cloned(),
            ..Default::default()
        };
        let mut survey = Self { channels: first.stream.channels.iter().map(channel).collect(), ..Self::default() };
        let bar = progress_bar(data.iter().map(|trajectory| trajectory.frames).sum(), "frames");
        for trajectory in data {
            if (trajectory.grid, &trajectory.stream.channels) != (first.grid, &first.stream.channels) {
                let cause = format!(
                    "has another grid or other channels than {}; inspect them one by one",
                    first.path.display()
                );
                return Err(Error::file(&trajectory.path, cause));
            }
            let mut sequencer = Sequencer::new(trajectory.stream.counter_bits);
            let notes = trajectory.read(|message| {
                sequencer.push(message.number(), message.fingerprint(), ());
                while sequencer.pop().is_some() {}
                survey.add(&message.field());
                bar.inc(1);
                Ok(())
            })?;
            notes.iter().for_each(|text| bar.suspend(|| note(format!("note: {text}"))));
            sequencer.flush();
            survey.sequence += sequencer.counts();
        }
        Ok(survey)
    }

    fn add(&mut self, field: &crate::frame::Field) {
        self.frames += 1;
        let mut missing = vec![false; field.len() / self.channels.len()];
        for (index, channel) in self.channels.iter_mut().enumerate() {
            let values = plane(field, index);
            missing.iter_mut().zip(values).for_each(|(missing, value)| *missing |= value.is_nan());
            let count = values.iter().map(|value| u64::from(!value.is_nan())).sum::<u64>();
            let sum = vectorised!(sum(values, |value| if value.is_nan() { 0.0 } else { value.into() }));
            let [least, most] = vectorised!(range(values));
            if count > 0 {
                let earlier = channel.mean.unwrap_or(0.0) * channel.valid as f64;
                channel.valid += count;
                channel.mean = Some((earlier + sum) / channel.valid as f64);
                channel.least = Some(channel.least.unwrap_or(f64::NAN).min(least.into()));
                channel.most = Some(channel.most.unwrap_or(f64::NAN).max(most.into()));
            }
        }
        self.missing += missing.iter().filter(|&&missing| missing).count() as u64;
    }
}
