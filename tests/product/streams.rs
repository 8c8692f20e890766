//! `run` on zenoh, with senders that misbehave as real ones do.

use std::path::Path;

use wakecast::formats::recording::{Item, Recording};
use wakecast::frame::Grid;
use wakecast::network::Endpoints;
use wakecast::wire::{Layout, Message, SampleType};
use zenoh::Wait;
use zenoh::qos::CongestionControl;

use crate::recordings::read_frames;
use crate::support::*;

pub fn connect(endpoint: &str) -> zenoh::Session {
    Endpoints { connect: vec![endpoint.into()], ..Endpoints::default() }.open().unwrap()
}

pub struct Sender {
    publisher: zenoh::pubsub::Publisher<'static>,
    session: zenoh::Session,
}

impl Sender {
    pub fn new(endpoint: &str, key: &'static str) -> Self {
        let session = connect(endpoint);
        let publisher = session.declare_publisher(key).congestion_control(CongestionControl::Block).wait().unwrap();
        wait_until(|| publisher.matching_status().wait().unwrap().matching());
        Self { publisher, session }
    }

    pub fn put(&self, bytes: Vec<u8>) {
        self.publisher.put(bytes).wait().unwrap();
    }

    pub fn send(&self, frames: impl IntoIterator<Item = Message>) {
        frames.into_iter().for_each(|frame| self.put(frame.into_bytes()));
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let _ = self.session.close().wait();
    }
}

/// A rig on a port of its own, with `top` and `source` as further keys.
pub fn start(lab: &Lab, top: &str, source: &str) -> (Daemon, String) {
    let endpoint = free_endpoint();
    let rig = format!(
        "{top}\nzenoh.listen = ['{endpoint}']\n[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'\nname = 'piv'\n{source}"
    );
    (lab.start(&rig), endpoint)
}

#[test]
fn played_frames_score_the_same_live_and_recorded_and_are_published() {
    let lab = Lab::new();
    let expected = lab.offline_scores(0..60);
    let (mut daemon, endpoint) = start(&lab, "", "");
    let viewer = connect(&endpoint);
    let published = viewer.declare_subscriber("wakecast/rig/**").wait().unwrap();
    let next_on = |key: &str| {
        std::iter::repeat_with(|| published.recv_timeout(std::time::Duration::from_secs(60)).unwrap().unwrap())
            .find(|sample| sample.key_expr().as_str() == key)
            .unwrap()
    };
    next_on("wakecast/rig/status");

    assert_eq!(lab.json(&format!("play offline.npy --connect {endpoint} --key rig/piv --rate 200"))["frames_sent"], 60);
    let forecast = Message::parse(next_on("wakecast/rig/forecast/2").payload().to_bytes().into_owned()).unwrap();
    lab.write_frames("first.npy", 0..3);
    lab.text("predict model.safetensors first.npy -o forecast.npy");
    let predicted = read_npy(lab.path("forecast.npy"));
    assert_eq!(
        (forecast.number(), forecast.field().permuted_axes([1, 2, 0]).into_dyn().view()),
        (4, predicted.index_axis(ndarray::Axis(0), 1))
    );
    let score: serde_json::Value = serde_json::from_slice(&next_on("wakecast/rig/score").payload().to_bytes()).unwrap();
    assert_eq!(score, daemon.next("score", |event| event["frame"] == score["frame"]));

    daemon.await_frames(60);
    assert_same_scores(&daemon.stop(), &expected);
    assert_same_scores(&lab.json(&format!("eval model.safetensors {}", daemon.recording)), &expected);
    assert_eq!(
        lab.json(&format!("inspect {}", daemon.recording))["run"]["model_sha256"],
        lab.json("inspect model.safetensors")["sha256"]
    );
}

#[test]
fn bad_messages_are_counted_and_reported_once_and_the_run_goes_on() {
    let lab = Lab::new();
    let (mut daemon, endpoint) = start(&lab, "", "");
    let sender = Sender::new(&endpoint, "rig/piv");
    let shaped = |channels, grid, number| {
        Message::zeroed(Layout { sample: SampleType::U16, channels, grid }, number, 0.0).unwrap()
    };
    sender.put(vec![0; wakecast::wire::MAX_MESSAGE_BYTES + 1]);
    for number in 0..30 {
        sender.put(b"hello".to_vec());
        sender.put([b"WKC2", &frame(number).bytes()[4..]].concat());
        sender.put(frame(number).bytes()[..100].to_vec());
        sender.send([shaped(2, Grid { rows: 4, columns: 5 }, number), frame(number)]);
    }
    sender.send([shaped(3, GRID, 30)]);
    daemon.next("status", |status| status["bad_messages"] == 122);
    let summary = daemon.stop();
    assert_same_scores(&summary, &lab.offline_scores(0..30));
    assert_eq!(
        (&summary["frames_received"], &summary["frames_recorded"], &summary["frames_lost"]),
        (&30.into(), &30.into(), &0.into())
    );
    let alerts = daemon.alerts("data", "raised");
    assert_eq!(alerts.len(), 6, "{alerts:?}");
    for (alert, cause) in
        alerts.iter().zip(["64 MiB", "5 bytes", "version \"WKC2\"", "68 follow", "grid is 4 x 5", "3 channels"])
    {
        assert!(alert.contains(cause), "{alert}");
    }
    // Frames of the wrong shape are not lost.
    let files = lab.json(&format!("export {} -o rejected --rejected", daemon.recording))["files"].clone();
    assert_eq!((&files[0]["frames"], &files[1]["frames"]), (&30.into(), &1.into()));
}

#[test]
fn no_peer_a_wrong_key_and_a_bad_payload_are_told_apart_and_the_run_resumes() {
    let lab = Lab::new();
    let (mut daemon, endpoint) = start(&lab, "", "silence_seconds = 0.7");
    let state_is = |state: &'static str| move |status: &serde_json::Value| status["sources"][0]["state"] == state;
    assert!(daemon.next("alert", |_| true)["message"].as_str().unwrap().contains("no zenoh peer"));
    daemon.next("status", state_is("no_peer"));

    let mistaken = Sender::new(&endpoint, "rig/PIV");
    mistaken.send((0..5).map(frame));
    daemon.next("notice", |notice| notice["message"].as_str().unwrap().contains("sends frames on \"rig/PIV\""));
    daemon.next("status", state_is("no_data"));
    assert_eq!(daemon.alerts("silence", "raised").len(), 1);

    Sender::new(&endpoint, "rig/piv").put(b"junk".to_vec());
    daemon.next("status", state_is("bad_payload"));
    Sender::new(&endpoint, "rig/piv").send((4989..=5000).map(frame));
    daemon.await_frames(12);
    Sender::new(&endpoint, "rig/piv").send((0..12).map(frame));
    daemon.await_frames(24);
    let summary = daemon.stop();
    assert_eq!((&summary["windows"], &summary["restarts"], &summary["frames_lost"]), (&6.into(), &1.into(), &0.into()));
}

#[test]
fn a_wrapping_counter_and_a_stepped_clock_change_no_score_and_both_clocks_are_recorded() {
    const NINETEEN_DAYS: f64 = 19.0 * 86400.0;
    let lab = Lab::new();
    let (mut daemon, endpoint) = start(&lab, "", "counter_bits = 16");
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let sent_at = |index: i64| if index < 15 { now + NINETEEN_DAYS } else { now - 5.0 } + index as f64 * 0.01;
    Sender::new(&endpoint, "rig/piv").send((0..30).map(|index| {
        let mut message = frame(index);
        message.stamp((65520 + index) % 65536, sent_at(index));
        message
    }));
    daemon.await_frames(30);
    let expected = lab.offline_scores(0..30);
    assert_same_scores(&daemon.stop(), &expected);
    assert_same_scores(&lab.json(&format!("eval model.safetensors {}", daemon.recording)), &expected);

    let mut clocks = Vec::new();
    let recording = Recording::open(Path::new(&daemon.recording)).unwrap();
    recording
        .read(|frame| {
            if let Item::Frame(frame) = frame {
                clocks.push((frame.message.time(), frame.received as f64 / 1e9));
            }
            Ok(())
        })
        .unwrap();
    assert!(clocks.iter().map(|clocks| clocks.0).eq((0..30).map(sent_at)));
    assert!(clocks.iter().all(|clocks| (clocks.1 - now).abs() < 600.0));
}

#[test]
fn a_slow_model_and_stalled_viewers_cost_windows_and_no_frame() {
    let grid = Grid { rows: 48, columns: 48 };
    let lab = Lab::with_model(task(grid), 96);
    let (mut daemon, endpoint) = start(&lab, "stride = 1\nrounds = 40", "");
    let viewer = connect(&endpoint);
    let stalled = viewer.declare_subscriber("wakecast/**").with(zenoh::handlers::FifoChannel::new(1)).wait().unwrap();
    // Its own process: the stalled subscriber may hold up all of zenoh in this one.
    lab.write_npy("data.npy", &ndarray::ArrayD::ones(vec![10, 48, 48, 2]));
    lab.text(&format!("play data.npy --connect {endpoint} --key rig/piv --rate 1000 --frames 2000"));
    wait_until(|| read_frames(Path::new(&daemon.recording)).unwrap().len() == 2000);

    let summary = daemon.stop();
    assert_eq!(
        (&summary["frames_received"], &summary["frames_recorded"], &summary["frames_lost"]),
        (&2000.into(), &2000.into(), &0.into())
    );
    let count = |key: &str| summary[key].as_u64().unwrap();
    assert!(count("windows") > 0 && count("windows_skipped") > 0);
    assert_eq!(count("windows") + count("windows_skipped") + count("windows_incomplete"), 1998);
    std::thread::spawn(move || stalled.iter().count());
}

#[test]
fn a_silence_alert_names_the_source_that_stopped() {
    let lab = Lab::new();
    let load_cell = "silence_seconds = 0.7\n[[source]]\nkind = 'zenoh'\nkey = 'rig/load'\nchannels = ['lift']\nsilence_seconds = 600";
    let (mut daemon, endpoint) = start(&lab, "", load_cell);
    let (piv, load) = (Sender::new(&endpoint, "rig/piv"), Sender::new(&endpoint, "rig/load"));
    let reading = |number| Message::from_field(ndarray::array![[[0.5]]].view(), number, f64::NAN).unwrap();
    piv.send((0..9).map(frame));
    load.send([0, 1, 2, 4].map(reading));
    let alert = daemon.next("alert", |alert| alert["state"] == "raised" && alert["frame"] == 8);
    assert_eq!((&alert["kind"], &alert["source"]), (&"silence".into(), &"piv".into()));
    load.send([5].map(reading));
    daemon.await_frames(14);
    assert_eq!(daemon.stop()["sources"][1]["frames_lost"], 1);
    assert_eq!(lab.json(&format!("export {} -o out", daemon.recording))["files"].as_array().unwrap().len(), 3);
}

#[test]
fn frames_that_make_no_window_and_a_wrong_frame_rate_are_reported() {
    let lab = Lab::new();
    let (mut daemon, endpoint) = start(&lab, "", "");
    Sender::new(&endpoint, "rig/piv").send((0..200).map(|pair| frame(2 * pair)));
    assert!(daemon.next("alert", |alert| alert["kind"] == "data")["message"].as_str().unwrap().contains("rise by one"));
    daemon.stop();
    assert!(
        daemon.seen.iter().any(|event| event["message"].as_str().is_some_and(|text| text.contains("2.000e-2 s apart")))
    );
}

#[test]
fn a_deleted_recording_is_a_disk_alert_and_a_failed_run() {
    let lab = Lab::new();
    let (mut daemon, endpoint) = start(&lab, "", "");
    let sender = Sender::new(&endpoint, "rig/piv");
    sender.send((0..5).map(frame));
    daemon.await_frames(5);
    std::fs::remove_dir_all(&daemon.recording).unwrap();
    assert!(daemon.next("alert", |alert| alert["kind"] == "disk")["message"].as_str().unwrap().contains("deleted"));
    wait_until(|| Recording::is_in(Path::new(&daemon.recording)));
    sender.send((5..8).map(frame));
    daemon.next("status", |status| status["frames_received"] == 8 && status["frames_recorded"] == 3);
    daemon.signal(rustix::process::Signal::INT);
    daemon.next("summary", |_| true);
    assert_eq!(daemon.child.wait().unwrap().code(), Some(1));
}

#[test]
fn a_port_in_use_is_an_error_before_anything_is_recorded() {
    let lab = Lab::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    lab.write(
        "rig.toml",
        format!("model = 'model.safetensors'\nzenoh.listen = ['tcp/{address}']\n[[source]]\nkind = 'zenoh'\nkey = 'a'"),
    );
    lab.refuses("run rig.toml", &[&address, "`[zenoh] listen`"]);
    assert!(!lab.path("runs").exists());
}
