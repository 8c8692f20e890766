//! A status in Prometheus's text format.

use std::fmt::Write;

use clap::ValueEnum;

use crate::alert::AlertKind;
use crate::event::{Health, SourceStatus, Status};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// An error that is older than this many seconds is left out, so that it cannot pass for a current one.
const STALE_SECONDS: f64 = 60.0;

struct Exposition<'a> {
    rig: &'a str,
    text: String,
}

impl Exposition<'_> {
    /// A family with a sample for each value of `label` that has a known number.
    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (&'a str, Option<f64>)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.text, "# HELP wakecast_{name} {help}\n# TYPE wakecast_{name} {kind}");
        for (which, value) in samples.into_iter().filter_map(|(which, value)| Some((which, value?))) {
            let which = which.replace('\\', r"\\").replace('"', "\\\"");
            let label = if label.is_empty() { String::new() } else { format!(",{label}=\"{which}\"") };
            let _ = writeln!(self.text, "wakecast_{name}{{rig=\"{}\"{label}}} {value}", self.rig);
        }
    }

    fn single(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.family(name, help, "", [("", value)]);
    }
}

pub(super) fn exposition(rig: &str, status: &Status) -> String {
    let (mut out, traffic, count) =
        (Exposition { rig, text: String::new() }, &status.traffic, |count| Some(count as f64));
    let is_state = |(index, name)| (name, count(u64::from(index == status.state as usize)));
    out.family(
        "state",
        "1 for the state that the run is in.",
        "state",
        Health::NAMES.into_iter().enumerate().map(is_state),
    );
    let episodes = |kind: &AlertKind| (kind.name(), count(status.alerts.get(kind).copied().unwrap_or(0)));
    out.family("alerts_total", "Alerts raised.", "kind", AlertKind::value_variants().iter().map(episodes));

    let current =
        |error: Option<f64>| error.filter(|_| status.seconds_since_score.is_some_and(|age| age < STALE_SECONDS));
    let recent = &status.recent.errors;
    out.single("rmse", "RMSE of the latest 20 windows.", current(recent.rmse));
    let channels = status.recent.channels.iter().map(|channel| (channel.name.as_str(), current(channel.errors.rmse)));
    out.family("channel_rmse", "The same for each channel.", "channel", channels);
    let bands = [("low", recent.frmse_low), ("mid", recent.frmse_mid), ("high", recent.frmse_high)];
    out.family(
        "frmse",
        "Its part in each band of wave numbers.",
        "band",
        bands.map(|(band, error)| (band, current(error))),
    );
    out.single("persistence_rmse", "That of repeating the last frame.", current(recent.persistence_rmse));
    let adapted = status.recent_adapted.as_ref();
    out.single(
        "adapted_rmse",
        "That of the adapted forecast.",
        current(adapted.and_then(|errors| errors.adapted_rmse)),
    );
    out.single(
        "coverage_ratio",
        "The share of the values within their interval.",
        current(adapted.and_then(|errors| errors.coverage)),
    );
    out.single("baseline_rmse", "The RMSE that is usual.", status.baseline.baseline_rmse);
    out.single("score_age_seconds", "Time since the latest score.", status.seconds_since_score);

    let sources = |pick: fn(&SourceStatus) -> f64| {
        traffic.sources.iter().map(move |source| (source.name.as_str(), Some(pick(source))))
    };
    out.family(
        "frames_received_total",
        "Frames that fit the rig.",
        "source",
        sources(|source| source.frames_received as f64),
    );
    out.family(
        "frames_lost_total",
        "Frame numbers that never arrived.",
        "source",
        sources(|source| source.frames_lost as f64),
    );
    out.family(
        "bad_messages_total",
        "Messages that could not be used.",
        "source",
        sources(|source| source.bad_messages as f64),
    );
    out.family("frame_rate_hertz", "Frames a second.", "source", sources(|source| source.rate_hz));
    out.single("frames_recorded_total", "Frames in the recording.", count(traffic.kept.frames_recorded));
    out.single("windows_total", "Windows scored.", count(status.windows));
    out.single("windows_skipped_total", "Windows that the model was too slow for.", count(status.windows_skipped));
    let dropped = serde_json::json!(traffic.dropped);
    let dropped = dropped.as_object().into_iter().flatten().map(|(queue, count)| (queue.as_str(), count.as_f64()));
    out.family("dropped_total", "Items that found a queue full.", "queue", dropped);
    out.single("workers", "Workers that are connected.", traffic.workers.map(|workers| workers.connected as f64));
    out.single(
        "workers_lost_total",
        "Workers that have gone.",
        traffic.workers.and_then(|workers| count(workers.lost)),
    );
    out.single("forecast_seconds", "What a forecast takes.", Some(status.forecast_ms / 1e3));
    out.single("latency_seconds", "From a window's last frame to its forecast.", status.latency_ms.map(|ms| ms / 1e3));
    out.single(
        "disk_left_seconds",
        "How long the recording can go on.",
        status.disk_minutes.map(|minutes| 60.0 * minutes),
    );
    out.text
}
