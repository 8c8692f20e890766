//! Residuals of the governing equations, by central differences on a network's output.
//!
//! Each residual is divided by the length of its gradient, which makes it a distance in normalised outputs: the same
//! measure as the data's error, whatever the units, the grid and the equation.

use rayon::prelude::*;

use crate::error::{Result, bail};
use crate::formats::multiphysics::{Problem, elder};
use crate::model::{Scale, Spec, Task};

/// One row in this many is taken at each update, in turn.
const ROW_STEP: usize = 4;
const MOST_TERMS: usize = 12;
const VELOCITIES: [[&str; 2]; 3] = [["u", "v"], ["u_u", "u_v"], ["u_flow", "v_flow"]];

/// An equation, with the indices of its outputs and inputs.
#[derive(Clone, Copy)]
enum Law {
    /// div u = 0
    Incompressibility,
    /// Darcy's law without its pressure: curl u = 0, or what the weight of this solute makes it.
    Darcy(Option<usize>),
    /// div(conductivity grad V) = 0, for this output V.
    Charge(usize),
    /// Elder's transport of this output, from this input at the start, by the trapezoidal rule.
    Transport(usize, usize),
}

/// The equations that a model's outputs should meet.
pub(super) struct Physics {
    laws: Vec<Law>,
    velocity: [usize; 2],
    /// The input that a problem gives: its conductivity, or its source.
    given: Option<usize>,
    /// Along x and y, with their signs.
    spacing: [f32; 2],
    task: Task,
    scales: Vec<Scale>,
    /// Of the weighted mean squares, with respect to the normalised output.
    pub gradient: Vec<f32>,
}

/// One sample: the normalised output and target, and the last input frame in physical units.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub output: &'a [f32],
    pub target: &'a [f32],
    pub last: &'a [f32],
}

/// One residual, and its derivative by each value in it.
struct Residual<'a> {
    physics: &'a Physics,
    case: Case<'a>,
    sum: f32,
    terms: [(usize, f32); MOST_TERMS],
    count: usize,
}

impl Residual<'_> {
    fn index(&self, lead: usize, output: usize, cell: usize) -> usize {
        (lead * self.physics.scales.len() + output) * self.physics.task.grid.cells() + cell
    }

    fn value(&self, lead: usize, output: usize, cell: usize) -> f32 {
        let (Scale { mean, deviation }, index) = (self.physics.scales[output], self.index(lead, output, cell));
        // Where nothing was measured there may be a body, and no equation holds.
        if self.case.target[index].is_nan() { f32::NAN } else { mean + deviation * self.case.output[index] }
    }

    /// Notes a derivative only.
    fn slope(&mut self, factor: f32, (lead, output): (usize, usize), cell: usize) {
        self.terms[self.count] = (self.index(lead, output, cell), factor * self.physics.scales[output].deviation);
        self.count += 1;
    }

    fn add(&mut self, factor: f32, plane: (usize, usize), cell: usize) {
        self.sum += factor * self.value(plane.0, plane.1, cell);
        self.slope(factor, plane, cell);
    }

    /// Adds a multiple of a derivative along x or y.
    fn add_derivative(&mut self, factor: f32, plane: (usize, usize), cell: usize, axis: usize) {
        let (step, factor) = (self.physics.step(axis), factor / (2.0 * self.physics.spacing[axis]));
        self.add(factor, plane, cell + step);
        self.add(-factor, plane, cell - step);
    }

    fn input(&self, input: usize, cell: usize) -> f32 {
        self.case.last[input * self.physics.task.grid.cells() + cell]
    }

    fn take(&mut self, law: Law, lead: usize, cell: usize) {
        let (physics, [u, v]) = (self.physics, self.physics.velocity.map(|output| (lead, output)));
        (self.sum, self.count) = (0.0, 0);
        match law {
            Law::Incompressibility => {
                [(u, 0), (v, 1)].into_iter().for_each(|(plane, axis)| self.add_derivative(1.0, plane, cell, axis))
            }
            Law::Darcy(solute) => {
                self.add_derivative(1.0, v, cell, 0);
                self.add_derivative(-1.0, u, cell, 1);
                solute.inspect(|&solute| self.add_derivative(elder::SINKING as f32, (lead, solute), cell, 0));
            }
            Law::Charge(potential) => {
                let (conductivity, mut total) = (physics.given.unwrap_or_default(), 0.0);
                for (next, axis) in physics.neighbours(cell) {
                    let face = (self.input(conductivity, next) / self.input(conductivity, cell)).sqrt()
                        / physics.spacing[axis].powi(2);
                    self.add(face, (lead, potential), next);
                    total += face;
                }
                self.add(-total, (lead, potential), cell);
            }
            Law::Transport(solute, start) => self.take_transport([solute, start], lead, cell),
        }
    }

    /// The earlier frame's fluxes are taken as they are.
    fn take_transport(&mut self, [solute, start]: [usize; 2], lead: usize, cell: usize) {
        let (physics, [porosity, diffusivity, step]) =
            (self.physics, [elder::POROSITY, elder::DIFFUSIVITY, elder::STEP].map(|value| value as f32));
        let mut own = 1.0;
        self.sum -= step / porosity * self.input(physics.given.unwrap_or_default(), cell);
        for (next, axis) in physics.neighbours(cell) {
            let spacing = physics.spacing[axis] * if next > cell { 1.0 } else { -1.0 };
            let (carried, spread) = (step / (4.0 * porosity * spacing), step * diffusivity / (2.0 * spacing * spacing));
            let speed = (lead, physics.velocity[axis]);
            self.add(carried * self.value(lead, speed.1, cell) - spread, (lead, solute), next);
            self.slope(carried * self.value(lead, solute, next), speed, cell);
            own += spread;
            // The bed is at rest at the start.
            let [speed, next, here] = match lead.checked_sub(1) {
                Some(before) => [(speed.1, cell), (solute, next), (solute, cell)]
                    .map(|(output, cell)| self.value(before, output, cell)),
                None => [0.0, self.input(start, next), self.input(start, cell)],
            };
            self.sum += carried * speed * next - spread * (next - here);
        }
        self.add(own, (lead, solute), cell);
        match lead.checked_sub(1) {
            Some(before) => self.add(-1.0, (before, solute), cell),
            None => self.sum -= self.input(start, cell),
        }
    }
}

impl Physics {
    /// Every equation that is known for these outputs.
    pub fn new(Spec { task, normaliser, .. }: &Spec, problem: Option<Problem>) -> Result<Self> {
        let [output, input] =
            [&task.outputs, &task.inputs].map(|names| move |name: &str| names.iter().position(|own| own == name));
        let Some(velocity) = VELOCITIES.iter().find_map(|[u, v]| Some([output(u)?, output(v)?])) else {
            bail!("`--physics` needs both velocities among the outputs, such as u and v");
        };
        let Some(extent) = task.extent.filter(|_| task.grid.rows.min(task.grid.columns) >= 3) else {
            bail!(
                "`--physics` needs a field whose coordinates are known; a calibration's `[measured] x` and `y` give them"
            );
        };
        let given = problem.and_then(|problem| input(problem.fields()[0]));
        let mut laws = vec![Law::Incompressibility];
        match (problem, given) {
            (Some(Problem::ElectroFluid), Some(_)) => {
                laws.extend([Law::Darcy(None)].into_iter().chain(output("ec_V").map(Law::Charge)))
            }
            (Some(Problem::Elder), _) => {
                laws.extend(output("c_flow").map(|solute| Law::Darcy(Some(solute))));
                let is_from_rest = given.is_some()
                    && !task.steady
                    && task.window + task.horizon == Problem::Elder.frames()
                    && task.window == 1;
                laws.extend(
                    output("c_flow")
                        .zip(input("c_flow"))
                        .filter(|_| is_from_rest)
                        .map(|(solute, start)| Law::Transport(solute, start)),
                );
            }
            _ => {}
        }
        let spacing = [(extent.x, task.grid.columns), (extent.y, task.grid.rows)]
            .map(|([first, last], points)| ((last - first) / (points - 1) as f64) as f32);
        Ok(Self {
            laws,
            velocity,
            given,
            spacing,
            task: task.clone(),
            scales: normaliser.outputs.clone(),
            gradient: Vec::new(),
        })
    }

    pub fn names(&self) -> Vec<&'static str> {
        let name = |law: &Law| match law {
            Law::Incompressibility => "incompressibility",
            Law::Darcy(_) => "Darcy's law",
            Law::Charge(_) => "conservation of charge",
            Law::Transport(..) => "transport of solute",
        };
        self.laws.iter().map(name).collect()
    }

    fn step(&self, axis: usize) -> usize {
        [1, self.task.grid.columns][axis]
    }

    /// Each with the axis that it lies along.
    fn neighbours(&self, cell: usize) -> [(usize, usize); 4] {
        [(cell - 1, 0), (cell + 1, 0), (cell - self.step(1), 1), (cell + self.step(1), 1)]
    }

    /// Returns each equation's mean square residual on the rows of this `turn`, and sets the gradient.
    pub fn evaluate(&mut self, cases: &[Case], weights: &[f32], turn: usize) -> Vec<f64> {
        let (mut gradient, length) = (std::mem::take(&mut self.gradient), cases[0].output.len());
        gradient.resize(cases.len() * length, 0.0);
        let rows = (1 + turn % ROW_STEP.min(self.task.grid.rows - 2)..self.task.grid.rows - 1).step_by(ROW_STEP);
        let cells: Vec<_> = rows
            .flat_map(|row| (1..self.step(1) - 1).map(move |column| (row, column)))
            .map(|(row, column)| row * self.step(1) + column)
            .collect();
        let share = 1.0 / (cases.len() * self.task.horizon * cells.len()) as f32;
        let has_hole = self.laws.iter().any(|law| matches!(law, Law::Darcy(None)));
        let of_case = |(&case, gradient): (&Case, &mut [f32])| {
            gradient.fill(0.0);
            let (mut residual, mut sums) = (
                Residual { physics: self, case, sum: 0.0, terms: [(0, 0.0); _], count: 0 },
                vec![0.0; self.laws.len()],
            );
            for (lead, &cell) in (0..self.task.horizon).flat_map(|lead| cells.iter().map(move |cell| (lead, cell))) {
                let is_in_hole = |cell: usize| residual.input(self.given.unwrap_or_default(), cell) <= 0.0;
                if has_hole && (is_in_hole(cell) || self.neighbours(cell).into_iter().any(|(next, _)| is_in_hole(next)))
                {
                    continue;
                }
                for ((&law, weight), sum) in self.laws.iter().zip(weights).zip(&mut sums) {
                    residual.take(law, lead, cell);
                    let terms = &residual.terms[..residual.count];
                    let length = terms.iter().map(|(_, slope)| f64::from(*slope).powi(2)).sum::<f64>().sqrt() as f32;
                    let distance = residual.sum / length;
                    if distance.is_finite() {
                        *sum += f64::from(share * distance * distance);
                        terms.iter().for_each(|&(index, slope)| {
                            gradient[index] += 2.0 * weight * share * distance * (slope / length)
                        });
                    }
                }
            }
            sums
        };
        let sums: Vec<_> = cases.par_iter().zip(gradient.par_chunks_mut(length)).map(of_case).collect();
        self.gradient = gradient;
        (0..self.laws.len()).map(|law| sums.iter().map(|sums| sums[law]).sum()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Field, Grid};
    use crate::model::{Architecture, DeepOnet, Fill, Normaliser};
    use crate::simulate::Sampler;

    /// The equations of a problem, and one solved sample's first frame and normalised outputs.
    fn solved(problem: Problem) -> (Physics, Field, Vec<f32>) {
        let (frames, channels, grid) = (
            Sampler::new(problem, 0).unwrap().sample(1).unwrap(),
            problem.channels(),
            Grid { rows: 128, columns: 128 },
        );
        let (steady, later) = (frames.len() == 1, &frames[usize::from(frames.len() > 1)..]);
        let (outputs, extent) = (channels[1..].to_vec(), problem.extent(grid));
        let task = Task {
            window: 1,
            horizon: later.len(),
            steady,
            grid,
            inputs: channels,
            outputs,
            unmeasured: Vec::new(),
            dt: None,
            extent,
            units: Default::default(),
        };
        let mut normaliser = Normaliser::none(&task);
        let sizes = frames[frames.len() - 1].outer_iter().skip(1).map(|plane| plane.std(0.0)).collect::<Vec<_>>();
        normaliser.outputs = sizes.iter().map(|&size| Scale::new(0.0, size)).collect();
        let planes = later.iter().flat_map(|frame| frame.outer_iter().skip(1).zip(&sizes));
        let output = planes.flat_map(|(plane, size)| plane.mapv(|value| value / size)).collect();
        let architecture = Architecture::DeepOnet(DeepOnet { width: 1, basis: 1 });
        let spec = Spec { architecture, task, normaliser, fill: Fill::Zero, provenance: Default::default() };
        (Physics::new(&spec, Some(problem)).unwrap(), frames[0].clone(), output)
    }

    #[test]
    fn a_solution_nearly_meets_each_equation_and_the_gradient_leads_back_to_it() {
        for problem in [Problem::ElectroFluid, Problem::Elder] {
            let (mut physics, first, exact) = solved(problem);
            let mut residuals = |output: &[f32], weights: &[f32]| {
                let case = Case { output, target: &exact, last: first.as_slice().unwrap() };
                (physics.evaluate(&[case], weights, 0), physics.gradient.clone())
            };
            let (solution, _) = residuals(&exact, &[1.0; 3]);
            let noise: Vec<_> = (0..exact.len()).map(|index| 0.1 * (index as f32 * index as f32).sin()).collect();
            let disturbed =
                |size: f32| exact.iter().zip(&noise).map(|(value, noise)| value + size * noise).collect::<Vec<_>>();
            // One field a fifth too strong breaks an equation only if that is written with the right constants.
            let stronger: Vec<_> = exact
                .iter()
                .enumerate()
                .map(|(index, value)| value * if (index >> 14) % 3 == 1 { 1.2 } else { 1.0 })
                .collect();
            let (stronger, _) = residuals(&stronger, &[1.0; 3]);
            assert!(
                stronger[0] > 2.0 * solution[0] && stronger[1] > 2.0 * solution[1],
                "{problem:?}: {stronger:?} from {solution:?}"
            );
            for law in 0..3 {
                let ((found, gradient), [less, more]) = (
                    residuals(&disturbed(1.0), &std::array::from_fn::<_, 3, _>(|index| f32::from(index == law))),
                    [0.99, 1.01].map(|size| residuals(&disturbed(size), &[1.0; 3]).0[law]),
                );
                assert!(solution[law] < 0.1 * found[law], "{problem:?}, {law}: {solution:?} and {found:?}");
                let slope =
                    gradient.iter().zip(&noise).map(|(gradient, noise)| f64::from(gradient * noise)).sum::<f64>();
                // Transport takes the earlier frame's fluxes for constants, so its gradient only has to point the right way.
                let ratio = slope / ((more - less) / 0.02);
                let is_exact = (problem, law) != (Problem::Elder, 2);
                assert!(if is_exact { (ratio - 1.0).abs() < 0.01 } else { ratio > 0.2 }, "{problem:?}, {law}: {ratio}");
            }
        }
    }
}
