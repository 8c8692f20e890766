//! `wakecast run`

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::check::read_plan;
use super::options::Compute;
use super::show::{Output, note};
use super::signals::{Stop, until_stopped};
use super::status::Screen;
use crate::alert::AlertKind;
use crate::daemon::{self, Plan};
use crate::error::{Error, Result, bail};
use crate::event::{Encoded, Event, Health, Kept, Traffic};
use crate::model::Backend;
use crate::queue;

/// Events that may wait for a slow reader of standard output.
const VIEWER_QUEUE_BYTES: usize = 4 << 20;
/// Where the status cannot be redrawn, as in a log file, it is printed this often.
const LOG_SECONDS: f64 = 10.0;

const ALERTED: u8 = 3;

/// Takes events for standard output.
pub(super) type Viewer = queue::Sender<Arc<Encoded>>;

/// Forecast, score and record a rig until Ctrl-C, or until its file ends.
#[derive(clap::Args)]
pub(super) struct Run {
    /// The rig file.
    #[arg(value_name = "RIG.toml")]
    rig: PathBuf,
    /// Exit with 3 after any alert of these kinds. With drift, a run in which it could not be judged fails too.
    #[arg(long, value_name = "KINDS", value_enum, value_delimiter = ',', ignore_case = true)]
    fail_on: Vec<AlertKind>,
    #[command(flatten)]
    compute: Compute,
}

impl Run {
    pub fn execute(self, output: Output) -> Result<ExitCode> {
        let (backend, mut end) = (self.compute.backend()?, None);
        let mut keep_summary = |event: &Event| {
            if let Event::Summary(summary) = event {
                end = Some(summary.clone());
            }
        };
        watch(read_plan(&self.rig)?, backend, (output, LOG_SECONDS), &mut keep_summary, |_, stop| Ok(stop))?;
        let Some(summary) = end else { return Ok(ExitCode::SUCCESS) };
        let unjudged = match summary.state {
            _ if summary.findings.report.breakdown.errors.rmse.is_none() => Some("no window was scored"),
            _ if summary.baseline.learning.is_some() => {
                Some("it ended before a baseline was learnt; `wakecast calibrate` makes one")
            }
            Health::BadData => Some("it ended under a `data` alert"),
            _ => (summary.baseline.windows_judged == 0).then_some("no window was sound"),
        };
        if let Some(kind) = self.fail_on.iter().find(|kind| summary.alerts.contains_key(kind)) {
            note(format!("failing, since there was a `{}` alert", kind.name()));
            return Ok(ALERTED.into());
        } else if let Some(cause) = unjudged.filter(|_| self.fail_on.contains(&AlertKind::Drift)) {
            bail!("drift could not be judged: {cause}");
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the daemon, and prints its events after `observe` has seen them. `ending` makes what ends the
/// run of the user's wish to stop.
pub(super) fn watch(
    plan: Plan,
    backend: Backend,
    (output, log_seconds): (Output, f64),
    observe: &mut (dyn FnMut(&Event) + Send),
    ending: impl FnOnce(Viewer, Stop) -> Result<Stop>,
) -> Result<()> {
    let (recording, (viewer, events)) = (plan.recordings.is_some(), queue::bounded(VIEWER_QUEUE_BYTES));
    let screen = (!output.json).then(|| Screen::new(log_seconds));
    let (outcome, traffic) = std::thread::scope(|scope| {
        let printer = scope.spawn(|| print_events(events, screen, observe));
        // The printer may wait for a reader without end, so signals are still heeded meanwhile.
        until_stopped(async |stop| {
            let outcome = daemon::run(plan, backend, viewer.clone(), ending(viewer, stop)?).await;
            Ok((outcome, printer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
        })
    })?;
    let Kept { frames_recorded, frames_over_limit, frames_between_alerts } = traffic.kept;
    let unrecorded =
        traffic.frames_received.saturating_sub(frames_recorded + frames_over_limit + frames_between_alerts);
    if recording && unrecorded > 0 {
        outcome.err().inspect(|error| note(format!("error: {error}")));
        return Err(Error::Unavailable(format!("{unrecorded} frames were received and not recorded")));
    }
    outcome
}

/// Returns the summary's counts.
fn print_events(
    mut events: queue::Receiver<Arc<Encoded>>,
    mut screen: Option<Screen>,
    observe: &mut (dyn FnMut(&Event) + Send),
) -> Traffic {
    while let Some(encoded) = events.wait() {
        observe(&encoded.event);
        match &mut screen {
            Some(screen) => screen.show(&encoded.event),
            // A reader that has gone must not end the recording.
            None => _ = writeln!(std::io::stdout(), "{}", encoded.json),
        }
        if let Event::Summary(summary) = &encoded.event {
            return summary.traffic.clone();
        }
    }
    Traffic::default()
}
