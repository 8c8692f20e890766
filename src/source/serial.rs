//! Messages from a serial port, which is reopened by its path whenever it goes away.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serialport::SerialPort;

use super::{Link, Sink, Source};
use crate::error::{Error, Result};
use crate::threads::Background;
use crate::wire::serial::Deframer;

/// How long a read waits before the thread looks whether it should stop.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
/// After a hang-up every call fails at once, so trying again without a pause would take a core.
const REOPEN_PAUSE: Duration = Duration::from_millis(100);

/// Opens a port, or says why it cannot.
pub fn open_port(path: &str, baud: u32, timeout: Duration) -> Result<Box<dyn SerialPort>> {
    serialport::new(path, baud).timeout(timeout).open().map_err(|cause| {
        let hint = match cause.kind() {
            serialport::ErrorKind::Io(ErrorKind::PermissionDenied) => "; on Linux, join the group `dialout`",
            serialport::ErrorKind::NoDevice => "; is another program using it?",
            _ => "",
        };
        Error::Unavailable(format!("serial port {path} cannot be opened: {cause}{hint}"))
    })
}

/// Reads one port.
pub struct SerialSource {
    link: Arc<Mutex<Link>>,
    _reader: Background,
}

impl SerialSource {
    /// Opens the port, which has to be there at the start.
    pub fn start(path: String, baud: u32, sink: Sink) -> Result<Self> {
        let mut opened = Ok(open_port(&path, baud, READ_TIMEOUT)?);
        let quiet = Link::Up(format!("serial port {path} is open, but nothing arrives"));
        let link = Arc::new(Mutex::new(quiet.clone()));
        let shared = link.clone();
        let reader = Background::spawn("serial", move |stopped| {
            let report = |link: &Link| shared.lock().unwrap_or_else(PoisonError::into_inner).clone_from(link);
            let garbled = Link::Garbled(format!(
                "bytes arrive on serial port {path}, but no whole message; check `baud` ({baud}), and that the sender ends each with a zero byte"
            ));
            while !stopped() {
                if let Ok(port) = opened {
                    report(&quiet);
                    read_until_hang_up(port, &sink, stopped, |unfinished| {
                        report(if unfinished { &garbled } else { &quiet })
                    });
                    report(&Link::Down(format!("serial port {path} is unplugged")));
                }
                std::thread::sleep(REOPEN_PAUSE);
                opened = open_port(&path, baud, READ_TIMEOUT);
            }
        })?;
        Ok(Self { link, _reader: reader })
    }
}

/// After each read, `progress` is told whether the bytes ended inside a packet.
fn read_until_hang_up(mut port: Box<dyn SerialPort>, sink: &Sink, stopped: &dyn Fn() -> bool, progress: impl Fn(bool)) {
    let (mut deframer, mut bytes) = (Deframer::default(), vec![0; 1 << 16]);
    while !stopped() {
        match port.read(&mut bytes) {
            Ok(count @ 1..) => {
                deframer.feed(&bytes[..count], |outcome| sink(outcome.into()));
                progress(bytes[count - 1] != 0);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            Ok(0) | Err(_) => return,
        }
    }
}

impl Source for SerialSource {
    fn link(&mut self, _silent: bool) -> Link {
        self.link.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
