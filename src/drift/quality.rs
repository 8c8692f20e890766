//! Whether a frame is a sound measurement. This needs no model.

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
    /// The cells that the median test took out.
    pub rejected: usize,
}

/// What was found in one frame.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quality {
    /// Whether forecasts from it and against it say nothing about the model.
    pub unsound: bool,
    /// The share of the cells that arrived missing, and were there in the frame before.
    pub dropouts: f64,
}

/// Follows the frames of one source.
pub struct Inspector {
    /// The channels to look at.
    channels: Vec<usize>,
    least_valid: f64,
    memory: u64,
    /// Whether each cell has ever been valid, which a body's cells have not, and whether it was last time.
    seen: Vec<u8>,
    valid: Vec<u8>,
    fingerprint: Option<u32>,
    frames: u64,
    /// When the latest unsound frames came.
    recurrences: VecDeque<u64>,
    fault: Option<String>,
}

impl Inspector {
    /// A window and its forecast `span` so many frames.
    pub fn new(channels: Vec<usize>, least_valid: f64, span: usize) -> Self {
        let (seen, valid, recurrences) = Default::default();
        let memory = (MEMORY * span.max(10)) as u64;
        Self { channels, least_valid, memory, seen, valid, fingerprint: None, frames: 0, recurrences, fault: None }
    }

    /// What keeps going wrong, for as long as it does.
    pub fn fault(&self) -> Option<&String> {
        self.fault.as_ref()
    }

    /// Takes the next frame.
    pub fn inspect(&mut self, frame: &Received) -> Quality {
        let (valid, seen, dropped) = self.count_valid(&frame.field);
        let repeated = self.fingerprint.replace(frame.fingerprint) == Some(frame.fingerprint);
        let is_picture = self.seen.len() / self.channels.len() >= LEAST_CELLS;
        let fault = if (valid as f64) < self.least_valid * seen as f64 || valid == 0 {
            let share = 100.0 * valid as f64 / seen.max(1) as f64;
            Some(format!("only {share:.0} % of the cells outside the mask are valid; check the seeding and the light"))
        } else if !is_picture {
            None
        } else if repeated {
            Some(
                "the same picture comes again and again under new numbers; the camera or its software has frozen"
                    .into(),
            )
        } else {
            self.channels.iter().find_map(|&channel| picture_fault(frame, channel))
        };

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
        let dropped = dropped as f64 - (frame.rejected * self.channels.len()) as f64;
        Quality { unsound, dropouts: dropped / seen.max(1) as f64 }
    }

    /// The values that are valid, that have ever been, and that were in the last frame but are not now.
    fn count_valid(&mut self, field: &Field) -> (u32, u32, u32) {
        let cells = field.len() / field.dim().0;
        [&mut self.seen, &mut self.valid].into_iter().for_each(|flags| flags.resize(cells * self.channels.len(), 0));
        let mut counts = (0, 0, 0);
        for ((&channel, seen), before) in
            self.channels.iter().zip(self.seen.chunks_mut(cells)).zip(self.valid.chunks_mut(cells))
        {
            let values = plane(field, channel);
            counts = vectorised!({
                let mut counts = counts;
                for ((value, seen), before) in values.iter().zip(seen).zip(before) {
                    let valid = u8::from(!value.is_nan());
                    *seen |= valid;
                    counts = (
                        counts.0 + u32::from(valid),
                        counts.1 + u32::from(*seen),
                        counts.2 + u32::from(*before & !valid),
                    );
                    *before = valid;
                }
                counts
            });
        }
        counts
    }
}

/// Spikes, or saturation.
fn picture_fault(frame: &Received, channel: usize) -> Option<String> {
    let (values, columns) = (plane(&frame.field, channel), frame.field.dim().2);
    let many = |count: usize, share: f64| count > 3 && count as f64 > share * values.len() as f64;
    let percent = |count: usize| 100.0 * count as f64 / values.len() as f64;
    let step = (values.len() / RANGE_SAMPLES) | 1;
    let mut sample: Vec<_> = values.iter().step_by(step).copied().filter(|value| !value.is_nan()).collect();
    sample.sort_unstable_by(f32::total_cmp);
    let margin = sample.len().div_ceil(20);
    let range = sample.get(sample.len().checked_sub(margin + 1)?)? - sample.get(margin)?;
    if frame.counts {
        let (least, most) = values
            .iter()
            .fold((f32::INFINITY, f32::NEG_INFINITY), |(least, most), &value| (least.min(value), most.max(value)));
        let saturated = values.iter().filter(|&&value| value == most).count();
        // A dark picture has few levels, and many cells at each.
        let is_ceiling =
            frame.field.iter().any(|value| *value != most) && sample.chunk_by(|a, b| a == b).count() > LEAST_CELLS;
        if many(saturated, MOST_SATURATED) && (is_ceiling || least == most && most > 0.0) {
            return Some(format!(
                "{:.0} % of the pixels are saturated; lower the gain or the exposure",
                percent(saturated)
            ));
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
