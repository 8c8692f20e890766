//! `check`, and `run` over a file.

use crate::support::*;

const SOURCE: &str = "[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'\n";

#[track_caller]
fn refused(rig: &str, parts: &[&str]) {
    let lab = Lab::new();
    lab.write("rig.toml", format!("model = 'model.safetensors'\n{rig}"));
    lab.refuses("check rig.toml", parts);
    lab.refuses("run rig.toml", parts);
    assert!(!lab.path("runs").exists());
}

#[test]
fn a_model_and_one_source_are_enough_even_as_notepad_saves_them() {
    let lab = Lab::new();
    std::fs::create_dir(lab.path("rigs")).unwrap();
    lab.write(
        "rigs/My Tunnel.toml",
        format!("\u{feff}model = '../model.safetensors'\n\n{SOURCE}").replace('\n', "\r\n"),
    );
    let checked = lab.command("check").arg("rigs/My Tunnel.toml").output().unwrap();
    let text = String::from_utf8(checked.stdout).unwrap();
    assert!(checked.status.success());
    for part in ["tcp/127.0.0.1:7447", "wakecast/My-Tunnel/**", "u, v; feeds the model", "every 3 frames"] {
        assert!(text.contains(part), "no {part} in {text}");
    }
}

#[test]
fn a_mistyped_key_gets_its_line_and_the_right_one() {
    refused(&format!("strid = 3\n{SOURCE}"), &["rig.toml", "line 2", "did you mean `stride`"]);
    refused(&format!("{SOURCE}Channels = ['u', 'v']"), &["line 5", "did you mean `channels`"]);
    refused(&format!("{SOURCE}[record]\ndirectory = 'x'"), &["did you mean `dir`"]);
    refused(&format!("{SOURCE}stride = 2"), &["belongs at the top"]);
    refused("[[source]]\nkind = 'Serial'", &["did you mean `serial`"]);
    refused("[source]\nkind = 'zenoh'", &["[[source]]"]);
    refused("[[source]]\nkind = 'file'\npath = \"C:\\data\\run.h5\"", &["line 4", "single quotes"]);
    refused(&format!("stride = 'ten'\n{SOURCE}"), &["line 2 (stride = 'ten')"]);
}

#[test]
fn every_problem_is_listed_at_once() {
    let rig = "stride = 0\n[[source]]\nkind = 'zenoh'\nport = 'COM3'\n[[source]]\nkind = 'zenoh'\nkey = 'rig/*'\n[zenoh]\nlisten = ['7447']";
    refused(rig, &["4 problems", "`stride`", "source 1: `port`", "source 2: `key`", "`listen`: \"7447\""]);
}

#[test]
fn sources_have_to_fit_the_model_and_each_other() {
    refused("", &["`[[source]]`"]);
    refused(&format!("{SOURCE}channels = ['u', 'w']"), &["source 1", "needs channel `v`"]);
    refused(&format!("{SOURCE}channels = ['u', 'u']"), &["named twice"]);
    refused(&format!("{SOURCE}name = '../up'"), &["letters, digits"]);
    refused(&format!("{SOURCE}{SOURCE}"), &["both have channel `u`"]);
    refused(&format!("{SOURCE}[constants]\nre = 1"), &["`re` is not an input"]);
    refused(&format!("{SOURCE}[record]\ndir = 'model.safetensors/runs'"), &["`[record] dir`"]);
    refused(&format!("[[source]]\nkind = 'file'\npath = '{}'", fixture("reference/metrics/truth.npy")), &["28 x 31"]);
}

#[test]
fn a_run_over_a_file_skips_nothing_and_scores_as_eval_does() {
    let lab = Lab::new();
    lab.write_frames("data.npy", 0..2000);
    let mut daemon = lab.start("stride = 1\nrounds = 2\n[[source]]\nkind = 'file'\npath = 'data.npy'");
    let summary = daemon.next("summary", |_| true);
    assert!(daemon.child.wait().unwrap().success());
    assert_eq!((&summary["frames_received"], &summary["frames_recorded"]), (&2000.into(), &2000.into()));
    assert_eq!((&summary["windows"], &summary["windows_skipped"]), (&1992.into(), &0.into()));
    let scored =
        daemon.seen.iter().filter(|event| event["event"] == "score").map(|score| score["frame"].as_i64().unwrap());
    assert!(scored.eq(3..1995));
    for data in ["data.npy", &daemon.recording] {
        let evaluated = lab.json(&format!("eval model.safetensors {data} --stride 1 --rounds 2"));
        assert_same_scores(&evaluated, &summary);
        assert!(evaluated.as_object().unwrap().keys().all(|key| summary.get(key).is_some()));
    }
}

#[test]
fn recording_can_be_switched_off() {
    let lab = Lab::new();
    lab.write(
        "rig.toml",
        format!(
            "model = 'model.safetensors'\nrecord.enabled = false\n[[source]]\nkind = 'file'\npath = '{}'",
            fixture("data/grouped.h5")
        ),
    );
    assert!(lab.text("run rig.toml").contains("windows: 3 scored"));
    assert!(!lab.path("runs").exists());
}

#[test]
fn a_recording_stops_at_its_limit_and_scoring_goes_on() {
    let lab = Lab::new();
    lab.write_frames("data.npy", 0..3000);
    let mut daemon = lab.start("record.max_gigabytes = 1e-4\n[[source]]\nkind = 'file'\npath = 'data.npy'");
    let summary = daemon.next("summary", |_| true);
    assert!(daemon.child.wait().unwrap().success());
    let [recorded, beyond] = ["frames_recorded", "frames_over_limit"].map(|key| summary[key].as_u64().unwrap());
    assert!(recorded > 0 && recorded < 600 && recorded + beyond == 3000 && summary["windows"] == 999, "{summary}");
    assert_eq!(lab.json(&format!("inspect {}", daemon.recording))["frames"], recorded);
}
