//! One file of each format, as it was first written. They are never regenerated: every later release has to open them.

use crate::support::*;

fn assert_near(found: &serde_json::Value, expected: &serde_json::Value) {
    let (found, expected) = (found.as_f64().unwrap(), expected.as_f64().unwrap());
    assert!((found / expected - 1.0).abs() < 1e-4, "{found}, not {expected}");
}

#[test]
fn stored_models_recordings_baselines_and_calibrations_open_whole() {
    let lab = Lab::new();
    let expected: serde_json::Value =
        serde_json::from_slice(&std::fs::read(fixture("stored/expected.json")).unwrap()).unwrap();
    let scores = lab.json("eval @stored/model-1.safetensors @stored/recording-1");
    assert_eq!(scores["windows"], expected["windows"]);
    assert_near(&scores["rmse"], &expected["rmse"]);
    let adapted = lab.json("eval @stored/model-2.safetensors @stored/recording-1 --adapt");
    assert_near(&adapted["adapted_rmse"], &expected["adapted_rmse"]);
    assert_eq!(lab.json("export @stored/recording-1 -o out")["files"][0]["frames"], expected["frames"]);
    lab.text("report @stored/recording-1 -o report.html");

    // This takes the calibration and the baseline too, and refuses a baseline that no longer fits them.
    let replay = lab.json("run @stored/rig.toml");
    assert_near(&replay["rmse"], &expected["rmse"]);
    assert_near(&replay["baseline_rmse"], &expected["baseline_rmse"]);
}
