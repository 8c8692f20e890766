//! wakecast forecasts a running flow experiment with a Fourier neural operator, scores each forecast
//! as its frames arrive, and records the run.
//!
//! A module imports only from rows above its own.
//!
//! | Modules | Job |
//! |---|---|
//! | [`frame`], [`queue`] | Fields, grids and frame numbers; bounded queues |
//! | [`alert`], [`control`], [`wire`] | Alerts; commands; messages |
//! | [`kernels`] | Vector arithmetic, and all of the `unsafe` |
//! | [`metrics`], [`calibration`] | Pure functions |
//! | [`join`] | Sensors' readings to their frames |
//! | [`model`], [`formats`], [`drift`] | Networks and their files; data files; baselines and detectors |
//! | [`adapt`] | The corrector, intervals, and the trial of a candidate network |
//! | [`monitor`] | Frames and forecasts in, requests, scores and alerts out. No I/O, no clock, no threads |
//! | [`event`], [`network`] | What a run reports; zenoh sessions |
//! | [`source`], [`record`], [`publish`], [`notify`], [`web`], [`workers`] | I/O, each behind a bounded, counted queue |
//! | [`evaluate`], [`train`], [`plot`], [`report`], [`simulate`], [`send`] | Offline work; virtual rigs, and sending as a rig does |
//! | [`daemon`] | Rig file, threads, shutdown |
//! | [`cli`] | Arguments, terminal output, exit codes |

#[cfg(target_endian = "big")]
compile_error!("wakecast reads and writes samples in place, which needs a little-endian processor");

pub mod adapt;
pub mod alert;
pub mod calibration;
pub mod cli;
pub mod control;
pub mod daemon;
pub mod drift;
mod error;
pub mod evaluate;
pub mod event;
mod files;
pub mod formats;
pub mod frame;
pub mod join;
pub mod kernels;
pub mod metrics;
pub mod model;
pub mod monitor;
pub mod network;
pub mod notify;
pub mod plot;
pub mod publish;
pub mod queue;
pub mod record;
pub mod report;
pub mod send;
pub mod simulate;
pub mod source;
mod threads;
mod toml_file;
pub mod train;
pub mod web;
pub mod wire;
pub mod workers;

pub use error::{Error, Result};

/// This program's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
