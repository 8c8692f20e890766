//! `wakecast play`

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;
use zenoh::Wait;
use zenoh::qos::CongestionControl;

use super::options::{parse_count, parse_name, parse_positive};
use super::show::{Output, note, progress_bar};
use super::signals::polling_for_stop;
use crate::error::{Error, Result, bail};
use crate::formats::{self, Trajectory};
use crate::network::{Endpoints, check_key, unavailable};
use crate::source::open_port;
use crate::wire::{Message, serial};

/// How long to wait for somebody to receive.
const PATIENCE: Duration = Duration::from_secs(10);

/// Send stored data as a rig would, over zenoh or a serial port.
#[derive(clap::Args)]
pub(super) struct Play {
    /// An HDF5 or NPY file, a recording, or a folder of them.
    data: PathBuf,
    /// Where the daemon listens.
    #[arg(long, value_name = "ENDPOINT", default_value = "tcp/127.0.0.1:7447")]
    connect: String,
    /// The zenoh key.
    #[arg(long, required_unless_present = "serial")]
    key: Option<String>,
    /// A zenoh configuration file, for TLS and access control.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Send to this serial port instead.
    #[arg(long, value_name = "PORT", conflicts_with_all = ["connect", "key", "config"])]
    serial: Option<String>,
    /// The serial port's rate.
    #[arg(long, requires = "serial", default_value_t = 115_200)]
    baud: u32,
    /// Frames a second [default: as the data's times].
    #[arg(long, value_name = "HZ", value_parser = parse_positive)]
    rate: Option<f64>,
    /// Send these channels only, in this order.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    channels: Option<Vec<String>>,
    /// Send this many frames, numbered from 0, going round the data as often as that takes.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    frames: Option<usize>,
}

impl Play {
    pub fn execute(self, output: Output) -> Result<()> {
        let data = formats::open(&self.data)?;
        let channels = self.channels.clone().unwrap_or_else(|| data[0].stream.channels.clone());
        let data =
            data.into_iter().map(|trajectory| trajectory.with_channels(&channels)).collect::<Result<Vec<_>>>()?;
        let Some(rate) = self.rate.or(data[0].dt.map(f64::recip)) else {
            return Err(Error::file(&self.data, "holds no times, so give `--rate`"));
        };
        if rate < 1e-3 {
            bail!("`--rate` must be at least 0.001");
        }
        let (frames, elapsed) = polling_for_stop(|stopped| match &self.serial {
            Some(path) => {
                let failed = |cause| Error::Unavailable(format!("serial port {path}: {cause}"));
                let mut port = open_port(path, self.baud, PATIENCE)?;
                let sent = self
                    .pace(&data, rate, stopped, |message| port.write_all(&serial::packet(&message)).map_err(failed))?;
                port.flush().map_err(failed).map(|()| sent)
            }
            None => self.over_zenoh(&data, rate, stopped),
        })?;
        let seconds = elapsed.as_secs_f64();
        output.result(&json!({"frames_sent": frames, "seconds": seconds, "channels": channels}), || {
            format!("sent {frames} frames of {} in {seconds:.2} s", channels.join(", "))
        })
    }

    fn over_zenoh(&self, data: &[Trajectory], rate: f64, stopped: &dyn Fn() -> bool) -> Result<(usize, Duration)> {
        let key = self.key.clone().unwrap_or_default();
        check_key(&key)?;
        let session =
            Endpoints { connect: vec![self.connect.clone()], config: self.config.clone(), listen: Vec::new() }
                .open()?;
        let publisher = session
            .declare_publisher(key.clone())
            .congestion_control(CongestionControl::Block)
            .wait()
            .map_err(unavailable)?;
        // zenoh discards what nobody subscribes to, and does not say so.
        let await_subscriber = || {
            let start = Instant::now();
            while !publisher.matching_status().wait().map_err(unavailable)?.matching() {
                if stopped() {
                    return Err(Error::Interrupted);
                } else if start.elapsed() > PATIENCE {
                    let cause = format!(
                        "nothing at {} subscribes to \"{key}\"; is `wakecast run` running, with that key?",
                        self.connect
                    );
                    return Err(Error::Unavailable(cause));
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok(())
        };
        await_subscriber()?;
        let sent = self.pace(data, rate, stopped, |message| {
            await_subscriber()?;
            publisher.put(message.into_bytes()).wait().map_err(unavailable)
        });
        // Without this, the last frames are lost.
        session.close().wait().map_err(unavailable).and(sent)
    }

    /// Sends each frame when it is due. Returns how many, and how long that took.
    fn pace(
        &self,
        data: &[Trajectory],
        rate: f64,
        stopped: &dyn Fn() -> bool,
        mut send: impl FnMut(Message) -> Result<()>,
    ) -> Result<(usize, Duration)> {
        let bar = progress_bar(self.frames.or_else(|| data.iter().map(|trajectory| trajectory.frames).sum()), "frames");
        let (mut started, mut sent) = (None, 0);
        'rounds: loop {
            for trajectory in data {
                let outcome = trajectory.read(|mut message| {
                    let due = Duration::from_secs_f64(sent as f64 / rate);
                    std::thread::sleep(due.saturating_sub(started.get_or_insert_with(Instant::now).elapsed()));
                    if self.frames.is_some() {
                        message.stamp(sent as i64, due.as_secs_f64());
                    }
                    send(message)?;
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
        Ok((sent, started.map_or(Duration::ZERO, |start| start.elapsed())))
    }
}
