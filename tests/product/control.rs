//! Commands to a run, its HTTP interface, and `report`.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use wakecast::frame::Field;
use wakecast::model::Task;
use wakecast::wire::Message;

use crate::support::*;

/// A run that is fed over TCP, one step at a time.
struct Tunnel {
    daemon: Daemon,
    /// The camera, and a balance.
    senders: [TcpStream; 2],
    frames: i64,
    readings: u64,
}

impl Tunnel {
    fn start(lab: &Lab, top: &str) -> Self {
        let addresses = [0, 1].map(|_| free_endpoint().replace("tcp/", ""));
        let web = if top.contains("web.") { "" } else { "web.listen = '127.0.0.1:0'" };
        let daemon = lab.start(&format!(
            "zenoh.listen = ['{}']\n{web}\n{top}\n\
             [[source]]\nkind = 'tcp'\nlisten = '{}'\nchannels = ['u', 'v']\nsilence_seconds = 600\n\
             [[source]]\nkind = 'tcp'\nlisten = '{}'\nchannels = ['lift']\nname = 'balance'\nsilence_seconds = 600",
            free_endpoint(),
            addresses[0],
            addresses[1]
        ));
        Self { daemon, senders: addresses.map(|address| TcpStream::connect(address).unwrap()), frames: 0, readings: 0 }
    }

    fn send(&mut self, frames: i64, gain: f32, lift: Option<f32>) -> Value {
        for number in self.frames..self.frames + frames {
            let message = |field: Field| Message::from_field(field.view(), number, number as f64 * 0.01).unwrap();
            self.senders[0].write_all(message(field(GRID, number) * gain).bytes()).unwrap();
            lift.inspect(|&lift| {
                self.senders[1].write_all(message(Field::from_elem((1, 1, 1), lift)).bytes()).unwrap()
            });
            std::thread::sleep(std::time::Duration::from_micros(300));
        }
        (self.frames, self.readings) = (self.frames + frames, self.readings + lift.map_or(0, |_| frames as u64));
        self.daemon.await_frames(self.frames as u64 + self.readings);
        self.daemon.next("status", |_| true)
    }

    fn url(&self) -> &str {
        self.daemon.seen[0]["web"].as_str().unwrap()
    }

    fn command(&self, lab: &Lab, words: &str) {
        lab.text(&format!("control {words} --url {}", self.url()));
    }

    /// The status and the rest of the answer.
    fn http(&self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.url()[7..]).unwrap(), Vec::new());
        let host = if headers.contains("Host") { "" } else { "Host: localhost\r\n" };
        let length = body.len();
        let text =
            format!("{request} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}");
        let _ = stream.write_all(text.as_bytes()).and_then(|()| stream.read_to_end(&mut answer));
        let answer = String::from_utf8_lossy(&answer).into_owned();
        (answer[9..12].parse().unwrap(), answer)
    }
}

const JSON: &str = "Content-Type: application/json\r\n";

fn table(lab: &Lab, name: &str) -> Vec<std::collections::HashMap<String, String>> {
    csv::Reader::from_path(lab.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn named_runs_set_the_models_constants_and_label_exports_training_and_the_report() {
    let lab = Lab::with_model(Task { inputs: names("u,v,p,re"), ..task(GRID) }, 4);
    let mut tunnel = Tunnel::start(&lab, "constants.re = 1");
    tunnel.send(20, 1.0, None);
    for (name, re) in [("slow", 2), ("middle", 3), ("=fast", 4)] {
        tunnel.command(&lab, &format!("start {name} --at Re={re},angle=5"));
        assert_eq!(tunnel.send(200, 1.0, None)["run"]["name"], name);
    }
    tunnel.command(&lab, "end");
    tunnel.send(20, 1.0, None);
    let (summary, recording) = (tunnel.daemon.stop(), &tunnel.daemon.recording);
    assert_same_scores(&summary, &lab.json(&format!("eval model.safetensors {recording}")));

    lab.write_frames("middle.npy", 220..420);
    let middle = lab.json("eval model.safetensors middle.npy --constant re=3");
    let files = lab.json(&format!("export {recording} -o exported"))["files"].clone();
    assert_eq!((&files[2]["run"], &files[2]["parameters"]["angle"]), (&json!("middle"), &json!(5.0)));
    for data in [recording, "exported"] {
        assert_same_scores(&middle, &lab.json(&format!("eval model.safetensors {data} --run middle")));
        let trained = lab.command(&format!("train {data} --from model.safetensors -o tuned.safetensors --updates 2 --run slow --run middle --run =fast")).output().unwrap();
        let said = String::from_utf8_lossy(&[trained.stdout, trained.stderr].concat()).into_owned();
        assert!(said.contains("validating on 1 of 3 runs (=fast)"), "{said}");
    }
    assert_ne!(
        middle["rmse"],
        lab.json(&format!("eval model.safetensors {recording} --run middle --constant re=1"))["rmse"]
    );

    let report = lab.json(&format!("report {recording} -o report.html"));
    let run = &report["runs"][2];
    assert_eq!((&run["run"], &run["frames"], &run["windows"]), (&json!("middle"), &json!(200), &middle["windows"]));
    assert!((run["rmse"].as_f64().unwrap() / middle["rmse"].as_f64().unwrap() - 1.0).abs() < 1e-6);
    // The test flow turns by 0.3 a frame, at 100 frames a second.
    assert!((run["shedding_frequency"].as_f64().unwrap() - 30.0 / std::f64::consts::TAU).abs() < 0.01, "{run}");
    assert_eq!(table(&lab, "report-runs.csv")[3]["run"], "'=fast");

    let means = table(&lab, "report-means.csv");
    let cell = means
        .iter()
        .find(|row| [&row["run"], &row["channel"], &row["row"], &row["column"]] == ["middle", "v", "3", "2"])
        .unwrap();
    let frames = read_npy(lab.path("middle.npy")).into_dimensionality::<ndarray::Ix4>().unwrap();
    let windows =
        ndarray::Array5::from_shape_fn((65, 3, 5, 4, 4), |(window, time, row, column, channel)| match channel {
            0 | 1 => frames[[3 * window + time, row, column, channel]],
            2 => 0.0,
            _ => 3.0,
        });
    lab.write_npy("windows.npy", &windows.into_dyn());
    lab.text("predict model.safetensors windows.npy -o forecasts.npy");
    let forecast = read_npy(lab.path("forecasts.npy")).slice(ndarray::s![.., .., 3, 2, 1]).mean().unwrap();
    let measured = frames.slice(ndarray::s![3..198, 3, 2, 1]).mean().unwrap();
    for (key, expected) in [("measured", measured), ("forecast", forecast), ("error", forecast - measured)] {
        assert!((cell[key].parse::<f32>().unwrap() - expected).abs() < 1e-5, "{key}: {cell:?}");
    }
    std::fs::create_dir(lab.path("copy")).unwrap();
    std::fs::copy(format!("{recording}/000000.mcap"), lab.path("copy/000000.mcap")).unwrap();
    assert_eq!(lab.json("report runs copy -o both.html")["runs"][6]["run"], "middle (copy)");
    lab.refuses(&format!("report {recording} -o model.safetensors"), &["end in .html"]);
}

#[test]
fn a_pause_hides_a_ramp_a_new_baseline_ends_a_drift_and_a_replay_agrees() {
    let lab = Lab::new();
    let mut tunnel = Tunnel::start(&lab, "alerts.learning_frames = 300");
    assert!(tunnel.send(400, 1.0, None)["learning"].is_null());
    tunnel.command(&lab, "pause");
    assert_eq!(tunnel.send(100, 3.0, None)["state"], "paused");
    tunnel.send(20, 1.0, None);
    tunnel.command(&lab, "pause --minutes 0.001");
    tunnel.daemon.next("control", |control| control["command"]["action"] == "resume");
    tunnel.send(100, 1.0, None);
    assert_eq!(tunnel.daemon.alerts("drift", "raised"), [""; 0]);
    assert_eq!(tunnel.send(100, 3.0, None)["state"], "drift");
    tunnel.command(&lab, "baseline");
    assert!(tunnel.send(50, 3.0, None)["learning"].is_f64());
    assert!(tunnel.send(400, 3.0, None)["learning"].is_null());
    assert_eq!(tunnel.daemon.stop()["windows_skipped"], 0);
    assert!(
        ["baseline.json", "baseline-2.json"].iter().all(|name| lab.path(&tunnel.daemon.recording).join(name).exists())
    );

    let source = format!("[[source]]\nkind = 'file'\npath = '{}'", tunnel.daemon.recording);
    let mut replay = lab.start(&format!("alerts.learning_frames = 300\n{source}"));
    replay.next("summary", |_| true);
    let story =
        |daemon: &Daemon| daemon.seen.iter().filter(|event| event["kind"] == "drift").cloned().collect::<Vec<_>>();
    assert_eq!((story(&replay).len(), story(&replay)), (2, story(&tunnel.daemon)));
}

#[test]
fn a_tare_reaches_the_model_the_page_and_the_export_and_can_be_mended() {
    let lab = Lab::with_model(Task { inputs: names("u,v,p,lift"), ..task(GRID) }, 4);
    let mut tunnel = Tunnel::start(&lab, "");
    tunnel.send(30, 1.0, Some(7.0));
    lab.refuses(&format!("control tare drag --url {}", tunnel.url()), &["not one of the sensors, which are lift"]);
    tunnel.command(&lab, "tare lift --readings 10");
    tunnel.send(10, 1.0, Some(7.0));
    tunnel.command(&lab, "start loaded");
    tunnel.send(30, 1.0, Some(7.5));
    assert!(
        tunnel.http("GET /api/view", "", "").1.contains("7.0,null,null,null,null,null,null,null,null,null,null,0.5")
    );
    let (summary, recording) = (tunnel.daemon.stop(), &tunnel.daemon.recording);
    assert_same_scores(&summary, &lab.json(&format!("eval model.safetensors {recording}")));
    lab.write_frames("loaded.npy", 40..70);
    let with = |lift: f32| lab.json(&format!("eval model.safetensors loaded.npy --constant lift={lift}"));
    lab.text(&format!("export {recording} -o exported"));
    assert_same_scores(&with(0.5), &lab.json("eval model.safetensors exported/tcp-00001.h5"));
    lab.write("mended.toml", "[channels.lift]\ngain = 4");
    assert_same_scores(
        &with(2.0),
        &lab.json(&format!("eval model.safetensors {recording} --run loaded --calibration mended.toml")),
    );
}

#[test]
fn a_sensor_whose_counter_is_elsewhere_is_named() {
    let lab = Lab::with_model(Task { inputs: names("u,v,p,lift"), ..task(GRID) }, 4);
    let mut tunnel = Tunnel::start(&lab, "");
    let reading = Message::from_field(Field::zeros((1, 1, 1)).view(), 5000, f64::NAN).unwrap();
    tunnel.senders[1].write_all(reading.bytes()).unwrap();
    tunnel.readings = 1;
    tunnel.send(10, 1.0, None);
    let alerts = tunnel.daemon.alerts("data", "raised");
    assert!(matches!(alerts[..], [alert] if alert.contains("balance") && alert.contains("join_offset")), "{alerts:?}");
}

#[test]
fn requests_from_elsewhere_and_bad_commands_are_refused_with_the_cause() {
    let lab = Lab::new();
    let mut tunnel = Tunnel::start(&lab, "");
    let (post, note) = ("POST /api/control", r#"{"action": "note", "text": "x"}"#);
    let long = json!({"action": "note", "text": "x".repeat(2001)}).to_string();
    for (request, headers, body, code, cause) in [
        ("GET /health", "", "", 200, "learning"),
        ("GET /api/status", "Host: rebound.example:8470\r\n", "", 403, "only localhost"),
        ("GET /api/status", "Host: 127.0.0.1.example\r\n", "", 403, "only localhost"),
        ("GET /api/fields?lead=4&channels=0", "", "", 400, "leads 1 to 3"),
        ("GET /api/control", "", "", 405, "POST"),
        (post, "Content-Type: text/plain\r\n", note, 415, "application/json"),
        (post, &format!("{JSON}Origin: http://localhost:1\r\n"), note, 403, "other sites"),
        (post, &format!("{JSON}Origin: null\r\n"), note, 403, "other sites"),
        ("POST /api/control?rig=other", JSON, note, 409, "other"),
        (post, JSON, r#"{"action": "note", "txt": "x"}"#, 400, "txt"),
        (post, JSON, r#"{"action": "note", "text": "\u001b[2J"}"#, 400, "control character"),
        (post, JSON, r#"{"action": "start", "name": "a", "point": "re=1,5"}"#, 400, "such as re=160"),
        (post, JSON, r#"{"action": "pause", "minutes": -1}"#, 400, "minutes"),
        (post, JSON, &long, 400, "2000 characters"),
    ] {
        let (found, answer) = tunnel.http(request, headers, body);
        assert!(found == code && answer.contains(cause), "{request} {headers} {body}: {answer}");
    }
    tunnel.daemon.stop();
    assert!(tunnel.daemon.seen.iter().all(|event| event["event"] != "control"));
    lab.refuses(&format!("control resume --url {}", tunnel.url()), &["no run answers"]);
}

#[test]
fn another_address_needs_a_token_which_no_output_holds() {
    let (lab, token, address) = (Lab::new(), "0123456789abcdef", free_endpoint().replace("tcp/", ""));
    for (web, cause) in [("listen = '0.0.0.0:8470'", "needs a token"), ("token = 'short'", "at least 16")] {
        lab.write("rig.toml", format!("model = 'model.safetensors'\nweb.{web}\n[[source]]\nkind = 'tcp'"));
        lab.refuses("check rig.toml", &["`[web]`", cause]);
    }
    let mut tunnel = Tunnel::start(&lab, &format!("web.listen = '{address}'\nweb.token = '{token}'"));
    for path in ["/", "/metrics", "/health", "/api/view", "/api/status?token=0123456789abcdeg"] {
        assert_eq!(tunnel.http(&format!("GET {path}"), "", "").0, 401, "{path}");
    }
    assert_eq!(tunnel.http("GET /metrics", &format!("Host: lab-pc\r\nAuthorization: Bearer {token}\r\n"), "").0, 200);
    lab.refuses(&format!("control note hello --url {address}"), &["token"]);
    assert_eq!(lab.text("control note hello --rig rig.toml"), "rig: hello\n");
    tunnel.daemon.stop();
    let recorded = std::fs::read(format!("{}/000000.mcap", tunnel.daemon.recording)).unwrap();
    let all = String::from_utf8_lossy(&recorded).into_owned() + &json!(tunnel.daemon.seen).to_string();
    assert!(all.contains("hello") && !all.contains(token));
}
