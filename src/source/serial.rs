//! Messages, or lines of text, from a serial port, which is reopened by its path whenever it goes away.

use std::io::ErrorKind;
use std::time::Duration;

use serialport::SerialPort;

use super::{Link, Reported, Sink, Source};
use crate::error::{Error, Result};
use crate::threads::Background;
use crate::wire::lines::{LineFormat, LineReader};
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
    link: Reported,
    _reader: Background,
}

impl SerialSource {
    /// Opens the port, which has to be there at the start. With `lines`, it carries text.
    pub fn start(path: String, baud: u32, lines: Option<LineFormat>, sink: Sink) -> Result<Self> {
        let mut opened = Ok(open_port(&path, baud, READ_TIMEOUT)?);
        let quiet = Link::Up(format!("serial port {path} is open, but nothing arrives"));
        let link = Reported::new(quiet.clone());
        let shared = link.clone();
        let reader = Background::spawn("serial", move |stopped| {
            let report = |link: &Link| shared.set(link);
            let advice = if lines.is_some() {
                "that each line has an end"
            } else {
                "that the sender ends each with a zero byte; for lines of text, give `columns`"
            };
            let garbled = Link::Garbled(format!(
                "bytes arrive on serial port {path}, but no whole message; check `baud` ({baud}), and {advice}"
            ));
            let mut number = 0;
            while !stopped() {
                if let Ok(port) = opened {
                    report(&quiet);
                    let (mut deframer, mut reader) =
                        (Deframer::default(), lines.clone().map(|format| LineReader::new(format, number)));
                    read_until_hang_up(port, stopped, |bytes| {
                        match &mut reader {
                            Some(reader) => reader.feed(bytes, |outcome| sink(outcome.into())),
                            None => deframer.feed(bytes, |outcome| sink(outcome.into())),
                        }
                        let ends: &[u8] = if reader.is_some() { b"\r\n" } else { b"\0" };
                        report(if bytes.last().is_some_and(|last| ends.contains(last)) { &quiet } else { &garbled });
                    });
                    // Lines are lost while it is unplugged, so no window may span that time.
                    number = reader.map_or(0, |reader| reader.number + 1);
                    report(&Link::Down(format!("serial port {path} is unplugged")));
                }
                std::thread::sleep(REOPEN_PAUSE);
                opened = open_port(&path, baud, READ_TIMEOUT);
            }
        })?;
        Ok(Self { link, _reader: reader })
    }
}

fn read_until_hang_up(mut port: Box<dyn SerialPort>, stopped: &dyn Fn() -> bool, mut take: impl FnMut(&[u8])) {
    let mut bytes = vec![0; 1 << 16];
    while !stopped() {
        match port.read(&mut bytes) {
            Ok(count @ 1..) => take(&bytes[..count]),
            Err(error)
                if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            Ok(0) | Err(_) => return,
        }
    }
}

impl Source for SerialSource {
    fn link(&mut self, _silent: bool) -> Link {
        self.link.get()
    }
}
