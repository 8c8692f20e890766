//! `simulate`, `demo`, and the models, calibrations and rig files that are shipped.

use serde_json::Value;

use crate::support::*;

fn shipped(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn number(result: &Value, key: &str) -> f64 {
    result[key].as_f64().unwrap()
}

/// Each model, and a point that it was neither trained nor validated on.
const HELD_OUT: [(&str, &str); 3] = [
    ("cylinder", "--at re=168"),
    ("foil", "--at re=525 --at angle=24"),
    ("flame", "--at re=180 --at flame_speed=0.045"),
];

#[test]
fn each_shipped_model_has_a_third_of_the_last_frames_error_and_stays_bounded() {
    for (rig, point) in HELD_OUT {
        let (lab, model) = (Lab::new(), shipped(&format!("models/{rig}.safetensors")));
        assert!(std::fs::metadata(&model).unwrap().len() <= 5_000_000);
        lab.text(&format!("simulate {rig} {point} --frames 150 -o data"));
        let [one, ten] = [1, 10].map(|rounds| lab.json(&format!("eval {model} data/simulation --rounds {rounds}")));
        assert!(number(&one, "rmse") < number(&one, "persistence_rmse") / 3.0, "{rig}: {one}");
        assert!(
            ten["rmse_by_lead"].as_array().unwrap().last().unwrap().as_f64().unwrap()
                < number(&one, "persistence_rmse"),
            "{rig}: {ten}"
        );

        let calibration = shipped(&format!("calibration/{rig}.toml"));
        let [raw, calibrated] = [String::new(), format!("--calibration {calibration}")]
            .map(|flag| lab.json(&format!("eval {model} data/lab {flag}")));
        assert!(
            number(&one, "rmse") < number(&calibrated, "rmse") && number(&calibrated, "rmse") < number(&raw, "rmse")
        );
        assert!(number(&calibrated, "rmse") < number(&calibrated, "persistence_rmse") && calibrated["mvpe"].is_f64());
        lab.text(&format!("check {}", shipped(&format!("examples/{rig}.toml"))));
    }
}

#[test]
fn a_data_set_repeats_with_its_seed_says_what_it_is_and_overwrites_nothing() {
    let lab = Lab::new();
    let simulate =
        |flags: &str| lab.json(&format!("simulate combustion --at re=300 --at flame_speed=0.05 --frames 40 {flags}"));
    let files = simulate("-o a")["files"].clone();
    assert_eq!(files[1], "a/lab/re=300_flame_speed=0.05.h5");
    simulate("-o b --view lab");
    simulate("-o c --view lab --seed 1");
    let [a, b, c] = ["a", "b", "c"].map(|folder| lab.json(&format!("inspect {folder}/lab")));
    assert!(
        a == b && a != c && a["simulated_view"] == "lab" && a["dt"].as_f64().is_some_and(|dt| (dt - 1e-3).abs() < 1e-9)
    );

    lab.text("train a/simulation -o flame.safetensors --window 2 --width 4 --layers 1 --modes 2,2 --updates 20");
    assert_eq!(lab.json("inspect flame.safetensors")["unmeasured"].as_array().unwrap().len(), 4);
    lab.refuses("eval flame.safetensors a", &["a/lab or a/simulation"]);
    lab.refuses("simulate flame --at re=300 -o a", &["re=300_flame_speed=0.05.h5", "exists already"]);
    lab.refuses("simulate flame --frames 999999999999 -o d", &["GB free"]);
}

#[test]
fn settings_that_a_rig_does_not_have_are_named() {
    let lab = Lab::new();
    lab.refuses("simulate cylinder --at angle=5 -o data", &["no `angle`, only re"]);
    lab.refuses("simulate foil --at re=5000 -o data", &["`re` is 5000", "150 to 800"]);
    lab.refuses("simulate cylinder --fault speed=3@0.5 -o data", &["up to 320"]);
    lab.refuses("simulate cylinder --fault bump=1@10 -o data", &["starts at 10 s", "--seconds"]);
    lab.refuses("simulate flame --view lab --fault seeding=0.5@0 -o data", &["no `seeding`"]);
    lab.refuses("simulate cylinder --at re=100,120", &["one operating point"]);
    assert!(!lab.path("data").exists());
}

#[cfg(unix)]
#[test]
fn the_driven_rig_streams_both_sources_and_scores_as_its_data_set_does() {
    let (lab, endpoint) = (Lab::new(), free_endpoint());
    std::fs::copy(shipped("models/cylinder.safetensors"), lab.path("model.safetensors")).unwrap();
    let example = std::fs::read_to_string(shipped("examples/driven.toml")).unwrap();
    let sources = &example[example.find("[[source]]").unwrap()..];
    let mut daemon = lab.start(&format!("zenoh.listen = ['{endpoint}']\n{sources}"));
    let rig = "simulate driven --at re=300 --at freq=9 --frames 60";
    assert_eq!(lab.json(&format!("{rig} --connect {endpoint}"))["frames_sent"], 60);
    daemon.await_frames(120);
    let summary = daemon.stop();
    lab.text(&format!("{rig} --view lab -o data"));
    assert_same_scores(&summary, &lab.json("eval model.safetensors data/lab"));
    lab.text(&format!("export {} -o exported", daemon.recording));
    assert_eq!(lab.json("inspect exported/rig-actuator-00000.h5")["channels"][0]["unit"], "m");
}

#[test]
fn each_demo_ends_by_itself_with_a_drift_alert_and_a_command_that_fine_tunes() {
    for (rig, _) in HELD_OUT {
        let lab = Lab::new();
        let done = lab.command(&format!("demo --rig {rig} --seconds 3 --rate 200 --dir . --json")).output().unwrap();
        let closing = String::from_utf8(done.stderr).unwrap();
        assert!(done.status.success(), "{closing}");
        let events: Vec<Value> =
            serde_json::Deserializer::from_slice(&done.stdout).into_iter().map(Result::unwrap).collect();
        let (ready, summary) = (&events[0], &events[events.len() - 1]);
        assert!(ready["listen"][0].as_str().unwrap().starts_with("tcp/127.0.0.1:"));
        assert_eq!((&summary["event"], &summary["frames_recorded"]), (&"summary".into(), &summary["frames_received"]));
        assert_eq!(number(summary, "frames_received") + number(summary, "frames_lost"), 600.0);
        let rmse = |frames: std::ops::Range<f64>| {
            let scores =
                events.iter().filter(|event| event["event"] == "score" && frames.contains(&number(event, "frame")));
            scores.clone().map(|score| number(score, "rmse")).sum::<f64>() / scores.count() as f64
        };
        assert!(rmse(400.0..600.0) > 1.5 * rmse(0.0..290.0), "{rig}: {closing}");

        let drift: Vec<_> =
            events.iter().filter(|event| event["kind"] == "drift").map(|alert| number(alert, "frame")).collect();
        assert!(matches!(drift[..], [300.0..400.0]), "{rig}: {drift:?}");

        let command = closing.lines().find_map(|line| line.split_once(" train ")).unwrap().1;
        assert!(command.starts_with(ready["recording"].as_str().unwrap()));
        let tuned = lab.json(&format!("train {command} --updates 10 --batch 2"));
        assert!(number(&tuned, "validation_rmse") < number(&tuned, "validation_rmse_before"));
    }
}
