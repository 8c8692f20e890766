//! Networks and their files.
//!
//! A [`Model`] is a [`Spec`] and named tensors. A [`Forecaster`] runs one, either as a plain candle
//! network, which is the definition and works on any device, or with its weights folded: on the fused
//! CPU path, or in candle on a GPU. Both are tested against the definition.

mod audit;
mod backend;
mod blueprint;
mod checkpoint;
mod deeponet;
mod file;
mod folded;
mod forecaster;
mod fuse;
mod import;
mod initial;
mod learner;
mod neuraloperator;
mod parameters;
mod presets;
mod realpde;
mod spec;
mod spectral;

pub use audit::Rounding;
pub use backend::{Backend, DeviceChoice};
pub use deeponet::DeepOnet;
pub use file::{Model, Weights};
pub use forecaster::Forecaster;
pub use import::{ImportHints, import};
pub use learner::{Learner, Which, learner};
pub use neuraloperator::NeuralOperatorFno;
pub use parameters::Parameters;
pub use presets::Preset;
pub use realpde::RealPdeFno;
pub use spec::{Architecture, Fill, Normaliser, Scale, Spec, Task, logarithm};
