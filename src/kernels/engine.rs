//! Runs an FNO, given as a list of layers, with one pass over the activations for each layer.
//!
//! A *line* is one grid row of one time slab, channels last. While a line is in cache, a pass
//! finishes the previous spectral convolution on it, runs the pointwise stages, and begins the next
//! convolution with the transform along columns. Between passes, [`Mixer`] does the rest of the
//! convolution. All memory is reserved at the start.

use ndarray::ArrayView2;

use super::basis::{matrix, matrix_mut};
use super::spectral::{Bases, Mixer};
use super::team::{Shared, Team};
use super::{Buffer, CACHE_LINE, Geometry, Isa, Spectral, Start, gelu, matmul};
use crate::error::Result;

/// Tasks for each thread in a pass: enough to even out a thread that is held up.
const TASKS_PER_THREAD: usize = 32;
/// With this few outputs, a stage is faster as dot products than in vectors that are mostly empty.
const NARROW: usize = 4;

/// A pointwise linear map, and perhaps a GELU.
pub struct Stage {
    /// (input, output), or its transpose if the stage is narrow.
    weights: Buffer,
    bias: Vec<f32>,
    gelu: bool,
}

impl Stage {
    /// `weights` is (input, output).
    pub fn new(weights: ArrayView2<f32>, bias: Vec<f32>, gelu: bool) -> Result<Self> {
        let ordered = if bias.len() <= NARROW { weights.t() } else { weights.view() };
        Ok(Self { weights: Buffer::from_slice(&ordered.iter().copied().collect::<Vec<_>>())?, bias, gelu })
    }

    fn outputs(&self) -> usize {
        self.bias.len()
    }

    fn matrix(&self) -> ArrayView2<'_, f32> {
        let (inputs, outputs) = (self.weights.len() / self.outputs(), self.outputs());
        if outputs <= NARROW {
            matrix(&self.weights, outputs, inputs).reversed_axes()
        } else {
            matrix(&self.weights, inputs, outputs)
        }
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
    hidden: Buffer,
    spectra: [Buffer; 2],
    workers: Vec<Worker>,
    team: Team,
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
    lines_per_task: usize,
}

struct Worker {
    lines: [Buffer; 2],
    mixer: Mixer,
}

/// One run's memory. In a pass a task owns some lines of each buffer, and between passes it owns
/// one column frequency of the spectra.
struct Job<'a> {
    plan: &'a Plan,
    input: &'a [f32],
    output: Shared<'a>,
    /// Each padded line's activations, at a fixed pitch.
    hidden: Shared<'a>,
    /// (column frequency, line, complex, channel), before and after the mixer.
    analysed: Shared<'a>,
    mixed: Shared<'a>,
}

impl Engine {
    /// Prepares `layers` for as many threads as the current rayon pool has.
    pub fn new(isa: Isa, geometry: Geometry, layers: Vec<Layer>) -> Result<Self> {
        let (interior, padded) = (Bases::new(&geometry, false), Bases::new(&geometry, true));
        let widest = |width: fn(&Layer) -> usize| layers.iter().map(width).max().unwrap_or(0);
        let (kept, mixed) = (widest(|layer| layer.spectral.inputs), widest(|layer| layer.spectral.width()));
        let passing =
            widest(|layer| layer.stages.iter().map(Stage::outputs).fold(layer.spectral.outputs, usize::max)).max(kept);

        let (threads, columns, reach) =
            (rayon::current_num_threads(), geometry.columns.period(), geometry.columns.reach());
        let (line_pitch, lines_per_task) =
            ((columns * kept).next_multiple_of(CACHE_LINE), padded.lines().div_ceil(threads * TASKS_PER_THREAD));
        let line = || Buffer::zeroed(columns * passing);
        let workers =
            (0..threads).map(|_| Ok(Worker { lines: [line()?, line()?], mixer: Mixer::new(&geometry, passing)? }));
        let workers = workers.collect::<Result<_>>()?;
        let hidden = Buffer::zeroed(padded.lines() * line_pitch)?;
        let spectra = [
            Buffer::zeroed(reach * frequency_pitch(&padded, kept))?,
            Buffer::zeroed(reach * frequency_pitch(&padded, mixed))?,
        ];
        let plan = Plan { isa, geometry, layers, interior, padded, line_pitch, lines_per_task };
        // Passes alternate with mixing, and come first and last.
        let tasks = (0..=2 * plan.layers.len())
            .map(|phase| if phase % 2 == 1 { reach } else { plan.bases(phase / 2).lines().div_ceil(lines_per_task) });
        Ok(Self { team: Team::new(threads, tasks), plan, hidden, spectra, workers })
    }

    /// Runs the network on (time, channel, row, column) arrays. The first layer sees the input's
    /// channels, then the coordinates of each axis that has any, then a constant 1.
    pub fn run(&mut self, input: &[f32], output: &mut [f32]) {
        let Self { plan, hidden, spectra: [analysed, mixed], workers, team } = self;
        let [output, hidden, analysed, mixed] = [output, hidden, analysed, mixed].map(Shared::new);
        let job = Job { plan, input, output, hidden, analysed, mixed };
        team.run(workers, |worker, phase, task| {
            let pass = phase / 2;
            let lines = task * plan.lines_per_task..plan.bases(pass).lines().min((task + 1) * plan.lines_per_task);
            // SAFETY: the team runs one phase at a time, and gives each task, and so each line or
            // frequency, to one worker.
            unsafe {
                match pass {
                    _ if phase % 2 == 1 => job.mix(worker, pass, task),
                    0 => lines.for_each(|line| job.first(worker, line)),
                    _ if pass == plan.layers.len() => lines.for_each(|line| job.last(worker, line)),
                    _ => lines.for_each(|line| job.middle(worker, pass - 1, line)),
                }
            }
        });
    }
}

impl Plan {
    /// The domain of a pass: pass 0 reads the input, and pass `n` completes layer `n - 1`.
    fn bases(&self, pass: usize) -> &Bases {
        if pass == 0 || pass == self.layers.len() { &self.interior } else { &self.padded }
    }

    /// The (slab, row) of an interior line, and its number among the padded ones.
    fn locate(&self, line: usize) -> (usize, usize, usize) {
        let Geometry { time, rows, .. } = &self.geometry;
        let (slab, row) = (line / rows.points, line % rows.points);
        (slab, row, (slab + time.margin) * rows.period() + row + rows.margin)
    }

    fn is_margin(&self, padded_line: usize) -> bool {
        let Geometry { time, rows, .. } = &self.geometry;
        !(time.interior().contains(&(padded_line / rows.period()))
            && rows.interior().contains(&(padded_line % rows.period())))
    }

    /// Where a line's (column frequency, complex x channel) coefficients lie in a spectrum.
    fn coefficients(&self, bases: &Bases, width: usize, line: usize) -> (usize, (usize, usize), usize) {
        (line * 2 * width, (self.geometry.columns.frequencies.len(), 2 * width), frequency_pitch(bases, width))
    }
}

/// Each of these needs its line, or its frequency, to itself.
impl Job<'_> {
    unsafe fn first(&self, worker: &mut Worker, line: usize) {
        let (plan, Geometry { time, rows, columns }) = (self.plan, &self.plan.geometry);
        let ((slab, row, padded), width) = (plan.locate(line), plan.layers[0].spectral.inputs);
        let channels = self.input.len() / (plan.interior.lines() * columns.points);
        let features = &mut worker.lines[0][..columns.points * width];
        let mut place = 0;
        let mut set = |values: &mut dyn Iterator<Item = &f32>| {
            features.chunks_exact_mut(width).zip(values).for_each(|(features, value)| features[place] = *value);
            place += 1;
        };
        for channel in 0..channels {
            set(&mut self.input[((slab * channels + channel) * rows.points + row) * columns.points..].iter());
        }
        for constant in [time.coordinates.get(slab), rows.coordinates.get(row)].into_iter().flatten() {
            set(&mut std::iter::repeat(constant));
        }
        set(&mut columns.coordinates.iter());
        set(&mut std::iter::repeat(&1.0));

        let (start, shape, pitch) = plan.coefficients(&plan.interior, width, line);
        // SAFETY: both belong to this line.
        let (hidden, analysed) = unsafe {
            (
                self.hidden.slice(padded * plan.line_pitch, columns.period() * width),
                self.analysed.runs(start, shape, pitch),
            )
        };
        hidden.fill(0.0);
        hidden[columns.margin * width..][..features.len()].copy_from_slice(features);
        plan.interior.columns.analyse(plan.isa, features, analysed);
    }

    unsafe fn mix(&self, worker: &mut Worker, index: usize, frequency: usize) {
        let (plan, spectral) = (self.plan, &self.plan.layers[index].spectral);
        let (from, to) = (plan.bases(index), plan.bases(index + 1));
        let (in_pitch, out_pitch) = (frequency_pitch(from, spectral.inputs), frequency_pitch(to, spectral.width()));
        // SAFETY: both belong to this frequency.
        let (input, output) = unsafe {
            (self.analysed.slice(frequency * in_pitch, in_pitch), self.mixed.slice(frequency * out_pitch, out_pitch))
        };
        worker.mixer.run((plan.isa, &plan.geometry, spectral), frequency, (from, input), (to, output));
    }

    unsafe fn middle(&self, worker: &mut Worker, index: usize, line: usize) {
        let plan = self.plan;
        let (start, shape, pitch) = plan.coefficients(&plan.padded, plan.layers[index + 1].spectral.inputs, line);
        // SAFETY: all belong to this line.
        unsafe {
            let hidden = self.hidden.slice(line * plan.line_pitch, plan.line_pitch);
            if index == 0 && plan.is_margin(line) {
                hidden[..plan.geometry.columns.period() * plan.layers[0].spectral.inputs].fill(0.0);
            }
            self.analysed.prefetch(start, shape, pitch);
            let result = self.layer(worker, index, line, hidden);
            hidden[..result.len()].copy_from_slice(result);
            plan.padded.columns.analyse(plan.isa, result, self.analysed.runs(start, shape, pitch));
        }
    }

    unsafe fn last(&self, worker: &mut Worker, line: usize) {
        let (plan, Geometry { rows, columns, .. }) = (self.plan, &self.plan.geometry);
        let ((slab, row, padded), index) = (plan.locate(line), plan.layers.len() - 1);
        // SAFETY: all belong to this line.
        unsafe {
            let hidden = self.hidden.slice(padded * plan.line_pitch, plan.line_pitch);
            let result =
                self.layer(worker, index, line, &hidden[columns.margin * plan.layers[index].spectral.inputs..]);
            let channels = result.len() / columns.points;
            for channel in 0..channels {
                let output = self
                    .output
                    .slice(((slab * channels + channel) * rows.points + row) * columns.points, columns.points);
                output.iter_mut().zip(result.chunks_exact(channels)).for_each(|(output, cell)| *output = cell[channel]);
            }
        }
    }

    /// One line through one layer.
    unsafe fn layer<'w>(&self, worker: &'w mut Worker, index: usize, line: usize, input: &[f32]) -> &'w mut [f32] {
        let (plan, layer, bases) = (self.plan, &self.plan.layers[index], self.plan.bases(index + 1));
        let (isa, points, [mut next, mut current]) = (plan.isa, bases.columns.points(), worker.lines.each_mut());
        let (start, shape, pitch) = plan.coefficients(bases, layer.spectral.width(), line);
        let mut length = points * layer.spectral.width();
        // SAFETY: they belong to this line.
        bases.columns.synthesise(isa, unsafe { self.mixed.runs(start, shape, pitch) }.view(), &mut next[..length]);
        self.mixed.prefetch(start + shape.1, shape, pitch);
        for (place, stage) in layer.stages.iter().enumerate() {
            let (start, input) = if place == 0 {
                (Start::OutputAndBias(&stage.bias), input)
            } else {
                (Start::Bias(&stage.bias), &current[..])
            };
            let weights = stage.matrix();
            matmul(
                isa,
                matrix_mut(next, points, stage.outputs()),
                start,
                matrix(input, points, weights.nrows()),
                weights,
            );
            length = points * stage.outputs();
            if stage.gelu {
                gelu(isa, &mut next[..length]);
            }
            (current, next) = (next, current);
        }
        &mut current[..length]
    }
}

/// Floats from one column frequency to the next. An odd number of cache lines, so that the
/// frequencies of a line do not all fall into the same sets of the cache.
fn frequency_pitch(bases: &Bases, width: usize) -> usize {
    ((bases.lines() * 2 * width).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
}
