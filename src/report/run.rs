//! What a report says of one named run, or of the frames outside any.

use serde::Serialize;

use super::means::{Means, Sums};
use super::probes::Probes;
use super::spectrum::SEGMENT;
use super::tables::{Table, Tables, Text};
use crate::control::{Label, Point};
use crate::error::Result;
use crate::frame::{Channel, Scene};
use crate::monitor::{ByLead, Pool, Pooled};

/// While the recording is read.
pub(super) struct Gathered {
    pub label: Option<Label>,
    pub frames: u64,
    pub alerts: u64,
    pub scores: Pool,
    pub sums: Option<Sums>,
    pub probes: Probes,
}

/// What is the same for all runs of a recording.
pub(super) struct Setting<'a> {
    pub index: usize,
    pub name: &'a str,
    pub scene: &'a Scene,
    /// The channel of the spectra.
    pub probed: &'a Channel,
    /// Between frames.
    pub seconds: Option<f64>,
    /// The reference length over the reference speed.
    pub reference_seconds: Option<f64>,
}

/// One run's figures.
#[derive(Serialize)]
pub struct Run {
    /// Its name, with its recording's where that is needed.
    pub title: String,
    recording: usize,
    point: Point,
    /// Frames that reached the model.
    pub frames: u64,
    /// Alerts raised.
    pub alerts: u64,
    /// Over all of its windows.
    pub errors: Pooled,
    /// In Hz or, if the time step is unknown, in cycles a frame.
    pub shedding: Option<f64>,
    strouhal: Option<f64>,
    leads: ByLead,
    means: Option<Means>,
    probed: Channel,
    frequencies: Vec<f32>,
    spectra: Vec<Spectrum>,
}

#[derive(Serialize)]
struct Spectrum {
    cell: (usize, usize),
    density: Vec<f32>,
}

impl Gathered {
    pub fn new(label: Option<Label>, scene: &Scene) -> Self {
        let probes = Probes::new(&scene.probes, scene.grid);
        Self { label, frames: 0, alerts: 0, scores: Pool::default(), sums: None, probes }
    }

    pub fn name(&self) -> Option<&str> {
        self.label.as_ref().map(|label| label.name.as_str())
    }

    pub fn finish(mut self, title: String, setting: &Setting, tables: &mut Tables) -> Result<Run> {
        let (name, point) = self.label.map(|label| (label.name, label.point)).unwrap_or_default();
        let (names, seconds) = ([setting.name, &name], setting.seconds.unwrap_or(1.0));
        self.probes.end();
        let shedding = self.probes.welch.peak().map(|cycles| cycles / seconds);
        let strouhal = shedding.zip(setting.seconds.and(setting.reference_seconds)).map(|(hertz, time)| hertz * time);
        let (errors, leads) = (self.scores.overall(), self.scores.by_lead());
        tables.row(
            Table::Runs,
            names,
            (Text(&point.to_string()), self.frames, errors, shedding, strouhal, self.alerts),
        )?;
        for lead in 0..leads.model.len() {
            let all = [&leads.model, &leads.last_frame, &leads.window_mean, &leads.dmd, &leads.adapted];
            tables.row(Table::Leads, names, (lead + 1, all.map(|rmse| rmse.get(lead).copied().flatten())))?;
        }

        let frequencies: Vec<_> = (0..=SEGMENT / 2).map(|bin| (bin as f64 / SEGMENT as f64 / seconds) as f32).collect();
        let (mut spectra, columns) = (Vec::new(), setting.scene.grid.columns);
        for (cell, density) in self.probes.cells.iter().zip(self.probes.welch.densities()) {
            let Some(density) = density else { continue };
            let cell = (cell / columns, cell % columns);
            let density: Vec<_> = density.iter().map(|density| density * seconds as f32).collect();
            let mut bins = frequencies.iter().zip(&density);
            bins.try_for_each(|bin| tables.row(Table::Spectra, names, (Text(&setting.probed.name), cell, bin)))?;
            spectra.push(Spectrum { cell, density });
        }
        let means = self.sums.map(|sums| sums.into_means(setting.scene, tables, names)).transpose()?;
        let (recording, probed, frames, alerts) = (setting.index, setting.probed.clone(), self.frames, self.alerts);
        Ok(Run {
            title,
            recording,
            point,
            frames,
            alerts,
            errors,
            shedding,
            strouhal,
            leads,
            means,
            probed,
            frequencies,
            spectra,
        })
    }
}
