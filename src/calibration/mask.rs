//! Parts of the picture in which nothing is measured: a body, its shadow, a reflection.

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::frame::Grid;

/// The most corners of all masks together.
const MAX_CORNERS: usize = 1000;

/// A shape. It hides each cell whose centre it holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Mask {
    /// A disc.
    Circle {
        /// (row, column)
        centre: [f32; 2],
        /// In cells.
        radius: f32,
    },
    /// The (row, column) of each corner, in order.
    Polygon(Vec<[f32; 2]>),
}

impl Mask {
    fn holds(&self, row: f32, column: f32) -> bool {
        match self {
            Self::Circle { centre, radius } => (row - centre[0]).hypot(column - centre[1]) <= *radius,
            Self::Polygon(corners) => {
                // A ray from a point inside crosses the outline an odd number of times.
                let crosses = |&(a, b): &(&[f32; 2], &[f32; 2])| {
                    (a[0] > row) != (b[0] > row) && column < a[1] + (b[1] - a[1]) * (row - a[0]) / (b[0] - a[0])
                };
                corners.iter().zip(corners.iter().cycle().skip(1)).filter(crosses).count() % 2 == 1
            }
        }
    }
}

/// The index of each hidden cell.
pub(super) fn cells(masks: &[Mask], grid: Grid) -> Result<Vec<usize>> {
    let corners = |mask: &Mask| if let Mask::Polygon(corners) = mask { corners.len().max(1) } else { 1 };
    if masks.iter().map(corners).sum::<usize>() > MAX_CORNERS {
        bail!("the masks exceed the limit of {MAX_CORNERS} corners and circles");
    }
    let mut hidden = vec![false; grid.cells()];
    for (number, mask) in (1..).zip(masks) {
        let inside = |cell: &usize| mask.holds((cell / grid.columns) as f32, (cell % grid.columns) as f32);
        if (0..grid.cells()).filter(inside).map(|cell| hidden[cell] = true).count() == 0 {
            bail!("`[[mask]]` {number} hides no cell of the {grid} grid; places are [row, column], counting from 0");
        }
    }
    if !hidden.contains(&false) {
        bail!("the masks hide all of the {grid} grid");
    }
    Ok((0..grid.cells()).filter(|&cell| hidden[cell]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_hides_the_cells_whose_centres_it_holds() {
        let grid = Grid { rows: 4, columns: 10 };
        assert_eq!(cells(&[Mask::Circle { centre: [1.0, 5.0], radius: 1.0 }], grid).unwrap(), [5, 14, 15, 16, 25]);
        assert_eq!(
            cells(&[Mask::Polygon(vec![[-0.5, -0.5], [-0.5, 3.0], [3.0, -0.5]])], grid).unwrap(),
            [0, 1, 2, 10, 11, 20]
        );
        assert!(cells(&[Mask::Circle { centre: [8.0, 1.0], radius: 1.0 }], grid).is_err());
    }
}
