//! Whether a candidate network is clearly better than the one that serves.

const WINDOWS: usize = 30;
/// Its RMSE has to be below this share of the other's, by this many standard errors.
const MARGIN: f64 = 0.98;
const DEVIATIONS: f64 = 3.0;

/// Both networks' errors on the same windows, which do not overlap.
#[derive(Default)]
pub struct Trial(Vec<[f64; 2]>);

/// The end of a trial.
#[derive(Debug, Clone, Copy)]
pub struct Verdict {
    /// Whether the candidate should serve.
    pub is_better: bool,
    /// Its RMSE over the other's.
    pub ratio: f64,
    /// How many windows that is of.
    pub windows: usize,
}

impl Trial {
    /// Takes one window's RMSE of the network that serves, and of the candidate.
    pub fn add(&mut self, errors: [f64; 2]) -> Option<Verdict> {
        self.0.push(errors.map(|rmse| rmse * rmse));
        let (windows, count) = (self.0.len(), self.0.len() as f64);
        let gains = self.0.iter().map(|[serving, candidate]| MARGIN * MARGIN * serving - candidate);
        let mean = gains.clone().sum::<f64>() / count;
        let error = (gains.map(|gain| (gain - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt();
        let [serving, candidate] = [0, 1].map(|which| self.0.iter().map(|squares| squares[which]).sum::<f64>());
        (windows >= WINDOWS).then(|| Verdict {
            is_better: mean > DEVIATIONS * error,
            ratio: (candidate / serving).sqrt(),
            windows,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_better(candidate: impl Fn(usize) -> f64) -> bool {
        let mut trial = Trial::default();
        (0..).find_map(|window| trial.add([1.0, candidate(window)])).unwrap().is_better
    }

    #[test]
    fn only_a_steady_gain_of_some_size_wins() {
        assert!(is_better(|window| 0.9 + 0.02 * (window % 3) as f64));
        assert!(!is_better(|_| 0.99));
        assert!(!is_better(|window| if window % 2 == 0 { 0.5 } else { 1.2 }));
        assert!(!is_better(|window| if window == 7 { f64::INFINITY } else { 0.1 }));
    }
}
