//! The latest readings of one source of sensors, calibrated.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::calibration::Calibrator;
use crate::error::Result;
use crate::formats::Stream;
use crate::frame::Grid;
use crate::wire::Message;

const MOST_READINGS: usize = 400;
const MOST_CHANNELS: usize = 16;
const CELL: Grid = Grid { rows: 1, columns: 1 };
/// Readings before a longer pause are dropped, since a trace is drawn evenly spaced.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Traces {
    /// Names and units.
    channels: Vec<(String, Option<String>)>,
    pub calibrator: Calibrator,
    readings: VecDeque<(Instant, Vec<f32>)>,
}

impl Traces {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            channels: stream.channels.iter().map(|name| (name.clone(), stream.calibrated_unit(name))).collect(),
            calibrator: Calibrator::new(&stream.calibration.clone().unwrap_or_default(), &stream.channels, CELL)?,
            readings: VecDeque::new(),
        })
    }

    pub fn take(&mut self, message: &Message) {
        if message.layout().fits(self.channels.len(), Some(CELL)).is_ok() {
            let is_after_pause = self.readings.back().is_some_and(|(time, _)| time.elapsed() > LONGEST_PAUSE);
            self.readings
                .drain(..self.readings.len().saturating_sub(if is_after_pause { 0 } else { MOST_READINGS - 1 }));
            self.readings.push_back((Instant::now(), self.calibrator.apply(message).field.into_iter().collect()));
        }
    }

    /// For each channel, its values and how many seconds ago the first and the last came.
    pub fn snapshot(&self) -> impl Iterator<Item = (Value, Vec<f32>)> {
        let ends = self.readings.front().zip(self.readings.back());
        let ages = ends.map(|(first, last)| [first, last].map(|(time, _)| time.elapsed().as_secs_f64()));
        self.channels.iter().enumerate().take(if ages.is_some() { MOST_CHANNELS } else { 0 }).map(
            move |(index, (name, unit))| {
                (
                    json!({"name": name, "unit": unit, "ages": ages}),
                    self.readings.iter().map(|(_, values)| values[index]).collect(),
                )
            },
        )
    }
}
