//! From the flow on the lattice to a frame: exactly, or as PIV or an intensified camera would see it.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use super::faults::FaultKind;
use super::tunnel::{BODY_COLUMN, Tunnel};
use super::{Rig, View};
use crate::frame::{Field, Grid};
use crate::kernels::{Isa, Start, matmul};

/// In kg/m³.
const AIR_DENSITY: f32 = 1.2;
/// Of fresh and of burnt gas, in K.
const TEMPERATURES: [f32; 2] = [300.0, 1800.0];
/// The camera's counts for a heat release of one unit of progress a step.
const COUNTS_PER_HEAT: f32 = 2e7;

/// How far PIV's interrogation window reaches from its centre, in vectors.
const WINDOW_REACH: f32 = 2.0;
/// The deviation of PIV's noise, over the nominal speed.
const PIV_NOISE: f32 = 0.015;
/// The share of the vectors that PIV's own validation rejects.
const REJECTS: f64 = 2e-3;
/// The share of the vectors that are wrong and not rejected, or of the pixels that are hit by an ion.
const SPIKES: f64 = 5e-4;
/// What the camera reads in the dark, and the deviation of that.
const DARK_COUNTS: (f32, f32) = (400.0, 30.0);
/// The intensifier's gain, which sets the shot noise.
const COUNTS_PER_PHOTON: f32 = 8.0;
/// The share of the light that the lens loses in the corners.
const VIGNETTING: f32 = 0.15;

pub(super) struct Camera {
    rig: Rig,
    view: View,
    lens: Lens,
    random: SmallRng,
}

/// Takes weighted means of the lattice about a grid of points.
struct Lens {
    isa: Isa,
    bump: f32,
    /// The lattice coordinates of the rows, and of the columns.
    places: [Array1<f32>; 2],
    /// (row, lattice row), and (lattice column, column).
    weights: [Array2<f32>; 2],
}

impl Lens {
    fn new(rig: Rig, view: View, lattice: Grid, bump: f32) -> Self {
        let ((spacing, lead_in), Grid { rows, columns }) = (rig.framing(), rig.grid());
        let firsts = [((lattice.rows - 1) as f32 - spacing * (rows - 1) as f32) / 2.0, BODY_COLUMN - lead_in];
        let places = [(firsts[0], rows), (firsts[1], columns)]
            .map(|(first, count)| Array1::from_shape_fn(count, |index| first + spacing * (index as f32 + bump)));
        let reach = if view == View::Lab { WINDOW_REACH * spacing } else { 1.0 };
        let [across, along] = [(&places[0], lattice.rows), (&places[1], lattice.columns)].map(|(places, cells)| {
            let inside = |index: usize| places[index].clamp(0.0, (cells - 1) as f32);
            let tent = Array2::from_shape_fn((places.len(), cells), |(index, cell)| {
                (reach - (cell as f32 - inside(index)).abs()).max(0.0)
            });
            &tent / &tent.sum_axis(Axis(1)).insert_axis(Axis(1))
        });
        Self { isa: Isa::best(), bump, places, weights: [across, along.t().as_standard_layout().into_owned()] }
    }

    /// Each plane, times its factor.
    fn project(&self, planes: &[(ArrayView2<f32>, f32)]) -> Field {
        let [across, along] = &self.weights;
        let mut field = Field::zeros((planes.len(), across.nrows(), along.ncols()));
        let mut rows = Array2::zeros((across.nrows(), along.nrows()));
        for (mut picture, (plane, factor)) in field.outer_iter_mut().zip(planes) {
            matmul(self.isa, rows.view_mut(), Start::Zero, across.view(), plane.view());
            matmul(self.isa, picture.view_mut(), Start::Zero, rows.view(), along.view());
            picture *= *factor;
        }
        field
    }
}

impl Camera {
    pub fn new(rig: Rig, view: View, tunnel: &Tunnel, seed: u64) -> Self {
        Self { rig, view, lens: Lens::new(rig, view, lattice_of(tunnel), 0.0), random: SmallRng::seed_from_u64(seed) }
    }

    /// The channels of [`Rig::channels`], under faults of the sizes that `fault` gives.
    pub fn shoot(&mut self, tunnel: &Tunnel, fault: impl Fn(FaultKind) -> f32) -> Field {
        if self.lens.bump != fault(FaultKind::Bump) {
            self.lens = Lens::new(self.rig, self.view, lattice_of(tunnel), fault(FaultKind::Bump));
        }
        let (speed, gain) = (self.rig.scale().speed(), fault(FaultKind::Gain));
        let flame = tunnel.flame.iter().flat_map(|flame| {
            let temperature = &flame.progress * (TEMPERATURES[1] - TEMPERATURES[0]) + TEMPERATURES[0];
            [(flame.heat_release(), COUNTS_PER_HEAT), (temperature, 1.0)]
        });
        let flame: Vec<_> = flame.collect();
        let flow = tunnel.flow.outer_iter().zip([speed, speed, AIR_DENSITY * speed * speed]);
        let planes = flame.iter().map(|(plane, factor)| (plane.view(), *factor)).chain(flow);
        let planes = planes.map(|(plane, factor)| (plane, gain * factor)).take(self.rig.channels(self.view).len());
        let mut field = self.lens.project(&planes.collect::<Vec<_>>());
        match (self.view, self.rig) {
            (View::Simulation, _) => {}
            (View::Lab, Rig::Flame) => self.expose(&mut field, fault(FaultKind::Noise)),
            (View::Lab, _) => {
                self.correlate(&mut field, tunnel.speed * speed, fault(FaultKind::Noise), fault(FaultKind::Seeding));
                self.cast_shadow(&mut field, tunnel);
            }
        }
        field
    }

    /// PIV's noise, rejects and spikes. `thinning` is the share of the vectors that have lost their seeding.
    fn correlate(&mut self, field: &mut Field, speed: f32, noise: f32, thinning: f32) {
        let deviation = PIV_NOISE * speed * noise * (1.0 + thinning);
        let (rejects, spikes) = (REJECTS + f64::from(thinning), SPIKES * f64::from(1.0 + 20.0 * thinning));
        let cells = self.rig.grid().cells();
        let (us, vs) = field.as_slice_mut().expect("fields are contiguous").split_at_mut(cells);
        for vector in us.iter_mut().zip(vs) {
            let luck: f64 = self.random.random();
            for value in <[_; 2]>::from(vector) {
                *value = match luck {
                    _ if luck < rejects => f32::NAN,
                    _ if luck < rejects + spikes => speed * self.random.random_range(-2.0..2.0),
                    _ => *value + deviation * self.random.sample::<f32, _>(StandardNormal),
                };
            }
        }
    }

    /// The light sheet comes from the side of row 0, so the body hides what lies beyond it.
    fn cast_shadow(&self, field: &mut Field, Tunnel { body, .. }: &Tunnel) {
        let [rows, columns] = &self.lens.places;
        let near = columns.indexed_iter().filter(|(_, x)| (*x - BODY_COLUMN).abs() < body.shape.length());
        for (column, &x) in near {
            if let Some(first) = rows.iter().position(|&y| body.covers(y, x) > 0.0) {
                field.slice_mut(s![.., first.., column]).fill(f32::NAN);
            }
        }
    }

    /// The lens's vignetting, shot noise, a dark level and ion hits, in whole counts.
    fn expose(&mut self, field: &mut Field, noise: f32) {
        let (Grid { rows, columns }, (dark, dark_deviation)) = (self.rig.grid(), DARK_COUNTS);
        let off_axis = |index: usize, count: usize| 2.0 * (index as f32 / (count - 1) as f32 - 0.5).powi(2);
        for ((_, row, column), value) in field.indexed_iter_mut() {
            let light = *value * (1.0 - VIGNETTING * (off_axis(row, rows) + off_axis(column, columns)));
            let deviation = noise * (COUNTS_PER_PHOTON * light.max(0.0) + dark_deviation.powi(2)).sqrt();
            let hit = if self.random.random_bool(SPIKES) { self.random.random_range(0.0..2e4) } else { 0.0 };
            let counts = dark + light + hit + deviation * self.random.sample::<f32, _>(StandardNormal);
            *value = counts.round().clamp(0.0, u16::MAX.into());
        }
    }
}

fn lattice_of(tunnel: &Tunnel) -> Grid {
    let (_, rows, columns) = tunnel.flow.dim();
    Grid { rows, columns }
}
