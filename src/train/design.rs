//! A new model: what it takes and gives, and how large it is, as far as the user has not said.

use std::collections::BTreeMap;

use super::{Dataset, Scaling, Split, scales};
use crate::calibration::Geometry;
use crate::error::{Result, bail};
use crate::formats::Trajectory;
use crate::formats::multiphysics::Problem;
use crate::frame::SIMULATED_COMBUSTION;
use crate::model::{Architecture, DeepOnet, Fill, Model, NeuralOperatorFno, Preset, RealPdeFno, Spec, Task};

const FRAMES: usize = 10;
const LAYERS: usize = 4;
const BASIS: usize = 256;

/// A family of networks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum FamilyChoice {
    /// neuraloperator's FNO over rows and columns, with frames as channels.
    #[default]
    Neuraloperator,
    /// RealPDEBench's FNO over time, rows and columns.
    Realpdebench,
    /// A DeepONet with a convolutional branch.
    Deeponet,
}

/// What the user has said about a new model.
#[derive(Debug, Clone, Default, PartialEq)]
#[allow(missing_docs, reason = "named as the parts of a task and a network that they set")]
pub struct Design {
    pub preset: Option<Preset>,
    pub window: Option<usize>,
    pub horizon: Option<usize>,
    pub inputs: Option<Vec<String>>,
    pub outputs: Option<Vec<String>>,
    pub unmeasured: Option<Vec<String>>,
    pub family: Option<FamilyChoice>,
    pub modes: Option<Vec<usize>>,
    pub width: Option<usize>,
    pub layers: Option<usize>,
    pub steady: bool,
    pub scaling: Option<Scaling>,
    pub logarithms: Option<Vec<String>>,
}

impl Design {
    /// The task for data like `first`, which is `simulated` or not.
    pub fn task(&self, first: &Trajectory, constants: &BTreeMap<String, f32>, simulated: bool) -> Result<Task> {
        match first.problem() {
            Some(problem) => self.for_problem(problem).general_task(first, constants, simulated),
            None if self.steady && (self.inputs.is_none() || self.outputs.is_none()) => {
                bail!("`--steady` needs `--inputs` and `--outputs`, from among {}", first.stream.channels.join(", "))
            }
            None => self.general_task(first, constants, simulated),
        }
    }

    /// With the benchmark's own task where nothing else is said.
    fn for_problem(&self, problem: Problem) -> Self {
        let (channels, steady) = (problem.channels(), self.steady || problem.frames() == 1);
        let inputs =
            self.inputs.clone().unwrap_or_else(|| channels[..if steady { 1 } else { channels.len() }].to_vec());
        let solved = channels[1..].iter().filter(|name| !(steady && inputs.contains(name))).cloned().collect();
        let window = self.window.unwrap_or(1);
        let horizon = self.horizon.or((!steady).then(|| problem.frames().saturating_sub(window)));
        Self {
            steady,
            window: Some(window),
            horizon,
            inputs: Some(inputs),
            outputs: self.outputs.clone().or(Some(solved)),
            ..self.clone()
        }
    }

    fn general_task(&self, first: &Trajectory, constants: &BTreeMap<String, f32>, simulated: bool) -> Result<Task> {
        let (preset, stored) = (self.preset.map(Preset::task), &first.stream.channels);
        let named = self
            .inputs
            .clone()
            .or_else(|| self.outputs.clone().filter(|outputs| !first.named && outputs.len() == stored.len()));
        let inputs = named
            .or(preset.as_ref().map(|task| task.inputs.clone()))
            .unwrap_or_else(|| stored.iter().chain(constants.keys()).cloned().collect());
        let is_constant = |name: &String| {
            constants.contains_key(name) || first.constants.contains_key(name) || first.stream.sensors.contains(name)
        };
        let outputs =
            self.outputs.clone().unwrap_or_else(|| inputs.iter().filter(|name| !is_constant(name)).cloned().collect());
        // What the rigs that wakecast is made for cannot see.
        let hidden = |name: &&String| *name == "p" || SIMULATED_COMBUSTION.contains(&name.as_str());
        let by_default = inputs.iter().filter(hidden).filter(|_| simulated || preset.is_some()).cloned().collect();
        let unmeasured =
            self.unmeasured.clone().unwrap_or(by_default).into_iter().filter(|name| name != "none").collect();
        let window = self
            .window
            .or(preset.as_ref().map(|task| task.window))
            .or(self.horizon)
            .unwrap_or(if self.steady { 1 } else { FRAMES });
        let horizon = self.horizon.or(preset.as_ref().map(|task| task.horizon)).unwrap_or(window);
        let calibration = first.calibration(None)?;
        let geometry = Geometry::new(&calibration, first.grid).map_err(|error| error.about(&first.path))?;
        let grid = preset.as_ref().map_or(geometry.grid, |task| task.grid);
        let (extent, dt) = (
            geometry.extent.filter(|_| grid == geometry.grid),
            calibration.time_step(first.dt).or(preset.and_then(|task| task.dt)),
        );
        let unit = |name: &String| Some((name.clone(), calibration.unit_of(name, first.stream.units.get(name))?));
        let units = inputs.iter().chain(&outputs).filter_map(unit).collect();
        let task = Task { window, horizon, steady: self.steady, grid, inputs, outputs, unmeasured, dt, extent, units };
        task.validate()?;
        if let Some(name) = self.logarithms.iter().flatten().find(|name| *name != "none" && !task.inputs.contains(name))
        {
            bail!("`--logarithm` names `{name}`, but the inputs are {}", task.inputs.join(", "));
        }
        self.architecture(&task)?.validate(&task).map(|()| task)
    }

    fn architecture(&self, task: &Task) -> Result<Architecture> {
        let (layers, grid) = (self.layers.unwrap_or(LAYERS), task.grid);
        Ok(match (self.family.unwrap_or_default(), self.modes.as_deref()) {
            (FamilyChoice::Neuraloperator, modes @ (None | Some([_, _]))) => {
                let modes = modes.map_or([grid.rows.min(16), grid.columns.min(24)], |modes| [modes[0], modes[1]]);
                Architecture::NeuralOperator(NeuralOperatorFno::new(modes, self.width.unwrap_or(32), layers, 0.1))
            }
            (FamilyChoice::Realpdebench, modes @ (None | Some([_, _, _]))) => {
                let modes = modes.map_or([2, grid.rows.min(6), (grid.columns / 2 + 1).min(8)], |modes| {
                    [modes[0], modes[1], modes[2]]
                });
                Architecture::RealPde(RealPdeFno { modes, width: self.width.unwrap_or(16), layers, projection: 128 })
            }
            (FamilyChoice::Deeponet, None) if self.layers.is_none() => {
                Architecture::DeepOnet(DeepOnet { width: self.width.unwrap_or(32), basis: BASIS })
            }
            (FamilyChoice::Deeponet, _) => bail!("a DeepONet has a `--width`, and no `--modes` or `--layers`"),
            (FamilyChoice::Neuraloperator, _) => {
                bail!("`--modes` takes rows and columns for this family, such as 16,24")
            }
            (FamilyChoice::Realpdebench, _) => {
                bail!("`--modes` takes time, rows and columns for this family, such as 4,12,16")
            }
        })
    }

    /// An untrained model, normalised for the training windows of `data`.
    pub fn model(&self, data: &Dataset, split: &Split, seed: u64) -> Result<Model> {
        // The conductivity spans many decades, and the potential depends on its ratios alone.
        let usual = Vec::from_iter((data.problem == Some(Problem::ElectroFluid)).then(|| "kappa".to_owned()));
        let scaling = self.scaling.or(data.problem.map(|_| Scaling::Quantiles)).unwrap_or_default();
        let (task, normaliser) =
            (data.task.clone(), scales::normaliser(data, split, scaling, self.logarithms.as_ref().unwrap_or(&usual))?);
        Model::untrained(
            Spec {
                architecture: self.architecture(&task)?,
                task,
                normaliser,
                fill: Fill::ZeroOrMean,
                provenance: BTreeMap::new(),
            },
            seed,
        )
    }
}
