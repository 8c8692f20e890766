//! The pointwise steps of a network, on one line at a time, forwards and backwards.

use ndarray::ArrayView2;

use super::basis::{matrix, matrix_mut};
use super::matmul::matmul_in;
use super::pairs::pack;
use super::pointwise::{Rows, add_products, gelu_with_slope, multiply};
use super::{Buffer, Isa, Precision, Start, gelu, matmul};
use crate::error::Result;

/// With this few outputs, a stage is faster as dot products than in vectors that are mostly empty.
const NARROW: usize = 4;
/// With fewer inputs or outputs, rounding the inputs to bf16 costs more than it saves.
const FEWEST_PAIRED: (usize, usize) = (16, 32);

/// A linear map of the channels; then perhaps the layer's input times a gate; then perhaps a GELU.
///
/// Its parameters are the (output, input) weights, the bias and the gate, one after another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StageShape {
    /// Channels in.
    pub inputs: usize,
    /// Channels out.
    pub outputs: usize,
    /// Whether it has a gate.
    pub gated: bool,
    /// Whether a GELU follows.
    pub gelu: bool,
}

impl StageShape {
    /// The number of parameters.
    pub fn parameters(self) -> usize {
        self.outputs * (self.inputs + 1 + usize::from(self.gated))
    }
}

/// A stage, with its parameters arranged for the forward pass.
pub struct Stage {
    /// What it does.
    pub shape: StageShape,
    /// The weights are transposed, unless the stage is narrow.
    parameters: Buffer,
    /// The weights in bf16, if the stage works in that.
    pairs: Option<Buffer>,
    gelu: Precision,
}

impl Stage {
    /// A stage with these parameters.
    pub fn new(shape: StageShape, parameters: &[f32]) -> Result<Self> {
        let mut stage =
            Self { shape, parameters: Buffer::zeroed(shape.parameters())?, pairs: None, gelu: Precision::F32 };
        stage.load(parameters);
        Ok(stage)
    }

    pub(super) fn load(&mut self, parameters: &[f32]) {
        let StageShape { inputs, outputs, .. } = self.shape;
        self.parameters.copy_from_slice(parameters);
        if outputs > NARROW {
            matrix_mut(&mut self.parameters, inputs, outputs).assign(&matrix(parameters, outputs, inputs).t());
        }
    }

    /// Turns to bf16 where that is faster. Measured values are not rounded: their small differences may be all that matters.
    pub(super) fn round(&mut self, isa: Isa, takes_measurements: bool) -> Result<()> {
        let StageShape { inputs, outputs, .. } = self.shape;
        self.gelu = Precision::Bf16;
        let pays = isa.has_bf16() && inputs >= FEWEST_PAIRED.0 && outputs >= FEWEST_PAIRED.1;
        if pays && inputs.is_multiple_of(2) && !takes_measurements {
            let pairs = self.pairs.insert(Buffer::zeroed(inputs / 2 * outputs)?);
            pack(isa, pairs, &self.parameters, inputs * outputs);
        }
        Ok(())
    }

    pub(super) fn precision(&self) -> Precision {
        if self.pairs.is_some() { Precision::Bf16 } else { Precision::F32 }
    }

    /// The (input, output) weights, the bias and the gate.
    pub fn parts(&self) -> (ArrayView2<'_, f32>, &[f32], &[f32]) {
        let StageShape { inputs, outputs, .. } = self.shape;
        let (weights, rest) = self.parameters.split_at(inputs * outputs);
        let weights = if outputs > NARROW {
            matrix(weights, inputs, outputs)
        } else {
            matrix(weights, outputs, inputs).reversed_axes()
        };
        (weights, &rest[..outputs], &rest[outputs..])
    }
}

/// What the stages leave behind on a line.
pub(super) struct Tape {
    /// Each stage's result.
    results: Vec<Buffer>,
    /// The slope of each stage's GELU; empty unless the tape is for going backwards.
    slopes: Vec<Buffer>,
    /// A stage's input in bf16.
    pairs: Buffer,
    ones: Vec<f32>,
}

/// What a line's stages start from.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub points: usize,
    pub input: &'a [f32],
    /// Whether the input is in bf16 already.
    pub packed: bool,
    /// Whether [`Tape::convolved`] has been filled, to be added to the first stage.
    pub convolved: bool,
}

impl Tape {
    /// For lines of `points` points through any of `passes`.
    pub fn new<'a>(
        points: usize,
        passes: impl Iterator<Item = &'a Vec<Stage>> + Clone,
        backwards: bool,
    ) -> Result<Self> {
        let width = passes.clone().flatten().map(|stage| stage.shape.outputs).max().unwrap_or(0);
        let stages = passes.clone().map(Vec::len).max().unwrap_or(0);
        let buffers = |count: usize| (0..count).map(|_| Buffer::zeroed(points * width)).collect::<Result<_>>();
        Ok(Self {
            results: buffers(stages)?,
            slopes: buffers(if backwards { stages } else { 0 })?,
            pairs: Buffer::zeroed(points * passes.flatten().map(|stage| stage.shape.inputs / 2).max().unwrap_or(0))?,
            ones: vec![1.0; points],
        })
    }

    /// Where a spectral convolution's result goes before [`Self::forward`].
    pub fn convolved(&mut self, len: usize) -> &mut [f32] {
        &mut self.results[0][..len]
    }

    /// Runs the stages, of which there is at least one. With `slopes`, [`Self::backward`] may follow.
    pub fn forward(&mut self, isa: Isa, stages: &[Stage], line: Line, slopes: bool) -> &mut [f32] {
        let mut len = 0;
        for (index, stage) in stages.iter().enumerate() {
            let (StageShape { inputs, outputs, gated, .. }, (weights, bias, gate)) = (stage.shape, stage.parts());
            let (earlier, later) = self.results.split_at_mut(index);
            len = line.points * outputs;
            let (input, result) = (earlier.last().map_or(line.input, |result| result), &mut later[0][..len]);
            let start = if index == 0 && line.convolved { Start::OutputAndBias(bias) } else { Start::Bias(bias) };
            let (a, b) = match &stage.pairs {
                None => (matrix(input, line.points, inputs), weights),
                Some(weights) if index == 0 && line.packed => {
                    (matrix(input, line.points, inputs / 2), matrix(weights, inputs / 2, outputs))
                }
                Some(weights) => {
                    pack(isa, &mut self.pairs, &input[..line.points * inputs], inputs);
                    (matrix(&self.pairs, line.points, inputs / 2), matrix(weights, inputs / 2, outputs))
                }
            };
            matmul_in(stage.precision(), isa, matrix_mut(result, line.points, outputs), start, a, b);
            if gated {
                add_products(isa, Rows::Each(result), Rows::Same(gate), &line.input[..len], outputs);
            }
            match (stage.shape.gelu, slopes) {
                (true, true) => gelu_with_slope(isa, result, &mut self.slopes[index][..len]),
                (true, false) => gelu(isa, stage.gelu, result),
                (false, _) => {}
            }
        }
        &mut self.results[stages.len() - 1][..len]
    }

    /// Carries the gradient in `flow[0]` from the last stage's result back to the first stage's
    /// sum, and returns it. Adds to the `gradients` of the `parameters`, and to that of the input.
    pub fn backward<'f>(
        &self,
        isa: Isa,
        (stages, line): (&[Stage], Line),
        (mut parameters, mut gradients): (&[f32], &mut [f32]),
        flow: &'f mut [Buffer; 2],
        mut of_input: Option<&mut [f32]>,
    ) -> &'f mut [f32] {
        let (points, [mut current, mut spare]) = (line.points, flow.each_mut());
        for (index, stage) in stages.iter().enumerate().rev() {
            let StageShape { inputs, outputs, gated, gelu } = stage.shape;
            let (own, of_own);
            (parameters, own) = parameters.split_at(parameters.len() - stage.shape.parameters());
            (gradients, of_own) = gradients.split_at_mut(parameters.len());
            let (of_weights, rest) = of_own.split_at_mut(inputs * outputs);
            let (of_bias, of_gate) = rest.split_at_mut(outputs);

            let len = points * outputs;
            if gelu {
                multiply(isa, &mut current[..len], &self.slopes[index][..len]);
            }
            let (of_sum, weights) = (matrix(current, points, outputs), matrix(own, outputs, inputs));
            let input = if index == 0 { line.input } else { &self.results[index - 1] };
            matmul(
                isa,
                matrix_mut(of_weights, outputs, inputs),
                Start::Output,
                of_sum.t(),
                matrix(input, points, inputs),
            );
            matmul(isa, matrix_mut(of_bias, 1, outputs), Start::Output, matrix(&self.ones, 1, points), of_sum);
            if let Some(of_input) = of_input.as_deref_mut().filter(|_| gated) {
                add_products(isa, Rows::Same(of_gate), Rows::Each(&line.input[..len]), &current[..len], outputs);
                add_products(
                    isa,
                    Rows::Each(&mut of_input[..len]),
                    Rows::Same(&own[own.len() - outputs..]),
                    &current[..len],
                    outputs,
                );
            }
            if index > 0 {
                matmul(isa, matrix_mut(spare, points, inputs), Start::Zero, of_sum, weights);
                (current, spare) = (spare, current);
            } else if let Some(of_input) = of_input.as_deref_mut() {
                matmul(isa, matrix_mut(of_input, points, inputs), Start::Output, of_sum, weights);
            }
        }
        &mut current[..points * stages[0].shape.outputs]
    }
}
