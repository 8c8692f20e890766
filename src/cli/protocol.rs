//! `wakecast protocol`

use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::show::{Output, note, number, row, table};
use super::signals::polling_for_stop;
use super::training::{DesignOptions, TrainingOptions};
use crate::error::{Error, Result};
use crate::formats::{Part, Trajectory};
use crate::model::{Forecaster, Model, Task};
use crate::train::protocol::{Figures, ROUNDS, test, update_ratio};
use crate::train::{Dataset, Split};

/// Run RealPDEBench's protocol: train on simulation, train on real data, fine-tune, and compare.
#[derive(clap::Args)]
pub(super) struct Protocol {
    /// A RealPDEBench scenario's folder, which has both kinds of data.
    #[arg(required_unless_present_all = ["simulated", "real"], conflicts_with_all = ["simulated", "real"])]
    scenario: Option<PathBuf>,
    /// Simulated data.
    #[arg(long, value_name = "DATA", num_args = 1..)]
    simulated: Vec<PathBuf>,
    /// Measured data.
    #[arg(long, value_name = "DATA", num_args = 1..)]
    real: Vec<PathBuf>,
    /// The folder for the three models and their loss curves.
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    design: DesignOptions,
    #[command(flatten)]
    training: TrainingOptions,
}

#[derive(Serialize)]
struct Outcome {
    training: &'static str,
    model: Option<String>,
    figures: Vec<Figures>,
    update_ratio: Option<f64>,
}

impl Protocol {
    pub fn execute(self, output: Output) -> Result<()> {
        self.training.compute.backend()?;
        let open = |given: &[PathBuf], part| {
            self.training.data.open(self.scenario.as_ref().map_or(given, std::slice::from_ref), part)
        };
        let (mut simulated, real) = (open(&self.simulated, Part::Simulated)?, open(&self.real, Part::Real)?);
        let task = self.task(&mut simulated, &real[0])?;
        let outcomes = polling_for_stop(|stopped| self.compare(&task, simulated, real, stopped))?;
        output.result(&json!({"results": outcomes}), || {
            let per_rounds =
                |cells: &dyn Fn(usize) -> [String; 3]| (0..ROUNDS.len()).flat_map(cells).collect::<Vec<_>>();
            let windows = |index: usize| {
                [format!("{} round{}", ROUNDS[index], if index == 0 { "" } else { "s" }), String::new(), String::new()]
            };
            let mut rows = vec![
                row("", per_rounds(&windows)),
                row(
                    "trained on",
                    per_rounds(&|_| ["RMSE", "rel. L2", "fRMSE"].map(String::from))
                        .into_iter()
                        .chain(["Update Ratio".into()]),
                ),
            ];
            for outcome in &outcomes {
                let Outcome { training, figures, update_ratio, .. }: &Outcome = outcome;
                let cells = per_rounds(&|index| {
                    [figures[index].rmse, figures[index].rel_l2, figures[index].realpde_frmse].map(number)
                });
                let ratio = (*training == "fine-tuned")
                    .then(|| update_ratio.map_or("not reached".into(), |ratio| format!("{ratio:.3}")));
                rows.push(row(training, cells.into_iter().chain(ratio)));
            }
            let counts: Vec<_> =
                outcomes[outcomes.len() - 1].figures.iter().map(|figures| figures.windows.to_string()).collect();
            format!(
                "{}\n\non {} real test windows; the models are in {}",
                table(rows),
                counts.join(" and "),
                self.output.display()
            )
        })
    }

    /// The simulation's channels, on the measurements' grid. What they lack is unmeasured.
    fn task(&self, simulated: &mut Vec<Trajectory>, real: &Trajectory) -> Result<Task> {
        let mut design = self.design.design();
        if let Some(step) = simulated[0].grid.step_to(real.grid).filter(|_| design.preset.is_none()) {
            note(format!(
                "note: taking every {step}. row and column of the simulation, for the real data's {} grid",
                real.grid
            ));
            *simulated = simulated.drain(..).map(|trajectory| trajectory.subsampled(step)).collect();
        }
        let constants = self.training.data.constants();
        if design.preset.is_none() && design.unmeasured.is_none() {
            let inputs = design.task(&simulated[0], &constants, false)?.inputs;
            // An array has no names, so its channels are the first of the simulation's.
            let stored = &simulated[0].stream.channels;
            let measured = if real.named {
                &real.stream.channels[..]
            } else {
                &stored[..stored.len().min(real.stream.channels.len())]
            };
            let is_lacking = |name: &String| stored.contains(name) && !measured.contains(name);
            design.unmeasured = Some(inputs.into_iter().filter(is_lacking).collect());
        }
        design.task(&simulated[0], &constants, true)
    }

    fn compare(
        &self,
        task: &Task,
        simulated: Vec<Trajectory>,
        real: Vec<Trajectory>,
        stopped: &dyn Fn() -> bool,
    ) -> Result<Vec<Outcome>> {
        let (options, design) = (&self.training, self.design.design());
        let path = |name: &str| self.output.join(format!("{name}.safetensors"));
        // A run that failed half-way would leave a mixture of old and new models.
        if path("simulated").exists() {
            return Err(Error::file(
                &path("simulated"),
                "exists already; write to another folder, or remove the earlier models",
            ));
        }
        let longest = task.window + ROUNDS[ROUNDS.len() - 1] * task.horizon;
        let real = options.read(task, real, (false, Some(longest)), &path("real"), stopped)?;
        let simulated = options.read(task, simulated, (true, None), &path("simulated"), stopped)?;

        let figures = |mut forecaster: Option<&mut Forecaster>| {
            ROUNDS
                .iter()
                .map(|&rounds| test(forecaster.as_deref_mut(), (&real.0, &real.1), rounds))
                .collect::<Result<_>>()
        };
        let mut outcomes = Vec::new();
        let mut run = |training: &'static str, start: (&Model, bool), data: &(Dataset, Split)| {
            let trained = options.run(start, data, &path(training), stopped)?;
            if trained.interrupted {
                return Err(Error::Interrupted);
            }
            let figures = figures(Some(&mut Forecaster::new(&trained.model, &options.compute.backend()?)?))?;
            outcomes.push(Outcome {
                training,
                model: Some(path(training).display().to_string()),
                figures,
                update_ratio: None,
            });
            Ok(trained)
        };
        let pretrained =
            run("simulated", (&design.model(&simulated.0, &simulated.1, options.seed)?, false), &simulated)?.model;
        drop(simulated);
        let from_scratch = run("real", (&design.model(&real.0, &real.1, options.seed)?, false), &real)?.curve;
        let fine_tuned = run("fine-tuned", (&pretrained, true), &real)?.curve;
        outcomes[2].update_ratio = update_ratio(&fine_tuned, &from_scratch);
        outcomes.push(Outcome { training: "(last frame)", model: None, figures: figures(None)?, update_ratio: None });
        Ok(outcomes)
    }
}
