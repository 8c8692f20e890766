//! Two-dimensional, nearly incompressible flow through a channel, by the lattice Boltzmann method.
//!
//! Nine velocities, and a regularised collision, which stays stable at low viscosity. Bodies are a
//! drag towards their own velocity, so they may move. Lengths are in cells and times in steps; the
//! flow runs towards higher columns, and `v` points towards higher rows.
//!
//! Streaming copies nothing: each population's window slides along a buffer of its own.

use ndarray::Array2;

use crate::frame::{Field, Grid};
use crate::kernels::{Lanes, vectorised};

const THIRD: f32 = 1.0 / 3.0;
/// Each population's (row, column) step.
const STEPS: [(isize, isize); 9] = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, -1), (-1, 1)];
const OPPOSITE: [usize; 9] = [0, 3, 4, 1, 2, 7, 8, 5, 6];
/// After a reflection in a side wall.
const MIRRORED: [usize; 9] = [0, 1, 4, 3, 2, 8, 7, 6, 5];
/// Steps that a window can slide before it is copied back.
const SLIDES: usize = 32;
const MARGIN_ROWS: usize = SLIDES + 3;
/// The last columns draw the flow back to the inflow, so that neither vortices nor sound reflect.
const SPONGE_COLUMNS: usize = 32;
const SPONGE_STRENGTH: f32 = 0.08;

/// The channel's sides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Walls {
    Slip,
    NoSlip,
}

pub(super) struct Lattice {
    pub grid: Grid,
    /// (u, v) at the inlet of each row.
    pub inflow: Vec<[f32; 2]>,
    /// The share of each cell's slip against the body that a step removes: see [`Self::drag_of`].
    pub drag: Array2<f32>,
    /// The body moves across the flow only.
    pub body_velocity: f32,
    viscosity: f32,
    walls: Walls,
    sponge: Vec<f32>,
    populations: Populations,
}

impl Lattice {
    /// A channel full of its inflow. The columns are a multiple of 16.
    pub fn new(columns: usize, inflow: Vec<[f32; 2]>, viscosity: f32, walls: Walls) -> Self {
        assert!(columns.is_multiple_of(Lanes::COUNT) && columns > SPONGE_COLUMNS);
        let grid = Grid { rows: inflow.len(), columns };
        let depth =
            |column: usize| (column + SPONGE_COLUMNS + 1).saturating_sub(columns) as f32 / SPONGE_COLUMNS as f32;
        let mut lattice = Self {
            grid,
            drag: Array2::zeros((grid.rows, columns)),
            body_velocity: 0.0,
            viscosity,
            walls,
            sponge: (0..columns).map(|column| SPONGE_STRENGTH * depth(column).powi(2)).collect(),
            populations: Populations::at_rest(grid),
            inflow,
        };
        let (zero, blocks) = (Lanes::splat(0.0), lattice.populations.pitch() / Lanes::COUNT);
        for (population, window) in lattice.populations.windows().into_iter().enumerate() {
            for (row, &[u, v]) in window.chunks_exact_mut(blocks).zip(&lattice.inflow) {
                row.fill(rebuild([zero, Lanes::splat(u), Lanes::splat(v)], zero, zero)[population]);
            }
        }
        lattice
    }

    /// The drag of a cell that a body covers this share of. A part-covered cell resists as much as
    /// viscosity would over the part that is left (Noble and Torczynski's weight).
    pub fn drag_of(&self, covered: f32) -> f32 {
        3.0 * self.viscosity * covered / (1.0 - covered + 3.0 * self.viscosity)
    }

    /// Advances one step. Returns the momentum across the flow that the fluid gave to the body.
    pub fn step(&mut self) -> f32 {
        let (kept, body) = (1.0 - 1.0 / (3.0 * self.viscosity + 0.5), self.body_velocity);
        let windows = self.populations.windows();
        let pulls = (Lanes::of(self.drag.as_slice().expect("contiguous")), Lanes::of(&self.sponge));
        let lift = vectorised!(collide(windows, pulls, &self.inflow, kept, body));
        self.fill_ghosts();
        self.populations.stream();
        lift
    }

    /// Writes u, v and the pressure over the density.
    pub fn observe(&mut self, flow: &mut Field) {
        let (grid, windows) = (self.grid, self.populations.windows());
        let (us, rest) =
            Lanes::of_mut(flow.as_slice_mut().expect("contiguous")).split_at_mut(grid.cells() / Lanes::COUNT);
        let (vs, ps) = rest.split_at_mut(us.len());
        let blocks = grid.columns / Lanes::COUNT;
        let rows = us.chunks_exact_mut(blocks).zip(vs.chunks_exact_mut(blocks)).zip(ps.chunks_exact_mut(blocks));
        vectorised!(for (row, ((us, vs), ps)) in rows.enumerate() {
            for block in 0..blocks {
                let [density, u, v] = conserved(&gather(&windows, row * (blocks + 1) + block));
                (us[block], vs[block], ps[block]) = (u, v, THIRD * density);
            }
        });
    }

    /// Puts what has to enter the grid into the ghost cells that it streams from.
    fn fill_ghosts(&mut self) {
        let (rows, columns) = (self.grid.rows as isize, self.grid.columns as isize);
        for (entering, (down, along)) in STEPS.into_iter().enumerate().filter(|(_, (down, _))| *down != 0) {
            let edge = if down > 0 { 0 } else { rows - 1 };
            let (leaving, shift) = match self.walls {
                Walls::Slip => (MIRRORED[entering], 0),
                Walls::NoSlip => (OPPOSITE[entering], along),
            };
            self.populations.copy((leaving, edge, 0), (entering, edge - down, -shift), self.grid.columns);
        }
        for (entering, (down, _)) in STEPS.into_iter().enumerate().filter(|(_, (_, along))| *along > 0) {
            let (leaving, push) = (OPPOSITE[entering], if down == 0 { 2.0 / 3.0 } else { 1.0 / 6.0 });
            for row in 0..rows {
                // The inlet is a wall that moves with the inflow.
                let [u, v] = self.inflow[row as usize];
                let bounced = *self.populations.at(leaving, row, 0) + push * (u + down as f32 * v);
                *self.populations.at(entering, row - down, -1) = bounced;
                // At the outlet, what comes back is what is there.
                *self.populations.at(leaving, row + down, columns) = *self.populations.at(leaving, row, columns - 1);
            }
        }
    }
}

/// Each population less its value at rest, which keeps more digits, in a window that slides.
struct Populations {
    grid: Grid,
    buffers: [Vec<f32>; 9],
    slid: usize,
}

impl Populations {
    fn at_rest(grid: Grid) -> Self {
        let len = (grid.rows + 2 * MARGIN_ROWS) * (grid.columns + Lanes::COUNT);
        Self { grid, buffers: std::array::from_fn(|_| vec![0.0; len]), slid: 0 }
    }

    /// From one row to the next. The block between them holds the ghost cells.
    #[inline(always)]
    fn pitch(&self) -> usize {
        self.grid.columns + Lanes::COUNT
    }

    /// Where a population keeps a cell at present. Ghost cells are at -1, and just past the end.
    #[inline(always)]
    fn place(&self, population: usize, row: isize, column: isize) -> usize {
        let ((down, along), slid) = (STEPS[population], self.slid as isize);
        ((MARGIN_ROWS as isize + row - slid * down) * self.pitch() as isize + column - slid * along) as usize
    }

    /// Each population's rows.
    fn windows(&mut self) -> [&mut [Lanes]; 9] {
        let mut firsts = std::array::from_fn::<_, 9, _>(|population| self.place(population, 0, 0)).into_iter();
        let len = self.grid.rows * self.pitch();
        self.buffers.each_mut().map(|all| Lanes::of_mut(&mut all[firsts.next().unwrap_or(0)..][..len]))
    }

    /// Copies `count` cells of a row, each given as (population, row, column).
    #[inline(always)]
    fn copy(&mut self, from: (usize, isize, isize), to: (usize, isize, isize), count: usize) {
        let (first, target) = (self.place(from.0, from.1, from.2), self.place(to.0, to.1, to.2));
        let [source, ghosts] = self.buffers.get_disjoint_mut([from.0, to.0]).expect("the populations differ");
        ghosts[target..][..count].copy_from_slice(&source[first..][..count]);
    }

    #[inline(always)]
    fn at(&mut self, population: usize, row: isize, column: isize) -> &mut f32 {
        let place = self.place(population, row, column);
        &mut self.buffers[population][place]
    }

    /// Moves every population one cell along its velocity.
    fn stream(&mut self) {
        self.slid += 1;
        if self.slid == SLIDES {
            let (home, len) = (self.place(0, 0, 0), self.grid.rows * self.pitch());
            for population in 1..9 {
                let first = self.place(population, 0, 0);
                self.buffers[population].copy_within(first..first + len, home);
            }
            self.slid = 0;
        }
    }
}

/// Keeps the share `kept` of the viscous stress, and lets the body and the sponge pull. Returns the lift.
#[inline(always)]
fn collide(
    mut windows: [&mut [Lanes]; 9],
    (drags, sponges): (&[Lanes], &[Lanes]),
    inflow: &[[f32; 2]],
    kept: f32,
    body_velocity: f32,
) -> f32 {
    let mut lift = Lanes::splat(0.0);
    for (row, (drags, &[inflow, _])) in drags.chunks_exact(sponges.len()).zip(inflow).enumerate() {
        for (block, (&drag, &sponge)) in (row * (sponges.len() + 1)..).zip(drags.iter().zip(sponges)) {
            let f = gather(&windows, block);
            let [density, u, v] = conserved(&f);
            let normal = kept * ((f[1] + f[3]) - (f[2] + f[4]) - (u * u - v * v));
            let shear = kept * ((f[5] + f[7]) - (f[6] + f[8]) - u * v);
            let taken = drag * (body_velocity - v);
            lift = lift - taken;
            let pulled = [density - sponge * density, u - drag * u + sponge * (inflow - u), v + taken - sponge * v];
            for (window, values) in windows.iter_mut().zip(rebuild(pulled, normal, shear)) {
                window[block] = values;
            }
        }
    }
    lift.0.iter().sum()
}

#[inline(always)]
fn gather(windows: &[&mut [Lanes]; 9], block: usize) -> [Lanes; 9] {
    let mut cells = [Lanes::splat(0.0); 9];
    for (values, window) in cells.iter_mut().zip(windows) {
        *values = window[block];
    }
    cells
}

/// The excess density, u and v.
#[inline(always)]
fn conserved(f: &[Lanes; 9]) -> [Lanes; 3] {
    let (rising, falling) = (f[5] - f[7], f[8] - f[6]);
    let density = f[0] + (f[1] + f[3]) + (f[2] + f[4]) + ((f[5] + f[7]) + (f[6] + f[8]));
    [density, (f[1] - f[3]) + (rising + falling), (f[2] - f[4]) + (rising - falling)]
}

/// The populations of a cell with these viscous stresses. The bulk stress is dropped, which damps
/// sound, and the third moments follow from the lower ones.
#[inline(always)]
fn rebuild([density, u, v]: [Lanes; 3], normal: Lanes, shear: Lanes) -> [Lanes; 9] {
    let (pressure, uu, vv) = (THIRD * density, u * u + 0.5 * normal, v * v - 0.5 * normal);
    let (xx, yy, xy) = (pressure + uu, pressure + vv, u * v + shear);
    let (xxy, xyy) = (v * (THIRD + uu) + 2.0 * shear * u, u * (THIRD + vv) + 2.0 * shear * v);
    let xxyy = THIRD * (pressure + uu + vv);
    let (along, across) = ((xx - xxyy, u - xyy), (yy - xxyy, v - xxy));
    let (rising, falling) = ((xxyy + xy, xyy + xxy), (xxyy - xy, xyy - xxy));
    [
        density - xx - across.0,
        0.5 * (along.0 + along.1),
        0.5 * (across.0 + across.1),
        0.5 * (along.0 - along.1),
        0.5 * (across.0 - across.1),
        0.25 * (rising.0 + rising.1),
        0.25 * (falling.0 - falling.1),
        0.25 * (rising.0 - rising.1),
        0.25 * (falling.0 + falling.1),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulate::body::{Body, Motion, Shape};

    fn parabola(rows: usize, mean: f32) -> Vec<[f32; 2]> {
        (0..rows).map(|row| (row as f32 + 0.5) / rows as f32).map(|y| [6.0 * mean * y * (1.0 - y), 0.0]).collect()
    }

    fn flow_of(lattice: &mut Lattice) -> Field {
        let mut flow = Field::zeros((3, lattice.grid.rows, lattice.grid.columns));
        lattice.observe(&mut flow);
        flow
    }

    #[test]
    fn a_uniform_stream_between_slipping_walls_stays_as_it_is() {
        let mut lattice = Lattice::new(64, vec![[0.1, 0.0]; 12], 0.005, Walls::Slip);
        (0..500).for_each(|_| _ = lattice.step());
        for ((channel, ..), value) in flow_of(&mut lattice).indexed_iter() {
            assert!((value - [0.1, 0.0, 0.0][channel]).abs() < 1e-5, "{value} in channel {channel}");
        }
    }

    #[test]
    fn channel_flow_has_poiseuilles_profile_and_pressure_drop() {
        let (rows, mean, viscosity) = (24, 0.03, 0.05);
        let mut lattice = Lattice::new(128, parabola(rows, mean), viscosity, Walls::NoSlip);
        (0..8000).for_each(|_| _ = lattice.step());
        let flow = flow_of(&mut lattice);
        assert!((0..rows).all(|row| (flow[[0, row, 50]] - lattice.inflow[row][0]).abs() < 0.01 * mean));
        let gradient = (flow[[2, 12, 30]] - flow[[2, 12, 70]]) / 40.0;
        assert!((gradient / (12.0 * viscosity * mean / (rows * rows) as f32) - 1.0).abs() < 0.01, "{gradient}");
    }

    /// Case 2D-2: a cylinder 2 diameters from the inlet and from one wall, in a channel 4.1 wide, at Re 100.
    #[test]
    fn the_schaefer_turek_cylinder_sheds_at_a_strouhal_number_of_0_30() {
        let (diameter, mean) = (20.0, 0.05);
        let mut lattice = Lattice::new(448, parabola(82, mean), mean * diameter / 100.0, Walls::NoSlip);
        let mut body = Body::new(Shape::Circle { diameter }, [39.5, 39.5], Motion::Fixed, &mut lattice);
        let lift: Vec<_> = (0..50_000).map(|_| body.step(&mut lattice)).skip(35_000).collect();
        let rising: Vec<_> = (1..lift.len()).filter(|&step| lift[step - 1] < 0.0 && lift[step] >= 0.0).collect();
        let period = (rising[rising.len() - 1] - rising[0]) as f32 / (rising.len() - 1) as f32;
        let strouhal = diameter / mean / period;
        let peak_lift = lift.iter().fold(0.0, |peak: f32, lift| peak.max(*lift)) / (0.5 * mean * mean * diameter);
        println!("Strouhal number {strouhal:.4}, peak lift coefficient {peak_lift:.3}");
        assert!((strouhal / 0.30 - 1.0).abs() < 0.03, "{strouhal}");
    }
}
