//! One source's health: counts, silence and bad messages. It is told the time, and reads no clock.

use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use crate::alert::{Alert, AlertKind, AlertState};
use crate::event::{Event, SourceState, SourceStatus};
use crate::source::Link;
use crate::wire::BadMessage;

/// An episode of bad messages is over once good ones have flowed for this long without another.
const RECOVERY: Duration = Duration::from_secs(10);
/// So many unreadable files are named in one episode.
const MOST_NAMED: u64 = 100;
const RATE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Watch {
    name: String,
    patience: Duration,
    latest_number: Option<i64>,
    last_frame: Option<Instant>,
    /// The last message of any kind, or the start.
    last_heard: Instant,
    last_bad: Option<Instant>,
    /// The causes reported in this episode of bad messages.
    reported: Vec<Discriminant<BadMessage>>,
    bad_in_episode: u64,
    /// The explanation last given for the present silence.
    silence: Option<Link>,
    state: SourceState,
    rate_since: Instant,
    rate_frames: u64,
    rate_hz: f64,
    /// Frames that the source knows of and has not handed on.
    pub waiting: u64,
}

impl Watch {
    pub fn new(name: &str, patience: Duration, now: Instant) -> Self {
        Self {
            name: name.to_owned(),
            patience,
            latest_number: None,
            last_frame: None,
            last_heard: now,
            last_bad: None,
            reported: Vec::new(),
            bad_in_episode: 0,
            silence: None,
            state: SourceState::NoData,
            rate_since: now,
            rate_frames: 0,
            rate_hz: 0.0,
            waiting: 0,
        }
    }

    pub fn latest_number(&self) -> Option<i64> {
        self.latest_number
    }

    /// Whether an alert for silence is open, and one for bad messages.
    pub fn episodes(&self) -> (bool, bool) {
        (self.silence.is_some(), self.last_bad.is_some())
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        now - self.last_heard >= self.patience
    }

    pub fn frame(&mut self, number: i64, now: Instant) -> Vec<Event> {
        (self.latest_number, self.last_frame, self.state) = (Some(number), Some(now), SourceState::Receiving);
        self.rate_frames += 1;
        let mut events = Vec::from_iter(self.heard(now));
        if self.last_bad.take_if(|last| now - *last >= RECOVERY).is_some() {
            self.reported.clear();
            let message =
                format!("messages are sound again, after {} bad ones", std::mem::take(&mut self.bad_in_episode));
            events.push(self.alert(AlertKind::Data, AlertState::Cleared, &message));
        }
        events
    }

    /// Each cause is reported once an episode.
    pub fn bad(&mut self, cause: &BadMessage, now: Instant) -> Vec<Event> {
        let mut events = Vec::from_iter(self.heard(now));
        if *cause == BadMessage::Banner {
            return events;
        }
        self.last_bad = Some(now);
        self.bad_in_episode += 1;
        let what = match cause {
            BadMessage::File(_) => "a file",
            BadMessage::Line(_) => "a line",
            _ => "a message",
        };
        if !self.reported.contains(&discriminant(cause)) {
            self.reported.push(discriminant(cause));
            events.push(self.alert(AlertKind::Data, AlertState::Raised, &format!("{what} cannot be used: {cause}")));
        } else if what == "a file" && self.bad_in_episode <= MOST_NAMED {
            events.push(Event::Notice { message: format!("{}: a lost frame: {cause}", self.name) });
        }
        events
    }

    /// One alert for a silence; a later change in its cause is only a notice.
    pub fn tick(&mut self, link: Link, now: Instant) -> Option<Event> {
        if now - self.rate_since >= RATE_INTERVAL {
            self.rate_hz = std::mem::take(&mut self.rate_frames) as f64 / (now - self.rate_since).as_secs_f64();
            self.rate_since = now;
        }
        let lately = |time: Option<Instant>| time.is_some_and(|time| now - time < self.patience);
        self.state = match link {
            _ if lately(self.last_frame) => SourceState::Receiving,
            _ if lately(self.last_bad) => SourceState::BadPayload,
            Link::Down(_) => SourceState::NoPeer,
            Link::Up(_) => SourceState::NoData,
            Link::Garbled(_) => SourceState::BadPayload,
        };
        if !self.is_silent(now) || self.silence.as_ref() == Some(&link) {
            return None;
        }
        let (Link::Down(cause) | Link::Up(cause) | Link::Garbled(cause)) = &link;
        let message = format!("no frame for {:.0} s: {cause}", (now - self.last_heard).as_secs_f64());
        Some(match self.silence.replace(link) {
            None => self.alert(AlertKind::Silence, AlertState::Raised, &message),
            Some(_) => Event::Notice { message: format!("{}: {message}", self.name) },
        })
    }

    pub fn status(&self, frames_received: u64, frames_lost: u64, bad_messages: u64) -> SourceStatus {
        SourceStatus {
            name: self.name.clone(),
            state: self.state,
            rate_hz: self.rate_hz,
            frames_received,
            frames_lost,
            bad_messages,
            waiting: self.waiting,
        }
    }

    fn heard(&mut self, now: Instant) -> Option<Event> {
        let pause = now - std::mem::replace(&mut self.last_heard, now);
        self.silence.take()?;
        Some(self.alert(
            AlertKind::Silence,
            AlertState::Cleared,
            &format!("sending after {:.0} s", pause.as_secs_f64()),
        ))
    }

    fn alert(&self, kind: AlertKind, state: AlertState, message: &str) -> Event {
        let (frame, source) = (self.latest_number, Some(self.name.clone()));
        Event::Alert(Alert { state, source, ..Alert::raised(kind, frame, format!("{}: {message}", self.name)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alerts(events: impl IntoIterator<Item = Event>) -> Vec<(AlertKind, AlertState)> {
        events
            .into_iter()
            .filter_map(|event| if let Event::Alert(alert) = event { Some((alert.kind, alert.state)) } else { None })
            .collect()
    }

    #[test]
    fn each_cause_is_reported_once_until_the_stream_has_recovered() {
        let start = Instant::now();
        let mut watch = Watch::new("piv", Duration::from_secs(2), start);
        let causes = [BadMessage::TooShort(1), BadMessage::TooShort(2), BadMessage::Checksum, BadMessage::Checksum];
        assert_eq!(
            alerts(causes.iter().flat_map(|cause| watch.bad(cause, start))),
            [(AlertKind::Data, AlertState::Raised); 2]
        );
        assert_eq!(alerts(watch.frame(0, start + RECOVERY / 2)), []);
        assert_eq!(alerts(watch.frame(1, start + RECOVERY)), [(AlertKind::Data, AlertState::Cleared)]);
        assert_eq!(alerts(watch.bad(&BadMessage::Checksum, start + RECOVERY)).len(), 1);
    }

    #[test]
    fn a_silence_is_one_alert_however_its_cause_changes() {
        let start = Instant::now();
        let mut watch = Watch::new("piv", Duration::from_secs(2), start);
        let (down, up) = (Link::Down("no peer".into()), Link::Up("no data".into()));
        let ticks = [(1, &down), (2, &down), (3, &down), (4, &up), (5, &up)];
        let events: Vec<_> = ticks
            .iter()
            .filter_map(|&(second, link)| watch.tick(link.clone(), start + Duration::from_secs(second)))
            .collect();
        assert!(matches!(&events[..], [Event::Alert(_), Event::Notice { message }] if message.contains("no data")));
        assert_eq!(alerts(watch.frame(0, start + Duration::from_secs(6))), [(AlertKind::Silence, AlertState::Cleared)]);
    }
}
