//! The test for a lasting rise in one noisy, autocorrelated series.
//!
//! 1. The baseline's mean and the smallest rise worth an alert are taken off.
//! 2. What the value before predicts is taken off too, which leaves nearly independent surprises.
//! 3. Large surprises are compressed, so that no single one decides.
//! 4. The latest surprises are summed over several lengths. A sum is held against how much sums of that
//!    length varied in the baseline, and how little a baseline of that size says about the mean.
//!
//! This is a CUSUM whose boundary is curved: short sums catch large changes at once, long ones catch
//! small changes, and no baseline is so unlucky that a false alarm becomes certain.

use serde::{Deserialize, Serialize};

/// In windows.
pub(super) const LENGTHS: [usize; 14] = [2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 160, 256];
pub(super) const LONGEST: usize = LENGTHS[LENGTHS.len() - 1];
/// Surprises count in full up to this many deviations, and by their logarithm from there to the most.
const IN_FULL: f64 = 3.0;
const MOST: f64 = 5.0;
/// Whatever the budget, an alarm takes about three large surprises: in heavy tails two do come together.
const LEAST_LIMIT: f64 = 10.0;
/// What lies beyond this many deviations may fade more slowly than usual values do, by this share of the
/// way to not fading at all. So a burst that dies away is no lasting rise, however large it is.
const OUTLIER: f64 = 5.0;
const LINGERING: f64 = 0.8;
const MOST_MEMORY: f64 = 0.98;
/// Signals are of the order of 1, and what varies less than this is constant.
const LEAST_DEVIATION: f64 = 1e-4;
/// The thresholds take a variance to be known from this many independent values. With more, what is
/// to spare covers tails that are heavier than normal.
pub(super) const LEAST_FREEDOM: f64 = 60.0;
/// With fewer values a signal is not watched.
pub(super) const LEAST_VALUES: usize = 10;

/// How a series behaves when all is well.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Habit {
    pub mean: f64,
    /// The correlation of one window with the next.
    memory: f64,
    /// That of the surprises.
    deviation: f64,
    /// For each of the lengths: the variance of a sum of surprises, over its length.
    spreads: [f64; LENGTHS.len()],
    /// The windows that it was learnt from.
    windows: f64,
}

fn compressed(surprise: f64) -> f64 {
    match surprise.abs() {
        size if size > IN_FULL => (IN_FULL + 0.5 * (size / IN_FULL).ln()).min(MOST).copysign(surprise),
        _ => surprise,
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) =
        values.filter(|value| value.is_finite()).fold((0.0, 0.0), |all, value| (all.0 + 1.0, all.1 + value));
    sum / count
}

impl Habit {
    /// `before[i]` is the index of the value one stride before the i-th, if there is one. There are
    /// `phases` values to a stride. Unknown values are NaN.
    pub fn learn(values: &[f64], before: &[Option<usize>], phases: usize) -> Option<Self> {
        let count = values.iter().filter(|value| value.is_finite()).count();
        if count < LEAST_VALUES * phases {
            return None;
        }
        let (windows, centre) = (count as f64 / phases as f64, mean(values.iter().copied()));
        let pair = |(value, before): (&f64, &Option<usize>)| {
            (value - centre, before.map_or(f64::NAN, |at| values[at] - centre))
        };
        let pairs: Vec<_> = values.iter().zip(before).map(pair).collect();
        // Without the floor, a constant's rounding error would look like a perfect memory.
        let variance = mean(pairs.iter().map(|(now, _)| now * now)).max(LEAST_DEVIATION.powi(2));
        let correlation = mean(pairs.iter().map(|(now, then)| now * then)) / variance;
        let correlation = if correlation.is_finite() { correlation } else { 0.0 };
        // A short series looks less correlated than it is.
        let memory = (correlation + (1.0 + 3.0 * correlation) / windows.max(LEAST_FREEDOM)).clamp(0.0, MOST_MEMORY);

        let raw =
            pairs.iter().map(|&(now, then)| if then.is_nan() { (1.0 - memory) * now } else { now - memory * then });
        let mut deviation = mean(raw.clone().map(|raw| raw * raw)).sqrt().max(LEAST_DEVIATION);
        // Outliers would blunt the test, and move its centre.
        let mut offset = 0.0;
        for _ in 0..4 {
            let surprises = raw.clone().map(move |raw| compressed((raw - offset) / deviation));
            offset += deviation * mean(surprises.clone());
            deviation = (deviation * mean(surprises.map(|surprise| surprise * surprise)).sqrt()).max(LEAST_DEVIATION);
        }
        let surprises: Vec<_> = raw.map(|raw| compressed((raw - offset) / deviation)).collect();

        // Each phase's running sum, from which every block of every length follows.
        let mut spreads = [0.0; LENGTHS.len()];
        for phase in 0..phases {
            let known = surprises.iter().skip(phase).step_by(phases).filter(|surprise| surprise.is_finite());
            let sums = known.scan(0.0, |sum, surprise| Some(std::mem::replace(sum, *sum + surprise)));
            let sums: Vec<_> = sums.collect();
            for (spread, length) in spreads.iter_mut().zip(LENGTHS.map(|length| block(length, windows))) {
                let squares = sums.iter().zip(sums.iter().skip(length)).map(|(first, last)| (last - first).powi(2));
                *spread += mean(squares) / (length * phases) as f64;
            }
        }
        let spreads = spreads.map(|spread| spread.max(1.0));
        Some(Self { mean: centre + offset / (1.0 - memory), memory, deviation, spreads, windows })
    }

    /// How many independent values the baseline was worth.
    pub fn independent_windows(&self) -> f64 {
        self.windows * (1.0 - self.memory) / (1.0 + self.memory) / self.spreads[LENGTHS.len() - 1]
    }

    /// How far the series itself strays from its mean.
    pub fn usual_deviation(&self) -> f64 {
        self.deviation / (1.0 - self.memory.powi(2)).sqrt()
    }

    pub fn is_sound(&self) -> bool {
        let sizes = self.spreads.iter().chain([&self.deviation, &self.windows]);
        (0.0..=MOST_MEMORY).contains(&self.memory) && sizes.copied().all(|size| size >= LEAST_DEVIATION)
    }
}

/// The length of the blocks that stand in for sums of `length`: no longer than the baseline has enough of.
fn block(length: usize, windows: f64) -> usize {
    length.min((1.5 * windows / LEAST_FREEDOM) as usize).max(1)
}

/// What Student's t with these degrees of freedom exceeds with this small chance.
fn quantile(chance: f64, freedom: f64) -> f64 {
    let tail = |z: f64| (-2.0 * (chance.min(0.01) * z * std::f64::consts::TAU.sqrt()).ln()).sqrt();
    let normal = (0..5).fold(4.0, |z, _| tail(z));
    (freedom * (normal * normal / (freedom - 0.5)).exp_m1()).sqrt()
}

/// Watches one series for a rise, or for a fall.
pub(super) struct Scan {
    habit: Habit,
    /// 1 for a rise, and -1 for a fall.
    pub sign: f64,
    allowance: f64,
    limits: [f64; LENGTHS.len()],
    excess: f64,
    /// A ring of the running sum of the surprises.
    sums: Vec<f64>,
    taken: usize,
}

impl Scan {
    /// Changes of up to `allowance` are none. `chance` is that of a false alarm in one window.
    pub fn new(habit: Habit, sign: f64, allowance: f64, chance: f64) -> Self {
        let mut scan =
            Self { habit, sign, allowance, limits: [0.0; _], excess: f64::NAN, sums: vec![0.0; LONGEST + 1], taken: 0 };
        let deviations = quantile(chance / LENGTHS.len() as f64, LEAST_FREEDOM);
        scan.limits = LENGTHS.map(|length| (deviations * scan.deviation_of_sum(length)).max(LEAST_LIMIT));
        scan
    }

    /// Takes the next value, which `follows` the last one by one stride or does not.
    pub fn push(&mut self, value: f64, follows: bool) {
        let Habit { mean, memory, deviation, .. } = self.habit;
        let excess = self.sign * (value - mean) - self.allowance;
        let before = Some(std::mem::replace(&mut self.excess, excess)).filter(|before| follows && before.is_finite());
        // After a gap, a value says as much about a lasting change as any other, and no more.
        let before = before.unwrap_or(excess);
        let outlying = (before - OUTLIER * self.habit.usual_deviation()).max(0.0);
        let surprise = compressed((excess - memory * before - LINGERING * (1.0 - memory) * outlying) / deviation);
        let sum = self.sums[self.taken % self.sums.len()] + if surprise.is_finite() { surprise } else { 0.0 };
        self.taken += 1;
        self.sums[self.taken % (LONGEST + 1)] = sum;
    }

    /// The largest of the sums over its limit, which is an alarm from 1 up, and that sum's length.
    pub fn alarm(&self) -> (f64, usize) {
        let shares = LENGTHS.into_iter().zip(self.limits).map(|(length, limit)| (self.sum(length) / limit, length));
        shares.fold((f64::NEG_INFINITY, 0), |best, share| if share.0 > best.0 { share } else { best })
    }

    /// The sum of the latest `length` surprises, in its own deviations.
    pub fn score(&self, length: usize) -> f64 {
        self.sum(length) / self.deviation_of_sum(length)
    }

    /// How many windows ago the change most likely began.
    pub fn age_of_change(&self) -> usize {
        let likelihood = |length: &usize| self.sum(*length) / (*length as f64).sqrt();
        (1..=self.taken.min(LONGEST)).max_by(|a, b| likelihood(a).total_cmp(&likelihood(b))).unwrap_or(1)
    }

    /// Drops the evidence so far.
    pub fn forget(&mut self) {
        (self.taken, self.sums[0]) = (0, 0.0);
    }

    fn sum(&self, length: usize) -> f64 {
        self.sums[self.taken % (LONGEST + 1)] - self.sums[self.taken.saturating_sub(length) % (LONGEST + 1)]
    }

    fn deviation_of_sum(&self, length: usize) -> f64 {
        let spread = self.habit.spreads[LENGTHS.partition_point(|&known| known < length).min(LENGTHS.len() - 1)];
        (spread * length as f64 * (1.0 + length as f64 / self.habit.windows)).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use rand_distr::{StandardNormal, StudentT};

    use super::*;

    /// Steady noise with a deviation of about 1.
    #[derive(Debug, Clone, Copy)]
    struct Noise {
        memory: f64,
        /// The amplitude of a sine of 7.3 windows, and of one of 41.
        periodic: f64,
        heavy_tails: bool,
    }

    impl Noise {
        fn series(self, seed: u64) -> impl Iterator<Item = f64> {
            let (mut random, mut state, tails) = (SmallRng::seed_from_u64(seed), 0.0, StudentT::new(3.0).unwrap());
            let series = (0..).map(move |window: i32| {
                let shock: f64 =
                    if self.heavy_tails { random.sample(tails) / 3f64.sqrt() } else { random.sample(StandardNormal) };
                state = self.memory * state + (1.0 - self.memory.powi(2)).sqrt() * shock;
                let phase = std::f64::consts::TAU * f64::from(window);
                state + self.periodic * ((phase / 7.3).sin() + (phase / 41.0).sin())
            });
            series.skip(200)
        }
    }

    fn scan(series: &mut impl Iterator<Item = f64>, windows: usize, allowance: f64, chance: f64) -> Scan {
        let before: Vec<_> = (0..windows).map(|index| index.checked_sub(1)).collect();
        Scan::new(Habit::learn(&series.take(windows).collect::<Vec<_>>(), &before, 1).unwrap(), 1.0, allowance, chance)
    }

    /// The strictest case: no smallest rise, and the test starts afresh after each alarm.
    #[test]
    fn false_alarms_stay_under_the_stated_rate_on_correlated_periodic_and_heavy_tailed_noise() {
        for (rate, memory, periodic, heavy_tails) in ndarray::indices((2, 4, 2, 2)) {
            let (chance, baselines, windows) = [(1e-4, 100, 10_000), (1e-6, 100, 100_000)][rate];
            let noise = Noise {
                memory: [0.0, 0.5, 0.9, 0.95][memory],
                periodic: periodic as f64,
                heavy_tails: heavy_tails == 1,
            };
            let mut alarms = 0;
            for seed in 0..baselines {
                let mut series = noise.series(seed);
                // The shortest baseline that is vouched for, to within a factor of two.
                let lengths = (0..).map(|doublings| 100 << doublings);
                let mut scans = lengths.map(|length| scan(&mut series, length, 0.0, chance));
                let mut scan = scans.find(|scan| scan.habit.independent_windows() >= LEAST_FREEDOM).unwrap();
                for value in series.take(windows) {
                    scan.push(value, true);
                    if scan.alarm().0 >= 1.0 {
                        alarms += 1;
                        scan.forget();
                    }
                }
            }
            let allowed = (chance * baselines as f64 * windows as f64).round();
            println!(
                "{noise:?}: {alarms} false alarms in {} windows, of {allowed} allowed",
                baselines * windows as u64
            );
            assert!(f64::from(alarms) <= allowed, "{noise:?}: {alarms}");
        }
    }

    #[test]
    fn a_step_is_found_sooner_the_larger_it_is_and_dated() {
        let delays = [1.5, 4.0, 100.0].map(|step| {
            let mut series = Noise { memory: 0.3, periodic: 0.0, heavy_tails: false }.series(1);
            let mut scan = scan(&mut series, 1000, 0.2, 1e-7);
            series.by_ref().take(500).for_each(|value| scan.push(value, true));
            let delay = 1 + series.position(|value| (scan.push(value + step, true), scan.alarm().0 >= 1.0).1).unwrap();
            assert!(scan.age_of_change().abs_diff(delay) <= delay / 4, "{} for {delay}", scan.age_of_change());
            delay
        });
        assert!(delays[0] < 100 && delays[1] < 10 && delays[2] <= 3, "{delays:?}");
    }

    #[test]
    fn one_value_however_wild_is_no_alarm() {
        let mut series = Noise { memory: 0.5, periodic: 0.0, heavy_tails: false }.series(2);
        let mut scan = scan(&mut series, 1000, 0.0, 1e-7);
        for (index, value) in series.take(500).enumerate() {
            scan.push(if index == 100 { 1e12 } else { value }, true);
            assert!(scan.alarm().0 < 1.0, "at {index}");
        }
    }

    #[test]
    fn the_quantiles_are_those_of_the_tables() {
        assert!((quantile(1e-3, 60.0) - 3.232).abs() < 0.04 && (quantile(1e-9, 1e9) - 5.998).abs() < 0.01);
    }
}
