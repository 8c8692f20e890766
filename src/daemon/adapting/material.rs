//! Which parts of a recording are fit to train on.

use std::collections::VecDeque;
use std::ops::Range;

/// The latest stretches of the recorder's clock in which no frame was in doubt.
pub(super) struct Material {
    most_frames: u64,
    /// Each with its frames. Neighbours that touch are joined only when they are handed out.
    pieces: VecDeque<(Range<u64>, u64)>,
    /// The latest piece is kept back until the next one is sound too, since an alert comes after its cause.
    unconfirmed: Option<(Range<u64>, u64)>,
    /// Where the next piece begins, and the count of frames there.
    mark: (u64, u64),
    /// Frames that no training has had yet.
    pub fresh: u64,
}

impl Material {
    pub fn new(most_frames: u64) -> Self {
        Self { most_frames, pieces: VecDeque::new(), unconfirmed: None, mark: (0, 0), fresh: 0 }
    }

    /// Takes the clock, the count of frames so far, and whether all since the last call were sound.
    pub fn advance(&mut self, now: u64, frames: u64, is_sound: bool) {
        if is_sound && frames == self.mark.1 {
            return;
        }
        let (since, before) = std::mem::replace(&mut self.mark, (now, frames));
        let earlier = std::mem::replace(&mut self.unconfirmed, is_sound.then(|| (since..now, frames - before)));
        if let Some(piece) = earlier.filter(|_| is_sound) {
            self.fresh += piece.1;
            self.pieces.push_back(piece);
            let mut total = self.frames();
            while let Some((_, frames)) = self.pieces.pop_front_if(|(_, frames)| total - *frames >= self.most_frames) {
                total -= frames;
            }
        }
    }

    pub fn frames(&self) -> u64 {
        self.pieces.iter().map(|(_, frames)| frames).sum()
    }

    pub fn spans(&self) -> Vec<Range<u64>> {
        let mut spans: Vec<Range<u64>> = Vec::new();
        for (piece, _) in &self.pieces {
            match spans.last_mut().filter(|last| last.end == piece.start) {
                Some(last) => last.end = piece.end,
                None => spans.push(piece.clone()),
            }
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_takes_the_frames_before_it_out_too_and_old_frames_go() {
        let mut material = Material::new(50);
        (1..=12).for_each(|tick| material.advance(tick, 10 * tick, tick != 8));
        assert_eq!((material.spans(), material.frames(), material.fresh), (vec![4..6, 8..11], 50, 90));
    }
}
