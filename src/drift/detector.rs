//! Holds windows against a baseline, and reports each episode once.

use std::collections::VecDeque;

use super::diagnosis::diagnose;
use super::scan::{Habit, LONGEST, Scan};
use super::signals::{Reference, Signal};
use super::{Baseline, Observation, Sensitivity};
use crate::alert::Diagnosis;

/// An episode ends once, over at least this many windows...
const CALM_WINDOWS: usize = 20;
/// ...each signal that was raised in it is within this many deviations of the usual.
const CALM_SCORE: f64 = 2.0;
/// Dropouts that have risen by this many deviations are the likelier cause of whatever else has.
const BLAMED_SCORE: f64 = 3.0;

/// What a few windows' mean square error may exceed the usual one by, with nothing wrong.
const USUAL_SPREAD: f64 = 1.5;

/// The start or the end of an episode.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// The error has changed; in words, and in parts.
    Drift(String, Diagnosis),
    /// The error has risen along with the share of lost vectors; in words.
    Dropouts(String),
    /// Either is over.
    Recovery,
}

/// One signal, watched one way.
struct Track {
    signal: usize,
    scan: Scan,
    /// Whether it has been raised in this episode.
    suspect: bool,
}

struct Episode {
    /// How many windows tell whether it is over.
    span: usize,
    age: usize,
    /// Whether it has been put down to dropouts.
    excused: bool,
}

/// Watches for drift.
pub struct Detector {
    baseline: Baseline,
    reference: Reference,
    signals: Vec<Signal>,
    tracks: Vec<Track>,
    /// It raises nothing itself.
    dropouts: Option<Scan>,
    /// The first frame and the signals of the latest windows.
    history: VecDeque<(i64, Vec<f64>)>,
    episode: Option<Episode>,
    /// The mean square of the measured values, about.
    flow_square: f64,
}

impl Detector {
    /// All signals share the false alarms that `sensitivity` allows.
    pub fn new(baseline: Baseline, Sensitivity { false_alarm_hours, smallest_rise }: Sensitivity) -> Self {
        let signals = baseline.signals();
        let learnt =
            (0..).zip(&signals).zip(&baseline.habits).filter_map(|(signal, habit)| Some((signal, habit.as_ref()?)));
        let ways = learnt.flat_map(|(signal, habit)| signal.1.signs().iter().map(move |&sign| (signal, habit, sign)));
        // The few signals of the whole grid get half of the budget, and those of the tiles the rest.
        let sharers =
            |signal: &Signal| ways.clone().filter(|((_, other), ..)| other.is_of_tile() == signal.is_of_tile()).count();
        let windows = baseline.windows_in(false_alarm_hours).min(baseline.reach());
        let track = |((index, signal), habit, sign): ((usize, &Signal), &Habit, f64)| Track {
            signal: index,
            scan: Scan::new(
                habit.clone(),
                sign,
                signal.allowance(smallest_rise),
                0.5 / windows / sharers(signal) as f64,
            ),
            suspect: false,
        };
        let mut tracks: Vec<_> = ways.clone().map(track).collect();
        let dropouts = tracks.pop_if(|track| signals[track.signal] == Signal::Dropouts).map(|track| track.scan);
        let reference = Reference::new(&baseline.maps, baseline.conditions.grid);
        let flow = baseline.maps.mean_flow.iter().flatten().map(|&value| f64::from(value).powi(2));
        let flow_square = flow.clone().sum::<f64>() / flow.count().max(1) as f64 + baseline.persistence_rmse.powi(2);
        Self { flow_square, baseline, reference, signals, tracks, dropouts, history: VecDeque::new(), episode: None }
    }

    /// What it holds the windows against.
    pub fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    /// Whether a window with this first frame is far enough from the last one to be judged.
    pub fn is_due(&self, frame: i64) -> bool {
        self.step_to(frame).is_none_or(|step| !(1..self.baseline.conditions.stride as i64).contains(&step))
    }

    fn step_to(&self, frame: i64) -> Option<i64> {
        self.history.back().map(|(last, _)| frame.wrapping_sub(*last))
    }

    /// Takes the next window that is due.
    pub fn observe(&mut self, window: &Observation) -> Option<Change> {
        let (step, stride) = (self.step_to(window.frame), self.baseline.conditions.stride as i64);
        let (values, follows) = (self.reference.signals(window), step == Some(stride));
        self.tracks.iter_mut().for_each(|track| track.scan.push(values[track.signal], follows));
        self.dropouts.iter_mut().for_each(|scan| scan.push(values[values.len() - 1], follows));
        if self.history.len() == LONGEST {
            self.history.pop_front();
        }
        self.history.push_back((window.frame, values));

        let mut loudest = (1.0, None);
        for (index, track) in self.tracks.iter_mut().enumerate() {
            let (share, length) = track.scan.alarm();
            track.suspect |= share >= 1.0;
            loudest = if share >= loudest.0 { (share, Some((index, length))) } else { loudest };
        }
        let Some(Episode { span, age, excused }) = &mut self.episode else {
            return loudest.1.map(|(track, length)| self.begin(track, length));
        };
        *age += 1;
        let (span, age) = (*span, *age);
        if *excused
            && let Some((track, length)) = loudest.1
            && self
                .history
                .iter()
                .rev()
                .take(3)
                .all(|(_, values)| !self.is_explained(values[0], values[values.len() - 1]))
        {
            return Some(self.begin(track, length));
        }
        if age < span || self.tracks.iter().any(|track| track.suspect && track.scan.score(span) > CALM_SCORE) {
            return None;
        }
        self.episode = None;
        self.tracks.iter_mut().for_each(|track| track.suspect = false);
        self.tracks.iter_mut().map(|track| &mut track.scan).chain(&mut self.dropouts).for_each(Scan::forget);
        Some(Change::Recovery)
    }

    /// Whether the dropouts can account for the RMSE, each given as its signal. A hole in the input
    /// does no more harm than its filling is wrong by, and that is about the size of the flow.
    fn is_explained(&self, rmse: f64, dropouts: f64) -> bool {
        let usual = |signal: usize| self.baseline.habits[signal].as_ref().map_or(f64::NAN, |habit| habit.mean);
        let holes = dropouts.exp() - usual(self.signals.len() - 1).exp();
        (2.0 * rmse).exp() <= (2.0 * usual(0)).exp() * USUAL_SPREAD + holes * self.flow_square
    }

    fn begin(&mut self, track: usize, length: usize) -> Change {
        let (span, was_excused) = ((2 * length).clamp(CALM_WINDOWS, LONGEST), self.episode.is_some());
        let Track { signal, scan, .. } = &self.tracks[track];
        let recent =
            self.history.range(self.history.len().saturating_sub(if was_excused { 3 } else { scan.age_of_change() })..);
        let since = recent.clone().next().map_or(0, |(frame, _)| *frame);
        let change = |(index, habit): (usize, &Option<Habit>)| {
            let known = recent.clone().map(|(_, values)| values[index]).filter(|value| value.is_finite());
            let change = known.clone().sum::<f64>() / known.count() as f64 - habit.as_ref()?.mean;
            change.is_finite().then_some(change)
        };
        let changes: Vec<_> = self.baseline.habits.iter().enumerate().map(change).collect();
        let now = |signal: usize| {
            changes[signal]
                .zip(self.baseline.habits[signal].as_ref())
                .map_or(f64::NAN, |(change, habit)| habit.mean + change)
        };
        let (rmse, dropouts) = (now(0), now(changes.len() - 1));
        let excused = self.dropouts.as_ref().is_some_and(|scan| scan.score(length) > BLAMED_SCORE)
            && self.is_explained(rmse, dropouts);
        self.episode = Some(Episode { span, age: 0, excused });
        if excused {
            return Change::Dropouts(format!(
                "since frame {since}, about {:.1} % of the vectors drop out, which is more than usual, and the error has risen \
                 with them; check the seeding",
                100.0 * dropouts.exp()
            ));
        }
        let (message, diagnosis) = diagnose(&self.baseline, &self.signals, &changes, *signal, since);
        Change::Drift(message, diagnosis)
    }
}
