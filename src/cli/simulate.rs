//! `wakecast simulate`

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Instant;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use serde_json::json;

use super::coupled;
use super::options::{Sending, parse_count, parse_positive};
use super::show::{Output, note, progress_bar, table};
use super::signals::polling_for_stop;
use crate::error::{Error, Result, bail};
use crate::formats::multiphysics::Problem;
use crate::send::{Destination, Pacer, Transmitter};
use crate::simulate::{Experiment, Fault, Point, Rig, Setup, Shot, View, write_data_set};

/// Frames at each operating point of a data set: about ten periods of the shedding.
pub(super) const DATA_SET_FRAMES: usize = 500;

/// Run a virtual rig: stream it live or, with `-o`, write a data set. All of it is simulated.
#[derive(clap::Args)]
pub(super) struct Simulate {
    /// The rig, or one of Multiphysics Bench's problems.
    #[arg(value_enum, value_name = "RIG", ignore_case = true)]
    subject: Subject,
    /// How many samples of such a problem to write [default: 200].
    #[arg(long, value_name = "N", value_parser = parse_count, requires = "output")]
    samples: Option<usize>,
    /// Write one HDF5 file for each operating point, into DIR/simulation and DIR/lab.
    #[arg(short, long, value_name = "DIR", conflicts_with_all = ["Sending", "actuator_key", "actuator_serial"])]
    output: Option<PathBuf>,
    /// How the rig is seen [default: lab; for a data set, both].
    #[arg(long, value_enum, ignore_case = true)]
    view: Option<View>,
    /// An operating point, or a sweep such as re=100,150; may be repeated [default: the rig's own].
    ///
    /// Every rig has `re`. driven and spring have `freq` (Hz), foil has `angle` (degrees), and flame has
    /// `flame_speed` (m/s).
    #[arg(long = "at", value_name = "NAME=VALUES", value_parser = parse_values)]
    values: Vec<(String, Vec<f32>)>,
    /// Something that goes wrong, such as speed=1.3@10; may be repeated.
    ///
    /// Times are seconds of the rig's clock. With an END, the fault grows until then. The kinds are speed,
    /// gain and noise (factors), bump (cells), seeding (the share lost), and freeze@START..END.
    #[arg(long = "fault", value_name = "KIND=SIZE@START[..END]")]
    faults: Vec<Fault>,
    /// How many frames [default: until Ctrl-C; for a data set, 500 at each point].
    #[arg(long, value_name = "N", value_parser = parse_count)]
    frames: Option<usize>,
    /// The same, in seconds of the rig's clock.
    #[arg(long, value_parser = parse_positive, conflicts_with = "frames")]
    seconds: Option<f64>,
    /// The same seed gives the same frames.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    sending: Sending,
    /// The zenoh key of the driven cylinder's actuator signal.
    #[arg(long, value_name = "KEY", default_value = "rig/actuator", conflicts_with = "serial")]
    actuator_key: String,
    /// A second serial port, for that signal.
    #[arg(long, value_name = "PORT", requires = "serial")]
    actuator_serial: Option<String>,
}

#[derive(Clone, Copy)]
enum Subject {
    Rig(Rig),
    Problem(Problem),
}

impl ValueEnum for Subject {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Subject>> = LazyLock::new(|| {
            let rigs = Rig::value_variants().iter().copied().map(Subject::Rig);
            rigs.chain([Problem::Elder, Problem::ElectroFluid].map(Subject::Problem)).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Rig(rig) => rig.to_possible_value(),
            Self::Problem(Problem::Elder) => {
                Some(PossibleValue::new("elder").help("Brine that sinks into a porous bed"))
            }
            Self::Problem(problem) => Some(
                PossibleValue::new("electro-fluid")
                    .alias(problem.name())
                    .help("A steady current and flow around an electrode"),
            ),
        }
    }
}

fn parse_values(text: &str) -> Result<(String, Vec<f32>), &'static str> {
    let values = text.split_once('=').and_then(|(name, values)| {
        Some((
            name.trim().to_lowercase(),
            values.split(',').map(|value| value.trim().parse().ok()).collect::<Option<_>>()?,
        ))
    });
    values.ok_or("expected NAME=VALUE or NAME=VALUE,VALUE,..., such as re=100,150")
}

impl Simulate {
    pub fn execute(self, output: Output) -> Result<()> {
        match self.subject {
            Subject::Rig(_) if self.samples.is_some() => {
                bail!("a rig has no `--samples`; `--at` and `--frames` say how much to simulate")
            }
            Subject::Rig(rig) => self.run(rig, output),
            Subject::Problem(problem) => {
                let flags = [
                    ("--view", self.view.is_some()),
                    ("--at", !self.values.is_empty()),
                    ("--fault", !self.faults.is_empty()),
                    ("--seconds", self.seconds.is_some()),
                    ("--frames", self.frames.is_some() && self.output.is_some()),
                ];
                match (flags.iter().find(|(_, is_given)| *is_given), &self.output) {
                    (Some((flag, _)), _) => {
                        bail!("`{flag}` is not for {}, whose `--samples` are random", problem.name())
                    }
                    (None, Some(folder)) => coupled::write(problem, (self.samples, self.seed), folder, output),
                    (None, None) => coupled::send(problem, (self.frames, self.seed), &self.sending, output),
                }
            }
        }
    }

    fn run(&self, rig: Rig, output: Output) -> Result<()> {
        let frames = self.frames.or(self.seconds.map(|seconds| ((seconds / rig.dt()).round() as usize).max(1)));
        let frames = frames.or(self.output.as_ref().map(|_| DATA_SET_FRAMES));
        let seconds = frames.map_or(f64::INFINITY, |frames| frames as f64 * rig.dt());
        if let Some(Fault { start, .. }) = self.faults.iter().find(|fault| fault.start >= seconds) {
            bail!("a fault starts at {start} s, but the run ends at {seconds:.3} s; give more `--seconds`");
        }
        match (&self.output, frames) {
            (Some(folder), Some(frames)) => self.write(rig, folder, frames, output),
            _ => self.stream(rig, frames, output),
        }
    }

    fn setup(&self, rig: Rig, view: View, point: &Point) -> Setup {
        Setup { rig, view, point: point.clone(), faults: self.faults.clone(), seed: self.seed }
    }

    fn write(&self, rig: Rig, folder: &Path, frames: usize, output: Output) -> Result<()> {
        let (started, points) = (Instant::now(), rig.points(&self.values, |parameter| parameter.sweep)?);
        let views = self.view.map_or(vec![View::Simulation, View::Lab], |view| vec![view]);
        let setups: Vec<_> =
            views.iter().flat_map(|&view| points.iter().map(move |point| self.setup(rig, view, point))).collect();
        let files = polling_for_stop(|stopped| write_with_progress(&setups, frames, folder, stopped))?;
        let (files, seconds): (Vec<_>, _) =
            (files.iter().map(|file| file.display().to_string()).collect(), started.elapsed().as_secs_f64());
        output.result(&json!({"files": files, "frames": frames, "seconds": seconds}), || {
            let folders = views.iter().map(|&view| {
                let channels = self.setup(rig, view, &points[0]).stream().channels.join(", ");
                [folder.join(view.name()).display().to_string(), format!("{channels} on {}", rig.grid())]
            });
            let points = if points.len() == 1 { rig.label(&points[0]) } else { format!("{} points", points.len()) };
            format!("simulated {frames} frames at {points}, in {seconds:.1} s\n{}", table(folders))
        })
    }

    fn stream(&self, rig: Rig, frames: Option<usize>, output: Output) -> Result<()> {
        let [point] = &rig.points(&self.values, |parameter| std::slice::from_ref(&parameter.usual))?[..] else {
            bail!("a live stream has one operating point; a sweep needs `-o DIR`");
        };
        let (setup, mut destination) =
            (self.setup(rig, self.view.unwrap_or(View::Lab), point), self.sending.destination(rig.key()));
        match (&mut destination, rig == Rig::Driven, &self.actuator_serial) {
            (Destination::Zenoh(_, keys), true, _) => keys.push(self.actuator_key.clone()),
            (Destination::Serial(ports, _), true, Some(port)) => ports.push(port.clone()),
            (_, true, _) => note("note: the actuator's signal is sent only over zenoh, or with `--actuator-serial`"),
            (_, false, Some(_)) => bail!("only the driven rig has an actuator"),
            (_, false, None) => {}
        }
        let channels = setup.stream().channels;
        note(format!(
            "simulating the {} rig at {}, in the {} view: {} as {}",
            rig.name(),
            rig.label(point),
            setup.view.name(),
            channels.join(", "),
            setup.layout()
        ));
        let (rate, bar) = (self.sending.rate.unwrap_or(rig.dt().recip()), progress_bar(frames, "frames"));
        let streamed @ Streamed { sent, lost, seconds } = polling_for_stop(|stopped| {
            let mut experiment = Experiment::start(setup)?;
            stream(
                || experiment.shoot(),
                &destination,
                rate,
                stopped,
                |ticks| {
                    bar.inc(1);
                    Some(ticks) == frames
                },
            )
        })?;
        drop(bar);
        if seconds > 1.0 + 1.05 * (sent + lost) as f64 / rate {
            note(format!(
                "note: this machine or the link managed {:.0} of {rate} frames a second",
                sent as f64 / seconds
            ));
        }
        streamed.show(&channels, output)
    }
}

pub(super) fn write_with_progress(
    setups: &[Setup],
    frames: usize,
    folder: &Path,
    stopped: &(dyn Fn() -> bool + Sync),
) -> Result<Vec<PathBuf>> {
    let bar = progress_bar(Some(setups.len().saturating_mul(frames)), "frames");
    write_data_set(setups, frames, folder, &|| {
        bar.inc(1);
        if stopped() { Err(Error::Interrupted) } else { Ok(()) }
    })
}

#[derive(Clone, Copy)]
pub(super) struct Streamed {
    sent: usize,
    lost: usize,
    seconds: f64,
}

impl Streamed {
    pub fn show(self, channels: &[String], output: Output) -> Result<()> {
        let Self { sent, lost, seconds } = self;
        output.result(
            &json!({"frames_sent": sent, "frames_lost": lost, "seconds": seconds, "channels": channels}),
            || format!("sent {sent} frames in {seconds:.2} s; the rig lost {lost} more"),
        )
    }
}

/// Sends a rig's frames until it is `stopped`, or `is_done` after so many.
pub(super) fn stream(
    mut shoot: impl FnMut() -> Result<Shot>,
    destination: &Destination,
    rate: f64,
    stopped: &dyn Fn() -> bool,
    mut is_done: impl FnMut(usize) -> bool,
) -> Result<Streamed> {
    let (mut transmitter, mut pacer) = (Transmitter::open(destination, stopped)?, Pacer::new(rate));
    let (mut sent, mut lost) = (0, 0);
    let mut send_all = || loop {
        let shot = shoot()?;
        pacer.tick();
        match shot.frame {
            Some(frame) => transmitter.send(0, frame).map(|()| sent += 1)?,
            None => lost += 1,
        }
        shot.actuator.into_iter().try_for_each(|signal| transmitter.send(1, signal))?;
        if is_done(pacer.ticks) || stopped() {
            return Ok(());
        }
    };
    let (outcome, seconds) = (send_all(), pacer.elapsed().as_secs_f64());
    match transmitter.close().and(outcome) {
        Ok(()) | Err(Error::Interrupted) => Ok(Streamed { sent, lost, seconds }),
        Err(error) => Err(error),
    }
}
