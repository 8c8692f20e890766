//! What the page shows, as the run has last left it. All of it is bounded.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;

use super::traces::Traces;
use crate::control::{Command, Control};
use crate::error::{Error, Result, bail};
use crate::event::{Encoded, Event};
use crate::formats::Stream;
use crate::frame::{Field, Grid, Scene};
use crate::metrics::RECENT_WINDOWS;
use crate::monitor::{ByLead, Completed, Pool, Pooled};
use crate::wire::Message;

/// One for each status, which makes an hour.
const MOST_POINTS: usize = 7200;
const MOST_ENTRIES: usize = 200;
/// A window that is shown cannot lend its memory to the next forecast, so not every one is.
const SHOW_INTERVAL: Duration = Duration::from_millis(30);
/// Larger fields are thinned to at most this many cells a side.
const MOST_CELLS_A_SIDE: usize = 256;

/// What does not change during a run.
#[derive(Serialize)]
pub struct About {
    /// The rig's name.
    pub rig: String,
    /// The model file's.
    pub model: String,
    /// That of the source that feeds the model.
    pub source: String,
    /// How to draw the fields.
    pub scene: Scene,
    /// Whether there is a recording.
    pub is_recorded: bool,
}

/// The windows between two statuses.
#[derive(Clone, Copy, Serialize)]
struct Point {
    seconds: f32,
    baseline_rmse: Option<f32>,
    #[serde(flatten)]
    errors: Pooled,
}

#[derive(Default)]
struct Shown {
    /// Counts up with each point, entry and window, so that a viewer can ask for what is new to it.
    serial: u64,
    status: Option<(Instant, Arc<Encoded>)>,
    since_status: Pool,
    points: VecDeque<(u64, Point)>,
    /// Alerts, notices and commands, with their seconds since the start.
    entries: VecDeque<(u64, (f32, Arc<Encoded>))>,
    scores: VecDeque<Arc<Encoded>>,
    window: Option<(u64, Instant, Arc<Completed>)>,
    traces: Vec<Option<Traces>>,
}

#[derive(Serialize)]
struct View<'a> {
    about: &'a About,
    /// In ms since 1970. It tells one run from the next.
    started: i64,
    serial: u64,
    status: Option<&'a Event>,
    status_age: f64,
    points: Vec<Point>,
    entries: Vec<(f32, &'a Event)>,
    leads: ByLead,
    sensors: Vec<(Value, Vec<f32>)>,
}

/// Written by the run's loop, and read by the server. Either holds its lock only to copy.
pub struct Board {
    about: About,
    started: (Instant, i64),
    shown: Mutex<Shown>,
}

fn push<T>(items: &mut VecDeque<T>, item: T, most: usize) {
    items.drain(..items.len().saturating_sub(most - 1));
    items.push_back(item);
}

fn later_than<T: Clone>(items: &VecDeque<(u64, T)>, after: u64) -> Vec<T> {
    items.range(items.partition_point(|(serial, _)| *serial <= after)..).map(|(_, item)| item.clone()).collect()
}

impl Board {
    /// `sensors` has the stream of each source whose readings are traced.
    pub fn new(about: About, sensors: &[Option<&Stream>]) -> Result<Self> {
        let traces = sensors.iter().map(|stream| stream.map(Traces::new).transpose()).collect::<Result<_>>()?;
        let started = (Instant::now(), chrono::Utc::now().timestamp_millis());
        Ok(Self { about, started, shown: Mutex::new(Shown { traces, ..Shown::default() }) })
    }

    fn shown(&self) -> MutexGuard<'_, Shown> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes any event.
    pub fn event(&self, encoded: &Arc<Encoded>) {
        let (shown, seconds) = (&mut *self.shown(), self.started.0.elapsed().as_secs_f32());
        shown.serial += 1;
        match &encoded.event {
            Event::Score(score) => {
                shown.since_status.add_overall(score);
                push(&mut shown.scores, encoded.clone(), RECENT_WINDOWS);
            }
            Event::Status(status) => {
                let (errors, baseline) =
                    (std::mem::take(&mut shown.since_status).overall(), status.baseline.baseline_rmse);
                let point = Point { seconds, errors, baseline_rmse: baseline.map(|rmse| rmse as f32) };
                push(&mut shown.points, (shown.serial, point), MOST_POINTS);
                shown.status = Some((Instant::now(), encoded.clone()));
            }
            Event::Alert(_) | Event::Notice { .. } | Event::Control(_) | Event::Swap(_) => {
                push(&mut shown.entries, (shown.serial, (seconds, encoded.clone())), MOST_ENTRIES);
            }
            Event::Ready(_) | Event::Summary(_) => {}
        }
        if let Event::Control(Control { command: Command::Tare { channel, readings }, .. }) = &encoded.event {
            shown.traces.iter_mut().flatten().for_each(|traces| traces.calibrator.tare(channel, *readings));
        }
    }

    /// Takes a status that is not one of the run's events.
    pub fn status(&self, encoded: &Arc<Encoded>) {
        self.shown().status = Some((Instant::now(), encoded.clone()));
    }

    /// Takes a complete window.
    pub fn window(&self, window: &Completed) {
        let shown = &mut *self.shown();
        if shown.window.as_ref().is_none_or(|(_, time, _)| time.elapsed() >= SHOW_INTERVAL) {
            shown.serial += 1;
            shown.window = Some((shown.serial, Instant::now(), Arc::new(window.clone())));
        }
    }

    /// Takes a message of the source with this index.
    pub fn reading(&self, source: usize, message: &Message) {
        self.shown().traces[source].iter_mut().for_each(|traces| traces.take(message));
    }

    pub(super) fn rig(&self) -> &str {
        &self.about.rig
    }

    /// With its age in seconds.
    pub(super) fn latest_status(&self) -> (f64, Option<Arc<Encoded>>) {
        self.shown().status.clone().map_or((0.0, None), |(time, status)| (time.elapsed().as_secs_f64(), Some(status)))
    }

    /// As JSON, with only the points and entries that are later than the serial number `after`.
    pub(super) fn view(&self, after: u64) -> Vec<u8> {
        let ((status_age, status), shown) = (self.latest_status(), self.shown());
        let (points, entries) = (later_than(&shown.points, after), later_than(&shown.entries, after));
        let sensors = shown.traces.iter().flatten().flat_map(Traces::snapshot).collect();
        let (serial, scores, mut recent) = (shown.serial, shown.scores.clone(), Pool::default());
        drop(shown);
        for encoded in &scores {
            if let Event::Score(score) = &encoded.event {
                recent.add(score);
            }
        }
        let view = View {
            about: &self.about,
            started: self.started.1,
            serial,
            status: status.as_ref().map(|encoded| &encoded.event),
            status_age,
            points,
            entries: entries.iter().map(|(seconds, encoded)| (*seconds, &encoded.event)).collect(),
            leads: recent.by_lead(),
            sensors,
        };
        serde_json::to_vec(&view).expect("views have only text keys")
    }

    /// If the latest window is later than `after`: a message with the measured and the forecast plane of each of
    /// `outputs` at `lead`, and the window's serial number for its time. Of a single cell, it has a column for each lead.
    pub(super) fn fields(
        &self,
        after: u64,
        (lead, is_adapted): (usize, bool),
        outputs: &[usize],
    ) -> Result<Option<Vec<u8>>> {
        let Scene { grid, leads, channels, .. } = &self.about.scene;
        if !(1..=*leads).contains(&lead) || outputs.iter().any(|&output| output >= channels.len()) {
            bail!("there are the leads 1 to {leads}, and the channels 0 to {}", channels.len() - 1);
        }
        let Some((serial, _, window)) = self.shown().window.clone().filter(|(serial, ..)| *serial > after) else {
            return Ok(None);
        };
        let step = grid.step_within(MOST_CELLS_A_SIDE);
        let (shown, leads) = match grid.cells() {
            1 => (Grid { rows: 1, columns: *leads }, 0..*leads),
            _ => (grid.subsampled(step), lead - 1..lead),
        };
        let mut values = Vec::with_capacity(2 * outputs.len() * shown.cells());
        for (&output, is_measured) in outputs.iter().flat_map(|output| [(output, true), (output, false)]) {
            for (measured, forecast) in leads.clone().filter_map(|lead| window.planes(lead, output, is_adapted)) {
                match if is_measured { measured } else { Some(forecast) } {
                    Some(plane) => {
                        plane.chunks(grid.columns).step_by(step).for_each(|row| values.extend(row.iter().step_by(step)))
                    }
                    None => values.resize(values.len() + grid.subsampled(step).cells(), f32::NAN),
                }
            }
        }
        let field =
            Field::from_shape_vec((2 * outputs.len(), shown.rows, shown.columns), values).expect("whole planes");
        let message = Message::from_field(field.view(), window.frame.wrapping_add(leads.start as i64), serial as f64);
        message.map(|message| Some(message.into_bytes())).map_err(|cause| Error::Invalid(cause.to_string()))
    }
}
