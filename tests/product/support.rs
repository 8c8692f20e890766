//! A folder to work in, models and frames to work with, and the binary.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ndarray::{ArrayD, Axis};
use rand::{Rng, SeedableRng};
use serde_json::Value;
use wakecast::frame::{Field, Grid};
use wakecast::model::{Architecture, Fill, Model, Normaliser, RealPdeFno, Spec, Task, Weights};
use wakecast::wire::Message;

/// No test waits this long unless it has failed.
const DEADLINE: Duration = Duration::from_secs(60);
pub const GRID: Grid = Grid { rows: 5, columns: 4 };

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn names(names: &str) -> Vec<String> {
    names.split_terminator(',').map(str::to_owned).collect()
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// Three frames in and three out, of `u` and `v` beside an unmeasured `p`.
pub fn task(grid: Grid) -> Task {
    Task {
        window: 3,
        horizon: 3,
        steady: false,
        grid,
        inputs: names("u,v,p"),
        outputs: names("u,v,p"),
        unmeasured: names("p"),
        dt: Some(0.01),
        extent: None,
        units: Default::default(),
    }
}

pub fn random_model(architecture: Architecture, task: Task, seed: u64) -> Model {
    let mut random = rand::rngs::StdRng::seed_from_u64(seed);
    let tensors = architecture.tensors(&task).into_iter().map(|(name, shape)| {
        let size = 1.7 / (*shape.get(1).unwrap_or(&16) as f32).sqrt();
        let centre =
            if name.starts_with("bns") && (name.ends_with("var") || name.ends_with("weight")) { 1.0 } else { 0.0 };
        let values = (0..shape.iter().product()).map(|_| centre + random.random_range(-size..size)).collect();
        (name, Weights { shape, values })
    });
    let tensors = tensors.collect();
    let spec =
        Spec { architecture, normaliser: Normaliser::none(&task), task, fill: Fill::Zero, provenance: BTreeMap::new() };
    Model::new(spec, tensors).unwrap()
}

pub fn field(grid: Grid, number: i64) -> Field {
    Field::from_shape_fn((2, grid.rows, grid.columns), |(channel, row, column)| {
        (0.3 * number as f32 + 0.7 * column as f32 + channel as f32).sin() + 0.1 * row as f32
    })
}

pub fn frame(number: i64) -> Message {
    Message::from_field(field(GRID, number).view(), number, number as f64 * 0.01).unwrap()
}

pub fn relative_l2(found: &ArrayD<f32>, expected: &ArrayD<f32>) -> f32 {
    assert_eq!(found.shape(), expected.shape());
    ((found - expected).pow2().sum() / expected.pow2().sum()).sqrt()
}

pub fn read_npy(path: impl AsRef<Path>) -> ArrayD<f32> {
    ndarray_npy::read_npy(path).unwrap()
}

/// Asserts that two results hold the same scores.
#[track_caller]
pub fn assert_same_scores(found: &Value, expected: &Value) {
    assert!(expected["rmse"].is_f64(), "{expected}");
    for key in
        ["windows", "rmse", "rmse_by_lead", "frmse_low", "r2", "rel_l2", "ke_error", "persistence_rmse", "channels"]
    {
        assert_eq!(found[key], expected[key], "{key}");
    }
}

pub fn free_endpoint() -> String {
    format!("tcp/{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A temporary working folder with a small `model.safetensors`.
pub struct Lab(tempfile::TempDir);

impl Lab {
    pub fn new() -> Self {
        Self::with_model(task(GRID), 4)
    }

    pub fn with_model(task: Task, width: usize) -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        let fno = RealPdeFno { modes: [2, 2, 2], width, layers: 2, projection: 2 * width };
        random_model(Architecture::RealPde(fno), task, 0).save(&lab.path("model.safetensors")).unwrap();
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn write_npy(&self, name: &str, array: &ArrayD<f32>) {
        ndarray_npy::write_npy(self.path(name), &array.as_standard_layout()).unwrap();
    }

    /// Writes frames of the test flow as (time, row, column, channel).
    pub fn write_frames(&self, name: &str, numbers: std::ops::Range<i64>) {
        let fields: Vec<_> = numbers.map(|number| field(GRID, number).permuted_axes([1, 2, 0])).collect();
        let views: Vec<_> = fields.iter().map(|field| field.view()).collect();
        self.write_npy(name, &ndarray::stack(Axis(0), &views).unwrap().into_dyn());
    }

    /// What `eval` gives for these frames.
    pub fn offline_scores(&self, numbers: std::ops::Range<i64>) -> Value {
        self.write_frames("offline.npy", numbers);
        self.json("eval model.safetensors offline.npy")
    }

    /// `arguments` are separated by spaces, and `@name` is the path of a fixture.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wakecast"));
        let arguments =
            arguments.split_whitespace().map(|word| word.strip_prefix('@').map_or(word.to_owned(), fixture));
        command.args(arguments).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    /// The standard output of a command that has to succeed.
    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert!(status.success(), "wakecast {arguments}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// The last line of `--json`.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(self.text(&format!("{arguments} --json")).lines().last().unwrap()).unwrap()
    }

    /// Asserts that a command fails in good order, with all of `parts` in its message.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, parts: &[&str]) {
        let Output { status, stderr, .. } = self.command(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&stderr);
        assert_eq!(status.code(), Some(1), "wakecast {arguments}: {message}");
        parts
            .iter()
            .for_each(|part| assert!(message.contains(part), "wakecast {arguments}: no {part:?} in: {message}"));
    }

    /// Starts `run` on a rig file with these lines after `model`, and waits until it is ready.
    pub fn start(&self, rig: &str) -> Daemon {
        self.write("rig.toml", format!("model = 'model.safetensors'\n{rig}"));
        let mut daemon = self.spawn("run rig.toml --json");
        daemon.recording = daemon.next("ready", |_| true)["recording"].as_str().unwrap_or_default().to_owned();
        daemon
    }

    /// Starts a command that goes on until it is stopped.
    pub fn spawn(&self, arguments: &str) -> Daemon {
        let mut child = self.command(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        // With no room in the channel, a test that does not ask for events is a viewer that has stopped reading.
        let (sender, events) = mpsc::sync_channel(0);
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Daemon { child, events, seen: Vec::new(), recording: String::new() }
    }
}

/// A running `wakecast run`. It is killed if the test ends first.
pub struct Daemon {
    pub child: Child,
    events: mpsc::Receiver<String>,
    pub seen: Vec<Value>,
    pub recording: String,
}

impl Daemon {
    /// Reads on to the next event of this kind that is `wanted`.
    #[track_caller]
    pub fn next(&mut self, kind: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let end = Instant::now() + DEADLINE;
        loop {
            let line = self
                .events
                .recv_timeout(end.saturating_duration_since(Instant::now()))
                .ok()
                .filter(|_| Instant::now() < end);
            let Some(line) = line else { panic!("no such `{kind}`; the last event was {:?}", self.seen.last()) };
            let event: Value = serde_json::from_str(&line).unwrap();
            self.seen.push(event.clone());
            if event["event"] == kind && wanted(&event) {
                return event;
            }
        }
    }

    #[track_caller]
    pub fn await_frames(&mut self, count: u64) {
        self.next("status", |status| status["frames_recorded"] == count);
    }

    /// Waits for a notice with these words, unless there has been one.
    #[track_caller]
    pub fn await_notice(&mut self, words: &str) {
        let has_them = |event: &Value| event["message"].as_str().is_some_and(|message| message.contains(words));
        if !self.seen.iter().any(has_them) {
            self.next("notice", has_them);
        }
    }

    /// The messages of the alerts of one kind and state so far.
    pub fn alerts(&self, kind: &str, state: &str) -> Vec<&str> {
        let alerts = self.seen.iter().filter(|event| event["kind"] == kind && event["state"] == state);
        alerts.map(|alert| alert["message"].as_str().unwrap()).collect()
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM, and returns the summary.
    #[cfg(unix)]
    #[track_caller]
    pub fn stop(&mut self) -> Value {
        self.signal(rustix::process::Signal::TERM);
        let summary = self.next("summary", |_| true);
        assert!(self.events.recv().is_err(), "the summary is the last event");
        assert!(self.child.wait().unwrap().success());
        summary
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
