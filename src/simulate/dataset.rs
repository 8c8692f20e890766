//! Runs of the virtual rigs as HDF5 files.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{ACTUATOR, Experiment, Setup};
use crate::calibration::Length;
use crate::error::{Error, InFile, Result};
use crate::files::write_whole;
use crate::formats::{Extras, Hdf5Writer};
use crate::frame::{Extent, Grid};

/// Writes `frames` frames of each setup to `<folder>/<view>/<point>.h5`, several at a time, and
/// returns the files. `progress` is called for each frame, and may stop the work.
pub fn write_data_set(
    setups: &[Setup],
    frames: usize,
    folder: &Path,
    progress: &(dyn Fn() -> Result<()> + Sync),
) -> Result<Vec<PathBuf>> {
    setups.iter().try_for_each(Setup::validate)?;
    let path = |Setup { rig, view, point, .. }: &Setup| folder.join(view.name()).join(rig.label(point) + ".h5");
    let paths: Vec<_> = setups.iter().map(path).collect();
    make_room(&paths, folder, setups.iter().map(|setup| setup.layout().bytes() as f64 * frames as f64).sum())?;
    let runs = setups.par_iter().zip(&paths).with_max_len(1);
    runs.try_for_each(|(setup, path)| {
        write_whole(path, |temporary| write_run(setup, frames, (temporary, path), progress))
    })?;
    Ok(paths)
}

/// Makes `folder`, and checks that it has none of `paths` yet, and room for so many bytes.
pub(super) fn make_room(paths: &[PathBuf], folder: &Path, bytes: f64) -> Result<()> {
    if let Some(path) = paths.iter().find(|path| path.exists()) {
        return Err(Error::file(path, "exists already; write to another folder, or remove the earlier files"));
    }
    std::fs::create_dir_all(folder).in_file(folder)?;
    let (needed, free) = (bytes / 1e9, fs4::available_space(folder).in_file(folder)? as f64 / 1e9);
    if needed > free {
        return Err(Error::file(folder, format!("has {free:.1} GB free, and the data set would take {needed:.1}")));
    }
    Ok(())
}

fn write_run(
    setup: &Setup,
    frames: usize,
    (temporary, path): (&Path, &Path),
    progress: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let mut experiment = Experiment::start(setup.clone())?;
    let mut writer = Hdf5Writer::create(temporary, &setup.stream(), &setup.point, setup.layout()).in_file(path)?;
    let mut positions = Vec::new();
    for _ in 0..frames {
        let shot = experiment.shoot()?;
        if let Some(frame) = shot.frame {
            writer.append(frame.number(), &frame).in_file(path)?;
            positions.extend(shot.actuator.map(|signal| f64::from(signal.field().sum())));
        }
        progress()?;
    }
    let ((spacing, lead_in), metres) = (setup.rig.framing(), setup.rig.scale().metres);
    let (spacing, lead_in, Grid { rows, columns }) =
        (f64::from(spacing) * metres, f64::from(lead_in) * metres, setup.rig.grid());
    let (x, half) = ([-lead_in, spacing * (columns - 1) as f64 - lead_in], spacing * (rows - 1) as f64 / 2.0);
    let sensors = Vec::from_iter((!positions.is_empty()).then(|| (ACTUATOR.into(), positions, "m".into())));
    let placement = Some((Extent { x, y: [-half, half] }, Length::SI));
    writer.finish(Extras { series: Vec::new(), sensors, placement, view: Some(setup.view), run: None }).in_file(path)
}
