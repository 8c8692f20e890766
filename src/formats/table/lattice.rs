//! The evenly spaced grid that a table's points lie on, in whatever order they come.

use crate::frame::Grid;

const MAX_CELLS: usize = 1 << 22;
/// A point may lie this far from its place, in cells, by the rounding of its coordinates.
const ROUNDING: f64 = 0.2;
/// With fewer of the cells present, the points are scattered and no grid.
const LEAST_FILLED: f64 = 0.2;

pub(super) struct Lattice {
    pub grid: Grid,
    /// Of the first column and the last.
    pub x: [f64; 2],
    pub y: [f64; 2],
    /// Each point's cell.
    pub cells: Vec<u32>,
}

/// The index of the point at fault, if one is, and the cause.
type Fault = (Option<usize>, String);

/// One axis's ends, and its number of cells.
fn axis(places: &[f64], name: &str) -> Result<([f64; 2], usize), Fault> {
    if let Some(point) = places.iter().position(|place| !place.is_finite()) {
        return Err((Some(point), format!("it has no {name}")));
    }
    // In a file in order, each place repeats either the one before or the one a line of points before.
    let period = places.iter().skip(1).position(|place| *place == places[0]).map_or(1, |at| at + 1);
    let is_new = |&(point, place): &(usize, &f64)| point < period || *place != places[point - period];
    let mut distinct: Vec<_> = places.iter().enumerate().filter(is_new).map(|(_, place)| *place).collect();
    distinct.sort_unstable_by(f64::total_cmp);
    let ends = [distinct[0], distinct[distinct.len() - 1]];
    let mut gaps: Vec<_> = distinct.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let widest = gaps.iter().copied().fold(0.0, f64::max);
    gaps.retain(|&gap| gap > 0.02 * widest);
    gaps.sort_unstable_by(f64::total_cmp);
    // Gap by gap, since rounded coordinates make the usual one too rough to divide the whole by.
    let steps: f64 = gaps.iter().map(|gap| (gap / gaps[(gaps.len() - 1) / 2]).round()).sum();
    Ok((ends, (steps as usize).saturating_add(1)))
}

pub(super) fn find(xs: &[f64], ys: &[f64]) -> Result<Lattice, Fault> {
    let ((x, columns), (y, rows)) = (axis(xs, "x")?, axis(ys, "y")?);
    let (grid, count) = (Grid { rows, columns }, rows.saturating_mul(columns));
    if (xs.len() as f64) < LEAST_FILLED * count as f64 {
        return Err((None, "its points do not lie on a rectangular grid".into()));
    } else if count > MAX_CELLS {
        return Err((None, format!("its grid of {grid} exceeds the limit of {MAX_CELLS} cells")));
    }
    let per_length =
        |[first, last]: [f64; 2], cells: usize| if cells > 1 { (cells - 1) as f64 / (last - first) } else { 0.0 };
    let (scales, mut taken, mut cells) =
        ([per_length(x, columns), per_length(y, rows)], vec![false; count], Vec::with_capacity(xs.len()));
    for (point, (&at_x, &at_y)) in xs.iter().zip(ys).enumerate() {
        let (column, row) = ((at_x - x[0]) * scales[0], (at_y - y[0]) * scales[1]);
        let (nearest_column, nearest_row) = ((column + 0.5) as u32, (row + 0.5) as u32);
        if !((column - f64::from(nearest_column)).abs() < ROUNDING && (row - f64::from(nearest_row)).abs() < ROUNDING) {
            return Err((
                Some(point),
                format!("the point ({at_x}, {at_y}) is off the evenly spaced grid of the others"),
            ));
        }
        let cell = nearest_row * columns as u32 + nearest_column;
        if std::mem::replace(&mut taken[cell as usize], true) {
            return Err((
                Some(point),
                format!("the point ({at_x}, {at_y}) comes a second time; export one plane to each file"),
            ));
        }
        cells.push(cell);
    }
    // A package may leave out masked points, but not just the end of its last line of them.
    let whole_lines =
        |line: usize, slow: &[f64]| slow.chunks(line).all(|line| line.iter().all(|place| *place == line[0]));
    if cells.len() < count
        && (whole_lines(columns, ys) && count - cells.len() < columns
            || whole_lines(rows, xs) && count - cells.len() < rows)
    {
        return Err((
            Some(cells.len() - 1),
            format!("it is cut short, after {} of the {count} points of its grid", cells.len()),
        ));
    }
    Ok(Lattice { grid, x, y, cells })
}
