//! The first stop of every message, on its source's thread: count it, give it to the recorder, and
//! only then to the monitor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;
use crate::frame::Grid;
use crate::queue::{self, WhenFull};
use crate::record::{Entry, Inlet};
use crate::source::{Arrival, Sink};
use crate::wire::{BadMessage, Message};

/// What the run's loop gets from the source with this index.
pub(super) enum Input {
    /// With the values of any sensors that were stored with it.
    Frame(usize, Arc<Message>, Vec<f32>),
    Note(String),
    Bad(usize, BadMessage),
    End(Result<Vec<String>>),
}

/// Counted before any queue, so they are right even if one overflows.
#[derive(Default)]
pub(super) struct Tally {
    pub frames: AtomicU64,
    pub bad: AtomicU64,
}

pub(super) struct Intake {
    pub source: usize,
    pub channels: usize,
    /// Only the sources that feed the model have a set grid.
    pub grid: Option<Grid>,
    pub tally: Arc<Tally>,
    pub recorder: Option<Inlet>,
    pub inputs: queue::Sender<Input>,
    pub when_full: WhenFull,
}

impl Intake {
    pub fn into_sink(self) -> Sink {
        Box::new(move |arrival| match arrival {
            Arrival::Message(message) => self.take(Arc::new(message), Vec::new()),
            Arrival::Joined(message, sensors) => self.take(Arc::new(message), sensors),
            Arrival::Note(text) => self.inputs.send(Input::Note(text), 0, self.when_full),
            Arrival::Bad(cause) => self.refuse(cause),
            Arrival::End(outcome) => self.inputs.send(Input::End(outcome), 0, WhenFull::Wait),
        })
    }

    fn take(&self, message: Arc<Message>, sensors: Vec<f32>) {
        let fit = message.layout().fits(self.channels, self.grid);
        // A frame of the wrong shape is still a measurement, and the mistake may be the rig file's.
        if let Some(recorder) = &self.recorder {
            recorder.record(
                Entry::Frame { source: self.source, rejected: fit.is_err(), message: message.clone() },
                self.when_full,
            );
        }
        match fit {
            Ok(()) => {
                self.tally.frames.fetch_add(1, Ordering::Relaxed);
                let bytes = message.bytes().len();
                self.inputs.send(Input::Frame(self.source, message, sensors), bytes, self.when_full);
            }
            Err(cause) => self.refuse(cause),
        }
    }

    fn refuse(&self, cause: BadMessage) {
        self.tally.bad.fetch_add(1, Ordering::Relaxed);
        self.inputs.send(Input::Bad(self.source, cause), 0, self.when_full);
    }
}
