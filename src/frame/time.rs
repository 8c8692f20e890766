//! Time steps.

/// Clocks and rounded times differ by less than this.
const TOLERANCE: f64 = 0.05;

/// Enough frames to tell a time step from.
pub const FRAMES_FOR_TIME_STEP: usize = 32;

/// The usual step between increasing times: their median difference.
pub fn time_step(times: &[f64]) -> Option<f64> {
    let mut steps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).filter(|step| step.is_finite()).collect();
    steps.sort_by(f64::total_cmp);
    steps.get(steps.len() / 2).copied().filter(|&step| step > 0.0)
}

/// Says so if a time step differs from a model's.
pub fn time_step_fault(found: Option<f64>, model: Option<f64>) -> Option<String> {
    let (found, model) = (found?, model?);
    ((found / model - 1.0).abs() > TOLERANCE)
        .then(|| format!("the frames are {found:.3e} s apart, but the model's {model:.3e} s"))
}

/// Frame numbers for stored frames that have only times. Where a steady clock jumps, frames are missing.
pub fn numbers_from_times(times: &[f64]) -> Option<Vec<i64>> {
    let dt = time_step(times)?;
    let steps: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]) / dt).collect();
    let steady = 10 * steps.iter().filter(|step| (*step - 1.0).abs() < 4.0 * TOLERANCE).count() >= 9 * steps.len();
    let later = steps.iter().scan(0, |number, step| {
        // A step back ends a stretch just as a gap does.
        *number += if *step < 0.0 { 2 } else { (step.round() as i64).clamp(1, 1 << 30) };
        Some(*number)
    });
    steady.then(|| std::iter::once(0).chain(later).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_in_a_steady_clock_is_a_gap_and_jitter_is_not() {
        let numbers: Vec<i64> = (0..20).chain(290..310).collect();
        assert_eq!(
            numbers_from_times(&numbers.iter().map(|&n| 5.0 + n as f64 * 5e-4).collect::<Vec<_>>()),
            Some(numbers)
        );
        assert_eq!(numbers_from_times(&(0..40).map(|n| f64::from(n / 4 * 16 + n % 4)).collect::<Vec<_>>()), None);
    }
}
