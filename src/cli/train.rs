//! `wakecast train`

use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;

use super::options::protect_inputs;
use super::show::{Output, note, number, table};
use super::signals::polling_for_stop;
use super::training::{DesignOptions, TrainingOptions, curve_path};
use crate::error::{Result, bail};
use crate::formats::{Part, Trajectory};
use crate::model::{Model, Task};
use crate::train::{Design, Trained};

/// Train a model on stored data, or fine-tune one. Ctrl-C keeps the best weights so far.
#[derive(clap::Args)]
pub(super) struct Train {
    /// HDF5, NPY or Arrow files, recordings, folders of them, or a RealPDEBench scenario.
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// The model file to write. A plot of the loss goes beside it.
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// Start from this model, and keep its network, channels and normaliser.
    #[arg(long, value_name = "MODEL")]
    from: Option<PathBuf>,
    /// The data is simulated: add noise, and use the unmeasured channels half of the time.
    #[arg(long)]
    simulated: bool,
    /// Run at the lowest priority, as beside a live run.
    #[arg(long)]
    background: bool,
    /// How a run names the frames to fine-tune on: in nanoseconds since 1970.
    #[arg(long, hide = true, value_delimiter = ',', value_parser = parse_span)]
    received: Vec<Range<u64>>,
    #[command(flatten)]
    design: DesignOptions,
    #[command(flatten)]
    training: TrainingOptions,
}

fn parse_span(text: &str) -> Result<Range<u64>, &'static str> {
    text.split_once("..")
        .and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?))
        .ok_or("expected START..END")
}

impl Train {
    pub fn execute(self, output: Output) -> Result<()> {
        let (started, design) = (Instant::now(), self.design.design());
        if self.background {
            give_way();
        }
        // A run that is killed cannot end its trainer.
        #[cfg(target_os = "linux")]
        if !self.received.is_empty() {
            let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        }
        self.training.compute.backend()?;
        let mut data =
            self.training.data.open(&self.data, if self.simulated { Part::Simulated } else { Part::Real })?;
        data.iter_mut().for_each(|trajectory| trajectory.received_in(&self.received));
        protect_inputs(&self.output, data.iter().map(|trajectory| trajectory.path.as_path()))?;
        let simulated = self.simulated || data.iter().all(Trajectory::is_simulation);
        let parent = self.from.as_deref().map(Model::open).transpose()?;
        let task = match &parent {
            Some(parent) => inherited(&design, &parent.spec().task)?,
            None => design.task(&data[0], &self.training.data.constants(), simulated)?,
        };
        let Trained { best, curve, interrupted, collapsed, coarse_updates, .. } = polling_for_stop(|stopped| {
            let data = self.training.read(&task, data, (simulated, None), &self.output, stopped)?;
            let fine_tuning = parent.is_some();
            let start = parent.map_or_else(|| design.model(&data.0, &data.1, self.training.seed), Ok)?;
            self.training.run((&start, fine_tuning), &data, &self.output, stopped)
        })?;
        if best.update + coarse_updates == 0 {
            note(
                "note: no update was better on the validation windows, so the weights are those of the starting model",
            );
        }

        let (seconds, updates) = (started.elapsed().as_secs_f64(), curve[curve.len() - 1].update);
        let (model, plot) = (self.output.display().to_string(), curve_path(&self.output).display().to_string());
        let result = json!({
            "model": model, "plot": plot, "seconds": seconds, "updates": updates, "interrupted": interrupted, "best_update": best.update,
            "validation_rmse": best.validation_rmse, "validation_rmse_before": curve[0].validation_rmse, "curve": curve, "collapsed": collapsed, "coarse_updates": coarse_updates,
        });
        output.result(&result, || {
            let (before, after) = (number(curve[0].validation_rmse), number(best.validation_rmse));
            table([
                [
                    if interrupted { "stopped after" } else { "trained for" },
                    &format!("{updates} updates, in {seconds:.1} s"),
                ],
                ["validation RMSE", &format!("{after} at update {}, from {before}", best.update)],
                ["model", &model],
                ["loss curve", &plot],
            ])
        })
    }
}

/// Before any thread is started, since on Linux the priority is each thread's own.
fn give_way() {
    #[cfg(unix)]
    let _ = rustix::process::nice(19);
}

/// The task of a model that is fine-tuned. Flags may repeat it, and not change it.
fn inherited(design: &Design, task: &Task) -> Result<Task> {
    fn differs<T: PartialEq>(given: &Option<T>, own: &T) -> bool {
        given.as_ref().is_some_and(|given| given != own)
    }
    let flags = [
        ("--window", differs(&design.window, &task.window)),
        ("--horizon", differs(&design.horizon, &task.horizon)),
        ("--inputs", differs(&design.inputs, &task.inputs)),
        ("--outputs", differs(&design.outputs, &task.outputs)),
        ("--unmeasured", differs(&design.unmeasured, &task.unmeasured)),
        ("--preset", design.preset.is_some()),
        ("--family", design.family.is_some()),
        ("--modes", design.modes.is_some()),
        ("--width", design.width.is_some()),
        ("--steady", design.steady && !task.steady),
        ("--normalise", design.scaling.is_some()),
        ("--logarithm", design.logarithms.is_some()),
        ("--layers", design.layers.is_some()),
    ];
    match flags.iter().find(|(_, changes)| *changes) {
        Some((flag, _)) => bail!("`{flag}` cannot change the model given with `--from`; leave one of the two out"),
        None => Ok(task.clone()),
    }
}
