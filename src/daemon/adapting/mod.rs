//! The rig file's `[adapt]`: the corrector, swapping networks, and fine-tuning in the background.

mod material;
mod roster;
mod trainer;
mod tuner;

use serde::Deserialize;

use crate::adapt::Options;
use crate::error::{Result, bail};
pub(super) use roster::Roster;
pub(super) use trainer::Trainer;
pub(super) use tuner::{Progress, Tuner};

const MOST_FRAMES: usize = 1_000_000;

/// The keys of `[adapt]`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Adapt {
    pub(super) enabled: bool,
    corrector: bool,
    coverage: f32,
    /// Whether to fine-tune in the background.
    pub fine_tune: bool,
    frames: usize,
    updates: usize,
}

impl Default for Adapt {
    fn default() -> Self {
        let Options { corrects, coverage } = Options::default();
        Self { enabled: true, corrector: corrects, coverage, fine_tune: true, frames: 1000, updates: 600 }
    }
}

impl Adapt {
    pub(super) fn validate(&self) -> Result<()> {
        if !(0.5..=0.999).contains(&self.coverage) {
            bail!("`coverage` is {}, and must be a share from 0.5 to 0.999, such as 0.9 for 90 %", self.coverage);
        } else if !(100..=MOST_FRAMES).contains(&self.frames) {
            bail!("`frames` is {}, and must be from 100 to {MOST_FRAMES}", self.frames);
        } else if self.updates == 0 {
            bail!("`updates` must be at least 1");
        }
        Ok(())
    }

    pub(super) fn options(&self) -> Options {
        Options { corrects: self.corrector, coverage: self.coverage }
    }
}
