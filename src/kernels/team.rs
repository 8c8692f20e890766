//! Runs a fixed sequence of parallel phases on the threads of a rayon pool.
//!
//! Forking for each phase would let threads fall asleep in between, and waking one takes as long as
//! a phase of a small model. Here they enter once, and wait for the end of a phase by spinning.
//! They wait for tasks and never for each other, so a thread that comes late or not at all is no harm.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use ndarray::{ArrayViewMut2, ShapeBuilder};
use rayon::prelude::*;

use super::{CACHE_LINE, prefetch};

/// Spins before a waiting thread starts to offer its core to others.
const SPINS: usize = 2000;

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

struct Phase {
    tasks: usize,
    /// How many tasks have been taken from each worker's share.
    taken: Vec<Counter>,
    finished: Counter,
}

pub(super) struct Team {
    phases: Vec<Phase>,
    abandoned: AtomicBool,
}

impl Team {
    /// For `workers` workers, and phases of so many `tasks` each.
    pub fn new(workers: usize, tasks: impl IntoIterator<Item = usize>) -> Self {
        let phase = |tasks| Phase {
            tasks,
            taken: (0..workers).map(|_| Counter::default()).collect(),
            finished: Counter::default(),
        };
        Self { phases: tasks.into_iter().map(phase).collect(), abandoned: AtomicBool::new(false) }
    }

    /// Calls `work(worker, phase, task)` once for each task. All of a phase's tasks end, and their
    /// writes are visible, before any of the next begins.
    pub fn run<W: Send>(&mut self, workers: &mut [W], work: impl Fn(&mut W, usize, usize) + Sync) {
        *self.abandoned.get_mut() = false;
        for phase in &mut self.phases {
            phase.taken.iter_mut().chain([&mut phase.finished]).for_each(|counter| *counter.0.get_mut() = 0);
        }
        workers.par_iter_mut().with_max_len(1).for_each(|worker| {
            let _guard = Guard(&self.abandoned);
            // By thread, so that each core meets the same data in every phase and every run.
            let own = rayon::current_thread_index().unwrap_or(0);
            for (index, phase) in self.phases.iter().enumerate() {
                let (shares, mut finished) = (phase.taken.len(), 0);
                for share in (own..own + shares).map(|share| share % shares) {
                    while let Some(task) = phase.share(share).nth(phase.taken[share].0.fetch_add(1, Ordering::Relaxed))
                    {
                        work(worker, index, task);
                        finished += 1;
                    }
                }
                phase.finished.0.fetch_add(finished, Ordering::Release);
                if !self.await_end(phase) {
                    return;
                }
            }
        });
    }

    /// Returns false if the phase will never end.
    fn await_end(&self, phase: &Phase) -> bool {
        let mut spins = 0;
        while phase.finished.0.load(Ordering::Acquire) < phase.tasks {
            if self.abandoned.load(Ordering::Relaxed) {
                return false;
            }
            spins += 1;
            if spins < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
        true
    }
}

impl Phase {
    fn share(&self, worker: usize) -> Range<usize> {
        self.tasks * worker / self.taken.len()..self.tasks * (worker + 1) / self.taken.len()
    }
}

/// Frees the other threads if this one panics.
struct Guard<'a>(&'a AtomicBool);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.fetch_or(std::thread::panicking(), Ordering::Relaxed);
    }
}

/// A buffer that the tasks of a team divide among themselves.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a> {
    start: *mut f32,
    len: usize,
    borrow: std::marker::PhantomData<&'a mut [f32]>,
}

// SAFETY: it stands for a `&mut [f32]`, and every access to it is `unsafe`.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub fn new(values: &'a mut [f32]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: std::marker::PhantomData }
    }

    /// # Safety
    /// Nothing else may use these values while the slice lives.
    #[inline]
    pub unsafe fn slice(self, start: usize, len: usize) -> &'a mut [f32] {
        assert!(start + len <= self.len);
        // SAFETY: in bounds, and the caller has them alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }

    /// The block with this index, if all are `len` long.
    ///
    /// # Safety
    /// As for [`Self::slice`].
    pub unsafe fn nth(self, index: usize, len: usize) -> &'a mut [f32] {
        // SAFETY: the caller has them alone.
        unsafe { self.slice(index * len, len) }
    }

    /// The block with this index, if there are `count` equal ones.
    ///
    /// # Safety
    /// As for [`Self::slice`].
    pub unsafe fn share_of(self, index: usize, count: usize) -> &'a mut [f32] {
        // SAFETY: the caller has them alone.
        unsafe { self.nth(index, self.len / count) }
    }

    /// # Safety
    /// Nothing else may use these values while the view lives.
    #[inline]
    pub unsafe fn runs(self, Runs { start, count, len, pitch }: Runs) -> ArrayViewMut2<'a, f32> {
        assert!(count > 0 && len <= pitch && start + (count - 1) * pitch + len <= self.len);
        // SAFETY: in bounds and without overlap, and the caller has them alone.
        unsafe { ArrayViewMut2::from_shape_ptr((count, len).strides((pitch, 1)), self.start.add(start)) }
    }

    /// Asks for values to be brought into the cache. They need not exist.
    #[inline]
    pub fn prefetch(self, Runs { start, count, len, pitch }: Runs) {
        for run in 0..count {
            (0..len).step_by(CACHE_LINE).for_each(|at| prefetch(self.start.wrapping_add(start + run * pitch + at)));
        }
    }
}

/// `count` runs of `len` values, each `pitch` after the one before.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub start: usize,
    pub count: usize,
    pub len: usize,
    pub pitch: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_and_after_the_phase_before_however_many_threads_come() {
        let tasks = [7, 1, 0, 64, 3];
        for threads in 1..=5 {
            let done = AtomicUsize::new(0);
            let (mut team, mut workers) = (Team::new(3, tasks), vec![Vec::new(); 3]);
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
                team.run(&mut workers, |seen, phase, task| {
                    assert!(done.fetch_add(1, Ordering::Relaxed) >= tasks[..phase].iter().sum());
                    seen.push((phase, task));
                });
            });
            let mut seen = workers.concat();
            seen.sort_unstable();
            assert!(seen.into_iter().eq((0..5).flat_map(|phase| (0..tasks[phase]).map(move |task| (phase, task)))));
        }
    }
}
