//! A run with workers, and runs that share a network.

use rustix::process::Signal;
use zenoh::Wait;

use crate::streams::{Sender, start};
use crate::support::*;

fn await_workers(daemon: &mut Daemon, connected: u64) {
    daemon.next("status", |status| status["workers"]["connected"] == connected);
}

#[test]
fn workers_give_the_local_scores_and_one_that_hangs_or_dies_costs_no_window() {
    let lab = Lab::new();
    let (mut daemon, endpoint) = start(&lab, "workers = true", "");
    let [hanging, mut dying] = [(); 2].map(|()| lab.spawn(&format!("worker model.safetensors --connect {endpoint}")));
    await_workers(&mut daemon, 2);
    let sender = Sender::new(&endpoint, "rig/piv");
    let send = |daemon: &mut Daemon, frames: std::ops::Range<i64>| {
        sender.send(frames.clone().map(frame));
        daemon.next("status", |status| status["windows"] == frames.end / 3 - 1)["workers"].clone()
    };
    assert!(send(&mut daemon, 0..15)["windows"].as_u64().unwrap() >= 2);

    hanging.signal(Signal::STOP);
    assert_eq!(send(&mut daemon, 15..30)["windows_resent"], 1);
    daemon.await_notice("goes to another machine");
    drop(hanging);
    dying.child.kill().unwrap();
    await_workers(&mut daemon, 0);
    assert_eq!(send(&mut daemon, 30..45)["lost"], 2);
    assert_same_scores(&daemon.stop(), &lab.offline_scores(0..45));
}

#[test]
fn the_corrector_learns_the_same_when_a_worker_is_late() {
    let lab = Lab::new();
    let adapted = |workers: usize| {
        let (mut daemon, endpoint) = start(&lab, "workers = true\nadapt.fine_tune = false", "");
        let late =
            Vec::from_iter((0..workers).map(|_| lab.spawn(&format!("worker model.safetensors --connect {endpoint}"))));
        await_workers(&mut daemon, workers as u64);
        late.iter().for_each(|worker| worker.signal(Signal::STOP));
        let sender = Sender::new(&endpoint, "rig/piv");
        for start in (0..150).step_by(30) {
            sender.send((start..start + 30).map(frame));
            daemon.await_frames(start as u64 + 30);
        }
        let summary = daemon.stop();
        assert_eq!((&summary["windows"], &summary["workers"]["windows_resent"]), (&49.into(), &workers.into()));
        assert_ne!(summary["adapted_rmse"], summary["rmse"]);
        summary["adapted_rmse"].as_f64().unwrap()
    };
    assert_eq!(adapted(1), adapted(0));
}

#[test]
fn a_worker_with_another_model_is_named_and_unused_and_refuses_malformed_queries() {
    let (lab, other) = (Lab::new(), Lab::with_model(task(GRID), 6));
    let (mut daemon, endpoint) = start(&lab, "workers = true", "");
    let asker = free_endpoint();
    let session = wakecast::network::Endpoints { listen: vec![asker.clone()], ..Default::default() }.open().unwrap();
    let _worker = other.spawn(&format!("worker model.safetensors --connect {endpoint} --connect {asker}"));
    daemon.await_notice("another model");
    Sender::new(&endpoint, "rig/piv").send((0..9).map(frame));
    daemon.await_frames(9);
    let summary = daemon.stop();
    assert_eq!((&summary["windows"], &summary["workers"]["windows"]), (&2.into(), &0.into()));

    for (parameters, cause) in [("", "`rounds`"), ("?rounds=1", "3 bytes came"), ("?rounds=99999999999", "limit")] {
        let mut reply = None;
        wait_until(|| {
            reply =
                session.get(format!("wakecast/workers.v1/**{parameters}")).payload("abc").wait().unwrap().recv().ok();
            reply.is_some()
        });
        assert!(reply.unwrap().result().unwrap_err().payload().try_to_string().unwrap().contains(cause));
    }
}

#[test]
fn two_rigs_on_one_network_keep_apart_and_a_shared_name_is_reported() {
    let labs = [(); 3].map(|()| Lab::new());
    let (mut first, endpoint) = start(&labs[0], "name = 'tunnel'", "");
    let joining = |lab: &Lab, name: &str| {
        lab.start(&format!(
            "name = '{name}'\nzenoh.connect = ['{endpoint}']\n[[source]]\nkind = 'zenoh'\nkey = 'flume/piv'"
        ))
    };
    let mut second = joining(&labs[1], "flume");
    Sender::new(&endpoint, "rig/piv").send((0..9).map(frame));
    first.await_frames(9);
    assert_eq!(second.stop()["frames_received"], 0);
    assert!(!first.seen.iter().chain(&second.seen).any(|event| event.to_string().contains("another run")));

    let mut namesake = joining(&labs[2], "tunnel");
    for daemon in [&mut first, &mut namesake] {
        daemon.await_notice("its own `name`");
    }
}
