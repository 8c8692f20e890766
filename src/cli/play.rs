//! `wakecast play`

use std::path::PathBuf;

use serde_json::json;

use super::options::{SLOWEST_RATE, Sending, parse_count, parse_name};
use super::show::{Output, note, progress_bar};
use super::signals::polling_for_stop;
use crate::calibration::Calibration;
use crate::error::{Error, Result};
use crate::formats::{self, Part, Trajectory};
use crate::send::{Pacer, Transmitter};

/// Send stored data as a rig would, over zenoh, TCP or a serial port.
#[derive(clap::Args)]
pub(super) struct Play {
    /// An HDF5 or NPY file, a recording, a folder of them, or a folder of exports.
    data: PathBuf,
    /// A calibration, for its `[columns]` and its `rate`. The frames are sent raw.
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
    /// Send these channels only, in this order.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    channels: Option<Vec<String>>,
    /// Send this many frames, numbered from 0, going round the data as often as that takes.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    frames: Option<usize>,
    #[command(flatten)]
    sending: Sending,
}

impl Play {
    pub fn execute(self, output: Output) -> Result<()> {
        let calibration = self.calibration.as_deref().map(Calibration::read).transpose()?;
        let data = formats::open_with(&self.data, Part::Real, calibration.as_ref())?;
        let declared = data[0].stream.calibration.as_ref().and_then(|calibration| calibration.measured.rate);
        let channels = self.channels.clone().unwrap_or_else(|| data[0].stream.channels.clone());
        let data =
            data.into_iter().map(|trajectory| trajectory.with_channels(&channels)).collect::<Result<Vec<_>>>()?;
        let Some(rate) =
            self.sending.rate.or(declared).or(data[0].dt.map(f64::recip)).filter(|&rate| rate >= SLOWEST_RATE)
        else {
            return Err(Error::file(&self.data, "holds no usable times, so give `--rate`"));
        };
        let (frames, seconds) = polling_for_stop(|stopped| {
            let mut transmitter = Transmitter::open(&self.sending.destination("rig/piv"), stopped)?;
            let sent = self.send(&data, Pacer::new(rate), &mut transmitter, stopped);
            transmitter.close().and(sent)
        })?;
        output.result(&json!({"frames_sent": frames, "seconds": seconds, "channels": channels}), || {
            format!("sent {frames} frames of {} in {seconds:.2} s", channels.join(", "))
        })
    }

    /// Returns how many frames were sent, and in how many seconds.
    fn send(
        &self,
        data: &[Trajectory],
        mut pacer: Pacer,
        transmitter: &mut Transmitter,
        stopped: &dyn Fn() -> bool,
    ) -> Result<(usize, f64)> {
        let bar = progress_bar(self.frames.or_else(|| data.iter().map(|trajectory| trajectory.frames).sum()), "frames");
        let mut sent = 0;
        'rounds: loop {
            for trajectory in data {
                let outcome = trajectory.read(|mut message| {
                    let due = pacer.tick();
                    if self.frames.is_some() {
                        message.stamp(sent as i64, due.as_secs_f64());
                    }
                    transmitter.send(0, message)?;
                    sent += 1;
                    bar.inc(1);
                    if stopped() || self.frames == Some(sent) { Err(Error::Interrupted) } else { Ok(()) }
                });
                match outcome {
                    Err(Error::Interrupted) => break 'rounds,
                    notes => notes?.iter().for_each(|text| note(format!("note: {text}"))),
                }
            }
            if self.frames.is_none() || sent == 0 {
                break;
            }
        }
        Ok((sent, pacer.elapsed().as_secs_f64()))
    }
}
