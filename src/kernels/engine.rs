//! Runs an FNO, given as a list of layers, with one pass over the activations for each layer.
//!
//! While a line is in cache, a pass finishes the previous spectral convolution on it, runs the
//! pointwise stages, and begins the next convolution with the transform along columns. Between
//! passes, [`Mixer`] does the rest of the convolution. All memory is reserved at the start.

use super::domain::Domain;
use super::spectral::{Convolution, Mixer};
use super::stage::{Line, Tape};
use super::team::{Shared, Team};
use super::{Buffer, CACHE_LINE, Geometry, Isa, Stage};
use crate::error::Result;

/// Tasks for each thread in a pass: enough to even out a thread that is held up.
const TASKS_PER_THREAD: usize = 32;

/// The weights of a spectral convolution.
pub struct Spectral {
    /// (mode, real or imaginary, input, output)
    pub weights: Buffer,
    /// Channels into each mode's product.
    pub inputs: usize,
    /// Channels out of it.
    pub outputs: usize,
    /// A real (output, any) matrix that follows.
    pub then: Option<Buffer>,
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
    workers: Vec<Worker>,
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
            return Line { points, input: features, convolved: false };
        }
        let (width, (start, len)) = (self.stages[0].shape.outputs, self.place(line, self.widths.0));
        // SAFETY: both belong to this line.
        let (mixed, input) =
            unsafe { (self.mixed.runs(domain.coefficients(self.index, width, line)), self.hidden.0.slice(start, len)) };
        columns.synthesise(domain.isa, mixed.view(), tape.convolved(points * width));
        self.mixed.prefetch(domain.coefficients(self.index, width, line + 1));
        // The lift leaves the margins alone, and an earlier run may have used them.
        if self.index == 1 && !domain.is_interior(1) {
            let margin = if domain.is_margin(line) { len } else { domain.geometry.columns.margin * self.widths.0 };
            input[..margin].fill(0.0);
            input[len - margin..].fill(0.0);
        }
        Line { points, input, convolved: true }
    }

    pub unsafe fn forward(&self, Worker { features, tape, .. }: &mut Worker, line: usize) {
        let (domain, coefficients) = (self.domain, self.domain.coefficients(self.index, self.widths.1, line));
        let (start, len) = self.place(line, self.widths.1);
        // SAFETY: all belong to this line, and its input is no longer in use when its result is stored.
        unsafe {
            let prepared = self.prepare(features, tape, line);
            self.analysed.prefetch(coefficients);
            let result = if self.stages.is_empty() {
                &mut features[..len]
            } else {
                tape.forward(domain.isa, self.stages, prepared, false)
            };
            if self.index == domain.layers {
                return domain.write_output(result, line, self.output);
            }
            self.hidden.1.slice(start, len).copy_from_slice(result);
            domain.bases(self.index).columns.analyse(domain.isa, result, self.analysed.runs(coefficients));
        }
    }
}

impl Engine {
    /// Prepares `network` for as many threads as the current rayon pool has.
    pub fn new(isa: Isa, geometry: Geometry, network: Network) -> Result<Self> {
        let (threads, Network { passes, convolutions }) = (rayon::current_num_threads(), &network);
        let domain = Domain::new(isa, geometry, 1, convolutions.len(), threads * TASKS_PER_THREAD);
        let kept = convolutions.iter().map(|spectral| spectral.inputs).max().unwrap_or(0);
        let mixed = passes[1..].iter().map(|stages| stages[0].shape.outputs).max().unwrap_or(0);
        let widest = convolutions.iter().map(|spectral| spectral.outputs).fold(kept.max(mixed), usize::max);
        let line_pitch = (domain.geometry.columns.period() * kept).next_multiple_of(CACHE_LINE);
        Ok(Self {
            workers: (0..threads).map(|_| Worker::new(&domain, passes, widest, false)).collect::<Result<_>>()?,
            hidden: Buffer::zeroed(domain.padded.lines * line_pitch)?,
            spectra: [Buffer::zeroed(domain.spectrum_len(kept))?, Buffer::zeroed(domain.spectrum_len(mixed))?],
            team: Team::new(threads, domain.phases()),
            domain,
            network,
            line_pitch,
        })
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
        team.run(workers, |worker, phase, task| {
            let (index, stages) = (phase / 2, &passes[phase / 2]);
            if phase % 2 == 0 {
                let next = convolutions.get(index).map_or(0, |spectral| spectral.inputs);
                let widths = (stages.first().map_or(next, |stage| stage.shape.inputs), next);
                let pass = Pass {
                    domain,
                    index,
                    stages,
                    widths,
                    input,
                    output,
                    hidden: (hidden, hidden),
                    line_pitch: *line_pitch,
                    mixed,
                    analysed,
                };
                // SAFETY: the team runs one phase at a time, and gives each task, and so each line, to one worker.
                return domain.lines_of(index, task).for_each(|line| unsafe { pass.forward(worker, line) });
            }
            let (Spectral { weights, inputs, outputs, then }, width) =
                (&convolutions[index], passes[index + 1][0].shape.outputs);
            let (from, to) = (domain.bases(index), domain.bases(index + 1));
            // SAFETY: likewise each frequency.
            let (analysed, mixed) = unsafe {
                (analysed.nth(task, from.frequency_pitch(*inputs)), mixed.nth(task, to.frequency_pitch(width)))
            };
            worker.mixer.analyse(domain, from, analysed, *inputs);
            worker
                .mixer
                .mix(Convolution { domain, frequency: task, weights, inputs: *inputs, outputs: *outputs }, &mut []);
            then.iter().for_each(|then| worker.mixer.map_channels(domain, then, *outputs));
            worker.mixer.synthesise(domain, to, mixed, width);
        });
    }
}
