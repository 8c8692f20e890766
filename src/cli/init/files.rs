//! The rig file and the calibration, with comments. A key that is not set is there as an example.

use std::path::Path;

use serde::Serialize;

use crate::calibration::{Axes, Calibration};
use crate::error::{InFile, Result};
use crate::files::folder_of;
use crate::formats::Trajectory;
use crate::model::Task;

fn text(value: impl Serialize) -> String {
    toml::Value::try_from(value).expect("settings have a TOML form").to_string()
}

/// `key = value`, or the same for the `example`, commented out.
fn line(key: &str, value: Option<impl Serialize>, example: &str, comment: &str) -> String {
    let setting = value.map_or(format!("# {key} = {example}"), |value| format!("{key} = {}", text(value)));
    format!("{setting:<39} # {comment}\n")
}

/// `target` as a rig file in `folder` has to name it.
fn path_from(folder: &Path, target: &Path) -> Result<String> {
    let (folder, target) = (std::path::absolute(folder).in_file(folder)?, std::path::absolute(target).in_file(target)?);
    let relative = target.strip_prefix(&folder).unwrap_or(&target);
    Ok(text(if relative.as_os_str().is_empty() { ".".into() } else { relative.to_string_lossy() }))
}

pub(super) fn rig(
    path: &Path,
    model: &Path,
    follows: Option<&Path>,
    calibration: &Path,
    (sample, task): (&Trajectory, &Task),
) -> Result<String> {
    let (from, channels) = (|target| path_from(folder_of(path), target), &sample.stream.channels);
    let transport = match follows {
        _ if sample.grid.cells() == 1 => {
            let columns = text(sample.log_columns().map_or([&["frame".into()], &channels[..]].concat(), <[_]>::to_vec));
            format!(
                "kind = \"serial\"\nport = \"/dev/ttyACM0\" # or COM3\ncolumns = {columns} # as the board prints them\n"
            )
        }
        Some(folder) => format!(
            "kind = \"folder\"\npath = {} # or a pattern, such as 'D:\\piv\\*.vec'\n\
             # skip_existing = true # or the files that are there at the start are read first\nchannels = {}\n",
            from(folder)?,
            text(channels)
        ),
        None => format!(
            "kind = \"zenoh\" # or \"tcp\", with `listen` in place of `key`\nkey = \"rig/piv\"\nchannels = {}\n",
            text(channels)
        ),
    };
    let others = task.measured_inputs().into_iter().filter(|name| !channels.contains(name) && sample.named);
    let constants: String = others
        .map(|name| format!("# {} = 0 # the model needs this: set it, or add a source that sends it\n", text(name)))
        .collect();
    Ok(format!(
        "# Paths are relative to this file. `wakecast check` lists whatever is wrong with it.\n\
         model = {}\n\
         # stride = {} # frames between forecasts\n\
         # baseline = \"baseline.json\" # from `wakecast calibrate`; without it, the start of each run is used\n\n\
         [[source]]\n{transport}calibration = {}\n\n\
         # A sensor that prints lines such as `17, 0.52, 1.31`:\n\
         # [[source]]\n# kind = \"serial\"\n# port = \"/dev/ttyACM1\"\n# columns = [\"frame\", \"lift\", \"drag\"]\n\n\
         [constants]\n{constants}\n[record]\ndir = \"runs\"\n",
        from(model)?,
        task.horizon,
        from(calibration)?,
    ))
}

pub(super) fn calibration(
    Calibration { columns, measured, axes, window, .. }: &Calibration,
    sample: &Trajectory,
    task: &Task,
) -> String {
    let (Axes { origin, flip_y, .. }, none) = (*axes, None::<bool>);
    let rate = format!(
        "frames a second{}",
        task.dt.map(|dt| format!("; the model's rate is {:.0}", 1.0 / dt)).unwrap_or_default()
    );
    let columns: String = columns.iter().map(|(name, column)| format!("{} = {}\n", text(name), text(column))).collect();
    let placed = window.and_then(|window| window.extent());
    let [x, y] = [task.extent.map(|extent| extent.x), task.extent.map(|extent| extent.y)]
        .map(|ends| text(ends.unwrap_or([0.0, 0.1])));
    [
        format!("# From {} to the model's grid of {}.\n\n", sample.format, task.grid),
        "# probes = [[10, 20]] # [row, column] on the model's grid, for `mvpe`\n\n".into(),
        if columns.is_empty() { String::new() } else { format!("[columns]\n{columns}\n") },
        "[measured] # what the instrument delivers; a file that says otherwise is refused\n".into(),
        line("grid", Some([sample.grid.rows, sample.grid.columns]), "", "rows and columns"),
        line("x", measured.x, "[0, 100]", "of the first column and the last"),
        line("y", measured.y, "[0, 50]", "of the first row and the last"),
        line("length_unit", measured.length_unit, "\"mm\"", "of x and y"),
        line("velocity_unit", measured.velocity_unit, "\"mm/s\"", "of u and v, which are converted to m/s"),
        line("pixel_size", measured.pixel_size, "50e-6", "m, for units in pixels"),
        line("pulse_separation", measured.pulse_separation, "200e-6", "s, for velocities per frame"),
        line("rate", measured.rate, "1000", &rate),
        line("zeros_missing", none, "true", "if u = v = 0 stands for no vector"),
        line("dark_frame", none, "\"dark.tif\"", "taken off every picture"),
        line("crop", measured.crop, "{ rows = [0, 63], columns = [0, 127] }", "the first and the last to keep"),
        line("binning", measured.binning, "2", "squares of this side are averaged"),
        "\n[axes] # vectors turn with the axes\n".into(),
        line("origin", Some(origin).filter(|origin| *origin != [0.0; 2]), "[0, 0]", "the model's origin, in measured coordinates"),
        line("flip_x", none, "true", "if x and u point against the model's"),
        line("flip_y", flip_y.then_some(true), "true", "if y and v point against the model's"),
        line("rotation", none, "90", "degrees from the flipped x axis to the model's"),
        format!("\n{}[window] # where the model's grid lies; without x and y, where the model says, or over all that is kept\n", if window.is_some() { "" } else { "# " }),
        line("x", placed.map(|extent| extent.x), &x, "m, of its first column and its last"),
        line("y", placed.map(|extent| extent.y), &y, "m, of its first row and its last"),
        line("partial", none, "true", "if some of it is not measured"),
        "\n# [[mask]] # a body, on the model's grid\n# circle = { centre = [10, 20], radius = 5 }\n".into(),
        "\n# [median_test] # takes out spikes\n# noise = 0.02 # in the model's units\n".into(),
    ]
    .concat()
}
