//! A new model: what it takes and gives, and how large it is, as far as the user has not said.

use std::collections::BTreeMap;

use super::{Dataset, Split, scales};
use crate::calibration::Geometry;
use crate::error::{Result, bail};
use crate::formats::Trajectory;
use crate::frame::SIMULATED_COMBUSTION;
use crate::model::{Architecture, Fill, Model, NeuralOperatorFno, Preset, RealPdeFno, Spec, Task};

const FRAMES: usize = 10;
const LAYERS: usize = 4;

/// A family of networks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum FamilyChoice {
    /// neuraloperator's FNO over rows and columns, with frames as channels.
    #[default]
    Neuraloperator,
    /// RealPDEBench's FNO over time, rows and columns.
    Realpdebench,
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
}

impl Design {
    /// The task for data like `first`, which is `simulated` or not.
    pub fn task(&self, first: &Trajectory, constants: &BTreeMap<String, f32>, simulated: bool) -> Result<Task> {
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
        let window = self.window.or(preset.as_ref().map(|task| task.window)).or(self.horizon).unwrap_or(FRAMES);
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
        let task = Task { window, horizon, grid, inputs, outputs, unmeasured, dt, extent, units };
        task.validate()?;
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
        let (task, normaliser) = (data.task.clone(), scales::normaliser(data, split)?);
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
