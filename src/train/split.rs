//! Which windows train, which choose the weights, and which test. No frame is in two of them.

use std::ops::Range;

use super::dataset::{Dataset, Place};
use crate::error::{Error, Result};
use crate::formats::{Benchmark, Subset};

/// With fewer runs, holding out a whole one would cost too much of what there is to learn.
const RUNS_TO_HOLD_ONE_OUT: usize = 3;
/// The share of the runs, or of the frames, that is held out.
const HELD_OUT: f64 = 0.1;

/// Windows of one stretch.
#[derive(Debug, Clone)]
struct Span {
    stretch: usize,
    starts: Range<usize>,
    /// No window reaches beyond this frame.
    end: usize,
}

impl Span {
    fn over(stretch: usize, frames: Range<usize>) -> Self {
        Self { stretch, end: frames.end, starts: frames }
    }
}

/// A data set's windows, divided.
pub struct Split {
    subsets: [Vec<Span>; 3],
    /// How, in words.
    pub description: String,
}

impl Split {
    /// Holds out validation windows and, if `test_frames` is given, test windows that long.
    pub fn new(data: &Dataset, test_frames: Option<usize>) -> Result<Self> {
        let length = data.task.span();
        let mut subsets = Self::by_index(data, test_frames.unwrap_or(length));
        let mut ways = Vec::from_iter(
            subsets.iter().any(|spans| !spans.is_empty()).then(|| "following the data set's index files".to_owned()),
        );
        for (index, stretch) in data.stretches.iter().enumerate().filter(|(_, stretch)| stretch.frames >= length) {
            let subset = match &data.origins[stretch.origin].benchmark {
                Some(Benchmark { starts: Some(_), .. }) => continue,
                Some(Benchmark { held_out: true, .. }) => Subset::Test,
                _ => Subset::Train,
            };
            subsets[subset as usize].push(Span::over(index, 0..stretch.frames));
        }
        let [mut train, mut validation, mut test] = subsets;
        if let Some(frames) = test_frames.filter(|_| test.is_empty()) {
            ways.push(format!("testing on {}", hold_out(data, &mut train, &mut test, frames)));
        }
        if validation.is_empty() {
            ways.push(format!("validating on {}", hold_out(data, &mut train, &mut validation, length)));
        }
        let split = Self { subsets: [train, validation, test], description: ways.join("; ") };
        let lacks = |subset, frames| split.places(subset, frames, 1).is_empty();
        if lacks(Subset::Train, length)
            || lacks(Subset::Val, length)
            || test_frames.is_some() && lacks(Subset::Test, length)
        {
            let longest = data.stretches.iter().map(|stretch| stretch.frames).max().unwrap_or(0);
            let needed = 2 * length + data.task.window + test_frames.map_or(0, |frames| frames + data.task.window);
            let cause = format!(
                "too few frames: the longest stretch without a gap has {longest}, and it takes {needed} to hold some out from \
                 windows of {} in and {} out; give more data, or a shorter `--window` and `--horizon`",
                data.task.window, data.task.horizon
            );
            let cause = if data.task.steady || data.problem.is_some() {
                "too few samples to hold any out; give three or more".into()
            } else {
                cause
            };
            return Err(Error::file(&data.path, cause));
        }
        Ok(split)
    }

    /// The listed windows, less any training window that shares a frame with a held-out one.
    fn by_index(data: &Dataset, test_frames: usize) -> [Vec<Span>; 3] {
        let (mut subsets, length) = ([Vec::new(), Vec::new(), Vec::new()], data.task.span());
        for (index, stretch) in data.stretches.iter().enumerate() {
            let Some(starts) =
                data.origins[stretch.origin].benchmark.as_ref().and_then(|benchmark| benchmark.starts.as_ref())
            else {
                continue;
            };
            let held_out = [(&starts[Subset::Val as usize], length), (&starts[Subset::Test as usize], test_frames)];
            let overlaps = |start: usize| {
                held_out.iter().any(|(others, frames)| {
                    others.iter().any(|&other| other < start + length && start < other + frames)
                })
            };
            for (subset, spans) in Subset::ALL.into_iter().zip(&mut subsets) {
                let kept = starts[subset as usize].iter().filter(|&&start| subset != Subset::Train || !overlaps(start));
                let inside = kept
                    .filter_map(|start| start.checked_sub(stretch.first))
                    .filter(|start| start + length <= stretch.frames);
                spans.extend(inside.map(|start| Span {
                    stretch: index,
                    starts: start..start + 1,
                    end: stretch.frames,
                }));
            }
        }
        subsets
    }

    /// A subset's windows of `frames` frames, `stride` apart.
    pub(super) fn places(&self, subset: Subset, frames: usize, stride: usize) -> Vec<Place> {
        let of_span = |&Span { stretch, ref starts, end }: &Span| {
            starts
                .clone()
                .step_by(stride)
                .filter(move |start| start + frames <= end)
                .map(move |start| Place { stretch, start })
        };
        self.subsets[subset as usize].iter().flat_map(of_span).collect()
    }
}

/// Moves whole runs from `train` to `held`, or else the end of each run, after a gap of one window.
fn hold_out(data: &Dataset, train: &mut Vec<Span>, held: &mut Vec<Span>, length: usize) -> String {
    let run_of = |span: &Span| data.origins[data.stretches[span.stretch].origin].run.as_str();
    let mut runs: Vec<_> = train.iter().map(run_of).collect();
    runs.sort_by_key(|run| (run.len(), *run));
    runs.dedup();
    // Evenly spaced, and so never the extremes of a sweep whose names carry its parameter.
    let count = ((runs.len() as f64 * HELD_OUT).round() as usize).max(1).min(runs.len());
    let chosen: Vec<_> = (0..count).map(|index| runs[(2 * index + 1) * runs.len() / (2 * count)]).collect();
    let frames_of = |runs: &[&str]| {
        train.iter().filter(|span| runs.contains(&run_of(span))).map(|span| span.starts.len()).sum::<usize>()
    };
    let long_enough = train.iter().any(|span| chosen.contains(&run_of(span)) && span.end - span.starts.start >= length);
    if runs.len() >= RUNS_TO_HOLD_ONE_OUT && long_enough && 2 * frames_of(&chosen) < frames_of(&runs) {
        held.extend(train.extract_if(.., |span| chosen.contains(&run_of(span))));
        let names: Vec<_> = chosen.iter().take(3).map(|run| run.rsplit(['/', '\\']).next().unwrap_or(run)).collect();
        return format!(
            "{count} of {} runs ({}{})",
            runs.len(),
            names.join(", "),
            if count > 3 { ", ..." } else { "" }
        );
    }
    for run in &runs {
        let frames: usize = train.iter().filter(|span| run_of(span) == *run).map(|span| span.starts.len()).sum();
        let mut wanted = (frames as f64 * HELD_OUT) as usize;
        let mut cut: Option<(usize, usize)> = None;
        for span in train.iter_mut().rev().filter(|span| run_of(span) == *run) {
            if wanted == 0 && cut.is_some() {
                break;
            }
            let first = span.starts.end.saturating_sub(wanted.max(length)).max(span.starts.start);
            held.push(Span { starts: first..span.starts.end, ..span.clone() });
            (wanted, cut) = (wanted.saturating_sub(span.starts.end - first), Some((span.stretch, first)));
            span.starts.end = first;
        }
        if let Some((stretch, first)) = cut {
            let end = first.saturating_sub(data.task.window);
            for span in train.iter_mut().filter(|span| span.stretch == stretch) {
                (span.end, span.starts.end) = (span.end.min(end), span.starts.end.min(end));
            }
        }
    }
    train.retain(|span| !span.starts.is_empty());
    format!("the end of {}, after a gap", if runs.len() == 1 { "the run" } else { "each run" })
}

/// At most `most` of `places`, evenly spread.
pub(super) fn spread(places: &[Place], most: usize) -> Vec<Place> {
    let count = most.min(places.len());
    (0..count).map(|index| places[index * places.len() / count]).collect()
}
