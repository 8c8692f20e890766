//! The loop of a run: it carries frames to the monitor, requests to the model, and events out.

mod status;
mod tuning;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::MissedTickBehavior;

use super::adapting::Progress;
use super::controller::Controller;
use super::forecasting::Forecasting;
use super::intake::{Input, Tally};
use super::machine::Machine;
use super::outputs::Outputs;
use super::watch::Watch;
use crate::alert::{AlertKind, Latch};
use crate::control::Command;
use crate::error::{Error, Result};
use crate::event::{Event, Summary, Swap};
use crate::frame::Sequencer;
use crate::join::Joiner;
use crate::monitor::{Forecast, Monitor, Word};
use crate::queue::{self, WhenFull};
use crate::source::Source;
use crate::wire::Message;
pub(super) use tuning::Tutor;

const STATUS_INTERVAL: Duration = Duration::from_millis(500);
/// After a stop, frames that are on their way are taken until none has come for this long...
const LINGER_QUIET: Duration = Duration::from_millis(100);
/// ...or for this long at most, since the sender may never stop.
const LINGER_MOST: Duration = Duration::from_millis(400);

/// How long a folder has to hand on the files that have appeared.
const WIND_DOWN: Duration = Duration::from_secs(5);

/// What the sources hand on.
pub(super) struct Arrivals {
    /// From those that cannot wait.
    pub live: queue::Receiver<Input>,
    /// From files, which are taken only when the model is free.
    pub stored: queue::Receiver<Input>,
}

/// What waits for the sensors' readings, or behind a frame that does.
pub(super) enum Joined {
    /// With the time of its arrival.
    Frame(Arc<Message>, Instant),
    Command(Command),
}

/// What is known about one source.
pub(super) struct Watched {
    pub watch: Watch,
    pub tally: Arc<Tally>,
    pub can_wait: bool,
    /// Counts the losses of a source that is only recorded. The monitor has its own.
    pub sequencer: Option<Sequencer<()>>,
}

pub(super) struct Run {
    monitor: Monitor,
    joiner: Joiner<Joined>,
    forecasting: Forecasting,
    sources: Vec<Watched>,
    pub outputs: Outputs,
    controller: Arc<Controller>,
    pub tutor: Option<Tutor>,
    /// The file of the network that serves, unless that is the frozen one.
    serving: Option<String>,
    /// When the last frame of each window that has no forecast yet arrived.
    begun: VecDeque<(u64, Instant)>,
    latency: Option<Duration>,
    /// Held for its count of drops.
    inputs: queue::Sender<Input>,
    started: Instant,
    last_score: Option<Instant>,
    /// The time step expected, and the first sender times, until they have been compared.
    clock_check: Option<(f64, Vec<f64>)>,
    starving: Latch,
    model_failing: Latch,
    machine: Machine,
    at_limit: bool,
    has_told_rounding: bool,
}

impl Run {
    pub fn new(
        (monitor, joiner): (Monitor, Joiner<Joined>),
        forecasting: Forecasting,
        (sources, controller): (Vec<Watched>, Arc<Controller>),
        outputs: Outputs,
        inputs: queue::Sender<Input>,
        dt: Option<f64>,
    ) -> Self {
        let started = Instant::now();
        Self {
            monitor,
            joiner,
            forecasting,
            sources,
            outputs,
            controller,
            tutor: None,
            serving: None,
            begun: VecDeque::new(),
            latency: None,
            inputs,
            started,
            last_score: None,
            clock_check: dt.map(|dt| (dt, Vec::new())),
            starving: Latch::default(),
            model_failing: Latch::default(),
            machine: Machine::default(),
            at_limit: false,
            has_told_rounding: false,
        }
    }

    /// Runs, then closes everything in order, whatever ended the run.
    pub async fn until(
        mut self,
        stop: impl Future<Output = ()>,
        mut arrivals: Arrivals,
        mut sources: Vec<Box<dyn Source>>,
    ) -> Result<()> {
        let mut outcome = self.follow(stop, &mut arrivals, &mut sources).await;
        self.tutor = None;
        // A command that came now would be acknowledged, and then perhaps not be recorded.
        self.outputs.server.iter_mut().for_each(|server| server.stop());
        let deadline = tokio::time::Instant::now() + WIND_DOWN;
        for _ in 0..sources.iter().filter(|source| source.wind_down()).count() {
            outcome = outcome.and(self.follow(tokio::time::sleep_until(deadline), &mut arrivals, &mut sources).await);
        }
        let unread: u64 = sources.iter().map(|source| source.waiting()).sum();
        if unread > 0 {
            self.outputs
                .emit(Event::Notice { message: format!("{unread} files had not been read when the run ended") });
        }
        // A reader of files may be waiting for room, so its queue goes first.
        let Arrivals { mut live, .. } = arrivals;
        drop(arrivals.stored);
        let end = Instant::now() + LINGER_MOST;
        while self.is_live()
            && Instant::now() < end
            && let Ok(Some(input)) = tokio::time::timeout(LINGER_QUIET, live.next()).await
        {
            self.take(input);
        }
        drop(sources);
        while let Some(input) = live.poll() {
            self.take(input);
        }
        self.joiner.end();
        self.feed_monitor();
        self.monitor.end_of_stream();
        self.sources.iter_mut().filter_map(|source| source.sequencer.as_mut()).for_each(Sequencer::flush);
        self.advance();
        while outcome.is_ok() && self.forecasting.is_busy() {
            outcome = self.forecasting.answer().await.map(|forecast| self.finish(forecast));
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
        let outcome = outcome.and(self.keep_baselines());
        outcome.and(self.outputs.finish(summary))
    }

    fn is_live(&self) -> bool {
        self.outputs.when_full == WhenFull::Drop
    }

    async fn follow(
        &mut self,
        stop: impl Future<Output = ()>,
        arrivals: &mut Arrivals,
        sources: &mut [Box<dyn Source>],
    ) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        let mut ticks = tokio::time::interval_at((Instant::now() + STATUS_INTERVAL).into(), STATUS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (busy, has_room) = (self.forecasting.is_busy(), self.forecasting.has_room());
            // Frames go before forecasts: if scoring cannot keep up, windows are skipped and no frame is.
            let input = tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                _ = ticks.tick() => {
                    self.tick(sources);
                    continue;
                }
                Some(input) = arrivals.live.next() => input,
                Some(input) = arrivals.stored.next(), if has_room => input,
                forecast = self.forecasting.answer(), if busy => {
                    self.finish(forecast?);
                    continue;
                }
            };
            if let Some(end) = self.take(input) {
                return end;
            }
        }
    }

    /// Gives the monitor the frames that have their sensors' values.
    fn feed_monitor(&mut self) {
        while let Some((item, sensors)) = self.joiner.pop() {
            match item {
                Joined::Frame(message, arrived) => self.push(message, &sensors, arrived),
                Joined::Command(command) => {
                    self.monitor.obey(&command);
                    if let Some(tutor) = &mut self.tutor {
                        tutor.is_in_doubt |= self.monitor.is_paused();
                        matches!(command, Command::Start { .. } | Command::Baseline {})
                            .then(|| tutor.tuner.tell(Progress::Change));
                    }
                    self.show_status();
                }
            }
        }
    }

    fn push(&mut self, message: Arc<Message>, sensors: &[f32], arrived: Instant) {
        let before = self.monitor.windows_begun();
        let start_model = |monitor: &mut Monitor| self.forecasting.feed(|| monitor.next_request());
        self.monitor
            .push_with(Arc::unwrap_or_clone(message), sensors, start_model)
            .expect("the intake has checked the shape");
        self.begun.extend((before..self.monitor.windows_begun()).map(|id| (id + 1, arrived)));
    }

    /// Returns the outcome of the run if this input ends it.
    fn take(&mut self, input: Input) -> Option<Result<(), Error>> {
        let now = Instant::now();
        let events =
            match input {
                Input::Command(command, event) => {
                    if let Command::Tare { channel, readings } = &command {
                        self.joiner.tare(channel, *readings);
                    }
                    self.outputs.announce(event);
                    self.joiner.between_frames(Joined::Command(command));
                    self.feed_monitor();
                    Vec::new()
                }
                Input::Frame(index, message, stored, arrived) => {
                    self.outputs.board.iter().for_each(|board| board.reading(index, &message));
                    let (source, number) = (&mut self.sources[index], message.number());
                    let events = source.watch.frame(number, now);
                    if let Some(sequencer) = &mut source.sequencer {
                        sequencer.push(number, message.fingerprint(), ());
                        while sequencer.pop().is_some() {}
                        self.joiner.reading(index, &message);
                    } else {
                        if !source.can_wait {
                            self.monitor.limit_backlog(self.forecasting.backlog());
                        }
                        self.clock_check.iter_mut().for_each(|(_, times)| times.push(message.time()));
                        match stored.is_empty() {
                            true => self.joiner.frame((number, message.time()), Joined::Frame(message, arrived)),
                            false => self.push(message, &stored, arrived),
                        }
                    }
                    self.feed_monitor();
                    events
                }
                Input::Note(message) => vec![Event::Notice { message }],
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

    fn finish(&mut self, (forecast, swap): (Forecast, Option<Swap>)) {
        // The model starts on the next window while this one is scored.
        self.forecasting.feed(|| self.monitor.next_request());
        if let Some(swap) = swap {
            self.serving = (!swap.is_frozen).then(|| swap.model.clone());
            self.outputs.emit(Event::Swap(swap));
        }
        if let Some(rounding) = forecast.rounding
            && !std::mem::replace(&mut self.has_told_rounding, true)
        {
            self.outputs.emit(Event::Notice { message: rounding.to_string() });
        }
        let arrived = self.begun.iter().find(|(id, _)| *id == forecast.id).map(|(_, arrived)| *arrived);
        self.begun.retain(|(id, _)| *id > forecast.id || (*id < forecast.id && self.monitor.is_open(*id)));
        let fault = forecast
            .clip
            .as_ref()
            .err()
            .map(|cause| format!("no forecast, and so no score: {cause}; are the units the model's?"));
        let alert =
            self.model_failing.update(AlertKind::Data, self.latest_frame(), fault, "the model gives forecasts again");
        alert.into_iter().for_each(|alert| self.outputs.emit(Event::Alert(alert)));
        self.monitor.finish_with(forecast, |published| {
            self.outputs.publisher().inspect(|publisher| publisher.forecast(published));
            if let Some(latency) = arrived.map(|arrived| arrived.elapsed()) {
                self.latency = Some((self.latency.unwrap_or(latency) * 7 + latency) / 8);
            }
        });
        self.advance();
    }

    fn advance(&mut self) {
        self.forecasting.feed(|| self.monitor.next_request());
        while let Some(shadow) =
            self.monitor.next_window(|score, window| (score.shadow, self.outputs.window(score, window)).0)
        {
            self.tutor.iter().zip(shadow).for_each(|(tutor, errors)| _ = tutor.tuner.tell(Progress::Shadow(errors)));
            self.last_score = Some(Instant::now());
        }
        while let Some(word) = self.monitor.next_word() {
            self.outputs.emit(match word {
                Word::Alert(alert) => Event::Alert(alert),
                Word::Notice(message) => Event::Notice { message },
            });
        }
    }
}
