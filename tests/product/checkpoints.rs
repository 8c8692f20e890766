//! Bad checkpoints and model files are refused by name.

use proptest::prelude::*;
use wakecast::model::{Model, Preset};

use crate::support::*;

const TASK: &str = "--window 3 --horizon 3 --grid 5x4 --inputs u,v --outputs u,v";

#[test]
fn a_tensor_that_is_missing_extra_misshapen_or_nan_is_named() {
    let lab = Lab::new();
    for (file, cause) in [
        ("missing.pth", "`bns.0.running_var` is missing"),
        ("extra.pth", "`attention.weight` has no place"),
        ("misshapen.pth", "`convs.0.bias` has shape [3]; expected [2]"),
        ("diverged.pth", "`fc1.bias` holds NaN"),
    ] {
        lab.refuses(&format!("import @awkward/{file} -o out --stats none {TASK}"), &[file, cause]);
    }
    assert!(!lab.path("out").exists());
}

#[test]
fn what_a_checkpoint_does_not_say_is_asked_for_and_checked() {
    let lab = Lab::new();
    let import = |flags: &str| format!("import @awkward/checkpoint.pth -o out {flags}");
    lab.refuses(&import(TASK), &["--stats mean_std.pt", "--stats none"]);
    lab.refuses(&import("--stats none"), &["--inputs", "--preset"]);
    lab.refuses(&import("--stats none --preset cylinder"), &["`fc0.weight` takes 2 channels", "u, v, p"]);
    lab.refuses(&import("--stats @awkward/mean_std.pt --preset foil"), &["mean_std.pt", "has 2 inputs", "3"]);
    lab.refuses(&import(&format!("--stats @awkward/checkpoint.pth {TASK}")), &["no tuple"]);
    lab.refuses(
        &import(&format!("--stats none {}", TASK.replace("horizon 3", "horizon 6"))),
        &["`fc2.weight`", "`horizon`"],
    );
    lab.refuses(&import(&format!("--stats none {}", TASK.replace("5x4", "5x2"))), &["more modes", "`grid` 5 x 2"]);
    lab.refuses(&import(&format!("--stats none {TASK} --unmeasured p")), &["`unmeasured` names `p`"]);
    lab.refuses(&format!("import model.safetensors -o out --stats none {TASK}"), &["model.safetensors", "torch.save"]);
}

#[test]
fn what_neuraloperator_leaves_open_is_asked_for_and_other_options_are_refused_by_name() {
    let lab = Lab::new();
    let task = "--stats none --window 2 --horizon 2 --grid 15x18 --inputs u,v --outputs u,v";
    let import = format!("import @reference/neuraloperator-odd-rows/checkpoint.pth -o out {task}");
    lab.refuses(&import, &["odd number of rows", "--trained-with 2.0.0"]);
    assert_eq!(lab.json(&format!("{import} --trained-with 2.1.0"))["architecture"]["shifts_odd_rows"], false);
    lab.refuses(&import.replace("window 2", "window 3"), &["`lifting.fcs.0.weight` has 4 channels", "`window` 3"]);
    lab.refuses(&format!("import @awkward/group-norm.pth -o out {task}"), &["option `norm` is \"group_norm\""]);
    lab.refuses(&format!("import @awkward/bare.pth -o out {task}"), &["`_metadata`", "--padding"]);

    // More modes than the grid has: the library then uses the middle ones.
    lab.text("import @awkward/bare.pth -o out --stats none --window 3 --horizon 3 --grid 5x4 --inputs u,v --outputs u,v --padding 0 --trained-with 2.0.0");
    lab.text("predict out @awkward/bare-input.npy -o out.npy");
    assert!(relative_l2(&read_npy(lab.path("out.npy")), &read_npy(fixture("awkward/bare-output.npy"))) < 1e-5);
}

#[test]
fn a_preset_fills_in_the_task_and_flags_override_it() {
    let lab = Lab::new();
    lab.text("import @reference/realpdebench-controlled/checkpoint.pth -o out --stats none --preset controlled-cylinder --dt 0.005");
    let model = lab.json("inspect out");
    assert_eq!(model["inputs"], serde_json::json!(["u", "v", "p", "re", "freq"]));
    assert_eq!((&model["window"], &model["grid"]["columns"], &model["dt"]), (&10.into(), &128.into(), &0.005.into()));
    assert_eq!(Preset::Combustion.task().measured_inputs(), ["intensity"]);
    assert_eq!(Preset::Combustion.task().outputs.len(), 16);
}

#[test]
fn a_model_file_that_is_foreign_cut_or_newer_is_refused() {
    let lab = Lab::new();
    let bytes = std::fs::read(lab.path("model.safetensors")).unwrap();
    lab.refuses("bench @awkward/checkpoint.pth", &["not a wakecast model", "wakecast import"]);
    lab.write("cut", &bytes[..bytes.len() - 9]);
    lab.refuses("bench cut", &["cut:", "cut short"]);
    let replaced = |old: &str, new: &str| {
        let at = bytes.windows(old.len()).position(|found| found == old.as_bytes()).unwrap();
        [&bytes[..at], new.as_bytes(), &bytes[at + old.len()..]].concat()
    };
    lab.write("newer", replaced(r#"format_version\":1"#, r#"format_version\":9"#));
    lab.refuses("inspect newer", &["format 9", "upgrade"]);
    lab.write("renamed", replaced("fc1.bias", "fc1.base"));
    lab.refuses("inspect renamed", &["`fc1.bias` is missing"]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_damaged_checkpoint_is_refused_by_name_or_imports_unchanged(at: prop::sample::Index, flip in 1..=255u8) {
        let folder = tempfile::tempdir().unwrap();
        let (sound, damaged) = (fixture("awkward/checkpoint.pth"), folder.path().join("damaged.pth"));
        let mut bytes = std::fs::read(&sound).unwrap();
        *at.get_mut(&mut bytes) ^= flip;
        std::fs::write(&damaged, bytes).unwrap();
        let task = wakecast::model::Task { inputs: names("u,v"), outputs: names("u,v"), unmeasured: Vec::new(), ..task(GRID) };
        let expected = wakecast::model::import(sound.as_ref(), None, task.clone(), &Default::default()).unwrap();
        match wakecast::model::import(&damaged, None, task.clone(), &Default::default()) {
            Err(error) => prop_assert!(error.to_string().contains("damaged.pth")),
            Ok(model) => for (name, _) in expected.spec().architecture.tensors(&task) {
                prop_assert_eq!(model.tensor(&name).unwrap(), expected.tensor(&name).unwrap());
            },
        }
    }

    #[test]
    fn a_damaged_model_header_is_refused_by_name_or_still_valid(at in 0..2500usize, byte in prop::sample::select(b"019\",[}-e\0".to_vec())) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("damaged");
        let fno = wakecast::model::RealPdeFno { modes: [1, 1, 1], width: 2, layers: 2, projection: 3 };
        random_model(wakecast::model::Architecture::RealPde(fno), task(GRID), 0).save(&path).unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[at] = byte;
        std::fs::write(&path, bytes).unwrap();
        match Model::open(&path) {
            Err(error) => prop_assert!(error.to_string().contains("damaged:")),
            Ok(model) => prop_assert!(model.spec().validate().is_ok()),
        }
    }
}
