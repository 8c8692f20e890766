//! RealPDEBench's five scenarios.

use super::Task;
use crate::frame::{Grid, SIMULATED_COMBUSTION};

/// A scenario, which fixes what a checkpoint does not say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Preset {
    /// A fixed cylinder.
    Cylinder,
    /// A driven cylinder; takes the Reynolds number and the driving frequency too.
    ControlledCylinder,
    /// A spring-mounted cylinder.
    Fsi,
    /// A foil at an angle.
    Foil,
    /// A flame's OH* intensity, beside 15 simulated fields.
    Combustion,
}

impl Preset {
    /// The scenario's frames, grid, channels and stated time step.
    pub fn task(self) -> Task {
        let names = |names: &str| names.split(' ').map(str::to_owned).collect::<Vec<_>>();
        let flow = Task {
            steady: false,
            window: 20,
            horizon: 20,
            grid: Grid { rows: 64, columns: 128 },
            inputs: names("u v p"),
            outputs: names("u v p"),
            unmeasured: names("p"),
            dt: Some(2.5e-3),
            extent: None,
            units: Default::default(),
        };
        let square = Grid { rows: 64, columns: 64 };
        match self {
            Self::Cylinder | Self::Foil => flow,
            Self::ControlledCylinder => Task { window: 10, horizon: 10, inputs: names("u v p re freq"), ..flow },
            Self::Fsi => Task { grid: square, dt: Some(2e-3), ..flow },
            Self::Combustion => {
                let unmeasured = SIMULATED_COMBUSTION.map(str::to_owned).to_vec();
                let channels = [names("intensity"), unmeasured.clone()].concat();
                Task { grid: square, inputs: channels.clone(), outputs: channels, unmeasured, dt: Some(2.5e-4), ..flow }
            }
        }
    }
}
