//! A candle network on a CUDA GPU, captured once and then launched as a whole.

use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::driver::CudaGraph;
use candle_core::cuda_backend::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use candle_core::{Device, Module, Result, Tensor, bail};

/// The network's launches, from one fixed tensor to another.
pub struct Graph {
    launches: CudaGraph,
    input: Tensor,
    output: Tensor,
    /// The launches read its weights.
    _network: Box<dyn Module + Send>,
}

// SAFETY: CUDA allows any thread to use a graph, one at a time, and this is not `Sync`.
unsafe impl Send for Graph {}

impl Graph {
    /// The first GPU, with a stream of its own: a capture takes in whatever else is launched on its stream.
    pub fn device() -> Result<Device> {
        let device = Device::new_cuda_with_stream(0)?;
        // SAFETY: its tensors are used on this one stream. A capture could not wait for events from before it.
        unsafe { device.as_cuda_device()?.disable_event_tracking() };
        Ok(device)
    }

    /// `network` and `input` are on one [`Self::device`].
    pub fn capture(network: Box<dyn Module + Send>, input: Tensor) -> Result<Self> {
        let device = input.device().as_cuda_device()?;
        let (stream, _cache) = (device.cuda_stream(), device.enable_cuda_graph_htod_cache());
        // This loads the kernels and caches their shapes on the device, which cannot be done while capturing.
        let output = network.forward(&input)?.contiguous()?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).w()?;
        let outcome = network.forward(&input).and_then(|result| output.slice_set(&result.contiguous()?, 0, 0));
        let launches = stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        let Some(launches) = outcome.and(launches.w())? else { bail!("CUDA captured no graph") };
        Ok(Self { launches, input, output, _network: network })
    }
}

impl Module for Graph {
    /// The result is overwritten by the next call.
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.input.slice_set(input, 0, 0)?;
        self.launches.launch().w()?;
        Ok(self.output.clone())
    }
}
