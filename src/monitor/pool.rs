//! The errors of any set of windows, from their scores alone.

use serde::Serialize;

use super::Score;

/// Summed squares, each window's weighted by the values that it scored.
#[derive(Debug, Clone, Default)]
pub struct Pool {
    windows: u64,
    overall: [Square; 6],
    by_lead: [Vec<Square>; 5],
}

#[derive(Debug, Clone, Copy, Default)]
struct Square {
    sum: f64,
    weight: f64,
}

impl Square {
    fn add(&mut self, root: Option<f64>, weight: f64) {
        root.inspect(|root| (self.sum, self.weight) = (self.sum + weight * root * root, self.weight + weight));
    }

    fn root(self) -> Option<f32> {
        (self.weight > 0.0).then(|| (self.sum / self.weight).sqrt() as f32)
    }
}

/// As in a [`Score`].
#[derive(Debug, Clone, Copy, Serialize)]
#[allow(missing_docs, reason = "named as there")]
pub struct Pooled {
    pub windows: u64,
    pub rmse: Option<f32>,
    pub frmse_low: Option<f32>,
    pub frmse_mid: Option<f32>,
    pub frmse_high: Option<f32>,
    pub persistence_rmse: Option<f32>,
    pub adapted_rmse: Option<f32>,
}

/// The RMSE at each lead, of the model, of each [`super::Rival`], and of the adapted forecast if there is one.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs, reason = "named as the rivals")]
pub struct ByLead {
    pub model: Vec<Option<f32>>,
    pub last_frame: Vec<Option<f32>>,
    pub window_mean: Vec<Option<f32>>,
    pub dmd: Vec<Option<f32>>,
    pub adapted: Vec<Option<f32>>,
}

impl Pool {
    /// Adds a window's overall errors only.
    pub fn add_overall(&mut self, score: &Score) {
        let (errors, adapted) =
            (&score.breakdown.errors, score.adapted.as_ref().and_then(|errors| errors.adapted_rmse));
        let roots =
            [errors.rmse, errors.frmse_low, errors.frmse_mid, errors.frmse_high, errors.persistence_rmse, adapted];
        self.overall.iter_mut().zip(roots).for_each(|(square, root)| square.add(root, score.values as f64));
        self.windows += 1;
    }

    /// Adds a window.
    pub fn add(&mut self, score: &Score) {
        self.add_overall(score);
        let Score { breakdown, window_mean_rmse_by_lead: mean, dmd_rmse_by_lead: dmd, .. } = score;
        let adapted = score.adapted.as_ref().map_or(&[][..], |errors| &errors.adapted_rmse_by_lead);
        let all = [&breakdown.rmse_by_lead, &breakdown.persistence_rmse_by_lead, mean, dmd, adapted];
        for (squares, roots) in self.by_lead.iter_mut().zip(all) {
            squares.resize(squares.len().max(roots.len()), Square::default());
            squares.iter_mut().zip(roots).for_each(|(square, &root)| square.add(root, score.values as f64));
        }
    }

    /// Adds the overall errors of another's windows.
    pub fn merge_overall(&mut self, other: &Self) {
        self.windows += other.windows;
        for (own, other) in self.overall.iter_mut().zip(other.overall) {
            (own.sum, own.weight) = (own.sum + other.sum, own.weight + other.weight);
        }
    }

    /// Over all leads.
    pub fn overall(&self) -> Pooled {
        let [rmse, frmse_low, frmse_mid, frmse_high, persistence_rmse, adapted_rmse] = self.overall.map(Square::root);
        Pooled { windows: self.windows, rmse, frmse_low, frmse_mid, frmse_high, persistence_rmse, adapted_rmse }
    }

    /// At each.
    pub fn by_lead(&self) -> ByLead {
        let [model, last_frame, window_mean, dmd, adapted] =
            self.by_lead.each_ref().map(|squares| squares.iter().map(|square| square.root()).collect());
        ByLead { model, last_frame, window_mean, dmd, adapted }
    }
}
