//! Where and how a model runs.

use candle_core::Device;

use super::Spec;
use crate::error::{Error, Result, bail};
use crate::kernels::{Isa, Precision};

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
    Fused(Isa, Precision),
    /// The candle network with its weights folded. On a GPU it is one captured graph.
    Folded(Device),
    /// The plain candle network.
    Plain(Device),
}

impl Backend {
    /// The fastest way on `device`.
    pub fn fastest_on(device: Device) -> Self {
        if device.is_cpu() { Self::Fused(Isa::best(), Precision::F32) } else { Self::Folded(device) }
    }

    /// The device.
    pub fn device(&self) -> Device {
        match self {
            Self::Fused(..) => Device::Cpu,
            Self::Folded(device) | Self::Plain(device) => device.clone(),
        }
    }

    /// This for such a model and in this precision, if it can be had.
    pub fn for_model(&self, spec: &Spec, precision: Precision) -> Result<Self> {
        match (self.suited_to(spec), precision) {
            (Self::Fused(isa, _), _) => Ok(Self::Fused(isa, precision)),
            (other, Precision::F32) => Ok(other),
            _ if spec.blueprint().is_none() => bail!("bf16 is for FNOs, and this model is {}", spec.architecture),
            (other, _) => {
                bail!("bf16 is for the fused CPU path, not for {other}: use `--device cpu`, without `--plain`")
            }
        }
    }

    /// This, or the plain network if that is all that there is for such a model.
    pub fn suited_to(&self, spec: &Spec) -> Self {
        if spec.blueprint().is_none() { Self::Plain(self.device()) } else { self.clone() }
    }
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (device, threads) = (if self.device().is_cpu() { "cpu" } else { "cuda" }, rayon::current_num_threads());
        match self {
            Self::Fused(isa, Precision::F32) => write!(f, "cpu (fused, {}, {threads} threads)", isa.name()),
            Self::Fused(isa, Precision::Bf16) => {
                let products = if isa.has_bf16() { "weights and products" } else { "spectral weights" };
                write!(f, "cpu (fused, {}, {threads} threads, {products} in bf16)", isa.name())
            }
            Self::Folded(_) => write!(f, "{device} (folded candle)"),
            Self::Plain(_) => write!(f, "{device} (plain candle)"),
        }
    }
}
