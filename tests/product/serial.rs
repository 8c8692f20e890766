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

#[test]
fn a_sensors_lines_feed_a_model_input_live_from_the_recording_and_from_its_export() {
    let lab = Lab::with_model(wakecast::model::Task { inputs: names("u,v,p,stroke"), ..task(GRID) }, 4);
    let (mut device, address) = (plug_in(&lab), free_endpoint().replace("tcp/", ""));
    lab.write("board.toml", "[channels.stroke]\ntare = 4\ngain = 0.5");
    let board = "[[source]]\nkind = 'serial'\nport = 'port'\ncolumns = ['frame', 'stroke', 'lift']\ncounter_bits = 8\ncalibration = 'board.toml'";
    let mut daemon = lab.start(&format!(
        "zenoh.listen = ['{}']\n[[source]]\nkind = 'tcp'\nlisten = '{address}'\n{board}",
        free_endpoint()
    ));
    device.write_all(b"2,7\r\nbooting\r\n252,10,0\r\n253,12,0\r\n254,10,0\r\n255,12,0\r\n").unwrap();
    let (mut camera, stroke) = (std::net::TcpStream::connect(&address).unwrap(), |number: i64| (number % 5) as f32);
    // The lines come in clumps, after their frames, and their counter wraps.
    for clump in (0..300).collect::<Vec<_>>().chunks(6) {
        clump.iter().for_each(|&number| camera.write_all(frame(number).bytes()).unwrap());
        let lines: String =
            clump.iter().map(|&number| format!("{},{},1.5\r\n", number % 256, 11.0 + 2.0 * stroke(number))).collect();
        device.write_all(lines.as_bytes()).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    daemon.await_frames(604);
    let summary = daemon.stop();
    assert_eq!((&summary["bad_messages"], daemon.alerts("data", "raised").len()), (&1.into(), 0));

    let frames = ndarray::Array4::from_shape_fn((300, GRID.rows, GRID.columns, 3), |(number, row, column, channel)| {
        if channel == 2 { stroke(number as i64) } else { field(GRID, number as i64)[[channel, row, column]] }
    });
    lab.write_npy("joined.npy", &frames.into_dyn());
    assert_same_scores(&summary, &lab.json("eval model.safetensors joined.npy"));
    lab.text(&format!("export {} -o exported", daemon.recording));
    assert_eq!(lab.json("inspect exported/serial-port-00000.h5")["channels"][1]["most"], 1.5);
    for data in [&daemon.recording, "exported/tcp-00000.h5"] {
        assert_same_scores(&summary, &lab.json(&format!("eval model.safetensors {data}")));
        assert_same_scores(
            &summary,
            &lab.start(&format!("[[source]]\nkind = 'file'\npath = '{data}'")).next("summary", |_| true),
        );
    }
    lab.text(&format!(
        "train {} -o trained.safetensors --inputs u,v,stroke --window 3 --width 4 --layers 1 --modes 2,2 --updates 20",
        daemon.recording
    ));
    assert_eq!(lab.json("inspect trained.safetensors")["outputs"], serde_json::json!(["u", "v"]));

    lab.write("rig.toml", "model = 'model.safetensors'\n[[source]]\nkind = 'tcp'\n[[source]]\nkind = 'serial'\nport = 'port'\ncolumns = ['stroke']");
    assert!(lab.text("check rig.toml").contains("by arrival, which is only approximate"));
}

#[test]
fn a_row_of_sensors_without_a_camera_is_trained_for_and_monitored() {
    let lab = Lab::new();
    let line = |number: i64| {
        format!(
            "{number},{}\n",
            [0.0, 1.0, 2.0].map(|tap| format!("{:.4}", (0.3 * number as f32 + tap).sin())).join(",")
        )
    };
    lab.write("log.csv", (0..400).map(line).fold("frame,front,middle,rear\n".to_owned(), |log, line| log + &line));
    lab.text("train log.csv -o model.safetensors --updates 300");
    let expected = lab.json("eval model.safetensors log.csv");
    assert!(expected["rmse"].as_f64().unwrap() < 0.1 * expected["persistence_rmse"].as_f64().unwrap(), "{expected}");

    let mut device = plug_in(&lab);
    let listen = format!("zenoh.listen = ['{}']\n[[source]]\nkind = 'serial'\nport = 'port'", free_endpoint());
    let mut daemon = lab.start(&format!("{listen}\ncolumns = ['frame', 'front', 'middle', 'rear']"));
    device.write_all((0..400).map(line).fold("\n".to_owned(), |log, line| log + &line).as_bytes()).unwrap();
    daemon.await_frames(400);
    assert_same_scores(&daemon.stop(), &expected);

    // The same taps, as a grid of one row.
    let taps = ndarray::Array4::from_shape_fn((400, 1, 3, 1), |(number, _, tap, _)| {
        line(number as i64).trim().split(',').nth(tap + 1).unwrap().parse().unwrap()
    });
    lab.write_npy("taps.npy", &taps.into_dyn());
    lab.text("train taps.npy -o model.safetensors --inputs p --updates 100");
    let mut daemon = lab.start(&format!("{listen}\ncolumns = ['frame', 'a', 'b', 'c']\nchannels = ['p']"));
    device.write_all((0..400).map(line).fold("\n".to_owned(), |log, line| log + &line).as_bytes()).unwrap();
    daemon.await_frames(400);
    assert_same_scores(&daemon.stop(), &lab.json("eval model.safetensors taps.npy"));
}
