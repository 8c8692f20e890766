//! What a file cannot tell: given by a flag, or asked for at the terminal. A unit is never guessed.

use std::io::{IsTerminal, Write};
use std::str::FromStr;

use clap::ValueEnum;

use crate::calibration::{Calibration, Length, Measured, Velocity, Window};
use crate::cli::options::parse_positive;
use crate::error::{Error, Result, bail};
use crate::formats::Trajectory;
use crate::model::Task;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Direction {
    Up,
    Down,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What a file cannot tell (asked for if needed)")]
pub(super) struct Answers {
    /// Frames a second.
    #[arg(long, value_name = "HZ", value_parser = parse_positive)]
    rate: Option<f64>,
    /// Of x and y: m, mm, px and so on.
    #[arg(long, value_name = "UNIT")]
    length_unit: Option<Length>,
    /// Of u and v: m/s, mm/s, px/frame and so on.
    #[arg(long, value_name = "UNIT")]
    velocity_unit: Option<Velocity>,
    /// The size of a pixel in the flow, in m.
    #[arg(long, value_name = "M", value_parser = parse_positive)]
    pixel_size: Option<f64>,
    /// The time between the two pulses, in s.
    #[arg(long, value_name = "SECONDS", value_parser = parse_positive)]
    pulse_separation: Option<f64>,
    /// Whether the files' y and v point the way of the model's (up), or the other way (down).
    #[arg(long, value_enum, ignore_case = true)]
    y_axis: Option<Direction>,
    /// Where the model's origin is, in the files' coordinates.
    #[arg(long, value_name = "X,Y", value_parser = parse_numbers::<2>, allow_hyphen_values = true)]
    origin: Option<[f64; 2]>,
    /// The places of the model's first and last column and row, in m from that origin.
    #[arg(long, value_name = "X0,X1,Y0,Y1", value_parser = parse_numbers::<4>, allow_hyphen_values = true)]
    window: Option<[f64; 4]>,
}

fn parse_numbers<const N: usize>(text: &str) -> Result<[f64; N], String> {
    let numbers: Option<Vec<f64>> =
        text.split(',').map(|word| word.trim().parse().ok().filter(|number: &f64| number.is_finite())).collect();
    numbers
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or_else(|| format!("expected {N} numbers with commas between them"))
}

/// Asks if there is somebody to ask, and otherwise collects the flags that are lacking.
struct Asker {
    at_terminal: bool,
    lacking: Vec<String>,
}

impl Asker {
    /// An empty answer is none.
    fn ask<T, E: ToString>(&self, question: &str, parse: impl Fn(&str) -> Result<T, E>) -> Option<T> {
        let mut lines = self.at_terminal.then(|| std::io::stdin().lines().map_while(Result::ok))?;
        loop {
            let _ = write!(std::io::stderr(), "{question}? ");
            match parse(lines.next().filter(|line| !line.trim().is_empty())?.trim()) {
                Ok(answer) => return Some(answer),
                Err(cause) => _ = writeln!(std::io::stderr(), "{}", cause.to_string()),
            }
        }
    }

    fn need<T, E: ToString>(
        &mut self,
        given: Option<T>,
        (flag, question): (&str, &str),
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let answer = given.or_else(|| self.ask(question, parse));
        self.lacking.extend(answer.is_none().then(|| format!("{flag}: {question}?")));
        answer
    }
}

impl Answers {
    /// Puts what the sample says, and the answers, into the calibration. Returns remarks.
    pub fn fill(&self, calibration: &mut Calibration, sample: &Trajectory, task: &Task) -> Result<Vec<String>> {
        let (found, mut asker) =
            (&sample.measured, Asker { at_terminal: std::io::stdin().is_terminal(), lacking: Vec::new() });
        let (length_unit, velocity_unit) =
            (self.length_unit.or(found.length_unit), self.velocity_unit.or(found.velocity_unit));
        let mut measured = Measured {
            length_unit,
            velocity_unit,
            pixel_size: self.pixel_size,
            pulse_separation: self.pulse_separation,
            ..found.clone()
        };
        let (is_piv, mut y_axis) =
            (sample.is_export() && sample.stream.has("u") && sample.grid.cells() > 1, self.y_axis);
        let needs_places = found.x.is_some() && (self.window.is_some() || is_piv && task.extent.is_some());
        if is_piv {
            let question = ("--velocity-unit", "What unit are u and v in (m/s, mm/s, px/frame, ...)");
            measured.velocity_unit = asker.need(velocity_unit, question, Velocity::from_str);
        }
        if needs_places {
            measured.length_unit = asker.need(
                length_unit,
                ("--length-unit", "What unit are x and y in (m, mm, px, ...)"),
                Length::from_str,
            );
        }
        let (in_pixels, per_pulse) = measured.velocity_unit.map(Velocity::needs).unwrap_or_default();
        if in_pixels || needs_places && measured.length_unit == Some(Length::PIXEL) {
            measured.pixel_size =
                asker.need(self.pixel_size, ("--pixel-size", "How large is a pixel in the flow, in m"), parse_positive);
        }
        if per_pulse {
            let question = ("--pulse-separation", "How long is it between the two pulses, in s");
            measured.pulse_separation = asker.need(self.pulse_separation, question, parse_positive);
        }
        // Such files are in the image's coordinates, or were in some version of their package.
        if is_piv && (found.length_unit.is_none_or(|unit| unit == Length::PIXEL) || sample.format == "PIVlab") {
            y_axis = asker.need(
                y_axis,
                ("--y-axis", "Do the files' y and v point as the model's do (up), or against them (down)"),
                |text| Direction::from_str(text, true),
            );
        }
        if !asker.lacking.is_empty() {
            return Err(Error::file(
                &sample.path,
                format!("does not tell all that is needed, so give\n  {}", asker.lacking.join("\n  ")),
            ));
        } else if self.window.is_some() && found.x.is_none() {
            bail!("`--window` needs a sample with coordinates");
        }

        let stored = sample.dt.map(|dt| (1e6 / dt).round() / 1e6);
        measured.rate =
            self.rate.or(stored).or_else(|| asker.ask("How many frames a second are measured", parse_positive));
        let unchecked = task.dt.filter(|_| measured.rate.is_none()).map(|dt| {
            format!("the frame rate is not known, so it cannot be checked against the model's {:.0} Hz; set `[measured] rate`", 1.0 / dt)
        });
        calibration.measured = measured;
        (calibration.axes.origin, calibration.axes.flip_y) =
            (self.origin.unwrap_or_default(), y_axis == Some(Direction::Down));
        calibration.window =
            self.window.map(|[x0, x1, y0, y1]| Window { x: Some([x0, x1]), y: Some([y0, y1]), ..Window::default() });
        Ok(Vec::from_iter(unchecked))
    }
}
