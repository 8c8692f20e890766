//! `wakecast check`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::show::{Output, table};
use crate::daemon::Plan;
use crate::error::{Error, Result};

/// Check a rig file against its model and this machine, without starting anything.
#[derive(clap::Args)]
pub(super) struct Check {
    /// The rig file.
    #[arg(value_name = "RIG.toml")]
    rig: PathBuf,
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
        output.result(&json!({"ok": true, "problems": [], "warnings": plan.warnings}), || {
            let warnings: String = plan.warnings.iter().map(|warning| format!("\nnote: {warning}")).collect();
            format!("{} is ready to run\n{}{warnings}", self.rig.display(), describe(&plan))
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

fn describe(plan: &Plan) -> String {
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
        let role = if index == plan.monitored { "feeds the model" } else { "is not used by the model" };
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
    let learnt = || format!("will be learnt from the first {} frames", plan.alerting.learning_frames(&plan.conditions));
    rows.push(["baseline".into(), plan.baseline_path.as_ref().map_or_else(learnt, |path| path.display().to_string())]);
    rows.push([
        "recording".into(),
        plan.recordings.as_ref().map_or("is off".into(), |folder| format!("into {}", folder.display())),
    ]);
    table(rows)
}
