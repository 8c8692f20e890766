use std::f64::consts::PI;

use ndarray::Array2;

use super::elder::{Bed, FLOWS_PER_STEP, Plume};
use super::electro_fluid::{Ellipse, centre, flow, potential};
use super::sparse::Pattern;
use crate::formats::multiphysics::elder::{DIFFUSIVITY, POROSITY, SINKING, SIZE, YEAR};

const HOLE: Ellipse = Ellipse { centre: [0.07, -0.04], radii: [0.121, 0.103] };

fn rms(values: Array2<f64>) -> f64 {
    values.pow2().mean().unwrap().sqrt()
}

/// Over two halvings of the cells.
#[track_caller]
fn assert_second_order(name: &str, error: impl Fn(usize) -> f64) {
    let errors = [32, 64, 128].map(error);
    let order = (errors[0] / errors[2]).log2() / 2.0;
    println!("{name}: {errors:?}, order {order:.2}");
    assert!((1.8..2.5).contains(&order), "{name}: {errors:?}, order {order}");
}

#[test]
fn the_potential_converges_to_a_manufactured_one_at_second_order() {
    let exact = |[x, y]: [f64; 2]| (3.0 * x).sin() * (PI * y).sin() + x;
    let conductivity = |[x, y]: [f64; 2]| (2.0 * x - y).exp();
    let source = |[x, y]: [f64; 2]| {
        let slopes = [3.0 * (3.0 * x).cos() * (PI * y).sin() + 1.0, PI * (3.0 * x).sin() * (PI * y).cos()];
        -conductivity([x, y]) * (2.0 * slopes[0] - slopes[1] - (9.0 + PI * PI) * (exact([x, y]) - x))
    };
    assert_second_order("potential", |cells| {
        let found = potential(&Pattern::new((cells, cells)), &HOLE, [&conductivity, &exact, &source]).unwrap();
        rms(Array2::from_shape_fn(found.dim(), |cell| {
            if HOLE.holds(centre(cells, cell)) { 0.0 } else { found[cell] - exact(centre(cells, cell)) }
        }))
    });
}

#[test]
fn the_flow_past_a_round_hole_is_rayleighs() {
    // A square array of insulating circles that cover this share conducts so much (Rayleigh 1892).
    let share = PI * 0.12f64.powi(2);
    let exact = 1.0 - 2.0 * share / (1.0 + share - 0.3058 * share.powi(4));
    let hole = Ellipse { centre: [0.0; 2], radii: [0.12; 2] };
    assert_second_order("throughflow", |cells| (flow(&Pattern::new((cells, cells)), &hole).unwrap().1 - exact).abs());
    let ([u, v], through) = flow(&Pattern::new((64, 64)), &hole).unwrap();
    assert!((u.column(5).mean().unwrap() + through).abs() < 1e-9 && (v[[24, 24]] + v[[39, 24]]).abs() < 1e-9);
}

/// A concentration that meets the walls' conditions, with its slopes and its Laplacian: it is 0 at the bottom, and 1
/// with no slope at the top.
fn manufactured([x, y]: [f64; 2]) -> [f64; 4] {
    let (k, m) = (PI / SIZE[0], PI / SIZE[1]);
    let (along, up) = (k * (x + SIZE[0] / 2.0), m * (y + SIZE[1] / 2.0));
    let [base, bump] = [(up / 2.0).sin(), up.sin().powi(2)];
    [
        base + 0.3 * along.cos() * bump,
        -0.3 * k * along.sin() * bump,
        m / 2.0 * (up / 2.0).cos() + 0.3 * along.cos() * m * (2.0 * up).sin(),
        -m * m / 4.0 * base + 0.3 * along.cos() * (2.0 * m * m * (2.0 * up).cos() - k * k * bump),
    ]
}

#[test]
fn elders_flow_and_transport_converge_to_manufactured_ones_at_second_order() {
    // One mode of concentration drives one roll.
    let (k, m) = (PI / SIZE[0], PI / SIZE[1]);
    let angles = |[x, y]: [f64; 2]| (k * (x + SIZE[0] / 2.0), m * (y + SIZE[1] / 2.0));
    let mode = |point| angles(point).0.cos() * angles(point).1.sin();
    let roll = |point| {
        let ((along, up), strength) = (angles(point), SINKING * k / (k * k + m * m));
        [strength * m * along.sin() * up.cos(), -strength * k * along.cos() * up.sin()]
    };
    assert_second_order("Darcy flow", |cells| {
        let bed = Bed::new(cells).unwrap();
        let [u, v] = Plume::new(&bed, bed.field(mode), bed.field(|_| 0.0)).velocity();
        rms(u - bed.field(|point| roll(point)[0])).hypot(rms(v - bed.field(|point| roll(point)[1])))
    });
    // This source holds the concentration steady in that roll, so any change is error.
    let source = |point| {
        let ([_, along, up, laplacian], [u, v]) = (manufactured(point), roll(point));
        u * along + v * up - POROSITY * DIFFUSIVITY * laplacian
    };
    assert_second_order("transport", |cells| {
        let (bed, steps) = (Bed::new(cells).unwrap(), cells * cells / 32);
        let (plume, exact) =
            (Plume::new(&bed, bed.field(mode), bed.field(source)), bed.field(|point| manufactured(point)[0]));
        let (velocities, mut now, mut next) = (plume.face_velocities(), exact.clone(), exact.clone());
        for _ in 0..steps {
            plume.euler(&velocities, &now, &mut next, 2.0 * YEAR / steps as f64);
            std::mem::swap(&mut now, &mut next);
        }
        rms(now - exact)
    });
}

#[test]
fn the_solute_is_what_has_entered_and_been_made_and_the_flow_is_solved_often_enough() {
    let bed = Bed::new(128).unwrap();
    let after = |flows: usize| {
        let source = bed.field(|point| 8e-3 / YEAR * super::gaussian(point, [-30.0, 10.0], 40.0));
        let mut plume = Plume::new(&bed, bed.field(|_| 0.0), source);
        (0..flows).for_each(|_| plume.advance(10.0 * YEAR / flows as f64));
        let made = plume.source.sum() * 10.0 * YEAR / POROSITY;
        assert!(plume.entered > 0.1 * made && (plume.concentration.sum() / (plume.entered + made) - 1.0).abs() < 1e-12);
        plume.concentration
    };
    let (usual, finer) = (after(5 * FLOWS_PER_STEP), after(20 * FLOWS_PER_STEP));
    assert!(usual.iter().all(|&concentration| (-1e-3..1.5).contains(&concentration)));
    let difference = rms(usual - &finer) / rms(finer);
    println!("solving for the flow four times as often changes the concentration by {difference:.1e}");
    assert!(difference < 0.01, "{difference}");
}
