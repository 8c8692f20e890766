//! Puts arriving frames in order, and tells losses, repeats and restarts apart.
//!
//! The outcome depends on the order of arrival alone, so a replay decides as the live run did.
//! Every frame pushed is delivered, counted as duplicated, or counted as stray.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::Serialize;

/// How many places late a frame may arrive, and still be put back.
const REORDER_DEPTH: usize = 8;

/// How many frames back a repeat is recognised by its content.
const REPEAT_DEPTH: usize = 256;

/// A longer jump is a new counter: this many frames are six days at 4 kHz.
const LONGEST_GAP: i128 = 1 << 31;

/// What lies between a frame and the one delivered before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Break {
    /// Nothing: the frames are consecutive.
    None,
    /// Lost frames.
    Gap,
    /// The counter began anew, so earlier numbers say nothing about this frame.
    Restart,
}

/// A frame in its place.
#[derive(Debug)]
pub struct Delivered<T> {
    /// The frame number, with wraps unrolled.
    pub number: i64,
    /// What precedes the frame. The very first frame follows a [`Break::Restart`].
    pub after: Break,
    /// The frame.
    pub item: T,
}

/// What went wrong with a stream's numbering.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct SequenceCounts {
    /// Numbers that never arrived.
    pub frames_lost: u64,
    /// Frames dropped because their number had been delivered.
    pub frames_duplicated: u64,
    /// Frames that arrived after a later one, and were put back in order.
    pub frames_reordered: u64,
    /// Frames dropped because they came too late to be put back, or had a lone wild number.
    pub frames_stray: u64,
    /// Times that the counter began anew.
    pub restarts: u64,
}

impl std::ops::AddAssign for SequenceCounts {
    fn add_assign(&mut self, other: Self) {
        self.frames_lost += other.frames_lost;
        self.frames_duplicated += other.frames_duplicated;
        self.frames_reordered += other.frames_reordered;
        self.frames_stray += other.frames_stray;
        self.restarts += other.restarts;
    }
}

struct Arrival<T> {
    /// Wider than a frame number, so that no sum or difference of two overflows.
    number: i128,
    fingerprint: u32,
    serial: u64,
    item: T,
}

/// Orders one source's frames.
pub struct Sequencer<T> {
    counter_bits: Option<u8>,
    expected: Option<i128>,
    /// The first number of this count.
    origin: i128,
    /// When the latest frame to be delivered arrived.
    delivered_serial: u64,
    /// Frames beyond a hole that may yet be filled.
    held: BTreeMap<i128, Arrival<T>>,
    /// A frame from the past. The next arrival tells whether it starts a new count.
    suspect: Option<Arrival<T>>,
    recent: VecDeque<(i128, u32)>,
    gaps: VecDeque<Range<i128>>,
    ready: VecDeque<Delivered<T>>,
    arrivals: u64,
    counts: SequenceCounts,
}

impl<T> Sequencer<T> {
    /// `counter_bits` declares a counter that wraps, such as 16 for one that returns to 0 after 65535.
    pub fn new(counter_bits: Option<u8>) -> Self {
        Self {
            counter_bits,
            expected: None,
            origin: 0,
            delivered_serial: 0,
            held: BTreeMap::new(),
            suspect: None,
            recent: VecDeque::new(),
            gaps: VecDeque::new(),
            ready: VecDeque::new(),
            arrivals: 0,
            counts: SequenceCounts::default(),
        }
    }

    /// The faults so far.
    pub fn counts(&self) -> SequenceCounts {
        self.counts
    }

    /// Takes a frame. Its `fingerprint` tells a repeat from a new frame under an old number.
    pub fn push(&mut self, number: i64, fingerprint: u32, item: T) {
        self.arrivals += 1;
        let sent = i128::from(number);
        if let Some(suspect) = self.suspect.take() {
            if self.confirms_restart(&suspect, sent, fingerprint) {
                self.counts.restarts += 1;
                self.restart(suspect);
            } else {
                self.discard(&suspect);
            }
        }
        let mut arrival = Arrival { number: sent, fingerprint, serial: self.arrivals, item };
        let Some(expected) = self.expected else {
            return self.restart(arrival);
        };
        let ahead = self.distance(expected, sent);
        let unrolled = expected + ahead;
        // A file that is played again repeats itself too, but from its start.
        let from_the_top = unrolled == self.origin && ahead < -(REORDER_DEPTH as i128);
        let repeated = ahead < 0 && !from_the_top && self.recent.contains(&(unrolled, fingerprint));
        if repeated || self.held.contains_key(&unrolled) {
            self.counts.frames_duplicated += 1;
        } else if self.gaps.iter().any(|gap| gap.contains(&unrolled)) {
            self.discard(&arrival);
        } else if !(0..LONGEST_GAP).contains(&ahead) {
            self.suspect = Some(arrival);
        } else {
            arrival.number = unrolled;
            self.hold(arrival);
        }
    }

    /// Stops waiting for missing frames, at the end of a stream.
    pub fn flush(&mut self) {
        if let Some(suspect) = self.suspect.take() {
            self.discard(&suspect);
        }
        self.drop_overtaken(self.delivered_serial);
        self.release(0);
    }

    /// The next frame whose place is settled.
    pub fn pop(&mut self) -> Option<Delivered<T>> {
        self.ready.pop_front()
    }

    /// `to - from`, by the shorter way round if the counter wraps.
    fn distance(&self, from: i128, to: i128) -> i128 {
        match self.counter_bits {
            Some(bits) => {
                let period = 1i128 << bits.min(64);
                (to - from + period / 2).rem_euclid(period) - period / 2
            }
            None => to - from,
        }
    }

    fn confirms_restart(&self, suspect: &Arrival<T>, sent: i128, fingerprint: u32) -> bool {
        let past_old = self.distance(self.expected.unwrap_or_default(), sent);
        let past_suspect = self.distance(suspect.number, sent);
        let (follows_old, follows_suspect) =
            ((0..LONGEST_GAP).contains(&past_old), (1..LONGEST_GAP).contains(&past_suspect));
        // A frame may also overtake the first of the new count.
        let swapped = (-(REORDER_DEPTH as i128)..0).contains(&past_suspect);
        // With a counter that is stuck, each new frame is a stretch of its own.
        let stuck = past_suspect == 0 && fingerprint != suspect.fingerprint;
        !follows_old && (follows_suspect || swapped || stuck)
    }

    fn discard(&mut self, frame: &Arrival<T>) {
        let expected = self.expected.unwrap_or_default();
        let number = expected + self.distance(expected, frame.number);
        if let Some(index) = self.gaps.iter().position(|gap| gap.contains(&number)) {
            // It came after all. Splitting the gap keeps a repeat from being forgiven twice.
            let end = std::mem::replace(&mut self.gaps[index].end, number);
            self.remember_gap(number + 1..end);
            self.counts.frames_lost -= 1;
            self.counts.frames_stray += 1;
        } else if (0..LONGEST_GAP).contains(&(expected - number)) {
            self.counts.frames_duplicated += 1;
        } else {
            self.counts.frames_stray += 1;
        }
    }

    fn restart(&mut self, first: Arrival<T>) {
        self.release(0);
        self.origin = first.number;
        self.recent.clear();
        self.gaps.clear();
        self.deliver(first, Break::Restart);
    }

    fn hold(&mut self, arrival: Arrival<T>) {
        let (number, now) = (arrival.number, arrival.serial);
        if self.held.range(number..).next().is_some_and(|(&later, _)| later - number <= REORDER_DEPTH as i128) {
            self.counts.frames_reordered += 1;
        }
        self.held.insert(number, arrival);
        self.release(REORDER_DEPTH);
        self.drop_overtaken(now.saturating_sub(4 * REORDER_DEPTH as u64));
    }

    /// Drops frames far ahead that arrived before `serial`: the stream has gone on without reaching
    /// them, so their numbers were wrong.
    fn drop_overtaken(&mut self, serial: u64) {
        let (before, near) = (self.held.len(), self.expected.unwrap_or_default() + REORDER_DEPTH as i128);
        self.held.retain(|&number, frame| number <= near || frame.serial >= serial.min(self.delivered_serial));
        self.counts.frames_stray += (before - self.held.len()) as u64;
    }

    /// Delivers held frames while they are due, or while more than `keep` are waiting.
    fn release(&mut self, keep: usize) {
        loop {
            let overfull = self.held.len() > keep;
            let (Some(first), Some(expected)) = (self.held.first_entry(), self.expected) else { return };
            let missing = expected..*first.key();
            if missing.is_empty() {
                let arrival = first.remove();
                self.deliver(arrival, Break::None);
            } else if overfull {
                let arrival = first.remove();
                self.counts.frames_lost += (missing.end - missing.start) as u64;
                self.remember_gap(missing);
                self.deliver(arrival, Break::Gap);
            } else {
                return;
            }
        }
    }

    fn remember_gap(&mut self, gap: Range<i128>) {
        if self.gaps.len() == 4 * REORDER_DEPTH {
            self.gaps.pop_front();
        }
        self.gaps.push_back(gap);
    }

    fn deliver(&mut self, arrival: Arrival<T>, after: Break) {
        self.delivered_serial = arrival.serial;
        if self.recent.len() == REPEAT_DEPTH {
            self.recent.pop_front();
        }
        self.recent.push_back((arrival.number, arrival.fingerprint));
        self.expected = Some(arrival.number + 1);
        self.ready.push_back(Delivered { number: arrival.number as i64, after, item: arrival.item });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The gap-free stretches, as (first, last), of frames whose content follows from their number.
    fn order(bits: Option<u8>, numbers: impl IntoIterator<Item = i64>) -> (Vec<(i64, i64)>, SequenceCounts) {
        order_frames(bits, numbers.into_iter().map(|number| (number, number as u32)))
    }

    fn order_frames(
        bits: Option<u8>,
        frames: impl IntoIterator<Item = (i64, u32)>,
    ) -> (Vec<(i64, i64)>, SequenceCounts) {
        let mut sequencer = Sequencer::new(bits);
        for (number, fingerprint) in frames {
            sequencer.push(number, fingerprint, ());
            assert!(sequencer.held.len() <= REORDER_DEPTH);
        }
        sequencer.flush();
        let mut stretches: Vec<(i64, i64)> = Vec::new();
        while let Some(frame) = sequencer.pop() {
            match stretches.last_mut().filter(|_| frame.after == Break::None) {
                Some((_, last)) => {
                    assert_eq!(frame.number, last.wrapping_add(1));
                    *last = frame.number;
                }
                None => stretches.push((frame.number, frame.number)),
            }
        }
        (stretches, sequencer.counts())
    }

    #[test]
    fn swapped_frames_are_put_back_and_repeats_dropped() {
        let (stretches, counts) = order(None, [-2, -1, 1, 0, 2, 2, 3, 1, 4]);
        assert_eq!(stretches, [(-2, 4)]);
        assert_eq!(counts, SequenceCounts { frames_reordered: 1, frames_duplicated: 2, ..Default::default() });
    }

    #[test]
    fn a_frame_too_late_for_its_place_is_stray_and_not_lost() {
        let (stretches, counts) = order(None, (0..5).chain(7..40).chain([5, 40, 5, 41]));
        assert_eq!(stretches, [(0, 4), (7, 41)]);
        assert_eq!((counts.frames_lost, counts.frames_stray, counts.frames_duplicated), (1, 1, 1));
    }

    #[test]
    fn a_counter_that_returns_to_zero_starts_a_new_stretch() {
        let (stretches, counts) = order(None, (4990..=5000).chain(0..20));
        assert_eq!(stretches, [(4990, 5000), (0, 19)]);
        assert_eq!(counts, SequenceCounts { restarts: 1, ..Default::default() });
    }

    #[test]
    fn a_restart_after_a_few_frames_is_told_by_their_content() {
        let (stretches, _) = order_frames(None, (0..4).map(|n| (n, 1)).chain((0..10).map(|n| (n, 2))));
        assert_eq!(stretches, [(0, 3), (0, 9)]);
    }

    #[test]
    fn several_late_or_repeated_frames_are_no_restart() {
        let (stretches, counts) = order(None, (0..100).chain(102..115).chain([100, 101, 80, 81]).chain(115..200));
        assert_eq!(stretches, [(0, 99), (102, 199)]);
        assert_eq!(counts, SequenceCounts { frames_stray: 2, frames_duplicated: 2, ..Default::default() });
    }

    #[test]
    fn a_file_played_again_is_a_restart_and_a_stuck_counter_drops_nothing_but_its_last() {
        assert_eq!(order(None, (0..40).chain(0..40)).0, [(0, 39), (0, 39)]);
        assert_eq!(order_frames(None, (0..10).map(|content| (0, content))).0.len(), 9);
    }

    #[test]
    fn a_declared_wrap_is_unrolled() {
        let (stretches, counts) = order(Some(16), (65530..65550).map(|number| number % 65536));
        assert_eq!((stretches, counts), (vec![(65530, 65549)], SequenceCounts::default()));
    }

    #[test]
    fn one_wild_number_breaks_nothing() {
        for wild in [1_000_000, i64::MAX, i64::MIN] {
            let (stretches, counts) =
                order(None, (0..10).chain([wild]).chain(10..60).chain([wild - wild.signum()]).chain(60..62));
            assert_eq!(stretches, [(0, 61)]);
            assert_eq!(counts, SequenceCounts { frames_stray: 2, ..Default::default() });
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn every_frame_is_delivered_or_counted(
            numbers in prop::collection::vec(prop_oneof![8 => -5..60i64, 1 => any::<i64>()], 0..200),
            bits in prop::option::of(4..=32u8),
        ) {
            let (stretches, counts) = order(bits, numbers.iter().copied());
            let delivered: i64 = stretches.iter().map(|(first, last)| last.wrapping_sub(*first) + 1).sum();
            prop_assert_eq!(delivered as u64 + counts.frames_duplicated + counts.frames_stray, numbers.len() as u64);
        }
    }
}
