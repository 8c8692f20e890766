//! Runs an FNO, given as a list of layers, with one pass over the activations for each layer.
//!
//! A *line* is one grid row of one time slab, channels last. While a line is in cache, a pass
//! finishes the previous spectral convolution on it, runs the pointwise stages, and begins the next
//! convolution with the transform along columns. Between passes, [`Mixer`] does the rest of the
//! convolution. All memory is reserved at the start.

use std::sync::{Mutex, PoisonError};

use ndarray::{ArrayView3, ArrayView4, ArrayViewMut4, Axis, ShapeBuilder};
use rayon::prelude::*;

use super::basis::{matrix, matrix_mut};
use super::spectral::{Bases, Mixer};
use super::{Buffer, Geometry, Isa, Spectral, Start, gelu, matmul};
use crate::error::Result;

/// Tasks for each thread in a pass: enough to even out a thread that is held up.
const TASKS_PER_THREAD: usize = 32;

/// A pointwise linear map, and perhaps a GELU.
pub struct Stage {
    /// (input, output)
    pub weights: Buffer,
    /// One for each output.
    pub bias: Vec<f32>,
    /// Whether a GELU follows.
    pub gelu: bool,
}

impl Stage {
    fn outputs(&self) -> usize {
        self.bias.len()
    }

    fn inputs(&self) -> usize {
        self.weights.len() / self.outputs()
    }
}

/// A spectral convolution, which is added to the first stage before its GELU, and the stages.
pub struct Layer {
    /// The convolution of the layer's input.
    pub spectral: Spectral,
    /// At least one.
    pub stages: Vec<Stage>,
}

/// A network, and the memory to run it.
pub struct Engine {
    plan: Plan,
    /// The activations of each padded line, at a fixed pitch.
    hidden: Buffer,
    /// (column frequency, line, complex, channel), before and after the mixer.
    analysed: Buffer,
    mixed: Buffer,
    workers: Vec<Worker>,
}

struct Plan {
    isa: Isa,
    geometry: Geometry,
    layers: Vec<Layer>,
    /// The input is zero in the margins and the output is not wanted there, so the first and last
    /// transforms cover the interior only.
    interior: Bases,
    padded: Bases,
    line_pitch: usize,
}

struct Worker {
    lines: [Buffer; 2],
    mixer: Mixer,
}

impl Engine {
    /// Prepares `layers` for as many threads as the current rayon pool has.
    pub fn new(isa: Isa, geometry: Geometry, layers: Vec<Layer>) -> Result<Self> {
        let (interior, padded) = (Bases::new(&geometry, false), Bases::new(&geometry, true));
        let widest = |width: fn(&Layer) -> usize| layers.iter().map(width).max().unwrap_or(0);
        let (kept, mixed) = (widest(|layer| layer.spectral.inputs), widest(|layer| layer.spectral.width()));
        let passing =
            widest(|layer| layer.stages.iter().map(Stage::outputs).fold(layer.spectral.outputs, usize::max)).max(kept);

        let (columns, reach) = (geometry.columns.period(), geometry.columns.reach());
        let line_pitch = (columns * kept).next_multiple_of(CACHE_LINE);
        let line = || Buffer::zeroed(columns * passing);
        let workers = (0..rayon::current_num_threads())
            .map(|_| Ok(Worker { lines: [line()?, line()?], mixer: Mixer::new(&geometry, passing)? }));
        Ok(Self {
            workers: workers.collect::<Result<_>>()?,
            hidden: Buffer::zeroed(padded.lines() * line_pitch)?,
            analysed: Buffer::zeroed(reach * frequency_pitch(&padded, kept))?,
            mixed: Buffer::zeroed(reach * frequency_pitch(&padded, mixed))?,
            plan: Plan { isa, geometry, layers, interior, padded, line_pitch },
        })
    }

    /// Runs the network on contiguous (frame, channel, row, column) arrays, whose frames are shared
    /// out evenly among the time slabs as their channels. The first layer sees those channels, then
    /// the coordinates of each axis that has any, then a constant 1.
    pub fn run(&mut self, input: ArrayView4<f32>, output: ArrayViewMut4<f32>) {
        const FITS: &str = "the arrays are contiguous, and on the network's grid";
        let Geometry { time, rows, columns } = &self.plan.geometry;
        let by_slab = |values: usize| {
            (time.points, values / (time.points * rows.points * columns.points), rows.points, columns.points)
        };
        let (input_shape, output_shape) = (by_slab(input.len()), by_slab(output.len()));
        let output = output.into_shape_with_order(output_shape).expect(FITS);
        self.first_pass(input.into_shape_with_order(input_shape).expect(FITS));
        let last = self.plan.layers.len() - 1;
        for index in 0..last {
            self.mix(index);
            self.middle_pass(index);
        }
        self.mix(last);
        self.last_pass(output);
    }

    fn first_pass(&mut self, input: ArrayView4<f32>) {
        let Self { plan, hidden, analysed, workers, .. } = self;
        let (rows, width) = (plan.geometry.rows.points, plan.layers[0].spectral.inputs);
        let (used, margin) = (plan.geometry.columns.points * width, plan.geometry.columns.margin * width);
        let step = lines_per_task(&plan.interior, workers);
        let mut analysed = plan.by_line_mut(analysed, &plan.interior, width);
        let slab_pitch = plan.geometry.rows.period() * plan.line_pitch;
        let slabs = hidden.chunks_exact_mut(slab_pitch).skip(plan.geometry.time.margin);
        let tasks =
            slabs.zip(analysed.axis_chunks_iter_mut(Axis(0), rows)).enumerate().flat_map(|(time, (slab, analysed))| {
                let lines = slab[plan.geometry.rows.margin * plan.line_pitch..].chunks_mut(step * plan.line_pitch);
                lines
                    .zip(analysed.into_axis_chunks_iter_mut(Axis(0), step))
                    .enumerate()
                    .map(move |(task, parts)| (time, task * step, parts))
            });
        share(workers, tasks, |worker, (time, first, (lines, mut analysed))| {
            for (row, (line, analysed)) in
                lines.chunks_exact_mut(plan.line_pitch).zip(analysed.outer_iter_mut()).enumerate()
            {
                let features = &mut worker.lines[0][..used];
                plan.features(input, (time, first + row), features);
                line[..used + 2 * margin].fill(0.0);
                line[margin..margin + used].copy_from_slice(features);
                plan.interior.columns.analyse(plan.isa, features, analysed);
            }
        });
    }

    fn mix(&mut self, index: usize) {
        let Self { plan, analysed, mixed, workers, .. } = self;
        let spectral = &plan.layers[index].spectral;
        let from = if index == 0 { &plan.interior } else { &plan.padded };
        let to = if index + 1 == plan.layers.len() { &plan.interior } else { &plan.padded };
        let inputs = analysed.chunks_exact_mut(frequency_pitch(from, spectral.inputs));
        let outputs = mixed.chunks_exact_mut(frequency_pitch(to, spectral.width()));
        let tasks = (0..plan.geometry.columns.reach()).zip(inputs.zip(outputs));
        share(workers, tasks, |worker, (frequency, (input, output))| {
            worker.mixer.run((plan.isa, &plan.geometry, spectral), frequency, (from, input), (to, output));
        });
    }

    fn middle_pass(&mut self, index: usize) {
        let Self { plan, hidden, analysed, mixed, workers } = self;
        let (layer, columns) = (&plan.layers[index], plan.geometry.columns.period());
        let (width, next_width) = (layer.spectral.inputs, plan.layers[index + 1].spectral.inputs);
        let step = lines_per_task(&plan.padded, workers);
        let mixed = plan.by_line(mixed, &plan.padded, layer.spectral.width());
        let mut analysed = plan.by_line_mut(analysed, &plan.padded, next_width);
        let tasks = hidden.chunks_mut(step * plan.line_pitch).zip(analysed.axis_chunks_iter_mut(Axis(0), step));
        share(workers, tasks.enumerate(), |worker, (task, (lines, mut analysed))| {
            for (number, (line, analysed)) in
                (task * step..).zip(lines.chunks_exact_mut(plan.line_pitch).zip(analysed.outer_iter_mut()))
            {
                if index == 0 && plan.is_margin(number) {
                    line[..columns * width].fill(0.0);
                }
                let result = worker.layer(plan.isa, layer, &plan.padded, mixed.index_axis(Axis(0), number), line);
                line[..result.len()].copy_from_slice(result);
                plan.padded.columns.analyse(plan.isa, result, analysed);
            }
        });
    }

    fn last_pass(&mut self, mut output: ArrayViewMut4<f32>) {
        let Self { plan, hidden, mixed, workers, .. } = self;
        let (layer, Geometry { time, rows, columns }) = (&plan.layers[plan.layers.len() - 1], &plan.geometry);
        let step = lines_per_task(&plan.interior, workers);
        let mixed = plan.by_line(mixed, &plan.interior, layer.spectral.width());
        let tasks = output.outer_iter_mut().enumerate().flat_map(|(slab, output)| {
            output
                .into_axis_chunks_iter_mut(Axis(1), step)
                .enumerate()
                .map(move |(task, part)| (slab, task * step, part))
        });
        share(workers, tasks, |worker, (slab, first, mut output)| {
            for (row, mut output) in (first..).zip(output.axis_iter_mut(Axis(1))) {
                let padded = (slab + time.margin) * rows.period() + row + rows.margin;
                let line = &hidden[padded * plan.line_pitch + columns.margin * layer.spectral.inputs..];
                let convolved = mixed.index_axis(Axis(0), slab * rows.points + row);
                let result = worker.layer(plan.isa, layer, &plan.interior, convolved, line);
                output.assign(&matrix(result, columns.points, result.len() / columns.points).t());
            }
        });
    }
}

impl Plan {
    /// Writes the (column, feature) input of one line.
    fn features(&self, input: ArrayView4<f32>, (slab, row): (usize, usize), line: &mut [f32]) {
        let Geometry { time, rows, columns } = &self.geometry;
        let (channels, width) = (input.dim().1, line.len() / columns.points);
        let (mut measured, _) = matrix_mut(line, columns.points, width).split_at(Axis(1), channels);
        measured.assign(&input.index_axis(Axis(0), slab).index_axis(Axis(1), row).t());
        for (column, features) in line.chunks_exact_mut(width).enumerate() {
            let constants =
                [time.coordinates.get(slab), rows.coordinates.get(row), columns.coordinates.get(column), Some(&1.0)];
            features[channels..]
                .iter_mut()
                .zip(constants.into_iter().flatten())
                .for_each(|(feature, value)| *feature = *value);
        }
    }

    fn is_margin(&self, padded_line: usize) -> bool {
        let Geometry { time, rows, .. } = &self.geometry;
        !(time.interior().contains(&(padded_line / rows.period()))
            && rows.interior().contains(&(padded_line % rows.period())))
    }

    /// The shape that shows a transformed buffer as (line, column frequency, complex, channel).
    fn line_major(&self, bases: &Bases, width: usize) -> ndarray::StrideShape<ndarray::Ix4> {
        (bases.lines(), self.geometry.columns.reach(), 2, width).strides((
            2 * width,
            frequency_pitch(bases, width),
            width,
            1,
        ))
    }

    fn by_line<'a>(&self, values: &'a [f32], bases: &Bases, width: usize) -> ArrayView4<'a, f32> {
        ArrayView4::from_shape(self.line_major(bases, width), values).expect("buffers are sized with the plan")
    }

    fn by_line_mut<'a>(&self, values: &'a mut [f32], bases: &Bases, width: usize) -> ArrayViewMut4<'a, f32> {
        ArrayViewMut4::from_shape(self.line_major(bases, width), values).expect("buffers are sized with the plan")
    }
}

impl Worker {
    /// One line through one layer, given the line's share of the convolution.
    fn layer(
        &mut self,
        isa: Isa,
        layer: &Layer,
        bases: &Bases,
        convolved: ArrayView3<f32>,
        input: &[f32],
    ) -> &mut [f32] {
        let points = bases.columns.points();
        let [current, next] = &mut self.lines;
        let mut length = 0;
        for (index, stage) in layer.stages.iter().enumerate() {
            length = points * stage.outputs();
            let (start, input) = if index == 0 {
                bases.columns.synthesise(isa, convolved, &mut next[..length]);
                (Start::OutputAndBias(&stage.bias), input)
            } else {
                (Start::Bias(&stage.bias), &current[..])
            };
            let (a, b) =
                (matrix(input, points, stage.inputs()), matrix(&stage.weights, stage.inputs(), stage.outputs()));
            matmul(isa, matrix_mut(next, points, stage.outputs()), start, a, b);
            if stage.gelu {
                gelu(isa, &mut next[..length]);
            }
            std::mem::swap(current, next);
        }
        &mut current[..length]
    }
}

/// Floats in a cache line.
const CACHE_LINE: usize = 16;

/// Floats from one column frequency to the next. An odd number of cache lines, so that the
/// frequencies of a line do not all fall into the same sets of the cache.
fn frequency_pitch(bases: &Bases, width: usize) -> usize {
    ((bases.lines() * 2 * width).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
}

fn lines_per_task(bases: &Bases, workers: &[Worker]) -> usize {
    bases.lines().div_ceil(workers.len() * TASKS_PER_THREAD)
}

/// Has each worker take the next task until none is left.
fn share<T>(workers: &mut [Worker], tasks: impl Iterator<Item = T> + Send, run: impl Fn(&mut Worker, T) + Sync) {
    let tasks = Mutex::new(tasks);
    let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
    workers.par_iter_mut().for_each(|worker| {
        while let Some(task) = next() {
            run(worker, task);
        }
    });
}
