//! Keeping only the frames around alerts. Everything waits here, so that the recording keeps the order of arrival.

use std::collections::VecDeque;
use std::time::Duration;

use super::Entry;
use crate::event::Event;

/// Beyond this, the oldest entries wait no longer.
const MAX_BYTES: usize = 1 << 30;
/// What an entry costs besides its payload.
const OVERHEAD_BYTES: usize = 256;

pub(super) struct Delay {
    /// In nanoseconds, like the entries' times.
    span: u64,
    waiting: VecDeque<(Entry, u64)>,
    bytes: usize,
    wanted_until: u64,
}

impl Delay {
    pub fn new(span: Duration) -> Self {
        Self { span: span.as_nanos() as u64, waiting: VecDeque::new(), bytes: 0, wanted_until: 0 }
    }

    pub fn push(&mut self, entry: Entry, time: u64) {
        if matches!(&entry, Entry::Event(encoded) if matches!(encoded.event, Event::Alert(_) | Event::Control(_))) {
            self.wanted_until = time + self.span;
        }
        self.bytes += entry.bytes() + OVERHEAD_BYTES;
        self.waiting.push_back((entry, time));
    }

    /// The oldest entry, its time and whether it is wanted, once no later alert could change that.
    pub fn pop(&mut self, is_over: bool) -> Option<(Entry, u64, bool)> {
        let (now, must_go) = (self.waiting.back()?.1, is_over || self.bytes > MAX_BYTES);
        let is_due = |time: u64| must_go || time <= self.wanted_until || time + self.span < now;
        let (entry, time) = self.waiting.pop_front_if(|(_, time)| is_due(*time))?;
        self.bytes -= entry.bytes() + OVERHEAD_BYTES;
        let is_wanted = time <= self.wanted_until || !matches!(entry, Entry::Frame { .. });
        Some((entry, time, is_wanted))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::alert::{AlertKind, Latch};
    use crate::frame::Field;
    use crate::wire::Message;

    #[test]
    fn only_the_frames_near_an_alert_are_wanted_and_the_order_stays() {
        let message = Arc::new(Message::from_field(Field::zeros((1, 1, 1)).view(), 0, 0.0).unwrap());
        let alert = Latch::default().update(AlertKind::Lag, None, Some("slow".into()), "").unwrap();
        let (mut delay, mut seen) = (Delay::new(Duration::from_nanos(10)), Vec::new());
        for time in 100..200 {
            delay.push(Entry::Frame { source: 0, rejected: false, message: message.clone() }, time);
            seen.extend(std::iter::from_fn(|| delay.pop(time == 199)));
            if time == 150 {
                delay.push(Entry::Event(Arc::new(Event::Alert(alert.clone()).encode())), time);
            }
        }
        assert!(seen.len() == 101 && seen.is_sorted_by_key(|(_, time, _)| *time));
        let wanted = seen.iter().filter(|(entry, _, is_wanted)| *is_wanted && entry.frames() == 1);
        assert!(wanted.map(|(_, time, _)| *time).eq(140..=160));
    }
}
