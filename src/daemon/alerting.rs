//! The rig file's `baseline` and `[alerts]`, checked and made into a sentinel.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::drift::{Baseline, Conditions, Inspector, Sensitivity, Skill};
use crate::error::{Result, bail};
use crate::model::{Spec, Task};
use crate::monitor::{Binding, Lesson, Sentinel, Settings};
use crate::notify::Receiver;

/// Without a baseline, one is learnt from this many windows that are judged.
const LEARNING_WINDOWS: usize = 200;
/// No baseline takes more windows, which bounds the memory.
const MOST_WINDOWS: usize = 100_000;

/// What a baseline for these windows holds under, as far as the model's task and the stream tell.
pub fn conditions_of(task: &Task, settings: &Settings, binding: &Binding) -> Conditions {
    Conditions {
        model_sha256: String::new(),
        operating_point: None,
        constants: Default::default(),
        calibration: binding.calibrator.fingerprint,
        channels: binding.scored_channels().iter().map(|&channel| binding.names[channel].clone()).collect(),
        grid: task.grid,
        leads: task.horizon * settings.rounds,
        // Windows that overlap by much say little more than one of them.
        stride: settings.stride * (task.horizon / settings.stride).max(1),
        dt: task.dt,
        precision: Default::default(),
    }
}

/// What a monitor follows: its binding, its model and its stride.
type Monitored<'a> = (&'a Binding, &'a Spec, usize);

/// The keys of `[alerts]`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Alerting {
    /// In place of the baseline's.
    pub false_alarm_hours: Option<f64>,
    /// Likewise.
    pub smallest_rise: Option<f64>,
    learning_frames: Option<usize>,
    min_valid: Option<f64>,
    pub(super) webhook: Option<String>,
    command: Option<Vec<String>>,
}

impl Alerting {
    pub(super) fn validate(&self) -> Result<()> {
        self.sensitivity(Sensitivity::default())?;
        if let Some(share) = self.min_valid.filter(|share| !(0.0..=1.0).contains(share)) {
            bail!("`min_valid` is {share}, and must be a share from 0 to 1");
        }
        Ok(())
    }

    /// Finds a program that is named by a path from the rig file's folder.
    pub(super) fn resolve(&mut self, folder: &Path) {
        let program = self.command.iter_mut().flatten().next();
        if let Some(program) = program.filter(|program| PathBuf::from(&program).components().count() > 1) {
            *program = folder.join(&program).to_string_lossy().into_owned();
        }
    }

    pub(super) fn receivers(&self) -> Vec<Receiver> {
        self.webhook
            .clone()
            .map(Receiver::Webhook)
            .into_iter()
            .chain(self.command.clone().map(Receiver::Command))
            .collect()
    }

    fn sensitivity(&self, otherwise: Sensitivity) -> Result<Sensitivity> {
        otherwise.with(self.false_alarm_hours, self.smallest_rise)
    }

    /// How many frames a run without a baseline learns one from.
    pub fn learning_frames(&self, conditions: &Conditions) -> usize {
        self.learning_frames.unwrap_or(conditions.stride.saturating_mul(LEARNING_WINDOWS)).max(1)
    }

    /// For a run: with this baseline, or learning one first.
    pub fn watching(
        &self,
        baseline: Option<Baseline>,
        conditions: &Conditions,
        monitored: Monitored,
    ) -> Result<Sentinel> {
        self.sentinel(baseline, (self.learning_frames(conditions), true), conditions, monitored)
    }

    /// For `calibrate`: learning from all windows.
    pub fn learning(&self, conditions: &Conditions, monitored: Monitored) -> Result<Sentinel> {
        self.sentinel(None, (usize::MAX, false), conditions, monitored)
    }

    fn sentinel(
        &self,
        known: Option<Baseline>,
        (frames, is_renewable): (usize, bool),
        conditions: &Conditions,
        (binding, spec, stride): Monitored,
    ) -> Result<Sentinel> {
        let sensitivity = self.sensitivity(known.as_ref().map(|known| known.sensitivity).unwrap_or_default())?;
        let (phases, frames) = (conditions.stride / stride, frames.min(stride.saturating_mul(MOST_WINDOWS)));
        let lesson = Lesson { conditions: conditions.clone(), phases, frames, is_renewable };
        let inspector = Inspector::new(
            binding.expected_sizes(spec),
            self.min_valid.unwrap_or(0.8),
            spec.task.window + conditions.leads,
        );
        Ok(Sentinel::new(known, lesson, sensitivity, inspector, Skill::new(conditions.leads, stride)))
    }
}
