//! One pass over one recording.

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::means::Sums;
use super::run::{Gathered, Run, Setting};
use super::tables::{Table, Tables, Text};
use super::timeline::{Point, Timeline};
use crate::calibration::Calibrator;
use crate::control::{Command, Control};
use crate::error::{InFile, Result, bail};
use crate::formats::recording::{Item, Recording, is_event};
use crate::frame::{Break, Scene, plane};
use crate::monitor::{Feeder, Score};

const MOST_RUNS: usize = 100;
/// The page lists this many alerts and notes. The table has them all.
const MOST_ENTRIES: usize = 1000;

/// What a report says of a whole recording.
#[derive(Serialize)]
pub(super) struct Overview {
    name: String,
    model: String,
    started: String,
    scene: Scene,
    /// Between frames.
    seconds: Option<f64>,
    points: Vec<Point>,
    entries: Vec<Entry>,
    pub remarks: Vec<String>,
}

#[derive(Serialize)]
struct Entry {
    at: f64,
    event: Value,
}

/// Counts frames from the start, across restarts of their numbers.
#[derive(Default)]
struct Clock {
    /// The latest number, and its count.
    latest: Option<(i64, u64)>,
    scored: u64,
    /// A window's frames in and out, if frames have been left out and the windows have to tell the time.
    by_windows: Option<[i64; 2]>,
}

impl Clock {
    fn frame(&mut self, number: i64, after: Break) {
        if self.by_windows.is_none() {
            self.advance(number, after);
        }
    }

    fn advance(&mut self, number: i64, after: Break) {
        let step = |last: i64| if after == Break::Restart { 1 } else { number.abs_diff(last) };
        self.latest = Some((number, self.latest.map_or(0, |(last, count)| count.saturating_add(step(last)))));
    }

    fn now(&self) -> u64 {
        self.latest.map_or(0, |(_, count)| count)
    }

    /// Of a window, which was scored after its frames had come, and in order.
    fn window(&mut self, first: i64) -> u64 {
        if let Some([window, leads]) = self.by_windows {
            let end = first.saturating_add(leads - 1);
            if self.latest.is_none_or(|(last, _)| end <= last) {
                self.advance(first.saturating_sub(window), Break::Restart);
            }
            self.advance(end, Break::Gap);
        }
        let back = self.latest.map_or(0, |(last, _)| last.saturating_sub(first).max(0) as u64);
        // A window from before a restart has a number that is yet to come.
        let is_of_this_count = self.latest.is_some_and(|(last, _)| first <= last);
        self.scored = self.scored.max(if is_of_this_count { self.now().saturating_sub(back) } else { 0 });
        self.scored
    }
}

struct Reader<'a> {
    setting: Setting<'a>,
    tables: &'a mut Tables,
    feeder: Feeder,
    /// The place of the probed channel in a frame.
    probed: Option<usize>,
    runs: Vec<Gathered>,
    /// The run of the frames, and that of the scores, which come later.
    current: (usize, usize),
    clock: Clock,
    baseline_rmse: Option<f32>,
    timeline: Timeline,
    entries: Vec<Entry>,
    logged: usize,
    started: Option<u64>,
}

fn utc(nanoseconds: u64) -> DateTime<chrono::Utc> {
    DateTime::from_timestamp_nanos(nanoseconds as i64)
}

/// `progress` is given the bytes of each thing that is read.
pub(super) fn read(
    recording: &Recording,
    (index, name, is_alone): (usize, &str, bool),
    tables: &mut Tables,
    progress: &mut dyn FnMut(usize) -> Result<()>,
) -> Result<(Overview, Vec<Run>)> {
    let (manifest, (stream, raw)) = (&recording.manifest, recording.monitored());
    let Some(scene) = &manifest.scene else { bail!("it lacks the description of its fields that a report needs") };
    let calibration = stream.calibration.clone().unwrap_or_default();
    let (calibrator, keep_every) =
        (Calibrator::new(&calibration, &stream.channels, raw)?, calibration.measured.keep_every.unwrap_or(1));
    let measured = || scene.channels.iter().filter(|channel| channel.is_measured);
    let probed = measured().find(|channel| channel.name == "v").or(measured().next());
    let Some(probed) = probed else {
        bail!("there are no errors to report, since none of the model's outputs was measured")
    };
    if calibrator.geometry.grid != scene.grid {
        bail!("its description is damaged");
    }
    // A frequency goes by the rig's own rate, even if that was not the model's.
    let own = calibration.measured.rate.map(f64::recip).or(recording.clone().trajectory()?.dt);
    let seconds = own.map(|seconds| seconds * keep_every as f64).or(scene.seconds);
    let reference_seconds = calibration.scale.map(|scale| scale.length / scale.speed);
    let mut reader = Reader {
        setting: Setting { index, name, scene, probed, seconds, reference_seconds },
        tables,
        feeder: Feeder::without_sensors(calibrator, stream.channels.len(), keep_every, stream.counter_bits),
        probed: stream.channels.iter().position(|name| *name == probed.name),
        runs: vec![Gathered::new(manifest.run.clone(), scene)],
        current: (0, 0),
        clock: Clock {
            by_windows: manifest.only_around_alerts.then_some([manifest.window as i64, scene.leads as i64]),
            ..Clock::default()
        },
        baseline_rmse: None,
        timeline: Timeline::default(),
        entries: Vec::new(),
        logged: 0,
        started: None,
    };
    let mut remarks = recording.read(|item| match item {
        Item::Frame(frame) => {
            reader.started.get_or_insert(frame.received);
            progress(frame.message.bytes().len())?;
            if frame.source == manifest.monitored && !frame.rejected {
                reader.feeder.push(frame.message, &[]).in_file(&recording.path)?;
                reader.take_frames();
            }
            Ok(())
        }
        Item::Event(json, time) => {
            reader.started.get_or_insert(time);
            progress(json.len()).and_then(|()| reader.event(json, time))
        }
        Item::Sums(message) => {
            reader.runs[reader.current.1].sums.get_or_insert_with(|| Sums::new(scene)).add(&message.field());
            progress(message.bytes().len())
        }
    })?;
    reader.feeder.flush();
    reader.take_frames();

    let Reader { setting, tables, runs, timeline, entries, logged, started, .. } = reader;
    remarks.extend(manifest.only_around_alerts.then(|| {
        format!("{name} kept only the frames around alerts: its spectra and counts of frames are of those, and its errors of all")
    }));
    remarks.extend(
        (logged > entries.len()).then(|| format!("the page lists {MOST_ENTRIES} of {logged} alerts and notes")),
    );
    let has_names = runs.iter().any(|run| run.label.is_some());
    let finish = |run: Gathered| {
        let own = run.name().unwrap_or("unnamed");
        let title = if !has_names {
            name.into()
        } else if is_alone {
            own.into()
        } else {
            format!("{own} ({name})")
        };
        run.finish(title, &setting, tables)
    };
    let runs = runs
        .into_iter()
        .filter(|run| run.frames > 0 || run.scores.overall().windows > 0)
        .map(finish)
        .collect::<Result<_>>()?;
    let patience = (manifest.stride + manifest.window + scene.leads).saturating_mul(4) as u64;
    let overview = Overview {
        name: name.into(),
        model: manifest.model.clone(),
        started: utc(started.unwrap_or_default()).format("%Y-%m-%d %H:%M UTC").to_string(),
        scene: scene.clone(),
        seconds,
        points: timeline.points(patience, seconds.unwrap_or(1.0)),
        entries,
        remarks,
    };
    Ok((overview, runs))
}

fn parsed<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).or_else(|cause| bail!("one of its events cannot be read: {cause}"))
}

impl Reader<'_> {
    fn take_frames(&mut self) {
        while let Some(frame) = self.feeder.pop() {
            self.clock.frame(frame.number, frame.after);
            let run = &mut self.runs[self.current.0];
            run.frames += 1;
            self.probed.inspect(|&channel| run.probes.take(frame.number, plane(&frame.item.field, channel)));
        }
    }

    /// In seconds, or else in frames.
    fn time(&self, frames: u64) -> f64 {
        frames as f64 * self.setting.seconds.unwrap_or(1.0)
    }

    fn event(&mut self, json: &[u8], time: u64) -> Result<()> {
        #[derive(Deserialize)]
        struct Status {
            baseline_rmse: Option<f32>,
        }
        if is_event(json, "score") {
            return self.score(&parsed(json)?);
        } else if is_event(json, "status") {
            self.baseline_rmse = parsed::<Status>(json)?.baseline_rmse;
        } else if is_event(json, "control") {
            self.obey(&parsed::<Control>(json)?.command)?;
        }
        if ["alert", "notice", "control", "swap"].iter().any(|kind| is_event(json, kind)) {
            self.log(parsed(json)?, time)
        } else {
            Ok(())
        }
    }

    fn score(&mut self, score: &Score) -> Result<()> {
        self.current.1 = self.runs.iter().position(|run| run.name() == score.run.as_deref()).unwrap_or(self.current.0);
        self.runs[self.current.1].scores.add(score);
        let (frame, errors) = (self.clock.window(score.frame), score.breakdown.errors);
        self.timeline.add(frame, score, self.baseline_rmse);
        let errors = [errors.rmse, errors.frmse_low, errors.frmse_mid, errors.frmse_high, errors.persistence_rmse];
        let names = [self.setting.name, score.run.as_deref().unwrap_or_default()];
        let adapted = score.adapted.as_ref().map_or([None; 2], |errors| [errors.adapted_rmse, errors.coverage]);
        self.tables.row(
            Table::Scores,
            names,
            (score.frame, rounded(self.time(frame)), errors, self.baseline_rmse, adapted),
        )
    }

    fn obey(&mut self, command: &Command) -> Result<()> {
        if let Command::Tare { channel, readings } = command {
            self.feeder.tare(channel, *readings);
        }
        let Some(label) = command.next_run() else { return Ok(()) };
        self.feeder.flush();
        self.take_frames();
        self.runs[self.current.0].probes.end();
        let next = Gathered::new(label, self.setting.scene);
        self.current.0 = self.runs.iter().position(|run| run.name() == next.name()).unwrap_or(self.runs.len());
        if self.current.0 > MOST_RUNS {
            bail!("it has over {MOST_RUNS} named runs; report on some of its .mcap files at a time");
        } else if self.current.0 == self.runs.len() {
            self.runs.push(next);
        }
        Ok(())
    }

    fn log(&mut self, event: Value, time: u64) -> Result<()> {
        let (at, run) = (self.time(self.clock.now()), &mut self.runs[self.current.0]);
        run.alerts += u64::from(event["state"] == "raised");
        let kind = event.get("kind").unwrap_or(&event["command"]["action"]);
        let texts = [&event["event"], kind, &event["state"], &event["message"]]
            .map(|text| Text(text.as_str().unwrap_or_default()));
        let cells =
            (rounded(at), utc(time).format("%Y-%m-%dT%H:%M:%S%.3fZ").to_string(), event["frame"].as_i64(), texts);
        self.tables.row(Table::Log, [self.setting.name, run.name().unwrap_or_default()], cells)?;
        self.logged += 1;
        self.entries.extend((self.logged <= MOST_ENTRIES).then_some(Entry { at, event }));
        Ok(())
    }
}

/// To a nanosecond, which spares a table the noise of the last digits.
fn rounded(seconds: f64) -> f64 {
    (seconds * 1e9).round() / 1e9
}
