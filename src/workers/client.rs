//! A run's side: each worker has at most one of its windows, and a window that gets no answer is handed back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use zenoh::qos::Priority;
use zenoh::query::ConsolidationMode;
use zenoh::{Session, Wait};

use super::{FOLDER, decode, encode};
use crate::error::{Error, Result};
use crate::event::WorkerCounts;
use crate::frame::Clip;
use crate::model::Task;
use crate::monitor::{Forecast, Request};
use crate::network::{KEY_ROOT, Presence, unavailable};

/// A worker that has not answered is not asked again for this long.
const REST: Duration = Duration::from_secs(10);

/// The workers that a run can ask.
pub struct Workers {
    session: Session,
    key: String,
    task: Task,
    rounds: usize,
    ours: Presence,
    /// With any model, until one with another has been reported.
    all: Option<Presence>,
    busy: BTreeSet<String>,
    resting: BTreeMap<String, Instant>,
    asked: JoinSet<(String, Request, Result<Clip>)>,
    counts: WorkerCounts,
    /// The latest failure, until it has been reported.
    failure: Option<String>,
}

impl Workers {
    /// Follows the workers under `key`, which [`super::key_of`] gives.
    pub fn new(session: &Session, key: String, task: Task, rounds: usize) -> Result<Self> {
        Ok(Self {
            ours: Presence::of(session, format!("{key}/*"))?,
            all: Some(Presence::of(session, format!("{KEY_ROOT}/{FOLDER}/*/*/*"))?),
            session: session.clone(),
            key,
            task,
            rounds,
            busy: BTreeSet::new(),
            resting: BTreeMap::new(),
            asked: JoinSet::new(),
            counts: WorkerCounts::default(),
            failure: None,
        })
    }

    /// One that can take a window.
    pub fn free(&self) -> Option<String> {
        self.ours.find(|key| !self.busy.contains(key) && !self.resting.contains_key(key))
    }

    /// Sends a window to a free worker, which has this long to answer.
    pub fn ask(&mut self, worker: String, request: Request, patience: Duration) {
        self.busy.insert(worker.clone());
        let (session, task, rounds) = (self.session.clone(), self.task.clone(), self.rounds);
        self.asked.spawn_blocking(move || {
            let query = || {
                let mut window = task.grid.clip(task.window, task.inputs.len());
                request.write_input(&mut window);
                let get = session.get(format!("{worker}?rounds={rounds}")).payload(encode(&window)).timeout(patience);
                // Frames and alerts go first.
                let replies = get.priority(Priority::DataLow).consolidation(ConsolidationMode::None).wait();
                let reply = replies.map_err(unavailable)?.recv();
                let reply = reply.map_err(|_| Error::Unavailable("it has gone, or is busy".into()))?.into_result();
                let sample = reply.map_err(|error| {
                    Error::Unavailable(
                        String::from_utf8_lossy(&error.payload().to_bytes()).escape_debug().take(200).collect(),
                    )
                })?;
                let mut forecast = task.forecast_clip(rounds)?;
                decode(sample.payload(), &mut forecast).map(|()| forecast)
            };
            let forecast = query();
            (worker, request, forecast)
        });
    }

    /// Waits for a forecast, or for a window to come back without one. `None` if none is out.
    pub async fn answer(&mut self) -> Option<Result<Forecast, Request>> {
        let joined = self.asked.join_next().await?;
        let (worker, request, forecast) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        self.busy.remove(&worker);
        Some(match forecast {
            Ok(forecast) => {
                self.counts.windows += 1;
                Ok(request.answer(|_, clip| {
                    *clip = forecast;
                    Ok(())
                }))
            }
            Err(cause) => {
                self.counts.windows_resent += 1;
                self.failure =
                    Some(format!("a worker gave no forecast ({cause}), so its window goes to another machine"));
                self.resting.insert(worker, Instant::now() + REST);
                Err(request)
            }
        })
    }

    /// The counts so far.
    pub fn counts(&self) -> WorkerCounts {
        let (connected, lost) = self.ours.counts();
        WorkerCounts { connected, lost, ..self.counts }
    }

    /// What has changed since the last call, in words. It also ends rests that are over.
    pub fn news(&mut self) -> Vec<String> {
        self.resting.retain(|_, until| *until > Instant::now());
        let (now, mut news) = (self.counts(), Vec::from_iter(self.failure.take()));
        let before = std::mem::replace(&mut self.counts, now);
        if (before.connected, before.lost) != (now.connected, now.lost) {
            let what = if now.lost > before.lost { "a worker has gone" } else { "a worker has joined" };
            news.push(format!("{what}; {} connected", now.connected));
        }
        if let Some(other) = self.all.as_ref().and_then(|all| all.find(|key| !key.starts_with(&self.key))) {
            self.all = None;
            let part =
                |key: &str, index| String::from_iter(key.split('/').nth(index).unwrap_or("").escape_debug().take(12));
            let (what, index) =
                if part(&other, 2) == part(&self.key, 2) { ("`--precision`", 3) } else { ("model, by its SHA-256", 2) };
            let (theirs, ours) = (part(&other, index), part(&self.key, index));
            news.push(format!(
                "a worker is not used, since it has another {what}: {theirs}, and not this run's {ours}"
            ));
        }
        news
    }
}
