//! A rig file checked against its model and this machine. `check` and `run` both start here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Alerting;
use super::rig::{Rig, SourceKeys, SourceKind};
use crate::calibration::Calibration;
use crate::drift::{Baseline, Conditions};
use crate::error::{Error, Result, bail};
use crate::formats::{self, Stream, Trajectory};
use crate::frame::channel_names_fault;
use crate::model::{Model, Task};
use crate::monitor::{Binding, Monitor, Settings, adapt_stored};
use crate::network::{Endpoints, check_key};
use crate::publish::KEY_ROOT;

pub(super) const DEFAULT_LISTEN: &str = "tcp/127.0.0.1:7447";
const DEFAULT_BAUD: u32 = 115_200;
const DEFAULT_SILENCE_SECONDS: f64 = 2.0;
const MAX_SOURCES: usize = 64;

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
    /// What works, but may not be what the user meant.
    pub warnings: Vec<String>,
    pub(super) recording_limit: u64,
    pub(super) monitor: Monitor,
    pub(super) rig_file: String,
    /// Whether the run can do without zenoh, since the rig file does not ask for it.
    pub(super) zenoh_optional: bool,
}

/// One source.
pub struct SourcePlan {
    /// Its name and channels.
    pub stream: Stream,
    /// How its frames arrive.
    pub transport: Transport,
    pub(super) silence: Duration,
}

/// How frames arrive.
pub enum Transport {
    /// On this zenoh key.
    Zenoh(String),
    /// On this serial port, at this baud rate.
    Serial(String, u32),
    /// From stored data.
    File(Vec<Trajectory>),
}

impl std::fmt::Display for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Zenoh(key) => write!(f, "zenoh key {key}"),
            Self::Serial(port, baud) => write!(f, "serial port {port} at {baud} baud"),
            Self::File(data) => {
                write!(f, "file {}{}", data[0].path.display(), if data.len() > 1 { " and more" } else { "" })
            }
        }
    }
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
        let stem = || safe_name(&path.file_stem().unwrap_or_default().to_string_lossy());
        let name = problems.check("`name`", rig.name.clone().map_or_else(|| Ok(stem()), check_name));
        let (endpoints, zenoh_optional) = endpoints(&rig);
        problems.check("`[zenoh]`", endpoints.as_ref().map(Endpoints::configuration).transpose());
        let recordings = rig.record.enabled.then(|| rig.record.dir.clone());
        let alerting = problems.check("`[alerts]`", rig.alerts.validate());
        if purpose == Purpose::Running {
            problems.check("`[record] dir`", recordings.as_deref().map_or(Ok(()), check_writable));
            rig.alerts.receivers().iter().for_each(|receiver| _ = problems.check("`[alerts]`", receiver.validate()));
        }
        if rig.record.max_gigabytes.is_some_and(|limit| limit.is_nan() || limit <= 0.0) {
            problems.0.push("`[record] max_gigabytes` must be positive".into());
        }
        for (key, value) in [("`stride`", rig.stride), ("`rounds`", rig.rounds)] {
            problems.0.extend((value == Some(0)).then(|| format!("{key} must be at least 1")));
        }

        let planned = rig.source.iter().enumerate();
        let planned = planned.map(|(index, keys)| {
            problems.check(&format!("source {}", index + 1), plan_source(keys, task.as_ref(), &rig, purpose))
        });
        let sources = planned.collect::<Vec<_>>().into_iter().collect::<Option<Vec<_>>>()?;
        problems.check("", check_together(&sources))?;
        let (model, task) = (model?, task?);
        let (monitored, binding, constants) = problems.check("", bind(&task, &sources, &rig.constants))?;
        let stride = rig.stride.unwrap_or(task.horizon).max(1);
        let settings = Settings { stride, rounds: rig.rounds.unwrap_or(1).max(1), probes: rig.probes.clone() };
        let (mut monitor, stream) =
            (problems.check("", Monitor::new(&task, &settings, binding.clone()))?, &sources[monitored].stream);
        let conditions = Conditions {
            model_sha256: problems.check("`model`", model.sha256())?.unwrap_or_default(),
            operating_point: rig.operating_point.clone(),
            constants,
            calibration: stream.calibration.clone().unwrap_or_default(),
            channels: binding.scored_channels().iter().map(|&channel| stream.channels[channel].clone()).collect(),
            grid: task.grid,
            leads: task.horizon * settings.rounds,
            // Windows that overlap by much say little more than one of them.
            stride: stride * (task.horizon / stride).max(1),
            dt: task.dt,
        };
        let baseline = rig.baseline.as_ref().filter(|_| purpose == Purpose::Running);
        let baseline =
            problems.check("`baseline`", baseline.map(|path| Baseline::read(path, &conditions)).transpose())?;
        let warnings = [
            baseline_warnings(baseline.as_ref(), stride, rig.alerts.false_alarm_hours),
            warnings(&rig, &task, &sources[monitored]),
        ]
        .concat();
        let (name, ()) = name.zip(alerting)?;
        monitor.watch(
            problems
                .check("`[alerts]`", rig.alerts.watching(baseline, &conditions, (&binding, task.window, stride)))?,
        );
        Some(Self {
            monitor,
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
            recording_limit: rig.record.max_gigabytes.map_or(u64::MAX, |gigabytes| (gigabytes * 1e9) as u64),
            rig_file,
            zenoh_optional,
        })
    }

    /// Whether the frames are stored ones, which can wait for the model.
    pub fn is_replay(&self) -> bool {
        matches!(self.sources[0].transport, Transport::File(_))
    }
}

/// A run over a file opens zenoh only if asked to. Any other listens on loopback unless told otherwise.
fn endpoints(rig: &Rig) -> (Option<Endpoints>, bool) {
    let has = |kind| rig.source.iter().any(|source| source.kind == kind);
    let mut endpoints = rig.zenoh.clone().or_else(|| (!has(SourceKind::File)).then(Endpoints::default));
    if let Some(Endpoints { listen, connect, config: None }) = &mut endpoints
        && listen.is_empty()
        && connect.is_empty()
    {
        listen.push(DEFAULT_LISTEN.into());
    }
    (endpoints, rig.zenoh.is_none() && !has(SourceKind::Zenoh))
}

fn plan_source(keys: &SourceKeys, task: Option<&Task>, rig: &Rig, purpose: Purpose) -> Result<SourcePlan> {
    let kind = format!("{:?}", keys.kind).to_lowercase();
    let given = [
        ("key", keys.key.is_some(), SourceKind::Zenoh),
        ("port", keys.port.is_some(), SourceKind::Serial),
        ("baud", keys.baud.is_some(), SourceKind::Serial),
        ("path", keys.path.is_some(), SourceKind::File),
    ];
    if let Some((key, ..)) = given.iter().find(|&&(_, given, owner)| given && owner != keys.kind) {
        bail!("`{key}` has no meaning for a {kind} source");
    }
    let needs = |key: &str| Error::Invalid(format!("a {kind} source needs `{key}`"));
    let mut stream = Stream { units: keys.units.clone(), counter_bits: keys.counter_bits, ..Stream::default() };
    // Left out, they are what the model needs and no constant supplies.
    let needed = task
        .map(Task::measured_inputs)
        .unwrap_or_default()
        .into_iter()
        .filter(|name| !rig.constants.contains_key(name));
    stream.channels = keys.channels.clone().unwrap_or_else(|| needed.collect());
    if let Some(fault) = channel_names_fault(&stream.channels) {
        bail!("`channels`: {fault}");
    }

    let (transport, default_name) = match keys.kind {
        SourceKind::Zenoh => {
            let key = keys.key.clone().ok_or_else(|| needs("key"))?;
            check_key(&key).map_err(|error| Error::Invalid(format!("`key`: {error}")))?;
            (Transport::Zenoh(key.clone()), key)
        }
        SourceKind::Serial => {
            let port = keys.port.clone().ok_or_else(|| needs("port"))?;
            if purpose == Purpose::Running {
                check_port(&port, keys.baud)?;
            }
            let name = port.rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
            (Transport::Serial(port, keys.baud.unwrap_or(DEFAULT_BAUD)), format!("serial-{name}"))
        }
        SourceKind::File => {
            let data = open_stored(keys.path.as_ref().ok_or_else(|| needs("path"))?, keys.channels.as_deref(), task)?;
            let stored = data[0].stream.clone();
            stream = Stream {
                units: stored
                    .units
                    .into_iter()
                    .filter(|(name, _)| stored.channels.contains(name))
                    .chain(stream.units)
                    .collect(),
                counter_bits: stream.counter_bits.or(stored.counter_bits),
                channels: stored.channels,
                calibration: stored.calibration,
                ..stream
            };
            (Transport::File(data), "file".to_owned())
        }
    };
    stream.name = keys.name.clone().map_or(Ok(safe_name(&default_name)), check_name)?;
    if keys.channels.as_ref().is_some_and(Vec::is_empty) {
        bail!("`channels` is empty");
    }
    if let Some(name) = stream.units.keys().find(|name| task.is_some() && !stream.channels.contains(name)) {
        bail!("`units` names `{name}`, but the channels are {}", stream.channels.join(", "));
    }
    if let Some(path) = keys.calibration.as_ref().filter(|_| !stream.channels.is_empty()) {
        stream.calibration = Some(Calibration::read(path, &stream.channels)?);
    }
    if stream.counter_bits.is_some_and(|bits| !(8..=63).contains(&bits)) {
        bail!("`counter_bits` must be from 8 to 63");
    }
    // A slow rig is not silent between its frames.
    let usual = DEFAULT_SILENCE_SECONDS.max(5.0 * task.and_then(|task| task.dt).unwrap_or(0.0));
    let silence =
        Duration::try_from_secs_f64(keys.silence_seconds.unwrap_or(usual)).ok().filter(|silence| !silence.is_zero());
    let Some(silence) = silence else { bail!("`silence_seconds` must be a positive number") };
    Ok(SourcePlan { stream, transport, silence })
}

/// Every trajectory under `path`, all with the same channels.
fn open_stored(path: &Path, channels: Option<&[String]>, task: Option<&Task>) -> Result<Vec<Trajectory>> {
    let (mut channels, mut data) = (channels.map(<[String]>::to_vec), Vec::new());
    for mut trajectory in formats::open(path)? {
        if let Some(channels) = &channels {
            trajectory = trajectory.with_channels(channels)?;
        }
        if let Some(task) = task {
            trajectory = adapt_stored(task, trajectory)?;
        }
        channels.get_or_insert_with(|| trajectory.stream.channels.clone());
        data.push(trajectory);
    }
    Ok(data)
}

/// Opening a port resets some boards, so this only looks for it.
fn check_port(port: &str, baud: Option<u32>) -> Result<()> {
    if baud == Some(0) {
        bail!("`baud` must be positive");
    }
    if cfg!(unix) && !Path::new(port).exists() {
        bail!("`port`: {port} does not exist; is the device plugged in?");
    }
    if cfg!(unix) && (Path::new(port).is_dir() || Path::new(port).is_file()) {
        bail!("`port`: {port} is not a device");
    }
    Ok(())
}

fn check_together(sources: &[SourcePlan]) -> Result<()> {
    if !(1..=MAX_SOURCES).contains(&sources.len()) {
        bail!("a rig needs 1 to {MAX_SOURCES} `[[source]]` sections, and this has {}", sources.len());
    }
    if sources.len() > 1 && sources.iter().any(|source| matches!(source.transport, Transport::File(_))) {
        bail!("a `file` source must be the only source");
    }
    for (index, source) in sources.iter().enumerate() {
        for (earlier_index, earlier) in sources[..index].iter().enumerate() {
            let both = format!("sources {} and {}", earlier_index + 1, index + 1);
            if let Some(name) = source.stream.channels.iter().find(|name| earlier.stream.channels.contains(name)) {
                bail!("{both} both have channel `{name}`; name each source's own under `channels`");
            }
            if source.stream.name.eq_ignore_ascii_case(&earlier.stream.name) {
                bail!("{both} are both called \"{}\"; give each its own `name`", source.stream.name);
            }
        }
    }
    Ok(())
}

/// Picks the source with most of the model's channels, and binds it.
fn bind(
    task: &Task,
    sources: &[SourcePlan],
    constants: &BTreeMap<String, f32>,
) -> Result<(usize, Binding, BTreeMap<String, f32>)> {
    let known = |source: &SourcePlan| {
        source.stream.channels.iter().filter(|name| task.inputs.contains(name) || task.outputs.contains(name)).count()
    };
    let (index, source) =
        sources.iter().enumerate().rev().max_by_key(|(_, source)| known(source)).expect("there is a source");
    let mut all = constants.clone();
    if let Transport::File(data) = &source.transport {
        for trajectory in data {
            Binding::of_stored(task, trajectory, constants)?;
            if trajectory.constants_for(&task.inputs, constants) != data[0].constants_for(&task.inputs, constants) {
                bail!("{} has other constants than the files before it", trajectory.path.display());
            }
        }
        all = data[0].constants_for(&task.inputs, constants);
    }
    let binding = Binding::new(task, &source.stream, &all)
        .map_err(|error| Error::Invalid(format!("source {}: {error}", index + 1)))?;
    Ok((index, binding, all))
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

fn warnings(rig: &Rig, task: &Task, monitored: &SourcePlan) -> Vec<String> {
    let absent = [
        (
            rig.web.as_ref().is_some_and(|web| web.listen.is_some()),
            "`[web]` has no effect: this version serves no page",
        ),
        (
            rig.adapt.as_ref().is_some_and(|adapt| adapt.enabled != Some(false)),
            "`[adapt]` has no effect: this version does not adapt",
        ),
    ];
    let mut warnings: Vec<_> = absent.iter().filter(|(given, _)| *given).map(|(_, text)| (*text).to_owned()).collect();
    match (&monitored.transport, task.dt) {
        (Transport::File(data), dt) => {
            warnings.extend(data.iter().find_map(|trajectory| trajectory.time_step_fault(dt)))
        }
        (Transport::Serial(port, baud), Some(dt)) => {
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

fn is_safe(character: char) -> bool {
    character.is_alphanumeric() || "-_".contains(character)
}

/// Names become zenoh keys and file names.
fn check_name(name: String) -> Result<String> {
    if name.is_empty() || !name.chars().all(is_safe) {
        bail!("the name {name:?} may hold only letters, digits, `-` and `_`");
    }
    Ok(name)
}

fn safe_name(text: &str) -> String {
    text.replace(|character| !is_safe(character), "-")
}
