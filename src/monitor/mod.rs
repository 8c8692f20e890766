//! Frames and finished forecasts in; forecast requests, scores and alerts out.
//!
//! The monitor opens nothing, reads no clock and starts no thread. The frame number is its clock,
//! so live, replayed and offline scores agree.

mod adapting;
mod binding;
mod completed;
mod feeder;
mod findings;
mod observation;
mod pool;
mod request;
mod rivals;
mod sentinel;
mod steering;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::VecDeque;
use std::sync::Arc;

use crate::adapt::{AdaptedErrors, Corrector, Options};
use crate::control::{Label, Point};
use crate::drift::Quality;
use crate::error::{Result, bail};
use crate::frame::{Clip, Field, SequenceCounts};
use crate::metrics::{Breakdown, Errors, Scorer, Scoring, Sums};
use crate::model::{Model, Rounding, Task};
use crate::wire::{BadMessage, Message};
use adapting::Adapting;
pub use binding::{Binding, Feed, adapt_stored};
pub use completed::{CellSums, Completed, Score};
pub use feeder::Feeder;
pub use findings::{Findings, WindowCounts};
pub use pool::{ByLead, Pool, Pooled};
use request::Others;
pub use request::{Forecast, Published, Request, Responder};
use rivals::Rivals;
pub use rivals::{Rival, RivalErrors};
pub use sentinel::{BaselineStatus, Lesson, Sentinel, Word};
use windows::Pending;

/// The most memory that forecasts may take while they wait for their frames.
const MAX_PENDING_BYTES: usize = 8 << 30;

/// How often and how far to forecast.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Frames between forecasts.
    pub stride: usize,
    /// Autoregressive rounds in each.
    pub rounds: usize,
    /// The (row, column) cells for `mvpe`, in place of the calibration's.
    pub probes: Vec<(usize, usize)>,
}

/// A usable frame.
struct Frame {
    field: Field,
    quality: Quality,
    /// Rises by one within a stretch, and by more between two.
    tick: u64,
}

impl std::ops::Deref for Frame {
    type Target = Field;

    fn deref(&self) -> &Field {
        &self.field
    }
}

/// Forecast windows, and their scores.
pub struct Monitor {
    task: Task,
    stride: usize,
    leads: usize,
    backlog: usize,
    binding: Arc<Binding>,
    feeder: Feeder,
    earlier_sequences: SequenceCounts,
    /// The latest frames of the current stretch, at most one window.
    history: VecDeque<Arc<Frame>>,
    /// Frames until the next window is due.
    countdown: usize,
    pending: VecDeque<Pending>,
    next_id: u64,
    spare: Option<Clip>,
    scorer: Scorer,
    /// A steady model has none, and nor has one that is not scored.
    rivals: Option<Rivals>,
    sentinel: Option<Sentinel>,
    adapting: Option<Adapting>,
    /// The usable frames so far, and the stretches.
    taken: (u64, u64),
    /// Frames pushed since a window last began, and the counts at that time.
    drought: (usize, u64, SequenceCounts),
    run: Option<Label>,
    /// The latest operating point that was given.
    point: Option<Point>,
    paused: bool,
    /// A new baseline is begun once the window with this id has gone.
    renewal: Option<u64>,
    scores: VecDeque<(Score, Completed)>,
    incomplete: Sums,
    counts: WindowCounts,
    windows: u64,
    rounding: Option<Rounding>,
}

/// Refuses settings under which `copies` of each open forecast would be too much.
fn check_memory(task: &Task, leads: usize, stride: usize, copies: usize) -> Result<()> {
    // Besides the open forecasts, the running means for r2 take as much as three.
    let clips = leads.div_ceil(stride).saturating_add(4);
    let bytes = [copies, clips, leads, task.outputs.len(), task.grid.cells()]
        .into_iter()
        .fold(size_of::<f32>(), usize::saturating_mul);
    if bytes > MAX_PENDING_BYTES {
        let (rounds, needed, limit) = (leads / task.horizon, bytes >> 30, MAX_PENDING_BYTES >> 30);
        bail!(
            "{rounds} `rounds` at `stride` {stride} would hold {needed} GiB of forecasts, over the limit of {limit}: use fewer rounds or a longer stride"
        );
    }
    Ok(())
}

impl Monitor {
    /// A monitor that skips no window until [`Self::limit_backlog`] is called.
    pub fn new(task: &Task, settings: &Settings, binding: Binding) -> Result<Self> {
        let Settings { stride, rounds, .. } = *settings;
        if stride == 0 || rounds == 0 {
            bail!("`stride` and `rounds` must be at least 1");
        }
        task.check_rounds(rounds)?;
        let leads = task.horizon.saturating_mul(rounds);
        check_memory(task, leads, stride, 1)?;
        let channels = binding.scored.iter().map(|scored| scored.name.clone()).collect();
        let probes = if settings.probes.is_empty() { &binding.probes } else { &settings.probes }.clone();
        Ok(Self {
            scorer: Scorer::new(Scoring { leads, grid: task.grid, channels, probes })?,
            rivals: (!task.steady && !binding.scored.is_empty())
                .then(|| Rivals::new(task.window, leads, binding.scored.len() * task.grid.cells())),
            sentinel: None,
            adapting: None,
            taken: (0, 1),
            drought: Default::default(),
            task: task.clone(),
            stride,
            leads,
            backlog: usize::MAX,
            feeder: Feeder::new(&binding),
            binding: Arc::new(binding),
            earlier_sequences: SequenceCounts::default(),
            history: VecDeque::new(),
            countdown: task.window,
            pending: VecDeque::new(),
            next_id: 0,
            spare: None,
            run: None,
            point: None,
            paused: false,
            renewal: None,
            scores: VecDeque::new(),
            incomplete: Sums::default(),
            counts: WindowCounts::default(),
            windows: 0,
            rounding: None,
        })
    }

    /// Has `sentinel` see every later frame and window.
    pub fn watch(&mut self, sentinel: Sentinel) {
        self.sentinel = Some(sentinel);
    }

    /// Corrects every later forecast, starting from the corrector that `model` has. Returns what to say if that is of no use.
    pub fn adapt(&mut self, model: &Model, options: Options) -> Result<Option<String>> {
        if !self.is_scored() {
            bail!("there is nothing to adapt to, since none of the model's outputs is measured");
        }
        // Each open forecast gets a corrected one and its intervals.
        check_memory(&self.task, self.leads, self.stride, 3)?;
        let mut corrector = Corrector::new(model.spec(), self.leads, &self.binding.places(), options);
        let saved = Some(model.corrector()?).filter(|saved| !saved.is_empty());
        let fault = saved.and_then(|saved| corrector.restore(&saved).err());
        self.adapting = Some(Adapting::new(corrector));
        Ok(fault.map(|fault| fault.to_string()))
    }

    /// The corrector, with all that there has been to learn.
    pub fn into_corrector(mut self) -> Option<Corrector> {
        self.learn();
        self.adapting.map(|adapting| adapting.corrector)
    }

    /// The adapted forecasts' errors over all complete windows, and over the latest ones.
    pub fn adapted(&self) -> Option<[AdaptedErrors; 2]> {
        self.adapting.as_ref().map(Adapting::errors)
    }

    /// The sentinel, if there is one.
    pub fn sentinel(&self) -> Option<&Sentinel> {
        self.sentinel.as_ref()
    }

    /// The same, for good.
    pub fn into_sentinel(self) -> Option<Sentinel> {
        self.sentinel
    }

    /// The sentinel's next alert or notice.
    pub fn next_word(&mut self) -> Option<Word> {
        self.sentinel.as_mut()?.words.pop_front()
    }

    /// Once more than `windows` wait for the model, all but the newest are skipped.
    pub fn limit_backlog(&mut self, windows: usize) {
        self.backlog = windows.max(1);
    }

    /// Takes a frame and the values of its stream's sensors, unless it has the wrong shape.
    pub fn push(&mut self, message: Message, sensors: &[f32]) -> Result<(), BadMessage> {
        self.push_with(message, sensors, |_| {})
    }

    /// The same. `hurry` is called before the windows that a frame completes are scored, and may start the model.
    pub fn push_with(
        &mut self,
        message: Message,
        sensors: &[f32],
        hurry: impl FnMut(&mut Self),
    ) -> Result<(), BadMessage> {
        self.feeder.push(message, sensors)?;
        self.drought.0 += 1;
        self.take_ordered(hurry);
        Ok(())
    }

    /// Says that no more frames will come. Windows that wait for the model still get their forecast.
    pub fn end_of_stream(&mut self) {
        self.feeder.flush();
        self.take_ordered(|_| {});
        self.pending.iter_mut().for_each(|window| window.closed = true);
        self.settle();
    }

    /// Ends the stream, and goes on with another, whose scores are pooled with it.
    pub fn next_stream(&mut self, binding: Binding) -> Result<()> {
        let names =
            |binding: &Binding| binding.scored.iter().map(|scored| scored.name.as_str()).collect::<Vec<_>>().join(", ");
        if names(&binding) != names(&self.binding) {
            bail!("it measures {}, but the data before it {}", names(&binding), names(&self.binding));
        }
        self.end_of_stream();
        self.earlier_sequences += self.feeder.counts();
        self.feeder = Feeder::new(&binding);
        (self.binding, self.run, self.paused) = (Arc::new(binding), None, false);
        Ok(())
    }

    /// The next score, in the order of the windows.
    pub fn next_score(&mut self) -> Option<Score> {
        self.next_window(|score, _| score)
    }

    /// What `take` makes of the next score, and of its window.
    pub fn next_window<T>(&mut self, take: impl FnOnce(Score, &Completed) -> T) -> Option<T> {
        let Some((score, window)) = self.scores.pop_front() else {
            // Here, the model is already at work on the next window.
            self.learn();
            return None;
        };
        let taken = take(score, &window);
        self.spare = Arc::into_inner(window.forecast).or(self.spare.take());
        self.adapting.iter_mut().zip(window.adapted).for_each(|(adapting, clip)| adapting.corrector.recycle(clip));
        Some(taken)
    }

    /// Whether any of the model's outputs is measured.
    pub fn is_scored(&self) -> bool {
        !self.binding.scored.is_empty()
    }

    /// How many usable frames there have been.
    pub fn frames_taken(&self) -> u64 {
        self.taken.0
    }

    /// How many windows have had all their input frames.
    pub fn windows_begun(&self) -> u64 {
        self.next_id
    }

    /// The number of complete windows, the errors over them all, and over the latest ones.
    pub fn progress(&self) -> (u64, Errors, Breakdown) {
        (self.windows, self.scorer.errors(), self.scorer.recent())
    }

    /// Why frames keep coming and make no window, if so.
    pub fn starvation(&self) -> Option<String> {
        let ((frames, withheld, before), now) = (self.drought, self.counts().1);
        if frames / self.binding.keep_every < self.stride.saturating_add(100 + 10 * self.task.window) {
            return None;
        }
        let causes = [
            (self.counts.frames_withheld - withheld, "a channel has no valid value"),
            (now.frames_lost.saturating_sub(before.frames_lost), "their numbers have gaps; they have to rise by one"),
            (
                now.restarts - before.restarts + now.frames_duplicated - before.frames_duplicated,
                "their numbers do not rise",
            ),
        ];
        let cause = causes.iter().max_by_key(|(count, _)| *count).map_or("", |(_, cause)| cause);
        Some(format!(
            "frames arrive, but never {} usable ones in a row, so nothing is scored: {cause}",
            self.task.window
        ))
    }

    /// The counts so far.
    pub fn counts(&self) -> (WindowCounts, SequenceCounts) {
        let mut sequence = self.earlier_sequences;
        sequence += self.feeder.counts();
        (self.counts, sequence)
    }

    /// Everything so far.
    pub fn findings(&self) -> Findings {
        let (counts, sequence) = self.counts();
        let report = self.scorer.report();
        Findings {
            rivals: self.rivals.iter().flat_map(|rivals| rivals.errors(&report.breakdown)).collect(),
            report,
            adapted: self.adapted().map(|[all, _]| all),
            recent: self.scorer.recent(),
            incomplete: self.incomplete.errors(),
            bf16: self.rounding,
            counts,
            sequence,
        }
    }
}
