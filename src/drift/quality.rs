//! Whether a frame is a sound measurement.

use std::collections::VecDeque;

use crate::frame::{Field, plane};
use crate::kernels::vectorised;

/// A cell that stands out from its neighbours by this many times the picture's range is a spike...
const SPIKE: f32 = 1.0;
/// ...and by this many, one is enough to spoil a forecast.
const WILD: f32 = 5.0;
/// The share of the cells that may be spikes, or at a camera's ceiling.
const MOST_SPIKES: f64 = 0.01;
const MOST_SATURATED: f64 = 0.01;
/// Values this many times the model's, or this much smaller, are in another unit, or of another flow.
const SIZES: std::ops::RangeInclusive<f32> = 0.02..=30.0;
/// Smaller frames are rows of sensors, which may well repeat, and have no neighbours to speak of.
const LEAST_CELLS: usize = 16;
/// The range is taken from about this many cells.
const RANGE_SAMPLES: usize = 251;
/// An episode begins with this many unsound frames within `MEMORY` spans, and ends after as long without one.
const RECURRENCES: usize = 5;
const MEMORY: usize = 5;

/// A calibrated frame, and what only its message and its calibration can tell.
pub struct Received {
    /// The values.
    pub field: Field,
    /// Of the raw samples.
    pub fingerprint: u32,
    /// Whether those were whole counts, which have a ceiling.
    pub counts: bool,
    /// Whether each measured cell had a value, before any test of ours.
    pub arrived: Vec<bool>,
}

/// What was found in one frame.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quality {
    /// Whether forecasts from it and against it say nothing about the model.
    pub unsound: bool,
    /// Whether it came while something kept going wrong.
    pub is_suspect: bool,
    /// The share of the cells that arrived missing, and were there in the frame before.
    pub dropouts: f64,
}

/// Follows the frames of one source.
pub struct Inspector {
    /// The channels to look at, and how large the model expects their values, if it says.
    channels: Vec<(usize, Option<f32>)>,
    least_valid: f64,
    memory: u64,
    /// Whether each value has ever been valid, which those in a body have not.
    seen: Vec<bool>,
    arrived: Vec<bool>,
    fingerprint: Option<u32>,
    frames: u64,
    /// When the latest unsound frames came.
    recurrences: VecDeque<u64>,
    fault: Option<String>,
}

impl Inspector {
    /// A window and its forecast `span` so many frames.
    pub fn new(channels: Vec<(usize, Option<f32>)>, least_valid: f64, span: usize) -> Self {
        let (seen, arrived, recurrences) = Default::default();
        let memory = (MEMORY * span.max(10)) as u64;
        Self { channels, least_valid, memory, seen, arrived, fingerprint: None, frames: 0, recurrences, fault: None }
    }

    /// What keeps going wrong, for as long as it does.
    pub fn fault(&self) -> Option<&String> {
        self.fault.as_ref()
    }

    /// Takes the next frame.
    pub fn inspect(&mut self, frame: &Received) -> Quality {
        let fault = self.fault_of(frame);
        self.frames += 1;
        while self.recurrences.pop_front_if(|&mut then| then + self.memory <= self.frames).is_some() {}
        let unsound = fault.is_some();
        if unsound {
            self.recurrences.push_back(self.frames);
        }
        match self.recurrences.len() {
            0 => self.fault = None,
            RECURRENCES.. => self.fault = self.fault.take().or(fault),
            _ => {}
        }
        let dropped: u32 =
            self.arrived.iter().zip(&frame.arrived).map(|(&before, &now)| u32::from(before & !now)).sum();
        self.arrived.clone_from(&frame.arrived);
        Quality { unsound, is_suspect: self.fault.is_some(), dropouts: f64::from(dropped) / frame.arrived.len() as f64 }
    }

    fn fault_of(&mut self, frame: &Received) -> Option<String> {
        let (valid, repeated) =
            (self.valid_share(&frame.field), self.fingerprint.replace(frame.fingerprint) == Some(frame.fingerprint));
        if valid == 0.0 {
            return Some("no cell is valid; check the seeding and the light".into());
        } else if valid < self.least_valid {
            return Some(format!(
                "only {} % of the cells outside the mask are valid; check the seeding and the light",
                (100.0 * valid).floor()
            ));
        }
        let samples: Vec<_> =
            self.channels.iter().map(|&(channel, _)| Sample::of(plane(&frame.field, channel))).collect();
        let sizes =
            samples.iter().zip(&self.channels).filter_map(|(sample, (_, usual))| Some(sample.size() / (*usual)?));
        // One small channel is no sign of anything, nor is a sensor that passes zero or a flame too small to be sampled.
        let is_picture = self.seen.len() / self.channels.len() >= LEAST_CELLS;
        let is_dark = || {
            self.channels.iter().all(|&(channel, usual)| {
                plane(&frame.field, channel)
                    .iter()
                    .all(|value| Some(value.abs() / SIZES.start()) < usual || value.is_nan())
            })
        };
        if let Some(size) =
            sizes.reduce(f32::max).filter(|size| size > SIZES.end() || size < SIZES.start() && is_picture && is_dark())
        {
            let how = if size > 1.0 { format!("about {size:.0} times") } else { "under a fiftieth of".into() };
            return Some(format!(
                "the values are {how} those that the model knows; are they in its units, and is the rig running?"
            ));
        } else if !is_picture {
            return None;
        } else if repeated {
            return Some(
                "the same picture comes again and again under new numbers; the camera or its software has frozen"
                    .into(),
            );
        }
        samples.iter().zip(&self.channels).find_map(|(sample, &(channel, _))| picture_fault(frame, channel, sample))
    }

    /// Among the values that have ever been valid, in the channel that has lost most.
    fn valid_share(&mut self, field: &Field) -> f64 {
        let cells = field.len() / field.dim().0;
        self.seen.resize(cells * self.channels.len(), false);
        let share = |(&(channel, _), seen): (&(usize, _), &mut [bool])| {
            let (mut valid, mut ever) = (0u32, 0u32);
            for (value, seen) in plane(field, channel).iter().zip(seen) {
                *seen |= !value.is_nan();
                (valid, ever) = (valid + u32::from(!value.is_nan()), ever + u32::from(*seen));
            }
            f64::from(valid) / f64::from(ever.max(1))
        };
        self.channels.iter().zip(self.seen.chunks_mut(cells)).map(share).fold(1.0, f64::min)
    }
}

/// Some of a plane's valid values in order, without the lowest and the highest twentieth.
struct Sample(Vec<f32>);

impl Sample {
    fn of(values: &[f32]) -> Self {
        let mut sample: Vec<_> = values
            .iter()
            .step_by((values.len() / RANGE_SAMPLES) | 1)
            .copied()
            .filter(|value| !value.is_nan())
            .collect();
        sample.sort_unstable_by(f32::total_cmp);
        let margin = (sample.len() + 10) / 20;
        Self(sample[margin..sample.len() - margin].to_vec())
    }

    fn ends(&self) -> (f32, f32) {
        self.0.first().copied().zip(self.0.last().copied()).unwrap_or_default()
    }

    fn range(&self) -> f32 {
        self.ends().1 - self.ends().0
    }

    fn size(&self) -> f32 {
        self.ends().0.abs().max(self.ends().1.abs())
    }
}

/// Saturation, or spikes.
fn picture_fault(frame: &Received, channel: usize, sample: &Sample) -> Option<String> {
    let (values, columns, range) = (plane(&frame.field, channel), frame.field.dim().2, sample.range());
    let many = |count: usize, share: f64| count > 3 && count as f64 > share * values.len() as f64;
    if frame.counts {
        let most = values.iter().fold(f32::NEG_INFINITY, |most, &value| most.max(value));
        let saturated = values.iter().filter(|&&value| value == most).count();
        // A dark picture has few levels, and many cells at each.
        let is_ceiling =
            sample.0.chunk_by(|a, b| a == b).count() > LEAST_CELLS || sample.ends().0 == most && most > 0.0;
        if is_ceiling && many(saturated, MOST_SATURATED) {
            let percent = 100.0 * saturated as f64 / values.len() as f64;
            return Some(format!("{percent:.0} % of the pixels are saturated; lower the gain or the exposure"));
        }
    }
    let [spikes, wild] = vectorised!(count_spikes(values, columns, [SPIKE * range, WILD * range]));
    (range > 0.0 && (wild > 0 || many(spikes, MOST_SPIKES))).then(|| {
        format!("frames keep coming with spikes, lately in {spikes} cells; a `[median_test]` in the calibration takes them out")
    })
}

/// For each limit, the cells that lie further than that above all four neighbours, or below them.
#[inline(always)]
fn count_spikes(values: &[f32], columns: usize, limits: [f32; 2]) -> [usize; 2] {
    // The first and the last row have one neighbour fewer, and borrow one from the far edge.
    let columns = if columns < values.len() { columns } else { 1 };
    let padded = [&values[values.len() - columns..], values, &values[..columns]].concat();
    let len = values.len();
    let [before, after, left, right] =
        [&padded[..len], &padded[2 * columns..][..len], &padded[columns - 1..][..len], &padded[columns + 1..][..len]];
    let mut counts = [0u32; 2];
    for cell in 0..len {
        // A missing neighbour is passed over, and with none the distance is NaN.
        let most = before[cell].max(after[cell]).max(left[cell].max(right[cell]));
        let least = before[cell].min(after[cell]).min(left[cell].min(right[cell]));
        let distance = (values[cell] - most).max(least - values[cell]);
        counts = [counts[0] + u32::from(distance > limits[0]), counts[1] + u32::from(distance > limits[1])];
    }
    counts.map(|count| count as usize)
}
