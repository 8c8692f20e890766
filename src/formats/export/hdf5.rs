//! A stretch as one HDF5 file, with both clocks.

use std::path::Path;

use super::{Description, Joined, Stretch};
use crate::calibration::VELOCITY;
use crate::formats::{Extras, Hdf5Writer, Stream};
use crate::frame::{Delivered, Extent};

pub(super) struct Hdf5Stretch {
    writer: Hdf5Writer,
    received: Vec<f64>,
    extras: Extras,
}

impl Hdf5Stretch {
    pub fn create(
        path: &Path,
        Description { stream, names, manifest, layout }: Description,
    ) -> rust_hdf5::Result<Self> {
        let mut stream = Stream { channels: names, ..stream.clone() };
        if let Some(unit) = stream.calibration.as_ref().and_then(|calibration| calibration.measured.velocity_unit) {
            for name in VELOCITY {
                stream.units.entry(name.into()).or_insert(unit.to_string());
            }
        }
        let unit = |name: &String| stream.units.get(name).map_or("unknown", String::as_str).to_owned();
        let sensors = stream.sensors.iter().map(|name| (name.clone(), Vec::new(), unit(name))).collect();
        let measured = stream
            .calibration
            .as_ref()
            .map(|calibration| &calibration.measured)
            .filter(|measured| measured.grid() == Some(layout.grid));
        let placement =
            measured.and_then(|measured| Some((Extent { x: measured.x?, y: measured.y? }, measured.length_unit?)));
        let extras =
            Extras { sensors, placement, run: manifest.run.as_ref().map(|run| run.name.clone()), ..Extras::default() };
        Ok(Self {
            writer: Hdf5Writer::create(path, &stream, &manifest.parameters(), layout)?,
            received: Vec::new(),
            extras,
        })
    }
}

impl Stretch for Hdf5Stretch {
    fn append(&mut self, frame: &Delivered<Joined>) -> Result<(), String> {
        let (recorded, sensors) = &frame.item;
        self.received.push(recorded.received as f64 / 1e9);
        self.extras.sensors.iter_mut().zip(sensors).for_each(|((_, values, _), &value)| values.push(value.into()));
        self.writer.append(frame.number, &recorded.message).map_err(|cause| cause.to_string())
    }

    fn finish(self: Box<Self>) -> Result<(), String> {
        let series = vec![("t_received", self.received, "s since 1970-01-01 UTC")];
        self.writer.finish(Extras { series, ..self.extras }).map_err(|cause| cause.to_string())
    }
}
