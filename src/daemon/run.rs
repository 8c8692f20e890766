//! The loop of a run: it carries frames to the monitor, requests to the model, and events out.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::MissedTickBehavior;

use super::intake::{Input, Tally};
use super::machine::{Load, Machine};
use super::outputs::Outputs;
use super::watch::Watch;
use super::worker::Worker;
use crate::alert::{AlertKind, Latch};
use crate::error::{Error, Result};
use crate::event::{Dropped, Event, Health, Status, Summary, Traffic};
use crate::frame::{FRAMES_FOR_TIME_STEP, SequenceCounts, Sequencer, time_step, time_step_fault};
use crate::monitor::{BaselineStatus, Forecast, Monitor, Sentinel, Word};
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
    starving: Latch,
    model_failing: Latch,
    machine: Machine,
    at_limit: bool,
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
            starving: Latch::default(),
            model_failing: Latch::default(),
            machine: Machine::default(),
            at_limit: false,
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
        let (seconds, alerts) = (self.started.elapsed().as_secs_f64(), self.outputs.episodes.clone());
        let summary = Summary {
            seconds,
            state: self.health(),
            baseline: self.baseline(),
            alerts,
            traffic: self.traffic(),
            findings,
        };
        let outcome = outcome.and(self.keep_baseline());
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
        let alert =
            self.model_failing.update(AlertKind::Data, self.latest_frame(), fault, "the model gives forecasts again");
        alert.into_iter().for_each(|alert| self.outputs.emit(Event::Alert(alert)));
        self.monitor.finish(forecast);
        self.advance();
    }

    fn advance(&mut self) {
        self.worker.feed(|| self.monitor.next_request());
        while let Some(score) = self.monitor.next_score() {
            self.last_score = Some(Instant::now());
            self.outputs.emit(Event::Score(score));
        }
        while let Some(word) = self.monitor.next_word() {
            self.outputs.emit(match word {
                Word::Alert(alert) => Event::Alert(alert),
                Word::Notice(message) => Event::Notice { message },
            });
        }
    }

    fn tick(&mut self, sources: &mut [Box<dyn Source>]) {
        let (now, live) = (Instant::now(), self.is_live());
        for (Watched { watch, .. }, source) in self.sources.iter_mut().zip(sources) {
            let event = watch.tick(source.link(watch.is_silent(now)), now);
            event.into_iter().filter(|_| live).for_each(|event| self.outputs.emit(event));
        }
        let traffic = self.traffic();
        let recorder = self.outputs.recorder.as_ref();
        let load = Load {
            windows_skipped: self.monitor.counts().0.windows_skipped,
            messages_dropped: traffic.dropped.monitor,
            forecast_time: self.worker.forecast_time,
            disk_fault: recorder.and_then(Recorder::fault),
            disk_drops: traffic.dropped.recorder,
            bytes_recorded: recorder.map_or(0, Recorder::bytes),
            // A file's end comes before the disk's as a rule, and is not known here.
            bytes_free: recorder.and_then(Recorder::free_bytes).filter(|_| live),
        };
        let alerts = self.machine.check(load, self.latest_frame(), now);
        alerts.into_iter().for_each(|alert| self.outputs.emit(Event::Alert(alert)));
        self.outputs.report_failures();
        if traffic.frames_over_limit > 0 && !std::mem::replace(&mut self.at_limit, true) {
            let message = "the recording has reached `max_gigabytes`, and takes no more frames; scoring goes on".into();
            self.outputs.emit(Event::Notice { message });
        }

        let fault = self.monitor.starvation();
        let alert = self.starving.update(AlertKind::Data, self.latest_frame(), fault, "frames make windows again");
        alert.into_iter().for_each(|alert| self.outputs.emit(Event::Alert(alert)));
        if let Some((dt, times)) = self.clock_check.take_if(|(_, times)| times.len() >= FRAMES_FOR_TIME_STEP)
            && let Some(fault) = time_step_fault(time_step(&times), Some(dt))
        {
            self.outputs.emit(Event::Notice { message: format!("by the sender's clock, {fault}") });
        }

        let (windows, errors, recent) = self.monitor.progress();
        let status = Status {
            state: self.health(),
            baseline: self.baseline(),
            disk_minutes: self.machine.disk_minutes,
            seconds: (now - self.started).as_secs_f64(),
            seconds_since_score: self.last_score.map(|time| (now - time).as_secs_f64()),
            forecast_ms: self.worker.forecast_time.as_secs_f64() * 1e3,
            traffic,
            frames_lost: self.sequence().frames_lost,
            windows,
            windows_skipped: self.monitor.counts().0.windows_skipped,
            errors,
            recent,
        };
        self.outputs.emit(Event::Status(Box::new(status)));
    }

    /// Of the source that feeds the model.
    fn latest_frame(&self) -> Option<i64> {
        self.sources.iter().find(|source| source.sequencer.is_none()).and_then(|source| source.watch.latest_number())
    }

    fn baseline(&self) -> BaselineStatus {
        self.monitor.sentinel().map(Sentinel::status).unwrap_or_default()
    }

    /// A baseline that this run has learnt goes beside its recording, for the next run to name.
    fn keep_baseline(&self) -> Result<()> {
        match (self.monitor.sentinel().and_then(Sentinel::learnt), &self.outputs.recorder) {
            (Some(baseline), Some(recorder)) if recorder.fault().is_none() => {
                baseline.save(&recorder.folder.join("baseline.json"))
            }
            _ => Ok(()),
        }
    }

    fn health(&self) -> Health {
        let (sources, watched) = (self.sources.iter().map(|source| source.watch.episodes()), self.monitor.sentinel());
        let is_open = |kind| watched.is_some_and(|sentinel| sentinel.is_open(kind)) || self.machine.is_open(kind);
        let unusable =
            sources.clone().any(|(_, bad)| bad) || self.starving.is_raised() || self.model_failing.is_raised();
        let states = [
            (self.is_live() && sources.clone().any(|(silent, _)| silent), Health::Silent),
            (unusable || is_open(AlertKind::Data), Health::BadData),
            (is_open(AlertKind::Drift), Health::Drift),
            (is_open(AlertKind::NoSkill), Health::NoSkill),
            (is_open(AlertKind::Disk), Health::Disk),
            (is_open(AlertKind::Lag), Health::Lagging),
            (self.baseline().learning.is_some(), Health::Learning),
            (self.last_score.is_none(), Health::Waiting),
        ];
        states.into_iter().find_map(|(applies, state)| applies.then_some(state)).unwrap_or(Health::Healthy)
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
                notifications: self.outputs.notifier.dropped(),
                output: self.outputs.viewer.dropped(),
            },
            sources,
        }
    }
}
