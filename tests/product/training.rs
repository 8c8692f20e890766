//! `train`, `protocol`, and the hand-written backward pass.

use candle_core::Device;
use ndarray::{Array4, ArrayD, Axis, s};
use proptest::prelude::*;
use serde_json::Value;
use wakecast::kernels::{Isa, Precision};
use wakecast::model::{Backend, Model, Parameters, Which, learner};

use crate::networks::any_model;
use crate::support::*;

const SMALL: &str = "--window 3 --width 8 --layers 2 --modes 4,6 --updates 200";

/// Waves that travel at `speed`, as (time, row, column, channel).
fn waves(frames: usize, channels: usize, speed: f32) -> ArrayD<f32> {
    let value = |(time, row, column, channel): (usize, usize, usize, usize)| {
        let phase = 0.7 * column as f32 - speed * time as f32;
        (phase + channel as f32).sin() * (1.0 + 0.1 * row as f32) + 0.3 * (1.9 * phase).cos()
    };
    Array4::from_shape_fn((frames, GRID.rows, GRID.columns, channels), value).into_dyn()
}

fn lab_with_waves() -> Lab {
    let lab = Lab::new();
    lab.write_npy("waves.npy", &waves(200, 2, 0.3));
    lab
}

fn rmse(result: &Value) -> f64 {
    result["rmse"].as_f64().unwrap()
}

fn assert_close(found: &Parameters, expected: &Parameters, of_output: &[f32]) {
    // Each tensor agrees to 1e-4 of its own size. Behind a GELU that is shut, that size is next to
    // nothing, and what remains is one rounding of each value that flows back.
    let rounding = f32::EPSILON * of_output.iter().map(|value| value.abs()).sum::<f32>();
    let flat =
        |tensor: &candle_core::Tensor| ndarray::Array1::from(tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap());
    for (name, expected) in expected.tensors() {
        let (found, expected) = (flat(&found.tensors()[name]), flat(expected));
        let (error, size) = ((&found - &expected).pow2().sum().sqrt(), expected.pow2().sum().sqrt());
        assert!(error <= 1e-4 * size + rounding, "{name}: off by {error} in {size}");
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn hand_written_gradients_equal_those_of_candle((architecture, task) in any_model(), batch in 1..4usize, seed: u64) {
        let model = random_model(architecture, task.clone(), seed);
        let noise = |frames: usize, channels: usize| (0..batch * frames * channels * task.grid.cells()).map(|index| (((index * index) % 1009) as f32).sin()).collect::<Vec<_>>();
        let (input, of_output) = (noise(task.window, task.inputs.len()), noise(task.horizon, task.outputs.len()));
        // With a mean of zero, a bias's gradient would cancel down to its own rounding.
        let of_output: Vec<_> = of_output.iter().map(|value| value + 0.5).collect();
        let run = |backend: &Backend| {
            let (mut learner, mut output) = (learner(&model, backend, batch).unwrap(), of_output.clone());
            // The first round leaves garbage in all of the working memory.
            for input in [input.iter().map(|value| 3.0 * value).collect(), input.clone()] {
                learner.forward(false, &input, &mut output).unwrap();
                learner.backward(&input, &of_output).unwrap();
            }
            learner.parameters(Which::Gradient).unwrap()
        };
        let expected = run(&Backend::Plain(Device::Cpu));
        for isa in Isa::available() {
            assert_close(&run(&Backend::Fused(isa, Precision::F32)), &expected, &of_output);
        }
    }

    #[test]
    fn weights_come_back_from_training_as_the_same_function((architecture, task) in any_model(), seed: u64) {
        let model = random_model(architecture, task, seed);
        let backend = Backend::fastest_on(Device::Cpu);
        let back = learner(&model, &backend, 1).unwrap().parameters(Which::Average).unwrap().into_model(&model).unwrap();
        let [before, after] = [&model, &back].map(|model| crate::networks::forecast(model, &backend, &crate::networks::window_for(model)).into_dyn());
        prop_assert!(relative_l2(&after, &before) < 1e-5);
    }
}

#[test]
fn both_families_learn_on_both_paths_and_beat_the_last_frame() {
    let lab = lab_with_waves();
    for family in [SMALL, "--window 3 --family realpdebench --width 6 --layers 2 --modes 1,2,3 --updates 400"] {
        let scores = ["", "--plain --device cpu"].map(|path| {
            lab.text(&format!("train waves.npy -o trained.safetensors {family} {path}"));
            lab.json("eval trained.safetensors waves.npy")
        });
        assert!(rmse(&scores[0]) < 0.3 * scores[0]["persistence_rmse"].as_f64().unwrap(), "{}", scores[0]);
        assert!((rmse(&scores[1]) / rmse(&scores[0]) - 1.0).abs() < 0.05, "{family}");
    }
    assert!(std::fs::read_to_string(lab.path("trained.loss.svg")).unwrap().contains("validation"));
}

#[test]
fn a_seed_gives_the_same_bytes_on_any_number_of_threads_and_from_disk() {
    let lab = lab_with_waves();
    let bytes = |flags: &str, threads: &str| {
        assert!(
            lab.command(&format!("train waves.npy -o out {SMALL} {flags}"))
                .env("RAYON_NUM_THREADS", threads)
                .output()
                .unwrap()
                .status
                .success()
        );
        std::fs::read(lab.path("out")).unwrap()
    };
    let first = bytes("--seed 7", "1");
    assert!(first == bytes("--seed 7", "3") && first == bytes("--seed 7 --cache-memory 0", "2"));
    assert!(first != bytes("--seed 8", "1"));
}

#[test]
fn holes_spikes_and_a_large_offset_do_not_spoil_training() {
    let lab = Lab::new();
    let clean = waves(200, 2, 0.3) + 101_325.0;
    let mut dirty = clean.clone();
    dirty.iter_mut().step_by(53).for_each(|value| *value = f32::NAN);
    dirty.iter_mut().step_by(401).for_each(|value| *value = -7.7e7);
    dirty.index_axis_mut(Axis(0), 90).fill(f32::NAN);
    lab.write_npy("clean.npy", &clean);
    lab.write_npy("dirty.npy", &dirty);
    lab.text(&format!("train dirty.npy -o out {SMALL}"));
    let scores = lab.json("eval out clean.npy");
    assert!(rmse(&scores) < 0.3 * scores["persistence_rmse"].as_f64().unwrap(), "{scores}");
}

#[test]
fn fine_tuning_on_a_recording_mends_a_mismatch_and_keeps_batch_norm_statistics() {
    let lab = lab_with_waves();
    lab.write("rig.toml", "model = 'model.safetensors'\n[[source]]\nkind = 'file'\npath = 'waves.npy'");
    let before = lab.json("run rig.toml");
    lab.text("train runs --from model.safetensors -o tuned --batch 1 --updates 600");
    assert!(rmse(&lab.json("eval tuned runs")) < 0.5 * rmse(&before));
    let [old, new] = ["model.safetensors", "tuned"].map(|name| Model::open(&lab.path(name)).unwrap());
    assert_eq!(old.tensor("bns.1.running_var").unwrap(), new.tensor("bns.1.running_var").unwrap());
    assert_eq!(old.spec().normaliser, new.spec().normaliser);
}

#[test]
fn validation_never_shares_a_frame_or_a_run_with_training() {
    let lab = Lab::new();
    // If any of the last tenth, or of the gap before it, were trained on, the weights would differ.
    let mut changed = waves(200, 2, 0.3);
    let training_losses = |data: &str| {
        let curve = lab.json(&format!("train {data} -o out {SMALL}"))["curve"].clone();
        curve.as_array().unwrap().iter().map(|point| point["training_loss"].clone()).collect::<Vec<_>>()
    };
    lab.write_npy("run.npy", &changed);
    let original = training_losses("run.npy");
    changed.slice_mut(s![177.., .., .., ..]).mapv_inplace(|value| -0.5 * value);
    lab.write_npy("run.npy", &changed);
    assert_eq!(training_losses("run.npy"), original);

    let with_middle_run = |speed| {
        for (name, speed) in [("1.npy", 0.2), ("2.npy", speed), ("3.npy", 0.4)] {
            lab.write_npy(name, &waves(40, 2, speed));
        }
        training_losses("1.npy 2.npy 3.npy")
    };
    assert_eq!(with_middle_run(0.3), with_middle_run(0.35));

    // A run that is most of the data is not given up whole.
    lab.write_npy("2.npy", &waves(400, 2, 0.3));
    let notes = lab.command(&format!("train 1.npy 2.npy 3.npy -o out {SMALL}")).output().unwrap().stderr;
    assert!(String::from_utf8(notes).unwrap().contains("the end of each run"));
}

#[test]
fn a_failed_run_says_what_to_change_and_overwrites_nothing() {
    let lab = lab_with_waves();
    lab.write("precious", "old");
    lab.write_npy("short.npy", &waves(12, 2, 0.3));
    lab.write_npy("fine.npy", &ArrayD::ones(vec![50, 10, 8, 2]));
    lab.write_npy("scalar.npy", &waves(50, 1, 0.3));
    let refuses = |arguments: &str, parts: &[&str]| lab.refuses(&format!("train {arguments} -o precious"), parts);
    refuses(&format!("short.npy {SMALL}"), &["short.npy", "too few frames", "has 12", "takes 15"]);
    lab.write_npy("millimetres.npy", &(waves(50, 2, 0.3) * 1e3));
    refuses("millimetres.npy --from model.safetensors", &["millimetres.npy", "the model's units"]);
    refuses("fine.npy --from model.safetensors", &["fine.npy", "10 x 8", "--subsample 2"]);
    refuses("scalar.npy --from model.safetensors", &["scalar.npy", "1 channels", "u, v, p"]);
    refuses("@data/grouped.h5 --inputs u,w --window 1", &["needs channel `w`"]);
    refuses("waves.npy --from model.safetensors --window 5", &["`--window` cannot change"]);
    refuses(&format!("waves.npy {SMALL} --learning-rate 500"), &["diverged", "--learning-rate"]);
    lab.text("train waves.npy --from model.safetensors -o slow --dt 0.02 --updates 1");
    refuses("@data/grouped.h5 --from slow", &["1.000e-2 s apart", "2.000e-2", "--dt"]);
    assert_eq!(std::fs::read(lab.path("precious")).unwrap(), b"old");
    lab.refuses(&format!("train waves.npy -o waves.npy {SMALL}"), &["is an input"]);
}

#[cfg(unix)]
#[test]
fn ctrl_c_keeps_the_best_weights_so_far() {
    use std::io::BufRead;
    use std::process::Stdio;
    let lab = lab_with_waves();
    let mut command =
        lab.command(&format!("train waves.npy -o out --json {}", SMALL.replace("200", "1000000 --learning-rate 0.05")));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = std::io::BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(notes.any(|line| line.unwrap().starts_with("training")));
    std::thread::sleep(std::time::Duration::from_secs(1));
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::INT).unwrap();
    let result: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert!(
        result["interrupted"] == true && result["validation_rmse"].as_f64() < result["validation_rmse_before"].as_f64()
    );
    assert_eq!(lab.json("inspect out")["window"], 3);
}

#[test]
fn the_protocol_shows_a_gap_that_fine_tuning_closes() {
    let lab = Lab::new();
    lab.write_npy("simulated.npy", &waves(300, 3, 0.2));
    lab.write_npy("real.npy", &waves(400, 2, 0.5));
    let command = format!("protocol --simulated simulated.npy --real real.npy -o models {SMALL}");
    let results = lab.json(&command)["results"].clone();
    let error = |row: usize, rounds: usize| rmse(&results[row]["figures"][rounds]);
    assert_eq!((&results[2]["training"], &results[2]["figures"][1]["rounds"]), (&"fine-tuned".into(), &10.into()));
    assert!(error(2, 0) < 0.5 * error(0, 0) && error(1, 0) < error(3, 0) && error(0, 0) < error(0, 1), "{results}");
    assert_eq!(lab.json("inspect models/fine-tuned.safetensors")["unmeasured"], serde_json::json!(["p"]));
    lab.refuses(&command, &["exists already"]);
    assert!(lab.text(&command.replace("models", "again")).contains("Update Ratio"));
}

#[test]
fn eval_shows_rivals_and_writes_a_table_and_a_plot() {
    let lab = Lab::with_model(wakecast::model::Task { window: 8, horizon: 8, ..task(GRID) }, 4);
    let frames = waves(16, 2, 0.6);
    lab.write_npy("waves.npy", &frames);
    let scores = lab.json("eval model.safetensors waves.npy --csv leads.csv --plot leads.svg");
    let [last, mean, dmd] = [0, 1, 2].map(|rival| rmse(&scores["rivals"][rival]));
    assert!((last - scores["persistence_rmse"].as_f64().unwrap()).abs() < 1e-12);
    let expected = (&frames.slice(s![8.., .., .., ..]) - frames.slice(s![..8, .., .., ..]).mean_axis(Axis(0)).unwrap())
        .pow2()
        .mean()
        .unwrap()
        .sqrt();
    assert!((mean - f64::from(expected)).abs() < 1e-5);
    // Two travelling waves are a linear system of rank four, which DMD finds.
    assert!(dmd < 1e-3, "{dmd}");

    let table = std::fs::read_to_string(lab.path("leads.csv")).unwrap();
    let lines: Vec<_> = table.lines().collect();
    assert_eq!((lines[0], lines.len()), ("lead,rmse,rmse_u,rmse_v,last_frame_rmse,window_mean_rmse,dmd_rmse", 9));
    assert!(lines[8].starts_with(&format!("8,{},", scores["rmse_by_lead"][7])));
    assert!(std::fs::read_to_string(lab.path("leads.svg")).unwrap().contains("window mean"));
}
