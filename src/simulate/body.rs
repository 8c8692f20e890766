//! The body in the flow: its shape, and how it moves across the stream. In cells and steps.

use std::f64::consts::TAU;

use super::lattice::Lattice;

#[derive(Debug, Clone, Copy)]
pub(super) enum Shape {
    Circle {
        diameter: f32,
    },
    /// A symmetric four-digit NACA section, turned nose up about its middle by `angle` radians.
    Foil {
        chord: f32,
        thickness: f32,
        angle: f32,
    },
}

impl Shape {
    /// The length that a Reynolds number is based on.
    pub fn length(self) -> f32 {
        match self {
            Self::Circle { diameter } => diameter,
            Self::Foil { chord, .. } => chord,
        }
    }

    /// About how far a point is from the surface, negative inside.
    fn distance(self, across: f32, along: f32) -> f32 {
        match self {
            Self::Circle { diameter } => (across * across + along * along).sqrt() - diameter / 2.0,
            Self::Foil { chord, thickness, angle } => {
                let (sine, cosine) = angle.sin_cos();
                let (x, y) = ((along * cosine - across * sine) / chord + 0.5, along * sine + across * cosine);
                let on = x.clamp(0.0, 1.0);
                let outline = 0.2969 * on.sqrt() + on * (-0.1260 + on * (-0.3516 + on * (0.2843 - 0.1015 * on)));
                y.abs() - 5.0 * thickness * chord * outline + (x - on).abs() * chord
            }
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Motion {
    Fixed,
    /// A sine, of `frequency` cycles a step.
    Driven {
        amplitude: f64,
        frequency: f64,
    },
    /// `mass` is over that of the fluid displaced, and `damping` over the critical one.
    Spring {
        mass: f64,
        frequency: f64,
        damping: f64,
    },
}

pub(super) struct Body {
    pub shape: Shape,
    /// From its place at rest, across the stream.
    pub displacement: f64,
    /// (row, column) at rest.
    rest: [f32; 2],
    motion: Motion,
    velocity: f64,
    steps: u64,
    /// The cells that it covers.
    area: f64,
}

impl Body {
    pub fn new(shape: Shape, rest: [f32; 2], motion: Motion, lattice: &mut Lattice) -> Self {
        let mut body = Self { shape, displacement: 0.0, rest, motion, velocity: 0.0, steps: 0, area: 0.0 };
        body.area = body.paint(lattice);
        body
    }

    /// The share of the cell about this point that the body covers.
    pub fn covers(&self, row: f32, column: f32) -> f32 {
        let across = row - self.rest[0] - self.displacement as f32;
        (0.5 - self.shape.distance(across, column - self.rest[1])).clamp(0.0, 1.0)
    }

    /// Advances the flow and the body together. Returns the lift.
    pub fn step(&mut self, lattice: &mut Lattice) -> f32 {
        let lift = lattice.step();
        self.steps += 1;
        self.velocity = match self.motion {
            Motion::Fixed => return lift,
            Motion::Driven { amplitude, frequency } => {
                amplitude * (TAU * (frequency * self.steps as f64).fract()).sin() - self.displacement
            }
            Motion::Spring { mass, frequency, damping } => {
                let (mass, omega) = (mass * self.area, TAU * frequency);
                let held = mass * omega * (omega * self.displacement + 2.0 * damping * self.velocity);
                // The lift has already paid for moving the fluid inside the body.
                self.velocity + (f64::from(lift) - held) / (mass - self.area)
            }
        };
        self.displacement += self.velocity;
        lattice.body_velocity = self.velocity as f32;
        self.paint(lattice);
        lift
    }

    /// Sets the drag in and around the body, which moves less than a cell a step. Returns its area.
    fn paint(&self, lattice: &mut Lattice) -> f64 {
        let reach = self.shape.length() / 2.0 + 3.0;
        let near = |centre: f32, end: usize| (centre - reach) as usize..((centre + reach) as usize).min(end);
        let mut area = 0.0;
        for row in near(self.rest[0] + self.displacement as f32, lattice.grid.rows) {
            for column in near(self.rest[1], lattice.grid.columns) {
                let covered = self.covers(row as f32, column as f32);
                lattice.drag[[row, column]] = lattice.drag_of(covered);
                area += covered;
            }
        }
        area.into()
    }
}
