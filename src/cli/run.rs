//! `wakecast run`

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use super::check::read_plan;
use super::options::Compute;
use super::show::{Output, note};
use super::signals::until_stopped;
use super::status::Screen;
use crate::error::{Error, Result};
use crate::event::{Encoded, Event};
use crate::{daemon, queue, threads};

/// Events that may wait for a slow reader of standard output.
const VIEWER_QUEUE_BYTES: usize = 4 << 20;

/// Forecast, score and record a rig until Ctrl-C, or until its file ends.
#[derive(clap::Args)]
pub(super) struct Run {
    /// The rig file.
    #[arg(value_name = "RIG.toml")]
    rig: PathBuf,
    #[command(flatten)]
    compute: Compute,
}

impl Run {
    pub fn execute(self, output: Output) -> Result<()> {
        let backend = self.compute.backend()?;
        let plan = read_plan(&self.rig)?;
        let recording = plan.recordings.is_some();
        let (viewer, events) = queue::bounded(VIEWER_QUEUE_BYTES);
        let printer = threads::spawn("output", move || print_events(events, output))?;
        // The printer may wait for a reader without end, so signals are still heeded meanwhile.
        let (outcome, unrecorded) =
            until_stopped(async |stop| Ok((daemon::run(plan, backend, viewer, stop).await, threads::join(printer))))?;
        if recording && unrecorded > 0 {
            outcome.err().inspect(|error| note(format!("error: {error}")));
            return Err(Error::Unavailable(format!("{unrecorded} frames were received and not recorded")));
        }
        outcome
    }
}

/// Returns how many frames the summary says were received and not recorded.
fn print_events(mut events: queue::Receiver<Arc<Encoded>>, output: Output) -> u64 {
    let (mut screen, mut unrecorded) = ((!output.json).then(Screen::new), 0);
    while let Some(encoded) = events.wait() {
        match &mut screen {
            Some(screen) => screen.show(&encoded.event),
            // A reader that has gone must not end the recording.
            None => _ = writeln!(std::io::stdout(), "{}", encoded.json),
        }
        if let Event::Summary(summary) = &encoded.event {
            unrecorded = summary.traffic.frames_received.saturating_sub(summary.traffic.frames_recorded);
        }
    }
    unrecorded
}
