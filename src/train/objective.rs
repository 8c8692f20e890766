//! What training minimises: each supervised field's error and each equation's residual, with their weights.

use super::batch::{Batch, Loss};
use super::physics::Physics;
use crate::error::{Result, bail};
use crate::formats::multiphysics::Problem;
use crate::model::Spec;

/// An equation counts this much of a field: its differences are not exact even for the true solution.
const EQUATION_WEIGHT: f32 = 0.1;
/// In updates.
const MEMORY: f64 = 20.0;
const MOST_FACTOR: f64 = 100.0;

/// What the user has asked of the loss.
#[derive(Debug, Clone, Default)]
pub struct Aim {
    /// Weigh each field and equation by the inverse of its norm, so that none is drowned.
    pub balances: bool,
    /// Add the equations' residuals.
    pub physics: bool,
    /// The outputs whose data is learnt from; all if none are named.
    pub supervised: Vec<String>,
}

pub(super) struct Objective {
    balances: bool,
    physics: Option<Physics>,
    /// For each output, and then each equation.
    weights: Vec<f32>,
    /// Their running mean squares.
    squares: Vec<f64>,
    outputs: usize,
}

impl Objective {
    pub fn new(aim: &Aim, spec: &Spec, problem: Option<Problem>) -> Result<Self> {
        let outputs = &spec.task.outputs;
        if let Some(name) = aim.supervised.iter().find(|name| !outputs.contains(name)) {
            bail!("`--supervise` names `{name}`, but the outputs are {}", outputs.join(", "));
        }
        let physics = aim.physics.then(|| Physics::new(spec, problem)).transpose()?;
        let fields = outputs.iter().map(|name| f32::from(aim.supervised.is_empty() || aim.supervised.contains(name)));
        let equations = physics.iter().flat_map(Physics::names).map(|_| EQUATION_WEIGHT / outputs.len() as f32);
        Ok(Self {
            balances: aim.balances,
            weights: fields.chain(equations).collect(),
            physics,
            squares: Vec::new(),
            outputs: outputs.len(),
        })
    }

    pub fn equations(&self) -> Vec<&'static str> {
        self.physics.iter().flat_map(Physics::names).collect()
    }

    /// The supervised fields' loss alone.
    pub fn measure(&self, batch: &mut Batch, spec: &Spec) -> Loss {
        self.supervised(batch.loss(spec, &self.weights))
    }

    /// The same, after which the batch's output is the gradient of the whole objective.
    pub fn differentiate(&mut self, batch: &mut Batch, spec: &Spec, update: usize) -> Loss {
        let weights = self.balanced();
        let residuals =
            self.physics.as_mut().map(|physics| physics.evaluate(&batch.cases(), &weights[self.outputs..], update));
        let fields = batch.loss(spec, &weights);
        for physics in self.physics.iter() {
            batch.output.iter_mut().zip(&physics.gradient).for_each(|(sum, more)| *sum += more);
        }
        let squares = fields.iter().map(|loss| loss.mean()).chain(residuals.into_iter().flatten());
        self.squares.resize(self.weights.len(), 0.0);
        self.squares.iter_mut().zip(squares).for_each(|(mean, now)| *mean += (now - *mean) / MEMORY.min(update as f64));
        self.supervised(fields)
    }

    fn supervised(&self, fields: Vec<Loss>) -> Loss {
        fields
            .into_iter()
            .zip(&self.weights)
            .filter(|(_, weight)| **weight > 0.0)
            .map(|(loss, _)| loss)
            .fold(Loss::default(), Loss::plus)
    }

    fn balanced(&self) -> Vec<f32> {
        if !self.balances || self.squares.is_empty() {
            return self.weights.clone();
        }
        let parts =
            || self.weights.iter().zip(&self.squares).map(|(&weight, square)| (f64::from(weight), square.sqrt()));
        let (count, sum) =
            parts().take(self.outputs).fold((0.0, 0.0), |all, (weight, norm)| (all.0 + weight, all.1 + weight * norm));
        parts().map(|(weight, norm)| (weight * (sum / count / norm).min(MOST_FACTOR)) as f32).collect()
    }
}
