//! `calibrate`, and the alerts of `run`.

use ndarray::{Array4, ArrayViewMut3, s};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use serde_json::Value;

use crate::support::*;

const FILE: &str = "[[source]]\nkind = 'file'\npath = 'run.npy'";
const KNOWN: &str = "baseline = 'baseline.json'";

/// Travelling waves on a mean flow, with noise whose strength wanders slowly and beats periodically.
/// `fault` may change each frame, as (row, column, channel).
pub fn flow(seed: u64, frames: usize, mut fault: impl FnMut(usize, ArrayViewMut3<f32>)) -> Array4<f32> {
    let (mut random, mut wander) = (rand::rngs::SmallRng::seed_from_u64(seed), 0.0);
    let mut flow = Array4::zeros((frames, 12, 20, 2));
    for (time, mut frame) in flow.outer_iter_mut().enumerate() {
        wander = 0.95 * wander + 0.02 * random.sample::<f32, _>(StandardNormal);
        let (noise, phase) = (
            0.1 * (1.0 + wander + 0.1 * (time as f32 / 9.0).sin()),
            (0.5 * time as f64 % std::f64::consts::TAU) as f32,
        );
        for ((row, column, channel), value) in frame.indexed_iter_mut() {
            let wave = (0.6 * column as f32 - phase + channel as f32).sin();
            *value = 1.0 + 0.1 * row as f32 + wave + noise * random.sample::<f32, _>(StandardNormal);
        }
        fault(time, frame);
    }
    flow
}

/// A trained model, and its baseline for one false alarm in four hours.
pub fn rig() -> Lab {
    let lab = Lab::new();
    lab.write_npy("good.npy", &flow(0, 6000, |_, _| {}).into_dyn());
    lab.text("train good.npy -o model.safetensors --window 3 --width 8 --layers 1 --modes 4,8 --updates 300 --dt 0.01");
    lab.write(
        "rig.toml",
        format!("model = 'model.safetensors'\n{KNOWN}\n[[source]]\nkind = 'serial'\nport = 'unplugged'"),
    );
    let calibrated = lab.json("calibrate rig.toml good.npy -o baseline.json");
    assert_eq!(calibrated["vouched"], true, "{calibrated}");
    lab
}

/// The events of a run over these frames.
pub fn run(lab: &Lab, top: &str, frames: Array4<f32>) -> Vec<Value> {
    lab.write_npy("run.npy", &frames.into_dyn());
    let mut daemon = lab.start(&format!("{top}\n{FILE}"));
    daemon.next("summary", |_| true);
    assert!(daemon.child.wait().unwrap().success());
    std::mem::take(&mut daemon.seen)
}

fn alerts(events: &[Value]) -> Vec<&Value> {
    events.iter().filter(|event| event["event"] == "alert").collect()
}

/// Each alert's kind and state, and its frame.
pub fn story(events: &[Value]) -> (Vec<String>, Vec<i64>) {
    let word = |alert: &Value, key| alert[key].as_str().unwrap().to_owned();
    alerts(events)
        .iter()
        .map(|alert| (word(alert, "kind") + " " + &word(alert, "state"), alert["frame"].as_i64().unwrap()))
        .unzip()
}

fn noisier(random: &mut impl Rng, frame: ArrayViewMut3<f32>, deviation: f32) {
    frame.into_iter().for_each(|value| *value += deviation * random.sample::<f32, _>(StandardNormal));
}

#[test]
fn steady_hours_raise_nothing_a_step_is_one_alert_and_a_ramp_is_not_absorbed() {
    let (lab, mut random) = (rig(), rand::rngs::SmallRng::seed_from_u64(9));
    // Half an hour at 100 Hz, and then the error is 30 % higher for a while.
    let step = flow(1, 182_000, |time, frame| {
        noisier(&mut random, frame, if (180_000..181_000).contains(&time) { 0.09 } else { 0.0 })
    });
    let events = run(&lab, &format!("{KNOWN}\nrecord.enabled = false"), step);
    let (words, frames) = story(&events);
    assert_eq!(words, ["drift raised", "drift cleared"]);
    assert!((180_000..180_400).contains(&frames[0]) && (181_000..181_400).contains(&frames[1]), "{frames:?}");
    let (alert, summary) = (alerts(&events)[0], &events[events.len() - 1]);
    assert!(
        (alert["since"].as_i64().unwrap() - 180_000).abs() < 60 && alert["rmse_ratio"].as_f64().unwrap() > 1.15,
        "{alert}"
    );
    assert_eq!((&summary["state"], &summary["alerts"]["drift"]), (&"healthy".into(), &1.into()));

    let ramp = flow(2, 30_000, |time, frame| noisier(&mut random, frame, 0.1 * time as f32 / 30_000.0));
    let events = run(&lab, "", ramp);
    assert_eq!(story(&events).0, ["drift raised"]);
    assert!(
        events[0]["baseline"].is_null()
            && events.iter().any(|event| event["message"].as_str().is_some_and(|text| text.contains("is learnt")))
    );
    let learnt = format!("baseline = '{}/baseline.json'", events[0]["recording"].as_str().unwrap());
    assert_eq!(story(&run(&lab, &learnt, flow(3, 500, |_, mut frame| frame *= 1.3))).0, ["drift raised"]);
}

#[test]
fn a_drift_alert_says_where_and_in_which_channel() {
    let lab = rig();
    let offset = |time, mut frame: ArrayViewMut3<f32>| {
        frame.slice_mut(s![8.., 16.., 1]).map_inplace(|v| *v += if time >= 300 { 0.6 } else { 0.0 })
    };
    let events = run(&lab, KNOWN, flow(1, 600, offset));
    let [alert] = alerts(&events)[..] else { panic!("{:?}", story(&events)) };
    assert_eq!(
        (&alert["channel"], &alert["region"]),
        (&"v".into(), &serde_json::json!({"rows": [8, 11], "columns": [16, 19]}))
    );
    for part in ["since frame 30", "channel `v`", "band", "rows 8-11, columns 16-19", "%"] {
        assert!(alert["message"].as_str().unwrap().contains(part), "no {part} in {alert}");
    }
    assert_eq!(lab.command("run rig.toml --fail-on no_skill,drift").output().unwrap().status.code(), Some(3));
    lab.text("run rig.toml --fail-on data");
    lab.write("rig.toml", format!("model = 'model.safetensors'\nalerts.learning_frames = 5000\n{FILE}"));
    lab.refuses("run rig.toml --fail-on drift", &["could not be judged", "before a baseline"]);
}

#[test]
fn a_bad_measurement_is_a_data_alert_and_never_drift() {
    let (lab, mut random) = (rig(), rand::rngs::SmallRng::seed_from_u64(9));
    let mut thin = |share: f64, mut frame: ArrayViewMut3<f32>| {
        frame.rows_mut().into_iter().filter(|_| random.random_bool(share)).for_each(|mut vector| vector.fill(f32::NAN));
    };
    let during = |time| (300..900).contains(&time);
    let mut held = None;
    for (cause, frames) in [
        ("are valid", flow(1, 1500, |time, frame| thin(if during(time) { 0.4 } else { 0.0 }, frame))),
        (
            "drop out",
            flow(1, 1500, |time, frame| thin(if during(time) { (time - 300) as f64 / 1500.0 } else { 0.0 }, frame)),
        ),
        (
            "spikes",
            flow(1, 1500, |time, mut frame| {
                frame[[time % 12, 7, 0]] -= if during(time) && time % 3 == 0 { 77.0 } else { 0.0 }
            }),
        ),
        (
            "frozen",
            flow(1, 1500, |time, mut frame| {
                if during(time) {
                    let picture = held.get_or_insert(frame.to_owned());
                    frame.assign(picture);
                }
            }),
        ),
    ] {
        let events = run(&lab, KNOWN, frames);
        let (words, frames) = story(&events);
        assert_eq!(words, ["data raised", "data cleared"], "{cause}");
        assert!((300..500).contains(&frames[0]) && frames[1] > 900, "{cause}: {frames:?}");
        assert!(alerts(&events)[0]["message"].as_str().unwrap().contains(cause), "{}", alerts(&events)[0]);
    }
    for stride in [1, 3] {
        let spike =
            flow(1, 900, |time, mut frame| frame[[5, 5, 0]] = if time == 400 { -77.0 } else { frame[[5, 5, 0]] });
        assert_eq!(story(&run(&lab, &format!("{KNOWN}\nstride = {stride}"), spike)).0, [""; 0]);
    }
    let masked = flow(1, 900, |_, mut frame| {
        frame.slice_mut(s![.., ..8, ..]).fill(f32::NAN);
        thin(0.05, frame);
    });
    assert!(story(&run(&lab, "", masked)).0.iter().all(|word| !word.starts_with("data")));
}

#[test]
fn dropouts_do_not_excuse_a_drift_that_they_cannot_explain() {
    let (lab, mut random) = (rig(), rand::rngs::SmallRng::seed_from_u64(9));
    let frames = flow(1, 1200, |time, mut frame| {
        frame *= if time >= 700 { 2.0 } else { 1.0 };
        let share = if time >= 300 { 0.05 } else { 0.0 };
        frame.rows_mut().into_iter().filter(|_| random.random_bool(share)).for_each(|mut vector| vector.fill(f32::NAN));
    });
    let (words, frames) = story(&run(&lab, KNOWN, frames));
    let drift = words.iter().position(|word| word == "drift raised").map(|index| frames[index]);
    assert!(
        words[0] == "data raised" && drift.is_some_and(|frame| (700..760).contains(&frame)),
        "{words:?} {frames:?}"
    );

    lab.write_npy(
        "unsteady.npy",
        &flow(0, 6000, |time, mut frame| frame *= if time > 5000 { 3.0 } else { 1.0 }).into_dyn(),
    );
    lab.write("rig.toml", format!("model = 'model.safetensors'\n{FILE}"));
    assert_eq!(lab.json("calibrate rig.toml unsteady.npy -o unsteady.json")["vouched"], false);
}

#[test]
fn a_saturated_camera_is_a_data_alert() {
    let lab = rig();
    let counts = flow(1, 600, |time, mut frame| frame *= if time < 300 { 500.0 } else { 1800.0 })
        .mapv(|value| value.clamp(0.0, 4095.0) as u16);
    ndarray_npy::write_npy(lab.path("run.npy"), &counts).unwrap();
    lab.write("camera.toml", "channels.u.gain = 0.002\nchannels.v.gain = 0.002");
    let mut daemon = lab.start(&format!("{FILE}\ncalibration = 'camera.toml'"));
    let alert = daemon.next("alert", |alert| alert["kind"] == "data");
    assert!(alert["message"].as_str().unwrap().contains("saturated") && alert["frame"] == 304, "{alert}");
}

#[test]
fn a_gap_that_is_there_from_the_start_is_no_skill() {
    let lab = rig();
    let events = run(&lab, "", flow(1, 900, |_, mut frame| frame += 5.0));
    assert_eq!(story(&events).0, ["no_skill raised"]);
    assert_eq!(events[events.len() - 1]["state"], "no_skill");
}

#[test]
fn a_baseline_holds_for_its_own_model_and_operating_point_and_says_when_it_is_short() {
    let lab = rig();
    lab.write_npy("run.npy", &flow(1, 120, |_, _| {}).into_dyn());
    let check = |top: &str, parts: &[&str]| {
        lab.write("rig.toml", format!("model = 'model.safetensors'\n{top}\n{FILE}"));
        lab.refuses("check rig.toml", parts);
    };
    check(
        &format!("{KNOWN}\noperating_point = 'fast'"),
        &["baseline.json", "`operating_point` was not named", "\"fast\""],
    );
    check(&format!("{KNOWN}\nrounds = 2"), &["other `rounds`"]);
    check("baseline = 'rig.toml'", &["not a baseline"]);
    check("alerts.false_alarm_hours = 0", &["`false_alarm_hours`"]);
    check("alerts.command = ['notify-send wakecast']", &["a string of its own"]);
    check("alerts.webhook = 'hooks.example/secret'", &["http://"]);
    check("baseline = 'short.json'", &["short.json", "`wakecast calibrate` makes it"]);

    let short = lab.json("calibrate rig.toml run.npy -o short.json --false-alarm-hours 100");
    assert!(short["vouched"] == false && short["warning"].as_str().unwrap().contains("too short"));
    assert!(lab.text("check rig.toml").contains("too short"));
    lab.write_npy("tiny.npy", &flow(1, 20, |_, _| {}).into_dyn());
    lab.refuses("calibrate rig.toml tiny.npy -o tiny.json", &["tiny.npy", "at least 30"]);
    lab.refuses("calibrate rig.toml run.npy -o run.npy", &["is an input"]);
    lab.text("train good.npy --from model.safetensors -o model.safetensors --updates 5");
    check(KNOWN, &["another model"]);
}

#[cfg(unix)]
#[test]
fn a_replay_raises_the_drift_alerts_of_the_live_run_at_the_same_frames() {
    let (lab, endpoint) = (rig(), free_endpoint());
    let frames =
        flow(1, 2400, |time, mut frame| frame *= if (time + 400) / 600 % 2 == 0 && time > 600 { 1.3 } else { 1.0 });
    lab.write_npy("sent.npy", &frames.into_dyn());
    let mut live = lab.start(&format!("zenoh.listen = ['{endpoint}']\n[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'"));
    assert_eq!(live.next("status", |_| true)["state"], "learning");
    lab.text(&format!("play sent.npy --connect {endpoint} --rate 1000"));
    live.await_frames(2400);
    assert_eq!(live.stop()["windows_skipped"], 0);

    let mut replay = lab.start(&format!("[[source]]\nkind = 'file'\npath = '{}'", live.recording));
    replay.next("summary", |_| true);
    let drift =
        |daemon: &Daemon| daemon.seen.iter().filter(|event| event["kind"] == "drift").cloned().collect::<Vec<_>>();
    assert_eq!((drift(&live).len(), drift(&replay)), (3, drift(&live)));
}

#[cfg(unix)]
#[test]
fn alerts_reach_a_webhook_and_a_command_as_text_and_a_dead_receiver_costs_nothing() {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;

    let (lab, server) = (rig(), TcpListener::bind("127.0.0.1:0").unwrap());
    let webhook = format!("alerts.webhook = 'http://{}/secret-path'", server.local_addr().unwrap());
    let posted = std::thread::spawn(move || {
        let mut request = BufReader::new(server.accept().unwrap().0);
        let head: Vec<_> = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let body = serde_json::Deserializer::from_reader(&mut request).into_iter::<Value>().next().unwrap().unwrap();
        request.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        (server, head[0].clone(), body)
    });
    let command =
        "alerts.command = ['sh', '-c', 'cat > stdin.json; printf %s \"$1\" > argument.txt', 'sh', '{message}']";
    let drifting = || flow(1, 300, |_, mut frame| frame *= 1.3);
    let events = run(&lab, &format!("{KNOWN}\n{webhook}\n{command}"), drifting());
    let (alert, (_never_answers, request, body)) = (alerts(&events)[0], posted.join().unwrap());
    assert_eq!(
        (request.as_str(), &body["message"], &body["rig"]),
        ("POST /secret-path HTTP/1.1", &alert["message"], &"rig".into())
    );
    // The message has backquotes, which a shell would run.
    assert_eq!(std::fs::read_to_string(lab.path("argument.txt")).unwrap(), alert["message"]);
    assert_eq!(serde_json::from_slice::<Value>(&std::fs::read(lab.path("stdin.json")).unwrap()).unwrap(), body);
    assert_eq!(events[events.len() - 1]["dropped"]["notifications"], 0);
    let recorded = std::fs::read(format!("{}/000000.mcap", events[0]["recording"].as_str().unwrap())).unwrap();
    let recorded = String::from_utf8_lossy(&recorded);
    assert!(recorded.contains(r#""kind":"drift""#) && !recorded.contains("secret-path"));

    let events = run(&lab, &format!("{KNOWN}\n{webhook}\nalerts.command = ['false']"), drifting());
    let summary = &events[events.len() - 1];
    assert_eq!((&summary["dropped"]["notifications"], &summary["windows"]), (&2.into(), &99.into()));
    assert!(events.iter().any(|event| event["message"].as_str().is_some_and(|text| text.contains("command failed"))));
}
