//! `wakecast check`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::bench::{time_forecasts, time_scoring};
use super::options::Compute;
use super::show::{Output, number, table};
use crate::daemon::{Adapt, Plan};
use crate::error::{Error, Result};
use crate::model::Forecaster;

/// How long the model is timed for.
const TIMING_SECONDS: f64 = 0.3;

/// Check a rig file against its model and this machine, without starting anything.
#[derive(clap::Args)]
pub(super) struct Check {
    /// The rig file.
    #[arg(value_name = "RIG.toml")]
    rig: PathBuf,
    #[command(flatten)]
    compute: Compute,
}

impl Check {
    pub fn execute(self, output: Output) -> Result<()> {
        let plan = match Plan::read(&self.rig) {
            Ok(plan) => plan,
            Err(problems) if output.json => {
                output.result(&json!({"ok": false, "problems": problems, "warnings": []}), String::new)?;
                return Err(as_error(&problems));
            }
            Err(problems) => return Err(as_error(&problems)),
        };
        let backend = plan.backend(&self.compute.backend()?)?;
        let mut forecaster = Forecaster::new(&plan.model, &backend).map_err(|error| error.about(&plan.model_path))?;
        let (timing, forecast) = time_forecasts(&mut forecaster, plan.settings.rounds, TIMING_SECONDS)?;
        let score_ms = time_scoring(&plan.model, &forecast, plan.adapt.is_some(), TIMING_SECONDS / 6.0)?;
        let (source, window_ms) = (&plan.sources[plan.monitored], timing.median_ms + score_ms);
        let kept =
            source.stream.calibration.as_ref().and_then(|calibration| calibration.measured.keep_every).unwrap_or(1);
        let follows_hz = plan.settings.stride as f64 * kept as f64 / window_ms * 1e3;
        let share = plan.frame_seconds.map(|seconds| (follows_hz * seconds).min(1.0));
        let verdict = match share {
            Some(1.0) => ", so every window is forecast".into(),
            Some(share) if source.transport.can_wait() => {
                format!(", which is {:.0} % of the rig's rate; the files will wait", 100.0 * share)
            }
            Some(share) => {
                format!(", so only {:.0} % of the windows can be forecast; a longer `stride` would help", 100.0 * share)
            }
            None => String::new(),
        };
        let speed =
            format!("{} ms a window: this machine follows {follows_hz:.0} frames a second{verdict}", number(window_ms));
        output.result(&json!({"ok": true, "problems": [], "warnings": plan.warnings, "window_ms": window_ms, "follows_hz": follows_hz, "share_of_windows": share}), || {
            let warnings: String = plan.warnings.iter().map(|warning| format!("\nnote: {warning}")).collect();
            format!("{} is ready to run\n{}{warnings}", self.rig.display(), describe(&plan, speed))
        })
    }
}

pub(super) fn read_plan(rig: &Path) -> Result<Plan> {
    Plan::read(rig).map_err(|problems| as_error(&problems))
}

pub(super) fn as_error(problems: &[String]) -> Error {
    Error::Invalid(match problems {
        [only] => only.clone(),
        _ => format!("{} problems:\n  {}", problems.len(), problems.join("\n  ")),
    })
}

fn describe(plan: &Plan, speed: String) -> String {
    let (task, settings) = (&plan.model.spec().task, &plan.settings);
    let leads = task.horizon * settings.rounds;
    let mut rows = vec![
        ["model".to_owned(), plan.model.spec().architecture.to_string()],
        [
            "forecast".into(),
            format!("{leads} frames from {}, every {} frames, on {}", task.window, settings.stride, task.grid),
        ],
    ];
    for (index, source) in plan.sources.iter().enumerate() {
        let role = match source.stream.join.filter(|_| index != plan.monitored) {
            None => "feeds the model".into(),
            Some(join) if source.stream.channels.iter().any(|name| task.inputs.contains(name)) => {
                format!("feeds the model, joined by {:?}", join.by).to_lowercase()
            }
            Some(_) => "is recorded, and not used by the model".into(),
        };
        rows.push([
            source.stream.name.clone(),
            format!("{}: {}; {role}", source.transport, source.stream.channels.join(", ")),
        ]);
    }
    if let Some(endpoints) = &plan.endpoints {
        let places = endpoints
            .listen
            .iter()
            .map(|at| format!("listens on {at}"))
            .chain(endpoints.connect.iter().map(|to| format!("connects to {to}")));
        rows.push([
            "zenoh".into(),
            places.chain([format!("publishes on {}/**", plan.prefix)]).collect::<Vec<_>>().join("; "),
        ]);
    }
    rows.extend(plan.page.as_ref().map(|page| ["live page".into(), format!("http://{}", page.address)]));
    let learnt = || format!("will be learnt from the first {} frames", plan.alerting.learning_frames(&plan.conditions));
    rows.push(["baseline".into(), plan.baseline_path.as_ref().map_or_else(learnt, |path| path.display().to_string())]);
    rows.push([
        "recording".into(),
        plan.recordings.as_ref().map_or("is off".into(), |folder| format!("into {}", folder.display())),
    ]);
    let ways = |adapt: &Adapt| {
        if adapt.fine_tune { "as forecasts are scored, and by fine-tuning" } else { "as forecasts are scored" }
    };
    rows.extend(plan.adapt.as_ref().map(|adapt| ["adapts".into(), ways(adapt).into()]));
    rows.push(["speed".into(), speed]);
    table(rows)
}
