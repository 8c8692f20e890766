//! Applies a calibration to one source's frames.

use ndarray::{Array1, Axis, Zip, s};

use super::{Calibration, Geometry, MedianTest, Response, VELOCITY, mask};
use crate::error::{Result, bail};
use crate::frame::{Field, Grid, LARGEST_VALUE, plane};
use crate::wire::Message;

/// Four measured cells, and their weights.
type Taps = [(u32, f32); 4];

/// A calibration, made ready for one source.
#[derive(Debug, Clone)]
pub struct Calibrator {
    /// The grid of the messages.
    pub raw: Grid,
    /// Where the model's cells lie.
    pub geometry: Geometry,
    /// The same for all calibrations that do the same to the frames.
    pub fingerprint: u32,
    dark: Option<Field>,
    zeros_missing: bool,
    channels: Vec<String>,
    responses: Vec<Response>,
    /// The count and the sum of each channel's readings, while it is being tared.
    tares: Vec<(usize, f64)>,
    /// For each of the model's cells, unless the grids are the same.
    taps: Option<Vec<Taps>>,
    /// The channels `u` and `v`, and where each of their axes goes; unless they stay.
    turn: Option<([usize; 2], [[f32; 2]; 2])>,
    masked: Vec<usize>,
    median_test: Option<MedianTest>,
}

/// A frame on the model's grid.
pub struct Calibrated {
    /// Its values.
    pub field: Field,
    /// Whether each measured cell had a value, before any test of ours.
    pub arrived: Vec<bool>,
}

impl Calibrator {
    /// For frames of `channels` on `raw`.
    pub fn new(calibration: &Calibration, channels: &[String], raw: Grid) -> Result<Self> {
        let (measured, geometry) = (&calibration.measured, Geometry::new(calibration, raw)?);
        let speed = measured.velocity_unit.map_or(Ok(1.0), |unit| unit.size(measured))?
            / calibration.scale.map_or(1.0, |scale| scale.speed);
        let response = |name: &String| {
            let response = calibration.channels.get(name).copied().unwrap_or_default();
            Response { gain: response.gain * if VELOCITY.contains(&name.as_str()) { speed } else { 1.0 }, ..response }
        };
        let dark =
            Array1::from(measured.dark_values.clone()).into_shape_with_order((channels.len(), raw.rows, raw.columns));
        if measured.dark_frame.is_some() && dark.is_err() {
            bail!("`dark_frame` does not have the frames' {} channels on {raw}", channels.len());
        }
        let images = [[1.0, 0.0], [0.0, 1.0]].map(|axis| calibration.axes.turn(axis).map(|part| part as f32));
        let turn = match ["u", "v"].map(|name| channels.iter().position(|channel| channel == name)) {
            _ if images == [[1.0, 0.0], [0.0, 1.0]] => None,
            [Some(u), Some(v)] => Some(([u, v], images)),
            [None, None] => None,
            _ => bail!("flipping or turning the axes takes both `u` and `v`"),
        };
        let (taps, masked) = (
            taps(&geometry, calibration.window.is_some_and(|window| window.partial))?,
            mask::cells(&calibration.mask, geometry.grid)?,
        );
        let changed: Vec<_> = channels
            .iter()
            .map(|name| (name, response(name)))
            .filter(|(_, response)| *response != Response::default())
            .collect();
        let (binned, every) = ((geometry.crop, geometry.binning), measured.keep_every.unwrap_or(1));
        let effect = (
            binned,
            &measured.dark_values,
            measured.zeros_missing,
            changed,
            calibration.median_test,
            &taps,
            images,
            &masked,
            every,
        );
        Ok(Self {
            raw,
            fingerprint: crc32fast::hash(serde_json::json!(effect).to_string().as_bytes()),
            dark: dark.ok(),
            zeros_missing: measured.zeros_missing,
            channels: channels.to_vec(),
            responses: channels.iter().map(response).collect(),
            tares: vec![(0, 0.0); channels.len()],
            taps,
            turn,
            masked,
            median_test: calibration.median_test,
            geometry,
        })
    }

    /// Whether a mask hides this (row, column) cell of the model's grid.
    pub fn hides(&self, (row, column): (usize, usize)) -> bool {
        self.masked.contains(&row.saturating_mul(self.geometry.grid.columns).saturating_add(column))
    }

    /// Takes the mean of the next `readings` of `channel`, if it has such a channel, for its zero.
    pub fn tare(&mut self, channel: &str, readings: usize) {
        if let Some(index) = self.channels.iter().position(|name| name == channel) {
            (self.responses[index].tare, self.tares[index]) = (readings, (0, 0.0));
        }
    }

    /// The next frame, from a message with the channels and the grid given.
    pub fn apply(&mut self, message: &Message) -> Calibrated {
        let mut field = message.field();
        if self.zeros_missing {
            field
                .lanes_mut(Axis(0))
                .into_iter()
                .filter(|cell| cell.iter().all(|&value| value == 0.0))
                .for_each(|mut cell| cell.fill(f32::NAN));
        }
        self.dark.iter().for_each(|dark| field -= dark);
        let mut field = self.bin(field);
        self.respond(&mut field);
        let arrived = plane(&field, 0).iter().map(|value| !value.is_nan()).collect();
        self.median_test.inspect(|test| test.reject(&mut field));
        let mut field = self.resample(field);
        if let Some(([u, v], [x, y])) = self.turn {
            let (us, vs) = field.multi_slice_mut((s![u, .., ..], s![v, .., ..]));
            Zip::from(us).and(vs).for_each(|u, v| (*u, *v) = (*u * x[0] + *v * y[0], *u * x[1] + *v * y[1]));
        }
        for values in field.as_slice_mut().expect("fields are contiguous").chunks_exact_mut(self.geometry.grid.cells())
        {
            self.masked.iter().for_each(|&cell| values[cell] = f32::NAN);
        }
        Calibrated { field, arrived }
    }

    /// Crops, and takes the mean of each bin's valid values.
    fn bin(&self, field: Field) -> Field {
        let Geometry { crop, binning, binned, .. } = self.geometry;
        if binned == self.raw {
            return field;
        }
        let (mut sums, mut counts) = (
            Field::zeros((field.dim().0, binned.rows, binned.columns)),
            Field::zeros((field.dim().0, binned.rows, binned.columns)),
        );
        for (channel, row) in ndarray::indices((field.dim().0, binned.rows * binning)) {
            let values = &plane(&field, channel)[(crop.rows[0] + row) * self.raw.columns + crop.columns[0]..];
            let bins = sums.slice_mut(s![channel, row / binning, ..]).into_iter().zip(counts.slice_mut(s![
                channel,
                row / binning,
                ..
            ]));
            for ((sum, count), values) in bins.zip(values.chunks(binning)) {
                values
                    .iter()
                    .filter(|value| !value.is_nan())
                    .for_each(|value| (*sum, *count) = (*sum + value, *count + 1.0));
            }
        }
        sums / counts
    }

    fn respond(&mut self, field: &mut Field) {
        for ((mut values, response), (count, sum)) in
            field.outer_iter_mut().zip(&mut self.responses).zip(&mut self.tares)
        {
            if *count < response.tare {
                let valid = values.iter().filter(|value| !value.is_nan());
                let mean = valid.clone().map(|&value| f64::from(value)).sum::<f64>() / valid.count() as f64;
                if mean.is_finite() {
                    (*count, *sum) = (*count + 1, *sum + mean);
                    response.zero = *sum / *count as f64;
                }
                values.fill(f32::NAN);
            } else if (response.zero, response.gain) != (0.0, 1.0) {
                let (zero, gain) = (response.zero as f32, response.gain as f32);
                values.mapv_inplace(|value| {
                    Some((value - zero) * gain).filter(|value| value.abs() < LARGEST_VALUE).unwrap_or(f32::NAN)
                });
            }
        }
    }

    /// Bilinear. A cell is missing unless over half of its weight lies on valid values.
    fn resample(&self, field: Field) -> Field {
        let Some(taps) = &self.taps else { return field };
        let mut resampled = Field::zeros((field.dim().0, self.geometry.grid.rows, self.geometry.grid.columns));
        for (channel, mut cells) in resampled.outer_iter_mut().enumerate() {
            let values = plane(&field, channel);
            for (cell, taps) in cells.iter_mut().zip(taps) {
                let valid = taps
                    .iter()
                    .map(|&(index, weight)| (values[index as usize], weight))
                    .filter(|(value, _)| !value.is_nan());
                let (sum, weight) =
                    valid.fold((0.0, 0.0), |all, (value, weight)| (all.0 + value * weight, all.1 + weight));
                *cell = if weight > 0.5 { sum / weight } else { f32::NAN };
            }
        }
        resampled
    }
}

fn taps(geometry: &Geometry, partial: bool) -> Result<Option<Vec<Taps>>> {
    let (places, Grid { rows, columns }) = (geometry.places(), geometry.binned);
    let covered = places.iter().flatten().count();
    if covered == 0 || covered < places.len() && !partial {
        bail!(
            "the measured window ({}) covers only {} % of the model's grid ({}); set `[axes] origin` and the units, \
             or `[window] partial = true` to treat the rest as missing",
            geometry.measured_bounds(),
            100 * covered / places.len(),
            geometry.window()
        );
    }
    let own = |cell: usize| Some([(cell / columns) as f64, (cell % columns) as f64]);
    if geometry.grid == geometry.binned && places.iter().enumerate().all(|(cell, place)| *place == own(cell)) {
        return Ok(None);
    }
    let around = |[row, column]: [f64; 2]| {
        [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(down, along)| {
            let share = |place: f64, step: usize| if step == 1 { place.fract() } else { 1.0 - place.fract() };
            let index = (row as usize + down).min(rows - 1) * columns + (column as usize + along).min(columns - 1);
            (index as u32, (share(row, down) * share(column, along)) as f32)
        })
    };
    Ok(Some(places.into_iter().map(|place| place.map(around).unwrap_or_default()).collect()))
}
