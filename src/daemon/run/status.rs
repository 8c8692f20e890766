//! What a run says of itself, twice a second and at its end.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::{Run, Watched};
use crate::alert::AlertKind;
use crate::daemon::intake::Tally;
use crate::daemon::machine::Load;
use crate::error::Result;
use crate::event::{Dropped, Event, Health, Status, Traffic};
use crate::frame::{FRAMES_FOR_TIME_STEP, SequenceCounts, Sequencer, time_step, time_step_fault};
use crate::monitor::{BaselineStatus, Sentinel};
use crate::record::Recorder;
use crate::source::Source;
use crate::workers::Workers;

impl Run {
    pub(super) fn tick(&mut self, sources: &mut [Box<dyn Source>]) {
        let (now, live) = (Instant::now(), self.is_live());
        for (Watched { watch, .. }, source) in self.sources.iter_mut().zip(sources) {
            watch.waiting = source.waiting();
            let event = watch.tick(source.link(watch.is_silent(now)), now);
            event.into_iter().filter(|_| live).for_each(|event| self.outputs.emit(event));
        }
        let traffic = self.traffic();
        let recorder = self.outputs.recorder.as_ref();
        let load = Load {
            windows_skipped: self.monitor.counts().0.windows_skipped,
            messages_dropped: traffic.dropped.monitor,
            forecast_time: self.forecasting.forecast_time,
            disk_fault: recorder.and_then(Recorder::fault),
            disk_drops: traffic.dropped.recorder,
            bytes_recorded: recorder.map_or(0, Recorder::bytes),
            // A file's end comes before the disk's as a rule, and is not known here.
            bytes_free: recorder.and_then(Recorder::free_bytes).filter(|_| live),
        };
        let alerts = self.machine.check(load, self.latest_frame(), now);
        alerts.into_iter().for_each(|alert| self.outputs.emit(Event::Alert(alert)));
        self.outputs.give_notices(false);
        let news = self.forecasting.workers.iter_mut().flat_map(Workers::news);
        news.for_each(|message| self.outputs.emit(Event::Notice { message }));
        if traffic.kept.frames_over_limit > 0 && !std::mem::replace(&mut self.at_limit, true) {
            let message = "the recording has reached `max_gigabytes`, and takes no more frames; scoring goes on".into();
            self.outputs.emit(Event::Notice { message });
        }

        let mismatch = self.joiner.mismatch().map(|(source, ahead)| {
            let name = &traffic.sources[source].name;
            format!("the count or time of {name} is about {ahead:+.1} from the frames', so they get no reading; set its `join_offset`")
        });
        let fault = mismatch.or_else(|| self.monitor.starvation());
        let alert = self.starving.update(AlertKind::Data, self.latest_frame(), fault, "frames make windows again");
        alert.into_iter().for_each(|alert| self.outputs.emit(Event::Alert(alert)));
        if let Some((dt, times)) = self.clock_check.take_if(|(_, times)| times.len() >= FRAMES_FOR_TIME_STEP)
            && let Some(fault) = time_step_fault(time_step(&times), Some(dt))
        {
            let message = format!("by the sender's clock, {fault}; the scores mean little until the rates agree");
            self.outputs.emit(Event::Notice { message });
        }

        self.tick_tuner(now);
        self.outputs.emit(self.status(now));
    }

    /// Brings the page up to date between two ticks.
    pub fn show_status(&self) {
        self.outputs.board.iter().for_each(|board| board.status(&Arc::new(self.status(Instant::now()).encode())));
    }

    fn status(&self, now: Instant) -> Event {
        let (windows, errors, recent) = self.monitor.progress();
        let (adapted, recent_adapted) = self.monitor.adapted().map(|[all, recent]| (all, recent)).unzip();
        let status = Status {
            adapted,
            recent_adapted,
            serving: self.serving.clone(),
            tuning: self.tutor.as_ref().map(|tutor| tutor.tuner.stage()),
            run: self.monitor.run().cloned(),
            paused_minutes: self.controller.mind_pause(now),
            alerts: self.outputs.episodes.clone(),
            latency_ms: self.latency.map(|latency| latency.as_secs_f64() * 1e3),
            state: self.health(),
            baseline: self.baseline(),
            disk_minutes: self.machine.disk_minutes,
            seconds: (now - self.started).as_secs_f64(),
            seconds_since_score: self.last_score.map(|time| (now - time).as_secs_f64()),
            forecast_ms: self.forecasting.forecast_time.as_secs_f64() * 1e3,
            traffic: self.traffic(),
            frames_lost: self.sequence().frames_lost,
            windows,
            windows_skipped: self.monitor.counts().0.windows_skipped,
            errors,
            recent,
        };
        Event::Status(Box::new(status))
    }

    /// Of the source that feeds the model.
    pub(super) fn latest_frame(&self) -> Option<i64> {
        self.sources.iter().find(|source| source.sequencer.is_none()).and_then(|source| source.watch.latest_number())
    }

    pub(super) fn baseline(&self) -> BaselineStatus {
        self.monitor.sentinel().filter(|_| self.monitor.is_scored()).map(Sentinel::status).unwrap_or_default()
    }

    /// The baselines that this run has learnt go beside its recording, for the next run to name.
    pub(super) fn keep_baselines(&self) -> Result<()> {
        let Some(recorder) = self.outputs.recorder.as_ref().filter(|recorder| recorder.fault().is_none()) else {
            return Ok(());
        };
        self.monitor.sentinel().into_iter().flat_map(Sentinel::learnt).try_for_each(|(count, baseline)| {
            let name = if *count == 1 { "baseline.json".into() } else { format!("baseline-{count}.json") };
            baseline.save(&recorder.folder.join(name))
        })
    }

    pub(super) fn has_bad_data(&self) -> bool {
        let watched = self.monitor.sentinel().filter(|_| !self.monitor.is_paused());
        self.sources.iter().any(|source| source.watch.episodes().1)
            || self.starving.is_raised()
            || self.model_failing.is_raised()
            || watched.is_some_and(|sentinel| sentinel.is_open(AlertKind::Data))
    }

    pub(super) fn health(&self) -> Health {
        let (mut sources, watched) =
            (self.sources.iter().map(|source| source.watch.episodes()), self.monitor.sentinel());
        let watched = watched.filter(|_| !self.monitor.is_paused());
        let is_open = |kind| watched.is_some_and(|sentinel| sentinel.is_open(kind)) || self.machine.is_open(kind);
        let states = [
            (self.is_live() && sources.any(|(silent, _)| silent), Health::Silent),
            (self.has_bad_data(), Health::BadData),
            (is_open(AlertKind::Drift), Health::Drift),
            (is_open(AlertKind::NoSkill), Health::NoSkill),
            (is_open(AlertKind::Disk), Health::Disk),
            (is_open(AlertKind::Lag), Health::Lagging),
            (self.monitor.is_paused(), Health::Paused),
            (!self.monitor.is_scored(), Health::Unscored),
            (self.baseline().learning.is_some(), Health::Learning),
            (self.last_score.is_none(), Health::Waiting),
        ];
        states.into_iter().find_map(|(applies, state)| applies.then_some(state)).unwrap_or(Health::Healthy)
    }

    fn sequence_of(&self, source: &Watched) -> SequenceCounts {
        source.sequencer.as_ref().map_or_else(|| self.monitor.counts().1, Sequencer::counts)
    }

    pub(super) fn sequence(&self) -> SequenceCounts {
        let mut all = SequenceCounts::default();
        self.sources.iter().for_each(|source| all += self.sequence_of(source));
        all
    }

    pub(super) fn traffic(&self) -> Traffic {
        let status = |source: &Watched| {
            let Tally { frames, bad } = &*source.tally;
            source.watch.status(
                frames.load(Ordering::Relaxed),
                self.sequence_of(source).frames_lost,
                bad.load(Ordering::Relaxed),
            )
        };
        let sources: Vec<_> = self.sources.iter().map(status).collect();
        let recorder = self.outputs.recorder.as_ref();
        Traffic {
            frames_received: sources.iter().map(|source| source.frames_received).sum(),
            kept: recorder.map(Recorder::kept).unwrap_or_default(),
            workers: self.forecasting.workers.as_ref().map(Workers::counts),
            bad_messages: sources.iter().map(|source| source.bad_messages).sum(),
            dropped: Dropped {
                recorder: recorder.map_or(0, |recorder| recorder.inlet.dropped()),
                monitor: self.inputs.dropped(),
                publisher: self.outputs.publisher().map_or(0, |publisher| publisher.dropped()),
                viewers: self.outputs.server.as_ref().map_or(0, |server| server.refused()),
                notifications: self.outputs.notifier.dropped(),
                output: self.outputs.viewer.dropped(),
            },
            sources,
        }
    }
}
