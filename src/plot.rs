//! Line charts as SVG files.

use std::path::Path;

use plotters::prelude::*;

use crate::error::{InFile, Result};
use crate::files::write_whole;

/// Okabe and Ito's colours, which most colour-blind people can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
const FONT: &str = "sans-serif";

/// A chart of up to four lines.
pub struct Chart<'a> {
    /// Above it.
    pub title: &'a str,
    /// What the axes show.
    pub axes: [&'a str; 2],
    /// Each line's name and points.
    pub lines: Vec<(&'a str, Vec<(f64, f64)>)>,
    /// Whether the values are on a logarithmic scale; otherwise on one from zero.
    pub logarithmic: bool,
    /// The highest value to show, if lines may leave the chart.
    pub ceiling: Option<f64>,
}

impl Chart<'_> {
    /// Writes the file.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut svg = String::new();
        self.draw(&mut svg).in_file(path)?;
        write_whole(path, |temporary| std::fs::write(temporary, &svg).in_file(path))
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let place = |value: f64| if self.logarithmic { value.log10() } else { value };
        let lines: Vec<Vec<_>> = self
            .lines
            .iter()
            .map(|(_, points)| points.iter().map(|&(x, y)| (x, place(y))).filter(|point| point.1.is_finite()).collect())
            .collect();
        let extent = |pick: fn(&(f64, f64)) -> f64| {
            lines
                .iter()
                .flatten()
                .map(pick)
                .fold(None, |range: Option<(f64, f64)>, value| {
                    Some(range.map_or((value, value), |(low, high)| (low.min(value), high.max(value))))
                })
                .unwrap_or((0.0, 1.0))
        };
        let ((left, right), (low, high)) = (extent(|point| point.0), extent(|point| point.1));
        let (low, high) =
            (if self.logarithmic { low } else { 0.0 }, self.ceiling.map_or(high, |ceiling| high.min(place(ceiling))));
        let margin = if high > low { 0.06 * (high - low) } else { 1.0 };
        let (bottom, top) = (if self.logarithmic { low - margin } else { 0.0 }, high + margin);

        let area = SVGBackend::with_string(svg, (760, 440)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(self.title, (FONT, 20))
            .margin(16)
            .margin_right(28)
            .x_label_area_size(46)
            .y_label_area_size(76)
            .build_cartesian_2d(left..right.max(left + 1.0), bottom..top)?;
        let value = |&y: &f64| {
            format!("{:.2e}", if self.logarithmic { 10f64.powf(y) } else { y })
                .parse()
                .map_or(String::new(), |y: f64| y.to_string())
        };
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .label_style((FONT, 15))
            .x_labels(((right - left) as usize + 1).clamp(2, 10))
            .x_label_formatter(&|x| format!("{x:.0}"))
            .y_label_formatter(&value)
            .x_desc(self.axes[0])
            .y_desc(self.axes[1])
            .draw()?;
        for ((points, (name, _)), colour) in lines.iter().zip(&self.lines).zip(COLOURS) {
            // A line that leaves the chart ends at its edge.
            let inside = points.iter().take_while(|point| point.1 <= top).count();
            let exit = points
                .get(inside)
                .zip(inside.checked_sub(1).map(|last| points[last]))
                .map(|(b, a)| (a.0 + (b.0 - a.0) * (top - a.1) / (b.1 - a.1), top));
            let line = LineSeries::new(points[..inside].iter().copied().chain(exit), colour.filled().stroke_width(2))
                .point_size(if points.len() <= 20 { 3 } else { 0 });
            chart
                .draw_series(line)?
                .label(*name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3)));
        }
        let corner = if self.logarithmic { SeriesLabelPosition::UpperRight } else { SeriesLabelPosition::LowerRight };
        chart
            .configure_series_labels()
            .position(corner)
            .label_font((FONT, 15))
            .background_style(WHITE.mix(0.85))
            .draw()?;
        Ok(area.present()?)
    }
}
