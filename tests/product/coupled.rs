//! Steady models, soft sensors, DeepONet, the remedies, and the simulated problems.

use ndarray::{Array4, s};
use rand::{Rng, SeedableRng};
use serde_json::Value;

use crate::support::*;

const SMALL: &str = "--width 8 --layers 2 --modes 4,8 --updates 300";
const STEADY: &str = "--steady --inputs c0 --outputs c1,c2,c3";

/// Frames that have nothing to do with each other. The last three channels follow from the first, except `c3`.
fn samples(seed: u64) -> Array4<f32> {
    let (mut random, mut all) = (rand::rngs::SmallRng::seed_from_u64(seed), Array4::zeros((200, 8, 12, 4)));
    for mut frame in all.outer_iter_mut() {
        let phase: f32 = random.random_range(0.0..6.3);
        for ((row, column, channel), value) in frame.indexed_iter_mut() {
            let angle = phase + 0.52 * column as f32;
            *value = [angle.sin(), 1e-6 * angle.cos(), 300.0 + angle.sin() * row as f32, random.random()][channel];
        }
    }
    all
}

/// With the names that an array of four channels gets.
fn lab() -> Lab {
    let lab = Lab::new();
    for (seed, name) in ["old", "new"].into_iter().enumerate() {
        lab.write_npy(&format!("{name}.npy"), &samples(seed as u64).into_dyn());
    }
    lab
}

fn errors(found: &Value) -> Vec<f64> {
    found["fields"].as_array().unwrap().iter().map(|field| field["rel_l2"].as_f64().unwrap()).collect()
}

#[test]
fn each_family_learns_fields_of_any_scale_and_a_collapsed_one_is_named() {
    let lab = lab();
    for design in
        [SMALL, &format!("{SMALL} --normalise quantiles --balance"), "--family deeponet --width 8 --updates 500"]
    {
        lab.text(&format!("train old.npy -o model.safetensors {STEADY} {design}"));
        assert!(lab.json("export model.safetensors -o weights.safetensors")["constructor"].is_object());
        let found = lab.json("eval model.safetensors new.npy");
        assert!(found["windows"] == 200 && found["persistence_rmse"].is_null(), "{found}");
        assert!(errors(&found)[0] < 0.25 && errors(&found)[1] < 0.003, "{design}: {:?}", errors(&found));
        assert_eq!(
            (&found["fields"][0]["collapsed"], &found["fields"][2]["collapsed"]),
            (&false.into(), &true.into()),
            "{design}"
        );
    }
    assert!(lab.text("eval model.safetensors new.npy").contains("COLLAPSED: it gives nearly the same c3 for"));
    lab.text("train old.npy --from model.safetensors -o tuned.safetensors --seconds 0.5");
    lab.refuses("eval tuned.safetensors new.npy --rounds 2", &["steady", "one round"]);

    let trained = lab.json(&format!("train old.npy -o model.safetensors {STEADY} {SMALL} --supervise c2,c3"));
    assert!(trained["collapsed"].as_array().unwrap().contains(&"c3".into()));
    let found = errors(&lab.json("eval model.safetensors new.npy"));
    assert!(found[0] > 0.7 && found[1] < 0.003, "{found:?}");
    for (flags, cause) in [
        ("--steady", "needs `--inputs` and `--outputs`"),
        ("--steady --inputs c0 --outputs c0", "both"),
        (&format!("{STEADY} --window 2"), "no `window`"),
        (&format!("{STEADY} --supervise T"), "`T`"),
        (&format!("{STEADY} --logarithm c0"), "negative"),
        (&format!("{STEADY} --physics"), "both velocities"),
    ] {
        lab.refuses(&format!("train old.npy -o other.safetensors {flags}"), &[cause]);
    }
}

#[test]
fn a_soft_sensor_scores_what_is_measured_and_never_looks_fine_if_nothing_is() {
    let lab = lab();
    lab.text(&format!("train old.npy -o model.safetensors {STEADY} {SMALL}"));
    let summary = |top: &str, channels: &str, count: usize| {
        lab.write_npy("run.npy", &samples(1).slice(s![.., .., .., ..count]).to_owned().into_dyn());
        let mut daemon =
            lab.start(&format!("{top}\n[[source]]\nkind = 'file'\npath = 'run.npy'\nchannels = [{channels}]"));
        assert_eq!(daemon.next("score", |_| true)["frame"], 0);
        daemon.next("summary", |_| true)
    };
    let offline = lab.json("eval model.safetensors new.npy");
    assert_same_scores(&summary("", "'c0', 'c1', 'c2', 'c3'", 4), &offline);
    assert_eq!(errors(&summary("", "'c0', 'c1'", 2)), errors(&offline)[..1]);
    let blind = summary("", "'c0'", 1);
    assert_eq!((&blind["state"], &blind["rmse"], &blind["windows"]), (&"unscored".into(), &Value::Null, &200.into()));
    lab.refuses("eval model.safetensors run.npy", &["nothing can be scored"]);

    for (channel, fault) in [(0, 1000.0), (3, f32::NAN)] {
        let mut frames = samples(1);
        frames.slice_mut(s![100..150, .., .., channel]).map_inplace(|value| *value *= fault);
        lab.write_npy("run.npy", &frames.into_dyn());
        let summary = lab.start("[[source]]\nkind = 'file'\npath = 'run.npy'").next("summary", |_| true);
        assert_eq!((&summary["windows"], &summary["alerts"]["data"]), (&200.into(), &1.into()));
    }

    // `c3` is noise, which the corrector could know only from the frame that it is scored on.
    let adapted = summary("adapt.enabled = true", "'c0', 'c1', 'c2', 'c3'", 4);
    assert!(adapted["adapted_rmse"].as_f64().unwrap() > 0.28 / 3f64.sqrt(), "{adapted}");
}

#[cfg(unix)]
#[test]
fn the_simulated_problems_train_with_their_equations_and_elder_streams_as_a_rig() {
    let (lab, endpoint) = (Lab::new(), free_endpoint());
    for (problem, folder, equation) in [("electro-fluid", "E_flow", "charge"), ("elder", "Elder", "solute")] {
        lab.text(&format!("simulate {problem} -o data --samples 4"));
        lab.text(&format!("train data/{folder} -o model.safetensors --width 4 --layers 1 --updates 30 --physics"));
        let replayed =
            lab.start(&format!("[[source]]\nkind = 'file'\npath = 'data/{folder}'")).next("summary", |_| true);
        assert_same_scores(&replayed, &lab.json(&format!("eval model.safetensors data/{folder}")));
        let provenance = lab.json("inspect model.safetensors")["provenance"].to_string();
        assert!(provenance.contains(equation) && provenance.contains("as simulated data"), "{provenance}");
    }
    lab.refuses("simulate elder -o data", &["exists already"]);
    lab.refuses("simulate elder --view lab", &["`--view`"]);
    lab.refuses("eval model.safetensors data", &["try", "Elder"]);

    let mut daemon =
        lab.start(&format!("zenoh.listen = ['{endpoint}']\n[[source]]\nkind = 'zenoh'\nkey = 'rig/fields'"));
    lab.text(&format!("simulate elder --connect {endpoint} --frames 44 --rate 100"));
    daemon.await_frames(44);
    assert_same_scores(&daemon.stop(), &lab.json("eval model.safetensors data/Elder"));
}
