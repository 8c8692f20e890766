//! What can happen to a run that is left alone. Full and stalled disks are among the peer checks.

use std::collections::BTreeMap;
use std::path::Path;

use rustix::process::Signal;
use wakecast::model::{Model, Weights};

use crate::recordings::{indexed_frames, read_frames};
use crate::streams::{Sender, start};
use crate::support::*;

#[test]
fn a_killed_run_keeps_what_it_counted_and_the_next_repairs_it_but_not_a_living_one() {
    let lab = Lab::new();
    let (mut killed, endpoint) = start(&lab, "", "");
    let sender = Sender::new(&endpoint, "rig/piv");
    // A lone frame, as from a slow sensor, does not wait for others.
    sender.send([frame(0)]);
    killed.await_frames(1);
    sender.send((1..500).map(frame));
    killed.await_frames(500);
    let (mut living, endpoint) = start(&lab, "", "");
    // By its first status it has looked at the folder.
    living.next("status", |_| true);
    killed.child.kill().unwrap();
    killed.child.wait().unwrap();
    let exported = lab.json(&format!("export {} -o out", killed.recording));
    assert!(exported["notes"][0].as_str().unwrap().contains("was not closed"));
    assert!(read_frames(&lab.path("out")).unwrap().into_iter().eq((0..500).map(frame)));

    lab.refuses(&format!("repair {}", living.recording), &["is still being recorded"]);
    std::fs::create_dir(lab.path("runs/other")).unwrap();
    lab.write("runs/other/theirs.mcap", [mcap::MAGIC, b"of another program"].concat());
    let (mut next, _) = start(&lab, "", "");
    next.stop();
    next.await_notice("repaired");
    let file = Path::new(&killed.recording).join("000000.mcap");
    assert!(indexed_frames(&file).into_iter().eq((0..500).map(frame)));
    assert!(std::fs::read(lab.path("runs/other/theirs.mcap")).unwrap().ends_with(b"program"));

    Sender::new(&endpoint, "rig/piv").send((0..9).map(frame));
    living.await_frames(9);
    living.stop();
    assert_eq!(indexed_frames(&Path::new(&living.recording).join("000000.mcap")).len(), 9);
    assert!(living.alerts("disk", "raised").is_empty());
}

#[test]
fn a_stopped_run_goes_on_where_it_was() {
    let lab = Lab::new();
    let (mut daemon, endpoint) = start(&lab, "", "");
    let sender = Sender::new(&endpoint, "rig/piv");
    sender.send((0..30).map(frame));
    daemon.await_frames(30);
    daemon.signal(Signal::STOP);
    sender.send((30..60).map(frame));
    std::thread::sleep(std::time::Duration::from_millis(2500));
    daemon.signal(Signal::CONT);
    daemon.await_frames(60);
    assert_same_scores(&daemon.stop(), &lab.offline_scores(0..60));
}

#[test]
fn a_model_that_returns_nan_is_an_alert_and_costs_no_frame() {
    let lab = Lab::new();
    let model = Model::open(&lab.path("model.safetensors")).unwrap();
    let overflowing = |(name, shape): (String, Vec<usize>)| {
        let gain = if name.starts_with("fc") { 1e30 } else { 1.0 };
        let values = model.tensor(&name).unwrap().iter().map(|value| value * gain).collect();
        (name, Weights { shape, values })
    };
    let tensors: BTreeMap<_, _> =
        model.spec().architecture.tensors(&model.spec().task).into_iter().map(overflowing).collect();
    Model::new(model.spec().clone(), tensors).unwrap().save(&lab.path("model.safetensors")).unwrap();
    let (mut daemon, endpoint) = start(&lab, "", "");
    Sender::new(&endpoint, "rig/piv").send((0..30).map(frame));
    daemon.await_frames(30);
    let summary = daemon.stop();
    assert_eq!((&summary["windows"], &summary["windows_failed"]), (&0.into(), &10.into()));
    assert!(summary["rmse"].is_null() && summary["state"] != "healthy");
    assert!(matches!(daemon.alerts("data", "raised")[..], [alert] if alert.contains("NaN")));
}

#[test]
fn only_the_seconds_around_an_alert_are_kept_if_the_rig_file_says_so() {
    let lab = Lab::new();
    let (mut daemon, endpoint) = start(&lab, "record.seconds_around_alerts = 2", "silence_seconds = 600");
    let sender = Sender::new(&endpoint, "rig/piv");
    sender.send((0..10).map(frame));
    daemon.next("status", |status| status["frames_between_alerts"] == 10);
    sender.send((10..20).map(frame));
    sender.put(b"junk".to_vec());
    sender.send((20..30).map(frame));
    daemon.await_frames(20);
    let summary = daemon.stop();
    assert_eq!((&summary["frames_received"], &summary["windows"]), (&30.into(), &9.into()));
    assert!(read_frames(Path::new(&daemon.recording)).unwrap().into_iter().eq((10..30).map(frame)));

    // A report has every score at its own time, of a run without an alert too, and passes over a run without frames.
    for (top, frames) in [("record.seconds_around_alerts = 2", 9), ("", 30), ("", 0)] {
        let (mut daemon, endpoint) = start(&lab, top, "silence_seconds = 600");
        Sender::new(&endpoint, "rig/piv").send((0..frames).map(frame));
        daemon.next("status", |status| status["frames_received"] == frames);
        daemon.stop();
    }
    let report = lab.json("report runs -o report.html");
    assert_eq!(Vec::from_iter(report["runs"].as_array().unwrap().iter().map(|run| &run["frames"])), [20, 0, 30]);
    assert!(report["notes"][0].as_str().unwrap().contains("holds no frame"));
    let table = std::fs::read_to_string(lab.path("report-scores.csv")).unwrap();
    let rows = Vec::from_iter(table.lines().skip(1).map(|row| row.split_once(',').unwrap().1));
    assert_eq!((&rows[..9], &rows[9..11]), (&rows[11..], &rows[11..13]));
}
