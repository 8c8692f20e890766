//! Which network serves beside the frozen one, and which did before it.
//!
//! A network is loaded on the thread that asks for it, and left where the model's thread finds it between two
//! windows. So a swap stops nothing.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result, bail};
use crate::event::{Swap, SwapCause};
use crate::frame::time_step_fault;
use crate::model::{Backend, Forecaster, Model, Task};
use crate::monitor::Responder;

/// This many swaps can be undone.
const MOST_KEPT: usize = 100;

/// A model file and its SHA-256.
type Entry = (PathBuf, String);

#[derive(Default)]
struct State {
    /// The last one serves.
    served: Vec<Entry>,
    /// Since an undo, fine-tuning does not swap.
    is_held: bool,
    next_serving: Option<(Option<Forecaster>, Swap)>,
    next_shadow: Option<Option<Forecaster>>,
}

pub struct Roster {
    frozen: Entry,
    task: Task,
    backend: Backend,
    /// Paths that a person gives are relative to it.
    folder: PathBuf,
    state: Mutex<State>,
    /// Held throughout a swap, so that two cannot cross.
    swapping: Mutex<()>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Roster {
    pub fn new(frozen: Entry, task: Task, backend: Backend, folder: PathBuf) -> Self {
        Self { frozen, task, backend, folder, state: Mutex::default(), swapping: Mutex::default() }
    }

    /// The file of the network that serves.
    pub fn serving(&self) -> PathBuf {
        locked(&self.state).served.last().unwrap_or(&self.frozen).0.clone()
    }

    pub fn is_held(&self) -> bool {
        locked(&self.state).is_held
    }

    pub fn release(&self) {
        locked(&self.state).is_held = false;
    }

    /// Has a model serve at a person's wish.
    pub fn swap(&self, path: &Path) -> Result<()> {
        self.serve(&self.folder.join(path), SwapCause::Command, "it was asked for".into()).map(drop)
    }

    /// Has a model serve for this reason. Returns false if fine-tuning is held.
    pub fn serve(&self, path: &Path, cause: SwapCause, reason: String) -> Result<bool> {
        let _swapping = locked(&self.swapping);
        if cause == SwapCause::FineTuning && self.is_held() {
            return Ok(false);
        }
        let (forecaster, entry) = self.load(path)?;
        let state = &mut *locked(&self.state);
        state.next_serving = Some((Some(forecaster), announcement(&entry, cause, &reason)));
        state.served.drain(..state.served.len().saturating_sub(MOST_KEPT - 1));
        state.served.push(entry);
        Ok(true)
    }

    /// Has the network before the latest swap serve again.
    pub fn undo(&self) -> Result<()> {
        let _swapping = locked(&self.swapping);
        let mut served = locked(&self.state).served.clone();
        if served.pop().is_none() {
            bail!("there is no swap to undo: the frozen model serves");
        }
        let (mut forecaster, mut reason) = (None, "the last swap is taken back".to_owned());
        while let Some(entry) = served.last().filter(|_| forecaster.is_none()) {
            forecaster = self.load(&entry.0).ok().filter(|(_, found)| found == entry).map(|(forecaster, _)| forecaster);
            if forecaster.is_none() {
                reason += &format!(", and {} has gone or changed", entry.0.display());
                served.pop();
            }
        }
        let swap = announcement(served.last().unwrap_or(&self.frozen), SwapCause::Undo, &reason);
        let state = &mut *locked(&self.state);
        state.next_serving = Some((forecaster, Swap { is_frozen: served.is_empty(), ..swap }));
        (state.served, state.is_held) = (served, true);
        Ok(())
    }

    /// Has a model forecast unseen, or none.
    pub fn shadow(&self, path: Option<&Path>) -> Result<()> {
        let forecaster = path.map(|path| self.load(path)).transpose()?.map(|(forecaster, _)| forecaster);
        locked(&self.state).next_shadow = Some(forecaster);
        Ok(())
    }

    /// Makes the changes that wait. Returns the swap among them, which lacks its frame.
    pub fn hand_over(&self, responder: &mut Responder) -> Option<Swap> {
        let (serving, shadow) = {
            let state = &mut *locked(&self.state);
            (state.next_serving.take(), state.next_shadow.take())
        };
        shadow.into_iter().for_each(|shadow| responder.shadow(shadow));
        let (forecaster, swap) = serving?;
        responder.serve(forecaster);
        Some(swap)
    }

    fn load(&self, path: &Path) -> Result<(Forecaster, Entry)> {
        if path.exists() && !path.is_file() {
            return Err(Error::file(path, "is not a model file"));
        }
        let model = Model::open(path)?;
        let (own, other) = (&self.task, &model.spec().task);
        let units_differ =
            own.units.iter().any(|(name, unit)| other.units.get(name).is_some_and(|other| other != unit));
        let differences = [
            ("window or horizon", (own.offset(), own.horizon) != (other.offset(), other.horizon)),
            ("grid", own.grid != other.grid || own.extent.zip(other.extent).is_some_and(|(own, other)| own != other)),
            (
                "channels",
                (&own.inputs, &own.outputs, &own.unmeasured) != (&other.inputs, &other.outputs, &other.unmeasured),
            ),
            ("units", units_differ),
            ("time step", time_step_fault(other.dt, own.dt).is_some()),
        ];
        if let Some((what, _)) = differences.iter().find(|(_, differs)| *differs) {
            return Err(Error::file(
                path,
                format!("differs from the run's model in its {what}, and so cannot take its place"),
            ));
        }
        let forecaster = Forecaster::new(&model, &self.backend).map_err(|error| error.about(path))?;
        Ok((forecaster, (path.to_owned(), model.sha256()?.unwrap_or_default())))
    }
}

fn announcement((path, sha256): &Entry, cause: SwapCause, reason: &str) -> Swap {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (model, message) = (path.to_string_lossy().into_owned(), format!("{name} gives the forecasts now: {reason}"));
    Swap { frame: 0, model, model_sha256: sha256.clone(), is_frozen: false, cause, message }
}
