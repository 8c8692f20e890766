//! From messages as they arrive to frames as a model takes them: in order, thinned to its time step,
//! calibrated, and with each sensor that it uses as a further channel.

use ndarray::Axis;

use super::Binding;
use crate::calibration::{Calibrated, Calibrator};
use crate::drift::Received;
use crate::frame::{Break, Delivered, Field, SequenceCounts, Sequencer};
use crate::wire::{BadMessage, Message, SampleType};

/// One stream's way to the model. Training and monitoring both go by it.
pub struct Feeder {
    sequencer: Sequencer<(Message, u32, Vec<f32>)>,
    calibrator: Calibrator,
    channels: usize,
    sensors: Vec<usize>,
    keep_every: i64,
    /// The remainder of the numbers that are kept.
    phase: i64,
    /// The number given to the last frame, unless the count has begun anew since.
    last: Option<i64>,
}

impl Feeder {
    /// For a stream that has not begun.
    pub fn new(binding: &Binding) -> Self {
        let Binding { calibrator, channels, keep_every, counter_bits, .. } = binding;
        Self {
            sensors: binding.sensors.clone(),
            ..Self::without_sensors(calibrator.clone(), *channels, *keep_every, *counter_bits)
        }
    }

    /// The same where there is no model to bind to.
    pub fn without_sensors(
        calibrator: Calibrator,
        channels: usize,
        keep_every: usize,
        counter_bits: Option<u8>,
    ) -> Self {
        Self {
            sequencer: Sequencer::new(counter_bits),
            calibrator,
            channels,
            sensors: Vec::new(),
            keep_every: keep_every.try_into().unwrap_or(i64::MAX),
            phase: 0,
            last: None,
        }
    }

    /// Tares this channel, if it is one of the stream's own.
    pub fn tare(&mut self, channel: &str, readings: usize) {
        self.calibrator.tare(channel, readings);
    }

    /// Takes a frame and the values of the stream's sensors, unless it has the wrong shape.
    pub fn push(&mut self, message: Message, sensors: &[f32]) -> Result<(), BadMessage> {
        message.layout().fits(self.channels, Some(self.calibrator.raw))?;
        let (used, fingerprint) =
            (self.sensors.iter().map(|&index| sensors.get(index).copied().unwrap_or(f32::NAN)), message.fingerprint());
        self.sequencer.push(message.number(), fingerprint, (message, fingerprint, used.collect()));
        Ok(())
    }

    /// Stops waiting for missing frames.
    pub fn flush(&mut self) {
        self.sequencer.flush();
    }

    /// The faults in the numbering of the messages.
    pub fn counts(&self) -> SequenceCounts {
        self.sequencer.counts()
    }

    /// The next frame. Where only every n-th is kept, its number is the message's over n.
    pub fn pop(&mut self) -> Option<Delivered<Received>> {
        let Delivered { number, item: (message, fingerprint, sensors), .. } = loop {
            let frame = self.sequencer.pop()?;
            if frame.after == Break::Restart {
                (self.phase, self.last) = (frame.number.rem_euclid(self.keep_every), None);
            }
            if frame.number.rem_euclid(self.keep_every) == self.phase {
                break frame;
            }
        };
        let number = number.div_euclid(self.keep_every);
        let after = match self.last.replace(number) {
            None => Break::Restart,
            Some(last) if last.wrapping_add(1) == number => Break::None,
            Some(_) => Break::Gap,
        };
        let Calibrated { mut field, arrived } = self.calibrator.apply(&message);
        for value in sensors {
            let plane = Field::from_elem((1, field.dim().1, field.dim().2), value);
            field.append(Axis(0), plane.view()).expect("the planes are alike");
        }
        let counts = !matches!(message.layout().sample, SampleType::F32 | SampleType::F64);
        Some(Delivered { number, after, item: Received { field, fingerprint, counts, arrived } })
    }
}
