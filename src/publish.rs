//! Forecasts and events on zenoh.
//!
//! Everything is published with zenoh's `Drop` policy, from threads of its own: with `Block`, one
//! stopped subscriber would silence the rest. Forecasts and events have a queue each, so that bulk
//! never delays an alert.

use std::sync::Arc;
use std::thread::JoinHandle;

use zenoh::bytes::Encoding;
use zenoh::liveliness::LivelinessToken;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::{Session, Wait};

use crate::error::Result;
use crate::event::{Encoded, Event};
use crate::monitor::Published;
use crate::network::{Presence, unavailable};
use crate::queue::{self, WhenFull};
use crate::threads;
use crate::wire::Message;

const FORECAST_QUEUE_BYTES: usize = 16 << 20;
const EVENT_QUEUE_BYTES: usize = 4 << 20;

/// Publishes under one prefix: `<prefix>/<event>`, and `<prefix>/forecast/<lead>` and `<prefix>/interval/<lead>` with
/// leads from 1.
pub struct Publisher {
    forecasts: queue::Sender<Published>,
    events: queue::Sender<Arc<Encoded>>,
    threads: [JoinHandle<()>; 2],
    prefix: String,
    /// The runs with this prefix, until one besides this has been reported.
    namesakes: Option<Presence>,
    _token: LivelinessToken,
}

impl Publisher {
    /// Declares the keys, for forecasts of `leads` frames.
    pub fn start(session: &Session, prefix: &str, leads: usize) -> Result<Self> {
        let declare = |key: String, priority, encoding| {
            let publisher =
                session.declare_publisher(format!("{prefix}/{key}")).congestion_control(CongestionControl::Drop);
            publisher.priority(priority).encoding(encoding).wait().map_err(unavailable)
        };
        let by_lead = |name: &str| {
            let keys = (1..=leads).map(|lead| format!("{name}/{lead}"));
            keys.map(|key| declare(key, Priority::DataLow, Encoding::APPLICATION_OCTET_STREAM))
                .collect::<Result<Vec<_>>>()
        };
        let by_lead = [by_lead("forecast")?, by_lead("interval")?];
        let by_kind =
            Event::KINDS.iter().map(|kind| declare((*kind).into(), Priority::DataHigh, Encoding::APPLICATION_JSON));
        let by_kind = by_kind.collect::<Result<Vec<_>>>()?;

        // `put` fails only on a closed session, which is the end of the run.
        let (forecasts, mut queued) = queue::bounded::<Published>(FORECAST_QUEUE_BYTES);
        let forecast_thread = threads::spawn("forecasts", move || {
            while let Some(Published { frame: first, forecast, widths }) = queued.wait() {
                let clips = [&forecast].into_iter().chain(&widths).zip(&by_lead);
                for (lead, (field, publisher)) in clips.flat_map(|(clip, keys)| (0..).zip(clip.outer_iter().zip(keys)))
                {
                    if publisher.matching_status().wait().is_ok_and(|status| status.matching())
                        && let Ok(message) = Message::from_field(field, first.wrapping_add(lead), f64::NAN)
                    {
                        let _ = publisher.put(message.into_bytes()).wait();
                    }
                }
            }
        })?;
        let (events, mut queued) = queue::bounded::<Arc<Encoded>>(EVENT_QUEUE_BYTES);
        let event_thread = threads::spawn("events", move || {
            while let Some(encoded) = queued.wait() {
                let _ = by_kind[encoded.event.kind_index()].put(encoded.json.as_str()).wait();
            }
        })?;
        let token = session.liveliness().declare_token(format!("{prefix}/daemon/{}", session.zid())).wait();
        Ok(Self {
            forecasts,
            events,
            threads: [forecast_thread, event_thread],
            prefix: prefix.to_owned(),
            namesakes: Some(Presence::of(session, format!("{prefix}/daemon/*"))?),
            _token: token.map_err(unavailable)?,
        })
    }

    /// What to say, once, if another run on the network has the same prefix.
    pub fn clash(&mut self) -> Option<String> {
        self.namesakes.take_if(|runs| runs.counts().0 > 1)?;
        Some(format!(
            "another run also publishes on {}, so subscribers get both mixed; give each rig its own `name`",
            self.prefix
        ))
    }

    /// Queues a forecast.
    pub fn forecast(&self, published: Published) {
        let bytes = (1 + published.widths.iter().len()) * published.forecast.len() * size_of::<f32>();
        self.forecasts.send(published, bytes, WhenFull::Drop);
    }

    /// Queues an event.
    pub fn event(&self, encoded: Arc<Encoded>) {
        let bytes = encoded.json.len();
        self.events.send(encoded, bytes, WhenFull::Drop);
    }

    /// Forecasts and events that found their queue full.
    pub fn dropped(&self) -> u64 {
        self.forecasts.dropped() + self.events.dropped()
    }

    /// Sends what is queued.
    pub fn finish(self) {
        drop((self.forecasts, self.events));
        self.threads.into_iter().for_each(threads::join);
    }
}
