//! Named threads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use crate::error::{Error, Result};

/// Starts a thread under a name that profilers and `top` show.
pub(crate) fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map_err(|cause| Error::Unavailable(format!("cannot start the {name} thread: {cause}")))
}

/// Waits for a thread, and passes its panic on.
pub(crate) fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs a loop of forecasts on one of the model's threads, as a live run does. From outside, each would wait for
/// threads to wake. `work` must not wait for another thread that uses rayon.
pub(crate) fn in_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}

/// Has `take` work on each item in turn, while another thread reads the next.
pub(crate) fn read_ahead<T: Send>(
    indices: Range<usize>,
    read: impl FnMut(usize) -> Result<T> + Send,
    mut take: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let (sender, items) = std::sync::mpsc::sync_channel(1);
    let mut reading = indices.clone().map(read);
    std::thread::scope(|scope| {
        scope.spawn(move || reading.try_for_each(|item| sender.send(item).ok()));
        indices.zip(items).try_for_each(|(index, item)| take(index, item?))
    })
}

/// A thread that is told to stop, and waited for, when this is dropped.
pub(crate) struct Background {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    /// `work` is given a function that tells whether to stop.
    pub fn spawn(name: &str, work: impl FnOnce(&dyn Fn() -> bool) + Send + 'static) -> Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let flag = stop.clone();
        Ok(Self { stop, thread: Some(spawn(name, move || work(&|| flag.load(Ordering::Relaxed)))?) })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        // A panic has been printed by its own thread, and the recording still has to be closed.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
