//! A rig file's `[[source]]` sections, checked one by one and against each other.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use super::Purpose;
use super::rig::{Rig, SerialFormat, SourceKeys, SourceKind, check_name, safe_name};
use crate::calibration::Measured;
use crate::error::{Error, Result, bail};
use crate::formats::{self, Part, Selection, Stream, Trajectory};
use crate::frame::{Grid, channel_names_fault};
use crate::join::{Join, JoinBy};
use crate::model::Task;
use crate::monitor::adapt_stored;
use crate::network::check_key;
use crate::source::Following;
use crate::wire::lines::LineFormat;

const DEFAULT_BAUD: u32 = 115_200;
const DEFAULT_TCP: &str = "127.0.0.1:7448";
const DEFAULT_SILENCE_SECONDS: f64 = 2.0;
/// PIV software works in bursts.
const FOLDER_SILENCE_SECONDS: f64 = 30.0;
const MAX_SOURCES: usize = 64;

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
    /// On this serial port, at this baud rate, as messages or as lines of text.
    Serial(String, u32, Option<LineFormat>),
    /// From whatever connects to this address.
    Tcp(SocketAddr),
    /// As files in a growing folder.
    Folder(Box<Following>),
    /// From stored data.
    File(Vec<Trajectory>),
}

impl Transport {
    /// Whether its frames can wait for the model, so that nothing need be skipped.
    pub fn can_wait(&self) -> bool {
        matches!(self, Self::Folder(_) | Self::File(_))
    }
}

impl std::fmt::Display for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Zenoh(key) => write!(f, "zenoh key {key}"),
            Self::Serial(port, baud, lines) => {
                write!(f, "{}serial port {port} at {baud} baud", if lines.is_some() { "text on " } else { "" })
            }
            Self::Tcp(address) => write!(f, "TCP on {address}"),
            Self::Folder(following) => write!(f, "folder {}", following.selection.folder.display()),
            Self::File(data) => {
                write!(f, "file {}{}", data[0].path.display(), if data.len() > 1 { " and more" } else { "" })
            }
        }
    }
}

/// One section, and what it is checked against.
pub(super) struct Section<'a> {
    pub keys: &'a SourceKeys,
    pub task: Option<&'a Task>,
    pub rig: &'a Rig,
    pub purpose: Purpose,
}

impl Section<'_> {
    pub fn plan(&self) -> Result<SourcePlan> {
        let (keys, task) = (self.keys, self.task);
        self.check_keys()?;
        // Left out, they are what the model needs and nothing else supplies.
        let others = self.rig.source.iter().flat_map(|other| other.channels.iter().chain(&other.columns)).flatten();
        let needed = task.map(Task::measured_inputs).unwrap_or_default().into_iter();
        let needed = needed.filter(|name| {
            !self.rig.constants.contains_key(name)
                && (self.rig.source.len() == 1 || !others.clone().any(|other| other == name))
        });
        let mut stream = Stream {
            channels: keys.channels.clone().unwrap_or_else(|| needed.collect()),
            units: keys.units.clone(),
            counter_bits: keys.counter_bits,
            calibration: keys.calibration.as_deref().map(formats::read_calibration).transpose()?,
            ..Stream::default()
        };
        let (transport, default_name) = match keys.kind {
            SourceKind::Zenoh => {
                let key = keys.key.clone().ok_or_else(|| self.needs("key"))?;
                check_key(&key).map_err(|error| Error::Invalid(format!("`key`: {error}")))?;
                (Transport::Zenoh(key.clone()), key)
            }
            SourceKind::Serial => self.serial(&mut stream)?,
            SourceKind::Tcp => {
                let listen = keys.listen.as_deref().unwrap_or(DEFAULT_TCP);
                let address = listen.trim_start_matches("tcp/").replace("localhost:", "127.0.0.1:").parse();
                (
                    Transport::Tcp(
                        address
                            .or_else(|_| bail!("`listen`: {listen:?} is not an address, such as \"{DEFAULT_TCP}\""))?,
                    ),
                    "tcp".into(),
                )
            }
            SourceKind::Folder => (Transport::Folder(Box::new(self.folder(&mut stream)?)), "folder".into()),
            SourceKind::File => (Transport::File(self.stored(&mut stream)?), "file".into()),
        };
        stream.name = keys.name.clone().map_or(Ok(safe_name(&default_name)), check_name)?;
        let by = match &transport {
            Transport::Serial(.., Some(lines)) => match (lines.clocks(), keys.join) {
                ((false, _), Some(JoinBy::Counter)) => bail!("`join = \"counter\"` needs a `frame` among `columns`"),
                ((_, false), Some(JoinBy::Time)) => bail!("`join = \"time\"` needs a `time` among `columns`"),
                ((true, _), _) => JoinBy::Counter,
                // A board's clock is its own, unless the user knows better.
                _ => JoinBy::Arrival,
            },
            _ => JoinBy::Counter,
        };
        stream.join = Some(Join { by: keys.join.unwrap_or(by), offset: keys.join_offset.unwrap_or(0.0) });
        self.check_stream(&stream)?;

        // A slow rig is not silent between its frames.
        let usual = if keys.kind == SourceKind::Folder { FOLDER_SILENCE_SECONDS } else { DEFAULT_SILENCE_SECONDS };
        let usual = usual.max(5.0 * task.and_then(|task| task.dt).unwrap_or(0.0));
        let silence = Duration::try_from_secs_f64(keys.silence_seconds.unwrap_or(usual))
            .ok()
            .filter(|silence| !silence.is_zero());
        let Some(silence) = silence else { bail!("`silence_seconds` must be a positive number") };
        Ok(SourcePlan { stream, transport, silence })
    }

    fn kind(&self) -> String {
        format!("{:?}", self.keys.kind).to_lowercase()
    }

    fn needs(&self, key: &str) -> Error {
        Error::Invalid(format!("a {} source needs `{key}`", self.kind()))
    }

    fn check_keys(&self) -> Result<()> {
        use SourceKind::{File, Folder, Serial, Tcp, Zenoh};
        let keys = self.keys;
        let given: [(_, _, &[_]); 8] = [
            ("key", keys.key.is_some(), &[Zenoh]),
            ("port", keys.port.is_some(), &[Serial]),
            ("baud", keys.baud.is_some(), &[Serial]),
            ("format", keys.format.is_some(), &[Serial]),
            ("columns", keys.columns.is_some(), &[Serial]),
            ("listen", keys.listen.is_some(), &[Tcp]),
            ("path", keys.path.is_some(), &[File, Folder]),
            ("skip_existing", keys.skip_existing.is_some(), &[Folder]),
        ];
        if let Some((key, ..)) = given.iter().find(|(_, given, owners)| *given && !owners.contains(&keys.kind)) {
            bail!("`{key}` has no meaning for a {} source", self.kind());
        } else if keys.channels.as_ref().is_some_and(Vec::is_empty) {
            bail!("`channels` is empty");
        } else if keys.join_offset.is_some_and(|offset| !offset.is_finite()) {
            bail!("`join_offset` must be a finite number");
        }
        Ok(())
    }

    fn check_stream(&self, stream: &Stream) -> Result<()> {
        if let Some(fault) = channel_names_fault(&stream.channels) {
            bail!("`channels`: {fault}");
        } else if stream.counter_bits.is_some_and(|bits| !(8..=63).contains(&bits)) {
            bail!("`counter_bits` must be from 8 to 63");
        } else if self.task.is_none() {
            return Ok(());
        } else if stream.channels.is_empty() {
            bail!("it needs `channels`, since the model's are all another source's");
        } else if let Some(name) = stream.units.keys().find(|name| !stream.channels.contains(name)) {
            bail!("`units` names `{name}`, but the channels are {}", stream.channels.join(", "));
        }
        let calibration = self.keys.calibration.as_ref().zip(stream.calibration.as_ref());
        calibration.map_or(Ok(()), |(path, calibration)| {
            calibration.check_channels(&stream.channels).map_err(|error| error.about(path))
        })
    }

    fn serial(&self, stream: &mut Stream) -> Result<(Transport, String)> {
        let (keys, port) = (self.keys, self.keys.port.clone().ok_or_else(|| self.needs("port"))?);
        if keys.baud == Some(0) {
            bail!("`baud` must be positive");
        } else if keys.columns.is_some() && keys.format == Some(SerialFormat::Binary) {
            bail!("`columns` are for `format = \"text\"`");
        } else if self.purpose == Purpose::Running {
            check_port(&port)?;
        }
        let lines = (keys.columns.is_some() || keys.format == Some(SerialFormat::Text))
            .then(|| self.line_format(stream))
            .transpose()?;
        let name = format!("serial-{}", port.rsplit(['/', '\\']).next().unwrap_or_default());
        Ok((Transport::Serial(port, keys.baud.unwrap_or(DEFAULT_BAUD), lines), name))
    }

    /// Each reading is a channel, unless `channels` are the model's and the readings fill its grid.
    fn line_format(&self, stream: &mut Stream) -> Result<LineFormat> {
        let (mut format, channels) = (
            LineFormat { columns: self.keys.columns.clone().unwrap_or_default(), grid: Grid { rows: 1, columns: 1 } },
            &stream.channels,
        );
        let is_named = self.keys.columns.is_some()
            && self.keys.channels.as_ref().is_none_or(|channels| *channels == format.readings());
        if is_named {
            stream.channels = format.readings();
            return if stream.channels.is_empty() { bail!("`columns` names no reading") } else { Ok(format) };
        }
        let is_field = |task: &&Task| channels.iter().any(|name| task.outputs.contains(name));
        format.grid = self.task.filter(is_field).map_or(format.grid, |task| task.grid);
        let count = format.grid.cells() * channels.len();
        if self.keys.columns.is_none() {
            format.columns = (0..count).map(|index| channels[index % channels.len()].clone()).collect();
        } else if format.readings().len() != count {
            bail!(
                "`columns` names {} readings, but {} on {} takes {count}",
                format.readings().len(),
                channels.join(", "),
                format.grid
            );
        }
        Ok(format)
    }

    /// The files that are there already tell what the calibration does not.
    fn folder(&self, stream: &mut Stream) -> Result<Following> {
        let path = self.keys.path.as_ref().ok_or_else(|| self.needs("path"))?;
        let (selection, calibration) = (Selection::new(path)?, stream.calibration.take().unwrap_or_default());
        if self.purpose == Purpose::Running && !selection.folder.is_dir() {
            bail!("`path`: {} is not a folder; make it, or mount the share", selection.folder.display());
        }
        let sample = selection.sample(&calibration.columns)?;
        // Unless the channels are named, a soft sensor is scored on whatever the files have of its outputs.
        if let (None, Some(task), Some((_, picture))) = (&self.keys.channels, self.task, &sample) {
            stream.channels.extend(task.solved_outputs().filter(|name| picture.channels.contains(name)));
        }
        let lacking = |channels: &[String]| stream.channels.iter().find(|name| !channels.contains(name)).cloned();
        if let Some((path, picture)) = &sample
            && let Some(name) = lacking(&picture.channels)
        {
            return Err(Error::file(path, format!("has no channel `{name}`, only {}", picture.channels.join(", "))));
        }
        let (blamed, found) =
            sample.map_or((selection.folder.clone(), Measured::default()), |(path, picture)| (path, picture.measured));
        let calibration =
            calibration.completed(&found, self.task.map(Task::target)).map_err(|error| error.about(&blamed))?;
        let grid = calibration.measured.grid.or(self.task.map(|task| [task.grid.rows, task.grid.columns]));
        let following = Following {
            selection,
            skip_existing: self.keys.skip_existing.unwrap_or(false),
            columns: calibration.columns.clone(),
            channels: stream.channels.clone(),
            measured: Measured { grid, dark_values: Vec::new(), ..calibration.measured.clone() },
        };
        stream.calibration = Some(calibration);
        Ok(following)
    }

    /// Every trajectory under `path`, all with the same channels.
    fn stored(&self, stream: &mut Stream) -> Result<Vec<Trajectory>> {
        let path = self.keys.path.as_ref().ok_or_else(|| self.needs("path"))?;
        let (mut channels, mut data) = (self.keys.channels.clone(), Vec::<Trajectory>::new());
        for mut trajectory in formats::open_with(path, Part::Real, stream.calibration.as_ref())? {
            if let Some(channels) = &channels {
                trajectory = trajectory.with_channels(channels)?;
            }
            if let Some(task) = self.task {
                trajectory = adapt_stored(task, trajectory)?;
            }
            if data.first().is_some_and(|first| {
                (first.grid, &first.stream.calibration) != (trajectory.grid, &trajectory.stream.calibration)
            }) {
                return Err(Error::file(&trajectory.path, "has another grid or calibration than the files before it"));
            }
            channels.get_or_insert_with(|| trajectory.stream.channels.clone());
            data.push(trajectory);
        }
        let mut stored = data[0].stream.clone();
        stored.units.retain(|name, _| stored.channels.contains(name));
        stored.units.append(&mut stream.units);
        *stream = Stream { counter_bits: stream.counter_bits.or(stored.counter_bits), ..stored };
        Ok(data)
    }
}

/// Opening a port resets some boards, so this only looks for it.
fn check_port(port: &str) -> Result<()> {
    if cfg!(unix) && !Path::new(port).exists() {
        bail!("`port`: {port} does not exist; is the device plugged in?");
    }
    if cfg!(unix) && (Path::new(port).is_dir() || Path::new(port).is_file()) {
        bail!("`port`: {port} is not a device");
    }
    Ok(())
}

pub(super) fn check_together(sources: &[SourcePlan]) -> Result<()> {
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
