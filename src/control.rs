//! What a person tells a run while it goes on.
//!
//! A command takes its place among the frames, in the recording too, so that a replay meets it where the run did.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};

const MAX_NAME_CHARACTERS: usize = 100;
const MAX_NOTE_CHARACTERS: usize = 2000;
const MAX_POINT_VALUES: usize = 32;
const MAX_PAUSE_MINUTES: f64 = 1440.0;
const MAX_TARE_READINGS: usize = 1_000_000;
const PAUSE_MINUTES: f64 = 10.0;
const TARE_READINGS: usize = 100;

/// One command. As JSON, its kind is under the key `action`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// Start a named run. At another operating point than the last one's, a new baseline is learnt.
    Start {
        /// It labels the frames in exports, reports and training.
        name: String,
        /// The operating point. A value that is one of the model's constant inputs is given to the model too.
        #[arg(long = "at", value_name = "NAME=VALUE,...", default_value = "", hide_default_value = true)]
        #[serde(default)]
        point: Point,
    },
    /// End the named run. Later frames are scored and recorded without a name.
    End {},
    /// Add a note.
    Note {
        /// What to say.
        text: String,
    },
    /// Stop judging the flow, as during a pump ramp. Scoring and recording go on.
    Pause {
        /// Judging resumes by itself after this long.
        #[arg(long, default_value_t = PAUSE_MINUTES)]
        #[serde(default = "pause_minutes")]
        minutes: f64,
    },
    /// Judge the flow again.
    Resume {},
    /// Take the flow from now on for good, and learn a new baseline from it.
    Baseline {},
    /// Take the mean of a sensor's next readings for its zero.
    Tare {
        /// The sensor's channel.
        channel: String,
        /// How many. They count as missing.
        #[arg(long, default_value_t = TARE_READINGS)]
        #[serde(default = "tare_readings")]
        readings: usize,
    },
    /// Have another model of the same task give the published forecasts. Alerts stay on the frozen one.
    Swap {
        /// Its file, on the run's machine.
        model: String,
    },
    /// Take the latest swap back, and hold fine-tuning until the next `start` or `baseline`.
    Undo {},
}

fn pause_minutes() -> f64 {
    PAUSE_MINUTES
}

fn tare_readings() -> usize {
    TARE_READINGS
}

fn check_text(key: &str, text: &str, most: usize, allowed: &[char]) -> Result<()> {
    if text.trim().is_empty() {
        bail!("{key} is empty");
    } else if text.chars().count() > most {
        bail!("{key} is over the limit of {most} characters");
    } else if text.contains(|character: char| character.is_control() && !allowed.contains(&character)) {
        bail!("{key} holds a control character");
    }
    Ok(())
}

impl Command {
    /// Checks it against the limits.
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Start { name, point } => {
                check_text("the run's name", name, MAX_NAME_CHARACTERS, &[])?;
                if point.0.len() > MAX_POINT_VALUES {
                    bail!("the operating point has more than {MAX_POINT_VALUES} values");
                }
                point.0.iter().try_for_each(|(name, value)| match value.is_finite() {
                    true => check_text("a name in the operating point", name, MAX_NAME_CHARACTERS, &[]),
                    false => bail!("{name:?} in the operating point is not a finite number"),
                })
            }
            Self::Note { text } => check_text("the note", text, MAX_NOTE_CHARACTERS, &['\n', '\t']),
            Self::Swap { model } => check_text("the model's path", model, MAX_NOTE_CHARACTERS, &[]),
            Self::Pause { minutes } if !(*minutes > 0.0 && *minutes <= MAX_PAUSE_MINUTES) => {
                bail!("a pause has to be over 0 and at most {MAX_PAUSE_MINUTES} `minutes`")
            }
            Self::Tare { readings, .. } if !(1..=MAX_TARE_READINGS).contains(readings) => {
                bail!("a tare takes from 1 to {MAX_TARE_READINGS} `readings`")
            }
            _ => Ok(()),
        }
    }

    /// If it starts or ends a named run: the run from then on. No window spans such a command.
    pub fn next_run(&self) -> Option<Option<Label>> {
        match self {
            Self::Start { name, point } => Some(Some(Label { name: name.trim().into(), point: point.clone() })),
            Self::End {} => Some(None),
            _ => None,
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start { name, point } if point.0.is_empty() => write!(f, "the run “{name}” starts"),
            Self::Start { name, point } => write!(f, "the run “{name}” starts, at {point}"),
            Self::End {} => f.write_str("the named run ends"),
            Self::Note { text } => f.write_str(text),
            Self::Pause { minutes } => write!(f, "the flow is not judged for the next {minutes} min"),
            Self::Resume {} => f.write_str("the flow is judged again"),
            Self::Baseline {} => f.write_str("a new baseline is learnt from here on"),
            Self::Tare { channel, readings } => write!(f, "{channel} is tared over its next {readings} readings"),
            Self::Swap { model } => write!(f, "{model} will give the forecasts from the next window on"),
            Self::Undo {} => f.write_str("the latest swap is taken back"),
        }
    }
}

/// A command that a run has taken.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Control {
    /// The command.
    pub command: Command,
    /// The number of the message before it, if there was one.
    pub frame: Option<i64>,
    /// In plain words. A note's is its text.
    pub message: String,
}

/// A named run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Label {
    /// Its name.
    pub name: String,
    /// Its operating point.
    pub point: Point,
}

/// An operating point. JSON may give it as an object, or as it is typed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Typed")]
pub struct Point(pub BTreeMap<String, f32>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected `point` as names and numbers, such as {\"re\": 160}")]
enum Typed {
    Values(BTreeMap<String, f32>),
    Text(String),
}

impl TryFrom<Typed> for Point {
    type Error = String;

    fn try_from(typed: Typed) -> Result<Self, String> {
        match typed {
            Typed::Values(values) => Ok(Self(values)),
            Typed::Text(text) => text.parse(),
        }
    }
}

impl FromStr for Point {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut values = BTreeMap::new();
        for part in text.split([',', ';']).map(str::trim).filter(|part| !part.is_empty()) {
            let pair = part.split_once('=').and_then(|(name, value)| Some((name.trim(), value.trim().parse().ok()?)));
            let Some((name, value)) = pair else {
                return Err(format!("{part:?} is no part of an operating point such as re=160, angle=2.5"));
            };
            if values.insert(name.to_owned(), value).is_some() {
                return Err(format!("the operating point gives {name:?} twice"));
            }
        }
        Ok(Self(values))
    }
}

impl Point {
    /// The value of this name, in any letter case.
    pub fn get(&self, name: &str) -> Option<f32> {
        let alike = || self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        self.0.get(name).or_else(alike).copied()
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", "))
    }
}
