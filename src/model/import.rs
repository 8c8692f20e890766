//! From a PyTorch checkpoint and its normaliser to a model.

use std::collections::BTreeMap;
use std::path::Path;

use super::checkpoint::Checkpoint;
use super::file::sha256;
use super::{Architecture, Fill, Model, NeuralOperatorFno, Normaliser, RealPdeFno, Scale, Spec, Task, Weights};
use crate::error::{InFile, Result, bail};

/// What one of neuraloperator's checkpoints may leave open.
#[derive(Debug, Clone, Default)]
pub struct ImportHints {
    /// The release of neuraloperator that trained it.
    pub trained_with: Option<String>,
    /// Its `domain_padding`, if it was saved without its constructor's arguments.
    pub padding: Option<f64>,
}

/// Reads `checkpoint`, which says nothing of its `task`. `stats` is RealPDEBench's `mean_std.pt`,
/// or `None` for a network trained in physical units.
pub fn import(checkpoint: &Path, stats: Option<&Path>, task: Task, hints: &ImportHints) -> Result<Model> {
    task.validate()?;
    let normaliser = match stats {
        Some(path) => read_normaliser(path, &task).map_err(|error| error.about(path))?,
        None => Normaliser::none(&task),
    };
    let read = || -> Result<_> {
        let mut file = Checkpoint::open(checkpoint)?;
        let mut tensors = file.state()?;
        let architecture = if tensors.keys().any(|name| name.starts_with("fno_blocks.")) {
            Architecture::NeuralOperator(NeuralOperatorFno::recognise(&tensors, file.constructor(), &task, hints)?)
        } else {
            Architecture::RealPde(RealPdeFno::recognise(&mut tensors, &task)?)
        };
        Ok((architecture, tensors))
    };
    let (network, hash) = rayon::join(read, || std::fs::File::open(checkpoint).and_then(sha256));
    let file_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let provenance = BTreeMap::from([
        ("made_by".to_owned(), format!("wakecast {} import", crate::VERSION)),
        ("checkpoint".to_owned(), file_name(checkpoint)),
        ("checkpoint_sha256".to_owned(), hash.in_file(checkpoint)?),
        ("stats".to_owned(), stats.map_or("none".to_owned(), file_name)),
    ]);
    let model = network.and_then(|(architecture, tensors)| {
        Model::new(Spec { architecture, task, normaliser, fill: Fill::Zero, provenance }, tensors)
    });
    model.map_err(|error| error.about(checkpoint))
}

/// The shape of a tensor that has to be there, with so many axes.
pub(super) fn shape_of<'a>(tensors: &'a BTreeMap<String, Weights>, name: &str, axes: usize) -> Result<&'a [usize]> {
    match tensors.get(name).map(|tensor| &tensor.shape) {
        Some(shape) if shape.len() == axes => Ok(shape),
        Some(shape) => bail!("tensor `{name}` has shape {shape:?}; expected {axes} axes"),
        None => bail!("tensor `{name}` is missing"),
    }
}

fn read_normaliser(path: &Path, task: &Task) -> Result<Normaliser> {
    let tensors = Checkpoint::open(path)?.tuple()?;
    let [input_mean, output_mean, input_deviation, output_deviation] = &tensors[..] else {
        bail!(
            "holds {} tensors; expected input mean, target mean, input deviation and target deviation",
            tensors.len()
        );
    };
    let scales = |means: &[f32], deviations: &[f32]| {
        if means.len() != deviations.len() {
            bail!("holds {} means for {} deviations", means.len(), deviations.len());
        }
        Ok(means.iter().zip(deviations).map(|(&mean, &deviation)| Scale::new(mean, deviation)).collect())
    };
    let normaliser = Normaliser {
        inputs: scales(&input_mean.values, &input_deviation.values)?,
        outputs: scales(&output_mean.values, &output_deviation.values)?,
        logarithms: BTreeMap::new(),
    };
    normaliser.validate(task)?;
    Ok(normaliser)
}
