//! The measured window over the model's grid, in characters.

use crate::calibration::Geometry;
use crate::frame::{Extent, Field};

const WIDTH: usize = 64;
const MOST_LINES: f64 = 20.0;

/// `field` is a frame on the model's grid, if any of that is measured.
pub(super) fn windows(geometry: &Geometry, field: Option<Field>) -> String {
    let (window, measured, grid) = (geometry.window(), geometry.measured_bounds(), geometry.grid);
    let bounds = |[a, b]: [f64; 2], [c, d]: [f64; 2]| [a.min(b).min(c), a.max(b).max(d)];
    let Extent { x, y } = Extent { x: bounds(window.x, measured.x), y: bounds(window.y, measured.y) };
    // A character is about twice as high as it is wide.
    let lines = (0.5 * WIDTH as f64 * (y[1] - y[0]) / (x[1] - x[0])).clamp(1.0, MOST_LINES).round() as usize;
    let cell = |place: f64, [first, last]: [f64; 2], cells: usize| {
        let index = if cells > 1 { ((place - first) / (last - first) * (cells - 1) as f64).round() } else { 0.0 };
        (0.0..cells as f64).contains(&index).then_some(index as usize)
    };
    let mark = |line: usize, column: usize| {
        let point = [
            x[0] + (x[1] - x[0]) * (column as f64 + 0.5) / WIDTH as f64,
            y[1] - (y[1] - y[0]) * (line as f64 + 0.5) / lines as f64,
        ];
        match (cell(point[1], window.y, grid.rows).zip(cell(point[0], window.x, grid.columns)), geometry.locate(point))
        {
            (Some(_), None) => '!',
            (Some((row, column)), Some(_)) if field.as_ref().is_none_or(|field| field[[0, row, column]].is_nan()) => {
                'x'
            }
            (Some(_), Some(_)) => '#',
            (None, Some(_)) => '.',
            (None, None) => ' ',
        }
    };
    let picture: String = (0..lines)
        .map(|line| format!("  |{}|\n", (0..WIDTH).map(|column| mark(line, column)).collect::<String>()))
        .collect();
    let unit = if geometry.extent.is_some() { "in m" } else { "in the sample's units" };
    format!(
        "\nThe model's x runs to the right and its y upwards, {unit}:\n{picture}  \
         # the model's grid, measured   x the same, but missing   ! the model's, NOT MEASURED   . measured only\n  \
         measured: {measured}\n  model:    {window}, on {grid}\n"
    )
}
