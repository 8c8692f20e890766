//! `run` and `play` on pseudo-terminals.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{grantpt, ptsname, unlockpt};
use wakecast::wire::serial::{Deframer, packet};

use crate::support::*;

/// A device that appears under the link `port`, as under `/dev/serial/by-id`.
fn plug_in(lab: &Lab) -> File {
    let device = rustix::fs::open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    grantpt(&device).and_then(|()| unlockpt(&device)).unwrap();
    let _ = std::fs::remove_file(lab.path("port"));
    std::os::unix::fs::symlink(ptsname(&device, Vec::new()).unwrap().to_str().unwrap(), lab.path("port")).unwrap();
    device.into()
}

#[test]
fn a_serial_source_survives_a_fragment_a_bad_packet_and_unplugging() {
    let lab = Lab::new();
    let mut device = plug_in(&lab);
    let source = "[[source]]\nkind = 'serial'\nport = 'port'\nsilence_seconds = 0.7";
    let mut daemon = lab.start(&format!("zenoh.listen = ['{}']\n{source}", free_endpoint()));
    let packets = |numbers: std::ops::Range<i64>| numbers.flat_map(|number| packet(&frame(number))).collect::<Vec<_>>();
    let mut damaged = packet(&frame(99));
    damaged[100] ^= 0x10;
    device.write_all(&[&packets(-1..0)[50..], &packets(0..10), &damaged, &packets(10..20)].concat()).unwrap();
    daemon.await_frames(20);

    // The link goes too, or it would lead to the next test that is given this terminal's number.
    std::fs::remove_file(lab.path("port")).unwrap();
    drop(device);
    daemon.next("status", |status| status["sources"][0]["state"] == "no_peer");
    let mut device = plug_in(&lab);
    daemon.next("status", |status| status["sources"][0]["state"] == "no_data");
    device.write_all(b"12.5, 13.1\r\n").unwrap();
    daemon.next("status", |status| status["sources"][0]["state"] == "bad_payload");
    device.write_all(&[vec![0], packets(20..40)].concat()).unwrap();
    daemon.await_frames(40);

    let summary = daemon.stop();
    assert_same_scores(&summary, &lab.offline_scores(0..40));
    assert_eq!((&summary["bad_messages"], daemon.alerts("data", "raised").len()), (&1.into(), 1));
}

#[test]
fn play_writes_packets_to_a_port() {
    let lab = Lab::new();
    lab.write_frames("data.npy", 0..5);
    let mut device = plug_in(&lab);
    lab.refuses("play data.npy --serial port", &["data.npy", "--rate"]);
    lab.text("play data.npy --serial port --rate 1000");
    let (mut bytes, mut deframer, mut fields) = ([0; 4096], Deframer::default(), Vec::new());
    while fields.len() < 5 {
        let count = device.read(&mut bytes).unwrap();
        deframer.feed(&bytes[..count], |message| fields.push(message.unwrap().field()));
    }
    assert!(fields.into_iter().eq((0..5).map(|number| field(GRID, number))));
}

#[test]
fn the_virtual_flame_sends_16_bit_frames_to_a_port() {
    let lab = Lab::new();
    let mut device = plug_in(&lab);
    let mut rig = lab.command("simulate flame --at re=300 --serial port --frames 3").spawn().unwrap();
    let (mut bytes, mut deframer, mut frames) = ([0; 4096], Deframer::default(), Vec::new());
    while frames.len() < 3 {
        let count = device.read(&mut bytes).unwrap();
        deframer.feed(&bytes[..count], |message| frames.push(message.unwrap()));
    }
    assert!(rig.wait().unwrap().success());
    assert_eq!((frames[2].number(), frames[2].layout().to_string()), (2, "64 x 64 x 1 u16".into()));
}
