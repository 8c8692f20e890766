//! Multiphysics Bench's six problems (arXiv 2505.17575).

use crate::frame::{Extent, Grid};

/// One of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in the paper")]
pub enum Problem {
    ElectroThermal,
    ThermoFluid,
    ElectroFluid,
    Mhd,
    AcousticStructure,
    Elder,
}

/// The constants of the electro-fluid problem, in SI units.
pub mod electro_fluid {
    /// Of the square.
    pub const SIDE: f64 = 1.28e-3;
}

/// The constants of the Elder problem, in SI units.
pub mod elder {
    /// Width and height.
    pub const SIZE: [f64; 2] = [300.0, 150.0];
    /// The fluid's share of the volume.
    pub const POROSITY: f64 = 0.1;
    /// Of the solute, in the pores.
    pub const DIFFUSIVITY: f64 = 3.56e-6;
    /// The Darcy velocity at which brine sinks: permeability (500 mD), its excess density and g, over the viscosity.
    pub const SINKING: f64 = 4.935e-13 * 200.0 * 9.81 / 1e-3;
    /// Of 365 days.
    pub const YEAR: f64 = 365.0 * 86_400.0;
    /// Between two frames.
    pub const STEP: f64 = 2.0 * YEAR;
}

impl Problem {
    pub(super) const ALL: [Self; 6] =
        [Self::ElectroThermal, Self::ThermoFluid, Self::ElectroFluid, Self::Mhd, Self::AcousticStructure, Self::Elder];

    /// That of its folder.
    pub fn name(self) -> &'static str {
        ["TE_heat", "NS_heat", "E_flow", "MHD", "VA", "Elder"][self as usize]
    }

    /// The folders in it. The first is what is given.
    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::ElectroThermal => &["mater", "Ez", "T"],
            Self::ThermoFluid => &["Q_heat", "u_u", "u_v", "T"],
            Self::ElectroFluid => &["kappa", "ec_V", "u_flow", "v_flow"],
            Self::Mhd => &["Br", "Jx", "Jy", "Jz", "u_u", "u_v"],
            Self::AcousticStructure => &["rho_water", "p_t", "Sxx", "Sxy", "Syy", "x_u", "x_v"],
            Self::Elder => &["S_c", "u_u", "u_v", "c_flow"],
        }
    }

    pub(super) fn is_complex(self, field: &str) -> bool {
        field == "Ez" || self == Self::AcousticStructure && field != self.fields()[0]
    }

    /// A complex field makes two.
    pub fn channels(self) -> Vec<String> {
        let parts = |field: &'static str| {
            if self.is_complex(field) { &["_re", "_im"][..] } else { &[""] }
                .iter()
                .map(move |part| format!("{field}{part}"))
        };
        self.fields().iter().copied().flat_map(parts).collect()
    }

    /// In a sample. A steady problem has one.
    pub fn frames(self) -> usize {
        if self == Self::Elder { 11 } else { 1 }
    }

    /// Where the cells' centres lie, for the problems that can be simulated here.
    pub fn extent(self, grid: Grid) -> Option<Extent> {
        let [width, height] = match self {
            Self::ElectroFluid => [electro_fluid::SIDE; 2],
            Self::Elder => elder::SIZE,
            _ => return None,
        };
        let ends = |length: f64, cells: usize| [-0.5, 0.5].map(|side| side * length * (1.0 - 1.0 / cells as f64));
        Some(Extent { x: ends(width, grid.columns), y: ends(height, grid.rows) })
    }
}
