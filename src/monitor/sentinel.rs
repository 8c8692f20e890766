//! The alerts that follow from the frames and the scores alone: `data`, `no_skill` and `drift`.
//!
//! A window with an unsound frame in it is scored, but says nothing about the model: it neither
//! teaches a baseline nor counts towards drift.

use std::collections::VecDeque;

use serde::Serialize;

use crate::alert::{Alert, AlertKind, Latch};
use crate::control::Point;
use crate::drift::{
    Baseline, Change, Conditions, Detector, Inspector, Learner, Observation, Quality, Received, Sensitivity, Skill,
};
use crate::error::{Result, bail};
use crate::metrics::Errors;

/// No more than this many learnt baselines are kept for saving: the latest.
const MOST_KEPT: usize = 20;

/// How a baseline is learnt.
pub struct Lesson {
    /// What it will hold for.
    pub conditions: Conditions,
    /// How many windows come for each that is judged.
    pub phases: usize,
    /// From how many frames.
    pub frames: usize,
    /// Whether a command may have it learnt anew.
    pub is_renewable: bool,
}

impl Lesson {
    fn begin(&self, sensitivity: Sensitivity) -> Watch {
        Watch::Learning(Box::new(Learner::new(self.conditions.clone(), sensitivity, self.phases)), self.frames)
    }
}

enum Watch {
    Learning(Box<Learner>, usize),
    Watching(Box<Detector>),
}

/// How far the baseline is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct BaselineStatus {
    /// The share of the frames that it needs that have come, while it is being learnt.
    pub learning: Option<f64>,
    /// The RMSE that is usual, once that is known.
    pub baseline_rmse: Option<f64>,
    /// The windows that have been sound, and held against it.
    pub windows_judged: u64,
}

/// What the sentinel has to say.
#[derive(Debug, Clone, PartialEq)]
pub enum Word {
    /// An episode begins or ends.
    Alert(Alert),
    /// Something else worth knowing.
    Notice(String),
}

/// Watches a monitor's frames and windows.
pub struct Sentinel {
    inspector: Inspector,
    skill: Skill,
    sensitivity: Sensitivity,
    /// Absent only while one state becomes the other.
    watch: Option<Watch>,
    data: Latch,
    no_skill: Latch,
    drifting: bool,
    lesson: Lesson,
    learnt: VecDeque<(usize, Baseline)>,
    /// The number of the latest frame.
    latest: Option<i64>,
    judged: u64,
    /// While the detector blames the measurement.
    dropouts: Option<String>,
    pub(super) words: VecDeque<Word>,
}

impl Sentinel {
    /// A sentinel that has seen nothing yet.
    pub fn new(
        known: Option<Baseline>,
        lesson: Lesson,
        sensitivity: Sensitivity,
        inspector: Inspector,
        skill: Skill,
    ) -> Self {
        let watch = Some(match known {
            Some(baseline) => Watch::Watching(Box::new(Detector::new(baseline, sensitivity))),
            None => lesson.begin(sensitivity),
        });
        let (data, no_skill, words) = Default::default();
        Self {
            inspector,
            skill,
            sensitivity,
            watch,
            data,
            no_skill,
            judged: 0,
            drifting: false,
            lesson,
            learnt: VecDeque::new(),
            latest: None,
            dropouts: None,
            words,
        }
    }

    /// How far the baseline is.
    pub fn status(&self) -> BaselineStatus {
        let learning = match &self.watch {
            Some(Watch::Learning(learner, frames)) => Some((learner.frames() as f64 / *frames as f64).min(0.99)),
            _ => None,
        };
        BaselineStatus {
            learning,
            baseline_rmse: self.baseline().map(|baseline| baseline.rmse),
            windows_judged: self.judged,
        }
    }

    /// Whether it has raised an alert of this kind, and not cleared it.
    pub fn is_open(&self, kind: AlertKind) -> bool {
        match kind {
            AlertKind::Drift => self.drifting,
            AlertKind::NoSkill => self.no_skill.is_raised(),
            AlertKind::Data => self.data.is_raised(),
            _ => false,
        }
    }

    /// Whether the error is being put down to dropouts.
    pub(super) fn blames_dropouts(&self) -> bool {
        self.dropouts.is_some()
    }

    /// The latest baselines that it has learnt itself, each with its count from 1.
    pub fn learnt(&self) -> impl Iterator<Item = &(usize, Baseline)> {
        self.learnt.iter()
    }

    /// Forgets the baseline, and learns one at this operating point.
    pub(super) fn renew(&mut self, point: Option<&Point>) {
        if !self.lesson.is_renewable {
            return;
        }
        if let Some(point) = point {
            let conditions = &mut self.lesson.conditions;
            conditions.operating_point = Some(point.to_string());
            conditions.constants.iter_mut().for_each(|(name, value)| *value = point.get(name).unwrap_or(*value));
        }
        if std::mem::take(&mut self.drifting) {
            let alert = Alert::cleared(AlertKind::Drift, self.latest, "the old baseline no longer counts");
            self.words.push_back(Word::Alert(alert));
        }
        (self.watch, self.dropouts) = (Some(self.lesson.begin(self.sensitivity)), None);
        self.latest.inspect(|&frame| self.report_data(frame));
    }

    fn baseline(&self) -> Option<&Baseline> {
        if let Some(Watch::Watching(detector)) = &self.watch { Some(detector.baseline()) } else { None }
    }

    /// The baseline of the windows so far.
    pub fn into_baseline(self) -> Result<Baseline> {
        match self.watch {
            Some(Watch::Learning(learner, _)) => learner.finish(),
            Some(Watch::Watching(detector)) => Ok(detector.baseline().clone()),
            None => bail!("no baseline could be learnt"),
        }
    }

    pub(super) fn inspect(&mut self, number: i64, frame: &Received) -> Quality {
        let quality = self.inspector.inspect(frame);
        self.latest = Some(number);
        self.report_data(number);
        quality
    }

    /// Takes a window of sound frames from `first` to `last`. `window` is called only if it is needed.
    pub(super) fn observe(&mut self, [first, last]: [i64; 2], errors: &Errors, window: impl FnOnce() -> Observation) {
        let (fault, recovery) = (self.skill.observe(errors), "the model beats the last frame again");
        self.words.extend(self.no_skill.update(AlertKind::NoSkill, Some(last), fault, recovery).map(Word::Alert));
        self.judged += u64::from(self.baseline().is_some() && self.dropouts.is_none());
        self.watch = match self.watch.take() {
            Some(Watch::Learning(mut learner, frames)) => {
                learner.add(window());
                match learner.frames() >= frames && learner.has_enough() {
                    true => learner.finish().ok().map(|baseline| self.adopt(baseline)),
                    false => Some(Watch::Learning(learner, frames)),
                }
            }
            Some(Watch::Watching(mut detector)) if detector.is_due(first) => {
                detector.observe(&window()).into_iter().for_each(|change| self.report(change, last));
                Some(Watch::Watching(detector))
            }
            other => other,
        };
    }

    fn adopt(&mut self, baseline: Baseline) -> Watch {
        let message = format!("the baseline is learnt from {} frames; drift is watched from now on", baseline.frames);
        let shortfall = baseline
            .shortfall(self.sensitivity.false_alarm_hours)
            .map(|shortfall| format!("{shortfall} (see `wakecast calibrate`)"));
        self.words.extend([message].into_iter().chain(shortfall).map(Word::Notice));
        self.learnt.push_back((self.learnt.back().map_or(1, |(count, _)| count + 1), baseline.clone()));
        self.learnt.drain(..self.learnt.len().saturating_sub(MOST_KEPT));
        Watch::Watching(Box::new(Detector::new(baseline, self.sensitivity)))
    }

    fn report(&mut self, change: Change, frame: i64) {
        self.drifting = matches!(change, Change::Drift(..));
        match change {
            Change::Drift(message, diagnosis) => {
                self.dropouts = None;
                let alert = Alert::raised(AlertKind::Drift, Some(frame), message);
                self.words.push_back(Word::Alert(Alert { diagnosis: Some(diagnosis), ..alert }));
            }
            Change::Dropouts(message) => self.dropouts = Some(message),
            Change::Recovery if self.dropouts.take().is_some() => {}
            Change::Recovery => {
                let alert = Alert::cleared(AlertKind::Drift, Some(frame), "the error is back at its baseline");
                self.words.push_back(Word::Alert(alert));
            }
        }
        self.report_data(frame);
    }

    fn report_data(&mut self, frame: i64) {
        let fault = self.inspector.fault().or(self.dropouts.as_ref());
        let fault = fault.map(|fault| format!("{fault}. Drift is not judged meanwhile"));
        self.words.extend(
            self.data.update(AlertKind::Data, Some(frame), fault, "the frames are sound again").map(Word::Alert),
        );
    }
}
