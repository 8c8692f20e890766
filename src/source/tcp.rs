//! Messages back to back on a TCP connection, as MATLAB and LabVIEW can send them.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use super::{Arrival, Link, Reported, Sink, Source};
use crate::error::{Error, Result};
use crate::threads::Background;
use crate::wire::{BadMessage, HEADER_BYTES, Layout, Message};

/// How long the thread waits before it looks for another sender, and whether it should stop.
const PAUSE: Duration = Duration::from_millis(20);

/// Listens on one address, to one sender at a time. A new one takes over once the old one pauses.
pub struct TcpSource {
    link: Reported,
    _reader: Background,
}

impl TcpSource {
    /// Starts listening.
    pub fn start(address: SocketAddr, sink: Sink) -> Result<Self> {
        let listener =
            TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let listener = listener.map_err(|cause| {
            Error::Unavailable(format!("cannot listen on {address}: {cause}; set `listen` to another"))
        })?;
        let nobody = Link::Down(format!("nothing is connected to {address}"));
        let link = Reported::new(nobody.clone());
        let shared = link.clone();
        let reader = Background::spawn("tcp", move |stopped| {
            let mut connection: Option<Connection> = None;
            while !stopped() {
                match connection.as_mut().map(|connection| connection.read(&sink)) {
                    Some(Progress::Flowing) => continue,
                    Some(Progress::Paused) => {}
                    Some(Progress::Over) => connection = None,
                    None => {
                        shared.set(&nobody);
                        std::thread::sleep(PAUSE);
                    }
                }
                if let Ok((stream, peer)) = listener.accept()
                    && stream.set_nonblocking(false).and_then(|()| stream.set_read_timeout(Some(PAUSE))).is_ok()
                {
                    shared.set(&Link::Up(format!("{peer} is connected, but sends nothing")));
                    connection
                        .replace(Connection { stream, bytes: Vec::new(), layout: None })
                        .inspect(|old| old.report_rest(&sink));
                }
            }
        })?;
        Ok(Self { link, _reader: reader })
    }
}

enum Progress {
    Flowing,
    Paused,
    Over,
}

struct Connection {
    stream: TcpStream,
    /// The message so far, and its layout once the header is whole.
    bytes: Vec<u8>,
    layout: Option<Layout>,
}

impl Connection {
    fn read(&mut self, sink: &Sink) -> Progress {
        let wanted = self.layout.map_or(HEADER_BYTES, Layout::message_bytes);
        let lacking = wanted - self.bytes.len();
        self.bytes.reserve_exact(lacking);
        match (&self.stream).take(lacking as u64).read_to_end(&mut self.bytes) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                return Progress::Paused;
            }
            _ if self.bytes.len() < wanted => {
                self.report_rest(sink);
                return Progress::Over;
            }
            _ => {}
        }
        if self.layout.take().is_some() {
            sink(Message::parse(std::mem::take(&mut self.bytes)).into());
            return Progress::Flowing;
        }
        match Layout::of_header(&self.bytes) {
            Ok(layout) => self.layout = Some(layout),
            // There is no telling where the next message begins.
            Err(cause) => {
                sink(Arrival::Bad(cause));
                return Progress::Over;
            }
        }
        Progress::Flowing
    }

    fn report_rest(&self, sink: &Sink) {
        match (self.layout, self.bytes.len()) {
            (_, 0) => {}
            (Some(layout), length) => sink(Arrival::Bad(BadMessage::Length { layout, found: length - HEADER_BYTES })),
            (None, length) => sink(Arrival::Bad(BadMessage::TooShort(length))),
        }
    }
}

impl Source for TcpSource {
    fn link(&mut self, _silent: bool) -> Link {
        self.link.get()
    }
}
