//! Options that several commands share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;

use super::show::note;
use crate::error::{Error, Result, bail};
use crate::formats::{self, Part, Trajectory};
use crate::kernels::{Isa, Precision};
use crate::model::{Backend, DeviceChoice, Forecaster, Model};
use crate::network::Endpoints;
use crate::send::Destination;

/// In frames a second.
pub(super) const SLOWEST_RATE: f64 = 1e-3;

/// Where and how a model runs.
#[derive(Args)]
#[command(next_help_heading = "Where the model runs")]
pub(super) struct Compute {
    /// The device.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    device: DeviceChoice,
    /// Run the plain candle network on the CPU too, in place of the fused path.
    #[arg(long)]
    plain: bool,
    /// Vector instructions for the fused path: avx512, avx2, neon or scalar [default: the fastest].
    #[arg(long, conflicts_with = "plain")]
    isa: Option<Isa>,
}

impl Compute {
    pub fn backend(&self) -> Result<Backend> {
        match self.isa {
            Some(_) if self.device == DeviceChoice::Cuda => bail!("`--isa` is for the CPU, not for `--device cuda`"),
            Some(isa) => Ok(Backend::Fused(isa, Precision::F32)),
            None if self.plain => self.device.open().map(Backend::Plain),
            None => self.device.open().map(Backend::fastest_on),
        }
    }

    /// Loads a model, and says where it runs.
    pub fn load(&self, model: &Model, path: &Path, precision: Precision) -> Result<Forecaster> {
        let backend = self.backend()?.for_model(model.spec(), precision)?;
        note(format!("running on {backend}"));
        Forecaster::audited(model, &backend).map_err(|error| error.about(path))
    }
}

/// The same, for a command that only forecasts. A rig file has its own `precision`.
#[derive(Args)]
pub(super) struct Forecasting {
    #[command(flatten)]
    pub compute: Compute,
    /// That of the weights and products. With bf16, the difference from f32 is measured on the data.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub precision: Precision,
}

impl Forecasting {
    pub fn load(&self, model: &Model, path: &Path) -> Result<Forecaster> {
        self.compute.load(model, path, self.precision)
    }
}

/// How stored data is taken.
#[derive(Args)]
#[command(next_help_heading = "Reading the data")]
pub(super) struct DataOptions {
    /// The value of a model input that the data lacks; may be repeated.
    #[arg(long = "constant", value_name = "NAME=VALUE", value_parser = parse_constant)]
    constants: Vec<(String, f32)>,
    /// Apply this calibration to measured data, in place of any that was stored with it.
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
    /// Take only this named run of the recordings or their exports; may be repeated.
    #[arg(long = "run", value_name = "NAME")]
    runs: Vec<String>,
    /// Take only the first N trajectories or samples.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    samples: Option<usize>,
    /// Keep every N-th row and column.
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1)]
    subsample: usize,
}

impl DataOptions {
    /// At least one trajectory.
    pub fn open(&self, paths: &[PathBuf], part: Part) -> Result<Vec<Trajectory>> {
        let calibration = self.calibration.as_deref().map(formats::read_calibration).transpose()?;
        let data = formats::open_all(paths, part, calibration.as_ref())?;
        let data: Vec<_> = data
            .into_iter()
            .filter_map(|data| data.subsampled(self.subsample).within(&self.runs))
            .take(self.samples.unwrap_or(usize::MAX))
            .collect();
        if data.is_empty() {
            bail!("none of the data belongs to a run named {:?}", self.runs);
        }
        Ok(data)
    }

    pub fn constants(&self) -> BTreeMap<String, f32> {
        self.constants.iter().cloned().collect()
    }
}

/// Where frames are sent, and how fast.
#[derive(Args)]
#[command(next_help_heading = "Sending")]
pub(super) struct Sending {
    /// Where the daemon listens, or a router [default: tcp/127.0.0.1:7447, or as in `--config`].
    #[arg(long, value_name = "ENDPOINT")]
    connect: Vec<String>,
    /// The zenoh key [default: rig/piv; for the virtual flame, rig/camera].
    #[arg(long)]
    key: Option<String>,
    /// A zenoh configuration file, for TLS and access control.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Send to this serial port instead.
    #[arg(long, value_name = "PORT", conflicts_with_all = ["connect", "key", "config"])]
    serial: Option<String>,
    /// Send to a `tcp` source at this address instead.
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["connect", "key", "config", "serial"])]
    tcp: Option<String>,
    /// The serial port's rate.
    #[arg(long, requires = "serial", default_value_t = 115_200)]
    baud: u32,
    /// Frames a second [default: as the frames' own times].
    #[arg(long, value_name = "HZ", value_parser = parse_rate)]
    pub rate: Option<f64>,
}

impl Sending {
    pub fn destination(&self, default_key: &str) -> Destination {
        let endpoints = Endpoints::towards(self.connect.clone(), self.config.clone());
        match (&self.serial, &self.tcp) {
            (Some(port), _) => Destination::Serial(vec![port.clone()], self.baud),
            (_, Some(address)) => Destination::Tcp(address.clone()),
            _ => Destination::Zenoh(endpoints, vec![self.key.as_deref().unwrap_or(default_key).to_owned()]),
        }
    }
}

/// The cells for `mvpe`.
#[derive(Args)]
pub(super) struct Probes {
    /// A probe for `mvpe`, counting from 0; may be repeated.
    #[arg(long = "probe", value_name = "ROW,COLUMN", value_parser = parse_cell)]
    pub cells: Vec<(usize, usize)>,
}

fn parse_cell(text: &str) -> Result<(usize, usize), &'static str> {
    let cell =
        text.split_once(',').and_then(|(row, column)| Some((row.trim().parse().ok()?, column.trim().parse().ok()?)));
    cell.ok_or("expected ROW,COLUMN, such as 32,80")
}

fn parse_constant(text: &str) -> Result<(String, f32), &'static str> {
    let constant =
        text.split_once('=').and_then(|(name, value)| Some((name.trim().to_owned(), value.trim().parse().ok()?)));
    constant.ok_or("expected NAME=VALUE, such as re=1781")
}

pub(super) fn parse_count(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or("expected a whole number from 1 up")
}

pub(super) fn parse_positive(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|value: &f64| value.is_normal() && *value > 0.0)
        .ok_or("expected a positive number, such as 0.5")
}

pub(super) fn parse_rate(text: &str) -> Result<f64, &'static str> {
    parse_positive(text).ok().filter(|&rate| rate >= SLOWEST_RATE).ok_or("expected a number from 0.001 up")
}

pub(super) fn parse_share(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|value| (0.0..=1.0).contains(value)).ok_or("expected a number from 0 to 1")
}

/// One name of a list that is typed with commas.
pub(super) fn parse_name(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}

/// Refuses an output that would replace one of the command's own inputs.
pub(super) fn protect_inputs<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    match output.canonicalize() {
        Ok(target) if inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == target)) => {
            Err(Error::file(output, "is an input of this command; write to another file"))
        }
        _ => Ok(()),
    }
}
