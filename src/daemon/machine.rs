//! Whether this machine keeps up, and has room: the `lag` and `disk` alerts. It is told the time.

use std::time::{Duration, Instant};

use crate::alert::{Alert, AlertKind, Latch};

/// Lag is over once nothing has been skipped for this long.
const CAUGHT_UP: Duration = Duration::from_secs(5);
/// The disk is reported with this many minutes left, and again when it has twice as many.
const LOW_MINUTES: f64 = 2.0;
/// The rate at which it fills is taken over about this long.
const RATE_INTERVAL: Duration = Duration::from_secs(2);

/// The run's counts at one moment.
pub(super) struct Load {
    pub windows_skipped: u64,
    /// Messages that scoring was too slow for.
    pub messages_dropped: u64,
    pub forecast_time: Duration,
    /// Why nothing is being recorded, if so.
    pub disk_fault: Option<String>,
    /// Entries that the disk was too slow for.
    pub disk_drops: u64,
    pub bytes_recorded: u64,
    /// With whether the disk sets that, and not the recording's own limit.
    pub bytes_free: Option<(u64, bool)>,
}

#[derive(Default)]
pub(super) struct Machine {
    missed: u64,
    last_miss: Option<Instant>,
    disk_drops: u64,
    /// When the rate was last taken, and the bytes then.
    mark: Option<(Instant, u64)>,
    /// How long the recording can go on.
    pub disk_minutes: Option<f64>,
    lag: Latch,
    disk_failing: Latch,
    disk_low: Latch,
}

impl Machine {
    pub fn is_open(&self, kind: AlertKind) -> bool {
        match kind {
            AlertKind::Lag => self.lag.is_raised(),
            AlertKind::Disk => self.disk_failing.is_raised() || self.disk_low.is_raised(),
            _ => false,
        }
    }

    pub fn check(&mut self, load: Load, frame: Option<i64>, now: Instant) -> Vec<Alert> {
        let missed = load.windows_skipped + load.messages_dropped;
        if std::mem::replace(&mut self.missed, missed) < missed {
            self.last_miss = Some(now);
        }
        let lag = self.last_miss.filter(|&then| now - then < CAUGHT_UP).map(|_| {
            let milliseconds = load.forecast_time.as_secs_f64() * 1e3;
            format!(
                "windows are being skipped: at {milliseconds:.1} ms a forecast, this machine does not keep up; a longer \
                 `stride` would help. Recording goes on"
            )
        });

        let overflowed = std::mem::replace(&mut self.disk_drops, load.disk_drops) < load.disk_drops;
        let failing = load.disk_fault.or(overflowed.then(|| "the disk is too slow".into()));
        let failing = failing.map(|cause| format!("frames are NOT being recorded: {cause}; scoring goes on"));

        let (then, bytes_then) = *self.mark.get_or_insert((now, load.bytes_recorded));
        if now - then >= RATE_INTERVAL {
            let per_minute = (load.bytes_recorded - bytes_then) as f64 / (now - then).as_secs_f64() * 60.0;
            self.disk_minutes = load.bytes_free.filter(|_| per_minute > 0.0).map(|(free, _)| free as f64 / per_minute);
            self.mark = Some((now, load.bytes_recorded));
        }
        let limit = if self.disk_low.is_raised() { 2.0 * LOW_MINUTES } else { LOW_MINUTES };
        // A disk that takes nothing is no emptier for that.
        let low = match (self.disk_minutes, load.bytes_free) {
            (_, Some((_, false))) => None,
            (None, Some(_)) => self.disk_low.is_raised().then(String::new),
            (minutes, _) => minutes
                .filter(|&minutes| minutes < limit)
                .map(|minutes| format!("the disk will be full in about {:.0} s", 60.0 * minutes)),
        };
        let alerts = [
            self.lag.update(AlertKind::Lag, frame, lag, "every window is forecast again"),
            self.disk_failing.update(AlertKind::Disk, frame, failing, "frames are being recorded again"),
            self.disk_low.update(AlertKind::Disk, frame, low, "the disk has room again"),
        ];
        alerts.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alert::AlertState::{self, Cleared, Raised};

    /// The alerts of a run that has these (skipped windows, MB free) at each second, and records 1 MB a second.
    fn alerts(seconds: impl Iterator<Item = (u64, u64)>) -> Vec<(u64, AlertKind, AlertState)> {
        let (mut machine, start, mut found) = (Machine::default(), Instant::now(), Vec::new());
        for (second, (windows_skipped, free)) in (0..).zip(seconds) {
            let load = Load {
                windows_skipped,
                messages_dropped: 0,
                forecast_time: Duration::from_millis(50),
                disk_fault: None,
                disk_drops: 0,
                bytes_recorded: second << 20,
                bytes_free: Some((free << 20, true)),
            };
            let alerts = machine.check(load, None, start + Duration::from_secs(second));
            found.extend(alerts.iter().map(|alert| (second, alert.kind, alert.state)));
        }
        found
    }

    #[test]
    fn skipping_now_and_then_is_one_episode() {
        let skipped = (0..30u64).map(|second| (second.min(12) / 3, 9999));
        assert_eq!(alerts(skipped), [(3, AlertKind::Lag, Raised), (17, AlertKind::Lag, Cleared)]);
    }

    #[test]
    fn a_filling_disk_is_reported_ahead() {
        let free = (0..60).map(|second| (0, if second < 50 { 140 - second } else { 500 }));
        assert_eq!(alerts(free), [(22, AlertKind::Disk, Raised), (50, AlertKind::Disk, Cleared)]);
    }
}
