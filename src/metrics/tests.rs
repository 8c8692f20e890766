//! The chain of trust: RealPDEBench's own figures check the scorer on one case (in `tests/`), and the
//! definitions, written out naively here, check it on every shape and with missing values.

use std::f64::consts::TAU;

use ndarray::{Array4, Array5, Axis, s};
use num_complex::Complex64;
use proptest::prelude::*;
use rand::{Rng, SeedableRng};

use super::*;
use crate::frame::{Grid, clip_plane, default_channel_names};

/// Arrays are (window, lead, channel, row, column).
fn score(forecast: &Array5<f32>, truth: &Array5<f32>) -> Report {
    let (_, leads, channels, rows, columns) = truth.dim();
    let scoring =
        Scoring { leads, grid: Grid { rows, columns }, channels: default_channel_names(channels), probes: Vec::new() };
    let mut scorer = Scorer::new(scoring).unwrap();
    for (forecast, truth) in forecast.outer_iter().zip(truth.outer_iter()) {
        let (forecast, truth) = (forecast.to_owned(), truth.to_owned());
        scorer.add(|lead, channel| (clip_plane(&forecast, lead, channel), clip_plane(&truth, lead, channel)), |_| None);
    }
    scorer.report()
}

fn naive_bands(error: &Array5<f64>) -> [f64; 3] {
    let (windows, leads, channels, rows, columns) = error.dim();
    let mut bands = [0.0; 3];
    for (window, lead, channel, i, j) in ndarray::indices((windows, leads, channels, rows, columns)) {
        let wave = |(r, c): (usize, usize)| {
            Complex64::cis(-TAU * ((i * r) as f64 / rows as f64 + (j * c) as f64 / columns as f64))
        };
        let plane = error.slice(s![window, lead, channel, .., ..]);
        let value: Complex64 = plane.indexed_iter().map(|(cell, &error)| wave(cell) * error).sum();
        let radius = (i.min(rows - i) as f64).hypot(j.min(columns - j) as f64).floor();
        bands[usize::from(radius > 4.0) + usize::from(radius > 12.0)] += value.norm_sqr() / (rows * columns) as f64;
    }
    bands
}

/// The sum of squared deviations of the valid values along an axis, and their count.
fn spread(values: &Array5<f64>, axis: usize) -> Array4<(f64, f64)> {
    values.map_axis(Axis(axis), |lane| {
        let valid: Vec<_> = lane.iter().filter(|value| !value.is_nan()).collect();
        let mean = valid.iter().copied().sum::<f64>() / valid.len() as f64;
        (valid.iter().map(|&value| (value - mean).powi(2)).sum(), valid.len() as f64)
    })
}

fn assert_close(found: Option<f64>, expected: f64, what: &str) {
    // The transforms and the differences are in f32.
    assert!((found.unwrap() - expected).abs() <= 1e-5 * expected.abs() + 1e-9, "{what}: {found:?}, not {expected}");
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn metrics_equal_their_definitions(
        rows in 1..29usize, columns in 2..31usize, missing in 0.0..0.3f64, offset in prop::sample::select(vec![0.0f32, 101_325.0]), seed: u64,
    ) {
        let mut random = rand::rngs::StdRng::seed_from_u64(seed);
        let shape = (3, 2, 2, rows, columns);
        let forecast = Array5::from_shape_simple_fn(shape, || offset + random.random_range(-0.1..0.1));
        let truth = Array5::from_shape_simple_fn(shape, || if random.random_bool(missing) { f32::NAN } else { offset + random.random_range(-0.1..0.1) });
        let report = score(&forecast, &truth);

        let truth = truth.mapv(f64::from);
        let forecast = forecast.mapv(f64::from) + &truth * 0.0;
        let error = (&forecast - &truth).mapv(|error| if error.is_nan() { 0.0 } else { error });
        let (cells, squares) = (truth.iter().filter(|value| !value.is_nan()).count() as f64, error.pow2().sum());
        let errors = report.breakdown.errors;
        assert_close(errors.rmse, (squares / cells).sqrt(), "rmse");
        assert_close(errors.mae, error.abs().sum() / cells, "mae");
        for (found, band) in [errors.frmse_low, errors.frmse_mid, errors.frmse_high].into_iter().zip(naive_bands(&error)) {
            assert_close(found, (band / cells).sqrt(), "frmse");
        }
        let on_ring = |&((.., r, c), truth): &((usize, usize, usize, usize, usize), &f64)| !truth.is_nan() && (r % (rows - 1).max(1) == 0 || c % (columns - 1) == 0);
        let ring: Vec<_> = truth.indexed_iter().filter(on_ring).map(|(place, _)| error[place].powi(2)).collect();
        assert_close(errors.brmse, (ring.iter().sum::<f64>() / ring.len() as f64).sqrt(), "brmse");
        assert_close(report.r2, 1.0 - squares / spread(&truth, 0).iter().map(|(squares, _)| squares).sum::<f64>(), "r2");

        let energy = |values| spread(values, 1).mapv(|(squares, count)| squares / count).sum_axis(Axis(1)) / 2.0;
        let gaps: Vec<_> = (energy(&forecast) - energy(&truth)).abs().into_iter().filter(|gap| !gap.is_nan()).collect();
        assert_close(report.ke_error, gaps.iter().sum::<f64>() / gaps.len() as f64, "ke_error");
    }
}

#[test]
fn the_bands_see_a_downstream_wave_that_realpdebench_misses() {
    let wave = Array5::from_shape_fn((1, 20, 1, 32, 64), |(_, lead, _, _, column)| {
        (TAU * (6.0 * column as f64 / 64.0 - 2.0 * lead as f64 / 20.0)).cos() as f32
    });
    let report = score(&wave, &Array5::zeros(wave.dim()));
    assert_close(report.breakdown.errors.frmse_mid, 0.5f64.sqrt(), "frmse_mid");
    assert!(report.realpde_frmse.unwrap() < 1e-7);
    assert_eq!((report.r2, report.rel_l2, report.ke_error), (None, None, None));
}
