//! Where frames come from. Each source runs on threads of its own, and hands what it gets to a
//! [`Sink`], which must not keep a live source waiting.

mod file;
mod serial;
mod zenoh;

pub use self::zenoh::ZenohSource;
use crate::error::Result;
use crate::wire::{BadMessage, Message};
pub use file::FileSource;
pub use serial::{SerialSource, open_port};

/// What a source hands on.
pub enum Arrival {
    /// A well-formed message.
    Message(Message),
    /// One that is not.
    Bad(BadMessage),
    /// Stored data is at its end, with notes on what was passed over, or with what stopped it.
    End(Result<Vec<String>>),
}

impl From<Result<Message, BadMessage>> for Arrival {
    fn from(outcome: Result<Message, BadMessage>) -> Self {
        outcome.map_or_else(Self::Bad, Self::Message)
    }
}

/// Takes a source's arrivals.
pub type Sink = Box<dyn Fn(Arrival) + Send + Sync>;

/// What a source knows of the other end, which explains a silence.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Link {
    /// Nothing is connected.
    Down(String),
    /// Something is connected.
    Up(String),
    /// Bytes arrive, and make no message.
    Garbled(String),
}

/// A running source. Dropping it stops it; nothing reaches the sink afterwards.
pub trait Source {
    /// Looks at the other end. Called a few times a second; `silent` says that no message arrives.
    fn link(&mut self, silent: bool) -> Link;
}
