//! A stretch as one HDF5 file, with both clocks.

use std::path::Path;

use super::{Description, Stretch};
use crate::formats::recording::Recorded;
use crate::formats::{Extras, Hdf5Writer, Stream};
use crate::frame::Delivered;

pub(super) struct Hdf5Stretch {
    writer: Hdf5Writer,
    received: Vec<f64>,
}

impl Hdf5Stretch {
    pub fn create(
        path: &Path,
        Description { stream, names, constants, layout }: Description,
    ) -> rust_hdf5::Result<Self> {
        let stream = Stream { channels: names, ..stream.clone() };
        Ok(Self { writer: Hdf5Writer::create(path, &stream, constants, layout)?, received: Vec::new() })
    }
}

impl Stretch for Hdf5Stretch {
    fn append(&mut self, frame: &Delivered<Recorded>) -> Result<(), String> {
        self.received.push(frame.item.received as f64 / 1e9);
        self.writer.append(frame.number, &frame.item.message).map_err(|cause| cause.to_string())
    }

    fn finish(self: Box<Self>) -> Result<(), String> {
        let series = vec![("t_received", self.received, "s since 1970-01-01 UTC")];
        self.writer.finish(Extras { series, ..Extras::default() }).map_err(|cause| cause.to_string())
    }
}
