//! Fine-tuning in the background: gather frames, train, try the result in shadow, and swap if it is clearly better.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::material::Material;
use super::{Adapt, Roster, Trainer};
use crate::adapt::{Trial, Verdict};
use crate::error::{Error, InFile, Result};
use crate::event::{SwapCause, Tuning};
use crate::threads::Background;

const POLL: Duration = Duration::from_millis(50);
const QUEUED: usize = 1024;
/// Each candidate that fails doubles the frames before the next, up to this factor.
const MOST_PATIENCE: u64 = 64;
/// The frozen, the serving and the tried network together may take this share of the time.
const MOST_LOAD: f64 = 0.75;

/// What the run tells the tuner.
pub enum Progress {
    /// Twice a second.
    Tick {
        /// The recorder's clock.
        now: u64,
        /// Frames that have reached the monitor.
        frames: u64,
        /// Whether all since the last tick were recorded, and under no `data` alert or pause.
        is_sound: bool,
        /// The share of the time that one network takes.
        load: f64,
    },
    /// One window's RMSE of the serving network and of the one in shadow.
    Shadow([f64; 2]),
    /// The flow has changed, so it is worth trying again soon.
    Change,
}

/// The run's end of it.
pub struct Tuner {
    progress: SyncSender<Progress>,
    notices: Receiver<String>,
    stage: Arc<Mutex<Tuning>>,
    _thread: Background,
}

impl Tuner {
    pub fn start(keys: &Adapt, trainer: Trainer, roster: Arc<Roster>) -> Result<Self> {
        let ((progress, told), (notify, notices)) = (mpsc::sync_channel(QUEUED), mpsc::sync_channel(QUEUED));
        let (stage, frames, updates) = (Arc::new(Mutex::new(Tuning::Gathering)), keys.frames as u64, keys.updates);
        let shown = stage.clone();
        let thread = Background::spawn("tuner", move |is_stopped| {
            let material = Material::new(2 * frames);
            let mut work = Work { told, shown, is_stopped, roster: &roster, material, load: 0.0, patience: 1 };
            for round in 1.. {
                let notice = match work.round(round, &trainer, frames, updates) {
                    Err(Error::Interrupted) => return,
                    Err(error) => Some(format!("fine-tuning failed, and will be tried again: {error}")),
                    Ok(notice) => notice,
                };
                work.patience = if notice.is_some() { (2 * work.patience).min(MOST_PATIENCE) } else { 1 };
                notice.into_iter().for_each(|notice| _ = notify.send(notice));
            }
        })?;
        Ok(Self { progress, notices, stage, _thread: thread })
    }

    /// Returns false if the tuner had no room for it, as while it loads a large model.
    pub fn tell(&self, progress: Progress) -> bool {
        self.progress.try_send(progress).is_ok()
    }

    pub fn next_notice(&self) -> Option<String> {
        self.notices.try_recv().ok()
    }

    pub fn stage(&self) -> Tuning {
        *self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Work<'a> {
    told: Receiver<Progress>,
    shown: Arc<Mutex<Tuning>>,
    is_stopped: &'a dyn Fn() -> bool,
    roster: &'a Roster,
    material: Material,
    load: f64,
    patience: u64,
}

impl Work<'_> {
    /// Returns what to say if the candidate was not taken. Only a better one keeps its file.
    fn round(&mut self, round: u64, trainer: &Trainer, frames: u64, updates: usize) -> Result<Option<String>> {
        while let Some(stage) = self.hindrance(frames) {
            self.listen(stage)?;
        }
        let [path, kept] = ["candidate".into(), format!("tuned-{round}")]
            .map(|name: String| trainer.recording.join(format!("models/{name}.safetensors")));
        let (spans, learnt) = (self.material.spans(), self.material.frames());
        self.material.fresh = 0;
        let trained = trainer.train([&self.roster.serving(), &path], (&spans, updates, round), || {
            self.listen(Tuning::Training).map(drop)
        });
        let outcome = trained.and_then(|()| self.try_out(&path)).and_then(|Verdict { is_better, ratio, windows }| {
            let (percent, way) = (100.0 * (ratio - 1.0).abs(), if ratio < 1.0 { "lower" } else { "higher" });
            let finding = format!(
                "fine-tuned on {learnt} frames, its RMSE over {windows} later windows was {percent:.0} % {way}"
            );
            if !is_better {
                return Ok(Some(format!("a candidate was not taken: {finding}")));
            }
            std::fs::rename(&path, &kept).in_file(&kept)?;
            let is_taken = self.roster.serve(&kept, SwapCause::FineTuning, finding.clone())?;
            Ok((!is_taken).then(|| format!("{} was not swapped in, because of the undo: {finding}", kept.display())))
        });
        let files = [path.with_extension("loss.svg"), path];
        files.iter().filter(|file| file.exists()).try_for_each(|file| std::fs::remove_file(file).in_file(file))?;
        outcome
    }

    /// Why no training can start.
    fn hindrance(&self, frames: u64) -> Option<Tuning> {
        let reasons = [
            (self.roster.is_held(), Tuning::Held),
            (3.0 * self.load > MOST_LOAD, Tuning::NoTime),
            (self.material.fresh < frames * self.patience, Tuning::Gathering),
        ];
        reasons.into_iter().find_map(|(applies, stage)| applies.then_some(stage))
    }

    fn try_out(&mut self, path: &Path) -> Result<Verdict> {
        self.roster.shadow(Some(path))?;
        let mut trial = Trial::default();
        loop {
            if let Some(verdict) = self.listen(Tuning::Shadow)?.and_then(|errors| trial.add(errors)) {
                return self.roster.shadow(None).map(|()| verdict);
            }
        }
    }

    /// Waits a moment for the run, and returns the errors of a window in shadow if that is what it tells.
    fn listen(&mut self, stage: Tuning) -> Result<Option<[f64; 2]>> {
        *self.shown.lock().unwrap_or_else(PoisonError::into_inner) = stage;
        match self.told.recv_timeout(POLL) {
            _ if (self.is_stopped)() => return Err(Error::Interrupted),
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Interrupted),
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Progress::Shadow(errors)) => return Ok(Some(errors)),
            Ok(Progress::Change) => self.patience = 1,
            Ok(Progress::Tick { now, frames, is_sound, load }) => {
                self.material.advance(now, frames, is_sound);
                self.load += 0.25 * (load - self.load);
            }
        }
        Ok(None)
    }
}
