use ndarray::s;
use proptest::prelude::*;

use super::*;
use crate::formats::Stream;
use crate::frame::Grid;

const GRID: Grid = Grid { rows: 24, columns: 30 };

/// A flow whose every frame is known from its number.
fn flow(number: i64) -> Field {
    Field::from_shape_fn((2, GRID.rows, GRID.columns), |(channel, row, column)| {
        (0.3 * number as f32 + 0.2 * column as f32 + channel as f32).sin() + 0.01 * row as f32
    })
}

/// Four frames in and three out, of `u` and `v` beside an unmeasured `p`.
fn monitor(stride: usize) -> Monitor {
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect::<Vec<_>>();
    let (inputs, outputs, unmeasured) = (names(&["u", "v", "p", "re"]), names(&["u", "v", "p"]), names(&["p"]));
    let task = Task {
        window: 4,
        horizon: 3,
        steady: false,
        grid: GRID,
        inputs,
        outputs,
        unmeasured,
        dt: None,
        extent: None,
        units: Default::default(),
    };
    let stream = Stream { channels: names(&["u", "v"]), ..Stream::default() };
    let binding = Binding::new(&task, &stream, &[("re".to_owned(), 1781.0)].into()).unwrap();
    Monitor::new(&task, &Settings { stride, rounds: 1, probes: vec![(2, 3)] }, binding).unwrap()
}

fn push(monitor: &mut Monitor, number: i64, field: &Field) {
    monitor.push(Message::from_field(field.view(), number, f64::NAN).unwrap(), &[]).unwrap();
}

/// Answers with the true flow plus `error`, and with nonsense for `p`.
fn answer(request: Request, error: f32) -> Forecast {
    request.answer(|first, clip| {
        clip.fill(77.0);
        (0..3).for_each(|lead| clip.slice_mut(s![lead, ..2, .., ..]).assign(&(flow(first + lead as i64) + error)));
        Ok(())
    })
}

fn catch_up(monitor: &mut Monitor, error: f32) {
    while let Some(request) = monitor.next_request() {
        // No input window spans a gap.
        assert!(
            request
                .inputs
                .iter()
                .zip(request.frame - 4..)
                .all(|(input, number)| input[[0, 23, 29]] == flow(number)[[0, 23, 29]])
        );
        monitor.finish(answer(request, error));
    }
}

/// The findings, and the first frame of each scored window.
fn follow(stride: usize, error: f32, frames: impl IntoIterator<Item = (i64, Field)>) -> (Findings, Vec<i64>) {
    let mut monitor = monitor(stride);
    for (number, field) in frames {
        push(&mut monitor, number, &field);
        catch_up(&mut monitor, error);
    }
    monitor.end_of_stream();
    catch_up(&mut monitor, error);
    (monitor.findings(), std::iter::from_fn(|| monitor.next_score()).map(|score| score.frame).collect())
}

fn numbered(numbers: impl IntoIterator<Item = i64>) -> impl Iterator<Item = (i64, Field)> {
    numbers.into_iter().map(|number| (number, flow(number)))
}

fn rmse(findings: &Findings) -> f64 {
    findings.report.breakdown.errors.rmse.unwrap()
}

#[test]
fn windows_start_with_the_stretch_and_then_every_stride() {
    assert_eq!(follow(5, 0.0, numbered(-3..15)).1, [1, 6, 11]);
}

#[test]
fn an_unmeasured_channel_does_not_dilute_the_error() {
    let (findings, _) = follow(3, 1.0, numbered(0..20));
    assert!((rmse(&findings) - 1.0).abs() < 1e-6);
    assert!((findings.report.mvpe.unwrap() - 1.0).abs() < 1e-6);
    assert_eq!(findings.report.breakdown.channels.len(), 2);
}

#[test]
fn unmeasured_inputs_are_zero_and_constants_fill_theirs() {
    let mut monitor = monitor(3);
    numbered(0..4).for_each(|(number, field)| push(&mut monitor, number, &field));
    let mut window = GRID.clip(4, 4) + 9.0;
    monitor.next_request().unwrap().write_input(&mut window);
    assert_eq!(window.slice(s![3, ..2, .., ..]), flow(3));
    assert!(window.slice(s![.., 2, .., ..]).iter().all(|&p| p == 0.0));
    assert!(window.slice(s![.., 3, .., ..]).iter().all(|&re| re == 1781.0));
}

#[test]
fn a_hole_is_not_scored_and_an_empty_frame_is_withheld() {
    let frames = numbered(0..30).map(|(number, mut field)| {
        match number {
            5 => field.slice_mut(s![.., ..20, ..20]).fill(f32::NAN),
            14 => field.fill(f32::NAN),
            _ => {}
        }
        (number, field)
    });
    let (findings, scored) = follow(3, 0.5, frames);
    assert_eq!(scored, [4, 7, 10, 19, 22, 25]);
    assert_eq!((findings.counts.frames_withheld, findings.sequence.frames_lost), (1, 0));
    assert!((rmse(&findings) - 0.5).abs() < 1e-6);
    let report = serde_json::to_value(&findings.report).unwrap();
    for key in
        ["r2", "rel_l2", "ke_error", "frequency_error", "frmse_high", "brmse", "realpde_frmse", "persistence_rmse"]
    {
        assert!(report[key].is_f64(), "{key} is {}", report[key]);
    }
}

#[test]
fn lost_repeated_and_swapped_frames_leave_a_perfect_forecast_perfect() {
    let numbers = (0..8).chain(9..20).chain([19, 21, 20]).chain(22..40);
    let (findings, scored) = follow(3, 0.0, numbered(numbers));
    assert_eq!((rmse(&findings), findings.incomplete.rmse), (0.0, Some(0.0)));
    assert_eq!(
        findings.sequence,
        SequenceCounts { frames_lost: 1, frames_duplicated: 1, frames_reordered: 1, ..Default::default() }
    );
    assert_eq!(scored, [4, 13, 16, 19, 22, 25, 28, 31, 34, 37]);
}

#[test]
fn a_forecast_is_never_scored_against_a_restarted_counter() {
    let other_run = (4..20).map(|number| (number, flow(number) + 100.0));
    let mut monitor = monitor(3);
    numbered(0..7).for_each(|(number, field)| push(&mut monitor, number, &field));
    catch_up(&mut monitor, 0.0);
    other_run.for_each(|(number, field)| push(&mut monitor, number, &field));
    let findings = monitor.findings();
    assert_eq!((findings.report.windows, rmse(&findings), findings.incomplete.rmse), (1, 0.0, None));
    assert_eq!((findings.sequence.restarts, findings.counts.windows_incomplete), (1, 1));
}

#[test]
fn a_slow_model_gets_the_newest_window_and_its_late_forecast_is_scored() {
    let mut monitor = monitor(1);
    monitor.limit_backlog(1);
    numbered(0..4).for_each(|(number, field)| push(&mut monitor, number, &field));
    let running = monitor.next_request().unwrap();
    numbered(4..50).for_each(|(number, field)| push(&mut monitor, number, &field));
    monitor.finish(answer(running, 0.25));
    let score = monitor.next_score().unwrap();
    assert!(score.late && score.frame == 4 && (score.breakdown.errors.rmse.unwrap() - 0.25).abs() < 1e-6);
    assert_eq!(monitor.next_request().unwrap().frame, 50);
    assert_eq!(monitor.counts().0, WindowCounts { windows_skipped: 45, windows_late: 1, ..Default::default() });
}

#[test]
fn forecasts_whose_frames_never_arrive_expire() {
    let mut monitor = monitor(1);
    for (number, field) in numbered((0..500).flat_map(|burst| 10 * burst..10 * burst + 4)) {
        push(&mut monitor, number, &field);
        catch_up(&mut monitor, 0.0);
        assert!(monitor.pending.len() <= 1 && monitor.history.len() <= 4);
    }
    let findings = monitor.findings();
    assert!(findings.counts.windows_incomplete > 490);
    assert_eq!(findings.report.breakdown.errors.rmse, None);
}

#[test]
fn a_forecast_of_nan_is_counted_and_spoils_no_total() {
    let mut monitor = monitor(3);
    for (number, field) in numbered(0..13) {
        push(&mut monitor, number, &field);
        catch_up(&mut monitor, if number == 6 { f32::NAN } else { 0.5 });
    }
    let findings = monitor.findings();
    assert_eq!((findings.report.windows, findings.counts.windows_failed), (2, 1));
    assert!((rmse(&findings) - 0.5).abs() < 1e-6);
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    /// Live and offline scores agree: when the model answers makes no difference.
    #[test]
    fn scores_depend_on_the_frames_alone(
        steps in prop::collection::vec((prop_oneof![20 => Just(1i64), 1 => -12..6i64], any::<bool>()), 0..80),
        stride in 1..6usize,
    ) {
        let numbers: Vec<_> = steps.iter().scan(0, |number, (step, _)| { *number += step; Some(*number) }).collect();
        let (prompt, _) = follow(stride, 0.1, numbered(numbers.iter().copied()));

        let (mut monitor, mut running) = (monitor(stride), None);
        for (&number, &(_, model_returns)) in numbers.iter().zip(&steps) {
            push(&mut monitor, number, &flow(number));
            if model_returns {
                running.take().into_iter().for_each(|request| monitor.finish(answer(request, 0.1)));
                running = monitor.next_request();
            }
        }
        monitor.end_of_stream();
        running.into_iter().for_each(|request| monitor.finish(answer(request, 0.1)));
        catch_up(&mut monitor, 0.1);

        let mut slow = monitor.findings();
        slow.counts.windows_late = prompt.counts.windows_late;
        prop_assert_eq!(slow.report.windows + slow.counts.windows_incomplete, monitor.next_id);
        prop_assert_eq!(serde_json::to_value(slow).unwrap(), serde_json::to_value(prompt).unwrap());
    }
}
