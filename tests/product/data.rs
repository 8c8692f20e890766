//! `score`, `eval` and `inspect` on stored data.

use ndarray::{ArrayD, Axis, s};
use serde_json::Value;

use crate::support::*;

#[test]
fn score_gives_the_reference_metrics() {
    let found = Lab::new().json("score @reference/metrics/forecast.npy @reference/metrics/truth.npy");
    let expected: Value =
        serde_json::from_slice(&std::fs::read(fixture("reference/metrics/expected.json")).unwrap()).unwrap();
    for (key, expected) in expected.as_object().unwrap() {
        let error = found[key].as_f64().unwrap() / expected.as_f64().unwrap() - 1.0;
        assert!(error.abs() < 1e-5, "{key}: {}, not {expected}", found[key]);
    }
}

#[test]
fn score_leaves_out_a_channel_that_the_truth_only_pads() {
    let lab = Lab::new();
    let mut truth = ArrayD::from_elem(vec![2, 3, 5, 4, 3], 2.0f32);
    truth.index_axis_mut(Axis(4), 2).fill(0.0);
    let mut forecast = &truth * 1.5;
    lab.write_npy("truth.npy", &truth);
    lab.write_npy("forecast.npy", &forecast);
    assert_eq!(lab.json("score forecast.npy truth.npy")["rmse"], 1.0);
    assert_eq!(lab.json("score forecast.npy truth.npy --unmeasured none")["rmse"], (2.0f64 / 3.0).sqrt());

    forecast[[1, 2, 0, 0, 0]] = f32::NAN;
    lab.write_npy("forecast.npy", &forecast);
    lab.refuses("score forecast.npy truth.npy", &["forecast.npy", "sample 1, frame 2", "NaN"]);
    lab.refuses("score @reference/metrics/forecast.npy truth.npy", &["[2, 12, 28, 31, 2]", "[2, 3, 5, 4, 3]"]);
}

#[test]
fn every_layout_of_the_same_frames_scores_the_same() {
    let lab = Lab::new();
    let expected = lab.json("eval model.safetensors @data/bytes.npy");
    assert_eq!(expected["windows"], 3);
    for file in ["grouped.h5", "root.h5", "fortran.npy"] {
        assert_same_scores(&lab.json(&format!("eval model.safetensors @data/{file}")), &expected);
    }
    let described = lab.json("inspect @data/grouped.h5");
    assert_eq!((&described["rows"], &described["columns"], &described["frames"]), (&5.into(), &4.into(), &12.into()));
    assert_eq!(described["mean_v"], lab.json("inspect @data/bytes.npy")["mean_v"]);
    assert!((described["dt"].as_f64().unwrap() - 0.01).abs() < 1e-12);
}

#[test]
fn eval_over_several_rounds_is_predict_and_then_score() {
    let lab = Lab::new();
    lab.write_frames("data.npy", 0..13);
    let frames = read_npy(lab.path("data.npy"));
    let windows = |first: usize, count: usize| {
        let windows = [0, 2, 4].map(|start| frames.slice(s![start + first..start + first + count, .., .., ..]));
        ndarray::stack(Axis(0), &windows).unwrap().into_dyn()
    };
    lab.write_npy("input.npy", &windows(0, 3));
    lab.write_npy("truth.npy", &windows(3, 6));
    lab.text("predict model.safetensors input.npy -o forecast.npy --rounds 2");
    let scored = lab.json("score forecast.npy truth.npy --probe 1,2");
    let evaluated = lab.json("eval model.safetensors data.npy --rounds 2 --stride 2 --probe 1,2");
    for key in ["windows", "rmse", "rmse_by_lead", "r2", "realpde_frmse", "frequency_error", "mvpe"] {
        assert!(!scored[key].is_null() && scored[key] == evaluated[key], "{key}");
    }
}

#[test]
fn no_window_spans_two_files() {
    let lab = Lab::new();
    std::fs::create_dir(lab.path("set")).unwrap();
    lab.write_frames("set/a.npy", 0..8);
    lab.write_frames("set/B.NPY", 8..16);
    assert_eq!(lab.json("eval model.safetensors set")["windows"], 2);
}

#[test]
fn data_that_does_not_fit_is_refused_with_the_cause() {
    let lab = Lab::new();
    lab.write_frames("short.npy", 0..5);
    lab.refuses("eval model.safetensors short.npy", &["short.npy", "6 usable frames in a row"]);
    lab.refuses("eval model.safetensors @reference/metrics/truth.npy", &["truth.npy", "28 x 31", "5 x 4"]);
    lab.refuses("eval model.safetensors absent.h5", &["absent.h5"]);
    lab.refuses("eval model.safetensors model.safetensors", &["is a model or an archive"]);
    lab.refuses("eval model.safetensors short.npy --probe 5,0", &["outside"]);
    lab.refuses("eval model.safetensors short.npy --rounds 9999999 --stride 1", &["limit"]);
    for name in ["bytes.npy", "grouped.h5"] {
        let bytes = std::fs::read(fixture(&format!("data/{name}"))).unwrap();
        lab.write(name, &bytes[..bytes.len() / 2]);
        lab.refuses(&format!("eval model.safetensors {name}"), &[name]);
    }
}

#[test]
fn an_input_that_is_not_measured_comes_from_a_constant() {
    let lab = Lab::with_model(wakecast::model::Task { inputs: names("u,v,p,re"), ..task(GRID) }, 4);
    lab.write_frames("data.npy", 0..12);
    lab.refuses("eval model.safetensors data.npy", &["`re`", "--constant re=VALUE"]);
    let expected = lab.json("eval model.safetensors data.npy --constant re=2");
    assert_ne!(expected["rmse"], lab.json("eval model.safetensors data.npy --constant re=3")["rmse"]);

    lab.write(
        "rig.toml",
        "model = 'model.safetensors'\nconstants = { re = 2 }\n[[source]]\nkind = 'file'\npath = 'data.npy'",
    );
    assert_same_scores(&lab.json("run rig.toml"), &expected);
    assert_same_scores(&lab.json("eval model.safetensors runs"), &expected);
}
