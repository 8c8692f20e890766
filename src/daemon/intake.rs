//! The first stop of every message, on its source's thread: count it, give it to the recorder, and
//! only then to the monitor.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use crate::control::{Command, Control};
use crate::error::Result;
use crate::event::{Encoded, Event};
use crate::formats::Stored;
use crate::frame::Grid;
use crate::queue::{self, WhenFull};
use crate::record::{Entry, Inlet};
use crate::source::{Arrival, Sink};
use crate::wire::{BadMessage, Message};

/// What the run's loop gets from the source with this index.
pub(super) enum Input {
    /// With the values of any sensors that were stored with it, and the time of its arrival.
    Frame(usize, Arc<Message>, Vec<f32>, Instant),
    /// With its event, which has been recorded.
    Command(Command, Arc<Encoded>),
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
    /// The latest message's number. Its lock gives the recorder and the loop the same order of messages and commands.
    pub latest: Mutex<Option<i64>>,
}

impl Intake {
    pub fn into_sink(self: Arc<Self>) -> Sink {
        Box::new(move |arrival| match arrival {
            Arrival::Message(message) => self.take(Arc::new(message), Vec::new()),
            Arrival::Stored(Stored::Frame(message, sensors)) => self.take(Arc::new(message), sensors),
            Arrival::Stored(Stored::Command(command)) => drop(self.command(command)),
            Arrival::Note(text) => self.inputs.send(Input::Note(text), 0, self.when_full),
            Arrival::Bad(cause) => self.refuse(cause),
            Arrival::End(outcome) => self.inputs.send(Input::End(outcome), 0, WhenFull::Wait),
        })
    }

    /// Puts a command after the messages so far. It is never dropped, and holds up no message.
    pub fn command(&self, command: Command) -> Control {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let control = Control { message: command.to_string(), command: command.clone(), frame: *latest };
        let event = Arc::new(Event::Control(control.clone()).encode());
        self.recorder.iter().for_each(|recorder| recorder.record(Entry::Event(event.clone()), WhenFull::Exceed));
        let bytes = event.json.len();
        self.inputs.send(Input::Command(command, event), bytes, WhenFull::Exceed);
        control
    }

    fn take(&self, message: Arc<Message>, sensors: Vec<f32>) {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        *latest = Some(message.number());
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
                self.inputs.send(Input::Frame(self.source, message, sensors, Instant::now()), bytes, self.when_full);
            }
            Err(cause) => self.refuse(cause),
        }
    }

    fn refuse(&self, cause: BadMessage) {
        self.tally.bad.fetch_add(1, Ordering::Relaxed);
        self.inputs.send(Input::Bad(self.source, cause), 0, self.when_full);
    }
}
