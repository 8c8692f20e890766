//! Sending frames as a rig does: over zenoh, TCP or a serial port, each when it is due.

use std::io::Write;
use std::time::{Duration, Instant};

use serialport::SerialPort;
use zenoh::pubsub::Publisher;
use zenoh::qos::CongestionControl;
use zenoh::{Session, Wait};

use crate::error::{Error, Result};
use crate::network::{Endpoints, check_key, unavailable};
use crate::source::open_port;
use crate::wire::{Message, serial};

/// How long to wait for somebody to receive.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where frames go. Each key or port is one source's.
#[derive(Debug, Clone)]
pub enum Destination {
    /// Through these endpoints, on these keys.
    Zenoh(Endpoints, Vec<String>),
    /// To these ports, at this baud rate.
    Serial(Vec<String>, u32),
    /// To a `tcp` source at this address.
    Tcp(String),
}

/// An open destination.
pub struct Transmitter<'a> {
    link: Link,
    stopped: &'a dyn Fn() -> bool,
}

enum Link {
    Zenoh { session: Session, place: String, publishers: Vec<Publisher<'static>> },
    Serial(Vec<(String, Box<dyn SerialPort>)>),
    Tcp(std::net::TcpStream),
}

impl<'a> Transmitter<'a> {
    /// Opens the ports, or connects and waits for a subscriber to the first key.
    pub fn open(destination: &Destination, stopped: &'a dyn Fn() -> bool) -> Result<Self> {
        let link = match destination {
            Destination::Zenoh(endpoints, keys) => {
                keys.iter().try_for_each(|key| check_key(key))?;
                let session = endpoints.open()?;
                let declare = |key: &String| {
                    session.declare_publisher(key.clone()).congestion_control(CongestionControl::Block).wait()
                };
                let publishers = keys.iter().map(declare).collect::<Result<_, _>>().map_err(unavailable)?;
                let place = if endpoints.connect.is_empty() {
                    "the configured endpoints".into()
                } else {
                    endpoints.connect.join(", ")
                };
                Link::Zenoh { session, place, publishers }
            }
            Destination::Tcp(address) => Link::Tcp(
                std::net::TcpStream::connect(address)
                    .and_then(|stream| stream.set_write_timeout(Some(PATIENCE)).map(|()| stream))
                    .map_err(|cause| {
                        Error::Unavailable(format!(
                            "{address}: {cause}; is `wakecast run` running, with a `tcp` source there?"
                        ))
                    })?,
            ),
            Destination::Serial(paths, baud) => {
                let open = |path: &String| Ok((path.clone(), open_port(path, *baud, PATIENCE)?));
                Link::Serial(paths.iter().map(open).collect::<Result<_>>()?)
            }
        };
        let transmitter = Self { link, stopped };
        transmitter.await_subscriber().map(|()| transmitter)
    }

    /// Sends a message of the source with this index, unless that has no key or port.
    pub fn send(&mut self, source: usize, message: Message) -> Result<()> {
        self.await_subscriber()?;
        match &mut self.link {
            Link::Zenoh { publishers, .. } => publishers
                .get(source)
                .map_or(Ok(()), |publisher| publisher.put(message.into_bytes()).wait().map_err(unavailable)),
            Link::Tcp(stream) if source == 0 => stream
                .write_all(message.bytes())
                .map_err(|cause| Error::Unavailable(format!("the TCP connection has ended: {cause}"))),
            Link::Tcp(_) => Ok(()),
            Link::Serial(ports) => ports.get_mut(source).map_or(Ok(()), |(path, port)| {
                port.write_all(&serial::packet(&message)).map_err(|cause| port_failed(path, &cause))
            }),
        }
    }

    /// Without this, the last frames are lost.
    pub fn close(self) -> Result<()> {
        match self.link {
            Link::Tcp(_) => Ok(()),
            Link::Zenoh { session, .. } => session.close().wait().map_err(unavailable),
            Link::Serial(ports) => ports
                .into_iter()
                .try_for_each(|(path, mut port)| port.flush().map_err(|cause| port_failed(&path, &cause))),
        }
    }

    /// zenoh discards what nobody subscribes to, and does not say so.
    fn await_subscriber(&self) -> Result<()> {
        let Link::Zenoh { place, publishers, .. } = &self.link else { return Ok(()) };
        let start = Instant::now();
        while !publishers[0].matching_status().wait().map_err(unavailable)?.matching() {
            if (self.stopped)() {
                return Err(Error::Interrupted);
            } else if start.elapsed() > PATIENCE {
                let key = publishers[0].key_expr();
                let cause =
                    format!("nothing at {place} subscribes to \"{key}\"; is `wakecast run` running, with that key?");
                return Err(Error::Unavailable(cause));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

fn port_failed(path: &str, cause: &std::io::Error) -> Error {
    Error::Unavailable(format!("serial port {path}: {cause}"))
}

/// A rig's clock, which starts at its first tick.
pub struct Pacer {
    rate: f64,
    started: Option<Instant>,
    /// The ticks so far.
    pub ticks: usize,
}

impl Pacer {
    /// For `rate` ticks a second.
    pub fn new(rate: f64) -> Self {
        Self { rate, started: None, ticks: 0 }
    }

    /// Waits for the next tick, and returns the time at which it was due.
    pub fn tick(&mut self) -> Duration {
        let due = Duration::from_secs_f64(self.ticks as f64 / self.rate);
        std::thread::sleep(due.saturating_sub(self.started.get_or_insert_with(Instant::now).elapsed()));
        self.ticks += 1;
        due
    }

    /// Since the first tick.
    pub fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |start| start.elapsed())
    }
}
