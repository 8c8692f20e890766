//! `wakecast protocol`

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;

use super::show::{Output, note, number, row, table};
use super::signals::polling_for_stop;
use super::simulate::{DATA_SET_FRAMES, write_with_progress};
use super::training::{DesignOptions, TrainingOptions};
use crate::error::{Error, InFile, Result};
use crate::formats::{Part, Trajectory};
use crate::model::{Forecaster, Model, Preset, Task};
use crate::simulate::{Point, Rig, Setup, View};
use crate::train::protocol::{Figures, ROUNDS, test, update_ratio};
use crate::train::{Dataset, Design, Split};

/// Run RealPDEBench's protocol: train on simulation, train on real data, fine-tune, and compare.
#[derive(clap::Args)]
pub(super) struct Protocol {
    /// A RealPDEBench scenario's folder, which has both kinds of data.
    #[arg(required_unless_present_any = ["simulated", "rig"], conflicts_with_all = ["simulated", "real", "rig"])]
    scenario: Option<PathBuf>,
    /// Simulated data.
    #[arg(long, value_name = "DATA", num_args = 1.., requires = "real")]
    simulated: Vec<PathBuf>,
    /// Measured data.
    #[arg(long, value_name = "DATA", num_args = 1.., requires = "simulated")]
    real: Vec<PathBuf>,
    /// Simulate both views of these virtual rigs, or of all five, and compare on each.
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', num_args = 0.., conflicts_with = "simulated")]
    #[arg(default_missing_values = ["cylinder", "driven", "spring", "foil", "flame"])]
    rig: Vec<Rig>,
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

/// Three trainings, and the last frame.
#[derive(Serialize)]
struct Comparison {
    #[serde(skip_serializing_if = "Option::is_none")]
    rig: Option<&'static str>,
    results: Vec<Outcome>,
}

impl Comparison {
    fn describe(&self) -> String {
        let per_rounds = |cells: &dyn Fn(usize) -> [String; 3]| (0..ROUNDS.len()).flat_map(cells).collect::<Vec<_>>();
        let rounds = |index: usize| {
            [format!("{} round{}", ROUNDS[index], if index == 0 { "" } else { "s" }), String::new(), String::new()]
        };
        let metrics = per_rounds(&|_| ["RMSE", "rel. L2", "fRMSE"].map(String::from));
        let mut rows = vec![
            row(self.rig.unwrap_or_default(), per_rounds(&rounds)),
            row("trained on", metrics.into_iter().chain(["Update Ratio".into()])),
        ];
        for Outcome { training, figures, update_ratio, .. } in &self.results {
            let cells = per_rounds(&|index| {
                [figures[index].rmse, figures[index].rel_l2, figures[index].realpde_frmse].map(number)
            });
            let ratio = (*training == "fine-tuned")
                .then(|| update_ratio.map_or("not reached".into(), |ratio| format!("{ratio:.3}")));
            rows.push(row(training, cells.into_iter().chain(ratio)));
        }
        let last_frame = &self.results[self.results.len() - 1];
        let counts: Vec<_> = last_frame.figures.iter().map(|figures| figures.windows.to_string()).collect();
        format!("{}\n\non {} {} test windows", table(rows), counts.join(" and "), self.results[1].training)
    }
}

impl Protocol {
    pub fn execute(self, output: Output) -> Result<()> {
        self.training.compute.backend()?;
        let comparisons = polling_for_stop(|stopped| {
            if !self.rig.is_empty() {
                return self.rig.iter().map(|&rig| self.compare_views(rig, stopped)).collect();
            }
            let [simulated, real] = [&self.simulated[..], &self.real]
                .map(|given| self.scenario.as_ref().map_or(given, std::slice::from_ref));
            let results = self.compare(self.design.design(), (simulated, real), &self.output, stopped)?;
            Ok(vec![Comparison { rig: None, results }])
        })?;
        let result = if self.rig.is_empty() { json!(comparisons[0]) } else { json!({"rigs": comparisons}) };
        output.result(&result, || {
            let tables: Vec<_> = comparisons.iter().map(Comparison::describe).collect();
            format!("{}; the models are in {}", tables.join("\n\n"), self.output.display())
        })
    }

    /// The data is kept only while it is needed.
    fn compare_views(&self, rig: Rig, stopped: &(dyn Fn() -> bool + Sync)) -> Result<Comparison> {
        let folder = self.output.join(rig.name());
        refuse_earlier_models(&folder)?;
        std::fs::create_dir_all(&folder).in_file(&folder)?;
        let data = tempfile::tempdir_in(&folder).in_file(&folder)?;
        note(format!("simulating the {} rig", rig.name()));
        let (points, views) = (rig.points(&[], |parameter| parameter.sweep)?, [View::Simulation, View::Lab]);
        let setup = |view, point: &Point| Setup {
            rig,
            view,
            point: point.clone(),
            faults: Vec::new(),
            seed: self.training.seed,
        };
        let setups: Vec<_> =
            views.iter().flat_map(|&view| points.iter().map(move |point| setup(view, point))).collect();
        write_with_progress(&setups, DATA_SET_FRAMES, data.path(), stopped)?;

        let mut design = self.design.design();
        if rig == Rig::Driven && design.inputs.is_none() {
            // As RealPDEBench's controlled cylinder, it is told how it is driven.
            design.inputs = Some(Preset::ControlledCylinder.task().inputs);
        }
        let [simulation, lab] = views.map(|view| [data.path().join(view.name())]);
        Ok(Comparison { rig: Some(rig.name()), results: self.compare(design, (&simulation, &lab), &folder, stopped)? })
    }

    /// The simulation's channels, on the measurements' grid. What they lack is unmeasured.
    fn task(&self, mut design: Design, simulated: &mut Vec<Trajectory>, real: &Trajectory) -> Result<Task> {
        if let Some(step) = simulated[0].grid.step_to(real.grid).filter(|_| design.preset.is_none()) {
            note(format!(
                "note: taking one row and column in {step} of the simulation, for the real data's {} grid",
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
        design: Design,
        (simulated, real): (&[PathBuf], &[PathBuf]),
        folder: &Path,
        stopped: &dyn Fn() -> bool,
    ) -> Result<Vec<Outcome>> {
        refuse_earlier_models(folder)?;
        let (options, path) = (&self.training, |name: &str| folder.join(format!("{name}.safetensors")));
        let (mut simulated, real) =
            (options.data.open(simulated, Part::Simulated)?, options.data.open(real, Part::Real)?);
        let task = &self.task(design.clone(), &mut simulated, &real[0])?;
        if task.steady {
            return Err(Error::Invalid("the protocol compares forecasts, and a steady model makes none".into()));
        }
        // A virtual rig's lab view stands in for measurements, and is none.
        let measured = if real[0].view.is_some() { "lab" } else { "real" };
        let longest = task.window + ROUNDS[ROUNDS.len() - 1] * task.horizon;
        let real = options.read(task, real, (false, Some(longest)), &path(measured), stopped)?;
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
        let from_scratch = run(measured, (&design.model(&real.0, &real.1, options.seed)?, false), &real)?.curve;
        let fine_tuned = run("fine-tuned", (&pretrained, true), &real)?.curve;
        outcomes[2].update_ratio = update_ratio(&fine_tuned, &from_scratch);
        outcomes.push(Outcome { training: "(last frame)", model: None, figures: figures(None)?, update_ratio: None });
        Ok(outcomes)
    }
}

/// A run that failed half-way would leave a mixture of old and new models.
fn refuse_earlier_models(folder: &Path) -> Result<()> {
    let first = folder.join("simulated.safetensors");
    if first.exists() {
        return Err(Error::file(&first, "exists already; write to another folder, or remove the earlier models"));
    }
    Ok(())
}
