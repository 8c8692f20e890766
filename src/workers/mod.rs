//! Forecasts on other machines, by zenoh queries.
//!
//! A worker has a liveliness token and a queryable on `wakecast/workers.v1/<model's SHA-256>/<precision>/<zenoh id>`,
//! so a run can only ask those that compute what it would. A query holds one window, and its `rounds` as a parameter;
//! the reply holds the forecast. Both are f32 in (time, channel, row, column) order and physical units.

mod client;
mod server;

pub use client::Workers;
pub use server::{Served, serve};
use zenoh::bytes::ZBytes;

use crate::error::{Result, bail};
use crate::frame::Clip;
use crate::kernels::Precision;
use crate::network::KEY_ROOT;
use crate::wire::MAX_MESSAGE_BYTES;

/// No rig's name has a dot, so no rig publishes here.
const FOLDER: &str = "workers.v1";
/// The most in a window or a forecast.
const MAX_BYTES: usize = 3 * MAX_MESSAGE_BYTES;

/// The start of the keys of the workers that have this model.
pub fn key_of(model_sha256: &str, precision: Precision) -> String {
    format!("{KEY_ROOT}/{FOLDER}/{model_sha256}/{}", precision.name())
}

/// Checks that so many frames can be sent.
pub fn check_size(frames: usize, channels: usize, cells: usize) -> Result<()> {
    if [frames, channels, cells].into_iter().fold(size_of::<f32>(), usize::saturating_mul) > MAX_BYTES {
        bail!("{frames} frames are over the limit of {} MiB for a window or a forecast", MAX_BYTES >> 20);
    }
    Ok(())
}

fn encode(clip: &Clip) -> Vec<u8> {
    bytemuck::cast_slice(clip.as_slice().expect("clips are contiguous")).to_vec()
}

fn decode(payload: &ZBytes, clip: &mut Clip) -> Result<()> {
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(clip.as_slice_mut().expect("clips are contiguous"));
    if payload.len() != bytes.len() {
        bail!("{} bytes came, where {} were expected", payload.len(), bytes.len());
    }
    bytes.copy_from_slice(&payload.to_bytes());
    Ok(())
}
