//! The fused path allocates nothing per forecast. A program of its own, since it counts for the whole process.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use wakecast::frame::Grid;
use wakecast::model::{self, Backend, Forecaster, Preset, Task};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: everything is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises hold for it too.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: it came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_forecast_allocates_nothing() {
    let task = Task { window: 6, horizon: 6, grid: Grid { rows: 13, columns: 18 }, ..Preset::Cylinder.task() };
    let checkpoint =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/reference/realpdebench-flow/checkpoint.pth");
    let model = model::import(&checkpoint, None, task.clone(), &Default::default()).unwrap();
    let (window, mut forecast) = (task.grid.clip(6, 3), task.forecast_clip(2).unwrap());
    rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap().install(|| {
        let mut forecaster = Forecaster::new(&model, &Backend::fastest_on(candle_core::Device::Cpu)).unwrap();
        let mut allocations = || {
            let before = ALLOCATIONS.load(Ordering::Relaxed);
            (0..100).for_each(|_| forecaster.forecast(window.view(), &mut forecast).unwrap());
            ALLOCATIONS.load(Ordering::Relaxed) - before
        };
        // Threads allocate as they start, so the first hundred are not counted.
        allocations();
        assert_eq!(allocations(), 0);
    });
}
