//! Where a run's windows go: to the model's own threads, and to any workers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::adapting::Roster;
use crate::error::{Error, Result};
use crate::event::Swap;
use crate::model::{Backend, Forecaster, Model};
use crate::monitor::{Forecast, Request, Responder};
use crate::threads;
use crate::workers::Workers;

/// How much work may wait for the model. A burst within this is forecast whole; a source that
/// stays ahead of the model gets its newest window forecast.
const BACKLOG: Duration = Duration::from_millis(250);
const MAX_BACKLOG_WINDOWS: usize = 256;
/// A worker has this long to answer, and ten times what this machine takes.
const PATIENCE: Duration = Duration::from_secs(2);

/// Runs one forecast at a time on each machine.
pub(super) struct Forecasting {
    requests: mpsc::SyncSender<Request>,
    answers: tokio::sync::mpsc::Receiver<(Forecast, Option<Swap>, Duration)>,
    busy: bool,
    pub workers: Option<Workers>,
    /// Whether a forecast waits for those of earlier windows, as the corrector needs.
    pub keeps_order: bool,
    /// The windows that have been started on, by id, and their forecasts if those wait.
    started: BTreeMap<u64, Option<(Forecast, Option<Swap>)>>,
    /// Windows that a worker has left unanswered.
    returned: VecDeque<Request>,
    /// What a forecast takes here, smoothed over the last few.
    pub forecast_time: Duration,
    /// One network's share of that.
    pub frozen_time: Duration,
}

impl Forecasting {
    /// Loads the model and runs it, so that any fault shows, and all memory is touched, before frames arrive.
    pub fn start(model: &Model, backend: &Backend, leads: usize, roster: Option<Arc<Roster>>) -> Result<Self> {
        let pool =
            rayon::ThreadPoolBuilder::new().thread_name(|index| format!("model-{index}")).start_handler(|_| give_way());
        let pool =
            pool.build().map_err(|cause| Error::Unavailable(format!("cannot start the model's threads: {cause}")))?;
        let (forecaster, forecast_time) = pool.install(|| -> Result<_> {
            let mut forecaster = Forecaster::audited(model, backend)?;
            forecaster.warm_up(leads).map(|time| (forecaster, time))
        })?;
        let (requests, asked) = mpsc::sync_channel(1);
        let (answered, answers) = tokio::sync::mpsc::channel(1);
        threads::spawn("model", move || {
            pool.install(move || {
                let mut responder = Responder::new(forecaster);
                for request in asked {
                    let swap = roster.as_ref().and_then(|roster| roster.hand_over(&mut responder));
                    let start = Instant::now();
                    let forecast = responder.answer(request);
                    let swap = swap.map(|swap| Swap { frame: forecast.frame, ..swap });
                    if answered.blocking_send((forecast, swap, start.elapsed())).is_err() {
                        return;
                    }
                }
            });
        })?;
        Ok(Self {
            requests,
            answers,
            busy: false,
            workers: None,
            keeps_order: false,
            started: BTreeMap::new(),
            returned: VecDeque::new(),
            forecast_time,
            frozen_time: forecast_time,
        })
    }

    /// How many windows may wait.
    pub fn backlog(&self) -> usize {
        let machines = 1 + self.workers.as_ref().map_or(0, |workers| workers.counts().connected);
        ((BACKLOG.div_duration_f64(self.forecast_time) as usize).clamp(1, MAX_BACKLOG_WINDOWS) * machines)
            .min(MAX_BACKLOG_WINDOWS)
    }

    /// Whether any forecast is being made.
    pub fn is_busy(&self) -> bool {
        !self.started.is_empty()
    }

    /// Whether another could start.
    pub fn has_room(&self) -> bool {
        !self.busy || self.workers.as_ref().and_then(Workers::free).is_some()
    }

    /// Starts on the requests that `next` gives, as far as there is room. Workers go first, which leaves this machine to score.
    pub fn feed(&mut self, mut next: impl FnMut() -> Option<Request>) {
        let mut next = || {
            self.returned.pop_front().or_else(&mut next).inspect(|request| _ = self.started.insert(request.id, None))
        };
        while let Some(workers) = &mut self.workers
            && let Some(worker) = workers.free()
            && let Some(request) = next()
        {
            workers.ask(worker, request, PATIENCE + 10 * self.forecast_time);
        }
        if !self.busy
            && let Some(request) = next()
        {
            // If the thread has died, `answer` says so.
            let _ = self.requests.send(request);
            self.busy = true;
        }
    }

    /// Waits for a running forecast, and for the swap that came before it, if any.
    pub async fn answer(&mut self) -> Result<(Forecast, Option<Swap>)> {
        loop {
            let mut due = self.started.values_mut().take(if self.keeps_order { 1 } else { usize::MAX });
            if let Some(answer) = due.find_map(Option::take) {
                self.started.remove(&answer.0.id);
                return Ok(answer);
            }
            let answer = self.next_to_finish().await?;
            self.started.insert(answer.0.id, Some(answer));
        }
    }

    async fn next_to_finish(&mut self) -> Result<(Forecast, Option<Swap>)> {
        let answer = loop {
            tokio::select! {
                answer = self.answers.recv() => break answer,
                Some(answer) = async { self.workers.as_mut()?.answer().await } => match answer {
                    Ok(forecast) => return Ok((forecast, None)),
                    Err(request) => self.returned.push_back(request),
                },
            }
            self.feed(|| None);
        };
        self.busy = false;
        let (forecast, swap, time) = answer.ok_or_else(|| Error::Unavailable("the model's thread has died".into()))?;
        self.forecast_time = (self.forecast_time * 7 + time) / 8;
        self.frozen_time = (self.frozen_time * 7 + time / forecast.networks()) / 8;
        Ok((forecast, swap))
    }
}

/// Lets receiving and recording go first when the cores are full. Only Linux does this for one thread.
fn give_way() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}
