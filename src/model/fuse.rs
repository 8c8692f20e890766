//! A network with its linear steps folded into each other, for the fused engine and for GPUs.
//!
//! Batch norm goes into the weights before it. A linear lift goes into the first layer, which then
//! works on the few input features. A layer's sum that has no GELU goes into the stage after it, if that saves work.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, concatenate};
use rayon::prelude::*;

use super::Model;
use super::blueprint::{Dense, scale_outputs};
use crate::error::Result;
use crate::kernels::{Buffer, Geometry, Isa, Network, Precision, Spectral, Stage, StageShape, Start, matmul};

/// A stage as `x · weights + bias`. Products of weights are formed in f64, and rounded once.
struct Affine {
    weights: Array2<f64>,
    bias: Array1<f64>,
    gate: Vec<f32>,
    gelu: bool,
}

impl Affine {
    fn read(model: &Model, dense: &Dense) -> Result<Self> {
        let vector =
            |name: &str| -> Result<Array1<f64>> { Ok(model.tensor(name)?.iter().copied().map(f64::from).collect()) };
        let weights = vector(&dense.weight.0)?.into_shape_with_order((dense.shape.outputs, dense.shape.inputs));
        Ok(Self {
            weights: weights.expect("checked with the model").reversed_axes(),
            bias: vector(&dense.bias.0)?,
            gate: dense.gate.as_ref().map(|(name, _)| model.tensor(name)).transpose()?.unwrap_or_default().into_owned(),
            gelu: dense.shape.gelu,
        })
    }

    fn is_linear(&self) -> bool {
        !self.gelu && self.gate.is_empty()
    }

    fn stage(&self) -> Result<Stage> {
        let (inputs, outputs) = self.weights.dim();
        let values =
            self.weights.t().into_iter().chain(&self.bias).map(|&value| value as f32).chain(self.gate.iter().copied());
        Stage::new(
            StageShape { inputs, outputs, gated: !self.gate.is_empty(), gelu: self.gelu },
            &values.collect::<Vec<_>>(),
        )
    }
}

/// `precision` is that of the spectral weights.
pub(super) fn fold(model: &Model, precision: Precision) -> Result<(Geometry, Network)> {
    let (blueprint, isa) = (model.spec().blueprint().expect("only an FNO is folded"), Isa::best());
    let read = |stages: &Vec<Dense>| stages.iter().map(|dense| Affine::read(model, dense)).collect::<Result<Vec<_>>>();
    let mut passes = blueprint.passes.iter().map(read).collect::<Result<Vec<_>>>()?;
    let (width, mut convolutions) = (blueprint.width, Vec::new());
    let frequencies = blueprint.geometry.columns.frequencies.len();
    for layer in 0..blueprint.convolutions.len() {
        let weights = Buffer::zeroed(blueprint.spectral_shape().iter().product())?;
        let mut spectral = Spectral { weights, precision: Precision::F32, inputs: width, outputs: width, then: None };
        blueprint.read_spectral(model, layer, &mut spectral.weights)?;
        let (earlier, later) = passes.split_at_mut(layer + 1);
        let (lift, stages) = (&mut earlier[0], &mut later[0]);

        if let Some(norm) = blueprint.passes[layer + 1][0].read_norm(model)? {
            let (gain, offset): (Vec<_>, Vec<_>) = norm.into_iter().unzip();
            scale_outputs(&mut spectral.weights, &gain.iter().map(|&gain| gain as f32).collect::<Vec<_>>());
            let gain = Array1::from(gain);
            stages[0].weights *= &gain;
            stages[0].bias = &stages[0].bias * &gain + Array1::from(offset);
        }
        if let ([only], 0) = (&lift[..], layer)
            && only.is_linear()
            && stages.iter().all(|stage| stage.gate.is_empty())
        {
            // The bias meets the engine's constant feature, which like the lifted field is zero in the padding.
            let map = concatenate![Axis(0), only.weights, only.bias.view().insert_axis(Axis(0))];
            stages[0].weights = map.dot(&stages[0].weights);
            spectral = lifted(isa, &map.mapv(|value| value as f32), &spectral)?;
            lift.clear();
        }
        // The inverse transform then has the next stage's width. It takes about 1.5 products a column frequency.
        let pays = |next: &Affine| 3 * frequencies * next.weights.ncols().saturating_sub(width) <= 2 * width * width;
        if stages[0].is_linear() && stages.get(1).is_some_and(pays) {
            let (sum, next) = (stages.remove(0), &mut stages[0]);
            spectral.then =
                Some(Buffer::from_slice(&next.weights.iter().map(|&value| value as f32).collect::<Vec<_>>())?);
            next.bias += &sum.bias.dot(&next.weights);
            next.weights = sum.weights.dot(&next.weights);
        }
        // Where the lift is folded in, the modes are those of measured values.
        let is_rounded = precision == Precision::Bf16 && !(layer == 0 && passes[0].is_empty());
        convolutions.push(if is_rounded { spectral.rounded(isa)? } else { spectral });
    }
    let passes = passes.iter().map(|stages| stages.iter().map(Affine::stage).collect()).collect::<Result<_>>()?;
    Ok((blueprint.geometry, Network { passes, convolutions }))
}

/// The convolution that equals `lift` followed by `spectral`.
fn lifted(isa: Isa, lift: &Array2<f32>, spectral: &Spectral) -> Result<Spectral> {
    let (features, width) = lift.dim();
    let mut weights = Buffer::zeroed(spectral.weights.len() / width * features)?;
    weights.par_chunks_mut(features * width).zip(spectral.weights.par_chunks(width * width)).for_each(
        |(out, matrix)| {
            let out = ArrayViewMut2::from_shape((features, width), out).expect("chunked by this shape");
            let matrix = ArrayView2::from_shape((width, width), matrix).expect("chunked by this shape");
            matmul(isa, out, Start::Zero, lift.view(), matrix);
        },
    );
    Ok(Spectral { weights, precision: Precision::F32, inputs: features, outputs: width, then: None })
}
