//! A current and a Darcy flow around an elliptical electrode, by finite volumes on a square of side 1.
//!
//! The ellipse cuts through the cells: its potential acts at its true distance (Gibou et al. 2002), and the flow passes
//! through the open share of each face. Both keep the second order, and the systems symmetric.

use ndarray::{Array2, Axis};
use rand::Rng;

use super::sparse::{Conductances, Pattern};
use crate::error::Result;
use crate::formats::multiphysics::electro_fluid::SIDE;
use crate::frame::Field;

const EDGE_VOLTS: f64 = 70.0;
/// The pressure on the right, and the velocity for each Pa/m.
const PRESSURE: f64 = 1013.0;
const MOBILITY: f64 = 0.6 * 10e-6 * 10e-6 / (8.0 * 1e-3);

type Function<'a> = &'a dyn Fn([f64; 2]) -> f64;

/// Places are [x, y], from the square's middle.
pub(super) struct Ellipse {
    pub centre: [f64; 2],
    pub radii: [f64; 2],
}

impl Ellipse {
    /// Where the line along `axis` through `point` enters and leaves, measured from that point.
    fn chord(&self, point: [f64; 2], axis: usize) -> Option<[f64; 2]> {
        let inside = 1.0 - ((point[1 - axis] - self.centre[1 - axis]) / self.radii[1 - axis]).powi(2);
        (inside > 0.0)
            .then(|| [-1.0, 1.0].map(|side| self.centre[axis] + side * self.radii[axis] * inside.sqrt() - point[axis]))
    }

    pub fn holds(&self, point: [f64; 2]) -> bool {
        self.chord(point, 0).is_some_and(|[enters, leaves]| enters <= 0.0 && leaves >= 0.0)
    }
}

pub(super) fn centre(cells: usize, (row, column): (usize, usize)) -> [f64; 2] {
    [column, row].map(|index| (index as f64 + 0.5) / cells as f64 - 0.5)
}

fn moved(mut point: [f64; 2], axis: usize, by: f64) -> [f64; 2] {
    point[axis] += by;
    point
}

/// Solves -div(conductivity grad V) = source, with V = `fixed` on the hole and on the left and the right edge.
pub(super) fn potential(
    pattern: &Pattern,
    hole: &Ellipse,
    [conductivity, fixed, source]: [Function; 3],
) -> Result<Array2<f64>> {
    let (shape, cells) = (pattern.shape(), pattern.shape().0);
    let (mut links, mut inflow, size) = (Conductances::none(shape), Array2::zeros(shape), 1.0 / cells as f64);
    for cell in ndarray::indices(shape).into_iter().filter(|&cell| !hole.holds(centre(cells, cell))) {
        let here = centre(cells, cell);
        inflow[cell] = source(here) * size * size;
        for (axis, way) in [(0, -1.0), (0, 1.0), (1, -1.0), (1, 1.0)] {
            let (next, face) = (moved(here, axis, way * size), conductivity(moved(here, axis, way * size / 2.0)));
            let to_hole =
                hole.chord(here, axis).filter(|_| hole.holds(next)).map(|ends| ends[0].abs().min(ends[1].abs()));
            if let Some(distance) = to_hole.or((axis == 0 && next[0].abs() > 0.5).then_some(size / 2.0)) {
                let conductance = face * size / distance.max(1e-6 * size);
                links.fixed[cell] += conductance;
                inflow[cell] += conductance * fixed(moved(here, axis, way * distance));
            } else if way > 0.0 {
                [&mut links.along, &mut links.across][axis][cell] = face;
            }
        }
    }
    Ok(pattern.factor(&links)?.solve(&inflow))
}

/// The velocity along x and y under a head that rises by 1 from left to right, and the flow through the right edge.
///
/// Pressure and electro-osmosis each add a constant multiple of a gradient, and both edges have the same potential. So
/// the sum of the two heads is harmonic, and only the pressure is left in its boundary values.
pub(super) fn flow(pattern: &Pattern, hole: &Ellipse) -> Result<([Array2<f64>; 2], f64)> {
    let (shape, cells) = (pattern.shape(), pattern.shape().0);
    let (mut links, mut inflow, size) = (Conductances::none(shape), Array2::zeros(shape), 1.0 / cells as f64);
    for (axis, open) in [&mut links.along, &mut links.across].into_iter().enumerate() {
        for (cell, open) in open.indexed_iter_mut() {
            let chord = hole.chord(moved(centre(cells, cell), axis, size / 2.0), 1 - axis);
            let [enters, leaves] = chord.unwrap_or_default().map(|end| (end / size).clamp(-0.5, 0.5));
            *open = 1.0 - (leaves - enters);
        }
    }
    [0, cells - 1].into_iter().for_each(|column| links.fixed.column_mut(column).fill(2.0));
    inflow.column_mut(cells - 1).fill(2.0);
    let head = pattern.factor(&links)?.solve(&inflow);

    let velocity = |axis: usize, (row, column): (usize, usize)| {
        let (open, at) = (
            [&links.along, &links.across][axis],
            |index: usize| if axis == 0 { (row, index) } else { (index, column) },
        );
        // The slope across the face before this index, unless the hole has closed it.
        let slope = |index: usize| match axis {
            0 if index == 0 => Some(2.0 * head[at(0)]),
            0 if index == cells => Some(2.0 * (1.0 - head[at(cells - 1)])),
            _ if index.is_multiple_of(cells) => Some(0.0),
            _ => (open[at(index - 1)] > 0.0).then(|| head[at(index)] - head[at(index - 1)]),
        };
        let own = if axis == 0 { column } else { row };
        let slopes = [own, own + 1].map(slope).into_iter().flatten();
        -slopes.clone().sum::<f64>() / slopes.count().max(1) as f64 / size
    };
    let through = head.column(cells - 1).iter().map(|head| 2.0 * (1.0 - head)).sum();
    Ok(([0, 1].map(|axis| Array2::from_shape_fn(shape, |cell| velocity(axis, cell))), through))
}

/// A random sample's conductivity, potential and velocity. All are zero in the hole.
pub(super) fn sample(pattern: &Pattern, random: &mut impl Rng) -> Result<Field> {
    let mut draw = |low: f64, high: f64| random.random_range(low..high);
    let hole = Ellipse { radii: [0; 2].map(|_| draw(0.1, 0.125)), centre: [0; 2].map(|_| draw(-0.125, 0.125)) };
    let (peak, place, width) =
        (draw(2e-3, 2.2e-2), [0; 2].map(|_| draw(0.0, 0.5e-3) / SIDE), draw(0.2e-3, 1e-3) / SIDE);
    let conductivity = |point| peak * super::gaussian(point, place, width);
    let volts = |[x, _]: [f64; 2]| if x.abs() > 0.49 { EDGE_VOLTS } else { 0.0 };

    let (shape, cells) = (pattern.shape(), pattern.shape().0);
    let [u, v] = flow(pattern, &hole)?.0.map(|velocity| velocity * (MOBILITY * PRESSURE / SIDE));
    let given = Array2::from_shape_fn(shape, |cell| conductivity(centre(cells, cell)));
    let fields = ndarray::stack![Axis(0), given, potential(pattern, &hole, [&conductivity, &volts, &|_| 0.0])?, u, v];
    Ok(Field::from_shape_fn(fields.dim(), |(field, row, column)| {
        if hole.holds(centre(cells, (row, column))) { 0.0 } else { fields[[field, row, column]] as f32 }
    }))
}
