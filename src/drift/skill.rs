//! Whether the model is any better than repeating the last frame. This needs no baseline.

use crate::metrics::Errors;

/// How many forecast lengths of worse windows it takes, and of better ones to recover.
const PATIENCE: f64 = 8.0;
/// To count towards recovery, the model's RMSE has to be under this share of the last frame's.
const CLEARLY_BETTER: f64 = 0.95;

/// Follows the windows.
pub struct Skill {
    /// What one window adds.
    step: f64,
    /// From 0 to 1.
    doubt: f64,
    lost: bool,
    /// The model's and the last frame's, while there has been doubt.
    summed_squares: [f64; 2],
}

impl Skill {
    /// For forecasts of `leads` frames, `stride` apart.
    pub fn new(leads: usize, stride: usize) -> Self {
        Self {
            step: (stride as f64 / leads as f64).min(1.0) / PATIENCE,
            doubt: 0.0,
            lost: false,
            summed_squares: [0.0; 2],
        }
    }

    /// Takes the next window. Says what is wrong, for as long as something is.
    pub fn observe(&mut self, errors: &Errors) -> Option<String> {
        if let Some((own, last_frame)) = errors.rmse.zip(errors.persistence_rmse) {
            let steps = match self.lost {
                _ if own > last_frame => 1.0,
                false => -2.0,
                true if own < CLEARLY_BETTER * last_frame => -1.0,
                true => 0.0,
            };
            self.doubt = (self.doubt + steps * self.step).clamp(0.0, 1.0);
            self.lost = self.doubt == 1.0 || self.lost && self.doubt > 0.0;
            let [own, last_frame] =
                [self.summed_squares[0] + own * own, self.summed_squares[1] + last_frame * last_frame];
            self.summed_squares = if self.doubt > 0.0 { [own, last_frame] } else { [0.0; 2] };
        }
        self.lost.then(|| {
            let ratio = (self.summed_squares[0] / self.summed_squares[1]).sqrt();
            format!(
                "the model's RMSE is {ratio:.2} times that of repeating the last frame; check the units, axes and frame \
                 rate, or fine-tune it with `wakecast train --from`"
            )
        })
    }
}
