//! When the corrector may learn what.
//!
//! A forecast is corrected with all that the windows which ended before its first frame have taught, and with nothing
//! else, however late the model is. So no forecast has seen a frame that it is scored on, and live and offline
//! forecasts agree.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Completed, Frame, Others};
use crate::adapt::{Adapted, AdaptedErrors, Corrector, Forecasts, Tally};
use crate::frame::{Clip, Field};
use crate::metrics::RECENT_WINDOWS;

/// A corrected forecast that waits for its frames.
pub(super) struct Correction {
    pub adapted: Adapted,
    serving: Arc<Clip>,
    networks: Others,
}

struct Lesson {
    /// The inputs, and then the truth.
    frames: Vec<Arc<Frame>>,
    correction: Correction,
    covered: Vec<Option<f32>>,
    is_in_doubt: bool,
}

pub(super) struct Adapting {
    pub corrector: Corrector,
    /// The count of swaps that the corrector knows of.
    swaps: u64,
    lessons: VecDeque<Lesson>,
    /// The tick of the latest frame that has been learnt from.
    learnt: u64,
    /// A window whose inputs end at this tick or later overlaps no earlier lesson.
    next_lesson: u64,
    all: Tally,
    recent: VecDeque<Tally>,
}

fn fields(frames: &[Arc<Frame>]) -> Vec<&Field> {
    frames.iter().map(|frame| &frame.field).collect()
}

pub(super) fn last_tick(frames: &[Arc<Frame>]) -> u64 {
    frames.last().map_or(0, |frame| frame.tick)
}

impl Adapting {
    pub fn new(corrector: Corrector) -> Self {
        let (lessons, all, recent) = Default::default();
        Self { corrector, swaps: 0, lessons, learnt: 0, next_lesson: 0, all, recent }
    }

    /// Whether the next window to be forecast is one to learn from.
    pub fn picks(&mut self, inputs: &[Arc<Frame>], leads: usize) -> bool {
        let is_due = last_tick(inputs) >= self.next_lesson;
        if is_due {
            self.next_lesson = last_tick(inputs) + leads as u64;
        }
        is_due
    }

    /// Learns from the windows that had ended by this tick.
    pub fn learn_until(&mut self, tick: u64) {
        while let Some(Lesson { frames, correction, covered, is_in_doubt }) =
            self.lessons.pop_front_if(|lesson| last_tick(&lesson.frames) <= tick)
        {
            let Correction { adapted, serving, networks } = correction;
            if is_in_doubt {
                self.corrector.miss_lesson();
                continue;
            } else if networks.swaps == self.swaps {
                self.corrector.learn(
                    (&adapted, &covered),
                    &serving,
                    &fields(&frames[frames.len() - serving.dim().0..]),
                );
            }
            for frame in &frames {
                if frame.tick > self.learnt {
                    self.corrector.learn_frame(frame, frame.tick == self.learnt + 1);
                    self.learnt = frame.tick;
                }
            }
            [adapted.forecast, adapted.widths].into_iter().for_each(|clip| self.corrector.recycle(clip));
        }
    }

    pub fn correct(&mut self, inputs: &[Arc<Frame>], frozen: &Arc<Clip>, networks: Others) -> Correction {
        self.learn_until(last_tick(inputs));
        if std::mem::replace(&mut self.swaps, networks.swaps) != networks.swaps {
            self.corrector.change_network();
        }
        let serving = networks.tuned.as_ref().unwrap_or(frozen).clone();
        let adapted = self.corrector.correct(&fields(inputs), Forecasts { frozen, serving: &serving });
        Correction { adapted, serving, networks }
    }

    /// Scores a complete window, and keeps it if it is a lesson. Returns its errors, and for a lesson with a
    /// candidate in shadow the RMSE of the serving network and of that.
    pub fn complete(
        &mut self,
        correction: Correction,
        (inputs, window): (Vec<Arc<Frame>>, &Completed),
        (is_lesson, is_in_doubt): (bool, bool),
    ) -> (Box<AdaptedErrors>, Option<[f64; 2]>) {
        let (tally, covered) = self.corrector.score(&correction.adapted, &fields(&window.truth));
        let rmse = |clip: Option<&Arc<Clip>>| clip.map_or(f64::INFINITY, |clip| window.rmse_of(clip));
        let shadow = correction.networks.shadow.as_ref().filter(|_| !is_in_doubt);
        let outcome =
            (Box::new(tally.errors()), shadow.map(|shadow| [Some(&correction.serving), shadow.as_ref()].map(rmse)));
        self.all.add(&tally);
        self.recent.push_back(tally);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_WINDOWS));
        if is_lesson {
            self.lessons.push_back(Lesson {
                frames: [&inputs[..], &window.truth].concat(),
                correction,
                covered,
                is_in_doubt,
            });
        } else {
            self.corrector.recycle(correction.adapted.widths);
        }
        outcome
    }

    /// Over all complete windows, and over the latest ones.
    pub fn errors(&self) -> [AdaptedErrors; 2] {
        let mut recent = Tally::default();
        self.recent.iter().for_each(|tally| recent.add(tally));
        [self.all.errors(), recent.errors()]
    }
}
