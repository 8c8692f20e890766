//! Follows a few cells of one channel through a run's frames.

use super::spectrum::{LONGEST_GAP, Welch};
use crate::frame::Grid;

/// Without probes, one is placed by this many frames, or by as many as fit into the bytes.
const FRAMES_TO_CHOOSE_BY: usize = 128;
const BYTES_TO_CHOOSE_BY: usize = 32 << 20;
const MOST_PROBES: usize = 8;

pub(super) struct Probes {
    /// Indices into a plane.
    pub cells: Vec<usize>,
    pub welch: Welch,
    /// The first planes and their frame numbers, while there is no cell yet.
    early: Vec<(i64, Vec<f32>)>,
    last: Option<i64>,
}

impl Probes {
    pub fn new(probes: &[(usize, usize)], grid: Grid) -> Self {
        let inside = probes.iter().filter(|(row, column)| *row < grid.rows && *column < grid.columns);
        let cells: Vec<_> = inside.map(|(row, column)| row * grid.columns + column).take(MOST_PROBES).collect();
        Self { welch: Welch::new(cells.len().max(1)), cells, early: Vec::new(), last: None }
    }

    pub fn take(&mut self, number: i64, plane: &[f32]) {
        if self.cells.is_empty() {
            self.early.push((number, plane.to_vec()));
            if self.early.len() >= FRAMES_TO_CHOOSE_BY.min(BYTES_TO_CHOOSE_BY / size_of_val(plane)) {
                self.choose();
            }
            return;
        }
        match self.last.replace(number).map(|last| number.wrapping_sub(last).wrapping_sub(1)) {
            Some(missing @ 0..=LONGEST_GAP) => (0..missing).for_each(|_| self.welch.push(std::iter::repeat(f32::NAN))),
            _ => self.welch.end_stretch(),
        }
        self.welch.push(self.cells.iter().map(|&cell| plane[cell]));
    }

    /// Says that the run has ended, for now.
    pub fn end(&mut self) {
        self.choose();
        self.welch.end_stretch();
        self.last = None;
    }

    /// Takes the cell that swings most. Products of consecutive values leave noise and spikes out of that.
    fn choose(&mut self) {
        let early = std::mem::take(&mut self.early);
        let swing = |cell: usize| {
            let values = || early.iter().map(|(_, plane)| f64::from(plane[cell])).filter(|value| !value.is_nan());
            let mean = values().sum::<f64>() / values().count().max(1) as f64;
            let products: f64 = values().zip(values().skip(1)).map(|(a, b)| (a - mean) * (b - mean)).sum();
            if 10 * values().count() >= 9 * early.len() { products } else { f64::MIN }
        };
        let cells = (0..early.first().map_or(0, |(_, plane)| plane.len())).map(|cell| (swing(cell), cell));
        self.cells.extend(cells.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, cell)| cell));
        early.iter().for_each(|(number, plane)| self.take(*number, plane));
    }
}
