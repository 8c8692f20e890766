//! A loaded model, from physical units to physical units.

use candle_core::{Device, Module, Tensor};
use ndarray::{ArrayView4, ArrayViewMut4, Axis, s};

use super::{Model, Parameters, Scale, Spec, fuse};
use crate::error::{Error, Result, bail};
use crate::frame::Clip;
use crate::kernels::{Engine, Isa, vectorised};

/// Where the user wants a model to run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum DeviceChoice {
    /// A CUDA GPU if there is one, otherwise the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The first CUDA GPU.
    Cuda,
}

impl DeviceChoice {
    /// Opens the device.
    pub fn open(self) -> Result<Device> {
        match self {
            Self::Cpu => Ok(Device::Cpu),
            Self::Auto => Ok(Device::new_cuda(0).unwrap_or(Device::Cpu)),
            Self::Cuda if cfg!(feature = "cuda") => {
                Device::new_cuda(0).map_err(|cause| Error::Unavailable(format!("no CUDA GPU can be opened: {cause}")))
            }
            Self::Cuda => Err(Error::Unavailable(
                "this wakecast was built without CUDA: use `--device cpu`, or build with `--features cuda`".into(),
            )),
        }
    }
}

/// How a model is evaluated.
#[derive(Debug, Clone)]
pub enum Backend {
    /// The fused CPU path, on all threads of the current rayon pool.
    Fused(Isa),
    /// The plain candle network.
    Plain(Device),
}

impl Backend {
    /// The fastest way on `device`.
    pub fn fastest_on(device: Device) -> Self {
        if device.is_cpu() { Self::Fused(Isa::best()) } else { Self::Plain(device) }
    }

    /// This, or the plain network on the CPU if that is all that there is for such a model.
    pub fn suited_to(&self, spec: &Spec) -> Self {
        if matches!(self, Self::Fused(_)) && spec.blueprint().is_none() {
            Self::Plain(Device::Cpu)
        } else {
            self.clone()
        }
    }
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fused(isa) => write!(f, "cpu (fused, {}, {} threads)", isa.name(), rayon::current_num_threads()),
            Self::Plain(Device::Cpu) => write!(f, "cpu (plain candle)"),
            Self::Plain(_) => write!(f, "cuda (plain candle)"),
        }
    }
}

enum Network {
    Fused(Box<Engine>),
    Plain(Box<dyn Module + Send>, Device),
}

/// A model that is ready to forecast.
pub struct Forecaster {
    spec: Spec,
    network: Network,
    /// The network's input, normalised.
    window: Clip,
    /// For each input, the output that feeds it in later rounds.
    feedback: Vec<Option<usize>>,
}

impl Forecaster {
    /// Reads the weights, and reserves all memory that the fused path needs.
    pub fn new(model: &Model, backend: &Backend) -> Result<Self> {
        let spec = model.spec().clone();
        let network = match &backend.suited_to(&spec) {
            Backend::Fused(isa) => Network::Fused(Box::new(fuse::engine(model, *isa)?)),
            Backend::Plain(device) => Network::Plain(
                spec.architecture.family().network(&spec.task, &Parameters::stored(model, device)?)?,
                device.clone(),
            ),
        };
        let task = &spec.task;
        let feedback = task.inputs.iter().map(|input| task.outputs.iter().position(|output| output == input)).collect();
        Ok(Self { network, window: task.grid.clip(task.window, task.inputs.len()), feedback, spec })
    }

    /// The model's description.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Forecasts from `window`, in which missing values are NaN. `forecast` holds a whole number of
    /// horizons: in each further round the outputs feed back, and the other inputs are held.
    pub fn forecast(&mut self, window: ArrayView4<f32>, forecast: &mut Clip) -> Result<()> {
        let Spec { task, normaliser, .. } = &self.spec;
        let (leads, outputs, rows, columns) = forecast.dim();
        let fits = leads.is_multiple_of(task.horizon)
            && (outputs, rows, columns) == (task.outputs.len(), task.grid.rows, task.grid.columns);
        if window.dim() != self.window.dim() || !fits || !forecast.is_standard_layout() {
            bail!("the model cannot forecast {:?} from {:?}", forecast.dim(), window.dim());
        }
        for first in (0..leads).step_by(task.horizon) {
            for (time, mut frame) in (first..).zip(self.window.outer_iter_mut()) {
                for (input, mut plane) in frame.outer_iter_mut().enumerate() {
                    let physical = match (time.checked_sub(task.window), self.feedback[input]) {
                        (Some(lead), Some(output)) => forecast.slice(s![lead, output, .., ..]),
                        _ => window.slice(s![time.min(task.window - 1), input, .., ..]),
                    };
                    let physical = physical.as_standard_layout();
                    let (values, physical) =
                        plane.as_slice_mut().zip(physical.as_slice()).expect("both are contiguous");
                    vectorised!(self.spec.normalise_input(input, physical, values));
                }
            }
            let mut round = forecast.slice_mut(s![first..first + task.horizon, .., .., ..]);
            self.network.forward(&self.window, round.view_mut())?;
            for mut frame in round.outer_iter_mut() {
                for (mut plane, scale) in frame.axis_iter_mut(Axis(0)).zip(&normaliser.outputs) {
                    let (values, Scale { mean, deviation }) =
                        (plane.as_slice_mut().expect("clips are contiguous"), *scale);
                    vectorised!(for value in values {
                        *value = *value * deviation + mean;
                    });
                }
            }
        }
        Ok(())
    }
}

impl Network {
    fn forward(&mut self, window: &Clip, forecast: ArrayViewMut4<f32>) -> Result<()> {
        let (values, forecast) = window.as_slice().zip(forecast.into_slice()).expect("clips are contiguous");
        match self {
            Self::Fused(engine) => engine.run(values, forecast),
            Self::Plain(network, device) => {
                let window = Tensor::from_slice(values, window.shape(), device)?;
                forecast.copy_from_slice(&network.forward(&window.unsqueeze(0)?)?.flatten_all()?.to_vec1()?);
            }
        }
        Ok(())
    }
}
