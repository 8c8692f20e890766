//! A rig file checked against its model and this machine. `check` and `run` both start here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::page::{Page, Web};
use super::rig::{Rig, SourceKind};
use super::run::Joined;
use super::sources::{Section, SourcePlan, Transport, check_together};
use super::{Adapt, Alerting, conditions_of};
use crate::calibration::Measured;
use crate::drift::{Baseline, Conditions};
use crate::error::{Error, Result, bail};
use crate::formats;
use crate::frame::{Channel, Scene};
use crate::join::{JoinBy, Joiner};
use crate::model::{Backend, Model, Task};
use crate::monitor::{Binding, Monitor, Settings};
use crate::network::{DEFAULT_ENDPOINT, Endpoints, KEY_ROOT};
use crate::record::Keep;
use crate::workers;

/// What a rig file is read for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A run, which needs the ports, the disk, the receivers of alerts and the baseline.
    Running,
    /// Making that baseline, which needs none of them.
    Calibrating,
}

/// Everything that a run needs, known to fit together.
pub struct Plan {
    /// The model, not yet loaded.
    pub model: Model,
    /// Its file.
    pub model_path: PathBuf,
    /// How often and how far to forecast.
    pub settings: Settings,
    /// Every source.
    pub sources: Vec<SourcePlan>,
    /// The index of the source that feeds the model.
    pub monitored: usize,
    /// Where zenoh listens and connects, unless the run has no use for it.
    pub endpoints: Option<Endpoints>,
    /// Where the page is served, unless it is not.
    pub page: Option<Page>,
    pub(super) scene: Scene,
    /// The prefix of the keys to publish on.
    pub prefix: String,
    /// The folder that recordings go into, unless recording is off.
    pub recordings: Option<PathBuf>,
    /// The rig's name.
    pub name: String,
    /// What a baseline for this rig has to have been learnt under.
    pub conditions: Conditions,
    /// The baseline's file, if there is one.
    pub baseline_path: Option<PathBuf>,
    /// How readily to alert, and whom.
    pub alerting: Alerting,
    /// How to adapt, unless the run does not.
    pub adapt: Option<Adapt>,
    /// wakecast's binary, which fine-tunes in the background. A program that embeds the library has to name it.
    pub trainer: PathBuf,
    /// The rig file's folder.
    pub(super) folder: PathBuf,
    /// What works, but may not be what the user meant.
    pub warnings: Vec<String>,
    pub(super) keep: Keep,
    /// Whether windows go to other machines too.
    pub workers: bool,
    /// The time between the monitored source's messages, as its calibration or the model has it.
    pub frame_seconds: Option<f64>,
    pub(super) monitor: Monitor,
    pub(super) joiner: Joiner<Joined>,
    pub(super) rig_file: String,
    /// Whether the run can do without zenoh, since the rig file does not ask for it.
    pub(super) zenoh_optional: bool,
}

/// Collects problems, so that a user can mend them all at once.
#[derive(Default)]
struct Problems(Vec<String>);

impl Problems {
    fn check<T>(&mut self, key: &str, outcome: Result<T>) -> Option<T> {
        outcome
            .map_err(|error| self.0.push(if key.is_empty() { error.to_string() } else { format!("{key}: {error}") }))
            .ok()
    }
}

impl Plan {
    /// Reads a rig file, or lists every problem with it.
    pub fn read(path: &Path) -> Result<Self, Vec<String>> {
        Self::read_for(path, Purpose::Running)
    }

    /// The same, with only the checks that `purpose` calls for.
    pub fn read_for(path: &Path, purpose: Purpose) -> Result<Self, Vec<String>> {
        let (rig, rig_file) = Rig::read(path).map_err(|error| vec![error.to_string()])?;
        let mut problems = Problems::default();
        let plan = Self::check(rig, rig_file, (path, purpose), &mut problems).filter(|_| problems.0.is_empty());
        plan.ok_or_else(|| problems.0.iter().map(|problem| format!("{}: {problem}", path.display())).collect())
    }

    fn check(rig: Rig, rig_file: String, (path, purpose): (&Path, Purpose), problems: &mut Problems) -> Option<Self> {
        let model = problems.check("`model`", Model::open(&rig.model));
        let task = model.as_ref().map(|model| model.spec().task.clone());
        let name = problems.check("`name`", rig.name_at(path));
        // A run over a file serves a page only if asked to.
        let is_live = rig.source.iter().all(|source| source.kind != SourceKind::File);
        let web = rig.web.clone().or_else(|| is_live.then(Web::default));
        let page = problems.check("`[web]`", web.map_or(Ok(None), |web| web.check())).flatten();
        let (endpoints, zenoh_optional) = endpoints(&rig);
        problems.check("`[zenoh]`", endpoints.as_ref().map(Endpoints::configuration).transpose());
        let recordings = rig.record.enabled.then(|| rig.record.dir.clone());
        let alerting = problems.check("`[alerts]`", rig.alerts.validate());
        if purpose == Purpose::Running {
            problems.check("`[record] dir`", recordings.as_deref().map_or(Ok(()), check_writable));
            rig.alerts.receivers().iter().for_each(|receiver| _ = problems.check("`[alerts]`", receiver.validate()));
        }
        let keep = problems.check("", rig.record.keep());
        for (key, value) in [("`stride`", rig.stride), ("`rounds`", rig.rounds)] {
            problems.0.extend((value == Some(0)).then(|| format!("{key} must be at least 1")));
        }

        let mut adapt = rig.adapt.clone().filter(|adapt| adapt.enabled && purpose == Purpose::Running);
        problems.check("`[adapt]`", adapt.as_ref().map_or(Ok(()), Adapt::validate));
        let obstacles = [
            (recordings.is_none(), "without a recording"),
            (rig.record.seconds_around_alerts.is_some(), "with only the frames around alerts"),
            (rig.workers, "with `workers`, which have only the frozen model,"),
        ];
        let wants_tuning = is_live && adapt.as_ref().is_some_and(|adapt| adapt.fine_tune);
        let obstacle = obstacles.into_iter().find_map(|(applies, cause)| (applies && wants_tuning).then_some(cause));
        // A file is through sooner than a training, and its scores should not depend on the machine's speed.
        adapt.iter_mut().for_each(|adapt| adapt.fine_tune &= is_live && obstacle.is_none());

        let planned = rig.source.iter().enumerate();
        let planned = planned.map(|(index, keys)| {
            problems.check(
                &format!("source {}", index + 1),
                Section { keys, task: task.as_ref(), rig: &rig, purpose }.plan(),
            )
        });
        let mut sources = planned.collect::<Vec<_>>().into_iter().collect::<Option<Vec<_>>>()?;
        problems.check("", check_together(&sources)).or((!sources.is_empty()).then_some(()))?;
        let (model, task) = (model?, task?);
        let Bound { monitored, binding, constants, joiner } =
            problems.check("", bind(&task, &mut sources, &rig.constants))?;
        let stride = rig.stride.unwrap_or(task.horizon).max(1);
        let settings = Settings { stride, rounds: rig.rounds.unwrap_or(1).max(1), probes: rig.probes.clone() };
        let (mut monitor, stream) =
            (problems.check("", Monitor::new(&task, &settings, binding.clone()))?, &sources[monitored].stream);
        let clips = [(task.window, task.inputs.len()), (task.horizon * settings.rounds, task.outputs.len())];
        for (frames, channels) in clips.into_iter().filter(|_| rig.workers) {
            problems.check("`workers`", workers::check_size(frames, channels, task.grid.cells()));
        }
        let conditions = Conditions {
            model_sha256: problems.check("`model`", model.sha256())?.unwrap_or_default(),
            operating_point: rig.operating_point.clone(),
            constants,
            precision: rig.precision,
            ..conditions_of(&task, &settings, &binding)
        };
        let baseline = rig.baseline.as_ref().filter(|_| purpose == Purpose::Running);
        let baseline =
            problems.check("`baseline`", baseline.map(|path| Baseline::read(path, &conditions)).transpose())?;
        let is_unchecked = |name: &String| !conditions.channels.contains(name);
        let unchecked = task
            .measured_outputs()
            .1
            .into_iter()
            .find(is_unchecked)
            .filter(|_| adapt.as_ref().is_some_and(|adapt| adapt.fine_tune));
        adapt.iter_mut().for_each(|adapt| adapt.fine_tune &= unchecked.is_none());
        let adapting = adapt.as_ref().map(|adapt| monitor.adapt(&model, adapt.options()));
        let warnings =
            [
                Vec::from_iter(unchecked.map(|name| {
                    format!("there is no fine-tuning, since it could spoil `{name}`, which is not measured")
                })),
                Vec::from_iter(problems.check("`[adapt]`", adapting.transpose())?.flatten()),
                Vec::from_iter(
                    obstacle.map(|cause| format!("{cause} there is no fine-tuning; the corrector works all the same")),
                ),
                baseline_warnings(baseline.as_ref(), stride, rig.alerts.false_alarm_hours),
                warnings(&task, &sources[monitored]),
                rough_joins(&task, &sources, monitored),
            ]
            .concat();
        let (name, ()) = name.zip(alerting)?;
        monitor.watch(
            problems
                .check("`[alerts]`", rig.alerts.watching(baseline, &conditions, (&binding, model.spec(), stride)))?,
        );
        let calibration = stream.calibration.clone().unwrap_or_default();
        let frame_seconds = calibration
            .measured
            .rate
            .map(f64::recip)
            .or(task.dt.zip(calibration.time_step(Some(1.0))).map(|(dt, factor)| dt / factor));
        let scene = Scene {
            grid: task.grid,
            extent: binding.calibrator.geometry.extent.or(task.extent),
            is_scaled: calibration.scale.is_some(),
            channels: channels(&task, stream, &binding),
            leads: conditions.leads,
            seconds: frame_seconds.map(|seconds| seconds * calibration.measured.keep_every.unwrap_or(1) as f64),
            probes: if rig.probes.is_empty() { calibration.probes } else { rig.probes },
        };
        Some(Self {
            page,
            adapt,
            trainer: std::env::current_exe().unwrap_or_else(|_| "wakecast".into()),
            folder: crate::files::folder_of(path).to_owned(),
            scene,
            monitor,
            joiner,
            frame_seconds,
            warnings,
            conditions,
            prefix: format!("{KEY_ROOT}/{name}"),
            name,
            baseline_path: rig.baseline,
            alerting: rig.alerts,
            model,
            model_path: rig.model,
            settings,
            sources,
            monitored,
            endpoints,
            recordings,
            keep: keep?,
            workers: rig.workers,
            rig_file,
            zenoh_optional,
        })
    }

    /// `backend` for this rig's model, in its precision.
    pub fn backend(&self, backend: &Backend) -> Result<Backend> {
        backend.for_model(self.model.spec(), self.conditions.precision)
    }

    /// Whether the frames are stored ones, which can wait for the model.
    pub fn is_replay(&self) -> bool {
        matches!(self.sources[0].transport, Transport::File(_))
    }
}

fn channels(task: &Task, stream: &formats::Stream, binding: &Binding) -> Vec<Channel> {
    let channel = |(output, name): (usize, &String)| Channel {
        name: name.clone(),
        unit: stream.calibrated_unit(name).or_else(|| task.units.get(name).cloned()),
        is_measured: binding.channel_of(output).is_some(),
    };
    task.outputs.iter().enumerate().map(channel).collect()
}

/// A run over a file opens zenoh only if asked to. Any other listens on loopback unless told otherwise.
fn endpoints(rig: &Rig) -> (Option<Endpoints>, bool) {
    let has = |kind| rig.source.iter().any(|source| source.kind == kind);
    let mut endpoints = rig.zenoh.clone().or_else(|| (rig.workers || !has(SourceKind::File)).then(Endpoints::default));
    if let Some(Endpoints { listen, connect, config: None }) = &mut endpoints
        && listen.is_empty()
        && connect.is_empty()
    {
        listen.push(DEFAULT_ENDPOINT.into());
    }
    (endpoints, rig.zenoh.is_none() && !rig.workers && !has(SourceKind::Zenoh))
}

/// How the sources meet the model.
struct Bound {
    monitored: usize,
    binding: Binding,
    constants: BTreeMap<String, f32>,
    joiner: Joiner<Joined>,
}

fn is_used(task: &Task, name: &String) -> bool {
    task.inputs.contains(name) || task.outputs.contains(name)
}

/// Picks the source with most of the model's outputs, and makes sensors of the others that it uses.
fn bind(task: &Task, sources: &mut [SourcePlan], constants: &BTreeMap<String, f32>) -> Result<Bound> {
    let known = |source: &SourcePlan| {
        let count = |names: &[String]| source.stream.channels.iter().filter(|name| names.contains(name)).count();
        let (outputs, inputs) = (count(&task.outputs), count(&task.inputs));
        // A soft sensor's frames are its inputs, whoever measures an output.
        let is_field = !matches!(source.transport, Transport::Serial(.., Some(_)));
        if task.is_soft_sensor() { (inputs > 0 && is_field, inputs, outputs) } else { (false, outputs, inputs) }
    };
    let monitored = (0..sources.len()).rev().max_by_key(|&index| known(&sources[index])).expect("there is a source");
    let in_source = |error| Error::Invalid(format!("source {}: {error}", monitored + 1));
    let wanted = |stream: &formats::Stream| stream.channels.iter().any(|name| is_used(task, name));
    let (joiner, sensors) = formats::joiner(sources.iter().map(|source| &source.stream), monitored, wanted)?;
    let SourcePlan { stream, transport, .. } = &mut sources[monitored];
    let mut constants = constants.clone();
    if let Transport::File(data) = transport {
        let first = data[0].constants_for(&task.inputs, &constants);
        for trajectory in data {
            Binding::of_stored(task, trajectory, &constants)?;
            if trajectory.constants_for(&task.inputs, &constants) != first {
                bail!("{} has other constants than the files before it", trajectory.path.display());
            }
        }
        constants = first;
    } else {
        let calibration = stream
            .calibration
            .take()
            .map(|calibration| calibration.completed(&Measured::default(), Some(task.target())));
        (stream.calibration, stream.sensors) = (calibration.transpose().map_err(in_source)?, sensors);
    }
    Ok(Bound { monitored, binding: Binding::new(task, stream, &constants).map_err(in_source)?, constants, joiner })
}

fn rough_joins(task: &Task, sources: &[SourcePlan], monitored: usize) -> Vec<String> {
    let others = sources.iter().enumerate().filter(|&(index, _)| index != monitored).map(|(_, source)| &source.stream);
    let rough = others.filter(|stream| stream.join.is_some_and(|join| join.by == JoinBy::Arrival));
    rough
        .map(|stream| {
            let use_ = if stream.channels.iter().any(|name| is_used(task, name)) { "" } else { "in exports, " };
            format!("{use_}{} is joined to the frames by arrival, which is only approximate; a shared `frame` counter is exact", stream.name)
        })
        .collect()
}

fn baseline_warnings(baseline: Option<&Baseline>, stride: usize, hours: Option<f64>) -> Vec<String> {
    let Some(baseline) = baseline else { return Vec::new() };
    let learnt = baseline.conditions.stride;
    let other_stride = (!learnt.is_multiple_of(stride))
        .then(|| format!("the baseline was learnt at `stride` {learnt}, so drift will show later than it could"));
    baseline
        .shortfall(hours.unwrap_or(baseline.sensitivity.false_alarm_hours))
        .into_iter()
        .chain(other_stride)
        .collect()
}

fn warnings(task: &Task, monitored: &SourcePlan) -> Vec<String> {
    let mut warnings = Vec::new();
    match (&monitored.transport, task.dt) {
        (Transport::File(data), dt) => {
            warnings.extend(data.iter().find_map(|trajectory| trajectory.time_step_fault(dt)))
        }
        (Transport::Folder(following), Some(dt)) if following.measured.rate.is_none() => warnings.push(format!(
            "files do not tell their frame rate, and the model's is {:.0} Hz; give yours as `[measured] rate` in the calibration, to have it checked", 1.0 / dt)),
(Transport::Serial(port, baud, _), Some(dt)) => {
            // Ten bits a byte; the smallest sample is one byte.
            let most = f64::from(*baud) / 10.0 / (task.grid.cells() * monitored.stream.channels.len()) as f64;
            if most < 1.0 / dt {
                warnings.push(format!(
                    "at {baud} baud, {port} carries at most {most:.1} frames a second and the model expects {:.0}, \
                     unless it is a USB or virtual port that ignores `baud`",
                    1.0 / dt
                ));
            }
        }
        _ => {}
    }
    warnings
}

/// Whether a recording could be made in `folder`, without making the folder.
fn check_writable(folder: &Path) -> Result<()> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(existing)
        .map(drop)
        .map_err(|cause| Error::file(existing, format!("cannot hold a recording: {}", cause.kind())))
}
