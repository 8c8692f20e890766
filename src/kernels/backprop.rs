//! An FNO's forward and backward pass on a batch, on the engine's own passes.
//!
//! Only each layer's input and spectrum are kept. Going backwards, a line's stages are run again
//! while it is in cache, which is cheaper than storing what they make. Gradients are summed by task
//! and then in the order of the tasks, so the result does not depend on the number of threads.

use std::ops::Range;

use super::domain::{Domain, Tasks};
use super::engine::{Pass, Worker};
use super::spectral::Convolution;
use super::team::{Shared, Team};
use super::{Buffer, CACHE_LINE, Geometry, Isa, Precision, Stage, StageShape};
use crate::error::Result;

const TASKS: usize = 48;

/// What a layer keeps for the way back.
struct Kept {
    input: Buffer,
    modes: Buffer,
    mixed: Buffer,
}

/// A network of constant width, whose parameters the caller holds in one array: every stage's in
/// order, and from [`Backprop::spectral`] on, each convolution's.
pub struct Backprop {
    plan: Plan,
    kept: Vec<Kept>,
    /// A spectrum on its way forwards, or two gradients of spectra on their way back.
    spectra: [Buffer; 2],
    /// The gradient of a layer's input by way of its stages.
    of_hidden: Buffer,
    /// Each task's share of the stages' gradients.
    by_task: Buffer,
    workers: Vec<(Worker, [Buffer; 2])>,
    team: Team,
}

struct Plan {
    domain: Domain,
    passes: Vec<Vec<Stage>>,
    /// Where each pass's parameters lie.
    places: Vec<Range<usize>>,
    width: usize,
    line_pitch: usize,
}

impl Plan {
    fn stage_parameters(&self) -> usize {
        self.places[self.places.len() - 1].end.next_multiple_of(CACHE_LINE)
    }

    fn spectral(&self, layer: usize) -> Range<usize> {
        let len = self.domain.geometry.modes() * 2 * self.width * self.width;
        let start = self.stage_parameters() + layer * len;
        start..start + len
    }

    fn convolution<'a>(&'a self, parameters: &'a [f32], layer: usize, frequency: usize) -> Convolution<'a> {
        Convolution {
            domain: &self.domain,
            frequency,
            weights: &parameters[self.spectral(layer)],
            precision: Precision::F32,
            inputs: self.width,
            outputs: self.width,
        }
    }

    /// `kept` is each layer's input, modes and spectrum.
    fn pass<'a>(
        &'a self,
        index: usize,
        input: &'a [f32],
        output: Shared<'a>,
        kept: &[[Shared<'a>; 3]],
        analysed: Shared<'a>,
    ) -> Pass<'a> {
        let (stages, [before, _, mixed], [after, ..]) =
            (&self.passes[index], kept[index.saturating_sub(1)], kept[index.min(kept.len() - 1)]);
        let widths = (stages[0].shape.inputs, self.width);
        Pass {
            domain: &self.domain,
            index,
            stages,
            widths,
            stored: (Precision::F32, Precision::F32),
            input,
            output,
            hidden: (before, after),
            line_pitch: self.line_pitch,
            mixed,
            analysed,
        }
    }
}

impl Backprop {
    /// For `batch` samples at a time, with stages of these shapes in each pass.
    pub fn new(isa: Isa, geometry: Geometry, passes: &[Vec<StageShape>], batch: usize) -> Result<Self> {
        let (domain, width) =
            (Domain::new(isa, geometry, batch, passes.len() - 1, Tasks::Lines(TASKS)), passes[1][0].inputs);
        let mut end = 0;
        let places = passes.iter().map(|shapes| {
            let start = end;
            end += shapes.iter().map(|shape| shape.parameters()).sum::<usize>();
            start..end
        });
        let stages = |shapes: &Vec<StageShape>| {
            shapes.iter().map(|&shape| Stage::new(shape, &vec![0.0; shape.parameters()])).collect()
        };
        let (points, widest) =
            (domain.geometry.columns.period(), passes.iter().flatten().map(|shape| shape.outputs).max().unwrap_or(0));
        let line_pitch = (points * width).next_multiple_of(CACHE_LINE);
        let plan = Plan {
            places: places.collect(),
            passes: passes.iter().map(stages).collect::<Result<_>>()?,
            domain,
            width,
            line_pitch,
        };

        let domain = &plan.domain;
        let (hidden, spectrum) =
            (|| Buffer::zeroed(domain.padded.lines * line_pitch), || Buffer::zeroed(domain.spectrum_len(width)));
        let kept = |_| {
            Ok(Kept {
                input: hidden()?,
                modes: Buffer::zeroed(domain.geometry.modes() * batch * 4 * width)?,
                mixed: spectrum()?,
            })
        };
        let worker = |_| {
            Ok((
                Worker::new(domain, &plan.passes, width, true)?,
                [Buffer::zeroed(points * widest)?, Buffer::zeroed(points * widest)?],
            ))
        };
        Ok(Self {
            kept: (0..domain.layers).map(kept).collect::<Result<_>>()?,
            spectra: [spectrum()?, spectrum()?],
            of_hidden: hidden()?,
            by_task: Buffer::zeroed(TASKS * plan.stage_parameters())?,
            workers: (0..rayon::current_num_threads()).map(worker).collect::<Result<_>>()?,
            team: Team::new(rayon::current_num_threads(), domain.phases()),
            plan,
        })
    }

    /// Where a layer's spectral weights lie among the parameters. The last layer's end them.
    pub fn spectral(&self, layer: usize) -> Range<usize> {
        self.plan.spectral(layer)
    }

    /// Runs the network on (sample, time slab, plane, row, column) arrays.
    pub fn forward(&mut self, parameters: &[f32], input: &[f32], output: &mut [f32]) {
        let mut rest = parameters;
        for stage in self.plan.passes.iter_mut().flatten() {
            let own;
            (own, rest) = rest.split_at(stage.shape.parameters());
            stage.load(own);
        }
        let (plan, kept) = (&self.plan, share(&mut self.kept));
        let (domain, width, output, analysed) =
            (&plan.domain, plan.width, Shared::new(output), Shared::new(&mut self.spectra[0]));
        self.team.run(&mut self.workers, |(worker, _), phase, task| {
            let index = phase / 2;
            if phase % 2 == 0 {
                let pass = plan.pass(index, input, output, &kept, analysed);
                // SAFETY: the team runs one phase at a time, and gives each task, and so each line, to one worker.
                return domain.lines_of(index, task).for_each(|line| unsafe { pass.forward(worker, line) });
            }
            let (from, to, [_, modes, mixed]) = (domain.bases(index), domain.bases(index + 1), kept[index]);
            // SAFETY: likewise each frequency.
            unsafe {
                worker.mixer.analyse(domain, from, analysed.nth(task, from.frequency_pitch(width)), width);
                worker.mixer.mix(
                    plan.convolution(parameters, index, task),
                    modes.share_of(task, domain.geometry.columns.frequencies.len()),
                );
                worker.mixer.synthesise(domain, to, mixed.nth(task, to.frequency_pitch(width)), width);
            }
        });
    }

    /// After [`Self::forward`] with the same `parameters` and `input`: writes the `gradients` of
    /// the parameters, given that of the output.
    pub fn backward(&mut self, parameters: &[f32], input: &[f32], of_output: &[f32], gradients: &mut [f32]) {
        let (plan, kept) = (&self.plan, share(&mut self.kept));
        let (domain, width, frequencies) = (&plan.domain, plan.width, plan.domain.geometry.columns.frequencies.len());
        let [of_mixed, of_analysed] = self.spectra.each_mut().map(|spectrum| Shared::new(spectrum));
        let (of_stages, of_spectral) = gradients.split_at_mut(plan.stage_parameters());
        let [of_hidden, by_task, of_spectral] =
            [&mut self.of_hidden, &mut self.by_task[..], of_spectral].map(Shared::new);
        self.team.run(&mut self.workers, |(worker, flow), step, task| {
            let phase = 2 * domain.layers - step;
            let index = phase / 2;
            // SAFETY: as on the way forwards; and each task has its own row of `by_task`.
            unsafe {
                if phase.is_multiple_of(2) {
                    let pass = plan.pass(index, input, Shared::new(&mut []), &kept, of_analysed);
                    let gradients = &mut by_task.share_of(task, TASKS)[plan.places[index].clone()];
                    gradients.fill(0.0);
                    let back = Back {
                        pass,
                        parameters: &parameters[plan.places[index].clone()],
                        of_output,
                        of_hidden,
                        of_mixed,
                    };
                    return domain.lines_of(index, task).for_each(|line| back.line(worker, flow, gradients, line));
                }
                let (from, to, [_, modes, _]) = (domain.bases(index + 1), domain.bases(index), kept[index]);
                let of_weights = of_spectral.share_of(index * frequencies + task, domain.layers * frequencies);
                worker.mixer.analyse(domain, from, of_mixed.nth(task, from.frequency_pitch(width)), width);
                worker.mixer.mix_backwards(
                    plan.convolution(parameters, index, task),
                    modes.share_of(task, frequencies),
                    of_weights,
                );
                worker.mixer.synthesise(domain, to, of_analysed.nth(task, to.frequency_pitch(width)), width);
            }
        });
        of_stages.fill(0.0);
        for share in self.by_task.chunks_exact(of_stages.len()) {
            of_stages.iter_mut().zip(share).for_each(|(sum, share)| *sum += share);
        }
    }
}

fn share(kept: &mut [Kept]) -> Vec<[Shared<'_>; 3]> {
    kept.iter_mut()
        .map(|Kept { input, modes, mixed }| [input, modes, mixed].map(|buffer| Shared::new(buffer)))
        .collect()
}

/// A pass in reverse. The pass's `analysed` holds that spectrum's gradient.
struct Back<'a> {
    pass: Pass<'a>,
    parameters: &'a [f32],
    of_output: &'a [f32],
    of_hidden: Shared<'a>,
    of_mixed: Shared<'a>,
}

impl Back<'_> {
    /// Needs the line to itself.
    unsafe fn line(
        &self,
        Worker { features, tape, .. }: &mut Worker,
        flow: &mut [Buffer; 2],
        gradients: &mut [f32],
        line: usize,
    ) {
        let (pass @ Pass { domain, index, stages, line_pitch, .. }, width) = (self.pass, self.pass.widths.1);
        let (isa, columns, coefficients) =
            (domain.isa, &domain.bases(index).columns, domain.coefficients(index, width, line));
        let (start, len) = pass.place(line, width);
        // SAFETY: all belong to this line.
        unsafe {
            let prepared = pass.prepare(features, tape, line);
            pass.analysed.prefetch(coefficients);
            let results = tape.forward(isa, stages, prepared, true).len();

            let of_result = &mut flow[0][..results];
            if index == domain.layers {
                domain.read_output(self.of_output, line, of_result);
            } else {
                columns.synthesise(isa, pass.analysed.runs(coefficients).view(), of_result);
                // The last pass never visits the margins, so nothing flows back into them from there.
                if index + 1 < domain.layers || index == 0 || !domain.is_margin(line) {
                    super::pointwise::add(isa, of_result, self.of_hidden.slice(start, len));
                }
            }
            if index == 0 {
                tape.backward(isa, (stages, prepared), (self.parameters, gradients), flow, None);
                return;
            }
            self.of_hidden.nth(start / line_pitch, line_pitch).fill(0.0);
            self.of_mixed.prefetch(coefficients);
            let of_sum = tape.backward(
                isa,
                (stages, prepared),
                (self.parameters, gradients),
                flow,
                Some(self.of_hidden.slice(start, len)),
            );
            columns.analyse(isa, of_sum, self.of_mixed.runs(coefficients));
        }
    }
}
