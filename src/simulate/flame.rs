//! A premixed flame that the flow carries along, and that does not act back on it.
//!
//! One field, the progress from fresh gas (0) to burnt (1), diffuses and reacts at the rate
//! k c²(1 - c). Such a front travels at the root of k/2 times the diffusivity. In cells and steps.

use ndarray::Array2;

use crate::frame::{Field, Grid, plane};
use crate::kernels::vectorised;

/// Several times a gas's, so that the front is thick enough for the lattice.
const DIFFUSIVITY: f32 = 0.02;
/// Less is fresh gas. Without this the tail ahead of the front decays into slow, denormal numbers.
const TRACE: f32 = 1e-6;

pub(super) struct Flame {
    pub progress: Array2<f32>,
    next: Array2<f32>,
    rate: f32,
}

impl Flame {
    /// A flame of this speed in still gas, not yet lit.
    pub fn new(Grid { rows, columns }: Grid, speed: f32) -> Self {
        let progress = Array2::zeros((rows, columns));
        Self { next: progress.clone(), progress, rate: 2.0 * speed * speed / DIFFUSIVITY }
    }

    /// The heat released in each cell, in progress a step.
    pub fn heat_release(&self) -> Array2<f32> {
        self.progress.mapv(|c| self.rate * c * c * (1.0 - c))
    }

    /// Advances by `steps`, in which the flow moves less than a cell. The flame is held where the
    /// hot body has `drag`.
    pub fn advance(&mut self, flow: &Field, drag: &Array2<f32>, steps: f32) {
        let ((rows, columns), [diffusion, growth]) = (self.progress.dim(), [DIFFUSIVITY * steps, self.rate * steps]);
        let [now, drag] = [&self.progress, drag].map(|field| field.as_slice().expect("contiguous"));
        // All inner rows as one line, whose wrapped ends are put right afterwards.
        let inner = (rows - 2) * columns;
        let near = [0, 1, 2].map(|row| &now[row * columns..][..inner]);
        let own = [plane(flow, 0), plane(flow, 1), drag].map(|field| &field[columns..][..inner]);
        let next = self.next.as_slice_mut().expect("contiguous");
        vectorised!(advance_line(&mut next[columns..][..inner], near, own, [steps, diffusion, growth]));
        for row in next.chunks_exact_mut(columns) {
            (row[0], row[columns - 1]) = (0.0, row[columns - 2]);
        }
        next.copy_within(columns..2 * columns, 0);
        next.copy_within(inner..inner + columns, inner + columns);
        std::mem::swap(&mut self.progress, &mut self.next);
    }
}

#[inline(always)]
fn advance_line(next: &mut [f32], near: [&[f32]; 3], own: [&[f32]; 3], [steps, diffusion, growth]: [f32; 3]) {
    // The parabola through three cells, read where the gas was, and spread by diffusion.
    #[inline(always)]
    fn carried([before, here, after]: [f32; 3], moved: f32, diffusion: f32) -> f32 {
        here - 0.5 * moved * (after - before) + (0.5 * moved * moved + diffusion) * (after + before - 2.0 * here)
    }
    let inner = next.len() - 2;
    let [below, level, above] = near.map(|line| [&line[..inner], &line[1..=inner], &line[2..inner + 2]]);
    let [us, vs, drag] = own.map(|line| &line[1..=inner]);
    for (cell, next) in next[1..=inner].iter_mut().enumerate() {
        let along =
            |line: [&[f32]; 3]| carried([line[0][cell], line[1][cell], line[2][cell]], us[cell] * steps, diffusion);
        let c = carried([along(below), along(level), along(above)], vs[cell] * steps, diffusion);
        let c = c + growth * c * c * (1.0 - c) + drag[cell];
        *next = if c < TRACE { 0.0 } else { c.min(1.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flat_front_travels_at_its_flame_speed_against_the_stream() {
        let (speed, stream) = (0.008, 0.03);
        let mut flame = Flame::new(Grid { rows: 3, columns: 256 }, speed);
        flame.progress.slice_mut(ndarray::s![.., 30..]).fill(1.0);
        let flow = Field::from_shape_fn((2, 3, 256), |(channel, ..)| [stream, 0.0][channel]);
        let mut fresh_cells_after = |steps: usize| {
            (0..steps / 4).for_each(|_| flame.advance(&flow, &Array2::zeros((3, 256)), 4.0));
            256.0 - flame.progress.row(1).sum()
        };
        let (before, after) = (fresh_cells_after(3000), fresh_cells_after(4000));
        let found = stream - (after - before) / 4000.0;
        assert!((found / speed - 1.0).abs() < 0.02, "{found}");
    }
}
