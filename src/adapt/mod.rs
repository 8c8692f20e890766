//! Making a better forecast of a network's, from the windows scored so far and without gradients.
//!
//! Four guesses at what the network misses are weighed at each lead by how well they would have done lately
//! (`blend`): each cell's running mean error, a linear forecast in the flow's strongest modes (`modes`), the last
//! frame, and the frozen network if another one serves. `spread` puts an interval around the result.
//!
//! Nothing here knows about time: the monitor decides what may be learnt before which forecast.

mod blend;
mod corrector;
mod modes;
mod spread;
mod tally;
mod trial;

pub use corrector::{Adapted, Corrector, Forecasts, Options, Place};
pub use tally::{AdaptedErrors, Tally};
pub use trial::{Trial, Verdict};

use ndarray::ArrayViewMutD;

/// What a part has learnt, by name. All of it is finite, and its shapes never change.
type State<'a> = Vec<(&'static str, ArrayViewMutD<'a, f32>)>;

#[inline(always)]
fn or_zero(value: f32) -> f32 {
    if value.is_nan() { 0.0 } else { value }
}
