//! Symmetric five-point systems on a grid, by sparse Cholesky factors.

use std::ops::Range;

use nalgebra::DVector;
use nalgebra_sparse::factorization::{CscCholesky, CscSymbolicCholesky};
use nalgebra_sparse::{CooMatrix, CscMatrix};
use ndarray::Array2;

use crate::error::{Result, bail};

/// What joins each cell to the next column's, to the next row's, and to a fixed value. Each is (row, column).
pub(super) struct Conductances {
    pub along: Array2<f64>,
    pub across: Array2<f64>,
    pub fixed: Array2<f64>,
}

impl Conductances {
    pub fn none(shape: (usize, usize)) -> Self {
        Self { along: Array2::zeros(shape), across: Array2::zeros(shape), fixed: Array2::zeros(shape) }
    }
}

/// What all systems on one grid share.
pub(super) struct Pattern {
    /// Each cell's place in the order of elimination.
    places: Array2<usize>,
    symbolic: CscSymbolicCholesky,
}

/// One system, ready to be solved.
pub(super) struct System {
    places: Array2<usize>,
    factor: CscCholesky<f64>,
}

/// Nested dissection (George 1973): both halves, and then the line between them. It keeps the factor sparse.
fn dissect(rows: Range<usize>, columns: Range<usize>, order: &mut Vec<(usize, usize)>) {
    if rows.is_empty() || columns.is_empty() {
        return;
    }
    let (row, column) = (rows.start + rows.len() / 2, columns.start + columns.len() / 2);
    if rows.len() > columns.len() {
        [rows.start..row, row + 1..rows.end].into_iter().for_each(|half| dissect(half, columns.clone(), order));
        order.extend(columns.map(|column| (row, column)));
    } else {
        [columns.start..column, column + 1..columns.end]
            .into_iter()
            .for_each(|half| dissect(rows.clone(), half, order));
        order.extend(rows.map(|row| (row, column)));
    }
}

/// Zeros are stored too, so that the pattern is always the same. A cell that is joined to nothing gets a diagonal of 1.
fn assemble(places: &Array2<usize>, Conductances { along, across, fixed }: &Conductances) -> CscMatrix<f64> {
    let (mut matrix, mut diagonal) = (CooMatrix::new(places.len(), places.len()), fixed.clone());
    for ((row, column), &place) in places.indexed_iter() {
        for (next, conductance) in
            [((row, column + 1), along[[row, column]]), ((row + 1, column), across[[row, column]])]
        {
            let Some(&other) = places.get(next) else { continue };
            [(place, other), (other, place)].into_iter().for_each(|(i, j)| matrix.push(i, j, -conductance));
            [(row, column), next].into_iter().for_each(|cell| diagonal[cell] += conductance);
        }
    }
    places.iter().zip(diagonal).for_each(|(&place, sum)| matrix.push(place, place, if sum > 0.0 { sum } else { 1.0 }));
    CscMatrix::from(&matrix)
}

impl Pattern {
    pub fn new(shape: (usize, usize)) -> Self {
        let (mut order, mut places) = (Vec::new(), Array2::zeros(shape));
        dissect(0..shape.0, 0..shape.1, &mut order);
        order.into_iter().enumerate().for_each(|(place, cell)| places[cell] = place);
        let symbolic = CscSymbolicCholesky::factor(assemble(&places, &Conductances::none(shape)).pattern().clone());
        Self { places, symbolic }
    }

    pub fn shape(&self) -> (usize, usize) {
        self.places.dim()
    }

    pub fn factor(&self, conductances: &Conductances) -> Result<System> {
        match CscCholesky::factor_numerical(self.symbolic.clone(), assemble(&self.places, conductances).values()) {
            Ok(factor) => Ok(System { places: self.places.clone(), factor }),
            Err(cause) => bail!("the solver failed: {cause}"),
        }
    }
}

impl System {
    /// The values at which each cell gives off as much as `inflow` brings.
    pub fn solve(&self, inflow: &Array2<f64>) -> Array2<f64> {
        let mut values = DVector::zeros(inflow.len());
        self.places.iter().zip(inflow).for_each(|(&place, &inflow)| values[place] = inflow);
        self.factor.solve_mut(&mut values);
        self.places.mapv(|place| values[place])
    }
}
