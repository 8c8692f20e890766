//! The loop of a run: it carries frames to the monitor, requests to the model, and events out.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::MissedTickBehavior;

use super::intake::{Input, Tally};
use super::outputs::Outputs;
use super::watch::Watch;
use super::worker::Worker;
use crate::error::{Error, Result};
use crate::event::{Alert, AlertKind, AlertState, Dropped, Event, Status, Summary, Traffic};
use crate::frame::{FRAMES_FOR_TIME_STEP, SequenceCounts, Sequencer, time_step, time_step_fault};
use crate::monitor::{Forecast, Monitor};
use crate::queue::{self, WhenFull};
use crate::record::Recorder;
use crate::source::Source;

const STATUS_INTERVAL: Duration = Duration::from_millis(500);
/// After a stop, frames that are on their way are taken until none has come for this long...
const LINGER_QUIET: Duration = Duration::from_millis(100);
/// ...or for this long at most, since the sender may never stop.
const LINGER_MOST: Duration = Duration::from_millis(400);

/// What is known about one source.
pub(super) struct Watched {
    pub watch: Watch,
    pub tally: Arc<Tally>,
    /// Counts the losses of a source that is only recorded. The monitor has its own.
    pub sequencer: Option<Sequencer<()>>,
}

pub(super) struct Run {
    monitor: Monitor,
    worker: Worker,
    sources: Vec<Watched>,
    outputs: Outputs,
    /// Held for its count of drops.
    inputs: queue::Sender<Input>,
    started: Instant,
    last_score: Option<Instant>,
    /// The model's time step, and the first sender times, until they have been compared.
    clock_check: Option<(f64, Vec<f64>)>,
    starving: bool,
    model_failing: bool,
    disk_failing: bool,
    at_limit: bool,
    recorder_drops: u64,
}

impl Run {
    pub fn new(
        monitor: Monitor,
        worker: Worker,
        sources: Vec<Watched>,
        outputs: Outputs,
        inputs: queue::Sender<Input>,
        dt: Option<f64>,
    ) -> Self {
        let started = Instant::now();
        Self {
            monitor,
            worker,
            sources,
            outputs,
            inputs,
            started,
            last_score: None,
            clock_check: dt.map(|dt| (dt, Vec::new())),
            starving: false,
            model_failing: false,
            disk_failing: false,
            at_limit: false,
            recorder_drops: 0,
        }
    }

    /// Runs, then closes everything in order, whatever ended the run.
    pub async fn until(
        mut self,
        stop: impl Future<Output = ()>,
        mut arrivals: queue::Receiver<Input>,
        mut sources: Vec<Box<dyn Source>>,
    ) -> Result<()> {
        let mut outcome = self.follow(stop, &mut arrivals, &mut sources).await;
        if self.is_live() {
            let end = Instant::now() + LINGER_MOST;
            while let Ok(Some(input)) = tokio::time::timeout(LINGER_QUIET, arrivals.next()).await {
                self.take(input);
                if Instant::now() > end {
                    break;
                }
            }
            drop(sources);
            while let Some(input) = arrivals.poll() {
                self.take(input);
            }
        } else {
            // The reader may be waiting for room, so the queue goes first.
            drop((arrivals, sources));
        }
        self.monitor.end_of_stream();
        self.sources.iter_mut().filter_map(|source| source.sequencer.as_mut()).for_each(Sequencer::flush);
        self.advance();
        while outcome.is_ok() && self.worker.is_busy() {
            outcome = self.worker.answer().await.map(|forecast| self.finish(forecast));
        }

        let mut findings = self.monitor.findings();
        findings.sequence = self.sequence();
        let summary = Summary { seconds: self.started.elapsed().as_secs_f64(), traffic: self.traffic(), findings };
        outcome.and(self.outputs.finish(summary))
    }

    fn is_live(&self) -> bool {
        self.outputs.when_full == WhenFull::Drop
    }

    async fn follow(
        &mut self,
        stop: impl Future<Output = ()>,
        arrivals: &mut queue::Receiver<Input>,
        sources: &mut [Box<dyn Source>],
    ) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        let mut ticks = tokio::time::interval_at((Instant::now() + STATUS_INTERVAL).into(), STATUS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let busy = self.worker.is_busy();
            // Frames go before forecasts: if scoring cannot keep up, windows are skipped and no frame is.
            tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                _ = ticks.tick() => self.tick(sources),
                Some(input) = arrivals.next(), if self.is_live() || !busy => {
                    if let Some(end) = self.take(input) {
                        return end;
                    }
                }
                forecast = self.worker.answer(), if busy => self.finish(forecast?),
            }
        }
    }

    /// Returns the outcome of the run if this input ends it.
    fn take(&mut self, input: Input) -> Option<Result<(), Error>> {
        let now = Instant::now();
        let events =
            match input {
                Input::Frame(index, message) => {
                    let source = &mut self.sources[index];
                    if let Some(sequencer) = &mut source.sequencer {
                        sequencer.push(message.number(), message.fingerprint(), ());
                        while sequencer.pop().is_some() {}
                    } else {
                        if self.outputs.when_full == WhenFull::Drop {
                            self.monitor.limit_backlog(self.worker.backlog());
                        }
                        self.monitor.push(&message).expect("the intake has checked the shape");
                        self.clock_check.iter_mut().for_each(|(_, times)| times.push(message.time()));
                    }
                    source.watch.frame(message.number(), now)
                }
                Input::Bad(index, cause) => self.sources[index].watch.bad(&cause, now),
                Input::End(outcome) => {
                    return Some(outcome.map(|notes| {
                        notes.into_iter().for_each(|message| self.outputs.emit(Event::Notice { message }))
                    }));
                }
            };
        events.into_iter().for_each(|event| self.outputs.emit(event));
        self.advance();
        None
    }

    fn finish(&mut self, forecast: Forecast) {
        // The model starts on the next window while this one is scored.
        self.worker.feed(|| self.monitor.next_request());
        if let (Ok(clip), Some(publisher)) = (&forecast.clip, self.outputs.publisher()) {
            publisher.forecast(forecast.frame, clip.clone());
        }
        let fault = forecast
            .clip
            .as_ref()
            .err()
            .map(|cause| format!("no forecast, and so no score: {cause}; are the units the model's?"));
        let was_failing = std::mem::replace(&mut self.model_failing, fault.is_some());
        self.report_change(AlertKind::Data, was_failing, fault, "the model gives forecasts again");
        self.monitor.finish(forecast);
        self.advance();
    }

    fn advance(&mut self) {
        self.worker.feed(|| self.monitor.next_request());
        while let Some(score) = self.monitor.next_score() {
            self.last_score = Some(Instant::now());
            self.outputs.emit(Event::Score(score));
        }
    }

    fn tick(&mut self, sources: &mut [Box<dyn Source>]) {
        let (now, live) = (Instant::now(), self.is_live());
        for (Watched { watch, .. }, source) in self.sources.iter_mut().zip(sources) {
            let event = watch.tick(source.link(watch.is_silent(now)), now);
            event.into_iter().filter(|_| live).for_each(|event| self.outputs.emit(event));
        }
        let traffic = self.traffic();
        let overflowed =
            std::mem::replace(&mut self.recorder_drops, traffic.dropped.recorder) < traffic.dropped.recorder;
        let fault = self
            .outputs
            .recorder
            .as_ref()
            .and_then(Recorder::fault)
            .or(overflowed.then(|| "the disk is too slow".into()));
        let was_failing = std::mem::replace(&mut self.disk_failing, fault.is_some());
        let fault = fault.map(|cause| format!("frames are NOT being recorded: {cause}; scoring goes on"));
        self.report_change(AlertKind::Disk, was_failing, fault, "frames are being recorded again");

        if traffic.frames_over_limit > 0 && !std::mem::replace(&mut self.at_limit, true) {
            let message = "the recording has reached `max_gigabytes`, and takes no more frames; scoring goes on".into();
            self.outputs.emit(Event::Notice { message });
        }

        let fault = self.monitor.starvation();
        let was_starving = std::mem::replace(&mut self.starving, fault.is_some());
        self.report_change(AlertKind::Data, was_starving, fault, "frames make windows again");
        if let Some((dt, times)) = self.clock_check.take_if(|(_, times)| times.len() >= FRAMES_FOR_TIME_STEP)
            && let Some(fault) = time_step_fault(time_step(&times), Some(dt))
        {
            self.outputs.emit(Event::Notice { message: format!("by the sender's clock, {fault}") });
        }

        let (windows, errors, recent) = self.monitor.progress();
        self.outputs.emit(Event::Status(Box::new(Status {
            seconds: (now - self.started).as_secs_f64(),
            seconds_since_score: self.last_score.map(|time| (now - time).as_secs_f64()),
            forecast_ms: self.worker.forecast_time.as_secs_f64() * 1e3,
            traffic,
            frames_lost: self.sequence().frames_lost,
            windows,
            windows_skipped: self.monitor.counts().0.windows_skipped,
            errors,
            recent,
        })));
    }

    /// Raises an alert when a fault begins, and clears it when the fault ends.
    fn report_change(&self, kind: AlertKind, was_failing: bool, fault: Option<String>, recovery: &str) {
        let (state, message) = match fault {
            Some(message) if !was_failing => (AlertState::Raised, message),
            None if was_failing => (AlertState::Cleared, recovery.to_owned()),
            _ => return,
        };
        let frame = self
            .sources
            .iter()
            .find(|source| source.sequencer.is_none())
            .and_then(|source| source.watch.latest_number());
        self.outputs.emit(Event::Alert(Alert { kind, state, frame, source: None, message }));
    }

    fn sequence_of(&self, source: &Watched) -> SequenceCounts {
        source.sequencer.as_ref().map_or_else(|| self.monitor.counts().1, Sequencer::counts)
    }

    fn sequence(&self) -> SequenceCounts {
        let mut all = SequenceCounts::default();
        self.sources.iter().for_each(|source| all += self.sequence_of(source));
        all
    }

    fn traffic(&self) -> Traffic {
        let status = |source: &Watched| {
            let Tally { frames, bad } = &*source.tally;
            source.watch.status(
                frames.load(Ordering::Relaxed),
                self.sequence_of(source).frames_lost,
                bad.load(Ordering::Relaxed),
            )
        };
        let sources: Vec<_> = self.sources.iter().map(status).collect();
        let recorder = self.outputs.recorder.as_ref();
        Traffic {
            frames_received: sources.iter().map(|source| source.frames_received).sum(),
            frames_recorded: recorder.map_or(0, Recorder::frames),
            frames_over_limit: recorder.map_or(0, Recorder::frames_over_limit),
            bad_messages: sources.iter().map(|source| source.bad_messages).sum(),
            dropped: Dropped {
                recorder: recorder.map_or(0, |recorder| recorder.inlet.dropped()),
                monitor: self.inputs.dropped(),
                publisher: self.outputs.publisher().map_or(0, |publisher| publisher.dropped()),
                output: self.outputs.viewer.dropped(),
            },
            sources,
        }
    }
}
