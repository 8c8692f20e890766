//! Input past a stated limit is refused by name, by a process that has little memory and time.

#![cfg(target_os = "linux")]

use std::io::{Seek, Write};

use crate::support::*;

/// Of private memory, in KiB, and of processor time, in seconds.
const CAPS: &str = "ulimit -d 524288; ulimit -t 20";

fn refuses_under_caps(lab: &Lab, arguments: &str, words: &str) {
    let mut shell = std::process::Command::new("sh");
    shell.arg("-c").arg(format!("{CAPS}; exec \"$0\" {arguments}")).arg(env!("CARGO_BIN_EXE_wakecast"));
    let output = shell.current_dir(lab.path("")).env("RAYON_NUM_THREADS", "2").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(words), "{arguments}: {}: {message}", output.status);
}

/// A file that begins so, and is otherwise 4 GiB of nothing that take no room.
fn huge(lab: &Lab, name: &str, start: &[u8]) {
    let mut file = std::fs::File::create(lab.path(name)).unwrap();
    file.write_all(start).unwrap();
    file.seek(std::io::SeekFrom::Start(4 << 30)).unwrap();
    file.write_all(b"\n").unwrap();
}

#[test]
fn oversized_files_are_refused_without_being_read() {
    let lab = Lab::new();
    huge(&lab, "rig.toml", b"model = ");
    refuses_under_caps(&lab, "check rig.toml", "1 MiB");
    huge(&lab, "field.txt", b"x y u v\n0 0 1 1\n");
    refuses_under_caps(&lab, "inspect field.txt", "256 MiB");
    huge(&lab, "big.safetensors", &[&(3u64 << 30).to_le_bytes()[..], b"{\""].concat());
    refuses_under_caps(&lab, "bench big.safetensors", "not a wakecast model");
    huge(&lab, "usual.json", b"{");
    lab.write_frames("data.npy", 0..9);
    let source = "model = 'model.safetensors'\n[[source]]\nkind = 'file'\npath = 'data.npy'";
    lab.write("rig.toml", format!("baseline = 'usual.json'\n{source}"));
    refuses_under_caps(&lab, "check rig.toml", "1 GiB");
    huge(&lab, "run.mcap", &[mcap::MAGIC, &[1], &(3u64 << 30).to_le_bytes()].concat());
    refuses_under_caps(&lab, "export run.mcap -o out", "not a wakecast recording");
}

#[test]
fn small_files_that_ask_for_too_much_are_refused() {
    let lab = Lab::new();
    lab.write_frames("data.npy", 0..9);
    let source = "model = 'model.safetensors'\n[[source]]\nkind = 'file'\npath = 'data.npy'";
    lab.write("rig.toml", format!("rounds = 100000\nstride = 1\n{source}"));
    refuses_under_caps(&lab, "check rig.toml", "over the limit");
    lab.write("rig.toml", format!("probes = {}", "[".repeat(100_000)));
    refuses_under_caps(&lab, "check rig.toml", "rig.toml");
    refuses_under_caps(&lab, "eval model.safetensors data.npy --rounds 1000000000", "limit");

    lab.write("line.txt", format!("x y u v\n{}\n", "1 ".repeat(100_000)));
    refuses_under_caps(&lab, "inspect line.txt", "line.txt");
    let diagonal: String = (0..50_000).map(|step| format!("{step} {step} 1 1\n")).collect();
    lab.write("diagonal.txt", format!("x y u v\n{diagonal}"));
    refuses_under_caps(&lab, "inspect diagonal.txt", "diagonal.txt");

    let header = format!("{:<117}\n", "{'descr': '<f4', 'fortran_order': True, 'shape': (9999999, 999, 999, 2), }");
    lab.write("claim.npy", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes()].concat());
    refuses_under_caps(&lab, "inspect claim.npy", "cut short");
}
