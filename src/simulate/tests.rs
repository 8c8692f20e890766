use ndarray::{Axis, s};

use super::*;

fn start(rig: Rig, view: View, at: &[(&str, f32)], faults: &[&str]) -> Experiment {
    let given: Vec<_> = at.iter().map(|&(name, value)| (name.to_owned(), vec![value])).collect();
    let point = rig.points(&given, |parameter| std::slice::from_ref(&parameter.usual)).unwrap().remove(0);
    let faults = faults.iter().map(|fault| fault.parse().unwrap()).collect();
    Experiment::start(Setup { rig, view, point, faults, seed: 0 }).unwrap()
}

fn fields(experiment: &mut Experiment, frames: usize) -> Vec<Field> {
    (0..frames).filter_map(|_| experiment.shoot().unwrap().frame).map(|frame| frame.field()).collect()
}

/// Cycles a frame, from the upward crossings of the mean.
fn frequency(series: &[f32]) -> f32 {
    let mean = series.iter().sum::<f32>() / series.len() as f32;
    let rising: Vec<_> = (1..series.len()).filter(|&at| series[at - 1] < mean && series[at] >= mean).collect();
    (rising.len() - 1) as f32 / (rising[rising.len() - 1] - rising[0]) as f32
}

fn missing(field: &Field) -> f32 {
    field.iter().filter(|value| value.is_nan()).count() as f32 / field.len() as f32
}

#[test]
fn the_cylinder_is_in_si_units_and_a_speed_step_changes_its_shedding() {
    let mut cylinder = start(Rig::Cylinder, View::Simulation, &[], &["speed=1.5@1"]);
    let frames = fields(&mut cylinder, 900);
    let strouhal = |frames: &[Field], speed: f32| {
        frequency(&frames.iter().map(|field| field[[1, 32, 50]]).collect::<Vec<_>>()) * 400.0 * 0.008 / speed
    };
    // 0.19 in the open; the walls add to it.
    let (before, after) = (strouhal(&frames[..400], 0.3), strouhal(&frames[600..], 0.45));
    assert!((0.19..0.22).contains(&before) && (before..0.23).contains(&after), "{before} {after}");
    // From the stream's edge to the nose, the pressure rises by about the dynamic pressure.
    let rise = frames[0].slice(s![2, 32, ..14]).fold(0.0, |most: f32, p| most.max(*p)) - frames[0][[2, 0, 0]];
    assert!((0.85..1.3).contains(&(rise / (0.5 * 1.2 * 0.3 * 0.3))), "{rise}");
}

#[test]
fn the_lab_view_has_a_shadow_and_loses_frames_and_its_faults_come_on_time() {
    let faults = ["freeze@0.1..0.2", "seeding=0.5@0.25", "seeding=0@0.3", "bump=4@0.4", "gain=3@0.5"];
    let mut lab = start(Rig::Cylinder, View::Lab, &[], &faults);
    let shoot = |_| (lab.shoot().unwrap().frame.map(|frame| frame.number()), lab.picture.clone().unwrap());
    let (numbers, pictures): (Vec<_>, Vec<_>) = (0..1000).map(shoot).unzip();
    assert!((1..5).contains(&numbers.iter().filter(|number| number.is_none()).count()));
    assert!((0..).zip(numbers).all(|(tick, number)| number.is_none_or(|number| number == tick)));
    let bits = |number: usize| pictures[number].mapv(f32::to_bits);
    assert_eq!([38, 39, 40, 79, 80].map(|number| bits(number) == bits(39)), [false, true, true, true, false]);
    assert!(missing(&pictures[99]) < 0.08 && missing(&pictures[100]) > 0.5 && missing(&pictures[120]) < 0.08);
    let shadow = |number: usize| {
        pictures[number].slice(s![0, 60..62, ..]).axis_iter(Axis(1)).position(|cells| cells.iter().all(|u| u.is_nan()))
    };
    assert_eq!((shadow(159), shadow(160)), (Some(13), Some(9)));
    let inflow =
        |number: usize| pictures[number].slice(s![0, ..8, ..4]).into_iter().filter(|u| !u.is_nan()).sum::<f32>();
    assert!((inflow(200) / inflow(199) - 3.0).abs() < 0.3);
}

#[test]
fn the_actuator_tells_where_the_driven_cylinder_is() {
    let mut driven = start(Rig::Driven, View::Lab, &[("freq", 8.0)], &[]);
    let shots: Vec<_> = (0..200).map(|_| driven.shoot().unwrap()).collect();
    let positions: Vec<_> = shots.iter().map(|shot| shot.actuator.as_ref().unwrap().field().sum()).collect();
    assert!((frequency(&positions) * 400.0 - 8.0).abs() < 0.1);
    for (frame, position) in
        shots.iter().zip(positions).filter_map(|(shot, position)| Some((shot.frame.as_ref()?, position)))
    {
        let lit =
            frame.field().slice(s![0, .., 18..21]).outer_iter().position(|cells| cells.iter().all(|u| u.is_nan()));
        let underside = (lit.unwrap() as f32 - 31.5) * 0.625e-3;
        assert!((underside - (position - 0.004)).abs() < 0.7e-3, "{underside} {position}");
    }
}

#[test]
fn the_spring_cylinder_swings_widely_only_near_its_natural_frequency() {
    let [tuned, stiff] = [7.5, 15.0].map(|natural| {
        let mut spring = start(Rig::Spring, View::Simulation, &[("freq", natural)], &[]);
        let swings = (0..120).map(|_| spring.shoot().map(|_| spring.tunnel.body.displacement.abs()).unwrap());
        swings.fold(0.0, f64::max) / f64::from(rigs::DIAMETER)
    });
    assert!((0.4..0.7).contains(&tuned) && stiff < 0.05, "{tuned} {stiff}");
}

#[test]
fn every_rig_is_stable_at_the_top_of_its_ranges() {
    for &rig in <Rig as clap::ValueEnum>::value_variants() {
        let top: Vec<_> = rig.parameters().iter().map(|parameter| (parameter.name, *parameter.range.end())).collect();
        let mut experiment = start(rig, View::Lab, &top, &[]);
        assert!(fields(&mut experiment, 200).iter().all(|field| missing(field) < 0.2), "{rig:?}");
    }
}
