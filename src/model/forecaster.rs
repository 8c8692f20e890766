//! A loaded model, from physical units to physical units.

use std::time::{Duration, Instant};

use candle_core::{Device, Module, Tensor};
use ndarray::{ArrayView4, ArrayViewMut4, Axis, s};

use super::audit::{Audit, Rounding};
use super::folded::Folded;
use super::{Backend, Model, Parameters, Scale, Spec, fuse};
use crate::error::{Result, bail};
use crate::frame::Clip;
use crate::kernels::{Engine, Limit, Precision, vectorised};

enum Network {
    Fused(Box<Engine>),
    Candle(Box<dyn Module + Send>, Device),
}

/// A model that is ready to forecast.
pub struct Forecaster {
    spec: Spec,
    network: Network,
    /// The network's input, normalised.
    window: Clip,
    /// For each input, the output that feeds it in later rounds.
    feedback: Vec<Option<usize>>,
    audit: Audit,
}

impl Forecaster {
    /// Reads the weights, and reserves all memory that the fused path needs.
    pub fn new(model: &Model, backend: &Backend) -> Result<Self> {
        let spec = model.spec().clone();
        let network = match &backend.suited_to(&spec) {
            &Backend::Fused(isa, precision) => {
                let (geometry, network) = fuse::fold(model, precision)?;
                Network::Fused(Box::new(Engine::new(isa, precision, geometry, network)?))
            }
            Backend::Folded(device) => Network::folded(model, device)?,
            Backend::Plain(device) => Network::Candle(
                spec.architecture.family().network(&spec.task, &Parameters::stored(model, device)?)?,
                device.clone(),
            ),
        };
        let task = &spec.task;
        let feedback = task.inputs.iter().map(|input| task.outputs.iter().position(|output| output == input)).collect();
        Ok(Self {
            network,
            window: task.grid.clip(task.window, task.inputs.len()),
            feedback,
            spec,
            audit: Audit::default(),
        })
    }

    /// The same for real data: in bf16, some of the first windows are forecast in f32 too, for [`Self::rounding`].
    pub fn audited(model: &Model, backend: &Backend) -> Result<Self> {
        let mut forecaster = Self::new(model, backend)?;
        if let Backend::Fused(isa, Precision::Bf16) = backend.suited_to(model.spec()) {
            forecaster.audit = Audit::against(Self::new(model, &Backend::Fused(isa, Precision::F32))?);
        }
        Ok(forecaster)
    }

    /// What bf16 has changed in the windows that were compared, once there are any.
    pub fn rounding(&self) -> Option<Rounding> {
        self.audit.rounding()
    }

    /// Measures what this machine could do at best, if the network is on the fused path.
    pub fn limit(&self) -> Result<Option<Limit>> {
        match &self.network {
            Network::Fused(engine) => engine.limit().map(Some),
            Network::Candle(..) => Ok(None),
        }
    }

    /// The model's description.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Forecasts from `window`, in which missing values are NaN. `forecast` holds a whole number of
    /// horizons: in each further round the outputs feed back, and the other inputs are held.
    pub fn forecast(&mut self, window: ArrayView4<f32>, forecast: &mut Clip) -> Result<()> {
        self.run(window, forecast)?;
        self.audit.compare(window, forecast)
    }

    /// Runs twice on zeros, so that any fault shows and all memory is touched. Returns the second run's time.
    pub fn warm_up(&mut self, leads: usize) -> Result<Duration> {
        let (window, mut clip) =
            (Clip::zeros(self.window.dim()), self.spec.task.grid.clip(leads, self.spec.task.outputs.len()));
        self.run(window.view(), &mut clip)?;
        let start = Instant::now();
        self.run(window.view(), &mut clip).map(|()| start.elapsed())
    }

    fn run(&mut self, window: ArrayView4<f32>, forecast: &mut Clip) -> Result<()> {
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
    fn folded(model: &Model, device: &Device) -> Result<Self> {
        let (geometry, network) = fuse::fold(model, Precision::F32)?;
        #[cfg(feature = "cuda")]
        if device.is_cuda() {
            use crate::kernels::Graph;
            let (task, device) = (&model.spec().task, Graph::device()?);
            let shape = (1, task.window, task.inputs.len(), task.grid.rows, task.grid.columns);
            let input = Tensor::zeros(shape, candle_core::DType::F32, &device)?;
            let graph = Graph::capture(Box::new(Folded::new(geometry, network, &device)?), input)?;
            return Ok(Self::Candle(Box::new(graph), device));
        }
        Ok(Self::Candle(Box::new(Folded::new(geometry, network, device)?), device.clone()))
    }

    fn forward(&mut self, window: &Clip, forecast: ArrayViewMut4<f32>) -> Result<()> {
        let (values, forecast) = window.as_slice().zip(forecast.into_slice()).expect("clips are contiguous");
        match self {
            Self::Fused(engine) => engine.run(values, forecast),
            Self::Candle(network, device) => {
                let window = Tensor::from_slice(values, window.shape(), device)?;
                forecast.copy_from_slice(&network.forward(&window.unsqueeze(0)?)?.flatten_all()?.to_vec1()?);
            }
        }
        Ok(())
    }
}
