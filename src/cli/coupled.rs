//! `wakecast simulate`, for Multiphysics Bench's problems.

use std::path::Path;
use std::time::Instant;

use serde_json::json;

use super::options::Sending;
use super::show::{Output, note, progress_bar};
use super::signals::polling_for_stop;
use super::simulate::stream;
use crate::error::{Error, Result};
use crate::formats::multiphysics::Problem;
use crate::frame::Field;
use crate::simulate::{Sampler, Shot};
use crate::wire::Message;

const SAMPLES: usize = 200;
/// In frames a second.
const RATE: f64 = 5.0;

pub(super) fn write(
    problem: Problem,
    (samples, seed): (Option<usize>, u64),
    parent: &Path,
    output: Output,
) -> Result<()> {
    let (started, samples) = (Instant::now(), samples.unwrap_or(SAMPLES));
    let bar = progress_bar(Some(samples), "samples");
    let folder = polling_for_stop(|stopped| {
        Sampler::new(problem, seed)?.write(samples, parent, &|| {
            bar.inc(1);
            if stopped() { Err(Error::Interrupted) } else { Ok(()) }
        })
    })?;
    drop(bar);
    let (folder, seconds) = (folder.display().to_string(), started.elapsed().as_secs_f64());
    output.result(&json!({"folder": folder, "samples": samples, "seconds": seconds}), || {
        format!("simulated {samples} samples of {} in {seconds:.1} s, into {folder}", problem.channels().join(", "))
    })
}

/// One sample after another. Those with time each count their frames from 0.
pub(super) fn send(
    problem: Problem,
    (frames, seed): (Option<usize>, u64),
    sending: &Sending,
    output: Output,
) -> Result<()> {
    let (sampler, channels) = (Sampler::new(problem, seed)?, problem.channels());
    note(format!("simulating {}: {}", problem.name(), channels.join(", ")));
    let (mut waiting, mut samples) = (Vec::<Field>::new().into_iter().zip(0..), 0);
    let shoot = || loop {
        if let Some((field, number)) = waiting.next() {
            let frame = Message::from_field(field.view(), number, f64::NAN).ok();
            return Ok(Shot { frame, actuator: None });
        }
        waiting = sampler.sample(samples + 1)?.into_iter().zip(if problem.frames() > 1 { 0 } else { samples as i64 }..);
        samples += 1;
    };
    let (destination, rate) = (sending.destination("rig/fields"), sending.rate.unwrap_or(RATE));
    polling_for_stop(|stopped| stream(shoot, &destination, rate, stopped, |ticks| Some(ticks) == frames))?
        .show(&channels, output)
}
