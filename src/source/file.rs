//! Stored data, as fast as the sink takes it.

use super::{Arrival, Link, Sink, Source};
use crate::error::{Error, Result};
use crate::formats::Trajectory;
use crate::threads::Background;

/// Reads trajectories one after another.
pub struct FileSource {
    _reader: Background,
}

impl FileSource {
    /// Starts reading.
    pub fn start(trajectories: Vec<Trajectory>, sink: Sink) -> Result<Self> {
        let reader = Background::spawn("file", move |stopped| {
            let hand_on = |item| {
                sink(Arrival::Stored(item));
                if stopped() { Err(Error::Interrupted) } else { Ok(()) }
            };
            let notes =
                trajectories.iter().map(|trajectory| trajectory.read_joined(hand_on)).collect::<Result<Vec<_>>>();
            sink(Arrival::End(notes.map(|notes| notes.concat())));
        })?;
        Ok(Self { _reader: reader })
    }
}

impl Source for FileSource {
    fn link(&mut self, _silent: bool) -> Link {
        Link::Up("the file is being read".into())
    }
}
