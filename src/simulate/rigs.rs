//! The five rigs, and their operating points. All stand in air.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::body::{Motion, Shape};
use crate::error::{Result, bail};
use crate::frame::Grid;

/// In m²/s.
const AIR_VISCOSITY: f64 = 1.5e-5;
/// A cylinder's diameter, in cells.
pub(super) const DIAMETER: f32 = 16.0;
const MAX_POINTS: usize = 10_000;

/// A virtual rig, after one of RealPDEBench's scenarios.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Rig {
    /// A fixed cylinder.
    Cylinder,
    /// A cylinder driven across the stream, with its actuator's signal.
    #[value(aliases = ["controlled-cylinder", "controlled", "driven-cylinder"])]
    Driven,
    /// A cylinder on a spring.
    #[value(aliases = ["fsi", "spring-cylinder"])]
    Spring,
    /// A foil at an angle.
    Foil,
    /// A flame behind a rod, seen by a 16-bit camera.
    #[value(alias = "combustion")]
    Flame,
}

/// One of a rig's settings.
pub struct Parameter {
    /// As in file names and on the command line.
    pub name: &'static str,
    /// What the solver can do.
    pub range: RangeInclusive<f32>,
    /// For a live stream.
    pub usual: f32,
    /// For a data set.
    pub sweep: &'static [f32],
}

/// A value for each of a rig's parameters.
pub type Point = BTreeMap<String, f32>;

const fn reynolds(sweep: &'static [f32]) -> Parameter {
    Parameter { name: "re", range: 60.0..=320.0, usual: 160.0, sweep }
}

const CYLINDER: &[Parameter] = &[reynolds(&[100.0, 115.0, 130.0, 145.0, 160.0, 175.0, 190.0, 205.0, 220.0])];
const MOVING: &[Parameter] = &[
    reynolds(&[120.0, 150.0, 180.0, 210.0]),
    Parameter { name: "freq", range: 3.0..=15.0, usual: 7.0, sweep: &[6.0, 7.5, 9.0] },
];
const FOIL: &[Parameter] = &[
    Parameter { name: "re", range: 150.0..=800.0, usual: 450.0, sweep: &[350.0, 420.0, 490.0, 560.0] },
    Parameter { name: "angle", range: -35.0..=35.0, usual: 26.0, sweep: &[22.0, 26.0, 30.0] },
];
const FLAME: &[Parameter] = &[
    reynolds(&[130.0, 150.0, 170.0, 190.0]),
    Parameter { name: "flame_speed", range: 0.02..=0.08, usual: 0.05, sweep: &[0.04, 0.05, 0.06] },
];

impl Rig {
    /// As on the command line.
    pub fn name(self) -> &'static str {
        ["cylinder", "driven", "spring", "foil", "flame"][self as usize]
    }

    /// The Reynolds number first.
    pub fn parameters(self) -> &'static [Parameter] {
        [CYLINDER, MOVING, MOVING, FOIL, FLAME][self as usize]
    }

    /// The camera's grid.
    pub fn grid(self) -> Grid {
        Grid { rows: 64, columns: if matches!(self, Self::Spring | Self::Flame) { 64 } else { 128 } }
    }

    /// Seconds between frames.
    pub fn dt(self) -> f64 {
        if self == Self::Flame { 1e-3 } else { 2.5e-3 }
    }

    /// The zenoh key that its frames are sent on unless another is given.
    pub fn key(self) -> &'static str {
        if self == Self::Flame { "rig/camera" } else { "rig/piv" }
    }

    /// Every combination of the `given` values and, for the other parameters, of `otherwise`.
    pub fn points(
        self,
        given: &[(String, Vec<f32>)],
        otherwise: impl Fn(&'static Parameter) -> &'static [f32],
    ) -> Result<Vec<Point>> {
        let (rig, known) = (self.name(), self.parameters());
        if let Some((name, _)) = given.iter().find(|(name, _)| known.iter().all(|known| known.name != name)) {
            let known: Vec<_> = known.iter().map(|parameter| parameter.name).collect();
            bail!("the {rig} rig has no `{name}`, only {}", known.join(" and "));
        }
        let mut points = vec![Point::new()];
        for parameter @ Parameter { name, range, .. } in known {
            let mut values: Vec<_> = given.iter().filter(|given| given.0 == *name).flat_map(|given| &given.1).collect();
            if values.is_empty() {
                values.extend(otherwise(parameter));
            }
            values.sort_by(|a, b| a.total_cmp(b));
            values.dedup();
            if let Some(value) = values.iter().find(|value| !range.contains(value)) {
                bail!("`{name}` is {value}, but the {rig} rig runs from {} to {}", range.start(), range.end());
            } else if points.len() * values.len() > MAX_POINTS {
                bail!("the sweep exceeds the limit of {MAX_POINTS} operating points");
            }
            let with = |point: &Point, value| point.clone().into_iter().chain([((*name).to_owned(), value)]).collect();
            points = points.iter().flat_map(|point| values.iter().map(|&&value| with(point, value))).collect();
        }
        Ok(points)
    }

    /// A point in words, such as `re=450_angle=26`.
    pub fn label(self, point: &Point) -> String {
        let parts = self.parameters().iter().map(|Parameter { name, .. }| format!("{name}={}", point[*name]));
        parts.collect::<Vec<_>>().join("_")
    }

    pub(super) fn scale(self) -> Scale {
        let (metres, steps_per_frame) = if self == Self::Flame { (0.375e-3, 16) } else { (0.5e-3, 24) };
        Scale { metres, seconds: self.dt() / steps_per_frame as f64, steps_per_frame }
    }

    /// Cells between the camera's points, and from the body's middle back to the first of them.
    pub(super) fn framing(self) -> (f32, f32) {
        match self {
            Self::Cylinder | Self::Driven => (1.25, 1.5 * DIAMETER),
            Self::Foil => (1.25, 1.75 * DIAMETER),
            Self::Spring => (1.5, DIAMETER),
            Self::Flame => (1.5, -DIAMETER),
        }
    }

    pub(super) fn body(self, point: &Point) -> (Shape, Motion) {
        let (circle, frequency) =
            (Shape::Circle { diameter: DIAMETER }, || f64::from(point["freq"]) * self.scale().seconds);
        match self {
            Self::Cylinder | Self::Flame => (circle, Motion::Fixed),
            Self::Driven => (circle, Motion::Driven { amplitude: 0.25 * f64::from(DIAMETER), frequency: frequency() }),
            Self::Spring => (circle, Motion::Spring { mass: 5.0, frequency: frequency(), damping: 0.01 }),
            Self::Foil => (
                Shape::Foil { chord: 2.5 * DIAMETER, thickness: 0.18, angle: point["angle"].to_radians() },
                Motion::Fixed,
            ),
        }
    }
}

/// What a cell and a step of the lattice stand for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scale {
    pub metres: f64,
    pub seconds: f64,
    pub steps_per_frame: usize,
}

impl Scale {
    /// One cell a step, in m/s.
    pub fn speed(self) -> f32 {
        (self.metres / self.seconds) as f32
    }

    /// Air's, in cells² a step.
    pub fn viscosity(self) -> f32 {
        (AIR_VISCOSITY * self.seconds / self.metres.powi(2)) as f32
    }
}
