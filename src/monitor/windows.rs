//! A window's life: from its last input frame, through its forecast, to its score.

use std::sync::Arc;

use super::adapting::{Adapting, Correction, last_tick};
use super::{Binding, Completed, Forecast, Frame, Monitor, Published, Request, Score, Sentinel, observation};
use crate::drift::{Quality, Received};
use crate::frame::{Break, Clip, Delivered, clip_plane, plane};
use crate::metrics::{Errors, Scorer, Window};

/// A window between its last input frame and its last forecast frame.
pub(super) struct Pending {
    pub id: u64,
    first: i64,
    binding: Arc<Binding>,
    inputs: Vec<Arc<Frame>>,
    truth: Vec<Option<Arc<Frame>>>,
    /// No more of its frames can arrive.
    pub closed: bool,
    /// Whether it may teach a baseline or be held against one.
    pub is_judged: bool,
    is_lesson: bool,
    stage: Stage,
}

enum Stage {
    Waiting,
    Running,
    Scoring { forecast: Arc<Clip>, window: Box<Window>, late: bool, correction: Option<Correction> },
}

impl Monitor {
    /// The oldest window that waits for the model.
    pub fn next_request(&mut self) -> Option<Request> {
        let window = self.pending.iter_mut().find(|window| matches!(window.stage, Stage::Waiting))?;
        window.stage = Stage::Running;
        window.is_lesson = self.adapting.as_mut().is_some_and(|adapting| adapting.picks(&window.inputs, self.leads));
        let clip = self.spare.take().unwrap_or_else(|| self.task.grid.clip(self.leads, self.task.outputs.len()));
        Some(Request {
            id: window.id,
            frame: window.first,
            inputs: window.inputs.clone(),
            binding: window.binding.clone(),
            clip,
            is_lesson: window.is_lesson,
        })
    }

    /// Whether the window with this id has been neither skipped nor retired.
    pub fn is_open(&self, id: u64) -> bool {
        self.pending.binary_search_by_key(&id, |window| window.id).is_ok()
    }

    /// Takes the model's answer, hands what is made of it to `publish`, and scores it against the frames that have
    /// arrived already.
    pub fn finish_with(
        &mut self,
        Forecast { id, frame, clip, rounding, others }: Forecast,
        publish: impl FnOnce(Published),
    ) {
        self.rounding = rounding.or(self.rounding);
        let Some(index) = self.pending.iter().position(|window| window.id == id) else { return };
        if let Ok(forecast) = clip {
            let pending = &mut self.pending[index];
            let correction =
                self.adapting.as_mut().map(|adapting| adapting.correct(&pending.inputs, &forecast, others));
            publish(match &correction {
                Some(Correction { adapted, .. }) => {
                    Published { frame, forecast: adapted.forecast.clone(), widths: Some(adapted.widths.clone()) }
                }
                None => Published { frame, forecast: forecast.clone(), widths: None },
            });
            pending.stage = Stage::Scoring {
                forecast,
                window: Box::new(self.scorer.window()),
                late: pending.closed && !self.task.steady,
                correction,
            };
            (0..self.leads).for_each(|lead| pending.score(lead, &mut self.scorer));
        } else {
            self.pending.remove(index);
            self.counts.windows_failed += 1;
        }
        self.settle();
    }

    /// The same, with nobody to publish to.
    pub fn finish(&mut self, forecast: Forecast) {
        self.finish_with(forecast, drop);
    }

    /// Lets the corrector learn as far as the oldest window without a forecast allows.
    pub(super) fn learn(&mut self) {
        let open = self.pending.iter().find(|window| !matches!(window.stage, Stage::Scoring { .. }));
        let tick = open.map_or(u64::MAX, |window| last_tick(&window.inputs));
        self.adapting.iter_mut().for_each(|adapting| adapting.learn_until(tick));
    }

    pub(super) fn take_ordered(&mut self, mut hurry: impl FnMut(&mut Self)) {
        while let Some(frame) = self.feeder.pop() {
            self.take(frame);
            hurry(self);
            self.settle();
        }
    }

    fn take(&mut self, Delivered { number, after, item: received }: Delivered<Received>) {
        let quality = match &mut self.sentinel {
            Some(sentinel) if !self.paused => sentinel.inspect(number, &received),
            _ => Quality { unsound: self.paused, ..Quality::default() },
        };
        let field = received.field;
        let usable = self.binding.is_usable(&field);
        self.counts.frames_withheld += u64::from(!usable);
        if after != Break::None || !usable {
            self.break_stretch();
        }
        self.taken.0 += u64::from(usable);
        let field = usable.then(|| Arc::new(Frame { field, quality, tick: self.taken.0 + self.taken.1 }));

        for window in self.pending.iter_mut().filter(|window| !window.closed) {
            let lead = usize::try_from(number.wrapping_sub(window.first)).unwrap_or(usize::MAX);
            window.closed = after == Break::Restart || lead >= self.leads - 1;
            if after != Break::Restart && lead < self.leads {
                window.truth[lead].clone_from(&field);
                window.score(lead, &mut self.scorer);
            }
        }
        if let Some(field) = field {
            self.extend_stretch(number, field);
        }
    }

    pub(super) fn break_stretch(&mut self) {
        self.history.clear();
        self.taken.1 += 1;
        self.countdown = self.task.window;
    }

    fn extend_stretch(&mut self, number: i64, field: Arc<Frame>) {
        if self.history.len() == self.task.window {
            self.history.pop_front();
        }
        self.history.push_back(field);
        self.countdown -= 1;
        if self.countdown > 0 {
            return;
        }
        self.countdown = self.stride;
        let is_waiting = |window: &Pending| matches!(window.stage, Stage::Waiting);
        let waiting = self.pending.iter().filter(|window| is_waiting(window)).count();
        if waiting >= self.backlog {
            self.pending.retain(|window| !is_waiting(window));
            self.counts.windows_skipped += waiting as u64;
        }
        self.next_id += 1;
        self.drought = (0, self.counts.frames_withheld, self.counts().1);
        self.pending.push_back(Pending {
            id: self.next_id,
            first: number.wrapping_add(i64::from(!self.task.steady)),
            binding: self.binding.clone(),
            inputs: self.history.iter().cloned().collect(),
            truth: vec![self.history.back().filter(|_| self.task.steady).cloned(); self.leads],
            closed: self.task.steady,
            is_judged: true,
            is_lesson: false,
            stage: Stage::Waiting,
        });
    }

    /// Retires the oldest windows, as far as they have their forecast and can get no more frames.
    pub(super) fn settle(&mut self) {
        while let Some(pending) =
            self.pending.pop_front_if(|window| window.closed && matches!(window.stage, Stage::Scoring { .. }))
        {
            self.retire(pending);
            self.renew_if_due();
        }
        self.renew_if_due();
    }

    fn retire(&mut self, Pending { first, binding, inputs, truth, is_judged, is_lesson, stage, .. }: Pending) {
        let Stage::Scoring { forecast, window, late, correction } = stage else { return };
        let Some(truth) = truth.into_iter().collect::<Option<Vec<_>>>() else {
            self.incomplete += window.pooled();
            self.counts.windows_incomplete += 1;
            self.spare = Arc::into_inner(forecast).or(self.spare.take());
            return;
        };
        let values = window.pooled().values();
        let breakdown = self.scorer.complete(*window, |lead, index| {
            let scored = &binding.scored[index];
            (clip_plane(&forecast, lead, scored.output), plane(&truth[lead], scored.channel))
        });
        let [window_mean_rmse_by_lead, dmd_rmse_by_lead] = self
            .rivals
            .as_mut()
            .map(|rivals| rivals.add(&inputs, &truth, &binding.scored_channels()))
            .unwrap_or_default();
        let is_sound = is_judged && self.is_scored() && inputs.iter().chain(&truth).all(|frame| !frame.quality.unsound);
        let adapted = correction.as_ref().map(|correction| correction.adapted.forecast.clone());
        let (run, window) = (binding.run.clone(), Completed { frame: first, binding, truth, forecast, adapted });
        if let Some(sentinel) = self.sentinel.as_mut().filter(|_| is_sound) {
            let frames = [first, first.wrapping_add(self.leads as i64 - 1)];
            // The last frame is no fair rival in a field that the model is not given.
            let errors = Errors {
                persistence_rmse: breakdown.errors.persistence_rmse.filter(|_| window.binding.sees_all_scored()),
                ..breakdown.errors
            };
            sentinel.observe(frames, &errors, || observation::of(&window, &inputs, &breakdown));
        }
        let is_in_doubt =
            inputs.iter().chain(&window.truth).any(|frame| frame.quality.unsound || frame.quality.is_suspect)
                || self.sentinel.as_ref().is_some_and(Sentinel::blames_dropouts);
        let complete = |(adapting, correction): (&mut Adapting, _)| {
            adapting.complete(correction, (inputs, &window), (is_lesson, is_in_doubt))
        };
        let (adapted, shadow) = self.adapting.as_mut().zip(correction).map(complete).unzip();
        let score = Score {
            frame: first,
            run,
            late,
            values,
            breakdown,
            window_mean_rmse_by_lead,
            dmd_rmse_by_lead,
            adapted,
            shadow: shadow.flatten(),
        };
        self.scores.push_back((score, window));
        self.windows += 1;
        self.counts.windows_late += u64::from(late);
    }
}

impl Pending {
    /// Scores one lead, if both its forecast and its frame are there.
    fn score(&mut self, lead: usize, scorer: &mut Scorer) {
        let (Stage::Scoring { forecast, window, .. }, Some(truth)) = (&mut self.stage, &self.truth[lead]) else {
            return;
        };
        for (index, scored) in self.binding.scored.iter().enumerate() {
            // A steady model's truth is its own input frame.
            let last = self.inputs.last().filter(|last| last.tick < truth.tick).map(|last| plane(last, scored.channel));
            scorer.score(
                window,
                (lead, index),
                clip_plane(forecast, lead, scored.output),
                plane(truth, scored.channel),
                last,
            );
        }
    }
}
