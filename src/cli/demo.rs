//! `wakecast demo`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::check::read_plan;
use super::options::{Compute, parse_positive};
use super::run::{Viewer, watch};
use super::show::{Output, note, number};
use super::simulate::stream;
use crate::error::{Error, InFile, Result};
use crate::event::{Encoded, Event};
use crate::network::Endpoints;
use crate::queue::WhenFull;
use crate::send::Destination;
use crate::simulate::{Experiment, Fault, FaultKind, Rig, Setup, View};
use crate::threads;

/// The tunnel's speed is multiplied by this, which takes it beyond what the models were trained on.
const SPEED_CHANGE: f32 = 1.6;
/// When that happens in a demo without an end, in seconds.
const CHANGE_SECONDS: f64 = 15.0;
/// The recording takes at most this many GB, and at most this share of the free space.
const MAX_GIGABYTES: f64 = 1.0;
const MAX_SHARE_OF_DISK: f64 = 0.1;
const MAX_LEARNING_FRAMES: usize = 2000;
const LOG_SECONDS: f64 = 5.0;

/// The rigs that have a shipped model.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Shipped {
    Cylinder,
    Foil,
    #[value(alias = "combustion")]
    Flame,
}

impl Shipped {
    /// The rig, its model and its calibration.
    fn parts(self) -> (Rig, &'static [u8], &'static str) {
        macro_rules! parts {
            ($rig:ident, $name:literal) => {
                (
                    Rig::$rig,
                    include_bytes!(concat!("../../models/", $name, ".safetensors")),
                    include_str!(concat!("../../calibration/", $name, ".toml")),
                )
            };
        }
        match self {
            Self::Cylinder => parts!(Cylinder, "cylinder"),
            Self::Foil => parts!(Foil, "foil"),
            Self::Flame => parts!(Flame, "flame"),
        }
    }
}

/// See it work: a simulated rig and the daemon, joined by zenoh on loopback. Part-way, the flow changes.
#[derive(clap::Args)]
pub(super) struct Demo {
    /// The rig.
    #[arg(long, value_enum, ignore_case = true, default_value = "cylinder")]
    rig: Shipped,
    /// Send for this long at `--rate`, with the change half-way [default: until Ctrl-C, with the change at 15 s].
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    seconds: Option<f64>,
    /// Frames a second. The rigs' own rates are 400, and 1000 for the flame.
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u16).range(10..=1000), default_value_t = 100)]
    rate: u16,
    /// Make the demo's folder in this one [default: the system's temporary folder].
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    compute: Compute,
}

impl Demo {
    pub fn execute(self, output: Output) -> Result<()> {
        let (backend, (rig, ..)) = (self.compute.backend()?, self.rig.parts());
        let rate = f64::from(self.rate);
        let frames = self.seconds.map(|seconds| ((seconds * rate) as usize).max(2));
        let change = frames.map_or((CHANGE_SECONDS * rate).ceil() as usize, |frames| frames / 2);
        let point = rig.points(&[], |parameter| std::slice::from_ref(&parameter.usual))?.remove(0);
        let (label, re) = (rig.label(&point), point["re"]);
        note(format!("starting the simulated {} rig at {label}, in its lab view", rig.name()));
        let fault = Fault { kind: FaultKind::Speed, size: SPEED_CHANGE, start: change as f64 * rig.dt(), end: None };
        let mut experiment = Experiment::start(Setup { rig, view: View::Lab, point, faults: vec![fault], seed: 0 })?;

        let endpoint = free_endpoint()?;
        let folder = self.furnish(&endpoint, change)?;
        let plan = read_plan(&folder.join("demo.toml"))?;
        let destination =
            Destination::Zenoh(Endpoints { connect: vec![endpoint], ..Endpoints::default() }, vec![rig.key().into()]);
        let announcement = format!(
            "the flow changes at frame {change}: the tunnel speeds up from Re {re} to {}, which the model has never seen",
            re * SPEED_CHANGE
        );
        let mut findings = Findings { change: change as i64, ..Findings::default() };
        let stopping = Arc::new(AtomicBool::new(false));
        let mut sender = None;
        let outcome =
            watch(plan, backend, (output, LOG_SECONDS), &mut |event| findings.take(event), |viewer: Viewer, stop| {
                let ((ended, end), stopped) = (tokio::sync::oneshot::channel::<()>(), stopping.clone());
                sender = Some(threads::spawn("rig", move || {
                    let _ended = ended;
                    stream(
                        || experiment.shoot(),
                        &destination,
                        rate,
                        &|| stopped.load(Ordering::Relaxed),
                        |ticks| {
                            if ticks == change {
                                let notice = Event::Notice { message: announcement.clone() };
                                viewer.send(Arc::<Encoded>::new(notice.encode()), 0, WhenFull::Drop);
                            }
                            Some(ticks) == frames
                        },
                    )
                })?);
                let stopping = stopping.clone();
                // The rig stops first, so that every frame that it has sent is taken.
                tokio::spawn(async move {
                    stop.await;
                    stopping.store(true, Ordering::Relaxed);
                });
                Ok(Box::pin(async { _ = end.await }))
            });
        stopping.store(true, Ordering::Relaxed);
        outcome.and(sender.map(threads::join).transpose())?;
        let closing = findings.describe(&folder, rig);
        if output.json {
            note(closing)
        } else {
            output.result(&(), || closing)?
        }
        Ok(())
    }

    /// A new folder with the model, the calibration and a rig file whose baseline is learnt before the
    /// frame `change`.
    fn furnish(&self, endpoint: &str, change: usize) -> Result<PathBuf> {
        let parent = self.dir.clone().unwrap_or_else(std::env::temp_dir);
        std::fs::create_dir_all(&parent).in_file(&parent)?;
        let folder = tempfile::Builder::new().prefix("wakecast-demo-").tempdir_in(&parent).in_file(&parent)?;
        let free = fs4::available_space(&parent).in_file(&parent)? as f64 / 1e9;
        let (rig, model, calibration) = self.rig.parts();
        let (name, key, limit) = (rig.name(), rig.key(), MAX_GIGABYTES.min(MAX_SHARE_OF_DISK * free));
        let learning = (change * 2 / 3).min(MAX_LEARNING_FRAMES);
        let units: Vec<_> = rig.channels(View::Lab).iter().map(|(name, unit)| format!("{name} = \"{unit}\"")).collect();
        let rig_file = format!(
            "# A simulated rig: `wakecast simulate {name} --connect {endpoint}` feeds it.\n\
             model = \"{name}.safetensors\"\nstride = 5\n\n\
             [[source]]\nkind = \"zenoh\"\nkey = \"{key}\"\nunits = {{ {} }}\ncalibration = \"calibration.toml\"\n\n\
             [zenoh]\nlisten = [\"{endpoint}\"]\n\n[web]\nlisten = \"127.0.0.1:0\"\n\n[record]\nmax_gigabytes = {limit:?}\n\n[alerts]\nlearning_frames = {learning}\n\n[adapt]\nenabled = true\n",
            units.join(", ")
        );
        for (name, content) in [
            (&*format!("{name}.safetensors"), model),
            ("calibration.toml", calibration.as_bytes()),
            ("demo.toml", rig_file.as_bytes()),
        ] {
            std::fs::write(folder.path().join(name), content).in_file(&parent)?;
        }
        Ok(folder.keep())
    }
}

/// A loopback port that nothing uses, so that the demo never meets a real run.
fn free_endpoint() -> Result<String> {
    let address = std::net::TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    address
        .map(|address| format!("tcp/{address}"))
        .map_err(|cause| Error::Unavailable(format!("no loopback port: {cause}")))
}

/// What the closing words need.
#[derive(Default)]
struct Findings {
    change: i64,
    /// Windows and their summed squared RMSE, before the change and after it.
    sums: [(f64, f64); 2],
    /// The latest adapted RMSE.
    adapted: Option<f64>,
    recording: PathBuf,
    has_baseline: bool,
}

impl Findings {
    fn take(&mut self, event: &Event) {
        match event {
            Event::Ready(ready) => self.recording = ready.recording.clone().unwrap_or_default(),
            Event::Score(score) => {
                let last = score.frame + score.breakdown.rmse_by_lead.len() as i64 - 1;
                let (windows, squares) = &mut self.sums[usize::from(last >= self.change)];
                score
                    .breakdown
                    .errors
                    .rmse
                    .inspect(|rmse| (*windows, *squares) = (*windows + 1.0, *squares + rmse * rmse));
            }
            Event::Status(status) => {
                self.adapted = status.recent_adapted.as_ref().and_then(|errors| errors.adapted_rmse)
            }
            Event::Summary(summary) => self.has_baseline = summary.baseline.windows_judged > 0,
            _ => {}
        }
    }

    fn describe(&self, folder: &Path, rig: Rig) -> String {
        if !self.has_baseline {
            return format!(
                "\nThat was too short to learn a baseline, or to fine-tune on. The recording is in {}",
                self.recording.display()
            );
        }
        let change = match self.sums.map(|(windows, squares)| (windows > 0.0).then(|| (squares / windows).sqrt())) {
            [Some(before), Some(after)] => {
                let [before, after, adapted] = [Some(before), Some(after), self.adapted].map(number);
                format!(
                    "\nThe RMSE was {before} before the change, and {after} after it. The adapted forecast's ended at {adapted}."
                )
            }
            _ => String::new(),
        };
        let program = std::env::args_os().next().map_or("wakecast".into(), |path| quoted(Path::new(&path)));
        let [model, tuned] = [rig.name(), "tuned"].map(|name| quoted(&folder.join(format!("{name}.safetensors"))));
        format!(
            "{change}\nThe recording of this simulated run is in {}\nTo see it, and to fine-tune the model on it:\n\n  {program} report {recording} -o {report}\n  {program} train {recording} --from {model} -o {tuned}\n",
            self.recording.display(),
            recording = quoted(&self.recording),
            report = quoted(&folder.join("report.html"))
        )
    }
}

/// As one word of a shell command.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    match cfg!(windows) {
        true => format!("\"{text}\""),
        false => shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into),
    }
}
