//! Lines of numbers, as sensors print them on a serial port.

use super::{BadMessage, Layout, Message, SampleType};
use crate::frame::Grid;

const MAX_LINE_BYTES: usize = 4096;
/// A board that has just been opened may greet with this many lines.
const BANNER_LINES: usize = 20;

/// A column that tells when, and not what.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Clock {
    /// The frame number.
    Counter,
    /// The time, in units of this many seconds.
    Time(f64),
}

impl Clock {
    /// What a column of this name is, if it is a clock.
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "frame" | "counter" => Some(Self::Counter),
            "time" | "time_s" | "t_s" => Some(Self::Time(1.0)),
            "time_ms" | "t_ms" => Some(Self::Time(1e-3)),
            "time_us" | "t_us" => Some(Self::Time(1e-6)),
            _ if name == "t" => Some(Self::Time(1.0)),
            _ => None,
        }
    }
}

/// What each line holds.
#[derive(Debug, Clone)]
pub struct LineFormat {
    /// Each column's name. One called `_` is passed over.
    pub columns: Vec<String>,
    /// The grid that the readings fill, row by row and with the channels of a cell together.
    pub grid: Grid,
}

impl LineFormat {
    /// The names of the columns that are readings.
    pub fn readings(&self) -> Vec<String> {
        self.columns.iter().filter(|name| *name != "_" && Clock::named(name).is_none()).cloned().collect()
    }

    /// Whether it has a counter, and a time.
    pub fn clocks(&self) -> (bool, bool) {
        let clocks = || self.columns.iter().filter_map(|name| Clock::named(name));
        (clocks().any(|clock| clock == Clock::Counter), clocks().any(|clock| clock != Clock::Counter))
    }

    /// A line without a counter gets `number`.
    fn parse(&self, line: &[u8], mut number: i64) -> Result<Message, String> {
        let line = str::from_utf8(line).map_err(|_| "it is not text; check `baud`")?;
        // Beside semicolons, a comma is a decimal one.
        let plain = if line.contains(';') { line.replace(',', ".") } else { line.to_owned() };
        // A label, as the Arduino's plotter takes it, is passed over.
        let words = plain.split([',', ';', ' ', '\t']).map(|word| word.rsplit([':', '=']).next().unwrap_or(word));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let shown = || line.chars().take(60).collect::<String>();
        if words.len() != self.columns.len() {
            return Err(format!(
                "{:?} has {} fields, but `columns` names {}",
                shown(),
                words.len(),
                self.columns.len()
            ));
        }
        let labels = plain.split([',', ';', ' ', '\t']).filter_map(|word| Some(word.rsplit_once([':', '='])?.0));
        let places = labels.filter_map(|label| self.columns.iter().position(|name| name.eq_ignore_ascii_case(label)));
        if !places.is_sorted() {
            return Err(format!("the labels in {:?} are not in the order of `columns`", shown()));
        }
        let (mut time, mut readings) = (f64::NAN, Vec::new());
        for (word, name) in words.into_iter().zip(&self.columns).filter(|(_, name)| *name != "_") {
            let wrong = || format!("in {:?}, `{name}` is no number", shown());
            // An Arduino prints `ovf` for what is too large.
            let value = || if word == "ovf" { Ok(f64::NAN) } else { word.parse::<f64>().map_err(|_| wrong()) };
            match Clock::named(name) {
                Some(Clock::Counter) => number = word.parse().map_err(|_| wrong())?,
                Some(Clock::Time(seconds)) => time = value()? * seconds,
                None => readings.push(value()?),
            }
        }
        let layout = Layout { sample: SampleType::F64, channels: readings.len() / self.grid.cells(), grid: self.grid };
        let mut message = Message::zeroed(layout, number, time).map_err(|cause| cause.to_string())?;
        message.set_channels(0, bytemuck::cast_slice(&readings));
        Ok(message)
    }
}

/// Finds the lines in the bytes of one opening of a port.
pub struct LineReader {
    format: LineFormat,
    pending: Vec<u8>,
    /// What is pending is not a whole line: the port may have been opened in its middle, or it is too long.
    fragment: bool,
    /// How many more unreadable lines would be a banner.
    banner: usize,
    /// The number of the next line, for lines without a counter.
    pub number: i64,
}

impl LineReader {
    /// The first line gets `number`.
    pub fn new(format: LineFormat, number: i64) -> Self {
        Self { format, pending: Vec::new(), fragment: true, banner: BANNER_LINES, number }
    }

    /// Takes bytes as they were read, and reports each line that they end, by CR, LF or both.
    pub fn feed(&mut self, bytes: &[u8], mut report: impl FnMut(Result<Message, BadMessage>)) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            self.pending.extend_from_slice(piece);
            let is_ended = piece.ends_with(b"\n") || piece.ends_with(b"\r");
            if self.pending.len() > MAX_LINE_BYTES {
                report(Err(BadMessage::Line(format!(
                    "it has not ended after {MAX_LINE_BYTES} bytes; check `baud`, and the line end"
                ))));
                self.fragment = !is_ended;
            } else if !is_ended {
                continue;
            } else if !std::mem::take(&mut self.fragment) && !self.pending.trim_ascii().is_empty() {
                report(self.line());
            }
            self.pending.clear();
        }
    }

    fn line(&mut self) -> Result<Message, BadMessage> {
        let outcome = self.format.parse(self.pending.trim_ascii(), self.number);
        if outcome.is_err() && self.banner > 0 {
            self.banner -= 1;
            return Err(BadMessage::Banner);
        }
        // A spoilt line is a lost frame.
        (self.banner, self.number) = (0, self.number + 1);
        outcome.map_err(BadMessage::Line)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn reader(columns: &str) -> LineReader {
        LineReader::new(
            LineFormat { columns: columns.split(',').map(Into::into).collect(), grid: Grid { rows: 1, columns: 1 } },
            0,
        )
    }

    /// Each line's number and readings, or that it is bad.
    fn read(columns: &str, pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Result<(i64, Vec<f32>), BadMessage>> {
        let (mut reader, mut lines) = (reader(columns), Vec::new());
        for piece in pieces {
            reader.feed(piece.as_ref(), |line| {
                lines.push(line.map(|line| (line.number(), line.field().into_iter().collect())))
            });
            assert!(reader.pending.len() <= MAX_LINE_BYTES);
        }
        lines
    }

    #[test]
    fn a_fragment_is_dropped_and_a_banner_and_noise_are_counted() {
        let lines = read(
            "frame,lift,_,drag",
            [
                &b"7,1.5,x,2\nHX711 ready\r\n8,1.5,ok,2\r9; -1,5; ok; 2\n\xff\xfe\n"[..],
                b"n:11 lift=3 - drag: 4e-1\r\n12,1",
            ],
        );
        assert_eq!(lines[..3], [Err(BadMessage::Banner), Ok((8, vec![1.5, 2.0])), Ok((9, vec![-1.5, 2.0]))]);
        assert!(matches!(&lines[3..], [Err(BadMessage::Line(cause)), Ok((11, _))] if cause.contains("baud")));
    }

    #[test]
    fn a_line_without_an_end_is_capped_and_a_spoilt_one_leaves_a_gap() {
        let lines = read("lift", ["\n1\n", &"9".repeat(5000), "9\n2\noops\n3\n"]);
        assert_eq!(
            lines.iter().map(|line| line.as_ref().ok().map(|line| line.0)).collect::<Vec<_>>(),
            [Some(0), None, Some(1), None, Some(3)]
        );
    }

    #[test]
    fn labels_in_another_order_make_a_bad_line() {
        let lines = read("lift,drag", ["\nlift:1 drag:2\ndrag:2 lift:1\n"]);
        assert!(matches!(&lines[..], [Ok(_), Err(BadMessage::Line(cause))] if cause.contains("order")));
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn lines_do_not_depend_on_how_the_bytes_are_cut(text in "([0-9., :;a\\xff]{0,9}[\r\n]{1,2}){0,30}", size in 1..20usize) {
            prop_assert_eq!(read("a,b", text.as_bytes().chunks(size)), read("a,b", [&text]));
        }
    }
}
