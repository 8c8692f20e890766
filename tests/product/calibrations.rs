//! Calibration files, from the rig file to the export.

use ndarray::s;

use crate::support::*;

const SOURCE: &str = "[[source]]\nkind = 'file'\npath = 'raw.npy'\ncalibration = 'camera.toml'";

#[test]
fn raw_frames_are_recorded_and_score_as_clean_ones_wherever_they_go() {
    let lab = Lab::new();
    lab.write_frames("clean.npy", 0..30);
    let mut clean = read_npy(lab.path("clean.npy"));
    // Exact in f32, as is its undoing.
    let mut raw = &clean * 1024.0;
    raw.slice_mut(s![.., 0, 0, ..]).fill(7e3);
    raw[[9, 2, 2, 0]] = -9e4;
    clean.slice_mut(s![.., 0, 0, ..]).fill(f32::NAN);
    clean.slice_mut(s![9, 2, 2, ..]).fill(f32::NAN);
    lab.write_npy("clean.npy", &clean);
    lab.write_npy("raw.npy", &raw);
    lab.write(
        "camera.toml",
        "\u{feff}probes = [[1, 1]]\r\nchannels.u.gain = 0.0009765625\r\nchannels.v.gain = 0.0009765625\r\n\
         median_test.noise = 1\r\n[[mask]]\r\ncircle = { centre = [0, 0], radius = 0.5 }",
    );
    let expected = lab.json("eval model.safetensors clean.npy --probe 1,1");

    let mut daemon = lab.start(SOURCE);
    let summary = daemon.next("summary", |_| true);
    assert_same_scores(&summary, &expected);
    assert_eq!(summary["mvpe"], expected["mvpe"]);
    lab.text(&format!("export {} -o exported", daemon.recording));
    assert_eq!(lab.json("inspect exported")["channels"][0]["least"], -9e4);
    for data in [&daemon.recording, "exported", "raw.npy --calibration camera.toml"] {
        assert_same_scores(&lab.json(&format!("eval model.safetensors {data}")), &expected);
    }
    lab.write("none.toml", "");
    let mended = lab.json(&format!("eval model.safetensors {} --calibration none.toml", daemon.recording));
    assert_same_scores(&mended, &lab.json("eval model.safetensors raw.npy"));
}

#[test]
fn a_wrong_calibration_is_named_with_its_cause() {
    let lab = Lab::new();
    lab.write_frames("raw.npy", 0..10);
    lab.write("rig.toml", format!("model = 'model.safetensors'\n{SOURCE}"));
    for (text, cause) in [
        ("[median_test]\nnoise = 1\ntreshold = 2", "did you mean `threshold`"),
        ("[median_test]\nnoise = 0", "positive `noise`"),
        ("[channels.U]\ngain = 2", "which are u, v"),
        ("[channels.u]\ngain = 0", "`gain`"),
        ("[[mask]]\ncircle = { centre = [50, 2], radius = 3 }", "hides no cell of the 5 x 4 grid"),
        ("probes = [[4, 4]]", "outside the 5 x 4 grid"),
    ] {
        lab.write("camera.toml", text);
        lab.refuses("check rig.toml", &[cause]);
    }
}
