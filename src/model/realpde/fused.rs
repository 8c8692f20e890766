//! The network with its linear steps folded into each other, for the fused engine.
//!
//! Batch norm goes into the weights before it. The lift is linear, so the first layer works on the
//! few input features in place of the lifted channels. The last layer has no GELU, so it joins `fc1`.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, concatenate};
use rayon::prelude::*;

use super::{BATCH_NORM_EPSILON, RealPdeFno, frames_per_step};
use crate::error::{Result, bail};
use crate::kernels::{Buffer, Engine, Isa, Layer, Spectral, Stage, Start, matmul};
use crate::model::Model;

/// `x · weights + bias`. Products of weights are formed in f64 and rounded once.
struct Affine {
    weights: Array2<f64>,
    bias: Array1<f64>,
}

impl Affine {
    fn read(model: &Model, name: &str) -> Result<Self> {
        let (weights, bias) = (vector(model, &format!("{name}.weight"))?, vector(model, &format!("{name}.bias"))?);
        let shape = (bias.len(), weights.len() / bias.len());
        Ok(Self {
            weights: weights.into_shape_with_order(shape).expect("checked with the model").reversed_axes(),
            bias,
        })
    }

    fn stage(&self, gelu: bool) -> Result<Stage> {
        Stage::new(
            self.weights.mapv(|value| value as f32).view(),
            self.bias.iter().map(|&value| value as f32).collect(),
            gelu,
        )
    }
}

fn vector(model: &Model, name: &str) -> Result<Array1<f64>> {
    Ok(model.tensor(name)?.iter().copied().map(f64::from).collect())
}

fn rounded(matrix: &Array2<f64>) -> Result<Buffer> {
    Buffer::from_slice(&matrix.iter().map(|&value| value as f32).collect::<Vec<_>>())
}

pub(in crate::model) fn engine(fno: &RealPdeFno, model: &Model, isa: Isa) -> Result<Engine> {
    let (task, width) = (&model.spec().task, fno.width);
    let geometry = fno.geometry(task);
    let mut layers = Vec::new();
    for index in 0..fno.layers {
        let norm = |part: &str| vector(model, &format!("bns.{index}.{part}"));
        let gain = norm("weight")? / (norm("running_var")? + BATCH_NORM_EPSILON).sqrt();
        if gain.iter().any(|gain| !gain.is_finite()) {
            bail!("tensor `bns.{index}.running_var` holds a negative variance");
        }
        let Affine { weights, bias } = Affine::read(model, &format!("convs.{index}"))?;
        let mut local =
            Affine { weights: weights * &gain, bias: (bias - norm("running_mean")?) * &gain + norm("bias")? };

        let mut spectral = Spectral {
            weights: Buffer::zeroed(geometry.modes() * 2 * width * width)?,
            inputs: width,
            outputs: width,
            then: None,
        };
        fno.read_spectral(model, index, &mut spectral.weights)?;
        let gain = gain.mapv(|gain| gain as f32).to_vec();
        spectral.weights.par_chunks_mut(width * width).for_each(|matrix| {
            matrix
                .chunks_exact_mut(width)
                .for_each(|row| row.iter_mut().zip(&gain).for_each(|(weight, gain)| *weight *= gain));
        });

        if index == 0 {
            // The bias meets the engine's constant feature, which like the lifted field is zero in the padding.
            let fc0 = Affine::read(model, "fc0")?;
            let lift = concatenate![Axis(0), fc0.weights, fc0.bias.insert_axis(Axis(0))];
            local.weights = lift.dot(&local.weights);
            spectral = lifted(isa, &lift.mapv(|value| value as f32), &spectral)?;
        }
        let stages = if index + 1 < fno.layers {
            vec![local.stage(true)?]
        } else {
            let (fc1, fc2) = (Affine::read(model, "fc1")?, Affine::read(model, "fc2")?);
            spectral.then = Some(rounded(&fc1.weights)?);
            let joined =
                Affine { weights: local.weights.dot(&fc1.weights), bias: local.bias.dot(&fc1.weights) + fc1.bias };
            // From (channel, frame) to (frame, channel), so that the engine's output is the forecast.
            let (frames, channels) = (frames_per_step(task), task.outputs.len());
            let order: Vec<_> =
                (0..frames * channels).map(|place| place % channels * frames + place / channels).collect();
            let fc2 = Affine { weights: fc2.weights.select(Axis(1), &order), bias: fc2.bias.select(Axis(0), &order) };
            vec![joined.stage(true)?, fc2.stage(false)?]
        };
        layers.push(Layer { spectral, stages });
    }
    Engine::new(isa, geometry, layers)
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
    Ok(Spectral { weights, inputs: features, outputs: width, then: None })
}
