//! Two of Multiphysics Bench's problems, solved anew: the transient Elder problem, and the steady electro-fluid one.

mod elder;
mod electro_fluid;
mod sparse;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rayon::prelude::*;

use crate::error::{Error, InFile, Result, bail};
use crate::formats::multiphysics::{Problem, Sample};
use crate::frame::Field;

/// Along each side.
const CELLS: usize = 128;

enum Solver {
    Elder(elder::Bed),
    ElectroFluid(sparse::Pattern),
}

/// Makes random samples of one problem.
pub struct Sampler {
    problem: Problem,
    solver: Solver,
    seed: u64,
}

fn gaussian(point: [f64; 2], centre: [f64; 2], width: f64) -> f64 {
    (-((point[0] - centre[0]).powi(2) + (point[1] - centre[1]).powi(2)) / (2.0 * width * width)).exp()
}

impl Sampler {
    /// The same seed gives the same samples.
    pub fn new(problem: Problem, seed: u64) -> Result<Self> {
        let solver = match problem {
            Problem::Elder => Solver::Elder(elder::Bed::new(CELLS)?),
            Problem::ElectroFluid => Solver::ElectroFluid(sparse::Pattern::new((CELLS, CELLS))),
            other => bail!("{} cannot be simulated", other.name()),
        };
        Ok(Self { problem, solver, seed })
    }

    /// The frames of one sample, with the problem's channels.
    pub fn sample(&self, number: u64) -> Result<Vec<Field>> {
        let mut random = StdRng::from_seed(bytemuck::cast([self.seed, number, 0, 0]));
        match &self.solver {
            Solver::Elder(bed) => Ok(bed.sample(self.problem.frames(), &mut random)),
            Solver::ElectroFluid(pattern) => electro_fluid::sample(pattern, &mut random).map(|frame| vec![frame]),
        }
    }

    /// Writes samples 1 to `count` into the problem's own folder in `parent`, whole or not at all, and returns that.
    /// `progress` is called for each, and may stop the work.
    pub fn write(&self, count: usize, parent: &Path, progress: &(dyn Fn() -> Result<()> + Sync)) -> Result<PathBuf> {
        let (problem, folder) = (self.problem, parent.join(self.problem.name()));
        let values = (problem.frames() * problem.fields().len() * CELLS * CELLS) as f64 * count as f64;
        super::dataset::make_room(std::slice::from_ref(&folder), parent, values * size_of::<f32>() as f64)?;
        let temporary = tempfile::Builder::new().prefix(".wakecast-").tempdir_in(parent).in_file(parent)?;
        let inside = temporary.path().join(problem.name());
        (1..=count as u64).into_par_iter().try_for_each(|number| -> Result<(), Error> {
            Sample { folder: inside.clone(), problem, number }.write(&self.sample(number)?).and_then(|()| progress())
        })?;
        std::fs::rename(inside, &folder).in_file(&folder).map(|()| folder)
    }
}
