//! A run's events, for the person at the terminal.

use std::collections::VecDeque;
use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};

use super::show::{self, listed, number};
use crate::alert::{Alert, AlertState};
use crate::event::{Event, Health, Ready, SourceState, Status, Summary, Traffic, Tuning, WorkerCounts};
use crate::monitor::BaselineStatus;

/// Statuses in the line of past errors.
const TREND_LENGTH: usize = 60;
/// A score older than this is not shown as if it were current.
const STALE_SECONDS: f64 = 5.0;

/// Lines that stay, above a status that is redrawn in place.
pub(super) struct Screen {
    live: Option<ProgressBar>,
    log_seconds: f64,
    logged_at: f64,
    /// The RMSE at each of the latest statuses, from the first score on.
    trend: VecDeque<Option<f64>>,
    recording: bool,
}

impl Screen {
    /// Where the status cannot be redrawn, it is printed at the first score and then every `log_seconds`.
    pub fn new(log_seconds: f64) -> Self {
        let style = ProgressStyle::with_template("{msg}").expect("the template is fixed");
        let live = Some(ProgressBar::no_length().with_style(style))
            .filter(|bar| !bar.is_hidden() && std::io::stderr().is_terminal());
        Self { live, log_seconds, trend: VecDeque::new(), logged_at: 0.0, recording: false }
    }

    pub fn show(&mut self, event: &Event) {
        let text = match event {
            Event::Ready(ready) => {
                self.recording = ready.recording.is_some();
                describe_ready(ready)
            }
            Event::Score(_) => return,
            Event::Alert(Alert { kind, state, message, .. }) => {
                let word = if *state == AlertState::Raised { "ALERT" } else { "cleared" };
                format!("{} {word} ({}) {message}", chrono::Local::now().format("%H:%M:%S"), kind.name())
            }
            Event::Control(control) => format!("{} {}", chrono::Local::now().format("%H:%M:%S"), control.message),
            Event::Swap(swap) => format!("{} {}", chrono::Local::now().format("%H:%M:%S"), swap.message),
            Event::Notice { message } => format!("note: {message}"),
            Event::Status(status) => {
                if self.trend.len() == TREND_LENGTH {
                    self.trend.pop_front();
                }
                self.trend.extend(
                    status.seconds_since_score.map(|age| status.recent.errors.rmse.filter(|_| age <= STALE_SECONDS)),
                );
                let text = format!("\n{}", describe_status(status, self.recording, &self.trend));
                if let Some(live) = &self.live {
                    return live.set_message(text);
                } else if self.trend.len() != 1 && status.seconds - self.logged_at < self.log_seconds {
                    return;
                }
                self.logged_at = status.seconds;
                text
            }
            Event::Summary(summary) => {
                self.live.take().inspect(|live| live.finish_and_clear());
                describe_summary(summary, self.recording)
            }
        };
        // A closed terminal must not end the recording.
        let print = || _ = writeln!(std::io::stdout(), "{text}");
        match &self.live {
            Some(live) => live.suspend(print),
            None => print(),
        }
    }
}

fn describe_ready(ready: &Ready) -> String {
    let mut rows = vec![["running on".to_owned(), ready.device.clone()]];
    rows.extend(ready.web.clone().map(|url| ["live page".into(), url]));
    rows.extend((!ready.listen.is_empty()).then(|| ["listening on".into(), ready.listen.join(", ")]));
    rows.extend(ready.publishes.as_ref().map(|prefix| ["publishing on".into(), format!("{prefix}/**")]));
    rows.push([
        "recording".into(),
        ready.recording.as_ref().map_or("is off".into(), |folder| folder.display().to_string()),
    ]);
    let learnt = "none given, so the start of this run is taken for good".into();
    rows.push(["baseline".into(), ready.baseline.as_ref().map_or(learnt, |path| path.display().to_string())]);
    show::table(rows)
}

fn describe_health(state: Health, baseline: BaselineStatus) -> String {
    let word = match state {
        Health::Silent => "SILENT",
        Health::BadData => "BAD DATA",
        Health::Drift => "DRIFT",
        Health::NoSkill => "NO SKILL",
        Health::Disk => "DISK",
        Health::Lagging => "LAGGING",
        Health::Paused => "PAUSED",
        Health::Unscored => return "NOT SCORED: none of the model's outputs is measured".into(),
        Health::Learning => "learning",
        Health::Waiting => "waiting",
        Health::Healthy => "healthy",
    };
    match baseline.learning {
        Some(share) => {
            format!("{word}; {:.0} % of the baseline is learnt, and drift is not judged before", 100.0 * share)
        }
        None => format!("{word}; the baseline's RMSE is {}", number(baseline.baseline_rmse)),
    }
}

/// Bars from zero up to the largest value.
fn bars(values: &VecDeque<Option<f64>>) -> String {
    let top = values.iter().flatten().fold(f64::MIN_POSITIVE, |top, value| top.max(*value));
    values
        .iter()
        .map(|value| value.map_or(' ', |value| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(7.99 * value / top) as usize]))
        .collect()
}

fn describe_status(status: &Status, recording: bool, trend: &VecDeque<Option<f64>>) -> String {
    let seconds = status.seconds as u64;
    let mut rows = vec![[
        "time".to_owned(),
        format!("{}:{:02}:{:02}   (Ctrl-C ends the run)", seconds / 3600, seconds / 60 % 60, seconds % 60),
    ]];
    rows.push(["state".into(), describe_health(status.state, status.baseline)]);
    rows.extend(status.run.as_ref().map(|run| ["run".into(), format!("{}  {}", run.name, run.point)]));
    for source in &status.traffic.sources {
        let state = match source.state {
            SourceState::Receiving => format!("{:.0} frames/s", source.rate_hz),
            SourceState::NoPeer => "NOT CONNECTED".into(),
            SourceState::NoData => "NO DATA".into(),
            SourceState::BadPayload => "BAD MESSAGES".into(),
        };
        let faults = listed(&[(source.frames_lost, "lost"), (source.bad_messages, "bad"), (source.waiting, "waiting")])
            .map(|list| format!(", {list}"));
        rows.push([
            source.name.clone(),
            format!("{state}; {} received{}", source.frames_received, faults.unwrap_or_default()),
        ]);
    }
    rows.extend(recording.then(|| ["recorded".into(), recorded(&status.traffic)]));
    rows.extend(dropped(&status.traffic).map(|list| ["DROPPED".into(), list]));
    let Status { windows, windows_skipped, forecast_ms, .. } = status;
    rows.push([
        "windows".into(),
        format!("{windows} scored, {windows_skipped} skipped; {forecast_ms:.1} ms a forecast"),
    ]);
    rows.extend(workers(&status.traffic).map(|text| ["workers".into(), text]));

    let (recent, run) = (&status.recent.errors, &status.errors);
    match status.seconds_since_score {
        None => rows.push(["RMSE".into(), "NOT SCORED yet".into()]),
        Some(age) if age > STALE_SECONDS => {
            rows.push(["RMSE".into(), format!("NOT SCORED for {age:.0} s; until then {}", number(recent.rmse))]);
        }
        Some(_) => {
            let rmse = [recent.rmse, run.rmse, recent.persistence_rmse, run.persistence_rmse].map(number);
            let bands = [recent.frmse_low, recent.frmse_mid, recent.frmse_high].map(number);
            rows.push(["RMSE".into(), format!("{} now, {} over the run", rmse[0], rmse[1])]);
            rows.push(["last 30 s".into(), bars(trend)]);
            if let Some((recent, run)) = status.recent_adapted.as_ref().zip(status.adapted.as_ref()) {
                let [now, all] = [recent, run].map(|errors| number(errors.adapted_rmse));
                let coverage = show::coverage(recent).map(|coverage| format!("; {coverage}")).unwrap_or_default();
                rows.push(["adapted".into(), format!("{now} now, {all} over the run{coverage}")]);
            }
            rows.push(["last frame".into(), format!("{} now, {} over the run", rmse[2], rmse[3])]);
            rows.push(["fRMSE".into(), format!("{} low, {} mid, {} high", bands[0], bands[1], bands[2])]);
        }
    }
    rows.extend(status.serving.clone().map(|model| ["serving".into(), model]));
    rows.extend(status.tuning.map(|tuning| ["fine-tuning".into(), describe_tuning(tuning).into()]));
    show::table(rows)
}

fn describe_tuning(tuning: Tuning) -> &'static str {
    match tuning {
        Tuning::Gathering => "gathering frames",
        Tuning::Training => "training a candidate",
        Tuning::Shadow => "judging a candidate on new frames",
        Tuning::NoTime => "waiting: the machine has no time for it",
        Tuning::Held => "held since an undo",
    }
}

fn recorded(Traffic { kept, .. }: &Traffic) -> String {
    let beyond = listed(&[
        (kept.frames_over_limit, "more were NOT RECORDED, being over the limit"),
        (kept.frames_between_alerts, "more were near no alert"),
    ]);
    format!("{} frames{}", kept.frames_recorded, beyond.map(|text| format!("; {text}")).unwrap_or_default())
}

fn workers(traffic: &Traffic) -> Option<String> {
    let WorkerCounts { connected, lost, windows, windows_resent } = traffic.workers?;
    let faults = listed(&[(lost, "lost"), (windows_resent, "windows sent elsewhere")]);
    Some(format!(
        "{connected} connected, {windows} forecasts{}",
        faults.map(|list| format!("; {list}")).unwrap_or_default()
    ))
}

fn dropped(Traffic { dropped, .. }: &Traffic) -> Option<String> {
    listed(&[
        (dropped.recorder, "before the disk"),
        (dropped.monitor, "before scoring"),
        (dropped.publisher, "before zenoh"),
        (dropped.notifications, "that the webhook or command did not take"),
        (dropped.viewers, "connections to the page"),
        (dropped.output, "before this output"),
    ])
}

fn describe_summary(
    Summary { seconds, state, baseline, alerts, traffic, findings }: &Summary,
    recording: bool,
) -> String {
    let mut text = format!("\nin {seconds:.1} s: {} frames received", traffic.frames_received);
    text.extend(recording.then(|| format!(", recorded {}", recorded(traffic))));
    text.extend(listed(&[(traffic.bad_messages, "bad messages")]).map(|list| format!(", {list}")));
    text.extend(workers(traffic).map(|list| format!("\nworkers: {list}")));
    text.extend(dropped(traffic).map(|list| format!("\ndropped: {list}")));
    let alerts: Vec<_> = alerts.iter().map(|(kind, &count)| (count, kind.name())).collect();
    let (alerts, state) = (listed(&alerts).unwrap_or("none".into()), describe_health(*state, *baseline));
    format!("{text}\nalerts: {alerts}\nat the end: {state}\n{}", show::findings(findings))
}
