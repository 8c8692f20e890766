//! What is usual for one model at one operating point, and its file.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Sensitivity;
use super::scan::{Habit, LEAST_FREEDOM};
use super::signals::{Maps, Signal, Tiling};
use crate::error::{Error, InFile, Result, bail};
use crate::files::write_whole;
use crate::frame::Grid;
use crate::kernels::Precision;

pub(super) const FORMAT_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 30;
/// The time step that hours are counted by, if neither the model nor the data has one.
const ASSUMED_DT: f64 = 1e-3;

/// Times the square of its windows: see [`Baseline::reach`].
const REACH: f64 = 30.0;

/// The most unsteadiness that goes without a warning.
const STEADY: f64 = 1.5;

/// What a baseline holds for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// The model file's SHA-256.
    pub model_sha256: String,
    /// The user's name for the operating point.
    pub operating_point: Option<String>,
    /// The model's constant inputs.
    pub constants: BTreeMap<String, f32>,
    /// The fingerprint of what was done to the frames.
    pub calibration: u32,
    /// The scored channels.
    pub channels: Vec<String>,
    /// Their grid.
    pub grid: Grid,
    /// Frames in each forecast.
    pub leads: usize,
    /// Frames between the windows that are judged.
    pub stride: usize,
    /// Seconds between frames, if known.
    pub dt: Option<f64>,
    /// The model's. Rounding is part of the error, and shows in its finest scales.
    #[serde(default)]
    pub precision: Precision,
}

/// How the error behaves when all is well. It never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub(super) format_version: u32,
    /// What it holds for.
    pub conditions: Conditions,
    /// As stated when it was learnt.
    pub sensitivity: Sensitivity,
    /// The frames that its windows covered.
    pub frames: usize,
    /// The model's RMSE over them: the gap that was there from the start.
    pub rmse: f64,
    /// That of repeating the last frame.
    pub persistence_rmse: f64,
    /// The RMSE of its worst eighth over that of its best.
    pub unsteadiness: f64,
    /// One for each signal that could be learnt.
    pub(super) habits: Vec<Option<Habit>>,
    pub(super) maps: Maps,
}

impl Baseline {
    /// Reads a file, and checks that it holds for `now`.
    pub fn read(path: &Path, now: &Conditions) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u32,
        }
        if std::fs::metadata(path)
            .map_err(|cause| Error::file(path, format!("{cause}; `wakecast calibrate` makes it")))?
            .len()
            > MAX_FILE_BYTES
        {
            return Err(Error::file(path, "over 1 GiB, and so not a baseline"));
        }
        let json = std::fs::read(path).in_file(path)?;
        let damaged =
            |cause| Error::file(path, format!("not a baseline from `wakecast calibrate`, or damaged: {cause}"));
        let Version { format_version } = serde_json::from_slice(&json).map_err(damaged)?;
        if format_version > FORMAT_VERSION {
            let cause =
                format!("the baseline is of format {format_version}, and this wakecast reads up to {FORMAT_VERSION}");
            return Err(Error::file(path, format!("{cause}: upgrade wakecast")));
        }
        let baseline: Self = serde_json::from_slice(&json).map_err(damaged)?;
        baseline.check(now).map_err(|error| error.about(path)).map(|()| baseline)
    }

    fn check(&self, now: &Conditions) -> Result<()> {
        let then = &self.conditions;
        let point = |conditions: &Conditions| {
            conditions.operating_point.as_ref().map_or("not named".into(), |name| format!("{name:?}"))
        };
        let difference = if then.model_sha256 != now.model_sha256 {
            "for another model".into()
        } else if then.precision != now.precision {
            format!("with `precision` {}, and now it is {}", then.precision.name(), now.precision.name())
        } else if then.operating_point != now.operating_point {
            format!("where `operating_point` was {}, and now it is {}", point(then), point(now))
        } else if then.constants != now.constants {
            format!("with the constants {:?}, and now they are {:?}", then.constants, now.constants)
        } else if then.calibration != now.calibration {
            "with another calibration".into()
        } else if (&then.channels, then.grid) != (&now.channels, now.grid) {
            format!("on the channels {}, and now they are {}", then.channels.join(", "), now.channels.join(", "))
        } else if then.leads != now.leads {
            format!("with other `rounds`, for forecasts of {} frames", then.leads)
        } else {
            return self.check_parts();
        };
        bail!("it was learnt {difference}; run `wakecast calibrate` again")
    }

    fn check_parts(&self) -> Result<()> {
        let (Maps { scales, mean_flow, first_bias, first_deviation }, Conditions { channels, grid, stride, dt, .. }) =
            (&self.maps, &self.conditions);
        let fits = scales.len() == channels.len()
            && [mean_flow, first_bias, first_deviation].iter().all(|map| map.len() == channels.len() * grid.cells())
            && self.habits.len() == self.signals().len()
            && self.habits.iter().flatten().all(Habit::is_sound)
            && (1..=self.frames).contains(stride)
            && dt.is_none_or(|dt| dt > 0.0);
        if !fits {
            bail!("it is damaged: its parts do not fit together");
        }
        self.sensitivity.with(None, None).map(drop)
    }

    /// Writes it, whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        write_whole(path, |temporary| std::fs::write(temporary, serde_json::to_vec(self).in_file(path)?).in_file(path))
    }

    /// How many independent windows it is worth, by its slower signals.
    pub fn independent_windows(&self) -> f64 {
        let mut worth: Vec<_> = self.habits.iter().flatten().map(Habit::independent_windows).collect();
        worth.sort_by(f64::total_cmp);
        worth.get(worth.len() / 4).copied().unwrap_or(0.0)
    }

    /// Says so if it is too unsteady, or too short to vouch for this many hours between false alarms.
    pub fn shortfall(&self, hours: f64) -> Option<String> {
        if self.unsteadiness > STEADY {
            return Some(format!(
                "the baseline's data is not steady: the RMSE of one part is {:.1} times that of another, so only large drifts will show; learn it from one undisturbed operating point",
                self.unsteadiness
            ));
        }
        let worth = self.independent_windows();
        let factor = (LEAST_FREEDOM / worth.max(1.0)).max((self.windows_in(hours) / self.reach()).sqrt());
        (factor > 1.0).then(|| {
            // A short baseline overrates its own worth.
            let needed = (1.5 * factor * self.frames as f64 / 100.0).ceil() * 100.0;
            format!(
                "the baseline is too short to vouch for {hours} h between false alarms: it has {} frames, or {worth:.0} \
                 in independent windows; about {needed:.0} steady frames would do",
                self.frames,
            )
        })
    }

    /// The most windows between false alarms that thresholds are set for. Beyond this a baseline has
    /// nothing to tell them from, and they would only make the detector blind.
    pub(super) fn reach(&self) -> f64 {
        REACH * (self.frames as f64 / self.conditions.stride as f64).powi(2)
    }

    pub(super) fn signals(&self) -> Vec<Signal> {
        Signal::all(self.conditions.channels.len(), Tiling::new(self.conditions.grid).tiles().len())
    }

    pub(super) fn windows_in(&self, hours: f64) -> f64 {
        hours * 3600.0 / self.conditions.dt.unwrap_or(ASSUMED_DT) / self.conditions.stride as f64
    }
}
