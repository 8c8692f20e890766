//! Gives each frame the sensors' readings at its moment.
//!
//! The outcome depends on the order of arrival alone, so a recording is joined as its run was.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::calibration::{Calibration, Calibrator};
use crate::error::Result;
use crate::frame::Grid;
use crate::wire::Message;

/// A frame waits for its readings until this many later frames have come.
const MOST_WAITING: usize = 256;
/// Files may appear minutes after the readings that belong to them.
const MOST_READINGS: usize = 1 << 19;
/// Readings further apart than this many counts, or seconds, say nothing about what lies between.
const WIDEST_GAP: (f64, f64) = (50.0, 0.5);
const CELL: Grid = Grid { rows: 1, columns: 1 };

/// What ties a reading to a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JoinBy {
    /// A counter that both share.
    Counter,
    /// A clock that both share.
    Time,
    /// The latest reading when the frame arrived, which is only approximate.
    Arrival,
}

/// How one sensor is joined.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Join {
    /// By what.
    pub by: JoinBy,
    /// The sensor's count or time, less the frames'.
    pub offset: f64,
}

/// One source of readings.
pub struct Sensor {
    join: Join,
    channels: usize,
    /// The counter's range, if it wraps.
    period: Option<f64>,
    calibrator: Calibrator,
    /// Rising counts or times, and the values there.
    readings: VecDeque<(f64, Vec<f32>)>,
    /// Frames since the last reading.
    idle: usize,
}

impl Sensor {
    /// `counter_bits` is the width of the narrower of the two counters, if either wraps.
    pub fn new(
        join: Join,
        channels: &[String],
        calibration: Option<&Calibration>,
        counter_bits: Option<u8>,
    ) -> Result<Self> {
        let calibrator = Calibrator::new(&calibration.cloned().unwrap_or_default(), channels, CELL)?;
        let period = counter_bits.filter(|_| join.by == JoinBy::Counter).map(|bits| f64::from(bits).exp2());
        Ok(Self { join, channels: channels.len(), period, calibrator, readings: VecDeque::new(), idle: 0 })
    }

    /// A count or a time, unrolled to lie next to the latest reading's.
    fn moment(&self, (number, time): (i64, f64), offset: f64) -> f64 {
        let moment = offset + if self.join.by == JoinBy::Time { time } else { number as f64 };
        match self.period.zip(self.readings.back()) {
            Some((period, (latest, _))) => moment - period * ((moment - latest) / period).round(),
            None => moment,
        }
    }

    fn take(&mut self, message: &Message) {
        let moment = self.moment((message.number(), message.time()), 0.0);
        if message.layout().fits(self.channels, Some(CELL)).is_err() || moment.is_nan() {
            return;
        }
        // After a step back, as when the board restarts, the later ones are of another count.
        while self.readings.pop_back_if(|(latest, _)| *latest >= moment || self.join.by == JoinBy::Arrival).is_some() {}
        if self.readings.len() == MOST_READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back((moment, self.calibrator.apply(message).field.into_iter().collect()));
        self.idle = 0;
    }

    /// The values at a frame's moment, or `None` while they may yet come.
    fn at(&self, stamp: (i64, f64)) -> Option<Vec<f32>> {
        let (moment, none) = (self.moment(stamp, self.join.offset), vec![f32::NAN; self.channels]);
        if self.join.by == JoinBy::Arrival {
            return Some(
                self.readings
                    .back()
                    .filter(|_| self.idle <= 4 * MOST_WAITING)
                    .map_or(none, |(_, values)| values.clone()),
            );
        } else if moment.is_nan() {
            return Some(none);
        }
        let next = self.readings.partition_point(|(then, _)| *then < moment);
        let ((after, later), widest) =
            (self.readings.get(next)?, if self.join.by == JoinBy::Time { WIDEST_GAP.1 } else { WIDEST_GAP.0 });
        Some(match next.checked_sub(1).map(|before| &self.readings[before]) {
            _ if *after == moment => later.clone(),
            Some((before, earlier)) if after - before <= widest => {
                let share = ((moment - before) / (after - before)) as f32;
                earlier.iter().zip(later).map(|(earlier, later)| earlier + share * (later - earlier)).collect()
            }
            _ => none,
        })
    }
}

/// A frame, and each sensor's values once they are settled.
struct Waiting<T> {
    stamp: (i64, f64),
    item: T,
    values: Vec<Option<Vec<f32>>>,
}

/// Holds frames until their readings are there.
pub struct Joiner<T> {
    /// With the index of its source.
    sensors: Vec<(usize, Sensor)>,
    waiting: VecDeque<Waiting<T>>,
    /// The number and the time of the latest frame.
    latest: Option<(i64, f64)>,
    ended: bool,
}

impl<T> Joiner<T> {
    /// Each sensor comes with the index of its source.
    pub fn new(sensors: Vec<(usize, Sensor)>) -> Self {
        Self { sensors, waiting: VecDeque::new(), latest: None, ended: false }
    }

    /// Takes a message of the source with this index, if that is one of the sensors.
    pub fn reading(&mut self, source: usize, message: &Message) {
        self.sensors.iter_mut().filter(|(index, _)| *index == source).for_each(|(_, sensor)| sensor.take(message));
    }

    /// Takes a frame, which has this number and this time.
    pub fn frame(&mut self, stamp: (i64, f64), item: T) {
        self.latest = Some(stamp);
        self.sensors.iter_mut().for_each(|(_, sensor)| sensor.idle += 1);
        self.waiting.push_back(Waiting {
            stamp,
            item,
            values: self.sensors.iter().map(|(_, sensor)| sensor.at(stamp)).collect(),
        });
    }

    /// Takes something that has to keep its place among the frames, and needs no readings.
    pub fn between_frames(&mut self, item: T) {
        self.waiting.push_back(Waiting { stamp: (0, f64::NAN), item, values: Vec::new() });
    }

    /// Tares the sensor that has this channel.
    pub fn tare(&mut self, channel: &str, readings: usize) {
        self.sensors.iter_mut().for_each(|(_, sensor)| sensor.calibrator.tare(channel, readings));
    }

    /// If the latest frame's count or time is before all readings of a sensor, or far after: the index of its source,
    /// and by how much its latest reading is ahead.
    pub fn mismatch(&self) -> Option<(usize, f64)> {
        self.sensors
            .iter()
            .filter(|(_, sensor)| sensor.join.by != JoinBy::Arrival && sensor.idle < MOST_WAITING)
            .find_map(|(index, sensor)| {
                let (stamp, (latest, _)) = (self.latest?, sensor.readings.back()?);
                let moment = sensor.moment(stamp, sensor.join.offset);
                let is_outside = moment < sensor.readings[0].0 || self.waiting.len() >= MOST_WAITING;
                is_outside.then_some((*index, latest - moment + sensor.join.offset))
            })
    }

    /// Says that no more readings will come.
    pub fn end(&mut self) {
        self.ended = true;
    }

    /// The next frame that is ready, and all sensors' values; NaN where there are none.
    pub fn pop(&mut self) -> Option<(T, Vec<f32>)> {
        let (overdue, first) = (self.ended || self.waiting.len() > MOST_WAITING, self.waiting.front_mut()?);
        for (values, (_, sensor)) in first.values.iter_mut().zip(&self.sensors).filter(|(values, _)| values.is_none()) {
            *values = sensor.at(first.stamp).or_else(|| overdue.then(|| vec![f32::NAN; sensor.channels]));
        }
        let ready = self.waiting.pop_front_if(|first| first.values.iter().all(Option::is_some))?;
        Some((ready.item, ready.values.into_iter().flatten().flatten().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Field;

    /// Each event is a frame or a reading, with its number; times are a tenth of that, and a reading is its number.
    fn join(join: Join, counter_bits: Option<u8>, events: impl IntoIterator<Item = (bool, i64)>) -> Vec<f32> {
        let (mut joiner, mut joined) =
            (Joiner::new(vec![(1, Sensor::new(join, &["lift".into()], None, counter_bits).unwrap())]), Vec::new());
        for (is_frame, number) in events {
            let sent = counter_bits.map_or(number, |bits| number % (1 << bits));
            match is_frame {
                true => joiner.frame((number, number as f64 / 10.0), ()),
                false => joiner.reading(
                    1,
                    &Message::from_field(Field::from_elem((1, 1, 1), number as f32).view(), sent, number as f64 / 10.0)
                        .unwrap(),
                ),
            }
            joined.extend(std::iter::from_fn(|| joiner.pop()).flat_map(|((), values)| values));
        }
        joiner.end();
        joined.extend(std::iter::from_fn(|| joiner.pop()).flat_map(|((), values)| values));
        joined.into_iter().map(|value| if value.is_nan() { -1.0 } else { value }).collect()
    }

    /// Frames one by one, and after every sixth its readings in a clump.
    fn clumped(frames: i64) -> impl Iterator<Item = (bool, i64)> {
        (0..frames / 6).flat_map(|clump| {
            [true, false]
                .into_iter()
                .flat_map(move |is_frame| (6 * clump..6 * clump + 6).map(move |number| (is_frame, number)))
        })
    }

    #[test]
    fn clumps_are_joined_exactly_on_a_counter_that_wraps_and_roughly_by_arrival() {
        assert!(
            join(Join { by: JoinBy::Counter, offset: 0.0 }, Some(8), clumped(600))
                .into_iter()
                .eq((0..600).map(|number| number as f32))
        );
        assert_eq!(join(Join { by: JoinBy::Arrival, offset: 0.0 }, None, clumped(12))[5..8], [-1.0, 5.0, 5.0]);
    }

    #[test]
    fn between_readings_values_are_interpolated_but_not_across_a_pause() {
        let events = [(false, 0), (false, 4), (true, 1), (true, 5), (false, 20), (true, 21)];
        assert_eq!(join(Join { by: JoinBy::Time, offset: 0.1 }, None, events), [2.0, -1.0, -1.0]);
    }

    #[test]
    fn a_dead_sensor_holds_only_so_many_frames() {
        let mut joiner = Joiner::new(vec![(
            1,
            Sensor::new(Join { by: JoinBy::Counter, offset: 0.0 }, &["lift".into()], None, None).unwrap(),
        )]);
        let popped = (0..1000).filter_map(|number| (joiner.frame((number, 0.0), ()), joiner.pop()).1).count();
        assert_eq!(popped, 1000 - MOST_WAITING);
    }
}
