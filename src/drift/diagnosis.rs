//! A drift in plain words: since when, how large, and in which channel, band and region.

use super::Baseline;
use super::signals::{Signal, Tiling};
use crate::alert::Diagnosis;

const BANDS: [(&str, &str); 3] = [("low", "large structures"), ("mid", "middle sizes"), ("high", "fine detail")];

/// `changes` has each signal's mean since the frame `since`, less its usual one. `loudest` is the index
/// of the signal that gave the alarm.
pub(super) fn diagnose(
    baseline: &Baseline,
    signals: &[Signal],
    changes: &[Option<f64>],
    loudest: usize,
    since: i64,
) -> (String, Diagnosis) {
    // In its own deviations, by which signals of different kinds can be compared.
    let surprise = |index: usize| {
        let change = changes[index]? / baseline.habits[index].as_ref()?.usual_deviation();
        Some(if signals[index].signs().len() == 2 { change.abs() } else { change })
    };
    let most = |size: &dyn Fn(usize) -> Option<f64>, part: fn(Signal) -> Option<usize>| {
        let sized = (0..signals.len()).filter_map(|index| Some((size(index)?, part(signals[index])?)));
        part(signals[loudest]).or(sized.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, part)| part)).unwrap_or(0)
    };
    let band = most(&|index| changes[index], |signal| if let Signal::Band(band) = signal { Some(band) } else { None });
    let channel = most(&surprise, |signal| match signal {
        Signal::Channel(channel) | Signal::Bias { channel, .. } => Some(channel),
        _ => None,
    });
    let tile = most(&surprise, |signal| match signal {
        Signal::LocalIn(tile) | Signal::Bias { tile, .. } => Some(tile),
        _ => None,
    });

    let (name, change) = (&baseline.conditions.channels[channel], changes[loudest].unwrap_or(0.0));
    let way = |below: &'static str, above: &'static str| if change < 0.0 { below } else { above };
    let (signal, finding) = match signals[loudest] {
        Signal::Rmse => ("rmse", String::new()),
        Signal::Band(_) => ("band", format!("the {} band's error is {}, and ", BANDS[band].0, rise(change))),
        Signal::Channel(_) => ("channel", format!("the error in `{name}` is {}, and ", rise(change))),
        Signal::Local | Signal::Dropouts => ("lead_1", format!("the error one frame ahead is {}, and ", rise(change))),
        Signal::LocalIn(_) => ("lead_1", format!("in one region the error one frame ahead is {}, and ", rise(change))),
        Signal::Bias { .. } => {
            let offset = change.abs() * f64::from(baseline.maps.scales[channel]);
            let digits = (2.0 - offset.log10().floor()).clamp(0.0, 12.0) as usize;
            (
                "bias",
                format!(
                    "in one region `{name}` has become {offset:.digits$} {} than the forecast, and ",
                    way("higher", "lower")
                ),
            )
        }
        Signal::Gain => (
            "gain",
            format!(
                "the measured flow has become {} than the forecast, as by a changed speed or scale, and ",
                way("stronger", "weaker")
            ),
        ),
        Signal::Shift(axis) => (
            "shift",
            format!("the picture seems moved towards {} {}, and ", way("lower", "higher"), ["rows", "columns"][axis]),
        ),
    };
    let (rmse_change, region) = (changes[0].unwrap_or(0.0), Tiling::new(baseline.conditions.grid).tiles()[tile]);
    let message = format!(
        "since frame {since}, {finding}the RMSE is {} from the baseline; most in channel `{name}`, in the {} band ({}), at {region}",
        rise(rmse_change),
        BANDS[band].0,
        BANDS[band].1,
    );
    (
        message,
        Diagnosis { since, signal, rmse_ratio: rmse_change.exp(), channel: name.clone(), band: BANDS[band].0, region },
    )
}

/// A change of a logarithm.
fn rise(change: f64) -> String {
    format!("{} {:.0} %", if change < 0.0 { "down" } else { "up" }, 100.0 * change.exp_m1().abs())
}
