//! The places that every event goes to.

use std::collections::BTreeMap;
use std::sync::Arc;

use zenoh::{Session, Wait};

use crate::alert::{AlertKind, AlertState};
use crate::error::Result;
use crate::event::{Encoded, Event, Summary};
use crate::frame::Field;
use crate::monitor::{CellSums, Completed, Score};
use crate::notify::Notifier;
use crate::publish::Publisher;
use crate::queue::{self, WhenFull};
use crate::record::{Entry, Recorder};
use crate::web::{Board, Server};
use crate::wire::Message;

pub(super) struct Outputs {
    pub recorder: Option<Recorder>,
    pub zenoh: Option<(Session, Publisher)>,
    pub viewer: queue::Sender<Arc<Encoded>>,
    pub notifier: Notifier,
    pub board: Option<Arc<Board>>,
    pub server: Option<Server>,
    pub sums: CellSums,
    pub when_full: WhenFull,
    /// How many of each kind have been raised.
    pub episodes: BTreeMap<AlertKind, u64>,
}

impl Outputs {
    pub fn publisher(&self) -> Option<&Publisher> {
        self.zenoh.as_ref().map(|(_, publisher)| publisher)
    }

    pub fn emit(&mut self, event: Event) {
        let encoded = Arc::new(event.encode());
        self.record(Entry::Event(encoded.clone()));
        self.announce(encoded);
    }

    pub fn window(&mut self, score: Score, window: &Completed) {
        if self.recorder.is_some() {
            let due = self.sums.add(window);
            self.record_sums(due);
        }
        self.board.iter().for_each(|board| board.window(window));
        self.emit(Event::Score(score));
    }

    fn record(&self, entry: Entry) {
        if let Some(recorder) = &self.recorder {
            recorder.inlet.record(entry, self.when_full);
        }
    }

    fn record_sums(&self, sums: Option<(i64, Field)>) {
        let message = sums.and_then(|(frame, sums)| Message::from_field(sums.view(), frame, f64::NAN).ok());
        message.into_iter().for_each(|message| self.record(Entry::Sums(message)));
    }

    /// To everywhere but the recording.
    pub fn announce(&mut self, encoded: Arc<Encoded>) {
        self.board.iter().for_each(|board| board.event(&encoded));
        if let Event::Alert(alert) = &encoded.event {
            *self.episodes.entry(alert.kind).or_default() += u64::from(alert.state == AlertState::Raised);
            self.notifier.alert(&encoded);
        }
        if let Some(publisher) = self.publisher() {
            publisher.event(encoded.clone());
        }
        let bytes = encoded.json.len();
        self.viewer.send(encoded, bytes, self.when_full);
    }

    /// Says which receivers of alerts have begun to fail, what has been repaired, and whether another run has this one's name.
    pub fn give_notices(&mut self, is_over: bool) {
        let mut notices = Vec::from_iter(std::iter::from_fn(|| self.notifier.next_failure()));
        notices.extend(self.recorder.iter().flat_map(|recorder| recorder.repairs(is_over)));
        notices.extend(self.zenoh.as_mut().and_then(|(_, publisher)| publisher.clash()));
        notices.into_iter().for_each(|message| self.emit(Event::Notice { message }));
    }

    /// Closes everything, with the summary as the last event of each.
    pub fn finish(mut self, mut summary: Summary) -> Result<()> {
        let sums = self.sums.take();
        self.record_sums(sums);
        summary.traffic.dropped.notifications = self.notifier.finish();
        self.give_notices(true);
        let last = |kept| {
            summary.traffic.kept = kept;
            Arc::new(Event::Summary(Box::new(summary)).encode())
        };
        let (encoded, closed) = match self.recorder {
            Some(recorder) => recorder.finish(last),
            None => ({ last }(Default::default()), Ok(())),
        };
        if let Some((session, publisher)) = self.zenoh {
            publisher.event(encoded.clone());
            publisher.finish();
            // This fails if a subscriber has stopped reading, which is its loss alone.
            let _ = session.close().wait();
        }
        self.viewer.send(encoded, 0, WhenFull::Wait);
        closed
    }
}
