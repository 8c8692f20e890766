//! Recordings, whole and damaged, and their export.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use proptest::prelude::*;
use wakecast::event::Event;
use wakecast::formats::recording::{FORMAT_VERSION, Manifest, Recording};
use wakecast::formats::{self, Stream};
use wakecast::queue::WhenFull;
use wakecast::record::{Entry, Keep, Preamble, Recorder};
use wakecast::wire::{Layout, Message, SampleType};

use crate::support::*;

/// Records each batch as at least one chunk of its own. Returns the folder.
fn record(parent: &Path, batches: &[Vec<Message>]) -> PathBuf {
    let stream = Stream {
        name: "piv".into(),
        channels: names("v,u"),
        units: [("u".into(), "m/s".into())].into(),
        counter_bits: Some(16),
        ..Stream::default()
    };
    let manifest = Manifest {
        format_version: FORMAT_VERSION,
        wakecast_version: "0".into(),
        model: "model".into(),
        model_sha256: "0".into(),
        model_format_version: 1,
        grid: GRID,
        window: 3,
        horizon: 3,
        stride: 3,
        rounds: 1,
        constants: Default::default(),
        sources: vec![stream],
        monitored: 0,
        run: None,
        scene: None,
        only_around_alerts: false,
    };
    let recorder = Recorder::start(parent, Preamble { manifest, rig_file: String::new() }, Keep::ALL).unwrap();
    let mut count = 0;
    for batch in batches {
        for message in batch {
            recorder.inlet.record(
                Entry::Frame { source: 0, rejected: false, message: Arc::new(message.clone()) },
                WhenFull::Wait,
            );
        }
        count += batch.len() as u64;
        wait_until(|| recorder.kept().frames_recorded == count);
    }
    let folder = recorder.folder.clone();
    recorder.finish(|_| Arc::new(Event::Notice { message: "end".into() }.encode())).1.unwrap();
    folder
}

/// The frames of one file, as the library's own reader finds them through its index.
pub fn indexed_frames(path: &Path) -> Vec<Message> {
    let bytes = std::fs::read(path).unwrap();
    let summary = mcap::Summary::read(&bytes).unwrap().unwrap();
    let messages = summary.chunk_indexes.iter().flat_map(|chunk| summary.stream_chunk(&bytes, chunk).unwrap());
    let frames = messages.map(Result::unwrap).filter(|message| message.channel.topic == "frames/piv");
    frames.map(|message| Message::parse(message.data.to_vec()).unwrap()).collect()
}

pub fn read_frames(path: &Path) -> wakecast::Result<Vec<Message>> {
    let mut frames = Vec::new();
    for trajectory in formats::open(path)? {
        trajectory.read(|message| {
            frames.push(message);
            Ok(())
        })?;
    }
    Ok(frames)
}

#[test]
fn an_export_has_a_file_for_each_stretch_with_the_samples_bit_for_bit() {
    for sample in [SampleType::F32, SampleType::F64, SampleType::U16, SampleType::I16, SampleType::U8] {
        let message = |number: i64, sent_as: i64| {
            let mut message =
                Message::zeroed(Layout { sample, channels: 2, grid: GRID }, sent_as, number as f64 / 7.0).unwrap();
            message.samples_mut().iter_mut().zip(number..).for_each(|(byte, count)| *byte = (count * 37) as u8);
            message
        };
        let lab = Lab::new();
        // A wrap, a swap, a repeat and a gap.
        let arrived = (65530..65540).chain([65541, 65540, 65541]).chain(65550..67000);
        let folder = record(&lab.path("runs"), &[arrived.map(|number| message(number, number % 65536)).collect()]);
        let files = lab.json(&format!("export {} -o out", folder.display()))["files"].clone();
        assert_eq!((files.as_array().unwrap().len(), &files[1]["first_frame"]), (2, &65550.into()));

        let expected: Vec<_> = (65530..65542).chain(65550..67000).map(|number| message(number, number)).collect();
        assert!(read_frames(&lab.path("out")).unwrap() == expected, "{sample}");
        let stream = &formats::open(&lab.path("out")).unwrap()[0].stream;
        assert_eq!((&stream.channels, stream.units["u"].as_str()), (&names("v,u"), "m/s"));
        lab.refuses(&format!("export {} -o out", folder.display()), &["piv-00000.h5", "exists already"]);
    }
}

#[test]
fn an_arrow_export_reads_back_and_a_damaged_one_is_refused_by_name() {
    let lab = Lab::new();
    let folder = record(&lab.path("runs"), &[(0..40).chain(50..90).map(frame).collect()]);
    lab.text(&format!("export {} -o out --format arrow", folder.display()));
    let expected = lab.json(&format!("eval model.safetensors {}", folder.display()));
    assert_same_scores(&lab.json("eval model.safetensors out"), &expected);
    assert_eq!(lab.json("eval model.safetensors out --split test")["windows"], 1);

    let bytes = std::fs::read(lab.path("out/hf_dataset/real/data-00000.arrow")).unwrap();
    proptest!(seeded(1000), |(at in 0..1200usize, byte: u8, cut in prop::option::weighted(0.1, 0..bytes.len()))| {
        let mut damaged = bytes.clone();
        damaged[at] = byte;
        lab.write("damaged.arrow", &damaged[..cut.unwrap_or(bytes.len())]);
        match read_frames(&lab.path("damaged.arrow")) {
            Ok(frames) => prop_assert_eq!(frames.len(), 40),
            Err(error) => prop_assert!(error.to_string().contains("damaged.arrow")),
        }
    });
}

#[test]
fn two_runs_in_one_second_get_a_folder_each() {
    let lab = Lab::new();
    let folders: std::collections::BTreeSet<_> = (0..3).map(|_| record(&lab.path("runs"), &[vec![frame(0)]])).collect();
    assert_eq!(folders.len(), 3);
    lab.refuses("export runs -o out", &["name one run's folder"]);
}

#[test]
fn a_cut_or_a_flipped_bit_costs_only_its_own_chunk() {
    let lab = Lab::new();
    let frames: Vec<_> = (0..12).map(frame).collect();
    let folder = record(&lab.path("runs"), &frames.iter().map(|frame| vec![frame.clone()]).collect::<Vec<_>>());
    let bytes = std::fs::read(folder.join("000000.mcap")).unwrap();
    let place = |frame: &Message| bytes.windows(frame.bytes().len()).position(|found| found == frame.bytes()).unwrap();
    let read = |bytes: &[u8]| {
        lab.write("damaged.mcap", bytes);
        read_frames(&lab.path("damaged.mcap"))
    };

    proptest!(seeded(300), |(length in place(&frames[0])..bytes.len())| {
        let whole = frames.iter().filter(|frame| place(frame) + frame.bytes().len() <= length).count();
        prop_assert_eq!(read(&bytes[..length]).unwrap(), &frames[..whole]);
    });
    // Every bit around one chunk, since a flip in an opcode or a length can pass for another record.
    let around_a_chunk = (place(&frames[2]) + frames[2].bytes().len()..place(&frames[3]) + 8)
        .flat_map(|at| (0..8).map(move |bit| (at, bit)));
    let anywhere = (0..bytes.len()).step_by(7).map(|at| (at, at % 8));
    for (at, bit) in around_a_chunk.chain(anywhere) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << bit;
        match read(&damaged) {
            Ok(found) => assert!(found.len() >= 11 && found.iter().all(|frame| frames.contains(frame)), "{at}.{bit}"),
            Err(error) => assert!(at < place(&frames[0]), "{error}"),
        }
    }

    let mut damaged = bytes.clone();
    damaged[place(&frames[4]) + 40] ^= 1;
    assert_eq!(read(&damaged).unwrap(), [&frames[..4], &frames[5..]].concat());
    let notes = Recording::open(&lab.path("damaged.mcap")).unwrap().read(|_| Ok(())).unwrap();
    assert!(notes[0].contains("1 damaged places"));
}

#[test]
fn repair_gives_a_cut_or_damaged_file_an_index_and_keeps_a_damaged_original() {
    let lab = Lab::new();
    let frames: Vec<_> = (0..12).map(frame).collect();
    let folder = record(&lab.path("runs"), &frames.iter().map(|frame| vec![frame.clone()]).collect::<Vec<_>>());
    assert_eq!(lab.text("repair runs").trim(), "every file is sound");
    let (file, bytes) = (folder.join("000000.mcap"), std::fs::read(folder.join("000000.mcap")).unwrap());
    let place = |part: &[u8]| bytes.windows(part.len()).position(|found| found == part).unwrap();

    std::fs::write(&file, &bytes[..place(frames[7].bytes()) + 50]).unwrap();
    assert!(lab.json("repair runs")["repaired"][0]["original"].is_null());
    assert_eq!(indexed_frames(&file), &frames[..7]);
    for (at, expected) in [(place(frames[0].bytes()), &frames[1..]), (place(b"frames/piv"), &frames[..])] {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        std::fs::write(&file, &damaged).unwrap();
        let original = lab.json("repair runs")["repaired"][0]["original"].clone();
        assert_eq!(std::fs::read(lab.path(original.as_str().unwrap())).unwrap(), damaged);
        assert_eq!((&indexed_frames(&file)[..], &read_frames(&folder).unwrap()[..]), (expected, expected));
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 3);

    // A garbled end is more than a torn one, and neither a foreign file nor a lost manifest stops the work.
    let garbled = [&bytes[..place(frames[7].bytes())], &[0xaa; 4096][..]].concat();
    let mut headless = bytes.clone();
    headless[place(b"format_version")] ^= 1;
    std::fs::write(&file, &garbled).unwrap();
    std::fs::write(folder.join("000001.mcap"), headless).unwrap();
    std::fs::create_dir(lab.path("runs/0")).unwrap();
    lab.write("runs/0/theirs.mcap", mcap::MAGIC);
    lab.refuses("repair runs", &["not a wakecast recording"]);
    assert_eq!(indexed_frames(&file), &frames[..7]);
    assert_eq!(std::fs::read(file.with_extension("damaged-3")).unwrap(), garbled);
    assert_eq!(read_frames(&folder.join("000001.mcap")).unwrap(), frames);
}

#[test]
fn an_attachment_of_any_length_is_read_or_refused() {
    let lab = Lab::new();
    let bytes = std::fs::read(record(&lab.path("runs"), &[vec![frame(0)]]).join("000000.mcap")).unwrap();
    // After the length come two times, and the length of the name.
    let at = bytes.windows(8).position(|found| found == b"run.json").unwrap() - 28;
    for length in 0..100u64 {
        lab.write("short.mcap", [&bytes[..at], &length.to_le_bytes(), &bytes[at + 8..]].concat());
        assert!(read_frames(&lab.path("short.mcap")).unwrap_err().to_string().contains("damaged at its start"));
    }
}
