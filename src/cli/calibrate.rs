//! `wakecast calibrate`

use std::path::PathBuf;

use serde_json::json;

use super::check::as_error;
use super::options::{Compute, parse_positive, protect_inputs};
use super::show::{Output, note, number, progress_bar, table};
use crate::daemon::{Plan, Purpose};
use crate::drift::{Baseline, Conditions, Sensitivity};
use crate::error::Result;
use crate::evaluate::Evaluation;
use crate::formats::{self, Part, Trajectory};
use crate::monitor::Settings;

/// Short data is forecast more often than the baseline's stride, until it gives about this many windows.
const WANTED_WINDOWS: usize = 1000;

/// Learn what the error looks like when all is well, from data that is known to be good.
#[derive(clap::Args)]
pub(super) struct Calibrate {
    /// The rig file, for its model, stride, calibration and operating point.
    #[arg(value_name = "RIG.toml")]
    rig: PathBuf,
    /// Recordings or other stored data, all of that operating point.
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// The file to write. Name it as `baseline` in the rig file.
    #[arg(short, long, value_name = "BASELINE")]
    output: PathBuf,
    /// The mean time between false alarms [default: the rig file's, or 4].
    #[arg(long, value_name = "HOURS", value_parser = parse_positive)]
    false_alarm_hours: Option<f64>,
    /// The smallest rise of the error that is worth an alert [default: the rig file's, or 0.05].
    #[arg(long, value_name = "SHARE")]
    smallest_rise: Option<f64>,
    #[command(flatten)]
    compute: Compute,
}

impl Calibrate {
    pub fn execute(self, output: Output) -> Result<()> {
        let mut plan = Plan::read_for(&self.rig, Purpose::Calibrating).map_err(|problems| as_error(&problems))?;
        plan.alerting.false_alarm_hours = self.false_alarm_hours.or(plan.alerting.false_alarm_hours);
        plan.alerting.smallest_rise = self.smallest_rise.or(plan.alerting.smallest_rise);
        let data = self.open(&plan)?;
        let inputs = data.iter().map(|trajectory| trajectory.path.as_path());
        protect_inputs(&self.output, inputs.chain([self.rig.as_path(), &plan.model_path]))?;

        let frames = data.iter().map(Trajectory::count_frames).sum::<Result<usize>>()?;
        let (task, stride) = (&plan.model.spec().task, plan.conditions.stride);
        let often = (1..=stride.min(frames / WANTED_WINDOWS)).rfind(|&often| stride.is_multiple_of(often)).unwrap_or(1);
        let conditions = Conditions { dt: task.dt.or(data[0].dt), ..plan.conditions.clone() };
        let settings = Settings { stride: often, ..plan.settings.clone() };
        let mut evaluation = Evaluation::new(task, data, &settings, &conditions.constants)?;
        evaluation.watch(|binding| plan.alerting.learning(&conditions, (binding, plan.model.spec(), often)))?;
        let (forecaster, bar) = (
            self.compute.load(&plan.model, &plan.model_path, conditions.precision)?,
            progress_bar(Some(frames), "frames"),
        );
        let outcome = evaluation.run(forecaster, || bar.inc(1));
        drop(bar);
        evaluation.notes.iter().for_each(|text| note(format!("note: {text}")));
        let baseline = outcome.and_then(|_| evaluation.into_baseline()).map_err(|error| error.about(&self.data[0]))?;
        baseline.save(&self.output)?;
        self.show(&baseline, output)
    }

    /// The data, with the channels and the calibration of the source that feeds the model.
    fn open(&self, plan: &Plan) -> Result<Vec<Trajectory>> {
        let stream = &plan.sources[plan.monitored].stream;
        let as_source = |mut trajectory: Trajectory| {
            if !trajectory.named && trajectory.stream.channels.len() == stream.channels.len() {
                trajectory = trajectory.with_channels(&stream.channels)?;
            }
            trajectory.stream.calibration.clone_from(&stream.calibration);
            Ok(trajectory)
        };
        formats::open_all(&self.data, Part::Real, stream.calibration.as_ref())?.into_iter().map(as_source).collect()
    }

    fn show(&self, baseline: &Baseline, output: Output) -> Result<()> {
        let (Baseline { frames, rmse, persistence_rmse, conditions, .. }, shortfall) =
            (baseline, baseline.shortfall(baseline.sensitivity.false_alarm_hours));
        let Sensitivity { false_alarm_hours, smallest_rise } = baseline.sensitivity;
        // A steady model has no such rival.
        let persistence_rmse = Some(*persistence_rmse).filter(|&rmse| rmse > 0.0);
        shortfall.iter().for_each(|text| note(format!("warning: {text}")));
        let result = json!({
            "baseline": self.output.display().to_string(), "frames": frames, "rmse": rmse, "persistence_rmse": persistence_rmse,
            "independent_windows": baseline.independent_windows(), "false_alarm_hours": false_alarm_hours,
            "smallest_rise": smallest_rise, "vouched": shortfall.is_none(), "warning": shortfall,
        });
        output.result(&result, || {
            let seconds = conditions.dt.map(|dt| format!(" ({} s)", number(*frames as f64 * dt))).unwrap_or_default();
            let promise =
                if shortfall.is_some() { "NOT VOUCHED FOR" } else { "if the rig wanders no more than in this data" };
            table([
                [
                    "learnt from",
                    &format!(
                        "{frames} frames{seconds}, worth {:.0} independent windows",
                        baseline.independent_windows()
                    ),
                ],
                [
                    "usual RMSE",
                    &format!("{}; repeating the last frame gives {}", number(*rmse), number(persistence_rmse)),
                ],
                ["alerts on", &format!("a lasting rise of over {:.0} %", 100.0 * smallest_rise)],
                ["false alarms", &format!("at most one in {false_alarm_hours} h; {promise}")],
                ["baseline", &format!("{}; name it as `baseline` in the rig file", self.output.display())],
            ])
        })
    }
}
