//! The corrector, intervals, swaps, and fine-tuning in the background.

use ndarray::{Array4, s};
use proptest::prelude::*;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use serde_json::Value;
use wakecast::adapt::Options;
use wakecast::formats::Stream;
use wakecast::frame::Clip;
use wakecast::model::{Backend, Forecaster, Model};
use wakecast::monitor::{Binding, Monitor, Responder, Settings};
use wakecast::wire::Message;

use crate::alerts::{flow, rig, run, story};
use crate::support::*;

const ADAPT: &str = "adapt.enabled = true";

fn scores(events: &[Value], from: i64) -> Vec<&Value> {
    events.iter().filter(|event| event["event"] == "score" && event["frame"].as_i64() >= Some(from)).collect()
}

fn mean(scores: &[&Value], key: &str) -> f64 {
    scores.iter().map(|score| score[key].as_f64().unwrap()).sum::<f64>() / scores.len() as f64
}

/// Each published forecast with its intervals, if the model catches up only after every `lateness` frames.
fn published(
    model: &Model,
    frames: impl Iterator<Item = Message>,
    stride: usize,
    lateness: usize,
) -> Vec<(i64, [Clip; 2])> {
    let task = &model.spec().task;
    let binding = Binding::new(task, &Stream { channels: names("u,v"), ..Stream::default() }, &Default::default());
    let mut monitor =
        Monitor::new(task, &Settings { stride, rounds: 2, probes: Vec::new() }, binding.unwrap()).unwrap();
    monitor.adapt(model, Options::default()).unwrap();
    let (mut responder, mut all) =
        (Responder::new(Forecaster::new(model, &Backend::fastest_on(candle_core::Device::Cpu)).unwrap()), Vec::new());
    let mut catch_up = |monitor: &mut Monitor| {
        while let Some(request) = monitor.next_request() {
            monitor.finish_with(responder.answer(request), |out| {
                all.push((
                    out.frame,
                    [out.forecast, out.widths.unwrap()].map(|clip| clip.mapv(|value| value.max(-9e9))),
                ));
            });
            while monitor.next_score().is_some() {}
        }
    };
    for (index, message) in frames.enumerate() {
        monitor.push(message, &[]).unwrap();
        if index % lateness == 0 {
            catch_up(&mut monitor);
        }
    }
    catch_up(&mut monitor);
    all
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_future_frame_changes_no_earlier_forecast_however_late_the_model_is(
        (changed, lost) in (70..110i64, 0..60i64), stride in 1..5usize, lateness in 2..40usize,
    ) {
        let lab = Lab::new();
        let model = Model::open(&lab.path("model.safetensors")).unwrap();
        let frames = |offset: f32| (0..150).filter(move |&number| number != lost).map(move |number| {
            let field = field(GRID, number) + if number == changed { offset } else { 0.0 };
            Message::from_field(field.view(), number, f64::NAN).unwrap()
        });
        let prompt = published(&model, frames(0.0), stride, 1);
        prop_assert!(published(&model, frames(0.0), stride, lateness) == prompt);
        let other = published(&model, frames(0.5), stride, lateness);
        let earlier = prompt.partition_point(|(first, _)| *first <= changed);
        prop_assert!(other[..earlier] == prompt[..earlier]);
        // The last window does not hold the changed frame, so only the corrector can have passed it on.
        prop_assert!(other.last() != prompt.last());
    }
}

#[test]
fn a_gap_is_closed_and_covered_while_the_frozen_scores_and_alerts_stay_as_they_were() {
    let lab = rig();
    let frames = || {
        flow(1, 3000, |time, mut frame| {
            frame.map_inplace(|value| *value = if time < 1500 { 0.4 + *value } else { 2.0 * *value })
        })
    };
    let (plain, adapting) = (run(&lab, "", frames()), run(&lab, ADAPT, frames()));
    let summary = &adapting[adapting.len() - 1];
    assert_same_scores(summary, &plain[plain.len() - 1]);
    assert_eq!((story(&adapting), plain[plain.len() - 1].get("adapted_rmse")), (story(&plain), None));
    assert!(story(&adapting).0.contains(&"drift raised".to_owned()));
    // The noise that no forecast can know is 0.1, and then 0.2.
    for (part, noise) in [(&scores(&adapting, 500)[..300], 0.1), (&scores(&adapting, 2200)[..], 0.2)] {
        let [frozen, adapted] = ["rmse", "adapted_rmse"].map(|key| mean(part, key));
        assert!(adapted - noise < 0.25 * (frozen - noise), "{adapted} from {frozen}");
    }
    for part in [&scores(&adapting, 30)[..300], &scores(&adapting, 1500)[..300]] {
        assert!((mean(part, "coverage") - 0.9).abs() < 0.02, "{}", mean(part, "coverage"));
    }
    let offline = lab.json("eval model.safetensors run.npy --adapt --csv leads.csv");
    for key in ["adapted_rmse", "adapted_rmse_by_lead", "coverage", "interval"] {
        assert_eq!(offline[key], summary[key], "{key}");
    }
    assert!(std::fs::read_to_string(lab.path("leads.csv")).unwrap().contains(",adapted_rmse\n"));
    let report = lab.json(&format!("report {} -o report.html", adapting[0]["recording"].as_str().unwrap()));
    assert!(
        (report["runs"][0]["adapted_rmse"].as_f64().unwrap() / summary["adapted_rmse"].as_f64().unwrap() - 1.0).abs()
            < 1e-6
    );

    let plain = run(&lab, "adapt = { corrector = false, coverage = 0.6 }", frames()).pop().unwrap();
    let [frozen, adapted, coverage] = ["rmse", "adapted_rmse", "coverage"].map(|key| plain[key].as_f64().unwrap());
    assert!((adapted / frozen - 1.0).abs() < 1e-9 && (coverage - 0.6).abs() < 0.02, "{plain}");
}

#[test]
fn frames_under_a_data_alert_teach_nothing() {
    let lab = rig();
    // Every tenth frame is unsound, and those between them only pass the tests of a single frame.
    let after = |gain: f32| {
        let frames = flow(1, 900, |time, mut frame| {
            if (300..600).contains(&time) && time % 10 == 0 {
                frame.slice_mut(s![..6, .., ..]).fill(f32::NAN);
            }
            frame *= if (350..600).contains(&time) { gain } else { 1.0 };
        });
        let events = run(&lab, ADAPT, frames);
        assert_eq!(story(&events).0[0], "data raised");
        let stale = scores(&events, 400)[0];
        assert!(
            (mean(&[stale], "adapted_rmse") / mean(&[stale], "rmse") - 1.0).abs() < 1e-9 && stale["coverage"].is_null()
        );
        scores(&events, 610)
            .iter()
            .map(|score| ["adapted_rmse", "interval"].map(|key| score[key].as_f64()))
            .collect::<Vec<_>>()
    };
    assert_eq!(after(1.0), after(1.5));
}

#[test]
fn a_model_that_cannot_be_bettered_is_not_made_worse() {
    let (lab, mut random) = (Lab::new(), rand::rngs::SmallRng::seed_from_u64(3));
    let mut noise = |shape| Array4::from_shape_simple_fn(shape, || random.sample::<f32, _>(StandardNormal));
    let mut walk = noise((4000, 1, 3, 1));
    walk.accumulate_axis_inplace(ndarray::Axis(0), |before, now| *now += 0.9 * before);
    // A wave that turns back without warning, which a linear forecast gets as wrong as can be.
    let turning = Array4::from_shape_fn((4000, 8, 16, 1), |(time, _, column, _)| {
        (0.785 * column as f32 - 0.5 * ((time % 500) as f32 - 250.0).abs()).sin()
    }) + noise((4000, 8, 16, 1)) * 0.02;
    let mut transient = noise((4000, 8, 16, 1));
    [3000..3006, 3100..3110]
        .into_iter()
        .for_each(|times| transient.slice_mut(s![times, .., .., ..]).map_inplace(|value| *value += 10.0));
    for (name, frames) in [
        ("noise", noise((4000, 8, 16, 1))),
        ("a transient", transient),
        ("one sensor", walk.slice(s![.., .., ..1, ..]).to_owned()),
        ("sensors", walk),
        ("turning", turning),
    ] {
        lab.write_npy("old.npy", &frames.slice(s![..3000, .., .., ..]).to_owned().into_dyn());
        lab.write_npy("new.npy", &frames.slice(s![3000.., .., .., ..]).to_owned().into_dyn());
        lab.text("train old.npy -o good.safetensors --window 3 --width 8 --layers 2 --updates 800");
        let found = lab.json("eval good.safetensors new.npy --adapt");
        let ratio = found["adapted_rmse"].as_f64().unwrap() / found["rmse"].as_f64().unwrap();
        assert!(
            ratio < 1.01 && (found["coverage"].as_f64().unwrap() - 0.9).abs() < 0.03,
            "{name}: {ratio}, {}",
            found["coverage"]
        );
    }
}

#[test]
fn a_corrector_that_is_saved_with_its_model_works_from_the_first_window() {
    let lab = Lab::new();
    lab.write_frames("old.npy", 0..600);
    lab.write_frames("new.npy", 1000..1006);
    lab.text("eval model.safetensors old.npy --save-corrector warm.safetensors");
    let [cold, warm] = ["model", "warm"].map(|name| lab.json(&format!("eval {name}.safetensors new.npy --adapt")));
    assert_same_scores(&warm, &cold);
    assert!(
        cold["adapted_rmse"].as_f64().unwrap() > 0.99 * cold["rmse"].as_f64().unwrap() && cold["coverage"].is_null()
    );
    assert!(
        warm["adapted_rmse"].as_f64().unwrap() < 0.1 * warm["rmse"].as_f64().unwrap() && warm["coverage"].is_f64(),
        "{warm}"
    );

    assert_eq!(lab.json("inspect warm.safetensors")["has_corrector"], true);
    lab.text("train old.npy --from warm.safetensors -o tuned.safetensors --updates 5");
    assert_eq!(lab.json("inspect tuned.safetensors")["has_corrector"], false);
    let rig = |keys: &str| {
        lab.write(
            "rig.toml",
            format!("model = 'warm.safetensors'\n{keys}\n[[source]]\nkind = 'file'\npath = 'old.npy'"),
        )
    };
    rig(&format!("rounds = 2\n{ADAPT}"));
    assert!(lab.text("check rig.toml").contains("other `rounds`"));
    rig("adapt.coverage = 90");
    lab.refuses("check rig.toml", &["`coverage` is 90", "0.9"]);
    lab.refuses("eval warm.safetensors old.npy --save-corrector warm.safetensors", &["is an input"]);
}

#[cfg(unix)]
#[test]
fn a_better_candidate_is_swapped_in_without_losing_a_frame_and_can_be_undone_or_replaced() {
    use std::io::Write;
    use std::net::TcpStream;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    let (lab, address) = (Lab::new(), free_endpoint().replace("tcp/", ""));
    let mut daemon = lab.start(&format!(
        "zenoh.listen = ['{}']\nweb.listen = '127.0.0.1:0'\nadapt = {{ corrector = false, frames = 200, updates = 40 }}\n\
         [[source]]\nkind = 'tcp'\nlisten = '{address}'\nchannels = ['u', 'v']",
        free_endpoint()
    ));
    let (mut stream, done) = (TcpStream::connect(address).unwrap(), Arc::new(AtomicBool::new(false)));
    let stopped = done.clone();
    let sender = std::thread::spawn(move || {
        let numbers = (0..250_000).take_while(|_| !stopped.load(Ordering::Relaxed));
        let send = |number| {
            stream.write_all(frame(number).bytes()).map(|()| std::thread::sleep(std::time::Duration::from_millis(3)))
        };
        numbers.map(send).take_while(Result::is_ok).count() as u64
    });
    let url = daemon.seen[0]["web"].as_str().unwrap().to_owned();
    let ratio = |daemon: &mut Daemon, swap: &Value| {
        let score = daemon.next("score", |score| score["frame"].as_i64() >= swap["frame"].as_i64());
        score["adapted_rmse"].as_f64().unwrap() / score["rmse"].as_f64().unwrap()
    };
    lab.refuses(&format!("control undo --url {url}"), &["no swap to undo"]);

    // The training gets only the time that other tests leave, so this waits longer than `next` does.
    while daemon.next("status", |_| true)["serving"].is_null() {
        assert!(daemon.seen[daemon.seen.len() - 1]["seconds"].as_f64() < Some(600.0), "no candidate was taken");
    }
    let swap = daemon.seen.iter().rfind(|event| event["event"] == "swap").unwrap().clone();
    let first = daemon.seen.iter().find(|event| event["event"] == "swap").unwrap().clone();
    let tuned = swap["model"].as_str().unwrap();
    assert_eq!(
        (&swap["cause"], &swap["model_sha256"]),
        (&"fine_tuning".into(), &lab.json(&format!("inspect {tuned}"))["sha256"])
    );
    assert!(tuned.contains(&daemon.recording) && ratio(&mut daemon, &swap) < 0.98);
    assert!(scores(&daemon.seen, 0).iter().filter(|score| score["frame"].as_i64() < first["frame"].as_i64()).all(
        |score| { (score["adapted_rmse"].as_f64().unwrap() / score["rmse"].as_f64().unwrap() - 1.0).abs() < 1e-9 }
    ));

    // A second candidate may have been taken by now.
    let mut undo =
        || (lab.text(&format!("control undo --url {url}")), daemon.next("swap", |swap| swap["cause"] == "undo")).1;
    let undone = std::iter::repeat_with(&mut undo).find(|swap| swap["is_frozen"] == true).unwrap();
    assert!((ratio(&mut daemon, &undone) - 1.0).abs() < 1e-9);
    assert!(daemon.next("status", |status| status["tuning"] == "held")["serving"].is_null());

    let other = Lab::with_model(task(wakecast::frame::Grid { rows: 6, columns: 4 }), 4);
    lab.refuses(&format!("control swap {} --url {url}", other.path("model.safetensors").display()), &["its grid"]);
    lab.refuses(&format!("control swap rig.toml --url {url}"), &["rig.toml", "not a wakecast model"]);
    lab.text(&format!("control swap {tuned} --url {url}"));
    let by_hand = daemon.next("swap", |swap| swap["cause"] == "command");
    assert!(ratio(&mut daemon, &by_hand) < 0.98);

    done.store(true, Ordering::Relaxed);
    let sent = sender.join().unwrap();
    daemon.await_frames(sent);
    let summary = daemon.stop();
    assert_eq!((&summary["frames_lost"], &summary["dropped"]["monitor"]), (&0.into(), &0.into()));
    assert_eq!(summary["windows"].as_u64().unwrap() + summary["windows_skipped"].as_u64().unwrap(), sent / 3 - 1);
    lab.text(&format!("report {} -o report.html", daemon.recording));
    assert_eq!(
        std::fs::read_to_string(lab.path("report-log.csv")).unwrap().matches("gives the forecasts now").count(),
        daemon.seen.iter().filter(|event| event["event"] == "swap").count()
    );
}
