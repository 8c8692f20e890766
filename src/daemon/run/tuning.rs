//! What the loop tells background fine-tuning.

use std::time::Instant;

use super::Run;
use crate::alert::AlertKind;
use crate::daemon::adapting::{Progress, Tuner};
use crate::event::{Event, Tuning};

/// The tuner, and how things stood at the last tick.
pub(in crate::daemon) struct Tutor {
    pub tuner: Tuner,
    /// Whether anything since then has put frames in doubt.
    pub(super) is_in_doubt: bool,
    time: Instant,
    windows: u64,
    /// The episodes of `data` and of `drift`.
    alerts: [u64; 2],
    has_said_no_time: bool,
}

impl Tutor {
    pub fn new(tuner: Tuner) -> Self {
        Self { tuner, is_in_doubt: false, time: Instant::now(), windows: 0, alerts: [0; 2], has_said_no_time: false }
    }
}

impl Run {
    pub(super) fn tick_tuner(&mut self, now: Instant) {
        let is_bad = self.has_bad_data() || self.monitor.is_paused() || self.at_limit;
        let (Some(tutor), Some(recorder)) = (&mut self.tutor, &self.outputs.recorder) else { return };
        let alerts =
            [AlertKind::Data, AlertKind::Drift].map(|kind| self.outputs.episodes.get(&kind).copied().unwrap_or(0));
        let (before, windows) = (std::mem::replace(&mut tutor.alerts, alerts), self.monitor.windows_begun());
        let is_bad = is_bad || recorder.fault().is_some() || alerts[0] > before[0];
        let rate = (windows - tutor.windows) as f64 / (now - tutor.time).as_secs_f64();
        let (load, is_sound) = (rate * self.forecasting.frozen_time.as_secs_f64(), !(is_bad || tutor.is_in_doubt));
        let is_told = tutor.tuner.tell(Progress::Tick {
            now: recorder.inlet.now(),
            frames: self.monitor.frames_taken(),
            is_sound,
            load,
        });
        (tutor.time, tutor.windows, tutor.is_in_doubt) = (now, windows, is_bad || !is_told);
        if alerts[1] > before[1] {
            tutor.tuner.tell(Progress::Change);
        }

        let lacks_time = tutor.tuner.stage() == Tuning::NoTime && !std::mem::replace(&mut tutor.has_said_no_time, true);
        let no_time = "fine-tuning waits, since this machine has no time for three forecasts a window; a longer `stride` would help";
        for message in std::iter::from_fn(|| tutor.tuner.next_notice()).chain(lacks_time.then(|| no_time.into())) {
            self.outputs.emit(Event::Notice { message });
        }
    }
}
