//! What a person's commands do to the monitor.

use std::sync::Arc;

use super::Monitor;
use crate::control::{Command, Label};

impl Monitor {
    /// Takes a command at its place among the frames.
    pub fn obey(&mut self, command: &Command) {
        if let Some(run) = command.next_run() {
            self.end_of_stream();
            self.break_stretch();
            let binding = self.binding.in_run(run.as_ref());
            let point = run.as_ref().map(|run| &run.point).filter(|point| !point.0.is_empty());
            let has_moved =
                point.is_some_and(|point| self.point.replace(point.clone()).is_some_and(|last| last != *point));
            let is_new = has_moved || binding.feeds != self.binding.feeds;
            (self.binding, self.run) = (Arc::new(binding), run);
            if is_new {
                self.renew_baseline();
            }
        }
        match command {
            Command::Baseline {} => self.renew_baseline(),
            Command::Pause { .. } => self.paused = true,
            Command::Resume {} => self.paused = false,
            Command::Tare { channel, readings } => self.feeder.tare(channel, *readings),
            _ => {}
        }
    }

    /// The named run, if there is one.
    pub fn run(&self) -> Option<&Label> {
        self.run.as_ref()
    }

    /// Whether the flow is not being judged.
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// The old baseline still judges the windows that have all their frames, however slow the model is.
    fn renew_baseline(&mut self) {
        self.pending.iter_mut().filter(|window| !window.closed).for_each(|window| window.is_judged = false);
        self.renewal = Some(self.pending.iter().rfind(|window| window.closed).map_or(0, |window| window.id));
        self.renew_if_due();
    }

    pub(super) fn renew_if_due(&mut self) {
        let oldest = self.pending.front().map_or(u64::MAX, |window| window.id);
        if let Some((_, sentinel)) = self.renewal.take_if(|last| *last < oldest).zip(self.sentinel.as_mut()) {
            sentinel.renew(self.point.as_ref());
        }
    }
}
