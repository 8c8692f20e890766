//! Training on a coarser grid first. An FNO's weights do not depend on the grid, and there an update costs a fraction.

use std::ops::ControlFlow;

use super::{Dataset, Point, Recipe, Split, Trained, train};
use crate::error::{Result, bail};
use crate::model::{Architecture, Backend, Model};

/// Of a budget of time, the coarse grid gets this share. Of one of updates, it gets as many as cost about half of them.
const SHARE: f64 = 0.6;
/// The learning rate on the full grid, over that on the coarse one.
const FINE_RATE: f32 = 0.3;

/// As [`train`], which it is if no coarser grid holds the network's modes. The curve is that of the full grid.
pub fn train_coarse_first(
    start: &Model,
    (data, split): (&Dataset, &Split),
    recipe: &Recipe,
    backend: &Backend,
    mut watch: impl FnMut(usize, &Point) -> ControlFlow<()>,
) -> Result<Trained> {
    if recipe.fine_tuning {
        bail!("`--coarse-first` is for a new model: it would undo what a trained one knows of the full grid");
    }
    let (spec, grid) = (start.spec(), start.spec().task.grid);
    let fits = |step: &usize| match &spec.architecture {
        Architecture::NeuralOperator(fno) if !fno.shifts_odd_rows => [grid.rows, grid.columns]
            .iter()
            .zip(fno.modes)
            .all(|(points, modes)| points.is_multiple_of(*step) && points / step >= modes.max(3)),
        _ => false,
    };
    let Some(step) = [4, 2].into_iter().find(fits) else { return train(start, (data, split), recipe, backend, watch) };
    let (coarse, part) = (data.coarsened(step)?, |share: f64| recipe.seconds.map(|seconds| share * seconds));
    let first = Recipe {
        updates: recipe.updates.saturating_mul(step * step / 4),
        batch: 2 * recipe.batch,
        seconds: part(SHARE),
        ..recipe.clone()
    };
    let rough =
        train(&start.for_task(coarse.task.clone())?, (&coarse, split), &first, backend, |_, best| watch(0, best))?;
    let model = rough.model.for_task(data.task.clone())?;
    if rough.interrupted || rough.best.update == 0 {
        return Ok(Trained { model, ..rough });
    }
    let second = Recipe {
        learning_rate: FINE_RATE * recipe.learning_rate,
        fine_tuning: true,
        seconds: part(1.0 - SHARE),
        ..recipe.clone()
    };
    let fine = train(&model, (data, split), &second, backend, watch)?;
    Ok(Trained { coarse_updates: rough.best.update, ..fine })
}
