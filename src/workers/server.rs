//! A worker: one model, answering any run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::Serialize;
use zenoh::query::Query;
use zenoh::{Session, Wait};

use super::{check_size, decode, encode};
use crate::error::{Result, bail};
use crate::frame::Clip;
use crate::model::Forecaster;
use crate::network::unavailable;

/// Each run asks for one window at a time, so this many runs can share a worker.
const WAITING_QUERIES: usize = 8;
const STOP_INTERVAL: Duration = Duration::from_millis(100);
const WORKING: &str = "forecasting for a run";

/// What a worker has done.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Served {
    /// Forecasts.
    pub windows: u64,
    /// Queries that were malformed, or found too many waiting.
    pub refused: u64,
}

/// Answers queries under `key` until it is `stopped`. `say` is told whenever it is connected or cut off, or gets work.
pub fn serve(
    session: &Session,
    key: &str,
    mut forecaster: Forecaster,
    stopped: &dyn Fn() -> bool,
    say: impl Fn(&str),
) -> Result<Served> {
    let (key, refused) = (format!("{key}/{}", session.zid()), Arc::new(AtomicU64::new(0)));
    let ((waiting, queries), overflow) = (mpsc::sync_channel(WAITING_QUERIES), refused.clone());
    // A query that is dropped ends at once, and its run asks elsewhere.
    let take = move |query| _ = overflow.fetch_add(waiting.try_send(query).is_err().into(), Ordering::Relaxed);
    let _queryable = session.declare_queryable(&key).callback(take).wait().map_err(unavailable)?;
    let _token = session.liveliness().declare_token(&key).wait().map_err(unavailable)?;
    let (mut windows, mut state) = (0, None);
    while !stopped() {
        let (query, info) = (queries.recv_timeout(STOP_INTERVAL), session.info());
        let now = match info.routers_zid().wait().chain(info.peers_zid().wait()).next() {
            _ if query.is_ok() => WORKING,
            None => "connected to no router and no run; still trying",
            Some(_) if state == Some(WORKING) => WORKING,
            Some(_) => "connected; waiting for a run with `workers = true`, this model and this precision",
        };
        if state.replace(now) != Some(now) {
            say(now);
        }
        let Ok(query) = query else { continue };
        // A reply fails only if its run has gone.
        match answer(&query, &mut forecaster) {
            Ok(forecast) => windows += u64::from(query.reply(&key, encode(&forecast)).wait().is_ok()),
            Err(error) => {
                refused.fetch_add(1, Ordering::Relaxed);
                let _ = query.reply_err(error.to_string()).wait();
            }
        }
    }
    Ok(Served { windows, refused: refused.load(Ordering::Relaxed) })
}

fn answer(query: &Query, forecaster: &mut Forecaster) -> Result<Clip> {
    let (task, rounds) = (&forecaster.spec().task, query.parameters().get("rounds").and_then(|text| text.parse().ok()));
    let (Some(payload), Some(rounds @ 1..)) = (query.payload(), rounds) else {
        bail!("a query needs a window, and a parameter `rounds`");
    };
    check_size(task.horizon.saturating_mul(rounds), task.outputs.len(), task.grid.cells())?;
    let (mut window, mut forecast) = (task.grid.clip(task.window, task.inputs.len()), task.forecast_clip(rounds)?);
    decode(payload, &mut window)?;
    forecaster.forecast(window.view(), &mut forecast).map(|()| forecast)
}
