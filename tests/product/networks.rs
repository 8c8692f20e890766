//! The chain of trust: PyTorch's outputs check both paths on fixed cases, and the plain network
//! checks the fused one on random shapes.

use candle_core::Device;
use ndarray::s;
use proptest::prelude::*;
use wakecast::frame::{Clip, Grid};
use wakecast::kernels::{Isa, Precision};
use wakecast::model::{Architecture, Backend, Forecaster, Model, NeuralOperatorFno, RealPdeFno, Task};

use crate::support::*;

fn ways_to_run() -> Vec<String> {
    let fused = Isa::available().into_iter().map(|isa| format!("--isa {}", isa.name()));
    fused.chain(["--plain --device cpu".into()]).collect()
}

#[test]
fn every_reference_case_matches_pytorch_on_every_path() {
    let cases =
        std::fs::read_dir(fixture("reference")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let cases: Vec<_> = cases.filter(|name| name != "metrics").map(|name| format!("reference/{name}")).collect();
    assert!(cases.len() >= 8);
    for case in cases {
        let lab = Lab::new();
        let description: serde_json::Value =
            serde_json::from_slice(&std::fs::read(fixture(&format!("{case}/case.json"))).unwrap()).unwrap();
        let arguments: Vec<_> =
            description["import_args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect();
        let arguments = arguments.join(" ").replace("mean_std.pt", &format!("@{case}/mean_std.pt"));
        lab.text(&format!("import @{case}/checkpoint.pth -o imported {arguments}"));
        for (rounds, expected) in [(1, "output.npy"), (3, "output_3_rounds.npy")] {
            let expected = fixture(&format!("{case}/{expected}"));
            for way in ways_to_run().iter().filter(|_| rounds == 1 || std::fs::exists(&expected).unwrap()) {
                lab.text(&format!("predict imported @{case}/input.npy -o out.npy --rounds {rounds} {way}"));
                let error = relative_l2(&read_npy(lab.path("out.npy")), &read_npy(&expected));
                println!("{case}, {rounds} rounds, {way}: {error:.1e}");
                assert!(error < 1e-5);
            }
        }
    }
}

#[test]
fn overlapping_corners_nyquist_modes_views_and_odd_normalisers_match_pytorch() {
    let lab = Lab::new();
    lab.text("import @awkward/checkpoint.pth -o imported --stats @awkward/mean_std.pt --window 3 --horizon 3 --grid 5x4 --inputs p,c --outputs a,b");
    for way in ways_to_run() {
        lab.text(&format!("predict imported @awkward/input.npy -o out.npy {way}"));
        assert!(relative_l2(&read_npy(lab.path("out.npy")), &read_npy(fixture("awkward/output.npy"))) < 1e-5, "{way}");
    }
}

pub fn forecast(model: &Model, backend: &Backend, window: &Clip) -> Clip {
    let mut forecaster = Forecaster::new(model, backend).unwrap();
    let mut forecast = model.spec().task.forecast_clip(1).unwrap();
    // The first run leaves garbage in all of the working memory.
    forecaster.forecast((window * 1e3).view(), &mut forecast).unwrap();
    forecaster.forecast(window.view(), &mut forecast).unwrap();
    forecast
}

pub fn window_for(model: &Model) -> Clip {
    let task = &model.spec().task;
    let shape = (task.window, task.inputs.len(), task.grid.rows, task.grid.columns);
    Clip::from_shape_fn(shape, |(t, c, r, k)| ((37 * t + 101 * c + 13 * r * r + 7 * k * k + r * k) as f32).sin())
}

fn assert_paths_agree(model: &Model, threads: usize) {
    let window = window_for(model);
    let plain = forecast(model, &Backend::Plain(Device::Cpu), &window).into_dyn();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    for isa in Isa::available() {
        let fused = pool.install(|| forecast(model, &Backend::Fused(isa, Precision::F32), &window));
        let error = relative_l2(&fused.into_dyn(), &plain);
        assert!(error < 1e-5, "{}: {error}", isa.name());
        // Each of up to twenty roundings is 0.2 %, and an output of a few values may be small by chance.
        let rounded = pool.install(|| forecast(model, &Backend::Fused(isa, Precision::Bf16), &window));
        let error = relative_l2(&rounded.into_dyn(), &plain);
        assert!(error < 2e-2, "bf16 on {}: {error}", isa.name());
    }
    let error = relative_l2(&forecast(model, &Backend::Folded(Device::Cpu), &window).into_dyn(), &plain);
    assert!(error < 1e-5, "folded: {error}");
}

prop_compose! {
    fn any_task()(
        window in 1..7usize, frames_per_step in 1..3usize, rows in 1..14usize, columns in 1..20usize, inputs in 1..5usize, outputs in 1..7usize,
    ) -> Task {
        let channels = |count: usize| (0..count).map(|index| format!("c{index}")).collect();
        let grid = Grid { rows, columns };
        Task { window, horizon: window * frames_per_step, steady: false, grid, inputs: channels(inputs), outputs: channels(outputs), unmeasured: Vec::new(), dt: None, extent: None, units: Default::default() }
    }
}

prop_compose! {
    pub fn any_model()(
        task in any_task(), modes in (1..7usize, 1..12usize, 1..9usize), width in 1..70usize, layers in 1..4usize,
        hidden in (1..70usize, 1..20usize, 1..40usize), padding in (0.0..0.3, 0.0..0.3), three_d: bool, shifts_odd_rows: bool,
    ) -> (Architecture, Task) {
        let (projection, mlp, lifting) = hidden;
        let architecture = if three_d {
            let modes = [modes.0, modes.1.min(task.grid.rows + 6), modes.2.min(task.grid.columns / 2 + 4)];
            Architecture::RealPde(RealPdeFno { modes, width, layers, projection })
        } else {
            let (modes, padding) = ([modes.1, 2 * modes.2], padding.into());
            Architecture::NeuralOperator(NeuralOperatorFno { modes, width, layers, lifting, mlp, projection, padding, shifts_odd_rows })
        };
        (architecture, task)
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn every_path_equals_the_plain_network((architecture, task) in any_model(), threads in 1..4usize, seed: u64) {
        assert_paths_agree(&random_model(architecture, task, seed), threads);
    }
}

#[test]
fn missing_values_enter_as_in_training() {
    let lab = Lab::with_model(task(Grid { rows: 24, columns: 24 }), 4);
    let model = Model::open(&lab.path("model.safetensors")).unwrap();
    let with_hole = |value| {
        let mut window = Clip::ones((3, 3, 24, 24));
        window.slice_mut(s![.., .., 2..22, 2..22]).fill(value);
        forecast(&model, &Backend::fastest_on(Device::Cpu), &window)
    };
    assert_eq!(with_hole(f32::NAN), with_hole(0.0));
}

#[test]
fn predict_takes_the_measured_channels_alone_and_names_a_wrong_shape() {
    let lab = Lab::new();
    lab.write_frames("measured.npy", 0..3);
    let measured = read_npy(lab.path("measured.npy"));
    let mut all = ndarray::ArrayD::zeros(vec![3, 5, 4, 3]);
    all.slice_mut(s![.., .., .., ..2]).assign(&measured);
    lab.write_npy("all.npy", &all);
    lab.text("predict model.safetensors measured.npy -o a.npy");
    lab.text("predict model.safetensors all.npy -o b.npy");
    assert_eq!(read_npy(lab.path("a.npy")), read_npy(lab.path("b.npy")));

    lab.write_frames("long.npy", 0..4);
    lab.refuses("predict model.safetensors long.npy -o c.npy", &["long.npy", "[4, 5, 4, 2]", "[samples, 3, 5, 4, 3]"]);
    lab.refuses("predict model.safetensors all.npy -o all.npy", &["is an input"]);
    lab.refuses("predict model.safetensors all.npy -o c.npy --rounds 99999999999", &["limit"]);
}

#[test]
fn bf16_reports_its_difference_from_f32_on_the_data_and_needs_its_own_baseline() {
    let lab = Lab::new();
    lab.write_frames("one.npy", 0..3);
    assert!(lab.json("predict model.safetensors one.npy -o exact.npy --device cpu")["bf16"].is_null());
    let reported = &lab.json("predict model.safetensors one.npy -o rounded.npy --device cpu --precision BF16")["bf16"];
    let difference = read_npy(lab.path("exact.npy")) - read_npy(lab.path("rounded.npy"));
    let measured = difference.slice(s![.., .., .., ..2]).pow2().mean().unwrap().sqrt();
    assert!(measured > 0.0 && (reported["rmse"].as_f64().unwrap() / f64::from(measured) - 1.0).abs() < 1e-4);
    lab.refuses("predict model.safetensors one.npy -o c.npy --precision bf16 --plain", &["fused CPU path"]);

    lab.write_frames("data.npy", 0..900);
    let rig = "model = 'model.safetensors'\n[[source]]\nkind = 'file'\npath = 'data.npy'";
    lab.write("rig.toml", format!("precision = 'bf16'\n{rig}"));
    let offline = lab.json("eval model.safetensors data.npy --device cpu --precision bf16");
    assert_eq!(offline["bf16"]["windows"], 7);
    assert_eq!(lab.json("run rig.toml --device cpu")["bf16"], offline["bf16"]);
    assert!(lab.text("run rig.toml --device cpu").contains("bf16 differs from f32 by 0."));

    lab.text("calibrate rig.toml data.npy -o usual.json --device cpu");
    lab.write("rig.toml", format!("baseline = 'usual.json'\n{rig}"));
    lab.refuses("check rig.toml", &["usual.json", "`precision` bf16, and now it is f32"]);
}

#[test]
fn bench_says_where_it_ran_and_what_it_can_follow() {
    let timings = Lab::new().json("bench model.safetensors --seconds 0.01 --device cpu");
    assert!(timings["device"].as_str().unwrap().contains(Isa::best().name()));
    assert!(timings["follows_hz"].as_f64().unwrap() < 3e3 / timings["median_ms"].as_f64().unwrap());
    assert!(timings["share_of_limit"].as_f64().unwrap() > 0.0);
}

#[cfg(not(feature = "cuda"))]
#[test]
fn absent_cuda_is_refused_before_anything_starts_and_auto_says_what_it_chose() {
    let lab = Lab::new();
    lab.write_frames("data.npy", 0..9);
    lab.write("rig.toml", "model = 'model.safetensors'\n[[source]]\nkind = 'file'\npath = 'data.npy'");
    lab.refuses("run rig.toml --device cuda", &["without CUDA", "--device cpu"]);
    assert!(!lab.path("runs").exists());
    assert!(lab.text("run rig.toml --device auto").contains("cpu (fused"));
}
