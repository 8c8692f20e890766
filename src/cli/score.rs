//! `wakecast score`

use std::path::PathBuf;

use ndarray::Axis;

use super::options::{Probes, parse_name};
use super::show::{self, Output, note, progress_bar};
use crate::error::{Error, Result, bail};
use crate::formats::npy::Reader;
use crate::frame::{channel_names_fault, clip_plane, default_channel_names};
use crate::metrics::{Scorer, Scoring};
use crate::threads::read_ahead;

/// Compare an array of forecasts with the truth.
///
/// Both are (sample, time, row, column, channel) in physical units. NaN in the truth is not scored.
#[derive(clap::Args)]
pub(super) struct Score {
    /// The forecasts.
    #[arg(value_name = "FORECAST.npy")]
    forecast: PathBuf,
    /// What was measured. It may lack the last channels of the forecast.
    #[arg(value_name = "TRUTH.npy")]
    truth: PathBuf,
    /// Names for the truth's channels [default: u,v or u,v,p].
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    channels: Option<Vec<String>>,
    /// Channels to leave out, or `none` [default: the last ones, if the truth has only zeros for them].
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    unmeasured: Option<Vec<String>>,
    #[command(flatten)]
    probes: Probes,
}

impl Score {
    pub fn execute(self, output: Output) -> Result<()> {
        let (mut forecasts, mut truths) = (Reader::open(&self.forecast)?, Reader::open(&self.truth)?);
        let outline = |array: &Reader| (array.samples, array.frames, array.layout.grid);
        if outline(&forecasts) != outline(&truths) || forecasts.layout.channels < truths.layout.channels {
            let cause = format!(
                "its shape is {:?}, but that of {} is {:?}",
                forecasts.shape,
                self.truth.display(),
                truths.shape
            );
            return Err(Error::file(&self.forecast, cause));
        }
        let (places, channels): (Vec<_>, Vec<_>) = self.scored_channels(&mut truths)?.into_iter().unzip();
        let mut scorer = Scorer::new(Scoring {
            leads: truths.frames,
            grid: truths.layout.grid,
            channels,
            probes: self.probes.cells.clone(),
        })?;

        let bar = progress_bar(Some(truths.samples), "samples");
        let (samples, frames) = (truths.samples, truths.frames);
        let read = |sample| Ok((forecasts.clip(sample)?, truths.clip(sample)?));
        read_ahead(0..samples, read, |sample, (forecast, truth)| {
            let planes = |lead, channel: usize| {
                (clip_plane(&forecast, lead, places[channel]), clip_plane(&truth, lead, places[channel]))
            };
            for (lead, channel) in ndarray::indices((frames, places.len())) {
                let (forecast, truth) = planes(lead, channel);
                if forecast
                    .iter()
                    .zip(truth)
                    .fold(false, |found, (forecast, truth)| found | (forecast.is_nan() & !truth.is_nan()))
                {
                    return Err(Error::file(
                        &self.forecast,
                        format!("sample {sample}, frame {lead} has NaN or infinity where the truth has a value"),
                    ));
                }
            }
            scorer.add(planes, |_| None);
            bar.inc(1);
            Ok(())
        })?;
        drop(bar);
        let report = scorer.report();
        if report.breakdown.errors.rmse.is_none() {
            return Err(Error::file(&self.truth, "has no valid value to score against"));
        }
        output.result(&report, || format!("windows: {}\n\n{}", report.windows, show::report(&report, None, &[])))
    }

    /// The place and name of each channel to score.
    fn scored_channels(&self, truths: &mut Reader) -> Result<Vec<(usize, String)>> {
        let count = truths.layout.channels;
        let names = self.channels.clone().unwrap_or_else(|| default_channel_names(count));
        if names.len() != count {
            bail!("`--channels` names {}, but {} has {count}", names.len(), self.truth.display());
        }
        if let Some(fault) = channel_names_fault(&names) {
            bail!("`--channels`: {fault}");
        }
        let unmeasured = match &self.unmeasured {
            Some(given) => given.clone(),
            None => names[measured_count(truths)?..].to_vec(),
        };
        if let Some(unknown) = unmeasured.iter().find(|name| *name != "none" && !names.contains(name)) {
            bail!("`--unmeasured` names `{unknown}`, but the channels are {}", names.join(", "));
        }
        if self.unmeasured.is_none() && !unmeasured.is_empty() {
            note(format!(
                "note: {} taken as unmeasured, since the truth is zero throughout; `--unmeasured none` scores all",
                unmeasured.join(", ")
            ));
        }
        let scored: Vec<_> = names.into_iter().enumerate().filter(|(_, name)| !unmeasured.contains(name)).collect();
        if scored.is_empty() {
            bail!("`--unmeasured` leaves nothing to score");
        }
        Ok(scored)
    }
}

/// How many channels come before those that are only padding. RealPDEBench pads measurements with
/// zeros for what a rig cannot see. Of a flow's two or three, `u` and `v` are always measured.
fn measured_count(truths: &mut Reader) -> Result<usize> {
    let count = truths.layout.channels;
    let mut measured = if count <= 3 { count.min(2) } else { 1 };
    for sample in 0..truths.samples {
        if measured == count {
            break;
        }
        let clip = truths.clip(sample)?;
        let has_values = |&channel: &usize| clip.index_axis(Axis(1), channel).iter().any(|value| value.abs() > 0.0);
        measured = (measured..count).rfind(has_values).map_or(measured, |last| last + 1);
    }
    Ok(measured)
}
