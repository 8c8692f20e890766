//! Where frames come from. Each source runs on threads of its own, and hands what it gets to a
//! [`Sink`], which must not keep a live source waiting.

mod file;
mod folder;
mod serial;
mod tcp;
mod zenoh;

use std::sync::{Arc, Mutex, PoisonError};

pub use self::zenoh::ZenohSource;
use crate::error::Result;
use crate::formats::Stored;
use crate::wire::{BadMessage, Message};
pub use file::FileSource;
pub use folder::{FolderSource, Following};
pub use serial::{SerialSource, open_port};
pub use tcp::TcpSource;

/// What a source hands on.
pub enum Arrival {
    /// A well-formed message.
    Message(Message),
    /// A stored one, or a stored command.
    Stored(Stored),
    /// Something that a user should know.
    Note(String),
    /// A message that is not well-formed.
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

/// A link's state, as a source's thread tells it to others.
#[derive(Clone)]
struct Reported(Arc<Mutex<Link>>);

impl Reported {
    fn new(link: Link) -> Self {
        Self(Arc::new(Mutex::new(link)))
    }

    fn set(&self, link: &Link) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone_from(link);
    }

    fn get(&self) -> Link {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// A running source. Dropping it stops it; nothing reaches the sink afterwards.
pub trait Source {
    /// Looks at the other end. Called a few times a second; `silent` says that no message arrives.
    fn link(&mut self, silent: bool) -> Link;

    /// Frames that it knows of and has not handed on yet.
    fn waiting(&self) -> u64 {
        0
    }

    /// Asks it to hand those on without delay. Returns whether it will, and then send its end.
    fn wind_down(&self) -> bool {
        false
    }
}
