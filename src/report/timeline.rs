//! The error over a whole recording, in a bounded number of points.

use serde::Serialize;

use crate::monitor::{Pool, Pooled, Score};

const MOST_POINTS: usize = 1200;

/// Neighbouring windows.
#[derive(Serialize)]
pub(super) struct Point {
    at: f64,
    baseline_rmse: Option<f32>,
    #[serde(flatten)]
    errors: Pooled,
}

struct Bucket {
    /// Its place, in widths.
    index: u64,
    /// Of the first window and the last.
    frames: [u64; 2],
    baseline_rmse: Option<f32>,
    pool: Pool,
}

/// Windows are pooled in buckets of equal width, which doubles whenever there are too many.
#[derive(Default)]
pub(super) struct Timeline {
    buckets: Vec<Bucket>,
    doublings: u32,
}

impl Timeline {
    /// `frame` counts from the start of the recording, and never falls.
    pub fn add(&mut self, frame: u64, score: &Score, baseline_rmse: Option<f32>) {
        let mut pool = Pool::default();
        pool.add_overall(score);
        self.push(Bucket { index: frame >> self.doublings, frames: [frame; 2], baseline_rmse, pool });
        while self.buckets.len() > MOST_POINTS {
            self.doublings += 1;
            std::mem::take(&mut self.buckets)
                .into_iter()
                .for_each(|bucket| self.push(Bucket { index: bucket.index / 2, ..bucket }));
        }
    }

    fn push(&mut self, bucket: Bucket) {
        match self.buckets.last_mut().filter(|last| last.index == bucket.index) {
            Some(last) => {
                last.pool.merge_overall(&bucket.pool);
                (last.frames[1], last.baseline_rmse) = (bucket.frames[1], bucket.baseline_rmse);
            }
            None => self.buckets.push(bucket),
        }
    }

    /// With an empty point wherever nothing was scored for more than `patience` frames.
    pub fn points(&self, patience: u64, seconds: f64) -> Vec<Point> {
        let (mut points, mut last) = (Vec::new(), None);
        for Bucket { frames: [first, end], baseline_rmse, pool, .. } in &self.buckets {
            let at = (first + end) as f64 / 2.0 * seconds;
            if last.replace(*end).is_some_and(|last| first - last > patience.max(2 << self.doublings)) {
                points.push(Point { at, baseline_rmse: None, errors: Pool::default().overall() });
            }
            points.push(Point { at, baseline_rmse: *baseline_rmse, errors: pool.overall() });
        }
        points
    }
}
