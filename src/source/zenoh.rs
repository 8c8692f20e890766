//! Messages from a zenoh key.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use zenoh::pubsub::Subscriber;
use zenoh::sample::{Locality, Sample, SampleKind};
use zenoh::{Session, Wait};

use super::{Arrival, Link, Sink, Source};
use crate::error::Result;
use crate::network::unavailable;
use crate::wire::{BadMessage, MAX_MESSAGE_BYTES, Message};

/// How long a search for frames on other keys lasts. It draws all of the network's traffic.
const SEARCH_TIME: Duration = Duration::from_secs(3);

/// Subscribes to one key.
pub struct ZenohSource {
    session: Session,
    key: String,
    /// Prefixes of keys that carry frames for a good reason.
    expected: Arc<[String]>,
    search: Option<Search>,
    _subscriber: Subscriber<()>,
}

/// A look at all keys, made once for each silence and set of peers: a mistyped key is the usual cause.
struct Search {
    peers: Vec<String>,
    started: Instant,
    found: Arc<OnceLock<String>>,
    subscriber: Option<Subscriber<()>>,
}

impl ZenohSource {
    /// Subscribes. Keys that start with one of `expected` are never suspected of being mistyped.
    pub fn start(session: &Session, key: &str, expected: Arc<[String]>, sink: Sink) -> Result<Self> {
        // zenoh loses frames while a callback runs long, so this one only copies and hands on.
        let receive = move |sample: Sample| match sample.payload() {
            _ if sample.kind() == SampleKind::Delete => {}
            payload if payload.len() > MAX_MESSAGE_BYTES => sink(Arrival::Bad(BadMessage::TooLarge)),
            payload => sink(Message::parse(payload.to_bytes().into_owned()).into()),
        };
        let subscriber = session.declare_subscriber(key.to_owned()).callback(receive).wait().map_err(unavailable)?;
        Ok(Self { session: session.clone(), key: key.to_owned(), expected, search: None, _subscriber: subscriber })
    }

    fn start_search(&self, peers: Vec<String>) -> Search {
        let found = Arc::new(OnceLock::new());
        let (slot, expected) = (found.clone(), self.expected.clone());
        let look = move |sample: Sample| {
            let key = sample.key_expr().as_str();
            let is_frame = sample.payload().slices().next().is_some_and(|bytes| bytes.starts_with(b"WKC"));
            if is_frame && !expected.iter().any(|prefix| key == prefix || key.starts_with(&format!("{prefix}/"))) {
                slot.get_or_init(|| key.to_owned());
            }
        };
        let subscriber =
            self.session.declare_subscriber("**").allowed_origin(Locality::Remote).callback(look).wait().ok();
        Search { peers, started: Instant::now(), found, subscriber }
    }
}

impl Source for ZenohSource {
    fn link(&mut self, silent: bool) -> Link {
        let info = self.session.info();
        let mut peers: Vec<_> =
            info.peers_zid().wait().chain(info.routers_zid().wait()).map(|id| id.to_string()).collect();
        peers.sort();
        if peers.is_empty() {
            self.search = None;
            return Link::Down("no zenoh peer is connected".into());
        }
        let earlier = self.search.take().filter(|search| search.peers == peers);
        self.search = silent.then(|| earlier.unwrap_or_else(|| self.start_search(peers)));
        let mut found = None;
        if let Some(search) = &mut self.search {
            found = search.found.get();
            if found.is_some() || search.started.elapsed() > SEARCH_TIME {
                search.subscriber = None;
            }
        }
        Link::Up(match found {
            Some(other) => format!("a zenoh peer sends frames on {other:?}, but the rig file's key is {:?}", self.key),
            None => format!("a zenoh peer is connected, but sends nothing on {:?}", self.key),
        })
    }
}
