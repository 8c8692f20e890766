//! Multiphysics Bench's folders: `<field>/<sample>.mat` or, with time, `<field>/<sample>/<step>.mat`.

mod mat;
mod problem;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ndarray::{Array2, Axis};

use super::{Reader, Trajectory, has_extension, list};
use crate::calibration::Length;
use crate::error::{Error, InFile, Result};
use crate::frame::{Field, Grid};
use crate::wire::Message;
pub use problem::{Problem, elder, electro_fluid};

/// One sample of a problem's folder.
#[derive(Debug, Clone)]
pub struct Sample {
    /// The problem's folder.
    pub folder: PathBuf,
    /// Which that is.
    pub problem: Problem,
    /// The sample's number.
    pub number: u64,
}

/// The problem that most of the folders in `folder` belong to, if two or more do.
pub(super) fn problem_in(folder: &Path) -> Option<Problem> {
    let present = |problem: &Problem| problem.fields().iter().filter(|field| folder.join(field).is_dir()).count();
    let is_given = |problem: &Problem| folder.join(problem.fields()[0]).is_dir();
    let holds_samples = |problem: &Problem| {
        problem.fields().iter().any(|field| numbers(folder, *problem, field).is_ok_and(|found| !found.is_empty()))
    };
    Problem::ALL
        .into_iter()
        .max_by_key(|problem| (present(problem), is_given(problem)))
        .filter(|problem| present(problem) >= 2 && holds_samples(problem))
}

fn numbers(folder: &Path, problem: Problem, field: &str) -> Result<BTreeSet<u64>> {
    let is_sample = |path: &Path| if problem.frames() > 1 { path.is_dir() } else { has_extension(path, &["mat"]) };
    Ok(list(&folder.join(field), is_sample)?
        .iter()
        .filter_map(|path| path.file_stem()?.to_str()?.parse().ok())
        .collect())
}

/// A trajectory for each sample, in the order of their numbers.
pub(super) fn describe(folder: &Path, problem: Problem) -> Result<Vec<Trajectory>> {
    let fields = problem.fields();
    let all = fields.iter().map(|field| numbers(folder, problem, field)).collect::<Result<Vec<_>>>()?;
    let sample = |&number: &u64| Sample { folder: folder.to_owned(), problem, number };
    let samples: Vec<_> = all.iter().flatten().collect::<BTreeSet<_>>().into_iter().map(sample).collect();
    for sample in &samples {
        let files = ndarray::indices((fields.len(), problem.frames()))
            .into_iter()
            .filter(|&(field, step)| field > 0 || step == 0);
        if let Some(path) = files.map(|(field, step)| sample.file(fields[field], step)).find(|path| !path.is_file()) {
            return Err(Error::file(
                &path,
                format!("is missing, and other files of sample {} are there", sample.number),
            ));
        }
    }
    let (rows, columns) = mat::read(&samples[0].file(fields[0], 0))?.real.dim();
    let (grid, channels) = (Grid { rows, columns }, problem.channels());
    let describe = |sample: Sample| {
        let path = folder.join(sample.number.to_string());
        let mut trajectory = Trajectory::unnamed(&path, 0, grid, Reader::Multiphysics(sample, grid));
        (trajectory.stream.channels, trajectory.named, trajectory.frames) =
            (channels.clone(), true, Some(problem.frames()));
        if let Some(extent) = problem.extent(grid) {
            let measured = &mut trajectory.measured;
            (measured.x, measured.y, measured.length_unit) = (Some(extent.x), Some(extent.y), Some(Length::SI));
        }
        trajectory
    };
    Ok(samples.into_iter().map(describe).collect())
}

impl Sample {
    fn file(&self, field: &str, step: usize) -> PathBuf {
        let (folder, number) = (self.folder.join(field), self.number);
        folder.join(if self.problem.frames() > 1 { format!("{number}/{step}.mat") } else { format!("{number}.mat") })
    }

    /// The given field does not change, so only its first step is read.
    pub(super) fn read(
        &self,
        grid: Grid,
        steps: Range<usize>,
        sink: &mut dyn FnMut(Message) -> Result<()>,
    ) -> Result<()> {
        let fields = self.problem.fields();
        let given = self.planes(fields[0], 0, grid)?;
        for step in (0..self.problem.frames()).filter(|step| steps.contains(step)) {
            let solved = fields[1..].iter().map(|field| self.planes(field, step, grid)).collect::<Result<Vec<_>>>()?;
            let planes: Vec<_> = given.iter().chain(solved.iter().flatten()).map(|plane| plane.view()).collect();
            let frame = ndarray::stack(Axis(0), &planes).expect("the planes are alike");
            let number = if self.problem.frames() > 1 { step as i64 } else { self.number as i64 };
            sink(Message::from_field(frame.view(), number, f64::NAN).in_file(&self.folder)?)?;
        }
        Ok(())
    }

    fn planes(&self, field: &str, step: usize, grid: Grid) -> Result<Vec<Array2<f32>>> {
        let path = self.file(field, step);
        let mat::Matrix { real, imaginary } = mat::read(&path)?;
        let (rows, columns) = real.dim();
        if (Grid { rows, columns }) != grid {
            Err(Error::file(&path, format!("is {rows} x {columns}, but the first sample is {grid}")))
        } else if self.problem.is_complex(field) {
            Ok(vec![real, imaginary.unwrap_or_else(|| Array2::zeros((rows, columns)))])
        } else if imaginary.iter().flatten().any(|&value| value != 0.0) {
            Err(Error::file(&path, format!("is complex, but `{field}` is a real field")))
        } else {
            Ok(vec![real])
        }
    }

    /// Writes the frames of a problem whose fields are real.
    pub fn write(&self, frames: &[Field]) -> Result<()> {
        for (step, frame) in frames.iter().enumerate() {
            for (field, plane) in self.problem.fields().iter().zip(frame.outer_iter()) {
                let (path, bytes) = (self.file(field, step), mat::encode(&format!("export_{field}"), plane));
                std::fs::create_dir_all(crate::files::folder_of(&path))
                    .and_then(|()| std::fs::write(&path, bytes))
                    .in_file(&path)?;
            }
        }
        Ok(())
    }
}
