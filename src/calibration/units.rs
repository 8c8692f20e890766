//! Units of length and of velocity, as PIV packages write them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Measured;
use crate::error::{Result, bail};

/// The usual name first, and the size in SI units. A pixel and the time between pulses have none.
type Known = (&'static [&'static str], Option<f64>);

const LENGTHS: [Known; 6] = [
    (&["m", "meter", "meters", "metre", "metres"], Some(1.0)),
    (&["cm"], Some(1e-2)),
    (&["mm"], Some(1e-3)),
    (&["um", "µm", "μm", "micron", "microns"], Some(1e-6)),
    (&["in", "inch"], Some(0.0254)),
    (&["px", "pix", "pixel", "pixels"], None),
];
const TIMES: [Known; 4] = [
    (&["s", "sec"], Some(1.0)),
    (&["ms"], Some(1e-3)),
    (&["us", "µs", "μs"], Some(1e-6)),
    (&["frame", "fr", "dt", "deltat"], None),
];

fn find(known: &[Known], text: &str) -> Option<usize> {
    known.iter().position(|(names, _)| names.contains(&text.trim().to_lowercase().as_str()))
}

/// A unit of length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Length(usize);

/// A unit of velocity. A length alone is a displacement between the pulses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Velocity(Length, usize);

impl Length {
    /// The metre.
    pub const SI: Self = Self(0);
    /// The pixel.
    pub const PIXEL: Self = Self(LENGTHS.len() - 1);

    /// In m.
    pub fn size(self, measured: &Measured) -> Result<f64> {
        match LENGTHS[self.0].1.or(measured.pixel_size) {
            Some(size) => Ok(size),
            None => bail!("the data is in pixels, so the calibration needs `[measured] pixel_size`, in m"),
        }
    }
}

impl Velocity {
    /// The metre a second.
    pub const SI: Self = Self(Length::SI, 0);

    /// Whether it takes a pixel's size, and the time between the pulses.
    pub fn needs(self) -> (bool, bool) {
        (self.0 == Length::PIXEL, TIMES[self.1].1.is_none())
    }

    /// In m/s.
    pub fn size(self, measured: &Measured) -> Result<f64> {
        match (self.0.size(measured), TIMES[self.1].1.or(measured.pulse_separation)) {
            (length, Some(time)) => Ok(length? / time),
            (Ok(_), None) => {
                bail!("the velocities are in {self}, so the calibration needs `[measured] pulse_separation`, in s")
            }
            (Err(_), None) => bail!(
                "the velocities are in {self}, so a calibration has to give `[measured] pixel_size` in m and \
                 `pulse_separation` in s; `wakecast init` writes one"
            ),
        }
    }
}

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        find(&LENGTHS, text)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is no unit of length; use m, cm, mm, um, in or px"))
    }
}

impl FromStr for Velocity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (length, time) = text.split_once('/').unwrap_or((text, "frame"));
        let unit = length.parse().ok().zip(find(&TIMES, time)).map(|(length, time)| Self(length, time));
        unit.ok_or_else(|| format!("{text:?} is no unit of velocity; use one such as m/s, mm/s, px/s or px/frame"))
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(LENGTHS[self.0].0[0])
    }
}

impl fmt::Display for Velocity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0, TIMES[self.1].0[0])
    }
}

macro_rules! stored_as_text {
    ($($unit:ty),*) => {$(
        impl TryFrom<String> for $unit {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$unit> for String {
            fn from(unit: $unit) -> Self {
                unit.to_string()
            }
        }
    )*};
}
stored_as_text!(Length, Velocity);
