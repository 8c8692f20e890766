//! RealPDEBench's folders, names and index files.
//!
//! ```text
//! <scenario>/{real,numerical}/<sim_id>                       HDF5
//! <scenario>/hf_dataset/{real,numerical}/data-*.arrow        Arrow
//! <scenario>/hf_dataset/{train,val,test}_index_<part>.json   window starts
//! <scenario>/{in_dist_test,out_dist_test}_params_<part>.json held-out operating points
//! ```

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Trajectory;
use crate::error::{Error, InFile, Result};

pub(super) const ARROW_FOLDER: &str = "hf_dataset";
/// The inputs that the controlled cylinder's names carry.
const NAMED_INPUTS: [&str; 2] = ["re", "freq"];

/// A scenario's measurements, or its simulations.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "as the type says")]
pub enum Part {
    Real,
    Simulated,
}

impl Part {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Real => "real",
            Self::Simulated => "numerical",
        }
    }
}

/// What some windows are for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Subset {
    /// Training.
    Train,
    /// Choosing the best weights.
    Val,
    /// The final figures.
    Test,
}

impl Subset {
    /// In the order of [`Benchmark::starts`].
    pub const ALL: [Self; 3] = [Self::Train, Self::Val, Self::Test];

    pub(super) fn index_path(self, scenario: &Path, part: Part) -> PathBuf {
        scenario.join(ARROW_FOLDER).join(format!("{}_index_{}.json", format!("{self:?}").to_lowercase(), part.name()))
    }
}

/// What the benchmark says of one trajectory.
#[derive(Debug, Clone)]
pub struct Benchmark {
    /// Which part it is in.
    pub part: Part,
    /// The stored frames at which each subset's windows start, if there are index files.
    pub starts: Option<[Vec<usize>; 3]>,
    /// Whether its operating point is kept for testing.
    pub held_out: bool,
    pub(super) zeros_are_missing: bool,
}

/// The folder of one part, if `path` is a scenario's.
pub(super) fn folder_of(path: &Path, part: Part) -> Option<PathBuf> {
    [path.join(ARROW_FOLDER).join(part.name()), path.join(part.name())].into_iter().find(|folder| folder.is_dir())
}

/// The column that holds a channel.
pub(super) fn arrow_column(channel: &str) -> &str {
    if channel == "intensity" { "observed" } else { channel }
}

/// A name that the benchmark's loader takes the controlled cylinder's inputs from, if there are any.
pub(super) fn sim_id(constants: &BTreeMap<String, f32>, index: usize) -> String {
    match NAMED_INPUTS.map(|name| constants.get(name)) {
        [Some(re), Some(freq)] => format!("{re:.0}_{freq}.h5#{index}"),
        _ => format!("{index}.h5"),
    }
}

fn named_inputs(sim_id: &str) -> Option<BTreeMap<String, f32>> {
    let (re, freq) = sim_id.split_once(".h5")?.0.split_once('_')?;
    let values = [re.parse::<u32>().ok()? as f32, freq.parse().ok().filter(|freq: &f32| freq.is_finite())?];
    Some(NAMED_INPUTS.into_iter().map(str::to_owned).zip(values).collect())
}

#[derive(Default)]
struct Index {
    starts: Option<HashMap<String, [Vec<usize>; 3]>>,
    held_out: HashMap<String, IgnoredAny>,
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    path.exists().then(|| serde_json::from_slice(&std::fs::read(path).in_file(path)?).in_file(path)).transpose()
}

impl Index {
    fn read(scenario: &Path, part: Part) -> Result<Self> {
        #[derive(Deserialize)]
        struct Entry {
            sim_id: String,
            time_id: u32,
        }
        let mut index = Self::default();
        for subset in Subset::ALL {
            for entry in read_json::<Vec<Entry>>(&subset.index_path(scenario, part))?.unwrap_or_default() {
                index.starts.get_or_insert_default().entry(entry.sim_id).or_default()[subset as usize]
                    .push(entry.time_id as usize);
            }
        }
        for kind in ["in_dist_test", "out_dist_test"] {
            let points: Option<HashMap<_, _>> =
                read_json(&scenario.join(format!("{kind}_params_{}.json", part.name())))?;
            index.held_out.extend(points.unwrap_or_default());
        }
        Ok(index)
    }
}

/// Adds what names and index files say to the trajectories that lie in such folders.
pub(super) fn annotate(trajectories: &mut [Trajectory]) -> Result<()> {
    let mut indexes = HashMap::new();
    for trajectory in trajectories {
        let sim_id = match &trajectory.reader {
            super::Reader::Arrow(_) => trajectory.run.clone(),
            super::Reader::Hdf5(_) => trajectory.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            _ => continue,
        };
        if trajectory.constants.is_empty() {
            trajectory.constants = named_inputs(&sim_id).unwrap_or_default();
        }
        let path = std::path::absolute(&trajectory.path).in_file(&trajectory.path)?;
        let Some((folder, above)) = path.parent().and_then(|folder| Some((folder.file_name()?, folder.parent()?)))
        else {
            continue;
        };
        let Some(part) = [Part::Real, Part::Simulated].into_iter().find(|part| folder == part.name()) else { continue };
        let scenario = above.parent().filter(|_| above.ends_with(ARROW_FOLDER)).unwrap_or(above);
        let index = match indexes.entry((scenario.to_owned(), part)) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => new.insert(Index::read(scenario, part)?),
        };
        trajectory.benchmark = Some(Benchmark {
            part,
            starts: index.starts.as_ref().map(|starts| starts.get(&sim_id).cloned().unwrap_or_default()),
            held_out: index.held_out.contains_key(&sim_id),
            zeros_are_missing: part == Part::Real && trajectory.stream.channels.iter().take(2).eq(["u", "v"]),
        });
    }
    Ok(())
}

impl Trajectory {
    /// The windows of `frames` frames that the benchmark's index lists for `subset`, as far as they fit.
    pub fn listed_windows(&self, subset: Subset, frames: usize) -> Result<Vec<Self>> {
        let Some(Benchmark { starts: Some(starts), zeros_are_missing, part, held_out }) = &self.benchmark else {
            return Err(Error::file(
                &self.path,
                format!("has no index file, such as {}", subset.index_path(Path::new(""), Part::Real).display()),
            ));
        };
        let benchmark =
            Some(Benchmark { starts: None, zeros_are_missing: *zeros_are_missing, part: *part, held_out: *held_out });
        let one = Self { benchmark, frames: Some(frames), ..self.clone() };
        let fitting =
            starts[subset as usize].iter().filter(|&&start| Some(start.saturating_add(frames)) <= self.frames);
        Ok(fitting.map(|&start| Self { range: start..start + frames, ..one.clone() }).collect())
    }
}
