//! Runs an FNO, given as a list of layers, with one pass over the activations for each layer.
//!
//! While a line is in cache, a pass finishes the previous spectral convolution on it, runs the
//! pointwise stages, and begins the next convolution with the transform along columns. Between
//! passes, [`Mixer`] does the rest of the convolution. All memory is reserved at the start.

use rayon::prelude::*;

use super::basis::{matrix, matrix_mut};
use super::domain::{Domain, Tasks};
use super::limit::Work;
use super::pairs::pack;
use super::spectral::{Convolution, Mixer};
use super::stage::{Line, Tape};
use super::team::{Shared, Team};
use super::{Buffer, CACHE_LINE, Geometry, Isa, Limit, Precision, Stage};
use crate::error::Result;

/// Tasks for each thread in a pass: enough to even out a thread that is held up.
const TASKS_PER_THREAD: usize = 32;
/// With fewer, threads would wait for the last slab longer than slabs save.
const SLABS_PER_THREAD: usize = 3;

/// The weights of a spectral convolution.
pub struct Spectral {
    /// (mode, real or imaginary, input, output); in bf16, (mode, input, output) pairs.
    pub weights: Buffer,
    /// That of the weights.
    pub precision: Precision,
    /// Channels into each mode's product.
    pub inputs: usize,
    /// Channels out of it.
    pub outputs: usize,
    /// A real (output, any) matrix that follows.
    pub then: Option<Buffer>,
}

impl Spectral {
    /// The same with its f32 weights rounded to bf16.
    pub fn rounded(self, isa: Isa) -> Result<Self> {
        let (mut pairs, len) = (Buffer::zeroed(self.weights.len() / 2)?, self.inputs * self.outputs);
        let modes = pairs.par_chunks_mut(len).zip(self.weights.par_chunks(2 * len));
        modes.for_each(|(pairs, weights)| pack(isa, pairs, weights, 2 * len));
        Ok(Self { weights: pairs, precision: Precision::Bf16, ..self })
    }
}

/// An FNO.
pub struct Network {
    /// The stages of each pass. The first pass lifts the input; if it has no stages, the first
    /// layer takes the input's features and a constant 1. Each later pass adds its convolution to
    /// its first stage, before the GELU.
    pub passes: Vec<Vec<Stage>>,
    /// The convolutions between the passes.
    pub convolutions: Vec<Spectral>,
}

/// A network, and the memory to run it on one sample.
pub struct Engine {
    domain: Domain,
    network: Network,
    line_pitch: usize,
    hidden: Buffer,
    spectra: [Buffer; 2],
    /// With the coefficients of the slab that each is at.
    workers: Vec<(Worker, Buffer)>,
    team: Team,
}

/// One thread's working memory.
pub(super) struct Worker {
    pub features: Buffer,
    pub tape: Tape,
    pub mixer: Mixer,
}

impl Worker {
    /// `width` is the most channels in any convolution.
    pub fn new(domain: &Domain, passes: &[Vec<Stage>], width: usize, backwards: bool) -> Result<Self> {
        let (points, features) =
            (domain.geometry.columns.period(), passes[0].first().map_or(width, |stage| stage.shape.inputs));
        Ok(Self {
            features: Buffer::zeroed(points * features)?,
            tape: Tape::new(points, passes.iter(), backwards)?,
            mixer: Mixer::new(domain, width)?,
        })
    }
}

/// One pass, and the memory that it works on. A task has its own lines of each buffer.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub domain: &'a Domain,
    pub index: usize,
    pub stages: &'a [Stage],
    /// Channels into and out of the pass.
    pub widths: (usize, usize),
    /// How each of those is stored.
    pub stored: (Precision, Precision),
    pub input: &'a [f32],
    pub output: Shared<'a>,
    /// Each padded line's activations before and after, which may be the same buffer.
    pub hidden: (Shared<'a>, Shared<'a>),
    pub line_pitch: usize,
    /// The spectrum that the pass completes, and the one that it begins.
    pub mixed: Shared<'a>,
    pub analysed: Shared<'a>,
}

/// Each of these needs its line to itself.
impl Pass<'_> {
    /// Where the part of a line that the pass covers lies in a buffer of activations.
    pub fn place(&self, line: usize, width: usize) -> (usize, usize) {
        let (padded, first_column) = self.domain.padded_place(self.index, line);
        (padded * self.line_pitch + first_column * width, self.domain.bases(self.index).columns.points() * width)
    }

    /// Gets a line ready for its stages.
    pub unsafe fn prepare<'l>(&'l self, features: &'l mut [f32], tape: &mut Tape, line: usize) -> Line<'l> {
        let (domain, columns) = (self.domain, &self.domain.bases(self.index).columns);
        let points = columns.points();
        if self.index == 0 {
            let features = &mut features[..points * self.widths.0];
            domain.read_features(self.input, line, features);
            return Line { points, input: features, packed: false, convolved: false };
        }
        let (width, floats) = (self.stages[0].shape.outputs, self.stored.0.floats_for(self.widths.0));
        let (start, len) = self.place(line, floats);
        // SAFETY: both belong to this line.
        let (mixed, input) =
            unsafe { (self.mixed.runs(domain.coefficients(self.index, width, line)), self.hidden.0.slice(start, len)) };
        columns.synthesise(domain.isa, mixed.view(), tape.convolved(points * width));
        self.mixed.prefetch(domain.coefficients(self.index, width, line + 1));
        // The lift leaves the margins alone, and an earlier run may have used them.
        if self.index == 1 && !domain.is_interior(1) {
            let margin = if domain.is_margin(line) { len } else { domain.geometry.columns.margin * floats };
            input[..margin].fill(0.0);
            input[len - margin..].fill(0.0);
        }
        Line { points, input, packed: self.stored.0 == Precision::Bf16, convolved: true }
    }

    pub unsafe fn forward(&self, Worker { features, tape, .. }: &mut Worker, line: usize) {
        let (domain, coefficients) = (self.domain, self.domain.coefficients(self.index, self.widths.1, line));
        let (start, len) = self.place(line, self.stored.1.floats_for(self.widths.1));
        // SAFETY: all belong to this line, and its input is no longer in use when its result is stored.
        unsafe {
            let prepared = self.prepare(features, tape, line);
            let points = prepared.points;
            self.analysed.prefetch(coefficients);
            let result = if self.stages.is_empty() {
                &mut features[..points * self.widths.1]
            } else {
                tape.forward(domain.isa, self.stages, prepared, false)
            };
            if self.index == domain.layers {
                return domain.write_output(result, line, self.output);
            }
            match self.stored.1 {
                Precision::F32 => self.hidden.1.slice(start, len).copy_from_slice(result),
                Precision::Bf16 => pack(domain.isa, self.hidden.1.slice(start, len), result, self.widths.1),
            }
            domain.bases(self.index).columns.analyse(domain.isa, result, self.analysed.runs(coefficients));
        }
    }

    /// All lines of a slab, whose new coefficients take the place of the old ones in `held`.
    unsafe fn forward_slab(&self, worker: &mut Worker, held: &mut [f32], slab: usize) {
        let (domain, bases) = (self.domain, self.domain.bases(self.index));
        let each_frequency = |held: &mut [f32], spectrum: Shared, width, transform: &dyn Fn(&mut [f32], &mut [f32])| {
            let signals = held.chunks_exact_mut(bases.frequency_pitch(width)).take(bases.columns.frequencies());
            for (frequency, signal) in signals.enumerate() {
                let (start, len) = (frequency * domain.mixing_pitch(bases, width), domain.slab_len(width));
                // SAFETY: these belong to this slab.
                transform(&mut signal[..bases.rows.points() * 2 * width], unsafe {
                    spectrum.slice(start + slab * len, len)
                });
            }
        };
        if self.index > 0 {
            let width = self.stages[0].shape.outputs;
            assert!(self.index == domain.layers || width == self.widths.1);
            each_frequency(held, self.mixed, width, &|signal, coefficients| {
                bases.rows.synthesise(domain.isa, matrix(coefficients, bases.rows.frequencies(), 4 * width), signal);
            });
        }
        let shared = Shared::new(held);
        let pass = Pass { mixed: shared, analysed: shared, ..*self };
        // SAFETY: the slab's lines are this task's, and each is read before it is written.
        domain.lines_of(self.index, slab).for_each(|line| unsafe { pass.forward(worker, line) });
        if self.index < domain.layers {
            let width = self.widths.1;
            each_frequency(held, self.analysed, width, &|signal, coefficients| {
                bases.rows.analyse(domain.isa, signal, matrix_mut(coefficients, bases.rows.frequencies(), 4 * width));
            });
        }
    }
}

/// How the input of a pass with these stages is stored. A gate needs it in f32.
fn stored_for(stages: &[Stage]) -> Precision {
    let first = stages.first().filter(|_| stages.iter().all(|stage| !stage.shape.gated));
    first.map_or(Precision::F32, Stage::precision)
}

impl Engine {
    /// Prepares `network` for as many threads as the current rayon pool has. `precision` is that of its stages.
    pub fn new(isa: Isa, precision: Precision, geometry: Geometry, mut network: Network) -> Result<Self> {
        if precision == Precision::Bf16 {
            let mut stages = network.passes.iter_mut().flatten().enumerate();
            stages.try_for_each(|(index, stage)| stage.round(isa, index == 0))?;
        }
        let (threads, Network { passes, convolutions }) = (rayon::current_num_threads(), &network);
        let by_slab = geometry.time.points >= threads * SLABS_PER_THREAD;
        let tasks = if by_slab { Tasks::Slabs } else { Tasks::Lines(threads * TASKS_PER_THREAD) };
        let domain = Domain::new(isa, geometry, 1, convolutions.len(), tasks);
        let kept = convolutions.iter().map(|spectral| spectral.inputs).max().unwrap_or(0);
        let mixed = passes[1..].iter().map(|stages| stages[0].shape.outputs).max().unwrap_or(0);
        let widest = convolutions.iter().map(|spectral| spectral.outputs).fold(kept.max(mixed), usize::max);
        let stored = passes[1..].iter().map(|stages| stored_for(stages).floats_for(stages[0].shape.inputs));
        let line_pitch = (domain.geometry.columns.period() * stored.max().unwrap_or(0)).next_multiple_of(CACHE_LINE);
        let slab = if by_slab { domain.spectrum_len(widest) } else { 0 };
        let worker = |_| Ok((Worker::new(&domain, passes, widest, false)?, Buffer::zeroed(slab)?));
        let spectrum = |width| {
            Buffer::zeroed(domain.geometry.columns.frequencies.len() * domain.mixing_pitch(&domain.padded, width))
        };
        Ok(Self {
            workers: (0..threads).map(worker).collect::<Result<_>>()?,
            hidden: Buffer::zeroed(domain.padded.lines * line_pitch)?,
            spectra: [spectrum(kept)?, spectrum(mixed)?],
            team: Team::new(threads, domain.phases()),
            domain,
            network,
            line_pitch,
        })
    }

    /// Measures the least that one run could take, on the threads of the current rayon pool.
    pub fn limit(&self) -> Result<Limit> {
        Work::of(&self.domain, &self.network).limit(self.domain.isa)
    }

    /// Runs the network on (time slab, plane, row, column) arrays.
    pub fn run(&mut self, input: &[f32], output: &mut [f32]) {
        let Self {
            domain,
            network: Network { passes, convolutions },
            line_pitch,
            hidden,
            spectra: [analysed, mixed],
            workers,
            team,
        } = self;
        let [output, hidden, analysed, mixed] = [output, hidden, analysed, mixed].map(Shared::new);
        team.run(workers, |(worker, slab), phase, task| {
            let (index, stages) = (phase / 2, &passes[phase / 2]);
            if phase % 2 == 0 {
                let next = convolutions.get(index).map_or(0, |spectral| spectral.inputs);
                let widths = (stages.first().map_or(next, |stage| stage.shape.inputs), next);
                let pass = Pass {
                    domain,
                    index,
                    stages,
                    widths,
                    stored: (stored_for(stages), passes.get(index + 1).map_or(Precision::F32, |next| stored_for(next))),
                    input,
                    output,
                    hidden: (hidden, hidden),
                    line_pitch: *line_pitch,
                    mixed,
                    analysed,
                };
                // SAFETY: the team runs one phase at a time, and gives each task, and so each line, to one worker.
                return unsafe {
                    match domain.tasks {
                        Tasks::Lines(_) => domain.lines_of(index, task).for_each(|line| pass.forward(worker, line)),
                        Tasks::Slabs => pass.forward_slab(worker, slab, task),
                    }
                };
            }
            let (&Spectral { ref weights, precision, inputs, outputs, ref then }, width) =
                (&convolutions[index], passes[index + 1][0].shape.outputs);
            let (from, to) = (domain.bases(index), domain.bases(index + 1));
            // SAFETY: likewise each frequency.
            let (analysed, mixed) = unsafe {
                (analysed.nth(task, domain.mixing_pitch(from, inputs)), mixed.nth(task, domain.mixing_pitch(to, width)))
            };
            worker.mixer.analyse(domain, from, analysed, inputs);
            worker.mixer.mix(Convolution { domain, frequency: task, weights, precision, inputs, outputs }, &mut []);
            then.iter().for_each(|then| worker.mixer.map_channels(domain, then, outputs));
            worker.mixer.synthesise(domain, to, mixed, width);
        });
    }
}
