//! `wakecast init`

mod answers;
mod drawing;
mod files;

use std::path::{Path, PathBuf};

use serde_json::json;

use super::inspect::describe_measured;
use super::show::{Output, note, table};
use crate::calibration::{Calibration, Calibrator, Window};
use crate::error::{Error, InFile, Result, bail};
use crate::files::{folder_of, write_whole};
use crate::formats::{self, Part, Trajectory};
use crate::frame::{Grid, Region};
use crate::model::{Model, Task};
use crate::monitor::{Binding, adapt_stored};
use crate::wire::Message;
use answers::Answers;

/// Look at a sample of your data and at a model, and write a rig file and a calibration for the two.
#[derive(clap::Args)]
pub(super) struct Init {
    /// One exported file, a folder of them, or other stored data.
    sample: PathBuf,
    /// The model file.
    #[arg(long)]
    model: PathBuf,
    /// The rig file to write. The calibration goes into a folder `calibration` beside it.
    #[arg(short, long, value_name = "RIG.toml")]
    output: PathBuf,
    /// The folder that new files will appear in [default: the sample's].
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Start from this calibration's `[columns]`, for a table whose columns are not recognised.
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
    #[command(flatten)]
    answers: Answers,
}

impl Init {
    pub fn execute(self, output: Output) -> Result<()> {
        let stem = self.output.file_stem().unwrap_or_default().to_string_lossy();
        let calibration_path = folder_of(&self.output).join("calibration").join(format!("{stem}.toml"));
        if let Some(path) = [&self.output, &calibration_path].into_iter().find(|path| path.exists()) {
            return Err(Error::file(path, "exists already; write to another name, or remove it"));
        }
        let (model, given) =
            (Model::open(&self.model)?, self.calibration.as_deref().map(Calibration::read).transpose()?);
        let columns = given.map(|given| Calibration { columns: given.columns, ..Calibration::default() });
        let (task, sample) =
            (&model.spec().task, formats::open_with(&self.sample, Part::Real, columns.as_ref())?.remove(0));
        let message = first_frame(&sample)?;
        let valid =
            message.field().iter().filter(|value| !value.is_nan()).count() as f64 / message.field().len() as f64;
        let mut rows = describe_measured(&sample);
        rows.push(["valid".into(), format!("{:.1} % of the first frame", 100.0 * valid)]);
        if !output.json {
            output.result(&(), || table(rows))?;
        }

        let mut calibration = columns.unwrap_or_default();
        let mut remarks = self.answers.fill(&mut calibration, &sample, task)?;
        remarks.extend(fit_grid(&mut calibration, &sample, task)?);
        let fitted = fit(&calibration, sample.clone(), task, &message, output)?;
        let follows = self.folder.clone().or_else(|| {
            sample
                .is_export()
                .then(|| if self.sample.is_file() { folder_of(&self.sample).into() } else { self.sample.clone() })
        });
        let rig_file = files::rig(&self.output, &self.model, follows.as_deref(), &calibration_path, (&sample, task))?;
        let calibration_file = files::calibration(&calibration, &sample, task);
        if let Some(folder) = self.folder.as_ref().filter(|folder| !folder.exists()) {
            std::fs::create_dir_all(folder).in_file(folder)?;
        }
        for (path, text) in [(&calibration_path, calibration_file), (&self.output, rig_file)] {
            write_whole(path, |temporary| std::fs::write(temporary, text).in_file(path))?;
        }
        remarks.iter().for_each(|remark| note(format!("note: {remark}")));
        let result = json!({
            "rig": self.output.display().to_string(), "calibration": calibration_path.display().to_string(), "format": sample.format,
            "rows": sample.grid.rows, "columns": sample.grid.columns, "valid": valid, "measured": fitted.measured, "notes": remarks,
        });
        output.result(&result, || {
            format!(
                "wrote {0} and {1}\nRead them, then: wakecast check {0}",
                self.output.display(),
                calibration_path.display()
            )
        })
    }
}

fn first_frame(sample: &Trajectory) -> Result<Message> {
    let mut first = None;
    let outcome = sample.read(|message| {
        first = Some(message);
        Err(Error::Interrupted)
    });
    first.ok_or_else(|| outcome.err().unwrap_or_else(|| Error::file(&sample.path, "holds no frame")))
}

/// Where nothing says where the model's grid lies, a finer one of the same shape is taken for the same window.
fn fit_grid(calibration: &mut Calibration, sample: &Trajectory, task: &Task) -> Result<Option<String>> {
    let (Grid { rows, columns }, is_camera) = (task.grid, !sample.stream.channels.iter().any(|name| name == "u"));
    let is_placed = task.extent.is_some() && sample.measured.x.is_some() && !is_camera;
    if calibration.window.is_some() || is_placed {
        return Ok(None);
    }
    let assumption = "the model does not say where its grid lies, so it is taken to be";
    match sample.grid.step_to(task.grid) {
        _ if sample.grid == task.grid => Ok(sample.measured.x.map(|_| format!("{assumption} the measured one"))),
        Some(step) if is_camera && sample.grid.rows / step == rows && sample.grid.columns / step == columns => {
            calibration.measured.binning = Some(step);
            Ok(Some(format!("{assumption} the picture, binned {step} x {step}")))
        }
        Some(step) => {
            calibration.measured.crop =
                Some(Region { rows: [0, (rows - 1) * step], columns: [0, (columns - 1) * step] });
            calibration.window = Some(Window::default());
            Ok(Some(format!("{assumption} one measured point in {step} along each axis, from the first")))
        }
        None => bail!(
            "the sample's grid is {} and the model's {}, and the model does not say where its grid lies; give \
             `--window X0,X1,Y0,Y1`: the places of its first and last column and row, in m",
            sample.grid,
            task.grid
        ),
    }
}

/// Draws the two windows, and checks that the calibration works. Returns it completed.
fn fit(
    calibration: &Calibration,
    mut sample: Trajectory,
    task: &Task,
    message: &Message,
    output: Output,
) -> Result<Calibration> {
    let path: &Path = &sample.path.clone();
    sample.stream.calibration = Some(calibration.clone());
    let sample = adapt_stored(task, sample)?;
    let completed = sample.stream.calibration.clone().unwrap_or_default();
    if !output.json && task.grid.cells() > 1 {
        let window = completed.window.map(|window| Window { partial: true, ..window });
        let lenient =
            Calibrator::new(&Calibration { window, ..completed.clone() }, &sample.stream.channels, sample.grid);
        let geometry = crate::calibration::Geometry::new(&completed, sample.grid).map_err(|error| error.about(path))?;
        output.result(&(), || {
            drawing::windows(&geometry, lenient.ok().map(|mut calibrator| calibrator.apply(message).field))
        })?;
    }
    // The rig file asks for the other inputs.
    let others =
        task.measured_inputs().into_iter().filter(|name| !task.outputs.contains(name) && !sample.stream.has(name));
    Binding::of_stored(task, &sample, &others.map(|name| (name, 0.0)).collect()).map_err(|error| {
        Error::Invalid(format!("{error}\n(`init` takes the origin as `--origin X,Y`, and the window as `--window`)"))
    })?;
    Ok(completed)
}
