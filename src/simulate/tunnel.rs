//! The flow of one rig at one operating point: a channel, its inflow, a body, and perhaps a flame.

use std::f32::consts::PI;

use ndarray::Array2;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use super::body::Body;
use super::flame::Flame;
use super::lattice::{Lattice, Walls};
use super::rigs::{DIAMETER, Scale};
use super::{Rig, Setup, View};
use crate::frame::Field;

/// The inflow and the flame are brought up to date this often.
const SUBSTEPS: usize = 4;
/// The body's distance from the inlet, in cells.
pub(super) const BODY_COLUMN: f32 = 4.0 * DIAMETER;
/// The stream passes this many diameters before the first frame, by which time the shedding is steady.
const SPIN_UP_DIAMETERS: f32 = 80.0;
/// The fan follows its setting with this time constant, in steps: a jump would be a shock wave.
const FAN_LAG: f32 = 300.0;
const GUST_MODES: usize = 4;

/// How a view's tunnel is built.
struct Build {
    rows: usize,
    walls: Walls,
    /// The true speed over the nominal one.
    excess: f32,
    /// The change of speed from wall to wall, over the mean.
    shear: f32,
    /// The deviation of each velocity component at the inlet, over the mean.
    turbulence: f32,
}

const IDEAL: Build = Build { rows: 128, walls: Walls::Slip, excess: 1.0, shear: 0.0, turbulence: 0.0 };
const LAB: Build = Build { rows: 112, walls: Walls::NoSlip, excess: 1.02, shear: 0.05, turbulence: 0.01 };

pub(super) struct Tunnel {
    pub body: Body,
    pub flame: Option<Flame>,
    /// u, v and pressure over density, as of the last frame.
    pub flow: Field,
    /// The nominal speed, in cells a step.
    pub speed: f32,
    lattice: Lattice,
    scale: Scale,
    build: Build,
    /// The present speed over the nominal one.
    fan: f32,
    /// Each mode's (u, v), with a deviation of 1.
    gusts: [[f32; 2]; GUST_MODES],
    /// (row, mode). Those of u carry no net flow, and those of v vanish at the walls.
    gust_shapes: Array2<[f32; 2]>,
    random: StdRng,
}

impl Tunnel {
    /// Starts the flow, and lets it settle.
    pub fn new(Setup { rig, view, point, .. }: &Setup, seed: u64) -> Self {
        let (build, scale) = (if *view == View::Lab { LAB } else { IDEAL }, rig.scale());
        let (shape, motion) = rig.body(point);
        let speed = point["re"] * scale.viscosity() / shape.length();
        let columns = if rig.grid().columns == 128 { 256 } else { 224 };
        let mut lattice = Lattice::new(columns, vec![[speed, 0.0]; build.rows], scale.viscosity(), build.walls);
        let gust_shape = |(row, mode): (usize, usize)| {
            let (sine, cosine) = (2.0 * PI * (mode + 1) as f32 * (row as f32 + 0.5) / build.rows as f32).sin_cos();
            [cosine, sine].map(|value| value * (2.0 / GUST_MODES as f32).sqrt())
        };
        let mut tunnel = Self {
            body: Body::new(shape, [(build.rows - 1) as f32 / 2.0, BODY_COLUMN], motion, &mut lattice),
            flame: (*rig == Rig::Flame).then(|| Flame::new(lattice.grid, point["flame_speed"] / scale.speed())),
            flow: Field::zeros((3, build.rows, columns)),
            gust_shapes: Array2::from_shape_fn((build.rows, GUST_MODES), gust_shape),
            gusts: [[0.0; 2]; GUST_MODES],
            random: StdRng::seed_from_u64(seed),
            fan: 1.0,
            speed,
            lattice,
            scale,
            build,
        };
        let frames_per_diameter = DIAMETER / speed / scale.steps_per_frame as f32;
        // Blowing across the stream from the body starts the shedding, which symmetry would delay.
        tunnel.lattice.body_velocity = 0.5 * speed;
        (0..(2.0 * frames_per_diameter) as usize).for_each(|_| tunnel.advance(1.0));
        tunnel.lattice.body_velocity = 0.0;
        let diameters = SPIN_UP_DIAMETERS + tunnel.random.random_range(0.0..6.0);
        (0..(diameters * frames_per_diameter) as usize).for_each(|_| tunnel.advance(1.0));
        tunnel
    }

    /// Advances by one frame, with the fan set to this multiple of the nominal speed.
    pub fn advance(&mut self, fan: f32) {
        for _ in 0..self.scale.steps_per_frame / SUBSTEPS {
            self.blow(fan);
            (0..SUBSTEPS).for_each(|_| _ = self.body.step(&mut self.lattice));
            if let Some(flame) = &mut self.flame {
                self.lattice.observe(&mut self.flow);
                flame.advance(&self.flow, &self.lattice.drag, SUBSTEPS as f32);
            }
        }
        if self.flame.is_none() {
            self.lattice.observe(&mut self.flow);
        }
    }

    fn blow(&mut self, fan: f32) {
        self.fan += (fan - self.fan) * SUBSTEPS as f32 / FAN_LAG;
        // A gust lasts as long as the stream takes to pass one diameter.
        let kept = 1.0 - SUBSTEPS as f32 * self.speed / DIAMETER;
        for gust in self.gusts.as_flattened_mut() {
            *gust = kept * *gust + (1.0 - kept * kept).sqrt() * self.random.sample::<f32, _>(StandardNormal);
        }
        let Build { rows, excess, shear, turbulence, .. } = self.build;
        for (row, (inflow, shapes)) in self.lattice.inflow.iter_mut().zip(self.gust_shapes.outer_iter()).enumerate() {
            let mean = [1.0 + shear * ((row as f32 + 0.5) / rows as f32 - 0.5), 0.0];
            *inflow = [0, 1].map(|axis| {
                let gust: f32 = self.gusts.iter().zip(shapes).map(|(gust, shape)| gust[axis] * shape[axis]).sum();
                self.speed * self.fan * excess * (mean[axis] + turbulence * gust)
            });
        }
    }
}
