//! The product as its users meet it: mostly the real binary, on files and loopback sockets of its own.

mod adapting;
mod alerts;
mod calibrations;
mod checkpoints;
#[cfg(unix)]
mod control;
mod coupled;
mod data;
mod exports;
#[cfg(unix)]
mod faults;
mod limits;
mod networks;
mod recordings;
mod rig_files;
#[cfg(unix)]
mod serial;
mod stored;
#[cfg(unix)]
mod streams;
#[cfg_attr(not(unix), allow(dead_code))]
mod support;
mod training;
mod virtual_rigs;
#[cfg(unix)]
mod workers;
