//! Power spectra of a few cells by Welch's method, in a fixed amount of memory.

use std::f32::consts::PI;
use std::sync::Arc;

use num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

/// Samples in a segment. Segments overlap by half, and a shorter stretch is padded with zeros.
pub(super) const SEGMENT: usize = 2048;
const LEAST_SAMPLES: usize = 64;
/// Up to this many frames may be missing within a segment. They are interpolated.
pub(super) const LONGEST_GAP: i64 = 4;
/// A peak has to stand this far above the median of the spectrum from half to twice its frequency.
/// In a single segment of noise, the highest of a thousand bins is about ten times the median.
const PROMINENCE: f32 = 20.0;
/// A peak with fewer periods than this in a segment cannot be told from a trend.
const LEAST_PERIODS: usize = 4;

pub(super) struct Welch {
    fft: Arc<dyn Fft<f32>>,
    /// Each probe's latest samples.
    samples: Vec<Vec<f32>>,
    /// How many of them no segment has had yet.
    fresh: usize,
    /// Each probe's summed power, and the summed squares of its windows.
    sums: Vec<(Vec<f64>, f64)>,
    longest: usize,
}

impl Welch {
    pub fn new(probes: usize) -> Self {
        let (fft, sums) =
            (FftPlanner::new().plan_fft_forward(SEGMENT), vec![(vec![0.0; SEGMENT / 2 + 1], 0.0); probes]);
        Self { fft, samples: vec![Vec::new(); probes], fresh: 0, sums, longest: 0 }
    }

    /// Takes each probe's next value, which may be NaN.
    pub fn push(&mut self, values: impl IntoIterator<Item = f32>) {
        self.samples.iter_mut().zip(values).for_each(|(samples, value)| samples.push(value));
        self.fresh += 1;
        if self.samples[0].len() == SEGMENT {
            self.transform();
            self.samples.iter_mut().for_each(|samples| drop(samples.drain(..SEGMENT / 2)));
        }
    }

    /// Says that the next value does not follow on from the last.
    pub fn end_stretch(&mut self) {
        if self.fresh >= LEAST_SAMPLES {
            self.transform();
        }
        self.samples.iter_mut().for_each(Vec::clear);
        self.fresh = 0;
    }

    fn transform(&mut self) {
        (self.fresh, self.longest) = (0, self.longest.max(self.samples[0].len()));
        for (samples, (power, weight)) in self.samples.iter().zip(&mut self.sums) {
            let Some(samples) = interpolated(samples) else { continue };
            let mean = samples.iter().map(|&value| f64::from(value)).sum::<f64>() / samples.len() as f64;
            let mut bins = vec![Complex32::ZERO; SEGMENT];
            for (index, (bin, &value)) in bins.iter_mut().zip(&samples).enumerate() {
                let hann = (PI * index as f32 / samples.len() as f32).sin().powi(2);
                bin.re = hann * (f64::from(value) - mean) as f32;
                *weight += f64::from(hann * hann);
            }
            self.fft.process(&mut bins);
            power
                .iter_mut()
                .zip(bins)
                .for_each(|(power, bin)| *power += f64::from(bin.re).powi(2) + f64::from(bin.im).powi(2));
        }
    }

    /// Each probe's one-sided density for each cycle a frame, at `SEGMENT / 2 + 1` frequencies up to one half.
    pub fn densities(&self) -> Vec<Option<Vec<f32>>> {
        let sides = |bin| if bin % (SEGMENT / 2) == 0 { 1.0 } else { 2.0 };
        let density = |(power, weight): &(Vec<f64>, f64)| {
            (*weight > 0.0)
                .then(|| power.iter().enumerate().map(|(bin, power)| (sides(bin) * power / weight) as f32).collect())
        };
        self.sums.iter().map(density).collect()
    }

    /// The frequency of the strongest peak over all probes, in cycles a frame, if it stands out.
    pub fn peak(&self) -> Option<f64> {
        let densities: Vec<_> = self.densities().into_iter().flatten().collect();
        let total: Vec<f32> = (0..=SEGMENT / 2).map(|bin| densities.iter().map(|density| density[bin]).sum()).collect();
        let is_peak = |&bin: &usize| total[bin] > total[bin - 1] && total[bin] >= total[bin + 1];
        let lowest = (LEAST_PERIODS * SEGMENT).checked_div(self.longest)?;
        // In a short run, a stronger peak below that is likely the fundamental, and any other its harmonic.
        let peaks = (if self.longest == SEGMENT { lowest } else { 1 }..SEGMENT / 2).filter(is_peak);
        let bin = peaks.max_by(|&a, &b| total[a].total_cmp(&total[b])).filter(|&bin| bin >= lowest)?;
        let mut around = total[bin / 2..total.len().min(2 * bin + 1)].to_vec();
        around.sort_by(f32::total_cmp);
        // The top of the parabola through the logarithms, which is nearly exact for Hann's window.
        let [before, at, after] = [bin - 1, bin, bin + 1].map(|bin| f64::from(total[bin]).ln());
        let place = bin as f64 + 0.5 * (before - after) / (before - 2.0 * at + after);
        (total[bin] > PROMINENCE * around[around.len() / 2] && place.is_finite()).then(|| place / SEGMENT as f64)
    }
}

/// With straight lines across what is missing, unless most is.
fn interpolated(samples: &[f32]) -> Option<Vec<f32>> {
    let known: Vec<_> = (0..samples.len()).filter(|&index| !samples[index].is_nan()).collect();
    let between = |index: usize| {
        let next = known.partition_point(|&known| known < index);
        let (before, after) = (known[next.saturating_sub(1)], known[next.min(known.len() - 1)]);
        let share = if after > before { (index - before) as f32 / (after - before) as f32 } else { 0.0 };
        samples[before] + share * (samples[after] - samples[before])
    };
    let value = |index: usize| if samples[index].is_nan() { between(index) } else { samples[index] };
    (2 * known.len() > samples.len()).then(|| (0..samples.len()).map(value).collect())
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    fn analysed(frames: usize, mut signal: impl FnMut(f32) -> f32) -> Welch {
        let mut welch = Welch::new(1);
        (0..frames).for_each(|frame| welch.push([signal(frame as f32)]));
        welch.end_stretch();
        welch
    }

    #[test]
    fn a_wave_with_holes_gives_its_frequency_and_its_variance() {
        for frames in [200, 2048, 9000] {
            let wave =
                |time: f32| if time % 50.0 == 7.0 { f32::NAN } else { 1000.0 + 2.0 * (2.0 * PI * 0.0437 * time).sin() };
            let welch = analysed(frames, wave);
            assert!((welch.peak().unwrap() - 0.0437).abs() < 5e-5, "{frames}: {:?}", welch.peak());
            let variance = welch.densities()[0].as_ref().unwrap().iter().sum::<f32>() / SEGMENT as f32;
            assert!((variance - 2.0).abs() < 0.02, "{frames}: {variance}");
        }
    }

    #[test]
    fn noise_and_short_stretches_have_no_peak() {
        assert_eq!(analysed(100, |time| (0.15 * time).sin() + 0.3 * (0.45 * time).sin()).peak(), None);
        let mut random = rand::rngs::StdRng::seed_from_u64(0);
        for frames in [20, 100, 300, 1000, 2048, 3000, 20_000].repeat(10) {
            assert_eq!(analysed(frames, |_| random.random()).peak(), None, "{frames}");
        }
    }
}
