//! A model's scores on stored data, from the same monitor that a live run uses.

use std::collections::BTreeMap;
use std::sync::mpsc;

use crate::adapt::{Corrector, Options};
use crate::alert::{Alert, AlertState};
use crate::drift::Baseline;
use crate::error::{Error, InFile, Result, bail};
use crate::formats::{Stored, Trajectory};
use crate::model::{Forecaster, Model, Task};
use crate::monitor::{Binding, Findings, Monitor, Responder, Sentinel, Settings, Word, adapt_stored};

/// Frames that the reader may be ahead of the model, in bytes.
const READ_AHEAD_BYTES: usize = 16 << 20;

/// Stored data that has been checked against a model.
pub struct Evaluation {
    task: Task,
    monitor: Monitor,
    runs: Vec<(Trajectory, Binding)>,
    /// What a user should know about the data, in words.
    pub notes: Vec<String>,
}

impl Evaluation {
    /// Checks all of the data before any is read.
    pub fn new(
        task: &Task,
        data: Vec<Trajectory>,
        settings: &Settings,
        constants: &BTreeMap<String, f32>,
    ) -> Result<Self> {
        let bind = |trajectory| {
            let trajectory = adapt_stored(task, trajectory)?;
            Binding::of_stored(task, &trajectory, constants).map(|binding| (trajectory, binding))
        };
        let runs = data.into_iter().map(bind).collect::<Result<Vec<_>>>()?;
        let Some((_, first)) = runs.first() else { bail!("there is no data") };
        if first.scored_channels().is_empty() {
            let cause = format!(
                "nothing can be scored: it has none of the model's outputs, which are {}",
                task.outputs.join(", ")
            );
            return Err(Error::file(&runs[0].0.path, cause));
        }
        let mut notes: Vec<_> = runs.iter().filter_map(|(trajectory, _)| trajectory.time_step_fault(task.dt)).collect();
        notes.dedup();
        Ok(Self { monitor: Monitor::new(task, settings, first.clone())?, task: task.clone(), runs, notes })
    }

    /// The number of frames, if it is known without reading them.
    pub fn frames(&self) -> Option<usize> {
        self.runs.iter().map(|(trajectory, _)| trajectory.frames).sum()
    }

    /// Has the sentinel that `make` makes see the data. Its alerts become notes.
    pub fn watch(&mut self, make: impl FnOnce(&Binding) -> Result<Sentinel>) -> Result<()> {
        let first = &self.runs[0].1;
        if let Some((other, _)) =
            self.runs.iter().find(|(_, binding)| binding.scored_channels() != first.scored_channels())
        {
            return Err(Error::file(
                &other.path,
                "has other channels, or another order of them, than the data before it",
            ));
        }
        make(first).map(|sentinel| self.monitor.watch(sentinel))
    }

    /// Adapts the forecasts of `model` too. The data has to be watched, so that unsound frames teach nothing.
    pub fn adapt(&mut self, model: &Model, options: Options) -> Result<()> {
        self.monitor.adapt(model, options).map(|note| self.notes.extend(note))
    }

    /// The corrector, warmed on all of the data.
    pub fn into_corrector(self) -> Option<Corrector> {
        self.monitor.into_corrector()
    }

    /// What the sentinel has learnt.
    pub fn into_baseline(self) -> Result<Baseline> {
        self.monitor.into_sentinel().map_or_else(|| bail!("the data was not watched"), Sentinel::into_baseline)
    }

    /// Forecasts and scores every window. `progress` is called for each frame.
    pub fn run(&mut self, forecaster: Forecaster, mut progress: impl FnMut()) -> Result<Findings> {
        let mut responder = Responder::new(forecaster);
        let mut catch_up = |monitor: &mut Monitor| {
            while let Some(request) = monitor.next_request() {
                let forecast = responder.answer(request);
                if let Err(cause) = &forecast.clip {
                    bail!("the forecast for frame {} failed: {cause}", forecast.frame);
                }
                monitor.finish(forecast);
            }
            while monitor.next_score().is_some() {}
            Ok(())
        };
        for (trajectory, binding) in &self.runs {
            let monitor = &mut self.monitor;
            monitor.next_stream(binding.clone()).map_err(|error| error.about(&trajectory.path))?;
            let frame_bytes = trajectory.grid.cells() * trajectory.stream.channels.len() * size_of::<f32>();
            let notes = std::thread::scope(|scope| {
                let (sender, messages) = mpsc::sync_channel((READ_AHEAD_BYTES / frame_bytes).clamp(1, 4096));
                let reader = scope
                    .spawn(move || trajectory.read_joined(|item| sender.send(item).map_err(|_| Error::Interrupted)));
                for item in messages {
                    match item {
                        Stored::Frame(message, sensors) => monitor.push(message, &sensors).in_file(&trajectory.path)?,
                        Stored::Command(command) => monitor.obey(&command),
                    }
                    catch_up(monitor)?;
                    progress();
                }
                monitor.end_of_stream();
                catch_up(monitor)?;
                reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            self.notes.extend(notes.map_err(|error| error.about(&trajectory.path))?);
            while let Some(word) = self.monitor.next_word() {
                if let Word::Alert(Alert { state: AlertState::Raised, frame: Some(frame), message, .. }) = word {
                    self.notes.push(format!("{}, frame {frame}: {message}", trajectory.path.display()));
                }
            }
        }
        let findings = self.monitor.findings();
        if findings.report.windows == 0 {
            let (window, leads) = (self.task.offset(), findings.report.breakdown.rmse_by_lead.len());
            let cause = format!(
                "no window is complete: that takes {} usable frames in a row ({window} in, {leads} out)",
                window + leads
            );
            return Err(Error::file(&self.runs[0].0.path, cause));
        }
        Ok(findings)
    }
}
